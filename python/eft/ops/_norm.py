"""Gated RMS normalisation."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._glue import gradient, like, operator


@operator()
def _gated_norm(
    run: Any, x: Tensor, weight: Tensor, bias: Tensor | None, z: Tensor | None,
    eps: float, group_size: int, norm_before_gate: bool,
) -> tuple[Tensor]:  # fmt: skip
    y = like(x)
    run.gated_norm(
        x=x, z=z, weight=weight, bias=bias, eps=eps, group_size=group_size, norm_before_gate=norm_before_gate,
        y=y,
    )  # fmt: skip
    return (y,)


@operator()
def _gated_norm_backward(
    run: Any, dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, z: Tensor | None,
    eps: float, group_size: int, norm_before_gate: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:  # fmt: skip
    dx, dweight, dbias, dz = like(x), like(weight), like(bias), like(z)
    run.gated_norm_backward(
        x=x, z=z, weight=weight, bias=bias, eps=eps, group_size=group_size, norm_before_gate=norm_before_gate,
        dy=dy, dx=dx, dz=dz, dweight=dweight, dbias=dbias,
    )  # fmt: skip
    return dx, dweight, dbias, dz


@gradient(_gated_norm)
def _(inputs: Any, kept: Any, gradients: Any) -> dict[str, Any]:
    return dict(zip(("x", "weight", "bias", "z"), _gated_norm_backward(gradients[0], *inputs)))


def rmsnorm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Tensor:
    """`norm(x) * silu(z)`, or `norm(x * silu(z))` without `norm_before_gate`, along the last axis."""
    if z is not None and not torch.jit.is_tracing() and z.shape != x.shape:
        raise ValueError(f"z must have the shape of x, {tuple(x.shape)}, but has shape {tuple(z.shape)}")
    rows = x.unsqueeze(0).flatten(0, -2)
    gates = None if z is None else z.unsqueeze(0).flatten(0, -2)
    (y,) = _gated_norm(rows, weight, bias, gates, eps, group_size or 0, norm_before_gate)
    return y.view_as(x)

"""Normalisation: gated within a layer, and with a residual between layers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._glue import gradient, like, operator
from ._modes import needs_gradient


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
def _(inputs: Any, gradients: Any) -> dict[str, Any]:
    return dict(zip(("x", "weight", "bias", "z"), _gated_norm_backward(gradients[0], *inputs)))


def _as_rows(x: Tensor, name: str, other: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if other is not None and not torch.jit.is_tracing() and other.shape != x.shape:
        raise ValueError(
            f"{name} must have the shape of x, {tuple(x.shape)}, but has shape {tuple(other.shape)}"
        )
    return x.unsqueeze(0).flatten(0, -2), None if other is None else other.unsqueeze(0).flatten(0, -2)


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
    rows, gates = _as_rows(x, "z", z)
    (y,) = _gated_norm(rows, weight, bias, gates, eps, group_size or 0, norm_before_gate)
    return y.view_as(x)


@operator()
def _add_norm(
    run: Any, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, eps: float,
    subtracts_mean: bool, total_dtype: torch.dtype, wants_normal: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:  # fmt: skip
    """The total is left out if it would be x."""
    y, total, normal, factors = like(x), None, None, None
    if residual is not None or total_dtype != x.dtype:
        total = x.new_empty(x.shape, dtype=total_dtype)
    if wants_normal:
        normal, factors = like(x), x.new_empty(x.shape[:1], dtype=torch.float32)
    run.add_norm(
        x=x, residual=residual, weight=weight, bias=bias, eps=eps, subtracts_mean=subtracts_mean,
        y=y, total=total, normal=normal, factors=factors,
    )  # fmt: skip
    return y, total, normal, factors


@operator()
def _add_norm_backward(
    run: Any, dy: Tensor, dtotal: Tensor | None, kept: Tensor, factors: Tensor | None, weight: Tensor,
    bias: Tensor | None, eps: float, subtracts_mean: bool, residual_dtype: torch.dtype,
) -> tuple[Tensor, Tensor | None, Tensor, Tensor | None]:  # fmt: skip
    """The residual's gradient is left out if it would be that of x."""
    dx, dweight, dbias = like(dy), like(weight), like(bias)
    dresidual = None if residual_dtype == dy.dtype else dy.new_empty(dy.shape, dtype=residual_dtype)
    run.add_norm_backward(
        kept=kept, factors=factors, weight=weight, eps=eps, subtracts_mean=subtracts_mean, dy=dy,
        dtotal=dtotal, dx=dx, dresidual=dresidual, dweight=dweight, dbias=dbias,
    )  # fmt: skip
    return dx, dresidual, dweight, dbias


def _save_one_tensor(inputs: Any, outputs: Any) -> Any:
    x, weight, bias, residual, eps, subtracts_mean, *_ = inputs
    _, total, normal, factors = outputs
    kept = next(tensor for tensor in (normal, total, x) if tensor is not None)
    return (
        x.dtype,
        None if residual is None else residual.dtype,
        kept,
        factors,
        weight,
        bias,
        eps,
        subtracts_mean,
    )


@gradient(_add_norm, _save_one_tensor)
def _(saved: Any, gradients: Any) -> dict[str, Any]:
    x_dtype, residual_dtype, kept, *others = saved
    dy, dtotal, *_ = gradients
    if dy is None:
        dy = kept.new_zeros((), dtype=x_dtype).expand_as(kept)
    dx, dresidual, dweight, dbias = _add_norm_backward(dy, dtotal, kept, *others, residual_dtype or x_dtype)
    if residual_dtype == x_dtype:
        dresidual = dx
    return dict(x=dx, residual=dresidual, weight=dweight, bias=dbias)


def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    eps: float = 1e-6,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
) -> Any:
    """The layer norm or RMS norm of `x + residual`, along the last axis. With `prenorm`, also that sum.

    The sum has the residual's dtype. If there is none, it has that of x, or fp32 with `residual_in_fp32`.
    """
    rows, residuals = _as_rows(x, "residual", residual)
    total_dtype = torch.float32 if residual_in_fp32 else x.dtype
    total_dtype = total_dtype if residual is None else residual.dtype
    # The backward pass then needs half the memory, and is as exact as its bf16 input. fp16 lacks the range.
    is_mixed = x.dtype == torch.bfloat16 and total_dtype == torch.float32
    wants_normal = is_mixed and needs_gradient((x, weight, bias, residual))
    y, total, *_ = _add_norm(rows, weight, bias, residuals, eps, not is_rms_norm, total_dtype, wants_normal)
    if not prenorm:
        return y.view_as(x)
    return y.view_as(x), x if total is None else total.view_as(x)

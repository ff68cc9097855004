"""eft's operators, as mamba_ssm and Bi-Mamba2 call their own. Each raises ValueError for what it lacks."""

from __future__ import annotations

import functools
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .. import ops
from ..ops._modes import needs_gradient


def _refuse_others(args: tuple[Any, ...], options: dict[str, Any]) -> None:
    if args or any(isinstance(value, Tensor) or value for value in options.values()):
        raise ValueError("eft's operator does not take these options")


def layer_norm_fn(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None = None, *args: Any,
    eps: float = 1e-6, prenorm: bool = False, residual_in_fp32: bool = False, is_rms_norm: bool = False,
    **options: Any,
) -> Any:  # fmt: skip
    """Upstream's also has dropout, a scale for each row, and a second branch."""
    _refuse_others(args, options)
    return ops.layer_norm_fn(
        x, weight, bias, residual, eps=eps, prenorm=prenorm, residual_in_fp32=residual_in_fp32,
        is_rms_norm=is_rms_norm,
    )  # fmt: skip


rms_norm_fn = functools.partial(layer_norm_fn, is_rms_norm=True)


def _mix_mamba1(
    xz: Tensor, conv_weight: Tensor, conv_bias: Tensor | None, x_weight: Tensor, delta_weight: Tensor,
    A: Tensor, D: Tensor | None, delta_bias: Tensor | None, delta_softplus: bool,
) -> Tensor:  # fmt: skip
    x, z = xz.chunk(2, 1)
    x = ops.causal_conv1d_fn(x, conv_weight.squeeze(1), conv_bias, activation="silu")
    delta, B, C = (x_weight @ x).split([delta_weight.shape[1], A.shape[1], A.shape[1]], 1)
    y: Tensor = ops.selective_scan_fn(x, delta_weight @ delta, A, B, C, D, z, delta_bias, delta_softplus)
    return y


def mamba_inner_fn(
    xz: Tensor, conv1d_weight: Tensor, conv1d_bias: Tensor | None, x_proj_weight: Tensor,
    delta_proj_weight: Tensor, out_proj_weight: Tensor, out_proj_bias: Tensor | None, A: Tensor,
    B: Tensor | None = None, C: Tensor | None = None, D: Tensor | None = None,
    delta_bias: Tensor | None = None, *args: Any, delta_softplus: bool = True, **options: Any,
) -> Tensor:  # fmt: skip
    """A Mamba1 layer after its input projection. Like upstream's, it keeps only xz and the scan's output."""
    _refuse_others(args, {**options, "B": B, "C": C, "is_complex": A.is_complex()})
    inputs = (
        xz,
        conv1d_weight,
        conv1d_bias,
        x_proj_weight,
        delta_proj_weight,
        A,
        D,
        delta_bias,
        delta_softplus,
    )
    if needs_gradient(inputs):
        y = checkpoint(_mix_mamba1, *inputs, use_reentrant=False, preserve_rng_state=False)
    else:
        y = _mix_mamba1(*inputs)
    return F.linear(y.mT, out_proj_weight, out_proj_bias)

"""eft's operators, as transformers' models call their kernels. Those pass on any keywords that they get."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from transformers.activations import ACT2FN

from .. import ops
from ..ops._conv import sequence_indices

_BUILT_IN = (None, "silu", "swish")


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None, dilation: int = 1,
    seq_idx: Tensor | None = None, cu_seqlens: Tensor | None = None, **_: Any,
) -> Tensor:  # fmt: skip
    if dilation != 1:
        raise ValueError(f"eft's convolution has no dilation, but this one's is {dilation}")
    if cu_seqlens is not None:
        length = int(cu_seqlens[-1]) if seq_idx is None else seq_idx.shape[1]
        seq_idx = sequence_indices(cu_seqlens, length, seq_idx)
    if seq_idx is not None and seq_idx.shape[1] < x.shape[2]:
        # A cache has put earlier inputs before x. They are the first sequence's, as the scan's state is.
        earlier = seq_idx[:, :1].expand(-1, x.shape[2] - seq_idx.shape[1])
        seq_idx = torch.cat([earlier, seq_idx], 1)
    if activation in _BUILT_IN:
        return ops.causal_conv1d_fn(x, weight, bias, seq_idx, activation=activation)
    return ACT2FN[activation](ops.causal_conv1d_fn(x, weight, bias, seq_idx))


def convolve_step(
    x: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None
) -> Tensor:
    if activation in _BUILT_IN:
        return ops.causal_conv1d_update(x, state, weight, bias, activation)
    return ACT2FN[activation](ops.causal_conv1d_update(x, state, weight, bias))


def scan(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, chunk_size: int | None = None,
    D: Tensor | None = None, dt_bias: Tensor | None = None, initial_states: Tensor | None = None,
    dt_softplus: bool = False, dt_limit: Any = (0.0, math.inf), return_final_states: bool = False,
    z: Tensor | None = None, seq_idx: Tensor | None = None, cu_seqlens: Tensor | None = None, **_: Any,
) -> Any:  # fmt: skip
    return ops.mamba_chunk_scan_combined(
        x, dt, A, B, C, None, D, z, dt_bias, initial_states, seq_idx, cu_seqlens, dt_softplus, dt_limit,
        return_final_states, save_states=False,
    )  # fmt: skip


def scan_step(
    state: Tensor, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None = None,
    dt_bias: Tensor | None = None, dt_softplus: bool = False, z: Tensor | None = None, **_: Any,
) -> Tensor:  # fmt: skip
    return ops.selective_state_update(state, x, dt, A, B, C, D, z, dt_bias, dt_softplus)


def selective_scan(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None = None,
    z: Tensor | None = None, delta_bias: Tensor | None = None, delta_softplus: bool = False,
    return_last_state: bool = False, **_: Any,
) -> Any:  # fmt: skip
    return ops.selective_scan_fn(u, delta, A, B, C, D, z, delta_bias, delta_softplus, return_last_state)


def normalize(x: Tensor, gate: Tensor | None, weight: Tensor, eps: float, group_size: int) -> Tensor:
    y = ops.rmsnorm_fn(x, weight, None, gate, eps, group_size, norm_before_gate=False)
    return y.to(torch.promote_types(x.dtype, weight.dtype))


def normalize_block(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    y: Tensor = ops.layer_norm_fn(x, weight, eps=eps, is_rms_norm=True)
    return y.to(torch.promote_types(x.dtype, weight.dtype))

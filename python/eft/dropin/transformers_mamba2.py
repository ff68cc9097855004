"""Puts transformers' Mamba2 mixers on eft's operators.

Their fused path for training is turned off: it gets no attention mask, so with left padding the convolution's
bias would leak into the state. The steps that are left clear the padding, as the plain torch path does.
"""

from __future__ import annotations

import math
import types
import warnings
from typing import Any

from torch import Tensor
from transformers.activations import ACT2FN

from .. import ops


def route(module: types.ModuleType) -> None:
    """Takes any model's module, and leaves alone those that have no Mamba2 in them."""
    names = vars(module)
    if "mamba2_chunk_scan" in names:
        names.update(
            causal_conv1d_fn=_convolve,
            causal_conv1d_update=_convolve_step,
            mamba2_chunk_scan=_scan,
            mamba2_selective_state_update=_scan_step,
            mamba2_split_conv1d_scan_combined=_decline,
        )
        if "Mamba2RMSNormGated" in names:
            module.Mamba2RMSNormGated.forward = _normalize
    elif hasattr(names.get("Mamba2Mixer"), "cuda_kernels_forward"):
        if "apply_mask_to_padding_states" in names:
            _route_kernel_method(module.Mamba2Mixer)
        else:  # Before this function came, the method forgot the convolution's state after a prompt.
            warnings.warn(
                "eft.accelerate() needs transformers 4.48 or newer, and leaves this one alone", stacklevel=1
            )


def _route_kernel_method(mixer: Any) -> None:
    """Older releases have a method for mamba_ssm's kernels and one for torch, with the same parameters."""
    method = mixer.cuda_kernels_forward
    # It gets globals of its own, since some releases assign those of the module whenever a layer is made.
    names = {
        **method.__globals__,
        "causal_conv1d_fn": _convolve,
        "causal_conv1d_update": _convolve_step,
        "mamba_chunk_scan_combined": ops.mamba_chunk_scan_combined,
        "selective_state_update": ops.selective_state_update,
    }
    with_kernels = types.FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        was_training, self.training = self.training, False  # This only chooses the fused path.
        try:
            return with_kernels(self, *args, **kwargs)
        finally:
            self.training = was_training

    mixer.cuda_kernels_forward = mixer.torch_forward = forward


def _decline(*args: Any, **kwargs: Any) -> None:
    return None


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None,
    seq_idx: Tensor | None = None, **_: Any,
) -> Tensor:  # fmt: skip
    if activation in (None, "silu", "swish"):
        return ops.causal_conv1d_fn(x, weight, bias, seq_idx, activation=activation)
    return ACT2FN[activation](ops.causal_conv1d_fn(x, weight, bias, seq_idx))


def _convolve_step(
    x: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None
) -> Tensor:
    if activation in (None, "silu", "swish"):
        return ops.causal_conv1d_update(x, state, weight, bias, activation)
    return ACT2FN[activation](ops.causal_conv1d_update(x, state, weight, bias))


def _scan(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None = None, z: Tensor | None = None,
    dt_bias: Tensor | None = None, initial_states: Tensor | None = None, seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None, dt_softplus: bool = False, dt_limit: Any = (0.0, math.inf),
    return_final_states: bool = False, **_: Any,
) -> Any:  # fmt: skip
    return ops.mamba_chunk_scan_combined(
        x, dt, A, B, C, None, D, z, dt_bias, initial_states, seq_idx, cu_seqlens, dt_softplus, dt_limit,
        return_final_states,
    )  # fmt: skip


def _scan_step(
    state: Tensor, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None = None,
    z: Tensor | None = None, dt_bias: Tensor | None = None, dt_softplus: bool = False, **_: Any,
) -> Tensor:  # fmt: skip
    return ops.selective_state_update(state, x, dt, A, B, C, D, z, dt_bias, dt_softplus)


def _normalize(self: Any, hidden_states: Tensor, gate: Tensor | None = None) -> Tensor:
    return ops.rmsnorm_fn(
        hidden_states, self.weight, None, gate, self.variance_epsilon, self.group_size, False
    )

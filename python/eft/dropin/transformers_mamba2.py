"""Puts transformers' Mamba2 mixers on eft's operators, under the rules of transformers_kernels.py."""

from __future__ import annotations

import warnings
from types import ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor

from . import transformers_functions as eft_functions
from .fallback import Function, with_fallback, with_second_order
from .fused_steps import fuse_in_transformers
from .transformers_kernels import replace_functions
from .transformers_methods import guarded_method


def route(module: ModuleType) -> None:
    """Takes any model's module, and leaves alone those that have no Mamba2 in them."""
    names = vars(module)
    if "mamba2_chunk_scan" in names:
        kernels: dict[str, Function] = {
            "causal_conv1d_fn": eft_functions.convolve,
            "causal_conv1d_update": eft_functions.convolve_step,
            "mamba2_chunk_scan": eft_functions.scan,
            "mamba2_selective_state_update": eft_functions.scan_step,
        }
        replace_functions(module, kernels)
        if "Mamba2RMSNormGated" in names:
            _route_norm(module.Mamba2RMSNormGated)
        if "Mamba2Mixer" in names:
            fuse_in_transformers(
                module.Mamba2Mixer, names.get("Mamba2RMSNormGated") or module.MambaRMSNormGated
            )
    elif hasattr(names.get("Mamba2Mixer"), "cuda_kernels_forward"):
        if "apply_mask_to_padding_states" in names:
            _route_methods(module.Mamba2Mixer)
        else:  # Before this function came, the method forgot the convolution's state after a prompt.
            warnings.warn(
                "eft.accelerate() needs transformers 4.48 or newer, and leaves this one alone", stacklevel=1
            )


def _route_norm(kind: Any) -> None:
    own = kind.forward

    def in_torch(x: Tensor, gate: Tensor | None, weight: Tensor, eps: float, group_size: int) -> Any:
        return own(SimpleNamespace(weight=weight, variance_epsilon=eps, group_size=group_size), x, gate)

    normalize = with_fallback(with_second_order(eft_functions.normalize, in_torch), in_torch)

    def forward(self: Any, hidden_states: Tensor, gate: Tensor | None = None) -> Any:
        return normalize(hidden_states, gate, self.weight, self.variance_epsilon, self.group_size)

    kind.forward = forward


def _route_methods(mixer: Any) -> None:
    """Whichever method an older release chooses, it gets the one for kernels, with eft's."""
    kernels: dict[str, Function] = {
        "causal_conv1d_fn": eft_functions.convolve,
        "causal_conv1d_update": eft_functions.convolve_step,
        "mamba_chunk_scan_combined": eft_functions.scan,
    }
    mixer.cuda_kernels_forward = mixer.torch_forward = guarded_method(mixer, kernels)

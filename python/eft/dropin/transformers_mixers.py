"""Puts transformers' Mamba mixers and norms on eft's operators, by the rules of transformers_kernels.py."""

from __future__ import annotations

import warnings
from types import ModuleType
from typing import Any, NamedTuple

from torch import Tensor

from .. import ops
from . import transformers_functions as eft_functions
from .fallback import Function, with_fallback, with_second_order
from .fused_steps import fuse_in_transformers
from .transformers_kernels import replace_functions
from .transformers_methods import guarded_method
from .transformers_residuals import fuse_residuals

_CONVOLUTIONS: dict[str, Function] = {
    "causal_conv1d_fn": eft_functions.convolve,
    "causal_conv1d_update": eft_functions.convolve_step,
}
_MAMBA1_MIXERS = ("MambaMixer", "FalconMambaMixer", "JambaMambaMixer")
_BLOCK_NORMS = ("Mamba2RMSNorm", "MambaRMSNorm", "FalconMambaRMSNorm", "JambaRMSNorm")
_STACKS = ("Mamba2", "Mamba", "FalconMamba")


class _Norm(NamedTuple):
    """All that a norm's own code reads of it."""

    weight: Tensor
    variance_epsilon: float
    group_size: int | None = None


def route(module: ModuleType) -> None:
    """Takes any model's module, and leaves alone those that have no Mamba in them."""
    names = vars(module)
    if "mamba2_chunk_scan" in names:
        _route_mamba2(module)
    elif "mamba_selective_scan" in names:
        _route_mamba1(module)
    elif hasattr(names.get("Mamba2Mixer"), "cuda_kernels_forward"):
        if "apply_mask_to_padding_states" in names:
            _route_methods(module.Mamba2Mixer, mamba_chunk_scan_combined=eft_functions.scan)
        else:  # Before this function came, the method forgot the convolution's state after a prompt.
            warnings.warn(
                "eft.accelerate() needs transformers 4.48 or newer, and leaves this one alone", stacklevel=1
            )
    for kind in _find_own(module, _MAMBA1_MIXERS):
        if hasattr(kind, "cuda_kernels_forward"):
            _route_methods(
                kind,
                selective_scan_fn=ops.selective_scan_fn,
                selective_state_update=ops.selective_state_update,
            )
    for kind in _find_own(module, _BLOCK_NORMS):
        _route_block_norm(kind)
    for family in _STACKS:
        kinds = _find_own(module, (f"{family}Model", f"{family}Block", f"{family}RMSNorm"))
        if len(kinds) == 3:
            fuse_residuals(*kinds)


def _find_own(module: ModuleType, names: tuple[str, ...]) -> list[Any]:
    """The classes of these names that it defines, and has not only imported."""
    kinds = [vars(module)[name] for name in names if name in vars(module)]
    return [kind for kind in kinds if kind.__module__ == module.__name__]


def _route_mamba1(module: ModuleType) -> None:
    kernels = dict(_CONVOLUTIONS)
    kernels["mamba_selective_scan"] = eft_functions.selective_scan
    kernels["mamba_selective_state_update"] = eft_functions.scan_step
    replace_functions(module, kernels)


def _route_mamba2(module: ModuleType) -> None:
    names = vars(module)
    scans: dict[str, Function] = {
        "mamba2_chunk_scan": eft_functions.scan,
        "mamba2_selective_state_update": eft_functions.scan_step,
    }
    replace_functions(module, {**_CONVOLUTIONS, **scans})
    if "Mamba2RMSNormGated" in names:
        _route_norm(module.Mamba2RMSNormGated)
    if "Mamba2Mixer" in names:
        fuse_in_transformers(module.Mamba2Mixer, names.get("Mamba2RMSNormGated") or module.MambaRMSNormGated)


def _route_block_norm(kind: Any) -> None:
    own = kind.forward

    def in_torch(x: Tensor, weight: Tensor, eps: float) -> Any:
        return own(_Norm(weight, eps), x)

    normalize = with_fallback(with_second_order(eft_functions.normalize_block, in_torch), in_torch)

    def forward(self: Any, hidden_states: Tensor) -> Any:
        return normalize(hidden_states, self.weight, self.variance_epsilon)

    kind.forward = forward


def _route_norm(kind: Any) -> None:
    own = kind.forward

    def in_torch(x: Tensor, gate: Tensor | None, weight: Tensor, eps: float, group_size: int) -> Any:
        return own(_Norm(weight, eps, group_size), x, gate)

    normalize = with_fallback(with_second_order(eft_functions.normalize, in_torch), in_torch)

    def forward(self: Any, hidden_states: Tensor, gate: Tensor | None = None) -> Any:
        return normalize(hidden_states, gate, self.weight, self.variance_epsilon, self.group_size)

    kind.forward = forward


def _route_methods(mixer: Any, **scans: Function) -> None:
    """Whichever method an older release chooses, it gets the one for kernels, with eft's."""
    method = guarded_method(mixer, {**_CONVOLUTIONS, **scans})
    mixer.cuda_kernels_forward = method
    setattr(mixer, "torch_forward" if hasattr(mixer, "torch_forward") else "slow_forward", method)

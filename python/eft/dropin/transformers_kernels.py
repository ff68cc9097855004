"""Keeps transformers' models to the results of their torch code, whatever kernels they find.

A model takes to kernels when it can import mamba_ssm or causal_conv1d, as under the drop-in it can. Its fused
paths for training then stay off: they get no attention mask, call no submodule and, in some releases, leave
out or change a norm. Its other kernels give way to the torch code wherever they would differ.
"""

from __future__ import annotations

import inspect
import sys
from types import ModuleType
from typing import Any

import torch
from torch import nn

from .. import ops
from . import transformers_functions as eft_functions
from .fallback import (
    Function,
    is_replaced,
    original_of,
    standing_for,
    suits_kernels,
    with_fallback,
    with_second_order,
)
from .transformers_methods import guarded_method

_FUSED = ("mamba_inner_fn", "mamba2_split_conv1d_scan_combined")
_STEPS = ("causal_conv1d_update", "mamba_selective_state_update", "mamba2_selective_state_update")
_SEQUENCES = ("causal_conv1d_fn", "mamba_selective_scan", "mamba2_chunk_scan")
_SEPARATING: dict[str, Function] = {
    "causal_conv1d_fn": eft_functions.convolve,
    "mamba2_chunk_scan": eft_functions.scan,
}


def guard(module: ModuleType) -> None:
    """Takes any model's module, and leaves alone those that use none of these kernels."""
    names = vars(module)
    if "use_kernel_func_from_hub_with_fallback" in names:
        kernels = {name: names[name] for name in (*_STEPS, *_SEQUENCES) if name in names}
        if any(map(is_replaced, kernels.values())):
            return
        if "mamba_selective_scan" in kernels and _has_found_stand_in_scan():
            kernels["mamba_selective_scan"] = eft_functions.selective_scan
        replace_functions(module, kernels)
    for kind in list(names.values()):
        method = vars(kind).get("cuda_kernels_forward") if isinstance(kind, type) else None
        if method is not None and not is_replaced(method):
            kind.cuda_kernels_forward = guarded_method(kind, {"selective_scan_fn": ops.selective_scan_fn})


def _has_found_stand_in_scan() -> bool:
    """mamba_ssm's function around it only loses things: the last state's gradient, and second order."""
    return getattr(sys.modules.get("selective_scan_cuda"), "ops", None) is ops


def replace_functions(module: ModuleType, kernels: dict[str, Function]) -> None:
    """From release 5.15, a model has a function for each kernel, which wraps a version of it in torch."""
    names = vars(module)
    for name in names.keys() & _FUSED:
        names[name] = _decline
    for name, kernel in kernels.items():
        in_torch = _torch_version(original_of(names[name]))
        if name in _STEPS:
            replacement = with_fallback(kernel, in_torch, is_step=True)
        else:
            whole = with_fallback(with_second_order(kernel, in_torch), in_torch)
            replacement = _for_sequences(whole, _packed_version(names, name, in_torch))
        names[name] = standing_for(names[name], replacement)


def _decline(*args: Any, **kwargs: Any) -> None:
    return None


def _torch_version(function: Any) -> Any:
    if isinstance(function, nn.Module):  # The package `kernels` has made a layer of it.
        closure = inspect.getclosurevars(type(function).forward).nonlocals
        function = closure.get("func", function)
    return inspect.unwrap(function)


def _packed_version(names: dict[str, Any], name: str, in_torch: Function) -> Any:
    """Packed sequences must be kept apart by both the convolution and the scan, or by neither."""
    own = original_of(names[name])
    if "mamba_selective_scan" in names:  # Mamba1's scan cannot.
        return in_torch
    if "mamba2_chunk_scan" not in names:
        return own

    def separate(*args: Any, **kwargs: Any) -> Any:
        return (_SEPARATING[name] if suits_kernels(args) else own)(*args, **kwargs)

    return separate


def _for_sequences(whole: Function, packed: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() and kwargs.get("initial_states") is not None:
            # The cache is about to overwrite them, and the backward pass needs them as they were.
            kwargs["initial_states"] = kwargs["initial_states"].clone()
        is_packed = kwargs.get("seq_idx") is not None or kwargs.get("cu_seqlens") is not None
        return (packed if is_packed else whole)(*args, **kwargs)

    return call

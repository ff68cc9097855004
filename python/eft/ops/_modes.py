"""The settings and modes of torch that bear on a call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._utils.is_compiling
_NAMES_PRECISIONS = hasattr(torch.backends, "fp32_precision")  # From torch 2.9.
_list_transforms = getattr(torch._C._functorch, "get_interpreter_stack", list)  # Early releases lack it.


def allows_tf32() -> bool:
    """fp32 products follow torch's setting for its own."""
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if _NAMES_PRECISIONS else matmul.allow_tf32)


def autocast_dtype(kind: str) -> torch.dtype | None:
    """What torch.autocast casts to on this type of device, or None if it is off."""
    if kind not in ("cpu", "cuda"):
        return None
    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
    if kind == "cpu":  # Before torch 2.4.
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


def autocast(*tensors: Tensor) -> Sequence[Tensor]:
    """The operands of a product, cast as torch.autocast casts its own: never an integer or a float64."""
    if not torch._C._is_any_autocast_enabled():
        return tensors
    dtype = autocast_dtype(tensors[0].device.type)
    if dtype is None:
        return tensors
    return [tensor.to(dtype) if tensor.dtype in FLOATS else tensor for tensor in tensors]


def is_transforming() -> bool:
    """Whether torch.func or forward mode is at work."""
    return bool(forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def is_in_func_grad() -> bool:
    """Whether torch.func is taking a gradient, with nothing beside it but vmap."""
    if is_compiling() or not torch._C._are_functorch_transforms_active():
        return False
    transforms = {each.key().name for each in _list_transforms()}
    return transforms - {"Vmap"} == {"Grad"}


def is_any_mode_active() -> bool:
    """Each of these sees, or changes, only what passes through the dispatcher."""
    return bool(
        is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or profiler._is_profiler_enabled
        or is_transforming()
    )


def may_be_trained(saved: Tensor) -> bool:
    """For a derivative that can skip some work. Under vmap, no tensor admits to needing a gradient."""
    return bool(saved.requires_grad or is_transforming())


def needs_gradient(arguments: Iterable[Any]) -> bool:
    if torch.is_grad_enabled():
        for argument in arguments:
            if isinstance(argument, Tensor) and argument.requires_grad:
                return True
    return False

"""Memory as a program hands it to kernels: retyped tensors, and the allocator for scratch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..language.core import dtype


class TensorWrapper:
    """The memory of the tensor `base`, which a kernel sees as numbers of another type."""

    def __init__(self, base: Any, dtype: dtype) -> None:
        self.base = base
        self.dtype = dtype

    def __getattr__(self, name: str) -> Any:
        if name not in ("data", "data_ptr", "device", "element_size", "is_cuda", "numel", "shape", "stride"):
            raise AttributeError(f"a reinterpreted tensor has no attribute {name!r}; use its .base")
        return getattr(self.base, name)

    def __repr__(self) -> str:
        return f"TensorWrapper[{self.dtype}]({self.base})"

    def to(self, device: Any) -> TensorWrapper:
        return TensorWrapper(self.base.to(device), self.dtype)

    def cpu(self) -> TensorWrapper:
        return self.to("cpu")

    def clone(self) -> TensorWrapper:
        return TensorWrapper(self.base.clone(), self.dtype)

    def copy_(self, other: TensorWrapper) -> None:
        self.base.copy_(other.base)

    def new_empty(self, shape: Any) -> TensorWrapper:
        return TensorWrapper(self.base.new_empty(shape), self.dtype)


def reinterpret(tensor: Any, dtype: dtype) -> Any:
    """`tensor`'s memory as numbers of `dtype`, without a copy."""
    if isinstance(tensor, TensorWrapper):
        tensor = tensor.base
    if not hasattr(tensor, "data_ptr"):
        raise TypeError(f"only a tensor can be reinterpreted, not a {type(tensor).__name__}")
    return tensor if tensor.dtype == dtype else TensorWrapper(tensor, dtype)


def set_allocator(allocator: Callable[[int, int, int | None], Any]) -> None:
    """Triton takes the memory for descriptors made in kernels from `allocator(size, alignment, stream)`.

    eft keeps those in registers, so it never calls the allocator.
    """

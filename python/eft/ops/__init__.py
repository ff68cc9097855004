"""Built-in operators on torch's tensors, for any NVIDIA GPU and the CPU. docs/ops.md describes them."""

from ._norm import rmsnorm_fn

__all__ = [
    "rmsnorm_fn",
]

"""Its compiler."""

from collections.abc import Callable
from typing import Any

from ..compiler import BaseBackend, GPUTarget
from ..compiler import Options as CUDAOptions

__all__ = ["CUDABackend", "CUDAOptions", "min_dot_size"]

_DEPTH_BITS = 256  # What one instruction of the tensor cores sums over.


class CUDABackend(BaseBackend):
    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return target.backend == "cuda"


def min_dot_size(target: GPUTarget) -> Callable[[Any, Any], tuple[int, int, int]]:
    """The least M, N and K that are worth choosing, by the operands' dtypes. eft takes any."""
    return lambda lhs, rhs: (1, 1, _DEPTH_BITS // lhs.scalar.primitive_bitwidth)

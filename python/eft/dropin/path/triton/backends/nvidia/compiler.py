"""Its compiler."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from eft.runtime.driver import CudaDriver

from ..compiler import BaseBackend, GPUTarget
from ..compiler import Options as CUDAOptions

__all__ = ["CUDABackend", "CUDAOptions", "get_ptxas", "min_dot_size"]

_DEPTH_BITS = 256  # What one instruction of the tensor cores sums over.


class CUDABackend(BaseBackend):
    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return target.backend == "cuda"


def min_dot_size(target: GPUTarget) -> Callable[[Any, Any], tuple[int, int, int]]:
    """The least M, N and K that are worth choosing, by the operands' dtypes. eft takes any."""
    return lambda lhs, rhs: (1, 1, _DEPTH_BITS // lhs.scalar.primitive_bitwidth)


def get_ptxas(arch: int) -> SimpleNamespace:
    """Libraries choose their inline PTX by the assembler's version of CUDA, which is the driver's."""
    driver = CudaDriver()
    version = driver.get_device_properties(driver.get_current_device())["driver_version"]
    return SimpleNamespace(path=None, version=f"{version // 1000}.{version % 1000 // 10}")

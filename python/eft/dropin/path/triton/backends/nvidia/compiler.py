"""Its compiler."""

from ..compiler import BaseBackend, GPUTarget
from ..compiler import Options as CUDAOptions

__all__ = ["CUDABackend", "CUDAOptions"]


class CUDABackend(BaseBackend):
    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return target.backend == "cuda"

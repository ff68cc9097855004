"""The back ends, by the names under which programs look for them."""

from dataclasses import dataclass

from eft.runtime.driver import CpuDriver, CudaDriver
from eft.runtime.driver import Driver as DriverBase

from . import compiler
from .compiler import BaseBackend
from .nvidia.compiler import CUDABackend

__all__ = ["Backend", "BaseBackend", "DriverBase", "backends", "compiler"]


@dataclass(frozen=True)
class Backend:
    compiler: type[BaseBackend]
    driver: type[DriverBase]


backends = {"nvidia": Backend(CUDABackend, CudaDriver), "cpu": Backend(BaseBackend, CpuDriver)}

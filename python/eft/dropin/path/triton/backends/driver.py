"""The bases of the drivers."""

from eft.runtime.driver import CudaDriver as GPUDriver
from eft.runtime.driver import Driver as DriverBase

__all__ = ["DriverBase", "GPUDriver"]

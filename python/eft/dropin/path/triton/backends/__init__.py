"""The back ends, by the names under which torch looks for them."""

from eft.runtime.driver import CpuDriver, CudaDriver

from . import compiler

backends = {"nvidia": CudaDriver, "cpu": CpuDriver}

__all__ = ["backends", "compiler"]

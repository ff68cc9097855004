"""Its driver."""

from eft.runtime.driver import CudaDriver

__all__ = ["CudaDriver"]

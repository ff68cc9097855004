"""Has no AttrsDescriptor, from which torch would infer an older Triton."""

from eft.runtime.driver import GPUTarget

__all__ = ["GPUTarget"]

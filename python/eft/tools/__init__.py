"""Host-side objects that kernels take as arguments."""

from . import tensor_descriptor

__all__ = ["tensor_descriptor"]

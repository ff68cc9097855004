"""The names that programs import from Triton's compiler."""

from .compiler import CompiledKernel, compile, make_backend
from .errors import CompilationError

__all__ = ["CompilationError", "CompiledKernel", "compile", "make_backend"]

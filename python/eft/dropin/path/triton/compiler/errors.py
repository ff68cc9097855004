"""The errors of a compile."""

from eft.runtime.errors import CompilationError, CompileTimeAssertionFailure

__all__ = ["CompilationError", "CompileTimeAssertionFailure", "UnsupportedLanguageConstruct"]

UnsupportedLanguageConstruct = CompilationError

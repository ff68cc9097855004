"""Gluon and Proton. Libraries import them whether or not they use them, so only a use is an error."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, NoReturn

from .. import language
from ..language.aggregates import aggregate
from ..runtime.jit import JITFunction, constexpr_function


def _refuse(name: str, product: str) -> NoReturn:
    raise NotImplementedError(
        f"{name} needs {product}, which eft leaves out. "
        "Choose the library's plain Triton path, or run without eft."
    )


class GluonFunction(JITFunction[Any]):
    def __getitem__(self, grid: Any) -> NoReturn:
        code = self.fn.__code__
        _refuse(f"{code.co_filename}:{code.co_firstlineno}: {code.co_name}", "Gluon")


def _jit(fn: Any = None, **options: Any) -> Any:
    return functools.partial(_jit, **options) if fn is None else GluonFunction(fn, **options)


# What a module uses while it only defines its kernels.
_FOR_DEFINITIONS = {
    "jit": _jit,
    "aggregate": aggregate,
    "constexpr": language.constexpr,
    "constexpr_function": constexpr_function,
    "tensor": language.tensor,
}


class Absent(ModuleType):
    """Stands for a package, and for any class or function in it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if isinstance(dtype := getattr(language, name, None), language.dtype):
            return dtype
        return _FOR_DEFINITIONS.get(name) or Absent(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Absent:
        """Modules describe Gluon's layouts as they are imported, and only its kernels can use one."""
        if self.__name__.startswith("triton.profiler"):
            _refuse(self.__name__, "Proton")
        if not self.__name__.endswith("Layout"):
            _refuse(self.__name__, "Gluon")
        return self

    def __instancecheck__(self, instance: object) -> bool:
        return False

"""Gives each name in the compiler's library a Python object, in a module of the right name."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, NoReturn

from .. import _core

# Triton defines its functions in these modules and gathers them in `tl`; programs import from both.
_PARTS = ("core", "standard", "random")


def publish(package: str, core: ModuleType) -> None:
    """Fills `package` and the modules below it. What `core` defines is not replaced."""
    root = sys.modules[package]
    vars(root).update({name: value for name, value in vars(core).items() if _is_language(value, core)})
    vars(root)["TRITON_MAX_TENSOR_NUMEL"] = core.TRITON_MAX_TENSOR_NUMEL
    for name in _core.library_names():
        top, *path, leaf = name.split(".")
        if top == "tl":
            owner = _namespace(root, path)
            if not hasattr(owner, leaf):
                setattr(owner, leaf, _kernel_function(name, owner.__name__))
    gathered = {name: value for name, value in vars(root).items() if not name.startswith("__")}
    for part in _PARTS:
        module = _namespace(root, [part])
        vars(module).update({**gathered, **vars(module)})


def _is_language(value: object, core: ModuleType) -> bool:
    return hasattr(value, "__eft_library__") and getattr(value, "__module__", None) == core.__name__


def _namespace(owner: Any, path: list[str]) -> Any:
    for part in path:
        if not hasattr(owner, part):
            name = f"{owner.__name__}.{part}"
            sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
            setattr(owner, part, sys.modules[name])
        owner = getattr(owner, part)
    return owner


def _kernel_function(name: str, module: str) -> Callable[..., NoReturn]:
    def function(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"{name} can only be called inside a kernel; is its caller missing @jit?")

    function.__name__ = function.__qualname__ = name.rpartition(".")[2]
    function.__module__ = module
    function.__eft_library__ = name  # type: ignore[attr-defined]
    return function

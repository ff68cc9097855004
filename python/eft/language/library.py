"""Gives each name in the compiler's library a Python object, in a module of the right name."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from .. import _core

# Triton defines its functions in these modules and gathers them in `tl`; programs import from both.
_PARTS = ("core", "standard", "random")

_made: list[ModuleType] = []  # The modules that have no file.


class _Copier(Loader):
    """For programs that make a module afresh from its spec."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(vars(sys.modules[module.__name__]))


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


def answer_to(package: str) -> None:
    """Makes the language's objects say that they come from `package`. Inductor pastes a kernel into a new
    module, with imports for only those of its globals that are Triton's."""
    modules = [module for name, module in sys.modules.items() if f"{name}.".startswith(f"{__package__}.")]
    for value in [value for module in modules for value in vars(module).values()]:
        if isinstance(value, ModuleType) and value in _made:
            value.__name__ = value.__name__.replace("eft", package, 1)
        elif isinstance(value, (type, FunctionType)) and hasattr(value, "__eft_library__"):
            value.__module__ = value.__module__.replace("eft", package, 1)


def _is_language(value: object, core: ModuleType) -> bool:
    return hasattr(value, "__eft_library__") and getattr(value, "__module__", None) == core.__name__


def _namespace(owner: Any, path: list[str]) -> Any:
    for part in path:
        if not hasattr(owner, part):
            name = f"{owner.__name__}.{part}"
            sys.modules[name] = module_from_spec(ModuleSpec(name, _Copier(), is_package=True))
            _made.append(sys.modules[name])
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

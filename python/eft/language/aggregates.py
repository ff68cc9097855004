"""`triton.aggregate`. To the compiler, an instance is a named tuple that has methods."""

from __future__ import annotations

import dataclasses
import inspect
from importlib import import_module
from typing import Any

from .. import _core


def aggregate(cls: Any) -> Any:
    bases = cls.__mro__[::-1]
    fields = dict.fromkeys(name for base in bases for name in inspect.get_annotations(base))
    attributes = {name: value for base in bases for name, value in vars(base).items()}
    methods = {name: getattr(value, "_eft_interpreted", value) for name, value in attributes.items()}
    members = {
        name: value
        for name, value in methods.items()
        if name in fields or isinstance(value, _core.FunctionStage)
    }
    members["_eft_init"] = _initializer(cls)
    cls._fields = tuple(fields)
    parents = tuple(base.__eft_members__ for base in cls.__bases__ if hasattr(base, "__eft_members__"))
    cls.__eft_members__ = type(cls.__name__, parents, members)
    return cls


def _initializer(cls: Any) -> Any:
    """The compiler runs a class's own `__init__`, since Python could not be handed run-time values."""
    function = vars(cls).get("__init__")
    if function is None or dataclasses.is_dataclass(cls):
        return None
    return (
        import_module("eft.runtime.jit")
        .constexpr_function(getattr(function, "fn", function))
        ._eft_interpreted
    )

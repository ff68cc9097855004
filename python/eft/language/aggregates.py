"""`triton.aggregate`. To the compiler, an instance is a named tuple that has methods."""

from __future__ import annotations

import inspect
from typing import Any

from .. import _core


def aggregate(cls: Any) -> Any:
    """A class with an `__init__` of its own is left as it is, so making one in a kernel is an error."""
    if cls.__init__ is not object.__init__:
        return cls
    bases = cls.__mro__[::-1]
    fields = dict.fromkeys(name for base in bases for name in inspect.get_annotations(base))
    attributes = {name: value for base in bases for name, value in vars(base).items()}
    members = {
        name: value
        for name, value in attributes.items()
        if name in fields or isinstance(value, _core.FunctionStage)
    }
    cls._fields = tuple(fields)
    cls.__eft_members__ = type(cls.__name__, (), members)
    return cls

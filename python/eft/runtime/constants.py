"""Compile-time constants: when two values must give the same code, and which object stands for both."""

from __future__ import annotations

import operator
from collections import namedtuple
from collections.abc import Iterable
from typing import Any

from ..language.core import constexpr

# torch's finfo and iinfo have no hash, so a kernel sees their numbers.
_LIMITS: dict[str, Any] = {
    "finfo": namedtuple("_FloatLimits", "bits eps max min resolution smallest_normal tiny"),
    "iinfo": namedtuple("_IntegerLimits", "bits max min"),
}


def as_number(value: Any) -> Any:
    """A NumPy scalar or the like as one of Python's numbers, else None."""
    kind = type(value)
    if hasattr(kind, "__len__"):
        return None
    if hasattr(kind, "dtype") and hasattr(kind, "item"):
        number = value.item()
        return number if isinstance(number, (int, float)) else None
    return operator.index(value) if hasattr(kind, "__index__") else None


def _limits_of(info: Any) -> Any:
    kind = _LIMITS[type(info).__name__]
    return tuple.__new__(kind, (getattr(info, name) for name in kind._fields))


def freeze(value: Any) -> Any:
    """`value` as a kernel sees it now, whatever happens later to the lists and wrappers that hold it."""
    if isinstance(value, constexpr):
        return freeze(value.value)
    if type(value).__name__ in _LIMITS and type(value).__hash__ is None:
        return _limits_of(value)
    if not isinstance(value, (tuple, list)):
        return value
    items = map(freeze, value)
    kind: Any = type(value) if hasattr(value, "_fields") else tuple
    return tuple.__new__(kind, items)


def is_alike(a: Any, b: Any) -> bool:
    """Stricter than `==`, for which 1 is 1.0, 0.0 is -0.0, and an object may leave out some of its fields."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, float):
        return a.hex() == float.hex(b)
    if isinstance(a, (tuple, list)):
        return len(a) == len(b) and all(map(is_alike, a, b))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(is_alike(value, b[key]) for key, value in a.items())
    if isinstance(a, constexpr):
        return is_alike(a.value, b.value)
    return (a == b) is True and is_alike(_fields(a), _fields(b))


def _fields(value: Any) -> Any:
    slots = getattr(type(value), "__slots__", ())
    return getattr(value, "__dict__", None), [getattr(value, name, None) for name in slots]


def intern_constant(objects: dict[Any, Any] | None, value: Any) -> tuple[Any, bool]:
    """A plain value and False, or else an object and True: the one in `objects` that stands for `value`."""
    number = as_number(value)
    if number is not None:
        return number, False
    if hasattr(type(value), "dtype") and hasattr(type(value), "__len__"):
        raise TypeError("an array cannot be a compile-time constant; pass it as an ordinary argument")
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"a compile-time constant must be hashable, and a {type(value).__name__} is not"
        ) from None
    return (value if objects is None else _intern(objects, value)), True


def _intern(objects: dict[Any, Any], value: Any) -> Any:
    """Objects that are equal but not alike take the places (0, value), (1, value) and so on."""
    known, place = objects.setdefault(value, value), 0
    while not is_alike(known, value):
        known = objects.setdefault((place, value), value)
        place += 1
    return known


def keep_only(objects: dict[Any, Any], wanted: Iterable[Any]) -> None:
    objects.clear()
    for value in wanted:
        _intern(objects, value)

"""Watches: quick tests, which the binding makes at every launch, that what was compiled in has not changed.

A watch is a tuple `(expected, function, *arguments)`, and holds while the call still gives what is expected.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from ..language.core import constexpr, dtype

Watch = tuple[Any, ...]

MISSING: Any = object()

_IMMUTABLE = type(None), int, float, complex, str, bytes, range, enum.Enum, enum.EnumMeta, dtype
_CONTAINERS = tuple, frozenset, list, dict
_PURE_MODULES = "builtins", "math", "_operator"
_IMPURE_BUILTINS = "__import__ eval exec getattr globals hasattr input next open vars".split()
_MOST_WATCHES = 64  # For one call. Past this, making the call again is likely to be quicker.


def cells_of(function: Any) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def read_variable(function: Any, name: str) -> Watch:
    """What `name` is in the function's closure or globals, or MISSING, at the head of its watch."""
    cell = cells_of(function).get(name)
    if cell is None:
        scope = function.__globals__
        return scope.get(name, MISSING), dict.get, scope, name, MISSING
    try:
        return read_attribute(cell, "cell_contents")
    except ValueError:
        return MISSING, _contents, cell


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def read_attribute(subject: Any, name: str) -> Watch:
    return getattr(subject, name, MISSING), getattr, subject, name, MISSING


def watch_contents(value: Any) -> Iterator[Watch]:
    """For the lists and wrappers that a constant is made of."""
    if isinstance(value, constexpr):
        yield read_attribute(value, "value")
        yield from watch_contents(value.value)
    elif isinstance(value, (tuple, list)):
        if isinstance(value, list):
            yield tuple(value), tuple, value
        for item in value:
            yield from watch_contents(item)


def watch_call(result: Any, function: Any, positional: tuple[Any, ...], named: dict[str, Any]) -> list[Watch]:
    """Watches all that the call could read if that can be told, and otherwise repeats the call."""
    reads = _Reads()
    try:
        reads.visit((function, positional, tuple(named.values())))
    except _UntoldError:
        call: Callable[..., Any] = functools.partial(function, **named) if named else function
        return [(result, call, *positional), *watch_contents(result)]
    return reads.watches


class _UntoldError(Exception):
    """Some value has state that cannot be watched."""


class _Reads:
    """Follows a Python function's code to everything that it can read."""

    def __init__(self) -> None:
        self.watches: list[Watch] = []
        self._seen: dict[int, Any] = {}

    def _watch(self, watch: Watch) -> Any:
        if len(self.watches) == _MOST_WATCHES:
            raise _UntoldError
        self.watches.append(watch)
        return watch[0]

    def visit(self, value: Any) -> None:
        if _is_fixed(value) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, constexpr):
            self.visit(self._watch(read_attribute(value, "value")))
        elif isinstance(value, (tuple, frozenset)):
            for item in value:
                self.visit(item)
        elif type(value) in (list, dict):
            self.visit(self._watch((tuple(value), tuple, value)))
            if isinstance(value, dict):
                self.visit(self._watch((tuple(value.values()), tuple, value.values())))
        elif inspect.isfunction(value):
            self._visit_function(value)
        elif hasattr(type(value), "_eft_calls_fn"):
            self.visit(value.fn)
        else:
            raise _UntoldError

    def _visit_function(self, function: Any) -> None:
        self._visit_code(function, self._watch(read_attribute(function, "__code__")))
        for name in "__defaults__", "__kwdefaults__":
            if getattr(function, name):
                self.visit(self._watch(read_attribute(function, name)))

    def _visit_code(self, function: Any, code: CodeType) -> None:
        instructions = list(dis.get_instructions(code))
        for index, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                raise _UntoldError
            is_global = instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            is_cell = instruction.opname == "LOAD_DEREF" and instruction.argval in cells_of(function)
            if is_global or is_cell:
                self._visit_name(function, instruction.argval, instructions[index + 1 :])
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._visit_code(function, constant)

    def _visit_name(self, function: Any, name: str, following: list[dis.Instruction]) -> None:
        """Of `a.b.c`, only those attributes are read, and not the whole of `a`."""
        value = self._watch(read_variable(function, name))
        if value is MISSING:
            if name in _IMPURE_BUILTINS or not hasattr(builtins, name):
                raise _UntoldError
            return
        for instruction in following:
            is_whole = _is_fixed(value) or isinstance(value, (*_CONTAINERS, constexpr))
            if is_whole or instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                break
            try:
                value = self._watch(read_attribute(value, instruction.argval))
            except Exception as error:  # The call itself may never have come this way.
                raise _UntoldError from error
        self.visit(value)


def _is_fixed(value: Any) -> bool:
    if inspect.isbuiltin(value):
        return value.__module__ in _PURE_MODULES and value.__name__ not in _IMPURE_BUILTINS
    is_library = not isinstance(value, constexpr) and hasattr(value, "__eft_library__")
    return is_library or isinstance(value, _IMMUTABLE)

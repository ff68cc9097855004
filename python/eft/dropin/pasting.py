"""Inductor pastes a user's kernel into a module of its own, with its helpers and some of its globals. This
adds what it leaves out and eft's kernels may use: closures, floats, tuples and modules."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from ..language.core import constexpr, dtype
from ..runtime.jit import ConstexprFunction, JITFunction

# What Inductor's module begins with anyway. Newer versions would rename a second import of it.
_HEADER = "import triton as triton", "import eft.language as tl"


def complete_sources(wrapper: ModuleType) -> None:
    paste = wrapper.user_defined_triton_kernel_transitive_closure_source_code

    @functools.wraps(paste)
    def paste_whole(kernel: Any, *args: Any, **kwargs: Any) -> str:
        text: str = paste(kernel, *args, **kwargs)
        for name, definition in _gather_definitions(kernel).items():
            if f"def {name}(" not in text:
                text += f"\n{definition}\n"
        return text

    vars(wrapper)["user_defined_triton_kernel_transitive_closure_source_code"] = paste_whole


def _gather_definitions(kernel: Any) -> dict[str, str]:
    definitions: dict[str, str] = {}
    functions = [kernel]
    for function in functions:
        for name, value in _read_by(function.fn):
            definition = _define(name, value)
            if definition is None or definition in _HEADER:
                continue
            if definitions.setdefault(name, definition) != definition and not isinstance(value, ModuleType):
                code = function.fn.__code__
                raise NotImplementedError(
                    f"{code.co_filename}:{code.co_firstlineno}: {name!r} means one thing in {code.co_name} "
                    f"and another elsewhere in {kernel.fn.__name__}, and torch.compile would confuse them. "
                    "Rename one, or pass it as an argument."
                )
            if isinstance(value, (JITFunction, ConstexprFunction)) and value not in functions:
                functions.append(value)
    return definitions


def _read_by(function: Any) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        yield name, cell.cell_contents
    for name in _global_names(function.__code__):
        if name in function.__globals__:
            yield name, function.__globals__[name]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _define(name: str, value: Any) -> str | None:
    """None if it has no spelling. Compiling then reports the name, should it get that far."""
    if isinstance(value, ModuleType):
        is_importable = value.__name__ in sys.modules or value.__name__.startswith("triton.")
        return f"import {value.__name__} as {name}" if is_importable else None
    if isinstance(value, (JITFunction, ConstexprFunction)):
        decorator = "jit" if isinstance(value, JITFunction) else "constexpr_function"
        own = value.fn.__name__
        if own == name:
            return f"@triton.{decorator}\n{value.src}"
        # In a scope of its own, so that its name takes nothing else's.
        body = f"@triton.{decorator}\n{value.src}\nreturn {own}".replace("\n", "\n    ")
        return f"def {name}():\n    {body}\n{name} = {name}()"
    spelling = _spell(value)
    return spelling and f"{name} = {spelling}"


def _spell(value: Any) -> str | None:
    if value is None or type(value) in (bool, int, str):
        return repr(value)
    if type(value) is float:
        return f"float('{value}')"
    if type(value) is dtype:
        return f"tl.dtype({value.name!r})"
    if isinstance(value, constexpr):
        inner = _spell(value.value)
        return inner and f"tl.constexpr({inner})"
    if type(value) in (tuple, list):
        items = [_spell(item) for item in value]
        return None if None in items else f"({''.join(f'{item}, ' for item in items)})"
    return None

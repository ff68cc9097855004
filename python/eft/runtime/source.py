"""Finds the text of a function. Where Python has not kept it, some other copy may still be at hand."""

from __future__ import annotations
import __future__

import hashlib
import inspect
import linecache
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any


def read_source(fn: Callable[..., Any]) -> tuple[list[str], int]:
    """The function's lines, from its first decorator on, and the number of the first."""
    try:
        return inspect.getsourcelines(fn)
    except OSError:
        pass
    for text in _texts_at_hand(fn.__name__):
        if twin := _find_twin(text, fn.__code__):
            lines = text.splitlines(keepends=True)[twin.co_firstlineno - 1 :]
            return inspect.getblock(lines), fn.__code__.co_firstlineno
    raise ValueError(
        f"@jit cannot find the source of {fn.__name__}; define it in a file, or pass its text to eft.jit"
    )


def run_text(text: str, scope: dict[str, Any]) -> Any:
    """Runs `text` as a module that starts with the names in `scope`. Returns what its last `def` made."""
    text = textwrap.dedent(text)
    names = re.findall(r"^def\s+(\w+)", text, re.MULTILINE)
    if not names:
        raise ValueError("the text given to jit has no `def` at its outermost level")
    path = f"<kernel {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    scope = dict(scope)
    exec(compile(text, path, "exec", dont_inherit=True), scope)
    return scope[names[-1]]


def _texts_at_hand(name: str) -> Iterator[str]:
    """The callers' strings, the program given by -c or as a file on stdin, and what was typed."""
    frame = inspect.currentframe()
    texts: list[Any] = []
    while frame := frame and frame.f_back:
        texts += *frame.f_locals.values(), *frame.f_code.co_consts, *frame.f_globals.values()
    texts += getattr(sys, "orig_argv", ())
    try:
        texts.append(os.pread(0, os.fstat(0).st_size, 0).decode())
    except (OSError, ValueError):
        pass
    starts = re.compile(rf"\bdef\s+{re.escape(name)}\b").search
    yield from dict.fromkeys(text for text in texts if type(text) is str and starts(text))
    if history := sys.modules.get("readline"):
        lines = [f"{history.get_history_item(i + 1)}\n" for i in range(history.get_current_history_length())]
        for first in reversed(range(len(lines))):
            if starts(lines[first]):
                yield textwrap.dedent("".join(inspect.getblock(lines[first:])))


def _find_twin(text: str, code: CodeType) -> CodeType | None:
    """The function in `text` that compiles to just what `code` is. Nothing is run."""
    try:
        pending = [compile(text, "", "exec", code.co_flags & __future__.annotations.compiler_flag, True)]
    except (SyntaxError, ValueError):
        return None
    wanted = _meaning(code)
    twins = []
    for each in pending:
        pending += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        twins += [each] if _meaning(each) == wanted else []
    return min(twins, key=lambda twin: abs(twin.co_firstlineno - code.co_firstlineno), default=None)


def _meaning(code: CodeType) -> tuple[Any, ...]:
    constants = [_meaning(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return code.co_name, code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants

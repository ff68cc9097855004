"""Answers the front end's questions about Python's objects, and tells later whether the answers still hold.

A kernel's code follows from its key and from these answers. Each launch tests their watches. If one fails,
the questions are asked again in order, and the first answer that differs makes the kernel stale.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from .. import _core, language
from .constants import freeze, is_alike
from .watches import MISSING, Watch, read_attribute, read_variable, watch_call, watch_contents

# Any function's source that is replaced counts here, so that one watch does for all of a kernel's helpers.
source_edits = SimpleNamespace(count=0)


class Question(NamedTuple):
    kind: str  # "global", "default", "attribute", "source" or "call".
    subject: Any
    name: str = ""
    arguments: tuple[Any, ...] = ()
    keywords: tuple[str | None, ...] = ()  # One for each argument.

    def ask(self) -> tuple[Any, list[Watch]]:
        """The answer or MISSING, and its watches."""
        if self.kind == "call":
            return self._call()
        if self.kind == "source":
            edits = read_attribute(source_edits, "count")
            return self.subject.src, [edits]
        if self.kind == "default":
            parameter = self.subject.signature.parameters.get(self.name)
            value = (
                MISSING if parameter is None or parameter.default is parameter.empty else parameter.default
            )
            return freeze(value), list(watch_contents(value))
        if self.kind == "global":
            watch = read_variable(self.subject.fn, self.name)
        else:
            watch = read_attribute(self.subject, self.name)
        return freeze(watch[0]), [watch, *watch_contents(watch[0])]

    def _call(self) -> tuple[Any, list[Watch]]:
        pairs = list(zip(self.keywords, self.arguments))
        positional = tuple(value for name, value in pairs if name is None)
        named = {name: value for name, value in pairs if name is not None}
        result = self.subject(*positional, **named)
        return freeze(result), watch_call(result, self.subject, positional, named)


class Dependencies:
    """Of one compile. The binding calls `identify`, `call` and the `find_` methods by name."""

    def __init__(self) -> None:
        self.objects: list[Any] = []  # A key holds only their addresses, so they must outlive its kernel.
        self._answers: list[tuple[Question, Any]] = []
        self._watches: list[Watch] = []
        self._ranks: dict[Any, int] = {}

    def _ask(self, question: Question) -> tuple[Any, ...]:
        """A tuple of the answer, or an empty one if there is none."""
        answer, watches = question.ask()
        self._answers.append((question, answer))
        self._watches += watches
        return () if answer is MISSING else (answer,)

    def find_global(self, function: Any, name: str) -> tuple[Any, ...]:
        return self._ask(Question("global", function, _as_python_has(name)))

    def find_default(self, function: Any, name: str) -> tuple[Any, ...]:
        return self._ask(Question("default", function, _as_python_has(name)))

    def find_attribute(self, subject: Any, name: str) -> tuple[Any, ...]:
        return self._ask(Question("attribute", subject, _as_python_has(name)))

    def call(
        self, function: Any, arguments: tuple[Any, ...], keywords: tuple[str | None, ...] | None
    ) -> tuple[Any, ...]:
        return self._ask(Question("call", function, "", arguments, keywords or (None,) * len(arguments)))

    def identify(self, value: Any) -> tuple[Any, ...]:
        """Its kind and text; then a function's line and file, or a number that equal objects share."""
        self.objects.append(value)
        if isinstance(value, _core.FunctionStage):
            function: Any = value
            (source,) = self._ask(Question("source", function))
            return "function", source, function.def_file_line_number, function.file_name
        name = _library_name(value)
        if name:
            return "library", name
        return "object", _describe(value), self._ranks.setdefault((type(value), value), len(self._ranks) + 1)

    def finish(self) -> tuple[Watch, ...]:
        """Ends the compile, and gives the watches of all its answers."""
        watches, self._watches = self._watches, []
        self._ranks.clear()
        self._answers = list({_identity(asked): (asked, answer) for asked, answer in self._answers}.values())
        return _without_repeats(watches)

    def review(self, kernel: Any, may_raise: bool) -> tuple[Watch, ...] | None:
        """New watches if every answer still holds, else None. A global with a new value may raise."""
        successors: dict[int, Any] = {}  # By id: the objects that now stand where older ones did.
        watches: list[Watch] = []
        for original, old in self._answers:
            subject, arguments = _renew((original.subject, original.arguments), successors)
            question = original._replace(subject=subject, arguments=arguments)
            try:
                new, found = question.ask()
                holds = _match(old, new, question, successors)
            except Exception:
                return None  # A compile will meet this again, and can say where.
            if holds:
                watches += found
            elif may_raise and question.kind == "global" and old is not MISSING and not _is_code(old):
                now = "nothing" if new is MISSING else repr(new)
                raise RuntimeError(
                    f"Global variable {question.name} has changed since {kernel!r} was compiled, "
                    f"from {old!r} to {now}; pass it as a tl.constexpr argument instead"
                )
            else:
                return None
        return _without_repeats(watches)


def _match(old: Any, new: Any, question: Question, successors: dict[int, Any]) -> bool:
    """Whether `new` gives the code that `old` gave, provided that the later answers about it hold too."""
    if isinstance(old, tuple) and type(old) is type(new) and len(old) == len(new):
        return all(_match(*pair, question, successors) for pair in zip(old, new))
    if _renew(old, successors) is new:
        return True
    if type(old) is not type(new):
        return False
    if isinstance(old, (int, float, str, language.dtype)):
        return is_alike(old, new)
    if id(old) in successors or isinstance(old, _core.FunctionStage):
        return False
    # An object that is made anew at each asking, such as a bound method, has no identity to keep.
    if not is_alike(old, new) and not _is_made_anew(new, question):
        return False
    successors[id(old)] = new
    return True


def _is_made_anew(value: Any, question: Question) -> bool:
    again, _ = question.ask()
    return not any(item is value for item in _leaves(again))


def _leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple) else [value]


def _renew(value: Any, successors: dict[int, Any]) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), (_renew(item, successors) for item in value))
    return successors.get(id(value), value)


def _identity(question: Question) -> Any:
    """Calls are all kept, since each may give an object that later questions are about."""
    is_repeatable = question.kind in ("global", "source")
    return (question.kind, id(question.subject), question.name) if is_repeatable else id(question)


def _without_repeats(watches: Sequence[Watch]) -> tuple[Watch, ...]:
    def identity(watch: Watch) -> Any:
        return tuple((type(part), part) if type(part) in (str, int) else id(part) for part in watch)

    return tuple({identity(watch): watch for watch in watches}.values())


def _is_code(value: Any) -> bool:
    return any(isinstance(leaf, ModuleType) or callable(leaf) for leaf in _leaves(value))


def _as_python_has(name: str) -> str:
    """Python folds look-alike letters in a name, such as the micro sign and mu, into one."""
    return sys.intern(name if name.isascii() else import_module("unicodedata").normalize("NFKC", name))


def _library_name(value: Any) -> str | None:
    if isinstance(value, ModuleType):
        module = getattr(value.__spec__, "name", "")
        is_ours = f"{module}.".startswith(f"{language.__name__}.")
        return module.replace(language.__name__, "tl", 1) if is_ours else None
    name = getattr(value, "__eft_library__", None)
    return name if isinstance(name, str) else None


def _describe(value: Any) -> str:
    if isinstance(value, ModuleType):
        return f"the module {value.__name__}"
    if isinstance(value, (_core.TunerStage, _core.HeuristicsStage)):
        return "a kernel under @autotune or @heuristics"
    if inspect.isroutine(value):
        return f"the Python function {value.__name__}"
    return f"a Python {type(value).__name__}"

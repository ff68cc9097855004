"""Remembers what was replaced in other libraries' modules and classes, so that it can be put back."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

_ABSENT = object()


class Change(NamedTuple):
    owner: Any  # A module or a class.
    name: str
    old: Any
    new: Any

    @property
    def path(self) -> str:
        if isinstance(self.owner, ModuleType):
            return f"{self.owner.__name__}.{self.name}"
        return f"{self.owner.__module__}.{self.owner.__qualname__}.{self.name}"


def _find_aliases(value: Any, package: str = "") -> Iterator[tuple[dict[str, Any], str]]:
    """The modules' namespaces that hold it, with its name. Asking a lazy module would make it load."""
    for module_name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and package in ("", module_name.partition(".")[0]):
            names = object.__getattribute__(module, "__dict__")
            yield from ((names, name) for name, held in list(names.items()) if held is value)


class Journal:
    def __init__(self) -> None:
        self.changes: list[Change] = []
        self._aliases: list[tuple[dict[str, Any], str, Any, Any]] = []
        self._shared: list[tuple[str, Any, Any]] = []

    @contextmanager
    def watching(self, module: ModuleType) -> Iterator[None]:
        """Notes what is assigned meanwhile to the module, or to a class that it defines."""
        classes = [each for each in vars(module).values() if isinstance(each, type)]
        owners = [module, *(each for each in classes if each.__module__ == module.__name__)]
        earlier = [dict(vars(owner)) for owner in owners]
        yield
        for owner, names in zip(owners, earlier):
            for name, new in vars(owner).items():
                old = names.get(name, _ABSENT)
                if new is not old and callable(new):
                    self.changes.append(Change(owner, name, old, new))

    def replace_everywhere(self, module: ModuleType, old: Any, new: Any) -> None:
        """In the module that defines a function, and in those that have imported it."""
        for names, name in _find_aliases(old):
            names[name] = new
            self._aliases.append((names, name, old, new))
        self._shared.append((module.__name__.partition(".")[0], old, new))

    def undo(self) -> None:
        """Whatever someone else has replaced since then stays theirs."""
        for owner, name, old, new in reversed(self.changes):
            if vars(owner).get(name) is new and old is _ABSENT:
                delattr(owner, name)
            elif vars(owner).get(name) is new:
                setattr(owner, name, old)
        for names, name, old, new in self._aliases:
            if names.get(name) is new:
                names[name] = old
        # The library's modules that were imported meanwhile took the new function for the old.
        for package, old, new in self._shared:
            for names, name in _find_aliases(new, package):
                names[name] = old
        self.changes, self._aliases, self._shared = [], [], []

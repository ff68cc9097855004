"""Acts on other libraries' modules without importing them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from .path._eft_hook import watched_spec


class Watcher:
    """Calls `act` on each module whose name is wanted: those loaded already, and others as they load."""

    def __init__(self, is_wanted: Callable[[str], bool], act: Callable[[ModuleType], None]) -> None:
        self.is_wanted, self.act = is_wanted, act

    def start(self) -> None:
        if self in sys.meta_path:
            return
        sys.meta_path.insert(0, self)
        for name, module in list(sys.modules.items()):
            if self.is_wanted(name) and module is not None:
                self.act(module)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return watched_spec(self, name, path, self.act) if self.is_wanted(name) else None

"""Triton's file cache, for libraries that subclass it or keep files of their own in it.

Compiled kernels are cached by the C runtime and never pass through here.
"""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path

from .. import _core


def triton_key() -> str:
    """Names the compiler, for caches such as Inductor's that must not mix its output with another's."""
    return f"eft-{_core.build_id()}"


def _cache_root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("EFT_CACHE_DIR") or Path(home, "eft")) / "files"


class FileCacheManager:
    """The files kept under one key. A group is a set of files that is found only if all of them exist."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self.key = key
        self.cache_dir = str(_cache_root() / key)
        self.lock_path = self._make_path("lock")
        os.makedirs(self.cache_dir, exist_ok=True)

    def _make_path(self, filename: str) -> str:
        return os.path.join(self.cache_dir, filename)

    def has_file(self, filename: str) -> bool:
        return os.path.exists(self._make_path(filename))

    def get_file(self, filename: str) -> str | None:
        return self._make_path(filename) if self.has_file(filename) else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        """Returns the file's path. Another process sees either the whole file or none of it."""
        with tempfile.NamedTemporaryFile(dir=self.cache_dir, delete=False) as draft:
            draft.write(data if isinstance(data, bytes) else str(data).encode())
        os.replace(draft.name, self._make_path(filename))
        return self._make_path(filename)

    def get_group(self, filename: str) -> dict[str, str] | None:
        listing = self.get_file(f"{filename}.group")
        if listing is None:
            return None
        group: dict[str, str] = json.loads(Path(listing).read_text())
        return group if all(map(os.path.exists, group.values())) else None

    def put_group(self, filename: str, group: dict[str, str]) -> str:
        return self.put(json.dumps(group), f"{filename}.group")


def get_cache_manager(key: str) -> FileCacheManager:
    return FileCacheManager(key)

"""Which of a function's kernels stay in memory.

A constexpr that differs at every launch would otherwise pile up kernels that never run again. So only the
newest are kept, and those that have shown their worth by being needed after they were dropped. A launch under
way and a caller's CompiledKernel hold their own references, and code on a GPU is never unloaded.
"""

from __future__ import annotations

import contextlib
from collections import deque
from typing import Any

NEWCOMERS = 256
REGULARS_ON_CPU = 1024  # On a GPU there is no limit: each return would load the same code once more.
_REMEMBERED = 1 << 15


class Retention:
    def __init__(self, kernels: dict[bytes, Any]) -> None:
        self._kernels = kernels
        self._newcomers: deque[bytes] = deque()
        self._regulars: deque[bytes] = deque()
        self._dropped: set[int] = set()  # Hashes of keys.

    def admit(self, key: bytes, is_on_cpu: bool) -> None:
        if hash(key) not in self._dropped:
            self._queue(key, self._newcomers, NEWCOMERS)
        elif is_on_cpu:
            self._queue(key, self._regulars, REGULARS_ON_CPU)

    def _queue(self, key: bytes, queue: deque[bytes], limit: int) -> None:
        queue.append(key)
        if len(queue) <= limit:
            return
        if len(self._dropped) >= _REMEMBERED:
            self._dropped.clear()
        with contextlib.suppress(IndexError):  # Other threads may have emptied it.
            oldest = queue.popleft()
            self._dropped.add(hash(oldest))
            self._kernels.pop(oldest, None)

"""`AsyncCompileMode`, within which warm-ups assemble on an executor. Libraries import it by this name."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from typing import Any

active_mode: ContextVar[AsyncCompileMode | None] = ContextVar("active_mode", default=None)


class FutureKernel:
    """Stands for a CompiledKernel, and waits for it where it is used."""

    def __init__(self, future: Future[Any]) -> None:
        self._future = future

    def result(self, ignore_errors: bool = False) -> Any:
        return None if ignore_errors and self._future.exception() else self._future.result()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.result(), name)


class AsyncCompileMode:
    """Leaving it waits for every kernel, and raises the first error unless `ignore_errors`."""

    def __init__(self, executor: Executor, *, ignore_errors: bool = False) -> None:
        self.executor, self.ignore_errors = executor, ignore_errors
        self._kernels: list[FutureKernel] = []

    def _submit(self, lower: Callable[[], Any]) -> FutureKernel:
        """Lowering is quick, and reads the caller's globals and current device, so it happens here."""
        future: Future[Any] = Future()
        try:
            kernel = lower()
        except Exception as error:
            future.set_exception(error)
        else:
            future = self.executor.submit(_assemble, kernel)
        self._kernels.append(FutureKernel(future))
        return self._kernels[-1]

    def __enter__(self) -> AsyncCompileMode:
        if active_mode.get():
            raise RuntimeError("one AsyncCompileMode cannot be entered within another")
        active_mode.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        active_mode.set(None)
        kernels, self._kernels = self._kernels, []
        for kernel in kernels:
            kernel.result(self.ignore_errors)


def _assemble(kernel: Any) -> Any:
    kernel._init_handles()
    return kernel

"""`triton.compile`: from a function and a signature to a kernel, before there are any arguments.

Its result has two kinds of code, each made when it is first needed. `run` launches eft's ordinary kernel.
`asm` has a self-contained one, since whoever reads that may launch it with none of the checks that eft's
launch makes.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn

from eft import _core, knobs
from eft.runtime import driver
from eft.runtime.cache import triton_key
from eft.runtime.dispatch import Path
from eft.runtime.jit import CompiledKernel, JITFunction, LazyDict, describe_launch
from eft.runtime.prepared import PreparedFunction

from ..backends import backends
from ..backends.compiler import BaseBackend, GPUTarget, Options

__all__ = [
    "ASTSource",
    "CompiledKernel",
    "LazyDict",
    "compile",
    "make_backend",
    "max_shared_mem",
    "triton_key",
]


@dataclass(frozen=True)
class Caller:
    """What an adapter knows of the library that is calling `compile`."""

    only_runs: bool = (
        False  # It never takes the code away, so figures such as `n_regs` are of what `run` launches.
    )
    checks_sizes: bool = False  # It has made sure that the kernel stays within its tensors.
    device: int | None = None


caller = ContextVar("caller", default=Caller())  # noqa: B039


class ASTSource:
    """`signature` is by name. `constexprs` and `attrs` are by name, or by a tuple of positions."""

    def __init__(
        self,
        fn: JITFunction[Any],
        signature: Mapping[str, Any],
        constexprs: Mapping[Any, Any] | None = None,
        attrs: Mapping[Any, Sequence[Sequence[Any]]] | None = None,
    ) -> None:
        if not isinstance(fn, JITFunction):
            raise TypeError(f"an ASTSource is made of a @jit function, not of {fn!r}")
        if unknown := [name for name in signature if name not in fn.arg_names]:
            raise ValueError(f"the signature names {unknown[0]!r}, which is no parameter of {fn!r}")
        self.fn, self.name, self.signature = fn, fn.fn.__name__, signature
        self.constants = {self._path(key): value for key, value in (constexprs or {}).items()}
        self.attrs = attrs or {}

    def _path(self, key: str | Path) -> Path:
        return (self.fn.arg_names.index(key),) if isinstance(key, str) else key

    def _aligned(self) -> set[Path]:
        return {
            self._path(key)
            for key, promises in self.attrs.items()
            if any(name == "tt.divisibility" and number % 16 == 0 for name, number in promises)
        }


def make_backend(target: GPUTarget) -> BaseBackend:
    for backend in backends.values():
        if backend.compiler.supports_target(target):
            return backend.compiler(target)
    raise ValueError(f"eft compiles for 'cuda' and 'cpu', and not for {target.backend!r}")


def max_shared_mem(device: int) -> int:
    return int(driver.active.utils.get_device_properties(device)["max_shared_mem"])


def compile(
    src: ASTSource, target: GPUTarget | None = None, options: Mapping[str, Any] | None = None
) -> Binary:
    """A faulty kernel raises here. Assembling goes on in the background, and fails where it is needed."""
    if not isinstance(src, ASTSource):
        raise TypeError("eft cannot read Triton's IR, so triton.compile takes only an ASTSource")
    target = target or driver.active.get_current_target()
    return Binary(src, target, make_backend(target).parse_options(dict(options or {})), caller.get())


def _find_device(target: GPUTarget, preferred: int | None) -> int | None:
    """None if this machine has no such GPU."""
    if target.backend == "cpu":
        return driver.CPU
    first = driver.CudaDriver().get_current_device() if preferred is None else preferred
    for index in sorted(range(_core.device_count()), key=lambda index: index != first):
        if _core.device_properties(index)["capability"] == int(target.arch):
            return index
    return None


@functools.cache
def _assemblers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_core.thread_count(), "eft-assembler")


os.register_at_fork(after_in_child=_assemblers.cache_clear)


class Binary:
    """Stands for Triton's CompiledKernel."""

    launch_enter_hook = launch_exit_hook = None
    function = module = 0  # Triton's handles, which callers only pass back to `run`.
    packed_metadata = ()

    def __init__(self, src: ASTSource, target: GPUTarget, options: Options, caller: Caller) -> None:
        self.src, self.name = src, src.name
        self._target, self._options, self._caller = target, options, caller
        self._device = _find_device(target, caller.device)
        is_launched = caller.only_runs and self._device is not None
        self._described = self._launched.lower() if is_launched else self._exported
        self.hash = self._described.hash
        # The binding makes whoever needs the code wait for this, or meet its failure again.
        _assemblers().submit(self._described._load)
        if is_launched:  # With index assertions, a launch runs another variant.
            _assemblers().submit(self._described._build_ahead)

    def _prepare(self, **use: int) -> PreparedFunction:
        src, options = self.src, self._options
        return PreparedFunction(
            src.fn,
            src.signature,
            src.constants,
            src._aligned(),
            device=driver.CPU if self._device is None else self._device,
            foreign_capability=int(self._target.arch) if self._device is None else 0,
            num_warps=options.num_warps,
            num_stages=options.num_stages,
            maxnreg=options.maxnreg or 0,
            is_unfused=not options.enable_fp_fusion,
            is_cooperative=options.launch_cooperative_grid,
            traps_assertions=bool(options.debug or src.fn.debug),
            **use,
        )

    @functools.cached_property
    def _launched(self) -> PreparedFunction:
        return self._prepare(trusts_accesses=self._caller.checks_sizes)

    @functools.cached_property
    def _exported(self) -> CompiledKernel:
        return self._prepare(is_self_contained=self._device != driver.CPU).lower()

    @functools.cached_property
    def run(self) -> Callable[..., None]:
        return self._refuse_to_run if self._device is None else self._launched.make_runner()

    def _refuse_to_run(self, *arguments: Any) -> NoReturn:
        raise RuntimeError(f"{self.name} was compiled for sm_{self._target.arch}, and no GPU here is one")

    def _list_written(self) -> list[str] | None:
        return self._described._list_written()

    def _init_handles(self) -> None:
        self._described._init_handles()

    @property
    def n_regs(self) -> int:
        return self._described.n_regs

    @property
    def n_spills(self) -> int:
        return self._described.n_spills

    @functools.cached_property
    def metadata(self) -> SimpleNamespace:
        described = vars(self._described.metadata)
        return SimpleNamespace(**{**vars(self._options), **described, "target": self._target})

    @property
    def asm(self) -> dict[str, Any]:
        if not all(
            isinstance(kind, str) and "tensordesc" not in kind for kind in self.src.signature.values()
        ):
            raise NotImplementedError(
                f"{self.name} takes a tensor descriptor or a tuple, which eft's code lays out differently "
                "from Triton's. Launch it through `run`, or pass pointers and make the descriptor in the "
                "kernel."
            )
        return self._exported.asm

    def launch_metadata(self, grid: Any, stream: Any, *args: Any) -> LazyDict:
        return describe_launch(self, self.src.fn, grid, stream, args)

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        extents = (*grid, 1, 1)[:3]

        def launch(*args: Any, stream: int | None = None) -> None:
            hooks = knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook
            metadata = self.launch_metadata(extents, stream, *args) if any(hooks) else None
            self.run(*extents, stream, self.function, self.packed_metadata, metadata, *hooks, *args)

        return launch

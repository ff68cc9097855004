"""Triton's settings. Those that eft acts on are views of the environment variables that it reads anyway.

docs/drop-in.md says which those are. The others can be read and set, so that programs need not change.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from . import _core


class HookChain(list[Callable[..., Any]]):
    """Calls each of its hooks. It is a list so that a launch can see at once that it is empty."""

    def __init__(self, reversed: bool = False) -> None:
        self.reversed = reversed

    @property
    def calls(self) -> HookChain:
        return self

    def add(self, func: Callable[..., Any]) -> None:
        if func not in self:
            self.append(func)
            _core.call_launch_hooks()

    def remove(self, func: Callable[..., Any]) -> None:
        if func in self:
            super().remove(func)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        for hook in self[::-1] if self.reversed else self:
            hook(*args, **kwargs)


class _Variable:
    """A knob that is an environment variable. It is a flag if its default is."""

    def __init__(self, name: str, default: Any = None) -> None:
        self.name, self.default = name, default

    def __get__(self, group: Any, owner: Any = None) -> Any:
        text = os.environ.get(self.name)
        if text is None:
            return self.default
        return text.lower() in ("1", "true", "on", "yes") if isinstance(self.default, bool) else text

    def __set__(self, group: Any, value: Any) -> None:
        if value is None:
            self.__delete__(group)
        else:
            os.environ[self.name] = str(int(value) if isinstance(value, bool) else value)

    def __delete__(self, group: Any) -> None:
        os.environ.pop(self.name, None)


class _Group:
    def _variables(self) -> list[_Variable]:
        return [knob for knob in vars(type(self)).values() if isinstance(knob, _Variable)]

    def reset(self) -> _Group:
        vars(self).clear()
        for variable in self._variables():
            variable.__delete__(self)
        return self

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes whatever is set within it."""
        attributes = dict(vars(self))
        texts = {variable: os.environ.get(variable.name) for variable in self._variables()}
        try:
            yield
        finally:
            self.reset()
            vars(self).update(attributes)
            for variable, text in texts.items():
                variable.__set__(self, text)


class _Runtime(_Group):
    debug = _Variable("TRITON_DEBUG", False)
    interpret = _Variable("TRITON_INTERPRET", False)
    override_arch = _Variable("TRITON_OVERRIDE_ARCH")
    launch_enter_hook = HookChain()
    launch_exit_hook = HookChain(reversed=True)
    kernel_load_start_hook = HookChain()
    kernel_load_end_hook = HookChain(reversed=True)
    kernel_unload_hook = HookChain()
    jit_post_compile_hook: Callable[..., Any] | None = None
    jit_cache_hook: Callable[..., Any] | None = None
    add_stages_inspection_hook = None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("launch_enter_hook", "launch_exit_hook"):
            _core.call_launch_hooks()


class _Autotuning(_Group):
    print = _Variable("TRITON_PRINT_AUTOTUNING", False)
    cache = _Variable("TRITON_CACHE_AUTOTUNING", False)
    listener = None


class _Language(_Group):
    fp32_default = _Variable("TRITON_F32_DEFAULT")
    default_fp_fusion = _Variable("TRITON_DEFAULT_FP_FUSION", True)
    force_disable_fp_fusion = _Variable("TRITON_FORCE_DISABLE_FP_FUSION", False)


class _Cache(_Group):
    home_dir = _Variable("TRITON_HOME", os.path.expanduser("~/"))
    dir = _Variable("TRITON_CACHE_DIR", os.path.expanduser("~/.triton/cache"))
    dump_dir = _Variable("TRITON_DUMP_DIR", os.path.expanduser("~/.triton/dump"))
    override_dir = _Variable("TRITON_OVERRIDE_DIR", os.path.expanduser("~/.triton/override"))
    manager_class = remote_manager_class = None


class _Compilation(_Group):
    override = dump_ir = store_binary_only = always_compile = enable_asan = False
    disable_line_info = front_end_debugging = allow_non_constexpr_globals = False
    fpsan_homomorphic_casts = False
    use_ir_loc = listener = None
    instrumentation_mode = ""


class _Unused(_Group):
    """For tools that eft does not have. None of their knobs is set."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("_"):
            raise AttributeError(name)


runtime, autotuning, language = _Runtime(), _Autotuning(), _Language()
cache, compilation = _Cache(), _Compilation()
build, redis, nvidia, amd, proton = (_Unused() for _ in range(5))


def refresh_knobs() -> None:
    """Nothing here is read ahead of its use."""

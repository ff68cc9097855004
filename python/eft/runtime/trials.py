"""What the tuner, which is in C, needs Python for: lowering a config, launching it, and the user's hooks."""

from __future__ import annotations

import functools
import sys
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _core
from . import arrays, glue
from .errors import CompileTimeAssertionFailure, OutOfResources, PTXASError

if TYPE_CHECKING:
    from .autotuner import Autotuner, Config

_DISQUALIFYING = CompileTimeAssertionFailure, OutOfResources, PTXASError
_SECONDS_BEFORE_PROGRESS = 2


class Outcome(NamedTuple):
    winner: Config
    is_provisional: bool  # The next launch should choose again.
    timings: dict[Config, list[float]]


class Trials:
    """Of some configs, on the arguments of one launch."""

    def __init__(
        self, tuner: Autotuner, configs: list[Config], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        for config in configs:
            for name in config.all_kwargs().keys() & kwargs.keys():
                raise ValueError(f"{name} is set by the autotuner's configs, so a launch cannot pass it too")
        self.tuner, self.configs, self.args, self.kwargs = tuner, configs, args, kwargs
        self._start = time.perf_counter()
        self._shows_progress = False

    def arguments(self, config: Config) -> dict[str, Any]:
        return {**dict(zip(self.tuner.arg_names, self.args)), **self.kwargs, **config.all_kwargs()}

    def decide(self, key: tuple[Any, ...]) -> Outcome:
        try:
            winner, is_provisional, times = _core.tune(self, **self._terms(key))
        finally:
            if self._shows_progress:
                print("\r\033[K", end="", file=sys.stderr, flush=True)
        timings = {config: [milliseconds] * 3 for config, milliseconds in zip(self.configs, times)}
        return Outcome(self.configs[winner], is_provisional, timings)

    def time_first(self) -> float:
        return _core.time_config(self, **self._terms(()))

    def _terms(self, key: tuple[Any, ...]) -> dict[str, Any]:
        tuner = self.tuner
        given = self.arguments(self.configs[0])
        restored = [given[name] for name in tuner.restore_value if given.get(name) is not None]
        return {
            "name": tuner.base_fn.__name__,
            "count": len(self.configs),
            "topic": repr((key, self.configs)),
            "restored": tuple(map(arrays.written_span, restored)),
            "measures": tuner._do_bench is not None,
            "recalls": tuner.cache_results or tuner._do_bench is None,
            "can_run": not self.kwargs.get("warmup"),
        }

    def _run(self, index: int, warmup: bool) -> None:
        self.tuner.fn.run(*self.args, **{**self.kwargs, **self.configs[index].all_kwargs(), "warmup": warmup})

    def _show_progress(self, index: int) -> None:
        is_slow = time.perf_counter() - self._start > _SECONDS_BEFORE_PROGRESS
        if is_slow and sys.stderr and sys.stderr.isatty():
            self._shows_progress = True
            progress = f"eft: tuning {self.tuner.base_fn.__name__}, config {index + 1} of {len(self.configs)}"
            print(f"\r{progress}\033[K", end="", file=sys.stderr, flush=True)

    # The binding calls the rest.

    def configure(self, index: int) -> None:
        """It comes before lowering too, since a config's hook may change a descriptor's block shape."""
        config = self.configs[index]
        if config.pre_hook:
            config.pre_hook(self.arguments(config))

    def lower(self, index: int) -> tuple[int, str] | None:
        """None, or the status and the message by which the config rules itself out."""
        try:
            self._run(index, warmup=True)
        except _DISQUALIFYING as error:
            return glue.status_of(error), str(error)
        return None

    def prepare(self, index: int) -> None:
        self._show_progress(index)
        self.configure(index)
        self.tuner.pre_hook(self.arguments(self.configs[index]))

    def launch(self, index: int) -> None:
        """This alone is timed."""
        try:
            self._run(index, warmup=False)
        except Exception as error:
            self.tuner.post_hook(self.arguments(self.configs[index]), exception=error)
            raise

    def finish(self, index: int) -> None:
        self.tuner.post_hook(self.arguments(self.configs[index]), exception=None)

    def measure(self, index: int) -> float:
        """By the program's own `do_bench`."""
        assert self.tuner._do_bench
        measured = self.tuner._do_bench(functools.partial(self._run_trial, index), quantiles=(0.5, 0.2, 0.8))
        return float(measured[0] if isinstance(measured, (list, tuple)) else measured)

    def _run_trial(self, index: int) -> None:
        self.prepare(index)
        self.launch(index)
        self.finish(index)

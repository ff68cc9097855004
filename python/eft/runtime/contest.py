"""Chooses one of an autotuner's configs for one launch.

Every config is lowered first, which is quick and tells whether this contest has been held before. If not,
the runtime assembles the kernels in parallel and races them, calling back here for each launch.
"""

from __future__ import annotations

import functools
import math
import os
import sys
import time
from typing import TYPE_CHECKING, Any, NoReturn

from .. import _core
from . import arrays, driver
from .errors import CompileTimeAssertionFailure, OutOfResources, PTXASError
from .glue import Rehearsal

if TYPE_CHECKING:
    from .autotuner import Autotuner, Config

_DISQUALIFYING = CompileTimeAssertionFailure, OutOfResources, PTXASError
_SECONDS_BEFORE_PROGRESS = 2


def _mode() -> str:
    mode = os.environ.get("EFT_AUTOTUNE") or "fast"
    if mode not in ("full", "fast", "off"):
        raise ValueError(f"EFT_AUTOTUNE is {mode!r}, but it should be full, fast or off")
    return mode


class Contest:
    def __init__(
        self,
        tuner: Autotuner,
        configs: list[Config],
        key: tuple[Any, ...],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.tuner, self.configs, self.key, self.args, self.kwargs = tuner, configs, key, args, kwargs
        self.timings: dict[Config, list[float]] = {}
        self.is_final = True  # Otherwise the choice is a stand-in, and the next launch chooses again.
        self._rehearsal = Rehearsal()
        self._kernels: dict[int, Any] = {}
        self._failure: Exception | None = None
        self._start = time.perf_counter()
        self._shows_progress = False

    def arguments(self, config: Config) -> dict[str, Any]:
        return {**dict(zip(self.tuner.arg_names, self.args)), **self.kwargs, **config.all_kwargs()}

    def decide(self) -> Config:
        mode, indexes = _mode(), range(len(self.configs))
        self._check_conflicts()
        if not any(map(self._lower, indexes)):
            self._give_up()
        device, stream = self._rehearsal.device, self._rehearsal.stream
        # A list of configs is written for GPUs, and one launch on the CPU can take seconds.
        is_wanted = mode == "full" or (mode == "fast" and (device != driver.CPU or self.tuner._do_bench))
        if not is_wanted or len(self.configs) == 1:
            return self._first_that_loads()

        kernels = tuple(map(self._lower, indexes))
        contest = self._describe(mode, kernels)
        may_recall = self.tuner.cache_results or not self.tuner._do_bench
        winner = _core.recall_winner(contest) if may_recall else -1
        if 0 <= winner < len(kernels) and self._loads(winner):
            return self.configs[winner]
        if self.kwargs["warmup"] or _core.is_capturing(device, stream):
            self.is_final = False
            return self._first_that_loads()
        if not self._rehearsal.can_undo:
            return self._first_that_loads()

        times = self._race(kernels, mode == "full")
        self.timings = {config: [milliseconds] * 3 for config, milliseconds in zip(self.configs, times)}
        if math.isinf(min(times)):
            return self._first_that_loads()
        winner = times.index(min(times))
        _core.remember_winner(contest, winner)
        return self.configs[winner]

    def time_first(self) -> float:
        """Infinite if that config cannot run, and 0 if a trial of it could not be undone."""
        self._check_conflicts()
        if not self._loads(0):
            return math.inf
        return self._race((self._lower(0),), False)[0] if self._rehearsal.can_undo else 0.0

    def _describe(self, mode: str, kernels: tuple[Any, ...]) -> str:
        """Leaves out the driver, so that a winner can be carried to another machine with the same GPU."""
        from .. import __version__

        gpu = _core.device_properties(self._rehearsal.device)["name"]
        identities = [kernel._identity() for kernel in kernels if kernel]
        code = [(identity["arch"], identity["ir"]) for identity in identities]
        checked = os.environ.get("EFT_CHECK")  # It distorts the times.
        return repr((__version__, mode, gpu, self.key, self.configs, code, checked))

    def _check_conflicts(self) -> None:
        for config in self.configs:
            for name in config.all_kwargs().keys() & self.kwargs.keys():
                raise ValueError(f"{name} is set by the autotuner's configs, so a launch cannot pass it too")

    def _run(self, index: int, warmup: Any) -> Any:
        keywords = {**self.kwargs, **self.configs[index].all_kwargs(), "warmup": warmup}
        return self.tuner.fn.run(*self.args, **keywords)

    def _run_config_hook(self, index: int) -> None:
        config = self.configs[index]
        if config.pre_hook:
            config.pre_hook(self.arguments(config))

    def _lower(self, index: int) -> Any:
        """None for a config that rules itself out."""
        if index not in self._kernels:
            self._run_config_hook(index)  # It may change a descriptor's block shape.
            try:
                self._kernels[index] = self._run(index, self._rehearsal)
            except _DISQUALIFYING as error:
                self._kernels[index], self._failure = None, error
        return self._kernels[index]

    def _loads(self, index: int) -> bool:
        kernel = self._lower(index)
        try:
            if kernel:
                kernel._init_handles()
        except _DISQUALIFYING as error:
            kernel, self._failure = None, error
        return kernel is not None

    def _first_that_loads(self) -> Config:
        for index, config in enumerate(self.configs):
            if self._loads(index):
                return config
        self._give_up()

    def _give_up(self) -> NoReturn:
        failure = self._failure or TypeError("a subclass's run() must return the compiled kernel")
        name = self.tuner.base_fn.__name__
        raise type(failure)(
            f"none of the {len(self.configs)} configs of {name} can run. The last:\n{failure}"
        )

    def _written_spans(self) -> tuple[tuple[int, int], ...]:
        given = self.arguments(self.configs[0])
        named = [given.get(name) for name in self.tuner.restore_value]
        spans = self._rehearsal.written | {arrays.written_span(array) for array in named if array is not None}
        return tuple((start, end) for start, end in spans if end > start)

    def _race(self, kernels: tuple[Any, ...], is_thorough: bool) -> list[float]:
        device, stream = self._rehearsal.device, self._rehearsal.stream
        trials = _OwnBenchmark(self) if self.tuner._do_bench else self
        try:
            times = _core.race(device, stream, kernels, self._written_spans(), trials, is_thorough)
        finally:
            if self._shows_progress:
                print("\r\033[K", end="", file=sys.stderr, flush=True)
        return trials.times if isinstance(trials, _OwnBenchmark) else times

    # The race calls these three for each lap, and times the second.

    def prepare(self, index: int) -> None:
        if (
            time.perf_counter() - self._start > _SECONDS_BEFORE_PROGRESS
            and sys.stderr
            and sys.stderr.isatty()
        ):
            self._shows_progress = True
            progress = f"eft: tuning {self.tuner.base_fn.__name__}, config {index + 1} of {len(self.configs)}"
            print(f"\r{progress}\033[K", end="", file=sys.stderr, flush=True)
        self._run_config_hook(index)
        self.tuner.pre_hook(self.arguments(self.configs[index]))

    def launch(self, index: int) -> None:
        try:
            self._run(index, False)
        except Exception as error:
            self.tuner.post_hook(self.arguments(self.configs[index]), exception=error)
            raise

    def finish(self, index: int) -> None:
        self.tuner.post_hook(self.arguments(self.configs[index]), exception=None)


class _OwnBenchmark:
    """Times each config once with the program's `do_bench`. The race only builds, and undoes writes."""

    def __init__(self, contest: Contest) -> None:
        self.contest = contest
        self.times = [math.inf] * len(contest.configs)

    def _trial(self, index: int) -> None:
        self.contest.prepare(index)
        self.contest.launch(index)
        self.contest.finish(index)

    def launch(self, index: int) -> None:
        benchmark = self.contest.tuner._do_bench
        if benchmark and math.isinf(self.times[index]):
            measured = benchmark(functools.partial(self._trial, index), quantiles=(0.5, 0.2, 0.8))
            self.times[index] = measured[0] if isinstance(measured, (list, tuple)) else measured

    def prepare(self, index: int) -> None:
        pass

    finish = prepare

"""`@autotune` and `@heuristics`. The binding's `run` does a warm launch; it calls `_tune` for a new key."""

from __future__ import annotations

import functools
import inspect
import numbers
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _core
from . import arrays
from .errors import OutOfResources, PTXASError
from .jit import JITFunction, KernelInterface, MockTensor, _MetaFunction
from .trials import Trials

__all__ = [
    "Autotuner",
    "Config",
    "Heuristics",
    "JITFunction",
    "OutOfResources",
    "PTXASError",
    "autotune",
    "heuristics",
]

Hook = Callable[..., Any]


class Config:
    """Constexprs and launch options to try. `pre_hook(arguments)` runs before every launch that uses them.

    Keywords that other versions of Triton take, such as `num_consumer_groups`, are kept and change nothing.
    """

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Hook | None = None,
        ir_override: str | None = None,
        *,
        num_cpu_threads: int | None = None,
        enable_warp_specialization: bool = False,
        num_buffers_warp_spec: int = 0,
        num_consumer_groups: int = 0,
        reg_dec_producer: int = 0,
        reg_inc_consumer: int = 0,
    ) -> None:
        if ir_override is not None:
            raise NotImplementedError("eft cannot read Triton's IR, so a Config cannot have an ir_override")
        self.kwargs, self.pre_hook, self.ir_override = kwargs, pre_hook, ir_override
        self.num_warps, self.num_stages, self.num_ctas = num_warps, num_stages, num_ctas
        self.maxnreg, self.num_cpu_threads = maxnreg, num_cpu_threads
        self.enable_warp_specialization = enable_warp_specialization
        self.num_buffers_warp_spec, self.num_consumer_groups = num_buffers_warp_spec, num_consumer_groups
        self.reg_dec_producer, self.reg_inc_consumer = reg_dec_producer, reg_inc_consumer

    def all_kwargs(self) -> dict[str, Any]:
        names = "num_warps", "num_ctas", "num_stages", "maxnreg", "num_cpu_threads"
        options = {name: getattr(self, name) for name in names if name not in self.kwargs}
        return {**self.kwargs, **{name: value for name, value in options.items() if value is not None}}

    def __repr__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __hash__(self) -> int:
        return hash((frozenset(self.all_kwargs()), self.num_warps, self.num_stages, self.pre_hook))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Config):
            return NotImplemented
        return (self.all_kwargs(), self.pre_hook) == (other.all_kwargs(), other.pre_hook)


# One race at a time: two would disturb each other's timings. A hook may launch another tuned kernel.
_racing = threading.RLock()


def _unlock_in_child() -> None:
    global _racing
    _racing = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


class Autotuner(_core.TunerStage, KernelInterface[Any]):
    """Launches `fn` with the best of `configs` for each value of the arguments named in `key`."""

    best_config: Config
    _first_device: int | None = None

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Sequence[Config] | None,
        key: Sequence[str] | None,
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Hook | None = None,
        post_hook: Hook | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Hook | None = None,
        cache_results: bool = False,
    ) -> None:
        self.fn, self.arg_names, self.keys = fn, arg_names, key or []
        self.configs = list(configs or ()) or [Config({})]
        self.base_fn = fn
        while not inspect.isfunction(self.base_fn):
            if isinstance(self.base_fn, JITFunction):
                self.base_fn._add_tuner(self)
            self.base_fn = self.base_fn.fn
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.nargs: dict[str, Any] | None = None

        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.restore_copies: dict[str, Any] = {}  # For subclasses. The race itself undoes what kernels write.
        self.pre_hook: Hook = pre_hook or self._reset
        self.post_hook: Hook = post_hook or (lambda arguments, exception: None)
        self.user_defined_pre_hook, self.user_defined_post_hook = pre_hook is not None, post_hook is not None

        pruning = prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model, self.configs_top_k = pruning.get("perf_model"), pruning.get("top_k", 1.0)
        self.num_warmups, self.num_reps, self.use_cuda_graph = warmup, rep, use_cuda_graph
        self._do_bench, self.cache_results = do_bench, cache_results

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> list[Any]:
        """Compiles every config that survives pruning."""
        self.nargs = dict(zip(self.arg_names, map(MockTensor.wrap_dtype, args)))
        try:
            configs = self.prune_configs({**kwargs, "grid": grid})
        finally:
            self.nargs = None
        return [self.fn.warmup(*args, grid=grid, **kwargs, **config.all_kwargs()) for config in configs]

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        configs = self.configs
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs))
            if not configs:
                raise ValueError(f"early_config_prune left no config for {self.base_fn.__name__}")
        model = self.perf_model
        if model:
            count = _count_survivors(self.configs_top_k, len(configs))
            given = {**(self.nargs or {}), **kwargs}
            if len(configs) > count:
                configs = sorted(configs, key=lambda config: model(**given, **config.all_kwargs()))[:count]
        return configs

    def _claim_device(self, device: int) -> int:
        """Gives the first device that any thread has launched on."""
        first: int = vars(self).setdefault("_first_device", device)
        return first

    def _forget_winners(self) -> None:
        """They were chosen for code that has changed. A contest that finds this out has lost none itself."""
        if self.nargs is None:
            self.cache.clear()

    def _reset(self, arguments: dict[str, Any], reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            arrays.clear(arguments[name])

    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> list[float]:
        """For subclasses that search by themselves: a config's milliseconds, as three quantiles."""
        with _racing:
            return [Trials(self, [config], args, kwargs).time_first()] * 3

    def _tune(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
        with _racing:
            known = self.cache.get(key)
            if known is not None:
                return known
            start = time.perf_counter()
            self.nargs = dict(zip(self.arg_names, args))
            try:
                trials = Trials(self, self.prune_configs(kwargs), args, kwargs)
                winner, is_provisional, self.configs_timings = trials.decide(key)
            finally:
                self.nargs = None
            if not kwargs["warmup"]:
                self.pre_hook(trials.arguments(winner), reset_only=True)
            self.bench_time = time.perf_counter() - start
            if not is_provisional:
                self.cache[key] = winner
            if os.environ.get("TRITON_PRINT_AUTOTUNING") == "1":
                name = self.base_fn.__name__
                print(f"eft tuned {name} for {key} in {self.bench_time:.2f} s and chose {winner}")
            return winner


def _count_survivors(top_k: Any, candidates: int) -> int:
    if isinstance(top_k, float) and 0 < top_k <= 1:
        return max(1, int(candidates * top_k))
    if isinstance(top_k, numbers.Integral) and not isinstance(top_k, bool) and int(top_k) > 0:
        return int(top_k)
    raise ValueError(f"top_k is {top_k!r}, but it should be a count of 1 or more, or a share in (0, 1]")


def autotune(
    configs: Sequence[Config],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Hook | None = None,
    post_hook: Hook | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Hook | None = None,
    cache_results: bool = False,
) -> Callable[[Any], Autotuner]:
    """Puts an `Autotuner` on a jit function. `cache_results` matters only beside a `do_bench`."""
    tuner = functools.partial(
        Autotuner,
        configs=configs,
        key=key,
        reset_to_zero=reset_to_zero,
        restore_value=restore_value,
        pre_hook=pre_hook,
        post_hook=post_hook,
        prune_configs_by=prune_configs_by,
        warmup=warmup,
        rep=rep,
        use_cuda_graph=use_cuda_graph,
        do_bench=do_bench,
        cache_results=cache_results,
    )
    return lambda fn: tuner(fn, _parameter_names(fn))


class Heuristics(_core.HeuristicsStage, KernelInterface[Any]):
    """Launches `fn` with a keyword for each of `values`: a function of the arguments so far, by name."""

    def __init__(self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Hook]) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values
        while not isinstance(fn, JITFunction) and hasattr(fn, "fn"):
            fn = fn.fn
        if isinstance(fn, _MetaFunction):
            self.values = {name: _taking_a_dict(rule, arg_names) for name, rule in values.items()}

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        """Its own, so that the drop-in can give torch.compile a version of it to trace."""
        return _core.Launcher(self, grid)


def _taking_a_dict(rule: Hook, arg_names: Sequence[str]) -> Hook:
    """In Triton 1.0 a heuristic was `lambda *args, **meta`."""
    if not inspect.getfullargspec(rule).varkw:
        return rule
    return lambda given: rule(*(given[name] for name in arg_names if name in given), **given)


def heuristics(values: Mapping[str, Hook]) -> Callable[[Any], Heuristics]:
    return lambda fn: Heuristics(fn, _parameter_names(fn), values)


def _parameter_names(fn: Any) -> Any:
    if not hasattr(fn, "arg_names"):
        raise TypeError(f"@autotune and @heuristics go above @jit, which {fn!r} lacks")
    return fn.arg_names

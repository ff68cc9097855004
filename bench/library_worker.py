"""Some of the libraries' operators under one compiler, at the size of a language model's layer."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import traceback
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from remote import serve

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "wild"))
libraries, serving = import_module("libraries"), import_module("serving")

REPEATS = 3
SAMPLES = 4096  # Elements of each result that are compared.
COMPILING_THREADS = 6

Step = Callable[[], Any]


def make_step(name: str) -> Step:
    suite = libraries if name in libraries.CASES else serving
    suite.make_step(name, "small", "cpu")  # This imports the library.
    if module := sys.modules.get("fla.ops.common.chunk_o"):
        vars(module)["TRITON_ABOVE_3_7_1"] = True  # It refuses Triton 3.6 on Hopper, for its results.
    return suite.make_step(name, "layer", "cuda")


def distance_from_middling(config: Any) -> tuple[float, ...]:
    sizes = [size for size in config.kwargs.values() if type(size) is int and size > 0]
    blocks = sum(abs(math.log2(size / 64)) for size in sizes)
    return config.num_warps != 4, abs(config.num_stages - 2), blocks, config.maxnreg or 0


def hold_tuners_to_one_config(triton: Any) -> None:
    create = triton.runtime.Autotuner.__init__

    def create_with_one(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        self.configs = [min(self.configs, key=distance_from_middling)]

    triton.runtime.Autotuner.__init__ = create_with_one


def compile_ahead(triton: Any, step: Step) -> None:
    """Triton compiles one config at a time. So this notes the launches of a step, for every config, without
    making them, and has it build their kernels side by side."""
    run, launches = triton.JITFunction.run, []

    def note(*args: Any, **kwargs: Any) -> None:
        launches.append(functools.partial(run, *args, **{**kwargs, "warmup": True}))

    def note_each_config(tuner: Any, *args: Any, **kwargs: Any) -> None:
        tuner.nargs = dict(zip(tuner.arg_names, args))
        for config in tuner.prune_configs(kwargs):
            if config.pre_hook:
                config.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()})
            tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    with mock.patch.object(triton.JITFunction, "run", note):
        with mock.patch.object(triton.runtime.Autotuner, "run", note_each_config):
            step()
    with ThreadPoolExecutor(COMPILING_THREADS) as pool:
        with triton.AsyncCompileMode(pool, ignore_errors=True):
            for launch in launches:
                launch()
        # A kernel's configs share a launcher, which a C compiler builds.
        for launch in {launch.args[0]: launch for launch in launches}.values():
            pool.submit(lambda launch=launch: launch()._init_handles())


def watch_kernel_names(triton: Any) -> set[str]:
    """It grows from now on. Some libraries launch a kernel through Triton only the first time."""
    run, names = triton.JITFunction.run, set()

    def note(*args: Any, **kwargs: Any) -> Any:
        kernel = run(*args, **kwargs)
        if not kwargs.get("warmup"):
            names.add(kernel.name)
        return kernel

    triton.JITFunction.run = note
    return names


def time_kernels(step: Step, names: set[str]) -> dict[str, float]:
    """Each one's microseconds in a step."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(REPEATS):
            step()
        torch.cuda.synchronize()
    events = [event for event in profile.key_averages() if event.key in names]
    return {event.key: event.device_time_total / REPEATS for event in events}


def sample(results: Any) -> list[list[float]]:
    torch.manual_seed(0)
    flat = [each.flatten() for each in ([results] if isinstance(results, torch.Tensor) else results)]
    return [each[torch.randint(len(each), [SAMPLES])].double().tolist() for each in flat]


class Measurements:
    def __init__(self, names: str, configs: str) -> None:
        self.names, self.triton = names.split(","), import_module("triton")
        sys.modules.setdefault(
            "selective_scan_cuda", types.ModuleType("selective_scan_cuda")
        )  # Only Mamba1's.
        testing: Any = import_module("triton.testing")
        testing.do_bench = functools.partial(testing.do_bench, warmup=1, rep=4)  # Not 25 and 100 ms.
        self.kernel_names = watch_kernel_names(self.triton)
        self.is_tuned = configs == "all"
        if not self.is_tuned:
            hold_tuners_to_one_config(self.triton)

    def prepare(self) -> None:
        """Tuning must wait for an idle GPU. What fails here is tried again when it is measured."""
        for name in self.names:
            with contextlib.suppress(Exception):
                step = make_step(name)
                if not self.is_tuned:
                    step()
                elif not hasattr(self.triton, "__eft_version__"):
                    compile_ahead(self.triton, step)
                del step
            torch.cuda.empty_cache()

    def measure_next(self) -> dict[str, Any] | None:
        try:
            step = make_step(self.names.pop(0))
            samples = sample(step())
            return {"samples": samples, "kernels": time_kernels(step, self.kernel_names)}
        except Exception:
            traceback.print_exc()
            return None


if __name__ == "__main__":
    serve(Measurements)

"""One peer's process. It reads names of rows from stdin, and answers each with a line of JSON."""

from __future__ import annotations

import argparse
import functools
import json
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import clocks
import problems
import torch
import torch.fx.experimental.symbolic_shapes  # Else autograd imports it in the first call, which is timed.
from checking import Trial
from rows import BUILT_IN, ROWS, Row

errors: dict[str, float] = {}  # By row. A later round has the same inputs.


def prepare(row: Row, options: argparse.Namespace) -> problems.Problem:
    torch.manual_seed(0)
    # The tutorials' attention takes descriptors, which the signatures of `eft compile` cannot express.
    tutorials = None if row.clock == "compile" else options.tutorials
    setting = problems.Setting(options.peer, options.device, tutorials)
    return getattr(problems, row.problem)(
        setting, *(row.small_sizes if options.small else row.sizes), **row.options
    )


def measure_compiling(row: Row, problem: problems.Problem, peer: str) -> dict[str, Any]:
    import compiling

    to_ptx = compiling.with_eft if peer == "eft" else compiling.with_triton
    launches = compiling.launches(lambda: Trial(problem, row.passes).call())
    to_ptx(*next(iter(launches.items())))  # A process's first compile also loads the compiler.
    times = {kernel.fn.__name__: to_ptx(kernel, arguments) for kernel, arguments in launches.items()}
    return {"seconds": statistics.median(times.values()), "kernels": times}


def measure_memory(call: Callable[[], object]) -> int:
    """The most that a call holds at once beyond its inputs, results included."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def measure(row: Row, options: argparse.Namespace) -> dict[str, Any]:
    problem = prepare(row, options)
    if row.clock == "compile":
        return measure_compiling(row, problem, options.peer)
    start = time.perf_counter()
    trial = Trial(problem, row.passes)
    clocks.once(trial.call)
    first_call = time.perf_counter() - start
    if row.name not in errors:
        errors[row.name] = trial.error()
    error = errors[row.name]
    if error > problem.tolerance:
        return {"failure": f"wrong result: the relative error is {error:.2g}, above {problem.tolerance:g}"}
    seconds = first_call if row.clock == "first" else getattr(clocks, row.clock)(trial.call)
    result = {"seconds": seconds, "error": error, "first_call_seconds": first_call}
    if row.needs and options.device == "cuda":
        result["peak_bytes"] = measure_memory(trial.call)
    if problem.work:
        result.update(rate=problem.work[row.passes] / seconds, unit=problem.unit)
    return result


def warm(row: Row, options: argparse.Namespace) -> dict[str, Any]:
    clocks.once(Trial(prepare(row, options), row.passes).call)
    return {}


def adjust_triton_tuner(share: list[int] | None) -> None:
    """A warming process runs its share of the configs once; a timing one tries each for 25 ms, not 125."""
    from triton.runtime import Autotuner
    from triton.testing import do_bench

    if not share:
        Autotuner.do_bench = staticmethod(functools.partial(do_bench, warmup=5, rep=20))
        return
    (index, count), prune = share, Autotuner.prune_configs

    def prune_to_share(tuner: Any, arguments: dict[str, Any]) -> list[Any]:
        configs = prune(tuner, arguments)
        return configs[index % len(configs) :: count]

    def run_once(call: Any, quantiles: list[float]) -> list[float]:
        call()
        return [1.0] * len(quantiles)

    Autotuner.prune_configs, Autotuner.do_bench = prune_to_share, staticmethod(run_once)


def introduce(options: argparse.Namespace) -> dict[str, Any]:
    """Makes sure that `import triton` gives the compiler that this peer stands for."""
    version = torch.__version__
    if options.peer == BUILT_IN:
        import eft

        version = eft.__version__
    elif options.peer != "torch":
        import triton

        if triton.jit.__module__.startswith("eft.") != (options.peer == "eft"):
            raise RuntimeError(f"`import triton` gives {triton.jit.__module__}; is `eft enable` in force?")
        version = sys.modules["eft" if options.peer == "eft" else "triton"].__version__
    if options.peer.startswith("triton"):
        adjust_triton_tuner(options.share)
    if options.peer == "eft" and options.device == "cpu":
        triton.runtime.driver.set_active_to_cpu()
    return {"version": version, "device": "cpu" if options.device == "cpu" else torch.cuda.get_device_name()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer")
    parser.add_argument("device")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--tutorials", type=Path)
    parser.add_argument("--share", type=int, nargs=2)
    options = parser.parse_args()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not pass for an answer.
    facts, rows = introduce(options), {row.name: row for row in ROWS}
    for line in sys.stdin:
        try:
            result = (warm if options.share else measure)(rows[line.strip()], options)
        except Exception as error:
            if not options.share:
                traceback.print_exc()
            result = {"failure": f"{type(error).__name__}: {error}"}
        try:
            clocks.synchronize()
            torch.cuda.empty_cache()  # The other peers need the memory.
        except RuntimeError:
            result["is_broken"] = True  # After a fault, a CUDA context is of no further use.
        print(json.dumps({**facts, **result}), file=answers, flush=True)


if __name__ == "__main__":
    main()

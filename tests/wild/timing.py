"""Times the operators of libraries.py, or of serving.py, on a GPU under eft and under Triton.

    python tests/wild/timing.py [--suite serving] [--kernels] [NAME ...]

A time is what the profiler gives for an operator's Triton kernels, at the `layer` size. Tuning them all would
take Triton many minutes, so each autotuner is held to one middling config, the same for both compilers.
"""

import argparse
import fcntl
import json
import math
import statistics
import subprocess
import sys
import tempfile
import traceback
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from unittest import mock

COMPILERS = "eft", "triton"
WORKERS = 7
REPEATS = 3


def distance_from_middling(config):
    sizes = [size for size in config.kwargs.values() if type(size) is int and size > 0]
    blocks = sum(abs(math.log2(size / 64)) for size in sizes)
    return config.num_warps != 4, abs(config.num_stages - 2), blocks, config.maxnreg or 0


def hold_tuners_to_one_config(triton):
    create = triton.runtime.Autotuner.__init__

    def create_with_one(self, *args, **kwargs):
        create(self, *args, **kwargs)
        self.configs = [min(self.configs, key=distance_from_middling)]

    triton.runtime.Autotuner.__init__ = create_with_one


@contextmanager
def holding(lock, mode):
    """Any number of workers may use the GPU, or one may time it."""
    import torch

    fcntl.flock(lock, mode)
    yield
    torch.cuda.synchronize()
    fcntl.flock(lock, fcntl.LOCK_UN)


def compile_ahead(triton, step, lock):
    """Notes the launches of a step without making them, then has Triton build their kernels side by side."""
    run, launches = triton.JITFunction.run, []

    def note(*args, **kwargs):
        launches.append(lambda: run(*args, **{**kwargs, "warmup": True}))

    with holding(lock, fcntl.LOCK_SH), mock.patch.object(triton.JITFunction, "run", note):
        step()
    with ThreadPoolExecutor(6) as pool:
        with triton.AsyncCompileMode(pool):
            for launch in launches:
                launch()
        list(pool.map(lambda kernel: kernel._init_handles(), {launch() for launch in launches}))


def find_kernels(triton, step, lock):
    run, kernels = triton.JITFunction.run, {}

    def note(*args, **kwargs):
        kernel = run(*args, **kwargs)
        kernels[kernel.name] = kernel
        return kernel

    with holding(lock, fcntl.LOCK_SH), mock.patch.object(triton.JITFunction, "run", note):
        step()
    return kernels


def time_case(triton, suite, name, lock):
    """For each kernel: its microseconds in a step, its registers and its spills."""
    import torch

    suite.make_step(name, "small", "cpu")  # Imports the library, while others may be timing.
    if "fla.ops.common.chunk_o" in sys.modules:  # It refuses Triton 3.6 on Hopper, for its results.
        sys.modules["fla.ops.common.chunk_o"].TRITON_ABOVE_3_7_1 = True
    with holding(lock, fcntl.LOCK_SH):
        step = suite.make_step(name, "layer", "cuda")
    if suite.__name__ == "libraries" and not hasattr(triton, "__eft_version__"):
        compile_ahead(triton, step, lock)
    kernels = find_kernels(triton, step, lock)
    with holding(lock, fcntl.LOCK_EX):
        step()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(REPEATS):
                step()
            torch.cuda.synchronize()
    times = {event.key: event.device_time_total / REPEATS for event in profile.key_averages()}
    return {name: (times.get(name, 0), kernel.n_regs, kernel.n_spills) for name, kernel in kernels.items()}


def work(compiler, lock_path, suite, names):
    if compiler == "eft":
        import eft

        eft.install()
    import torch
    import triton

    sys.modules.setdefault("selective_scan_cuda", types.ModuleType("selective_scan_cuda"))  # Only Mamba1's.
    hold_tuners_to_one_config(triton)
    with open(lock_path) as lock:
        for name in names:
            try:
                print(json.dumps([name, time_case(triton, import_module(suite), name, lock)]), flush=True)
            except Exception:
                print(f"{name} fails under {compiler}: {traceback.format_exc()}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_UN)
            torch.cuda.empty_cache()


def measure(suite, names):
    """By compiler and operator. One that fails leaves its traceback, and no entry."""
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(2 * WORKERS) as pool:

        def start(compiler, share):
            command = [sys.executable, __file__, "--suite", suite, "--worker", compiler, lock.name, *share]
            lines = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()
            rows = [json.loads(line) for line in lines if line.startswith('["')]  # Libraries also print.
            return {(compiler, name): row for name, row in rows}

        shares = filter(
            None, [names[len(names) * i // WORKERS : len(names) * (i + 1) // WORKERS] for i in range(WORKERS)]
        )
        jobs = [pool.submit(start, compiler, share) for share in shares for compiler in COMPILERS]
        return {key: row for job in jobs for key, row in job.result().items()}


def report(names, results, shows_kernels):
    print(f"{'microseconds':30}{'eft':>8}{'Triton':>8}{'speed':>8}")
    speeds = []
    for name in names:
        if not all((compiler, name) in results for compiler in COMPILERS):
            print(f"{name:30}failed")
            continue
        ours, theirs = (results[compiler, name] for compiler in COMPILERS)
        totals = [sum(row[0] for row in kernels.values()) for kernels in (ours, theirs)]
        speeds.append(totals[1] / totals[0])
        print(f"{name:30}{totals[0]:8.0f}{totals[1]:8.0f}{speeds[-1]:8.2f}")
        for compiler in COMPILERS if shows_kernels else ():
            for kernel, facts in results[compiler, name].items():
                print("    {} {}: {:.0f} us, {} registers, {} spills".format(compiler, kernel, *facts))
    if speeds:
        print(f"{f'geometric mean of {len(speeds)}':46}{statistics.geometric_mean(speeds):8.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--suite", default="libraries", choices=["libraries", "serving"])
    parser.add_argument("--kernels", action="store_true", help="also show each kernel")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    if options.worker:
        work(*options.worker, options.suite, options.names)
    else:
        names = options.names or list(import_module(options.suite).CASES)
        report(names, measure(options.suite, names), options.kernels)

"""Times training steps under torch.compile, on eft and on Triton, each in a new process with empty caches."""

from __future__ import annotations

import argparse
import fcntl
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import clocks
import torch
from models import MODELS, is_right, make_problem

CACHES = ("EFT_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
STEPS = 30
KERNELS_SHOWN = 25

Figures = dict[str, Any]


def measure_launch() -> float:
    """The host's time for one small kernel, called as Inductor's wrapper calls it."""
    from torch._inductor.codecache import PyCodeCache

    x, y, out = torch.ones(3, 64, device="cuda")
    torch.compile(lambda x, y: x + y)(x.clone(), y.clone())
    (kernel,) = (
        each for name, each in vars(PyCodeCache.modules[-1]).items() if name.startswith("triton_poi")
    )
    stream = torch.cuda.current_stream().cuda_stream
    return clocks.launch(lambda: kernel.run(x, y, out, len(x), stream=stream))


def measure_steps(name: str) -> Figures:
    problem = make_problem(name)
    compiled = torch.compile(problem.loss)
    problem.step(problem.loss)  # Loads torch's own kernels.
    first = clocks.once(lambda: problem.step(compiled))[1]
    steady = statistics.median(clocks.once(lambda: problem.step(compiled))[1] for _ in range(STEPS))
    return {"first": first, "steady": steady, "launch": measure_launch(), **problem.errors(compiled)}


@contextmanager
def gpu_alone(folder: Path) -> Iterator[None]:
    """Processes compile side by side, and take turns to time anything."""
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def measure_kernels(name: str, folder: Path) -> Figures:
    from torch._inductor.runtime.benchmarking import benchmarker

    benchmarker.benchmark_gpu = gpu_alone(folder)(benchmarker.benchmark_gpu)
    problem = make_problem(name)
    compiled = torch.compile(problem.loss)
    problem.step(compiled)
    with gpu_alone(folder):
        errors = problem.errors(compiled)
        steady = statistics.median(clocks.once(lambda: problem.step(compiled))[1] for _ in range(STEPS))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(STEPS):
                problem.step(compiled)
            torch.cuda.synchronize()
    events = [event for event in profile.key_averages() if event.key.startswith("triton_")]
    kernels = {event.key: event.device_time_total / STEPS for event in events}
    return {"steady": steady, "kernels": kernels, **errors}


def run_peer(name: str, peer: str, options: argparse.Namespace) -> Figures | None:
    launcher = ["-m", "eft"] if peer == "eft" else []
    environment = {**os.environ, **{cache: str(options.folder / name / peer / cache) for cache in CACHES}}
    command = [sys.executable, *launcher, __file__, name, "--folder", options.folder, "--here"]
    if options.kernels:
        command.append("--kernels")
        environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Each would otherwise start a pool of its own.
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"{name} FAILED on {peer}:\n{done.stderr[-3000:]}", flush=True)
        return None
    figures: Figures = json.loads(done.stdout.splitlines()[-1])
    if options.kernels:
        own = f"kernels {sum(figures['kernels'].values()) / 1e3:6.2f} ms"
    else:
        own = f"launch {figures['launch'] * 1e6:4.1f} us  first {figures['first']:5.1f} s"
    print(
        f"{name:15} {peer:7} {own}  steady {figures['steady'] * 1e3:7.2f} ms  error {figures['error']:.4f} "
        f"(eager {figures['eager_error']:.4f}){'' if is_right(figures) else '  FAILED'}",
        flush=True,
    )
    return figures if is_right(figures) else None


def rank_kernels(results: dict[tuple[str, str], Figures | None]) -> None:
    rows = []
    for (name, peer), ours in results.items():
        theirs = results.get((name, "triton"))
        if peer == "eft" and ours and theirs:
            shared = ours["kernels"].keys() & theirs["kernels"].keys()
            rows += [(ours["kernels"][kernel], theirs["kernels"][kernel], name, kernel) for kernel in shared]
    print(f"\nOf {len(rows)} kernels, those that lose most, in microseconds a step\n     eft  Triton  speed")
    for mine, other, name, kernel in sorted(rows, key=lambda row: row[1] - row[0])[:KERNELS_SHOWN]:
        print(f"{mine:8.0f}{other:8.0f}{other / mine:7.2f}  {name}: {kernel[:40]}...{kernel[-20:]}")


def main(scratch: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    add("--peers", nargs="+", default=["eft", "triton"], choices=["eft", "triton"])
    add("--kernels", action="store_true", help="profile Inductor's kernels, and do not time the first step")
    add("--folder", type=Path, default=scratch, help="keep the caches, with Inductor's code, in this one")
    add("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)!r}")
    if options.here:
        name = options.models[0]
        print(json.dumps(measure_kernels(name, options.folder) if options.kernels else measure_steps(name)))
        return 0

    options.folder.mkdir(parents=True, exist_ok=True)
    runs = [(name, peer) for name in options.models for peer in options.peers]
    with ThreadPoolExecutor(os.cpu_count() if options.kernels else 1) as pool:
        results = dict(zip(runs, pool.map(lambda run: run_peer(*run, options), runs)))
    (options.folder / "results.json").write_text(json.dumps(list(results.items())))
    if options.kernels:
        rank_kernels(results)
    return int(None in results.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))

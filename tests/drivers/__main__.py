"""Tests eft under the JIT libraries of NVIDIA's drivers.

With a GPU, each library assembles the kernels of the suites and the GPU runs them. With none, each library
must still take them all, and the simulator runs the PTX that was written for it.
"""

import argparse
import collections
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import jit, libraries
from .jobs import GENERATORS, ROOT, Job, Tally

SUITES = ["gpu", "ops", *GENERATORS]
OWN = "own"
FAILURES_SHOWN = 8


def names_among(known):
    def parse(text):
        names = text.split(",")
        if not set(names) <= set(known):
            raise argparse.ArgumentTypeError(f"choose among {','.join(known)}")
        return names

    return parse


def parse_options():
    parser = argparse.ArgumentParser("python -m drivers", description=__doc__)
    add, drivers = parser.add_argument, [*libraries.BRANCHES, OWN]
    add("--drivers", type=names_among(drivers), default=drivers, help=f"among {','.join(drivers)}")
    add("--suites", type=names_among(SUITES), default=SUITES, help=f"among {','.join(SUITES)}")
    add("-k", default="", help="selects tests, as in pytest")
    add("--count", type=int, default=500, help="of generated kernels, for each generator and driver")
    add("--seconds", type=float, default=float("inf"), help="stop after this long, and report what ran")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes at a time")
    add("--shards", type=int, default=4, help="processes that share one suite of one driver")
    add("--libraries", type=Path, default=ROOT / "build-drivers/libraries", help="those it lacks are fetched")
    add("--logs", type=Path, default=ROOT / "build-drivers/logs")
    add("--debian", default="http://deb.debian.org/debian", help="the mirror to fetch from")
    options = parser.parse_args()
    options.libraries, options.logs = options.libraries.resolve(), options.logs.resolve()
    options.is_interrupted = False
    return options


def find_gpu():
    """Such as "sm_90"; None where the tests would use the simulator."""
    has_gpu = os.path.exists("/dev/nvidiactl") or os.path.exists("/usr/lib/wsl/lib/libcuda.so.1")
    if os.environ.get("EFT_TEST_GPUSIM") or not has_gpu:
        return None
    script = "from fuzz.judge import available_targets; print(available_targets()[-1])"
    environment = {**os.environ, "PYTHONPATH": f"{ROOT / 'python'}{os.pathsep}{ROOT / 'tests'}"}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip()


def write_ptxas(library, path):
    words = [sys.executable, "-I", "-S", jit.__file__, str(library)]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    path.chmod(0o700)
    return str(path)


def choose_setups(options, gpu):
    """Yields each driver that can be tested here, with the GPU to compile for and its environment."""
    for name in options.drivers:
        if name == OWN:
            if gpu:
                yield name, gpu, {}
            continue
        branch = libraries.BRANCHES[name]
        try:
            library = libraries.fetch(branch, options.libraries, options.debian)
        except OSError as error:
            sys.exit(f"cannot fetch {name}: {error}\nhint: put its library in {options.libraries}")
        if not gpu:
            ptxas = write_ptxas(library, options.logs / f"{name}-ptxas")
            yield name, branch.simulated_gpu, {"EFT_PTXAS": ptxas, "GPUSIM_DEVICES": branch.simulated_gpu}
        elif jit.Jit(library).knows(gpu):
            yield name, gpu, {"EFT_LIBJIT": str(library)}
        else:
            print(f"{name} does not know {gpu}")


def plan_jobs(options, setups):
    """If time runs out, every driver has had its share. Staggered shards keep large tests apart."""
    return [
        Job(*setup, suite, (turn + index) % options.shards, options)
        for turn in range(options.shards)
        for suite in options.suites
        for index, setup in enumerate(setups)
    ]


def run_jobs(options, jobs):
    deadline = time.monotonic() + options.seconds
    tallies = collections.defaultdict(Tally)
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            for job, tally in zip(jobs, pool.map(lambda job: job.run(deadline), jobs)):
                tallies[job.assembler, job.suite].add(tally)
        finally:
            options.is_interrupted = True
    return tallies


def report(options, setups, tallies):
    for (name, _), tally in tallies.items():
        for failure in sorted(tally.failures)[:FAILURES_SHOWN]:
            print(f"{name}: {failure[:160]}")
    rows = [["driver", "GPU", *options.suites]]
    rows += [[name, gpu, *(str(tallies[name, suite]) for suite in options.suites)] for name, gpu, _ in setups]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def main():
    options = parse_options()
    options.logs.mkdir(parents=True, exist_ok=True)
    gpu = find_gpu()
    setups = list(choose_setups(options, gpu))
    if not setups:
        sys.exit("none of these drivers can be tested here")
    started = time.monotonic()
    tallies = run_jobs(options, plan_jobs(options, setups))
    report(options, setups, tallies)
    how = "Run on the GPU" if gpu else "Assembled, and run on the simulator,"
    print(f"{how} in {time.monotonic() - started:.0f} s. The logs are in {options.logs}")
    return any(tally.failures or not tally.is_complete for tally in tallies.values())


if __name__ == "__main__":
    sys.exit(main())

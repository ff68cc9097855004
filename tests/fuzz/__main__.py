"""Runs random kernels on the plain CPU mode, the optimised one and a GPU, and shrinks any that disagree."""

import argparse
import functools
import multiprocessing
import os
import random
import re
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

from . import control, idioms
from .isolation import isolated, verdicts
from .judge import available_targets, describe
from .program import DTYPES
from .shrink import shrink
from .tensors import contents

BATCH = 250  # The driver keeps every kernel's code until its process ends.
SIMULATOR_BUDGET = 5_000_000  # Warp instructions for one program: a loop that runs on is stopped in a moment.


def _gist(finding):
    """Shrinking must not turn one error into another, such as that of a name that it left undefined."""
    return finding.way, finding.kind, re.findall(r"error: (\D*)", finding.message)[:1]


def report(generate, seed, finding, ways, patience):
    """The kernel, shrunk unless every step of that would have to wait for a hang."""
    p, latest = generate(seed), finding
    if finding.way in ("plain", *ways):
        ways = [way for way in ways if way == finding.way]

    def still_fails():
        nonlocal latest
        [(_, verdict)] = verdicts(lambda _: p, [seed], lambda _: ways, patience)
        is_same = verdict.finding is not None and _gist(verdict.finding) == _gist(finding)
        if is_same:
            latest = verdict.finding
        return is_same

    if finding.kind != "hang":
        shrink(p, still_fails)
    source, arguments = describe(p)
    return f"{source}# grid {p.grid}, {p.options}\n# {arguments}\n# {latest.message}\n"


def run_batch(options, deadline, seeds):
    """Prints what it finds, and returns each seed's verdict."""

    def ways_of(seed):
        return ["cpu", *sorted(random.Random(seed).sample(options.targets, options.each))]

    done = []
    if time.monotonic() > deadline:
        return done
    with closing(verdicts(options.generate, seeds, ways_of, options.patience)) as results:
        for seed, verdict in results:
            done.append(verdict)
            if finding := verdict.finding:
                text = f"seed {seed}: {finding.kind} on {finding.way}: {finding.message}\n"
                if not options.no_shrink:
                    text += report(options.generate, seed, finding, ways_of(seed), options.patience) + "\n"
                print(text, end="", flush=True)
            if time.monotonic() > deadline:
                break
    return done


def choose_gpu():
    """As the tests do: a real one if there is one."""
    given = os.environ.get("EFT_TEST_GPUSIM")
    if given or not (os.path.exists("/dev/nvidiactl") or os.path.exists("/usr/lib/wsl/lib/libcuda.so.1")):
        path = Path(given or Path(__file__).parents[2] / "build" / "gpusim").resolve()
        os.environ["EFT_LIBCUDA"] = str(path / "libcuda.so.1" if path.is_dir() else path)
        os.environ.setdefault("GPUSIM_DEVICES", "sm_90")
        os.environ.setdefault("GPUSIM_BUDGET", str(SIMULATOR_BUDGET))
        return "simulated"
    return "real"


def choose_targets(given):
    if given and given != "native":
        return given.split(",")
    with closing(isolated(lambda: [available_targets()], patience=60)) as answer:
        available = next(answer)
    return available[-1:] if given else available


def parse_options(gpu):
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument(
        "--idioms",
        dest="generate",
        action="store_const",
        const=idioms.generate,
        default=control.generate,
        help="write row loops, tiled products and attention, at sizes for which the optimiser acts",
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run kernels at once")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop early after this long")
    parser.add_argument(
        "--targets", help="such as sm_75,sm_90, or native; by default all that the GPU can run"
    )
    parser.add_argument("--each", type=int, help="run each kernel on only this many of the targets")
    parser.add_argument("--no-shrink", action="store_true", help="print only the seeds that fail")
    parser.add_argument(
        "--patience",
        type=float,
        default=5 if gpu == "simulated" else 60,
        help="the CPU-seconds after which a kernel counts as hung",
    )
    options = parser.parse_args()
    options.targets = choose_targets(options.targets)
    options.each = min(options.each or len(options.targets), len(options.targets))
    return options


def summarise(done, gpu):
    """Returns the number of findings."""
    agreed = Counter(way for verdict in done for way in verdict.agreed)
    refused = Counter(way for verdict in done for way in verdict.refused)
    refusals, findings = sum(refused.values()), sum(verdict.finding is not None for verdict in done)
    runs = sum(agreed.values()) + refusals + findings
    counts = f"{len(done)} kernels, {runs} runs, {refusals} refusals, {findings} findings"
    print(f"{counts}, on a {gpu} GPU, in {sum(os.times()[:4]):.0f} CPU-seconds")
    print(f"agreed: {dict(sorted(agreed.items()))}\ntoo large: {dict(sorted(refused.items()))}")
    return findings


def main():
    # No kernel comes twice, so the disk cache is pointed at what cannot be a folder.
    os.environ.update(EFT_CACHE_DIR=os.devnull, EFT_VERIFY="1", EFT_NUM_THREADS="1")
    gpu = choose_gpu()
    options = parse_options(gpu)
    for dtype in DTYPES:  # Once, for every process to inherit.
        contents(dtype)
    seeds = range(options.first, options.first + options.count)
    size = max(min(BATCH, -(-len(seeds) // options.jobs)), 1)
    batches = [seeds[at : at + size] for at in range(0, len(seeds), size)]
    run = functools.partial(run_batch, options, time.monotonic() + options.seconds)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        done = [verdict for batch in pool.map(run, batches) for verdict in batch]
    return summarise(done, gpu) > 0


if __name__ == "__main__":
    sys.exit(main())

"""Runs random kernels on the plain CPU mode, the optimised one and a GPU, and shrinks any that disagree."""

import argparse
import collections
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from .control import generate
from .judge import available_targets, describe, judge
from .shrink import shrink

BATCH = 250  # The driver keeps every kernel's code until its process ends.
PATIENCE = 300  # Seconds.


def isolated(work):
    """Yields what `work` yields, from a new process: a crash or a GPU's fault ends only that."""

    def serve():
        for item in work():
            sender.send(item)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    sender.close()
    try:
        while receiver.poll(PATIENCE):
            yield receiver.recv()
    except EOFError:
        pass
    finally:
        child.kill()
        child.join()


def verdicts(make, seeds, ways_of):
    """Yields each seed with its verdict."""
    while seeds:
        batch = seeds[:BATCH]
        results = isolated(lambda batch=batch: (judge(make(seed), ways_of(seed)) for seed in batch))
        with closing(results):
            for seed in batch:
                skipped, failure = next(results, ([], (None, "crash", "the process died or hung")))
                seeds = seeds[1:]
                yield seed, skipped, failure
                if failure:
                    break


def _gist(failure):
    """Shrinking must not turn one error into another, such as that of a name that it left undefined."""
    way, kind, message = failure
    return way, kind, re.findall(r"error: (\D*)", message)[:1]


def report(seed, failure, ways):
    p, latest = generate(seed), [failure]
    ways = [way for way in ways if failure[0] in (way, None)]

    def still_fails():
        found = list(verdicts(lambda _: p, [seed], lambda _: ways))[0][2]
        is_same = bool(found) and _gist(found) == _gist(failure)
        latest[:] = [found] if is_same else latest
        return is_same

    shrink(p, still_fails)
    source, arguments = describe(p)
    print(f"{source}# grid {p.grid}, {p.options}\n# {arguments}\n# {latest[0][2]}\n", flush=True)


def choose_gpu():
    """As the tests do: a real one if there is one."""
    given = os.environ.get("EFT_TEST_GPUSIM")
    if given or not (os.path.exists("/dev/nvidiactl") or os.path.exists("/usr/lib/wsl/lib/libcuda.so.1")):
        path = Path(given or Path(__file__).parents[2] / "build" / "gpusim").resolve()
        os.environ["EFT_LIBCUDA"] = str(path / "libcuda.so.1" if path.is_dir() else path)
        os.environ.setdefault("GPUSIM_DEVICES", "sm_90")
        return "simulated"
    return "real"


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop early after this long")
    parser.add_argument("--targets", help="such as sm_75,sm_90; by default all that the GPU can run")
    parser.add_argument("--each", type=int, help="run each kernel on only this many of the targets")
    parser.add_argument("--no-shrink", action="store_true", help="print only the seeds that fail")
    options = parser.parse_args()

    kind = choose_gpu()
    targets = options.targets.split(",") if options.targets else next(isolated(lambda: [available_targets()]))
    each = min(options.each or len(targets), len(targets))
    runs, skips, count, failures = collections.Counter(), collections.Counter(), 0, 0
    deadline = time.monotonic() + options.seconds

    def ways_of(seed):
        return ["cpu", *sorted(random.Random(seed).sample(targets, each))]

    results = verdicts(generate, range(options.first, options.first + options.count), ways_of)
    for seed, skipped, failure in results:
        count += 1
        skips.update(skipped)
        runs.update(way for way in ways_of(seed) if way not in skipped and not failure)
        if failure:
            failures += 1
            print(f"seed {seed}: {failure[1]} on {failure[0]}: {failure[2]}", flush=True)
            if not options.no_shrink:
                report(seed, failure, ways_of(seed))
        if time.monotonic() > deadline:
            results.close()
    print(f"{count} kernels, {failures} failed, on a {kind} GPU, in {sum(os.times()[:4]):.0f} CPU-seconds")
    print(f"agreed: {dict(sorted(runs.items()))}\ntoo large: {dict(sorted(skips.items()))}")
    return failures > 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(EFT_CACHE_DIR=cache, EFT_CACHE_MAX_MB="64", EFT_VERIFY="1", EFT_NUM_THREADS="1")
        sys.exit(main())

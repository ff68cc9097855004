"""Judges kernels in processes of their own, so that a crash, a hang or a GPU's fault ends only one kernel."""

import multiprocessing
import signal
from contextlib import closing

from .judge import Finding, Verdict, judge

WAITING = 6  # A process that sleeps, or waits for a core, gets this many times its patience on the clock.


class Stopped(Exception):
    """Its arguments are the kind of the finding, and the message."""


def isolated(work, patience):
    """Yields what `work` yields, from a new process that has `patience` CPU-seconds for each item."""

    def serve():
        signal.setitimer(signal.ITIMER_PROF, patience)  # Its signal ends the process, even in C.
        for item in work():
            sender.send(item)
            signal.setitimer(signal.ITIMER_PROF, patience)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    sender.close()
    try:
        while receiver.poll(patience * WAITING):
            yield receiver.recv()
        raise Stopped("hang", f"no answer in {patience * WAITING:g} seconds")
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGPROF:
            raise Stopped("hang", f"no answer in {patience:g} CPU-seconds") from None
        raise Stopped("crash", f"the process ended with status {child.exitcode}") from None
    finally:
        child.kill()
        child.join()


def verdicts(make, seeds, ways_of, patience):
    """Yields each seed with its verdict. A finding may have broken its process, so another takes over."""
    while seeds:
        results = isolated(lambda rest=seeds: (judge(make(seed), ways_of(seed)) for seed in rest), patience)
        with closing(results):
            for seed in seeds:
                try:
                    verdict = next(results)
                except Stopped as stop:
                    verdict = Verdict([], [], Finding("some device", *stop.args))
                seeds = seeds[1:]
                yield seed, verdict
                if verdict.finding:
                    break

"""Ways to time a call, the same for every peer. Each returns seconds."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch

BUDGET = 0.1  # Seconds of calls for each figure.
LAUNCH_BUDGET = 1.0
REST = 0.2  # Seconds for the GPU to recover from the tuning and checking that come before.
L2_FLUSH_BYTES = 256 << 20
LAUNCHES = 200  # Few enough to fit in the driver's queue, so that the host never waits for the GPU.


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def once(call: Callable[[], object]) -> tuple[float, float]:
    """The time until the call returns, and until the device is done."""
    synchronize()
    start = time.perf_counter()
    call()
    returned = time.perf_counter()
    synchronize()
    return returned - start, time.perf_counter() - start


def repeats_for(seconds: float, most: int = 100) -> int:
    return max(5, min(int(BUDGET / seconds), most))


def wall(call: Callable[[], object]) -> float:
    return statistics.median(once(call)[1] for _ in range(repeats_for(once(call)[1])))


def launch(call: Callable[[], object]) -> float:
    """A shared host slows by half for many bursts on end. A median would compare one peer's slow spell with
    another's quick one, so this is the best burst in a span that outlasts most spells."""

    def burst() -> None:
        for _ in range(LAUNCHES):
            call()

    times, end = [], time.perf_counter() + LAUNCH_BUDGET
    while time.perf_counter() < end:
        times.append(once(burst)[0])
    return min(times) / LAUNCHES


def device(call: Callable[[], object], most: int = 100, rest: float = REST) -> float:
    """Each call finds L2 cold. The GPU spins while the host fills its queue, so no host time is counted."""
    if not torch.cuda.is_initialized():
        return wall(call)
    flushed = torch.empty(L2_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    host, total = min(once(call) for _ in range(3))
    laps = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats_for(total, most))]
    time.sleep(rest)
    torch.cuda._sleep(int(len(laps) * (host + 50e-6) * 2e9))
    for start, end in laps:
        flushed.zero_()
        start.record()
        call()
        end.record()
    synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in laps) / 1e3

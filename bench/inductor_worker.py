"""One model under one compiler. It reads the names of measurements from stdin, and answers each in JSON."""

from __future__ import annotations

import json
import os
import statistics
import sys

import clocks
import torch
from models import make_problem

STEPS = 15


class Measurements:
    def __init__(self, model: str) -> None:
        self.problem = make_problem(model)
        self.compiled = torch.compile(self.problem.loss)

    def step(self) -> None:
        self.problem.step(self.compiled)

    def eager(self) -> float:
        """This also loads torch's own kernels."""
        return clocks.once(lambda: self.problem.step(self.problem.loss))[1]

    def first(self) -> float:
        return clocks.once(self.step)[1]

    def steady(self) -> float:
        return statistics.median(clocks.once(self.step)[1] for _ in range(STEPS))

    def errors(self) -> dict[str, float]:
        return self.problem.errors(self.compiled)

    def kernels(self) -> dict[str, float]:
        """Microseconds in a step."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(STEPS):
                self.step()
            clocks.synchronize()
        events = [event for event in profile.key_averages() if event.key.startswith("triton_")]
        return {event.key: event.device_time_total / STEPS for event in events}

    def launch(self) -> float:
        """The host's time for one small kernel, called as Inductor's wrapper calls it."""
        from torch._inductor.codecache import PyCodeCache

        x, y, out = torch.ones(3, 64, device="cuda")
        torch.compile(lambda x, y: x + y)(x.clone(), y.clone())
        module = vars(PyCodeCache.modules[-1])
        (kernel,) = (each for name, each in module.items() if name.startswith("triton_poi"))
        stream = torch.cuda.current_stream().cuda_stream
        return clocks.launch(lambda: kernel.run(x, y, out, len(x), stream=stream))


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not pass for an answer.
    measurements = Measurements(sys.argv[1])
    for line in sys.stdin:
        answer = getattr(measurements, line.strip())()
        torch.cuda.empty_cache()  # The other workers need the memory.
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()

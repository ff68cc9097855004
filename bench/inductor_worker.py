"""One model under one compiler."""

from __future__ import annotations

import statistics

import clocks
import torch
from models import make_problem
from remote import serve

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

    def launch(self) -> float:
        """The host's time for one small kernel, called as Inductor's wrapper calls it."""
        from torch._inductor.codecache import PyCodeCache

        x, y, out = torch.ones(3, 64, device="cuda")
        torch.compile(lambda x, y: x + y)(x.clone(), y.clone())
        module = vars(PyCodeCache.modules[-1])
        (kernel,) = (each for name, each in module.items() if name.startswith("triton_poi"))
        stream = torch.cuda.current_stream().cuda_stream
        return clocks.launch(lambda: kernel.run(x, y, out, len(x), stream=stream))


if __name__ == "__main__":
    serve(Measurements)

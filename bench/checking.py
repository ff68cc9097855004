"""Turns a problem into a call to time, and compares that call's results with float64."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from problems import Problem
from torch import Tensor


class Trial:
    """`call` returns the output, or the gradients if the passes include the backward one."""

    def __init__(self, problem: Problem, passes: str) -> None:
        self.problem, self.upstream = problem, None
        function, inputs = problem.function, problem.inputs
        self.call: Callable[[], Tensor | Sequence[Tensor]] = lambda: function(*inputs)
        if passes == "forward":
            return
        self.output = output = function(*(tensor.requires_grad_() for tensor in inputs))
        self.upstream = upstream = torch.randn_like(output)
        if passes == "backward":
            self.call = lambda: torch.autograd.grad(output, inputs, upstream, retain_graph=True)
        else:
            self.call = lambda: torch.autograd.grad(function(*inputs), inputs, upstream)

    def error(self) -> float:
        """The largest relative L2 error, or infinity if any is not a number."""
        problem, results = self.problem, self.call()
        found = [results] if self.upstream is None else [self.output.detach(), *results]
        pairs: list[list[Tensor]] = [[] for _ in found]  # For each result, the squared norms of each piece.
        shared = [exact(tensor) for tensor in problem.inputs[problem.batched :]]
        for index in itertools.product(*map(range, found[0].shape[: problem.batch_axes])):
            piece = tuple(slice(at, at + 1) for at in index)
            own = [exact(tensor[piece]) for tensor in problem.inputs[: problem.batched]]
            expected = [problem.reference(*own, *shared)]
            if self.upstream is not None:
                expected[0].backward(self.upstream[piece].double())
                expected += [tensor.grad for tensor in own]
            for norms, actual, wanted in zip(pairs, found, expected):
                norms.append(squared_norms(actual[piece], wanted.detach()))
        for norms, actual, tensor in zip(pairs[1 + problem.batched :], found[1 + problem.batched :], shared):
            norms.append(squared_norms(actual, tensor.grad))
        errors = [
            math.sqrt(difference / whole) for difference, whole in (sum(norms).tolist() for norms in pairs)
        ]
        return math.inf if any(map(math.isnan, errors)) else max(errors)


def exact(tensor: Tensor) -> Tensor:
    return tensor.detach().double().requires_grad_(tensor.requires_grad)


def squared_norms(actual: Tensor, expected: Tensor) -> Tensor:
    return torch.stack([(actual - expected).norm(), expected.norm()]).square()

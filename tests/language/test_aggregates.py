"""`triton.aggregate`."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import check, error_of

X = np.arange(4, dtype=np.int32)


@eft.aggregate
class Total:
    sum: tl.tensor
    width: tl.constexpr = 4

    @eft.jit
    def plus(self, x):
        return Total(self.sum + x + tl.arange(0, self.width), self.width)


@eft.aggregate
class Doubling(Total):
    @eft.jit
    def plus(self, x):
        return Doubling(self.sum + 2 * x)


@eft.aggregate
class Made:
    x: tl.tensor
    size: tl.constexpr

    @eft.constexpr_function
    def __init__(self, x, halvings=0):
        self.x = x + 1
        self.size = tl.constexpr(x.numel >> halvings)

    @eft.constexpr_function
    def twice(self):
        size = 2 * self.size
        return size

    @eft.jit
    def __add__(self, other):
        return self.x + other

    @eft.jit
    def __rsub__(self, other):
        return other - self.x

    @eft.jit
    def __neg__(self):
        return Made(-self.x)

    @eft.jit
    def __getitem__(self, factor):
        return self.x * factor


SCOPE = {"Total": Total, "Doubling": Doubling, "Made": Made}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("total = Total(x)\ntotal.sum + tl.arange(0, total.width)", 2 * X),
        ("Total(width=1, sum=x).plus(5).sum", X + 5),
        ("Doubling(x).plus(x).sum", 3 * X),
        ("tl.arange(0, Made(x, 1).twice())", X),
        ("made = Made(x)\nmade.x + tl.arange(0, made.size) + Made(x, halvings=1).size", 2 * X + 3),
        ("(Made(x) + 5) * (x - Made(x)) + (-Made(x))[2]", -3 * X - 6),
        ("tl.aggregate_replace(Total(x), sum=-x).plus(1).sum", 0 * X + 1),
        ("x * isinstance(Doubling(x), Total) + isinstance(Total(x), Doubling) + isinstance(x, Total)", X),
        ("total = Total(x)\nfor _ in range(n):\n    total = total.plus(1)\ntotal.plus(0).sum", 5 * X + 3),
        ("total = Total(x)\nif n > 2:\n    total = Total(-x)\ntotal.plus(1).sum", 0 * X + 1),
    ],
)
def test_fields_defaults_and_methods(device, code, expected):
    check(device, code, expected, scope=SCOPE, x=X, n=3)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("total = Total(x) if n > 2 else Doubling(x)\ntotal.plus(1).sum", "the arms of this"),
        ("total = Total(x)\nfor _ in range(n):\n    total = Total(x, 1)\ntotal.plus(1).sum", "'total' is"),
        ("Total(x, depth=2).sum", "takes only constexprs"),
        ("tl.aggregate_replace(Made(x), y=1).x", "has no field 'y'"),
        ("made = Made(x)\nmade.x = x\nx", "only names and tuples of names can be assigned to"),
    ],
)
def test_what_cannot_be_kept_is_refused(cpu, code, message):
    assert message in error_of(cpu, code, SCOPE, x=X, n=3)

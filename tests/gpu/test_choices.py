"""Reductions and scans that choose among indices, which are narrowed and ordered where that is safe."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, count_instructions

parametrize = pytest.mark.parametrize

FAR = 1 << 40


@eft.jit
def first_greatest(a, i, b, j):
    keeps = (a > b) | ((a == b) & (i < j))
    return tl.where(keeps, a, b), tl.where(keeps, i, j)


@eft.jit
def last_greatest(a, i, b, j):
    keeps = (a > b) | ((a == b) & (i >= j))
    return tl.where(keeps, a, b), tl.where(keeps, i, j)


@eft.jit
def sum_of_greatest(a, i, b, j):
    return tl.maximum(a, b), tl.where(a == b, i + j, tl.where(a > b, i, j))


@eft.jit
def far_if_tied(a, i, b, j):
    return tl.maximum(a, b), tl.where(a == b, 1 << 40, tl.where(a > b, i, j))


@eft.jit
def choose(source, prefixes, totals, COMBINE: tl.constexpr, NUMBERING: tl.constexpr, SHAPE: tl.constexpr):
    rows, columns = tl.arange(0, SHAPE[0]), tl.arange(0, SHAPE[1])[None, :]
    offsets = rows[:, None] * SHAPE[1] + columns
    indices = (columns * NUMBERING[0]).to(tl.int64) + NUMBERING[1]
    tiles = tl.load(source + offsets), tl.broadcast_to(indices, SHAPE)
    tl.store(prefixes + offsets, tl.associative_scan(tiles, 1, COMBINE)[1])
    tl.store(totals + rows, tl.reduce(tiles, 1, COMBINE)[1])


# Each takes the indices of the elements that are greatest.
OUTCOMES = {
    first_greatest: min,
    last_greatest: max,
    sum_of_greatest: sum,
    far_if_tied: lambda indices: FAR if len(indices) > 1 else indices[0],
}


@parametrize("step, start", [(1, 0), (-1, 5), (1 << 22, 0), (1, FAR)])
@parametrize("shape, warps", [((2, 512), 1), ((4, 64), 4)])
@parametrize("combine", OUTCOMES, ids=lambda combine: combine.__name__)
def test_int64_indices_with_ties(memory, combine, shape, warps, step, start):
    x = memory.rng.integers(0, 4, shape) + np.arange(shape[1]) // 8
    prefixes, totals = memory.empty(shape, tl.int64), memory.empty(shape[0], tl.int64)
    choose[(1,)](memory.put(x), prefixes, totals, combine, (step, start), shape, num_warps=warps)

    def outcome(prefix):
        return OUTCOMES[combine](np.flatnonzero(prefix == prefix.max()) * step + start)

    expected = np.array([[outcome(row[: end + 1]) for end in range(len(row))] for row in x])
    assert_equal(memory.get(prefixes), expected)
    assert_equal(memory.get(totals), expected[:, -1])


@eft.jit
def find_greatest(source, out, N: tl.constexpr):
    columns = tl.arange(0, N)
    tl.store(out, tl.reduce((tl.load(source + columns), columns.to(tl.int64)), 0, first_greatest)[1])


def test_only_indices_from_other_lanes_are_compared(memory, launched):
    x, out = memory.rng.integers(0, 100, 1024), memory.empty(1, tl.int64)
    find_greatest[(1,)](memory.put(x), out, 1024, num_warps=1)
    assert_equal(memory.get(out), [x.argmax()])
    if memory.device.is_gpu:
        assert count_instructions(launched, "shfl") == 5 * 2
        assert count_instructions(launched, "setp.lt.s32", "setp.lt.s64") == 5

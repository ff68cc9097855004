"""Loops and branches that carry tiles, whose layouts must agree on every path."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .formats import WIDTHS
from .harness import assert_equal, grid2, name

parametrize = pytest.mark.parametrize


@eft.jit
def rotate(source, out, trips, N: tl.constexpr):
    i = tl.arange(0, N)
    a, b, c = tl.load(source + i), tl.load(source + N + i), tl.load(source + 2 * N + i)
    for _ in range(trips):
        a, b, c = b, c, a
    tl.store(out + i, a)
    tl.store(out + N + i, b)
    tl.store(out + 2 * N + i, c)


@parametrize("dtype", [tl.int1, *WIDTHS], ids=name)
@parametrize("trips", [0, 2, 7])
def test_carried_values_change_places_at_once(memory, dtype, trips):
    x, out = memory.random((3, 512), dtype), memory.empty((3, 512), dtype)
    rotate[(1,)](memory.put(x, dtype), out, trips, 512)
    assert_equal(memory.get(out), np.roll(x, -trips, 0))


@eft.jit
def swap_and_turn(source, out, trips, N: tl.constexpr, IN_WHILE: tl.constexpr):
    a, b = tl.zeros((N, N), tl.int32), tl.load(source + grid2(N, N))
    if IN_WHILE:
        while trips > 0:
            a, b, trips = b, tl.trans(a), trips - 1
    else:
        for _ in range(trips):
            a, b = b, tl.trans(a)
    tl.store(out + grid2(N, N), b)


@parametrize("in_while", [False, True])
@parametrize("size", [2, 32])
def test_carried_tiles_that_want_different_layouts_change_places(memory, size, in_while):
    x, out = memory.random((size, size), tl.int32), memory.empty((size, size), tl.int32)
    swap_and_turn[(1,)](memory.put(x, tl.int32), out, 6, size, in_while)
    assert_equal(memory.get(out), x.T)


@eft.jit
def walk(out, start, stop, step):
    count, last = 0, tl.zeros([], tl.int64)
    for i in range(start, stop, step):
        count += 1
        last = i.to(tl.int64)
    tl.store(out, count)
    tl.store(out + 1, last)


@parametrize(
    "bounds",
    [(0, 0, 2), (3, 20, 4), (-9, -2, 3), (5, 2, 2), (9, -4, -3), (1 << 40, (1 << 40) + 9, 2)],
    ids=name,
)
def test_loop_bounds(memory, bounds):
    out, indices = memory.empty(2, tl.int64), range(*bounds)
    walk[(1,)](out, *bounds)
    assert_equal(memory.get(out), [len(indices), indices[-1] if indices else 0])


@eft.jit
def nest(source, out, outer, N: tl.constexpr):
    x = tl.load(source + grid2(N, N))
    row = tl.zeros([N], tl.int32)
    for i in range(outer):
        for j in range(i):
            if (i + j + tl.program_id(0)) % 3 == 0:
                x = tl.trans(x) + j
            elif j % 2 == 0:
                row += tl.sum(x, 1)
            else:
                x = tl.cumsum(x, 0) - row[None, :]
        left = i
        while left > 1:
            x += tl.max(x, 0)[:, None]
            left //= 2
    tl.store(out + tl.program_id(0) * N * N + grid2(N, N), x + row[:, None])


def expected_nest(x, outer, program):
    row = np.zeros(len(x), np.int32)
    for i in range(outer):
        for j in range(i):
            if (i + j + program) % 3 == 0:
                x = x.T + j
            elif j % 2 == 0:
                row = row + x.sum(1, np.int32)
            else:
                x = x.cumsum(0, np.int32) - row
        for _ in range(i.bit_length() - 1):
            x = x + x.max(0)[:, None]
    return x + row[:, None]


@parametrize("n, warps", [(4, 4), (32, 1), (32, 4), (64, 8)])
@parametrize("outer", [0, 6])
def test_nested_loops_and_branches(memory, n, warps, outer):
    x, out = memory.random((n, n), tl.int32), memory.empty((3, n, n), tl.int32)
    nest[(3,)](memory.put(x, tl.int32), out, outer, n, num_warps=warps)
    assert_equal(memory.get(out), [expected_nest(x, outer, program) for program in range(3)])


@eft.jit
def choose_source(a, out, N: tl.constexpr):
    x = tl.load(a + grid2(N, N))
    if tl.program_id(0) == 0:
        y = tl.dot(x, x).to(tl.float16)
    elif tl.program_id(0) == 1:
        y = tl.trans(x)
    else:
        y = tl.full([N, N], 2, tl.float16)
    tl.store(out + tl.program_id(0) * N * N + grid2(N, N), tl.dot(y, x) + y)


@parametrize("n", [16, 64])
def test_branches_that_prefer_different_layouts(memory, n):
    x, out = memory.small((n, n)), memory.empty((3, n, n))
    choose_source[(3,)](memory.put(x, tl.float16), out, n)
    assert_equal(memory.get(out), [y @ x + y for y in (x @ x, x.T, np.full((n, n), 2))])


@eft.jit
def collatz(source, out, N: tl.constexpr):
    x = tl.load(source + tl.arange(0, N))
    steps, running = tl.zeros([N], tl.int32), x != 1
    while tl.max(running.to(tl.int32)) > 0:
        x = tl.where(running, tl.where(x % 2 == 0, x // 2, 3 * x + 1), x)
        steps += running
        running = x != 1
    tl.store(out + tl.arange(0, N), steps)


def collatz_steps(x):
    return 0 if x == 1 else 1 + collatz_steps(3 * x + 1 if x % 2 else x // 2)


def test_a_loop_whose_condition_reduces_a_tile(memory):
    out = memory.empty(256, tl.int32)
    collatz[(1,)](memory.put(np.arange(1, 257), tl.int32), out, 256)
    assert_equal(memory.get(out), [collatz_steps(x) for x in range(1, 257)])


@eft.jit
def alternate(a, b, out, trips, N: tl.constexpr):
    """Carries pointer tiles that do not advance uniformly."""
    i = tl.arange(0, N)
    here, there, total = a + i, b + 2 * i, tl.zeros([N], tl.float32)
    for _ in range(trips):
        total = 2 * total + tl.load(here)
        here, there = there, here + i % 3
    tl.store(out + i, total)


def test_carried_pointers(memory):
    (a, b), out, i = memory.small((2, 600)), memory.empty(256), np.arange(256)
    alternate[(1,)](memory.put(a), memory.put(b), out, 4, 256)
    assert_equal(memory.get(out), 8 * a[i] + 4 * b[2 * i] + 2 * a[i + i % 3] + b[2 * i + i % 3])


@eft.jit
def leave_early(source, out, N: tl.constexpr):
    program = tl.program_id(0)
    if program == 1:
        return
    x = tl.load(source + program * N + tl.arange(0, N))
    if tl.sum(x) < 0:
        tl.store(out + program, -1)
        return
    tl.store(out + program, tl.max(x))


def test_early_returns(memory):
    x, out = memory.small((8, 512), 1000), memory.put(np.zeros(8))
    leave_early[(8,)](memory.put(x), out, 512)
    assert_equal(memory.get(out), np.where(x.sum(1) < 0, -1, x.max(1)) * (np.arange(8) != 1))


@eft.jit
def feed_forward(source, target, weights, steps, N: tl.constexpr):
    w = tl.load(weights + grid2(N, N))
    for step in range(steps):
        x = tl.load(source + step * N * N + grid2(N, N))
        tl.store(target + (step + 1) * N * N + grid2(N, N), tl.dot(x, w).to(tl.float16))


def test_a_loop_prefetches_across_stores_to_another_tensor(memory):
    x, w = memory.small((6, 64, 64)), memory.small((64, 64))
    out = memory.put(np.zeros((7, 64, 64)), tl.float16)
    feed_forward[(1,)](memory.put(x, tl.float16), out, memory.put(w, tl.float16), 6, 64)
    assert_equal(memory.get(out)[1:], x @ w)


def test_a_loop_reads_what_it_stored_through_an_alias(memory):
    x, shift = memory.small((7, 64, 64)), np.roll(np.eye(64), 1, 1)
    both = memory.put(x, tl.float16)
    feed_forward[(1,)](both, both, memory.put(shift, tl.float16), 6, 64)
    assert_equal(memory.get(both), [np.roll(x[0], step, 1) for step in range(7)])


def test_a_while_that_only_loads_is_harmless(memory):
    @eft.jit
    def kernel(x, n):
        count = 0
        while count < n:
            tl.load(x + tl.arange(0, 4))
            count += 1
        tl.store(x, 7)

    x = memory.put(np.zeros(4))
    kernel[(1,)](x, 3)
    assert memory.get(x)[0] == 7

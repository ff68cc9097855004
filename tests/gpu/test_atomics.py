"""Atomics act once for each element, however many threads hold it, and order what surrounds them."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .formats import FLOATS, rounded
from .harness import assert_equal, grid2, name

parametrize = pytest.mark.parametrize
WORDS = [tl.int32, tl.uint32, tl.int64, tl.uint64]
OPERATIONS = {
    "add": (tl.atomic_add, np.add, WORDS + FLOATS),
    "min": (tl.atomic_min, np.minimum, [*WORDS, tl.float32, tl.float64]),
    "max": (tl.atomic_max, np.maximum, [*WORDS, tl.float32, tl.float64]),
    "and": (tl.atomic_and, np.bitwise_and, [tl.int32, tl.uint64]),
    "or": (tl.atomic_or, np.bitwise_or, [tl.int32, tl.uint64]),
    "xor": (tl.atomic_xor, np.bitwise_xor, [tl.int32, tl.uint64]),
    "xchg": (tl.atomic_xchg, lambda old, new: new, [tl.int32, tl.uint64, tl.float32]),
}


@eft.jit
def update(cells, values, olds, n, atomic: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(olds + i, atomic(cells + i, tl.load(values + i, i < n), i < n), i < n)


@parametrize("kind, dtype", [(kind, dtype) for kind, row in OPERATIONS.items() for dtype in row[2]], ids=name)
@parametrize("n, block", [(5, 8), (496, 512), (2032, 2048)])
def test_each_operation_returns_the_old_value(memory, kind, dtype, n, block):
    atomic, reference, _ = OPERATIONS[kind]
    x, y = memory.random(n, dtype), memory.random(n, dtype)
    cells, olds = memory.put(x, dtype), memory.empty(n, dtype)
    update[(1,)](cells, memory.put(y, dtype), olds, n, atomic, block)
    assert_equal(memory.get(olds), x)
    assert_equal(memory.get(cells), rounded(reference(x, y), dtype))


@eft.jit
def histogram(samples, bins, SEM: tl.constexpr, SCOPE: tl.constexpr, N: tl.constexpr):
    tl.atomic_add(bins + tl.load(samples + tl.program_id(0) * N + tl.arange(0, N)), 1, sem=SEM, scope=SCOPE)


@parametrize(
    "dtype, sem, scope",
    [(dtype, "relaxed", None) for dtype in [tl.int32, tl.int64, *FLOATS]]
    + [(tl.int32, "acquire", "gpu"), (tl.float32, "release", "sys"), (tl.int32, "acq_rel", "cta")],
    ids=name,
)
def test_colliding_additions(memory, dtype, sem, scope):
    programs = 1 if scope == "cta" else 6
    samples, bins = memory.rng.integers(0, 13, programs * 256), memory.put(np.zeros(13), dtype)
    histogram[(programs,)](memory.put(samples, tl.int32), bins, sem, scope, 256)
    assert_equal(memory.get(bins), np.bincount(samples))


@eft.jit
def add_rows(rows, sums, n, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.atomic_add(sums + i, tl.load(rows + tl.program_id(0) * n + i, i < n), i < n)


@parametrize("dtype", FLOATS, ids=name)
@parametrize("n, block", [(240, 256), (1008, 1024), (1001, 1024)])
def test_whole_rows_collide_and_the_mask_holds(memory, dtype, n, block):
    rows, sums = memory.small((5, n)), memory.put(np.zeros(block), dtype)
    add_rows[(5,)](memory.put(rows, dtype), sums, n, block)
    assert_equal(memory.get(sums), np.pad(rows.sum(0), (0, block - n)))


@eft.jit
def accumulate(a, products, sums, N: tl.constexpr):
    x = tl.load(a + tl.program_id(0) * N * N + grid2(N, N))
    product = tl.dot(x, x)
    tl.atomic_add(products + grid2(N, N), product)
    tl.atomic_add(sums + tl.arange(0, N), tl.sum(product, 0))
    tl.atomic_add(sums + N + tl.arange(0, N), tl.sum(product, 1))
    tl.atomic_add(sums + 2 * N, tl.sum(product))


@parametrize("n, warps", [(16, 8), (64, 4)])
def test_results_that_several_threads_hold_are_added_once(memory, n, warps):
    a, products, sums = memory.small((5, n, n)), memory.put(np.zeros((n, n))), memory.put(np.zeros(2 * n + 1))
    accumulate[(5,)](memory.put(a, tl.float16), products, sums, n, num_warps=warps)
    total = (a @ a).sum(0)
    assert_equal(memory.get(products), total)
    assert_equal(memory.get(sums), [*total.sum(0), *total.sum(1), total.sum()])


@eft.jit
def take_tickets(counters, out, M: tl.constexpr, N: tl.constexpr):
    ticket = tl.atomic_add(counters + M, 1)
    olds = tl.atomic_add(counters + tl.arange(0, M), 1)
    tl.store(out + ticket * M * N + grid2(M, N), olds[:, None] + tl.zeros([M, N], tl.int32))


def test_every_thread_learns_the_old_value(memory):
    counters, out = memory.put([0, 100, 200, 300, 0], tl.int32), memory.empty((9, 4, 128), tl.int32)
    take_tickets[(9,)](counters, out, 4, 128)
    assert_equal(memory.get(counters), [9, 109, 209, 309, 9])
    assert_equal(np.sort(memory.get(out), 0), np.add.outer(np.arange(9), [0, 100, 200, 300])[:, :, None])


@eft.jit
def compare_and_swap(cells, guesses, values, olds, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(olds + i, tl.atomic_cas(cells + i, tl.load(guesses + i), tl.load(values + i)))


@parametrize("dtype", [tl.int16, tl.int32, tl.int64, tl.float32], ids=name)
@parametrize("n", [4, 256])
def test_compare_and_swap(memory, dtype, n):
    x, guesses, values = memory.small(n, 1), memory.small(n, 1), memory.small(n, 1000)
    cells, olds = memory.put(x, dtype), memory.empty(n, dtype)
    compare_and_swap[(1,)](cells, memory.put(guesses, dtype), memory.put(values, dtype), olds, n)
    assert_equal(memory.get(olds), x)
    assert_equal(memory.get(cells), np.where(x == guesses, values, x))


@eft.jit
def add_under_lock(lock, rows, total, N: tl.constexpr):
    i = tl.arange(0, N)
    row = tl.load(rows + tl.program_id(0) * N + i)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + row)
    tl.atomic_xchg(lock, 0)


@parametrize("n, warps", [(16, 4), (1024, 8)])
def test_a_spin_lock(memory, n, warps):
    rows, lock, total = memory.small((200, n)), memory.put([0], tl.int32), memory.put(np.zeros(n))
    add_under_lock[(200,)](lock, memory.put(rows), total, n, num_warps=warps)
    assert_equal(memory.get(total), rows.sum(0))
    assert_equal(memory.get(lock), 0)


@eft.jit
def last_program_sums(arrivals, partials, out, PROGRAMS: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(partials + tl.program_id(0) * N + i, i * tl.program_id(0))
    if tl.atomic_add(arrivals, 1) == PROGRAMS - 1:
        tl.store(out + i, tl.sum(tl.load(partials + grid2(PROGRAMS, N)), 0))


def test_a_scalar_atomic_publishes_the_stores_of_every_warp(memory):
    out = memory.empty(256, tl.int32)
    last_program_sums[(16,)](memory.put([0], tl.int32), memory.empty((16, 256), tl.int32), out, 16, 256)
    assert_equal(memory.get(out), np.arange(256) * sum(range(16)))


@eft.jit
def add_widened(halves, totals, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.atomic_add(totals + i, tl.load(halves + i).to(tl.float32), sem="relaxed")


def test_vectors_of_atomics_fill_their_sectors(memory, launched):
    """A thread that loaded eight halves would add to half of a sector at a time."""
    x, totals = memory.small(1024), memory.put(np.ones(1024))
    add_widened[(2,)](memory.put(x, tl.float16), totals, 1024)
    assert_equal(memory.get(totals), 1 + 2 * x)
    if memory.device.is_gpu and "red.global.add.v4" in launched[-1].asm["ptx"]:
        assert "ld.global.v4" not in launched[-1].asm["ptx"]

"""Reductions across warps, which share a barrier unless one needs another's result."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, count_instructions, grid2, name, store_flat
from .test_reduce import compose, larger_magnitude, load_flat

parametrize = pytest.mark.parametrize


@eft.jit
def statistics(source, out, SHAPE: tl.constexpr, COUNT: tl.constexpr, AXIS: tl.constexpr):
    """The parts differ in width, one does not commute, and the first is used before the last is known."""
    x = load_flat(source, SHAPE, COUNT)
    total = tl.sum(x, AXIS, keep_dims=True)
    centred = x - total
    squares = tl.sum(x.to(tl.int64) * x, AXIS, keep_dims=True)
    farthest = tl.reduce(x.to(tl.int16), AXIS, larger_magnitude, keep_dims=True)
    least = tl.min(x.to(tl.float32), AXIS, keep_dims=True)
    store_flat(out, centred + 3 * squares + 5 * farthest + 7 * least.to(tl.int32))


@parametrize(
    "shape, warps, axis",
    [
        ((1024,), 4, 0),
        ((512,), 16, 0),
        ((2, 512), 8, 1),
        ((32, 32), 4, 0),
        ((8, 256), 8, 0),
        ((4, 1024), 32, 0),
    ],
    ids=name,
)
def test_each_part_keeps_its_result(memory, shape, warps, axis):
    magnitudes = memory.rng.permutation(np.prod(shape)).reshape(shape)
    x, out = np.where(magnitudes % 3, magnitudes, -magnitudes), memory.empty(shape, tl.int64)
    statistics[(1,)](memory.put(x, tl.int32), out, shape, x.size, axis, num_warps=warps)
    farthest = np.take_along_axis(x, magnitudes.argmax(axis, keepdims=True), axis)
    along = {"axis": axis, "keepdims": True}
    assert_equal(
        memory.get(out), x - x.sum(**along) + 3 * (x * x).sum(**along) + 5 * farthest + 7 * x.min(**along)
    )


@eft.jit
def two_sums(source, out, FORM: tl.constexpr):
    x = tl.load(source + tl.arange(0, 1024))
    first = tl.sum(x, 0)
    half = first // 2
    second = tl.sum(x * x if FORM == "independent" else x - half, 0)
    tl.store(out + tl.arange(0, 1024), x + half + 3 * second)


@parametrize("form, barriers", [("independent", 1), ("dependent", 2)])
def test_only_a_reduction_that_needs_another_waits_for_it(memory, launched, form, barriers):
    x, out = np.abs(memory.small(1024)), memory.empty(1024, tl.int32)
    two_sums[(1,)](memory.put(x, tl.int32), out, form)
    half = x.sum() // 2
    assert_equal(memory.get(out), x + half + 3 * (x * x if form == "independent" else x - half).sum())
    if memory.device.is_gpu:
        assert count_instructions(launched, "bar.sync") == barriers


@eft.aggregate
class Residues:
    modulus: tl.tensor

    @eft.jit
    def add(self, a, b):
        return (a + b) % self.modulus


@eft.jit
def sum_by_own_modulus(source, out):
    x = tl.load(source + tl.arange(0, 1024))
    tl.store(out, tl.reduce(x, 0, Residues(tl.max(x, 0) + 1).add))


def test_a_combiner_may_use_an_earlier_result(memory):
    x, out = np.abs(memory.small(1024, 1000)), memory.empty(1, tl.int32)
    sum_by_own_modulus[(1,)](memory.put(x, tl.int32), out)
    assert_equal(memory.get(out), [x.sum() % (x.max() + 1)])


@eft.jit
def spread_of_rows(source, out, rows):
    for row in range(rows):
        x = tl.load(source + row * 1024 + tl.arange(0, 1024))
        tl.store(out + row, tl.max(x, 0) - tl.min(x, 0))


def test_a_loop_reuses_their_scratch_memory(memory):
    x, out = memory.small((5, 1024), 10**6), memory.empty(5, tl.int32)
    spread_of_rows[(1,)](memory.put(x, tl.int32), out, 5)
    assert_equal(memory.get(out), x.max(1) - x.min(1))


@eft.jit
def scan_pairs(source, out):
    x = tl.load(source + grid2(1, 256))
    tl.store(out + grid2(1, 256), tl.associative_scan((tl.full(x.shape, 1, tl.int32), x), 1, compose)[1])


def test_the_tiles_of_a_tuple_cross_between_warps_together(memory, launched):
    x, out = memory.small((1, 256)), memory.empty((1, 256), tl.int32)
    scan_pairs[(1,)](memory.put(x, tl.int32), out, num_warps=2)
    assert_equal(memory.get(out), x.cumsum(1))
    if memory.device.is_gpu:
        assert count_instructions(launched, "bar.sync") == 1

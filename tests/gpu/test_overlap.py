"""Loops with arithmetic between their dots, which Hopper overlaps with it."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, assert_within, grid2, hoppers_ptx, name

parametrize = pytest.mark.parametrize


@eft.jit
def attend_to(out, peak, total, query, k, v, start, stop, STEP: tl.constexpr, MEETS: tl.constexpr):
    for first in range(start, stop, STEP):
        scores = tl.dot(query, k.load([first, 0]).T)
        new_peak = tl.maximum(peak, tl.max(scores) if MEETS else tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        out = tl.dot(weights.to(tl.float16), v.load([first, 0]), out * decay[:, None])
        peak = new_peak
    return out, peak, total


@eft.jit
def attend(q, k, v, y, blocks, middle, keys, STEP: tl.constexpr, D: tl.constexpr, MEETS: tl.constexpr):
    """With MEETS, all rows share one peak, so the warps must meet to find it."""
    k = tl.make_tensor_descriptor(k, [keys, D], [D, 1], [STEP, D])
    v = tl.make_tensor_descriptor(v, [keys, D], [D, 1], [STEP, D])
    for block in range(blocks):
        rows = block * 128 * D + grid2(128, D)
        query = tl.load(q + rows)
        state = (
            tl.zeros((128, D), tl.float32),
            tl.full((128,), -1e9, tl.float32),
            tl.zeros((128,), tl.float32),
        )
        state = attend_to(*state, query, k, v, 0, middle, STEP, MEETS)
        out, _, total = attend_to(*state, query, k, v, middle, keys, STEP, MEETS)
        tl.store(y + rows, out / total[:, None])


def check_attention(memory, first_steps, steps, step, width, meets=False, stages=3):
    keys = steps * step
    q, k, v = (memory.random((rows, width), tl.float16) / 4 for rows in (256, keys, keys))
    y = memory.empty((256, width))
    inputs = [memory.put(each, tl.float16) for each in (q, k, v)]
    attend[(1,)](*inputs, y, 2, first_steps * step, keys, step, width, meets, num_warps=8, num_stages=stages)
    weights = np.exp(q.astype(np.float64) @ k.T)
    assert_within(memory.get(y), weights @ v / weights.sum(1, keepdims=True), 1e-3)


@parametrize("first_steps, steps", [(0, 1), (1, 1), (2, 3), (7, 8)])
def test_warpgroups_take_turns_for_any_number_of_trips(memory, launched, first_steps, steps):
    check_attention(memory, first_steps, steps, 128, 128)
    if ptx := hoppers_ptx(memory, launched):
        assert "bar.arrive" in ptx


@parametrize("step, meets, stages", [(128, True, 3), (128, False, 2), (64, False, 3)], ids=name)
def test_warpgroups_take_no_turns_where_they_would_wait_longer(memory, launched, step, meets, stages):
    check_attention(memory, 2, 5, step, 128, meets, stages)
    if ptx := hoppers_ptx(memory, launched):
        assert "bar.arrive" not in ptx


@eft.jit
def scale_each_block(a, b, scales, out, depth):
    a = tl.make_tensor_descriptor(a, [128, depth], [depth, 1], [128, 64])
    b = tl.make_tensor_descriptor(b, [depth, 128], [128, 1], [64, 128])
    total, places = tl.zeros((128, 128), tl.float32), tl.arange(0, 128)
    for k in range(0, depth, 64):
        by_row, by_column = tl.load(scales + 4 * k + places), tl.load(scales + 4 * k + 128 + places)
        total += tl.dot(a.load([0, k]), b.load([k, 0])) * by_row[:, None] * by_column[None, :]
    tl.store(out + grid2(128, 128), total)


def test_a_scale_for_each_row_and_column_rides_along(memory, launched):
    a, b, scales = memory.small((128, 320)), memory.small((320, 128)), memory.small((5, 2, 128))
    out = memory.empty((128, 128))
    scale_each_block[(1,)](
        memory.put(a, tl.float16), memory.put(b, tl.float16), memory.put(scales), out, 320, num_warps=8
    )
    blocks = a.reshape(128, 5, 64), b.reshape(5, 64, 128), scales[:, 0], scales[:, 1]
    assert_equal(memory.get(out), np.einsum("mbk,bkn,bm,bn->mn", *blocks))
    if ptx := hoppers_ptx(memory, launched):
        assert "cp.async.mbarrier.arrive" in ptx and "setmaxnreg" in ptx


@eft.jit
def two_products(
    own, other, x, y, shifts, first_out, second_out, length, STEP: tl.constexpr, SUMS: tl.constexpr
):
    """The form of attention's backward pass, in exact arithmetic."""
    left, right = tl.load(own + grid2(128, 128)), tl.load(other + grid2(128, 128))
    x = tl.make_tensor_descriptor(x, [length, 128], [128, 1], [STEP, 128])
    y = tl.make_tensor_descriptor(y, [length, 128], [128, 1], [STEP, 128])
    first, second = tl.zeros((128, 128), tl.float32), tl.zeros((128, 128), tl.float32)
    for start in range(0, length, STEP):
        x_tile, y_tile, column = x.load([start, 0]), y.load([start, 0]), start + tl.arange(0, STEP)
        shift = tl.load(shifts + column, column < length, other=1)
        p = tl.minimum(tl.abs(tl.dot(left, x_tile.T) - shift[None, :]), 3)
        if SUMS == 2:
            second = tl.dot(p.to(tl.float16), y_tile, second)
        first = tl.dot((p * tl.dot(right, y_tile.T)).to(tl.float16), x_tile, first)
    tl.store(first_out + grid2(128, 128), first)
    tl.store(second_out + grid2(128, 128), second)


@parametrize("step, sums, stages", [(32, 1, 5), (32, 2, 3), (64, 1, 2), (64, 2, 3)], ids=name)
@parametrize("length, skip", [(7, 0), (320, 0), (417, 1)])
def test_dots_are_issued_early_and_small_loads_ride_along(memory, launched, step, sums, stages, length, skip):
    own, other, x, y = (memory.small((rows, 128), 1) for rows in (128, 128, length, length))
    shifts, first, second = memory.small(length), memory.empty((128, 128)), memory.empty((128, 128))
    inputs = [memory.put(each, tl.float16) for each in (own, other, x, y)]
    shifted = memory.put(shifts, skip=skip)
    two_products[(1,)](*inputs, shifted, first, second, length, step, sums, num_warps=8, num_stages=stages)
    p = np.minimum(abs(own @ x.T - shifts), 3)
    assert_equal(memory.get(first), (p * (other @ y.T)) @ x)
    assert_equal(memory.get(second), p @ y if sums == 2 else 0)
    if ptx := hoppers_ptx(memory, launched):
        assert "cp.async.mbarrier.arrive" in ptx

"""Reductions and scans, along every axis of tiles that spread over registers, lanes and warps differently."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .formats import FLOATS, rounded
from .harness import assert_equal, assert_within, grid2, name, store_flat

parametrize = pytest.mark.parametrize

TILES = [
    ((1,), 4), ((8,), 4), ((32,), 1), ((128,), 4), ((4096,), 4), ((2048,), 32),
    ((1, 64), 4), ((64, 1), 2), ((2, 2), 4), ((4, 256), 4), ((256, 4), 8), ((32, 32), 1), ((64, 128), 16),
    ((2, 4, 8), 4), ((8, 16, 32), 4), ((32, 2, 16), 8), ((2, 4, 2, 16), 2),
]  # fmt: skip
AXES = [(shape, warps, axis) for shape, warps in TILES for axis in range(len(shape))]


@eft.jit
def load_flat(pointer, SHAPE: tl.constexpr, COUNT: tl.constexpr):
    return tl.load(pointer + tl.reshape(tl.arange(0, COUNT), SHAPE))


@eft.jit
def reductions(source, out, SHAPE: tl.constexpr, COUNT: tl.constexpr, AXIS: tl.constexpr):
    x = load_flat(source, SHAPE, COUNT)
    total = tl.sum(x, AXIS, keep_dims=True)
    store_flat(out, total)
    store_flat(out + total.numel, tl.max(x, AXIS, keep_dims=True))
    store_flat(out + 2 * total.numel, tl.argmin(x, AXIS, keep_dims=True))
    store_flat(out + 3 * total.numel, tl.min(x - total, AXIS, keep_dims=True))


def check_reductions(memory, shape, warps, axis, dtype=tl.float32, limit=100):
    x = rounded(memory.small(shape, limit), dtype)
    exact = x.astype(np.float64)
    expected = np.stack(
        [exact.sum(axis), exact.max(axis), exact.argmin(axis), exact.min(axis) - exact.sum(axis)]
    )
    out = memory.empty(expected.shape, tl.float64)
    reductions[(1,)](memory.put(x, dtype), out, shape, x.size, axis, num_warps=warps)
    assert_equal(memory.get(out), expected)


@parametrize("shape, warps, axis", AXES, ids=name)
def test_reductions(memory, shape, warps, axis):
    check_reductions(memory, shape, warps, axis)


@parametrize("dtype", [tl.int8, tl.int16, tl.int32, tl.int64, *FLOATS], ids=name)
@parametrize("axis", [0, 1])
def test_reductions_by_dtype(memory, dtype, axis):
    check_reductions(memory, (32, 64), 4, axis, dtype, limit=3)


@eft.jit
def either(a, b):
    return a | b


@eft.jit
def reduce_all(source, out, M: tl.constexpr, N: tl.constexpr):
    x = tl.load(source + grid2(M, N))
    tl.store(out, tl.sum(x))
    tl.store(out + 1, tl.max(x))
    tl.store(out + 2, tl.min(x))
    tl.store(out + 3, tl.xor_sum(tl.xor_sum(x, 0), 0))
    tl.store(out + 4, tl.reduce(x == tl.load(source + 3), None, either))


@parametrize("dtype", [tl.int32, tl.uint32, tl.int64, tl.uint64], ids=name)
@parametrize("shape", [(2, 4), (32, 64)], ids=name)
def test_reducing_to_a_scalar(memory, dtype, shape):
    x, out = memory.random(shape, dtype), memory.empty(5, dtype)
    reduce_all[(1,)](memory.put(x, dtype), out, *shape)
    expected = [x.sum(dtype=x.dtype), x.max(), x.min(), np.bitwise_xor.reduce(x, None), 1]
    assert_equal(memory.get(out), np.array(expected, x.dtype))


@eft.jit
def merge_moments(count, mean, spread, other_count, other_mean, other_spread):
    total = count + other_count
    step, share = other_mean - mean, other_count.to(tl.float32) / total
    return total, mean + step * share, spread + other_spread + step.to(tl.float64) * step * count * share


@eft.jit
def moments(source, means, variances, M: tl.constexpr, N: tl.constexpr, AXIS: tl.constexpr):
    x = tl.load(source + grid2(M, N))
    start = tl.full([M, N], 1, tl.int16), x, tl.zeros([M, N], tl.float64)
    count, mean, spread = tl.reduce(start, AXIS, merge_moments)
    store_flat(means, mean)
    store_flat(variances, spread / count)


@parametrize("shape", [(4, 8), (16, 256), (128, 16)], ids=name)
@parametrize("axis", [0, 1])
def test_a_tuple_of_three_widths(memory, shape, axis):
    x, means, variances = memory.random(shape), memory.empty(shape[1 - axis]), memory.empty(shape[1 - axis])
    moments[(1,)](memory.put(x), means, variances, *shape, axis)
    assert_within(memory.get(means), x.mean(axis), 1e-5)
    assert_within(memory.get(variances), x.var(axis), 1e-5)


@eft.jit
def larger_magnitude(a, b):
    if tl.abs(a) > tl.abs(b):
        result = a
    else:
        result = b
    return result


@eft.jit
def extremes(source, out, M: tl.constexpr, N: tl.constexpr):
    x = tl.load(source + grid2(M, N))
    tl.store(
        out + grid2(M, N), tl.associative_scan(x, 1, larger_magnitude) - tl.reduce(x, 0, larger_magnitude)
    )


def test_a_combiner_with_a_branch(memory):
    x, out = memory.rng.permutation(2048).reshape(8, 256), memory.empty((8, 256), tl.int32)
    extremes[(1,)](memory.put(np.where(x % 2, -x, x), tl.int32), out, 8, 256)
    running, overall = np.maximum.accumulate(x, 1), x.max(0)
    assert_equal(
        memory.get(out), np.where(running % 2, -running, running) - np.where(overall % 2, -overall, overall)
    )


@eft.jit
def softmax(source, out, rows, columns, N: tl.constexpr):
    i = tl.arange(0, N)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(source + row * columns + i, i < columns, -float("inf"))
        weights = tl.exp(x - tl.max(x, 0))
        tl.store(out + row * columns + i, weights / tl.sum(weights, 0), i < columns)


@parametrize("columns, warps", [(1, 4), (781, 4), (4096, 8), (50000, 32)])
def test_softmax(memory, columns, warps):
    x, out = memory.random((7, columns)), memory.empty((7, columns))
    softmax[(2,)](memory.put(x), out, 7, columns, eft.next_power_of_2(columns), num_warps=warps)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    assert_within(memory.get(out), expected, 4e-6 * expected)


@eft.jit
def compose(scale, shift, next_scale, next_shift):
    """Of maps x -> scale * x + shift. It does not commute, so it shows any change of order."""
    return scale * next_scale, shift * next_scale + next_shift


@eft.jit
def recurrence(
    scales, shifts, out, SHAPE: tl.constexpr, COUNT: tl.constexpr, AXIS: tl.constexpr, BACK: tl.constexpr
):
    maps = load_flat(scales, SHAPE, COUNT), load_flat(shifts, SHAPE, COUNT)
    store_flat(out, tl.associative_scan(maps, AXIS, compose, reverse=BACK)[1])


@parametrize("shape, warps, axis", AXES, ids=name)
@parametrize("reverse", [False, True], ids=["forward", "reverse"])
def test_scans_keep_their_order(memory, shape, warps, axis, reverse):
    scales, shifts = memory.random(shape, tl.int32) | 1, memory.random(shape, tl.int32)
    out = memory.empty(shape, tl.int32)
    tensors = memory.put(scales, tl.int32), memory.put(shifts, tl.int32), out
    recurrence[(1,)](*tensors, shape, scales.size, axis, reverse, num_warps=warps)
    a, b = (np.moveaxis(x[..., None], axis, 0)[:: -1 if reverse else 1] for x in (scales, shifts))
    for i in range(1, len(b)):
        b[i] += a[i] * b[i - 1]  # A view, so this makes `shifts` the answer.
    assert_equal(memory.get(out), shifts)


@eft.jit
def running_sums(source, out, M: tl.constexpr, N: tl.constexpr, AXIS: tl.constexpr):
    x = tl.load(source + grid2(M, N))
    tl.store(out + grid2(M, N), tl.cumsum(x, AXIS))
    tl.store(out + M * N + grid2(N, M), tl.cumsum(tl.trans(x), AXIS, reverse=True))
    tl.store(out + 2 * M * N + grid2(M, N), tl.associative_scan(x > 2, AXIS, either))


@parametrize("dtype", [tl.int8, tl.int64, *FLOATS], ids=name)
@parametrize("axis", [0, 1])
def test_scans_by_dtype(memory, dtype, axis):
    x, out = memory.small((32, 32)), memory.empty((3, 32, 32), dtype)
    running_sums[(1,)](memory.put(x, dtype), out, 32, 32, axis)
    backward = np.flip(np.flip(x.T, axis).cumsum(axis), axis)
    assert_equal(memory.get(out), [x.cumsum(axis), backward, np.logical_or.accumulate(x > 2, axis)])


@eft.jit
def reduce_views(source, out, M: tl.constexpr, N: tl.constexpr):
    """Broadcasts leave several threads holding each element, which must still count once for each index."""
    stretched = tl.broadcast_to(tl.load(source + tl.arange(0, N))[None, :], [M, N])
    tl.store(out + grid2(M, N), tl.cumsum(stretched, 0) + tl.sum(stretched, 0)[None, :])
    tl.store(out + M * N + grid2(M, N), tl.cumsum(tl.sum(stretched, 1), 0)[:, None] + tl.cumsum(stretched, 1))


@parametrize("shape", [(2, 4), (16, 16), (8, 512)], ids=name)
def test_reducing_and_scanning_a_broadcast(memory, shape):
    x, out = memory.small(shape[1]), memory.empty((2, *shape))
    reduce_views[(1,)](memory.put(x), out, *shape)
    x = np.broadcast_to(x, shape)
    assert_equal(memory.get(out), [x.cumsum(0) + x.sum(0), x.sum(1).cumsum()[:, None] + x.cumsum(1)])


@eft.jit
def column_moments(source, out, trips, M: tl.constexpr, N: tl.constexpr):
    """Welford's method. Each element's count is the same, so a thread keeps one."""
    mean, spread, count = (
        tl.zeros([M, N], tl.float32),
        tl.zeros([M, N], tl.float32),
        tl.zeros([M, N], tl.float32),
    )
    for trip in range(trips):
        x = tl.load(source + trip * M * N + grid2(M, N))
        step = x - mean
        if trip == 0:
            count = tl.full([M, N], 1, tl.float32)
        else:
            count += 1
        mean += step / count
        spread += step * (x - mean)
    count, mean, spread = tl.reduce((count, mean, spread.to(tl.float64)), 0, merge_moments)
    store_flat(out, mean)
    store_flat(out + N, spread / count)


@parametrize("shape, warps", [((8, 64), 4), ((128, 4), 4), ((64, 16), 1), ((2048, 1), 16)], ids=name)
def test_a_costly_reduction_that_lanes_share_out(memory, shape, warps):
    x, out = memory.random((5 * shape[0], shape[1])), memory.empty((2, shape[1]))
    column_moments[(1,)](memory.put(x), out, 5, *shape, num_warps=warps)
    assert_within(memory.get(out), np.stack([x.mean(0), x.var(0)]), 1e-5)


def test_a_count_that_every_element_shares_is_divided_by_once(gpu, launched):
    column_moments[(1,)](
        gpu.put(np.zeros(4096, np.float32)), gpu.put(np.zeros(512, np.float32)), 2, 1, 256, num_warps=1
    )
    loop = launched[0].asm["ptx"].partition("ld.global")[2].rpartition("bra")[0]
    assert loop.count("rcp.") + loop.count("div.") == 1


@eft.jit
def greater_or_nan(a, b):
    return tl.where((a > b) | (a != a), a, b)


@eft.jit
def less_or_nan(a, b):
    return tl.where((a < b) | (a != a), a, b)


@eft.jit
def greater_or_second(a, b):
    return tl.where((a > b) | (b != b), a, b)


@eft.jit
def extrema_as_inductor_has_them(source, out, M: tl.constexpr, N: tl.constexpr):
    x = tl.load(source + grid2(M, N))
    store_flat(out, tl.reduce(x, 1, greater_or_nan))
    store_flat(out + M, tl.reduce(x, 1, less_or_nan))
    store_flat(out + 2 * M, tl.reduce(x, 1, greater_or_second))


@parametrize("dtype", FLOATS, ids=name)
def test_combiners_that_choose_keep_their_own_way_with_nan(memory, dtype):
    x, out = memory.random((16, 256), dtype), memory.empty((3, 16), dtype)
    x[np.arange(0, 16, 2), np.arange(8) * 36] = np.nan
    extrema_as_inductor_has_them[(1,)](memory.put(x, dtype), out, 16, 256)
    assert_equal(memory.get(out), np.stack([x.max(1), x.min(1), np.nanmax(x, 1)]))

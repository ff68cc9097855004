"""Long chains whose steps trade elements between threads: sorts, butterflies, costly scans and outer
products. The work of each must grow with its steps, and no faster."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, count_instructions, grid2, name

parametrize = pytest.mark.parametrize

TILES = [(1, 2, 1), (4, 8, 4), (1, 128, 4), (8, 32, 2), (64, 16, 2), (8, 256, 4), (1, 2048, 4), (2, 512, 16)]


def count_bits(extent):
    return extent.bit_length() - 1


@eft.jit
def both_of_pairs(x, bit: tl.constexpr):
    """Each element gets the first of its pair, and the second, as Inductor's sort has it."""
    pairs = tl.reshape(x, (x.numel >> (bit + 1), 2, 1 << bit))
    is_second = tl.arange(0, 2)[None, :, None]
    first = tl.broadcast_to(tl.sum(pairs * (1 - is_second), 1)[:, None, :], pairs.shape)
    second = tl.broadcast_to(tl.sum(pairs * is_second, 1)[:, None, :], pairs.shape)
    return tl.reshape(first, x.shape), tl.reshape(second, x.shape)


@eft.jit
def argsort(source, out, M: tl.constexpr, N: tl.constexpr, BITS: tl.constexpr, TRANSPOSES: tl.constexpr):
    """The indices are made of positions and broadcasts alone."""
    x = tl.load(source + grid2(M, N)).to(tl.int32)
    columns = tl.arange(0, N)[None, :]
    indices = tl.broadcast_to(columns, (M, N))
    for stage in tl.static_range(1, BITS + 1):
        descends = columns >> stage & 1 == 1
        for bit in tl.static_range(stage - 1, -1, -1):
            a, b = both_of_pairs(x, bit)
            i, j = both_of_pairs(indices, bit)
            swaps = ((a > b) | ((a == b) & (i > j))) != descends
            x ^= tl.where(swaps, a ^ b, 0)
            indices ^= tl.where(swaps, i ^ j, 0)
    tl.store(out + (tl.trans(grid2(N, M)) if TRANSPOSES else grid2(M, N)), indices)


def run_argsort(memory, rows, columns, warps, dtype, transposes=False):
    x = memory.small((rows, columns), 50)
    expected = np.argsort(x, 1, kind="stable")
    expected = expected.T if transposes else expected
    out = memory.empty(expected.shape, dtype)
    arguments = rows, columns, count_bits(columns), transposes
    argsort[(1,)](memory.put(x, tl.int32), out, *arguments, num_warps=warps)
    assert_equal(memory.get(out), expected)


@parametrize("rows, columns, warps", TILES)
def test_argsort(memory, rows, columns, warps):
    run_argsort(memory, rows, columns, warps, tl.int64)


@parametrize("dtype, transposes", [(tl.int64, False), (tl.int16, False), (tl.int32, True)], ids=name)
def test_a_sort_keeps_one_layout_wherever_its_indices_go(memory, launched, dtype, transposes):
    """A thread has 16 elements, so only 3 of the 21 steps need another lane's, for each of 4 sums."""
    run_argsort(memory, 16, 64, 2, dtype, transposes)
    if memory.device.is_gpu:
        assert count_instructions(launched, "shfl.sync.bfly") == 3 * 4 * 16
        assert count_instructions(launched, "bar.sync") < 10


@eft.jit
def split_along(x, bit: tl.constexpr):
    return tl.split(tl.permute(tl.reshape(x, (x.numel >> (bit + 1), 2, 1 << bit)), 0, 2, 1))


@eft.jit
def hadamard(x, BITS: tl.constexpr, FORM: tl.constexpr):
    for step in tl.static_range(BITS):
        if FORM == "rotating":
            a, b = tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))
        else:
            a, b = split_along(x, step if FORM == "upward" else BITS - 1 - step)
        x = tl.reshape(tl.permute(tl.join(a + b, a - b), 0, 2, 1), x.shape)
    return x


def hadamard_matrix(extent):
    matrix = np.ones((1, 1), int)
    while len(matrix) < extent:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix


@eft.jit
def transform(source, out, M: tl.constexpr, N: tl.constexpr, BITS: tl.constexpr, FORM: tl.constexpr):
    x = tl.load(source + grid2(M, N)).to(tl.float32)
    tl.store(out + grid2(M, N), hadamard(x, BITS, FORM))


@parametrize("form", ["upward", "downward", "rotating"])
@parametrize("dtypes", [(tl.float16, tl.float32), (tl.float32, tl.float16)], ids=name)
@parametrize("rows, columns, warps", TILES)
def test_hadamard_transform(memory, launched, rows, columns, warps, dtypes, form):
    """The access of the narrower dtype is the first to spread its layout, so both directions are tried."""
    x, out = memory.small((rows, columns), 1), memory.empty((rows, columns), dtypes[1])
    bits = count_bits(columns)
    transform[(1,)](memory.put(x, dtypes[0]), out, rows, columns, bits, form, num_warps=warps)
    assert_equal(memory.get(out), x @ hadamard_matrix(columns))
    if memory.device.is_gpu:
        share = max(x.size // (32 * warps), 1)
        assert count_instructions(launched, "add.f32", "sub.f32") <= 2 * share * bits


@eft.jit
def transform_by_fours(source, out, STEPS: tl.constexpr):
    x = tl.load(source + tl.arange(0, 4**STEPS))
    for _ in tl.static_range(STEPS):
        even, odd = tl.split(tl.reshape(x, (x.numel // 4, 2, 2)))
        a, c = tl.split(even + odd)
        b, d = tl.split(even - odd)
        fours = tl.join(tl.join(a + c, a - c), tl.join(b + d, b - d))
        x = tl.reshape(tl.permute(fours, 1, 2, 0), x.shape)
    tl.store(out + tl.arange(0, 4**STEPS), x)


@parametrize("dtype", [tl.float16, tl.float32], ids=name)
def test_hadamard_transform_by_fours(memory, launched, dtype):
    x, out = memory.small(1024, 1), memory.empty(1024, dtype)
    transform_by_fours[(1,)](memory.put(x), out, 5, num_warps=2)
    assert_equal(memory.get(out), x @ hadamard_matrix(1024))
    if memory.device.is_gpu:
        assert count_instructions(launched, "add.f32", "sub.f32") <= 2 * 16 * 10


@eft.jit
def transform_beside_dot(left, right, out, IS_FIRST: tl.constexpr):
    a = tl.load(left + grid2(64, 64))
    b = tl.load(right + grid2(64, 64))
    if IS_FIRST:
        product = tl.dot(hadamard(a.to(tl.float32), 6, "upward").to(tl.float16), b)
    else:
        product = hadamard(tl.dot(a, b), 6, "upward")
    tl.store(out + grid2(64, 64), product)


@parametrize("is_first", [True, False])
def test_hadamard_transform_beside_a_dot(memory, is_first):
    a, b, out = memory.small((64, 64)), memory.small((64, 64)), memory.empty((64, 64))
    transform_beside_dot[(1,)](memory.put(a, tl.float16), memory.put(b, tl.float16), out, is_first)
    matrix = hadamard_matrix(64)
    assert_equal(memory.get(out), a @ matrix @ b if is_first else a @ b @ matrix)


@eft.jit
def latest_greatest(a, i, b, j):
    keeps = (a > b) | ((a != a) & (b == b)) | ((a == b) & (i > j))
    return tl.where(keeps, a, b), tl.where(keeps, i, j)


@eft.jit
def running_argmax(source, out, M: tl.constexpr, N: tl.constexpr, REVERSE: tl.constexpr):
    columns = tl.broadcast_to(tl.arange(0, N)[None, :], (M, N)).to(tl.int64)
    _, places = tl.associative_scan((tl.load(source + grid2(M, N)), columns), 1, latest_greatest, REVERSE)
    tl.store(out + grid2(M, N), places)


@parametrize("reverse", [False, True])
@parametrize("rows, columns, warps", [*TILES, (8, 512, 8), (1, 1024, 1)])
def test_costly_scan(memory, launched, rows, columns, warps, reverse):
    x = memory.rng.permutation(rows * columns).reshape(rows, columns)
    out = memory.empty(x.shape, tl.int64)
    running_argmax[(1,)](memory.put(x), out, rows, columns, reverse, num_warps=warps)
    greatest = np.maximum.accumulate(x[:, ::-1], 1)[:, ::-1] if reverse else np.maximum.accumulate(x, 1)
    assert_equal(np.take_along_axis(x, memory.get(out), 1), greatest)
    if memory.device.is_gpu and rows == warps and columns >= 512:
        # A lane has one run, whose total is 2 words.
        assert count_instructions(launched, "shfl") == 5 * 2


@eft.jit
def ranks_among_equals(source, out, N: tl.constexpr, KINDS: tl.constexpr):
    kinds = tl.load(source + tl.arange(0, N))
    one_hot = (kinds[:, None] == tl.arange(0, KINDS)[None, :]).to(tl.int32)
    tl.store(out + tl.arange(0, N), tl.sum(tl.cumsum(one_hot, 0) * one_hot, 1))


@parametrize("count, kinds", [(128, 128), (512, 32), (64, 4)])
def test_a_scan_down_columns_fits_in_registers(memory, launched, count, kinds):
    x, out = memory.rng.integers(0, kinds, count), memory.empty(count, tl.int32)
    ranks_among_equals[(1,)](memory.put(x, tl.int32), out, count, kinds)
    assert_equal(memory.get(out), np.tril(x[:, None] == x).sum(1))
    if memory.device.is_gpu and count == kinds:  # A thread has a whole column, so it carries nothing.
        assert count_instructions(launched, "add.s32") < 3 * count


@eft.jit
def sum_outer_products(left, right, out, sums, STEPS: tl.constexpr):
    total = tl.zeros((64, 64), tl.float32)
    for step in tl.static_range(STEPS):
        offsets = step * 64 + tl.arange(0, 64)
        total = tl.fma(tl.load(left + offsets)[:, None], tl.load(right + offsets)[None, :], total)
    tl.store(out + grid2(64, 64), total)
    tl.store(sums + tl.arange(0, 64), tl.sum(total, 1))


def test_a_long_sum_of_outer_products_is_computed_once(memory, launched):
    a, b = memory.small((32, 64)), memory.small((32, 64))
    out, sums = memory.empty((64, 64), tl.float16), memory.empty(64)
    sum_outer_products[(1,)](memory.put(a), memory.put(b), out, sums, 32)
    assert_equal(memory.get(out), a.T @ b)
    assert_equal(memory.get(sums), (a.T @ b).sum(1))
    if memory.device.is_gpu:
        assert count_instructions(launched, "fma.rn.f32") == 32 * 64 * 64 // 128

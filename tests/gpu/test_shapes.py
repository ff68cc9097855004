"""Operations that move elements between threads and change none."""

import itertools

import numpy as np
import pytest

import eft
import eft.language as tl

from .formats import WIDTHS
from .harness import assert_equal, grid2, grid3, name, store_flat
from .test_reduce import load_flat

parametrize = pytest.mark.parametrize


@eft.jit
def transpose(source, target, M: tl.constexpr, N: tl.constexpr):
    tl.store(target + grid2(N, M), tl.trans(tl.load(source + grid2(M, N))))


@parametrize("dtype", [tl.int1, *WIDTHS], ids=name)
@parametrize(
    "shape, warps",
    [((1, 16), 4), ((2, 2), 1), ((8, 8), 1), ((16, 32), 1), ((4, 256), 4), ((64, 64), 4), ((128, 32), 16)],
    ids=name,
)
def test_transpose(memory, dtype, shape, warps):
    x, out = memory.random(shape, dtype), memory.empty(shape[::-1], dtype)
    transpose[(1,)](memory.put(x, dtype), out, *shape, num_warps=warps)
    assert_equal(memory.get(out), x.T)


def test_a_transpose_larger_than_shared_memory(memory):
    x, out = memory.random((256, 256)), memory.empty((256, 256))
    transpose[(1,)](memory.put(x), out, 256, 256, num_warps=16)
    assert_equal(memory.get(out), x.T)


@eft.jit
def permute(source, target, B: tl.constexpr, M: tl.constexpr, N: tl.constexpr, ORDER: tl.constexpr):
    store_flat(target, tl.permute(tl.load(source + grid3(B, M, N)), ORDER))


@parametrize("order", list(itertools.permutations(range(3))), ids=name)
@parametrize("shape", [(2, 4, 2), (8, 16, 32), (64, 2, 8)], ids=name)
def test_permute(memory, order, shape):
    x = memory.random(shape, tl.float16)
    out = memory.empty(x.transpose(order).shape, tl.float16)
    permute[(1,)](memory.put(x, tl.float16), out, *shape, order)
    assert_equal(memory.get(out), x.transpose(order))


@eft.jit
def shuffle_bits(source, target, SHAPE: tl.constexpr, ORDER: tl.constexpr, N: tl.constexpr):
    x = tl.load(source + tl.arange(0, N))
    tl.store(target + tl.arange(0, N), tl.reshape(tl.permute(tl.reshape(x, SHAPE), ORDER), [N]) + x)


@parametrize("seed", range(24))
def test_any_permutation_of_index_bits(memory, seed):
    """Adding the tile to its own permutation forces a conversion between two arbitrary layouts."""
    rng = np.random.default_rng(seed)
    shape = tuple(int(extent) for extent in rng.choice([2, 2, 4, 8], rng.integers(2, 6)))
    order, dtype = tuple(int(axis) for axis in rng.permutation(len(shape))), WIDTHS[seed % 4]
    x = memory.small(shape, 60)
    out = memory.empty(x.size, dtype)
    shuffle_bits[(1,)](memory.put(x, dtype), out, shape, order, x.size, num_warps=1 << seed % 3)
    assert_equal(memory.get(out), x.transpose(order).ravel() + x.ravel())


@eft.jit
def reshape_transposed(source, target, M: tl.constexpr, N: tl.constexpr, SHAPE: tl.constexpr):
    x = tl.reshape(tl.trans(tl.load(source + grid2(M, N))), SHAPE)
    store_flat(target, x - tl.max(x, 0, keep_dims=True))


@parametrize("shape", [(1024,), (1, 1024), (16, 64), (512, 2), (4, 8, 32)], ids=name)
def test_reshape(memory, shape):
    x, out = memory.small((16, 64), 1000), memory.empty(shape)
    reshape_transposed[(1,)](memory.put(x), out, 16, 64, shape)
    assert_equal(memory.get(out), x.T.reshape(shape) - x.T.reshape(shape).max(0))


@eft.jit
def outer(a, b, c, target, B: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    x, y, z = tl.load(a + tl.arange(0, B)), tl.load(b + tl.arange(0, M)), tl.load(c + grid2(B, N))
    tl.store(target + grid3(B, M, N), x[:, None, None] * y[None, :, None] + z[:, None, :] + tl.load(a))


@parametrize("shape", [(1, 1, 1), (2, 4, 2), (4, 64, 16), (128, 2, 8)], ids=name)
def test_broadcast(memory, shape):
    a, b, c = memory.small(shape[0], 99), memory.small(shape[1], 99), memory.small(shape[::2], 99)
    out = memory.empty(shape)
    outer[(1,)](memory.put(a), memory.put(b), memory.put(c), out, *shape)
    assert_equal(memory.get(out), a[:, None, None] * b[:, None] + c[:, None] + a[0])


@eft.jit
def join(a, b, target, M: tl.constexpr, N: tl.constexpr):
    pairs = tl.join(tl.load(a + grid2(M, N)), tl.trans(tl.load(b + grid2(N, M))))
    tl.store(target + grid3(M, N, 2), pairs)
    tl.store(target + 2 * M * N + grid3(2, M, N), tl.permute(pairs, 2, 0, 1))


@eft.jit
def split(source, target, M: tl.constexpr, N: tl.constexpr):
    even, odd = tl.split(tl.load(source + grid3(M, N, 2)))
    top, bottom = tl.split(tl.permute(tl.load(source + grid3(2, M, N)), 1, 2, 0))
    tl.store(target + grid2(M, N), even - odd)
    tl.store(target + M * N + grid2(M, N), top - bottom)


@parametrize("dtype", WIDTHS, ids=name)
@parametrize("shape", [(1, 1), (4, 8), (64, 32)], ids=name)
def test_join_and_split(memory, dtype, shape):
    x = memory.small((2, *shape), 60)
    joined, halves = memory.empty((2, x.size), dtype), memory.empty(x.shape, dtype)
    join[(1,)](memory.put(x[0], dtype), memory.put(x[1].T, dtype), joined, *shape)
    assert_equal(memory.get(joined), [np.stack(x, -1).ravel(), x.ravel()])
    split[(1,)](memory.put(x, dtype), halves, *shape)
    pairs = x.reshape(*shape, 2)
    assert_equal(memory.get(halves), [pairs[..., 0] - pairs[..., 1], x[0] - x[1]])


@eft.jit
def swap_halves_of_a_product(a, b, target, N: tl.constexpr):
    product = tl.dot(tl.load(a + grid2(N, N)), tl.load(b + grid2(N, N)))
    left, right = tl.split(tl.permute(tl.reshape(product, [N, 2, N // 2]), 0, 2, 1))
    tl.store(target + grid2(N, N), tl.reshape(tl.permute(tl.join(right, left), 0, 2, 1), [N, N]))


@parametrize("n", [16, 64])
def test_splitting_an_accumulator(memory, n):
    (a, b), out = memory.small((2, n, n)), memory.empty((n, n))
    swap_halves_of_a_product[(1,)](memory.put(a, tl.float16), memory.put(b, tl.float16), out, n)
    assert_equal(memory.get(out), np.roll(a @ b, n // 2, 1))


@eft.jit
def gather(
    source, indices, target, SHAPE: tl.constexpr, COUNT: tl.constexpr,
    PICKED: tl.constexpr, PICKS: tl.constexpr, AXIS: tl.constexpr,
):  # fmt: skip
    store_flat(target, tl.gather(load_flat(source, SHAPE, COUNT), load_flat(indices, PICKED, PICKS), AXIS))


@parametrize("dtype", [tl.int1, *WIDTHS], ids=name)
@parametrize(
    "shape, picked, axis",
    [
        ((16,), (16,), 0),
        ((1024,), (4,), 0),
        ((32, 16), (64, 16), 0),
        ((32, 16), (32, 1), 1),
        ((4, 8, 32), (4, 16, 32), 1),
    ],
    ids=name,
)
def test_gather(memory, dtype, shape, picked, axis):
    x, indices = memory.random(shape, dtype), memory.rng.integers(0, shape[axis], picked)
    out = memory.empty(picked, dtype)
    gather[(1,)](
        memory.put(x, dtype), memory.put(indices, tl.int32), out, shape, x.size, picked, indices.size, axis
    )
    assert_equal(memory.get(out), np.take_along_axis(x, indices, axis))


@eft.jit
def reorder(source, target, M: tl.constexpr, N: tl.constexpr):
    x = tl.load(source + grid2(M, N))
    tl.store(target + grid2(M, N), tl.flip(x, 0))
    tl.store(target + M * N + grid2(M, N), tl.flip(x, 1))
    tl.store(target + 2 * M * N + grid2(M, N), tl.sort(x))


@parametrize("shape", [(2, 8), (8, 64)], ids=name)
def test_flip_and_sort(memory, shape):
    x, out = memory.random(shape), memory.empty((3, *shape))
    reorder[(1,)](memory.put(x), out, *shape)
    assert_equal(memory.get(out), [x[::-1], x[:, ::-1], np.sort(x)])

"""Descriptors and block pointers in pipelined loops, which Hopper loads with TMA."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, grid2, name

parametrize = pytest.mark.parametrize


@eft.jit
def multiply(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, MIXED: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])
    right = tl.make_tensor_descriptor(b, [K, N], [N, 1], [BK, BN])
    out = tl.make_tensor_descriptor(c, [M, N], [N, 1], [BM, BN])
    for row in range(0, M, BM):
        total = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            if MIXED:
                depth, column = k + tl.arange(0, BK)[:, None], tl.arange(0, BN)[None, :]
                tile = tl.load(b + depth * N + column, (depth < K) & (column < N))
            else:
                tile = right.load([k, 0])
            total = tl.dot(left.load([row, k]), tile, total)
        out.store([row, 0], total)


@parametrize("mixed", [False, True])
@parametrize("dtype", [tl.float16, tl.float32], ids=name)
@parametrize(
    "block, warps, stages", [((128, 128, 64), 8, 3), ((64, 64, 16), 4, 2), ((16, 64, 32), 2, 4)], ids=name
)
@parametrize("depth", [16, 208])
def test_matmul_of_windows_that_overhang(memory, block, warps, stages, dtype, depth, mixed):
    a, b, c = memory.small((150, depth)), memory.small((depth, 48)), memory.empty((150, 48))
    arguments = memory.put(a, dtype), memory.put(b, dtype), c, 150, 48, depth, *block, mixed
    multiply[(1,)](*arguments, num_warps=warps, num_stages=stages)
    assert_equal(memory.get(c), a @ b)


@eft.jit
def sum_windows(x, out, rows, columns, steps, SHIFT: tl.constexpr):
    total = tl.zeros((2, 8, 64), tl.int32)
    for step in tl.range(steps, num_stages=3):
        shape, strides = (2, rows, columns), (2048, columns, 1)
        window = tl.make_block_ptr(x, shape, strides, (0, 8 * step - 3, SHIFT), (2, 8, 64), (2, 1, 0))
        total += tl.load(window, boundary_check=(0, 1, 2), padding_option="zero")
    tl.store(out + grid2(16, 64), total.reshape(16, 64))


@parametrize("shift", [0, -4, 1])
@parametrize("rows, steps", [(32, 7), (32, 1), (32, 0), (0, 4)])
def test_windows_are_zero_outside_their_tensor(memory, rows, steps, shift):
    x, out = memory.small((2, 32, 64), 100), memory.empty((2, 8, 64), tl.int32)
    sum_windows[(1,)](memory.put(x, tl.int32), out, rows, 64, steps, shift)
    padded = np.pad(x[:, :rows], ((0, 0), (3, 64), (4, 4)))[:, : 8 * steps, 4 + shift : 68 + shift]
    assert_equal(memory.get(out), padded.reshape(2, steps, 8, 64).sum(1))

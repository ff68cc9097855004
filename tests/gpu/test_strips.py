"""Long mathematics, which a GPU is given a strip of a thread's elements at a time."""

import re

import numpy as np
import pytest

import eft
import eft.language as tl

from .formats import epsilon, rounded
from .harness import apply_libdevice, assert_equal, assert_within, count_instructions, grid2, name

parametrize = pytest.mark.parametrize
both_dtypes = parametrize("dtype", [tl.float32, tl.float64], ids=name)
THREADS = 128
STRIP = 2


def angles(memory, shape, dtype):
    """A tenth are so large that they are reduced the long way."""
    return rounded(memory.random(shape) * np.where(memory.rng.random(shape) < 0.1, 1e12, 3), dtype)


@eft.jit
def rotate(source, sines, cosines, N: tl.constexpr):
    i = tl.arange(0, N)
    x = tl.load(source + i)
    sine, cosine = tl.sin(x), tl.cos(x)
    tl.store(sines + i, sine)
    tl.store(cosines + i, cosine)


@both_dtypes
@parametrize("elements", [1, 2, 16])
def test_a_sine_and_a_cosine_share_one_branch_in_each_strip(memory, launched, dtype, elements):
    x = angles(memory, THREADS * elements, dtype)
    sines, cosines = memory.empty(x.shape, dtype), memory.empty(x.shape, dtype)
    rotate[(1,)](memory.put(x, dtype), sines, cosines, x.size)
    assert_within(memory.get(sines), np.sin(x), 3 * epsilon(dtype))
    assert_within(memory.get(cosines), np.cos(x), 3 * epsilon(dtype))
    if memory.device.is_gpu:
        assert count_instructions(launched, " bra ") == max(1, elements // STRIP)


@both_dtypes
@parametrize("function", ["j0", "y1", "tgamma", "cyl_bessel_i1", "erfcinv"])
def test_a_result_does_not_depend_on_the_arms_that_its_neighbours_take(memory, function, dtype):
    """In order, most strips take one arm. Shuffled, most take several."""
    sizes = np.geomspace(1e-12, 1e12, THREADS * 4)
    x = rounded(np.concatenate([sizes, np.linspace(-20, 20, sizes.size)]), dtype)
    order = memory.rng.permutation(x.size)
    ordered, shuffled = memory.empty(x.shape, dtype), memory.empty(x.shape, dtype)
    apply_libdevice[(1,)](memory.put(x, dtype), ordered, function, x.size)
    apply_libdevice[(1,)](memory.put(x[order], dtype), shuffled, function, x.size)
    assert_equal(memory.get(shuffled), memory.get(ordered)[order])


def test_an_arm_is_skipped_with_the_arms_inside_it(memory, launched):
    apply_libdevice[(1,)](memory.put(np.ones(THREADS)), memory.empty(THREADS), "j0", THREADS)
    if memory.device.is_gpu:
        ptx = launched[-1].asm["ptx"]
        outer, inner = re.findall(r" bra (\S+);", ptx)
        assert ptx.index(f"bra {inner};") < ptx.index(f"{inner}:") < ptx.index(f"{outer}:")


def test_every_vector_is_loaded_before_the_first_strip(memory, launched):
    x = memory.random(THREADS * 8)
    out = memory.empty(x.shape)
    apply_libdevice[(1,)](memory.put(x), out, "sin", x.size)
    assert_within(memory.get(out), np.sin(x), 3 * epsilon(tl.float32))
    if memory.device.is_gpu:
        assert count_instructions(launched, "membar.cta") == 1


@eft.jit
def entangle(tiles, rows, out, trips, M: tl.constexpr, N: tl.constexpr):
    """Tiles of three shapes, of which some are read again, in another order, before their run ends."""
    x = tl.load(tiles + grid2(M, N))
    row = tl.load(rows + tl.arange(0, M))
    for _ in range(trips):
        halved = x * 0.5
        wave = tl.cos(halved) * tl.sin(row)[:, None]
        flipped = tl.trans(tl.sin(tl.trans(halved)))
        x = tl.sin(wave + flipped) + tl.cos(tl.sum(wave) / (M * N)) + tl.max(flipped, 1)[:, None]
    tl.store(out + grid2(M, N), x)


@both_dtypes
@parametrize("shape", [(4, 8), (16, 64), (256, 8)], ids=name)
def test_runs_of_several_shapes_may_be_entangled(memory, dtype, shape):
    x, row = memory.random(shape, dtype), angles(memory, shape[0], dtype)
    out = memory.empty(shape, dtype)
    entangle[(1,)](memory.put(x, dtype), memory.put(row, dtype), out, 2, *shape)
    for _ in range(2):
        wave, flipped = np.cos(x / 2) * np.sin(row)[:, None], np.sin(x / 2)
        x = np.sin(wave + flipped) + np.cos(wave.mean()) + flipped.max(1)[:, None]
    assert_within(memory.get(out), x, 32 * epsilon(dtype))


@eft.jit
def encode_positions(out, width, count, N: tl.constexpr):
    i = tl.arange(0, N)
    angle = (i // width).to(tl.float32) * (i % 4 + 1).to(tl.float32)
    tl.store(out + i, tl.where(i < count, tl.sin(angle), 0).to(tl.float16))


def test_arithmetic_on_positions_may_be_part_of_a_run(memory):
    i = np.arange(THREADS * 16)
    out = memory.empty(i.shape, tl.float16)
    encode_positions[(1,)](out, 48, 1600, i.size)
    expected = np.where(i < 1600, np.sin(i // 48 * (i % 4 + 1)), 0)
    assert_within(memory.get(out), expected, epsilon(tl.float16))

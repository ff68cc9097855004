"""Flattened loops, in which one tile's loads and stores overlap its neighbours' arithmetic."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, grid2, hopper_uses, name

parametrize = pytest.mark.parametrize


def stores_by_tma(memory, launched):
    return hopper_uses("bulk_group", memory, launched)


@eft.jit
def read(x, rows, columns, row, column, H: tl.constexpr, W: tl.constexpr, FORM: tl.constexpr):
    i, j = row + tl.arange(0, H)[:, None], column + tl.arange(0, W)[None, :]
    if FORM == "window":
        return tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [H, W]).load([row, column])
    elif FORM == "strided":
        return tl.load(x + i * columns + j, (i < rows) & (j < columns))
    else:
        return tl.load(x + tl.where(i < rows, i, 0) * columns + j, (i < rows) & (j < columns))


@eft.jit
def write(x, rows, columns, stride, row, column, tile, FORM: tl.constexpr):
    if FORM == "window":
        tl.make_tensor_descriptor(x, [rows, columns], [stride, 1], tile.shape).store([row, column], tile)
    else:
        i, j = row + tl.arange(0, tile.shape[0])[:, None], column + tl.arange(0, tile.shape[1])[None, :]
        tl.store(x + i * stride + j, tile, (i < rows) & (j < columns))


@eft.jit
def multiply(
    a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    LEFT: tl.constexpr, RIGHT: tl.constexpr, OUT: tl.constexpr, IN_HALVES: tl.constexpr = False,
):  # fmt: skip
    across = tl.cdiv(N, BN)
    for tile in tl.range(tl.program_id(0), tl.cdiv(M, BM) * across, tl.num_programs(0), flatten=True):
        row, column = tile // across * BM, tile % across * BN
        total = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            total = tl.dot(
                read(a, M, K, row, k, BM, BK, LEFT), read(b, K, N, k, column, BK, BN, RIGHT), total
            )
        result = total.to(c.dtype.element_ty)
        if IN_HALVES:
            first, second = result.reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
            write(c, M, N, N, row, column, first, OUT)
            write(c, M, N, N, row, column + BN // 2, second, OUT)
        else:
            write(c, M, N, N, row, column, result, OUT)


def check_product(memory, shape, programs, *constants, dtype=tl.float16, **options):
    m, n, k = shape
    a, b, c = memory.small((m, k)), memory.small((k, n)), memory.empty((m, n), dtype)
    multiply[(programs,)](
        memory.put(a, tl.float16), memory.put(b, tl.float16), c, *shape, *constants, **options
    )
    assert_equal(memory.get(c), a @ b)


FORMS = [
    ("window", "window", "window"),
    ("strided", "strided", "strided"),
    ("clamped", "clamped", "strided"),
    ("window", "clamped", "window"),
]


@parametrize("forms", FORMS, ids=name)
@parametrize("stages, depth", [(2, 208), (3, 16), (3, 128), (4, 80), (4, 336)])
def test_a_ring_runs_on_from_tile_to_tile(memory, launched, forms, stages, depth):
    check_product(memory, (150, 144, depth), 2, 64, 64, 64, *forms, num_stages=stages)
    assert stores_by_tma(memory, launched) is not False


@parametrize("forms", FORMS[:3], ids=name)
def test_a_program_may_have_no_tile(memory, forms):
    check_product(memory, (64, 80, 128), 3, 64, 64, 64, *forms, num_stages=3)


@parametrize("out", ["window", "strided"])
@parametrize("dtype", [tl.float16, tl.float32], ids=name)
def test_halves_of_a_result_share_a_buffer(memory, launched, out, dtype):
    constants = 128, 128, 32, "window", "window", out, True
    check_product(memory, (300, 208, 96), 2, *constants, dtype=dtype, num_warps=8)
    assert stores_by_tma(memory, launched) is not False


def test_stores_give_way_to_the_stages_that_were_asked_for(memory, launched):
    check_product(memory, (256, 272, 320), 1, 128, 256, 64, *FORMS[0], num_warps=8, num_stages=4)
    assert not stores_by_tma(memory, launched)


@eft.jit
def sum_prefixes(x, y, out, blocks, lengths, FORM: tl.constexpr, LENGTH: tl.constexpr):
    """Each tile takes another number of blocks, and the loops carry their addresses."""
    rows = x + grid2(64, 64)
    identity = tl.load(y + grid2(64, 64))
    for tile in tl.range(blocks - 1, -1, -1, warp_specialize=True):
        length = tl.load(lengths + tile) if LENGTH == "loaded" else tile % 5
        total, pointers = tl.zeros((64, 64), tl.float32), rows
        for step in range(length):
            if FORM == "window":
                block = read(x, 1024, 64, (blocks - 1 - tile + step) * 64, 0, 64, 64, FORM)
            else:
                block = tl.load(pointers)
            total = tl.dot(identity, block, total)
            pointers += 4096
        tl.store(out + tile * 4096 + grid2(64, 64), total)
        rows += 4096


@parametrize("form", ["window", "pointers"])
@parametrize("length", ["computed", "loaded"])
def test_tiles_may_have_any_number_of_trips(memory, form, length):
    x, out, lengths = memory.small((16, 64, 64)), memory.empty((11, 64, 64)), np.arange(11) % 5
    inputs = memory.put(x, tl.float16), memory.put(np.eye(64), tl.float16)
    sum_prefixes[(1,)](*inputs, out, 11, memory.put(lengths, tl.int32), form, length, num_stages=3)
    assert_equal(memory.get(out), np.stack([x[10 - i : 10 - i + n].sum(0) for i, n in enumerate(lengths)]))


@eft.jit
def slide(x, y, out, tiles, rows, columns, top, left, shift, steps):
    """Tiles overlap, so the last to be stored must win."""
    identity = tl.load(y + grid2(64, 64))
    for tile in tl.range(tiles, flatten=True):
        total = tl.zeros((64, 64), tl.float32)
        for _ in range(steps):
            total = tl.dot(identity, read(x, 512, 64, tile * 64, 0, 64, 64, "window"), total)
        write(out, rows, columns, 80, top + tile * shift, left, total, "window")


@parametrize("columns", [80, 50, tl.constexpr(50)], ids=["whole", "ragged", "constant"])
@parametrize("top, left, shift", [(0, 0, 8), (-20, 16, 12), (30, 0, -12), (0, -16, 40)])
def test_windows_are_stored_in_order_and_only_inside_their_tensor(memory, columns, top, left, shift):
    x, out = memory.small((8, 64, 64)), memory.put(np.full((128, 80), 99))
    slide[(1,)](
        memory.put(x, tl.float16),
        memory.put(np.eye(64), tl.float16),
        out,
        6,
        100,
        columns,
        top,
        left,
        shift,
        1,
    )
    canvas = np.full((512, 512), 99)
    for tile in range(6):
        canvas[128 + top + tile * shift :, 128 + left :][:64, :64] = x[tile]
    expected = np.full((128, 80), 99)
    expected[:100, : int(columns)] = canvas[128:, 128:][:100, : int(columns)]
    assert_equal(memory.get(out), expected)


@eft.jit
def double_along(x, y, out, last, tiles, steps, FORM: tl.constexpr):
    """Block i + 1 of `out` is `steps` times block i of x. Other stores and a load surround the loop."""
    identity = tl.load(y + grid2(64, 64))
    tl.store(out + 4096 + grid2(64, 64), tl.full((64, 64), 77, tl.float16))
    for tile in tl.range(tiles, flatten=True):
        total = tl.zeros((64, 64), tl.float32)
        for _ in range(steps):
            total = tl.dot(identity, read(x, 384, 64, tile * 64, 0, 64, 64, FORM), total)
        write(out, 384, 64, 64, tile * 64 + 64, 0, total.to(tl.float16), FORM)
    tl.store(last + grid2(64, 64), tl.load(out + tiles * 4096 + grid2(64, 64)))


@parametrize("form", ["window", "strided"])
@parametrize("is_in_place", [False, True])
def test_a_tile_sees_what_the_one_before_it_stored(memory, launched, form, is_in_place):
    x, last = memory.small((6, 64, 64)), memory.empty((64, 64))
    source = memory.put(x, tl.float16)
    out = source if is_in_place else memory.put(x, tl.float16)
    double_along[(1,)](source, memory.put(np.eye(64), tl.float16), out, last, 5, 2, form, num_stages=3)
    expected = x.copy()
    for tile in range(5):
        expected[tile + 1] = 2 * (expected if is_in_place else x)[tile]
    assert_equal(memory.get(out), expected)
    assert_equal(memory.get(last), expected[5])
    assert is_in_place or stores_by_tma(memory, launched) is not False


def test_a_store_that_tma_can_never_take_still_assembles(memory):
    """Nothing else in it needs Hopper's instructions."""
    a, b, c = memory.small((32, 16)), memory.small((16, 64)), memory.empty((32, 64))

    @eft.jit
    def kernel(a, b, c, tiles):
        for _ in tl.range(tiles, flatten=True, num_stages=1):
            write(
                c, 32, 63, 64, 0, 0, tl.dot(tl.load(a + grid2(32, 16)), tl.load(b + grid2(16, 64))), "window"
            )

    kernel[(1,)](memory.put(a, tl.float16), memory.put(b, tl.float16), c, 2)
    assert_equal(memory.get(c)[:, :63], (a @ b)[:, :63])
    assert np.isnan(memory.get(c)[:, 63]).all()

"""Loads and stores: vector widths, masks, strides, and their order within a program."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .formats import WIDTHS
from .harness import assert_equal, grid2, name

parametrize = pytest.mark.parametrize


@eft.jit
def copy(source, target, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + offsets, tl.load(source + offsets, offsets < n), offsets < n)


@parametrize("dtype", [tl.int1, *WIDTHS], ids=name)
@parametrize(
    "n, block, warps, skip",
    [
        (1, 1, 4, 0),
        (7, 8, 4, 0),
        (256, 128, 1, 0),
        (4112, 2048, 4, 0),
        (1001, 512, 2, 0),
        (4096, 4096, 32, 1),
    ],
)
def test_copy(memory, dtype, n, block, warps, skip):
    x = memory.random(n, dtype)
    out = memory.empty(n, dtype)
    copy[(eft.cdiv(n, block),)](memory.put(x, dtype, skip), out, n, block, num_warps=warps)
    assert_equal(memory.get(out), x)


@eft.jit
def copy_window(source, target, rows, columns, row_step, column_step, M: tl.constexpr, N: tl.constexpr):
    row, column = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    inside = (row < rows) & (column < columns)
    pointers = source + row * row_step + column * column_step
    tl.store(target + grid2(M, N), tl.load(pointers, inside, other=row - column))


@parametrize("dtype", WIDTHS, ids=name)
@parametrize("rows, columns", [(32, 48), (19, 37)])
@parametrize("order", "CF")
def test_masked_elements_take_other(memory, dtype, rows, columns, order):
    x = memory.small((rows, columns), 100)
    steps = (columns, 1) if order == "C" else (1, rows)
    out = memory.empty((32, 64), dtype)
    copy_window[(1,)](memory.put(x.ravel(order), dtype), out, rows, columns, *steps, 32, 64)
    expected = np.subtract.outer(np.arange(32), np.arange(64))
    expected[:rows, :columns] = x
    assert_equal(memory.get(out), expected)


@eft.jit
def copy_where(source, flags, loaded, stored, N: tl.constexpr):
    i = tl.arange(0, N)
    mask = tl.load(flags + i)
    tl.store(loaded + i, tl.load(source + i, mask))
    tl.store(stored + i, tl.load(source + i), mask)


@parametrize("dtype", WIDTHS, ids=name)
def test_a_mask_may_differ_within_a_vector(memory, dtype):
    x, flags = memory.small(1024, 100), memory.random(1024, tl.int1)
    loaded, stored = memory.empty(1024, dtype), memory.put(np.full(1024, 5), dtype)
    copy_where[(1,)](memory.put(x, dtype), memory.put(flags, tl.int1), loaded, stored, 1024)
    assert_equal(memory.get(loaded), np.where(flags, x, 0))
    assert_equal(memory.get(stored), np.where(flags, x, 5))


@eft.jit
def move_rows(source, reads, writes, target, M: tl.constexpr, N: tl.constexpr):
    row, column = tl.arange(0, M), tl.arange(0, N)[None, :]
    tile = tl.load(source + tl.load(reads + row)[:, None] + column)
    tl.store(target + tl.load(writes + row)[:, None] * N + column, tile)


@parametrize("index", [tl.int32, tl.int64, tl.uint8], ids=name)
@parametrize("shape", [(256, 1), (4, 64), (32, 8)], ids=name)
def test_addresses_come_from_memory(memory, index, shape):
    x, reads, writes = (
        memory.random(shape),
        memory.rng.permutation(shape[0]),
        memory.rng.permutation(shape[0]),
    )
    out = memory.empty(shape)
    move_rows[(1,)](
        memory.put(x), memory.put(reads * shape[1], index), memory.put(writes, index), out, *shape
    )
    assert_equal(memory.get(out)[writes], x[reads])


@eft.jit
def divide_what_wraps(source, target, start, n, N: tl.constexpr):
    x = start + tl.arange(0, N)
    tl.store(target + tl.arange(0, N), x // n < 4 - 2**25)
    tl.store(target + N + tl.arange(0, N), x % n < 0)
    tl.store(target + 2 * N + tl.arange(0, N), tl.load(source + (x // n & 63)))


def test_a_sum_that_wraps_is_divided_as_the_negative_number_that_it_is(memory):
    start, table, out = 2**31 - 64, np.arange(64), memory.empty((3, 512), tl.int32)
    divide_what_wraps[(1,)](memory.put(table, tl.int32), out, start, 64, 512, num_warps=1)
    x = (start + np.arange(512)).astype(np.int32)
    quotient = np.trunc(x / 64).astype(np.int32)
    assert_equal(
        memory.get(out), np.stack([quotient < -(2**25) + 4, np.fmod(x, 64) < 0, table[quotient & 63]])
    )


@eft.jit
def read_wrapped(source, target, start, period, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(target + i, tl.load(source + (start + i) % period))
    tl.store(target + N + i, tl.load(source + i // 4))
    tl.store(target + 2 * N + i, tl.load(source + period - 1 - i % 16))
    tl.store(target + 3 * N + i, tl.load(source + (i ^ 5) % 128))


@parametrize("start, period", [(0, 512), (496, 512), (48, 130), (3, 160), (5, 131)])
def test_addresses_that_are_contiguous_only_in_part(memory, start, period):
    x, i = memory.random(period, tl.float16), np.arange(512)
    out = memory.empty((4, 512), tl.float16)
    read_wrapped[(1,)](memory.put(x, tl.float16), out, start, period, 512, num_warps=2)
    assert_equal(
        memory.get(out), x[np.stack([(start + i) % period, i // 4, period - 1 - i % 16, (i ^ 5) % 128])]
    )


@eft.jit
def number_programs(out):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    place = (z * tl.num_programs(1) + y) * tl.num_programs(0) + x
    tl.store(out + place, tl.num_programs(2) * 1000 + z * 100 + y * 10 + x)


def test_program_ids(memory):
    out = memory.empty((4, 3, 5), tl.int32)
    number_programs[(5, 3, 4)](out)
    z, y, x = np.indices((4, 3, 5))
    assert_equal(memory.get(out), 4000 + z * 100 + y * 10 + x)


@eft.jit
def store_scalars(out, flag, word, real, wide):
    tl.store(out, flag)
    tl.store(out + 1, word)
    tl.store(out + 2, real)
    tl.store(out + 3, wide)


def test_scalar_parameters(memory):
    out = memory.empty(4, tl.float64)
    store_scalars[(1,)](out, True, -7, 2.5, 1 << 40)
    assert_equal(memory.get(out), [1, -7, 2.5, 1 << 40])


@eft.jit
def copy_with_hints(source, target, N: tl.constexpr):
    i = tl.arange(0, N)
    x = tl.load(source + i, cache_modifier=".cg") + tl.load(source + i, eviction_policy="evict_first")
    x += tl.load(source + i, eviction_policy="evict_last") + tl.load(source + i, volatile=True)
    tl.store(target + i, x, cache_modifier=".cs")
    tl.store(target + N + i, x, eviction_policy="evict_first")


def test_cache_hints_change_no_value(memory):
    x, out = memory.small(512), memory.empty((2, 512))
    copy_with_hints[(1,)](memory.put(x), out, 512)
    assert_equal(memory.get(out), 4 * x)


@eft.jit
def pad_by_block_pointer(source, target, rows, columns, BLOCK: tl.constexpr):
    corner = (tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK)
    window = tl.make_block_ptr(source, (rows, columns), (columns, 1), corner, (BLOCK, BLOCK), (1, 0))
    tile = tl.load(tl.advance(window, (8, 0)), boundary_check=(0, 1), padding_option="zero")
    window = tl.make_block_ptr(target, (rows, columns), (columns, 1), corner, (BLOCK, BLOCK), (1, 0))
    tl.store(window, tile, boundary_check=(0, 1))


@eft.jit
def pad_by_descriptor(source, target, rows, columns, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    tile = tl.make_tensor_descriptor(source, [rows, columns], [columns, 1], [BLOCK, BLOCK]).load(
        [row + 8, column]
    )
    tl.make_tensor_descriptor(target, [rows, columns], [columns, 1], [BLOCK, BLOCK]).store(
        [row, column], tile
    )


@parametrize("kernel", [pad_by_block_pointer, pad_by_descriptor], ids=name)
@parametrize("shape", [(64, 64), (45, 40)], ids=name)
def test_windows_stop_at_the_edge(memory, kernel, shape):
    x, out = memory.random(shape, tl.float16), memory.empty(shape, tl.float16)
    kernel[(2, 2)](memory.put(x, tl.float16), out, *shape, 32)
    assert_equal(memory.get(out), np.pad(x[8:], ((0, 8), (0, 0))))


# The simulator runs the warps of odd programs in reverse, so two programs show any missing barrier.


@eft.jit
def reverse_in_place(data, rounds, N: tl.constexpr):
    data += tl.program_id(0) * N
    i = tl.arange(0, N)
    for step in range(rounds):
        tl.store(data + i, tl.load(data + N - 1 - i) * 2 + i + step)


@parametrize("n, warps", [(16, 4), (64, 1), (1024, 4), (512, 8)])
def test_a_store_waits_for_loads_and_a_load_for_stores(memory, n, warps):
    x = memory.small((2, n))
    data = memory.put(x, tl.int32)
    reverse_in_place[(2,)](data, 3, n, num_warps=warps)
    for step in range(3):
        x = x[:, ::-1] * 2 + np.arange(n) + step
    assert_equal(memory.get(data), x)


@eft.jit
def transpose_through_memory(source, scratch, target, N: tl.constexpr):
    base = tl.program_id(0) * N * N
    tl.store(scratch + base + grid2(N, N), tl.load(source + base + grid2(N, N)))
    tl.store(target + base + grid2(N, N), tl.load(scratch + base + tl.trans(grid2(N, N))))


def test_a_load_sees_what_other_threads_stored(memory):
    x, out = memory.random((2, 32, 32)), memory.empty((2, 32, 32))
    transpose_through_memory[(2,)](memory.put(x), memory.empty(x.shape), out, 32)
    assert_equal(memory.get(out), x.transpose(0, 2, 1))


@eft.jit
def overwrite(data, N: tl.constexpr):
    data += tl.program_id(0) * N
    i = tl.arange(0, N)
    tl.store(data + i, i)
    tl.store(data + N - 1 - i, -i, i % 3 == 0)
    tl.store(data + N - 2, tl.load(data + N // 2) + 1000)


def test_the_later_store_wins(memory):
    data, i = memory.empty((2, 512), tl.int32), np.arange(512)
    overwrite[(2,)](data, 512)
    expected = np.where(i % 3 == 0, -i, i[::-1])[::-1]
    expected[510] = expected[256] + 1000
    assert_equal(memory.get(data), expected)


@eft.jit
def count_in_memory(counters, seen, rounds, N: tl.constexpr):
    program = tl.program_id(0)
    for step in range(rounds):
        count = tl.load(counters + program)
        tl.store(counters + program, count + 1)
        tl.store(seen + (program * rounds + step) * N + tl.arange(0, N), count)


def test_every_warp_reads_a_scalar_before_it_is_replaced(memory):
    counters, seen = memory.put([10, 20], tl.int32), memory.empty((2, 3, 128), tl.int32)
    count_in_memory[(2,)](counters, seen, 3, 128)
    assert_equal(memory.get(counters), [13, 23])
    assert_equal(memory.get(seen), np.array([[10, 11, 12], [20, 21, 22]])[:, :, None])


@eft.jit
def repeat_along_rows(source, out, width, M: tl.constexpr, N: tl.constexpr):
    pointers = tl.broadcast_to(source + tl.arange(0, M)[:, None], (M, N))
    tl.store(out + grid2(M, N), tl.load(pointers, tl.arange(0, N)[None, :] < width) * 2)


@pytest.mark.parametrize("shape", [(1, 128), (4, 64), (128, 1)], ids=name)
def test_every_lane_of_a_row_may_load_the_same_element(memory, shape):
    x, out = memory.random((shape[0], 1)), memory.empty(shape)
    repeat_along_rows[(1,)](memory.put(x), out, 1000, *shape)
    assert_equal(memory.get(out), 2 * x)


@eft.jit
def count_visits(data, rounds, STEP: tl.constexpr, SHARERS: tl.constexpr, N: tl.constexpr):
    for i in range(rounds):
        pointers = data + tl.program_id(0) * 4 * N + i * STEP + tl.arange(0, N) % (N // SHARERS)
        tl.store(pointers, tl.load(pointers) + 1)


@parametrize("step, sharers", [(0, 1), (160, 1), (0, 4), (512, 1)])
def test_updates_in_place_through_the_same_pointers(memory, launched, step, sharers):
    data, expected = memory.put(np.zeros((2, 2048))), np.zeros((2, 2048))
    for i in range(3):
        expected[:, i * step : i * step + 512 // sharers] += 1
    count_visits[(2,)](data, 3, step, sharers, 512)
    assert_equal(memory.get(data), expected)
    if memory.device.is_gpu:
        assert ("bar.sync" in launched[-1].asm["ptx"]) == (step == 160 or sharers > 1)


@eft.jit
def add_table_column(source, table, target, STEP: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(target + i, tl.load(source + i) + tl.load(table + STEP * i + 1))


@parametrize("dtype", [tl.int8, tl.float16, tl.float32], ids=name)
@parametrize("step", [2, 3, 8, 100])
def test_a_column_of_a_narrow_table_beside_a_row(memory, dtype, step):
    x, table, out = memory.small(2048), memory.small((2048, step)), memory.empty(2048, dtype)
    add_table_column[(1,)](memory.put(x, dtype), memory.put(table, dtype), out, step, 2048)
    assert_equal(memory.get(out), x + table[:, 1])

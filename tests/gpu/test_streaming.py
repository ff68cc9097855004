"""Loops whose loads are moved: peeled and unrolled ones, and those that read their addresses from tables."""

import re

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import PTXAS, assemble, assert_equal, assert_within, count_instructions, grid2, name, target_of

parametrize = pytest.mark.parametrize


@eft.jit
def running_sums(source, out, START: tl.constexpr, STOP: tl.constexpr, BLOCK: tl.constexpr):
    total, pointers = tl.zeros([BLOCK], tl.float32), source + START + tl.arange(0, BLOCK)
    for start in range(START, STOP, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(pointers, at < STOP, other=7).to(tl.float32)
        total = x if start == START else total + x
        tl.store(out + at, total, at < STOP)
        pointers += BLOCK


@parametrize("start", [0, 5])
@parametrize("count", [0, 100, 512, 769, 1024, 2304, 4097, 5000])
def test_every_trip_runs_once_and_in_order(memory, start, count):
    x, out = memory.small(start + count), memory.put(np.zeros(start + count))
    running_sums[(1,)](memory.put(x, tl.float16), out, start, start + count, 256, num_warps=2)
    sums = np.pad(x[start:], (0, -count % 256)).reshape(-1, 256).cumsum(0)
    assert_equal(memory.get(out), np.pad(sums.ravel()[:count], (start, 0)))


def test_full_trips_load_vectors_several_at_once(gpu, launched):
    x = gpu.put(np.zeros(50257, np.float16))
    running_sums[(1,)](x, gpu.put(np.zeros(50257, np.float32)), 0, 50257, 1024, num_stages=1)
    before_any_store = launched[0].asm["ptx"].partition("st.global")[0]
    assert before_any_store.count("ld.global.v") > 2


@eft.jit
def shift_along(source, target, ROWS: tl.constexpr):
    at = tl.arange(0, 128)
    for row in range(ROWS):
        tl.store(target + (row + 1) * 128 + at, tl.load(source + row * 128 + at) + 1)


def test_an_unrolled_loop_reads_what_it_stored_through_an_alias(memory):
    x = memory.small((20, 128))
    both = memory.put(x)
    shift_along[(1,)](both, both, 19)
    assert_equal(memory.get(both), x[0] + np.arange(20)[:, None])


@eft.jit
def sum_products(tiles, weights, table, out, count, FORM: tl.constexpr):
    w, total, place = tl.load(weights + grid2(64, 64)), tl.zeros([64, 64], tl.float32), 0
    for step in range(count):
        if FORM == "pages":
            rows = tl.load(table + step * 4 + tl.arange(0, 64) // 16) * 16 + tl.arange(0, 64) % 16
        elif FORM == "blocks":
            rows = tl.load(table + step) * 64 + tl.arange(0, 64)
        else:
            place = tl.load(table + place)
            rows = place * 64 + tl.arange(0, 64)
        total += tl.dot(w, tl.load(tiles + rows[:, None] * 64 + tl.arange(0, 64)))
        if FORM == "rewritten":
            tl.store(table + place, (place + 2) % 8)
    tl.store(out + grid2(64, 64), total)


def make_table(rng, form, count):
    """The table, which has no more entries than are read, and the rows of each step."""
    if form == "pages":
        table = rng.integers(0, 32, 4 * count)
        return table, (table[:, None] * 16 + np.arange(16)).reshape(count, 64)
    table = rng.permutation(8)
    if form == "blocks":
        return table[:count], table[:count, None] * 64 + np.arange(64)
    places, links = [0], table.copy()
    for _ in range(count):
        places.append(links[places[-1]])
        if form == "rewritten":
            links[places[-1]] = (places[-1] + 2) % 8
    return table, np.array(places)[1:, None] * 64 + np.arange(64)


@parametrize("form", ["pages", "blocks", "linked", "rewritten"])
@parametrize("count", [1, 2, 7])
@parametrize("stages", [2, 4])
def test_addresses_from_a_table(memory, launched, form, count, stages):
    x, w, out = memory.small((512, 64)), memory.small((64, 64)), memory.empty((64, 64))
    table, rows = make_table(memory.rng, form, count)
    inputs = memory.put(x, tl.float16), memory.put(w, tl.float16), memory.put(table, tl.int32)
    sum_products[(1,)](*inputs, out, count, form, num_stages=stages)
    assert_equal(memory.get(out), (w @ x[rows]).sum(0))

    ptx = launched[0].asm.get("ptx", "")
    if ".target sm_8" in ptx and count > 1:
        assert ("cp.async" in ptx) == (form != "rewritten")


@eft.jit
def widen(narrow, wide, doubled):
    at = tl.arange(0, 1024)
    x = tl.load(narrow + at)
    tl.store(wide + at, x)
    tl.store(doubled + at, x + x)


def test_a_wider_store_writes_whole_sectors(gpu, launched):
    """Each of 128 threads takes two runs of four elements, and not one of eight."""
    x = np.arange(1024, dtype=np.float16)
    wide, doubled = gpu.put(np.zeros(1024, np.float32)), gpu.put(np.zeros_like(x))
    widen[(1,)](gpu.put(x), wide, doubled)
    assert_equal(gpu.get(wide), x)
    assert_equal(gpu.get(doubled), 2 * x)

    ptx = launched[0].asm["ptx"]
    assert (ptx.count("ld.global.v2"), ptx.count("st.global.v4"), ptx.count("bar.sync")) == (2, 2, 0)


@eft.jit
def fold_rows(x, out, start, stop, STEP: tl.constexpr, FACTOR: tl.constexpr):
    total, trip = tl.zeros((128,), tl.int64), 0
    for index in tl.range(start, stop, STEP, loop_unroll_factor=FACTOR):
        total = total * 3 + tl.load(x + trip * 128 + tl.arange(0, 128)) + index
        tl.store(out + trip * 128 + tl.arange(0, 128), total)
        trip += 1


@parametrize("factor, step", [(1, 1), (3, 1), (4, 5), (2, -2)])
@parametrize("start, stop", [(0, 0), (9, -9), (-7, 12), (0, 20), (2**31 - 18, 2**31 - 1), (2**40, 2**40 + 9)])
def test_a_loop_is_unrolled_as_asked_between_any_bounds(memory, launched, factor, step, start, stop):
    x, out = memory.small((20, 128)), memory.put(np.zeros((20, 128)), tl.int64)
    fold_rows[(1,)](memory.put(x, tl.int32), out, start, stop, step, factor, num_stages=1)
    expected, total = np.zeros_like(x), 0
    for trip, index in enumerate(range(start, stop, step)):
        expected[trip] = total = total * 3 + x[trip] + index
    assert_equal(memory.get(out), expected)
    if memory.device.is_gpu:
        copies = factor + 1 if factor > 1 and step > 0 else 1
        assert count_instructions(launched, "ld.global") == copies


@eft.jit
def center_rows(x, y, rows):
    for row in tl.range(rows, num_stages=1):
        offsets = row * 128 + tl.arange(0, 128)
        values = tl.load(x + offsets) + tl.load(y + offsets)
        tl.store(y + offsets, values - tl.sum(values))


@parametrize("warps", [1, 4])
def test_a_pin_keeps_loads_ahead_of_a_reduction(memory, launched, warps):
    x, y = memory.small((5, 128)), memory.small((5, 128))
    out = memory.put(y)
    center_rows[(1,)](memory.put(x), out, 5, num_warps=warps)
    assert_equal(memory.get(out), x + y - (x + y).sum(1, keepdims=True))
    if memory.device.is_gpu:
        ptx = launched[-1].asm["ptx"]
        assert ptx.rindex("ld.global") < ptx.index("membar.cta") < ptx.index("add.f32")


@eft.jit
def sum_long_formula(x, y, out, count, BLOCK: tl.constexpr, WRAPS: tl.constexpr):
    total = 0.0
    for start in range(0, count, BLOCK):
        index = start + tl.arange(0, BLOCK)
        left, right = tl.load(x + index, index < count, 1.0), tl.load(y + index, index < count, 0.0)
        total += tl.sum(left * (tl.log(left) - (right % 0.75 if WRAPS else right)))
    tl.store(out, total)


@parametrize("block, wraps", [(1024, True), (16384, True), (16384, False)])
def test_long_arithmetic_on_a_large_tile_leaves_room_for_two_programs(memory, launched, block, wraps):
    x, y, out = abs(memory.small(20000)) + 0.5, abs(memory.random(20000)), memory.empty(1)
    sum_long_formula[(1,)](memory.put(x), memory.put(y), out, len(x), block, wraps, num_warps=16)
    terms = x * (np.log(x) - (y % 0.75 if wraps else y))
    assert_within(memory.get(out), terms.sum(), 1e-6 * abs(terms).sum())
    if PTXAS and memory.device.is_gpu and not wraps:
        assert int(re.search(r"Used (\d+) registers", assemble(launched[-1].asm["ptx"]))[1]) <= 64


@eft.jit
def sum_weights_of_others(logits, labels, out, BLOCK: tl.constexpr, PROPAGATES: tl.constexpr):
    row, index = tl.program_id(0), tl.arange(0, BLOCK)
    x, label = tl.load(logits + row * BLOCK + index).to(tl.float32), tl.load(labels + row)
    most = tl.reduce(x, 0, maximum_or_nan) if PROPAGATES else tl.max(x)
    weights = tl.exp2(x - most)
    if label >= 0:
        weights = tl.where(index == label, 0.0, weights)
    tl.store(out + 2 * row, most)
    tl.store(out + 2 * row + 1, tl.sum(weights))


@eft.jit
def maximum_or_nan(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@parametrize("dtype, propagates", [(tl.bfloat16, False), (tl.float16, True)], ids=name)
def test_a_row_that_would_fill_the_registers_does_not_spill(memory, launched, dtype, propagates):
    x, out = memory.small((3, 65536)).astype(float), memory.empty((3, 2))
    x[:2, 777], x[2, 5] = 4, np.nan
    labels = memory.put([777, -1, 5], tl.int32)
    sum_weights_of_others[(3,)](memory.put(x, dtype), labels, out, 65536, propagates, num_warps=32)
    most = (np.max if propagates else np.nanmax)(x, 1)
    weights = np.exp2(x - most[:, None])
    weights[0, 777] = weights[2, 5] = 0
    assert_within(memory.get(out), np.stack([most, weights.sum(1)], 1), 0.05)
    if PTXAS and memory.device.is_gpu and target_of(ptx := launched[-1].asm["ptx"])[0] >= 80:
        assert " 0 bytes spill stores" in assemble(ptx)


@eft.jit
def multiply_add(x, y, z, out, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(out + index, tl.load(x + index) * tl.load(y + index) + tl.load(z + index))


@parametrize("block, threads", [(4096, 128), (8192, 256), (65536, 512)])
def test_loads_that_would_fill_the_registers_get_more_warps(memory, launched, block, threads):
    x, y, z = memory.small((3, block))
    out = memory.empty(block)
    multiply_add[(1,)](*map(memory.put, (x, y, z)), out, block, num_warps=4)
    assert_equal(memory.get(out), x * y + z)
    assert not memory.device.is_gpu or f".reqntid {threads}\n" in launched[-1].asm["ptx"]

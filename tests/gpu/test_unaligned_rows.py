"""Loops over rows that start anywhere, whose tiles a GPU moves onto the boundaries of vectors."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, name

parametrize = pytest.mark.parametrize

ROWS = 17  # With an odd length, they start at every byte of a vector.
BLOCK = tl.constexpr(256)


def has_vectors(launched, access):
    return f"{access}.global.v" in launched[-1].asm["ptx"]


def in_trips(x, other):
    """By row, trip and lane."""
    return np.pad(x, ((0, 0), (0, -x.shape[1] % 256)), constant_values=other).reshape(len(x), -1, 256)


@eft.jit
def fold_lanes(x, y, folds, flags, LENGTH: tl.constexpr, INDEX: tl.constexpr):
    """The fold depends on the order of a lane's elements, and counts the masked ones too."""
    row = tl.program_id(0).to(INDEX)
    fold, has_three = tl.full([1, BLOCK], 5, tl.int32), tl.zeros([1, BLOCK], tl.int1)
    for start in range(0, LENGTH, BLOCK):
        at = start + tl.arange(0, BLOCK)[None, :]
        values = tl.load(x + (at + row * LENGTH), at < LENGTH, other=7)
        fold = fold * 3 + values.to(tl.int32) + at // 3 % 5
        has_three |= values == 3
        tl.store(y + row * LENGTH + at, values + 1, at < LENGTH)
    lanes = row * BLOCK + tl.arange(0, BLOCK)[None, :]
    tl.store(folds + lanes, fold)
    tl.store(flags + lanes, has_three)


@parametrize(
    "source, target", [(tl.int8, tl.int8), (tl.float16, tl.float32), (tl.float64, tl.int32)], ids=name
)
@parametrize("length, index", [(2049, tl.int32), (2303, tl.int64), (2906, tl.int32)], ids=name)
def test_each_lane_takes_its_own_elements_in_order(memory, launched, source, target, length, index):
    x, y = memory.small((ROWS, length)), memory.empty((ROWS, length), target)
    folds, flags = memory.empty((ROWS, 256), tl.int32), memory.empty((ROWS, 256), tl.int1)
    fold_lanes[(ROWS,)](memory.put(x, source), y, folds, flags, length, index, num_warps=1)

    trips = in_trips(x, 7)
    terms = trips + np.arange(trips[0].size).reshape(-1, 256) // 3 % 5
    powers = 3 ** np.arange(terms.shape[1])[::-1]
    assert_equal(memory.get(folds), (terms * powers[:, None]).sum(1) + 5 * 3 ** len(powers))
    assert_equal(memory.get(flags), (trips == 3).any(1))
    assert_equal(memory.get(y), x + 1)
    if memory.device.is_gpu:
        assert has_vectors(launched, "ld")
        assert has_vectors(launched, "st")


@eft.jit
def sum_rows(x, sums, stride, LENGTH: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, LENGTH, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + tl.program_id(0) * stride + at, at < LENGTH, other=0)
    tl.store(sums + tl.program_id(0), tl.sum(total))


@parametrize("length", [4096, 4099])
def test_equal_rows_have_equal_sums_wherever_they_start(memory, launched, length):
    row, sums = memory.random(4099), memory.empty(ROWS)
    sum_rows[(ROWS,)](memory.put(np.tile(row, ROWS)), sums, 4099, length, num_warps=2)
    sums = memory.get(sums)
    assert_equal(sums, sums[0])
    assert sums[0] == pytest.approx(row[:length].sum(), abs=1e-3)
    assert not memory.device.is_gpu or has_vectors(launched, "ld")


@eft.jit
def move_rows(source, target, DISTANCE: tl.constexpr, LENGTH: tl.constexpr):
    row = tl.program_id(0) * (LENGTH + 32)
    for start in range(0, LENGTH, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(source + row + at, at < LENGTH)
        tl.store(target + DISTANCE + row + at, values, at < LENGTH)


@parametrize("distance", [0, 1, 16])
def test_a_trip_loads_all_before_it_stores_through_an_alias(memory, distance):
    x = memory.small((ROWS, 2111 + 32), 1000)
    both = memory.put(x)
    move_rows[(ROWS,)](both, both, distance, 2111, num_warps=1)
    for start in range(0, 2111, 256):
        stop = min(start + 256, 2111)
        x[:, start + distance : stop + distance] = x[:, start:stop].copy()
    assert_equal(memory.get(both), x)


@eft.jit
def mark_places(x, y, USES: tl.constexpr, LENGTH: tl.constexpr):
    row, lanes, trip = tl.program_id(0) * LENGTH, tl.arange(0, BLOCK), 0
    carried = lanes
    for start in range(0, LENGTH, BLOCK):
        at = start + lanes
        values = tl.load(x + row + at, at < LENGTH, other=0)
        if USES == "lanes":
            values += lanes
        elif USES == "start":
            values += start
        elif USES == "trip":
            values += trip
        elif USES == "carried":
            values += carried
        else:
            values += tl.sum(values)
        tl.store(y + row + at, values, at < LENGTH)
        trip += 1
        carried *= 2


@parametrize("uses", ["lanes", "start", "trip", "carried", "neighbours"])
def test_a_loop_may_tell_its_lanes_and_trips_apart(memory, uses):
    x, y = memory.small((ROWS, 2111)), memory.empty((ROWS, 2111), tl.int32)
    mark_places[(ROWS,)](memory.put(x, tl.int32), y, uses, 2111, num_warps=1)
    trip, lane = np.divmod(np.arange(2111), 256)
    sums = in_trips(x, 0).sum(2)[:, trip]
    added = {"lanes": lane, "start": 256 * trip, "trip": trip, "carried": lane << trip, "neighbours": sums}
    assert_equal(memory.get(y), x + added[uses])

"""A run-time `range` makes Python's trips, with Python's indices, wherever its bounds lie in their types."""

import itertools

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, grid2, name

parametrize = pytest.mark.parametrize
MOST_TRIPS = 6
INTEGERS = [tl.int32, tl.uint32, tl.int64, tl.uint64]


def ends_of(dtype):
    return int(np.iinfo(str(dtype)).min), int(np.iinfo(str(dtype)).max)


def short_ranges(dtypes, steps=None):
    """Those that start and stop near zero or near an end of their types, with steps both small and huge."""
    places = []
    for dtype in dtypes:
        low, high = ends_of(dtype)
        near = [low, low + 1, low + 3000, -5, -1, 0, 1, 1024, high // 3, high - 3000, high - 1, high]
        places.append(sorted({number for number in near if low <= number <= high}))
    low, high = ends_of(dtypes[2])
    steps = steps or [step for step in {*places[2], -1024, low // 2, high // 2 + 1} if step and step >= low]
    ranges = itertools.starmap(range, itertools.product(places[0], places[1], sorted(steps)))
    return [r for r in ranges if not r[MOST_TRIPS:]]


def put_bounds(memory, ranges, dtypes):
    columns = zip(*[(r.start, r.stop, r.step) for r in ranges])
    return [memory.device.put(np.array(column, str(dtype))) for column, dtype in zip(columns, dtypes)]


def low_bits(ranges):
    """Each range's indices modulo 2^64, then zeros, and last its length."""
    rows = [[i % 2**64 for i in r] + [0] * (MOST_TRIPS - len(r)) + [len(r)] for r in ranges]
    return np.array(rows, np.uint64)


@eft.jit
def list_indices(
    out, starts, stops, steps, count, STEP: tl.constexpr, EXITS: tl.constexpr, MOST: tl.constexpr
):
    for case in range(count):
        row = out + case * (MOST + 1)
        trips = 0
        step = tl.load(steps + case)
        for i in range(tl.load(starts + case), tl.load(stops + case), STEP if STEP else step):
            tl.store(row + trips, i.to(tl.uint64), trips < MOST)
            trips += 1
            if EXITS:
                if trips > MOST:
                    break
        tl.store(row + MOST, trips)


def check_indices(memory, dtypes, exits, step=None):
    ranges = short_ranges(dtypes, step and [step])
    out = memory.device.put(np.zeros((len(ranges), MOST_TRIPS + 1), np.uint64))
    bounds = put_bounds(memory, ranges, dtypes)
    list_indices[(1,)](out, *bounds, len(ranges), step, exits, MOST_TRIPS, num_warps=1)
    assert_equal(memory.device.get(out), low_bits(ranges))


MIXTURES = [
    (tl.int32, tl.uint32, tl.int32),
    (tl.uint32, tl.int32, tl.uint32),
    (tl.uint32, tl.uint32, tl.int32),
    (tl.int32, tl.int64, tl.uint32),
    (tl.int64, tl.uint64, tl.int64),
    (tl.uint64, tl.int32, tl.int64),
    (tl.int64, tl.int64, tl.uint64),
    (tl.uint64, tl.uint64, tl.int32),
    (tl.int16, tl.uint16, tl.int16),
]


@parametrize("exits", [False, True])
@parametrize("dtypes", [(dtype,) * 3 for dtype in INTEGERS] + MIXTURES, ids=name)
def test_run_time_steps(memory, dtypes, exits):
    check_indices(memory, dtypes, exits)


@parametrize("exits", [False, True])
@parametrize("step", [1, -1, 1000, 1024, -1024, 2**30, 2**31, -(2**31)])
@parametrize("dtype", INTEGERS, ids=name)
def test_constant_steps(memory, dtype, step, exits):
    check_indices(memory, (dtype, dtype, tl.int64), exits, step)


@eft.jit
def list_halves(out, START: tl.constexpr, STOP: tl.constexpr, STEP: tl.constexpr, LOOP: tl.constexpr):
    for i in LOOP(START, STOP, STEP):
        tl.store(out, tl.cast(i, tl.float64) / 2)
        out += 1


@parametrize("loop", [tl.range, tl.static_range], ids=["range", "static_range"])
@parametrize(
    "bounds",
    [
        (2**31 - 5000, 2**31 - 1, 1024),
        (5000 - 2**31, -(2**31), -1024),
        (-(2**31), 2**31, 2**30),
        (2**32 - 1, -1, -(2**31)),
        (2**32 - 3, 2**32 - 1, 4),
        (2**64 - 1, 2**62, -(2**62)),
        (-(2**63), 2**63, 2**62),
    ],
    ids=name,
)
def test_constant_bounds(memory, bounds, loop):
    expected = [i / 2 for i in range(*bounds)]
    out = memory.empty(len(expected), tl.float64)
    list_halves[(1,)](out, *bounds, loop)
    assert_equal(memory.get(out), expected)


@eft.jit
def sum_tiles(out, x, starts, stops, steps, ROUTE: tl.constexpr, N: tl.constexpr):
    case = tl.program_id(0)
    total = tl.zeros((N, N), tl.float32)
    pointers = x + grid2(N, N)
    for _ in range(tl.load(starts + case), tl.load(stops + case), tl.load(steps + case)):
        if ROUTE == "registers":
            total += tl.load(pointers)
        else:
            total += tl.dot(tl.load(pointers), tl.load(x + grid2(N, N)))
        pointers += N * N
    tl.store(out + case, tl.sum(total))


@parametrize("route, n", [("registers", 16), ("ring", 16), ("ring", 64)])
@parametrize("dtype", INTEGERS, ids=name)
def test_a_pipeline_loads_for_just_the_trips_that_are_made(memory, dtype, route, n):
    """The tiles end where their storage does, so a load for a trip too many is a fault."""
    low, high = ends_of(dtype)
    ranges = [range(high - 3000, high, 1024), range(low, high, high // 2), range(high - 1, high, high)]
    ranges += [range(low, high, (high - low) // 4 + 1), range(high, high - 1, 1)]
    if low:
        ranges += [range(low + 3000, low, -1024), range(high, low, low), range(0, high, 2 + high // 2)]
    else:
        ranges += [range(0, high, 1 + high // 2)]
    for r in ranges:
        x, out = memory.small((max(len(r), 1), n, n), 1), memory.empty(1)
        tiles = memory.device.put(x.astype(np.float16))
        sum_tiles[(1,)](out, tiles, *put_bounds(memory, [r], [dtype] * 3), route, n, num_stages=4)
        assert_equal(memory.get(out), (x if route == "registers" else x @ x[0])[: len(r)].sum())


def test_a_skipped_loop_leaves_nothing_that_later_code_needs(device):
    """The loop computes `stop - start` for its own test, but only if it runs."""

    @eft.jit
    def kernel(out, start, stop):
        for _ in range(start, stop, 16):
            tl.store(out + 1, 1)
        if tl.load(out + 1) == 0:
            tl.store(out, (stop - start).to(tl.int64))

    out = device.put(np.zeros(2, np.int64))
    kernel[(1,)](out, 40, 7)
    assert device.get(out).tolist() == [-33, 0]

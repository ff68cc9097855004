"""Programs of different lengths, the last of which swap ids so that the longest start first."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, grid2, name

parametrize = pytest.mark.parametrize


@eft.jit
def count_trips(ones, out, counter, FORM: tl.constexpr):
    """Each program adds its count to its own place, so one that ran twice or never would show."""
    x, width = tl.program_id(0), tl.num_programs(0)
    tile, total = tl.load(ones + grid2(16, 16)), tl.zeros((16, 16), tl.float32)
    if FORM != "shrinking":
        for _ in range(0, 32 * (x + 1), 256):
            total = tl.dot(tile, tile, total)
    if FORM == "shrinking" or FORM == "balanced":
        for _ in range(x // 8, width // 8 + 1):
            total = tl.dot(tile, tile, total)
    if FORM == "waiting":
        total += tl.atomic_add(counter, 0)
    place = out + (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * width + x
    tl.store(place, tl.load(place) + tl.max(total))


def check(memory, grid, form):
    out, x = memory.put(np.zeros(grid[::-1])), np.arange(grid[0])
    ones, counter = memory.put(np.ones((16, 16)), tl.float16), memory.put(np.zeros(1))
    count_trips[grid](ones, out, counter, form, num_warps=1)
    growing, shrinking = x // 8 + 1, grid[0] // 8 + 1 - x // 8
    trips = {"shrinking": shrinking, "balanced": growing + shrinking}.get(form, growing)
    assert_equal(memory.get(out), 16 * trips)


def swaps_ids(launched):
    return "clz" in launched[-1].asm["ptx"]


@parametrize("form", ["growing", "shrinking"])
@parametrize("grid", [(1, 1, 1), (1, 300, 2), (5, 3, 2), (24, 7, 6), (33, 1, 19), (520, 2, 1)], ids=name)
def test_each_id_is_taken_once(memory, launched, grid, form):
    check(memory, grid, form)
    assert not memory.device.is_gpu or swaps_ids(launched)


@parametrize("form", ["balanced", "waiting"])
def test_ids_stay_where_no_program_is_longest_or_one_may_wait_for_another(memory, launched, form):
    check(memory, (20, 3, 1), form)
    assert not memory.device.is_gpu or not swaps_ids(launched)

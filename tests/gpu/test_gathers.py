"""Accesses whose addresses are quotients and remainders, and whose lanes a GPU chooses from a sample."""

import pytest

import eft
import eft.language as tl

from .harness import assert_equal, name

parametrize = pytest.mark.parametrize


@eft.jit
def swap_axes(
    x, y, SCATTERS: tl.constexpr, SIDE: tl.constexpr, DEPTH: tl.constexpr, M: tl.constexpr, N: tl.constexpr
):
    """Between (row, column, channel) and (column, channel, row)."""
    place = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    channel = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    inside = (place < SIDE * SIDE) & (channel < DEPTH)
    dense, far = place * DEPTH + channel, place % SIDE * DEPTH * SIDE + channel * SIDE + place // SIDE
    if SCATTERS:
        tl.store(y + far, tl.load(x + dense, inside), inside)
    else:
        tl.store(y + dense, tl.load(x + far, inside), inside)


def run_swap(memory, scatters, side, depth, tile, dtype=tl.float32):
    dense = memory.small((side, side, depth), 100)
    far = dense.transpose(1, 2, 0)
    source, expected = (dense, far) if scatters else (far, dense)
    y, grid = memory.empty(expected.shape, dtype), (eft.cdiv(side**2, tile[0]), eft.cdiv(depth, tile[1]))
    swap_axes[grid](memory.put(source, dtype), y, scatters, side, depth, *tile)
    assert_equal(memory.get(y), expected)


@parametrize("scatters", [False, True])
@parametrize("side, depth", [(56, 16), (37, 21), (130, 3)])
@parametrize("tile", [(256, 16), (16, 32), (1024, 1)], ids=name)
@parametrize("dtype", [tl.float32, tl.bfloat16], ids=name)
def test_three_axes_are_transposed(memory, scatters, side, depth, tile, dtype):
    run_swap(memory, scatters, side, depth, tile, dtype)


def test_lanes_that_meet_in_a_line_are_worth_a_conversion(memory, launched):
    """Places 56 apart are neighbours in memory, so lanes 8 apart touch 7 lines and not 32."""
    run_swap(memory, False, 56, 16, (256, 16))
    assert not memory.device.is_gpu or launched[-1].metadata.shared >= 256 * 4


@eft.jit
def sum_runs(x, sums, PLACES: tl.constexpr, DEPTH: tl.constexpr, RUN: tl.constexpr, M: tl.constexpr):
    """Sums runs of x's transpose, as a group norm does when its channels come last."""
    run, step = tl.program_id(0) * M + tl.arange(0, M), tl.arange(0, 128)[None, :]
    at = run[:, None] * RUN + step
    values = tl.load(x + at % PLACES * DEPTH + at // PLACES, step < RUN, other=0)
    tl.store(sums + run, tl.sum(values, 1))


@parametrize("places, run", [(49, 128), (127, 127), (200, 100)])
@parametrize("rows, warps", [(8, 2), (32, 2), (16, 8)])
def test_runs_of_a_transpose_are_summed(memory, places, run, rows, warps):
    count, depth = 32, 96
    x, sums = memory.small((places, depth)), memory.empty(count)
    sum_runs[(count // rows,)](memory.put(x), sums, places, depth, run, rows, num_warps=warps)
    assert_equal(memory.get(sums), x.T.ravel()[: count * run].reshape(count, run).sum(1))

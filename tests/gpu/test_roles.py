"""Kernels in which Hopper gives a warp of its own the filling of rings."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, grid2, hopper_uses

parametrize = pytest.mark.parametrize
ROWS, COLUMNS, STEP = map(tl.constexpr, (128, 256, 64))


def has_producer(memory, launched):
    return hopper_uses("setmaxnreg", memory, launched)


@eft.jit
def multiply(a, b, depth, start, stop):
    a = tl.make_tensor_descriptor(a, [ROWS, depth], [depth, 1], [ROWS, STEP])
    b = tl.make_tensor_descriptor(b, [depth, COLUMNS], [COLUMNS, 1], [STEP, COLUMNS])
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in tl.range(start, stop, STEP, warp_specialize=True):
        total = tl.dot(a.load([0, k]), b.load([k, 0]), total)
    return total


def launch(kernel, memory, depth, *arguments, **options):
    """Gives the result, and the product over any stretch of the inner axis."""
    a, b = memory.small((128, depth)), memory.small((depth, 256))
    c = memory.empty((128, 256))
    inputs = memory.put(a, tl.float16), memory.put(b, tl.float16)
    kernel[(1,)](*inputs, c, depth, *arguments, **{"num_warps": 8, **options})
    return memory.get(c), lambda start, stop: a[:, start:stop] @ b[start:stop]


@eft.jit
def in_two_loops(a, b, c, depth, middle):
    total = multiply(a, b, depth, 0, middle).to(tl.bfloat16)
    tl.store(c + grid2(ROWS, COLUMNS), multiply(a, b, depth, middle, depth) * 2 + total)


@parametrize("stages", [2, 4])
@parametrize("middle, depth", [(0, 64), (64, 64), (64, 640)])
def test_rings_are_filled_for_any_number_of_trips(memory, launched, stages, middle, depth):
    c, product = launch(in_two_loops, memory, depth, middle, num_stages=stages)
    assert_equal(c, product(0, middle) + 2 * product(middle, depth))
    assert has_producer(memory, launched) is not False


@parametrize("options", [{"maxnreg": 200}, {"num_warps": 16}], ids=str)
def test_there_is_no_producer_without_registers_for_it(memory, launched, options):
    c, product = launch(in_two_loops, memory, 256, 0, **options)
    assert_equal(c, 2 * product(0, 256))
    assert not has_producer(memory, launched)


@eft.jit
def while_results_ask(a, b, c, depth, limit):
    """Adds up the largest element until that reaches the limit, and multiplies once more if it just does."""
    total = 0.0
    while total < limit:
        total += tl.max(multiply(a, b, depth, 0, depth))
    tl.store(c + grid2(ROWS, COLUMNS), total)
    if total < limit + 100:
        tl.store(c + grid2(ROWS, COLUMNS), multiply(a, b, depth, 0, STEP))


@parametrize("limit", [0, 1, 300, 700])
def test_the_producer_is_told_conditions_that_depend_on_results(memory, launched, limit):
    c, product = launch(while_results_ask, memory, 512, limit)
    peak = product(0, 512).max()
    total = -(-limit // peak) * peak
    assert_equal(c, product(0, 64) if total < limit + 100 else total)
    assert hopper_uses("bar.red", memory, launched) is not False


@eft.jit
def to_a_bound_in_memory(a, b, c, depth, bounds, other, HOW: tl.constexpr):
    stop = tl.max(tl.load(bounds + tl.arange(0, 1024))) if HOW == "reduced" else tl.load(bounds)
    tl.store(bounds if HOW == "overwritten" else other, 0)
    tl.store(c + grid2(ROWS, COLUMNS), multiply(a, b, depth, 0, stop))


@parametrize("how", ["loaded", "reduced", "overwritten", "aliased"])
def test_the_producer_loads_a_bound_only_if_it_must_find_the_same(memory, launched, how):
    bounds = memory.put(np.full(1024, 192), tl.int32)
    other = bounds if how == "aliased" else memory.empty(1, tl.int32)
    c, product = launch(to_a_bound_in_memory, memory, 512, bounds, other, how)
    assert_equal(c, product(0, 192))
    if how != "aliased":  # Then a variant runs in the place of this kernel.
        assert has_producer(memory, launched) in (None, how == "loaded")

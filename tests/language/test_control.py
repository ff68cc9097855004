"""Branches, loops, calls and names."""

import collections
import math

import numpy as np
import pytest
from numpy import float32, int32, int64

import eft
import eft.language as tl

from .harness import check, random

parametrize = pytest.mark.parametrize


def test_an_untaken_constexpr_arm_is_never_looked_at(device):
    code = """
        if bias is not None:
            x += tl.load(bias) + undefined
            with nothing as either:
                x = {1: 2}
        x if bias is None or bias.missing else undefined
    """
    check(device, code, int32(3), x=3, bias=None)


@parametrize("n, expected", [(0, 30), (2, 21), (7, 12)])
def test_branches_merge_what_both_arms_define(device, n, expected):
    code = """
        b = 0
        if n > 5:
            a, b = 10, 2
        elif n:
            a = 20
            b += 1
        else:
            a = 30
        a + b
    """
    check(device, code, int32(expected), n=n)


@parametrize("n", [0, 5])
def test_a_run_time_conditional_runs_one_arm(device, n):
    x = int32([4, 9])
    check(device, "tl.load(x_ptr + 1) if n else tl.load(x_ptr + n - 5 * n * n)", x[int(n > 0)], x=x, n=n)


def test_logical_operators_combine_tiles(device):
    a, b = random(16, bool), random(16, bool, 1)
    check(device, "a and not b or (b and False) or (True and b and not a)", a ^ b, a=a, b=b)


@parametrize("bounds", ["n", "2, n", "n, 2", "1, n, 3", "n, -1, -2", "0, 4"])
def test_ranges(device, bounds):
    code = f"total = 0\nfor i in range({bounds}):\n    total = total * 3 + i\ntotal"
    expected = 0
    for i in eval(f"range({bounds})", {"n": 9}):
        expected = expected * 3 + i
    check(device, code, int32(expected), n=9)


def test_the_index_has_the_type_of_the_bounds(device):
    code = "last = n\nfor i in tl.range(n - 2, n, num_stages=2, flatten=True):\n    last = i\nlast"
    check(device, code, int64(2**40 - 1), n=2**40)


def test_static_range_gives_constexprs(device):
    code = "total = 0\nfor i in tl.static_range(1, 4):\n    total += tl.sum(tl.arange(0, 1 << i))\ntotal"
    check(device, code, int32(1 + 6 + 28))


def test_nested_loops_carry_tuples_and_pointers(device):
    code = """
        state, p, untouched = (0.0, tl.zeros([4], tl.float32)), x_ptr + tl.arange(0, 4), 2.0
        for i in range(n):
            for j in range(i):
                if j % 2 == 0:
                    state = (state[0] + 1, state[1] + tl.load(p))
                untouched = untouched
            p += 4
        state[1] * untouched + state[0]
    """
    x = np.arange(16, dtype=float32).reshape(4, 4)
    check(device, code, 2 * (x[1] + x[2] + 2 * x[3]) + 4, x=x, n=4)


def test_unpacking_drops_what_is_left_over(device):
    check(device, "a, b = n, n + 1, n + 2\na * b", int32(12), n=3)


def test_while(device):
    code = """
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        steps
    """
    check(device, code, int32(111), n=27)


def test_a_constexpr_argument_that_a_loop_assigns_is_carried(device):
    check(device, "for _ in range(3):\n    n *= 2\nn", int32(8), n=1)


def test_a_constexpr_that_a_loop_never_really_assigns_stays_one(device):
    code = """
        size: tl.constexpr = 4
        total = 0
        for _ in range(3):
            if size > 8:
                size = 8
            total += tl.sum(tl.arange(0, size))
        total
    """
    check(device, code, int32(18))


def test_a_change_to_one_constexpr_can_expose_another(device):
    code = """
        while a < 4:
            if a > 1:
                b += 10
            a += 1
        b
    """
    check(device, code, int32(21), a=1, b=1)


@eft.jit
def leave_early(out, n):
    row = tl.program_id(0)
    if row >= n:
        return
    tl.store(out + row, 1)
    if row % 2:
        if row > 2:
            return
        tl.store(out + row, 2)
    for limit in tl.static_range(2):
        if row == limit:
            return
        tl.store(out + row, tl.load(out + row) + 10)


def test_early_returns_from_a_kernel(device):
    out = device.put(np.zeros(6, int32))
    leave_early[(6,)](out, 5)
    assert device.get(out).tolist() == [1, 12, 21, 1, 21, 0]


@eft.jit
def classify(x):
    if x < 0:
        if x < -10:
            return -2, x * 0.5
        scale = 2.0
    else:
        if x == 0:
            return 0, 0.0
        else:
            scale = 3.0
    return 1, x * scale


@parametrize("x, expected", [(-20, -12), (-3, -5), (0, 0), (4, 13)])
def test_early_returns_from_a_helper(device, x, expected):
    check(device, "kind, y = classify(x)\nkind + y", float32(expected), scope={"classify": classify}, x=x)


@eft.jit
def without_else(x):
    if x < 0:
        return -1
    elif x >= 0:
        return x


@parametrize("x", [-5, 5])
def test_a_helper_may_have_no_return_on_a_path_never_taken(device, x):
    check(device, "without_else(x)", int32(max(x, -1)), scope=globals(), x=x)


SHIFT = tl.constexpr(100)
MODE = tl.constexpr("double")
PLAIN = 7
Pair = collections.namedtuple("Pair", "first second")
exponential = tl.exp2


@eft.jit
def power(x, n: tl.constexpr):
    if n == 0:
        return 1
    else:
        return x * power(x, n - 1)


@eft.jit
def affine(x, scale=2, *rest, shift=SHIFT):
    return x * scale + shift + len(rest)


@eft.jit
def twice(function: tl.constexpr, x):
    return function(function(x))


@eft.constexpr_function
def block_for(n):
    return 1 << math.ceil(math.log2(n))


@parametrize(
    "code, expected",
    [
        ("power(x, 4)", int32(81)),
        ("affine(x)", int32(106)),
        ("affine(shift=0, x=x, scale=5)", int32(15)),
        ("affine(*(x, 3), 0, 0)", int32(111)),
        ("twice(affine, x)", int32(312)),
        ("twice(exponential, 1.0)", float32(4)),
        ("x * PLAIN + SHIFT if MODE == 'double' else undefined", int32(121)),
        ("tl.sum(tl.arange(0, block_for(5)))", int32(28)),
        ("tl.sum(tl.arange(0, triton.next_power_of_2(triton.cdiv(9, 2))))", int32(28)),
        ("tl.sum(tl.arange(0, min(4, 8)))", int32(6)),
        ("(y := x + 1) * y", int32(16)),
        ("x * math.pi", float32(3) * float32(math.pi)),
        ("Pair(second=x, first=10).first - Pair(0, x).second", int32(7)),
        ("pair.first - pair.second", int32(6)),
    ],
)
def test_calls_and_globals(device, code, expected):
    check(device, code, expected, scope=globals(), x=3, pair=Pair(9, 3))


def test_static_print(cpu, capfd):
    check(cpu, "tl.static_print('tile', x, 2 + 2, x.dtype)\n0", int32(0), x=random((2, 4)))
    assert capfd.readouterr().out == "tile fp32[2, 4] 4 fp32\n"

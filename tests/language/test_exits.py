"""`break`, `continue` and `return` in loops, against Python running the same text."""

import random
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

from .harness import check, define


def random_block(rng, depth, in_loop):
    """Statements that mix the integers `a` and `b`, and leave by any route."""
    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["mix", "local", *["if", "if", "for", "static", "while"] * (depth > 0)])
        test = f"(a + {rng.randint(0, 3)}) % {rng.randint(2, 4)} == 0"
        inner = (
            textwrap.indent(random_block(rng, depth - 1, in_loop or kind != "if"), "    ") if depth else ""
        )
        if kind == "mix":
            lines += [f"a, b = (a * 5 + b + {rng.randint(1, 9)}) % 1009, a"]
        elif kind == "local":
            lines += [
                f"t{depth} = a * 3",
                f"if {test}:",
                f"    {random_exit(rng, in_loop)}",
                f"b = t{depth} % 97",
            ]
        elif kind == "if":
            lines += [f"if {test}:", inner, "    " + random_exit(rng, in_loop)]
            lines += rng.choice([[], ["else:", "    b += 1"], ["else:", "    " + random_exit(rng, in_loop)]])
        elif kind == "while":
            lines += [f"w{depth} = 0", f"while w{depth} < b % 4:", f"    w{depth} += 1", inner]
        else:
            bounds = rng.choice(["b % 5", "6, b % 4, -2"]) if kind == "for" else "3"
            lines += [f"for i{depth} in tl.{'static_' * (kind == 'static')}range({bounds}):"]
            lines += [f"    a += i{depth}", inner]
    return "\n".join(lines)


def random_exit(rng, in_loop):
    return rng.choice(["pass", "return b + 1, a", *["break", "continue"] * 2 * in_loop])


@pytest.mark.parametrize("seed", range(4))
def test_random_nests_agree_with_python(device, seed):
    rng = random.Random(seed)
    for _ in range(12):
        function = (
            f"def mix(a, b):\n{textwrap.indent(random_block(rng, 3, False), '    ')}\n    return a, b\n"
        )
        python = define(function, tl=SimpleNamespace(range=range, static_range=range))["mix"]
        kernel = """
            @eft.jit
            def kernel(out):
                i = tl.program_id(0)
                tl.store(out + 2 * i + tl.arange(0, 2), tl.join(*mix(i, i * 7 + 3)))
        """
        out = device.put(np.zeros((24, 2), np.int32))
        define(f"@eft.jit\n{function}{textwrap.dedent(kernel)}")["kernel"][(24,)](out, num_warps=1)
        assert device.get(out).tolist() == [list(python(i, i * 7 + 3)) for i in range(24)], function


def test_a_search_carries_tiles_and_stops_loading(device):
    code = """
        total = tl.zeros([4], tl.float32)
        for i in range(1000000):
            row = tl.load(x_ptr + 4 * i + tl.arange(0, 4))
            if tl.min(row) == 4:
                continue
            row = row.to(tl.float32)
            total += row
            if tl.max(row) == 15:
                break
        total
    """
    x = np.arange(16, dtype=np.int32).reshape(4, 4)
    check(device, code, np.float32(x[0] + x[2] + x[3]), x=x)


def test_a_while_that_is_left_does_not_test_again(device):
    code = """
        i = 0
        while tl.load(x_ptr + i) >= 0:
            i += 1
            if i == 4:
                i += 1 << 28
                break
        i
    """
    check(device, code, np.int32(4 + 2**28), x=np.arange(4, dtype=np.int32))


def test_a_constexpr_break_ends_the_unrolling(device):
    code = """
        for size in (2, 4, 8, None):
            if size < 4:
                continue
            if size > 4:
                break
        tl.arange(0, size)
    """
    check(device, code, np.arange(8, dtype=np.int32))


def test_a_chained_comparison_evaluates_its_middle_once(device):
    code = "tl.where(0 <= tl.atomic_add(x_ptr + tl.arange(0, 4), 1) < n != 9, tl.load(x_ptr + 3), 0)"
    check(device, code, np.int32([0, 4, 4, 0]), x=np.int32([-1, 0, 2, 3]), n=3)
    check(device, "tl.to_tensor(2 < 1 < undefined or 1 < 2 not in (3,) != ())", np.bool_(True))

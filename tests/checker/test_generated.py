"""Random index arithmetic. NumPy says which element goes wrong first, if any, and the checker must agree.

EFT_TEST_SEEDS sets how many kernels are tried.
"""

import os
import random

import numpy as np
import pytest
from language.harness import define

from eft.runtime.errors import KernelFault

pytestmark = pytest.mark.usefixtures("checked")

FORMS = ["({} + {})", "({} + {})", "({} - {})", "({} * {})", "div({}, {})", "rem({}, {})"]
FORMS += ["tl.minimum({}, {})", "tl.maximum({}, {})", "tl.where(rows < 2, {}, {})"]
LEAVES = ["rows", "columns", "columns", "program", "step", "moved", "a", "b"]
SOURCE = """
@eft.jit
def div(x, y):
    return x // (2 * y + 1)

@eft.jit
def rem(x, y):
    return x % (2 * y + 1)

@eft.jit(do_not_specialize=["a", "b"])
def kernel(x, a, b, ROWS: tl.constexpr):
    rows, columns, program = tl.arange(0, ROWS)[:, None], tl.arange(0, 6)[None, :], tl.program_id(0)
    moved = columns
    for step in range(3):
        offsets = tl.broadcast_to({}, ROWS, 6)
        tl.store(x + offsets, 1, columns != b)
        moved += a
"""


def expression(rng, depth):
    if depth == 0:
        return rng.choice(LEAVES)
    return rng.choice(FORMS).format(expression(rng, depth - 1), expression(rng, rng.randrange(depth)))


def evaluate(code, dtype, height, a, b):
    """Indexed by program, step, row and column."""
    program, step, rows, columns = np.indices((3, 3, height, 6), dtype)
    a, b = np.full_like(rows, a), np.full_like(rows, b)

    def rem(x, y):
        return np.fmod(x, 2 * y + 1)

    names = {"tl": np, "rem": rem, "div": lambda x, y: (x - rem(x, y)) // (2 * y + 1), "a": a, "b": b}
    names |= {"program": program, "step": step, "rows": rows, "columns": columns}
    return eval(code, {**names, "moved": columns + step * a})


def test_the_first_wrong_element_is_found(device):
    outcomes = set()
    for seed in range(int(os.environ.get("EFT_TEST_SEEDS", 25))):
        rng = random.Random(seed)
        code = expression(rng, rng.randint(1, 3))
        height = rng.choice([4, 96 if device.is_gpu else 1536])  # The tall ones are checked in bands.
        kernel = define(SOURCE.format(code))["kernel"]
        for a, b in (2, 7), (5, 3), (-3, 5), ((1 << 30) + 1, 4):
            narrow, wide = evaluate(code, np.int32, height, a, b), evaluate(code, np.int64, height, a, b)
            size = int(np.clip(int(narrow.max()) + rng.randrange(2), 1, 5000))
            is_live = np.arange(6) != b
            wrong = np.argwhere(((narrow != wide) | (narrow < 0) | (narrow >= size)) & is_live)
            x = device.put(np.zeros(size, np.int8))
            if not len(wrong):
                kernel[(3,)](x, a, b, height)
                assert set(device.get(x).nonzero()[0]) == set(narrow[..., is_live].flat), (code, a, b)
                outcomes.add("right")
                continue
            program, _, row, column = first = tuple(wrong[0])
            with pytest.raises(KernelFault) as caught:
                kernel[(3,)](x, a, b, height)
            place = f"program ({program}, 0, 0) at index [{row}, {column}] writes offset {narrow[first]}"
            assert place in str(caught.value), (code, a, b)
            assert ("wrapped" in str(caught.value)) == (narrow[first] != wide[first])
            outcomes.add("wrapped" if narrow[first] != wide[first] else "outside")
    assert outcomes == {"right", "wrapped", "outside"}

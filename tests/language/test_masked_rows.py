"""Rows in tiles that are wider than they are. The CPU trims such tiles if the length is a constant."""

import textwrap

import numpy as np
import pytest

import eft
from eft.runtime.errors import KernelFault

from .harness import define, random

ROWS = 4
KERNEL = """
@eft.jit
def kernel(source, out, n{annotation}, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)[None, :]
    index = (2 * tl.program_id(0) + tl.arange(0, 2))[:, None] * n + column
    inside = column < n
    x = tl.load(source + index, inside, 0.0)
    low = tl.load(source + index, inside, -float("inf"))
{body}
    tl.store(out + index, y, inside)
"""


def total(x):
    return x.sum(1, keepdims=True)


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / total(weights)


# The lines that compute y, and the same in NumPy, given the row and how many columns pad it.
CASES = {
    "layer norm": (
        """
        centred = tl.where(inside, x - tl.sum(x, 1)[:, None] / n, 0.0)
        y = centred * tl.rsqrt(tl.sum(centred * centred, 1) / n)[:, None]
        """,
        lambda x, _: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True),
    ),
    "rms norm": ("y = x * tl.rsqrt(tl.sum(x * x, 1))[:, None]", lambda x, _: x / np.sqrt(total(x * x))),
    "softmax": (
        "weights = tl.exp(low - tl.max(low, 1)[:, None]); y = weights / tl.sum(weights, 1)[:, None]",
        lambda x, _: softmax(x),
    ),
    "padding that adds": ("y = tl.sum(x + 0.1, 1)[:, None]", lambda x, pad: total(x + 0.1) + 0.1 * pad),
    "padding through exp": ("y = tl.sum(tl.exp(x), 1)[:, None]", lambda x, pad: total(np.exp(x)) + pad),
    "padding of NaN": ("y = tl.sum(x / x, 1)[:, None]", lambda x, _: np.nan),
    "padding of the wrong infinity": ("y = tl.sum(tl.exp(low * -1.0), 1)[:, None]", lambda x, _: np.inf),
    "padding that is the maximum": ("y = tl.max(-tl.abs(x), 1)[:, None]", lambda x, _: 0),
    "padding that takes the sign from zero": (
        "y = 1 / tl.sum(tl.where(inside, tl.abs(x) * -0.0, 0.0), 1)[:, None]",
        lambda x, _: np.inf,
    ),
    "padding that differs by column": (
        "y = tl.max(x * 0 + column, 1)[:, None]",
        lambda x, pad: x.shape[1] + pad - 1,
    ),
    "one number along the row": (
        "y = tl.sum(tl.where(inside, tl.max(low, 1)[:, None], 0.0), 1)[:, None]",
        lambda x, _: x.max(1, keepdims=True) * x.shape[1],
    ),
    "a narrower mask": (
        "y = tl.sum(tl.where(column < 260, x, 0.0), 1)[:, None]",
        lambda x, _: total(x[:, :260]),
    ),
    "a wider mask": ("y = tl.sum((column < n + 1).to(tl.float32), 1)[:, None]", lambda x, _: x.shape[1] + 1),
    "integers": ("y = tl.sum(tl.where(inside, column, 0), 1)[:, None]", lambda x, _: sum(range(x.shape[1]))),
    "a load without the mask": (
        "y = tl.sum(tl.load(source + column), 1)[:, None]",
        lambda x, pad: x.ravel()[: x.shape[1] + pad].sum(),
    ),
    "a scan": (
        "y = tl.cumsum(x + 1, 1, reverse=True)",
        lambda x, pad: (x + 1)[:, ::-1].cumsum(1)[:, ::-1] + pad,
    ),
    "a loop": (
        """
        y = x
        for _ in range(tl.num_programs(0)):
            y = y * x + 1
        """,
        lambda x, _: (x * x + 1) * x + 1,
    ),
    "a sum of what a loop carried": (
        """
        y = x
        for _ in range(tl.num_programs(0)):
            y += 1
        y = tl.sum(y, 1)[:, None]
        """,
        lambda x, pad: total(x + 2) + 2 * pad,
    ),
}


def run(body, x, block, annotation):
    lines = textwrap.indent(textwrap.dedent(body), "    ")
    kernel = define(KERNEL.format(annotation=annotation, body=lines))["kernel"]
    out = np.empty_like(x)
    kernel[(ROWS // 2,)](x, out, x.shape[1], block)
    return out


@pytest.mark.parametrize("length", [300, 768, 1023, 5000])
@pytest.mark.parametrize("name", CASES)
def test_a_constant_length_changes_no_bit(name, length):
    body, reference = CASES[name]
    x, block = random((ROWS, length)), eft.next_power_of_2(length)
    actual = run(body, x, block, annotation=": tl.constexpr")
    expected = np.broadcast_to(reference(x.astype(np.float64), block - length), x.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4 if "softmax" not in name else 0)
    np.testing.assert_array_equal(actual, run(body, x, block, annotation=""))


def test_a_row_that_leaves_its_array_faults_at_its_first_stray_element():
    kernel = define(KERNEL.format(annotation=": tl.constexpr", body="    y = x"))["kernel"]
    with pytest.raises(KernelFault, match="1199"):
        kernel[(2,)](np.zeros(1199, np.float32), np.zeros(1200, np.float32), 300, 512)

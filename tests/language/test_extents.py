"""Extents that are not powers of two, and indexing. The CPU runs such tiles as they are; a GPU pads them."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import check, error_of, random

X = random((5, 12))
N = random((3, 7), np.int32)
NANS = np.float32([[np.nan] * 3, [np.nan, -2, -1]])


@eft.jit
def compose(a, b, c, d):
    return a * c, b * c + d


@eft.jit
def conjoin(a, b):
    return a & b


def recurrence(factors, terms):
    totals = [terms[0]]
    for factor, term in zip(factors[1:], terms[1:]):
        totals.append(totals[-1] * factor + term)
    return np.array(totals)


CASES = {
    "tl.sum(x, 0)": X.sum(0),
    "tl.sum(x + 1)": (X + 1).sum(),
    "tl.max(-tl.abs(x), 1)": (-abs(X)).max(1),
    "tl.min(tl.abs(x), 0)": abs(X).min(0),
    "tl.max(nans, 1)": np.float32([np.nan, -1]),
    "tl.max(n | -(1 << 31), 1) + tl.min(n & 0xFFFFFF, 1)": (N | -(1 << 31)).max(1) + (N & 0xFFFFFF).min(1),
    "tl.min(n.to(tl.uint32), 0)": N.astype(np.uint32).min(0),
    "tl.xor_sum(n + 1, 1)": np.bitwise_xor.reduce(N + 1, 1),
    "tl.reduce(n | 6, 1, conjoin)": np.bitwise_and.reduce(N | 6, 1),
    "tl.argmax(-tl.abs(x), 1)": (-abs(X)).argmax(1).astype(np.int32),
    "tl.softmax(x, 1)": np.exp(X) / np.exp(X).sum(1, keepdims=True),
    "tl.cumsum(x + 1, 1)": (X + 1).cumsum(1),
    "tl.cumprod(x, 0, reverse=True)": X[::-1].cumprod(0)[::-1],
    "tl.associative_scan((x, x + 1), 0, compose, True)[1]": recurrence(X[::-1], X[::-1] + 1)[::-1],
    "tl.reshape(x, (4, 3, 5))": X.reshape(4, 3, 5),
    "tl.reshape(x, (5, 3, 4))": X.reshape(5, 3, 4),
    "tl.reshape(x, (5, 4, 3))": X.reshape(5, 4, 3),
    "tl.ravel(x.T)": X.T.ravel(),
    "tl.cat(x, -x)": np.concatenate([X, -X]),
    "tl.interleave(x, -x)": np.stack([X, -X], -1).reshape(5, 24),
    "tl.flip(x, 0)": X[::-1],
    "tl.sort(x, 1)": np.sort(X, 1),
    "tl.topk(n, 3)": np.sort(N)[:, :-4:-1],
    "tl.gather(n, n, 1)": np.take_along_axis(N, N % 7, 1),
    "tl.histogram(tl.arange(0, 700) % 30, 30)": np.bincount(np.arange(700) % 30).astype(np.int32),
    "tl.dot(x, x.T, input_precision='ieee')": X @ X.T,
    "tl.dot(1 / x, x.T + 1, input_precision='ieee')": (1 / X) @ (X.T + 1),
    "p = tl.make_block_ptr(x_ptr, (5, 12), (12, 1), (3, 2), (3, 5), (1, 0))\n"
    "tl.load(p, boundary_check=(0,))": np.pad(X[3:, 2:7], ((0, 1), (0, 0))),
}
INDICES = ["3", "-1, 4", "1:4", ":, 8:24", "::2, ::-5", "None, 2, 3:, None", ":, -3"]
CASES |= {f"x[{index}]": eval(f"X[{index}]") for index in INDICES}
CASES |= {
    "x[tl.program_id(0) - 2, tl.program_id(0) + 7]": X[-2, 7],
    "(x > 0)[1:3]": (X > 0)[1:3],
    "tl.load((x_ptr + tl.arange(0, 32))[8:24])": X.ravel()[8:24],
}


@pytest.mark.parametrize("code", CASES)
def test_agrees_with_numpy(device, code):
    inputs = {"x": X, "n": N, "nans": NANS}
    tolerance = 1e-4 if CASES[code].dtype == np.float32 else 0
    check(device, code, CASES[code], tolerance, tolerance, {"compose": compose, "conjoin": conjoin}, **inputs)


@eft.jit
def matmul(a, b, c, visits, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, columns, depths = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
    a += rows * k + depths[None, :]
    b += depths[:, None] * N + columns
    total = tl.zeros([M, N], tl.float32)
    for _ in range(0, k, K):
        total += tl.dot(tl.load(a), tl.load(b))
        a += K
        b += K * N
    tl.store(c + rows * N + columns, total)
    tl.atomic_add(visits + columns + 0 * rows, 1)


def test_a_pipelined_matmul_touches_only_its_own_elements(device):
    a, b = random((48, 96), np.float16), random((96, 40), np.float16, seed=1)
    c, visits = device.put(np.full((64, 40), 7, np.float32)), device.put(np.zeros(64, np.int32))
    kernel = matmul[(1,)](device.put(a), device.put(b), c, visits, 96, 48, 40, 24)
    np.testing.assert_allclose(device.get(c)[:48], a.astype(float) @ b.astype(float), atol=1e-3)
    assert (device.get(c)[48:] == 7).all()
    assert device.get(visits).tolist() == [48] * 40 + [0] * 24
    if device.is_gpu and ".target sm_8" in kernel.asm["ptx"]:
        assert "cp.async" in kernel.asm["ptx"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x[5]", "index 5 is outside an extent of 5"),
        ("x[3:3]", "this slice takes nothing"),
        ("x[tl.program_id(0) :]", "must be constexprs"),
        ("x[x > 0]", "not with a run-time int1[5, 12]"),
        ("x[1.0]", "not with the constexpr 1.0"),
        ("x[1, 2, 3]", "too many indices"),
        ("x_ptr[0]", "tl.load(pointer + offset)"),
        ("tl.zeros((1025, 1000), tl.int8)", "rounded up to a power of two"),
    ],
)
def test_refusals(cpu, code, message):
    assert message in error_of(cpu, code, x=X)

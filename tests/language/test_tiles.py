"""Shapes, reductions, scans, sorting and products."""

import numpy as np
import pytest
from numpy import float16, float32, float64, int8, int32, uint8, uint32

import eft
import eft.language as tl

from .harness import check, random

parametrize = pytest.mark.parametrize

X = (random((4, 8), int32) % 50).astype(int32)
Y = (random((4, 8), int32, 1) % 8).astype(int32)

CASES = {
    "tl.arange(3, 11)": np.arange(3, 11),
    "tl.full((2, 4), n, tl.int32) + tl.zeros_like(n)": np.full((2, 4), 5),
    "x[:, None, :] + y[None]": X[:, None, :] + Y[None],
    "x + tl.arange(0, 8)": X + np.arange(8),
    "tl.expand_dims(x, (0, -1))": X[None, :, :, None],
    "tl.squeeze(tl.unsqueeze(x, 1), 1)": X,
    "tl.broadcast_to(x[None], 2, 4, 8)": np.broadcast_to(X, (2, 4, 8)),
    "tl.broadcast(n, x)[0]": np.full((4, 8), 5),
    "x.reshape(2, 16)": X.reshape(2, 16),
    "tl.reshape(x, shape=[8, 4])": X.reshape(8, 4),
    "tl.view(x, (32,)) + x.ravel()": 2 * X.ravel(),
    "x.T + tl.trans(y)": X.T + Y.T,
    "x.reshape(2, 2, 8).permute(2, 0, 1)": X.reshape(2, 2, 8).transpose(2, 0, 1),
    "tl.trans(x.reshape(2, 2, 8))": X.reshape(2, 2, 8).transpose(0, 2, 1),
    "tl.join(x, y)": np.stack([X, Y], -1),
    "x.reshape(4, 4, 2).split()[1]": X[:, 1::2],
    "tl.interleave(x, y)": np.stack([X, Y], -1).reshape(4, 16),
    "tl.cat(x, y, can_reorder=True)": np.concatenate([X, Y]),
    "tl.cat(x, y, dim=1)": np.concatenate([X, Y], 1),
    "tl.flip(x)": X[:, ::-1],
    "tl.flip(x, 0)": X[::-1],
    "tl.gather(x, y, 1)": np.take_along_axis(X, Y, 1),
    "tl.sum(x)": X.sum(),
    "tl.sum(n)": 5,
    "x.sum(0)": X.sum(0),
    "tl.sum(x, axis=-1, keep_dims=True)": X.sum(1, keepdims=True),
    "tl.max(x, keep_dims=True)": X.max(keepdims=True),
    "tl.min(x, 1)": X.min(1),
    "tl.argmax(y, 1)": Y.argmax(1),
    "tl.argmin(y, 0, keep_dims=True)": Y.argmin(0)[None],
    "tl.argmax(y, None)": Y.argmax(),
    "tl.join(*tl.max(y, 1, return_indices=True))": np.stack([Y.max(1), Y.argmax(1)], -1),
    "tl.xor_sum(x, 1)": np.bitwise_xor.reduce(X, 1),
    "tl.reduce_or(x, 0)": np.bitwise_or.reduce(X, 0),
    "tl.cumsum(x)": X.cumsum(0),
    "tl.cumsum(x, 1, reverse=True)": X[:, ::-1].cumsum(1)[:, ::-1],
    "tl.cumprod(y, 1)": Y.cumprod(1),
    "tl.sort(x)": np.sort(X),
    "tl.sort(y, 0, descending=True)": np.sort(Y, 0)[::-1],
    "tl.topk(x, 2)": np.sort(X)[:, :-3:-1],
    "tl.bitonic_merge(tl.cat(tl.sort(x), tl.sort(y, descending=True), dim=1))": np.sort(np.hstack([X, Y])),
    "tl.histogram(y.ravel(), 4)": np.bincount(Y.ravel())[:4],
    "tl.histogram(y.ravel(), 2048, mask=x.ravel() > 20)": np.bincount(Y[X > 20], minlength=2048),
    "tl.cdiv(x, n)": -(-X // 5),
}


@parametrize("code", CASES)
def test_against_numpy(device, code):
    check(device, code, np.asarray(CASES[code], int32), x=X, y=Y, n=5)


def test_swizzle2d_walks_groups_of_rows_by_column(device):
    code = """
        i, j = tl.swizzle2d(tl.arange(0, 4)[:, None], tl.arange(0, 2)[None, :], 4, 2, 3)
        i * 10 + j
    """
    check(device, code, int32([[0, 10], [20, 1], [11, 21], [30, 31]]))


def test_small_integers_widen_before_they_are_summed(device):
    x = random(256, uint8)
    check(device, "tl.sum(x)", x.sum(dtype=uint32), x=x)
    check(device, "tl.sum(x > 9)", (x > 9).sum(dtype=uint32), x=x)


def test_nan_loses_reductions_and_sorts_last(device):
    x = float32([np.nan, 2, -np.inf, 7, np.nan, 7, 0, -1])
    check(device, "tl.max(x)", float32(7), x=x)
    check(device, "tl.argmax(x, 0)", int32(3), x=x)
    check(device, "tl.sort(x)", np.sort(x), x=x)


def test_an_extreme_of_nothing_but_nan_is_at_the_first_place(device):
    x = float32([[np.nan] * 3, [np.nan, -np.inf, -np.inf], [np.inf, np.nan, np.inf]])
    check(device, "tl.argmax(x, 1)", int32([0, 1, 0]), x=x)
    check(device, "tl.argmin(x, 1, keep_dims=True)", int32([[0], [1], [0]]), x=x)
    check(device, "tl.min(x, 1, return_indices=True)[0]", float32([np.nan, -np.inf, np.inf]), x=x)


@parametrize("dtype", [bool, np.int8, uint8, np.float16, float32, uint32, np.int64, np.float64])
@parametrize("shape, axis", [((256,), 0), ((3, 13, 2), 1), ((8, 1), 0), ((8, 1), 1)])
def test_sorting_any_bits(device, dtype, shape, axis):
    x = random(shape, dtype if dtype is bool else f"u{np.dtype(dtype).itemsize}").view(dtype)
    if x.dtype.kind == "f":
        x.flat[:5] = np.nan, -np.nan, np.inf, -np.inf, 0
    check(device, f"tl.sort(x, {axis})", np.sort(x, axis), x=x)
    check(device, f"tl.sort(x, {axis}, descending=True)", np.flip(np.sort(x, axis), axis), x=x)


@parametrize("count, bins", [(1, 1), (8, 512), (1024, 2), (700, 30), (4096, 2048)])
def test_a_histogram_counts_only_what_has_a_bin(device, count, bins):
    x = random(count, np.int64) % (bins + 2) - 1
    x[1::7] += 1 << 32
    expected = sum(np.bincount(x[(x >= i) & (x < bins + i)] - i, minlength=bins) for i in range(3))
    code = f"""
        counts = tl.zeros([{bins}], tl.int32)
        for i in range(n):
            counts += tl.histogram(x - i, {bins})
        counts
    """
    check(device, code, int32(expected), x=x, n=3)


@parametrize("arguments, axis", [("", 0), (", 1", 1)])
def test_softmax(device, arguments, axis):
    x = random((8, 8))
    check(device, f"tl.softmax(x{arguments})", np.exp(x) / np.exp(x).sum(axis, keepdims=True), 2e-6, x=x)


@eft.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@parametrize("reverse", [False, True])
def test_a_scan_of_pairs_keeps_its_order(device, reverse):
    a, b = random((2, 64), int32), random((2, 64), int32, 1)
    state, expected = np.zeros(2, int32), np.zeros_like(a)
    for t in range(64)[:: -1 if reverse else 1]:
        expected[:, t] = state = state * a[:, t] + b[:, t]
    check(
        device, f"tl.associative_scan((a, b), 1, compose, {reverse})[1]", expected, scope=globals(), a=a, b=b
    )


@eft.jit
def pool(count, mean, other_count, other_mean):
    total = count + other_count
    if total == 0:
        return total, mean
    return total, (mean * count + other_mean * other_count) / total


def test_a_reduction_of_mixed_types_with_a_branch(device):
    counts, x = Y % 3, random((4, 8))
    expected = np.average(x, 1, counts).astype(float32)
    check(device, "tl.reduce((n, x), 1, pool)[1]", expected, atol=1e-6, scope=globals(), n=counts, x=x)


@eft.jit
def collatz_step(n, odd_shift):
    if n % 2 == 0:
        return n // 2, 0
    return 3 * n + odd_shift, 1


def test_map_elementwise_branches_for_each_element(device):
    code = "value, odd = tl.map_elementwise(collatz_step, x, 1)\nvalue * 2 + odd"
    check(device, code, np.where(X % 2, 3 * X + 1, X // 2) * 2 + X % 2, scope=globals(), x=X)


A, B = X.repeat(4, 0).repeat(4, 1) % 5 - 2, random((32, 16), uint8) % 4


@parametrize(
    "code, operands, result",
    [
        ("tl.dot(a, b)", float16, float32),
        ("tl.dot(a, b, out_dtype=tl.float16)", float16, float16),
        ("tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16))", float32, float32),
        ("tl.dot(a.to(tl.float8e5), b.to(tl.float8e4nv))", float32, float32),
        ("tl.dot(a, b, tl.full((16, 16), 3, tl.float32)) - 3", float32, float32),
        ("tl.dot(a, b.T, trans_b=True)", float32, float32),
        ("tl.dot(a[None], b[None]).reshape(16, 16)", float32, float32),
        ("tl.dot(a, b)", int8, int32),
        ("tl.dot(a, b)", float64, float64),
    ],
)
def test_dot(device, code, operands, result):
    check(device, code, (A @ B).astype(result), a=A.astype(operands), b=B.astype(operands))


@parametrize("option", ["input_precision='ieee'", "allow_tf32=False", "False", "input_precision='tf32x3'"])
def test_dot_in_full_precision(device, option):
    a, b = random((16, 16)), random((16, 16), seed=1)
    check(device, f"tl.dot(a, b, {option})", float32(float64(a) @ b), atol=1e-5, a=a, b=b)


def test_dot_takes_a_short_inner_axis_and_the_accumulators_dtype(device):
    a, b = float16(A[:2, :4]), float16(B[:4, :2])
    check(device, "tl.dot(a, b, tl.full((2, 2), 1, tl.float16))", a @ b + 1, a=a, b=b)


def test_dot_scaled(device):
    packed, exponents = random((16, 32), uint8), 126 + random((16, 2), uint8, 1) % 3
    values = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    nibbles = np.stack([packed & 15, packed >> 4], -1).reshape(16, 64)
    a = np.concatenate([values, -values])[nibbles] * 2.0 ** (exponents.repeat(32, 1) - 127.0)
    b = np.vstack([B, B[::-1]]).astype(float16)
    check(device, "tl.dot_scaled(a, s, 'e2m1', b, None, 'fp16')", float32(a @ b), a=packed, s=exponents, b=b)


@eft.jit
def larger_or_nan(a, b):
    wins = a > b
    if (a + tl.zeros((1,), tl.int1)).dtype.is_floating():
        wins |= a != a
    return tl.where(wins, a, b)


def test_a_combiner_may_make_a_tile_for_its_dtype_alone(device):
    x = np.float32([1, 3, 2, np.nan])
    check(device, "tl.associative_scan(x, 0, f)", np.maximum.accumulate(x), scope={"f": larger_or_nan}, x=x)

"""Single dots in each format and shape, and dots that feed one another."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .formats import epsilon, rounded
from .harness import assert_equal, assert_within, grid2, grid3, name

parametrize = pytest.mark.parametrize

# The operands' dtype, the precision asked for, and the error allowed as a share of |a| @ |b|.
FORMATS = {
    "fp16": (tl.float16, None, 4e-6),
    "bf16": (tl.bfloat16, None, 4e-6),
    "tf32": (tl.float32, "tf32", 2e-3),
    "tf32x3": (tl.float32, "tf32x3", 4e-6),
    "ieee": (tl.float32, "ieee", 1e-6),
    "fp64": (tl.float64, None, 1e-14),
    "e5m2": (tl.float8e5, None, 2e-3),  # Tensor cores keep fewer bits of a sum of fp8 products.
    "e4m3": (tl.float8e4nv, None, 2e-3),
    "e4b15": (tl.float8e4b15, None, 4e-6),
    "int8": (tl.int8, None, 0),
}
COMMON = ["fp16", "bf16", "tf32", "ieee", "e5m2", "int8"]


def sum_type(dtype):
    return {"int8": tl.int32, "fp64": tl.float64}.get(str(dtype), tl.float32)


@eft.jit
def load_operand(pointer, M: tl.constexpr, N: tl.constexpr, ORDER: tl.constexpr):
    """Row-major for "n". Else column-major, read by its strides for "s" and through tl.trans for "t"."""
    if ORDER == "n":
        tile = tl.load(pointer + grid2(M, N))
    elif ORDER == "s":
        tile = tl.load(pointer + tl.arange(0, M)[:, None] + tl.arange(0, N)[None, :] * M)
    else:
        tile = tl.trans(tl.load(pointer + grid2(N, M)))
    return tile


@eft.jit
def dot(
    a, b, c, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    PRECISION: tl.constexpr, A_ORDER: tl.constexpr, B_ORDER: tl.constexpr,
):  # fmt: skip
    x, y, z = load_operand(a, M, K, A_ORDER), load_operand(b, K, N, B_ORDER), tl.load(c + grid2(M, N))
    tl.store(c + grid2(M, N), tl.dot(x, y, z, input_precision=PRECISION, out_dtype=z.dtype))


def check_dot(memory, format, shape, warps=4, orders="nn"):
    (m, n, k), (dtype, precision, tolerance) = shape, FORMATS[format]
    a, b, c = memory.random((m, k), dtype), memory.random((k, n), dtype), memory.small((m, n))
    operands = [memory.put(x if order == "n" else x.T, dtype) for x, order in zip((a, b), orders)]
    out = memory.put(c, sum_type(dtype))
    dot[(1,)](*operands, out, m, n, k, precision, *orders, num_warps=warps)
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert_within(memory.get(out), a @ b + c, tolerance * (abs(a) @ abs(b) + abs(c)))


@parametrize("format", FORMATS)
@parametrize(
    "shape", [(1, 1, 16), (2, 4, 32), (16, 8, 16), (16, 16, 32), (32, 64, 16), (64, 64, 64)], ids=name
)
def test_small_tiles(memory, format, shape):
    check_dot(memory, format, shape)


def test_tf32x3_keeps_infinities_and_nans(memory):
    a, b = memory.random((32, 32), tl.float32), abs(memory.random((32, 32), tl.float32))
    a[0, 0], a[1, 1], a[2, 2] = np.inf, -np.inf, np.nan
    out = memory.put(np.zeros((32, 32)), tl.float32)
    dot[(1,)](memory.put(a, tl.float32), memory.put(b, tl.float32), out, 32, 32, 32, "tf32x3", "n", "n")
    np.testing.assert_allclose(memory.get(out), a.astype(np.float64) @ b, atol=1e-4)


@parametrize("format", [*COMMON, "tf32x3"])
@parametrize(
    "shape, warps",
    [((128, 128, 32), 4), ((128, 256, 32), 8), ((256, 16, 32), 4), ((8, 128, 64), 4), ((16, 32, 256), 2)],
    ids=name,
)
def test_large_tiles(memory, format, shape, warps):
    check_dot(memory, format, shape, warps)


@parametrize("format", ["fp16", "tf32", "ieee"])
@parametrize("warps", [1, 2, 8, 16, 32])
def test_warp_counts(memory, format, warps):
    check_dot(memory, format, (64, 32, 32), warps)


@parametrize("format", COMMON)
@parametrize("orders", ["ns", "sn", "ss", "nt", "tn", "tt"])
def test_transposed_operands(memory, format, orders):
    check_dot(memory, format, (64, 32, 64), orders=orders)


def test_a_sum_in_fp16(memory):
    a, b, c = memory.small((64, 32)), memory.small((32, 32)), memory.small((64, 32))
    out = memory.put(c, tl.float16)
    dot[(1,)](memory.put(a, tl.float16), memory.put(b, tl.float16), out, 64, 32, 32, None, "n", "n")
    assert_equal(memory.get(out), a @ b + c)


@eft.jit
def batched_dot(a, b, c, B: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, P: tl.constexpr):
    x, y = tl.load(a + grid3(B, M, K)), tl.load(b + grid3(B, K, N))
    tl.store(c + grid3(B, M, N), tl.dot(x, y, input_precision=P))


@parametrize("format", ["fp16", "tf32", "ieee", "int8"])
@parametrize(
    "shape, warps",
    [((1, 32, 32, 32), 4), ((2, 64, 16, 32), 4), ((4, 64, 64, 64), 8), ((8, 16, 16, 32), 2)],
    ids=name,
)
def test_batches(memory, format, shape, warps):
    (batch, m, n, k), (dtype, precision, _) = shape, FORMATS[format]
    a, b = memory.small((batch, m, k)), memory.small((batch, k, n))
    out = memory.empty((batch, m, n), sum_type(dtype))
    batched_dot[(1,)](memory.put(a, dtype), memory.put(b, dtype), out, *shape, precision, num_warps=warps)
    assert_equal(memory.get(out), a @ b)


@eft.jit
def chain(a, b, c, out, N: tl.constexpr, FORM: tl.constexpr, P: tl.constexpr):
    x, y, z = tl.load(a + grid2(N, N)), tl.load(b + grid2(N, N)), tl.load(c + grid2(N, N))
    first = tl.dot(x, y, input_precision=P)
    product = first.to(x.dtype)
    if FORM == "left":
        result = tl.dot(product, z, input_precision=P)
    elif FORM == "right":
        result = tl.dot(z, product, input_precision=P)
    elif FORM == "transposed":
        result = tl.dot(tl.trans(product), z, input_precision=P)
    elif FORM == "everywhere":
        result = tl.dot(product, product, first, input_precision=P) + first
    else:
        result = (
            tl.dot(tl.trans(x), x, input_precision=P) + tl.dot(z, tl.trans(y), first, input_precision=P) + x
        )
    tl.store(out + grid2(N, N), result)


CHAINS = {
    "left": lambda x, y, z: x @ y @ z,
    "right": lambda x, y, z: z @ x @ y,
    "transposed": lambda x, y, z: (x @ y).T @ z,
    "everywhere": lambda x, y, z: x @ y @ x @ y + 2 * x @ y,
    "reused": lambda x, y, z: x.T @ x + z @ y.T + x @ y + x,
}


@parametrize("form", CHAINS)
@parametrize(
    "format, n, warps",
    [("fp16", 16, 4), ("fp16", 64, 4), ("bf16", 64, 8), ("tf32", 64, 4), ("ieee", 32, 4), ("int8", 64, 2)],
)
def test_chained_dots(memory, form, format, n, warps):
    dtype, precision, _ = FORMATS[format]
    operands, out = memory.small((3, n, n), 1), memory.empty((n, n))
    chain[(1,)](*(memory.put(x, dtype) for x in operands), out, n, form, precision, num_warps=warps)
    assert_equal(memory.get(out), CHAINS[form](*operands))


@eft.jit
def dot_with_neighbours(a, b, scales, out, sums, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    scale = tl.load(scales + tl.arange(0, K))
    x = (tl.load(a + grid2(M, K)) * scale[None, :]).to(tl.float16)
    y = tl.load(b + grid2(K, N)).to(tl.float16) + 1
    row, column = tl.arange(0, M), tl.arange(0, N)
    z = tl.where(row[:, None] >= column[None, :], tl.dot(x, y), 0.0) + tl.load(scales + column % K)[None, :]
    tl.store(sums + row, tl.sum(z, 1))
    tl.store(sums + M + column, tl.max(z, 0))
    tl.store(out + grid2(M, N), tl.cumsum(z, 1) + tl.cumsum(z, 0, reverse=True))
    tl.store(out + M * N + grid2(N, M), tl.trans(z))


@parametrize("shape, warps", [((16, 16, 16), 4), ((64, 32, 32), 4), ((128, 64, 16), 8)], ids=name)
def test_computed_operands_and_every_kind_of_epilogue(memory, shape, warps):
    m, n, k = shape
    a, b, scales = memory.small((m, k)), memory.small((k, n)), memory.small(k)
    out, sums = memory.empty((2, m, n)), memory.empty(m + n)
    arguments = memory.put(a, tl.bfloat16), memory.put(b, tl.int8), memory.put(scales), out, sums
    dot_with_neighbours[(1,)](*arguments, *shape, num_warps=warps)
    z = np.tril((a * scales) @ (b + 1)) + scales[np.arange(n) % k]
    assert_equal(memory.get(sums), np.concatenate([z.sum(1), z.max(0)]))
    assert_equal(memory.get(out), [z.cumsum(1) + z[::-1].cumsum(0)[::-1], z.T.reshape(m, n)])


@eft.jit
def attention(
    q, k, v, out, length, scale, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr, CAUSAL: tl.constexpr
):
    head = tl.program_id(1) * length * D
    rows, features = tl.program_id(0) * M + tl.arange(0, M), tl.arange(0, D)
    own = head + rows[:, None] * D + features[None, :]
    queries = tl.load(q + own, rows[:, None] < length, 0.0)
    peak, total = tl.full([M], -float("inf"), tl.float32), tl.zeros([M], tl.float32)
    result = tl.zeros([M, D], tl.float32)
    for start in range(0, tl.minimum((tl.program_id(0) + 1) * M, length) if CAUSAL else length, N):
        columns = start + tl.arange(0, N)
        others, present = head + columns[:, None] * D + features[None, :], columns[:, None] < length
        scores = tl.dot(queries, tl.trans(tl.load(k + others, present, 0.0))) * scale
        visible = rows[:, None] >= columns[None, :] if CAUSAL else columns[None, :] < length
        scores = tl.where(visible, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        result = tl.dot(weights.to(queries.dtype), tl.load(v + others, present, 0.0), result * decay[:, None])
        peak = new_peak
    tl.store(out + own, result / total[:, None], rows[:, None] < length)


@parametrize("causal", [False, True])
@parametrize(
    "dtype, length, tile, warps, stages",
    [
        (tl.float16, 256, (128, 64, 64), 4, 3),
        (tl.float16, 200, (128, 32, 128), 8, 2),
        (tl.float16, 77, (16, 16, 16), 4, 1),
        (tl.bfloat16, 150, (64, 64, 32), 4, 4),
        (tl.float32, 100, (32, 32, 32), 2, 2),
    ],
    ids=name,
)
def test_attention(memory, causal, dtype, length, tile, warps, stages):
    q, k, v = memory.random((3, 2, length, tile[2]), dtype)
    out, scale = memory.empty(q.shape, dtype), tile[2] ** -0.5
    arguments = *(memory.put(x, dtype) for x in (q, k, v)), out, length, scale, *tile, causal
    attention[(eft.cdiv(length, tile[0]), 2)](*arguments, num_warps=warps, num_stages=stages)
    weights = np.exp(q @ k.transpose(0, 2, 1) * scale) * (np.tri(length) if causal else 1)
    weights /= weights.sum(2, keepdims=True)
    assert_within(memory.get(out), weights @ v, max(2 * epsilon(dtype), 6e-3) * (weights @ abs(v)))


@eft.jit
def linear_attention(q, k, v, out, chunks, C: tl.constexpr, D: tl.constexpr):
    """The accumulator that the loop carries is also an operand, as the state of a chunked scan is."""
    state = tl.zeros([D, D], tl.float32)
    earlier = tl.arange(0, C)[:, None] >= tl.arange(0, C)[None, :]
    for chunk in range(chunks):
        offsets = chunk * C * D + grid2(C, D)
        queries, keys, values = tl.load(q + offsets), tl.load(k + offsets), tl.load(v + offsets)
        scores = tl.where(earlier, tl.dot(queries, tl.trans(keys)), 0.0).to(values.dtype)
        tl.store(out + offsets, tl.dot(scores, values, tl.dot(queries, state.to(values.dtype))))
        state = tl.dot(tl.trans(keys), values, state)


@parametrize("dtype", [tl.bfloat16, tl.float32], ids=name)
@parametrize("chunk, width, stages", [(16, 32, 1), (64, 64, 2), (32, 16, 3)])
def test_a_carried_state(memory, dtype, chunk, width, stages):
    q, k, v = rounded(memory.small((3, 4 * chunk, width), 1), dtype)
    out = memory.empty(q.shape)
    linear_attention[(1,)](
        *(memory.put(x, dtype) for x in (q, k, v)), out, 4, chunk, width, num_stages=stages
    )
    assert_equal(memory.get(out), np.tril(q @ k.T) @ v)


@eft.jit
def add_products(a, b, sums, steps, LIMIT: tl.constexpr):
    total = tl.load(sums + grid2(64, 64))
    for step in range(steps):
        x, y = tl.load(a + step * 4096 + grid2(64, 64)), tl.load(b + step * 4096 + grid2(64, 64)).T
        if LIMIT is None:
            total += tl.dot(x, y)
        else:
            total = tl.dot(x, y, total, max_num_imprecise_acc=LIMIT)
    tl.store(sums + grid2(64, 64), total)


@parametrize("limit", [None, 0, 32, 64])
def test_small_products_of_fp8_can_join_a_large_total(memory, launched, limit):
    """The simulator sums in full, so there only the PTX can tell."""
    a, b, start = memory.small((3, 64, 64)), memory.small((3, 64, 64)), np.full((64, 64), 2**22)
    sums = memory.put(start)
    add_products[(1,)](memory.put(a, tl.float8e4nv), memory.put(b, tl.float8e4nv), sums, 3, limit)
    assert_equal(memory.get(sums), start + np.einsum("smk,snk->mn", a, b))
    ptx = launched[-1].asm["ptx"] if memory.device.is_gpu else ""
    assert ".e4m3.e4m3" not in ptx or "add.f32" in ptx

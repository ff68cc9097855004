"""Tiled matrix products, and the pipelining of their loops."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, assert_within, grid2, name
from .test_dot import COMMON, FORMATS, sum_type

parametrize = pytest.mark.parametrize


@eft.jit
def matmul(
    a, b, c, m, n, k, a_row, a_column, b_row, b_column,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    depths = tl.arange(0, K)
    a += (rows % m)[:, None] * a_row + depths[None, :] * a_column
    b += depths[:, None] * b_row + (columns % n)[None, :] * b_column
    total = tl.zeros([M, N], c.dtype.element_ty)
    for done in range(0, k, K):
        x, y = tl.load(a, depths[None, :] < k - done, 0.0), tl.load(b, depths[:, None] < k - done, 0.0)
        total = tl.dot(x, y, total, input_precision=PRECISION, out_dtype=total.dtype)
        a += K * a_column
        b += K * b_row
    tl.store(c + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))


def put_view(memory, x, dtype, view):
    """The tensor and its strides. What lies between the rows of a slice is NaN, where the dtype has one."""
    if view == "transposed":
        return memory.put(x.T, dtype), (1, x.shape[0])
    gap, skip = {"plain": (0, 0), "offset": (0, 1), "slice": (3, 5), "aligned slice": (16, 32)}[view]
    padded = np.pad(x, ((0, 0), (0, gap)), constant_values=np.nan if dtype.is_floating() else 99)
    return memory.put(padded, dtype, skip), (padded.shape[1], 1)


def check_matmul(memory, shape, tile, format="fp16", views=("plain", "plain"), **options):
    (m, n, k), (dtype, precision, tolerance) = shape, FORMATS[format]
    a, b = memory.random((m, k), dtype), memory.random((k, n), dtype)
    (x, x_strides), (y, y_strides) = (
        put_view(memory, a, dtype, views[0]),
        put_view(memory, b, dtype, views[1]),
    )
    out, grid = memory.empty((m, n), sum_type(dtype)), (eft.cdiv(m, tile[0]), eft.cdiv(n, tile[1]))
    matmul[grid](x, y, out, m, n, k, *x_strides, *y_strides, *tile, precision, **options)
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert_within(memory.get(out), a @ b, tolerance * (abs(a) @ abs(b)))


@parametrize("size", [51, 500, 512])
def test_square_twice_in_a_row(memory, size):
    for _ in range(2):
        check_matmul(memory, (size, size, size), (128, 128, 32))


@parametrize("size", [51, 100, 128])
@parametrize(
    "views",
    [
        ("transposed", "plain"),
        ("plain", "transposed"),
        ("transposed", "transposed"),
        ("offset", "offset"),
        ("slice", "aligned slice"),
        ("aligned slice", "slice"),
    ],
    ids=name,
)
def test_views_twice_in_a_row(memory, size, views):
    for _ in range(2):
        check_matmul(memory, (size, size, size), (64, 64, 32), views=views)


@parametrize("format", FORMATS)
@parametrize("view", ["plain", "transposed"])
def test_formats(memory, format, view):
    check_matmul(memory, (80, 48, 176), (64, 32, 32), format, ("plain", view))


@parametrize(
    "tile, warps, stages",
    [
        ((16, 16, 16), 1, 2),
        ((16, 16, 16), 8, 3),
        ((32, 64, 32), 2, 5),
        ((64, 32, 128), 4, 2),
        ((64, 256, 32), 4, 4),
        ((128, 64, 64), 4, 4),
        ((128, 256, 64), 8, 3),
        ((256, 128, 16), 16, 3),
    ],
    ids=name,
)
def test_tiles(memory, tile, warps, stages):
    shape = (tile[0] + 16, tile[1], 6 * tile[2] + 16)
    check_matmul(memory, shape, tile, num_warps=warps, num_stages=stages)


@parametrize("format", COMMON)
def test_stages_are_dropped_when_shared_memory_runs_out(memory, format):
    check_matmul(memory, (64, 64, 320), (64, 64, 64), format, num_stages=40)


@parametrize("stages", [1, 2, 3, 5])
@parametrize("trips", [0, 1, 2, 3, 4, 11])
def test_trip_counts(memory, stages, trips):
    check_matmul(memory, (64, 32, 32 * trips), (64, 32, 32), num_stages=stages)


@eft.jit
def sum_products(a, b, order, out, start, stop, STEP: tl.constexpr, FORM: tl.constexpr, N: tl.constexpr):
    """No load has a mask, so a prefetch past the last trip reads outside the tensor."""
    total, trace = tl.zeros([N, N], tl.float32), tl.zeros([N], tl.float32)
    previous = tl.zeros([N, N], tl.float16)
    for i in range(start, stop, STEP):
        index = tl.load(order + i) if FORM == "indirect" else i
        x = tl.load(a + index * N * N + grid2(N, N))
        y = tl.load(
            b + i * N * N + grid2(N, N), tl.arange(0, N)[:, None] < (5 if FORM == "other" else N), 2.0
        )
        if FORM == "conditional":
            if i % 2 == 0:
                total = tl.dot(x, y, total)
        elif FORM == "carried":
            total = tl.dot(previous, y, total)
            previous = x
        elif FORM == "scaled":
            total = tl.dot(x * 2, y, -total)
        else:
            total += tl.dot(x, y)
        if FORM == "reduced":
            trace += tl.sum(x.to(tl.float32), 1) + tl.max(total, 1)
    tl.store(out + grid2(N, N), total + trace[:, None])


def expected_sum(a, b, order, indices, form):
    total, trace, previous = np.zeros(a.shape[1:]), 0, 0 * a[0]
    for i in indices:
        x, y = a[order[i] if form == "indirect" else i], b[i].copy()
        if form == "other":
            y[5:] = 2
        if form == "carried":
            x, previous = previous, x
        if form != "conditional" or i % 2 == 0:
            total = 2 * x @ y - total if form == "scaled" else total + x @ y
        if form == "reduced":
            trace += (x.sum(1) + total.max(1))[:, None]
    return total + trace


@parametrize("form", ["plain", "indirect", "other", "conditional", "carried", "scaled", "reduced"])
@parametrize("step, stages", [(1, 3), (2, 2), (-1, 4)])
def test_loop_forms(memory, form, step, stages):
    (a, b), order = memory.small((2, 7, 64, 64)), memory.rng.permutation(7)
    tensors = memory.put(a, tl.float16), memory.put(b, tl.float16), memory.put(order, tl.int32)
    for start, stop in [(7, 7), (5, 2), (6, 7), (5, 7), (2, 7)] if step > 0 else [(2, 5), (2, -1), (6, -1)]:
        out = memory.empty((64, 64))
        sum_products[(1,)](*tensors, out, start, stop, step, form, 64, num_stages=stages)
        assert_equal(memory.get(out), expected_sum(a, b, order, range(start, stop, step), form))


@eft.jit
def persistent(a, b, out, tiles, trips, N: tl.constexpr):
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        total = tl.zeros([N, N], tl.float32)
        for i in tl.range(trips, num_stages=3):
            total += tl.dot(tl.load(a + (tile * trips + i) * N * N + grid2(N, N)), tl.load(b + grid2(N, N)))
        for i in tl.range(tile % 3, num_stages=2):
            total += tl.dot(tl.load(b + grid2(N, N)), tl.load(a + i * N * N + grid2(N, N)))
        tl.store(out + tile * N * N + grid2(N, N), tl.trans(total))


@parametrize("trips", [2, 5])
def test_pipelines_restart_inside_an_outer_loop(memory, trips):
    a, b, out = memory.small((5, trips, 64, 64)), memory.small((64, 64)), memory.empty((5, 64, 64))
    persistent[(2,)](memory.put(a, tl.float16), memory.put(b, tl.float16), out, 5, trips, 64)
    assert_equal(memory.get(out), [(a[i].sum(0) @ b + b @ a[0, : i % 3].sum(0)).T for i in range(5)])


@eft.jit
def powers(tiles, b, trips, N: tl.constexpr):
    tiles += tl.program_id(0) * (trips + 1) * N * N
    for i in range(trips):
        product = tl.dot(tl.load(tiles + i * N * N + grid2(N, N)), tl.load(b + grid2(N, N)))
        tl.store(tiles + (i + 1) * N * N + grid2(N, N), product)


def test_no_load_is_fetched_ahead_of_the_store_that_it_needs(memory):
    x, shuffle = np.zeros((2, 6, 32, 32)), np.eye(32)[memory.rng.permutation(32)]
    x[:, 0] = memory.small((2, 32, 32), 100)
    tiles = memory.put(x, tl.float16)
    powers[(2,)](tiles, memory.put(shuffle, tl.float16), 5, 32, num_stages=3)
    assert_equal(memory.get(tiles), x[:, :1] @ [np.linalg.matrix_power(shuffle, i) for i in range(6)])


@eft.jit
def sum_rows(source, out, rows, STAGES: tl.constexpr, N: tl.constexpr):
    total = tl.zeros([N], tl.float32)
    for row in tl.range(rows, num_stages=STAGES):
        x = tl.load(source + row * N + tl.arange(0, N))
        total += x - tl.max(x)
    tl.store(out + tl.arange(0, N), total)


@parametrize("stages", [2, 4])
@parametrize("rows", [0, 1, 2, 9])
def test_a_pipelined_loop_without_a_dot(memory, stages, rows):
    x, out = memory.small((rows, 1024), 100), memory.empty(1024)
    sum_rows[(1,)](memory.put(x), out, rows, stages, 1024)
    assert_equal(memory.get(out), (x - x.max(1, keepdims=True)).sum(0))

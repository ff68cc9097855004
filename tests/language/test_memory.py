"""Loads, stores, atomics, block pointers and tensor descriptors."""

import threading

import numpy as np
import pytest
from numpy import float16, float32, int32, uint8, uint32

import eft
import eft.language as tl
from eft.tools.tensor_descriptor import TensorDescriptor

from .harness import check, define, random, run

parametrize = pytest.mark.parametrize

X = np.arange(1, 9, dtype=float16)
LANE = np.arange(8)


@parametrize(
    "code, expected",
    [
        ("tl.load(x_ptr + i, mask=i < 5)", np.where(LANE < 5, X, 0)),
        ("tl.load(x_ptr + i * 1000, i < 1, -float('inf'))", np.where(LANE < 1, X, -np.inf)),
        ("tl.load(x_ptr + i, i < 5, other=i)", np.where(LANE < 5, X, LANE)),
        ("tl.load(x_ptr + i[None, :], i[:, None] < 2, 0)", np.where(LANE[:, None] < 2, X, 0)),
        ("tl.load(x_ptr + 7 - i, cache_modifier='.cg', eviction_policy='evict_last')", X[::-1]),
        ("tl.load(i.to(tl.uint8) + x_ptr + 7 - tl.full([], 7, tl.uint32), volatile=True)", X),
        ("tl.load(x_ptr + (i > 3))", X[(LANE > 3).astype(int)]),
        ("tl.load(tl.where(i < 2, x_ptr + 7, x_ptr + i))", np.where(LANE < 2, 8, X)),
        ("tl.load(x_ptr + tl.max_contiguous(tl.multiple_of(i, 8), 8))", X),
        ("tl.load(x_ptr + tl.max_constancy(i // 4, [4]))", X[LANE // 4]),
    ],
)
def test_loads(device, code, expected):
    check(device, f"i = tl.arange(0, 8)\n{code}", float16(expected), x=X)


BROKEN_COLUMNS = (
    "r, c = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]\ntl.load(x_ptr + r * 32 + ({}), {})"
)


@parametrize(
    "columns", ["(c + 7) % n", "c % 9", "c % 3", "tl.where(c < n, c, 0)", "tl.abs(n - c)", "c * c % n"]
)
@parametrize("mask", ["r < 16", "r < 11", "c < 30"])
def test_columns_that_wrap_or_are_clamped(device, columns, mask):
    x = random((16, 32))
    names = {"tl": np, "r": np.arange(16)[:, None], "c": np.arange(32)[None, :], "n": 21}
    expected = np.where(eval(mask, names), x[names["r"], eval(columns, names)], 0)
    check(device, BROKEN_COLUMNS.format(columns, mask), expected, x=x, n=21)


@parametrize("columns", ["tl.where(c < n, c, c + 1)", "tl.where(c < n, c, c - 22)"])
def test_a_stray_corner_after_a_break_in_the_columns(cpu, columns):
    x = random((16, 32))
    with pytest.raises(eft.runtime.errors.KernelFault, match="out-of-bounds load"):
        run(cpu, BROKEN_COLUMNS.format(columns, None), x, x=x, n=21)


def test_promises_as_statements_change_no_value(device):
    code = """
        tl.assume(n > 0)
        total = 0
        for _ in range(2):
            tl.multiple_of(n, 4)
            if total:
                tl.multiple_of(n, 2)
            total += n
        total + n
    """
    check(device, code, int32(36), n=12)


def test_a_store_casts_and_broadcasts_its_value(device):
    code = """
        i = tl.arange(0, 8)
        tl.store(x_ptr + i, 2.9, mask=i % 2 == 0)
        tl.debug_barrier()
        tl.load(x_ptr + i)
    """
    check(device, code, int32(np.where(LANE % 2, LANE, 2)), x=int32(LANE))


def test_bools_are_bytes(device):
    x = random(8, bool)
    check(device, "tl.load(x_ptr.to(tl.pointer_type(tl.uint8)) + tl.arange(0, 8))", x.view(uint8), x=x)


@parametrize(
    "name, combine, dtype",
    [
        ("add", np.add, float32),
        ("max", np.maximum, float32),
        ("min", np.minimum, int32),
        ("max", np.maximum, uint32),
        ("and", np.bitwise_and, int32),
        ("or", np.bitwise_or, int32),
        ("xor", np.bitwise_xor, int32),
        ("xchg", lambda old, new: new, int32),
    ],
)
def test_atomics_return_the_old_value(device, name, combine, dtype):
    x, y = random(8, dtype), random(8, dtype, 1)
    code = f"""
        p = x_ptr + tl.arange(0, 8)
        old = tl.atomic_{name}(p, y, sem='relaxed', scope='cta')
        tl.debug_barrier()
        tl.join(old, tl.load(p))
    """
    check(device, code, np.stack([x, combine(x, y)], -1), x=x, y=y)


@eft.jit
def count_under_lock(lock, total):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + tl.program_id(0))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_a_spin_lock(device):
    lock, total = device.put(int32([0])), device.put(int32([0]))
    count_under_lock[(20,)](lock, total)
    assert device.get(total).tolist() == [sum(range(20))]


@eft.jit
def transpose_by_blocks(source, target, M, N):
    row = tl.program_id(0) * 8
    reader = tl.make_block_ptr(source, (M, N), (N, 1), (row, 0), (8, 4), (1, 0))
    writer = tl.make_block_ptr(target, (M, N), (1, M), (row, 0), block_shape=(8, 4), order=(0, 1))
    for _ in range(0, N, 4):
        block = tl.load(reader, boundary_check=(0, 1))
        tl.store(writer, block.to(writer.dtype.element_ty), boundary_check=(0, 1))
        reader, writer = tl.advance(reader, (0, 4)), writer.advance([0, 4])


def test_block_pointers_stop_at_the_edges(device):
    x, out = random((13, 10)), device.put(np.zeros(140, float16))
    transpose_by_blocks[(2,)](device.put(x), out, 13, 10)
    np.testing.assert_array_equal(device.get(out), np.append(float16(x.T), np.zeros(10)))


@parametrize("padding, filler", [("", 0), ("zero", 0), ("nan", np.nan)])
def test_block_pointers_pad_on_both_sides(device, padding, filler):
    code = f"tl.load(tl.make_block_ptr(x_ptr, [5], [1], [-2], [8], [0]), None, None, (0,), '{padding}')"
    check(device, code, float16([filler] * 2 + [1, 2, 3, 4, 5, filler]), x=X)


@eft.jit
def as_descriptor(tensor, M, N):
    if isinstance(tensor, tl.tensor_descriptor):
        return tensor
    return tl.make_tensor_descriptor(tensor, [M, N], [N, 1], [8, 16])


@eft.jit
def double_by_descriptors(source, target, M, N):
    source, target = as_descriptor(source, M, N), as_descriptor(target, M, N)
    row = tl.program_id(0) * source.block_shape[0]
    for column in range(0, source.shape[1], source.block_shape[1]):
        block = source.load([row, column])
        target.store([row, column], block.to(target.dtype))
        tl.debug_barrier()
        target.atomic_add([row, column], block)


@parametrize("on_host", [False, True])
def test_descriptors(device, on_host):
    x = random((13, 20))
    tensors = [device.put(x), device.put(np.zeros(300, float32))]
    described = [TensorDescriptor(each, [13, 20], [20, 1], [8, 16]) for each in tensors]
    double_by_descriptors[(2,)](*(described if on_host else tensors), 13, 20)
    np.testing.assert_array_equal(device.get(tensors[1]), np.append(2 * x, np.zeros(40)))


def test_descriptors_pad_and_gather(device):
    x = random((4, 8))
    code = "tl.make_tensor_descriptor(x_ptr, [3, 8], [8, 1], [2, 8], 'nan').load([2, 0])"
    check(device, code, np.stack([x[2], np.full(8, np.nan, float32)]), x=x)
    code = "tl.make_tensor_descriptor(x_ptr, [4, 8], [8, 1], [1, 4]).gather(rows, 4)"
    check(device, code, np.stack([x[3, 4:], np.zeros(4, float32)]), x=x, rows=int32([3, 9]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64])
def test_atomic_loads_and_stores_keep_every_bit(device, dtype):
    x = np.array([-0.0, 1, -2, 3], dtype)
    code = """
        at = tl.arange(0, 4)
        tl.atomic_store(y_ptr + at, tl.atomic_load(x_ptr + at), at < 3)
        tl.atomic_load(y_ptr + at, sem="relaxed")
    """
    found = run(device, code, x, x=x, y=np.full(4, 7, dtype))
    assert found.tobytes() == np.array([-0.0, 1, -2, 7], dtype).tobytes()


def test_atomic_poll_waits_for_each_value(cpu):
    flags, seen = np.array([0, 5, 0, 0], np.int32), np.zeros(4, np.int32)
    source = "@eft.jit\ndef kernel(flags, seen):\n    at = tl.arange(0, 4)\n"
    kernel = define(source + "    tl.store(seen + at, tl.atomic_poll(flags + at, 5) * tl.load(flags + at))")[
        "kernel"
    ]
    threading.Timer(0.1, flags.fill, [5]).start()
    kernel[(1,)](flags, seen)
    assert seen.tolist() == [5] * 4


@eft.jit
def copy_rows(x, out, step, skipped, period, ROWS: tl.constexpr):
    row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, 64)[None, :]
    tile = tl.load(x + (row % period * step + column), row != skipped, -1)
    tl.store(out + (row * 64 + column), tile)


@pytest.mark.parametrize(
    ("step", "skipped", "period"), [(64, -1, 99), (70, 5, 99), (64, -1, 11), (0, 16, 99)]
)
def test_rows_that_are_nearly_even(device, step, skipped, period):
    x, out = np.arange(2000, dtype=np.float32), device.put(np.zeros((17, 64), np.float32))
    copy_rows[(1,)](device.put(x), out, step, skipped, period, 17)
    row = np.arange(17)[:, None]
    assert (device.get(out) == np.where(row != skipped, row % period * step + np.arange(64), -1)).all()


def test_rows_that_wrap_back_inside_do_not_vouch_for_those_between(cpu):
    with pytest.raises(eft.runtime.errors.KernelFault, match="out-of-bounds load"):
        copy_rows[(1,)](np.zeros(64, np.float32), np.zeros((17, 64), np.float32), 2**28, -1, 99, 17)

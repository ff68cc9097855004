"""Tiles of pointers with evenly spaced rows, which Hopper loads with TMA."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, grid2, hopper_uses, name
from .test_matmul import check_matmul

parametrize = pytest.mark.parametrize


def uses_copy_engine(memory, launched):
    """Engines after Hopper's read ahead, so they must not be given a tile of pointers."""
    return hopper_uses("cp.async.bulk", memory, launched)


@eft.jit
def sum_products(x, y, out, stride, rows, columns, steps, FORM: tl.constexpr):
    i, j = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    total, identity = tl.zeros((64, 64), tl.float32), tl.load(y + grid2(64, 64))
    for step in range(steps):
        row = step * 64 + i
        pointers, mask, other = x + row * stride + j, (row < rows) & (j < columns), 0
        if FORM == "inclusive":
            mask = (row <= rows - 1) & (columns > j)
        elif FORM == "skips a step":
            mask &= step != 1
        elif FORM == "other":
            other = 2
        elif FORM == "behind its argument":
            pointers -= 256 * stride
        elif FORM == "hole":
            mask &= row >= 5
        elif FORM == "uneven":
            pointers = x + (row ^ 1) * stride + j
        total = tl.dot(identity, tl.load(pointers, mask, other), total)
    tl.store(out + grid2(64, 64), total)


FORMS = {"plain": True, "inclusive": True, "skips a step": True, "other": True, "behind its argument": True}
FORMS |= {"hole": False, "uneven": False}


@parametrize("form", FORMS)
@parametrize("rows, columns", [(150, 48), (256, 64), (-16, 64), (70, 0)])
def test_masks_become_the_ends_of_a_box(memory, launched, form, rows, columns):
    x, out = memory.small((257, 80)), memory.empty((64, 64))
    source = memory.put(x, tl.float16)
    if form == "behind its argument":
        source = eft.reinterpret(source.base[256 * 80 :], tl.float16)
    sum_products[(1,)](source, memory.put(np.eye(64), tl.float16), out, 80, rows, columns, 4, form)
    row, column = np.ogrid[:256, :64]
    kept = (row < rows) & (column < columns)
    kept &= row // 64 != 1 if form == "skips a step" else row >= 5 if form == "hole" else True
    loaded = np.where(kept, x[row ^ (form == "uneven"), column], 2 if form == "other" else 0)
    assert_equal(memory.get(out), loaded.reshape(4, 64, 64).sum(0))
    assert uses_copy_engine(memory, launched) in (None, FORMS[form])


@parametrize("stride", [0, -80])
def test_strides_that_the_engine_may_refuse(memory, stride):
    x, out = memory.small((128, 80)), memory.empty((64, 64))
    source = eft.reinterpret(memory.put(x, tl.float16).base[127 * 80 :], tl.float16)
    sum_products[(1,)](source, memory.put(np.eye(64), tl.float16), out, stride, 128, 64, 2, "plain")
    assert_equal(memory.get(out), x[127 + np.arange(128) * stride // 80, :64].reshape(2, 64, 64).sum(0))


@parametrize("views", [("plain", "transposed"), ("transposed", "aligned slice")], ids=name)
@parametrize("size", [128, 144])
def test_positions_that_wrap_around(memory, launched, views, size):
    check_matmul(memory, (size, size, 208), (64, 128, 64), views=views)
    assert uses_copy_engine(memory, launched) in (None, True)


@parametrize("library", ["eft", "torch"])
def test_ordinary_tensors_need_no_second_kernel(gpu, library, monkeypatch, tmp_path):
    if library == "torch" and gpu.is_simulated:
        pytest.skip("torch's tensors are not in the simulator")
    monkeypatch.setenv("EFT_CACHE_DIR", str(tmp_path))
    put = gpu.put if library == "eft" else lambda x: pytest.importorskip("torch").from_numpy(x).cuda()
    x, out = put(np.ones((128, 80), np.float16)), put(np.zeros((64, 64), np.float32))
    eft.jit(sum_products.fn)[(1,)](x, put(np.eye(64, dtype=np.float16)), out, 80, 112, 64, 2, "plain")
    assert (gpu.get(out) if library == "eft" else out).sum() == 112 * 64
    assert len(list(tmp_path.glob("*.kernel"))) == 1


@eft.jit
def sum_rows_below(x, y, out, first, bound, steps, INCLUSIVE: tl.constexpr):
    total, identity = tl.zeros((64, 64), tl.float32), tl.load(y + grid2(64, 64))
    for step in range(steps):
        row = first + step * 64 + tl.arange(0, 64)[:, None]
        mask = row <= bound if INCLUSIVE else row < bound
        total = tl.dot(identity, tl.load(x + step * 4096 + grid2(64, 64), mask, 0), total)
    tl.store(out + grid2(64, 64), total)


@parametrize("inclusive", [False, True])
@parametrize("dtype", [np.int32, np.int64])
@parametrize("before_end", [64, 80, 128])
def test_a_mask_may_reach_the_end_of_its_type(memory, dtype, before_end, inclusive):
    first, bound = np.iinfo(dtype).max + 1 - before_end, np.iinfo(dtype).max - 10
    x, out = memory.small((128, 64)), memory.empty((64, 64))
    identity = memory.put(np.eye(64), tl.float16)
    sum_rows_below[(1,)](memory.put(x, tl.float16), identity, out, first, bound, 2, inclusive)
    row = dtype(first) + np.arange(128, dtype=dtype)[:, None]
    kept = row <= bound if inclusive else row < bound
    assert_equal(memory.get(out), np.where(kept, x, 0).reshape(2, 64, 64).sum(0))


@eft.jit
def sum_aligned_rows(x, y, out, first, bound, steps):
    sum_rows_below(x, y, out, first * 64, bound, steps, False)


def test_an_aligned_mask_takes_the_engine_at_the_end_of_its_type(memory, launched):
    x, out = memory.small((128, 64)), memory.empty((64, 64))
    identity = memory.put(np.eye(64), tl.float16)
    sum_aligned_rows[(1,)](memory.put(x, tl.float16), identity, out, 2**57 - 2, 2**63 - 11, 2)
    assert_equal(memory.get(out), x[:64] + np.where(np.arange(64)[:, None] < 53, x[64:], 0))
    assert uses_copy_engine(memory, launched) in (None, True)


@eft.jit
def multiply_chosen_rows(x, y, choices, out, steps, IS_GATHERED: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, 64)[None, :]
    rows = tl.load(choices + i) if IS_GATHERED else i
    total = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        left = tl.load(x + rows[:, None] * 256 + step * 64 + k)
        total = tl.dot(left, tl.load(y + step * 4096 + grid2(64, 64)), total)
    tl.store(out + grid2(64, 64), total)


@parametrize("is_gathered", [False, True])
def test_a_gathered_factor_keeps_the_other_off_the_engine(memory, launched, is_gathered):
    x, y, out = memory.small((64, 256)), memory.small((256, 64)), memory.empty((64, 64))
    choices = memory.rng.permutation(64)
    tensors = memory.put(x, tl.float16), memory.put(y, tl.float16), memory.put(choices, tl.int32), out
    multiply_chosen_rows[(1,)](*tensors, 4, is_gathered)
    assert_equal(memory.get(out), (x[choices] if is_gathered else x) @ y)
    assert uses_copy_engine(memory, launched) in (None, not is_gathered)

"""What is known of an integer's sign or order holds even where it has wrapped or been narrowed."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .formats import storage
from .harness import assert_equal, grid2, name

parametrize = pytest.mark.parametrize
LANES = np.arange(256, dtype=np.int32)


@eft.jit
def dividend(a, b, FORM: tl.constexpr):
    i = tl.arange(0, 256)
    if FORM == "narrowed":
        return a.to(tl.int32) + i
    elif FORM == "product":
        return a * b + i
    elif FORM == "sum":
        return a + b + i
    elif FORM == "shifted":
        return (a << b) + i
    else:
        return (tl.program_id(0) + a) // b * 16 + i


@eft.jit
def look_up(table, out, a, b, FORM: tl.constexpr):
    n = dividend(a, b, FORM)
    i = tl.arange(0, 256)
    tl.store(out + i, tl.load(table + 64 + n % 64))
    tl.store(out + 256 + i, tl.load(table + 64 + n // 16 % 64))
    tl.store(out + 512 + i, 1, n % 32 < 0)


@parametrize(
    "form, a, b, first",
    [
        ("narrowed", 2**32 - 128, 0, -128),
        ("narrowed", 2**33 + 2**31, 0, -(2**31)),
        ("product", 2**16 - 16, 2**16 + 16, -256),
        ("product", 48, 32, 1536),
        ("sum", 2**31 - 256, 128, 2**31 - 128),
        ("shifted", 2**28 - 16, 4, -256),
        ("quotient", 32, -4, -128),
    ],
)
def test_division_in_an_address_truncates(device, form, a, b, first):
    out = device.put(np.zeros((3, 256), np.int32))
    look_up[(1,)](device.put(np.arange(-64, 64, dtype=np.int32)), out, a, b, form)
    n = (np.int32(first) + LANES).astype(np.int64)
    quotient = (n - np.fmod(n, 16)) // 16
    assert_equal(device.get(out), np.stack([np.fmod(n, 64), np.fmod(quotient, 64), np.fmod(n, 32) < 0]))


def test_a_mask_on_offsets_that_wrap_is_exact(device):
    @eft.jit
    def kernel(out, start, bound):
        i = tl.arange(0, 256)
        tl.store(out + i, 1, start + i < bound)

    out = device.put(np.zeros(256, np.int32))
    kernel[(1,)](out, 2**31 - 100, 2**31 - 48)
    assert_equal(device.get(out), np.int32(2**31 - 100) + LANES < 2**31 - 48)


@eft.jit
def read_past_the_wrap(source, out, shift, start):
    i = tl.arange(0, 1024)
    offsets = start + i
    tl.store(out + i, tl.load(source + shift + offsets, offsets < 0, other=-1))


@parametrize("before", [100, 512])
def test_offsets_that_wrap_within_a_tile_reach_their_own_elements(device, before):
    x, out = np.arange(1024, dtype=np.int32), device.put(np.zeros(1024, np.int32))
    read_past_the_wrap[(1,)](device.put(x), out, 2**31, 2**31 - before, num_warps=1)
    assert_equal(device.get(out), np.concatenate([np.full(before, -1), x[:-before]]))


@eft.jit
def match_positions(numbers, out):
    start, sought = tl.load(numbers), tl.load(numbers + 1)
    rows, columns = tl.arange(0, 16)[:, None].to(start.dtype), tl.arange(0, 64)[None, :].to(start.dtype)
    is_sought = start + columns == sought
    is_off_diagonal = sought + rows != start + columns
    tl.store(out + grid2(16, 64), is_sought + 2 * is_off_diagonal.to(tl.int32))


@parametrize("dtype", [tl.int8, tl.int32, tl.uint32, tl.int64], ids=name)
@parametrize("before_end, gap", [(100, 9), (20, 37), (3, -5), (0, 64)])
def test_positions_match_even_where_they_wrap(memory, dtype, before_end, gap):
    kind = storage(dtype)
    start = np.array([np.iinfo(kind).max - before_end], kind)
    numbers, out = (
        np.concatenate([start, start + np.array(gap).astype(kind)]),
        memory.empty((16, 64), tl.int32),
    )
    match_positions[(1,)](memory.put(numbers, dtype), out, num_warps=1)
    rows, columns = np.ogrid[:16, :64]
    assert_equal(memory.get(out), (columns == gap) + 2 * (gap + rows != columns))

"""Grids and arrays beyond what the hardware, or 32 bits, can count."""

import ctypes
import mmap
import os
from types import SimpleNamespace

import numpy as np
import pytest

import eft
import eft.language as tl

SIZE = 2**31 + 2**22
ROW = 2**20


@pytest.mark.parametrize("grid", [(1, 65540, 1), (2, 1, 65536)])
def test_a_grid_may_be_taller_than_a_gpus(device, grid):
    @eft.jit
    def number(outputs):
        index = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(
            0
        ) + tl.program_id(0)
        tl.store(outputs[0] + index, index + tl.num_programs(2))

    out = device.put(np.zeros(np.prod(grid), np.int32))
    number[grid]((out,), num_warps=1)
    np.testing.assert_array_equal(device.get(out), np.arange(out.size) + grid[2])


class Huge:
    """2^31 bytes and more, of which only the pages that are touched cost anything."""

    def __init__(self, device):
        self.bytes = np.frombuffer(mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), np.uint8)
        self.argument = self if device.is_gpu else self.bytes
        self.__cuda_array_interface__ = self.bytes.__array_interface__


@pytest.fixture
def huge(device):
    if device.is_gpu and not device.is_simulated:
        import torch

        tensor = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
        yield SimpleNamespace(argument=tensor, bytes=tensor)
        return
    array = Huge(device)
    if device.is_gpu:
        eft.devices()
        simulator, address = ctypes.CDLL(os.environ["EFT_LIBCUDA"]), ctypes.c_void_p(array.bytes.ctypes.data)
        assert simulator.gpusim_register(address, ctypes.c_size_t(SIZE), 0) == 0
    yield array
    if device.is_gpu:
        simulator.gpusim_unregister(address)


@eft.jit
def by_product(x, first, stride, end):
    offsets = (first + tl.program_id(0)) * stride + tl.arange(0, 16)
    tl.store(x + offsets, 1, offsets < end)


@eft.jit
def by_carried_offset(x, first, stride, end):
    offsets = first * stride + tl.arange(0, 16)
    for _ in range(tl.program_id(0)):
        offsets += stride
    tl.store(x + offsets, 1, offsets < end)


@eft.jit
def by_branch_and_while(x, first, stride, end):
    start, left = 0, tl.program_id(0)
    if first > 0:
        start = first * stride
    while left > 0:
        start, left = start + stride, left - 1
    offsets = start + tl.arange(0, 16)
    tl.store(x + offsets, 1, offsets < end)


@eft.jit
def by_loop_index_and_guard(x, first, stride, end):
    start = (first + tl.program_id(0)) * stride
    for offset in range(start, start + 16):
        if offset < end:
            tl.store(x + offset, 1)


@eft.jit
def by_quotient(x, first, stride, end):
    flat = (first + tl.program_id(0)) * stride + tl.arange(0, 16)
    tl.store(x + flat // 1000 * 1000 + flat % 1000, 1, flat < end)


@pytest.mark.parametrize(
    "kernel",
    [by_product, by_carried_offset, by_branch_and_while, by_loop_index_and_guard, by_quotient],
    ids=lambda kernel: kernel.__name__,
)
def test_addresses_in_a_huge_array_do_not_wrap(huge, kernel):
    kernel[(4,)](huge.argument, 2047, ROW, 2049 * ROW + 5)
    assert huge.bytes.reshape(-1, ROW)[2047:2051, :32].sum(1).tolist() == [16, 16, 5, 0]


def test_other_uses_of_an_offset_still_wrap(device, huge):
    @eft.jit
    def kernel(x, out, row, stride):
        offset = row * stride
        tl.store(out, offset + tl.load(x + offset).to(tl.int32))

    huge.bytes[2049 * ROW] = 7
    out = device.put(np.zeros(1, np.int64))
    kernel[(1,)](huge.argument, out, 2049, ROW)
    assert device.get(out)[0] == 2049 * ROW + 7 - 2**32


@eft.jit
def hashed(x, out, seed, FORM: tl.constexpr):
    keys = seed + tl.arange(0, 8)
    if FORM == "remainder":
        value = tl.abs(keys * 1103515245 + 12345) % 101
    elif FORM == "signed remainder":
        value = (keys * 1103515245 + 12345) % 101 + 100
    elif FORM == "comparison":
        value = (keys * 1103515245 < 0).to(tl.int32)
    else:
        value = tl.where(keys * 1103515245 < 0, 1, 0)
    tl.store(out + tl.arange(0, 8), value + tl.load(x + value, value >= 0).to(tl.int32))


@pytest.mark.parametrize("form", ["remainder", "signed remainder", "comparison", "selection"])
def test_a_huge_storage_changes_no_stored_value(device, huge, form):
    out = device.put(np.zeros(8, np.int32))
    hashed[(1,)](huge.argument, out, 77, form)
    product = np.arange(77, 85, dtype=np.int32) * np.int32(1103515245)
    remainder = np.fmod(product + np.int32(12345), 101)
    expected = {"remainder": abs(remainder), "signed remainder": remainder + 100}.get(form, product < 0)
    np.testing.assert_array_equal(device.get(out), expected)

"""What right answers cannot show: that the PTX takes the fast paths, and that ptxas agrees."""

import re

import numpy as np
import pytest

import eft
import eft.language as tl

from . import test_access, test_arithmetic, test_atomics, test_dot, test_matmul, test_reduce
from .harness import PTXAS, Memory, assemble, assert_equal, target_of

KERNELS = {
    "copy": lambda memory: test_access.test_copy(memory, tl.float32, 4112, 2048, 4, 0),
    "softmax": lambda memory: test_reduce.test_softmax(memory, 4096, 8),
    "matmul": lambda memory: test_matmul.check_matmul(memory, (128, 128, 256), (128, 128, 32), num_warps=8),
    "attention": lambda memory: test_dot.test_attention(memory, True, tl.float16, 128, (64, 64, 64), 4, 2),
}


@pytest.fixture
def ptx_of(gpu, launched):
    def run(kernel):
        KERNELS[kernel](Memory(gpu))
        return launched[-1].asm["ptx"]

    return run


@pytest.mark.parametrize("kernel", ["copy", "softmax"])
def test_aligned_accesses_move_sixteen_bytes(ptx_of, kernel):
    accesses = re.findall(r"\b(?:ld|st)\.global\S*", ptx_of(kernel))
    assert accesses
    assert [access for access in accesses if not re.search(r"v4\.\w32|v2\.\w64", access)] == []


@pytest.mark.parametrize("kernel", ["matmul", "attention"])
def test_dots_use_tensor_cores_and_asynchronous_copies(ptx_of, kernel):
    ptx = ptx_of(kernel)
    sm, suffix = target_of(ptx)
    if sm < 80:
        pytest.skip("needs sm_80")
    assert ("wgmma.mma_async" if suffix else "mma.sync") in ptx
    assert "cp.async" in ptx


@pytest.mark.skipif(not PTXAS, reason="there is no ptxas")
@pytest.mark.parametrize("kernel", KERNELS)
def test_ptxas_neither_spills_nor_serialises(ptx_of, kernel):
    ptx = ptx_of(kernel)
    remarks = assemble(ptx)
    assert "Performance Loss" not in remarks
    assert " 0 bytes spill stores" in remarks or target_of(ptx)[0] < 80


@eft.jit
def sum_blocks(source, out, START: tl.constexpr, COUNT: tl.constexpr):
    total = tl.zeros([512], tl.float32)
    for first in range(START, COUNT, 512):
        i = first + tl.arange(0, 512)
        total += tl.load(source + i, (i >= 0) & (i < COUNT))
    tl.store(out + tl.arange(0, 512), total)


@pytest.mark.parametrize("start, count, is_masked", [(0, 2048, False), (0, 2047, True), (-1, 2047, True)])
def test_a_mask_is_dropped_only_if_ranges_prove_it_true(gpu, launched, start, count, is_masked):
    memory = Memory(gpu)
    x, out = memory.small(count), memory.empty(512)
    sum_blocks[(1,)](memory.put(x), out, start, count, num_stages=1)  # A prefetch has a guard of its own.
    assert_equal(memory.get(out), np.pad(x, (-start, 2048 + start - count)).reshape(4, 512).sum(0))
    assert bool(re.search(r"@%p\d+ ld\.global", launched[-1].asm["ptx"])) == is_masked


@eft.jit
def copy_from(source, target, starts, stride, CASE: tl.constexpr):
    start = stride if CASE == "argument" else tl.load(starts)
    if CASE != "branch" or stride < 0:
        tl.multiple_of(start, 4)
    tl.store(target + tl.arange(0, 512), tl.load(source + start + tl.arange(0, 512)))


@pytest.mark.parametrize(
    "case, start, is_wide", [("statement", 4, True), ("branch", 3, False), ("argument", 3, False)]
)
def test_a_hint_whose_result_is_dropped_holds_where_it_was_made(gpu, launched, case, start, is_wide):
    memory = Memory(gpu)
    x, out = memory.small(516), memory.empty(512)
    copy_from[(1,)](memory.put(x), out, memory.put([start], tl.int32), start, case)
    assert_equal(memory.get(out), x[start : start + 512])
    assert bool(re.search(r"ld\.global\.v4", launched[-1].asm["ptx"])) == is_wide


@pytest.mark.parametrize("dtype", [tl.float16, tl.float32], ids=str)
def test_atomic_sums_of_floats_go_in_vectors(gpu, launched, dtype):
    test_atomics.test_each_operation_returns_the_old_value(Memory(gpu), "add", dtype, 2032, 2048)
    ptx = launched[-1].asm["ptx"]
    version, target = re.search(r"version (\S+)\s+.target sm_(\d+)", ptx).groups()
    assert bool(re.search(r"atom.*\.v4\.", ptx)) == (int(target) >= 90 and float(version) >= 8.1)
    assert ("f16x2" in ptx) == (dtype == tl.float16 and int(target) >= 70)


def test_a_constant_divisor_needs_no_division(gpu, launched):
    test_arithmetic.test_division_by_constants(Memory(gpu), tl.uint32)
    assert not re.search(r"\b(div|rem)\.", launched[-1].asm["ptx"])


def test_wide_division_calls_no_routine(gpu, launched):
    test_arithmetic.test_wide_division_at_every_magnitude(Memory(gpu), tl.int64, None)
    assert not re.search(r"\b(div|rem)\.", launched[-1].asm["ptx"])

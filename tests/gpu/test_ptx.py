"""What right answers cannot show: that the PTX takes the fast paths, and that ptxas agrees."""

import re

import numpy as np
import pytest

import eft
import eft.language as tl

from . import test_access, test_arithmetic, test_atomics, test_dot, test_matmul, test_reduce
from .harness import PTXAS, Memory, assemble, assert_equal, count_instructions, grid2, target_of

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


@eft.jit
def scale_by_row(source, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + at, tl.load(source + at // WIDTH) * (at // WIDTH))


def test_a_vector_within_one_row_is_divided_once(gpu, launched):
    memory = Memory(gpu)
    source = memory.small(64)
    out = memory.empty(1024, tl.int32)
    scale_by_row[(2,)](memory.put(source, tl.int32), out, 28, num_warps=4)
    rows = np.arange(1024) // 28
    assert_equal(memory.get(out), source[rows] * rows)
    assert count_instructions(launched, "mul.hi") == 1


@eft.jit
def subtract_row_sums(source, out, M: tl.constexpr, N: tl.constexpr):
    tile = tl.load(source + grid2(M, N))
    tl.store(out + grid2(M, N), tile - tl.sum(tile, 1)[:, None])


@pytest.mark.parametrize(("shape", "warps", "skip"), [((8, 64), 2, 1), ((4, 512), 4, 0), ((16, 256), 8, 0)])
def test_warps_that_can_take_whole_rows_reduce_them_alone(gpu, launched, shape, warps, skip):
    memory = Memory(gpu)
    source = memory.small(shape)
    out = memory.empty(shape, skip=skip)
    subtract_row_sums[(1,)](memory.put(source, skip=skip), out, *shape, num_warps=warps)
    assert_equal(memory.get(out), source - source.sum(1, keepdims=True))
    assert "st.shared" not in launched[-1].asm["ptx"]


@eft.jit
def sum_strided_rows(source, out):
    rows, columns = tl.arange(0, 32), tl.arange(0, 16)
    tile = tl.load(source + rows[:, None] * 1024 + columns[None, :] % 49 * 64)
    tl.store(out + rows, tl.sum(tile, 1))


def test_lanes_that_would_share_no_line_take_different_rows(gpu, launched):
    memory = Memory(gpu)
    source = memory.small((32, 16, 64))
    out = memory.empty(32)
    sum_strided_rows[(1,)](memory.put(source), out, num_warps=1)
    assert_equal(memory.get(out), source[:, :, 0].sum(1))
    assert "shfl.sync.bfly" not in launched[-1].asm["ptx"]


@eft.jit
def to_planes(source, out, PLANE: tl.constexpr, N: tl.constexpr):
    """From channels last to channels first."""
    pixels = tl.program_id(0) * N + tl.arange(0, N)[:, None]
    channels = tl.arange(0, N)[None, :]
    tile = tl.load(source + pixels * N + channels)
    tl.store(out + pixels // PLANE * (N * PLANE) + channels * PLANE + pixels % PLANE, tile)


@pytest.mark.parametrize(("plane", "n"), [(49, 64), (64, 32)])
def test_a_transposed_store_passes_through_shared_memory(gpu, launched, plane, n):
    memory = Memory(gpu)
    source = memory.small((n, plane, n), 1000)
    out = memory.empty((n, n, plane))
    to_planes[(plane,)](memory.put(source), out, plane, n)
    assert_equal(memory.get(out), source.transpose(0, 2, 1))
    assert re.search(r"st\.shared|stmatrix", launched[-1].asm["ptx"])


@eft.jit
def add_to_transposed(halves, singles, out, N: tl.constexpr):
    at = grid2(N, N)
    total = tl.load(halves + tl.trans(at)) + tl.load(singles + at) + tl.load(singles + N * N + at)
    tl.store(out + at, total)


def test_only_the_lighter_side_of_a_transpose_is_converted(gpu, launched):
    memory = Memory(gpu)
    halves, singles = memory.small((64, 64)), memory.small((2, 64, 64))
    out = memory.empty((64, 64))
    add_to_transposed[(1,)](memory.put(halves, tl.float16), memory.put(singles), out, 64)
    assert_equal(memory.get(out), halves.T + singles.sum(0))
    assert count_instructions(launched, "bar.sync") == 1


@eft.jit
def scale_by_group(source, scales, out, N: tl.constexpr):
    rows = tl.program_id(0) * N + tl.arange(0, N)[:, None]
    columns = tl.arange(0, N)[None, :]
    at = rows + columns * (2 * N)
    tl.store(out + at, tl.load(source + at) * tl.load(scales + rows // N * N + columns))


def test_a_load_that_repeats_one_row_needs_no_transpose(gpu, launched):
    memory = Memory(gpu)
    source, scales = memory.small((64, 2, 64)), memory.small((2, 64))
    out = memory.empty(source.shape, tl.float16)
    scale_by_group[(2,)](memory.put(source, tl.float16), memory.put(scales), out, 64)
    assert_equal(memory.get(out), source * scales.T[:, :, None])
    assert "st.shared" not in launched[-1].asm["ptx"]

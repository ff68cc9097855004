"""What right answers cannot show: that the PTX takes the fast paths, and that ptxas agrees."""

import re

import pytest

import eft.language as tl

from . import test_access, test_dot, test_matmul, test_reduce
from .harness import PTXAS, Memory, assemble, target_of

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

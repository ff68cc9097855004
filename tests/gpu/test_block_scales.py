"""Scales that a loop loads for each column, though a whole block of columns shares one."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal

parametrize = pytest.mark.parametrize
ROWS, COLUMNS, STEP, TRIPS = map(tl.constexpr, (64, 128, 64, 5))


@eft.jit
def multiply_by_blocks(a, b, scales, c, width, first, GROUP: tl.constexpr, FIRST: tl.constexpr):
    rows, depths = tl.arange(0, ROWS)[:, None], tl.arange(0, STEP)
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    groups = (columns + FIRST) // GROUP
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for trip in range(TRIPS):
        left = tl.load(a + rows * (TRIPS * STEP) + trip * STEP + depths[None, :])
        right = tl.load(b + (trip * STEP + depths[:, None]) * width + columns)
        total += tl.dot(left, right) * tl.load(scales + groups * TRIPS + trip, groups >= first, other=2)
    tl.store(c + rows * width + columns, total)


@parametrize("group, offset", [(128, 0), (256, 128), (64, 0), (128, 1), (192, 0)])
@parametrize("first, stages", [(0, 1), (0, 3), (1, 3)])
def test_each_column_has_its_own_groups_scale(memory, launched, group, offset, first, stages):
    a, b, scales = memory.small((64, 320)), memory.small((320, 384)), memory.small((7, 5))
    inputs, c = (memory.put(a, tl.float16), memory.put(b, tl.float16)), memory.empty((64, 384))
    multiply_by_blocks[(3,)](*inputs, memory.put(scales), c, 384, first, group, offset, num_stages=stages)

    scales[:first] = 2
    by_column = scales[(np.arange(384) + offset) // group]
    assert_equal(
        memory.get(c), np.einsum("mtk,tkn,nt->mn", a.reshape(64, 5, 64), b.reshape(5, 64, 384), by_column)
    )
    if stages > 1 and memory.device.is_gpu:
        is_uniform = group % 128 == 0 and offset % 128 == 0
        is_copied = "cp.async.ca" in launched[-1].asm["ptx"]
        assert not (is_uniform and is_copied)

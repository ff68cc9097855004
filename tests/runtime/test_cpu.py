"""What is particular to the CPU: work done straight in the arguments' memory, threads and Ctrl-C."""

import numpy as np
import pytest

import eft
import eft.language as tl

BLOCKS = [256, 8192]  # The second is computed in strips.


@eft.jit
def blend(x, y, out, count, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, (tl.load(x + i, i < count) * 2 + 1) * 3 - tl.load(y + i, i < count), i < count)


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("shift", [-100, -1, 0, 1, 100])
@pytest.mark.parametrize("missing", [0, 3])
def test_a_store_may_overlap_what_was_loaded(block, shift, missing):
    memory, count = np.arange(2 * block + 400, dtype=np.float32), block - missing
    x, y, out = (memory[start : start + count] for start in (200, block + 200, 200 + shift))
    expected = memory.copy()
    expected[200 + shift :][:count] = (x * 2 + 1) * 3 - y
    blend[(1,)](x, y, out, count, block)
    assert (memory == expected).all()


@eft.jit
def shuffle(x, y, total, turns, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    first = tl.load(x + i)
    for _ in range(turns):
        old_x, old_y = tl.load(x + i), tl.load(y + i)
        new_x = old_y + first
        tl.store(x + i, new_x)
        tl.store(y + i, old_x * 2)
        tl.store(total + i, tl.load(total + i) + new_x)


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("picks", [(0, 1, 2), (0, 0, 2), (0, 1, 0), (0, 0, 0)])
def test_values_outlive_stores_to_the_memory_that_they_came_from(block, picks):
    actual = np.arange(3 * block, dtype=np.float32).reshape(3, block)
    expected = actual.copy()
    x, y, total = (expected[pick] for pick in picks)
    first = x.copy()
    for _ in range(3):
        old_x, new_x = x.copy(), y + first
        x[:] = new_x
        y[:] = old_x * 2
        total += new_x
    shuffle[(1,)](*(actual[pick] for pick in picks), 3, block)
    assert (actual == expected).all()


@eft.jit
def centre(x, out, width, stride, BLOCK: tl.constexpr):
    row, total = tl.program_id(0) * stride, tl.zeros([BLOCK], tl.float32)
    for first in range(0, width, BLOCK):
        column = first + tl.arange(0, BLOCK)
        total += tl.load(x + row + column, column < width, 0.0)
    for first in range(0, width, BLOCK):
        column = first + tl.arange(0, BLOCK)
        tl.store(
            out + row + column,
            tl.load(x + row + column, column < width) - tl.sum(total) / width,
            column < width,
        )


def test_long_launches_of_many_sizes_give_the_bits_of_short_ones():
    x = np.random.default_rng(0).random((2000, 1024), np.float32)
    for width in [
        256,
        512,
        16,
        240,
        272,
        768,
        1008,
        32,
        48,
        64,
        80,
        256,
    ]:  # More than are given plans of their own.
        long, short = np.zeros_like(x), np.zeros_like(x[:1])
        centre[(len(x),)](x, long, width, 1024, 256)
        centre[(1,)](x, short, width, 1024, 256)
        assert (long[:1] == short).all() and not long[:, width:].any()
        np.testing.assert_allclose(
            long[:, :width], x[:, :width] - x[:, :width].mean(1, keepdims=True), atol=1e-6
        )
    with pytest.raises(eft.EftError, match=r"(?s)test_cpu.py:\d+.*out-of-bounds load: program \(2000,"):
        centre[(len(x) + 1,)](x, long, 256, 1024, 256)


@eft.jit
def spin(flag, first):
    if tl.program_id(0) >= first:
        while tl.load(flag) == 0:
            tl.store(flag, 0)


@pytest.mark.parametrize("grid, first", [((1,), 0), ((64,), 63), ((2**31 - 1, 2**20), 2**31 - 1)])
def test_ctrl_c_stops_an_endless_loop_or_grid(press_ctrl_c, grid, first):
    flag = np.ones(1, np.int32)
    spin[(1,)](flag, first)
    flag[0] = 0
    press_ctrl_c(0.1)
    with pytest.raises(KeyboardInterrupt):
        spin[grid](flag, first)
    x = np.ones(256, np.float32)
    blend[(1,)](x, x, x, 256, 256)
    assert (x == 8).all()


THREADS = """
    import os, numpy as np, eft, eft.language as tl

    @eft.jit
    def count(total):
        tl.atomic_add(total, 1)

    {}
    before, total = len(os.listdir("/proc/self/task")), np.zeros(1, np.int32)
    count[(100_000,)](total)
    print(total[0], 1 + len(os.listdir("/proc/self/task")) - before)
"""


def test_threads_follow_the_affinity_unless_they_are_set(simulate):
    confined = THREADS.format("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])")
    assert simulate(confined, EFT_NUM_THREADS="") == "100000 1"
    assert simulate(confined, EFT_NUM_THREADS=3) == "100000 3"


MODES = """
    import ctypes, ctypes.util, platform, numpy as np, torch, eft, eft.language as tl

    @eft.jit
    def scale(x, out, factor, tiny):
        i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(out + i, tl.load(x + i) * factor + tiny + 1e-300 * 1e-10 * 1e270 + 0.1 / 3 * 1e-38)

    x = np.random.default_rng(0).random(1 << 20).astype(np.float32) * np.float32(3e-38)
    expected = x * np.float32(0.7) + np.float32(1e-41) + np.float32(1e-40) + np.float32(0.1 / 3 * 1e-38)
    libm, out = ctypes.CDLL(ctypes.util.find_library("m")), np.empty_like(x)
    upward = 0x800 if platform.machine() == "x86_64" else 0x400000
    factor, tiny = 0.7, 1e-41
    for is_odd in True, False, True:
        torch.set_flush_denormal(is_odd)
        libm.fesetround(upward * is_odd)
        scale[(1024,)](x, out, factor, tiny, enable_fp_fusion=False)
        is_kept = libm.fegetround() == upward * is_odd and ((x[:64] * x.dtype.type(1e-3)).any() != is_odd)
        print((out.view(np.int32) == expected.view(np.int32)).all(), is_kept)
"""


def test_no_threads_floating_point_mode_changes_a_result(simulate):
    assert simulate(MODES, EFT_NUM_THREADS=3).split() == ["True"] * 6

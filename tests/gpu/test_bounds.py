"""With default settings, a launch on a GPU stays inside its tensors' storage."""

import inspect
import os
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pytest

import eft
import eft.language as tl
from eft.runtime.errors import KernelFault

from .harness import assert_equal, grid2

parametrize = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("error")


def fresh(kernel):
    """One that has given no warning yet."""
    return eft.jit(kernel.fn)


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"test_bounds.py:{first + next(i for i, line in enumerate(lines) if text in line)}:"


def run_script(tmp_path, script):
    """For a launch that leaves the GPU unusable."""
    path = tmp_path / "script.py"
    path.write_text("import numpy as np, eft, eft.language as tl\n" + textwrap.dedent(script))
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(eft.__path__[0])}
    return subprocess.run(
        [sys.executable, path], env=environment, capture_output=True, text=True, timeout=300
    )


@eft.jit
def copy(x, out, shift, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i + shift)
    tl.store(out + i, values)


@parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
@parametrize("size, shift", [(250, 0), (255, 0), (256, 16), (256, -16), (256, -1), (3, 0), (256, 2**30)])
def test_a_stray_load_gives_zero(gpu, dtype, size, shift):
    x, out = (np.arange(size) % 100 + 1).astype(dtype), gpu.put(np.ones(256, dtype))
    with pytest.warns(RuntimeWarning, match="out-of-bounds load.*'x'") as caught:
        fresh(copy)[(2,)](gpu.put(x), out, shift, 128)
    index = np.arange(256) + shift
    assert_equal(gpu.get(out), np.where((index >= 0) & (index < size), x[index.clip(0, size - 1)], 0))
    assert line_of(copy, "tl.load") in str(caught[0].message)


def test_a_line_warns_once_whatever_the_sizes(gpu):
    kernel, out = fresh(copy), gpu.put(np.ones(256, np.float32))
    with pytest.warns(RuntimeWarning) as caught:
        for size, block in (250, 128), (250, 128), (201, 128), (200, 64):
            kernel[(256 // block,)](gpu.put(np.ones(size, np.float32)), out, 0, block)
            assert gpu.get(out).sum() == size
    assert len(caught) == 1


def test_a_launch_may_reach_past_a_view_into_its_storage(gpu):
    x, out = gpu.put(np.arange(300, dtype=np.int32)), gpu.put(np.zeros(256, np.int32))
    fresh(copy)[(2,)](x[20:30], out[:1], -20, 128)
    assert_equal(gpu.get(out), np.arange(256))


def test_a_stray_store_raises_and_nothing_runs(gpu):
    x, out = gpu.put(np.ones(256, np.float32)), gpu.put(np.zeros(255, np.float32))
    with pytest.raises(KernelFault, match=r"program \(1, 0, 0\) writes offset 255 of 'out'") as caught:
        copy[(2,)](x, out, 0, 128)
    assert line_of(copy, "tl.store") in str(caught.value)
    assert_equal(gpu.get(out), 0)
    copy[(1,)](x, out, 0, 128)
    assert gpu.get(out).sum() == 128


@eft.jit
def by_loop(x, y, n):
    for i in range(n):
        tl.store(x + i, 1)


@eft.jit
def by_carried_pointer(x, y, n):
    for _ in range(0, 2 * n, 2):
        tl.store(x, 1)
        x += 1


@eft.jit
def by_counting_down(x, y, n):
    for i in range(99, 99 - n, -1):
        tl.store(x + i, 1)


@eft.jit
def by_atomic(x, y, n):
    i = tl.arange(0, 128)
    tl.atomic_add(x + i, 1, i < n)


@eft.jit
def by_branch(x, y, n):
    for i in range(128):
        if i < n:
            tl.store(x + i, 1)


@eft.jit
def by_quotient(x, y, n):
    i = tl.arange(0, 128)
    tl.store(x + i // 7 * 7 + i % 7, 1, i < n)


@eft.jit
def by_chosen_pointer(x, y, n):
    i = tl.arange(0, 128)
    tl.store((x if n > 50 else y) + i, 1, i < n)


@eft.jit
def by_block_pointer(x, y, n):
    tl.store(
        tl.make_block_ptr(x, (n,), (1,), (0,), (128,), (0,)),
        tl.full((128,), 1, tl.int32),
        boundary_check=(0,),
    )


@eft.jit
def by_descriptor(x, y, n):
    tl.make_tensor_descriptor(x, [n], [1], [128]).store([0], tl.full((128,), 1, tl.int32))


@eft.jit
def by_narrower_type(x, y, n):
    i = tl.arange(0, 512)
    tl.store(x.to(tl.pointer_type(tl.int8)) + i, i % 4 == 0, i < 4 * n - 3)


@parametrize(
    "kernel",
    [
        by_loop, by_carried_pointer, by_counting_down, by_atomic, by_branch, by_quotient, by_chosen_pointer,
        by_block_pointer, by_descriptor, by_narrower_type,
    ],
    ids=lambda kernel: kernel.__name__,
)  # fmt: skip
def test_the_host_finds_one_element_too_many(gpu, kernel):
    x, y = gpu.put(np.zeros(100, np.int32)), gpu.put(np.zeros(1000, np.int32))
    with pytest.raises(KernelFault, match="offset (100|400|-1) of 'x'"):
        kernel[(1,)](x, y, 101)
    kernel[(1,)](x, y, 100)
    assert_equal(gpu.get(x), 1)


@eft.jit
def matmul(a, b, c, M, N, K, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    k = tl.arange(0, 32)
    a += (rows % M)[:, None] * K + k[None, :]
    b += k[:, None] * N + (columns % N)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for _ in range(0, K, 32):
        x = tl.load(a)
        y = tl.load(b)
        total = tl.dot(x, y, total)
        a += 32
        b += 32 * N
    tl.store(c + rows[:, None] * N + columns[None, :], total, (rows < M)[:, None] & (columns < N)[None, :])


def test_a_matmul_with_no_mask_on_k_is_right_and_names_its_line(gpu):
    M, N, K = (72, 40, 500) if gpu.is_simulated else (500, 500, 500)
    rng = np.random.default_rng(0)
    a, b = rng.integers(-3, 4, (M, K)).astype(np.float16), rng.integers(-3, 4, (K, N)).astype(np.float16)
    c = gpu.put(np.zeros((M, N), np.float32))
    with pytest.warns(RuntimeWarning, match="'b'") as caught:
        fresh(matmul)[eft.cdiv(M, 64), eft.cdiv(N, 64)](gpu.put(a), gpu.put(b), c, M, N, K, 64)
    assert_equal(gpu.get(c), a.astype(float) @ b.astype(float))
    assert line_of(matmul, "tl.load(b)") in str(caught[0].message)


def test_a_masked_element_keeps_its_other(gpu):
    @eft.jit
    def kernel(x, out):
        i = tl.arange(0, 16)
        tl.store(out + i, tl.load(x + i, i < 12, 7))

    out = gpu.put(np.zeros(16, np.int32))
    with pytest.warns(RuntimeWarning):
        kernel[(1,)](gpu.put(np.ones(10, np.int32)), out)
    assert gpu.get(out).tolist() == [1] * 10 + [0] * 2 + [7] * 4


def test_a_window_that_claims_too_much_reads_zeros(gpu):
    @eft.jit
    def kernel(x, out, rows):
        tl.store(
            out + grid2(16, 16), tl.make_tensor_descriptor(x, [rows, 16], [16, 1], [16, 16]).load([0, 0])
        )

    out = gpu.put(np.ones((16, 16), np.float32))
    with pytest.warns(RuntimeWarning):
        kernel[(1,)](gpu.put(np.ones((10, 16), np.float32)), out, 16)
    assert_equal(gpu.get(out), (np.arange(16) < 10)[:, None])


@eft.jit
def sum_up_to(x, length, out):
    i = tl.arange(0, 128)
    tl.store(out, tl.sum(tl.load(x + i, i < tl.load(length), 0)))


def test_a_mask_from_memory_is_checked_on_the_device(gpu):
    kernel, x, out = fresh(sum_up_to), gpu.put(np.ones(100, np.int32)), gpu.put(np.zeros(1, np.int32))
    kernel[(1,)](x, gpu.put(np.int32([100])), out)
    assert gpu.get(out)[0] == 100
    with pytest.warns(RuntimeWarning, match="outside the storage of 'x'"):
        for _ in range(2):  # The host looks at its next launch.
            kernel[(1,)](x, gpu.put(np.int32([120])), out)
            assert gpu.get(out)[0] == 100


def test_a_store_that_only_the_device_can_judge_ends_the_launch(gpu, tmp_path):
    done = run_script(tmp_path, """
        @eft.jit
        def fill(x, length):
            i = tl.arange(0, 128)
            tl.store(x + i, 1, i < tl.load(length))

        x = eft.to_device(np.zeros(100, np.int32), "cuda")
        for length in 100, 101:
            fill[(1,)](x, eft.to_device(np.int32([length]), "cuda"))
            print(x.numpy().sum())
    """)  # fmt: skip
    assert done.stdout == "100\n"
    assert "KernelFault" in done.stderr and "script.py:6: error: out-of-bounds store" in done.stderr


@eft.jit
def pick(x, index, out):
    tl.store(out, tl.load(x + tl.arange(0, 8))[index])


@parametrize("index", [-9, 8, 2**20])
def test_an_index_outside_its_tile_raises(device, index):
    x, out = device.put(np.arange(8, dtype=np.int32)), device.put(np.zeros(1, np.int32))
    with pytest.raises(KernelFault, match="index"):
        pick[(1,)](x, index, out)
    pick[(1,)](x, -2, out)
    assert device.get(out)[0] == 6


def test_a_loaded_index_is_asserted_on_the_device(gpu, tmp_path):
    done = run_script(tmp_path, """
        @eft.jit
        def pick(x):
            tl.store(x, (tl.arange(0, 8) * 10)[tl.load(x)])

        x = eft.to_device(np.int32([3]), "cuda")
        for _ in range(2):
            pick[(1,)](x)
            print(x.numpy()[0])
    """)  # fmt: skip
    assert done.stdout == "30\n"
    assert "script.py:5: error: device-side assertion failed" in done.stderr


def test_guards_and_assertions_hold_in_a_cuda_graph(gpu, tmp_path):
    if gpu.is_simulated:
        pytest.skip("the simulator does not replay graphs")
    done = run_script(tmp_path, """
        import torch

        @eft.jit(debug=True)
        def kernel(x, out):
            values = tl.load(x + tl.arange(0, 128))
            tl.device_assert(values >= 0, "negative")
            tl.store(out, tl.sum(values))

        x, out, graph = torch.ones(100, device="cuda"), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            kernel[(1,)](x, out)
        for value in 2, -1:
            x.fill_(value)
            graph.replay()
            print(out.item())
    """)  # fmt: skip
    assert done.stdout == "200.0\n"
    assert "out-of-bounds load" in done.stderr and "device-side assertion failed: negative" in done.stderr


def test_random_tiles_are_refused_exactly_when_they_stray(gpu):
    """NumPy lists every address, where the host only reasons about them."""

    @eft.jit(do_not_specialize=["start", "stride", "rows", "columns", "step", "modulus"])
    def kernel(x, start, stride, rows, columns, step, modulus):
        row = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
        column = tl.arange(0, 8)[None, :]
        for first in range(0, columns, 8):
            offsets = start + row % modulus * stride + (first + column) * step
            tl.store(x + offsets, 1, (row < rows) & (first + column < columns))

    rng = np.random.default_rng(0)
    for _ in range(150):
        (stride, step), (rows, columns, modulus) = rng.integers(-9, 30, 2), rng.integers(1, 20, 3)
        offsets = np.arange(rows)[:, None] % modulus * stride + np.arange(columns) * step
        start = -offsets.min() - rng.choice([0, 0, 1])
        size = max(1, start + offsets.max() + rng.choice([1, 1, 0]))
        x, arguments = gpu.put(np.zeros(size, np.int8)), (start, stride, rows, columns, step, modulus)
        if start + offsets.min() < 0 or start + offsets.max() >= size:
            with pytest.raises(KernelFault, match="was not launched"):
                kernel[(5,)](x, *arguments)
        else:
            kernel[(5,)](x, *arguments)
            assert np.flatnonzero(gpu.get(x)).tolist() == np.unique(start + offsets).tolist()


def test_a_warning_that_is_an_error_is_raised(gpu):
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
        warnings.simplefilter("error")
        fresh(copy)[(1,)](gpu.put(np.ones(3)), gpu.put(np.ones(16)), 0, 16)


def test_a_loop_whose_step_wrapped_is_judged_going_down(gpu):
    @eft.jit
    def kernel(x, start, half):
        for i in range(start, -5, 2 * half + 1):
            tl.store(x + i, 1)

    with pytest.raises(KernelFault, match="offset -. of 'x'"):
        kernel[(1,)](gpu.put(np.zeros(8, np.int32)), 7, 2**31 - 1)

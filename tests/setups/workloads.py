"""Work for a simulated machine, in a process of its own. Each function checks its results against NumPy."""

import sys
from pathlib import Path

import numpy as np

import eft
import eft.language as tl
from eft import _core

sys.path.insert(0, str(Path(__file__).parents[1]))

from conftest import Device
from gpu import test_arithmetic, test_atomics, test_dot, test_matmul, test_reduce, test_windows
from gpu.harness import Memory, assert_equal, grid2


def on(index=0):
    return Memory(Device(f"cuda:{index}"))


@eft.jit
def add(x, y, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < count
    tl.store(out + offsets, tl.load(x + offsets, mask) + tl.load(y + offsets, mask), mask)


def vector_add(memory, dtype=tl.float32):
    x, y = memory.small((2, 5003), 100)
    out = memory.empty(5003, dtype)
    add[(5,)](memory.put(x, dtype), memory.put(y, dtype), out, 5003, 1024)
    assert_equal(memory.get(out), x + y)


def matmul(memory, format):
    test_matmul.check_matmul(memory, (200, 144, 176), (128, 128, 32), format)


def attention(memory, dtype=tl.float16):
    test_dot.test_attention(memory, True, dtype, 200, (64, 64, 64), 4, 2)


@eft.jit
def transpose(x, out, N: tl.constexpr):
    tl.store(out + grid2(N, N), tl.trans(tl.load(x + grid2(N, N))))


def oversized(memory):
    """As written, each needs 128 KiB of shared memory or more."""
    test_matmul.check_matmul(memory, (128, 256, 256), (128, 256, 128), "fp16", num_warps=8, num_stages=4)
    test_matmul.check_matmul(memory, (128, 128, 128), (128, 128, 128), "ieee", num_warps=8)
    test_dot.test_attention(memory, False, tl.float16, 128, (128, 128, 256), 8, 3)
    x, out = memory.small((256, 256), 1000), memory.empty((256, 256))
    transpose[(1,)](memory.put(x), out, 256, num_warps=16)
    assert_equal(memory.get(out), x.T)


def every_kind(memory):
    """Small kernels that between them use each feature by which targets differ."""
    test_dot.test_attention(memory, True, tl.float16, 16, (16, 16, 16), 1, 1)
    test_matmul.check_matmul(memory, (64, 16, 48), (64, 16, 16), "bf16")
    test_windows.test_matmul_of_windows_that_overhang(memory, (64, 64, 16), 4, 2, tl.float16, 32, False)
    test_reduce.test_scans_by_dtype(memory, tl.bfloat16, 1)
    test_arithmetic.test_narrowing_one_element_a_thread(memory, tl.float8e4nv)
    for dtype in tl.float16, tl.bfloat16, tl.float64:
        test_atomics.test_colliding_additions(memory, dtype, "acq_rel", "gpu")


class Tensor:
    """As much of torch's as the built-in operators ask for, since torch cannot use the simulator."""

    is_cuda = True

    def __init__(self, array):
        self.array, self.dtype, self.shape = (
            eft.to_device(array, "cuda:0"),
            TORCH_DTYPES[array.dtype.name],
            array.shape,
        )
        self.stride = lambda: tuple(stride // array.itemsize for stride in array.strides)
        self.data_ptr, self.get_device = self.array.data_ptr, lambda: 0


TORCH_DTYPES = {name: object() for name in ("float32", "float16", "bfloat16", "int32", "int64", "int8")}


def mamba2_scan(dtype, tolerance, batch=2, length=171, heads=4, head_size=64, state_size=64):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, length, heads, head_size)).astype(dtype)
    B, C = rng.standard_normal((2, batch, length, 1, state_size)).astype(dtype)
    dt = (rng.random((batch, length, heads)) / 10).astype(dtype)
    A, D = -np.logspace(-1, 0.5, heads, dtype=np.float32), rng.standard_normal(heads, np.float32)

    operators = _core.connect_operators(
        tuple(TORCH_DTYPES.values()), lambda _, size: Tensor(np.full(size, 0xFF, np.uint8).view(np.int32))
    )
    inputs, y = dict(x=x, dt=dt, A=A, B=B, C=C, D=D), Tensor(np.full_like(x, np.nan))
    operators["chunk_scan"](**{name: Tensor(array) for name, array in inputs.items()}, y=y)

    x, dt, B, C = (array.astype(np.float64) for array in (x, dt, B, C))
    state, expected = np.zeros((batch, heads, head_size, state_size)), x * D[:, None]
    for t in range(length):
        step = dt[:, t, :, None, None]
        state = np.exp(step * A[:, None, None]) * state + step * x[:, t, ..., None] * B[:, t, :, None]
        expected[:, t] += (state * C[:, t, :, None]).sum(-1)
    assert np.linalg.norm(y.array.numpy() - expected) < tolerance * np.linalg.norm(expected)

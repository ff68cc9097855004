"""Moves numbers to a device and back, and compares them."""

import os
import re
import shutil
import subprocess
import tempfile

import numpy as np

import eft
import eft.language as tl

from .formats import decode, encode, rounded, storage

PTXAS = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")
GUARD = 64  # Elements after each tensor, which no kernel may change.
POISON = 0xFF  # As every byte of a float, NaN.


class Memory:
    """Tensors of any dtype on one device, and the random numbers to fill them with."""

    def __init__(self, device):
        self.device = device
        self.rng = np.random.default_rng(0)
        self._tensors = {}

    def random(self, shape, dtype=tl.float32):
        """Normal floats that `dtype` holds exactly, or integers over its whole range."""
        if dtype.is_floating():
            return rounded(self.rng.standard_normal(shape), dtype)
        if dtype == tl.int1:
            return self.rng.random(shape) < 0.5
        return self.rng.integers(0, 1 << 64, shape, np.uint64).astype(storage(dtype))

    def small(self, shape, limit=3):
        """Integers whose sums and products are exact in any order."""
        return self.rng.integers(-limit, limit + 1, shape)

    def put(self, values, dtype=tl.float32, skip=0):
        """`skip` elements go before the tensor, to give it the alignment of an offset view."""
        return self._place(encode(values, dtype), dtype, skip)

    def empty(self, shape, dtype=tl.float32, skip=0):
        return self._place(_poison(np.prod(shape, dtype=int), dtype).reshape(shape), dtype, skip)

    def get(self, tensor):
        _, whole, shape, dtype, skip = self._tensors[id(tensor)]
        stored = self.device.get(whole)
        guards = np.concatenate([stored[:skip], stored[-GUARD:]])
        assert guards.tobytes() == _poison(skip + GUARD, dtype).tobytes(), "a store fell outside the tensor"
        return decode(stored[skip:-GUARD].reshape(shape), dtype)

    def _place(self, stored, dtype, skip):
        whole = self.device.put(np.concatenate([_poison(skip, dtype), stored.ravel(), _poison(GUARD, dtype)]))
        tensor = eft.reinterpret(whole[skip : skip + stored.size], dtype)
        self._tensors[id(tensor)] = tensor, whole, stored.shape, dtype, skip
        return tensor


def _poison(count, dtype):
    byte = 1 if dtype == tl.int1 else POISON
    return np.full(count * storage(dtype).itemsize, byte, np.uint8).view(storage(dtype))


def target_of(ptx):
    """Such as (90, "a")."""
    number, suffix = re.search(r"\.target sm_(\d+)(\w*)", ptx).groups()
    return int(number), suffix


def hoppers_ptx(memory, launched):
    """The last launch's, or None on any other device."""
    ptx = launched[-1].asm["ptx"] if memory.device.is_gpu else None
    return ptx if ptx and target_of(ptx) == (90, "a") else None


def hopper_uses(instruction, memory, launched):
    """Whether the last launch has an instruction that only Hopper may. None on any other device."""
    if ptx := hoppers_ptx(memory, launched):
        return instruction in ptx
    if memory.device.is_gpu:
        assert instruction not in launched[-1].asm["ptx"]
    return None


def count_instructions(launched, *words):
    """In the last launch's PTX."""
    ptx = launched[-1].asm["ptx"]
    return sum(map(ptx.count, words))


def assemble(ptx):
    """Returns what ptxas has to say. Its recent versions make code for nothing older than sm_75."""
    sm, suffix = target_of(ptx)
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as file:
        file.write(ptx)
        file.flush()
        command = [PTXAS, f"-arch=sm_{max(sm, 75)}{suffix}", "-v", file.name, "-o", os.devnull]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def assert_equal(actual, expected):
    """NaN equals NaN."""
    np.testing.assert_array_equal(actual, np.broadcast_to(expected, actual.shape))


def assert_within(actual, expected, bound):
    """Each element is within its own `bound`; infinities and NaNs must match."""
    expected = np.broadcast_to(expected, actual.shape)
    with np.errstate(invalid="ignore"):
        near = np.isfinite(expected) & (abs(actual - expected) <= bound)
    np.testing.assert_array_equal(np.where(near, expected, actual), expected)


def name(value):
    """A parameter's part of a test's name."""
    if isinstance(value, (tuple, list)):
        return "x".join(map(name, value))
    return getattr(value, "__name__", None) or str(value)


@eft.jit
def grid2(M: tl.constexpr, N: tl.constexpr):
    """The offsets of a row-major tile."""
    return tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]


@eft.jit
def grid3(B: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    return tl.arange(0, B)[:, None, None] * (M * N) + grid2(M, N)[None, :, :]


@eft.jit
def store_flat(pointer, tile):
    """Stores a tile of any rank in row-major order."""
    tl.store(pointer + tl.reshape(tl.arange(0, tile.numel), tile.shape), tile)


@eft.jit
def apply_libdevice(source, out, NAME: tl.constexpr, N: tl.constexpr):
    offsets = tl.arange(0, N)
    tl.store(out + offsets, getattr(tl.extra.libdevice, NAME)(tl.load(source + offsets)))

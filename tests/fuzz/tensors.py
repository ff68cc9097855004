"""The memory behind a generated kernel's arguments."""

import functools
import zlib

import numpy as np
from gpu.formats import encode, storage

import eft
import eft.language as tl
from eft.tools.tensor_descriptor import TensorDescriptor

from .program import EXACT, FLAT, REACH, SMALL, TABLE_LIMIT, HostDescriptor, Known, Tensor, limits

GUARD = 32  # Elements on either side of an output.


@functools.cache
def contents(kind):
    """Of the inputs of a dtype, or of the one with that name. Outputs start with the same."""
    rng, count = np.random.default_rng(zlib.crc32(kind.encode())), 2 * REACH + 16
    if kind == "table":
        return rng.integers(0, TABLE_LIMIT + 1, count, np.int32)
    if kind == "flat":
        return np.full(count, FLAT, np.int32)
    dtype = getattr(tl, kind)
    if kind in EXACT:
        return rng.choice(encode([-0.0, *range(-SMALL, SMALL + 1)], dtype), count)
    if kind == "int1":
        return rng.random(count) < 0.5
    anything = rng.integers(0, 2**64, count, np.uint64).astype(storage(dtype))
    near_zero = rng.integers(-4, 9, count).astype(storage(dtype))
    ends = rng.choice(np.array(limits(kind), storage(dtype)), count)
    draw = rng.random(count)
    return np.select([draw < 0.02, draw < 0.5], [ends, anything], near_zero)


def encoded(known):
    dtype = getattr(tl, known.dtype)
    return encode(known.numbers, dtype) if known.dtype in EXACT else np.array(known.numbers, storage(dtype))


@functools.cache
def _input(kind, device):
    return eft.to_device(contents(kind), device)


def _padded_with_zeros(tensor):
    """The CPU would raise at a stray load, so there it finds the zero that a GPU is to give."""
    kept = slice(REACH + tensor.skip, REACH + tensor.skip + tensor.cut_at)
    padded = np.zeros_like(contents(tensor.dtype))
    padded[kept] = contents(tensor.dtype)[kept]
    return eft.to_device(padded, "cpu")


class Memory:
    """The arrays of one run."""

    def __init__(self, device, is_reference):
        self.device = device
        self.is_reference = is_reference  # Its storages are all small, so that nothing is widened.
        self.outputs = {}

    def argument(self, name, value):
        if isinstance(value, Tensor):
            return self._pointer(name, value)
        if isinstance(value, HostDescriptor):
            return TensorDescriptor(
                self._pointer(name, value.tensor), value.shape, value.strides, value.block
            )
        if isinstance(value, Known):
            self.outputs[name] = eft.to_device(encoded(value), self.device)
            return eft.reinterpret(self.outputs[name], getattr(tl, value.dtype))
        return value

    def _pointer(self, name, tensor):
        dtype = getattr(tl, tensor.dtype)
        if tensor.size:
            initial, length = contents(tensor.dtype), tensor.size + 2 * GUARD
            initial = initial[:length] if length <= len(initial) else np.resize(initial, length)
            self.outputs[name] = eft.to_device(initial, self.device)
        if tensor.size or tensor.alias_of:
            view = self.outputs[tensor.alias_of or name][GUARD:]
        elif tensor.cut_at and self.device == "cpu":
            view = _padded_with_zeros(tensor)[REACH:]
        else:
            view = _input(name if name in ("table", "flat") else tensor.dtype, self.device)[REACH:]

        # A view of another dtype may start within one of its owner's elements, where no slice can.
        width, place = storage(dtype).itemsize, view._eft_memory
        place = place._replace(address=place.address + tensor.skip * width)
        if tensor.has_own_storage:
            place = place._replace(start=place.address)
        if tensor.cut_at and self.device != "cpu":
            place = place._replace(start=place.address, end=place.address + tensor.cut_at * width)
        if tensor.is_huge and not self.is_reference:
            # The kernel stays in the small part, so the rest need only be claimed.
            place = place._replace(end=place.start + (width << 31))
        view._eft_memory = place
        return eft.reinterpret(view, dtype)

"""Bitonic sorting. In each step an element meets the one whose index differs from its own in one bit.

It works on integer keys in three axes: those before the sorted one, that one, and those after it."""

import math

import ir
import tl

_SHORT_RUN = 32


def _mirror_negatives(bits):
    return tl.where(bits < 0, bits ^ ((1 << (bits.dtype.int_bitwidth - 1)) - 1), bits)


def _to_keys(x):
    """In the order of the numbers. The negative NaNs would come first, so they wrap round to the end."""
    if x.dtype.is_int():
        return x
    bits = x.to(tl.get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)
    return _mirror_negatives(bits) - ((1 << x.dtype.fp_mantissa_width) - 1)


def _from_keys(keys, dtype):
    if dtype.is_int():
        return keys
    return _mirror_negatives(keys + ((1 << dtype.fp_mantissa_width) - 1)).to(dtype, bitcast=True)


def _halves(keys, length):
    """Each run of `length` in two halves, along axis 2, and whether an element is in the first."""
    halves = tl.reshape(keys, (keys.shape[0], keys.shape[1] // length, 2, length // 2) + keys.shape[2:])
    return halves, tl._positions(halves.shape, 2) == 0


def _exchange(keys, length, shortest):
    while length > shortest:
        halves, is_first = _halves(keys, length)
        ordered = tl.where(is_first, tl.min(halves, 2, keep_dims=True), tl.max(halves, 2, keep_dims=True))
        keys = tl.reshape(ordered, keys.shape)
        length //= 2
    return keys


def _merge(keys, length):
    """Sorts each bitonic run of `length`. A CPU needs long rows, so it turns short runs side by side."""
    if ir.capability():
        return _exchange(keys, length, 1)
    outer, extent, inner = keys.shape
    short = length if length < _SHORT_RUN else _SHORT_RUN
    runs = tl.reshape(_exchange(keys, length, short), (1, outer, extent // short, short, inner))
    runs = _exchange(tl.permute(runs, 0, 3, 1, 2, 4), short, 1)
    return tl.reshape(tl.permute(runs, 0, 2, 3, 1, 4), keys.shape)


def _invert_every_other(keys, length):
    runs, is_first = _halves(keys, 2 * length)
    return tl.reshape(runs ^ tl.where(is_first, 0, -1).to(keys.dtype), keys.shape)


def _sort_runs(keys, length):
    """Given bitonic runs of `length`. Every other run is to descend, and its complement then ascends."""
    while length < keys.shape[1]:
        keys = _invert_every_other(_merge(_invert_every_other(keys, length), length), length)
        length *= 2
    return _merge(keys, length)


def _resized(x, extent, dim):
    shape = x.shape[:dim] + (extent,) + x.shape[dim + 1 :]
    return tl.gather(x, tl.broadcast_to(tl._positions(shape, dim), shape), dim)


def _sort_any_extent(keys, length):
    extent = keys.shape[1]
    if not extent & (extent - 1):
        return _sort_runs(keys, length if length < extent else extent)
    keys = _resized(keys, 1 << extent.bit_length(), 1)
    keys = tl.where(tl._positions(keys.shape, 1) < extent, keys, tl.max(keys, 1, keep_dims=True))
    return _resized(_sort_runs(keys, 2), extent, 1)


def _sort(x, dim, descending, is_bitonic):
    dim = ir.axis(-1 if dim is None else dim, len(x.shape))
    extent, inner = x.shape[dim], math.prod(x.shape[dim + 1 :])
    numbers = x.to(tl.float16) if x.dtype.is_fp8() else x
    keys = _to_keys(numbers)
    wide = keys.to(tl.int32) if keys.dtype.int_bitwidth < 32 else keys
    wide = tl.reshape(tl.where(descending != 0, ~wide, wide), (x.numel // extent // inner, extent, inner))
    wide = tl.reshape(_sort_any_extent(wide, extent if is_bitonic else 2), x.shape)
    return _from_keys(tl.where(descending != 0, ~wide, wide).to(keys.dtype), numbers.dtype).to(x.dtype)


def bitonic_merge(x, dim=None, descending=False):
    return _sort(ir.number(x, "tl.bitonic_merge"), dim, descending, True)


def sort(x, dim=None, descending=False):
    return _sort(ir.number(x, "tl.sort"), dim, descending, False)


def topk(x, k, dim=None, descending=True):
    dim = ir.axis(-1 if dim is None else dim, len(x.shape))
    assert k <= x.shape[dim], f"tl.topk cannot take {k} elements from {x.shape[dim]}"
    best = _resized(sort(x, dim, descending), k, dim)
    is_widened = (k < x.shape[dim] or k == 1) and x.dtype.primitive_bitwidth < 32 and ir.takes_new_rule()
    return best.to(tl.float32 if x.dtype.is_floating() else tl.int32) if is_widened else best

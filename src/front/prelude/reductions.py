"""Reductions and scans. Their results have Triton's types, but narrow floats are summed in fp32."""

import ir
import tl
from core import _without_bf16


def reduce(input, axis, combine_fn, keep_dims=False):
    several = isinstance(input, tuple)
    inputs = input if several else (input,)
    shape = inputs[0].shape
    if axis is None:
        outputs = ir.reduce([tl.ravel(each) for each in inputs], 0, combine_fn)
    else:
        outputs = ir.reduce(inputs, axis, combine_fn)
    if keep_dims:
        axes = tuple(range(len(shape))) if axis is None else axis
        outputs = [tl.expand_dims(each, axes) for each in outputs]
    return outputs if several else outputs[0]


def _plus(a, b):
    return a + b


def _times(a, b):
    return a * b


def _either(a, b):
    return a | b


def _differ(a, b):
    return a ^ b


def _larger(a, b):
    return ir.apply("max", a, b)


def _smaller(a, b):
    return ir.apply("min", a, b)


def _summand(input, dtype, use):
    input = ir.number(input, use)
    if dtype is None and input.dtype.is_int() and input.dtype.int_bitwidth < 32:
        dtype = tl.int32 if input.dtype.is_int_signed() else tl.uint32
    return input if dtype is None else input.to(dtype)


def _at_least_fp32(input):
    is_narrow = input.dtype.is_floating() and input.dtype.primitive_bitwidth < 32
    return input.to(tl.float32) if is_narrow else input


def sum(input, axis=None, keep_dims=False, dtype=None):
    input = _summand(input, dtype, "tl.sum")
    return reduce(_at_least_fp32(input), axis, _plus, keep_dims).to(input.dtype)


def _integers(input, use):
    input = ir.number(input, use)
    assert input.dtype.is_int(), (f"{use} needs integers, but this is {input}", "cast it with .to()")
    return input


def xor_sum(input, axis=None, keep_dims=False):
    return reduce(_integers(input, "tl.xor_sum"), axis, _differ, keep_dims)


def reduce_or(input, axis=None, keep_dims=False):
    return reduce(_integers(input, "tl.reduce_or"), axis, _either, keep_dims)


def _extreme(input, axis, combine_fn, keep_dims, use):
    input = ir.number(input, use)
    if input.dtype.primitive_bitwidth < 32:
        input = input.to(tl.float32 if input.dtype.is_floating() else tl.int32)
    return reduce(input, axis, combine_fn, keep_dims)


def _extreme_with_index(input, axis, combine_fn, keep_dims, use):
    """Two plain reductions cost less than one of pairs. Ties go left, and NaN loses to any number."""
    input = ir.number(_without_bf16(input), use)
    if axis is None:
        indices = tl.reshape(tl.arange(0, input.numel), input.shape)
    else:
        indices = tl._positions(input.shape, ir.axis(axis, len(input.shape)))
    extreme = _extreme(input, axis, combine_fn, True, use)
    first = reduce(tl.where(input == extreme, indices, input.numel), axis, _smaller, keep_dims)
    return tl.reshape(extreme, first.shape).to(input.dtype), tl.where(first < input.numel, first, 0)


def max(input, axis=None, return_indices=False, return_indices_tie_break_left=True, keep_dims=False):
    if return_indices:
        return _extreme_with_index(input, axis, _larger, keep_dims, "tl.max")
    return _extreme(input, axis, _larger, keep_dims, "tl.max")


def min(input, axis=None, return_indices=False, return_indices_tie_break_left=True, keep_dims=False):
    if return_indices:
        return _extreme_with_index(input, axis, _smaller, keep_dims, "tl.min")
    return _extreme(input, axis, _smaller, keep_dims, "tl.min")


def argmax(input, axis, tie_break_left=True, keep_dims=False):
    return _extreme_with_index(input, axis, _larger, keep_dims, "tl.argmax")[1]


def argmin(input, axis, tie_break_left=True, keep_dims=False):
    return _extreme_with_index(input, axis, _smaller, keep_dims, "tl.argmin")[1]


def _accumulate(input, axis, combine_fn, reverse, dtype, use):
    input = _summand(_without_bf16(input), dtype, use)
    return tl.associative_scan(_at_least_fp32(input), axis, combine_fn, reverse).to(input.dtype)


def cumsum(input, axis=0, reverse=False, dtype=None):
    return _accumulate(input, axis, _plus, reverse, dtype, "tl.cumsum")


def cumprod(input, axis=0, reverse=False, dtype=None):
    return _accumulate(input, axis, _times, reverse, dtype, "tl.cumprod")


def softmax(x, dim=None, keep_dims=False, ieee_rounding=False):
    dim = 0 if dim is None else dim
    weights = tl.exp(x - max(x, dim, keep_dims=True))
    return tl.fdiv(weights, sum(weights, dim, keep_dims=True), ieee_rounding)


def histogram(input, num_bins, mask=None):
    input = _integers(input, "tl.histogram")
    assert len(input.shape) == 1, (f"tl.histogram needs one axis, but this is {input}", "use tl.ravel")
    numbers = input.to(tl.int32)
    if input.dtype.int_bitwidth > 32:
        numbers = tl.where(numbers == input, numbers, -1)
    return ir.histogram(numbers if mask is None else tl.where(mask, numbers, -1), tl.arange(0, num_bins))

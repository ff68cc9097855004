"""The core of `tl`: shapes, comparisons and products, in terms of the builtins.

The prelude is written in the kernel language and is never run by Python. It differs from a user's code in
three ways: a number stays a constexpr when it is assigned, a loop over constexprs runs at compile
time, and a failed `assert` is a compile error, with a message or a (message, hint), at the user's call.
A file sees the definitions of its own shelf (see library.c) and the namespaces that it imports, among them
`ir`, the builtins that only the prelude may call.
"""

import ir
import ptx
import tl

CONSTEXPR_0 = 0
TRITON_MAX_TENSOR_NUMEL = 1 << 20
pi32_t = tl.pointer_type(tl.int32)


def _unwrap_if_constexpr(x):
    return x


def _log2(n):
    return (n | 1).bit_length() - 1


def get_int_dtype(bitwidth, signed):
    return tl.dtype(f"{'i' if signed or bitwidth == 1 else 'u'}{bitwidth}")


def _with_element_ty(type, scalar_ty):
    return tl.block_type(scalar_ty, type.shape) if type.is_block() else scalar_ty


def cdiv(x, div):
    return (x + (div - 1)) // div


def zeros(shape, dtype):
    return tl.full(shape, 0, dtype)


def zeros_like(input):
    return tl.full(input.shape, 0, input.dtype)


def broadcast_to(input, *shape):
    return ir.broadcast(input, shape)


def reshape(input, *shape, can_reorder=False):
    return ir.reshape(input, shape)


def view(input, *shape):
    return ir.reshape(input, shape)


def ravel(x, can_reorder=False):
    return ir.reshape(x, x.numel)


def item(input):
    return ir.reshape(input, ())


def permute(input, *dims):
    return ir.permute(input, dims)


def trans(input, *dims):
    if dims:
        return ir.permute(input, dims)
    rank = len(input.shape)
    assert rank >= 2, (f"{input} has no two axes to swap", "add one with [:, None] or [None, :]")
    return ir.permute(input, [*range(rank - 2), rank - 1, rank - 2])


def expand_dims(input, axis):
    axes = axis if isinstance(axis, tuple) else (axis,)
    shape = input.shape
    rank = len(shape) + len(axes)
    axes = [ir.axis(each, rank) for each in axes]
    for place in range(rank):
        if place in axes:
            shape = shape[:place] + (1,) + shape[place:]
    assert len(shape) == rank, f"tl.expand_dims is given an axis twice in {axis}"
    return ir.reshape(input, shape)


def unsqueeze(x, dim):
    return expand_dims(x, dim)


def squeeze(x, dim):
    dim = ir.axis(dim, len(x.shape))
    assert x.shape[dim] == 1, f"tl.squeeze needs an extent of 1, but axis {dim} of {x} has {x.shape[dim]}"
    return ir.reshape(x, x.shape[:dim] + x.shape[dim + 1 :])


def cat(input, other, can_reorder=False, dim=0):
    assert input.shape == other.shape, f"tl.cat needs blocks of one shape, not {input} and {other}"
    shape = input.shape
    rank = len(shape)
    dim = ir.axis(dim, rank)
    stacked = ir.permute(tl.join(input, other), [*range(dim), rank, *range(dim, rank)])
    return ir.reshape(stacked, shape[:dim] + (2 * shape[dim],) + shape[dim + 1 :])


def interleave(a, b):
    pairs = tl.join(a, b)
    shape = pairs.shape
    return pairs if len(shape) == 1 else ir.reshape(pairs, shape[:-2] + (2 * shape[-2],))


def _positions(shape, axis):
    """Each element's own index along `axis`, with an extent of 1 on the other axes."""
    line = [shape[axis] if each == axis else 1 for each in range(len(shape))]
    return ir.reshape(tl.arange(0, shape[axis]), line)


def flip(x, dim=None):
    dim = ir.axis(-1 if dim is None else dim, len(x.shape))
    return tl.gather(x, ir.broadcast(x.shape[dim] - 1 - _positions(x.shape, dim), x.shape), dim)


def swizzle2d(i, j, size_i, size_j, size_g):
    place = tl.to_tensor(i * size_j + j)
    first_row = place // (size_g * size_j) * size_g
    rows = minimum(size_i - first_row, size_g)
    place = place % (size_g * size_j)
    return first_row + place % rows, place // rows


def add(x, y, sanitize_overflow=True):
    return x + y


def sub(x, y, sanitize_overflow=True):
    return x - y


def mul(x, y, sanitize_overflow=True):
    return x * y


def logical_and(x, y):
    return tl.cast(x, tl.int1) & tl.cast(y, tl.int1)


def logical_or(x, y):
    return tl.cast(x, tl.int1) | tl.cast(y, tl.int1)


def _without_bf16(x):
    """Triton 3.6 had no minimum, maximum or scan of bf16."""
    is_bf16 = isinstance(x, tl.tensor) and x.dtype == tl.bfloat16
    return x.to(tl.float32) if is_bf16 and not ir.takes_new_rule() else x


def _extremum(op, x, y, propagate_nan):
    x, y = ir.unify(op, _without_bf16(x), _without_bf16(y))
    return ir.apply(op, x, y, propagate_nan=propagate_nan == tl.PropagateNan.ALL)


def minimum(x, y, propagate_nan=None):
    return _extremum("min", x, y, propagate_nan)


def maximum(x, y, propagate_nan=None):
    return _extremum("max", x, y, propagate_nan)


def clamp(x, min, max, propagate_nan=None):
    x, min, max = ir.unify("tl.clamp", *[_without_bf16(each) for each in (x, min, max)])
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


def atomic_load(pointer, mask=None, sem=None, scope=None):
    """An `or` with zero, which has the orderings and leaves every bit as it is."""
    assert sem in (None, "acquire", "relaxed"), f"sem must be 'acquire' or 'relaxed', not {sem}"
    dtype = pointer.dtype.element_ty
    words = pointer.to(tl.pointer_type(get_int_dtype(dtype.primitive_bitwidth, False)), bitcast=True)
    return tl.atomic_or(words, 0, mask, sem or "acquire", scope).to(dtype, bitcast=True)


def atomic_store(pointer, val, mask=None, sem=None, scope=None):
    assert sem in (None, "release", "relaxed"), f"sem must be 'release' or 'relaxed', not {sem}"
    tl.atomic_xchg(pointer, val, mask, sem or "release", scope)


def _has_time_left(start, timeout_ns):
    return timeout_ns is None or tl.extra.cuda.globaltimer() - start < timeout_ns


def atomic_poll(pointer, expected_value, sem=None, scope=None, timeout_ns=None):
    expected = tl.cast(expected_value, pointer.dtype.element_ty)
    start = None if timeout_ns is None else tl.extra.cuda.globaltimer()
    is_seen = atomic_load(pointer, None, sem, scope) == expected
    while tl.min(tl.ravel(is_seen)) == 0 and _has_time_left(start, timeout_ns):
        is_seen = is_seen | (atomic_load(pointer, ~is_seen, sem, scope) == expected)
    return is_seen


def sigmoid(x):
    return 1 / (1 + tl.exp(-x))


def dot(
    input,
    other,
    acc=None,
    input_precision=None,
    allow_tf32=None,
    max_num_imprecise_acc=None,
    out_dtype=None,
    trans_a=False,
    trans_b=False,
):
    if isinstance(acc, bool):  # Until Triton 2.1 the third parameter was allow_tf32.
        acc, allow_tf32 = None, acc
    input = trans(input) if trans_a else input
    other = trans(other) if trans_b else other
    if max_num_imprecise_acc is not None and input.dtype.is_fp8() and other.dtype.is_fp8():
        if max_num_imprecise_acc < input.shape[-1]:  # Products of fp16 are summed in full.
            input, other = input.to(tl.float16), other.to(tl.float16)
        elif acc is not None:
            return acc + ir.dot(input, other, zeros_like(acc), input_precision, allow_tf32, out_dtype)
    return ir.dot(input, other, acc, input_precision, allow_tf32, out_dtype)


def _from_e2m1(nibbles):
    bits = (nibbles & 7).to(tl.uint16) << 9 | (nibbles & 8).to(tl.uint16) << 12
    return bits.to(tl.float16, bitcast=True).to(tl.float32) * 2**14


def _from_exponent(field):
    """A bare exponent, with 255 for NaN."""
    bits = field.to(tl.uint8).to(tl.int32)
    return (bits << 23 | tl.where((bits == 0) | (bits == 255), 1 << 22, 0)).to(tl.float32, bitcast=True)


def _unpack_e2m1(x, axis):
    """Each byte holds two numbers of four bits, the low one first."""
    nibbles = interleave(x & 15, x >> 4) if axis == -1 else trans(interleave(trans(x & 15), trans(x >> 4)))
    return _from_e2m1(nibbles)


def _rescale(x, scale, format, k_pack):
    """One operand of dot_scaled, with K last, as the numbers that it stands for."""
    formats = ("e2m1", "e4m3", "e5m2", "bf16", "fp16")
    assert format in formats, (f"tl.dot_scaled has no format '{format}'", f"use one of {formats}")
    if format == "e2m1":
        x = _unpack_e2m1(x.to(tl.uint8, bitcast=True), -1 if k_pack else -2)
    for name, dtype in zip(formats[1:], (tl.float8e4nv, tl.float8e5, tl.bfloat16, tl.float16)):
        if format == name:
            x = x.to(dtype, bitcast=True).to(tl.float32)
    if scale is None:
        return x
    scale = _from_exponent(scale) if scale.dtype.is_int() else scale
    groups = ir.reshape(x, scale.shape + (x.shape[-1] // scale.shape[-1],))
    return ir.reshape(groups * expand_dims(scale.to(tl.float32), -1), x.shape)


def dot_scaled(
    lhs,
    lhs_scale,
    lhs_format,
    rhs,
    rhs_scale,
    rhs_format,
    acc=None,
    fast_math=False,
    lhs_k_pack=True,
    rhs_k_pack=True,
    out_dtype=tl.float32,
):
    dtype = tl.float16 if "fp16" in (lhs_format, rhs_format) else tl.bfloat16
    left = _rescale(lhs, lhs_scale, lhs_format, lhs_k_pack).to(dtype)
    right = _rescale(trans(rhs), rhs_scale, rhs_format, rhs_k_pack).to(dtype)
    return dot(left, trans(right), acc, out_dtype=out_dtype)


def inline_asm_elementwise(asm, constraints, args, dtype, is_pure, pack):
    several = isinstance(dtype, tuple)
    inputs = [tl.to_tensor(each) for each in args]
    outputs = ptx.run(asm, constraints, inputs, dtype if several else (dtype,), pack, is_pure)
    return outputs if several else outputs[0]


def map_elementwise(scalar_fn, *args, pack=1):
    if pack == 1:
        return ir.map_elementwise(scalar_fn, args)
    model, parts = ptx.model_of(args, pack), ()
    for x in args:
        parts += ptx.deal(tl.broadcast(model, x)[1], pack)
    parts = ir.map_elementwise(scalar_fn, parts)
    outputs = [ptx.collect(parts[first : first + pack], model.shape) for first in range(0, len(parts), pack)]
    return outputs if len(outputs) > 1 else outputs[0]


def _experimental_make_tensor_descriptor(base, shape, strides, block_shape):
    return tl.make_tensor_descriptor(base, shape, strides, block_shape)


def expect_zero(x, mask):
    tl.device_assert(x == 0, "tl.expect_zero met another number", mask)
    return x

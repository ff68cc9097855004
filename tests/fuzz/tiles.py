"""Computations on tiles. `tile` is asked for a dtype and a shape, and picks a way to arrive at them."""

import math
import re

from . import accesses, indices, scratch
from .indices import spread
from .program import EXACT, FP8, SMALL, bits, make

# The combiners that kernels may call. Those of reductions commute.
HELPERS = """
@eft.jit
def sum_and_max(sum_a, max_a, sum_b, max_b):
    return sum_a + sum_b, tl.where(max_a > max_b, max_a, max_b)

@eft.jit
def first_least(value_a, index_a, value_b, index_b):
    if (value_b < value_a) | (value_b == value_a) & (index_b < index_a):
        value_a, index_a = value_b, index_b
    return value_a, index_a

@eft.jit
def recurrence(scale_a, term_a, scale_b, term_b):
    return scale_a * scale_b, term_a * scale_b + term_b

@eft.jit
def segments(sum_a, flag_a, sum_b, flag_b):
    return tl.where(flag_b, sum_b, sum_a + sum_b), flag_a | flag_b

@eft.jit
def larger(a, b):
    return tl.maximum(a, b).to(a.dtype)
"""

# These leave the sign of a zero to the order of their steps or to the device, or may read such a zero.
_LOSES_SIGNS = re.compile(r"tl\.(sum|cumsum|min|max|clamp|dot|sort|atomic|associative_scan)|scratch|view")


def tame(value, bound):
    """Folds a float into the bound. Unlike a clamp, this leaves it sensitive to any error."""
    if value.dtype not in EXACT or value.bound <= bound:
        return value
    whole = f"{value}.to(tl.float32)" if value.dtype in FP8 else value
    text = f"({whole}.to(tl.int32) % {bound + 1}).to(tl.float32).to(tl.{value.dtype})"
    return make(text, value.dtype, value.shape, -bound, bound)


def convert(p, value, dtype):
    if value.dtype == dtype:
        return value
    if value.dtype in FP8 and dtype not in EXACT or dtype in FP8 and value.dtype not in EXACT:
        return convert(p, convert(p, value, "float32"), dtype)
    if value.dtype in EXACT and dtype not in EXACT and dtype[0] == "u":
        value = convert(p, value, "int32")
    if dtype in EXACT and value.bound > p.exact[dtype]:
        folded = make(f"({value} % 7)", value.dtype, value.shape, -6, 6)
        value = tame(value, 6) if value.dtype in EXACT else folded
    if dtype == "int1":
        return make(f"{value}.to(tl.int1)", dtype, value.shape)
    return make(f"{value}.to(tl.{dtype})", dtype, value.shape, value.low, value.high)


def _keeps_signs(p, value):
    if value.dtype not in EXACT:
        return True
    return not _LOSES_SIGNS.search(value.text) and p.signed.issuperset(re.findall(r"\b[vxd]\d+", value.text))


def bind(p, value):
    name = p.name("v")
    p.spend(value.shape, 2 + value.text.count("("))
    if _keeps_signs(p, value):
        p.signed.add(name)
    is_free = value.bound >= SMALL if value.dtype in EXACT else True
    simpler = f"{name} = {accesses.plain_load(p, value.dtype, value.shape)}" if is_free else ""
    p.emit(f"{name} = {value}", simpler=simpler)
    value = value.becomes(name) if value.dtype in EXACT else make(name, value.dtype, value.shape)
    p.scopes[-1].values.append(value)
    return value


def symmetric(text, dtype, shape, bound):
    return make(text, dtype, shape, -bound, bound) if dtype in EXACT else make(text, dtype, shape)


def _arithmetic_dtype(p, dtype):
    return p.choice(["float16", "float32"]) if dtype in FP8 else "int32" if dtype == "int1" else dtype


def _loaded(p, dtype, shape, depth):
    return accesses.load(p, dtype, shape, lambda: tame(tile(p, dtype, shape, 0), SMALL))


def _indexed(p, dtype, shape, depth):
    return spread(indices.mask(p, shape), shape) if dtype == "int1" else indices.index(p, shape)


def _filled(p, dtype, shape, depth):
    number = p.randint(0, 3)
    return make(f"tl.full({shape}, {number}, tl.int32)", "int32", shape, number)


def _partner(p, dtype, shape, depth):
    """A second operand, which may need broadcasting."""
    if not shape or p.chance(0.65):
        return tile(p, dtype, shape, depth)
    if p.chance(0.25):
        return tile(p, dtype, (), depth)
    axis = p.randrange(len(shape))
    if p.chance(0.7):
        return indices.along(tile(p, dtype, (shape[axis],), depth), shape, axis)
    less = tile(p, dtype, shape[:axis] + shape[axis + 1 :], depth)
    return less.becomes(f"tl.expand_dims({less}, {axis})", shape=(*shape[:axis], 1, *shape[axis + 1 :]))


def _binary(p, dtype, shape, depth):
    wanted, dtype = dtype, _arithmetic_dtype(p, p.choice(p.dtypes) if dtype == "int1" else dtype)
    a, b = p.sample([tile(p, dtype, shape, depth), _partner(p, dtype, shape, depth)], 2)
    if wanted == "int1":
        return compared(p, a, b, shape)
    return combined(p, a, b, dtype, shape)


def compared(p, a, b, shape):
    return make(f"({a} {p.choice(['<', '<=', '==', '!=', '>', '>='])} {b})", "int1", shape)


def combined(p, a, b, dtype, shape):
    more = ["fma"] if dtype in EXACT else ["&", "|", "^", "//", "%", "<<", ">>"]
    op = p.choice(["+", "+", "-", "*", "*", "minimum", "maximum", "abs", "neg", *more])
    limit = p.exact.get(dtype, 0)
    if op in ("*", "fma") and a.bound * b.bound + a.bound > limit:
        a, b = tame(a, 7), tame(b, 7)
    elif a.bound + b.bound > limit:
        a, b = tame(a, 100), tame(b, 100)
    bound = a.bound * b.bound + a.bound if op in ("*", "fma") else a.bound + b.bound
    if op in ("//", "%"):
        b = f"tl.where(({b} == 0) | (~{b} == 0), 3, {b})"
    elif op in ("<<", ">>"):
        b = f"({b} & {p.choice([3, bits(dtype) - 1, 127])})"
    forms = {"fma": f"tl.fma({a}, {b}, {a})", "abs": f"(tl.abs({a}) - {b})", "neg": f"(-{a} + {b})"}
    text = forms.get(op) or (f"tl.{op}({a}, {b}).to(tl.{dtype})" if op.isalpha() else f"({a} {op} {b})")
    return symmetric(text, dtype, shape, bound)


def _with_sign(p, value):
    """Negated in any spelling, or absolute, or as it was. An assembler may fold that into its user."""
    forms = {"{}": 5, "(-{})": 5, "tl.abs({})": 3, "(0 - {})": 1, "(-tl.abs({}))": 0.7}
    if value.dtype not in EXACT:
        forms |= {"(~{} + 1)": 0.5, "({} * -1)": 0.7 * value.dtype.startswith("int")}
    return symmetric(p.weighted(forms).format(value), value.dtype, value.shape, value.bound)


def _clamped(p, dtype, shape, depth):
    """A chain of minima and maxima."""
    dtype = _arithmetic_dtype(p, dtype)
    chain, op = _with_sign(p, tile(p, dtype, shape, depth)), p.choice(["minimum", "maximum"])
    for _ in range(p.randint(2, 3)):
        op = p.choice(["minimum", "maximum"]) if p.chance(0.4) else op
        if p.chance(0.25):
            other = make(str(p.choice([0, 0, 0, 2])), dtype, (), 0, 2)
        else:
            other = _with_sign(p, _partner(p, dtype, shape, 0))
        a, b = p.sample([chain, other], 2)
        text = f"tl.{op}({a}, {b})"
        if dtype in EXACT and p.chance(0.2):
            text = f"tl.clamp({text}, -{p.randint(0, 3)}.0, {p.randint(0, 3)}.0)"
        chain = symmetric(f"{text}.to(tl.{dtype})", dtype, shape, max(a.bound, b.bound, SMALL))
    return chain


def _extreme(p, dtype, shape, depth):
    """The least or greatest along an axis, or the greatest so far."""
    dtype = _arithmetic_dtype(p, dtype)
    if shape and p.chance(0.2):
        value = _with_sign(p, tile(p, dtype, shape, depth))
        p.spend(shape, 12)
        return value.becomes(f"tl.associative_scan({value}, {p.randrange(len(shape))}, larger)")
    axis, extent = p.randint(0, len(shape)), p.choice([2, 3, 4, 4, 8, *p.extents])
    extent = min(extent, max(p.largest // math.prod(shape), 2))
    value = _with_sign(p, tile(p, dtype, (*shape[:axis], extent, *shape[axis:]), depth))
    return value.becomes(f"tl.{p.choice(['min', 'max'])}({value}, {axis}).to(tl.{dtype})", shape=shape)


def extremes(p, dtype, shape, depth):
    return (_clamped if len(shape) > 3 or p.chance(0.6) else _extreme)(p, dtype, shape, depth)


def _selected(p, dtype, shape, depth):
    condition = indices.mask(p, shape) if p.chance(0.5) else _partner(p, "int1", shape, depth)
    a, b = p.sample([tile(p, dtype, shape, depth), _partner(p, dtype, shape, depth)], 2)
    return symmetric(f"tl.where({condition}, {a}, {b})", dtype, shape, max(a.bound, b.bound))


def _converted(p, dtype, shape, depth):
    return tile(p, p.choice(p.dtypes), shape, depth)


def _summable(p, dtype, shape, depth, count):
    dtype = _arithmetic_dtype(p, dtype)
    dtype = "float32" if dtype in EXACT and p.exact[dtype] < count * SMALL else dtype
    dtype = "int32" if dtype in EXACT and p.exact[dtype] < count * SMALL else dtype
    value = tile(p, dtype, shape, depth)
    return tame(value, SMALL) if dtype in EXACT and value.bound * count > p.exact[dtype] else value


def _pair(p, call, a, b, bounds):
    """Both results are kept, and one is returned."""
    first, second = p.name("v"), p.name("v")
    p.emit(f"{first}, {second} = {call}")
    return p.sample([(first, a.dtype, bounds[0]), (second, b.dtype, bounds[1])], 2)


def _either(p, results, shape):
    chosen, other = (symmetric(name, dtype, shape, bound) for name, dtype, bound in results)
    p.scopes[-1].values.append(other)
    return chosen


def _reduced(p, dtype, shape, depth):
    known = [v.shape for v in p.visible("values") if len(v.shape) == len(shape) + 1]
    options = [(s, axis) for s in known for axis in range(len(s)) if s[:axis] + s[axis + 1 :] == shape]
    if options and p.chance(0.7):
        whole, axis = p.choice(options)
    else:
        axis, extent = p.randint(0, len(shape)), p.choice(p.extents)
        whole = (*shape[:axis], min(extent, max(p.largest // math.prod(shape), 1)), *shape[axis:])
    count = whole[axis]
    if not shape and p.chance(0.3):
        whole = p.shape(2)
        axis, count = None, math.prod(whole)
    a = _summable(p, dtype, whole, depth, count)
    p.spend(whole, 6)
    kinds = {"sum": 5, "max": 2, "min": 1, "xor_sum": a.dtype not in EXACT}
    kind = p.weighted(
        {**kinds, "argmax": 0.7, "argmin": 0.5, "sum_and_max": 1, "first_least": 1}
        if axis is not None
        else kinds
    )
    if kind in kinds:
        return symmetric(
            f"tl.{kind}({a}, {axis}).to(tl.{a.dtype})", a.dtype, shape, a.bound * count ** (kind == "sum")
        )
    if kind.startswith("arg"):
        return make(f"tl.{kind}({a}, {axis})", "int32", shape, 0, count)
    b = tile(p, _arithmetic_dtype(p, p.choice(p.dtypes)), whole, depth - 1)
    call = f"tl.reduce(({a}, {b}), {axis}, {kind})"
    return _either(p, _pair(p, call, a, b, (a.bound * count, b.bound)), shape)


def _scanned(p, dtype, shape, depth):
    axis = p.randrange(len(shape))
    a, reverse = _summable(p, dtype, shape, depth, shape[axis]), p.chance(0.3)
    p.spend(shape, 20)
    kind, bound = p.weighted({"cumsum": 3, "recurrence": 1, "segments": 1}), a.bound * shape[axis]
    if kind == "cumsum":
        return symmetric(f"tl.cumsum({a}, {axis}, reverse={reverse}).to(tl.{a.dtype})", a.dtype, shape, bound)
    if kind == "segments":
        operands, bounds = (a, tile(p, "int1", shape, depth - 1)), (bound, 1)
    else:
        operands, bounds = (tame(tile(p, a.dtype, shape, depth - 1), 1), a), (1, bound)
    call = f"tl.associative_scan(({operands[0]}, {operands[1]}), {axis}, {kind}, reverse={reverse})"
    return _either(p, _pair(p, call, *operands, bounds), shape)


def dot_dtypes(p, dtype):
    """Of the operands and of the sum."""
    if dtype not in EXACT:
        return "int8", "int32"
    if dtype == "float64":
        return dtype, dtype
    if p.has_fp8_dots:
        return p.choice(FP8), "float32"
    given = p.choice([d for d in p.dtypes if d in ("float16", "bfloat16", "float32")] + ["float16"])
    return given, "float16" if given == dtype == "float16" and p.chance(0.3) else "float32"


def _known_matrix(p, dtype, shape):
    """An operand or the result of an earlier dot, for either side of this one."""
    known = [matrix for matrix in p.visible("matrices") if matrix.shape == shape]
    for matrix in p.visible("matrices"):
        if matrix.shape == shape[::-1] and len(shape) == 2 and p.chance(0.3):
            known.append(matrix.becomes(f"tl.trans({matrix})", shape=shape))
    if not known:
        return None
    matrix = p.choice(known + known[-1:])
    p.used.add(matrix.text)
    return convert(p, matrix, dtype)


def _matrix(p, dtype, shape, depth):
    value = _known_matrix(p, dtype, shape) if p.chance(0.5) else None
    if value:
        return value
    if p.chance(0.7):
        return tile(p, dtype, shape, depth)
    value = tile(p, dtype, (*shape[:-2], shape[-1], shape[-2]), depth)
    return value.becomes(f"tl.permute({value}, {(1, 0) if len(shape) == 2 else (0, 2, 1)})", shape=shape)


def product(p, given, dtype, shape, depth, room, a=None):
    """The start of a call of tl.dot that lacks its accumulator, its end, and a bound within `room`."""
    inner = min(p.choice(p.extents), max(p.largest // math.prod(shape[:-2]) // max(shape[-2:]), 1))
    inner = a.shape[-1] if a else min(inner, 2 ** (room.bit_length() - 1))
    a = a or _matrix(p, given, (*shape[:-1], inner), depth)
    b = _matrix(p, given, (*shape[:-2], inner, shape[-1]), depth - p.chance(0.6))
    p.scopes[-1].matrices += [matrix for matrix in (a, b) if matrix.text.isidentifier()]
    a, b = tame(a, 2048), tame(b, 2048)  # As tf32 holds them.
    for limit in (SMALL, 1):
        b = tame(b, limit) if a.bound * b.bound * inner > room else b
        a = tame(a, limit) if a.bound * b.bound * inner > room else a
    precision = f', input_precision="{p.choice(["tf32", "tf32", "ieee", "tf32x3"])}"' * (given == "float32")
    has_no_tensor_cores = given == "float64" or "ieee" in precision or min(inner, *shape[-2:]) < 16
    p.spend(shape, inner if has_no_tensor_cores else inner // 4)
    return f"tl.dot({a}, {b}", f"{precision}, out_dtype=tl.{dtype})", a.bound * b.bound * inner


def _multiplied(p, dtype, shape, depth):
    given, dtype = dot_dtypes(p, dtype)
    room = p.exact.get(dtype, 2**30) // 2
    start, end, bound = product(p, given, dtype, shape, depth, room)
    if p.chance(0.5):
        return symmetric(start + end, dtype, shape, bound)
    c = tile(p, dtype, shape, depth - 1)
    c = tame(c, SMALL) if c.bound > room else c
    return symmetric(p.choice([f"{start}, {c}{end}", f"({c} + {start}{end})"]), dtype, shape, bound + c.bound)


def chain_dots(p):
    """Dots in a row, of one dtype, that draw on each other's operands and results."""
    given, dtype = dot_dtypes(p, "float32" if p.chance(0.9) else "int32")
    shape, a = p.shape(2), None
    for _ in range(p.randint(2, 3)):
        start, end, bound = product(p, given, dtype, shape, 0, p.exact.get(dtype, 2**30), a)
        result = bind(p, symmetric(start + end, dtype, shape, bound))
        p.scopes[-1].matrices.append(result)
        a = convert(p, result, given) if p.chance(0.5) else None
        shape = shape if a or p.chance(0.6) else p.shape(2)


def _reshaped(p, dtype, shape, depth):
    extents, left = [], math.prod(shape)
    for _ in range(p.randint(0, 2)):
        extents.append(math.gcd(p.choice([*p.extents, 2]), left))
        left //= extents[-1]
    extents.insert(p.randint(0, len(extents)), left)
    value = tile(p, dtype, tuple(extents), depth)
    return value.becomes(f"tl.reshape({value}, {shape})", shape=shape)


def _permuted(p, dtype, shape, depth):
    order = tuple(p.sample(range(len(shape)), len(shape)))
    value = tile(p, dtype, tuple(shape[order.index(axis)] for axis in range(len(shape))), depth)
    return value.becomes(f"tl.permute({value}, {order})", shape=shape)


def _broadcast(p, dtype, shape, depth):
    return spread(tile(p, dtype, tuple(p.choice([1, extent]) for extent in shape), depth), shape)


def _joined(p, dtype, shape, depth):
    axis = p.choice([axis for axis, extent in enumerate(shape) if extent % 2 == 0])
    half = (*shape[:axis], shape[axis] // 2, *shape[axis + 1 :])
    a, b = tile(p, dtype, half, depth), tile(p, dtype, half, depth - 1)
    order = list(range(len(shape)))
    order.insert(axis + p.chance(0.5), len(shape))
    text = f"tl.reshape(tl.permute(tl.join({a}, {b}), {order}), {shape})"
    return symmetric(text, dtype, shape, max(a.bound, b.bound))


def _split(p, dtype, shape, depth):
    value = (_reshaped if p.chance(0.6) else tile)(p, dtype, (*shape, 2), depth)
    return _either(p, _pair(p, f"tl.split({value})", value, value, (value.bound,) * 2), shape)


def _gathered(p, dtype, shape, depth):
    axis = p.randrange(len(shape))
    extent = min(p.choice(p.extents), 2 * shape[axis])
    value = tile(p, dtype, (*shape[:axis], extent, *shape[axis + 1 :]), depth)
    at = indices.cast(indices.index(p, shape), "int32") if p.chance(0.5) else tile(p, "int32", shape, 0)
    return value.becomes(f"tl.gather({value}, {at} & {extent - 1}, {axis})", shape=shape)


def _counted(p, dtype, shape, depth):
    count = p.choice(p.extents)
    numbers = tile(p, "int32", (count,), depth)
    p.spend((count,), 10)
    return make(f"tl.histogram({numbers} % {shape[0] + 1}, {shape[0]})", "int32", shape, 0, count)


def _sliced(p, dtype, shape, depth):
    axis, step = p.randrange(len(shape)), p.choice([1, 1, 2, -1])
    span = (shape[axis] - 1) * abs(step) + 1
    whole = 1 << (span - 1).bit_length() + p.chance(0.5)
    low = p.randint(0, whole - span)
    value = tile(p, dtype, (*shape[:axis], whole, *shape[axis + 1 :]), depth)
    bounds = f"{low}:{low + span}" if step > 0 else f"{low + span - 1}:{low - 1 if low else ''}"
    return value.becomes(f"{value}[{':, ' * axis}{bounds}:{step}]", shape=shape)


def _picked(p, dtype, shape, depth):
    axis, extent = p.randint(0, len(shape)), p.choice([2, 3, 4, 8])
    value = tile(p, dtype, (*shape[:axis], extent, *shape[axis:]), depth)
    at = p.randrange(-extent, extent) if p.chance(0.5) else f"program % {extent}"
    return value.becomes(f"{value}[{':, ' * axis}{at}]", shape=shape)


def _reordered(p, dtype, shape, depth):
    value = tile(p, _arithmetic_dtype(p, dtype), shape, depth)
    if shape[-1] <= 16 and p.chance(0.4):
        p.spend(shape, 40)
        return value.becomes(f"tl.sort({value}, descending={p.chance(0.5)})")
    return value.becomes(f"tl.flip({value}, {p.randrange(len(shape))})")


def _exchanged(p, dtype, shape, depth):
    dtype = dtype if dtype in accesses.ATOMIC_DTYPES and dtype != "bfloat16" else "int32"
    return accesses.exchange(p, tame(tile(p, dtype, shape, depth), SMALL))


def _reloaded(p, dtype, shape, depth):
    if p.chance(0.3 if p.is_aliased else 0.6):
        scratch.write(p, tame(tile(p, dtype, p.choice([shape, shape[::-1]]), depth), SMALL))
    return scratch.read(p, dtype, shape)


def _reuse(p, dtype, shape):
    known = [
        v
        for v in p.visible("values")
        if math.prod(v.shape) == math.prod(shape) and bool(v.shape) == bool(shape)
    ]
    same = [v for v in known if v.shape == shape]
    if not known or not p.chance(0.45 if same else 0.2):
        return None
    value = p.choice([v for v in same if v.dtype == dtype] * 3 + same * 2 + known)
    p.used.add(value.text)
    if len(shape) == 2 and value.shape[::-1] == shape and (value.shape != shape or p.chance(0.2)):
        return value.becomes(f"tl.trans({value})", shape=shape)
    return value if value.shape == shape else value.becomes(f"tl.reshape({value}, {shape})", shape=shape)


def tile(p, dtype, shape, depth):
    value = _reuse(p, dtype, shape)
    if value:
        return convert(p, value, dtype)
    rank, size = len(shape), math.prod(shape)
    ways = {_loaded: 6, _indexed: 1.5, _filled: 0.2 * bool(rank), _reloaded: 0.2 + 4 * p.is_aliased}
    if depth > 0:
        ways.update(
            {
                _binary: 7,
                _selected: 2,
                _converted: 2,
                _reduced: (0, 5, 1, 0.5, 0)[min(rank, 4)] or 3 * (not rank),
            }
        )
        ways[_reloaded] += 0.6
        ways.update({extremes: 1, _exchanged: 0.4, _multiplied: (0, 0, 7, 4, 0)[min(rank, 4)]})
    if depth > 0 and 0 < rank < 5:
        ways.update(
            {_scanned: 1.5, _reshaped: 1.2, _permuted: 1.5 * (rank > 1), _broadcast: 0.6, _gathered: 0.8}
        )
        ways.update(
            {
                _joined: 0.8 * (size % 2 == 0),
                _split: 0.8 * (size < p.largest),
                _reordered: 0.4 * (size <= 1024),
            }
        )
    if depth > 0 and rank < 4 and size <= 1024:
        ways.update({_sliced: 0.6 * bool(rank), _picked: 0.5, _counted: 0.5 * (rank == 1)})
    value = p.weighted(ways)(p, dtype, shape, depth - 1)
    value = bind(p, convert(p, value, dtype))
    p.used.add(value.text)
    return value

"""Index arithmetic and masks: what the compiler's analysis sees through, or must know that it cannot."""

import math

from .program import INTEGERS, TABLE_LIMIT, Tensor, bits, is_power_of_two, limits, make


def constant(number):
    return make(f"({number})" if number < 0 else str(number), "int32", (), number)


def _disguised(p, value):
    """Made of larger natural numbers, so that nothing about their sign holds for it."""
    if p.is_huge or p.chance(0.6):
        return f"tl.cast({p.argument(value + 2**32 * p.choice([1, 1, 3, 2**30]))}, tl.int32)"
    factor = p.choice([4, 16, 64])
    quotient, remainder = divmod(value + 2**32, factor)
    return f"({p.argument(quotient)} * {factor} + {remainder})"


def number(p, value):
    """As a literal or as an argument, which the compiler knows only by its sign and divisors."""
    if p.is_wrapping and p.chance(0.6 if value < 0 else 0.05):
        return make(_disguised(p, value), "int32", (), value)
    return make(p.argument(value), "int32", (), value) if p.chance(0.6) else constant(value)


def typed_number(p, value, dtype):
    if dtype == "int32":
        return number(p, value)
    return make(f"tl.cast({p.argument(value) if p.chance(0.6) else value}, tl.{dtype})", dtype, (), value)


def cast(value, dtype):
    if value.dtype == dtype:
        return value
    return make(f"tl.cast({value}, tl.{dtype})", dtype, value.shape, value.low, value.high)


def spread(value, shape):
    if value.shape == shape:
        return value
    if not value.shape:
        return value.becomes(f"tl.full({shape}, {value}, tl.{value.dtype})", shape=shape)
    return value.becomes(f"tl.broadcast_to({value}, {shape})", shape=shape)


def joint_shape(*values):
    return tuple(map(max, zip(*(value.shape for value in values if value.shape))))


def _extremes(op, a, b):
    corners = [(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    if op in ("+", "-", "*", "minimum", "maximum"):
        apply = {"+": int.__add__, "-": int.__sub__, "*": int.__mul__, "minimum": min, "maximum": max}[op]
        return [apply(x, y) for x, y in corners]
    is_natural = a.low >= 0 and b.low >= 0
    if op == "//":  # Constexprs round down, and the rest toward zero.
        return [0, a.high // max(b.low, 1)] if is_natural else [-a.bound, a.bound]
    if op == "%":
        return [0 if is_natural else 1 - b.bound, b.bound - 1]
    if op in ("<<", ">>"):
        fits = 0 <= b.low <= b.high < bits(a.dtype)
        return [x << y if op == "<<" else x >> y for x, y in corners] if fits else []
    if op == "&" and b.low >= 0:
        return [0, b.high]
    top = 2 ** max(a.bound, b.bound).bit_length()
    return [0 if is_natural else -top, top - 1]


def may_have_wrapped(value):
    return (value.low, value.high) == limits(value.dtype)


def _sealed(p, value):
    """Widening may undo the wrapping of an address or its mask, but it stops at a bit operation."""
    is_exposed = p.is_huge and value.dtype == "int32" and may_have_wrapped(value)
    return value.becomes(f"({value} ^ 1)") if is_exposed else value


def _combine_unsealed(op, a, b):
    dtype = max(a.dtype, b.dtype, key=bits) if a.shape == b.shape == () or b.shape else a.dtype
    a, b = cast(a, dtype), cast(b, dtype)
    text = f"tl.{op}({a}, {b})" if op.isalpha() else f"({a} {op} {b})"
    value = make(text, dtype, joint_shape(a, b), *_extremes(op, a, b))
    if may_have_wrapped(value) and not value.shape and not op.isalpha():
        return value.becomes(f"(tl.cast({a}, tl.{dtype}) {op} {b})")  # A constexpr would not wrap.
    return value


def combine(p, op, a, b):
    return _sealed(p, _combine_unsealed(op, a, b))


def _unit(p):
    return p.choice([1, 1, 2, 3, 4, 8]) if p.untidy(0.6) else p.choice([16, 16, 32, 64])


def _lookup(p, index):
    p.arguments.setdefault("table", Tensor("int32", 0))
    inside = combine(p, "&", cast(index, "int32"), constant(1023))
    return make(f"tl.load(table + {inside})", "int32", index.shape, 0, TABLE_LIMIT)


def count(p):
    """A scalar that is seldom far from zero."""
    known = p.visible("scalars")
    kind = p.weighted({"known": 8 if known else 0, "program": 3, "number": 2, "loaded": 0.7, "sum": 1})
    if kind == "known":
        return p.choice(known + known[-1:])
    if kind == "program":
        axis = int(p.chance(0.2))
        return make(f"tl.program_id({axis})", "int32", (), 0, p.grid[axis] - 1)
    if kind == "number":
        return number(p, p.randint(-5 if p.is_wrapping else -3, 5))
    return _lookup(p, count(p)) if kind == "loaded" else combine(p, p.choice("+-"), count(p), count(p))


def start(p, unit=None):
    value = combine(p, "*", count(p), constant(unit or _unit(p)))
    return twist(p, value) if p.untidy(0.2) and not unit else value


def _divisor(p):
    return number(p, _unit(p) * p.choice([1, 1, 1, 2, 3, 5, -1]))


def _overflow(p):
    """An operation that moves an index to where its dtype wraps, or scatters it as a hash does."""
    if p.chance(0.6):
        edge = p.choice([2**31 - 16, 2**31 - 16, 2**31 - 64, 2**31 - 5, -(2**31), 2**30, 2**16 - 8, 120])
        return "+", number(p, edge)
    return "*", number(p, p.choice([1103515245, -1640531535, 2**28, 2**24 + 1, 2**23]))


def _wrap(p, value):
    if p.chance(0.3):
        edge = p.choice([2**31, 2**32, 2**32, 2**40]) - p.choice([0, 3, 16, 64, 512])
        wide = combine(p, "+", cast(value, "int64"), typed_number(p, edge, "int64"))
        return cast(cast(wide, p.choice(["int32", "int32", "uint32", "int16"])), "int32")
    op, operand = _overflow(p)
    return combine(p, op, value, operand)


def _divided(p, op, value):
    divisor = cast(_divisor(p), value.dtype)
    return combine(p, op, value, divisor) if divisor.low == divisor.high != -1 else value


def _hash(p, value):
    """Divides what has wrapped, or has crossed zero."""
    dividend = _wrap(p, value) if p.chance(0.7) else combine(p, "+", value, number(p, -_unit(p)))
    return _divided(p, p.choice(["%", "%", "%", "//"]), dividend)


def bucket(p, value):
    """A small index that widening may change in an address, and nowhere else."""
    op, operand = _overflow(p)
    wrapped = _combine_unsealed(op, cast(value, "int32"), operand)
    divisor = number(p, p.choice([7, 48, 97, 1000]))
    return make(f"({wrapped} % {divisor})", "int32", value.shape, -divisor.high, divisor.high)


def _negated(p, value):
    typed = f"tl.cast({value}, tl.{value.dtype})"
    if p.chance(0.5):
        return _sealed(p, make(f"tl.abs({typed})", value.dtype, value.shape, 0, value.bound))
    return _sealed(p, make(f"(-{typed})", value.dtype, value.shape, -value.low, -value.high))


def twist(p, value):
    kinds = {"%": 5, "//": 4, "+": 3, "from": 2, "*": 2, "bits": 2, "shift": 1, "clamp": 2, "where": 1.5}
    kinds |= {"cast": 3, "lookup": 1.5, "sign": 1, "split": 1}
    kinds |= {"wrap": 3, "hash": 4} if p.is_wrapping else {"wrap": 1, "hash": 1}
    kind = p.weighted(kinds)
    if kind == "hash":
        return _hash(p, value)
    if kind in ("%", "//"):
        return _divided(p, kind, value)
    if kind == "+":
        return combine(p, p.choice("+-"), value, start(p))
    if kind == "from":
        return combine(p, "-", number(p, _unit(p) * p.randint(0, 4) - p.randint(0, 1)), value)
    if kind == "*":
        return combine(p, "*", value, number(p, p.choice([2, 3, 4, 16, -1, -2, 0])))
    if kind == "bits":
        return combine(p, p.choice("&|^"), value, number(p, p.choice([1, 3, 4, 7, 15, 16, 63, -4, -16])))
    if kind == "shift":
        return combine(p, p.choice(["<<", ">>"]), value, number(p, p.randint(0, 5)))
    if kind == "clamp":
        return combine(p, p.choice(["minimum", "maximum"]), value, start(p))
    if kind == "where":
        other = cast(combine(p, "+", value, start(p)) if p.chance(0.6) else start(p), value.dtype)
        text = f"tl.where({compare(p, value if p.chance(0.6) else count(p))}, {value}, {other})"
        return make(text, value.dtype, value.shape, value.low, value.high, other.low, other.high)
    if kind == "cast":
        narrow = cast(value, p.choice([*INTEGERS, "int64", "int64", "uint32"]))
        return (
            cast(narrow, p.choice(["int32", "int64"])) if bits(narrow.dtype) < 32 or p.chance(0.3) else narrow
        )
    if kind == "sign":
        return _negated(p, value)
    if kind == "split" and value.low >= 0:
        width = number(p, _unit(p))
        rows = combine(p, "*", combine(p, "//", value, width), number(p, _unit(p) * 4))
        return combine(p, "+", rows, combine(p, "%", value, width))
    return _lookup(p, value) if kind == "lookup" else _wrap(p, value)


def along(value, shape, axis):
    """From one axis to as many as `shape` has."""
    index = ", ".join(":" if other == axis else "None" for other in range(len(shape)))
    extents = tuple(extent if other == axis else 1 for other, extent in enumerate(shape))
    return value.becomes(f"{value}[{index}]", shape=extents) if len(shape) > 1 else value


def positions(shape, axis):
    return along(
        make(f"tl.arange(0, {shape[axis]})", "int32", (shape[axis],), 0, shape[axis] - 1), shape, axis
    )


def named(p, value, prefix="i"):
    return value.becomes(p.assign(prefix, value))


def _moving(p, extent, level):
    """A line that a loop advances."""
    trips, step = p.trips(level), _unit(p) * p.choice([1, 1, -1])
    with p.at(level):
        first = named(p, line(p, extent))
    reach = step * trips
    moving = make(
        first.text, first.dtype, first.shape, first.low, first.high, first.low + reach, first.high + reach
    )
    if bits(first.dtype) < 32 or first.dtype.startswith("u") or p.is_huge and may_have_wrapped(moving):
        return first
    p.scopes[-1].closing.append(f"{first} += {number(p, step)}")
    return moving


def line(p, extent):
    """Indices for one axis."""
    known = [value for value in p.visible("indices") if value.shape == (extent,)]
    if known and p.chance(0.35):
        return p.choice(known)
    level = p.outer_level()
    if level is not None and p.chance(0.1):
        return _moving(p, extent, level)
    first = p.choice([1, 4, 16]) if p.untidy(0.1) else 0
    value = make(f"tl.arange({first}, {first + extent})", "int32", (extent,), first, first + extent - 1)
    if p.chance(0.1) and is_power_of_two(extent):
        value = combine(p, "+", value, start(p, extent))
        if not first and not may_have_wrapped(value):
            value = value.becomes(f"tl.max_contiguous(tl.multiple_of({value}, {extent}), {extent})")
    elif p.chance(0.7):
        value = combine(p, "+", start(p), value)
    if p.is_heavy and p.chance(0.15):
        value = combine(p, "%", value, number(p, 16 * p.randint(1, 12)))
    if p.is_wrapping and p.chance(0.25):
        value = _hash(p, value)
    while p.untidy(0.45):
        value = twist(p, value)
    value = named(p, value)
    p.scopes[-1].indices.append(value)
    return value


def compare(p, value):
    """With a number that is likely to be among its values."""
    middle = (
        p.randint(max(value.low, -64), max(min(value.high, 200), value.low, -64)) if value.low < 2**30 else 0
    )
    unit = _unit(p)
    edge = cast(start(p) if p.chance(0.15) else number(p, -(-middle // unit) * unit), value.dtype)
    if p.untidy(0.5):
        op = p.choice(["<", "<=", ">", ">=", "==", "!="])
        a, b = p.sample([value, edge], 2)
        return make(f"({a} {op} {b})", "int1", value.shape)
    return make(f"({value} < {edge})", "int1", value.shape)


def mask(p, shape, lines=None):
    """It may have to be broadcast to `shape`."""
    lines = lines or [along(line(p, extent), shape, axis) for axis, extent in enumerate(shape)]
    terms = [compare(p, value) for value in lines if p.chance(0.7)]
    if len(lines) > 1 and p.chance(0.15):
        a, b = (cast(value, "int32") for value in p.sample(lines, 2))
        terms.append(make(f"({a} {p.choice(['<', '<=', '>=', '!='])} {b})", "int1", joint_shape(a, b)))
    if not terms or p.chance(0.1):
        terms.append(compare(p, count(p)))
    text = (" | " if p.untidy(0.15) else " & ").join(map(str, terms))
    text = f"tl.cast({text}, tl.int1)" if not joint_shape(*terms) else f"({text})"
    return make(f"(~{text})" if p.untidy(0.1) else text, "int1", joint_shape(*terms))


def strides(p, shape):
    """They give no two elements one place. Returns the extent of the whole too."""
    order = list(reversed(range(len(shape))))
    if p.chance(0.3):
        p.shuffle(order)
    found, stride = [0] * len(shape), p.choice([2, 3]) if p.untidy(0.15) else 1
    for axis in order:
        found[axis] = stride
        padding = p.choice([1, 2, 4, 8]) if p.untidy(0.4) else p.choice([0, 0, 16])
        stride = stride * shape[axis] + (padding if stride * shape[axis] > 4 or math.prod(shape) < 256 else 0)
    return found, stride


def total(p, terms):
    value = terms[0]
    for term in terms[1:]:
        value = combine(p, "+", value, term)
    return value


def index(p, shape):
    """An integer tile made of positions."""
    if not shape:
        value = twist(p, start(p))
        return value.becomes(f"tl.cast({value}, tl.{value.dtype})")
    if len(shape) > 1 and p.chance(0.15):
        return _folded(p, shape)
    lines = [along(line(p, extent), shape, axis) for axis, extent in enumerate(shape)]
    value = total(
        p, [combine(p, "*", value, number(p, stride)) for value, stride in zip(lines, strides(p, shape)[0])]
    )
    while p.chance(0.5):
        value = twist(p, value)
    return value


def _folded(p, shape):
    flat = index(p, (math.prod(shape),))
    return flat.becomes(f"tl.reshape({flat}, {shape})", shape=shape)

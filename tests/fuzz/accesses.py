"""Loads, stores and atomics. Programs write to places of their own, except by atomics that commute."""

import math

from . import indices
from .indices import along, combine, constant, named, number, positions, total
from .program import EXACT, FLAT, REACH, SMALL, HostDescriptor, Tensor, bits, make


def _skip(p):
    return p.choice([1, 2, 4, 8]) if p.untidy(0.4) else 0


def source(p, dtype, skip=None):
    skip = _skip(p) if skip is None else skip
    name = f"{dtype}_{skip}"
    p.arguments.setdefault(name, Tensor(dtype, skip, is_huge=p.is_huge and p.chance(0.3)))
    return name


def _region(p, dtype, size, is_shared=False, compares_bits=False):
    """A pointer to `size` elements that nothing else uses, in a new output or at the end of another."""
    size = -(-size // 16) * 16
    prefix = "bits" if compares_bits else "out"
    known = [name for name, t in p.arguments.items() if name.startswith(prefix) and t.dtype == dtype]
    if known and p.chance(0.4):
        name = p.choice(known)
    else:
        name = p.argument(Tensor(dtype, _skip(p), compares_bits=compares_bits), prefix)
    first = p.arguments[name].size
    p.arguments[name].size += size * (1 if is_shared else math.prod(p.grid))
    return f"{name} + {first}" + ("" if is_shared else f" + program * {size}")


def _within(p, offsets, reach):
    if offsets.dtype == "uint64" or p.chance(0.05):
        offsets = indices.cast(offsets, "int64")
    return (
        offsets
        if offsets.bound < reach
        else combine(p, "%", offsets, number(p, p.choice([1000, 1024, 4096])))
    )


def _pointers(p, dtype, shape):
    """A tile of pointers into half of an input's reach, and the indices along each axis."""
    base = source(p, dtype)
    if p.untidy(0.05):
        base = f"tl.where({indices.mask(p, ())}, {base}, {source(p, dtype)})"
    if not shape or p.untidy(0.15):
        return f"{base} + {_within(p, indices.index(p, shape), REACH // 2)}", None
    lines = [along(indices.line(p, extent), shape, axis) for axis, extent in enumerate(shape)]
    strides = [p.choice([0, -stride]) if p.untidy(0.1) else stride for stride in indices.strides(p, shape)[0]]
    terms = [combine(p, "*", value, number(p, stride)) for value, stride in zip(lines, strides)]
    terms += [indices.start(p)] * p.chance(0.3)
    p.shuffle(terms)
    if sum(term.bound for term in terms) < REACH // 2 and p.chance(0.5):
        return " + ".join([base, *map(str, terms)]), lines
    return f"{base} + {_within(p, total(p, terms), REACH // 2)}", lines


def _advance(p, statement):
    if p.chance(0.7):
        p.scopes[-1].closing.append(statement)
    else:
        p.emit(statement)


def _moving_pointers(p, dtype, shape, level):
    step = p.choice([1, 2, 4, 7, -1, -8]) if p.untidy(0.5) else p.choice([16, 32, 64, 256, -16])
    name = p.name("p")
    with p.at(level):
        pointers, lines = _pointers(p, dtype, shape)
        p.emit(f"{name} = {pointers}")
    amount = number(p, step)
    if p.chance(0.1):
        amount = f"tl.where({indices.mask(p, shape)}, {amount}, 16)"
    _advance(p, f"{name} {p.choice(['+=', '+=', '+=', '-='])} {amount}")
    return name, lines if p.chance(0.5) else None


def _literal(p, dtype):
    if dtype in EXACT:
        return p.choice([0.0, -0.0, 1.0, -2.0, 3.0])
    return p.choice([0, 1] if dtype == "int1" else [0, 1, 5, 100])


def load(p, dtype, shape, make_other):
    if 0 < len(shape) < 4 and dtype != "int1" and p.chance(0.25):
        return _load_window(p, dtype, shape)
    level = p.outer_level()
    if level is not None and p.chance(0.5):
        pointers, lines = _moving_pointers(p, dtype, shape, level)
    else:
        pointers, lines = _pointers(p, dtype, shape)
    if p.chance(0.7 if p.is_heavy else 0.4):
        return make(f"tl.load({pointers})", dtype, shape)
    mask = indices.mask(p, shape, lines)
    other = p.weighted({"": 3, f", {_literal(p, dtype)}": 4, None: 1})
    other = f", {make_other()}" if other is None else other
    return make(f"tl.load({pointers}, {mask}{other})", dtype, shape)


def _window_layout(p, dtype, extents, is_descriptor):
    """Strides, and the whole size. A descriptor's rows are dense and start every 16 bytes."""
    if not is_descriptor:
        return indices.strides(p, extents)
    unit, strides, size = 128 // bits(dtype), [], 1
    for extent in reversed(extents):
        strides.insert(0, size)
        size = -(-size * extent // unit) * unit + unit * p.choice([0, 0, 1])
    return strides, size


def _numbers(p, values):
    return "[" + ", ".join(str(number(p, value)) for value in values) + "]"


def make_descriptor(p, tensor, name, extents, strides, shape):
    if p.chance(0.4):
        return p.argument(HostDescriptor(tensor, extents, strides, list(shape)), "host")
    layout = f"{_numbers(p, extents)}, {_numbers(p, strides)}, {list(shape)}"
    descriptor = p.name("d")
    with p.at(p.randrange(len(p.scopes))):
        p.emit(f"{descriptor} = tl.make_tensor_descriptor({name()}, {layout})")
    return descriptor


def _corner(p, dtype, shape, is_descriptor):
    units = [max(extent // p.choice([1, 2, 4, 16]), 1) for extent in shape]
    if is_descriptor or p.is_tidy:
        units[-1] = math.lcm(units[-1], 128 // bits(dtype))
    corner = [indices.start(p, unit) if p.chance(0.7) else constant(0) for unit in units]
    return [value if value.dtype == "int32" and value.bound < 4096 else constant(0) for value in corner]


def listed(values):
    return "[" + ", ".join(map(str, values)) + "]"


def block_pointer(p, base, extents, strides, corner, shape):
    order = sorted(range(len(shape)), key=strides.__getitem__)
    layout = f"{_numbers(p, extents)}, {_numbers(p, strides)}, {listed(corner)}, {list(shape)}, {order}"
    return f"tl.make_block_ptr({base}, {layout})"


def _load_window(p, dtype, shape):
    is_descriptor = shape[-1] * bits(dtype) % 128 == 0 and p.chance(0.55)
    extents = [max(extent * p.randint(1, 4) - p.choice([0, 0, 1, 5, 16]), 1) for extent in shape]
    strides, size = _window_layout(p, dtype, extents, is_descriptor)
    if size >= REACH // 2:
        extents = list(shape)
        strides, size = _window_layout(p, dtype, extents, is_descriptor)
    if is_descriptor:
        moved = " + program * 16" if p.chance(0.2) else ""
        descriptor = make_descriptor(
            p, Tensor(dtype, 0), lambda: source(p, dtype, 0) + moved, extents, strides, shape
        )
        return make(f"{descriptor}.load({listed(_corner(p, dtype, shape, True))})", dtype, shape)

    level, name = p.outer_level() if p.chance(0.7) else None, p.name("b")
    steps = [0 if level is None else p.choice([0, 0, extent, extent, 1, -extent]) for extent in shape]
    trips = p.trips(level or 0)
    with p.at(len(p.scopes) - 1 if level is None else level):
        corner = _corner(p, dtype, shape, False)
        p.emit(f"{name} = {block_pointer(p, source(p, dtype), extents, strides, corner, shape)}")
    if level is not None:
        _advance(p, f"{name} = tl.advance({name}, {steps})")
    reaches = [(c.bound + abs(step) * trips + n) * s for c, step, n, s in zip(corner, steps, shape, strides)]
    # An axis may go unchecked only if it stays inside the extent, which is all that the language defines.
    inside = [
        c.low >= 0 and step >= 0 and r <= e * s
        for c, step, r, e, s in zip(corner, steps, reaches, extents, strides)
    ]
    checked = [axis for axis in range(len(shape)) if not inside[axis] or p.chance(0.4)]
    return make(
        f'tl.load({name}, boundary_check={checked}, padding_option="{"zero" * bool(checked)}")', dtype, shape
    )


def places(p, shape):
    """Offsets that all differ, and a size that they are below."""
    if not shape:
        return constant(0), 1
    strides, size = indices.strides(p, shape)
    terms = []
    for axis, stride in enumerate(strides):
        at, extent = positions(shape, axis), shape[axis]
        if p.untidy(0.25):
            turned = f"({at} + {number(p, p.choice([1, 4, 16]))}) % {number(p, extent)}"
            at = at.becomes(
                "(" + p.choice([f"{extent - 1} - {at}", f"{at} ^ {(extent & -extent) // 4}", turned]) + ")"
            )
        terms.append(combine(p, "*", at, number(p, stride)))
    return total(p, terms), size


def _store_window(p, value):
    dtype, shape, programs = value.dtype, value.shape, math.prod(p.grid)
    is_descriptor = shape[-1] * bits(dtype) % 128 == 0 and p.chance(0.6)
    whole = [shape[0] * programs, *shape[1:]]
    extents = [max(extent - p.choice([0, 0, 1, 3]), 1) for extent in whole]
    strides, size = _window_layout(p, dtype, whole, is_descriptor)
    corner = [f"program * {shape[0]}"] + [0] * (len(shape) - 1)
    tensor = Tensor(dtype, 0 if is_descriptor else _skip(p), size)
    if is_descriptor:
        descriptor = make_descriptor(p, tensor, lambda: p.argument(tensor, "window"), extents, strides, shape)
        p.emit(f"{descriptor}.store({listed(corner)}, {value})")
    else:
        block = block_pointer(p, p.argument(tensor, "window"), extents, strides, corner, shape)
        p.emit(f"tl.store({block}, {value}, boundary_check={list(range(len(shape)))})")


def _own_pointers(p, dtype, shape, compares_bits=False):
    """In a loop, where there is room, each trip has places of its own."""
    offsets, size = places(p, shape)
    size, trips = -(-size // 16) * 16, p.trips()
    if trips == 1 or size * trips > 2**15 or p.chance(0.15):
        return f"{_region(p, dtype, size, compares_bits=compares_bits)} + {offsets}"
    name, is_tile = p.name("q"), p.chance(0.5)
    with p.at(0):
        region = _region(p, dtype, size * (trips + 1), compares_bits=compares_bits)
        p.emit(f"{name} = {region}" + f" + {offsets}" * is_tile)
    _advance(p, f"{name} += {number(p, size)}")
    return name if is_tile else f"{name} + {offsets}"


def maybe_mask(p, shape):
    return f", {indices.mask(p, shape)}" if p.chance(0.25) else ""


def store(p, value):
    p.used.add(value.text)
    p.spend(value.shape, 4)
    if 0 < len(value.shape) < 4 and value.dtype != "int1" and p.chance(0.12):
        return _store_window(p, value)
    pointers = _own_pointers(p, value.dtype, value.shape, value.dtype in EXACT and value.text in p.signed)
    p.emit(f"tl.store({pointers}, {value}{maybe_mask(p, value.shape)})")


ATOMIC_DTYPES = ["int32", "int64", "uint32", "uint64", "float32", "float64", "float16", "bfloat16"]


def atomic_kind(p, dtype):
    if bits(dtype) == 16:
        return "add"
    return p.choice(["add", "add", "min", "max"] + ([] if dtype in EXACT else ["and", "or", "xor"]))


def _semantics(p):
    return p.choice(["", "", ', sem="relaxed"', ', sem="release"'])


def accumulate(p, value):
    """All programs update the same places, in any order. A float `value` must be small."""
    dtype, shape = value.dtype, value.shape
    offsets, size = places(p, shape)
    p.spend(shape, 8)
    clashes = 1
    if p.chance(0.5):
        offsets, size = combine(p, "&", indices.index(p, shape), constant(63)), 64
        clashes = math.prod(shape)
    if dtype in EXACT and SMALL * (1 + clashes * p.trips() * math.prod(p.grid)) > p.exact[dtype]:
        return store(p, value)
    pointers = f"{_region(p, dtype, size, is_shared=True)} + {offsets}"
    p.emit(f"tl.atomic_{atomic_kind(p, dtype)}({pointers}, {value}{maybe_mask(p, shape)}{_semantics(p)})")


def exchange(p, value):
    """What an atomic finds in places of this program's own. A float `value` must be small."""
    dtype, shape = value.dtype, value.shape
    pointers = _own_pointers(p, dtype, shape)
    kind = atomic_kind(p, dtype) if bits(dtype) == 16 or p.chance(0.7) else p.choice(["xchg", "cas"])
    if kind == "cas" and dtype not in EXACT:
        text = f"tl.atomic_cas({pointers}, tl.load({pointers}) & {value} | tl.load({pointers}) & -2, {value})"
        return make(
            text if dtype[0] == "i" else f"tl.atomic_cas({pointers}, tl.load({pointers}), {value})",
            dtype,
            shape,
        )
    kind = "xchg" if kind == "cas" else kind
    text = f"tl.atomic_{kind}({pointers}, {value}{maybe_mask(p, shape)}{_semantics(p)})"
    reach = SMALL * (1 + p.trips())
    return make(text, dtype, shape, -reach, reach) if dtype in EXACT else make(text, dtype, shape)


def probe(p, shape):
    """Loads at an index that wraps, from a tensor where no address or mask can change what is found. Returns
    the integers and conditions that led there, which must keep their 32-bit values."""
    p.arguments.setdefault("flat", Tensor("int32", 0))
    steps = [named(p, indices.bucket(p, indices.index(p, shape)))]
    for _ in range(p.randint(0, 2)):
        value = indices.cast(indices.twist(p, steps[-1]), "int32")
        steps += [named(p, value)] if value.bound < REACH else []
    condition = named(p, indices.compare(p, p.choice(steps)))
    if p.chance(0.5):
        chosen = f"tl.where({condition}, {steps[-1]}, {steps[0]} + 1)"
        steps.append(named(p, make(chosen, "int32", shape, -REACH, REACH)))
    masking = f", {condition}, {FLAT}" * p.chance(0.5)
    found = named(p, make(f"tl.load(flat + {steps[-1]}{masking})", "int32", shape))
    return [found, condition, *steps]


def plain_load(p, dtype, shape):
    """Stands in for any tile when a kernel is shrunk."""
    flat = f"tl.reshape(tl.arange(0, {math.prod(shape)}), {shape})" if shape else "0"
    return f"tl.load({source(p, dtype, 0)} + {flat})"

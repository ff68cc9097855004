"""Statements: loops and branches, the variables that they carry, and the stores that show every result."""

import itertools
from dataclasses import dataclass

from . import accesses, indices, ranges, scratch, tiles, zeros
from .indices import number
from .program import EXACT, INTEGERS, SMALL, Program, Scope, Statement, Tensor, Value, make

# A kernel that is estimated to cost more is drawn again: it could take minutes to assemble.
MAX_INSTRUCTIONS = 6000
MAX_STEPS = 60000


@dataclass
class Accumulator:
    """Sums go on without being folded, so each takes its share of the room that is left."""

    value: Value
    level: int
    room: int


def _declare(p, dtype, shape):
    """In some scope around this one. Returns its level too."""
    level = p.randrange(max(len(p.scopes) - 1, 1))
    with p.at(level):
        name = p.name("x")
        if shape and dtype in ("float32", "int32") and p.chance(0.5):
            p.emit(f"{name} = tl.zeros({shape}, tl.{dtype})")
        else:
            p.emit(f"{name} = {tiles.tame(tiles.tile(p, dtype, shape, p.randint(0, 1)), SMALL)}")
    return make(name, dtype, shape), level


def _variable(p, like=None):
    known = [v for v in p.visible("variables") if not like or v != like == v.becomes(like.text)]
    if known and p.chance(0.5):
        return p.choice(known)
    value, level = _declare(p, *((like.dtype, like.shape) if like else (p.choice(p.dtypes), p.shape())))
    p.scopes[level].variables.append(value)
    p.scopes[level].values.append(value)
    return value


def _assign(p):
    variable = _variable(p)
    value = tiles.tile(p, variable.dtype, variable.shape, p.randint(1, 3))
    p.emit(f"{variable} = {tiles.tame(value, SMALL)}")


def _swap(p):
    a = _variable(p)
    b = _variable(p, a)
    c = _variable(p, b)
    turned = f"tl.trans({a})" if len(a.shape) == 2 and a.shape[0] == a.shape[1] else a
    p.emit(p.choice([f"{a}, {b} = {b}, {turned}", f"{a}, {b}, {c} = {b}, {c}, {a}", f"{a} = {b}"]))


def _accumulator(p):
    known = [sum for sum in p.visible("accumulators") if sum.room >= 16 * p.trips(sum.level)]
    if known and p.chance(0.5):
        return p.choice(known)
    dtype = tiles.dot_dtypes(p, p.choice(["float32", "float32", *p.dtypes]))[1]
    value, level = _declare(p, dtype, p.shape(p.weighted({1: 1, 2: 10, 3: 1.5})))
    bound = p.exact.get(dtype, 2**30)
    value = make(value.text, dtype, value.shape, -bound, bound) if dtype in EXACT else value
    p.scopes[level].accumulators.append(Accumulator(value, level, bound - SMALL))
    p.scopes[level].values.append(value)
    return p.scopes[level].accumulators[-1]


def _accumulate(p):
    sum = _accumulator(p)
    value, trips = sum.value, p.trips(sum.level)
    room = sum.room // trips // 2
    if room < SMALL:
        return
    if p.chance(0.25):
        scale = tiles.tame(tiles.tile(p, value.dtype, value.shape[:1], 1), 1)
        p.emit(f"{value} *= {indices.along(scale, value.shape, 0)}")
    if len(value.shape) == 1 or p.chance(0.15):
        term = tiles.tile(p, value.dtype, value.shape, 2)
        term = tiles.tame(term, SMALL) if term.bound > room else term
        p.emit(f"{value} += {term}")
        bound = term.bound
    else:
        given = "float16" if value.dtype == "float16" else tiles.dot_dtypes(p, value.dtype)[0]
        start, end, bound = tiles.product(p, given, value.dtype, value.shape, p.choice([0, 0, 0, 1, 2]), room)
        p.emit(
            p.weighted(
                {
                    f"{value} = {start}, {value}{end}": 5,
                    f"{value} += {start}{end}": 4,
                    f"{value} -= {start}{end}": 1,
                }
            )
        )
    sum.room -= bound * trips * (value.dtype in EXACT)


def _show(p):
    accesses.store(p, tiles.tile(p, p.choice(p.dtypes), p.shape(), p.randint(1, 3)))


def _show_index(p):
    shape = p.shape()
    value = indices.spread(indices.mask(p, shape), shape) if p.chance(0.3) else indices.index(p, shape)
    accesses.store(p, indices.named(p, value))


def _show_extremes(p):
    dtype = p.choice(INTEGERS) if p.chance(0.5) else "int32"
    shape = p.choice([p.shape(), p.shape(1), (p.choice([128, 256, 512]),)])
    tiles.bind(p, tiles.extremes(p, dtype, shape, p.randint(0, 1)))


def _show_probe(p):
    found, *others = accesses.probe(p, p.shape(p.randint(0, 2)))
    for value in found, *p.sample(others, 2):
        if value.dtype == "int1" and p.chance(0.5):
            value = tiles.convert(p, value, "int32")
        accesses.store(p, value)


def _update(p):
    value = tiles.tile(p, p.choice(accesses.ATOMIC_DTYPES), p.shape(), p.randint(0, 2))
    accesses.accumulate(p, tiles.tame(value, SMALL))


def _scribble(p):
    dtype = p.choice([known.dtype for known in p.scratches] or p.dtypes)
    scratch.write(p, tiles.tame(tiles.tile(p, dtype, p.shape(), p.randint(0, 2)), SMALL))


def _block(p, scope, count):
    p.scopes.append(scope)
    for _ in range(count):
        _statement(p)
    return _close(p)


def _close(p):
    scope = p.scopes[-1]
    for value in list(scope.values):
        if value.text.startswith("x") or value.text not in p.used or p.chance(0.04):
            accesses.store(p, value)
    return p.scopes.pop().statements + [Statement(text) for text in scope.closing]


def _for(p):
    loop = ranges.choose(p)
    scope = Scope(max(len(loop.indices), 1), True, scalars=loop.scalars)
    body = _block(p, scope, p.randint(1, 2 if p.is_heavy else 3))
    if loop.is_checked:
        ranges.emit_checked(p, loop, body, scope.may_break)
    else:
        p.emit(loop.header, body=body)


def _while(p):
    trips, index = p.randint(0, 3), p.name("w")
    p.emit(f"{index} = 0")
    body = _block(
        p, Scope(max(trips, 1), True, scalars=[make(index, "int32", (), 0, trips)]), p.randint(1, 2)
    )
    p.emit(f"while {index} < {number(p, trips)}:", body=[*body, Statement(f"{index} += 1", is_needed=True)])


def _if(p):
    condition = tiles.tile(p, "int1", (), 2) if p.chance(0.25) else indices.mask(p, ())
    body = _block(p, Scope(), p.randint(1, 2))
    p.emit(f"if {condition}:", body=body, otherwise=_block(p, Scope(), 1) if p.chance(0.5) else [])


def _leave(p):
    p.emit(f"if program == {number(p, p.randint(1, 3))}:", body=[Statement("return")])


def _jump(p):
    """A `continue` would skip the step of a `while`."""
    loop = [scope for scope in p.scopes if scope.is_loop][-1]
    is_counted = not loop.scalars[0].text.startswith("w")
    jump = p.weighted({"break": 2, "continue": 2 * is_counted, "return": 0.5})
    loop.may_break |= jump == "break"
    p.emit(f"if {indices.mask(p, ())}:", body=[Statement(jump)])


def _statement(p):
    depth, in_loop = len(p.scopes) - 1, p.outer_level() is not None
    nests = (3, 0.6, 0.25, 0)[depth] * (p.trips() <= 9)
    kinds = {
        _for: 3 * nests,
        _while: 0.4 * nests,
        _if: 0.8 * nests + 0.5 * (depth == 1),
        _scribble: 0.5 + 6 * p.is_aliased,
        _update: 0.5,
        _show_extremes: 1 if depth else 4,
        _show_probe: 0.2 + 4 * p.is_huge,
        tiles.chain_dots: 1.5 if p.is_heavy else 0.4,
        zeros.show: 0.3 if depth else 1.5,
    }
    if depth:
        kinds.update(
            {
                _accumulate: 7,
                _assign: 4,
                _swap: 1.5,
                _show: 2,
                _show_index: 0.5,
                scratch.relay: 0.3 * in_loop,
                _jump: 0.7 * in_loop,
            }
        )
    else:
        kinds.update({_show: 6, _show_index: 2.5, _leave: 0.2})
    p.weighted(kinds)(p)


def _draw(seed):
    p = Program(seed)
    if p.is_huge:
        p.arguments["flat"] = Tensor("int32", 0, is_huge=True)
    if p.is_heavy:
        p.weighted({_for: 3, tiles.chain_dots: 2})(p)
    else:
        for _ in range(p.randint(1, 3)):
            _statement(p)
    p.body = _close(p)
    return p


def generate(seed):
    """The finished program, with its statements in `body`."""
    for attempt in itertools.count():
        p = _draw(seed + (attempt << 64))
        if p.instructions <= MAX_INSTRUCTIONS and p.steps <= MAX_STEPS:
            return p

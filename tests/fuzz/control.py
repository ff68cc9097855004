"""Statements: loops and branches, the variables that they carry, and the stores that show every result."""

from dataclasses import dataclass

from . import accesses, indices, tiles
from .indices import combine, constant, number
from .program import EXACT, SMALL, Program, Scope, Statement, Value, make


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


def _update(p):
    value = tiles.tile(p, p.choice(accesses.ATOMIC_DTYPES), p.shape(), p.randint(0, 2))
    accesses.accumulate(p, tiles.tame(value, SMALL))


def _scribble(p):
    dtype = p.choice([scratch.dtype for scratch in p.scratches] or p.dtypes)
    accesses.write_scratch(p, tiles.tame(tiles.tile(p, dtype, p.shape(), p.randint(0, 2)), SMALL))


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


def _range(p):
    """The arguments of `range`, the index and the most trips."""
    trips = p.weighted(
        {0: 1, 1: 1.5, 2: 2, 3: 3, 4: 2, 6: 1, 9: 1} if p.trips() < 3 else {0: 1, 1: 2, 2: 3, 3: 2}
    )
    step = p.weighted({1: 6, 2: 1, 3: 1, 16: 2, 32: 1, -1: 2, -3: 0.5, -16: 1})
    first = p.weighted({0: 6, abs(step) * trips: 2, -abs(step): 1, 5: 1})
    if p.chance(0.02):
        first = (2**31 - 1 if step > 0 else -(2**31) + 1) - step * trips
    last = first + step * trips - p.randrange(abs(step)) * (1 if step > 0 else -1)
    stop = number(p, last)
    if p.chance(0.3):  # Programs differ in their trips.
        fewer = combine(
            "*", combine("&", indices.cast(indices.count(p), "int32"), constant(1)), constant(step)
        )
        stop = combine("-", stop, fewer)
    dtype = "int64" if p.chance(0.1) else "int32"
    bounds = f"{number(p, first)}, {indices.cast(stop, dtype)}, {number(p, step) if p.chance(0.3) else step}"
    return bounds, make(p.name("k"), dtype, (), first, last), max(trips, 1)


def _for(p):
    bounds, index, trips = _range(p)
    stages = f", num_stages={p.randint(1, 4)}" * p.chance(0.4)
    body = _block(p, Scope(trips, True, scalars=[index]), p.randint(1, 3))
    p.emit(f"for {index} in {'tl.range' if stages else 'range'}({bounds}{stages}):", body=body)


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
    is_counted = [scope for scope in p.scopes if scope.is_loop][-1].scalars[0].text.startswith("k")
    jump = p.weighted({"break": 2, "continue": 2 * is_counted, "return": 0.5})
    p.emit(f"if {indices.mask(p, ())}:", body=[Statement(jump)])


def _statement(p):
    depth, in_loop = len(p.scopes) - 1, p.outer_level() is not None
    nests = (3, 0.6, 0.25, 0)[depth] * (p.trips() <= 9)
    kinds = {
        _for: 3 * nests,
        _while: 0.4 * nests,
        _if: 0.8 * nests + 0.5 * (depth == 1),
        _scribble: 0.5,
        _update: 0.5,
    }
    if depth:
        kinds.update(
            {
                _accumulate: 7,
                _assign: 4,
                _swap: 1.5,
                _show: 2,
                _show_index: 0.5,
                accesses.relay: 0.3 * in_loop,
                _jump: 0.7 * in_loop,
            }
        )
    else:
        kinds.update({_show: 6, _show_index: 2.5, _leave: 0.2})
    p.weighted(kinds)(p)


def generate(seed):
    """The finished program, with its statements in `body`."""
    p = Program(seed)
    p.emit("program = tl.program_id(0) + tl.program_id(1) * tl.num_programs(0)")
    for _ in range(1 if p.is_heavy else p.randint(1, 3)):
        (_for if p.is_heavy else _statement)(p)
    p.body = _close(p)
    return p

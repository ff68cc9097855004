"""The bounds of `for` loops, out to the ends of their types. Python's `range` says what each must do."""

import random
from dataclasses import dataclass

from .indices import cast, combine, constant, count, number, typed_number
from .program import Known, Statement, Value, bits, limits, make


@dataclass
class Loop:
    header: str
    index: Value
    indices: range  # If the loop is not checked, some programs may stop one short.
    scalars: list  # For its body to use.
    is_checked: bool


def _header(p, index, start, stop, step):
    hints = f", num_stages={p.randint(1, 4)}" * p.chance(0.4)
    aside = random.Random(f"{index}{start}{stop}{step}")  # Tests that name a seed keep their kernels.
    hints += ", flatten=True" * (aside.random() < 0.5)
    hints += f", loop_unroll_factor={aside.randint(1, 3)}" * (aside.random() < 0.2)
    return f"for {index} in {'tl.range' if hints else 'range'}({start}, {stop}, {step}{hints}):"


def _near_zero(p, trips):
    step = p.weighted({1: 6, 2: 1, 3: 1, 16: 2, 32: 1, -1: 2, -3: 0.5, -16: 1})
    first = p.weighted({0: 6, abs(step) * trips: 2, -abs(step): 1, 5: 1})
    last = first + step * trips - p.randrange(abs(step)) * (1 if step > 0 else -1)
    stop, do_programs_differ = number(p, last), p.chance(0.3)
    if do_programs_differ:
        is_short = combine(p, "&", cast(count(p), "int32"), constant(1))
        stop = combine(p, "-", stop, combine(p, "*", is_short, constant(step)))
    dtype = "int64" if p.chance(0.1) else "int32"
    index = make(p.name("k"), dtype, (), first, last)
    header = _header(
        p, index, number(p, first), cast(stop, dtype), number(p, step) if p.chance(0.3) else step
    )
    return Loop(header, index, range(first, last, step), [index], not do_programs_differ and p.chance(0.1))


def _range_at_an_end(p, dtype, trips):
    """Its last step may leave the type, and the distance between its bounds may not fit in it."""
    low, high = limits(dtype)
    steps = [1, 3, 16, 64, 1024, high // 4 + 1, high // 2 + 1, high, (high - low) // max(trips, 1)]
    step = min(p.choice(steps), high)
    margin = p.choice([0, 0, 1, p.randrange(step)])
    stop = high - margin
    first = max(stop - step * trips + p.choice([0, step - 1, p.randrange(step)]), low)
    if not trips:
        first, stop = p.choice([(high, low), (high, high), (low + 1, low), (high, 0)])
    if low < 0 and p.chance(0.45):
        return range(~first, ~stop, low if step == high else -step)
    return range(first, stop, step)


def _at_an_end(p, trips):
    dtype = p.weighted({"int32": 12, "int64": 4, "uint32": 1, "uint64": 1, "int16": 0.5, "int8": 0.5})
    indices = _range_at_an_end(p, dtype, trips)
    start, stop, step = (typed_number(p, n, dtype) for n in (indices.start, indices.stop, indices.step))
    ends = (indices[0], indices[-1]) if indices else (indices.start,)
    index = make(p.name("k"), dtype, (), *ends)
    usual = cast(index, "int64" if bits(dtype) == 64 else "int32")
    scalars = [usual]
    if max(ends) - min(ends) < 2**16:  # Small enough for the addresses of pipelined loads.
        scalars.append(cast(combine(p, "-", usual, cast(start, usual.dtype)), "int32"))
    return Loop(_header(p, index, start, stop, step), index, indices, scalars, True)


def choose(p):
    weights = {0: 1, 1: 1.5, 2: 2, 3: 3, 4: 2, 6: 1, 9: 1} if p.trips() < 3 else {0: 1, 1: 2, 2: 3, 3: 2}
    return (_at_an_end if p.chance(0.25) else _near_zero)(p, p.weighted(weights))


def emit_checked(p, loop, body, may_break):
    """Has the loop store each index, and then its number of trips, over those that Python finds."""
    trips, count = p.name("t"), len(loop.indices)
    record = p.argument(Known(loop.index.dtype, [*loop.indices, 0]), "indices")
    opening = [
        Statement(f"tl.store({record} + tl.minimum({trips}, {count}), {loop.index})"),
        Statement(f"{trips} += 1", is_needed=True),
    ]
    total = count
    if p.chance(0.3):
        limit = p.randint(1, count + 3)
        total = min(limit, count)
        leave = [Statement("break", is_needed=True)]
        opening.append(Statement(f"if {trips} == {number(p, limit)}:", leave, is_needed=True))
    group = [
        Statement(f"{trips} = 0", is_needed=True),
        Statement(loop.header, opening + body, is_needed=True),
    ]
    if not may_break:
        group.append(Statement(f"tl.store({p.argument(Known('int32', [total]), 'trips')}, {trips})"))
    p.emit("", body=group)

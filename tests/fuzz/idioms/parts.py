"""What all idioms are made of: blocks, loops and element-wise arithmetic."""

from contextlib import contextmanager

from .. import tiles
from ..indices import joint_shape, number
from ..program import TABLE_LIMIT, Scope, Statement, Tensor


@contextmanager
def nested(p, header, trips=1):
    p.scopes.append(Scope(max(trips, 1), is_loop=not header.startswith("if")))
    yield
    scope = p.scopes.pop()
    p.emit(header, body=scope.statements + [Statement(text, is_needed=True) for text in scope.closing])


def loop_header(p, index, start, stop, step, **hints):
    """Some of the hints of `tl.range` are added to those given."""
    if p.chance(0.15):
        hints["num_stages"] = p.randint(1, 4)
    if p.chance(0.1):
        hints["loop_unroll_factor"] = p.randint(1, 4)
    words = [str(start), str(stop), str(step), *(f"{name}={value}" for name, value in hints.items())]
    return f"for {index} in {'tl.range' if hints else 'range'}({', '.join(words)}):"


def size(p, value, is_literal):
    return str(value) if is_literal else str(number(p, value))


def cut(p, count):
    """Where an input of so many elements ends, if at all: at its last one, or before."""
    return max(count - p.choice([0, 0, 0, 1, 16, 1000]), 1) if p.may_stray and p.chance(0.7) else 0


def looked_up(p, place, limit):
    """Indices below the limit, in no order."""
    if p.may_stray:  # A GPU does not follow addresses that come from memory.
        return f"(({place}) * 37 & {TABLE_LIMIT}) % {limit}"
    p.arguments.setdefault("table", Tensor("int32", 0))
    return f"tl.load(table + {place}) % {limit}"


def mapped(p, dtype, operands, depth):
    """Each element depends only on the operands' elements at its place."""
    if not depth:
        return tiles.convert(p, p.choice(operands), dtype)
    a, b = mapped(p, dtype, operands, depth - 1), mapped(p, dtype, operands, p.randrange(depth))
    shape = joint_shape(a, b)
    if p.chance(0.8):
        return tiles.bind(p, tiles.combined(p, a, b, dtype, shape))
    text = f"tl.where({tiles.compared(p, a, b, shape)}, {b}, -{a})"
    return tiles.bind(p, tiles.symmetric(text, dtype, shape, max(a.bound, b.bound)))

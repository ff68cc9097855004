"""Arithmetic on zeros of either sign. Every device shares the front end, so NumPy gives the expected bits."""

import operator
from typing import NamedTuple

import numpy as np

from . import tiles
from .program import FP8, Known, Statement, make

NUMBERS = [0.0, 0.0, -0.0, -0.0, -0.0, 1.0, -1.0]
FLOATS = ["float32", "float32", "float16", "bfloat16", "float64"]
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


class Term(NamedTuple):
    text: str
    numbers: np.ndarray


def _constant(p):
    number = p.choice(NUMBERS)
    forms = {f"({number})": 6, f"(-({-number}))": 1, f"({-number} * -1)": 1, f'float("{number}")': 1, None: 3}
    return Term(p.weighted(forms) or p.argument(number), np.float64(number))


def _leaf(p, dtype, extent):
    if p.chance(0.25):
        fill = _constant(p)
        return Term(f"tl.full(({extent},), {fill.text}, tl.{dtype})", np.full(extent, fill.numbers))
    numbers, at = p.choices(NUMBERS, k=extent), f"tl.arange(0, {extent})"
    pointers = f"{p.argument(Known(dtype, numbers), 'zeros')} + {at}"
    if p.chance(0.7):
        return Term(f"tl.load({pointers})", np.array(numbers))
    length, other = p.randint(0, extent), _constant(p)
    text = f"tl.load({pointers}, {at} < {p.argument(length)}, {other.text})"
    return Term(text, np.where(np.arange(extent) < length, numbers, other.numbers))


def _term(p, dtype, extent, depth):
    """Up to a depth of 3, its numbers are small enough for fp8."""
    if not depth:
        return _leaf(p, dtype, extent)
    a = _term(p, dtype, extent, depth - 1)
    kind = p.weighted({"operator": 8, "neg": 3, "abs": 1, "cast": 2, "where": 2, "fma": 1, "copysign": 1})
    if kind == "neg":
        return Term(f"(-{a.text})", -a.numbers)
    if kind == "abs":
        return Term(f"tl.abs({a.text})", abs(a.numbers))
    if kind == "cast":
        return Term(f"{a.text}.to(tl.{p.choice(FLOATS + FP8)}).to(tl.{dtype})", a.numbers)
    b = p.weighted({_constant: 6, lambda _: a: 1, lambda p: _leaf(p, dtype, extent): 3})(p)
    if kind == "fma":
        c = _leaf(p, dtype, extent)
        text, numbers = f"tl.fma({a.text}, {b.text}, {c.text})", a.numbers * b.numbers + c.numbers
    elif kind == "copysign":
        operands = ", ".join(f"tl.cast({term.text}, tl.float32)" for term in (a, b))
        text, numbers = f"tl.math.copysign({operands})", np.copysign(a.numbers, b.numbers)
    elif kind == "where":
        text = f"tl.where({a.text} == {b.text}, {b.text}, {a.text})"
        numbers = np.where(a.numbers == b.numbers, b.numbers, a.numbers)
    else:
        op, (a, b) = p.choice(list(OPERATORS)), p.sample([a, b], 2)
        text, numbers = f"({a.text} {op} {b.text})", OPERATORS[op](a.numbers, b.numbers)
    return Term(f"{text}.to(tl.{dtype})", numbers)


def show(p):
    """Checks a term, which the rest of the kernel may then use."""
    dtype, extent = p.choice(FLOATS), p.choice(p.extents)
    term, name = _term(p, dtype, extent, p.randint(0, 3)), p.name("z")
    expected = p.argument(Known(dtype, term.numbers.tolist()), "signs")
    check = f"tl.store({expected} + tl.arange(0, {extent}), {name})"
    p.emit("", body=[Statement(f"{name} = {term.text}", is_needed=True), Statement(check)])
    bound = int(abs(term.numbers).max())
    p.used.add(tiles.bind(p, make(name, dtype, (extent,), -bound, bound)).text)

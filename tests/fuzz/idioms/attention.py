"""Loops of several dots that feed each other: attention both ways, and a chunked recurrence."""

from contextlib import contextmanager
from functools import partial

from eft import cdiv

from .. import accesses
from ..indices import number
from ..program import make
from .matrices import Pointers, choose_forms, matrix, ragged, vector
from .parts import looked_up, loop_header, nested, size

# Rows that a program keeps, rows that a trip takes, the head's width, and warps.
TILES = {(128, 128, 128, 8): 2, (128, 128, 64, 8): 2, (128, 64, 128, 8): 2, (128, 32, 128, 8): 1}
TILES |= {(128, 64, 64, 4): 2, (64, 64, 64, 4): 3, (64, 32, 128, 4): 1, (16, 64, 64, 4): 1}
TILES |= {(32, 32, 32, 2): 1}


class Heads:
    """Each program keeps one block of a head's rows, and goes through blocks of the others."""

    def __init__(self, p):
        self.p = p
        self.dtype = p.choice(["float16", "float16", "bfloat16"])
        self.kept, self.taken, self.width, p.options["num_warps"] = p.weighted(TILES)
        self.length = ragged(p, self.kept, p.randint(1, 3))
        p.grid = (cdiv(self.length, self.kept), p.randint(1, 2))
        self.span = p.grid[0] * self.kept  # Of one head.
        self.end = size(p, self.length, p.chance(0.3))
        self.forms = choose_forms(p)
        p.emit(f"head = tl.program_id(1) * {number(p, self.span)}")
        p.emit(f"first = tl.program_id(0) * {self.kept}")
        p.emit(f"own = first + tl.arange(0, {self.kept})")

    def matrix(self, rows, dtype=None, is_output=False, forms=None):
        extents = self.span * (self.p.grid[1] - 1) + self.length, self.width
        block = rows, self.width
        return matrix(self.p, forms or self.forms, dtype or self.dtype, extents, block, is_output)

    def load_own(self):
        return self.p.assign("v", self.matrix(self.kept).load(["head + first", 0]))

    def store_own(self, sum):
        self.matrix(self.kept, "float32", True).store(["head + first", 0], sum)

    def zeros(self):
        return self.p.assign("x", f"tl.zeros({(self.kept, self.width)}, tl.float32)")

    def ranges(self):
        """The bounds of each loop, and whether it crosses the diagonal."""
        after = f"first + {self.kept}"
        window = f"max(first - {self.taken}, 0)"
        return self.p.choice(
            [
                [(0, self.end, False)],
                [(0, after, True)],
                [(0, "first", False), ("first", after, True)],
                [("first", after, True), (after, self.end, False)],
                [("first", self.end, True)],
                [(window, f"min({after}, {self.end})", True)],
            ]
        )

    @contextmanager
    def loop(self, matrices, start, stop):
        """Gives its index, and what loads a block of each matrix."""
        p = self.p
        index = p.name("n")
        hints = {"warp_specialize": True} if p.chance(0.1) else {}
        header = loop_header(p, index, start, stop, self.taken, **hints)
        is_paged = p.chance(0.2)
        if not is_paged:
            loads = [matrix.walk([f"head + {start}", 0], 0, f"head + {index}") for matrix in matrices]
        with nested(p, header, cdiv(self.span, self.taken)):
            if is_paged:
                page = looked_up(p, f"head + {index} // {self.taken}", cdiv(self.span, self.taken))
                corner = [p.assign("r", f"{page} * {self.taken}"), 0]
                loads = [partial(matrix.load, corner) for matrix in matrices]
            yield index, loads

    def masked(self, scores, index, filler):
        return f"tl.where(own[:, None] >= {index} + tl.arange(0, {self.taken})[None, :], {scores}, {filler})"

    def weights(self, scores):
        """In the place of `exp`: small, exact, and changed by any error."""
        return f"(({scores}).to(tl.int32) & 3).to(tl.float32)"


def _forward(p, heads):
    query = heads.load_own()
    keys, values = heads.matrix(heads.taken), heads.matrix(heads.taken)
    sum = heads.zeros()
    peak = p.assign("x", f"tl.full([{heads.kept}], -4096, tl.float32)")
    total = p.assign("x", f"tl.zeros([{heads.kept}], tl.float32)")
    for start, stop, is_masked in heads.ranges():
        with heads.loop([keys, values], start, stop) as (index, (load_keys, load_values)):
            scores = p.assign("s", f"tl.dot({query}, tl.trans({load_keys()}))")
            if p.chance(0.2):
                p.emit(f"{scores} += {vector(p, 'float32', index, heads.taken, heads.length)}[None, :]")
            if is_masked:
                p.emit(f"{scores} = {heads.masked(scores, index, -4096)}")
            higher = p.assign("m", f"tl.maximum({peak}, tl.max({scores}, 1))")
            weights = p.assign("w", heads.weights(f"{scores} - {higher}[:, None]"))
            scale = p.assign("a", f"tl.where({higher} > {peak}, -1.0, 1.0)")
            p.emit(f"{total} = {total} * {scale} + tl.sum({weights}, 1)")
            p.emit(f"{sum} *= {scale}[:, None]")
            p.emit(f"{sum} = tl.dot({weights}.to(tl.{heads.dtype}), {load_values()}, {sum})")
            p.emit(f"{peak} = {higher}")
    heads.store_own(sum)
    accesses.store(p, make(f"({peak} + {total})", "float32", (heads.kept,)))


def _backward(p, heads):
    key, value = heads.load_own(), heads.load_own()
    queries, errors = heads.matrix(heads.taken), heads.matrix(heads.taken)
    key_sum, value_sum = heads.zeros(), heads.zeros()
    query_sums = heads.matrix(heads.taken, "float32", True, {Pointers: 1}) if p.chance(0.4) else None
    for start, stop, is_masked in heads.ranges():
        with heads.loop([queries, errors], start, stop) as (index, loads):
            query, error = (p.assign("v", load()) for load in loads)
            peaks, deltas = (vector(p, "float32", f"head + {index}", heads.taken, heads.span) for _ in "pd")
            weights = p.assign("w", heads.weights(f"tl.dot({key}, tl.trans({query})) - {peaks}[None, :]"))
            if is_masked:
                p.emit(f"{weights} = {heads.masked(weights, index, 0)}")
            p.emit(f"{value_sum} += tl.dot({weights}.to(tl.{heads.dtype}), {error})")
            slopes = heads.weights(f"tl.dot({value}, tl.trans({error})) - {deltas}[None, :]")
            slopes = p.assign("d", f"({weights} * {slopes}).to(tl.{heads.dtype})")
            p.emit(f"{key_sum} += tl.dot({slopes}, {query})")
            if query_sums:
                query_sums.may_overhang = True
                query_sums.add([f"head + {index}", 0], f"tl.dot(tl.trans({slopes}), {key})")
    heads.store_own(key_sum)
    heads.store_own(value_sum)


def _recur(p, heads):
    """A state is an operand and an accumulator at once, and every trip stores."""
    p.grid = (1, p.grid[1])
    heads.taken = min(heads.taken, heads.kept)
    inputs = [heads.matrix(heads.taken) for _ in "qkv"]
    output = heads.matrix(heads.taken, "float32", True)
    state = p.assign("x", f"tl.zeros({(heads.width, heads.width)}, tl.float32)")
    with heads.loop(inputs, 0, heads.end) as (index, loads):
        query, key, value = (p.assign("v", load()) for load in loads)
        result = p.assign("y", f"tl.dot({query}, {heads.weights(state)}.to(tl.{heads.dtype}))")
        if p.chance(0.6):
            scores = heads.weights(f"tl.dot({query}, tl.trans({key}))")
            p.emit(f"{result} = tl.dot({scores}.to(tl.{heads.dtype}), {value}, {result})")
        output.store([f"head + {index}", 0], result)
        if p.chance(0.5):
            p.emit(f"{state} *= {vector(p, 'float32', index, 1, heads.length)}.to(tl.int32) % 2")
        p.emit(f"{state} += tl.dot(tl.trans({key}), {value})")
    accesses.store(p, make(state, "float32", (heads.width, heads.width)))


def write(p):
    p.is_tidy = p.chance(0.7)
    p.weighted({_forward: 5, _backward: 3, _recur: 2})(p, Heads(p))

"""Tiled matrix products: a tile for each program or a persistent loop over them, with an epilogue."""

from eft import cdiv

from .. import accesses, tiles
from ..indices import along, number
from ..program import REACH, SMALL
from .matrices import Pointers, choose_forms, matrix, ragged, vector
from .parts import looked_up, loop_header, mapped, nested, size

OPERANDS = {"float16": 6, "bfloat16": 3, "float32": 1, "int8": 1, "float8e4nv": 0.7, "float8e5": 0.3}

DEEPEST = 384  # Dots of fp8 keep too few bits for a longer sum.

# Rows, columns and warps.
TILES = {(128, 256, 8): 2, (128, 128, 8): 3, (256, 128, 8): 1, (128, 128, 4): 1, (128, 64, 4): 1}
TILES |= {(64, 128, 4): 2, (64, 64, 4): 3, (64, 64, 8): 0.5, (32, 64, 2): 0.5, (16, 128, 4): 0.5}


class Product:
    def __init__(self, p, is_persistent):
        self.p = p
        self.given = p.weighted(OPERANDS)
        self.summed = "int32" if self.given == "int8" else "float32"
        self.is_constant = p.chance(0.3)  # Its sizes are literals.
        self._choose_sizes()

        self.has_halves = p.chance(0.2)  # A result leaves in two.
        self.adds = p.chance(0.1)
        self.feeds_back = is_persistent and p.is_aliased and not self.adds  # An operand is the output.
        self._choose_matrices()

    def _choose_sizes(self):
        p = self.p
        *self.block, p.options["num_warps"] = p.weighted(TILES)
        self.step = 32 if self.given == "float32" else p.choice([32, 64, 64, 128])
        self.extents = [ragged(p, extent, p.randint(1, 3 if extent < 256 else 2)) for extent in self.block]
        deepest = min(REACH // 2 // (max(self.extents) + max(self.block)), DEEPEST)
        self.depth = ragged(p, self.step, p.randint(1, max(deepest // self.step, 1)))
        self.counts = list(map(cdiv, self.extents, self.block))
        self.tiles = self.counts[0] * self.counts[1]
        self.end = size(p, 0 if p.chance(0.03) else self.depth, self.is_constant)

    def _choose_matrices(self):
        p, forms = self.p, choose_forms(self.p)
        rows, columns = self.block
        dtype = self.summed if self.adds else p.choice([self.summed, "float16", "float16", "bfloat16"])
        stored = self.given if self.feeds_back else dtype, self.extents, (rows, columns >> self.has_halves)
        self.outputs = [
            matrix(p, {Pointers: 1} if self.adds else forms, *stored, is_output=True)
            for _ in range(1 + p.chance(0.1))
        ]
        self.a = matrix(p, forms, self.given, (self.extents[0], self.depth), (rows, self.step))
        self.b = matrix(p, forms, self.given, (self.depth, self.extents[1]), (self.step, columns))
        if self.feeds_back:
            p.choice([self.a, self.b]).become_view_of(self.outputs[0])

    def corner(self, tile):
        """Tiles go row by row, or in groups of rows."""
        p = self.p
        rows, columns = (size(p, count, self.is_constant) for count in self.counts)
        if p.chance(0.5):
            row, column = f"{tile} // {columns}", f"{tile} % {columns}"
        else:
            first = p.assign("g", f"{tile} // (2 * {columns}) * 2")
            height = p.assign("h", f"min({rows} - {first}, 2)")
            row, column = f"{first} + {tile} % {height}", f"{tile} % (2 * {columns}) // {height}"
        return [p.assign("o", f"({at}) * {extent}") for at, extent in zip((row, column), self.block)]

    def zeros(self):
        return f"tl.zeros({self.block}, tl.{self.summed})"

    def accumulate(self, sum, a, b, index):
        p = self.p
        a, b = p.assign("a", a), p.assign("b", b)
        if self.given in ("float16", "bfloat16") and p.chance(0.15):  # As weights are unpacked.
            p.emit(p.choice([f"{a} = -{a}", f"{b} = tl.where({b} > 2, 0, {b})"]))
        if p.chance(0.2):
            axis = p.randrange(2)
            scales = vector(p, self.summed, index, self.block[axis], self.depth)
            p.emit(f"{sum} += tl.dot({a}, {b}) * {along(scales, self.block, axis)}")
        elif p.chance(0.5):
            p.emit(f"{sum} = tl.dot({a}, {b}, {sum}, out_dtype=tl.{self.summed})")
        else:
            p.emit(f"{sum} += tl.dot({a}, {b})")

    def multiply(self, corner):
        p = self.p
        sum, index = p.assign("x", self.zeros()), p.name("k")
        trips = cdiv(self.depth, self.step)
        if p.chance(0.15):  # Sparse: a table says which blocks.
            with nested(p, loop_header(p, index, 0, size(p, trips, self.is_constant), 1), trips):
                at = p.assign("k", f"{looked_up(p, f'{corner[0]} + {index}', trips)} * {self.step}")
                self.accumulate(sum, self.a.load([corner[0], at]), self.b.load([at, corner[1]]), at)
            return sum
        stop = self.end if p.chance(0.85) else f"min({self.end}, {corner[0]} + {self.step})"  # Triangular.
        if p.chance(0.5):
            header, at = loop_header(p, index, 0, stop, self.step), index
        else:
            header, at = (
                loop_header(p, index, 0, f"tl.cdiv({stop}, {self.step})", 1),
                f"{index} * {self.step}",
            )
        load_a, load_b = self.a.walk([corner[0], 0], 1, at), self.b.walk([0, corner[1]], 0, at)
        with nested(p, header, trips):
            self.accumulate(sum, load_a(), load_b(), at)
        return sum

    def finish(self, sum, corner):
        p = self.p
        bound = SMALL**3 * (self.depth + self.step)
        result = tiles.symmetric(sum, self.summed, self.block, bound)
        if p.chance(0.3):
            bias = vector(p, self.summed, corner[1], self.block[1], self.extents[1])
            result = tiles.bind(p, _plus(result, along(bias, self.block, 1)))
        if p.chance(0.1):
            accesses.store(p, result.becomes(f"tl.max({result}, 1)", shape=result.shape[:1]))
        parts = self._halves(result, corner) if self.has_halves else [(result, corner)]
        for output in self.outputs:
            for part, at in parts:
                self._store(output, at, part)

    def _halves(self, result, corner):
        """Each with its corner."""
        rows, half = self.outputs[0].block
        left, right = (result.becomes(self.p.name("v"), shape=(rows, half)) for _ in range(2))
        self.p.emit(f"{left}, {right} = {result}.reshape({rows}, 2, {half}).permute(0, 2, 1).split()")
        return [(left, corner), (right, [corner[0], f"{corner[1]} + {half}"])]

    def _store(self, output, corner, value):
        p = self.p
        output.may_overhang |= self.has_halves
        if self.adds:
            return output.add(corner, value)
        if p.chance(0.2):  # A residual, in place.
            old = tiles.bind(p, tiles.convert(p, output.load(corner), self.summed))
            value = mapped(p, self.summed, [value, tiles.bind(p, _plus(value, old))], 1)
        value = tiles.convert(p, value, output.dtype)
        output.store(corner, tiles.tame(value, SMALL) if self.feeds_back else value)


def _plus(value, small):
    return tiles.symmetric(f"({value} + {small})", value.dtype, value.shape, value.bound + SMALL)


def _one_each(p, product):
    p.grid = (product.tiles, 1)
    corner = product.corner("program")
    product.finish(product.multiply(corner), corner)


def _persist(p, product):
    """Returns the number of programs, the number of tiles, and how many one program may take."""
    p.grid = (1 if product.feeds_back else p.randint(1, min(product.tiles + 1, 3)), 1)
    programs = p.choice([str(p.grid[0]), "tl.num_programs(0)"])
    return programs, size(p, product.tiles, product.is_constant), cdiv(product.tiles, p.grid[0])


def _nest(p, product):
    programs, tiles, trips = _persist(p, product)
    hints = p.weighted({("flatten",): 6, ("flatten", "warp_specialize"): 2, ("warp_specialize",): 1, (): 1})
    tile = p.name("t")
    # The tutorial counts the tiles a second time for the epilogue.
    stored = p.assign("t", f"program - {programs}") if p.chance(0.3) else None
    with nested(p, loop_header(p, tile, "program", tiles, programs, **dict.fromkeys(hints, True)), trips):
        corner = product.corner(tile)
        sum = product.multiply(corner)
        if stored:
            p.emit(f"{stored} += {programs}", is_needed=True)
            corner = product.corner(stored)
        if p.chance(0.1):
            with nested(p, f"if {tile} != {number(p, 1)}:"):
                product.finish(sum, corner)
        else:
            product.finish(sum, corner)


def _while_tiles_remain(p, product):
    """As a grouped product does."""
    programs, tiles, trips = _persist(p, product)
    tile = p.assign("t", "program")
    with nested(p, f"while {tile} < {tiles}:", trips):
        p.scopes[-1].closing.append(f"{tile} += {programs}")
        corner = product.corner(tile)
        product.finish(product.multiply(corner), corner)


def _flattened_by_hand(p, product):
    programs, tiles, trips = _persist(p, product)
    count = cdiv(product.depth, product.step)
    steps, index = size(p, count, product.is_constant), p.name("i")
    sum = p.assign("x", product.zeros())
    stop = f"tl.cdiv({tiles} - program, {programs}) * {steps}"
    with nested(p, loop_header(p, index, 0, stop, 1), trips * count):
        corner = product.corner(p.assign("t", f"program + {index} // {steps} * {programs}"))
        at = p.assign("k", f"{index} % {steps} * {product.step}")
        product.accumulate(sum, product.a.load([corner[0], at]), product.b.load([at, corner[1]]), at)
        with nested(p, f"if {index} % {steps} == {steps} - 1:"):
            product.finish(sum, corner)
            p.emit(f"{sum} = {product.zeros()}", is_needed=True)


def write(p):
    p.is_tidy = p.chance(0.7)
    form = p.weighted({_one_each: 3, _nest: 7, _while_tiles_remain: 1, _flattened_by_hand: 1})
    form(p, Product(p, is_persistent=form is not _one_each))

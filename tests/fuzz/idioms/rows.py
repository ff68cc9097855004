"""Norms, softmaxes and losses: passes over long rows, in a loop or in one tile."""

from typing import NamedTuple

from eft import cdiv

from .. import accesses, tiles
from ..indices import number, spread
from ..program import EXACT, REACH, SMALL, Tensor, make, padded
from .parts import cut, looked_up, loop_header, mapped, nested, size

STORED = {"float32": 4, "float16": 3, "bfloat16": 3, "int32": 1, "int8": 1, "int64": 0.5, "float64": 0.5}
LONGEST = 2**16


class Columns(NamedTuple):
    """Those of one trip."""

    indices: str
    mask: str


class Rows:
    """A program's rows, of which it takes `width` columns at a time."""

    def __init__(self, p):
        self.p = p
        self.count = p.weighted({None: 5, 1: 4, 2: 0.5, 4: 1})  # None for tiles of one axis.
        self.is_looped = p.chance(0.7)
        self.width, self.length = self._looped_sizes() if self.is_looped else self._whole_sizes()
        self.shape = (self.count, self.width) if self.count else (self.width,)
        self.row_shape = (self.count, 1) if self.count else ()
        self.is_constant = p.chance(0.75)
        self.end = size(p, self.length, self.is_constant)

        # Where rows have no gaps, an access that goes too far is another program's.
        self.margin = p.choice([1, 3, 16, 16, self.width]) if p.is_aliased else 0
        stride = self.length + 2 * self.margin
        self.stride = -(-stride // 16) * 16 if p.chance(0.2) else stride
        most = max((REACH - 2 * self.width) // (self.stride * (self.count or 1)), 1)
        p.grid = (min(p.randint(1, 5), most), 1)
        self.total = p.grid[0] * (self.count or 1)
        self.stride_text = size(p, self.stride, p.chance(0.5))

        self.wide = ".to(tl.int64)" * p.chance(0.25)
        rows = f" * {self.count} + tl.arange(0, {self.count})[:, None]" if self.count else ""
        p.emit(f"row = program{self.wide}{rows}")
        p.emit(f"lanes = tl.arange(0, {self.width}){'[None, :]' * bool(self.count)}{self.wide}")
        self.row_mask = f" & (row < {number(p, self.total - p.chance(0.5))})" * p.chance(0.3)
        self.in_place = self._in_place() if p.is_aliased or p.chance(0.2) else []

    def _looped_sizes(self):
        p = self.p
        width = min(32 * p.options["num_warps"] * p.choice([1, 2, 4, 4, 8, 8]), 1024)
        trips = p.weighted({1: 0.5, 2: 0.5, 3: 1, 5: 1, 8: 4, 9: 4, 11: 2, 17: 1})
        return width, width * trips - p.choice([0, 1, 3, 7, 16, width // 2 + 1, width - 1])

    def _whole_sizes(self):
        p = self.p
        length = p.choice([256, 300, 768, 1000, 1024, 1025, 2560, 5001])
        if p.chance(0.1):  # It would fill the registers.
            length, self.count, p.options["num_warps"] = p.choice([50257, 40000, LONGEST]), None, 32
        return padded(length), length

    def input(self, dtype):
        p = self.p
        if end := cut(p, self.total * self.stride):
            return p.argument(Tensor(dtype, p.choice([0, 0, 0, 1]), cut_at=end), "in")
        return accesses.source(p, dtype)

    def output(self, dtype):
        skip = self.p.choice([0, 0, 0, 1, 4])
        return self.p.argument(Tensor(dtype, skip, self.total * self.stride + 16), "out")

    def _in_place(self):
        """Names of one storage, to be read and written by turns."""
        p = self.p
        name = self.output(p.weighted(STORED))
        owner = p.arguments[name]
        return [name, p.argument(Tensor(owner.dtype, owner.skip, alias_of=name), "view")]

    def pointers(self, base, columns, shift=0):
        p = self.p
        start = f"row * {self.stride_text}"
        if self.margin + shift:
            start = f"({start} + {self.margin + shift})"
        if p.chance(0.3):
            with p.at(0):
                first = p.assign("r", f"{base} + {start}")
            return f"{first} + {columns.indices}"
        return p.choice([f"{base} + {start} + {columns.indices}", f"{base} + ({columns.indices} + {start})"])

    def shift(self):
        return self.p.choice([0, self.margin, -self.margin])


def _load_options(p, columns, dtype, needs_mask=False):
    if needs_mask or p.chance(0.85):
        mask = columns.mask
    elif p.chance(0.5):
        mask = f"{columns.indices} < {number(p, p.randint(1, 3000))}"
    else:
        return ""
    other = p.choice([0, 0, 0, 1, -2])
    return f", {mask}, {float(other) if dtype in EXACT else other}"


def _load_row(p, rows, columns):
    dtype = p.weighted(STORED)
    pointers = rows.pointers(rows.input(dtype), columns)
    return make(f"tl.load({pointers}{_load_options(p, columns, dtype)})", dtype, rows.shape)


def _load_weight(p, rows, columns):
    """The same for all rows. It may repeat, as a group's or a channel's does."""
    dtype = p.weighted(STORED)
    divisor = number(p, p.choice([2, 3, 7, 48, 64, 1000]))
    at = p.weighted({"{}": 3, f"{{}} // {divisor}": 1, f"{{}} % {divisor}": 1}).format(columns.indices)
    pointers = f"{accesses.source(p, dtype)} + {at}"
    shape = (1, rows.width) if rows.count else rows.shape
    if rows.row_mask:
        pointers, shape = f"tl.broadcast_to({pointers}, {rows.shape})", rows.shape
    return make(f"tl.load({pointers}{_load_options(p, columns, dtype)})", dtype, shape)


def _place(p, rows, columns):
    """A number that tells the columns apart."""
    divisor = number(p, p.choice([3, 5, 100, 2**31 - 1]))
    forms = ["{}", f"({{}} // {divisor})", f"({{}} % {divisor})", f"({{}} == {looked_up(p, 'row', 64)})"]
    text = f"({p.choice(forms).format(columns.indices)} + 0 * row).to(tl.int32)"
    return make(text, "int32", rows.shape)


def _store(p, pointers, dtype, columns, value):
    """The value is made small again, since it may be read back."""
    p.emit(f"tl.store({pointers}, {tiles.tame(tiles.convert(p, value, dtype), SMALL)}, {columns.mask})")


def _update_in_place(p, rows, columns, values):
    """Stores where it loaded, or a little before or after."""
    dtype = p.arguments[rows.in_place[0]].dtype
    pointers = p.assign("p", rows.pointers(p.choice(rows.in_place), columns, rows.shift()))
    options = _load_options(p, columns, dtype, needs_mask=True)
    old = tiles.bind(p, make(f"tl.load({pointers}{options})", dtype, rows.shape))
    if p.chance(0.8 if rows.margin else 0.4):
        pointers = rows.pointers(p.choice(rows.in_place), columns, rows.shift())
    operands = [tiles.convert(p, value, "int32") for value in (old, p.choice(values))]
    _store(p, pointers, dtype, columns, make("({} + {})".format(*operands), "int32", rows.shape))
    return old


def _compute(p, rows, columns, known):
    """Loads, maps and stores. Returns the operands."""
    ways = {_load_row: 6, _load_weight: 1.5, _place: 1}
    values = [tiles.bind(p, _load_row(p, rows, columns))]
    values += [tiles.bind(p, p.weighted(ways)(p, rows, columns)) for _ in range(p.randint(0, 2))]
    if p.chance(0.15):
        values[0] = _scaled_if(p, values[0])
    if rows.in_place:
        values.append(_update_in_place(p, rows, columns, values))
    values += known
    for _ in range(p.weighted({0: 3, 1: 5, 2: 1})):
        value = mapped(p, p.choice(["float32", "float32", "int32"]), values, p.randint(0, 2))
        dtype = p.weighted(STORED)
        _store(p, rows.pointers(rows.output(dtype), columns), dtype, columns, value)
    return values


def _scaled_if(p, value):
    value = tiles.bind(p, tiles.convert(p, value, "float32"))
    with nested(p, f"if program != {number(p, 1)}:"):
        p.emit(f"{value} = {value} * -2")
    return make(value.text, "float32", value.shape, -2 * value.bound, 2 * value.bound)


def _term(p, rows, columns, operands, dtype):
    """What a reduction takes, so small that the whole row's sum is exact."""
    term = mapped(p, dtype, operands, p.randint(0, 2))
    term = tiles.tame(term, min(EXACT["float32"] // (rows.length + 2 * rows.width), 1000))
    term = spread(term, rows.shape)
    if p.chance(0.5):
        return term.becomes(f"tl.where({columns.mask}, {term}, 0)")
    return term


def _reduce(p, rows, kind, tile):
    text = f"tl.{kind}({tile}, {len(rows.shape) - 1}){'[:, None]' * bool(rows.count)}"
    bound = EXACT["float32"]
    value = tiles.bind(p, make(text, tile.dtype, rows.row_shape, -bound, bound))
    accesses.store(p, value)
    return value


def _take_whole(p, rows, known):
    columns = Columns("lanes", p.assign("m", f"(lanes < {rows.end}){rows.row_mask}"))
    operands = _compute(p, rows, columns, known)
    term = _term(p, rows, columns, operands, p.choice(["float32", "float32", "int32"]))
    return [_reduce(p, rows, p.choice(["sum", "sum", "max", "min"]), term)]


def _header(p, rows, index):
    """A loop's first line, and the column at which a trip starts."""
    trips = cdiv(rows.length, rows.width)
    if p.chance(0.8):
        first = p.weighted({0: 8, 16: 1, 3: 0.5, rows.width: 0.5})
        return loop_header(p, index, first, rows.end, rows.width), index
    count = size(p, trips, rows.is_constant)
    bounds = (0, count, 1) if p.chance(0.6) else (f"{count} - 1", -1, -1)
    return loop_header(p, index, *bounds), f"{index} * {rows.width}"


def _sweep(p, rows, known):
    updates = {"sum": "{0} + {1}", "max": "tl.maximum({0}, {1})", "min": "tl.where({0} < {1}, {0}, {1})"}
    carried = []
    for kind in p.choices(list(updates), [3, 1, 1], k=p.randint(0, 2)):
        dtype = p.choice(["float32", "float32", "int32"])
        initial = f"tl.full({rows.shape}, {p.choice([0, 0, -3])}, tl.{dtype})"
        if p.chance(0.1):
            initial = f"({initial} + lanes % 2).to(tl.{dtype})"
        carried.append((kind, make(p.assign("x", initial), dtype, rows.shape)))

    header, start = _header(p, rows, p.name("i"))
    with nested(p, header, cdiv(rows.length, rows.width)):
        indices = p.assign("c", f"{start} + lanes")
        columns = Columns(indices, p.assign("m", f"({indices} < {rows.end}){rows.row_mask}"))
        operands = _compute(p, rows, columns, known)
        for kind, tile in carried:
            term = _term(p, rows, columns, operands, tile.dtype)
            p.emit(f"{tile} = {updates[kind].format(tile, term)}")

    for _, tile in carried:
        if p.chance(0.4):  # Which shows that each lane took its own elements.
            accesses.store(p, tile)
    return [_reduce(p, rows, kind, tile) for kind, tile in carried]


def write(p):
    p.is_aliased = p.chance(0.3)
    rows, known = Rows(p), []
    for _ in range(p.randint(1, 1 if rows.width > 8192 else 3)):
        known += (_sweep if rows.is_looped else _take_whole)(p, rows, known)

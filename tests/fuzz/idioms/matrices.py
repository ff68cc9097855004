"""A matrix in memory, and the three ways in which kernels take it a block at a time."""

from .. import accesses
from ..accesses import listed
from ..indices import number
from ..program import Tensor, bits, make
from .parts import cut, looked_up, size

ALONG = ["[:, None]", "[None, :]"]


def _moved(corner, axis, index):
    return [index if at == axis else start for at, start in enumerate(corner)]


class Matrix:
    """`corner` is a block's first row and column, as two texts."""

    needs_alignment = False

    def __init__(self, p, dtype, extents, block, is_output):
        self.p, self.dtype, self.extents, self.block = p, dtype, list(extents), tuple(block)
        self.is_output = is_output
        self.may_overhang = False  # Even where blocks divide the extents.
        self.is_transposed = p.chance(0.1 if is_output else 0.4)
        self.is_aligned = self.needs_alignment or not p.untidy(0.15)
        dense = extents[not self.is_transposed]
        pitch = -(-dense // 16) * 16 + p.choice([0, 0, 16]) if self.is_aligned else dense
        self.strides = [1, pitch] if self.is_transposed else [pitch, 1]
        skip = 0 if self.is_aligned else p.choice([0, 1, 4])
        count = (extents[self.is_transposed] - 1) * pitch + dense
        self.tensor = (
            Tensor(dtype, skip, size=count + 16) if is_output else Tensor(dtype, skip, cut_at=cut(p, count))
        )
        self.base = p.argument(self.tensor, "out" if is_output else "in")

    def is_ragged(self, axis):
        return self.may_overhang or self.extents[axis] % self.block[axis] != 0

    def become_view_of(self, output):
        """The output grows to hold all that this input's blocks may reach."""
        self.tensor.alias_of, self.tensor.cut_at = output.base, 0
        ends = [extent + block for extent, block in zip(self.extents, self.block)]
        reach = sum(end * stride for end, stride in zip(ends, self.strides))
        output.tensor.size = max(output.tensor.size, reach)

    def value(self, text):
        return make(text, self.dtype, self.block)

    def walk(self, corner, axis, index):
        """Called ahead of a loop in which `index` goes along an axis, a block at a time from the corner.
        Returns what loads a trip's block."""
        return lambda: self.load(_moved(corner, axis, index))


class Pointers(Matrix):
    def __init__(self, p, *form):
        super().__init__(p, *form)
        is_constant = p.chance(0.3)
        self.extent_texts = [size(p, extent, is_constant) for extent in self.extents]
        self.stride_texts = [size(p, stride, is_constant) for stride in self.strides]
        self.wide = ".to(tl.int64)" * p.chance(0.15)
        self.edges = [self._choose_edge() for _ in range(2)]
        self.other = p.weighted({0: 9, 1: 1})

    def _choose_edge(self):
        """What keeps a block inside. An input needs nothing, since a stray load is defined."""
        if self.is_output:
            return self.p.choice(["mask", "none"])
        return self.p.weighted({"mask": 5, "none": 2, "wrap": 1, "clamp": 0.7, "gather": 0.7})

    def _line(self, axis, start):
        return f"({start} + tl.arange(0, {self.block[axis]}))"

    def _indices(self, axis, start):
        line, extent = self._line(axis, start), self.extent_texts[axis]
        forms = {
            "wrap": f"({line} % {extent})",
            "clamp": f"tl.where({line} < {extent}, {line}, 0)",
            "gather": f"({looked_up(self.p, line, self.extents[axis])})",
        }
        return forms.get(self.edges[axis], line)

    def pointers(self, corner):
        terms = [
            f"{self._indices(axis, start)}{self.wide}{ALONG[axis]} * {self.stride_texts[axis]}"
            for axis, start in enumerate(corner)
        ]
        return self.p.choice(["{} + {} + {}", "{} + ({} + {})"]).format(self.base, *terms)

    def mask(self, corner):
        tests = []
        for axis, start in enumerate(corner):
            if self.edges[axis] != "mask" and not (self.is_output and self.is_ragged(axis)):
                continue
            extent, lanes = self.extent_texts[axis], f"tl.arange(0, {self.block[axis]})"
            test = self.p.choice([f"{start} + {lanes} < {extent}", f"{lanes} < {extent} - ({start})"])
            tests.append(f"({test}){ALONG[axis]}")
        return " & ".join(tests) or None

    def _load(self, pointers, corner):
        mask = self.mask(corner)
        other = self.other if self.dtype.startswith("int") else float(self.other)
        return self.value(f"tl.load({pointers}, {mask}, {other})" if mask else f"tl.load({pointers})")

    def load(self, corner):
        return self._load(self.pointers(corner), corner)

    def walk(self, corner, axis, index):
        if self.edges[axis] not in ("mask", "none") or self.p.chance(0.4):
            return super().walk(corner, axis, index)
        pointers = self.p.assign("p", self.pointers(corner))

        def load():
            self.p.scopes[-1].closing.append(f"{pointers} += {self.block[axis]} * {self.stride_texts[axis]}")
            return self._load(pointers, _moved(corner, axis, index))

        return load

    def store(self, corner, value):
        self.p.emit(f"tl.store({self.pointers(corner)}, {value}, {self.mask(corner)})")

    def add(self, corner, value):
        self.p.emit(f'tl.atomic_add({self.pointers(corner)}, {value}, {self.mask(corner)}, sem="relaxed")')


class BlockPointer(Matrix):
    def _at(self, corner):
        return accesses.block_pointer(self.p, self.base, self.extents, self.strides, corner, self.block)

    def _load(self, pointer):
        return self.value(f'tl.load({pointer}, boundary_check=[0, 1], padding_option="zero")')

    def load(self, corner):
        return self._load(self._at(corner))

    def walk(self, corner, axis, index):
        pointer = self.p.assign("b", self._at(corner))
        steps = [self.block[at] * (at == axis) for at in range(2)]

        def load():
            self.p.scopes[-1].closing.append(f"{pointer} = tl.advance({pointer}, {steps})")
            return self._load(pointer)

        return load

    def store(self, corner, value):
        checked = [axis for axis in range(2) if self.is_ragged(axis) or self.p.chance(0.5)]
        self.p.emit(f"tl.store({self._at(corner)}, {value}, boundary_check={checked})")


class Descriptor(Matrix):
    needs_alignment = True

    def __init__(self, p, *form):
        super().__init__(p, *form)
        layout = map(self._as_stored, (self.extents, self.strides, self.block))
        self.descriptor = accesses.make_descriptor(p, self.tensor, lambda: self.base, *layout)
        if self.descriptor in p.arguments:  # The host's descriptor is the only argument for the tensor.
            self.base = self.descriptor

    def _as_stored(self, pair):
        return list(pair)[:: -1 if self.is_transposed else 1]

    def load(self, corner):
        text = f"{self.descriptor}.load({listed(self._as_stored(corner))})"
        return self.value(text + ".T" * self.is_transposed)

    def store(self, corner, value):
        turned = f"tl.trans({value})" if self.is_transposed else value
        self.p.emit(f"{self.descriptor}.store({listed(self._as_stored(corner))}, {turned})")


def choose_forms(p):
    """How likely each is. Most kernels keep to one."""
    forms = {Pointers: 5, BlockPointer: 1.5, Descriptor: 4}
    return forms if p.chance(0.3) else {p.weighted(forms): 1}


def matrix(p, forms, dtype, extents, block, is_output=False):
    form = p.weighted(forms)
    if form is Descriptor and min(block) * bits(dtype) % 128:
        form = Pointers
    return form(p, dtype, extents, block, is_output)


def vector(p, dtype, start, length, extent):
    """Of scales, biases or statistics."""
    line = f"{start} + tl.arange(0, {length})"
    if p.chance(0.3):  # One for each block.
        line = f"({line}) // {p.choice([max(length // 2, 1), length, 2 * length])}"
    mask = f", {line} < {number(p, extent)}, 0" * p.chance(0.5)
    return make(f"tl.load({accesses.source(p, dtype)} + ({line}){mask})", dtype, (length,))


def ragged(p, block, count):
    """An extent of so many blocks, of which the last may be partly full."""
    missing = p.choice([1, 5, block - 1]) if p.untidy(0.5) else p.choice([0, 0, 16 * (block > 16)])
    return block * count - missing

"""A kernel as it is being written: its values, scopes, statements and arguments.

Every value comes with bounds. They keep addresses inside their tensors, and they keep each float a whole
number that its dtype holds exactly, so that no order of summing can change a result.
"""

import functools
import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FP8 = ["float8e5", "float8e4nv"]
# Every whole number up to these is exact. Tensor cores keep fewer bits than fp32 has.
EXACT = {
    "float8e5": 8,
    "float8e4nv": 16,
    "bfloat16": 256,
    "float16": 2048,
    "float32": 2**22,
    "float64": 2**30,
}
DTYPES = ["int1", *INTEGERS, *EXACT]

REACH = 2**17  # An input has this many elements on either side of its pointer.
SMALL = 3  # The largest magnitude in a tensor of floats.
TABLE_LIMIT = 63  # The tensor called "table" holds int32 from 0 to this.
FLAT = 7  # The tensor called "flat" holds int32 that all equal this.


@functools.cache
def bits(dtype):
    return 8 if dtype in FP8 else int(dtype.lstrip("buintfloa"))


def is_power_of_two(number):
    return number & (number - 1) == 0


def padded(number):
    """The next power of two."""
    return 1 << (number - 1).bit_length()


@functools.cache
def limits(dtype):
    """Of an integer dtype, or of the floats in a tensor."""
    if dtype in EXACT:
        return -SMALL, SMALL
    low = -(2 ** (bits(dtype) - 1)) if dtype.startswith("int") and dtype != "int1" else 0
    return low, low + 2 ** bits(dtype) - 1


class Value(NamedTuple):
    text: str
    dtype: str
    shape: tuple
    low: int
    high: int

    def __str__(self):
        return self.text

    @property
    def bound(self):
        return max(-self.low, self.high)

    def becomes(self, text, **changes):
        return self._replace(text=text, **changes)


def make(text, dtype, shape=(), *extremes):
    """An integer whose extremes do not fit has wrapped, and may be anything."""
    low, high = limits(dtype)
    if extremes and (dtype in EXACT or low <= min(extremes) <= max(extremes) <= high):
        low, high = min(extremes), max(extremes)
    return Value(text, dtype, tuple(shape), low, high)


@dataclass
class Statement:
    text: str  # If empty, this only groups its body, which the shrinker then drops whole.
    body: list = field(default_factory=list)
    otherwise: list = field(default_factory=list)
    simpler: str = ""  # What the shrinker may put in its place.
    is_needed: bool = False  # Its block would not end, or would break an expectation, without it.


def render(statements, indent="    "):
    lines = []
    for statement in statements:
        lines += [indent + statement.text] if statement.text else render(statement.body, indent)
        if statement.text.endswith(":"):
            lines += render(statement.body, indent + "    ")
        if statement.otherwise:
            lines += [indent + "else:", *render(statement.otherwise, indent + "    ")]
    return lines or [indent + "pass"]


@dataclass
class Tensor:
    """A pointer argument. An input has no size of its own, and is never written."""

    dtype: str
    skip: int  # Elements between an aligned address and the pointer.
    size: int = 0
    alias_of: str = ""  # It is a view of that output, whose dtype may differ.
    has_own_storage: bool = False  # A view whose storage starts at its pointer, as other libraries' do.
    is_huge: bool = False  # Its storage has 2^31 elements.
    cut_at: int = 0  # On a GPU this input's storage has so many elements. On the CPU, zeros lie around them.
    compares_bits: bool = False  # An output in which the sign of each zero is defined.

    def __repr__(self):
        return f"Tensor({', '.join(f'{name}={value}' for name, value in vars(self).items() if value)})"


@dataclass
class Known:
    """A pointer to numbers that Python worked out. What a kernel stores there must leave the same bits."""

    dtype: str
    numbers: list


@dataclass
class HostDescriptor:
    tensor: Tensor
    shape: list
    strides: list
    block: list


@dataclass
class Scope:
    trips: int = 1  # At most.
    is_loop: bool = False
    may_break: bool = False
    statements: list = field(default_factory=list)
    closing: list = field(default_factory=list)
    values: list = field(default_factory=list)
    variables: list = field(default_factory=list)
    accumulators: list = field(default_factory=list)
    scalars: list = field(default_factory=list)
    indices: list = field(default_factory=list)
    matrices: list = field(default_factory=list)  # The operands and results of dots.


class Program(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.scopes = [Scope()]
        self.arguments = {}
        self.scratches = []
        self.used = set()
        self.signed = set()  # Names of values whose zeros, if they are floats, have a defined sign.
        self.may_stray = False  # Some inputs are cut, and no address comes from memory.
        self.instructions = 0  # Roughly, in the code of one thread.
        self.steps = 0  # Roughly, that all warps run.
        self._names = 0

        self.grid = self.choice([(1, 1), (2, 1), (2, 1), (2, 1), (3, 1), (2, 2)])
        self.options = {"num_warps": self.choice([1, 2, 4, 4, 4, 8]), "num_stages": self.randint(1, 5)}
        sizes = self.weighted({(1, 2, 4, 8, 16): 3, (4, 8, 16, 32): 4, (16, 32, 64): 5, (16, 64, 64, 128): 2})
        self.extents = self.choices(sizes, k=3)
        self.is_ragged = self.chance(0.25)
        if self.is_ragged:  # Some extents are not powers of two.
            self.extents = [
                max(n - self.choice([0, 1, 3, n // 4, n // 4, n // 2 - 1]), 1) for n in self.extents
            ]
        self.largest = max(self.extents) ** 2 if self.chance(0.5) else 4096
        self.dtypes = ["float32", self.choice(["float16", "bfloat16", "int32"]), *self.sample(DTYPES, 2)]
        self.is_tidy = self.chance(0.45)  # Mostly aligned and contiguous, as the fast paths need.
        self.has_fp8_dots = self.chance(0.1)
        self.is_aliased = self.chance(0.2)  # Works in place, through arguments that overlap.
        self.is_wrapping = self.chance(0.25)  # Its indices often wrap, or are cut from 64 bits.
        self.is_huge = self.chance(0.15)  # Has a storage so large that its addresses are widened.
        self.is_heavy = self.chance(0.2)
        if self.is_heavy:  # Large matrices, for TMA and warpgroups.
            self.extents, self.largest, self.is_tidy = [64, 64, self.choice([32, 64, 64, 128])], 8192, True
            self.grid = self.choice([(1, 1), (1, 1), (2, 1)])
            self.options["num_warps"] = self.choice([4, 4, 4, 8])
            self.dtypes[2:] = self.dtypes[:2]
        self.exact = {**EXACT, "float32": 4096} if self.has_fp8_dots else EXACT
        self.emit("program = tl.program_id(0) + tl.program_id(1) * tl.num_programs(0)")

    def chance(self, probability):
        return self.random() < probability

    def untidy(self, probability):
        return self.chance(probability / 6 if self.is_tidy else probability)

    def weighted(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]

    def shape(self, rank=None):
        if rank is None:
            rank = self.weighted({0: 1, 1: 5, 2: 60 if self.is_heavy else 12, 3: 3, 4: 0.5})
        shape = self.choices(self.extents, k=rank)
        while math.prod(shape) > self.largest:
            axis = self.randrange(rank)
            shape[axis] = max(shape[axis] // 4, 1)
        return tuple(shape)

    def name(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    def argument(self, value, prefix="n"):
        name = self.name(prefix)
        self.arguments[name] = value
        return name

    def emit(self, text, **fields):
        self.scopes[-1].statements.append(Statement(text, **fields))

    def assign(self, prefix, text):
        name = self.name(prefix)
        self.emit(f"{name} = {text}")
        return name

    def visible(self, kind):
        return [item for scope in self.scopes for item in getattr(scope, kind)]

    def trips(self, level=0):
        """How often the current statement can run each time that the scope at `level` does."""
        return math.prod(scope.trips for scope in self.scopes[level + 1 :])

    def spend(self, shape, each=1):
        """Counts the cost of `each` instructions for every element of a tile."""
        warps = self.options["num_warps"]
        instructions = each * max(math.prod(map(padded, shape)) // (32 * warps), 1)
        self.instructions += instructions
        self.steps += instructions * warps * self.trips() * math.prod(self.grid)

    def outer_level(self):
        """A scope around a loop that is being written, or None."""
        levels = [level for level, scope in enumerate(self.scopes[1:]) if scope.is_loop]
        return self.choice(levels + levels[-1:]) if levels else None

    @contextmanager
    def at(self, level):
        """Writes in an enclosing scope, ahead of the statement that is still open there."""
        inner = self.scopes[level + 1 :]
        del self.scopes[level + 1 :]
        yield self.scopes[level]
        self.scopes += inner

"""A kernel as it is being written: its values, scopes, statements and arguments.

Every value comes with bounds. They keep addresses inside their tensors, and they keep each float a whole
number that its dtype holds exactly, so that no order of summing can change a result.
"""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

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


def bits(dtype):
    return 8 if dtype in FP8 else int(dtype.lstrip("buintfloa"))


def is_power_of_two(number):
    return number & (number - 1) == 0


def limits(dtype):
    """Of an integer dtype, or of the floats in a tensor."""
    if dtype in EXACT:
        return -SMALL, SMALL
    low = -(2 ** (bits(dtype) - 1)) if dtype.startswith("int") and dtype != "int1" else 0
    return low, low + 2 ** bits(dtype) - 1


@dataclass(frozen=True)
class Value:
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
        return replace(self, text=text, **changes)


def make(text, dtype, shape=(), *extremes):
    """An integer whose extremes do not fit has wrapped, and may be anything."""
    low, high = limits(dtype)
    if extremes and (dtype in EXACT or low <= min(extremes) <= max(extremes) <= high):
        low, high = min(extremes), max(extremes)
    return Value(text, dtype, tuple(shape), low, high)


@dataclass
class Statement:
    text: str
    body: list = field(default_factory=list)
    otherwise: list = field(default_factory=list)
    simpler: str = ""  # What the shrinker may put in its place.
    is_needed: bool = False  # Its block would not end, or would race, without it.


def render(statements, indent="    "):
    lines = []
    for statement in statements:
        lines.append(indent + statement.text)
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
    alias_of: str = ""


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
    statements: list = field(default_factory=list)
    closing: list = field(default_factory=list)
    values: list = field(default_factory=list)
    variables: list = field(default_factory=list)
    accumulators: list = field(default_factory=list)
    scalars: list = field(default_factory=list)
    indices: list = field(default_factory=list)


class Program(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.scopes = [Scope()]
        self.arguments = {}
        self.scratches = []
        self.used = set()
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
        self.is_heavy = self.chance(0.15)
        if self.is_heavy:  # Loops over large matrices, for the copy engine and warpgroups.
            self.extents, self.largest, self.is_tidy = [64, 64, self.choice([32, 64, 128])], 8192, True
            self.options["num_warps"] = self.choice([4, 4, 8])
            self.dtypes[2:] = self.dtypes[:2]
        self.exact = {**EXACT, "float32": 4096} if self.has_fp8_dots else EXACT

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

    def visible(self, kind):
        return [item for scope in self.scopes for item in getattr(scope, kind)]

    def trips(self, level=0):
        """How often the current statement can run each time that the scope at `level` does."""
        return math.prod(scope.trips for scope in self.scopes[level + 1 :])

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

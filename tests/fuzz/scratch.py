"""Memory that a program writes and reads in any pattern, through any number of arguments that overlap.

Each program has a part of its own, and its accesses take effect in order, so the result is defined. Floats
there stay small, so only integers are seen as another dtype.
"""

import math
from dataclasses import dataclass, field

from . import accesses, indices
from .indices import combine, named
from .program import EXACT, INTEGERS, Tensor, bits, make, padded

MAX_SHIFT = 64  # Elements between the start of a scratch and that of a view.
MAX_VIEWS = 4


@dataclass
class Scratch:
    name: str
    dtype: str
    size: int  # Of each program's part. A power of two.
    views: list = field(default_factory=list)  # The names of its arguments.

    def size_as(self, dtype):
        if dtype == self.dtype:
            return self.size
        are_integers = dtype in INTEGERS and self.dtype in INTEGERS
        return self.size * bits(self.dtype) // bits(dtype) if are_integers else 0


def _scratch(p, dtype, size):
    known = [scratch for scratch in p.scratches if scratch.size_as(dtype) >= size + MAX_SHIFT]
    if known:
        return p.choice(known)
    size = padded(size + MAX_SHIFT)
    name = p.argument(Tensor(dtype, 0, size * math.prod(p.grid)), "scratch")
    p.scratches.append(Scratch(name, dtype, size, [name]))
    return p.scratches[-1]


def _view(p, scratch, dtype):
    """The name of an argument that shows the scratch as `dtype`."""
    known = [name for name in scratch.views if p.arguments[name].dtype == dtype]
    wants_another = p.is_aliased and len(known) < MAX_VIEWS and p.chance(0.6)
    if known and not wants_another:
        return p.choice(known)
    shift = p.choice([1, 2, 7]) if p.untidy(0.3) else p.choice([0, 0, 0, 16, MAX_SHIFT])
    view = Tensor(dtype, shift, alias_of=scratch.name, has_own_storage=p.chance(0.3))
    scratch.views.append(p.argument(view, "view"))
    return scratch.views[-1]


def _pointers(p, dtype, shape):
    """Pointers that all differ, and a mask with its comma, or none."""
    offsets, size = accesses.places(p, shape)
    scratch = _scratch(p, dtype, size)
    view, part = _view(p, scratch, dtype), scratch.size_as(dtype)
    base, room = f"{view} + program * {part}", part - p.arguments[view].skip
    moved = combine(p, "+", indices.start(p), offsets) if p.chance(0.5) else offsets
    moved = moved if moved.dtype in ("int32", "int64") and moved.bound < 2**30 else offsets
    if moved.low >= 0 and moved.high < room:
        return f"{base} + {moved}", accesses.maybe_mask(p, shape)
    moved = named(p, moved)
    return f"{base} + {moved}", f", ({moved} >= 0) & ({moved} < {room})"


def _window(p, dtype, shape):
    """The start of a load's call and that of a store's, by a descriptor or a block pointer."""
    strides = [math.prod(map(padded, shape[axis + 1 :])) for axis in range(len(shape))]
    scratch = _scratch(p, dtype, shape[0] * strides[0])
    view, rows = _view(p, scratch, dtype), scratch.size_as(dtype) // strides[0]
    extents = [rows * (math.prod(p.grid) - 1) + shape[0], *shape[1:]]
    corner = [f"program * {rows}"] + [0] * (len(shape) - 1)
    tensor = p.arguments[view]
    if tensor.skip * bits(dtype) % 128 or shape[-1] * bits(dtype) % 128 or p.chance(0.4):
        block = accesses.block_pointer(p, view, extents, strides, corner, shape)
        return f"tl.load({block}", f"tl.store({block}"
    alias = Tensor(dtype, tensor.skip, alias_of=scratch.name)
    descriptor = accesses.make_descriptor(p, alias, lambda: view, extents, strides, shape)
    return f"{descriptor}.load({accesses.listed(corner)}", f"{descriptor}.store({accesses.listed(corner)}"


def _suits_window(p, dtype, shape):
    return 0 < len(shape) < 4 and dtype != "int1" and p.chance(0.4 if p.is_heavy else 0.15)


def write(p, value):
    dtype, shape = value.dtype, value.shape
    p.spend(shape, 4)
    if _suits_window(p, dtype, shape):
        _, store = _window(p, dtype, shape)
        return p.emit(f"{store}, {value})")
    pointers, mask = _pointers(p, dtype, shape)
    is_atomic = dtype in accesses.ATOMIC_DTYPES and dtype not in EXACT and p.chance(0.2)
    call = f"atomic_{accesses.atomic_kind(p, dtype)}" if is_atomic else "store"
    p.emit(f"tl.{call}({pointers}, {value}{mask})")


def read(p, dtype, shape):
    if _suits_window(p, dtype, shape):
        load, _ = _window(p, dtype, shape)
        return make(f"{load})", dtype, shape)
    pointers, mask = _pointers(p, dtype, shape)
    return make(f"tl.load({pointers}{mask})", dtype, shape)


def relay(p):
    """Each trip reads through one argument what the last wrote through another."""
    dtype, width = p.choice(["int32", "int16", "int64"]), p.choice([32, 256, 1024])
    size, at = width * (p.trips() + 2), p.name("at")
    reader = p.argument(Tensor(dtype, 0, size * math.prod(p.grid)), "reader")
    writer = p.argument(Tensor(dtype, 0, alias_of=reader), "writer")
    with p.at(0):
        p.emit(f"{at} = program * {size} + tl.arange(0, {width})")
    ahead = p.choice([width, width, width // 2, 1])
    p.emit(f"tl.store({writer} + {at} + {ahead}, tl.load({reader} + {at}) * 3 + 1)")
    p.emit(f"{at} += {width}")

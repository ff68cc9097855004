"""The methods of a tensor descriptor. The IR's windows only load and store; the rest spell out pointers."""

import tl


def load(self, offsets):
    return tl.load_tensor_descriptor(self, offsets)


def store(self, offsets, value):
    tl.store_tensor_descriptor(self, offsets, value)


def _round_to_tf32(x):
    """To nearest, ties to even."""
    bits = x.to(tl.uint32, bitcast=True)
    rounded = bits + 0xFFF + (bits >> 13 & 1) & 0xFFFFE000
    return tl.where(x == x, rounded.to(tl.float32, bitcast=True), x)


def _locate(self, positions):
    """Pointers and a mask, from a block of positions for each axis."""
    pointers, mask = self.base, True
    for axis, position in enumerate(positions):
        pointers = pointers + position.to(tl.int64) * self.strides[axis]
        mask = mask & (position >= 0) & (position < self.shape[axis])
    return pointers, mask


def _update(self, offsets, value, atomic):
    shape = self.block_shape
    assert len(offsets) == len(shape), f"the block has rank {len(shape)}, but its offsets are {offsets}"
    pointers, mask = _locate(self, [at + tl._positions(shape, axis) for axis, at in enumerate(offsets)])
    atomic(pointers, value, mask, sem="relaxed")


def atomic_add(self, offsets, value):
    _update(self, offsets, value, tl.atomic_add)


def atomic_min(self, offsets, value):
    _update(self, offsets, value, tl.atomic_min)


def atomic_max(self, offsets, value):
    _update(self, offsets, value, tl.atomic_max)


def atomic_and(self, offsets, value):
    _update(self, offsets, value, tl.atomic_and)


def atomic_or(self, offsets, value):
    _update(self, offsets, value, tl.atomic_or)


def atomic_xor(self, offsets, value):
    _update(self, offsets, value, tl.atomic_xor)


def _locate_rows(self, rows, column):
    shape = self.block_shape
    assert len(shape) == 2 and shape[0] == 1, f"gather and scatter need a block of one row, not {shape}"
    return _locate(self, (rows[:, None], column + tl.arange(0, shape[1])[None, :]))


def gather(self, x_offsets, y_offset):
    rows = tl.load(*_locate_rows(self, x_offsets, y_offset))
    return _round_to_tf32(rows) if self.round_f32_to_tf32 else rows


def scatter(self, value, x_offsets, y_offset):
    pointers, mask = _locate_rows(self, x_offsets, y_offset)
    tl.store(pointers, value, mask)

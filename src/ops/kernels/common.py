"""What the operators' kernels share. A tensor is a named tuple (data, strides), or None if it is absent."""

import eft
import eft.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
# log1p(x) / x on [0, 1] to 2e-7, by interpolation at Chebyshev's points. The highest power comes first.
LOG1P_RATIO = tl.constexpr((
    0.0051261019, -0.0290740654, 0.0775160864, -0.136022478, 0.190768808, -0.248353988, 0.333181202,
    -0.499994457, 0.99999994,
))  # fmt: skip


@eft.jit
def at(tensor, *indices):
    """The addresses of tensor[indices]. The indices broadcast against each other."""
    address = tensor.data
    for axis in tl.static_range(len(indices)):
        address = address + indices[axis] * tensor.strides[axis]
    return address


@eft.jit
def read(address, mask):
    """In fp32, with zeros outside the mask."""
    return tl.load(address, mask, other=0).to(tl.float32)


@eft.jit
def _swap_last(items):
    return items[:-2] + (items[-1], items[-2])


@eft.jit
def _read_window(data, shape, strides, corner, TILE: tl.constexpr):
    AXES: tl.constexpr = tuple([axis for axis in range(len(shape))])
    window = tl.make_block_ptr(data, shape, strides, corner, (1,) * (len(shape) - 2) + TILE, AXES[::-1])
    return tl.load(window, boundary_check=AXES, padding_option="zero").reshape(TILE)


@eft.jit
def read_tile(tensor, shape, corner, TILE: tl.constexpr):
    """The TILE of the last two axes that begins at tensor[corner], with zeros beyond `shape`.

    Hopper's TMA loads such a window if its last axis is contiguous, so a transposed view is read as
    it lies in memory. Only a stride of 1 is a constant.
    """
    if isinstance(tensor.strides[-2], int) and not isinstance(tensor.strides[-1], int):
        shape, strides, corner = _swap_last(shape), _swap_last(tensor.strides), _swap_last(corner)
        tile = _read_window(tensor.data, shape, strides, corner, TILE[::-1]).T
    else:
        tile = _read_window(tensor.data, shape, tensor.strides, corner, TILE)
    return tile


@eft.jit
def count_accepted(accepted, row, length):
    """How many of a row's tokens its state takes."""
    if accepted is None:
        return length
    else:
        return tl.minimum(tl.maximum(tl.load(at(accepted, row)), 0), length).to(tl.int32)


@eft.jit
def unstack(tile):
    """A tile for each place along the last axis."""
    parts = [tile]
    for _ in tl.static_range(tile.shape[-1].bit_length() - 1):
        halves = [part.reshape(*part.shape[:-1], part.shape[-1] // 2, 2).split() for part in parts]
        parts = [even for even, _ in halves] + [odd for _, odd in halves]
    return [part.reshape(tile.shape[:-1]) for part in parts]


@eft.jit
def stack(tiles):
    parts = [tl.expand_dims(tile, -1) for tile in tiles]
    for _ in tl.static_range(len(tiles).bit_length() - 1):
        pairs = [tl.join(even, odd) for even, odd in zip(parts, parts[len(parts) // 2 :])]
        parts = [pair.reshape(*pair.shape[:-2], 2 * pair.shape[-2]) for pair in pairs]
    return parts[0]


@eft.jit
def sigmoid(x):
    if tl.target_info.is_cuda():
        # A GPU's division spends most of its instructions on divisors that cannot arise here.
        root = tl.rsqrt(1 + tl.exp(-x))
        return root * root
    else:
        return tl.sigmoid(x)


@eft.jit
def silu(x):
    return x * sigmoid(x)


@eft.jit
def silu_slope(x):
    gate = sigmoid(x)
    return gate * (1 + x * (1 - gate))


@eft.jit
def softplus(x):
    small, ratio = tl.exp(-tl.abs(x)), 0.0
    for coefficient in LOG1P_RATIO:
        ratio = ratio * small + coefficient
    return tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL) + ratio * small


@eft.jit
def sum_parts(parts, total, count, n0, n1, n2, n3, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    tl.extra.cuda.gdc_wait()
    flat = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    index = (flat // n3 // n2 // n1, flat // n3 // n2 % n1, flat // n3 % n2, flat % n3)
    sums = tl.zeros((PARTS, BLOCK), tl.float32)
    for first in range(0, count, PARTS):
        part = first + tl.arange(0, PARTS)[:, None]
        sums += read(at(parts, part, *index), (part < count) & (index[0] < n0))
    tl.store(at(total, *index), tl.sum(sums, 0, keep_dims=True), index[0] < n0)

"""What the operators' kernels share. A tensor is a named tuple (data, strides), or None if it is absent."""

import eft
import eft.language as tl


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
def silu(x):
    return x * tl.sigmoid(x)


@eft.jit
def silu_slope(x):
    gate = tl.sigmoid(x)
    return gate * (1 + x * (1 - gate))


@eft.jit
def softplus(x):
    return tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL) + tl.math.log1p(tl.exp(-tl.abs(x)))


@eft.jit
def sum_parts(parts, total, count, rows, columns, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    element = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, column = element // columns, element % columns
    sums = tl.zeros((PARTS, BLOCK), tl.float32)
    for first in range(0, count, PARTS):
        part = first + tl.arange(0, PARTS)[:, None]
        sums += read(at(parts, part, row[None, :], column[None, :]), (part < count) & (row < rows)[None, :])
    tl.store(at(total, row, column), tl.sum(sums, 0), row < rows)

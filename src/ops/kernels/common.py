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
def sum_parts(parts, total, count, n0, n1, n2, n3, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    flat = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    index = (flat // n3 // n2 // n1, flat // n3 // n2 % n1, flat // n3 % n2, flat % n3)
    sums = tl.zeros((PARTS, BLOCK), tl.float32)
    for first in range(0, count, PARTS):
        part = first + tl.arange(0, PARTS)[:, None]
        sums += read(at(parts, part, *index), (part < count) & (index[0] < n0))
    tl.store(at(total, *index), tl.sum(sums, 0, keep_dims=True), index[0] < n0)

"""The kernels of demo.c. This is an ordinary Triton file; eft reads it without Python."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(out + offsets, tl.load(x + offsets, inside) + tl.load(y + offsets, inside), inside)


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    row = tl.load(x + offsets, columns < width, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + offsets, weights / tl.sum(weights), columns < width)


@triton.jit
def matmul(a, b, out, size, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, size, STEP):
        inner = start + tl.arange(0, STEP)
        left = tl.load(a + rows * size + inner[None, :], (rows < size) & (inner[None, :] < size))
        right = tl.load(b + inner[:, None] * size + columns, (inner[:, None] < size) & (columns < size))
        total = tl.dot(left, right, total)
    tl.store(out + rows * size + columns, total, (rows < size) & (columns < size))


@triton.jit
def attention(q, k, v, out, length, scale, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """softmax(scale * q kᵀ) v for one block of one head's queries. BLOCK divides `length`."""
    tile = (tl.program_id(1) * length + tl.arange(0, BLOCK)[:, None]) * WIDTH + tl.arange(0, WIDTH)[None, :]
    own = tile + tl.program_id(0) * BLOCK * WIDTH
    queries = tl.load(q + own)
    peak = tl.full((BLOCK,), -float("inf"), tl.float32)
    mass = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, WIDTH), tl.float32)
    for start in range(0, length, BLOCK):
        scores = tl.dot(queries, tl.trans(tl.load(k + tile + start * WIDTH))) * scale
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        fade = tl.exp(peak - new_peak)
        mass = mass * fade + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.float16), tl.load(v + tile + start * WIDTH), total * fade[:, None])
        peak = new_peak
    tl.store(out + own, total / mass[:, None])

"""Linear maps of a few rows. The record `p` is from PROJECTION in projection.h.

A program takes M outputs of N rows, over one piece of the inputs, K at a time. Its result is (outputs, rows).
"""

from common import at, read, read_tile

import eft
import eft.language as tl


@eft.jit
def locate(p):
    """This program's outputs and rows."""
    output = tl.program_id(1) * p.M + tl.arange(0, p.M)[:, None]
    return output, tl.program_id(0) * p.N + tl.arange(0, p.N)[None, :]


@eft.jit
def multiply_tiles(p, group, start):
    total = tl.zeros((p.M, p.N), tl.float32)
    for done in range(0, p.PIECE, p.K):
        corner = (group, tl.program_id(1) * p.M, start + done)
        weights = read_tile(p.weight, (p.GROUPS, p.OUTPUTS, p.SPAN), corner, (p.M, p.K))
        corner = (group, tl.program_id(0) * p.N, start + done)
        inputs = read_tile(p.x, (p.GROUPS, p.rows, p.SPAN), corner, (p.N, p.K))
        total = tl.dot(weights.to(inputs.dtype), inputs.T, total)
    return total


@eft.jit
def multiply_vectors(p, group, start):
    """Each row has sums of its own, so they are made alike for any N."""
    output, _ = locate(p)
    totals = [tl.zeros((p.M, p.LANES), tl.float32) for _ in range(p.N)]
    rows = [tl.program_id(0) * p.N + index for index in range(p.N)]
    for done in range(0, p.PIECE, p.K):
        place = start + done + tl.arange(0, p.K)[None, :]
        weights = tl.load(at(p.weight, group, output, place), (output < p.OUTPUTS) & (place < p.SPAN))
        weights = weights.reshape(p.M, p.LANES, p.K // p.LANES).to(tl.float32)
        inputs = [read(at(p.x, group, row, place), (row < p.rows) & (place < p.SPAN)) for row in rows]
        products = [weights * each.reshape(1, p.LANES, p.K // p.LANES) for each in inputs]
        totals = [total + tl.sum(product, 2) for total, product in zip(totals, products)]
    result = tl.zeros((p.M, p.N), tl.float32)
    for index in tl.static_range(p.N):
        result = tl.where(tl.arange(0, p.N)[None, :] == index, tl.sum(totals[index], 1)[:, None], result)
    return result


@eft.jit
def take_head_start(p):
    program = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
    size = tl.where(tl.program_id(0) == 0, p.head, 0) * (
        p.weight.data.dtype.element_ty.primitive_bitwidth // 8
    )
    tl.extra.cuda._prefetch(p.weight.data + program.to(tl.int64) * p.share, size)


@eft.jit
def multiply(p, bias):
    """Waits for the launch before, so a kernel does first all that needs no result of that."""
    output, _ = locate(p)
    scales, offsets = [
        None if tensor is None else read(at(tensor, output), output < p.OUTPUTS)
        for tensor in (p.scales, bias)
    ]
    CUTS: tl.constexpr = (p.SPAN + p.PIECE - 1) // p.PIECE
    group, start = tl.program_id(2) // CUTS, tl.program_id(2) % CUTS * p.PIECE
    take_head_start(p)
    tl.extra.cuda.gdc_wait()
    total = multiply_vectors(p, group, start) if p.LANES else multiply_tiles(p, group, start)
    tl.extra.cuda.gdc_launch_dependents()
    if scales is not None and offsets is not None:
        total = tl.fma(total, scales, offsets)
    elif scales is not None:
        total *= scales
    elif offsets is not None:
        total += offsets
    return total


@eft.jit
def project(p, bias, parts):
    output, row = locate(p)
    tl.store(
        at(parts, tl.program_id(2), row, output), multiply(p, bias), (output < p.OUTPUTS) & (row < p.rows)
    )

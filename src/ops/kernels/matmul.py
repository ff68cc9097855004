"""c = a @ b * scales + bias, an M x N tile of c at a time, taking K of the inner axis at a time."""

from common import at, read, read_tile

import eft
import eft.language as tl

BAND = tl.constexpr(8)


@eft.jit
def locate(tile, rows, columns):
    """Tiles are counted down a band of rows and then across, so that those in progress share their loads."""
    band, place = tile // (BAND * columns), tile % (BAND * columns)
    height = min(rows - band * BAND, BAND)
    return band * BAND + place % height, place // height


@eft.jit
def matmul(
    a, b, c, scales, bias, batch, m, n, k,
    PRECISION: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, STAYS: tl.constexpr,
):  # fmt: skip
    matrix, rows, columns = tl.program_id(1), tl.cdiv(m, M), tl.cdiv(n, N)
    for tile in tl.range(tl.program_id(0), rows * columns, tl.num_programs(0), flatten=STAYS):
        down, across = locate(tile, rows, columns)
        total = tl.zeros((M, N), tl.float32)
        for depth in range(0, k, K):
            # Tiles are zero beyond their matrix, and zeros add nothing: that is what makes any size right.
            a_tile = read_tile(a, (batch, m, k), (matrix, down * M, depth), (M, K))
            b_tile = read_tile(b, (batch, k, n), (matrix, depth, across * N), (K, N))
            total = tl.dot(a_tile, b_tile.to(a_tile.dtype), total, input_precision=PRECISION)
        row, column = down * M + tl.arange(0, M)[:, None], across * N + tl.arange(0, N)[None, :]
        if scales is not None:
            total *= read(at(scales, column), column < n)
        if bias is not None:
            total += read(at(bias, column), column < n)
        tl.store(at(c, matrix, row, column), total, (row < m) & (column < n))

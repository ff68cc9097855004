"""c = a @ b * scales + bias, a tile of c at a time, taking K of the inner axis at a time.

A tile has M rows, and is one or two blocks of columns wide, so that its width need not be a power of two.
"""

from common import at, read, read_tile

import eft
import eft.language as tl


@eft.jit
def locate(tile, rows, columns, BAND: tl.constexpr):
    """Tiles are counted down a band of rows and then across, so that those in progress share their loads."""
    band, place = tile // (BAND * columns), tile % (BAND * columns)
    height = min(rows - band * BAND, BAND)
    return band * BAND + place % height, place // height


@eft.jit
def write_block(c, scales, bias, matrix, row, first, m, n, total, PIECE: tl.constexpr):
    """In pieces of at most PIECE columns, which take turns in the shared memory that TMA stores from."""
    WIDTH: tl.constexpr = total.shape[1]
    if WIDTH > PIECE:
        left, right = total.reshape(total.shape[0], 2, WIDTH // 2).permute(0, 2, 1).split()
        write_block(c, scales, bias, matrix, row, first, m, n, left, PIECE)
        write_block(c, scales, bias, matrix, row, first + WIDTH // 2, m, n, right, PIECE)
    else:
        column = first + tl.arange(0, WIDTH)[None, :]
        if scales is not None:
            total *= read(at(scales, column), column < n)
        if bias is not None:
            total += read(at(bias, column), column < n)
        tl.store(at(c, matrix, row, column), total, (row < m) & (column < n))


@eft.jit
def matmul(
    a, b, c, scales, bias, batch, m, n, k, PRECISION: tl.constexpr,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, PIECE: tl.constexpr,
    BAND: tl.constexpr, STAYS: tl.constexpr,
):  # fmt: skip
    WIDE: tl.constexpr = 1 << N.bit_length() - 1
    BLOCKS: tl.constexpr = ((0, N),) if N == WIDE else ((0, WIDE), (WIDE, N - WIDE))
    matrix, rows, columns = tl.program_id(1), tl.cdiv(m, M), tl.cdiv(n, N)
    for tile in tl.range(tl.program_id(0), rows * columns, tl.num_programs(0), flatten=STAYS):
        down, across = locate(tile, rows, columns, BAND)
        totals = [tl.zeros((M, width), tl.float32) for _, width in BLOCKS]
        for depth in range(0, k, K):
            # Tiles are zero beyond their matrix, and zeros add nothing: that is what makes any size right.
            a_tile = read_tile(a, (batch, m, k), (matrix, down * M, depth), (M, K))
            b_tiles = [
                read_tile(b, (batch, k, n), (matrix, depth, across * N + start), (K, width))
                for start, width in BLOCKS
            ]
            totals = [
                tl.dot(a_tile, b_tile.to(a_tile.dtype), total, input_precision=PRECISION)
                for b_tile, total in zip(b_tiles, totals)
            ]
        row = down * M + tl.arange(0, M)[:, None]
        for block in tl.static_range(len(BLOCKS)):
            first = across * N + BLOCKS[block][0]
            write_block(c, scales, bias, matrix, row, first, m, n, totals[block], PIECE)


@eft.jit
def add_up(parts, c, m, n, PARTS: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    """The products over each part of the inner axis, in order."""
    tl.extra.cuda.gdc_wait()
    row = tl.program_id(0) // tl.cdiv(n, N) * M + tl.arange(0, M)[:, None]
    column = tl.program_id(0) % tl.cdiv(n, N) * N + tl.arange(0, N)[None, :]
    inside, total = (row < m) & (column < n), 0.0
    for part in tl.static_range(PARTS):
        total += read(at(parts, part, row, column), inside)
    tl.store(at(c, row, column), total, inside)

"""c = a @ b. A program computes one M x N tile of c, taking K of the inner axis at a time."""

from common import at, read_tile

import eft
import eft.language as tl


@eft.jit
def matmul(
    a, b, c, batch, m, n, k,
    PRECISION: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, BAND: tl.constexpr,
):  # fmt: skip
    # Programs go down a band of tiles before they move right, so those that run together share their loads.
    band_size = BAND * tl.cdiv(n, N)
    band, place = tl.program_id(0) // band_size, tl.program_id(0) % band_size
    height = min(tl.cdiv(m, M) - band * BAND, BAND)
    matrix, top, left = tl.program_id(1), (band * BAND + place % height) * M, place // height * N

    total = tl.zeros((M, N), tl.float32)
    for depth in range(0, k, K):
        # Tiles are zero beyond their matrix, and zeros add nothing: that is what makes any size right.
        a_tile = read_tile(a, (batch, m, k), (matrix, top, depth), (M, K))
        b_tile = read_tile(b, (batch, k, n), (matrix, depth, left), (K, N))
        total = tl.dot(a_tile, b_tile, total, input_precision=PRECISION)

    row, column = top + tl.arange(0, M)[:, None], left + tl.arange(0, N)[None, :]
    tl.store(at(c, matrix, row, column), total, (row < m) & (column < n))

"""c = a @ b. A program computes one M x N tile of c, taking K of the inner axis at a time."""

from common import at

import eft
import eft.language as tl

BAND = tl.constexpr(8)


@eft.jit
def matmul(a, b, c, m, n, k, PRECISION: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    # Programs go down a band of tiles before they move right, so those that run together share what they load.
    band_size = BAND * tl.cdiv(n, N)
    band, place = tl.program_id(0) // band_size, tl.program_id(0) % band_size
    height = min(tl.cdiv(m, M) - band * BAND, BAND)
    row = (band * BAND + place % height) * M + tl.arange(0, M)[:, None]
    column = place // height * N + tl.arange(0, N)[None, :]
    matrix, depth = tl.program_id(1), tl.arange(0, K)

    left, right = at(a, matrix, row, depth[None, :]), at(b, matrix, depth[:, None], column)
    total = tl.zeros((M, N), tl.float32)
    for first in range(0, k, K):
        # Every access is masked, and zeros add nothing: that is what makes any size right.
        left_tile = tl.load(left, (row < m) & (depth[None, :] < k - first), other=0)
        right_tile = tl.load(right, (depth[:, None] < k - first) & (column < n), other=0)
        total = tl.dot(left_tile, right_tile, total, input_precision=PRECISION)
        left += K * a.strides[2]
        right += K * b.strides[1]
    tl.store(at(c, matrix, row, column), total, (row < m) & (column < n))

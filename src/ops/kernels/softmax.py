"""The softmax of each row. If WHOLE, a row fits the tile; otherwise a first pass gathers its totals."""

from common import at, read

import eft
import eft.language as tl


@eft.jit
def read_scores(x, row, column, rows, columns):
    """What lies outside is -inf, which gets no weight."""
    return tl.load(at(x, row, column), (row < rows) & (column < columns), other=-float("inf")).to(tl.float32)


@eft.jit
def softmax_forward(x, y, rows, columns, WHOLE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    tile = tl.arange(0, COLUMNS)[None, :]
    if WHOLE:
        scores = read_scores(x, row, tile, rows, columns)
        weights = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
        weights *= 1 / tl.sum(weights, 1, keep_dims=True)
        tl.store(at(y, row, tile), weights, (row < rows) & (tile < columns))
    else:
        # The total is relative to the largest score so far, and is rescaled whenever that grows. It starts at
        # the lowest finite number, since a row may begin with -inf, and -inf - -inf is NaN.
        peak, total = tl.full((ROWS, 1), -3.4028234e38, tl.float32), tl.zeros((ROWS, 1), tl.float32)
        for first in range(0, columns, COLUMNS):
            scores = read_scores(x, row, first + tile, rows, columns)
            new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
            total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(scores - new_peak), 1, keep_dims=True)
            peak = new_peak
        for first in range(0, columns, COLUMNS):
            weights = tl.exp(read_scores(x, row, first + tile, rows, columns) - peak) / total
            tl.store(at(y, row, first + tile), weights, (row < rows) & (first + tile < columns))


@eft.jit
def softmax_backward(
    y, dy, dx, rows, columns, WHOLE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """dx = y * (dy - mean), where mean is that of dy under the weights y."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    tile = tl.arange(0, COLUMNS)[None, :]
    mean = tl.zeros((ROWS, 1), tl.float32)
    if not WHOLE:
        for first in range(0, columns, COLUMNS):
            inside = (row < rows) & (first + tile < columns)
            terms = read(at(y, row, first + tile), inside) * read(at(dy, row, first + tile), inside)
            mean += tl.sum(terms, 1, keep_dims=True)
    for first in range(0, COLUMNS if WHOLE else columns, COLUMNS):
        inside = (row < rows) & (first + tile < columns)
        weights, gradient = read(at(y, row, first + tile), inside), read(at(dy, row, first + tile), inside)
        if WHOLE:
            mean = tl.sum(weights * gradient, 1, keep_dims=True)
        tl.store(at(dx, row, first + tile), weights * (gradient - mean), inside)

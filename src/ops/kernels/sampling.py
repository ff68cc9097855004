"""Draws each row's next token. A program has one row, and reads its logits a block at a time, repeatedly.

A token's score is its logit less the greatest, over the temperature. Its weight is exp(score).
"""

from common import at

import eft
import eft.language as tl

# As in decode.c.
STOPPED = tl.constexpr(-1)
NOT_FINITE = tl.constexpr(-2)

LEAST_SCORE = tl.constexpr(
    -80.0
)  # A token that has it is never drawn. Any lower could give subnormal weights.
INFINITY = tl.constexpr(float("inf"))


@eft.jit
def read_logits(logits, first, BLOCK: tl.constexpr):
    """`logits` is a pointer and a count."""
    token = first + tl.arange(0, BLOCK)
    return token, tl.load(logits[0] + token, token < logits[1], other=-INFINITY)


@eft.jit
def find_peak(logits, BLOCK: tl.constexpr):
    """The greatest logit, and the first token that has it. NaN counts as infinity."""
    peaks, tokens = tl.full((BLOCK,), -INFINITY, tl.float32), tl.zeros((BLOCK,), tl.int32)
    for first in range(0, logits[1], BLOCK):
        token, values = read_logits(logits, first, BLOCK)
        values = tl.where(values == values, values, INFINITY)
        peaks, tokens = tl.maximum(peaks, values), tl.where(values > peaks, token, tokens)
    peak = tl.max(peaks)
    return peak, tl.min(tl.where(peaks == peak, tokens, logits[1]))


@eft.jit
def read_scores(logits, scaling, first, BLOCK: tl.constexpr):
    peak, coldness = scaling
    token, values = read_logits(logits, first, BLOCK)
    return token, tl.maximum((values - peak) * coldness, LEAST_SCORE)


@eft.jit
def measure(logits, scaling, pivot, BY_WEIGHT: tl.constexpr, BLOCK: tl.constexpr):
    """The number or weight of the scores from `pivot` up, their least, and the greatest of the rest."""
    total = tl.zeros((BLOCK,), tl.float32)
    above, below = tl.zeros((BLOCK,), tl.float32), tl.full((BLOCK,), LEAST_SCORE, tl.float32)
    for first in range(0, logits[1], BLOCK):
        _, scores = read_scores(logits, scaling, first, BLOCK)
        counts = scores >= pivot
        total += tl.where(counts, tl.exp(scores) if BY_WEIGHT else 1.0, 0.0)
        above = tl.minimum(above, tl.where(counts, scores, 0.0))
        below = tl.maximum(below, tl.where(counts, LEAST_SCORE, scores))
    return tl.sum(total), tl.min(above), tl.max(below)


@eft.jit
def find_threshold(logits, scaling, low, wanted, BY_WEIGHT: tl.constexpr, BLOCK: tl.constexpr):
    """The greatest score from which the measure is at least `wanted`, or else `low`.

    It halves the range, and moves each end to a score that some token has. That takes about a dozen rounds.
    """
    high = 0.0
    while low < high:
        middle = (low + high) * 0.5
        total, above, below = measure(logits, scaling, middle if middle > low else high, BY_WEIGHT, BLOCK)
        if total >= wanted:
            low = above
        else:
            high = below
    return low


@eft.jit
def draw(logits, scaling, top_k, top_p, share, BLOCK: tl.constexpr):
    """The token that lies `share` of the way through the weight of those that are kept."""
    least = tl.full((), LEAST_SCORE + 1, tl.float32)
    if top_k > 0:
        least = find_threshold(logits, scaling, least, top_k.to(tl.float32), False, BLOCK)
    total, _, _ = measure(logits, scaling, least, True, BLOCK)
    if top_p < 1:
        least = find_threshold(logits, scaling, least, top_p * total, True, BLOCK)
        total, _, _ = measure(logits, scaling, least, True, BLOCK)

    # Whatever the rounding, some kept token starts no later than the goal.
    left, drawn = share * total, 0
    for first in range(0, logits[1], BLOCK):
        token, scores = read_scores(logits, scaling, first, BLOCK)
        weights = tl.where(scores >= least, tl.exp(scores), 0.0)
        starts = tl.cumsum(weights) - weights
        drawn = tl.maximum(drawn, tl.max(tl.where((scores >= least) & (starts <= left), token, 0)))
        left -= tl.sum(weights)
    return drawn


@eft.jit
def sample(
    logits, rows, stop_tokens, history, TOKENS: tl.constexpr, STOPS: tl.constexpr, BLOCK: tl.constexpr
):
    """`rows` has the members of Row in decode.c. A row whose latest token is a stop gives up its slot."""
    tl.extra.cuda.gdc_wait()
    row = tl.program_id(0)
    slot, latest, step, top_k, top_p, coldness, seed, length = [tl.load(at(member, row)) for member in rows]
    is_stopped = tl.max((tl.load(at(stop_tokens, tl.arange(0, STOPS))) == latest).to(tl.int32)) != 0
    token = tl.full((), STOPPED, tl.int32)
    if (slot >= 0) & ~is_stopped:
        own = at(logits, row, 0), TOKENS
        peak, token = find_peak(own, BLOCK)
        if tl.abs(peak) == INFINITY:
            token = NOT_FINITE
        elif coldness < INFINITY:
            token = draw(own, (peak, coldness), top_k, top_p, tl.rand(seed, length + step), BLOCK)
    tl.store(at(history, step, row), token)
    tl.store(at(rows.slot, row), tl.where(token < 0, -1, slot))
    tl.store(at(rows.latest, row), token)
    tl.store(at(rows.step, row), step + 1)

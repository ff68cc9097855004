"""y = softmax(scale * q @ k.T) @ v, a tile of scores at a time (Dao, "FlashAttention-2", 2023).

A program owns OWN rows of one side, and walks the other in steps of STEP. Most steps lie wholly within the
sequence and below the diagonal, so only those at the edge mask their scores. Axes 1 and 2 of the grid are the
head and the batch. Exponentials are in base 2, which is what a GPU computes.

The scores' gradients can leave fp16's range where no input or result does, so in fp16 they are divided by a
power of two before they are rounded. `scales`, (batch, head, program), has those, and is otherwise None.
"""

from common import LOG2_E, at, read_tile
from scaling import find_scale, invert_scale, restore

import eft
import eft.language as tl

STRANDS = tl.constexpr(4)
# From here on, fp32 has no fraction.
HUGE_SCORE = tl.constexpr(2.0**23)
# Below this, the rounding of a log total changes its weights by under 2^-18.
LARGE_LOG_TOTAL = tl.constexpr(2.0**6)
# The scores' gradients are seldom far from the largest of y * dy. The first scale gives that this exponent.
GUESSED_PEAK = tl.constexpr(6)
LEAST_PRODUCT = tl.constexpr(2.0**-48)  # Of two numbers in fp16, other than 0.
SCALE_STEP = tl.constexpr(2.0**12)
SAFE_SCALE = tl.constexpr(2.0**26)  # No finite operands overflow under it.


@eft.jit
def in_head(tensor, *indices):
    return at(tensor, tl.program_id(2), tl.program_id(1), *indices)


@eft.jit
def read_rows(tensor, shape, first, ROWS: tl.constexpr):
    """A head's channels are padded with zeros to a power of two."""
    corner = (tl.program_id(2), tl.program_id(1), first, 0)
    return read_tile(tensor, shape, corner, (ROWS, max(eft.next_power_of_2(shape[3]), 16)))


@eft.jit
def write_rows(tensor, shape, row, values):
    channel = tl.arange(0, values.shape[1])[None, :]
    tl.store(in_head(tensor, row[:, None], channel), values, (row < shape[2])[:, None] & (channel < shape[3]))


@eft.jit
def own_queries(keys, CAUSAL: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr):
    """This program's first query; the first step whose keys some of its queries do not see; and the end."""
    # Later queries see more keys. They go first, so that the short programs fill in the end of the launch.
    first = (tl.num_programs(0) - 1 - tl.program_id(0)) * OWN
    seen_by_all = min(first, keys) if CAUSAL else keys
    seen_by_some = min(first + OWN, keys) if CAUSAL else keys
    return first, seen_by_all // STEP * STEP, seen_by_some


@eft.jit
def is_seen(query, key, keys, CAUSAL: tl.constexpr):
    return key[None, :] <= tl.minimum(query, keys - 1)[:, None] if CAUSAL else key[None, :] < keys


@eft.jit
def sum_by_strand(weights):
    """Four threads hold a row of a product, by turns of two columns. They need not meet until the end."""
    turns = weights.reshape(weights.shape[0], weights.shape[1] // (2 * STRANDS), STRANDS, 2)
    return tl.sum(tl.sum(turns, 1), 2)


@eft.jit
def attend(
    q_tile, k, v, k_shape, scale,
    CAUSAL: tl.constexpr, PRECISION: tl.constexpr, STEP: tl.constexpr, POSITIVE: tl.constexpr,
    IS_HUGE: tl.constexpr,
):  # fmt: skip
    """Gives each query's largest scaled score, and relative to that its total weight and its weighted sum."""
    OWN: tl.constexpr = q_tile.shape[0]
    start, edge, end = own_queries(k_shape[2], CAUSAL, OWN, STEP)
    query, keys = start + tl.arange(0, OWN), k_shape[2]
    peak = tl.full((OWN,), -float("inf"), tl.float32)
    total, out = tl.zeros((OWN, STRANDS), tl.float32), tl.zeros(q_tile.shape, tl.float32)
    # A positive scale keeps the order of the scores, so it can wait and join the subtraction below. That
    # leaves the peak the rounding error of its product, though, and a huge peak's would overflow.
    WAITS: tl.constexpr = POSITIVE and not IS_HUGE
    factor = scale * LOG2_E if WAITS else 1.0

    for first in range(0, end, STEP):
        scores = tl.dot(q_tile, read_rows(k, k_shape, first, STEP).T, input_precision=PRECISION)
        if not WAITS:
            scores = tl.math.mul_rn(scores, scale * LOG2_E)
        if first >= edge:
            scores = tl.where(is_seen(query, first + tl.arange(0, STEP), keys, CAUSAL), scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * factor)
        weights, decay = tl.exp2(scores * factor - new_peak[:, None]), tl.exp2(peak - new_peak)
        total = total * decay[:, None] + sum_by_strand(weights)
        v_tile = read_rows(v, k_shape, first, STEP)
        out = tl.dot(weights.to(v_tile.dtype), v_tile, out * decay[:, None], input_precision=PRECISION)
        peak = new_peak
    return peak, tl.sum(total, 1), out


@eft.jit
def write_attention(y, log_totals, q_shape, query, keys, peak, total, out):
    write_rows(y, q_shape, query, out * tl.where(keys > 0, 1 / total, 0.0)[:, None])
    if log_totals is not None:
        tl.store(in_head(log_totals, query), peak + tl.log2(total), query < q_shape[2])


@eft.jit
def attention_forward(
    q, k, v, q_shape, k_shape, scale,
    CAUSAL: tl.constexpr, PRECISION: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
    POSITIVE: tl.constexpr, y, log_totals,
):  # fmt: skip
    start, _, _ = own_queries(k_shape[2], CAUSAL, OWN, STEP)
    query, q_tile = start + tl.arange(0, OWN), read_rows(q, q_shape, start, OWN)
    peak, total, out = attend(q_tile, k, v, k_shape, scale, CAUSAL, PRECISION, STEP, POSITIVE, False)
    write_attention(y, log_totals, q_shape, query, k_shape[2], peak, total, out)
    if POSITIVE:
        # An earlier peak may have been huge and negative. Any harm that it did shows in the sum.
        is_ordinary = (tl.abs(peak) < HUGE_SCORE) & (tl.abs(total + tl.sum(out, 1)) < float("inf"))
        if tl.min(is_ordinary.to(tl.int32)) == 0:
            peak, total, out = attend(q_tile, k, v, k_shape, scale, CAUSAL, PRECISION, STEP, POSITIVE, True)
            write_attention(y, log_totals, q_shape, query, k_shape[2], peak, total, out)


@eft.jit
def recover_log_weights(scores, scale, log_totals, IS_LARGE: tl.constexpr):
    """A large peak cancels only if the product is rounded as the peak's was, which takes one more step."""
    if IS_LARGE:
        return tl.math.mul_rn(scores, scale * LOG2_E) - log_totals
    else:
        return scores * (scale * LOG2_E) - log_totals


@eft.jit
def walk_keys(
    q_tile, k, v, scale, dy_tile, log_total, mean, shrink, k_shape,
    CAUSAL: tl.constexpr, PRECISION: tl.constexpr, STEP: tl.constexpr, IS_LARGE: tl.constexpr,
):  # fmt: skip
    """shrink * dscores @ k, where dscores = weights * (dweights - mean)."""
    OWN: tl.constexpr = q_tile.shape[0]
    start, edge, end = own_queries(k_shape[2], CAUSAL, OWN, STEP)
    query, keys = start + tl.arange(0, OWN), k_shape[2]
    mean, dq_tile = mean * shrink, tl.zeros(q_tile.shape, tl.float32)
    for first in range(0, end, STEP):
        k_tile, v_tile = read_rows(k, k_shape, first, STEP), read_rows(v, k_shape, first, STEP)
        scores = tl.dot(q_tile, k_tile.T, input_precision=PRECISION)
        dweights = tl.dot(dy_tile, v_tile.T, input_precision=PRECISION)
        weights = tl.exp2(recover_log_weights(scores, scale, log_total[:, None], IS_LARGE))
        dscores = (weights * (dweights * shrink - mean[:, None])).to(k_tile.dtype)
        if first >= edge:
            dscores = tl.where(is_seen(query, first + tl.arange(0, STEP), keys, CAUSAL), dscores, 0.0)
        dq_tile = tl.dot(dscores, k_tile, dq_tile, input_precision=PRECISION)
    return dq_tile


@eft.jit
def sum_query_gradient(is_large, *operands):
    if not is_large:
        dq_tile = walk_keys(*operands, False)
    else:
        dq_tile = walk_keys(*operands, True)
    return dq_tile


@eft.jit
def attention_query_gradient(
    q, k, v, q_shape, k_shape, scale,
    CAUSAL: tl.constexpr, PRECISION: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
    y, log_totals, dy, means, scales, dq,
):  # fmt: skip
    """Also leaves the mean of dweights under the weights, which is y . dy."""
    start, _, _ = own_queries(k_shape[2], CAUSAL, OWN, STEP)
    query, queries = start + tl.arange(0, OWN), q_shape[2]
    q_tile, dy_tile = read_rows(q, q_shape, start, OWN), read_rows(dy, q_shape, start, OWN)
    log_total = tl.load(in_head(log_totals, query), query < queries)
    products = read_rows(y, q_shape, start, OWN).to(tl.float32) * dy_tile
    mean = tl.sum(products, 1)
    tl.store(in_head(means, query), mean, query < queries)
    is_large = tl.max(tl.abs(log_total)) >= LARGE_LOG_TOTAL
    operands = is_large, q_tile, k, v, scale, dy_tile.to(q_tile.dtype), log_total, mean

    if scales is None:
        dq_tile = sum_query_gradient(*operands, 1.0, k_shape, CAUSAL, PRECISION, STEP)
    else:
        # A bound would take a pass over v. A guess from y can only be too low, and then the result shows it.
        tried = find_scale(tl.maximum(tl.max(tl.abs(products)), LEAST_PRODUCT), GUESSED_PEAK)
        dq_tile, is_done = tl.zeros(q_tile.shape, tl.float32), False
        while not is_done:
            dq_tile = sum_query_gradient(*operands, invert_scale(tried), k_shape, CAUSAL, PRECISION, STEP)
            is_done = (tl.abs(tl.sum(dq_tile)) < float("inf")) | (tried >= SAFE_SCALE)
            tried = tl.where(is_done, tried, tried * SCALE_STEP)
        tl.store(in_head(scales, tl.program_id(0)), tried)
        dq_tile *= tried
    write_rows(dq, q_shape, query, dq_tile * scale)


@eft.jit
def attention_share_scale(means, scales, shared, queries, programs, BLOCK: tl.constexpr):
    """Finds one scale for all of a head's queries, and divides their means by it."""
    largest = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, programs, BLOCK):
        program = first + tl.arange(0, BLOCK)
        largest = tl.maximum(largest, tl.load(in_head(scales, program), program < programs))
    # What just fitted might not, if the transposed product is summed in another order.
    common = 2 * tl.max(largest)
    if tl.program_id(0) == 0:
        tl.store(in_head(shared), common)
    query = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mean = tl.load(in_head(means, query), query < queries)
    tl.store(in_head(means, query), mean * invert_scale(common), query < queries)


@eft.jit
def has_large_total(log_totals, first, end):
    BLOCK: tl.constexpr = 4096
    largest = 0.0
    for start in tl.range(first, end, BLOCK, num_stages=1):
        query = start + tl.arange(0, BLOCK)
        largest = tl.maximum(largest, tl.max(tl.abs(tl.load(in_head(log_totals, query), query < end))))
    return largest >= LARGE_LOG_TOTAL


@eft.jit
def walk_queries(
    q, k_tile, v_tile, scale, log_totals, dy, means, shrink, q_shape,
    CAUSAL: tl.constexpr, PRECISION: tl.constexpr, STEP: tl.constexpr, IS_LARGE: tl.constexpr,
):  # fmt: skip
    """A query past the end reads as zeros, so the only edge is the diagonal."""
    OWN: tl.constexpr = k_tile.shape[0]
    start = tl.program_id(0) * OWN
    key, queries = start + tl.arange(0, OWN), q_shape[2]
    dk_tile, dv_tile = tl.zeros(k_tile.shape, tl.float32), tl.zeros(k_tile.shape, tl.float32)
    for first in range(start if CAUSAL else 0, queries, STEP):
        query = first + tl.arange(0, STEP)
        q_tile = read_rows(q, q_shape, first, STEP)
        dy_tile = read_rows(dy, q_shape, first, STEP).to(q_tile.dtype)
        log_total = tl.load(in_head(log_totals, query), query < queries)
        mean = tl.load(in_head(means, query), query < queries)
        scores = tl.dot(k_tile, q_tile.T, input_precision=PRECISION)
        log_weights = recover_log_weights(scores, scale, log_total[None, :], IS_LARGE)
        if CAUSAL and first < start + OWN:
            log_weights = tl.where(key[:, None] <= query[None, :], log_weights, -float("inf"))
        # A branch waits for every dot. After it, this one overlaps the exponentials.
        dweights = tl.dot(v_tile, dy_tile.T, input_precision=PRECISION)
        weights = tl.exp2(log_weights)
        dv_tile = tl.dot(weights.to(dy_tile.dtype), dy_tile, dv_tile, input_precision=PRECISION)
        dscores = weights * (dweights * shrink - mean[None, :])
        dk_tile = tl.dot(dscores.to(q_tile.dtype), q_tile, dk_tile, input_precision=PRECISION)
    return dk_tile, dv_tile


@eft.jit
def attention_key_gradient(
    q, k, v, q_shape, k_shape, scale,
    CAUSAL: tl.constexpr, PRECISION: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
    log_totals, dy, means, shared, dk, dv,
):  # fmt: skip
    """As the queries' gradient, transposed."""
    start = tl.program_id(0) * OWN
    k_tile, v_tile = read_rows(k, k_shape, start, OWN), read_rows(v, k_shape, start, OWN)
    common = None if shared is None else tl.load(in_head(shared))
    shrink = 1.0 if shared is None else invert_scale(common)
    operands = q, k_tile, v_tile, scale, log_totals, dy, means, shrink
    if not has_large_total(log_totals, start if CAUSAL else 0, q_shape[2]):
        dk_tile, dv_tile = walk_queries(*operands, q_shape, CAUSAL, PRECISION, STEP, False)
    else:
        dk_tile, dv_tile = walk_queries(*operands, q_shape, CAUSAL, PRECISION, STEP, True)

    key = start + tl.arange(0, OWN)
    write_rows(dk, k_shape, key, restore(dk_tile, common) * scale)
    write_rows(dv, k_shape, key, dv_tile)

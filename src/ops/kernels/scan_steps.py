"""What comes before either pass of a scan: from dt, B, C and the packing to the workspaces."""

from common import LOG2_E, at, read, softplus
from scaling import product
from scan import (
    CUT,
    FRESH,
    RESUMED,
    count_directions,
    dense_at,
    first_token,
    is_in_row,
    is_in_tile,
    opens_at,
    place_of,
    steps_at,
    tile_at,
    turns,
    vanish,
)

import eft
import eft.language as tl

# A token with this rate leaves nothing of the state. Any lower would only cost the levels their digits.
LEAST_RATE = tl.constexpr(-160.0)


@eft.jit
def find_last(bounds, count, tokens):
    """For each token, the index of the last of `bounds` that equals it, or -1."""
    found = tl.full(tokens.shape, -1, tl.int32)
    for first in range(0, count, tokens.shape[0]):
        index = first + tl.arange(0, tokens.shape[0])[None, :]
        is_equal = (tokens[:, None] == tl.load(at(bounds, index), index < count)) & (index < count)
        found = tl.maximum(found, tl.max(tl.where(is_equal, index, -1), 1))
    return found


@eft.jit
def mark_opens(scan, seq_idx, cu_seqlens, bound_count, cuts, cut_count):
    chunk, batch = tl.program_id(0), tl.program_id(1)
    tokens = chunk * scan.CHUNK + tl.arange(0, scan.CHUNK)
    later = scan.chunks * scan.CHUNK - tokens if scan.REVERSED else tokens  # Of two neighbours, in memory.
    is_inner = (later > 0) & (later < scan.length)
    opens = tl.zeros((scan.CHUNK,), tl.int32)
    if cuts is not None:
        opens = tl.where(is_inner & (find_last(cuts, cut_count, later) >= 0), CUT, opens)
    if seq_idx is not None:
        own, other = [tl.load(at(seq_idx, batch, token), is_inner) for token in (later, later - 1)]
        opens = tl.where(own != other, FRESH, opens)
    if scan.starts is not None:
        sequence = find_last(cu_seqlens, bound_count - 1, later)  # Those before it there are empty.
        opens = tl.where((tokens < scan.length) & (sequence >= 0), RESUMED + sequence, opens)
    elif cu_seqlens is not None:
        opens = tl.where(is_inner & (find_last(cu_seqlens, bound_count, later) >= 0), FRESH, opens)
    tl.store(opens_at(scan, batch) + tokens, opens)


@eft.jit
def is_edge(scan, batch, chunk, SHIFT: tl.constexpr):
    """Whether, within a chunk, a run begins SHIFT tokens after each."""
    tokens = turns(scan) + SHIFT
    return tl.load(opens_at(scan, batch) + chunk * scan.CHUNK + tokens, tokens < scan.CHUNK) != 0


@eft.jit
def add_unless_edge(earlier, had_edge, later, has_edge):
    return tl.where(has_edge, later, earlier + later), had_edge | has_edge


@eft.jit
def sum_within_runs(scan, batch, chunk, terms, FROM_END: tl.constexpr = False):
    """The running sum of (heads, CHUNK), from the start of each run in the chunk or from its end."""
    BACKWARDS: tl.constexpr = FROM_END != scan.REVERSED
    if scan.opens is None:
        return tl.cumsum(terms, 1, reverse=BACKWARDS)
    else:
        edges = tl.broadcast_to(is_edge(scan, batch, chunk, 1 if FROM_END else 0)[None, :], terms.shape)
        return tl.associative_scan((terms, edges), 1, add_unless_edge, reverse=BACKWARDS)[0]


@eft.jit
def tokens_at(scan, dt, batch, chunk, heads):
    return at(dt, batch, first_token(scan, chunk) + tl.arange(0, scan.CHUNK)[None, :], heads[:, None])


@eft.jit
def load_per_head(scan, tensor, heads):
    return read(at(tensor, heads), heads < scan.heads)[:, None]


@eft.jit
def load_dt(scan, dt, dt_bias, rule, batch, chunk, heads):
    """The steps that dt stands for as (heads, CHUNK), their derivatives, and which of them exist."""
    is_soft, low, high = rule
    mask = (heads < scan.heads)[:, None] & is_in_row(scan, chunk)[None, :]
    raw = read(tokens_at(scan, dt, batch, chunk, heads), mask)
    if dt_bias is not None:
        raw += load_per_head(scan, dt_bias, heads)
    step, slope = tl.where(is_soft != 0, softplus(raw), raw), tl.where(is_soft != 0, tl.sigmoid(raw), 1)
    limited = tl.where(step < low, low, tl.where(step > high, high, step))
    return tl.where(mask, limited, 0), tl.where((step < low) | (step > high), 0, slope), mask


@eft.jit
def find_rates(step, A):
    """log2 of each token's decay, and whether that leaves nothing."""
    rates = step * (A * LOG2_E)
    return tl.where(rates < LEAST_RATE, LEAST_RATE, rates), rates < LEAST_RATE


@eft.jit
def fill_scores(scan, B, C, scores, batch, chunk, group, IS_MIRRORED: tl.constexpr):
    columns = tl.arange(0, scan.COLUMNS)
    mask = is_in_tile(is_in_row(scan, chunk), columns, scan.N)
    b, c = [tl.load(tile_at(scan, keys, batch, chunk, group, columns), mask).to(scan.DOT) for keys in (B, C)]
    score = count_directions(scan, product(b, c.T, None, scan.PRECISION), IS_MIRRORED)
    index = place_of(scan, batch, chunk) * scan.groups + group
    tl.store(dense_at(scores, index, scan.CHUNK, scan.CHUNK), score)


@eft.jit
def fill_steps(scan, dt, A, dt_bias, rule, batch, chunk, heads):
    step, _, _ = load_dt(scan, dt, dt_bias, rule, batch, chunk, heads)
    rates, _ = find_rates(step, load_per_head(scan, A, heads))
    gain = step * tl.exp2(vanish(sum_within_runs(scan, batch, chunk, rates, True) - rates))
    if scan.DOT == tl.float32:
        whole = tl.floor(rates + 0.5)  # These add up exactly.
        coarse, fine = [sum_within_runs(scan, batch, chunk, terms) for terms in (whole, rates - whole)]
        rows = step, coarse + fine, gain, coarse - (coarse + fine) + fine
    else:
        rows = step, sum_within_runs(scan, batch, chunk, rates), gain
    pointers = steps_at(scan, batch, chunk, heads[:, None]) + tl.arange(0, scan.CHUNK)[None, :]
    for row in tl.static_range(len(rows)):
        tl.store(pointers + row * scan.CHUNK, rows[row], (heads < scan.heads)[:, None])


@eft.jit
def prepare(scan, mirror, dt, A, dt_bias, rule, B, C, scores, scorers, HEADS: tl.constexpr):
    """Along axis 2, `scorers` programs take a group each, and any others HEADS heads."""
    tl.extra.cuda.gdc_wait()
    chunk, batch, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    if part < scorers:
        fill_scores(scan, B, C, scores, batch, chunk, part, mirror is not None)
    else:
        heads = (part - scorers) * HEADS + tl.arange(0, HEADS)
        fill_steps(scan, dt, A, dt_bias, rule, batch, chunk, heads)
        if mirror is not None:
            fill_steps(mirror, dt, A, dt_bias, rule, batch, scan.chunks - 1 - chunk, heads)

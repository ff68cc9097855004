"""Sums what scan_gradients.py leaves in parts: into the gradients of B, C and dt, and then of each head."""

from common import at
from scan import (
    dense_at,
    first_token,
    is_in_tile,
    locate_unit,
    place_of,
    steps_at,
    turned,
    turns,
    wide,
)
from scan_gradients import HALVES, QUARTERS, STRANDS, join_four, store_or_add
from scan_steps import find_rates, is_edge, load_dt, load_per_head, sum_within_runs, tokens_at

import eft
import eft.language as tl


@eft.jit
def split_four(tile):
    even, odd = tile.reshape(*tile.shape[:-1], 2, 2).split()
    (a, c), (b, d) = even.split(), odd.split()
    return a, b, c, d


@eft.jit
def finish_keys(scan, dB, dC, key_sums, adds, shares, place, batch, chunk, part, ROWS: tl.constexpr):
    PARTS: tl.constexpr = scan.CHUNK // ROWS
    group, piece, columns = part // PARTS, part % PARTS, tl.arange(0, scan.COLUMNS)
    tokens = first_token(scan, chunk) + piece * ROWS + tl.arange(0, ROWS)
    mask = is_in_tile(tokens < scan.length, columns, scan.N)
    db, dc = tl.zeros((ROWS, scan.COLUMNS), tl.float32), tl.zeros((ROWS, scan.COLUMNS), tl.float32)
    for share in range(shares):
        index = ((place * scan.groups + group) * shares + share) * (2 * PARTS) + piece
        db += tl.load(dense_at(key_sums, index, ROWS, scan.COLUMNS), mask)
        dc += tl.load(dense_at(key_sums, index + PARTS, ROWS, scan.COLUMNS), mask)
    store_or_add(at(dB, batch, tokens[:, None], group, columns[None, :]), db, mask, adds)
    store_or_add(at(dC, batch, tokens[:, None], group, columns[None, :]), dc, mask, adds)


@eft.jit
def finish_steps(scan, slab, dt, A, dt_bias, rule, ddt, head_sums, adds, place, batch, chunk, heads):
    """`head_sums` gets each chunk's part of the gradients of A, dt_bias and D, and a number as padding."""
    CHUNK: tl.constexpr = scan.CHUNK
    is_head, tokens, turn = (heads < scan.heads)[:, None], tl.arange(0, CHUNK)[None, :], turns(scan)[None, :]
    has_earlier = turn > 0
    if scan.REVERSED:  # The padding comes first, and has no flows.
        has_earlier &= first_token(scan, chunk) + tokens + 1 < scan.length
    by_token = tl.zeros((heads.shape[0], CHUNK, 4), tl.float32)
    left, arrived = tl.zeros(by_token.shape[:2], tl.float32), tl.zeros(by_token.shape[:2], tl.float32)
    through = tl.zeros((heads.shape[0], STRANDS), tl.float32)
    for block in tl.static_range(scan.PER_HEAD):
        indices = (place * scan.heads + heads[:, None]) * scan.PER_HEAD + block
        for part in tl.static_range(HALVES):
            own = slab.by_token + indices * (CHUNK * HALVES * 4) + (part * CHUNK + tokens) * 4
            by_token += tl.load(own[:, :, None] + tl.arange(0, 4), is_head[:, :, None])
            left += tl.load(own + (4 if scan.REVERSED else -4), is_head & has_earlier)
        for part in tl.static_range(QUARTERS):
            arrived += tl.load(slab.arriving + indices * (QUARTERS * CHUNK) + part * CHUNK + tokens, is_head)
        through += tl.load(slab.through + indices * STRANDS + tl.arange(0, STRANDS)[None, :], is_head)
    _, entered, direct, skipped = split_four(by_token)
    total = tl.load(steps_at(scan, batch, chunk, heads[:, None]) + CHUNK + turned(scan, CHUNK - 1), is_head)
    through = tl.sum(through, 1, keep_dims=True) * tl.exp2(total)
    step, slope, mask = load_dt(scan, dt, dt_bias, rule, batch, chunk, heads)
    follows = mask if scan.opens is None else mask & ~is_edge(scan, batch, chunk, 0)[None, :]
    arrived = tl.where(mask, arrived + entered, 0) + tl.where(turn == CHUNK - 1, through, 0)
    crossing = sum_within_runs(scan, batch, chunk, tl.where(follows, left, 0))
    crossing += sum_within_runs(scan, batch, chunk, arrived, True)
    rate = load_per_head(scan, A, heads)
    crossing = tl.where(mask & ~find_rates(step, rate)[1], crossing, 0)  # Else it holds only rounding errors.
    draw = tl.where(mask, (crossing * rate + direct) * slope, 0)
    store_or_add(tokens_at(scan, ddt, batch, chunk, heads), draw, mask, adds)
    rate, bias, skip = [tl.sum(terms, 1) for terms in (crossing * step, draw, tl.where(mask, skipped, 0))]
    skip = tl.where(adds != 0, 0, skip)  # D acts in the first pass only.
    own_chunk = first_token(scan, chunk) // CHUNK  # So that both directions add to the same one.
    sums = head_sums + (place_of(scan, batch, own_chunk) * scan.heads + heads[:, None]) * 4 + tl.arange(0, 4)
    store_or_add(sums, join_four(rate, bias, skip, skip).reshape(sums.shape), is_head, adds)


@eft.jit
def finish_slab(
    scan, slab, dt, A, dt_bias, rule, ddt, dB, dC, key_sums, head_sums, adds, shares, for_keys,
    HEADS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """Sums what chunk_gradients left. `for_keys` programs take ROWS rows of dB and dC, and the others HEADS
    heads of ddt."""
    tl.extra.cuda.gdc_wait()
    chunk, batch, part = slab.first + tl.program_id(0), tl.program_id(1), tl.program_id(2)
    place = wide(batch) * slab.chunks + tl.program_id(0)
    if part < for_keys:
        finish_keys(scan, dB, dC, key_sums, adds[0], shares, place, batch, chunk, part, ROWS)
    else:
        heads = (part - for_keys) * HEADS + tl.arange(0, HEADS)
        finish_steps(scan, slab, dt, A, dt_bias, rule, ddt, head_sums, adds[1], place, batch, chunk, heads)


@eft.jit
def sum_rows(pointer, rows, stride, WIDTH: tl.constexpr):
    BLOCK: tl.constexpr = 4096 // max(WIDTH, 16)
    total = tl.zeros((BLOCK, WIDTH), tl.float32)
    for first in range(0, rows, BLOCK):
        index = first + tl.arange(0, BLOCK)[:, None]
        total += tl.load(pointer + wide(index) * stride + tl.arange(0, WIDTH)[None, :], index < rows)
    return tl.sum(total, 0)


@eft.jit
def finish_heads(scan, dA, ddt_bias, dD, head_sums, skip_sums):
    """Sums the gradients of one head's parameters over every chunk."""
    tl.extra.cuda.gdc_wait()
    head, rows = tl.program_id(0), scan.batch * scan.chunks
    rate, bias, skip, _ = split_four(sum_rows(head_sums + head * 4, rows, scan.heads * 4, 4))
    tl.store(at(dA, head), rate)
    if ddt_bias is not None:
        tl.store(at(ddt_bias, head), bias)
    if skip_sums is not None:
        for unit in range(head * scan.PER_HEAD, (head + 1) * scan.PER_HEAD):
            channels = locate_unit(scan, unit)[1] + tl.arange(0, scan.WIDTH)
            skips = sum_rows(skip_sums + unit * scan.WIDTH, rows, scan.units * scan.WIDTH, scan.WIDTH)
            tl.store(at(dD, head, channels), skips, channels < scan.P)
    elif dD is not None:
        tl.store(at(dD, head), skip)

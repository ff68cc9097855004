"""The scans' gradients, given each chunk's trails: the state that enters it, and the gradient of the one that
leaves. They are taken a slab at a time: some chunks of some rows of the batch.

A flow is an output's gradient times the part of that output which came one way. The record `flows` has these
for each chunk and unit. They are in parts, so that the warps which hold the parts need not meet:

    by_token  (HALVES, CHUNK, 4)  the flow from each token to the next chunk; the flow to it from the chunk
                                  before, less that from it to later tokens; the gradient of dt as a factor of
                                  x; and x . dy
    arriving  (QUARTERS, CHUNK)   the flow to each token from earlier ones
    through   (STRANDS)           the flow right across the chunk, before its decay
"""

from common import at, read, silu, silu_slope
from scaling import add_product, narrow, restore
from scan import (
    decay_between,
    dense_at,
    end_of_run,
    first_token,
    is_in_row,
    is_in_run,
    is_in_tile,
    is_inside,
    load_skip,
    load_steps,
    load_values,
    locate_unit,
    place_of,
    steps_at,
    tile_at,
    trail_order,
    turned,
    turns,
    wide,
)
from scan_steps import find_rates, is_edge, load_dt, load_per_head, sum_within_runs, tokens_at

import eft
import eft.language as tl

# As in scan_backward.c.
HALVES = tl.constexpr(2)
QUARTERS = tl.constexpr(4)
STRANDS = tl.constexpr(16)


@eft.jit
def sum_in_parts(terms, PARTS: tl.constexpr = HALVES):
    return tl.sum(terms.reshape(terms.shape[0], PARTS, terms.shape[1] // PARTS), 2)


@eft.jit
def store_parts(pointer, index, parts, mask):
    tl.store(dense_at(pointer, index, parts.shape[1], parts.shape[0]).T, parts, mask)


@eft.jit
def store_by_token(scan, flows, index, quantities, is_live):
    pointers = dense_at(flows.by_token, index, HALVES * scan.CHUNK, 4).reshape(HALVES, scan.CHUNK, 4)
    joined = join_four(*quantities).reshape(scan.CHUNK, HALVES, 4)
    tl.store(pointers.permute(1, 0, 2), joined, None if scan.opens is None else is_live[:, None, None])


@eft.jit
def load_trail(scan, trails, scales, index, WHICH: tl.constexpr, mask):
    """The state that enters a chunk, or if WHICH is 1 the gradient of the one that leaves; and its scale."""
    SIZE: tl.constexpr = scan.WIDTH * scan.COLUMNS
    tile = tl.load(dense_at(trails + WHICH * SIZE, 2 * index, scan.WIDTH, scan.COLUMNS), mask)
    return tile, None if scales is None else tl.load(scales + 2 * wide(index) + WHICH, mask)


@eft.jit
def store_through(scan, flows, index, state, state_scale, dstate, dstate_scale, is_last):
    products = state.to(tl.float32) * dstate.to(tl.float32)
    strands = tl.sum(products.reshape(scan.WIDTH // STRANDS, STRANDS, scan.COLUMNS), 0)
    through = restore(tl.sum(strands, 1, keep_dims=True), state_scale, dstate_scale)
    store_parts(flows.through, index, through, is_last)


@eft.jit
def join_four(a, b, c, d):
    return tl.join(tl.join(a, c), tl.join(b, d))


@eft.jit
def split_four(tile):
    even, odd = tile.reshape(*tile.shape[:-1], 2, 2).split()
    (a, c), (b, d) = even.split(), odd.split()
    return a, b, c, d


@eft.jit
def chunk_gradients(
    scan, x, B, C, D, dy, earlier, dx, trails, trail_scales, flows, key_sums, skip_sums, slab
):
    """A program takes one chunk through a share of one group's units, and sums their dB and dC in registers.

    Square tiles are indexed [s, t], for what token s gives to token t."""
    CHUNK: tl.constexpr = scan.CHUNK
    PRECISION: tl.constexpr = scan.PRECISION
    chunk, batch, part = slab[0] + tl.program_id(0), tl.program_id(1), tl.program_id(2)
    shares, per_group = tl.num_programs(2) // scan.groups, scan.units // scan.groups
    group, share = part // shares, part % shares
    first_unit, last_unit = [group * per_group + edge * per_group // shares for edge in (share, share + 1)]
    place, columns = batch * slab[1] + tl.program_id(0), trail_order(scan, scan.COLUMNS)
    sources, targets = turns(scan)[:, None], turns(scan)[None, :]

    start, stop = chunk * CHUNK, tl.minimum((chunk + 1) * CHUNK, scan.length)
    while start < stop:
        end = end_of_run(scan, batch, start, stop)
        is_live = is_in_run(scan, chunk, start, end)
        is_first, is_last, is_own = True, True, None
        if scan.opens is not None:
            is_first, is_last, is_own = start == chunk * CHUNK, end == stop, is_live[:, None]
        has_key = is_in_tile(is_live, columns, scan.N)
        b = tl.load(tile_at(scan, B, batch, chunk, group, columns), has_key).to(scan.DOT)
        c = tl.load(tile_at(scan, C, batch, chunk, group, columns), has_key).to(scan.DOT)
        # What a token gives to itself crosses nothing, and would swamp the flows under strong decay.
        score = tl.dot(b, c.T, None, PRECISION)
        own_score = tl.sum(tl.where(sources == targets, score, 0), 1, keep_dims=True)
        score = tl.where(sources < targets, score, 0)
        db, dc, dscore = [tl.zeros(tile.shape, tl.float32) for tile in (b, c, score)]
        for unit in range(first_unit, last_unit):
            index, (head, channel) = place * scan.units + unit, locate_unit(scan, unit)
            heads, channels = head + tl.arange(0, 1), channel + tl.arange(0, scan.WIDTH)
            values = load_values(scan, x, batch, chunk, unit, is_live).to(scan.DOT)
            dout, dout_scale = narrow(load_values(scan, dy, batch, chunk, unit, is_live), scan.DOT, None)
            state, state_scale = load_trail(scan, trails, trail_scales, index, 0, is_first)
            dstate, dstate_scale = load_trail(scan, trails, trail_scales, index, 1, is_last)
            dt, _, since, until, between, _ = load_steps(scan, batch, chunk, heads, is_live, end)
            dt, since, until = dt.T, tl.exp2(since.T), tl.exp2(until.T)

            # Through the states, to C and B. Each dot is followed by work that need not wait for it.
            from_state = tl.dot(dout, state, None, PRECISION)
            store_through(scan, flows, index, state, state_scale, dstate, dstate_scale, is_last)
            since = restore(since, state_scale, dout_scale)
            until = restore(until, dstate_scale)
            dc += from_state * since
            entering = sum_in_parts(from_state * c) * since
            to_state = tl.dot(values, dstate, None, PRECISION)
            products = values.to(tl.float32) * dout.to(tl.float32)
            skipped = restore(sum_in_parts(products), dout_scale)
            if skip_sums is not None:
                skips = dense_at(skip_sums, place_of(scan, batch, chunk) * scan.units + unit, 1, scan.WIDTH)
                by_channel = restore(tl.sum(products, 0)[None, :], dout_scale)
                tl.store(skips, by_channel + tl.load(skips, not is_first))
            db += to_state * (until * dt)

            # Between the tokens, and to x.
            dmixing = tl.dot(values, dout.T, None, PRECISION)
            dvalues = tl.dot(b, dstate.T, None, PRECISION)
            decay = decay_between(between.reshape(score.shape))
            mixing = score * decay
            dmixing *= restore(dt, dout_scale)
            dscore += dmixing * decay
            dvalues *= until
            leaving = sum_in_parts(dvalues * values) * dt
            rounded, scale = narrow(mixing, scan.DOT, 1)
            dvalues = add_product(dvalues, rounded, dout, restore(scale, dout_scale), PRECISION)
            flow = dmixing * mixing
            store_parts(flows.arriving, index, sum_in_parts(flow.T, QUARTERS), is_own)
            given = sum_in_parts(flow)
            direct = sum_in_parts(dvalues * values) + own_score * skipped
            store_by_token(scan, flows, index, (leaving, entering - given, direct, skipped), is_live)
            factor = own_score * dt
            if D is not None:
                factor += load_skip(D, heads, channels, is_inside(channels, scan.P))[None, :]
            dvalues = dvalues * dt + dout * restore(factor, dout_scale)
            if earlier is not None:
                dvalues += load_values(scan, earlier, batch, chunk, unit, is_live)
            has_value = is_in_tile(is_live, channels, scan.P)
            tl.store(tile_at(scan, dx, batch, chunk, head, channels), dvalues, has_value)
        dscore, scale = narrow(tl.where(sources <= targets, dscore, 0), scan.DOT, None)
        db, dc = add_product(db, dscore, c, scale, PRECISION), add_product(dc, dscore.T, b, scale, PRECISION)
        sums = key_sums + wide(place * tl.num_programs(2) + part) * (2 * CHUNK * scan.COLUMNS)
        sums += tl.arange(0, CHUNK)[:, None] * scan.COLUMNS + columns[None, :]
        tl.store(sums, db, is_live[:, None])
        tl.store(sums + CHUNK * scan.COLUMNS, dc, is_live[:, None])
        start = end


@eft.jit
def store_or_add(pointers, value, mask, adds):
    tl.store(pointers, value + read(pointers, mask & (adds != 0)), mask)


@eft.jit
def finish_keys(scan, dB, dC, key_sums, adds, shares, place, batch, chunk, part, ROWS: tl.constexpr):
    PARTS: tl.constexpr = scan.CHUNK // ROWS
    group, piece, columns = part // PARTS, part % PARTS, tl.arange(0, scan.COLUMNS)
    tokens = first_token(scan, chunk) + piece * ROWS + tl.arange(0, ROWS)
    mask = is_in_tile((tokens >= 0) & (tokens < scan.length), columns, scan.N)
    db, dc = tl.zeros((ROWS, scan.COLUMNS), tl.float32), tl.zeros((ROWS, scan.COLUMNS), tl.float32)
    for share in tl.range(shares, loop_unroll_factor=4):
        index = ((place * scan.groups + group) * shares + share) * (2 * PARTS) + piece
        db += tl.load(dense_at(key_sums, index, ROWS, scan.COLUMNS), mask)
        dc += tl.load(dense_at(key_sums, index + PARTS, ROWS, scan.COLUMNS), mask)
    store_or_add(at(dB, batch, tokens[:, None], group, columns[None, :]), db, mask, adds)
    store_or_add(at(dC, batch, tokens[:, None], group, columns[None, :]), dc, mask, adds)


@eft.jit
def finish_steps(scan, dt, A, dt_bias, rule, ddt, flows, head_sums, adds, place, batch, chunk, heads):
    """`head_sums` gets each chunk's part of the gradients of A, dt_bias and D, and a number as padding."""
    CHUNK: tl.constexpr = scan.CHUNK
    is_head, tokens, turn = (heads < scan.heads)[:, None], tl.arange(0, CHUNK)[None, :], turns(scan)[None, :]
    by_token = tl.zeros((heads.shape[0], CHUNK, 4), tl.float32)
    left, arrived = tl.zeros(by_token.shape[:2], tl.float32), tl.zeros(by_token.shape[:2], tl.float32)
    through = tl.zeros((heads.shape[0], STRANDS), tl.float32)
    for block in tl.static_range(scan.PER_HEAD):
        indices = (place * scan.heads + heads[:, None]) * scan.PER_HEAD + block
        for part in tl.static_range(HALVES):
            own = flows.by_token + indices * (CHUNK * HALVES * 4) + (part * CHUNK + tokens) * 4
            by_token += tl.load(own[:, :, None] + tl.arange(0, 4), is_head[:, :, None])
            left += tl.load(own + (4 if scan.REVERSED else -4), is_head & (turn > 0))
        for part in tl.static_range(QUARTERS):
            arrived += tl.load(flows.arriving + indices * (QUARTERS * CHUNK) + part * CHUNK + tokens, is_head)
        through += tl.load(flows.through + indices * STRANDS + tl.arange(0, STRANDS)[None, :], is_head)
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
    sums = head_sums + (place_of(scan, batch, chunk) * scan.heads + heads[:, None]) * 4 + tl.arange(0, 4)
    store_or_add(sums, join_four(rate, bias, skip, skip).reshape(sums.shape), is_head, adds)


@eft.jit
def finish_slab(
    scan, dt, A, dt_bias, rule, ddt, dB, dC, flows, key_sums, head_sums, adds, shares, slab,
    HEADS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """Sums what chunk_gradients left. Programs take ROWS rows of dB and dC, then HEADS heads of ddt."""
    chunk, batch, part = slab[0] + tl.program_id(0), tl.program_id(1), tl.program_id(2)
    place, for_keys = wide(batch) * slab[1] + tl.program_id(0), scan.groups * (scan.CHUNK // ROWS)
    if part < for_keys:
        finish_keys(scan, dB, dC, key_sums, adds[0], shares, place, batch, chunk, part, ROWS)
    else:
        heads = (part - for_keys) * HEADS + tl.arange(0, HEADS)
        finish_steps(scan, dt, A, dt_bias, rule, ddt, flows, head_sums, adds[1], place, batch, chunk, heads)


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


@eft.jit
def ungate(scan, z, dout, y, dz):
    """Gives dz, and replaces the ungated `y` with its gradient."""
    chunk, batch = tl.program_id(0) // scan.units, tl.program_id(1)
    head, channel = locate_unit(scan, tl.program_id(0) % scan.units)
    channels = channel + tl.arange(0, scan.WIDTH)
    mask = is_in_tile(is_in_row(scan, chunk), channels, scan.P)
    z, dout, y, dz = [tile_at(scan, tensor, batch, chunk, head, channels) for tensor in (z, dout, y, dz)]
    gate, gradient, ungated = read(z, mask), read(dout, mask), read(y, mask)
    tl.store(dz, gradient * ungated * silu_slope(gate), mask)
    tl.store(y, gradient * silu(gate), mask)

"""Walks, which keep a state in registers and take the chunks in order."""

from common import at, silu
from scaling import add_product, narrow, normalize, restore
from scan import (
    decay_between,
    dense_at,
    end_of_run,
    enter_run,
    is_in_run,
    is_in_tile,
    is_inside,
    is_opened,
    load_keys,
    load_skip,
    load_steps,
    load_values,
    locate_unit,
    place_of,
    start_of_run,
    tile_at,
    trail_order,
    wide,
)

import eft
import eft.language as tl


@eft.jit
def copy_states(scan, tensor, slots, states, last_seq_idx, ROWS: tl.constexpr, INWARD: tl.constexpr):
    """Between a caller's (batch, head, P, N) and a workspace. A row whose `last_seq_idx` is negative ends in
    padding, which leaves no state, and gets zeros."""
    chain, row = tl.program_id(0) // (scan.WIDTH // ROWS), tl.program_id(0) % (scan.WIDTH // ROWS) * ROWS
    head, channel = locate_unit(scan, chain % scan.units)
    channels, columns = channel + row + tl.arange(0, ROWS)[:, None], tl.arange(0, scan.COLUMNS)[None, :]
    slot = chain // scan.units if slots is None else tl.load(at(slots, chain // scan.units))
    outside, mask = at(tensor, slot, head, channels, columns), (channels < scan.P) & (columns < scan.N)
    inside = dense_at(states, tl.program_id(0), ROWS, scan.COLUMNS)
    state = tl.load(outside, mask) if INWARD else tl.load(inside)
    if last_seq_idx is not None:
        state = tl.where(tl.load(at(last_seq_idx, chain // scan.units)) < 0, 0, state)
    if INWARD:
        tl.store(inside, state)
    else:
        tl.store(outside, state, mask)


@eft.jit
def weigh(scan, values, weights):
    """From (units, CHUNK, WIDTH) to the left operand that adds a chunk to a state, in fp32."""
    weighted = values.to(tl.float32) * weights[:, :, None]
    return weighted.permute(0, 2, 1).reshape(values.shape[0] * scan.WIDTH, scan.CHUNK)


@eft.jit
def fade(scan, state, total):
    """Decays (units * WIDTH, columns) by each unit's `total`."""
    return state * tl.broadcast_to(tl.exp2(total)[:, None], total.shape[0], scan.WIDTH).reshape(
        state.shape[0], 1
    )


@eft.jit
def scan_forward(scan, x, B, C, D, z, earlier, y, scores, states, loads, stores, pieces, UNITS: tl.constexpr):
    """A program takes one piece: a segment of time for UNITS units of one group.

    It starts from `states` if its segment is at least `loads`, and ends in them if that is below `stores`.
    Everything is transposed, so that the state is a left operand and never leaves its registers."""
    CHUNK: tl.constexpr = scan.CHUNK
    first_piece, chains, segment_length, segment_stride = pieces
    segment, chain = (first_piece + tl.program_id(0)) // chains, (first_piece + tl.program_id(0)) % chains
    batch, unit = chain // (scan.units // UNITS), chain % (scan.units // UNITS) * UNITS
    head, channel = locate_unit(scan, unit)
    heads, channels = head + tl.arange(0, UNITS), channel + tl.arange(0, scan.WIDTH)
    if D is not None:
        skip = load_skip(D, heads[:, None], channels[None, :], is_inside(channels, scan.P)[None, :])
    group = unit // (scan.units // scan.groups)
    scores = dense_at(scores, place_of(scan, batch, 0) * scan.groups + group, CHUNK, CHUNK)
    states = dense_at(states, wide(segment) * segment_stride + chain, UNITS * scan.WIDTH, scan.COLUMNS)

    state, start = tl.load(states, segment >= loads), segment * segment_length
    stop = start + tl.minimum(segment_length, scan.length - start)
    while start < stop:
        end = end_of_run(scan, batch, start, stop)
        state = enter_run(scan, state, batch, start, unit)
        operand, state_scale = narrow(state, scan.DOT, 1)
        for chunk in range(start // CHUNK, tl.cdiv(end, CHUNK)):
            is_live = is_in_run(scan, chunk, start, end)
            b, c = [load_keys(scan, keys, batch, chunk, unit, 0, is_live, scan.COLUMNS) for keys in (B, C)]
            inputs = load_values(scan, x, batch, chunk, unit, is_live, UNITS)
            values = inputs.permute(0, 2, 1)
            has_score = None if scan.opens is None else is_live[:, None]
            score = tl.load(scores + wide(chunk) * (scan.groups * CHUNK * CHUNK), has_score)
            dt, gain, since, _, between, total = load_steps(scan, batch, chunk, heads, is_live, end)

            state = fade(scan, state, total)
            out = restore(tl.dot(operand, c.T, None, scan.PRECISION), state_scale).reshape(values.shape)
            decay = decay_between(between)
            mixing = score.to(tl.float32)[None] * dt[:, :, None] * decay
            mixing, mixing_scale = narrow(mixing, scan.DOT, 1)
            weighted, weighted_scale = narrow(weigh(scan, inputs, gain), scan.DOT, 1)
            out *= tl.exp2(since)[:, None, :]
            if D is not None:
                out += values.to(tl.float32) * skip[:, :, None]
            out = add_product(out, values.to(scan.DOT), mixing, mixing_scale, scan.PRECISION).permute(0, 2, 1)
            if earlier is not None:
                out += load_values(scan, earlier, batch, chunk, unit, is_live, UNITS)
            if z is not None:
                out *= silu(load_values(scan, z, batch, chunk, unit, is_live, UNITS).to(tl.float32))
            out = out.to(y.data.dtype.element_ty)
            state = add_product(state, weighted, b, weighted_scale, scan.PRECISION)
            outputs = tile_at(scan, y, batch, chunk, head, channels, UNITS)
            tl.store(outputs, out, is_in_tile(is_live, channels, scan.P))
            operand, state_scale = narrow(state, scan.DOT, 1)
        start = end
    tl.store(states, state, segment < stores)


@eft.jit
def leave_state(scan, trail, chunk, state, rounded, mask):
    """bf16 needs no scale, so it is `rounded` a step early and is ready when its store comes."""
    pointers, stride, scales = trail
    tile, scale = narrow(rounded if scan.DOT == tl.bfloat16 else state, scan.DOT, None)
    tl.store(pointers + wide(chunk) * stride, tile, mask)
    if scale is not None:
        tl.store(scales + wide(chunk) * (2 * scan.units), scale, mask)


@eft.jit
def walk(scan, state, x, B, trail, chain, column, start, stop, ADJOINT: tl.constexpr):
    """Takes a unit's state, from `column` on, from `start` to `stop`. The ADJOINT takes its gradient the
    other way, given dy and C. Also gives log2 of what is left of the first state.

    `trail` is None, or where to leave the state that meets each chunk: pointers for chunk 0, their stride,
    and a pointer for chunk 0's scale."""
    CHUNK: tl.constexpr = scan.CHUNK
    batch, unit, left = chain // scan.units, chain % scan.units, tl.zeros((1,), tl.float32)
    heads = locate_unit(scan, unit)[0] + tl.arange(0, 1)
    while start < stop:
        begin = start_of_run(scan, batch, start, stop) if ADJOINT else start
        end = stop if ADJOINT else end_of_run(scan, batch, start, stop)
        forgets = is_opened(scan, batch, begin)
        if not ADJOINT:
            state, left = enter_run(scan, state, batch, begin, unit), tl.where(forgets, -float("inf"), left)
        first, last, met = begin // CHUNK, (end - 1) // CHUNK, state.to(scan.DOT)
        for index in range(last + 1 - first):
            chunk = last - index if ADJOINT else first + index
            is_live = is_in_run(scan, chunk, begin, end)
            keys = load_keys(scan, B, batch, chunk, unit, column, is_live, state.shape[1])
            values = load_values(scan, x, batch, chunk, unit, is_live, 1)
            _, gain, since, _, _, total = load_steps(scan, batch, chunk, heads, is_live, end)
            if trail is not None:
                edge = tl.minimum((chunk + 1) * CHUNK, scan.length) if ADJOINT else chunk * CHUNK
                is_edge = edge <= end if ADJOINT else begin <= edge
                leave_state(scan, trail, chunk, state, met, None if scan.opens is None else is_edge)
            weighted = weigh(scan, values, tl.exp2(since) if ADJOINT else gain)
            weighted, scale = normalize(weighted, scan.DOT, 1)
            rounded = weighted.to(scan.DOT)
            state = add_product(fade(scan, state, total), rounded, keys, scale, scan.PRECISION)
            # A's gradient is exact but for the trails, so their one rounding should be that of the store.
            if trail is not None and scan.DOT != tl.float32:
                state = add_product(state, (weighted - rounded).to(scan.DOT), keys, scale, scan.PRECISION)
            met, left = state.to(scan.DOT), left + total
        if ADJOINT:
            state, stop = tl.where(forgets, 0, state), begin
        else:
            start = end
    return state, left


@eft.jit
def load_bound(scan, bounds, index):
    """0 before the first."""
    return tl.maximum(tl.minimum(tl.load(at(bounds, index), index >= 0), scan.length), 0).to(tl.int32)


@eft.jit
def summarize(scan, x, B, cu_seqlens, cuts, states, has_initial, levels, segment_length):
    """The state that each segment leaves from a zero start, and its decay. They go one slot on, to the one
    that they enter. Segments end at any `cuts`. With `cu_seqlens` they are its sequences, which start from
    their own states: that at token 0 from slot 0."""
    chain, segment, chains = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    state = tl.zeros((scan.WIDTH, scan.COLUMNS), tl.float32)
    if cuts is not None:
        start, stop = load_bound(scan, cuts, segment - 1), load_bound(scan, cuts, segment)
    elif cu_seqlens is None:
        start, stop = segment * segment_length, (segment + 1) * segment_length
    else:
        start, stop = load_bound(scan, cu_seqlens, segment), load_bound(scan, cu_seqlens, segment + 1)
        if scan.starts is None:
            state = tl.load(dense_at(states, chain, *state.shape), (start == 0) & (has_initial != 0))
        else:
            state = tl.load(dense_at(scan.starts, wide(segment) * chains + chain, *state.shape))
    state, left = walk(scan, state, x, B, None, chain, 0, start, stop, False)
    slot = wide(segment + 1) * chains + chain
    tl.store(dense_at(states, slot, scan.WIDTH, scan.COLUMNS), state)
    if levels is not None:
        tl.store(levels + slot + tl.arange(0, 1), left)


@eft.jit
def join_segments(
    states, levels, segments, has_initial, WIDTH: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr
):
    """Turns what `summarize` left into the state that enters each segment."""
    part, parts = tl.program_id(0), tl.num_programs(0)
    state = tl.load(dense_at(states, part, ROWS, COLUMNS), has_initial != 0)
    for segment in range(1, segments):
        slot = wide(segment) * parts + part
        level = tl.load(levels + slot // (WIDTH // ROWS))
        kept = tl.where(level == -float("inf"), 0, state * tl.exp2(level))
        state = kept + tl.load(dense_at(states, slot, ROWS, COLUMNS))
        tl.store(dense_at(states, slot, ROWS, COLUMNS), state)


@eft.jit
def trace_states(
    scan, x, B, dy, C, entering, has_entering, adjoint, has_adjoint, trails, trail_scales, slab,
    STRIPE: tl.constexpr,
):  # fmt: skip
    """Fills `trails`, (batch, chunk, unit, 2, WIDTH, COLUMNS), with the state that enters each chunk of a
    slab and the gradient of the one that leaves it. Moves `adjoint` back to the start of the slab.

    In fp16 each of those has a scale, in `trail_scales`, and so must be a single stripe."""
    STRIPES: tl.constexpr = scan.COLUMNS // STRIPE
    SIZE: tl.constexpr = scan.WIDTH * scan.COLUMNS
    first_chunk, chunks = slab
    chain, column = tl.program_id(0) // STRIPES, tl.program_id(0) % STRIPES * STRIPE
    rows = tl.arange(0, scan.WIDTH)[:, None] * scan.COLUMNS
    own = wide(chain) * SIZE + column + (rows + tl.arange(0, STRIPE)[None, :])
    index = wide(chain // scan.units * chunks - first_chunk) * scan.units + chain % scan.units
    index = index * 2 + tl.program_id(1)
    trails += index * SIZE + column
    scales = None if trail_scales is None else trail_scales + index
    trail = trails + (rows + trail_order(scan, STRIPE)[None, :]), wide(scan.units) * (2 * SIZE), scales
    start, stop = first_chunk * scan.CHUNK, tl.minimum((first_chunk + chunks) * scan.CHUNK, scan.length)
    if tl.program_id(1) == 0:
        walk(scan, tl.load(entering + own, has_entering != 0), x, B, trail, chain, column, start, stop, False)
    else:
        gradient = tl.load(adjoint + own, has_adjoint != 0)
        tl.store(adjoint + own, walk(scan, gradient, dy, C, trail, chain, column, start, stop, True)[0])

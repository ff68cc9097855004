"""Walks, which keep a state in registers and take the chunks in order."""

from common import at, silu
from scaling import add_product, narrow, normalize, product, restore
from scan import (
    bound_segment,
    decay_between,
    dense_at,
    end_of_run,
    enter_run,
    is_in_run,
    is_in_tile,
    is_inside,
    is_onward,
    is_opened,
    load_keys,
    load_skip,
    load_steps,
    load_values,
    locate_in_trail,
    locate_unit,
    mirror_run,
    place_of,
    scale_at,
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
def leave_state(scan, trail, batch, chunk, unit, column, state, rounded, is_edge):
    """Of one or more units, from `column` on. bf16 needs no scale, so it is `rounded` a step early and is
    ready when its store comes."""
    tile, scale = narrow(rounded if scan.DOT == tl.bfloat16 else state, scan.DOT, None)
    rows, columns = tl.arange(0, tile.shape[0])[:, None], trail_order(scan, tile.shape[1])[None, :]
    if tile.shape[1] > trail.COLUMNS:
        columns = columns // trail.COLUMNS * trail.by_block + columns % trail.COLUMNS
    offset, mask = locate_in_trail(scan, trail, batch, chunk, unit), None if scan.opens is None else is_edge
    tl.store(trail.data + (offset + column) + (rows * trail.COLUMNS + columns), tile, mask)
    if scale is not None:
        tl.store(scale_at(scan, trail, offset), scale, mask)


@eft.jit
def add_chunk(scan, state, weighted, keys, IS_TRAILED: tl.constexpr):
    weighted, scale = normalize(weighted, scan.DOT, 1)
    rounded = weighted.to(scan.DOT)
    state = add_product(state, rounded, keys, scale, scan.PRECISION)
    # A's gradient is exact but for the trails, so their one rounding should be that of the store.
    if IS_TRAILED and scan.DOT != tl.float32:
        state = add_product(state, (weighted - rounded).to(scan.DOT), keys, scale, scan.PRECISION)
    return state


@eft.jit
def scan_forward(
    scan, mirror, trail, x, B, C, D, z, earlier, y, scores, states, loads, stores, pieces, UNITS: tl.constexpr
):
    """A program takes one piece: a segment of time for UNITS units of one group.

    It starts from `states` if its segment is at least `loads`, and ends in them if that is below `stores`.
    Without `scores`, it leaves what passes within a chunk to the direction whose mirror it is.
    Everything is transposed, so that the state is a left operand and never leaves its registers."""
    tl.extra.cuda.gdc_wait()
    CHUNK: tl.constexpr = scan.CHUNK
    first_piece, chains, chunks_each, segment_stride = pieces
    segment, chain = (first_piece + tl.program_id(0)) // chains, (first_piece + tl.program_id(0)) % chains
    batch, unit = chain // (scan.units // UNITS), chain % (scan.units // UNITS) * UNITS
    head, channel = locate_unit(scan, unit)
    heads, channels = head + tl.arange(0, UNITS), channel + tl.arange(0, scan.WIDTH)
    if D is not None:
        skip = load_skip(D, heads[:, None], channels[None, :], is_inside(channels, scan.P)[None, :])
    group = unit // (scan.units // scan.groups)
    if scores is not None:
        scores = dense_at(scores, place_of(scan, batch, 0) * scan.groups + group, CHUNK, CHUNK)
    states = dense_at(states, wide(segment) * segment_stride + chain, UNITS * scan.WIDTH, scan.COLUMNS)

    state = tl.load(states, segment >= loads)
    start, stop = bound_segment(scan, segment, chunks_each)
    while start < stop:
        end = end_of_run(scan, batch, start, stop)
        state = enter_run(scan, state, batch, start, unit)
        operand, state_scale = narrow(state, scan.DOT, 1)
        for chunk in range(start // CHUNK, tl.cdiv(end, CHUNK)):
            is_live = is_in_run(scan, chunk, start, end)
            b, c = [load_keys(scan, keys, batch, chunk, unit, 0, is_live, scan.COLUMNS) for keys in (B, C)]
            inputs = load_values(scan, x, batch, chunk, unit, is_live, UNITS)
            values = inputs.permute(0, 2, 1)
            dt, gain, since, _, between, total = load_steps(scan, batch, chunk, heads, is_live, end)
            if mirror is not None:
                other_chunk, _, other_end = mirror_run(scan, chunk, start, end)
                backward = load_steps(mirror, batch, other_chunk, heads, is_live, other_end)[4]
                between = tl.where(is_onward(scan)[None], between, backward)

            if trail is not None:
                leave_state(scan, trail, batch, chunk, unit, 0, state, operand, start <= chunk * CHUNK)
            state = fade(scan, state, total)
            out = restore(product(operand, c.T, None, scan.PRECISION), state_scale).reshape(values.shape)
            if scores is not None:
                has_score = None if scan.opens is None else is_live[:, None]
                score = tl.load(scores + wide(chunk) * (scan.groups * CHUNK * CHUNK), has_score)
                mixing = score.to(tl.float32)[None] * dt[:, :, None] * decay_between(between)
                mixing, mixing_scale = narrow(mixing, scan.DOT, 1)
            if trail is None:
                weighted, weighted_scale = narrow(weigh(scan, inputs, gain), scan.DOT, 1)
            out *= tl.exp2(since)[:, None, :]
            if D is not None:
                out += values.to(tl.float32) * skip[:, :, None]
            if scores is not None:
                out = add_product(out, values.to(scan.DOT), mixing, mixing_scale, scan.PRECISION)
            out = out.permute(0, 2, 1)
            if earlier is not None:
                out += load_values(scan, earlier, batch, chunk, unit, is_live, UNITS)
            if z is not None:
                out *= silu(load_values(scan, z, batch, chunk, unit, is_live, UNITS).to(tl.float32))
            out = out.to(y.data.dtype.element_ty)
            if trail is None:
                state = add_product(state, weighted, b, weighted_scale, scan.PRECISION)
            else:
                state = add_chunk(scan, state, weigh(scan, inputs, gain), b, True)
            outputs = tile_at(scan, y, batch, chunk, head, channels, UNITS)
            tl.store(outputs, out, is_in_tile(is_live, channels, scan.P))
            operand, state_scale = narrow(state, scan.DOT, 1)
        start = end
    tl.store(states, state, segment < stores)


@eft.jit
def walk(scan, state, x, B, trail, chain, column, start, stop, ADJOINT: tl.constexpr):
    """Takes a unit's state, from `column` on, from `start` to `stop`. The ADJOINT takes its gradient the
    other way, given dy and C. Also gives log2 of what is left of the first state.

    The state that meets each chunk goes to any `trail`."""
    CHUNK: tl.constexpr = scan.CHUNK
    batch, unit, left = chain // scan.units, chain % scan.units, tl.zeros((1,), tl.float32)
    heads = locate_unit(scan, unit)[0] + tl.arange(0, 1)
    while start < stop:
        begin = start_of_run(scan, batch, start, stop) if ADJOINT else start
        end = stop if ADJOINT else end_of_run(scan, batch, start, stop)
        forgets = is_opened(scan, batch, begin)
        left = tl.where(forgets, -float("inf"), left)
        if not ADJOINT:
            state = enter_run(scan, state, batch, begin, unit)
        first, last, met = begin // CHUNK, (end - 1) // CHUNK, state.to(scan.DOT)
        for index in range(last + 1 - first):
            chunk = last - index if ADJOINT else first + index
            is_live = is_in_run(scan, chunk, begin, end)
            keys = load_keys(scan, B, batch, chunk, unit, column, is_live, state.shape[1])
            values = load_values(scan, x, batch, chunk, unit, is_live, 1)
            _, gain, since, _, _, total = load_steps(scan, batch, chunk, heads, is_live, end)
            if trail is not None:
                is_edge = (chunk + 1) * CHUNK <= end if ADJOINT else begin <= chunk * CHUNK
                leave_state(scan, trail, batch, chunk, unit, column, state, met, is_edge)
            weighted = weigh(scan, values, tl.exp2(since) if ADJOINT else gain)
            state = add_chunk(scan, fade(scan, state, total), weighted, keys, trail is not None)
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
def summarize(scan, x, B, cu_seqlens, cuts, states, has_initial, levels, chunks_each, is_adjoint):
    """The state that each segment leaves from a zero start, and its decay. They go one slot on, to the one
    that they enter. The adjoint counts segments from the last. Segments end at any `cuts`. With `cu_seqlens`
    they are its sequences, which start from their own states: that at token 0 from slot 0."""
    tl.extra.cuda.gdc_wait()
    chain, segment, chains = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    state = tl.zeros((scan.WIDTH, scan.COLUMNS), tl.float32)
    if cuts is not None:
        start, stop = load_bound(scan, cuts, segment - 1), load_bound(scan, cuts, segment)
    elif cu_seqlens is None:
        start, stop = bound_segment(
            scan, tl.num_programs(1) - segment if is_adjoint else segment, chunks_each
        )
    else:
        start, stop = load_bound(scan, cu_seqlens, segment), load_bound(scan, cu_seqlens, segment + 1)
        if scan.starts is None:
            state = tl.load(dense_at(states, chain, *state.shape), (start == 0) & (has_initial != 0))
        else:
            state = tl.load(dense_at(scan.starts, wide(segment) * chains + chain, *state.shape))
    # Of several runs, only the one at the edge counts.
    if cuts is None and cu_seqlens is None and is_adjoint != 0:
        end = end_of_run(scan, chain // scan.units, start, stop)
        state, left = walk(scan, state, x, B, None, chain, 0, start, end, True)
        left = tl.where(end < stop, -float("inf"), left)
    else:
        begin = start_of_run(scan, chain // scan.units, start, stop)
        state, left = walk(scan, state, x, B, None, chain, 0, begin, stop, False)
    slot = wide(segment + 1) * chains + chain
    tl.store(dense_at(states, slot, scan.WIDTH, scan.COLUMNS), state)
    if levels is not None:
        tl.store(levels + slot + tl.arange(0, 1), left)


@eft.jit
def join_segments(
    states, levels, segments, has_initial, WIDTH: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr
):
    """Turns what `summarize` left into the state that enters each segment."""
    tl.extra.cuda.gdc_wait()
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
    scan, state_trail, adjoint_trail, x, B, dy, C, states, adjoints, has_ends, segments, STRIPE: tl.constexpr
):
    """Fills a slab's trails, a segment to a program; that of states only if it is given. `states` has the one
    that enters each segment of a row. `adjoints` has the gradient of the one that leaves, last segment first,
    and gets that before the slab.

    In fp16 each state of a trail has a scale, and so must be a single stripe."""
    tl.extra.cuda.gdc_wait()
    STRIPES: tl.constexpr = scan.COLUMNS // STRIPE
    SIZE: tl.constexpr = scan.WIDTH * scan.COLUMNS
    first_segment, segment_count, chunks_each = segments
    segment, chains = first_segment + tl.program_id(2), tl.num_programs(0) // STRIPES
    chain, column = tl.program_id(0) // STRIPES, tl.program_id(0) % STRIPES * STRIPE
    own = column + (tl.arange(0, scan.WIDTH)[:, None] * scan.COLUMNS + tl.arange(0, STRIPE)[None, :])
    start, stop = bound_segment(scan, segment, chunks_each)
    if state_trail is not None and tl.program_id(1) == 1:
        state = tl.load(states + (wide(segment) * chains + chain) * SIZE + own, (segment | has_ends[0]) != 0)
        walk(scan, state, x, B, state_trail, chain, column, start, stop, False)
    else:
        turn = segment_count - 1 - segment
        adjoints += (wide(turn) * chains + chain) * SIZE
        gradient = tl.load(adjoints + own, (turn | has_ends[1]) != 0)
        gradient, _ = walk(scan, gradient, dy, C, adjoint_trail, chain, column, start, stop, True)
        tl.store(adjoints + wide(chains) * SIZE + own, gradient, segment == first_segment)

"""Walks, which keep a state in registers and take the chunks in order."""

from common import at, read, silu
from scan import (
    channels_of, dense_at, end_of_run, is_in_run, is_in_tile, is_inside, is_opened, last_of_run, load_steps, start_of_run, steps_at,
    tile_at, tiles_at, wide,
)  # fmt: skip

import eft
import eft.language as tl


@eft.jit
def copy_states(
    tensor, states, units, P: tl.constexpr, N: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr,
    ROWS: tl.constexpr, INWARD: tl.constexpr,
):  # fmt: skip
    """Between a caller's (batch, head, P, N) and a workspace."""
    PADDED: tl.constexpr = eft.cdiv(P, WIDTH) * WIDTH
    parts = units * WIDTH // ROWS
    batch, row = tl.program_id(0) // parts, tl.program_id(0) % parts * ROWS
    channels, columns = row % PADDED + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    outside = at(tensor, batch, row // PADDED, channels, columns)
    inside, mask = dense_at(states, tl.program_id(0), ROWS, COLUMNS), (channels < P) & (columns < N)
    if INWARD:
        tl.store(inside, tl.load(outside, mask))
    else:
        tl.store(outside, tl.load(inside), mask)


@eft.jit
def weigh(values, weights, DOT: tl.constexpr):
    """From (units, WIDTH, CHUNK) to the left operand that adds a chunk to a state."""
    weighted = (values.to(tl.float32) * weights[:, None, :]).to(DOT)
    return weighted.reshape(values.shape[0] * values.shape[1], values.shape[2])


@eft.jit
def fade(state, total):
    """Decays (units * WIDTH, COLUMNS) by each unit's `total`."""
    decay = tl.broadcast_to(tl.exp2(total)[:, None], total.shape[0], state.shape[0] // total.shape[0])
    return state * decay.reshape(state.shape[0], 1)


@eft.jit
def scan_forward(
    x, B, C, D, z, earlier, y, steps, scores, opens, states, loads, stores, pieces, sizes,
    P: tl.constexpr, N: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr,
    PRECISION: tl.constexpr, UNITS: tl.constexpr,
):  # fmt: skip
    """A program takes one piece: a segment of time for UNITS units of one group.

    It starts from `states` if its segment is at least `loads`, and ends in them if that is below `stores`.
    Everything is transposed, so that the state is a left operand and never leaves its registers."""
    DOT: tl.constexpr = scores.dtype.element_ty
    first_piece, chains, segment_length, segment_stride = pieces
    length, head_count, groups = sizes
    teams = head_count * eft.cdiv(P, WIDTH) // UNITS
    segment, chain = (first_piece + tl.program_id(0)) // chains, (first_piece + tl.program_id(0)) % chains
    batch, group = chain // teams, chain % teams // (teams // groups)
    heads, channels = channels_of(chain % teams * UNITS + tl.arange(0, UNITS), P, WIDTH)
    columns = tl.arange(0, COLUMNS)
    has_channel, row = is_inside(channels, P, WIDTH), wide(batch) * tl.cdiv(length, CHUNK)
    if D is not None:
        skip = read(at(D, heads[:, None], channels), has_channel)

    steps = steps_at(steps, row * head_count + heads, CHUNK, DOT)
    own_scores = dense_at(scores, row * groups + group, CHUNK, CHUNK)
    slot = wide(segment) * segment_stride + chain
    state = tl.load(dense_at(states, slot, UNITS * WIDTH, COLUMNS), segment >= loads)
    start = segment * segment_length
    stop = start + tl.minimum(segment_length, length - start)
    while start < stop:
        end = end_of_run(opens, row * CHUNK, start, stop)
        state = tl.where(is_opened(opens, row * CHUNK, start), 0, state)
        operand = state.to(DOT)
        for chunk in range(start // CHUNK, tl.cdiv(end, CHUNK)):
            is_live = is_in_run(opens, chunk, start, end, CHUNK)
            has_key = is_in_tile(is_live, columns, N)
            has_value = is_live[None, :, None] & has_channel[:, None, :]
            b = tl.load(tile_at(B, batch, chunk, group, columns, CHUNK), has_key).to(DOT)
            c = tl.load(tile_at(C, batch, chunk, group, columns, CHUNK), has_key).to(DOT)
            values = tl.load(tiles_at(x, batch, chunk, heads, channels, CHUNK), has_value).permute(0, 2, 1)
            has_score = None if opens is None else is_live[:, None]
            score = tl.load(own_scores + wide(chunk) * (groups * CHUNK * CHUNK), has_score)
            own_steps, last = (
                steps_at(steps, wide(chunk) * head_count, CHUNK, DOT),
                last_of_run(opens, chunk, end, CHUNK),
            )
            dt, since, until, between, total = load_steps(own_steps, is_live, last, DOT)

            out = tl.dot(operand, c.T, None, PRECISION).reshape(UNITS, WIDTH, CHUNK)
            # Above the diagonal the score is zero, and the limit keeps its factor finite.
            decay = tl.exp2(tl.minimum(between, 127))
            mixing = (score.to(tl.float32)[None] * dt[:, :, None] * decay).to(DOT)
            weighted = weigh(values, dt * tl.exp2(until), DOT)
            state = fade(state, total)
            out *= tl.exp2(since)[:, None, :]
            if D is not None:
                out += values.to(tl.float32) * skip[:, :, None]
            out = tl.dot(values.to(DOT), mixing, out, PRECISION).permute(0, 2, 1)
            if earlier is not None:
                out += tl.load(tiles_at(earlier, batch, chunk, heads, channels, CHUNK), has_value)
            if z is not None:
                out *= silu(read(tiles_at(z, batch, chunk, heads, channels, CHUNK), has_value))
            out = out.to(y.data.dtype.element_ty)
            state = tl.dot(weighted, b, state, PRECISION)
            tl.store(tiles_at(y, batch, chunk, heads, channels, CHUNK), out, has_value)
            operand = state.to(DOT)
        start = end
    tl.store(dense_at(states, slot, UNITS * WIDTH, COLUMNS), state, segment < stores)


@eft.jit
def walk(
    state, x, B, steps, opens, trail, batch, unit, columns, start, stop, sizes,
    P: tl.constexpr, N: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr, DOT: tl.constexpr,
    PRECISION: tl.constexpr, ADJOINT: tl.constexpr,
):  # fmt: skip
    """Takes some columns of a unit's state from `start` to `stop`. The ADJOINT takes its gradient the other
    way, given dy and C. Also gives log2 of what is left of the first state.

    `trail` is None, or pointers for chunk 0 and their stride: where to leave the state that meets each chunk."""
    WIDTH: tl.constexpr = state.shape[0]
    length, head_count, groups = sizes
    heads, channels = channels_of(unit + tl.arange(0, 1), P, WIDTH)
    group = unit // (eft.cdiv(P, WIDTH) * head_count // groups)
    row, left = wide(batch) * tl.cdiv(length, CHUNK), tl.zeros((1,), tl.float32)
    steps = steps_at(steps, row * head_count + heads, CHUNK, DOT)
    while start < stop:
        begin = start_of_run(opens, row * CHUNK, start, stop) if ADJOINT else start
        end = stop if ADJOINT else end_of_run(opens, row * CHUNK, start, stop)
        forgets = is_opened(opens, row * CHUNK, begin)
        if not ADJOINT:
            state, left = tl.where(forgets, 0, state), tl.where(forgets, -float("inf"), left)
        first, last, met = begin // CHUNK, (end - 1) // CHUNK, state.to(DOT)
        for index in range(last + 1 - first):
            chunk = last - index if ADJOINT else first + index
            is_live = is_in_run(opens, chunk, begin, end, CHUNK)
            has_key = is_live[:, None] & is_inside(columns, N, COLUMNS)[None, :]
            has_value = is_live[None, :, None] & is_inside(channels, P, WIDTH)[:, None, :]
            keys = tl.load(tile_at(B, batch, chunk, group, columns, CHUNK), has_key).to(DOT)
            values = tl.load(tiles_at(x, batch, chunk, heads, channels, CHUNK), has_value).permute(0, 2, 1)
            own_steps = steps_at(steps, wide(chunk) * head_count, CHUNK, DOT)
            dt, since, until, _, total = load_steps(
                own_steps, is_live, last_of_run(opens, chunk, end, CHUNK), DOT
            )
            weights = tl.exp2(since) if ADJOINT else dt * tl.exp2(until)
            state = tl.dot(weigh(values, weights, DOT), keys, fade(state, total), PRECISION)
            if trail is not None:
                edge = tl.minimum((chunk + 1) * CHUNK, length) if ADJOINT else chunk * CHUNK
                is_edge = edge <= end if ADJOINT else begin <= edge
                tl.store(trail[0] + wide(chunk) * trail[1], met, None if opens is None else is_edge)
            met, left = state.to(DOT), left + total
        if ADJOINT:
            state, stop = tl.where(forgets, 0, state), begin
        else:
            start = end
    return state, left


@eft.jit
def summarize(
    x, B, steps, opens, cu_seqlens, states, has_initial, levels, segment_length, sizes,
    P: tl.constexpr, N: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr,
    PRECISION: tl.constexpr, DOT: tl.constexpr,
):  # fmt: skip
    """The state that each segment leaves from a zero start, and its decay. They go one slot on, to the segment
    that they enter. With `cu_seqlens` the segments are its sequences, and slot 0 enters the one at token 0."""
    units = sizes[1] * eft.cdiv(P, WIDTH)
    chain, segment, chains = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    if cu_seqlens is None:
        start, stop = segment * segment_length, (segment + 1) * segment_length
        state = tl.zeros((WIDTH, COLUMNS), tl.float32)
    else:
        bounds = at(cu_seqlens, segment)
        start = tl.maximum(tl.minimum(tl.load(bounds), sizes[0]), 0).to(tl.int32)
        stop = tl.maximum(tl.minimum(tl.load(bounds + cu_seqlens.strides[0]), sizes[0]), 0).to(tl.int32)
        state = tl.load(dense_at(states, chain, WIDTH, COLUMNS), (start == 0) & (has_initial != 0))
    state, left = walk(
        state, x, B, steps, opens, None, chain // units, chain % units, tl.arange(0, COLUMNS), start, stop, sizes,
        P, N, COLUMNS, CHUNK, DOT, PRECISION, False,
    )  # fmt: skip
    slot = wide(segment + 1) * chains + chain
    tl.store(dense_at(states, slot, WIDTH, COLUMNS), state)
    if levels is not None:
        tl.store(levels + slot + tl.arange(0, 1), left)


@eft.jit
def join_segments(
    states, levels, segments, has_initial, WIDTH: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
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
    x, B, dy, C, steps, opens, entering, has_entering, adjoint, has_adjoint, trails, slab, sizes,
    P: tl.constexpr, N: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr,
    PRECISION: tl.constexpr, STRIPE: tl.constexpr,
):  # fmt: skip
    """Fills `trails`, (batch, chunk, unit, 2, WIDTH, COLUMNS), with the state that enters each chunk and the
    gradient of the one that leaves it. Moves `adjoint` back to the start of the slab."""
    DOT: tl.constexpr = trails.dtype.element_ty
    STRIPES: tl.constexpr = COLUMNS // STRIPE
    first_chunk, chunks = slab
    units = sizes[1] * eft.cdiv(P, WIDTH)
    chain, columns = tl.program_id(0) // STRIPES, tl.program_id(0) % STRIPES * STRIPE + tl.arange(0, STRIPE)
    batch, unit = chain // units, chain % units
    offsets = tl.arange(0, WIDTH)[:, None] * COLUMNS + columns[None, :]
    own = wide(chain) * (WIDTH * COLUMNS) + offsets
    place = (wide(batch * chunks - first_chunk) * units + unit) * 2 + tl.program_id(1)
    trail = (trails + place * (WIDTH * COLUMNS) + offsets, wide(units) * (2 * WIDTH * COLUMNS))
    start, stop = first_chunk * CHUNK, tl.minimum((first_chunk + chunks) * CHUNK, sizes[0])
    if tl.program_id(1) == 0:
        walk(
            tl.load(entering + own, has_entering != 0), x, B, steps, opens, trail, batch, unit, columns, start,
            stop, sizes, P, N, COLUMNS, CHUNK, DOT, PRECISION, False,
        )  # fmt: skip
    else:
        gradient, _ = walk(
            tl.load(adjoint + own, has_adjoint != 0), dy, C, steps, opens, trail, batch, unit, columns, start,
            stop, sizes, P, N, COLUMNS, CHUNK, DOT, PRECISION, True,
        )  # fmt: skip
        tl.store(adjoint + own, gradient)

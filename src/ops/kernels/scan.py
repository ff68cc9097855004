"""The chunked scans of Mamba2. docs/scans.md derives the formulas, and scan*.c plan the launches.

A caller's tensor has the axes (batch, time, head or group, channel), or the first three. Every
kernel works in one direction of time, on at most COLUMNS of the state's columns. The host reverses time with
negative strides, and adds up directions and columns through the arguments called `earlier`.

A unit is WIDTH channels of one head. Workspaces are dense, and padded to whole tiles:

    steps   (batch, chunk, head, 2, CHUNK)   dt, and its level: log2 of the decay since the chunk began
    scores  (batch, chunk, group, CHUNK, CHUNK)   B[s] . C[t]
    opens   (batch, chunk, CHUNK)   whether a packed sequence begins at this token; None if nothing is packed
    states  (..., batch, unit, WIDTH, COLUMNS)

A run is a stretch of one sequence. Runs that share a chunk take it in turn, each loading only its own tokens,
since a mask on a product would let a NaN through.
"""

from common import silu, silu_slope, softplus

import eft
import eft.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
SEARCH = tl.constexpr(512)  # Tokens looked at at once for the end of a run.
HEADS = tl.constexpr(16)  # Heads whose steps one program handles.
ROWS = tl.constexpr(16)  # Rows that one program of a plain sum or copy handles.


# Addresses.


@eft.jit
def wide(index):
    return tl.cast(index, tl.int64)


@eft.jit
def is_inside(index, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    return tl.full(index.shape, True, tl.int1) if SIZE > 0 and SIZE % BLOCK == 0 else index < SIZE


@eft.jit
def tokens_at(tensor, batch, chunk, CHUNK: tl.constexpr):
    return tensor.data + (wide(batch) * tensor.strides[0] + wide(chunk * CHUNK) * tensor.strides[1])


@eft.jit
def tile_at(tensor, batch, chunk, head, channels, CHUNK: tl.constexpr):
    """(CHUNK, channels) of one head or group."""
    first = tokens_at(tensor, batch, chunk, CHUNK) + wide(head) * tensor.strides[2]
    return first + (tl.arange(0, CHUNK)[:, None] * tensor.strides[1] + channels[None, :] * tensor.strides[3])


@eft.jit
def tiles_at(tensor, batch, chunk, heads, channels, CHUNK: tl.constexpr):
    """(units, CHUNK, WIDTH), given each unit's head and channels."""
    within = heads[:, None] * tensor.strides[2] + channels * tensor.strides[3]
    offsets = tl.arange(0, CHUNK)[None, :, None] * tensor.strides[1] + within[:, None, :]
    return tokens_at(tensor, batch, chunk, CHUNK) + offsets


@eft.jit
def dense_at(pointer, index, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    offsets = tl.arange(0, HEIGHT)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    return pointer + wide(index) * (HEIGHT * WIDTH) + offsets


@eft.jit
def channels_of(units, P: tl.constexpr, WIDTH: tl.constexpr):
    """The head of each unit, and its channels."""
    PER_HEAD: tl.constexpr = eft.cdiv(P, WIDTH)
    return units // PER_HEAD, (units % PER_HEAD * WIDTH)[:, None] + tl.arange(0, WIDTH)[None, :]


# Runs.


@eft.jit
def is_opened(opens, row, token):
    return False if opens is None else tl.load(opens + row + token) != 0


@eft.jit
def end_of_run(opens, row, start, stop):
    if opens is not None:
        first = start + 1
        while first < stop:
            tokens = first + tl.arange(0, SEARCH)
            stop = tl.min(tl.where(tl.load(opens + row + tokens, tokens < stop) != 0, tokens, stop))
            first += SEARCH
    return stop


@eft.jit
def start_of_run(opens, row, start, stop):
    if opens is not None:
        last = stop - 1
        while last > start:
            tokens = last - tl.arange(0, SEARCH)
            start = tl.max(tl.where(tl.load(opens + row + tokens, tokens > start) != 0, tokens, start))
            last -= SEARCH
    return start


@eft.jit
def is_in_run(opens, chunk, start, end, CHUNK: tl.constexpr):
    tokens = tl.arange(0, CHUNK)
    is_early = tokens < end - chunk * CHUNK
    return is_early if opens is None else is_early & (tokens >= start - chunk * CHUNK)


@eft.jit
def load_steps(steps, heads, is_live, last, opens, CHUNK: tl.constexpr):
    """dt and level as (units, CHUNK), and the level of the run's `last` token in the chunk as (units,)."""
    first = steps + heads * (2 * CHUNK)
    pointers = first[:, None] + tl.arange(0, CHUNK)[None, :]
    mask = None if opens is None else is_live[None, :]
    total = tl.load(first + CHUNK + tl.minimum(last, CHUNK - 1))
    return tl.load(pointers, mask), tl.load(pointers + CHUNK, mask), total


@eft.jit
def add_unless_opened(earlier, was_opened, later, is_opened):
    return tl.where(is_opened, later, earlier + later), was_opened | is_opened


@eft.jit
def sum_within_runs(terms, restarts, REVERSE: tl.constexpr):
    """The running sum of (heads, CHUNK), afresh at each token that `restarts`."""
    if restarts is None:
        return tl.cumsum(terms, 1, reverse=REVERSE)
    else:
        flags = tl.broadcast_to(restarts[None, :], terms.shape)
        return tl.associative_scan((terms, flags), 1, add_unless_opened, reverse=REVERSE)[0]


# Before either pass.


@eft.jit
def mark_opens(opens, seq_idx, cu_seqlens, sequences, length, is_reversed, CHUNK: tl.constexpr):
    chunk, batch = tl.program_id(0), tl.program_id(1)
    tokens = chunk * CHUNK + tl.arange(0, CHUNK)
    is_inner = (tokens > 0) & (tokens < length)
    later = tl.where(is_reversed != 0, length - tokens, tokens)  # Of the two neighbours, in true time.
    is_open = tl.zeros((CHUNK,), tl.int1)
    if seq_idx is not None:
        ids = seq_idx.data + wide(batch) * seq_idx.strides[0] + wide(later) * seq_idx.strides[1]
        is_open = tl.load(ids, is_inner) != tl.load(ids - seq_idx.strides[1], is_inner)
    if cu_seqlens is not None:
        for first in range(0, sequences, CHUNK):
            index = first + tl.arange(0, CHUNK)
            starts = tl.load(cu_seqlens.data + index * cu_seqlens.strides[0], index < sequences)
            is_open |= tl.max((later[:, None] == starts[None, :]).to(tl.int32), 1) != 0
    tl.store(opens + wide(batch) * tl.num_programs(0) * CHUNK + tokens, is_open & is_inner)


@eft.jit
def steps_at(dt, batch, chunk, heads, CHUNK: tl.constexpr):
    return tokens_at(dt, batch, chunk, CHUNK) + (
        heads[:, None] * dt.strides[2] + tl.arange(0, CHUNK)[None, :] * dt.strides[1]
    )


@eft.jit
def load_per_head(tensor, heads, head_count):
    return tl.load(tensor.data + heads * tensor.strides[0], heads < head_count).to(tl.float32)[:, None]


@eft.jit
def activate(raw, rule):
    """The step that a biased dt stands for, and its derivative."""
    is_soft, low, high = rule
    step, slope = tl.where(is_soft != 0, softplus(raw), raw), tl.where(is_soft != 0, tl.sigmoid(raw), 1)
    limited = tl.where(step < low, low, tl.where(step > high, high, step))
    return limited, tl.where((step < low) | (step > high), 0, slope)


@eft.jit
def load_dt(dt, dt_bias, rule, batch, chunk, heads, head_count, length, CHUNK: tl.constexpr):
    mask = (heads < head_count)[:, None] & (tl.arange(0, CHUNK) < length - chunk * CHUNK)[None, :]
    raw = tl.load(steps_at(dt, batch, chunk, heads, CHUNK), mask).to(tl.float32)
    if dt_bias is not None:
        raw += load_per_head(dt_bias, heads, head_count)
    step, slope = activate(raw, rule)
    return tl.where(mask, step, 0), slope, mask


@eft.jit
def prepare(
    dt, A, dt_bias, rule, B, C, opens, steps, scores, length, head_count, groups,
    N: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Fills `scores`, with a program for each group, and `steps`, with the programs after those."""
    chunk, batch, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    place, tokens = wide(batch) * tl.num_programs(0) + chunk, tl.arange(0, CHUNK)
    if part < groups:
        columns = tl.arange(0, COLUMNS)
        is_there = (tokens < length - chunk * CHUNK)[:, None] & is_inside(columns, N, COLUMNS)[None, :]
        b = tl.load(tile_at(B, batch, chunk, part, columns, CHUNK), is_there).to(scores.dtype.element_ty)
        c = tl.load(tile_at(C, batch, chunk, part, columns, CHUNK), is_there).to(scores.dtype.element_ty)
        tl.store(dense_at(scores, place * groups + part, CHUNK, CHUNK), tl.dot(b, c.T, None, PRECISION))
    else:
        heads = (part - groups) * HEADS + tl.arange(0, HEADS)
        step, _, _ = load_dt(dt, dt_bias, rule, batch, chunk, heads, head_count, length, CHUNK)
        restarts = None if opens is None else tl.load(opens + place * CHUNK + tokens) != 0
        level = sum_within_runs(step * (load_per_head(A, heads, head_count) * LOG2_E), restarts, False)
        pointers = steps + place * head_count * (2 * CHUNK) + (heads[:, None] * (2 * CHUNK) + tokens[None, :])
        tl.store(pointers, step, (heads < head_count)[:, None])
        tl.store(pointers + CHUNK, level, (heads < head_count)[:, None])


@eft.jit
def copy_states(
    tensor, states, units, P: tl.constexpr, N: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr,
    INWARD: tl.constexpr,
):  # fmt: skip
    """Between a caller's (batch, head, P, N) and a workspace."""
    PADDED: tl.constexpr = eft.cdiv(P, WIDTH) * WIDTH
    batch, row = (
        tl.program_id(0) // (units * WIDTH // ROWS),
        tl.program_id(0) % (units * WIDTH // ROWS) * ROWS,
    )
    channels, columns = row % PADDED + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    outside = tensor.data + (wide(batch) * tensor.strides[0] + wide(row // PADDED) * tensor.strides[1])
    outside += channels * tensor.strides[2] + columns * tensor.strides[3]
    inside, mask = dense_at(states, tl.program_id(0), ROWS, COLUMNS), (channels < P) & (columns < N)
    if INWARD:
        tl.store(inside, tl.load(outside, mask))
    else:
        tl.store(outside, tl.load(inside), mask)


# Walks, which keep a state in registers and take the chunks in order.


@eft.jit
def advance(state, values, weights, keys, total, PRECISION: tl.constexpr):
    """Decays (units * WIDTH, COLUMNS) by a chunk, and adds that chunk's (units, WIDTH, CHUNK) of values."""
    decay = tl.broadcast_to(tl.exp2(total)[:, None], values.shape[:2]).reshape(state.shape[0], 1)
    weighted = (values.to(tl.float32) * weights[:, None, :]).to(keys.dtype)
    return tl.dot(weighted.reshape(state.shape[0], keys.shape[0]), keys, state * decay, PRECISION)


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
    tokens, columns = tl.arange(0, CHUNK), tl.arange(0, COLUMNS)
    has_channel, row = is_inside(channels, P, WIDTH), wide(batch) * tl.cdiv(length, CHUNK)
    if D is not None:
        skip = tl.load(D.data + (heads[:, None] * D.strides[0] + channels * D.strides[1]), has_channel).to(
            tl.float32
        )

    slot = wide(segment) * segment_stride + chain
    state = tl.load(dense_at(states, slot, UNITS * WIDTH, COLUMNS), segment >= loads)
    start = segment * segment_length
    stop = start + tl.minimum(segment_length, length - start)
    while start < stop:
        end = end_of_run(opens, row * CHUNK, start, stop)
        state = tl.where(is_opened(opens, row * CHUNK, start), 0, state)
        for chunk in range(start // CHUNK, tl.cdiv(end, CHUNK)):
            is_live = is_in_run(opens, chunk, start, end, CHUNK)
            has_key = is_live[:, None] & is_inside(columns, N, COLUMNS)[None, :]
            has_value = is_live[None, :, None] & has_channel[:, None, :]
            b = tl.load(tile_at(B, batch, chunk, group, columns, CHUNK), has_key).to(DOT)
            c = tl.load(tile_at(C, batch, chunk, group, columns, CHUNK), has_key).to(DOT)
            values = tl.load(tiles_at(x, batch, chunk, heads, channels, CHUNK), has_value).permute(0, 2, 1)
            score = tl.load(dense_at(scores, (row + chunk) * groups + group, CHUNK, CHUNK), is_live[:, None])
            own_steps = steps + (row + chunk) * head_count * (2 * CHUNK)
            dt, level, total = load_steps(own_steps, heads, is_live, end - 1 - chunk * CHUNK, opens, CHUNK)

            out = tl.dot(state.to(DOT), c.T, None, PRECISION).reshape(UNITS, WIDTH, CHUNK)
            mixing = (
                score.to(tl.float32)[None] * dt[:, :, None] * tl.exp2(level[:, None, :] - level[:, :, None])
            )
            mixing = tl.where((tokens[:, None] <= tokens[None, :])[None], mixing, 0).to(DOT)
            out *= tl.exp2(level)[:, None, :]
            if D is not None:
                out += values.to(tl.float32) * skip[:, :, None]
            out = tl.dot(values.to(DOT), mixing, out, PRECISION).permute(0, 2, 1)
            if earlier is not None:
                out += tl.load(tiles_at(earlier, batch, chunk, heads, channels, CHUNK), has_value)
            if z is not None:
                out *= silu(
                    tl.load(tiles_at(z, batch, chunk, heads, channels, CHUNK), has_value).to(tl.float32)
                )
            out = out.to(y.data.dtype.element_ty)
            state = advance(state, values, dt * tl.exp2(total[:, None] - level), b, total, PRECISION)
            tl.store(tiles_at(y, batch, chunk, heads, channels, CHUNK), out, has_value)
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
    while start < stop:
        begin = start_of_run(opens, row * CHUNK, start, stop) if ADJOINT else start
        end = stop if ADJOINT else end_of_run(opens, row * CHUNK, start, stop)
        forgets = is_opened(opens, row * CHUNK, begin)
        if not ADJOINT:
            state, left = tl.where(forgets, 0, state), tl.where(forgets, -float("inf"), left)
        first, last = begin // CHUNK, (end - 1) // CHUNK
        for index in range(last + 1 - first):
            chunk = last - index if ADJOINT else first + index
            is_live = is_in_run(opens, chunk, begin, end, CHUNK)
            has_key = is_live[:, None] & is_inside(columns, N, COLUMNS)[None, :]
            has_value = is_live[None, :, None] & is_inside(channels, P, WIDTH)[:, None, :]
            keys = tl.load(tile_at(B, batch, chunk, group, columns, CHUNK), has_key).to(DOT)
            values = tl.load(tiles_at(x, batch, chunk, heads, channels, CHUNK), has_value).permute(0, 2, 1)
            own_steps = steps + (row + chunk) * head_count * (2 * CHUNK)
            dt, level, total = load_steps(own_steps, heads, is_live, end - 1 - chunk * CHUNK, opens, CHUNK)
            weights = tl.exp2(level) if ADJOINT else dt * tl.exp2(total[:, None] - level)
            met = state.to(DOT)
            state, left = advance(state, values, weights, keys, total, PRECISION), left + total
            if trail is not None:
                is_edge = (
                    tl.minimum((chunk + 1) * CHUNK, length) <= end if ADJOINT else begin <= chunk * CHUNK
                )
                tl.store(trail[0] + wide(chunk) * trail[1], met, None if opens is None else is_edge)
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
        bounds = cu_seqlens.data + segment * cu_seqlens.strides[0]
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
def join_segments(states, levels, segments, has_initial, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    """Turns what `summarize` left into the state that enters each segment."""
    part, parts = tl.program_id(0), tl.num_programs(0)
    state = tl.load(dense_at(states, part, ROWS, COLUMNS), has_initial != 0)
    for segment in range(1, segments):
        slot = wide(segment) * parts + part
        level = tl.load(levels + slot // (WIDTH // ROWS))
        kept = tl.where(level == -float("inf"), 0, state * tl.exp2(level))
        state = kept + tl.load(dense_at(states, slot, ROWS, COLUMNS))
        tl.store(dense_at(states, slot, ROWS, COLUMNS), state)


# The backward pass, which takes a slab at a time: some chunks of some rows of the batch.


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


@eft.jit
def chunk_gradients(
    x, B, C, D, dy, earlier, dx, steps, opens, trails, flows, key_sums, skip_sums, slab, sizes,
    P: tl.constexpr, N: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """A program takes one chunk through a share of one group's units, and sums their dB and dC in registers.

    Square tiles are indexed [s, t], for what token s gives to token t. `flows` gets four numbers for each
    token and unit, from which finish_slab makes the gradient of dt."""
    DOT: tl.constexpr = trails.dtype.element_ty
    PER_HEAD: tl.constexpr = eft.cdiv(P, WIDTH)
    length, head_count, groups = sizes
    chunk, batch, part = slab[0] + tl.program_id(0), tl.program_id(1), tl.program_id(2)
    units, shares = head_count * PER_HEAD, tl.num_programs(2) // groups
    group, share, per_group = part // shares, part % shares, units // groups
    first_unit = group * per_group + share * per_group // shares
    last_unit = group * per_group + (share + 1) * per_group // shares
    row, place = wide(batch) * tl.cdiv(length, CHUNK), wide(batch) * slab[1] + tl.program_id(0)
    tokens, columns = tl.arange(0, CHUNK), tl.arange(0, COLUMNS)

    start, stop = chunk * CHUNK, tl.minimum((chunk + 1) * CHUNK, length)
    while start < stop:
        end = end_of_run(opens, row * CHUNK, start, stop)
        is_live, last = is_in_run(opens, chunk, start, end, CHUNK), end - 1 - chunk * CHUNK
        is_first, is_last = start == chunk * CHUNK, end == stop
        is_own = None if opens is None else is_live
        has_key = is_live[:, None] & is_inside(columns, N, COLUMNS)[None, :]
        b = tl.load(tile_at(B, batch, chunk, group, columns, CHUNK), has_key).to(DOT)
        c = tl.load(tile_at(C, batch, chunk, group, columns, CHUNK), has_key).to(DOT)
        score = tl.dot(b, c.T, None, PRECISION)
        is_causal = (tokens[:, None] <= tokens[None, :]) & is_live[None, :]
        db, dc = tl.zeros((CHUNK, COLUMNS), tl.float32), tl.zeros((CHUNK, COLUMNS), tl.float32)
        dscore = tl.zeros((CHUNK, CHUNK), tl.float32)
        for unit in range(first_unit, last_unit):
            head, channels = unit // PER_HEAD, unit % PER_HEAD * WIDTH + tl.arange(0, WIDTH)
            has_channel = is_inside(channels, P, WIDTH)
            has_value = is_live[:, None] & has_channel[None, :]
            values = tl.load(tile_at(x, batch, chunk, head, channels, CHUNK), has_value).to(DOT)
            dout = tl.load(tile_at(dy, batch, chunk, head, channels, CHUNK), has_value).to(DOT)
            state = tl.load(dense_at(trails, (place * units + unit) * 2, WIDTH, COLUMNS), is_first)
            dstate = tl.load(dense_at(trails, (place * units + unit) * 2 + 1, WIDTH, COLUMNS), is_last)
            own_steps = steps + ((row + chunk) * head_count + head) * (2 * CHUNK)
            dt, level = tl.load(own_steps + tokens, is_own), tl.load(own_steps + CHUNK + tokens, is_own)
            total = tl.load(own_steps + CHUNK + last)
            own_flows = flows + (place * units + unit) * (4 * CHUNK) + tokens

            dmixing = tl.dot(values, dout.T, None, PRECISION)
            dvalues = tl.dot(b, dstate.T, None, PRECISION)
            through = tl.sum(state.to(tl.float32) * dstate.to(tl.float32)) * tl.exp2(total)
            decay = tl.where(is_causal, tl.exp2(level[None, :] - level[:, None]), 0)
            mixing = (score * decay).to(DOT)
            since, until = tl.exp2(level), tl.exp2(total - level)
            dmixing *= decay * dt[:, None]
            dscore += dmixing
            flow = tl.where(tokens[:, None] < tokens[None, :], dmixing * score, 0)
            dvalues *= until[:, None]
            leaving = tl.sum(dvalues * values, 1) * dt

            dvalues = tl.dot(mixing, dout, dvalues, PRECISION)
            from_state = tl.dot(dout, state, None, PRECISION)
            tl.store(own_flows, leaving, is_own)
            tl.store(own_flows + CHUNK, tl.sum(flow, 0), is_own)
            given = tl.sum(flow, 1)
            tl.store(own_flows + 2 * CHUNK, tl.sum(dvalues * values, 1), is_own)
            dvalues *= dt[:, None]
            if D is not None:
                dvalues += (
                    dout
                    * tl.load(D.data + (head * D.strides[0] + channels * D.strides[1]), has_channel).to(
                        tl.float32
                    )[None, :]
                )
            if earlier is not None:
                dvalues += tl.load(tile_at(earlier, batch, chunk, head, channels, CHUNK), has_value)
            dc += from_state * since[:, None]
            entering = tl.sum(from_state * c, 1) * since

            to_state = tl.dot(values, dstate, None, PRECISION)
            tl.store(tile_at(dx, batch, chunk, head, channels, CHUNK), dvalues, has_value)
            tl.store(own_flows + 3 * CHUNK, entering - given + tl.where(tokens == last, through, 0), is_own)
            if D is not None:
                own_sums = skip_sums + ((row + chunk) * units + unit) * WIDTH + tl.arange(0, WIDTH)
                dskip = tl.sum(values.to(tl.float32) * dout.to(tl.float32), 0)
                tl.store(own_sums, dskip if opens is None else dskip + tl.load(own_sums, not is_first))
            db += to_state * (until * dt)[:, None]
        own_sums = (place * tl.num_programs(2) + part) * 2
        db = tl.dot(dscore.to(DOT), c, db, PRECISION)
        dc = tl.dot(dscore.to(DOT).T, b, dc, PRECISION)
        tl.store(dense_at(key_sums, own_sums, CHUNK, COLUMNS), db, is_live[:, None])
        tl.store(dense_at(key_sums, own_sums + 1, CHUNK, COLUMNS), dc, is_live[:, None])
        start = end


@eft.jit
def store_or_add(pointers, value, mask, adds):
    tl.store(pointers, value + tl.load(pointers, mask & (adds != 0)).to(tl.float32), mask)


@eft.jit
def finish_slab(
    dt, A, dt_bias, rule, ddt, dB, dC, opens, flows, key_sums, head_sums, adds, shares, slab, sizes,
    PER_HEAD: tl.constexpr, N: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Sums what chunk_gradients left: into dB and dC, a few rows to a program, and then into ddt."""
    length, head_count, groups = sizes
    chunk, batch, part = slab[0] + tl.program_id(0), tl.program_id(1), tl.program_id(2)
    whole_place = wide(batch) * tl.cdiv(length, CHUNK) + chunk
    place = wide(batch) * slab[1] + tl.program_id(0)
    PARTS: tl.constexpr = CHUNK // ROWS
    if part < groups * PARTS:
        group, columns, piece = part // PARTS, tl.arange(0, COLUMNS), chunk * PARTS + part % PARTS
        is_there = (tl.arange(0, ROWS) < length - piece * ROWS)[:, None] & is_inside(columns, N, COLUMNS)[
            None, :
        ]
        db, dc = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
        for share in range(shares):
            index = ((place * groups + group) * shares + share) * (2 * PARTS) + part % PARTS
            db += tl.load(dense_at(key_sums, index, ROWS, COLUMNS), is_there)
            dc += tl.load(dense_at(key_sums, index + PARTS, ROWS, COLUMNS), is_there)
        store_or_add(tile_at(dB, batch, piece, group, columns, ROWS), db, is_there, adds[0])
        store_or_add(tile_at(dC, batch, piece, group, columns, ROWS), dc, is_there, adds[0])
    else:
        heads, tokens = (part - groups * PARTS) * HEADS + tl.arange(0, HEADS), tl.arange(0, CHUNK)
        step, slope, mask = load_dt(dt, dt_bias, rule, batch, chunk, heads, head_count, length, CHUNK)
        restarts = None if opens is None else tl.load(opens + whole_place * CHUNK + tokens) != 0
        closes = (
            None
            if opens is None
            else tl.load(opens + whole_place * CHUNK + tokens + 1, tokens < CHUNK - 1) != 0
        )
        follows = mask & (tokens > 0 if opens is None else (tokens > 0) & ~restarts)[None, :]
        left, arrived, direct = [tl.zeros((HEADS, CHUNK), tl.float32) for _ in range(3)]
        for block in range(PER_HEAD):
            own = flows + (place * head_count * PER_HEAD + block) * (4 * CHUNK)
            own += heads[:, None] * (PER_HEAD * 4 * CHUNK) + tokens[None, :]
            left += tl.load(own - 1, follows)
            arrived += tl.load(own + CHUNK, mask) + tl.load(own + 3 * CHUNK, mask)
            direct += tl.load(own + 2 * CHUNK, mask)
        crossing = sum_within_runs(left, restarts, False) + sum_within_runs(arrived, closes, True)
        draw = tl.where(mask, (crossing * load_per_head(A, heads, head_count) + direct) * slope, 0)
        store_or_add(steps_at(ddt, batch, chunk, heads, CHUNK), draw, mask, adds[1])
        sums = head_sums + whole_place * head_count * 2 + heads * 2
        store_or_add(sums, tl.sum(tl.where(mask, crossing * step, 0), 1), heads < head_count, adds[1])
        store_or_add(sums + 1, tl.sum(draw, 1), heads < head_count, adds[1])


@eft.jit
def sum_rows(pointer, rows, stride, WIDTH: tl.constexpr):
    BLOCK: tl.constexpr = 4096 // max(WIDTH, 16)
    total = tl.zeros((BLOCK, WIDTH), tl.float32)
    for first in range(0, rows, BLOCK):
        index = first + tl.arange(0, BLOCK)[:, None]
        total += tl.load(pointer + wide(index) * stride + tl.arange(0, WIDTH)[None, :], index < rows)
    return tl.sum(total, 0)


@eft.jit
def finish_heads(dA, ddt_bias, dD, head_sums, skip_sums, rows, P: tl.constexpr, WIDTH: tl.constexpr):
    """Sums the gradients of one head's parameters over every chunk."""
    PADDED: tl.constexpr = eft.cdiv(P, WIDTH) * WIDTH
    head, head_count = tl.program_id(0), tl.num_programs(0)
    rate, bias = sum_rows(head_sums + head * 2, rows, head_count * 2, 2).split()
    tl.store(dA.data + head * dA.strides[0], rate)
    if ddt_bias is not None:
        tl.store(ddt_bias.data + head * ddt_bias.strides[0], bias)
    if dD is not None:
        total = 0.0
        for first in range(0, P, WIDTH):
            channels = first + tl.arange(0, WIDTH)
            dskip = sum_rows(skip_sums + head * PADDED + first, rows, head_count * PADDED, WIDTH)
            total += tl.sum(dskip)
            if len(dD.strides) == 2:
                tl.store(dD.data + head * dD.strides[0] + channels * dD.strides[1], dskip, channels < P)
        if len(dD.strides) == 1:
            tl.store(dD.data + head * dD.strides[0], total)


@eft.jit
def ungate(z, dout, y, dz, length, P: tl.constexpr, WIDTH: tl.constexpr, CHUNK: tl.constexpr):
    """Gives dz, and replaces the ungated `y` with its gradient."""
    chunk, batch, head = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    for first in range(0, P, WIDTH):
        channels = first + tl.arange(0, WIDTH)
        mask = (tl.arange(0, CHUNK) < length - chunk * CHUNK)[:, None] & is_inside(channels, P, WIDTH)[
            None, :
        ]
        gate = tl.load(tile_at(z, batch, chunk, head, channels, CHUNK), mask).to(tl.float32)
        gradient = tl.load(tile_at(dout, batch, chunk, head, channels, CHUNK), mask).to(tl.float32)
        outputs = tile_at(y, batch, chunk, head, channels, CHUNK)
        dgate = gradient * tl.load(outputs, mask) * silu_slope(gate)
        tl.store(tile_at(dz, batch, chunk, head, channels, CHUNK), dgate, mask)
        tl.store(outputs, gradient * silu(gate), mask)

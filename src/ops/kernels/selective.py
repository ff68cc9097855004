"""Mamba1's scan, which has a decay for each element of its state, and so no matrix products.

A program takes a block of channels through a segment of time, a chunk of steps at a time. Tiles are (steps,
channels, columns of the state). On a GPU, a thread has all the steps of a few columns, so a scan along them
is a plain recurrence in registers. A step past the end has dt = 0, and leaves the state alone.

The record `scan`, from SELECTIVE in selective.c, has the sizes. Workspaces are dense, and padded to tiles:

    starts     (batch, block, chunk, BLOCK, COLUMNS)       the state that enters each chunk
    summaries  (batch, block, segment, 2, BLOCK, COLUMNS)  what a segment adds to a state, or to the gradient
                                                           of one; then the share that it keeps of either
"""

from common import LOG2_E, at, read, sigmoid, silu, silu_slope, softplus, unstack

import eft
import eft.language as tl

STAGES = tl.constexpr(3)


@eft.jit
def locate(scan):
    """This program's row of the batch, its channels and which of them exist, and the state's columns."""
    blocks = tl.cdiv(scan.band, scan.BLOCK)
    place = tl.program_id(0) % blocks * scan.BLOCK + tl.arange(0, scan.BLOCK)[None, :, None]
    channel = tl.program_id(0) // blocks * scan.band + place
    return tl.program_id(1), channel, place < scan.band, tl.arange(0, scan.COLUMNS)[None, None, :]


@eft.jit
def own_chunks(scan, segment):
    first = segment * scan.chunks_each
    return first, tl.minimum(first + scan.chunks_each, scan.chunks)


@eft.jit
def steps_of(scan, chunk):
    return chunk * scan.STEPS + tl.arange(0, scan.STEPS)[:, None, None]


@eft.jit
def is_step(scan, chunk):
    return steps_of(scan, chunk) < scan.length


@eft.jit
def state_at(scan, workspace, index, count):
    """One of this program's `count` states."""
    program = tl.program_id(1).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
    offsets = tl.arange(0, scan.BLOCK * scan.COLUMNS).reshape(1, scan.BLOCK, scan.COLUMNS)
    return workspace + (program * count + index) * (scan.BLOCK * scan.COLUMNS) + offsets


@eft.jit
def read_state(scan, tensor, *row):
    """Zeros if the tensor is absent."""
    _, channel, exists, column = locate(scan)
    if tensor is None:
        return tl.zeros((1, scan.BLOCK, scan.COLUMNS), tl.float32)
    else:
        return read(at(tensor, *row, channel, column), exists & (column < scan.N))


@eft.jit
def write_state(scan, tensor, state, *row):
    _, channel, exists, column = locate(scan)
    tl.store(at(tensor, *row, channel, column), state, exists & (column < scan.N))


@eft.jit
def read_values(scan, tensor, chunk):
    row, channel, exists, _ = locate(scan)
    if tensor is None:
        return 0.0
    else:
        return read(at(tensor, row, channel, steps_of(scan, chunk)), exists & is_step(scan, chunk))


@eft.jit
def store_values(scan, tensor, chunk, values):
    row, channel, exists, _ = locate(scan)
    tl.store(at(tensor, row, channel, steps_of(scan, chunk)), values, exists & is_step(scan, chunk))


@eft.jit
def read_keys(scan, tensor, blocks, chunk):
    """Of B or C, whose groups each have so many `blocks`."""
    row, _, _, column = locate(scan)
    pointers = at(tensor, row, tl.program_id(0) // blocks, column, steps_of(scan, chunk))
    return read(pointers, (column < scan.N) & is_step(scan, chunk))


@eft.jit
def read_per_channel(scan, tensor):
    _, channel, exists, _ = locate(scan)
    return 0.0 if tensor is None else read(at(tensor, channel), exists)


@eft.jit
def find_steps(scan, raw, chunk):
    """dt, and its derivative by delta."""
    _, _, exists, _ = locate(scan)
    inside = exists & is_step(scan, chunk)
    if scan.SOFTPLUS:
        return tl.where(inside, softplus(raw), 0.0), sigmoid(raw)
    else:
        return tl.where(inside, raw, 0.0), 1.0


@eft.jit
def follow(decay, carried, fresh, next_decay, next_carried, next_fresh):
    """Joins two runs of steps. A run's last input stays apart from what was carried to it, since the gradient
    of the decay needs that, and a subtraction would lose it where the decay is strong."""
    return decay * next_decay, (carried + fresh) * next_decay + next_carried, next_fresh


@eft.jit
def carry(start, decay, fresh):
    """decay[t] * h[t - 1] for each step of a chunk."""
    is_first = tl.arange(0, decay.shape[0])[:, None, None] == 0
    return tl.associative_scan((decay, tl.where(is_first, decay * start, 0.0), fresh), 0, follow)[1]


@eft.jit
def precede(gain, gradient, decay, next_gain, next_gradient, next_decay):
    """The same backwards, where a step's decay applies on the way out of it."""
    return gain * decay * next_gain, gradient * decay * next_gain + next_gradient, next_decay


@eft.jit
def carry_back(end, decay, fresh):
    """The gradient of h[t] for each step of a chunk."""
    is_last = tl.arange(0, decay.shape[0])[:, None, None] == decay.shape[0] - 1
    ones, fresh = tl.full(decay.shape, 1.0, tl.float32), tl.where(is_last, fresh + end, fresh)
    return tl.associative_scan((ones, fresh, decay), 0, precede, reverse=True)[1]


@eft.jit
def pick(values, STEP: tl.constexpr):
    return unstack(values.permute(1, 2, 0))[STEP][None]


@eft.jit
def add_behind(others, own, next_others, next_own):
    return others + own + next_others, next_own


@eft.jit
def sum_later(dt):
    """For each step, over those after it. Taking a huge step back out of a sum would lose the others."""
    return tl.associative_scan((tl.zeros_like(dt), dt), 0, add_behind, reverse=True)[0]


@eft.jit
def selective_summarize(scan, delta, A, bias, keys, values, z, summaries, ADJOINT: tl.constexpr):
    """Takes B and u for every segment but the last. The ADJOINT takes C, dy and z, for all but the first."""
    segment = tl.program_id(2) + 1 if ADJOINT else tl.program_id(2)
    first, end = own_chunks(scan, segment)
    rate, shift = read_state(scan, A) * LOG2_E, read_per_channel(scan, bias)
    added, elapsed = tl.zeros(rate.shape, tl.float32), tl.zeros((1, scan.BLOCK, 1), tl.float32)
    for index in range(end - first):
        chunk = first + index if ADJOINT else end - 1 - index
        raw, given, gate = [read_values(scan, tensor, chunk) for tensor in (delta, values, z)]
        key = read_keys(scan, keys, scan.C_blocks if ADJOINT else scan.B_blocks, chunk)
        dt, _ = find_steps(scan, raw + shift, chunk)
        if ADJOINT:
            distance = tl.cumsum(dt, 0)
            given = given if z is None else given * silu(gate)
        else:
            distance = sum_later(dt)
            given *= dt
        added += tl.sum(tl.exp2((elapsed + distance) * rate) * given * key, 0, keep_dims=True)
        elapsed += tl.sum(dt, 0, keep_dims=True)
    tl.store(state_at(scan, summaries, 2 * segment, 2 * scan.segments), added)
    tl.store(state_at(scan, summaries, 2 * segment + 1, 2 * scan.segments), tl.exp2(elapsed * rate))


@eft.jit
def cross_segments(scan, state, summaries, first, end, STEP: tl.constexpr):
    for segment in range(first, end, STEP):
        added, kept = [
            tl.load(state_at(scan, summaries, 2 * segment + part, 2 * scan.segments)) for part in range(2)
        ]
        state = state * kept + added
    return state


@eft.jit
def selective_forward(scan, u, delta, A, B, C, D, z, bias, summaries, initial, y, last_state, starts):
    row, segment = tl.program_id(1), tl.program_id(2)
    first, end = own_chunks(scan, segment)
    rate = read_state(scan, A) * LOG2_E
    skip, shift = read_per_channel(scan, D), read_per_channel(scan, bias)
    state = cross_segments(scan, read_state(scan, initial, row), summaries, 0, segment, 1)

    for chunk in tl.range(first, end, num_stages=STAGES):
        entry, outlet = read_keys(scan, B, scan.B_blocks, chunk), read_keys(scan, C, scan.C_blocks, chunk)
        given, raw, gate = [read_values(scan, tensor, chunk) for tensor in (u, delta, z)]
        if starts is not None:
            tl.store(state_at(scan, starts, chunk, scan.chunks), state)
        dt, _ = find_steps(scan, raw + shift, chunk)
        fresh = dt * given * entry
        h = carry(state, tl.exp2(dt * rate), fresh) + fresh
        state = pick(h, scan.STEPS - 1)
        if y is not None:
            out = tl.sum(h * outlet, 2, keep_dims=True)
            if D is not None:
                out += given * skip
            store_values(scan, y, chunk, out if z is None else out * silu(gate))

    if last_state is not None and segment == scan.segments - 1:
        write_state(scan, last_state, state, row)


@eft.jit
def store_key_part(scan, parts, blocks, chunk, weights, terms):
    """Sums weights * terms over the channels. As a product, that passes through shared memory just once."""
    row, _, _, column = locate(scan)
    total = tl.dot(weights.permute(0, 2, 1), terms, input_precision="ieee")
    pointers = at(
        parts, tl.program_id(0) % blocks, row, tl.program_id(0) // blocks, column, steps_of(scan, chunk)
    )
    tl.store(pointers, total, (column < scan.N) & is_step(scan, chunk))


@eft.jit
def selective_backward(
    scan, u, delta, A, B, C, D, z, bias, summaries, starts, dy, dlast_state, du, ddelta, dz, dinitial,
    dAs, dBs, dCs, dDs, dbiases,
):  # fmt: skip
    """The plural outputs take this program's part of a gradient."""
    row, channel, exists, _ = locate(scan)
    segment = tl.program_id(2)
    first, end = own_chunks(scan, segment)
    rate = read_state(scan, A)
    skip, shift = read_per_channel(scan, D), read_per_channel(scan, bias)
    dstate = cross_segments(
        scan, read_state(scan, dlast_state, row), summaries, scan.segments - 1, segment, -1
    )
    drate = tl.zeros(rate.shape, tl.float32)
    dskip, dbias = [tl.zeros((1, scan.BLOCK, 1), tl.float32) for _ in range(2)]

    for chunk in tl.range(end - 1, first - 1, -1, num_stages=STAGES):
        entry, outlet = read_keys(scan, B, scan.B_blocks, chunk), read_keys(scan, C, scan.C_blocks, chunk)
        given, raw, gate, dgated = [read_values(scan, tensor, chunk) for tensor in (u, delta, z, dy)]
        start = tl.load(state_at(scan, starts, chunk, scan.chunks))
        dt, slope = find_steps(scan, raw + shift, chunk)
        dout = dgated if z is None else dgated * silu(gate)
        decay, fresh = tl.exp2(dt * (rate * LOG2_E)), dt * given * entry
        carried = carry(start, decay, fresh)
        h = carried + fresh
        if z is not None:
            out = tl.sum(h * outlet, 2, keep_dims=True) + given * skip
            store_values(scan, dz, chunk, dgated * out * silu_slope(gate))

        dh = carry_back(dstate, decay, dout * outlet)
        dstate = pick(dh * decay, 0)
        dfresh = tl.sum(dh * entry, 2, keep_dims=True)
        ddt = (tl.sum(dh * carried * rate, 2, keep_dims=True) + dfresh * given) * slope
        ddt = tl.where(is_step(scan, chunk), ddt, 0.0)
        store_values(scan, du, chunk, dfresh * dt + dout * skip)
        store_values(scan, ddelta, chunk, ddt)
        drate += tl.sum(dh * carried * dt, 0, keep_dims=True)
        dskip += tl.sum(dout * given, 0, keep_dims=True)
        dbias += tl.sum(ddt, 0, keep_dims=True)
        store_key_part(scan, dCs, scan.C_blocks, chunk, dout, h)
        store_key_part(scan, dBs, scan.B_blocks, chunk, dt * given, dh)

    part = row * scan.segments + segment
    write_state(scan, dAs, drate, part)
    tl.store(at(dDs, part, channel), dskip, exists)
    tl.store(at(dbiases, part, channel), dbias, exists)
    if dinitial is not None and segment == 0:
        write_state(scan, dinitial, dstate, row)

"""h[t] = exp(dt[t] A) h[t - 1] + dt[t] x[t] B[t] and y[t] = h[t] . C[t], with a decay per element of h."""

from common import at, count_accepted, read, silu, silu_slope, softplus

import eft
import eft.language as tl


@eft.jit
def state_update(
    state, x, dt, A, B, C, D, z, dt_bias, indices, accepted, y, length, slots, heads_per_group, head_size,
    state_size, dt_min, dt_max, SOFTPLUS: tl.constexpr, ONE_DECAY: tl.constexpr, BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
):  # fmt: skip
    row, head = tl.program_id(0), tl.program_id(1)
    channel = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column, group = tl.arange(0, COLUMNS)[None, :], head // heads_per_group
    slot = row if indices is None else tl.load(at(indices, row))
    live = (channel < head_size) & (slot >= 0) & (slot < slots)
    inside = live & (column < state_size)
    if ONE_DECAY:
        rate = read(at(A, head, channel, 0), live & (state_size > 0))
    else:
        rate = read(at(A, head, channel, column), inside)
    last_accepted = count_accepted(accepted, row, length) - 1

    # The state is rounded after each token, so that a draft gives what single steps would.
    stored = tl.load(at(state, slot, head, channel, column), inside)
    for token in range(length):
        step = read(at(dt, row, token, head, channel), live)
        if dt_bias is not None:
            step += read(at(dt_bias, head, channel), live)
        step = tl.clamp(softplus(step) if SOFTPLUS else step, dt_min, dt_max, tl.PropagateNan.ALL)
        given = read(at(x, row, token, head, channel), live)
        entry, outlet = [read(at(keys, row, token, group, column), column < state_size) for keys in (B, C)]
        h = stored.to(tl.float32) * tl.exp(step * rate) + step * given * entry
        stored = h.to(stored.dtype)
        tl.store(at(state, slot, head, channel, column), stored, inside & (token == last_accepted))

        out = tl.sum(h * outlet, 1, keep_dims=True)
        if D is not None:
            out += given * read(at(D, head, channel), live)
        if z is not None:
            out *= silu(read(at(z, row, token, head, channel), live))
        tl.store(at(y, row, token, head, channel), tl.where(live, out, 0.0), channel < head_size)


# Mamba1's scan walks a sequence in chunks. Tiles are (steps, channels, columns of the state). A step past the
# end has dt = 0, and so leaves the state alone.


@eft.jit
def locate(band, BLOCK: tl.constexpr):
    """This program's channels, and which of them exist."""
    blocks = tl.cdiv(band, BLOCK)
    place = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)[None, :, None]
    return tl.program_id(0) // blocks * band + place, place < band


@eft.jit
def read_steps(delta, bias, row, channel, step, exists, inside, SOFTPLUS):
    """dt, and its derivative by delta."""
    dt = read(at(delta, row, channel, step), inside)
    if bias is not None:
        dt += read(at(bias, channel), exists)
    slope = tl.sigmoid(dt) if SOFTPLUS else 1.0
    return tl.where(inside, softplus(dt) if SOFTPLUS else dt, 0.0), slope


@eft.jit
def follow(decay, carried, fresh, next_decay, next_carried, next_fresh):
    """Joins two runs of steps. A run's last input stays apart from what was carried to it, since the gradient
    of the decay needs that, and a subtraction would lose it where the decay is strong."""
    return decay * next_decay, (carried + fresh) * next_decay + next_carried, next_fresh


@eft.jit
def carry(start, decay, fresh):
    """decay[t] * h[t - 1] for each step of a chunk."""
    whole_decay, carried, _ = tl.associative_scan((decay, tl.zeros_like(fresh), fresh), 0, follow)
    return carried + whole_decay * start


@eft.jit
def precede(gain, gradient, decay, next_gain, next_gradient, next_decay):
    """The same backwards, where a step's decay applies on the way out of it."""
    return gain * decay * next_gain, gradient * decay * next_gain + next_gradient, next_decay


@eft.jit
def pick(values, STEP: tl.constexpr):
    steps = tl.arange(0, values.shape[0])[:, None, None]
    return tl.sum(tl.where(steps == STEP, values, 0.0), 0, keep_dims=True)


@eft.jit
def selective_forward(
    u, delta, A, B, C, D, z, bias, band, B_blocks, C_blocks, state_size, length,
    SOFTPLUS: tl.constexpr, BLOCK: tl.constexpr, COLUMNS: tl.constexpr, STEPS: tl.constexpr,
    y, last_state, starts,
):  # fmt: skip
    """`starts` takes the state at the start of each chunk, for the backward pass."""
    block, row, column = tl.program_id(0), tl.program_id(1), tl.arange(0, COLUMNS)[None, None, :]
    channel, exists = locate(band, BLOCK)
    in_state = exists & (column < state_size)
    rate = read(at(A, channel, column), in_state)
    state = tl.zeros((1, BLOCK, COLUMNS), tl.float32)

    for chunk in range(tl.cdiv(length, STEPS)):
        step = chunk * STEPS + tl.arange(0, STEPS)[:, None, None]
        inside, in_columns = exists & (step < length), (column < state_size) & (step < length)
        if starts is not None:
            tl.store(at(starts, row, chunk, channel, column), state, in_state)
        dt, _ = read_steps(delta, bias, row, channel, step, exists, inside, SOFTPLUS)
        given = read(at(u, row, channel, step), inside)
        fresh = dt * given * read(at(B, row, block // B_blocks, column, step), in_columns)
        h = carry(state, tl.exp(dt * rate), fresh) + fresh
        state = pick(h, STEPS - 1)
        if y is not None:
            out = tl.sum(h * read(at(C, row, block // C_blocks, column, step), in_columns), 2, keep_dims=True)
            if D is not None:
                out += given * read(at(D, channel), exists)
            if z is not None:
                out *= silu(read(at(z, row, channel, step), inside))
            tl.store(at(y, row, channel, step), out, inside)

    if last_state is not None:
        tl.store(at(last_state, row, channel, column), state, in_state)


@eft.jit
def selective_backward(
    u, delta, A, B, C, D, z, bias, band, B_blocks, C_blocks, state_size, length,
    SOFTPLUS: tl.constexpr, BLOCK: tl.constexpr, COLUMNS: tl.constexpr, STEPS: tl.constexpr,
    starts, dy, dlast_state, du, ddelta, dz, dAs, dBs, dCs, dDs, dbiases,
):  # fmt: skip
    """The plural outputs take this program's part of a gradient."""
    block, row, column = tl.program_id(0), tl.program_id(1), tl.arange(0, COLUMNS)[None, None, :]
    channel, exists = locate(band, BLOCK)
    in_state = exists & (column < state_size)
    rate = read(at(A, channel, column), in_state)
    skip = 0.0 if D is None else read(at(D, channel), exists)
    dstate, drate = tl.zeros((1, BLOCK, COLUMNS), tl.float32), tl.zeros((1, BLOCK, COLUMNS), tl.float32)
    dskip, dbias = tl.zeros((STEPS, BLOCK, 1), tl.float32), tl.zeros((STEPS, BLOCK, 1), tl.float32)
    if dlast_state is not None:
        dstate = read(at(dlast_state, row, channel, column), in_state)

    for chunk in range(tl.cdiv(length, STEPS) - 1, -1, -1):
        step = chunk * STEPS + tl.arange(0, STEPS)[:, None, None]
        inside, in_columns = exists & (step < length), (column < state_size) & (step < length)
        dt, slope = read_steps(delta, bias, row, channel, step, exists, inside, SOFTPLUS)
        given = read(at(u, row, channel, step), inside)
        entry = read(at(B, row, block // B_blocks, column, step), in_columns)
        outlet = read(at(C, row, block // C_blocks, column, step), in_columns)
        decay, fresh = tl.exp(dt * rate), dt * given * entry
        carried = carry(read(at(starts, row, chunk, channel, column), in_state), decay, fresh)
        h = carried + fresh

        dout = read(at(dy, row, channel, step), inside)
        if z is not None:
            gate = read(at(z, row, channel, step), inside)
            out = tl.sum(h * outlet, 2, keep_dims=True) + given * skip
            tl.store(at(dz, row, channel, step), dout * out * silu_slope(gate), inside)
            dout *= silu(gate)
        ones = tl.full(decay.shape, 1.0, tl.float32)
        gain, dh, _ = tl.associative_scan((ones, dout * outlet, decay), 0, precede, reverse=True)
        dh += gain * dstate
        dstate = pick(dh * decay, 0)

        dfresh = tl.sum(dh * entry, 2, keep_dims=True)
        ddt = tl.where(inside, (tl.sum(dh * carried * rate, 2, keep_dims=True) + dfresh * given) * slope, 0.0)
        tl.store(at(du, row, channel, step), dfresh * dt + dout * skip, inside)
        tl.store(at(ddelta, row, channel, step), ddt, inside)
        dentry, doutlet = tl.sum(dh * (dt * given), 1, keep_dims=True), tl.sum(h * dout, 1, keep_dims=True)
        tl.store(at(dBs, block % B_blocks, row, block // B_blocks, column, step), dentry, in_columns)
        tl.store(at(dCs, block % C_blocks, row, block // C_blocks, column, step), doutlet, in_columns)
        drate += tl.sum(dh * carried * dt, 0, keep_dims=True)
        dskip += dout * given
        dbias += ddt

    tl.store(at(dAs, row, channel, column), drate, in_state)
    tl.store(at(dDs, row, channel), tl.sum(dskip, 0, keep_dims=True), exists)
    tl.store(at(dbiases, row, channel), tl.sum(dbias, 0, keep_dims=True), exists)

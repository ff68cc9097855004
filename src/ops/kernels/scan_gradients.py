"""The gradients within a chunk."""

from common import at, read, silu, silu_slope
from scan import (
    dense_at,
    end_of_run,
    is_in_run,
    is_in_tile,
    is_inside,
    last_of_run,
    load_steps,
    steps_at,
    tile_at,
    wide,
)

import eft
import eft.language as tl


@eft.jit
def chunk_gradients(
    x, B, C, D, dy, earlier, dx, steps, opens, trails, flows, key_sums, skip_sums, slab, sizes,
    P: tl.constexpr, N: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr,
    PRECISION: tl.constexpr, SKIPS: tl.constexpr,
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
        has_key = is_in_tile(is_live, columns, N)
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
            own_steps = steps_at(steps, (row + chunk) * head_count + head + tl.arange(0, 1), CHUNK, DOT)
            dt, since, until, between, total = load_steps(
                own_steps, is_live, last_of_run(opens, chunk, end, CHUNK), DOT
            )
            dt, since, until = dt.reshape(CHUNK), tl.exp2(since.reshape(CHUNK)), tl.exp2(until.reshape(CHUNK))
            own_flows = flows + (place * units + unit) * (4 * CHUNK) + tokens

            dmixing = tl.dot(values, dout.T, None, PRECISION)
            dvalues = tl.dot(b, dstate.T, None, PRECISION)
            through = tl.sum(state.to(tl.float32) * dstate.to(tl.float32)) * tl.exp2(total)
            decay = tl.where(is_causal, tl.exp2(between.reshape(CHUNK, CHUNK)), 0)
            mixing = (score * decay).to(DOT)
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
                dvalues += dout * read(at(D, head, channels), has_channel)[None, :]
            if earlier is not None:
                dvalues += tl.load(tile_at(earlier, batch, chunk, head, channels, CHUNK), has_value)
            dc += from_state * since[:, None]
            entering = tl.sum(from_state * c, 1) * since

            to_state = tl.dot(values, dstate, None, PRECISION)
            tl.store(tile_at(dx, batch, chunk, head, channels, CHUNK), dvalues, has_value)
            tl.store(own_flows + 3 * CHUNK, entering - given + tl.where(tokens == last, through, 0), is_own)
            if D is not None:
                own_sums = skip_sums + ((row + chunk) * units + unit) * SKIPS + tl.arange(0, SKIPS)
                dskip = tl.sum(
                    (values.to(tl.float32) * dout.to(tl.float32)).reshape(CHUNK * WIDTH // SKIPS, SKIPS), 0
                )
                tl.store(own_sums, dskip if opens is None else dskip + tl.load(own_sums, not is_first))
            db += to_state * (until * dt)[:, None]
        own_sums = (place * tl.num_programs(2) + part) * 2
        db = tl.dot(dscore.to(DOT), c, db, PRECISION)
        dc = tl.dot(dscore.to(DOT).T, b, dc, PRECISION)
        tl.store(dense_at(key_sums, own_sums, CHUNK, COLUMNS), db, is_live[:, None])
        tl.store(dense_at(key_sums, own_sums + 1, CHUNK, COLUMNS), dc, is_live[:, None])
        start = end


@eft.jit
def ungate(z, dout, y, dz, length, P: tl.constexpr, WIDTH: tl.constexpr, CHUNK: tl.constexpr):
    """Gives dz, and replaces the ungated `y` with its gradient."""
    chunk, batch, head = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    for first in range(0, P, WIDTH):
        channels = first + tl.arange(0, WIDTH)
        mask = is_in_tile(tl.arange(0, CHUNK) < length - chunk * CHUNK, channels, P)
        gate = read(tile_at(z, batch, chunk, head, channels, CHUNK), mask)
        gradient = read(tile_at(dout, batch, chunk, head, channels, CHUNK), mask)
        outputs = tile_at(y, batch, chunk, head, channels, CHUNK)
        dgate = gradient * tl.load(outputs, mask) * silu_slope(gate)
        tl.store(tile_at(dz, batch, chunk, head, channels, CHUNK), dgate, mask)
        tl.store(outputs, gradient * silu(gate), mask)

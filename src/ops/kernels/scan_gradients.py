"""The scans' gradients, given each chunk's trails: the state that enters it, and the gradient of the one that
leaves. They are taken a slab at a time: some chunks of some rows of the batch.

A flow is an output's gradient times the part of that output which came one way. The record `slab`, from SLAB
in scan_backward.c, has its `first` chunk and its count of `chunks`, and these for each chunk and unit. Flows
are in parts, so that the warps which hold the parts need not meet:

    by_token  (HALVES, CHUNK, 4)  the flow from each token to the next chunk; the flow to it from the chunk
                                  before, less that from it to later tokens; the gradient of dt as a factor of
                                  x; and x . dy
    arriving  (QUARTERS, CHUNK)   the flow to each token from earlier ones
    through   (STRANDS)           the flow right across the chunk, before its decay
"""

from common import read, silu, silu_slope
from scaling import add_product, narrow, product, restore
from scan import (
    count_directions,
    decay_between,
    dense_at,
    end_of_run,
    is_in_row,
    is_in_run,
    is_in_tile,
    is_inside,
    is_onward,
    load_skip,
    load_steps,
    load_values,
    locate_in_trail,
    locate_unit,
    mirror_run,
    place_of,
    scale_at,
    tile_at,
    trail_order,
    turns,
    wide,
)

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
def index_in(scan, slab, batch, chunk, unit):
    return (batch * slab.chunks + chunk - slab.first) * scan.units + unit


@eft.jit
def store_flows(scan, slab, index, flow, leaving, entering, direct, skipped, is_live):
    """`flow` is the square of those between the chunk's tokens."""
    is_own = None if scan.opens is None else is_live[:, None]
    store_parts(slab.arriving, index, sum_in_parts(flow.T, QUARTERS), is_own)
    pointers = dense_at(slab.by_token, index, HALVES * scan.CHUNK, 4).reshape(HALVES, scan.CHUNK, 4)
    joined = join_four(leaving, entering - sum_in_parts(flow), direct, skipped).reshape(scan.CHUNK, HALVES, 4)
    tl.store(pointers.permute(1, 0, 2), joined, None if scan.opens is None else is_own[:, :, None])


@eft.jit
def load_trail(scan, trail, batch, chunk, unit, mask):
    """A state, and its scale."""
    offset = locate_in_trail(scan, trail, batch, chunk, unit)
    tile = tl.load(dense_at(trail.data + offset, 0, scan.WIDTH, scan.COLUMNS), mask)
    return tile, None if trail.scales is None else tl.load(scale_at(scan, trail, offset), mask)


@eft.jit
def sum_in_strands(scan, state, dstate):
    products = state.to(tl.float32) * dstate.to(tl.float32)
    strands = tl.sum(products.reshape(scan.WIDTH // STRANDS, STRANDS, scan.COLUMNS), 0)
    return tl.sum(strands, 1, keep_dims=True)


@eft.jit
def join_four(a, b, c, d):
    return tl.join(tl.join(a, c), tl.join(b, d))


@eft.jit
def store_or_add(pointers, value, mask, adds):
    tl.store(pointers, value + read(pointers, mask & (adds != 0)), mask)


@eft.jit
def number_runs(scan, opens, batch, chunk):
    """For each token, as a column, how many runs of its chunk come before its own; and that for the last."""
    begins = tl.load(opens + place_of(scan, batch, chunk) * scan.CHUNK + turns(scan)) != 0
    begins = (begins & (turns(scan) > 0)).to(tl.int32)
    return tl.cumsum(begins, 0, reverse=scan.REVERSED)[:, None], tl.sum(begins)


@eft.jit
def cross_edges(scan, slab, states, adjoints, batch, run, unit, is_live, reach, operands, db, dc):
    """What passes through a chunk's first and last states, in one direction. `reach` is None, or says which
    tokens meet the first, which the last, and whether those two meet.

    Adds to db and dc. Also gives the gradient of dt x, and the flows from each token to the next chunk and to
    it from the one before. Each dot is followed by work that need not wait for it."""
    chunk, start, end = run
    b, c, values, dout, dout_scale = operands
    is_first, is_last = True, True
    if scan.opens is not None:
        is_first, is_last = start == chunk * scan.CHUNK, end == (chunk + 1) * scan.CHUNK
    heads = locate_unit(scan, unit)[0] + tl.arange(0, 1)
    state, state_scale = load_trail(scan, states, batch, chunk, unit, is_first)
    dstate, dstate_scale = load_trail(scan, adjoints, batch, chunk, unit, is_last)
    dt, _, since, until, _, _ = load_steps(scan, batch, chunk, heads, is_live, end)
    dt, since, until = dt.T, tl.exp2(since.T), tl.exp2(until.T)

    if not scan.FRUGAL:
        from_state = product(dout, state, None, scan.PRECISION)
    dvalues = product(b, dstate.T, None, scan.PRECISION)
    through = restore(sum_in_strands(scan, state, dstate), state_scale, dstate_scale)
    if reach is not None:
        since, until, through = [tl.where(*pair, 0) for pair in zip(reach, (since, until, through))]
    store_parts(slab.through, index_in(scan, slab, batch, chunk, unit), through, is_last)
    since, until = restore(since, state_scale, dout_scale), restore(until, dstate_scale)
    if scan.FRUGAL:  # One product more, but none as wide as db and dc is held beside them.
        entering = sum_in_parts(tl.dot(c, state.T) * dout) * since
        dc = tl.dot((dout * since).to(scan.DOT), state, dc)
        db = tl.dot((values * (until * dt)).to(scan.DOT), dstate, db)
        dvalues *= until
        leaving = sum_in_parts(dvalues * values) * dt
    else:
        dc += from_state * since
        entering = sum_in_parts(from_state * c) * since
        dvalues *= until
        to_state = product(values, dstate, None, scan.PRECISION)
        leaving = sum_in_parts(dvalues * values) * dt
        db += to_state * (until * dt)
    return db, dc, dvalues, (leaving, entering)


@eft.jit
def chunk_gradients(
    scan, slab, states, adjoints, mirror, mirror_slab, mirror_states, mirror_adjoints,
    x, B, C, D, dy, earlier, dx, dB, dC, key_sums, skip_sums, adds, opens, spoilt,
):  # fmt: skip
    """A program takes one chunk through a share of one group's units, and sums their dB and dC in registers.
    Those go to `key_sums`, unless it has the only share.

    Given `opens` apart from the scan's, it takes all the runs of its chunk at once, with factors of zero
    between them. That is quicker, but lets NaN through, so it notes in `spoilt` whether it met any. A second
    launch then takes the runs of just those chunks in turn.

    Square tiles are indexed [s, t], for what token s gives to token t."""
    tl.extra.cuda.gdc_wait()
    CHUNK: tl.constexpr = scan.CHUNK
    PRECISION: tl.constexpr = scan.PRECISION
    chunk, batch, part = slab.first + tl.program_id(0), tl.program_id(1), tl.program_id(2)
    shares, per_group = tl.num_programs(2) // scan.groups, scan.units // scan.groups
    group, share = part // shares, part % shares
    first_unit, last_unit = [group * per_group + edge * per_group // shares for edge in (share, share + 1)]
    place, columns = batch * slab.chunks + tl.program_id(0), trail_order(scan, scan.COLUMNS)
    is_diagonal = turns(scan)[:, None] == turns(scan)[None, :]

    reach, other_reach = None, None
    if opens is not None:
        runs, last_run = number_runs(scan, opens, batch, chunk)
        reach = runs == 0, runs == last_run, last_run == 0
        other_reach = reach[1], reach[0], reach[2]

    start, stop = chunk * CHUNK, (chunk + 1) * CHUNK
    if spoilt is not None:
        spoilt += place * tl.num_programs(2) + part
        if opens is None:
            start = tl.where(tl.load(spoilt) != 0, start, stop)
    while start < stop:
        end = end_of_run(scan, batch, start, stop)
        run, is_live = (chunk, start, end), is_in_run(scan, chunk, start, end)
        has_key = is_in_tile(is_live, columns, scan.N)
        b = tl.load(tile_at(scan, B, batch, chunk, group, columns), has_key).to(scan.DOT)
        c = tl.load(tile_at(scan, C, batch, chunk, group, columns), has_key).to(scan.DOT)
        # What a token gives to itself crosses nothing, and would swamp the flows under strong decay.
        score = count_directions(scan, product(b, c.T, None, PRECISION), mirror is not None)
        own_score = tl.sum(tl.where(is_diagonal, score, 0), 1, keep_dims=True)
        score = tl.where(is_diagonal if opens is None else is_diagonal | (runs != runs.T), 0, score)
        db, dc, dscore = [tl.zeros(tile.shape, tl.float32) for tile in (b, c, score)]
        for unit in range(first_unit, last_unit):
            head, channel = locate_unit(scan, unit)
            heads, channels = head + tl.arange(0, 1), channel + tl.arange(0, scan.WIDTH)
            values = load_values(scan, x, batch, chunk, unit, is_live).to(scan.DOT)
            dout, dout_scale = narrow(load_values(scan, dy, batch, chunk, unit, is_live), scan.DOT, None)
            operands = b, c, values, dout, dout_scale
            db, dc, dvalues, edges = cross_edges(
                scan, slab, states, adjoints, batch, run, unit, is_live, reach, operands, db, dc
            )
            if mirror is not None:
                other_run = mirror_run(scan, *run)
                db, dc, other_dvalues, other_edges = cross_edges(
                    mirror, mirror_slab, mirror_states, mirror_adjoints, batch, other_run, unit, is_live,
                    other_reach, operands, db, dc,
                )  # fmt: skip
                dvalues += other_dvalues

            # Between the tokens.
            dmixing = product(values, dout.T, None, PRECISION)
            dt, _, _, _, between, _ = load_steps(scan, batch, chunk, heads, is_live, end)
            dt, between = dt.T, between.reshape(CHUNK, CHUNK)
            if mirror is not None:
                backward = load_steps(mirror, batch, other_run[0], heads, is_live, other_run[2])[4]
                between = tl.where(is_onward(scan), between, backward.reshape(CHUNK, CHUNK))
            products = values.to(tl.float32) * dout.to(tl.float32)
            skipped = restore(sum_in_parts(products), dout_scale)
            decay = decay_between(between)
            mixing = score * decay
            rounded, scale = narrow(mixing, scan.DOT, 1)
            dmixing *= restore(dt, dout_scale)
            dscore += dmixing * decay
            dvalues = add_product(dvalues, rounded, dout, restore(scale, dout_scale), PRECISION)
            flow = dmixing * mixing
            if mirror is not None:
                index, nothing = (
                    index_in(mirror, mirror_slab, batch, other_run[0], unit),
                    tl.zeros_like(skipped),
                )
                other_flow = tl.where(is_onward(scan), 0, flow)
                store_flows(mirror, mirror_slab, index, other_flow, *other_edges, nothing, nothing, is_live)
                flow = tl.where(is_onward(scan), flow, 0)
            direct = sum_in_parts(dvalues * values) + own_score * skipped
            store_flows(scan, slab, place * scan.units + unit, flow, *edges, direct, skipped, is_live)

            # To D and to x.
            if skip_sums is not None:
                skips = dense_at(skip_sums, place_of(scan, batch, chunk) * scan.units + unit, 1, scan.WIDTH)
                by_channel = restore(tl.sum(products, 0)[None, :], dout_scale)
                tl.store(skips, by_channel + tl.load(skips, scan.opens is not None and start > chunk * CHUNK))
            factor = own_score * dt
            if D is not None:
                factor += load_skip(D, heads, channels, is_inside(channels, scan.P))[None, :]
            dvalues = dvalues * dt + dout * restore(factor, dout_scale)
            if earlier is not None:
                dvalues += load_values(scan, earlier, batch, chunk, unit, is_live)
            has_value = is_in_tile(is_live, channels, scan.P)
            tl.store(tile_at(scan, dx, batch, chunk, head, channels), dvalues, has_value)

        if opens is not None:
            dscore = tl.where(runs == runs.T, dscore, 0)
        dscore, scale = narrow(count_directions(scan, dscore, mirror is not None), scan.DOT, None)
        db, dc = add_product(db, dscore, c, scale, PRECISION), add_product(dc, dscore.T, b, scale, PRECISION)
        if opens is not None:
            is_finite = tl.sum(tl.abs(db) + tl.abs(dc)) < float("inf")
            tl.store(spoilt, (~is_finite).to(tl.int32))
        if shares == 1:
            store_or_add(tile_at(scan, dB, batch, chunk, group, columns), db, has_key, adds)
            store_or_add(tile_at(scan, dC, batch, chunk, group, columns), dc, has_key, adds)
        else:
            sums = key_sums + wide(place * tl.num_programs(2) + part) * (2 * CHUNK * scan.COLUMNS)
            sums += tl.arange(0, CHUNK)[:, None] * scan.COLUMNS + columns[None, :]
            tl.store(sums, db, is_live[:, None])
            tl.store(sums + CHUNK * scan.COLUMNS, dc, is_live[:, None])
        start = end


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

"""Depthwise convolutions. A window reaches BEHIND steps back and AHEAD steps on.

A program reads the filter for a block of channels, and walks a span of steps a tile at a time. Each tap is a
load of the same tile, shifted; the cache serves all but the first.
"""

from common import at, count_accepted, read, silu, silu_slope

import eft
import eft.language as tl


@eft.jit
def locate(channels, length, span, STEPS: tl.constexpr, BLOCK: tl.constexpr, CHANNEL_LAST: tl.constexpr):
    """This program's row of the batch, its channels, the steps of a tile, and the ends of its span."""
    blocks, spans = tl.cdiv(channels, BLOCK), tl.cdiv(length, span)
    channel, step = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK), tl.arange(0, STEPS)
    if CHANNEL_LAST:
        channel, step = channel[None, :], step[:, None]
    else:
        channel, step = channel[:, None], step[None, :]
    start = tl.program_id(0) // blocks % spans * span
    return tl.program_id(0) // blocks // spans, channel, step, start, start + min(span, length - start)


@eft.jit
def connected(seq_idx, row, step, length, SHIFT: tl.constexpr):
    """Whether no sequence ends between step and step + SHIFT. What precedes step 0 is of its sequence, and
    padding, whose seq_idx is negative, is of none."""
    unbroken = step < length
    if seq_idx is not None:
        own = tl.load(at(seq_idx, row, tl.maximum(step, 0)), tl.maximum(step, 0) < length)
        unbroken &= own >= 0
        for distance in tl.static_range(min(SHIFT, 0), max(SHIFT, 0) + 1):
            other = tl.maximum(step + distance, 0)
            unbroken &= own == tl.load(at(seq_idx, row, other), other < length)
    return unbroken & (step + SHIFT < length)


@eft.jit
def read_window(x, seq_idx, initial, row, channel, step, channels, length, BEHIND, AHEAD):
    """A tile of inputs for each tap."""
    window = ()
    for shift in tl.static_range(-BEHIND, AHEAD + 1):
        source = step + shift
        wanted = connected(seq_idx, row, step, length, shift)
        values = read(at(x, row, channel, source), (wanted & (source >= 0)) & (channel < channels))
        if initial is not None and shift < 0:
            values += read(
                at(initial, row, channel, source + BEHIND), (wanted & (source < 0)) & (channel < channels)
            )
        window = window + (values,)
    return window


@eft.jit
def read_resumed_window(x, seq_idx, initial, states, channel, step, channels, length, BEHIND):
    """The taps up to each step, where seq_idx picks which of the `initial` states precedes its sequence."""
    own = tl.load(at(seq_idx, 0, step), step < length, other=-1)
    has_state = (own >= 0) & (own < states) & (channel < channels)
    window, reach = (), 0  # How many steps back the sequence goes, as far as has been looked.
    for back in tl.static_range(BEHIND + 1):
        is_own = connected(seq_idx, 0, step, length, -back) & (step >= back)
        reach = tl.where(is_own, back, reach)
        values = read(at(x, 0, channel, step - back), is_own & (channel < channels))
        values += read(at(initial, own, channel, BEHIND + reach - back), ~is_own & has_state)
        window = (values,) + window
    return window


@eft.jit
def read_filter(weight, bias, channel, channels, WIDTH: tl.constexpr):
    taps = [read(at(weight, channel, tap), channel < channels) for tap in range(WIDTH)]
    return taps, None if bias is None else read(at(bias, channel), channel < channels)


@eft.jit
def apply_filter(window, taps, offset):
    sums = window[0] * taps[0] if offset is None else window[0] * taps[0] + offset
    for tap in tl.static_range(1, len(window)):
        sums += window[tap] * taps[tap]
    return sums


@eft.jit
def conv_forward(
    x, weight, bias, seq_idx, initial, states, y, channels, length,
    BEHIND: tl.constexpr, AHEAD: tl.constexpr, SILU: tl.constexpr,
    span, STEPS: tl.constexpr, BLOCK: tl.constexpr, CHANNEL_LAST: tl.constexpr,
):  # fmt: skip
    row, channel, tile, start, end = locate(channels, length, span, STEPS, BLOCK, CHANNEL_LAST)
    taps, offset = read_filter(weight, bias, channel, channels, BEHIND + 1 + AHEAD)
    for first in range(start, end, STEPS):
        step = first + tile
        if states is None:
            window = read_window(x, seq_idx, initial, row, channel, step, channels, length, BEHIND, AHEAD)
        else:
            window = read_resumed_window(x, seq_idx, initial, states, channel, step, channels, length, BEHIND)
            window += read_window(x, seq_idx, None, row, channel, step, channels, length, 0, AHEAD)[1:]
        sums, inside = apply_filter(window, taps, offset), (step < length) & (channel < channels)
        if seq_idx is not None:
            sums = tl.where(connected(seq_idx, row, step, length, 0), sums, 0.0)
        tl.store(at(y, row, channel, step), silu(sums) if SILU else sums, inside)


@eft.jit
def conv_filter_gradient(
    x, weight, bias, seq_idx, initial, dy, dsums, parts, channels, length,
    BEHIND: tl.constexpr, AHEAD: tl.constexpr, SILU: tl.constexpr,
    span, STEPS: tl.constexpr, BLOCK: tl.constexpr, CHANNEL_LAST: tl.constexpr,
):  # fmt: skip
    """Leaves this span's part of each tap's gradient, then of the bias's, and takes dy through SiLU."""
    row, channel, tile, start, end = locate(channels, length, span, STEPS, BLOCK, CHANNEL_LAST)
    taps, offset = read_filter(weight, bias, channel, channels, BEHIND + 1 + AHEAD)
    totals = [tl.zeros((channel + tile).shape, tl.float32) for _ in range(len(taps) + 1)]
    for first in range(start, end, STEPS):
        step = first + tile
        inside = (step < length) & (channel < channels)
        window = read_window(x, seq_idx, initial, row, channel, step, channels, length, BEHIND, AHEAD)
        is_token = connected(seq_idx, row, step, length, 0)
        gradient = read(at(dy, row, channel, step), is_token & (channel < channels))
        if SILU:
            gradient *= silu_slope(apply_filter(window, taps, offset))
            tl.store(at(dsums, row, channel, step), gradient, inside)
        totals = [total + gradient * values for total, values in zip(totals, window + (1.0,))]
    for tap in tl.static_range(len(totals)):
        part = tl.sum(totals[tap], 0 if CHANNEL_LAST else 1, keep_dims=True)
        tl.store(
            at(parts, tl.program_id(0) // tl.cdiv(channels, BLOCK), tap, channel), part, channel < channels
        )


@eft.jit
def conv_input_gradient(
    dsums, weight, seq_idx, dx, FIRST: tl.constexpr, count, channels, length,
    BEHIND: tl.constexpr, AHEAD: tl.constexpr,
    span, STEPS: tl.constexpr, BLOCK: tl.constexpr, CHANNEL_LAST: tl.constexpr,
):  # fmt: skip
    """The filter, mirrored, for `count` steps from FIRST. Negative steps are the initial states."""
    row, channel, tile, start, end = locate(channels, count, span, STEPS, BLOCK, CHANNEL_LAST)
    taps, _ = read_filter(weight, None, channel, channels, BEHIND + 1 + AHEAD)
    for first in range(start, end, STEPS):
        index, step, window = first + tile, FIRST + first + tile, ()
        for shift in tl.static_range(BEHIND, -AHEAD - 1, -1):
            wanted = connected(seq_idx, row, step, length, shift) & (step + shift >= 0)
            window = window + (read(at(dsums, row, channel, step + shift), wanted & (channel < channels)),)
        sums = apply_filter(window, taps, None)
        tl.store(at(dx, row, channel, index), sums, (index < count) & (channel < channels))


@eft.jit
def conv_update(
    x, state, weight, bias, seen, indices, accepted, y, slots, channels, length,
    WIDTH: tl.constexpr, KEPT: tl.constexpr, SILU: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0)
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    slot = row if indices is None else tl.load(at(indices, row))
    has_slot = (slot >= 0) & (slot < slots)
    live = (channel < channels) & has_slot
    # Step t, which is negative for an earlier input, is in column (origin + t) % KEPT.
    RING: tl.constexpr = max(KEPT, 1)
    origin = RING if seen is None else (tl.load(at(seen, row)) % RING + RING).to(tl.int32) % RING + RING
    taps, offset = read_filter(weight, bias, channel, channels, WIDTH)

    for step in range(length):
        window = ()
        for tap in tl.static_range(WIDTH):
            source = step + tap + 1 - WIDTH
            values = read(at(x, row, channel, source), live & (source >= 0))
            values += read(at(state, slot, channel, (origin + source) % RING), live & (source < 0))
            window = window + (values,)
        sums = tl.where(live, apply_filter(window, taps, offset), 0.0)
        tl.store(at(y, row, channel, step), silu(sums) if SILU else sums, channel < channels)

    column, channel = tl.arange(0, COLUMNS)[None, :], channel[:, None]
    source, inside = count_accepted(accepted, row, length) - KEPT + column, live[:, None] & (column < KEPT)
    latest = read(at(x, row, channel, source), inside & (source >= 0))
    if seen is None:
        latest += read(at(state, slot, channel, KEPT + source), inside & (source < 0))
        tl.store(at(state, slot, channel, column), latest, inside)
    else:
        tl.store(at(state, slot, channel, (origin + source) % RING), latest, inside & (source >= 0))

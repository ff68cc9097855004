"""Depthwise convolutions. A window reaches BEHIND steps back and AHEAD steps on.

Each tap is a load of the same tile, shifted; the cache serves all but the first.
"""

from common import at, read, silu, silu_slope

import eft
import eft.language as tl


@eft.jit
def locate(length, STEPS: tl.constexpr, BLOCK: tl.constexpr, CHANNEL_LAST: tl.constexpr):
    """This program's row of the batch, its channels and its steps."""
    tiles = tl.cdiv(length, STEPS)
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    step = tl.program_id(0) % tiles * STEPS + tl.arange(0, STEPS)
    if CHANNEL_LAST:
        channel, step = channel[None, :], step[:, None]
    else:
        channel, step = channel[:, None], step[None, :]
    return tl.program_id(0) // tiles, channel, step


@eft.jit
def connected(seq_idx, row, step, length, SHIFT: tl.constexpr):
    """Whether no sequence ends between step and step + SHIFT. What precedes step 0 is of its sequence."""
    unbroken = step < length
    if seq_idx is not None:
        own = tl.load(at(seq_idx, row, tl.maximum(step, 0)), tl.maximum(step, 0) < length)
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
def apply_filter(window, weight, bias, channel, channels):
    sums = window[0] * read(at(weight, channel, 0), channel < channels)
    for tap in tl.static_range(1, len(window)):
        sums += window[tap] * read(at(weight, channel, tap), channel < channels)
    if bias is not None:
        sums += read(at(bias, channel), channel < channels)
    return sums


@eft.jit
def conv_forward(
    x, weight, bias, seq_idx, initial, y, channels, length,
    BEHIND: tl.constexpr, AHEAD: tl.constexpr, SILU: tl.constexpr,
    STEPS: tl.constexpr, BLOCK: tl.constexpr, CHANNEL_LAST: tl.constexpr,
):  # fmt: skip
    row, channel, step = locate(length, STEPS, BLOCK, CHANNEL_LAST)
    window = read_window(x, seq_idx, initial, row, channel, step, channels, length, BEHIND, AHEAD)
    sums = apply_filter(window, weight, bias, channel, channels)
    tl.store(at(y, row, channel, step), silu(sums) if SILU else sums, (step < length) & (channel < channels))


@eft.jit
def conv_filter_gradient(
    x, weight, bias, seq_idx, initial, dy, dsums, parts, channels, length,
    BEHIND: tl.constexpr, AHEAD: tl.constexpr, SILU: tl.constexpr,
    STEPS: tl.constexpr, BLOCK: tl.constexpr, CHANNEL_LAST: tl.constexpr,
):  # fmt: skip
    """Leaves this tile's part of each tap's gradient, then of the bias's, and takes dy through SiLU."""
    row, channel, step = locate(length, STEPS, BLOCK, CHANNEL_LAST)
    inside = (step < length) & (channel < channels)
    window = read_window(x, seq_idx, initial, row, channel, step, channels, length, BEHIND, AHEAD)
    gradient = read(at(dy, row, channel, step), inside)
    if SILU:
        gradient *= silu_slope(apply_filter(window, weight, bias, channel, channels))
        tl.store(at(dsums, row, channel, step), gradient, inside)
    for tap in tl.static_range(len(window) + 1):
        terms = gradient * window[tap] if tap < len(window) else gradient
        part = tl.sum(terms, 0 if CHANNEL_LAST else 1, keep_dims=True)
        tl.store(at(parts, tl.program_id(0), tap, channel), part, channel < channels)


@eft.jit
def conv_input_gradient(
    dsums, weight, seq_idx, dx, FIRST: tl.constexpr, count, channels, length,
    BEHIND: tl.constexpr, AHEAD: tl.constexpr,
    STEPS: tl.constexpr, BLOCK: tl.constexpr, CHANNEL_LAST: tl.constexpr,
):  # fmt: skip
    """The filter, mirrored, for `count` steps from FIRST. Negative steps are the initial states."""
    row, channel, index = locate(count, STEPS, BLOCK, CHANNEL_LAST)
    step = FIRST + index
    window = ()
    for shift in tl.static_range(BEHIND, -AHEAD - 1, -1):
        wanted = connected(seq_idx, row, step, length, shift) & (step + shift >= 0)
        window = window + (read(at(dsums, row, channel, step + shift), wanted & (channel < channels)),)
    sums = apply_filter(window, weight, None, channel, channels)
    tl.store(at(dx, row, channel, index), sums, (index < count) & (channel < channels))


@eft.jit
def conv_update(
    x, state, weight, bias, seen, indices, y, slots, channels, length,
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

    for step in range(length):
        window = ()
        for tap in tl.static_range(WIDTH):
            source = step + tap + 1 - WIDTH
            values = read(at(x, row, channel, source), live & (source >= 0))
            values += read(at(state, slot, channel, (origin + source) % RING), live & (source < 0))
            window = window + (values,)
        sums = tl.where(live, apply_filter(window, weight, bias, channel, channels), 0.0)
        tl.store(at(y, row, channel, step), silu(sums) if SILU else sums, channel < channels)

    column, channel = tl.arange(0, COLUMNS)[None, :], channel[:, None]
    source, inside = length - KEPT + column, live[:, None] & (column < KEPT)
    latest = read(at(x, row, channel, source), inside & (source >= 0))
    if seen is None:
        latest += read(at(state, slot, channel, KEPT + source), inside & (source < 0))
        tl.store(at(state, slot, channel, column), latest, inside)
    else:
        tl.store(at(state, slot, channel, (origin + source) % RING), latest, inside & (source >= 0))

"""Depthwise convolutions. A window reaches BEHIND steps back and AHEAD steps on.

A program reads the filter for a block of channels, and walks a span of steps a tile at a time. A tile's
element stands for a strip of consecutive steps, which is held as a tuple of tiles. So a thread reads each
input once, for all the windows of its strip. The record `conv`, from CONV in conv.c, has the sizes.
"""

from common import at, count_accepted, read, silu, silu_slope, stack, unstack

import eft
import eft.language as tl


@eft.jit
def locate(conv, length):
    """This program's row of the batch, its channels, where a tile's strips begin, and its span's ends."""
    blocks, spans = tl.cdiv(conv.channels, conv.BLOCK), tl.cdiv(length, conv.span)
    channel = tl.program_id(0) % blocks * conv.BLOCK + tl.arange(0, conv.BLOCK)
    strips = tl.arange(0, conv.STRIPS) * conv.STRIP
    if conv.CHANNEL_LAST:
        channel, strips = channel[None, :], strips[:, None]
    else:
        channel, strips = channel[:, None], strips[None, :]
    start = tl.program_id(0) // blocks % spans * conv.span
    return tl.program_id(0) // blocks // spans, channel, strips, start, start + min(conv.span, length - start)


@eft.jit
def is_inside(conv, channel, step, length):
    return (step >= 0) & (step < length) & (channel < conv.channels)


@eft.jit
def read_steps(conv, tensor, row, channel, step, FIRST: tl.constexpr, END: tl.constexpr):
    """A tile for each step from step + FIRST to before step + END, with zeros outside the tensor."""
    if conv.CHANNEL_LAST or conv.STRIP == 1:
        steps = [step + shift for shift in range(FIRST, END)]
        return [
            read(at(tensor, row, channel, each), is_inside(conv, channel, each, conv.length))
            for each in steps
        ]
    else:  # A strip is a vector in memory.
        tiles, channel = [], channel[:, :, None]
        for shift in tl.static_range(FIRST // conv.STRIP * conv.STRIP, END, conv.STRIP):
            steps = (step + shift)[:, :, None] + tl.arange(0, conv.STRIP)
            inside = is_inside(conv, channel, steps, conv.length)
            tiles = tiles + unstack(read(at(tensor, row, channel, steps), inside))
        return tiles[FIRST % conv.STRIP :][: END - FIRST]


@eft.jit
def write_strip(conv, tensor, row, channel, step, length, tiles):
    if conv.CHANNEL_LAST or conv.STRIP == 1:
        for shift in tl.static_range(conv.STRIP):
            inside = is_inside(conv, channel, step + shift, length)
            tl.store(at(tensor, row, channel, step + shift), tiles[shift], inside)
    else:
        channel, steps = channel[:, :, None], step[:, :, None] + tl.arange(0, conv.STRIP)
        tl.store(at(tensor, row, channel, steps), stack(tiles), is_inside(conv, channel, steps, length))


@eft.jit
def read_owners(conv, seq_idx, row, step, FIRST: tl.constexpr, END: tl.constexpr):
    """The sequences of the same steps. What precedes step 0 is of its sequence, and padding is of none."""
    if seq_idx is None:
        return [None] * (END - FIRST)
    else:
        steps = [tl.maximum(step + shift, 0) for shift in range(FIRST, END)]
        return [tl.load(at(seq_idx, row, each), each < conv.length, other=-1) for each in steps]


@eft.jit
def is_connected(owners, FROM: tl.constexpr, TO: tl.constexpr):
    """Whether no sequence ends between two of them."""
    is_unbroken = owners[FROM] >= 0
    for index in tl.static_range(min(FROM, TO), max(FROM, TO)):
        is_unbroken &= owners[index] == owners[index + 1]
    return is_unbroken


@eft.jit
def without_padding(tile, owner):
    return tile if owner is None else tl.where(owner >= 0, tile, 0.0)


@eft.jit
def cut_window(tiles, owners, CENTER: tl.constexpr, BEHIND: tl.constexpr, AHEAD: tl.constexpr):
    """Those of the tiles around one, with zeros for the steps of other sequences."""
    window = []
    for index in tl.static_range(CENTER - BEHIND, CENTER + AHEAD + 1):
        if owners[CENTER] is None:
            window = window + [tiles[index]]
        else:
            window = window + [tl.where(is_connected(owners, CENTER, index), tiles[index], 0.0)]
    return window


@eft.jit
def read_windows(conv, x, seq_idx, initial, row, channel, step, FIRST: tl.constexpr, END: tl.constexpr):
    """The window of inputs, and the sequence, of each step from step + FIRST to before step + END."""
    BEHIND: tl.constexpr = conv.BEHIND
    inputs = read_steps(conv, x, row, channel, step, FIRST - BEHIND, END + conv.AHEAD)
    if initial is not None:
        places = [step + shift for shift in range(FIRST, max(BEHIND, FIRST))]
        earlier = [
            read(at(initial, row, channel, each), is_inside(conv, channel, each, BEHIND)) for each in places
        ]
        inputs = [given + kept for given, kept in zip(inputs, earlier)] + inputs[len(earlier) :]
    owners = read_owners(conv, seq_idx, row, step, FIRST - BEHIND, END + conv.AHEAD)
    windows = [cut_window(inputs, owners, BEHIND + index, BEHIND, conv.AHEAD) for index in range(END - FIRST)]
    return windows, owners[BEHIND:][: END - FIRST]


@eft.jit
def resume_window(conv, window, seq_idx, initial, states, channel, step):
    """Fills the taps before a sequence's start from the one of the `initial` states that seq_idx picks."""
    BEHIND: tl.constexpr = conv.BEHIND
    owners = read_owners(conv, seq_idx, 0, step, -BEHIND, 1)
    own = owners[BEHIND]
    has_state = (own >= 0) & (own < states) & (channel < conv.channels)
    behind, reach = [], 0  # How many steps back the sequence goes, as far as has been looked.
    for back in tl.static_range(1, BEHIND + 1):
        is_own = is_connected(owners, BEHIND, BEHIND - back) & (step >= back)
        reach = tl.where(is_own, back, reach)
        kept = read(at(initial, own, channel, BEHIND + reach - back), ~is_own & has_state)
        behind = [window[BEHIND - back] + kept] + behind
    return behind + window[BEHIND:]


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
def conv_forward(conv, x, weight, bias, seq_idx, initial, states, y, SILU: tl.constexpr):
    row, channel, strips, start, end = locate(conv, conv.length)
    taps, offset = read_filter(weight, bias, channel, conv.channels, conv.BEHIND + 1 + conv.AHEAD)
    of_row = initial if states is None else None
    for first in tl.range(start, end, conv.STRIPS * conv.STRIP, num_stages=conv.STAGES or None):
        step, outputs = first + strips, []
        windows, owners = read_windows(conv, x, seq_idx, of_row, row, channel, step, 0, conv.STRIP)
        for shift in tl.static_range(conv.STRIP):
            window = windows[shift]
            if states is not None:
                window = resume_window(conv, window, seq_idx, initial, states, channel, step + shift)
            sums = without_padding(apply_filter(window, taps, offset), owners[shift])
            outputs = outputs + [silu(sums) if SILU else sums]
        write_strip(conv, y, row, channel, step, conv.length, outputs)


@eft.jit
def apply_mirrored(conv, dsums, owners, taps):
    """A strip of the inputs' gradients, from those of the sums that reach AHEAD back and BEHIND on."""
    AHEAD: tl.constexpr = conv.AHEAD
    windows = [cut_window(dsums, owners, AHEAD + shift, AHEAD, conv.BEHIND) for shift in range(conv.STRIP)]
    return [apply_filter(window, taps[::-1], None) for window in windows]


@eft.jit
def conv_backward(conv, x, weight, bias, seq_idx, initial, dy, dsums, dx, parts, SILU: tl.constexpr):
    """Leaves this span's part of each tap's gradient, then of the bias's.

    `dsums` takes the gradient before the activation. `dx` needs that for steps beyond the strip too, which
    are found a second time. Either may be None."""
    FIRST: tl.constexpr = 0 if dx is None else -conv.AHEAD
    END: tl.constexpr = conv.STRIP if dx is None else conv.STRIP + conv.BEHIND
    row, channel, strips, start, end = locate(conv, conv.length)
    taps, offset = read_filter(weight, bias, channel, conv.channels, conv.BEHIND + 1 + conv.AHEAD)
    totals = [tl.zeros((channel + strips).shape, tl.float32) for _ in range(len(taps) + 1)]
    for first in tl.range(start, end, conv.STRIPS * conv.STRIP, num_stages=conv.STAGES or None):
        step = first + strips
        windows, owners = read_windows(conv, x, seq_idx, initial, row, channel, step, FIRST, END)
        given, gradients = read_steps(conv, dy, row, channel, step, FIRST, END), []
        for index in tl.static_range(END - FIRST):
            gradient = without_padding(given[index], owners[index])
            if SILU:
                gradient *= silu_slope(apply_filter(windows[index], taps, offset))
            if 0 <= FIRST + index < conv.STRIP:
                totals = [total + gradient * values for total, values in zip(totals, windows[index] + [1.0])]
            gradients = gradients + [gradient]
        if dsums is not None:
            write_strip(conv, dsums, row, channel, step, conv.length, gradients[-FIRST:][: conv.STRIP])
        if dx is not None:
            dinputs = apply_mirrored(conv, gradients, owners, taps)
            write_strip(conv, dx, row, channel, step, conv.length, dinputs)
    span = tl.program_id(0) // tl.cdiv(conv.channels, conv.BLOCK)
    for tap in tl.static_range(len(totals)):
        part = tl.sum(totals[tap], 0 if conv.CHANNEL_LAST else 1, keep_dims=True)
        tl.store(at(parts, span, tap, channel), part, channel < conv.channels)


@eft.jit
def conv_input_gradient(conv, dsums, weight, seq_idx, dx, FIRST: tl.constexpr, count):
    """For `count` steps from FIRST. Negative steps are the initial states."""
    END: tl.constexpr = conv.STRIP + conv.BEHIND
    row, channel, strips, start, end = locate(conv, count)
    taps, _ = read_filter(weight, None, channel, conv.channels, conv.BEHIND + 1 + conv.AHEAD)
    for first in range(start, end, conv.STRIPS * conv.STRIP):
        step = FIRST + first + strips
        gradients = read_steps(conv, dsums, row, channel, step, -conv.AHEAD, END)
        owners = read_owners(conv, seq_idx, row, step, -conv.AHEAD, END)
        dinputs = apply_mirrored(conv, gradients, owners, taps)
        write_strip(conv, dx, row, channel, first + strips, count, dinputs)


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

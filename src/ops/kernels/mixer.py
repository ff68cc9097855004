"""One token through a Mamba2 layer. mixer.c describes the launches.

Before gdc_wait, a kernel reads only weights, states and slots. `projected` has z, x, B, C and dt in turn.
The record `c` is from CONVOLUTION in mixer.c.
"""

from common import at, read, silu, softplus
from conv import read_filter
from norm import inverse_rms
from projection import locate, multiply

import eft
import eft.language as tl


@eft.jit
def find_slot(slots, row, exists):
    """-1 for a row that is left out."""
    return tl.where(exists, row, -1) if slots is None else tl.load(at(slots, row), exists, other=-1)


@eft.jit
def open_window(c, channel, slot):
    """All that `convolve` needs but the new values."""
    taps, offset = read_filter(c.weight, c.bias, tl.maximum(channel, 0), c.CHANNELS, c.WIDTH)
    has_state = (channel >= 0) & (channel < c.CHANNELS) & (slot >= 0)
    places = [at(c.state, slot, channel, step) for step in range(c.KEPT)]
    return taps, offset, has_state, places, [read(place, has_state) for place in places]


@eft.jit
def convolve(c, window, values):
    """Shifts the values into the state, too."""
    taps, offset, has_state, places, earlier = window
    inputs = earlier + [values]
    sums = 0.0 if offset is None else offset
    for tap in tl.static_range(c.WIDTH):  # Spelt out, so that it rounds alike in any tile.
        sums = tl.fma(inputs[tap - c.WIDTH], taps[tap], sums)
    for step in tl.static_range(c.KEPT):
        tl.store(places[step], inputs[step + 1], has_state)
    return silu(sums)


@eft.jit
def project_inputs(p, bias, c, projected):
    output, row = locate(p)
    channel = output - c.FIRST
    window = open_window(c, channel, find_slot(c.slots, row, row < p.rows))
    values = multiply(p, bias)
    values = tl.where((channel >= 0) & (channel < c.CHANNELS), convolve(c, window, values), values)
    tl.store(at(projected, row, output), values, (output < p.OUTPUTS) & (row < p.rows))


@eft.jit
def convolve_in_place(c, projected, BLOCK: tl.constexpr):
    tl.extra.cuda.gdc_launch_dependents()
    row, channel = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    window = open_window(c, channel, find_slot(c.slots, row, True))
    tl.extra.cuda.gdc_wait()
    place, exists = at(projected, row, c.FIRST + channel), channel < c.CHANNELS
    tl.store(place, convolve(c, window, read(place, exists)), exists)


@eft.jit
def advance_states(
    projected, state, slots, dt_bias, A_log, D, norm_weight, normed, mixed, dt_min, dt_max,
    HEADS: tl.constexpr, P: tl.constexpr, GROUPS: tl.constexpr, N: tl.constexpr, NORM_FIRST: tl.constexpr,
    BLOCK: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    BLOCKS: tl.constexpr = (P + BLOCK - 1) // BLOCK
    tl.extra.cuda.gdc_launch_dependents()
    row, head = tl.program_id(1), tl.program_id(0) // BLOCKS
    channel = tl.program_id(0) % BLOCKS * BLOCK + tl.arange(0, BLOCK)[:, None]
    column, place, exists = tl.arange(0, COLUMNS)[None, :], head * P + channel, channel < P
    slot = find_slot(slots, row, True)
    has_state = exists & (column < N) & (slot >= 0)
    h = tl.load(at(state, slot, head, channel, column), has_state)
    offset, log_rate = read(at(dt_bias, head), True), read(at(A_log, head), True)
    skip = read(at(D, head, channel), exists) if len(D.strides) == 2 else read(at(D, head), True)
    weight = 1.0 if norm_weight is None else read(at(norm_weight, place), exists)

    tl.extra.cuda.gdc_wait()
    z, x = [read(at(projected, row, first + place), exists) for first in (0, HEADS * P)]
    keys = 2 * HEADS * P + head // (HEADS // GROUPS) * N + column
    B, C = [read(at(projected, row, first + keys), column < N) for first in (0, GROUPS * N)]
    step = softplus(read(at(projected, row, 2 * (HEADS * P + GROUPS * N) + head), True) + offset)
    step = tl.clamp(step, dt_min, dt_max, tl.PropagateNan.ALL)
    h = tl.fma(step * x, B, h.to(tl.float32) * tl.exp(-step * tl.exp(log_rate)))
    tl.store(at(state, slot, head, channel, column), h, has_state)

    y = tl.sum(h * C, 1, keep_dims=True) + skip * x
    gated = y * silu(z)
    if normed is not None:
        tl.store(at(normed, row, place), y if NORM_FIRST else gated, exists)
    if mixed is not None:
        tl.store(at(mixed, row, place), gated * weight, exists)


@eft.jit
def normalize_residual(values, residual, weight, eps, y, row, column, WIDTH: tl.constexpr):
    """Stores the values, and their norm."""
    values = values.to(residual.data.dtype.element_ty)
    tl.store(at(residual, row, column), values, column < WIDTH)
    coarse, fine = inverse_rms(values.to(tl.float32), WIDTH, eps)
    tl.store(at(y, row, column), values.to(tl.float32) * coarse * fine * weight, column < WIDTH)


@eft.jit
def combine_parts(
    parts, bias, normed, group_eps, residual, norm_weight, eps, y,
    GROUPS: tl.constexpr, CUTS: tl.constexpr, SPAN: tl.constexpr, WIDTH: tl.constexpr,
    SPAN_COLUMNS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    tl.extra.cuda.gdc_launch_dependents()
    row, column = tl.program_id(0), tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((1, COLUMNS), tl.float32) if bias is None else read(at(bias, column), column < WIDTH)
    weight = None if norm_weight is None else read(at(norm_weight, column), column < WIDTH)

    tl.extra.cuda.gdc_wait()
    if residual is not None:
        total += read(at(residual, row, column), column < WIDTH)
    for group in range(GROUPS):
        part = sum([read(at(parts, group * CUTS + cut, row, column), column < WIDTH) for cut in range(CUTS)])
        if normed is not None:
            place = tl.arange(0, SPAN_COLUMNS)[None, :]
            coarse, fine = inverse_rms(read(at(normed, group, row, place), place < SPAN), SPAN, group_eps)
            part = part * coarse * fine
        total += part
    if residual is None:
        tl.store(at(y, row, column), total, column < WIDTH)
    else:
        normalize_residual(total, residual, weight, eps, y, row, column, WIDTH)

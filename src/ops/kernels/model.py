"""What a language model needs besides its layers' steps: the embedding, and the layers' way through prompts.

Prompts are (rows, length). Row r has lengths[r] tokens, and after them padding, whose token is -1.
"""

from common import at, read, silu, softplus
from conv import apply_filter, read_filter
from mixer import normalize_residual

import eft
import eft.language as tl


@eft.jit
def embed(tokens, embedding, norm_weight, eps, residual, y, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, COLUMNS)[None, :]
    token = tl.load(at(tokens, row))
    values = read(at(embedding, token, column), (token >= 0) & (column < WIDTH))
    weight = read(at(norm_weight, column), column < WIDTH)
    normalize_residual(values, residual, weight, eps, y, row, column, WIDTH)


@eft.jit
def move_rows(source, source_rows, target, target_rows, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """A row of -1 gives zeros, and takes nothing."""
    index, column = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    origin, goal = [
        index if rows is None else tl.load(at(rows, index)) for rows in (source_rows, target_rows)
    ]
    values = tl.load(at(source, origin, column), (origin >= 0) & (column < WIDTH))
    tl.store(at(target, goal, column), values, (goal >= 0) & (column < WIDTH))


@eft.jit
def read_input(x, conv_state, row, slot, step, channel, mask, KEPT: tl.constexpr):
    """The convolution's input at a step, which is negative for one that the state holds."""
    fresh = tl.load(at(x, row, step, channel), mask & (step >= 0))
    return tl.where(step >= 0, fresh, tl.load(at(conv_state, slot, channel, KEPT + step), mask & (step < 0)))


@eft.jit
def convolve_prompts(
    x, weight, bias, conv_state, slots, lengths, y, length,
    CHANNELS: tl.constexpr, WIDTH: tl.constexpr, STEPS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row, first = tl.program_id(2), tl.program_id(1) * STEPS
    step, channel = (
        first + tl.arange(0, STEPS)[:, None],
        tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :],
    )
    slot, is_token = tl.load(at(slots, row)), (step < tl.load(at(lengths, row))) & (channel < CHANNELS)
    taps, offset = read_filter(weight, bias, channel, CHANNELS, WIDTH)
    steps = [step + tap + 1 - WIDTH for tap in range(WIDTH)]
    if first < WIDTH - 1:
        window = [read_input(x, conv_state, row, slot, each, channel, is_token, WIDTH - 1) for each in steps]
    else:
        window = [tl.load(at(x, row, each, channel), is_token) for each in steps]
    sums = apply_filter([each.to(tl.float32) for each in window], taps, offset)
    tl.store(
        at(y, row, step, channel), tl.where(is_token, silu(sums), 0), (step < length) & (channel < CHANNELS)
    )


@eft.jit
def keep_latest(
    x, conv_state, slots, lengths, CHANNELS: tl.constexpr, KEPT: tl.constexpr, BLOCK: tl.constexpr
):
    row, channel = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    slot, first = tl.load(at(slots, row)), tl.load(at(lengths, row)) - KEPT
    for step in tl.static_range(KEPT):
        values = read_input(x, conv_state, row, slot, first + step, channel, channel < CHANNELS, KEPT)
        tl.store(at(conv_state, slot, channel, step), values, channel < CHANNELS)


@eft.jit
def find_steps(
    dt, dt_bias, A_log, lengths, steps, A, length, dt_min, dt_max,
    HEADS: tl.constexpr, STEPS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Padding gets a step of 0, which leaves the state as it is."""
    row, token = tl.program_id(2), tl.program_id(1) * STEPS + tl.arange(0, STEPS)[:, None]
    head = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    is_token = (token < tl.load(at(lengths, row))) & (head < HEADS)
    step = softplus(read(at(dt, row, token, head), is_token) + read(at(dt_bias, head), head < HEADS))
    step = tl.where(is_token, tl.clamp(step, dt_min, dt_max, tl.PropagateNan.ALL), 0)
    tl.store(at(steps, row, token, head), step, (token < length) & (head < HEADS))
    if (row == 0) & (tl.program_id(1) == 0):
        tl.store(at(A, head), -tl.exp(read(at(A_log, head), head < HEADS)), head < HEADS)

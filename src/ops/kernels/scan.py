"""What the kernels of Mamba2's scans share. docs/scans.md has the formulas; scan*.c plan the launches.

A caller's tensor has the axes (batch, time, head or group, channel), or the first three. A unit is WIDTH
channels of one head. Every kernel works in one direction of time, on at most COLUMNS of the state's columns;
the arguments called `earlier` add up directions and columns. The record `scan`, from SCAN in scan.h, has the
sizes and tiles of such a pass. Workspaces are dense, and padded to whole tiles:

    steps   (batch, chunk, head, 3 or 4, CHUNK)  dt; the level, log2 of the decay since the chunk began; the
                                                 gain, dt decayed to the chunk's end; and for products in
                                                 fp32, the residue that rounding took from the level
    scores  (batch, chunk, group, CHUNK, CHUNK)  B[s] . C[t], once for each direction in which t does not come
                                                 before s; in bf16 or fp32
    opens   (batch, chunk, CHUNK)                0, or how a run begins here: CUT, FRESH, or from RESUMED on,
                                                 with that one of `starts`; None if each row is one run
    starts  (sequence, unit, WIDTH, COLUMNS)     None unless each packed sequence has an initial state
    states  (..., batch, unit, WIDTH, COLUMNS)

A trail has a state for each chunk and unit: the one that enters it, or the gradient of the one that leaves.
Its record, from TRAIL in scan.h, has the `data`, the strides `by_row` and `by_chunk`, and the `first` chunk.
In fp16 each state also has one of `scales`, which are dense. A forward pass may have more columns than the
trail's COLUMNS, and puts each further block of them `by_block` on.

A row is padded to whole chunks, with steps of 0. If REVERSED, chunks and `opens` count from the end of that,
but a tile still has its tokens in the order of memory. So both directions have the same tiles, and a kernel
that is given the other's record, as `mirror`, does the work within a chunk for both at once.

A run is a stretch of one sequence. Runs that share a chunk take it in turn, each loading only its own tokens,
since a mask on a product would let a NaN through.
"""

from common import at, read

import eft
import eft.language as tl

SEARCH = tl.constexpr(512)  # Tokens looked at at once for the end of a run.
CUT = tl.constexpr(-1)  # The state goes on.
FRESH = tl.constexpr(1)
RESUMED = tl.constexpr(2)


# Time.


@eft.jit
def turned(scan, token):
    """From a token's place in a tile to its turn in the chunk, or back."""
    return scan.CHUNK - 1 - token if scan.REVERSED else token


@eft.jit
def turns(scan):
    return turned(scan, tl.arange(0, scan.CHUNK))


@eft.jit
def first_token(scan, chunk):
    """Where a chunk's tile begins in a caller's tensor."""
    return (scan.chunks - 1 - chunk if scan.REVERSED else chunk) * scan.CHUNK


@eft.jit
def is_in_row(scan, chunk):
    return tl.arange(0, scan.CHUNK) < scan.length - first_token(scan, chunk)


@eft.jit
def bound_segment(scan, segment, chunks_each):
    """Its first turn and its end. Both directions cut a row at the same places."""
    first = segment * chunks_each
    if scan.REVERSED:
        first -= tl.cdiv(scan.chunks, chunks_each) * chunks_each - scan.chunks
    return tl.maximum(first, 0) * scan.CHUNK, tl.minimum(first + chunks_each, scan.chunks) * scan.CHUNK


# Addresses.


@eft.jit
def wide(index):
    return tl.cast(index, tl.int64)


@eft.jit
def place_of(scan, batch, chunk):
    return wide(batch) * scan.chunks + chunk


@eft.jit
def is_inside(index, SIZE: tl.constexpr):
    """Whether each of an aligned block of indices is below SIZE."""
    return tl.full(index.shape, True, tl.int1) if SIZE > 0 and SIZE % index.shape[0] == 0 else index < SIZE


@eft.jit
def is_in_tile(is_live, channels, SIZE: tl.constexpr):
    return is_live[:, None] & is_inside(channels, SIZE)[None, :]


@eft.jit
def tile_at(scan, tensor, batch, chunk, head, channels, HEADS: tl.constexpr = None):
    """(CHUNK, channels) of one head or group, or (HEADS, CHUNK, channels) from that one on."""
    by_row, by_token, by_head, by_channel = tensor.strides
    offsets = tl.arange(0, scan.CHUNK)[:, None] * by_token + channels[None, :] * by_channel
    if HEADS is not None:
        offsets = tl.arange(0, HEADS)[:, None, None] * by_head + offsets[None]
    return tensor.data + (batch * by_row + first_token(scan, chunk) * by_token + head * by_head) + offsets


@eft.jit
def load_tile(
    scan, tensor, batch, chunk, head, channel, is_live, SIZE: tl.constexpr, BLOCK: tl.constexpr,
    HEADS: tl.constexpr = None,
):  # fmt: skip
    """The same, BLOCK channels from `channel` on. With WINDOWS, every token of the row is live."""
    channels = channel + tl.arange(0, BLOCK)
    pointers = tile_at(scan, tensor, batch, chunk, head, channels, HEADS)
    if scan.WINDOWS:
        by_row, by_token, by_head, by_channel = tensor.strides
        window = tl.make_block_ptr(
            tensor.data,
            shape=(scan.batch, scan.heads, scan.length, SIZE),
            strides=(by_row, by_head, by_token, by_channel),
            offsets=(batch, head, first_token(scan, chunk), channel),
            block_shape=(1, HEADS or 1, scan.CHUNK, BLOCK),
            order=(3, 2, 1, 0),
        )
        return tl.load(window, boundary_check=(0, 1, 2, 3), padding_option="zero").reshape(pointers.shape)
    else:
        return tl.load(pointers, is_in_tile(is_live, channels, SIZE))


@eft.jit
def load_values(scan, tensor, batch, chunk, unit, is_live, UNITS: tl.constexpr = None):
    """Several UNITS must be whole heads."""
    head, channel = locate_unit(scan, unit)
    return load_tile(scan, tensor, batch, chunk, head, channel, is_live, scan.P, scan.WIDTH, UNITS)


@eft.jit
def load_keys(scan, tensor, batch, chunk, unit, column, is_live, BLOCK: tl.constexpr):
    group = unit // (scan.units // scan.groups)
    return load_tile(scan, tensor, batch, chunk, group, column, is_live, scan.N, BLOCK).to(scan.DOT)


@eft.jit
def load_skip(D, heads, channels, has_channel):
    return read(at(D, heads, channels), has_channel) if len(D.strides) == 2 else read(at(D, heads), True)


@eft.jit
def locate_unit(scan, unit):
    """Its head and its first channel."""
    return unit // scan.PER_HEAD, unit % scan.PER_HEAD * scan.WIDTH


@eft.jit
def dense_at(pointer, index, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    offsets = tl.arange(0, HEIGHT)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    return pointer + wide(index) * (HEIGHT * WIDTH) + offsets


@eft.jit
def trail_order(scan, COLUMNS: tl.constexpr):
    """A trail swaps columns so that those which a thread holds of a product lie together in memory."""
    columns = tl.arange(0, COLUMNS)
    if COLUMNS >= 32 and scan.DOT != tl.float32:
        columns = columns.reshape(COLUMNS // 32, 4, 4, 2).permute(0, 2, 1, 3).reshape(COLUMNS)
    return columns


@eft.jit
def locate_in_trail(scan, trail, batch, chunk, unit):
    """The offset of a state."""
    by_unit = scan.WIDTH * trail.COLUMNS
    return wide(batch) * trail.by_row + wide(chunk - trail.first) * trail.by_chunk + wide(unit) * by_unit


@eft.jit
def scale_at(scan, trail, offset):
    return trail.scales + offset // (scan.WIDTH * trail.COLUMNS)


# Runs.


@eft.jit
def opens_at(scan, batch):
    return scan.opens + place_of(scan, batch, 0) * scan.CHUNK


@eft.jit
def is_opened(scan, batch, token):
    return False if scan.opens is None else tl.load(opens_at(scan, batch) + token) >= FRESH


@eft.jit
def enter_run(scan, state, batch, token, unit):
    """The state of one or more units, as the run from this token takes it over."""
    state = tl.where(is_opened(scan, batch, token), 0, state)
    if scan.starts is not None:
        sequence = tl.load(opens_at(scan, batch) + token) - RESUMED
        start = scan.starts + (wide(sequence) * scan.units + unit) * (scan.WIDTH * scan.COLUMNS)
        state += tl.load(dense_at(start, 0, *state.shape), sequence >= 0)
    return state


@eft.jit
def end_of_run(scan, batch, start, stop):
    if scan.opens is not None:
        first = start + 1
        while first < stop:
            tokens = first + tl.arange(0, SEARCH)
            stop = tl.min(tl.where(tl.load(opens_at(scan, batch) + tokens, tokens < stop) != 0, tokens, stop))
            first += SEARCH
    return stop


@eft.jit
def start_of_run(scan, batch, start, stop):
    if scan.opens is not None:
        last = stop - 1
        while last > start:
            tokens = last - tl.arange(0, SEARCH)
            is_open = tl.load(opens_at(scan, batch) + tokens, tokens > start) != 0
            start = tl.max(tl.where(is_open, tokens, start))
            last -= SEARCH
    return start


@eft.jit
def is_in_run(scan, chunk, start, end):
    if scan.opens is None:
        return is_in_row(scan, chunk)
    else:
        turn = chunk * scan.CHUNK + turns(scan)
        return is_in_row(scan, chunk) & (turn >= start) & (turn < end)


@eft.jit
def mirror_run(scan, chunk, start, end):
    """The chunk, and the ends of a run, as the other direction counts them."""
    duration = scan.chunks * scan.CHUNK
    return scan.chunks - 1 - chunk, duration - end, duration - start


# Steps.


@eft.jit
def steps_at(scan, batch, chunk, heads):
    SIZE: tl.constexpr = (4 if scan.DOT == tl.float32 else 3) * scan.CHUNK
    stride = scan.heads * SIZE
    return scan.steps + place_of(scan, batch, 0) * stride + heads * SIZE + wide(chunk) * stride


@eft.jit
def vanish(level):
    """A decay this strong counts for nothing, and would lead to subnormals, which are slow on a CPU."""
    return tl.where(level < -64, -float("inf"), level)


@eft.jit
def load_steps(scan, batch, chunk, heads, is_live, end):
    """Gives dt and the gain, as (heads, CHUNK). Then, as log2, the decay of a run within the chunk: from its
    start to each token, from each token to its end, from each token to each, and in all."""
    CHUNK: tl.constexpr = scan.CHUNK
    steps, mask, last = steps_at(scan, batch, chunk, heads), None, CHUNK - 1
    if scan.opens is not None:  # Otherwise the steps that pad a chunk are 0, and do no harm.
        mask, last = is_live[None, :], tl.minimum(end - chunk * CHUNK, CHUNK) - 1
    pointers, ends = steps[:, None] + tl.arange(0, CHUNK)[None, :], steps + turned(scan, last)
    dt, since, gain = [tl.load(pointers + row * CHUNK, mask) for row in range(3)]
    total = tl.load(ends + CHUNK)
    until, between = total[:, None] - since, since[:, None, :] - since[:, :, None]
    if scan.DOT == tl.float32:  # Under strong decay, the rounding of levels would show in their differences.
        residue = tl.load(pointers + 3 * CHUNK, mask)
        until += tl.load(ends + 3 * CHUNK)[:, None] - residue
        between += residue[:, None, :] - residue[:, :, None]
        since, until, between, total = [vanish(level) for level in (since, until, between, total)]
    return dt, gain, since, until, between, total


@eft.jit
def decay_between(between):
    """Where a score is zero for causality, the limit keeps its factor finite. A mask would cost more."""
    return tl.exp2(tl.minimum(between, 127))


@eft.jit
def is_onward(scan):
    """For a square of tokens [s, t], whether t comes after s."""
    return turns(scan)[:, None] < turns(scan)[None, :]


@eft.jit
def count_directions(scan, square, IS_MIRRORED: tl.constexpr):
    """Takes each element [s, t] once for each direction in which t does not come before s."""
    is_own = turns(scan)[:, None] == turns(scan)[None, :]
    if IS_MIRRORED:
        return tl.where(is_own, 2 * square, square)
    else:
        return tl.where(is_own | is_onward(scan), square, 0)

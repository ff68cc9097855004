"""What the kernels of Mamba2's scans share. docs/scans.md derives the formulas, and scan*.c plan the launches.

A caller's tensor has the axes (batch, time, head or group, channel), or the first three. Every
kernel works in one direction of time, on at most COLUMNS of the state's columns. The host reverses time with
negative strides, and adds up directions and columns through the arguments called `earlier`.

A unit is WIDTH channels of one head. Workspaces are dense, and padded to whole tiles:

    steps   (batch, chunk, head, 2 or 3, CHUNK)   dt; its level, log2 of the decay since the chunk began; and
            for products in fp32, the residue that rounding took from the level
    scores  (batch, chunk, group, CHUNK, CHUNK)   B[s] . C[t] for s <= t, else 0
    opens   (batch, chunk, CHUNK)   whether a packed sequence begins at this token; None if nothing is packed
    states  (..., batch, unit, WIDTH, COLUMNS)

A run is a stretch of one sequence. Runs that share a chunk take it in turn, each loading only its own tokens,
since a mask on a product would let a NaN through.
"""

import eft
import eft.language as tl

SEARCH = tl.constexpr(512)  # Tokens looked at at once for the end of a run.


# Addresses.


@eft.jit
def wide(index):
    return tl.cast(index, tl.int64)


@eft.jit
def is_inside(index, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    return tl.full(index.shape, True, tl.int1) if SIZE > 0 and SIZE % BLOCK == 0 else index < SIZE


@eft.jit
def is_in_tile(is_live, channels, SIZE: tl.constexpr):
    return is_live[:, None] & is_inside(channels, SIZE, channels.shape[0])[None, :]


@eft.jit
def tile_at(tensor, batch, chunk, head, channels, CHUNK: tl.constexpr):
    """(CHUNK, channels) of one head or group."""
    by_row, by_token, by_head, by_channel = tensor.strides
    first = tensor.data + (batch * by_row + chunk * (CHUNK * by_token) + head * by_head)
    return first + (tl.arange(0, CHUNK)[:, None] * by_token + channels[None, :] * by_channel)


@eft.jit
def tiles_at(tensor, batch, chunk, heads, channels, CHUNK: tl.constexpr):
    """(units, CHUNK, WIDTH), given each unit's head and channels."""
    by_row, by_token, by_head, by_channel = tensor.strides
    first = tensor.data + (batch * by_row + chunk * (CHUNK * by_token))
    within = heads[:, None] * by_head + channels * by_channel
    return first + (tl.arange(0, CHUNK)[None, :, None] * by_token + within[:, None, :])


@eft.jit
def dense_at(pointer, index, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    offsets = tl.arange(0, HEIGHT)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    return pointer + wide(index) * (HEIGHT * WIDTH) + offsets


@eft.jit
def steps_at(steps, index, CHUNK: tl.constexpr, DOT: tl.constexpr):
    return steps + index * ((3 if DOT == tl.float32 else 2) * CHUNK)


@eft.jit
def channels_of(units, P: tl.constexpr, WIDTH: tl.constexpr):
    """The head of each unit, and its channels."""
    PER_HEAD: tl.constexpr = eft.cdiv(P, WIDTH)
    return units // PER_HEAD, (units % PER_HEAD * WIDTH)[:, None] + tl.arange(0, WIDTH)[None, :]


# Runs.


@eft.jit
def is_opened(opens, row, token):
    return False if opens is None else tl.load(opens + row + token) != 0


@eft.jit
def end_of_run(opens, row, start, stop):
    if opens is not None:
        first = start + 1
        while first < stop:
            tokens = first + tl.arange(0, SEARCH)
            stop = tl.min(tl.where(tl.load(opens + row + tokens, tokens < stop) != 0, tokens, stop))
            first += SEARCH
    return stop


@eft.jit
def start_of_run(opens, row, start, stop):
    if opens is not None:
        last = stop - 1
        while last > start:
            tokens = last - tl.arange(0, SEARCH)
            start = tl.max(tl.where(tl.load(opens + row + tokens, tokens > start) != 0, tokens, start))
            last -= SEARCH
    return start


@eft.jit
def is_in_run(opens, chunk, start, end, CHUNK: tl.constexpr):
    tokens = tl.arange(0, CHUNK)
    is_early = tokens < end - chunk * CHUNK
    return is_early if opens is None else is_early & (tokens >= start - chunk * CHUNK)


@eft.jit
def last_of_run(opens, chunk, end, CHUNK: tl.constexpr):
    """Its last token within the chunk, or None if nothing is packed, and steps are padded with zeros."""
    return None if opens is None else tl.minimum(end - chunk * CHUNK, CHUNK) - 1


@eft.jit
def vanish(level):
    """A decay this strong counts for nothing, and would lead to subnormals, which are slow on a CPU."""
    return tl.where(level < -64, -float("inf"), level)


@eft.jit
def load_steps(steps, is_live, last, DOT: tl.constexpr):
    """Given steps_at of some heads, gives dt and, as log2, the decay of a run within the chunk: from its start
    to each token, from each token to its end, from each token to each, and in all. `last` is its last token.

    Levels can be large, so that rounding spoils their differences. In fp32 their residues make up for that."""
    CHUNK: tl.constexpr = is_live.shape[0]
    pointers, mask = steps[:, None] + tl.arange(0, CHUNK)[None, :], None if last is None else is_live[None, :]
    end = steps + (CHUNK - 1 if last is None else last)
    dt, since, total = tl.load(pointers, mask), tl.load(pointers + CHUNK, mask), tl.load(end + CHUNK)
    until, between = total[:, None] - since, since[:, None, :] - since[:, :, None]
    if DOT == tl.float32:
        residue = tl.load(pointers + 2 * CHUNK, mask)
        until += tl.load(end + 2 * CHUNK)[:, None] - residue
        between += residue[:, None, :] - residue[:, :, None]
        since, until, between, total = [vanish(level) for level in (since, until, between, total)]
    return dt, since, until, between, total


@eft.jit
def add_unless_opened(earlier, was_opened, later, is_opened):
    return tl.where(is_opened, later, earlier + later), was_opened | is_opened


@eft.jit
def sum_within_runs(terms, restarts, REVERSE: tl.constexpr):
    """The running sum of (heads, CHUNK), afresh at each token that `restarts`."""
    if restarts is None:
        return tl.cumsum(terms, 1, reverse=REVERSE)
    else:
        flags = tl.broadcast_to(restarts[None, :], terms.shape)
        return tl.associative_scan((terms, flags), 1, add_unless_opened, reverse=REVERSE)[0]

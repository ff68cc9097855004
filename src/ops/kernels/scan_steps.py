"""The scans' first and last launches: from dt to the workspaces, and from those to the small gradients."""

from common import at, read, softplus
from scan import dense_at, is_in_tile, steps_at, sum_within_runs, tile_at, wide

import eft
import eft.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
LEAST_RATE = tl.constexpr(
    -160.0
)  # A token that leaves nothing. Any lower would only cost levels their digits.


@eft.jit
def mark_opens(opens, seq_idx, cu_seqlens, sequences, length, is_reversed, CHUNK: tl.constexpr):
    chunk, batch = tl.program_id(0), tl.program_id(1)
    tokens = chunk * CHUNK + tl.arange(0, CHUNK)
    is_inner = (tokens > 0) & (tokens < length)
    later = tl.where(is_reversed != 0, length - tokens, tokens)  # Of the two neighbours, in true time.
    is_open = tl.zeros((CHUNK,), tl.int1)
    if seq_idx is not None:
        ids = at(seq_idx, batch, later)
        is_open = tl.load(ids, is_inner) != tl.load(ids - seq_idx.strides[1], is_inner)
    if cu_seqlens is not None:
        for first in range(0, sequences, CHUNK):
            index = first + tl.arange(0, CHUNK)
            starts = tl.load(at(cu_seqlens, index), index < sequences)
            is_open |= tl.max((later[:, None] == starts[None, :]).to(tl.int32), 1) != 0
    tl.store(opens + wide(batch) * tl.num_programs(0) * CHUNK + tokens, is_open & is_inner)


@eft.jit
def tokens_at(dt, batch, chunk, heads, CHUNK: tl.constexpr):
    return at(dt, batch, chunk * CHUNK + tl.arange(0, CHUNK)[None, :], heads[:, None])


@eft.jit
def load_per_head(tensor, heads, head_count):
    return read(at(tensor, heads), heads < head_count)[:, None]


@eft.jit
def activate(raw, rule):
    """The step that a biased dt stands for, and its derivative."""
    is_soft, low, high = rule
    step, slope = tl.where(is_soft != 0, softplus(raw), raw), tl.where(is_soft != 0, tl.sigmoid(raw), 1)
    limited = tl.where(step < low, low, tl.where(step > high, high, step))
    return limited, tl.where((step < low) | (step > high), 0, slope)


@eft.jit
def load_dt(dt, dt_bias, rule, batch, chunk, heads, head_count, length, CHUNK: tl.constexpr):
    mask = (heads < head_count)[:, None] & (tl.arange(0, CHUNK) < length - chunk * CHUNK)[None, :]
    raw = read(tokens_at(dt, batch, chunk, heads, CHUNK), mask)
    if dt_bias is not None:
        raw += load_per_head(dt_bias, heads, head_count)
    step, slope = activate(raw, rule)
    return tl.where(mask, step, 0), slope, mask


@eft.jit
def prepare(
    dt, A, dt_bias, rule, B, C, opens, steps, scores, length, head_count, groups,
    N: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr, PRECISION: tl.constexpr, HEADS: tl.constexpr,
):  # fmt: skip
    """Fills `scores`, with a program for each group, and `steps`, with the programs after those."""
    DOT: tl.constexpr = scores.dtype.element_ty
    chunk, batch, part = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    place, tokens = wide(batch) * tl.num_programs(0) + chunk, tl.arange(0, CHUNK)
    if part < groups:
        columns = tl.arange(0, COLUMNS)
        is_there = is_in_tile(tokens < length - chunk * CHUNK, columns, N)
        b = tl.load(tile_at(B, batch, chunk, part, columns, CHUNK), is_there).to(DOT)
        c = tl.load(tile_at(C, batch, chunk, part, columns, CHUNK), is_there).to(DOT)
        score = tl.where(tokens[:, None] <= tokens[None, :], tl.dot(b, c.T, None, PRECISION), 0)
        tl.store(dense_at(scores, place * groups + part, CHUNK, CHUNK), score)
    else:
        heads = (part - groups) * HEADS + tl.arange(0, HEADS)
        step, _, _ = load_dt(dt, dt_bias, rule, batch, chunk, heads, head_count, length, CHUNK)
        restarts = None if opens is None else tl.load(opens + place * CHUNK + tokens) != 0
        rates = step * (load_per_head(A, heads, head_count) * LOG2_E)
        rates = tl.where(rates < LEAST_RATE, LEAST_RATE, rates)
        pointers = steps_at(steps, place * head_count + heads[:, None], CHUNK, DOT) + tokens[None, :]
        is_head = (heads < head_count)[:, None]
        tl.store(pointers, step, is_head)
        if DOT == tl.float32:
            whole = tl.floor(rates + 0.5)  # These add up exactly.
            coarse, fine = (
                sum_within_runs(whole, restarts, False),
                sum_within_runs(rates - whole, restarts, False),
            )
            tl.store(pointers + CHUNK, coarse + fine, is_head)
            tl.store(pointers + 2 * CHUNK, coarse - (coarse + fine) + fine, is_head)
        else:
            tl.store(pointers + CHUNK, sum_within_runs(rates, restarts, False), is_head)


@eft.jit
def store_or_add(pointers, value, mask, adds):
    tl.store(pointers, value + read(pointers, mask & (adds != 0)), mask)


@eft.jit
def finish_slab(
    dt, A, dt_bias, rule, ddt, dB, dC, opens, flows, key_sums, head_sums, adds, shares, slab, sizes,
    PER_HEAD: tl.constexpr, N: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr, HEADS: tl.constexpr,
    ROWS: tl.constexpr,
):  # fmt: skip
    """Sums what chunk_gradients left: into dB and dC, a few rows to a program, and then into ddt."""
    length, head_count, groups = sizes
    chunk, batch, part = slab[0] + tl.program_id(0), tl.program_id(1), tl.program_id(2)
    whole_place = wide(batch) * tl.cdiv(length, CHUNK) + chunk
    place = wide(batch) * slab[1] + tl.program_id(0)
    PARTS: tl.constexpr = CHUNK // ROWS
    if part < groups * PARTS:
        group, columns, piece = part // PARTS, tl.arange(0, COLUMNS), chunk * PARTS + part % PARTS
        is_there = is_in_tile(tl.arange(0, ROWS) < length - piece * ROWS, columns, N)
        db, dc = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
        for share in range(shares):
            index = ((place * groups + group) * shares + share) * (2 * PARTS) + part % PARTS
            db += tl.load(dense_at(key_sums, index, ROWS, COLUMNS), is_there)
            dc += tl.load(dense_at(key_sums, index + PARTS, ROWS, COLUMNS), is_there)
        store_or_add(tile_at(dB, batch, piece, group, columns, ROWS), db, is_there, adds[0])
        store_or_add(tile_at(dC, batch, piece, group, columns, ROWS), dc, is_there, adds[0])
    else:
        heads, tokens = (part - groups * PARTS) * HEADS + tl.arange(0, HEADS), tl.arange(0, CHUNK)
        step, slope, mask = load_dt(dt, dt_bias, rule, batch, chunk, heads, head_count, length, CHUNK)
        restarts, closes, follows = None, None, mask & (tokens > 0)[None, :]
        if opens is not None:
            marks = opens + whole_place * CHUNK + tokens
            restarts, closes = tl.load(marks) != 0, tl.load(marks + 1, tokens < CHUNK - 1) != 0
            follows &= ~restarts[None, :]
        left, arrived, direct = [tl.zeros((HEADS, CHUNK), tl.float32) for _ in range(3)]
        for block in range(PER_HEAD):
            own = flows + (place * head_count * PER_HEAD + block) * (4 * CHUNK)
            own += heads[:, None] * (PER_HEAD * 4 * CHUNK) + tokens[None, :]
            left += tl.load(own - 1, follows)
            arrived += tl.load(own + CHUNK, mask) + tl.load(own + 3 * CHUNK, mask)
            direct += tl.load(own + 2 * CHUNK, mask)
        crossing = sum_within_runs(left, restarts, False) + sum_within_runs(arrived, closes, True)
        rate = load_per_head(A, heads, head_count)
        crossing = tl.where(step * (rate * LOG2_E) < LEAST_RATE, 0, crossing)  # There it is only rounding.
        draw = tl.where(mask, (crossing * rate + direct) * slope, 0)
        store_or_add(tokens_at(ddt, batch, chunk, heads, CHUNK), draw, mask, adds[1])
        sums = head_sums + whole_place * head_count * 2 + heads * 2
        store_or_add(sums, tl.sum(tl.where(mask, crossing * step, 0), 1), heads < head_count, adds[1])
        store_or_add(sums + 1, tl.sum(draw, 1), heads < head_count, adds[1])


@eft.jit
def sum_rows(pointer, rows, stride, WIDTH: tl.constexpr):
    BLOCK: tl.constexpr = 4096 // max(WIDTH, 16)
    total = tl.zeros((BLOCK, WIDTH), tl.float32)
    for first in range(0, rows, BLOCK):
        index = first + tl.arange(0, BLOCK)[:, None]
        total += tl.load(pointer + wide(index) * stride + tl.arange(0, WIDTH)[None, :], index < rows)
    return tl.sum(total, 0)


@eft.jit
def finish_heads(
    dA, ddt_bias, dD, head_sums, skip_sums, rows, P: tl.constexpr, PER_HEAD: tl.constexpr, SKIPS: tl.constexpr,
):  # fmt: skip
    """Sums the gradients of one head's parameters over every chunk."""
    head, head_count = tl.program_id(0), tl.num_programs(0)
    rate, bias = sum_rows(head_sums + head * 2, rows, head_count * 2, 2).split()
    tl.store(at(dA, head), rate)
    if ddt_bias is not None:
        tl.store(at(ddt_bias, head), bias)
    if dD is not None:
        total = 0.0
        for block in range(PER_HEAD):
            own = skip_sums + (head * PER_HEAD + block) * SKIPS
            dskip = sum_rows(own, rows, head_count * PER_HEAD * SKIPS, SKIPS)
            total += tl.sum(dskip)
            if len(dD.strides) == 2:
                channels = block * SKIPS + tl.arange(0, SKIPS)
                tl.store(at(dD, head, channels), dskip, channels < P)
        if len(dD.strides) == 1:
            tl.store(at(dD, head), total)

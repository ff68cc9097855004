"""A decoding step of either Mamba.

h[t] = exp(dt[t] A) h[t - 1] + dt[t] x[t] B[t] and y[t] = h[t] . C[t], with a decay per element of h.
"""

from common import at, count_accepted, read, silu, softplus

import eft
import eft.language as tl


@eft.jit
def state_update(
    state, x, dt, A, B, C, D, z, dt_bias, indices, accepted, y, length, slots, heads_per_group, head_size,
    state_size, dt_min, dt_max, SOFTPLUS: tl.constexpr, ONE_DECAY: tl.constexpr, BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
):  # fmt: skip
    row, head = tl.program_id(0), tl.program_id(1)
    channel = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column, group = tl.arange(0, COLUMNS)[None, :], head // heads_per_group
    slot = row if indices is None else tl.load(at(indices, row))
    live = (channel < head_size) & (slot >= 0) & (slot < slots)
    inside = live & (column < state_size)
    if ONE_DECAY:
        rate = read(at(A, head, channel, 0), live & (state_size > 0))
    else:
        rate = read(at(A, head, channel, column), inside)
    last_accepted = count_accepted(accepted, row, length) - 1

    # The state is rounded after each token, so that a draft gives what single steps would.
    stored = tl.load(at(state, slot, head, channel, column), inside)
    for token in range(length):
        step = read(at(dt, row, token, head, channel), live)
        if dt_bias is not None:
            step += read(at(dt_bias, head, channel), live)
        step = tl.clamp(softplus(step) if SOFTPLUS else step, dt_min, dt_max, tl.PropagateNan.ALL)
        given = read(at(x, row, token, head, channel), live)
        entry, outlet = [read(at(keys, row, token, group, column), column < state_size) for keys in (B, C)]
        h = stored.to(tl.float32) * tl.exp(step * rate) + step * given * entry
        stored = h.to(stored.dtype)
        tl.store(at(state, slot, head, channel, column), stored, inside & (token == last_accepted))

        out = tl.sum(h * outlet, 1, keep_dims=True)
        if D is not None:
            out += given * read(at(D, head, channel), live)
        if z is not None:
            out *= silu(read(at(z, row, token, head, channel), live))
        tl.store(at(y, row, token, head, channel), tl.where(live, out, 0.0), channel < head_size)

"""The chunked scans against their recurrence, taken a token at a time in float64."""

import math

import pytest
import torch
import torch.nn.functional as F

from eft import ops

from .checking import compare


def recur(x, dt, A, B, C, state, opens):
    """Returns the outputs, and the state after each token."""
    B, C = (tensor.repeat_interleave(x.shape[2] // B.shape[2], 2) for tensor in (B, C))
    states = [x.new_zeros(x.shape[0], *x.shape[2:], B.shape[3]) if state is None else state]
    outputs = []
    for x_t, dt_t, B_t, C_t, is_open in zip(*(tensor.unbind(1) for tensor in (x, dt, B, C, opens))):
        kept = torch.where(is_open[:, None, None, None], 0, states[-1]) * (dt_t * A).exp()[..., None, None]
        states.append(kept + (dt_t[..., None] * x_t)[..., None] * B_t[:, :, None])
        outputs.append((states[-1] @ C_t[..., None])[..., 0])
    return torch.stack(outputs, 1), states


def reference(
    x, dt, A, B, C, D=None, z=None, dt_bias=None, initial=None, reverse_initial=None, seq_idx=None,
    cu_seqlens=None, dt_softplus=False, dt_limit=(0, math.inf), return_final_states=False, both=False,
):  # fmt: skip
    dt = dt if dt_bias is None else dt + dt_bias
    dt = (F.softplus(dt) if dt_softplus else dt).clamp(*dt_limit)
    opens = torch.zeros(x.shape[0], x.shape[1] + 1, dtype=torch.bool, device=x.device)
    if seq_idx is not None:
        opens[:, 1:-1] = seq_idx.diff() != 0
    if cu_seqlens is not None:
        opens[:, cu_seqlens] = True
    opens[:, 0] = opens[:, -1] = False
    y, states = recur(x, dt, A, B, C, initial, opens[:, :-1])
    finals = [states[-1]]
    if both:
        back, states = recur(
            x.flip(1), dt.flip(1), A, B.flip(1), C.flip(1), reverse_initial, opens[:, 1:].flip(1)
        )
        y, finals = y + back.flip(1), [*finals, states[-1]]
    y = y if D is None else y + x * (D if D.ndim == 2 else D[:, None])
    y = y if z is None else y * F.silu(z)
    return (y, *finals) if return_final_states else y


def scan(initial=None, reverse_initial=None, both=False, **arguments):
    if both:
        return ops.bimamba_chunk_scan_combined(**arguments, initial_states=(initial, reverse_initial))
    return ops.mamba_chunk_scan_combined(**arguments, initial_states=initial)


def problem(
    where, dtype, batch, length, heads, head_size, state_size, groups=1, extras="D dt_bias", **options
):
    def draw(*shape, dtype=dtype):
        return torch.randn(shape).to(where, dtype)

    arguments = {
        "x": draw(batch, length, heads, head_size),
        "dt": draw(batch, length, heads),
        "A": -draw(heads, dtype=torch.float32).exp(),
        "B": draw(batch, length, groups, state_size),
        "C": draw(batch, length, groups, state_size),
    }
    optional = {
        "D": ("D", draw(heads, dtype=torch.float32)),
        "channel_D": ("D", draw(heads, head_size)),
        "z": ("z", draw(batch, length, heads, head_size)),
        "dt_bias": ("dt_bias", draw(heads, dtype=torch.float32) - 4),
        "initial": ("initial", draw(batch, heads, head_size, state_size)),
        "reverse_initial": (
            "reverse_initial",
            draw(batch, heads, head_size, state_size, dtype=torch.float32),
        ),
    }
    return {**arguments, **dict(optional[name] for name in extras.split()), "dt_softplus": True, **options}


EVERYTHING = "channel_D z dt_bias initial"


def check(arguments):
    compare(scan, reference, **arguments)


def numbered(where, *lengths):
    return torch.repeat_interleave(torch.tensor(lengths)).to(where, torch.int32)


@pytest.mark.parametrize("both", [False, True])
def test_the_usual_shape(where, both):
    check(problem(where, torch.bfloat16, 1, 150, 2, 64, 128, both=both))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_every_argument_at_odd_sizes(where, dtype):
    options = {"dt_limit": (0.01, 0.1), "return_final_states": True, "both": True}
    check(problem(where, dtype, 2, 75, 4, 11, 7, 2, f"{EVERYTHING} reverse_initial", **options))


def test_heads_and_states_wider_than_a_tile(where):
    check(problem(where, torch.bfloat16, 1, 70, 3, 72, 136, extras=EVERYTHING, return_final_states=True))


@pytest.mark.parametrize("both", [False, True])
def test_packed_sequences(where, both):
    seq_idx = torch.stack([numbered(where, 1, 5, 58, 3, 70, 13), numbered(where, 128, 21, 1)])
    extras = "D dt_bias initial" + " reverse_initial" * both
    check(
        problem(
            where,
            torch.float16,
            2,
            150,
            2,
            16,
            16,
            1,
            extras,
            seq_idx=seq_idx,
            both=both,
            return_final_states=True,
        )
    )

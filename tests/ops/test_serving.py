"""What servers ask of the operators: sequences that resume, states along the way, and drafts."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from eft import ops
from eft.ops._step import mixer_step

from .checking import TOLERANCES, error

HEADS, GROUPS = 4, 2


def recur(x, dt, A, B, C, state):
    """In float64, for one sequence. Gives y, and the state before each token and after the last."""
    x, dt, A, B, C, state = (each.cpu().double() for each in (x, dt, A, B, C, state))
    B, C = (keys.repeat_interleave(HEADS // GROUPS, 1) for keys in (B, C))
    states = [state]
    for t in range(len(x)):
        added = dt[t, :, None, None] * x[t, :, :, None] * B[t, :, None]
        states.append(states[-1] * (dt[t] * A).exp()[:, None, None] + added)
    states = torch.stack(states)
    return (states[1:] * C[:, :, None]).sum(-1), states


def make_inputs(where, dtype, batch, length, head_size=16, state_size=16):
    x = torch.randn(batch, length, HEADS, head_size).to(where, dtype)
    B, C = torch.randn(2, batch, length, GROUPS, state_size).to(where, dtype)
    return x, torch.rand(batch, length, HEADS, device=where) / 8, -torch.rand(HEADS, device=where), B, C


def recur_in(inputs, row, start, stop, state):
    x, dt, A, B, C = inputs
    return recur(x[row, start:stop], dt[row, start:stop], A, B[row, start:stop], C[row, start:stop], state)


@pytest.mark.parametrize(
    ("dtype", "lengths", "head_size", "state_size"),
    [
        (torch.float32, [0, 5, 1, 0, 70, 52, 0], 16, 16),
        (torch.float16, [64, 3, 30], 80, 16),
        (torch.bfloat16, [10, 90], 64, 144),
        (torch.bfloat16, [500, 2, 900], 16, 16),  # Long enough to be split.
    ],
)
def test_each_packed_sequence_resumes_from_its_own_state(where, dtype, lengths, head_size, state_size):
    bounds = [0, *itertools.accumulate(lengths)]
    inputs = make_inputs(where, dtype, 1, bounds[-1], head_size, state_size)
    initial = torch.randn(len(lengths), HEADS, head_size, state_size, device=where)
    positions = sorted([*bounds[1:], 1, 7, 7, 64, 65, bounds[-1] - 1])
    y, ends, along = ops.mamba_chunk_scan_combined(
        *inputs, initial_states=initial, cu_seqlens=torch.tensor(bounds, device=where),
        return_varlen_states=True, state_positions=torch.tensor(positions, device=where),
        state_dtype=torch.float32,
    )  # fmt: skip
    for index, (start, stop) in enumerate(zip(bounds, bounds[1:])):
        expected, states = recur_in(inputs, 0, start, stop, initial[index])
        assert error(ends[index], states[-1]) < TOLERANCES[dtype]
        assert start == stop or error(y[0, start:stop], expected) < TOLERANCES[dtype]
        for state, position in zip(along, positions):
            assert not start < position <= stop or error(state, states[position - start]) < TOLERANCES[dtype]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_states_at_positions_of_one_sequence(where, dtype):
    inputs, initial = make_inputs(where, dtype, 1, 150), torch.randn(1, HEADS, 16, 16, device=where)
    positions = [0, 1, 63, 64, 100, 128, 150]
    _, along = ops.mamba_chunk_scan_combined(
        *inputs, initial_states=initial, state_positions=torch.tensor(positions, device=where)
    )
    for state, expected in zip(along, recur_in(inputs, 0, 0, 150, initial[0])[1][positions]):
        assert state.dtype == dtype and error(state, expected) < TOLERANCES[dtype]


def test_what_the_scan_refuses():
    inputs, bounds = make_inputs("cpu", torch.float32, 1, 10), torch.tensor([0, 4, 10])
    with pytest.raises(ValueError, match="initial_states has 3 states"):
        ops.mamba_chunk_scan_combined(
            *inputs, initial_states=torch.zeros(3, HEADS, 16, 16), cu_seqlens=bounds
        )
    for positions in [5, 4], [11], [-1]:
        with pytest.raises(ValueError, match="state_positions"):
            ops.mamba_chunk_scan_combined(*inputs, state_positions=torch.tensor(positions))
    with pytest.raises(ValueError, match="batch of 1"):
        ops.mamba_chunk_scan_combined(*make_inputs("cpu", torch.float32, 2, 10), state_positions=bounds)
    initial = torch.zeros(2, HEADS, 16, 16, requires_grad=True)
    with pytest.raises(NotImplementedError, match="no derivative"):
        ops.mamba_chunk_scan_combined(*inputs, initial_states=initial, cu_seqlens=bounds).sum().backward()


def convolve(earlier, x, weight):
    """In float64, for (channels, length). Gives the outputs, and all the inputs."""
    inputs = torch.cat([earlier, x], -1).cpu().double()
    padded = F.pad(inputs, (0, 1))  # torch takes no empty output.
    y = F.conv1d(padded, weight.cpu().double()[:, None], groups=len(weight))
    return y[:, earlier.shape[1] - weight.shape[1] + 1 : -1], inputs


def test_each_packed_sequence_resumes_its_own_convolution(where):
    lengths = torch.tensor([1, 40, 0, 2, 3], device=where)
    bounds, seq_idx = F.pad(lengths.cumsum(0), (1, 0)), torch.repeat_interleave(lengths)[None]
    x, weight, initial = (torch.randn(shape, device=where) for shape in [(46, 24), (24, 4), (5, 24, 3)])
    y = ops.causal_conv1d_fn(x.T[None], weight, seq_idx=seq_idx, initial_states=initial)
    ends = ops.causal_conv1d_varlen_states(x, bounds, 3, initial)
    for index, (start, stop) in enumerate(zip(bounds, bounds[1:])):
        expected, inputs = convolve(initial[index], x[start:stop].T, weight)
        assert start == stop or error(y[0, :, start:stop], expected) < 1e-6
        assert torch.equal(ends[index].cpu().double(), inputs[:, -3:])


def test_a_state_takes_only_the_accepted_tokens_of_a_draft(where):
    inputs, accepted = make_inputs(where, torch.float32, 4, 5), torch.tensor([0, 2, 5, 9], device=where)
    before, slots = torch.randn(6, HEADS, 16, 16, device=where), torch.tensor([5, 0, 3, 1], device=where)
    state = before.clone()
    y = ops.selective_state_update(state, *inputs, state_batch_indices=slots, accepted=accepted)
    for row, slot in enumerate(slots):
        expected, states = recur_in(inputs, row, 0, 5, before[slot])
        assert error(y[row], expected) < 1e-5 and error(state[slot], states[min(accepted[row], 5)]) < 1e-5
    assert torch.equal(state[[2, 4, 5]], before[[2, 4, 5]])


@pytest.mark.parametrize("has_heads", [True, False])
def test_a_draft_gives_what_single_steps_do(where, has_heads):
    x, dt, A, B, C = make_inputs(where, torch.bfloat16, 2, 4)
    state = torch.randn(2, HEADS, 16, 16).to(where, torch.bfloat16)
    if not has_heads:
        state, x, dt, A, B, C = (
            state[:, 0],
            x[:, :, 0],
            x[:, :, 1].abs(),
            -state[0, 1].abs(),
            B[:, :, 0],
            C[:, :, 0],
        )
    stepped = state.clone()
    steps = [
        ops.selective_state_update(stepped, x[:, t], dt[:, t], A, B[:, t], C[:, t], z=x[:, t])
        for t in range(4)
    ]
    assert error(ops.selective_state_update(state, x, dt, A, B, C, z=x), torch.stack(steps, 1)) < 1e-3
    assert error(state, stepped) < 1e-3


@pytest.mark.parametrize("is_ring", [False, True])
def test_a_convolution_takes_only_the_accepted_tokens_of_a_draft(where, is_ring):
    x, weight, before = (torch.randn(shape, device=where) for shape in [(3, 24, 6), (24, 4), (3, 24, 5)])
    state, accepted = before.clone(), torch.tensor([0, 2, 6], device=where)
    seen = torch.full((3,), 10, device=where) if is_ring else None
    y = ops.causal_conv1d_update(x, state, weight, cache_seqlens=seen, accepted=accepted)
    for row, count in enumerate(accepted.tolist()):
        expected, inputs = convolve(before[row], x[row], weight)
        assert error(y[row], expected) < 1e-6
        assert torch.equal(state[row].cpu().double(), inputs[:, count : count + 5].roll(count * is_ring, 1))


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_a_whole_layers_step(where, dtype):
    def make(*shape):
        return (torch.randn(shape) / 4).to(where, dtype)

    inner, channels = HEADS * 16, HEADS * 16 + 2 * GROUPS * 16
    given = [make(3, 40), make(3, channels, 6), make(3, HEADS, 16, 16), make(inner + channels + HEADS, 40)]
    given += [
        make(inner + channels + HEADS),
        make(channels, 4),
        make(channels),
        make(HEADS),
        make(HEADS),
        make(HEADS, 16),
    ]
    given += [make(inner), make(40, inner), make(40)]
    u, earlier, state, inward, in_bias, taps, conv_bias, dt_bias, A_log, D, gain, outward, out_bias = (
        each.cpu().double() for each in given
    )
    (y,) = mixer_step(*given, GROUPS, 1e-5, False)

    z, xBC, dt = F.linear(u, inward, in_bias).split([inner, channels, HEADS], 1)
    latest = torch.cat([earlier[..., 1:], xBC[..., None]], 2)
    x, B, C = F.silu((latest[..., -4:] * taps).sum(2) + conv_bias).split([inner, GROUPS * 16, GROUPS * 16], 1)
    x, B, C = (each.unflatten(1, (-1, 16))[:, None] for each in (x, B, C))
    inputs = x, F.softplus(dt + dt_bias)[:, None], -A_log.exp(), B, C
    scanned, states = (
        torch.stack(each) for each in zip(*[recur_in(inputs, row, 0, 1, state[row]) for row in range(3)])
    )
    gated = ((scanned + D * x).flatten(1) * F.silu(z)).unflatten(1, (GROUPS, -1))
    normed = (gated * (gated.square().mean(2, True) + 1e-5).rsqrt()).flatten(1) * gain
    for got, expected in (
        (y, F.linear(normed, outward, out_bias)),
        (given[1], latest),
        (given[2], states[:, 1]),
    ):
        assert error(got, expected) < TOLERANCES[dtype]

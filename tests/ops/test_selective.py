import pytest
import torch
import torch.nn.functional as F

from eft import ops

from .checking import TOLERANCES, compare, error, misaligned


def recurrence(
    u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False, return_last_state=False,
    initial_states=0,
):  # fmt: skip
    def for_each_channel(tensor):
        if tensor.dim() == 2:
            return tensor[None, :, :, None].expand(-1, -1, -1, u.shape[2])
        tensor = tensor[:, None] if tensor.dim() == 3 else tensor
        return tensor.repeat_interleave(u.shape[1] // tensor.shape[1], 1)

    B, C = for_each_channel(B), for_each_channel(C)
    dt = delta if delta_bias is None else delta + delta_bias[:, None]
    dt = F.softplus(dt) if delta_softplus else dt
    state, outputs = initial_states, []
    for t in range(u.shape[2]):
        state = (dt[..., t, None] * A).exp() * state + (dt * u)[..., t, None] * B[..., t]
        outputs.append((state * C[..., t]).sum(-1))
    y = torch.stack(outputs, -1) + (0 if D is None else D[:, None] * u)
    y = y if z is None else y * F.silu(z)
    return (y, state) if return_last_state else y


@pytest.mark.parametrize(("dtype", "length"), [(torch.float32, 37), (torch.float32, 1), (torch.bfloat16, 20)])
def test_scan_with_every_option(where, dtype, length):
    def random(*shape):
        return torch.randn(shape, device=where).to(dtype)

    compare(
        ops.selective_scan_fn,
        recurrence,
        u=misaligned(random(2, 20, length)),
        delta=random(2, 20, length),
        A=-torch.rand(20, 13, device=where),
        B=random(2, 2, 13, length),
        C=random(2, 13, length),
        D=random(20).float(),
        z=random(2, length, 20).transpose(1, 2),
        delta_bias=random(20).float(),
        delta_softplus=True,
        return_last_state=True,
    )


@pytest.mark.parametrize("length", [9, 400])
def test_scan_from_a_state(where, length):
    """A GPU cuts the longer one into segments, since it has so few channels."""
    u, delta, z = torch.randn(3, 1, 32, length, device=where)
    B, C = torch.randn(2, 1, 16, length, device=where)
    A, initial_states = -torch.rand(32, 16, device=where) / 50, torch.randn(1, 32, 16, device=where)
    options = {"delta_softplus": True, "return_last_state": True, "initial_states": initial_states}
    compare(ops.selective_scan_fn, recurrence, u=u, delta=delta, A=A, B=B, C=C, z=z, **options)


def test_a_huge_step_does_not_swamp_the_decay_of_those_after_it(where):
    """It is near the end of a GPU's first segment, and the rest of the output follows from it alone."""
    u, delta = torch.zeros(1, 4, 400, device=where), torch.full((1, 4, 400), 0.01, device=where)
    u[..., 120], delta[..., 120] = 1e-6, 1e6
    B, A = torch.ones(1, 16, 400, device=where), -torch.ones(4, 16, device=where)
    expected = recurrence(*(tensor.double() for tensor in (u, delta, A, B, B)))
    assert error(ops.selective_scan_fn(u, delta, A, B, B), expected) < TOLERANCES[torch.float32]


@pytest.mark.parametrize("batch", [2, 0])
def test_scan_with_a_fixed_B_and_strong_decay(where, batch):
    u, delta = torch.randn(batch, 3, 18, device=where), 1 + torch.rand(batch, 3, 18, device=where)
    A, B = -20 - torch.rand(3, 4, device=where), torch.randn(3, 4, device=where)
    compare(
        ops.selective_scan_fn,
        recurrence,
        u=u,
        delta=delta,
        A=A,
        B=B,
        C=torch.randn(batch, 4, 18, device=where),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_steps_of_mamba1_follow_the_recurrence(where, dtype):
    u, delta, z = torch.randn(3, 2, 70, 5, device=where).to(dtype)
    B, C = torch.randn(2, 2, 13, 5, device=where).to(dtype)
    A, (D, bias) = -torch.rand(70, 13, device=where), torch.randn(2, 70, device=where)
    state = torch.zeros(2, 70, 13, device=where)
    steps = [
        ops.selective_state_update(
            state, u[..., t], delta[..., t], A, B[..., t], C[..., t], D, z[..., t], bias, True
        )
        for t in range(5)
    ]
    y, last = recurrence(*(tensor.double() for tensor in (u, delta, A, B, C, D, z, bias)), True, True)
    assert error(torch.stack(steps, -1), y) < TOLERANCES[dtype]
    assert error(state, last) < 1e-5


def test_step_with_heads_groups_slots_and_a_limit(where):
    state, x, dt = (torch.randn(shape, device=where) for shape in [(5, 4, 6, 8), (3, 4, 6), (3, 4)])
    A, (B, C) = -torch.rand(4, device=where), torch.randn(2, 3, 2, 8, device=where)
    before, slots = state.double(), torch.tensor([4, 5, 1], device=where)
    y = ops.selective_state_update(state, x, dt, A, B, C, state_batch_indices=slots, dt_limit=(0.1, 0.6))

    dt, B, C = dt.clamp(0.1, 0.6)[..., None, None], B.repeat_interleave(2, 1), C.repeat_interleave(2, 1)
    after = (dt * A[:, None, None]).exp() * before[[4, 0, 1]] + dt * x[..., None] * B[:, :, None]
    assert error(state[[4, 1]], after[[0, 2]]) < 1e-5
    assert error(y[[0, 2]], (after * C[:, :, None]).sum(-1)[[0, 2]]) < 1e-5
    assert not y[1].any() and torch.equal(state[[0, 2, 3]].double(), before[[0, 2, 3]])

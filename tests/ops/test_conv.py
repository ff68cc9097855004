import pytest
import torch
import torch.nn.functional as F

from eft import ops

from .checking import compare, error, misaligned


def causal(x, weight, bias=None, initial_states=None, activation=None, return_final_states=False):
    behind = weight.shape[1] - 1
    padded = F.pad(x, (behind, 0)) if initial_states is None else torch.cat([initial_states, x], -1)
    y = F.conv1d(padded, weight[:, None], bias, groups=len(weight))
    y = F.silu(y) if activation else y
    return (y, padded[..., padded.shape[-1] - behind :]) if return_final_states else y


def centered(x, weight, bias=None, activation=None):
    y = F.conv1d(x, weight[:, None], bias, padding=weight.shape[1] // 2, groups=len(weight))
    return F.silu(y) if activation else y


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("length", "channel_last"), [(1, True), (2, False), (71, True), (259, False)])
def test_causal_with_states(where, dtype, length, channel_last):
    x = torch.randn(2, length, 72, device=where).to(dtype).transpose(1, 2)
    compare(
        ops.causal_conv1d_fn,
        causal,
        x=x if channel_last else misaligned(x),
        weight=torch.randn(72, 4, device=where),
        bias=torch.randn(72, device=where),
        initial_states=torch.randn(2, 72, 3, device=where).to(dtype),
        activation="silu",
        return_final_states=True,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [4, 7, 9])
def test_rows_of_steps_that_are_whole_vectors(where, dtype, width):
    x, weight = torch.randn(2, 6, 264, device=where).to(dtype), torch.randn(6, width, device=where)
    initial_states = torch.randn(2, 6, width - 1, device=where)
    compare(
        ops.causal_conv1d_fn, causal, x=x, weight=weight, initial_states=initial_states, activation="silu"
    )
    if width % 2:
        compare(ops.centered_conv1d_fn, centered, x=x, weight=weight, activation="silu")


@pytest.mark.parametrize("channel_last", [False, True])
def test_enough_rows_that_programs_take_several_tiles(best, channel_last):
    x = torch.randn(4000 if best == "cuda" else 150, 301, 16, device=best).mT
    weight, bias = torch.randn(16, 4, device=best), torch.randn(16, device=best)
    x = x if channel_last else x.contiguous()
    compare(ops.causal_conv1d_fn, causal, x=x, weight=weight, bias=bias, activation="silu")


@pytest.mark.parametrize(("batch", "width"), [(3, 1), (3, 7), (0, 3)])
def test_other_widths_and_no_rows(where, batch, width):
    x, weight = torch.randn(batch, 5, 40, device=where), torch.randn(5, width, device=where)
    compare(ops.causal_conv1d_fn, causal, x=x, weight=weight)
    compare(ops.centered_conv1d_fn, centered, x=x, weight=weight, activation="swish")


@pytest.mark.parametrize(
    ("function", "reference"), [(ops.causal_conv1d_fn, causal), (ops.centered_conv1d_fn, centered)]
)
@pytest.mark.parametrize("channel_last", [False, True])
def test_nothing_crosses_between_packed_sequences(where, function, reference, channel_last):
    lengths = [30, 1, 2, 11]
    seq_idx = torch.tensor([0, 1, 0, 1]).repeat_interleave(torch.tensor(lengths))[None].to(where)
    x, weight = torch.randn(1, 44, 16, device=where).transpose(1, 2), torch.randn(16, 5, device=where)
    x = x if channel_last else x.contiguous()

    def packed(x, weight):
        return function(x, weight, seq_idx=seq_idx, activation="silu")

    def apart(x, weight):
        return torch.cat([reference(part, weight, activation="silu") for part in x.split(lengths, -1)], -1)

    compare(packed, apart, x=x, weight=weight)
    x[..., 30] = float("nan")
    y = packed(x.requires_grad_(), weight)
    for result in y, torch.autograd.grad(y, x, y)[0]:
        assert result.isnan().any(1).nonzero()[:, 1].tolist() == [30]


def test_final_states_are_those_of_the_last_sequence(best):
    x = torch.arange(1.0, 7, device=best).view(1, 1, 6)
    seq_idx, weight = torch.tensor([[0, 0, 0, 0, 1, 1]], device=best), torch.ones(1, 4, device=best)
    _, final = ops.causal_conv1d_fn(x, weight, seq_idx=seq_idx, return_final_states=True)
    assert final.flatten().tolist() == [0, 5, 6]
    states = ops.causal_conv1d_varlen_states(x[0].T, torch.tensor([0, 4, 6], device=best), 3)
    assert states.tolist() == [[[2, 3, 4]], [[0, 5, 6]]]


@pytest.mark.parametrize("is_ring", [False, True])
@pytest.mark.parametrize("kept", [3, 5])
def test_updates_continue_a_sequence(where, kept, is_ring):
    x, weight, bias = (torch.randn(shape, device=where) for shape in [(3, 130, 12), (130, 4), (130,)])
    state, slots = torch.zeros(4, 130, kept, device=where), torch.tensor([2, -1, 0], device=where)
    outputs, seen = [], torch.zeros(3, dtype=torch.int32, device=where)
    for part in x.split([1, 2, 8, 1], -1):
        ring = seen if is_ring else None
        y = ops.causal_conv1d_update(part.squeeze(-1), state, weight, bias, "silu", ring, slots)
        outputs.append(y.view_as(part))
        seen += part.shape[-1]
    expected = causal(x.double(), weight.double(), bias.double(), activation="silu")
    expected[1] = 0
    assert error(torch.cat(outputs, -1), expected) < 1e-5
    assert torch.equal(state[2], x[0, :, -kept:].roll(12 % kept if is_ring else 0, -1))
    assert not state[[1, 3]].any()

"""A negative seq_idx marks padding, as in causal-conv1d and mamba_ssm."""

import math

import pytest
import torch

from eft import ops

from . import test_conv, test_scan
from .checking import compare

# Padding at either end and between sequences, under more than one number.
LENGTHS, OWNERS = [2, 30, 1, 5, 3, 2], [-1, 0, -1, 1, -2, -1]


def number(where, dtype=torch.int32):
    return torch.tensor(OWNERS).repeat_interleave(torch.tensor(LENGTHS))[None].to(where, dtype)


@pytest.mark.parametrize("activation, index_dtype", [(None, torch.int64), ("silu", torch.int32)])
@pytest.mark.parametrize(
    "function, reference",
    [(ops.causal_conv1d_fn, test_conv.causal), (ops.centered_conv1d_fn, test_conv.centered)],
)
def test_a_convolution_gives_0_at_padding_and_never_reads_it(
    where, function, reference, activation, index_dtype
):
    seq_idx = number(where, index_dtype)
    x, weight, bias = (torch.randn(shape, device=where) for shape in [(1, sum(LENGTHS), 16), (16, 5), (16,)])
    x[seq_idx < 0] = math.nan

    def apart(x, **rest):
        parts = zip(OWNERS, x.split(LENGTHS, -1))
        return torch.cat(
            [reference(p, **rest) if owner >= 0 else torch.zeros_like(p) for owner, p in parts], -1
        )

    def packed(**given):
        return function(**given, seq_idx=seq_idx)

    compare(packed, apart, x=x.mT, weight=weight, bias=bias, activation=activation)


def test_a_convolution_that_ends_in_padding_leaves_no_state(best):
    x, weight = torch.arange(1.0, 11, device=best).view(2, 1, 5), torch.ones(1, 4, device=best)
    seq_idx = torch.tensor([[0, 0, 0, -1, -1], [-1, -1, -1, 0, 0]], device=best)
    _, final = ops.causal_conv1d_fn(x, weight, seq_idx=seq_idx, return_final_states=True)
    assert final.tolist() == [[[0, 0, 0]], [[0, 9, 10]]]


def test_a_scan_that_ends_in_padding_leaves_no_state(where):
    seq_idx = torch.tensor([[0] * 66 + [-1] * 4, [-1] * 4 + [0] * 66], dtype=torch.int32, device=where)
    options = {"seq_idx": seq_idx, "both": True, "return_final_states": True}

    def reference(**given):
        y, final, reverse_final = test_scan.reference(**given)
        is_token = (seq_idx >= 0)[..., None, None, None]
        return y, final * is_token[:, -1], reverse_final * is_token[:, 0]

    compare(test_scan.scan, reference, **test_scan.problem(where, torch.float16, 2, 70, 2, 16, 16, **options))


def test_a_step_for_a_negative_slot_gives_0_and_changes_no_state(where):
    state, x = torch.randn(2, 2, 4, 8, device=where), torch.full((1, 2, 4), math.nan, device=where)
    dt, A, B = (
        torch.rand(1, 2, device=where),
        -torch.rand(2, device=where),
        torch.randn(1, 1, 8, device=where),
    )
    before, slots = state.clone(), torch.tensor([-1], dtype=torch.int32, device=where)
    y = ops.selective_state_update(state, x, dt, A, B, B, D=-A, z=x, state_batch_indices=slots)
    assert not y.any() and torch.equal(state, before)

"""mamba_split_conv1d_scan_combined against its parts' references."""

import math

import pytest
import torch
import torch.nn.functional as F

from eft import ops
from eft.ops import _mixer

from . import test_conv, test_norm, test_scan
from .checking import compare, misaligned


def reference(
    zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, headdim, ngroups=1, initial_states=None,
    dt_limit=(0, math.inf), return_final_states=False, activation="silu", rmsnorm_weight=None,
    rmsnorm_eps=1e-6, outproj_weight=None, outproj_bias=None, norm_before_gate=True, both=False,
):  # fmt: skip
    heads, inner, channels = len(A), len(A) * headdim, len(conv1d_weight)
    mlp = (zxbcdt.shape[-1] - inner - channels - heads) // 2
    z0, x0, z, xBC, dt = zxbcdt.split([mlp, mlp, inner, channels, heads], -1)
    convolve = test_conv.centered if both else test_conv.causal
    xBC = convolve(xBC.mT, conv1d_weight, conv1d_bias, activation=activation).mT
    B, C = (part.unflatten(2, (ngroups, -1)) for part in xBC[..., inner:].chunk(2, -1))
    y, final, *_ = test_scan.reference(
        xBC[..., :inner].unflatten(2, (heads, -1)), dt, A, B, C, D, None, dt_bias, initial_states,
        initial_states, dt_softplus=True, dt_limit=dt_limit, return_final_states=True, both=both,
    )  # fmt: skip
    if rmsnorm_weight is None:
        y = y.flatten(2) * F.silu(z)
    else:
        group_size = inner if both else inner // ngroups
        y = test_norm.reference(
            y.flatten(2), rmsnorm_weight, None, z, rmsnorm_eps, group_size, norm_before_gate
        )
    y = torch.cat([F.silu(z0) * x0, y], -1)
    y = y if outproj_weight is None else F.linear(y, outproj_weight, outproj_bias)
    return (y, final) if return_final_states else y


def problem(where, dtype=torch.float32, batch=2, length=70, mlp=0, norm=True, projection=True):
    def draw(*shape):
        return torch.randn(shape, device=where)

    arguments = {
        "zxbcdt": draw(batch, length, 2 * mlp + 2 * 64 + 2 * 2 * 16 + 4).to(dtype),
        "conv1d_weight": draw(128, 4) / 2,
        "conv1d_bias": draw(128),
        "dt_bias": draw(4) - 2,
        "A": -draw(4).exp(),
        "D": draw(4),
        "headdim": 16,
        "ngroups": 2,
    }
    if norm:
        arguments.update(rmsnorm_weight=draw(64), norm_before_gate=False)
    if projection:
        arguments.update(outproj_weight=draw(24, 64 + mlp).to(dtype), outproj_bias=draw(24).to(dtype))
    return arguments


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_layers_default_path(where, dtype):
    compare(ops.mamba_split_conv1d_scan_combined, reference, **problem(where, dtype))


@pytest.mark.parametrize(("norm", "projection"), [(0, 1), (1, 0), (1, 1)])
def test_a_large_scan_is_done_again_and_not_kept(where, monkeypatch, norm, projection):
    monkeypatch.setattr(_mixer, "_is_large", lambda scanned: True)
    monkeypatch.setattr(_mixer, "is_worth_saving", lambda *_: True)
    arguments = problem(where, torch.bfloat16, norm=norm, projection=projection)
    compare(ops.mamba_split_conv1d_scan_combined, reference, **arguments)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, id):
        ops.mamba_split_conv1d_scan_combined(**{**arguments, "A": arguments["A"].requires_grad_()})
    assert [tensor.shape for tensor in saved if tensor.dim() == 3] == [arguments["zxbcdt"].shape]


@pytest.mark.parametrize(("norm", "projection", "mlp"), [(0, 0, 0), (0, 1, 0), (1, 0, 3), (1, 1, 3)])
def test_parts_left_out_and_states(best, norm, projection, mlp):
    arguments = problem(best, length=19, mlp=mlp, norm=norm, projection=projection)
    arguments.update(
        zxbcdt=misaligned(arguments["zxbcdt"]), D=torch.randn(4, 16, device=best), conv1d_bias=None
    )
    arguments.update(initial_states=torch.randn(2, 4, 16, 16, device=best), return_final_states=True)
    compare(
        ops.mamba_split_conv1d_scan_combined, reference, **arguments, dt_limit=(0.05, 0.3), activation=None
    )


@pytest.mark.parametrize("projection", [False, True])
def test_a_loss_on_the_final_states_alone(best, projection):
    def final_states_of(function):
        return lambda **arguments: function(**arguments, return_final_states=True)[1]

    arguments = problem(best, length=9, projection=projection)
    compare(final_states_of(ops.mamba_split_conv1d_scan_combined), final_states_of(reference), **arguments)


def test_upstreams_state_dtype_is_taken(best):
    def with_fp32_states(**arguments):
        return ops.mamba_split_conv1d_scan_combined(**arguments, state_dtype=torch.float32)

    compare(with_fp32_states, reference, **problem(best, length=9), return_final_states=True)


@pytest.mark.parametrize(("batch", "length"), [(0, 5), (2, 0)])
def test_nothing_to_scan_gives_zero_gradients(where, batch, length):
    arguments = problem(where, batch=batch, length=length)
    leaves = [value.requires_grad_() for value in arguments.values() if torch.is_tensor(value)]
    y = ops.mamba_split_conv1d_scan_combined(**arguments)
    assert y.shape == (batch, length, 24)
    assert not any(gradient.any() for gradient in torch.autograd.grad(y.sum(), leaves))

import pytest
import torch
import torch.nn.functional as F

from eft import ops

from .checking import compare, misaligned


def reference(x, weight, bias=None, z=None, eps=1e-6, group_size=None, norm_before_gate=True):
    if z is not None and not norm_before_gate:
        x = x * F.silu(z)
    groups = x.unflatten(-1, (-1, group_size or x.shape[-1]))
    y = (groups / (groups.square().mean(-1, keepdim=True) + eps).sqrt()).flatten(-2) * weight
    y = y if bias is None else y + bias
    return y * F.silu(z) if z is not None and norm_before_gate else y


@pytest.mark.parametrize("norm_before_gate", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gates_groups_and_bias(where, dtype, norm_before_gate):
    x, z = torch.randn(2, 3, 37, 120, device=where).to(dtype)
    weight, bias = torch.randn(2, 120, device=where)
    options = {"group_size": 40, "norm_before_gate": norm_before_gate}
    compare(ops.rmsnorm_fn, reference, x=x, weight=weight, bias=bias, z=z, **options)


@pytest.mark.parametrize("shape", [(7,), (0, 5), (3, 1537)])
def test_odd_shapes_without_a_gate(where, shape):
    x = misaligned(torch.randn(shape, device=where))
    compare(ops.rmsnorm_fn, reference, x=x, weight=torch.randn(shape[-1], device=where), eps=0.0)


def add_and_normalize(x, weight, bias=None, residual=None, eps=1e-6, prenorm=False, is_rms_norm=False, **_):
    total = x if residual is None else x + residual
    if is_rms_norm:
        y = reference(total, weight, bias, eps=eps)
    else:
        y = F.layer_norm(total, weight.shape, weight, bias, eps)
    return (y, total) if prenorm else y


@pytest.mark.parametrize("is_rms_norm", [False, True])
@pytest.mark.parametrize(
    "dtype, residual_dtype",
    [
        (torch.float32, torch.float32),
        (torch.bfloat16, torch.float32),
        (torch.float16, torch.float32),
        (torch.bfloat16, None),
    ],
)
def test_a_residual_is_added_first(where, dtype, residual_dtype, is_rms_norm):
    x, residual = torch.randn(2, 3, 37, 120, device=where) + 3
    weight, bias = torch.randn(2, 120, device=where)
    weight[:5] = 0  # The result then says nothing of those inputs.
    arguments = dict(
        x=x.to(dtype), weight=weight, residual=residual_dtype and residual, is_rms_norm=is_rms_norm
    )
    compare(ops.layer_norm_fn, add_and_normalize, **arguments, bias=bias, prenorm=True, residual_in_fp32=True)
    compare(ops.layer_norm_fn, add_and_normalize, **arguments)


@pytest.mark.parametrize(
    "residual, in_fp32, expected",
    [(None, False, torch.bfloat16), (None, True, torch.float32), (torch.ones(4).half(), True, torch.float16)],
)
def test_the_sum_has_upstreams_dtype(residual, in_fp32, expected):
    x = torch.ones(4, dtype=torch.bfloat16, requires_grad=True)
    y, total = ops.layer_norm_fn(x, torch.ones(4), None, residual, prenorm=True, residual_in_fp32=in_fp32)
    assert (y.dtype, total.dtype) == (torch.bfloat16, expected)
    assert torch.autograd.grad(total.sum(), x)[0].tolist() == [1] * 4


def test_a_mixed_block_keeps_one_narrow_tensor():
    x, residual = torch.randn(2, 50, 64, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, id):
        ops.layer_norm_fn(x.bfloat16(), torch.ones(64), None, residual, prenorm=True)
    assert [tensor.dtype for tensor in saved if tensor.shape == x.shape] == [torch.bfloat16]

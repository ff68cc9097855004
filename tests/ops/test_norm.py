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

"""What holds for every operator."""

import pytest
import torch

from eft import ops

from . import test_mixer
from .checking import error, is_float


def arguments_for(name, where, length=150):
    def draw(*shape):
        return torch.randn(shape, device=where)

    x = draw(2, 24, length)
    if name == "mamba_split_conv1d_scan_combined":
        return test_mixer.problem(where, length=length)
    return {
        "causal_conv1d_fn": dict(x=x, weight=draw(24, 4), bias=draw(24), activation="silu"),
        "centered_conv1d_fn": dict(x=x, weight=draw(24, 5), bias=draw(24)),
        "rmsnorm_fn": dict(x=x.mT, weight=draw(24), bias=draw(24), z=draw(2, length, 24)),
        "layer_norm_fn": dict(x=x.mT, weight=draw(24), bias=draw(24), residual=draw(2, length, 24)),
        "selective_scan_fn": dict(
            u=x, delta=x.abs(), A=-draw(24, 4).exp(), B=draw(2, 4, length), C=draw(2, 4, length), D=draw(24)
        ),
        "matmul": dict(a=x[0], b=draw(length, 40)),
        "softmax": dict(x=x),
        "attention": dict(zip("qkv", draw(3, 1, 2, length, 16)), causal=True),
    }[name]


NAMES = [
    "causal_conv1d_fn", "centered_conv1d_fn", "rmsnorm_fn", "selective_scan_fn", "matmul", "softmax",
    "attention", "mamba_split_conv1d_scan_combined", "layer_norm_fn",
]  # fmt: skip


def differentiate(name, arguments, weigh, **options):
    leaves = [value.requires_grad_() for value in arguments.values() if is_float(value)]
    y = getattr(ops, name)(**arguments)
    return torch.autograd.grad(y, leaves, weigh(y), **options)


@pytest.mark.parametrize("name", NAMES)
def test_gradients_repeat_bit_for_bit_and_may_have_stride_0(best, name):
    arguments = arguments_for(name, best)

    def columns(y):
        return torch.linspace(-1, 2, y.shape[-1], device=best).expand_as(y)

    first, second = (differentiate(name, arguments, columns) for _ in range(2))
    assert all(map(torch.equal, first, second))
    dense = differentiate(name, arguments, lambda y: columns(y).contiguous())
    assert max(map(error, first, dense)) < 1e-5


@pytest.mark.parametrize("name", [name for name in NAMES if name != "matmul"])
def test_double_backward_raises(best, name):
    gradient, *_ = differentiate(name, arguments_for(name, best), torch.ones_like, create_graph=True)
    with pytest.raises(RuntimeError, match="double backward"):
        gradient.sum().backward()


@pytest.mark.parametrize("name", [name for name in NAMES if name != "softmax"])
def test_a_wrong_shape_is_named(best, name):
    arguments = arguments_for(name, best, length=5)
    for wrong, value in list(arguments.items())[1:]:
        if is_float(value):
            with pytest.raises(ValueError, match=rf"\b{wrong}\b"):
                getattr(ops, name)(
                    **{**arguments, wrong: value[..., None, None, None].expand(*value.shape, 2, 7, 3)}
                )
    with pytest.raises(ValueError, match="dtype"):
        getattr(ops, name)(
            **{key: value.double() if is_float(value) else value for key, value in arguments.items()}
        )


@pytest.mark.parametrize("name", NAMES)
def test_compiled_and_traced_calls_match_eager_ones(best, name):
    arguments = arguments_for(name, best, length=20)
    tensors = {key: value.requires_grad_() for key, value in arguments.items() if is_float(value)}

    def call(*values):
        return getattr(ops, name)(**{**arguments, **dict(zip(tensors, values))})

    def results(function):
        y = function(*tensors.values())
        return y, *torch.autograd.grad(y.square().sum(), list(tensors.values()))

    torch.compiler.reset()
    expected = results(call)
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    for function in compiled, torch.jit.trace(call, tuple(tensors.values()), check_trace=False):
        assert max(map(error, results(function), expected)) < 1e-6


@pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.mem_get_info()[0] < 24 << 30, reason="needs 24 GiB on a GPU"
)
def test_the_end_of_a_tensor_past_2_to_the_31_elements():
    rows, channels = (1 << 21) + 512, 1024
    x = torch.zeros(rows, channels, dtype=torch.bfloat16, device="cuda")
    tail = x[-256:].normal_().clone().requires_grad_()
    weight, taps = torch.randn(channels, device="cuda"), torch.randn(channels, 4, device="cuda")
    matrix = torch.randn(channels, 64, device="cuda").bfloat16()
    for function in (
        ops.softmax,
        lambda x: ops.rmsnorm_fn(x, weight),
        lambda x: ops.causal_conv1d_fn(x.T[None], taps, activation="silu")[0].T,
        lambda x: ops.matmul(x, matrix),
        lambda x: ops.attention(*[x.view(-1, 256, 8, 128).transpose(1, 2)] * 3).transpose(1, 2).flatten(0, 1),
    ):
        assert error(function(x)[-256:], function(tail)) < 1e-2
    for function in (
        lambda x: ops.rmsnorm_fn(x, weight),
        lambda x: ops.causal_conv1d_fn(x.T[None], taps)[0].T,
    ):
        found = torch.autograd.grad(function(x.requires_grad_()), x, x.detach())[0][-256:].clone()
        assert error(found, torch.autograd.grad(function(tail), tail, tail.detach())[0]) < 1e-2


def test_offsets_past_2_to_the_31(best):
    """Two rows that lie that far apart. On the CPU, the pages between them are never touched."""
    x = (
        torch.empty((1 << 31) + 64, dtype=torch.bfloat16, device=best)
        .as_strided((2, 64), (1 << 31, 1))
        .normal_()
    )
    weight, taps = torch.randn(64, device=best), torch.randn(2, 4, device=best)
    for function in (
        ops.softmax,
        lambda x: ops.rmsnorm_fn(x, weight),
        lambda x: ops.causal_conv1d_fn(x[None], taps),
        lambda x: ops.matmul(x, x.T),
        lambda x: ops.attention(*[x[None, None]] * 3),
        lambda x: ops.selective_scan_fn(x[None], x[None], -taps.abs(), taps, taps, delta_softplus=True),
    ):
        assert error(function(x), function(x.contiguous())) < 1e-2

"""Operators of Liger-Kernel, flash-linear-attention and Mamba3, forward and backward, against plain torch.

    python -m eft tests/wild/libraries.py [--device cuda] [--size layer] [NAME ...]

Each case gives an operator, its reference and their inputs. The references of flash-linear-attention are its
own; the others are written here from the operators' definitions.
"""

import argparse
import math
import sys
from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import torch
import torch.nn.functional as F

# The small extents are ragged on purpose. The large ones are those of a layer of a language model.
SIZES = {
    "small": SimpleNamespace(rows=37, width=200, words=1003, batch=1, length=100, heads=2, head=32),
    "medium": SimpleNamespace(rows=515, width=2048, words=50257, batch=2, length=300, heads=4, head=128),
    "layer": SimpleNamespace(rows=8192, width=4096, words=32000, batch=4, length=4096, heads=16, head=128),
}
CASES = {}
CUDA_ONLY = ["mamba3_siso"]  # Its host code asserts `is_cuda`, and needs nothing else of a GPU.


def case(function):
    CASES[function.__name__] = function
    return function


def liger(name):
    return getattr(import_module("liger_kernel.transformers.functional"), f"liger_{name}")


def fla(module, name):
    return getattr(import_module(f"fla.ops.{module}"), name)


def half(*shape, scale=1.0):
    return (torch.randn(shape) * scale).bfloat16()


def unit(*shape):
    return F.normalize(torch.randn(shape), dim=-1).bfloat16()


def decay(*shape):
    return F.logsigmoid(torch.randn(shape)) / 8


def labels(n):
    return torch.randint(n.words, (n.rows,)).index_fill(0, torch.tensor([3]), -100)


@case
def rms_norm(n):
    return (
        lambda x, w: liger("rms_norm")(x, w, 1e-6),
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        (half(n.rows, n.width), half(n.width)),
    )


@case
def fused_add_rms_norm(n):
    return (
        lambda x, r, w: liger("fused_add_rms_norm")(x, r, w, 1e-6),
        lambda x, r, w: (F.rms_norm(x + r, w.shape, w, 1e-6), x + r),
        (half(n.rows, n.width), half(n.rows, n.width), half(n.width)),
    )


@case
def layer_norm(n):
    return (
        lambda x, w, b: liger("layer_norm")(x, w, b, 1e-5),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        (half(n.rows, n.width), half(n.width), half(n.width)),
    )


@case
def rope(n):
    angles = torch.rand(1, n.length, n.head // 2).repeat(1, 1, 2) * 6
    cos, sin = angles.cos(), angles.sin()

    def rotate(x):
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat((-second, first), -1) * sin

    return (
        lambda q, k: liger("rope")(q, k, cos, sin),
        lambda q, k: (rotate(q), rotate(k)),
        [half(n.batch, n.length, heads, n.head).transpose(1, 2) for heads in (2 * n.heads, n.heads)],
    )


@case
def swiglu(n):
    return liger("swiglu"), lambda a, b: F.silu(a) * b, [half(n.rows, 3 * n.width) for _ in "ab"]


@case
def geglu(n):
    inputs = [half(n.rows, 3 * n.width) for _ in "ab"]
    return liger("geglu"), lambda a, b: F.gelu(a, approximate="tanh") * b, inputs


@case
def softmax(n):
    return liger("softmax"), lambda x: x.softmax(-1), [half(n.rows, n.width)]


@case
def group_norm(n):
    return (
        lambda x, w, b: liger("group_norm")(x, w, b, 32, 8, 1e-5),
        lambda x, w, b: F.group_norm(x, 8, w, b),
        (torch.randn(n.rows // 16, 32, n.width), torch.randn(32), torch.randn(32)),
    )


@case
def cross_entropy(n):
    target = labels(n)
    return (
        lambda x: liger("cross_entropy")(x, target, label_smoothing=0.1),
        lambda x: F.cross_entropy(x, target, label_smoothing=0.1),
        [half(n.rows, n.words)],
    )


@case
def fused_linear_cross_entropy(n):
    target = labels(n)
    return (
        lambda x, w: liger("fused_linear_cross_entropy")(x, w, target),
        lambda x, w: F.cross_entropy(x @ w.T, target),
        (half(n.rows, n.width), half(n.words, n.width, scale=n.width**-0.5)),
    )


@case
def kl_div(n):
    target = torch.randn(n.rows, n.words).softmax(-1)
    return (
        lambda x: liger("kl_div")(x, target, reduction="batchmean"),
        lambda x: F.kl_div(x, target, reduction="batchmean"),
        [torch.randn(n.rows, n.words).log_softmax(-1)],
    )


def sequence(n):
    return n.batch, n.length, n.heads, n.head


def state(n):
    return torch.randn(n.batch, n.heads, n.head, n.head)


def with_state(operator, *names):
    """Calls `operator` by keyword, from the state that is given last to the final one."""
    return lambda *x: operator(**dict(zip(names, x)), initial_state=x[-1], output_final_state=True)


@case
def gla(n):
    return (
        with_state(fla("gla", "chunk_gla"), *"qkvg"),
        with_state(fla("gla.naive", "naive_recurrent_gla"), *"qkv", "gk"),
        (*[half(*sequence(n)) for _ in "qkv"], decay(*sequence(n)), state(n)),
    )


@case
def simple_gla(n):
    return (
        with_state(fla("simple_gla", "chunk_simple_gla"), *"qkvg"),
        with_state(fla("simple_gla.naive", "naive_recurrent_simple_gla"), *"qkvg"),
        (*[half(*sequence(n)) for _ in "qkv"], decay(*sequence(n)[:3]), state(n)),
    )


def delta_inputs(n, decays):
    shape = sequence(n)
    return unit(*shape), unit(*shape), half(*shape), decay(*decays), half(*shape[:3]).sigmoid(), state(n)


@case
def gated_delta_rule(n):
    return (
        with_state(fla("gated_delta_rule", "chunk_gated_delta_rule"), *"qkvg", "beta"),
        with_state(fla("gated_delta_rule.naive", "naive_recurrent_gated_delta_rule"), *"qkvg", "beta"),
        delta_inputs(n, sequence(n)[:3]),
    )


@case
def kda(n):
    return (
        with_state(fla("kda", "chunk_kda"), *"qkvg", "beta"),
        with_state(fla("kda.naive", "naive_recurrent_kda"), *"qkvg", "beta"),
        delta_inputs(n, sequence(n)),
    )


@case
def hgrn(n):
    shape = n.batch, n.length, n.heads * n.head
    return (
        with_state(fla("hgrn", "chunk_hgrn"), *"xg"),
        with_state(fla("hgrn.naive", "naive_recurrent_hgrn"), *"xg"),
        (half(*shape), decay(*shape), torch.randn(n.batch, n.heads * n.head)),
    )


@case
def attention(n):
    naive = fla("attn.naive", "naive_parallel_attn")
    return fla("attn", "parallel_attn"), lambda *x: naive(*x)[0], [half(*sequence(n)) for _ in "qkv"]


def mamba3_recurrence(q, k, v, log_decay, dt, trapezoid, q_bias, k_bias, angles, d, z):
    phase = (torch.tanh(angles) * math.pi * dt.mT[..., None]).cumsum(1)
    turn = torch.exp(1j * F.pad(phase, (0, q.shape[-1] // 2 - phase.shape[-1])))

    def rotate(x):
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turn).flatten(-2)

    q, k = rotate(q + q_bias), rotate(k + k_bias)
    kept, dt, mix = (x.mT[..., None, None] for x in (log_decay.exp(), dt, trapezoid.sigmoid()))
    memory, previous, outputs = 0, 0, []
    for t in range(q.shape[1]):
        news = v[:, t, :, :, None] * k[:, t, :, None, :]
        memory = kept[:, t] * (memory + dt[:, t] * (1 - mix[:, t]) * previous) + dt[:, t] * mix[:, t] * news
        outputs.append((memory * q[:, t, :, None, :]).sum(-1))
        previous = news
    return (torch.stack(outputs, 1) + d[:, None] * v) * F.silu(z)


@case
def mamba3_siso(n):
    operator = import_module("mamba_ssm.ops.triton.mamba3.mamba3_siso_combined").mamba3_siso_combined
    steps, values = (n.batch, n.heads, n.length), (n.batch, n.length, n.heads, min(n.head, 64))
    dt = torch.rand(steps) * 0.1
    q, k = (half(n.batch, n.length, 1, n.head) for _ in "qk")
    q_bias, k_bias = (half(n.heads, n.head) for _ in "qk")
    angles = half(n.batch, n.length, n.heads, n.head // 4)
    rest = -4 * dt, dt, half(*steps), q_bias, k_bias, angles, torch.ones(n.heads), half(*values)
    return operator, mamba3_recurrence, (q, k, half(*values), *rest)


def make_case(name, size, device):
    torch.manual_seed(0)
    with torch.device(device):
        return CASES[name](SIZES[size])


def forward_and_backward(function, inputs):
    """The outputs, then the inputs' gradients. It works on copies, since some operators overwrite theirs."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    outputs = function(*(x.clone() for x in leaves))
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    kept = [y.detach().clone() for y in outputs]
    torch.manual_seed(1)
    weights = [torch.randn(y.shape, device=y.device).bfloat16().to(y.dtype) for y in outputs]
    return *kept, *torch.autograd.grad(outputs, leaves, weights)


def make_step(name, size, device):
    operator, _, inputs = make_case(name, size, device)
    return lambda: forward_and_backward(operator, inputs)


def largest_error(name, size, device):
    """Of any output or gradient: the norm of its difference from the fp32 reference's, over that one's."""
    operator, reference, inputs = make_case(name, size, device)
    with mock.patch.object(torch.Tensor, "is_cuda", True) if name in CUDA_ONLY else nullcontext():
        actual = forward_and_backward(operator, inputs)
    expected = forward_and_backward(reference, [x.float() for x in inputs])
    return torch.stack([(a.float() - e).norm() / e.norm() for a, e in zip(actual, expected)]).max().item()


# The operators round to bf16 at several steps, each of which costs up to 0.004. The gradient of Mamba3's
# angles is a running sum of such terms that nearly cancel; its own tests note errors of 20% there.
TOLERANCE = 0.02
LOOSER = {"mamba3_siso": 0.05}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--size", default="small", choices=SIZES)
    parser.add_argument("names", nargs="*", default=list(CASES))
    options = parser.parse_args()
    verdicts = []
    for name in options.names:
        error = largest_error(name, options.size, options.device)
        verdicts.append("ok" if error < LOOSER.get(name, TOLERANCE) else "WRONG")
        print(f"{name:28}{error:.4f}  {verdicts[-1]}", flush=True)
    sys.exit("WRONG" in verdicts)

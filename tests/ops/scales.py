"""Problems for the operators in which every input, and every output's gradient, has a scale of its own.

A seed gives a problem, which `find_misses` runs beside the operator's definition in float64. Scales are
powers of two from all over each input's dtype, subnormals included. Their one bound is that operators compute
in fp32, so no product of inputs may leave its range.
"""

import math
import random
from typing import Callable, NamedTuple

import torch

from eft import ops

from . import test_conv, test_dense, test_norm, test_scan, test_selective
from .checking import TOLERANCES, as_tuple, is_float

# As powers of two. Each leaves room for the largest of some normal deviates, and for sums of them.
EXPONENTS = {torch.float16: (-24, 13), torch.bfloat16: (-133, 125), torch.float32: (-149, 125)}
PRODUCT_EXPONENT = 100
# A sum over every token may cancel by chance, which so few of them do not average out.
FEW = 16


class Problem(NamedTuple):
    function: Callable
    reference: Callable
    arguments: dict
    # From the arguments and the first output's gradient, in float64, to the size of the terms that cancel in
    # some results. Their errors are measured against that.
    terms: Callable = lambda **_: {}


class Draw(random.Random):
    """`exponents` has those that a test fixes, by the input's name. The rest are then 0."""

    def __init__(self, seed, dtype, where, exponents=None):
        super().__init__(seed)
        self.dtype, self.where = dtype, where
        self.generator = torch.Generator().manual_seed(seed)
        self.is_fixed, self.exponents = exponents is not None, dict(exponents or {})

    def scales(self, narrow, wide="", reach=PRODUCT_EXPONENT):
        """Draws the exponents of the inputs that have the problem's dtype, and of those in fp32."""
        self.dtypes = {
            **dict.fromkeys(narrow.split(), self.dtype),
            **dict.fromkeys(wide.split(), torch.float32),
        }
        if self.is_fixed:
            return
        names = self.sample(list(self.dtypes), len(self.dtypes))
        # Where fp16 is asked for, it is fp16's range that the results should lie near.
        ranges = EXPONENTS if self.dtype != torch.float16 else {**EXPONENTS, torch.float32: (-30, 20)}
        above = below = reach
        for name in names:
            low, high = ranges[self.dtypes[name]]
            exponent = self.choice([0, *(self.randint(max(low, -below), min(high, above)) for _ in range(3))])
            above -= max(exponent, 0)
            below += min(exponent, 0)
            self.exponents[name] = exponent

    def normal(self, *shape):
        return torch.randn(shape, generator=self.generator, dtype=torch.float64).clamp(-4, 4)

    def place(self, name, values):
        return values.to(self.where, self.dtypes[name])

    def tensor(self, name, *shape):
        return self.place(name, self.normal(*shape) * 2.0 ** self.exponents.get(name, 0))

    def maybe(self, value):
        return self.choice([value, None])

    def steps(self, shape, rates_shape, bias_shape):
        """dt, A and a bias that gives dt its scale through softplus, or None. A state outlives some steps."""
        exponent = self.exponents.get("dt", 0)
        self.exponents["A"] = min(self.exponents.get("A", 0), 1 - exponent)
        A = -self.tensor("A", *rates_shape).abs()
        if exponent > 0 or self.random() < 0.5:
            return self.tensor("dt", *shape).abs(), A, None
        bias = torch.full(bias_shape, exponent * math.log(2), device=self.where)
        return self.place("dt", self.normal(*shape) / 2), A, bias


def scan(draw, both=None, extras=None, sizes=None):
    draw.scales("x B C z dy", "dt A D initial reverse_initial dfinal")
    both = draw.random() < 0.5 if both is None else both
    if extras is None:
        extras = draw.choice(["", "D initial", "D z initial seq_idx", "z"])
    length, head_size, state_size = sizes or draw.choice([(150, 16, 16), (70, 64, 128), (67, 24, 136)])
    heads, state = 4, (1, 4, head_size, state_size)
    dt, A, dt_bias = draw.steps((1, length, heads), (heads,), (heads,))
    optional = {
        "D": draw.tensor("D", heads, head_size),
        "z": draw.tensor("z", 1, length, heads, head_size),
        "initial": draw.tensor("initial", *state),
        "seq_idx": test_scan.numbered(draw.where, 20, 3, length - 23)[None],
    }
    arguments = {name: optional[name] for name in extras.split()}
    if both and "initial" in arguments:
        arguments["reverse_initial"] = draw.tensor("reverse_initial", *state)
    arguments.update(
        x=draw.tensor("x", 1, length, heads, head_size), dt=dt, A=A, dt_bias=dt_bias,
        B=draw.tensor("B", 1, length, 1, state_size), C=draw.tensor("C", 1, length, 1, state_size),
        dt_softplus=dt_bias is not None, return_final_states="initial" in arguments, both=both,
    )  # fmt: skip
    return Problem(test_scan.scan, test_scan.reference, arguments)


def _selective_arguments(draw, length):
    draw.scales("u B C z dy", "dt A D state dfinal")
    dt, A, bias = draw.steps((2, 12, length), (12, 8), (12,))
    return dict(
        u=draw.tensor("u", 2, 12, length), delta=dt, A=A, B=draw.tensor("B", 2, 8, length),
        C=draw.tensor("C", 2, 8, length), D=draw.maybe(draw.tensor("D", 12)),
        z=draw.maybe(draw.tensor("z", 2, 12, length)), delta_bias=bias, delta_softplus=bias is not None,
        return_last_state=True,
    )  # fmt: skip


def selective_scan(draw):
    return Problem(ops.selective_scan_fn, test_selective.recurrence, _selective_arguments(draw, 37))


def state_update(draw):
    def take_steps(u, delta, A, B, C, D, z, delta_bias, delta_softplus, return_last_state):
        state, outputs = u.new_zeros((len(u), *A.shape), dtype=torch.float32), []
        for t in range(u.shape[2]):
            gate = None if z is None else z[..., t]
            token = u[..., t], delta[..., t], A, B[..., t], C[..., t]
            outputs.append(ops.selective_state_update(state, *token, D, gate, delta_bias, delta_softplus))
        return torch.stack(outputs, -1), state

    return Problem(torch.no_grad()(take_steps), test_selective.recurrence, _selective_arguments(draw, 4))


def _conv_arguments(draw):
    draw.scales("x initial_states dy dfinal weight", "bias", reach=120)
    return dict(
        x=draw.tensor("x", 2, 40, 24).mT, weight=draw.tensor("weight", 24, 4),
        bias=draw.maybe(draw.tensor("bias", 24)), initial_states=draw.tensor("initial_states", 2, 24, 3),
        activation=draw.choice(["silu", "silu", None]),
    )  # fmt: skip


def conv(draw):
    return Problem(ops.causal_conv1d_fn, test_conv.causal, _conv_arguments(draw))


def conv_update(draw):
    def take_steps(x, initial_states, **rest):
        return ops.causal_conv1d_update(x, initial_states.clone(), **rest)

    return Problem(torch.no_grad()(take_steps), test_conv.causal, _conv_arguments(draw))


def norm(draw):
    draw.scales("x z dy", "weight bias", reach=120)
    arguments = dict(
        x=draw.tensor("x", 9, 80), weight=draw.tensor("weight", 80), bias=draw.maybe(draw.tensor("bias", 80)),
        z=draw.maybe(draw.tensor("z", 9, 80)), eps=draw.choice([1e-5, 0.0]), group_size=40,
        norm_before_gate=draw.random() < 0.5,
    )  # fmt: skip
    return Problem(ops.rmsnorm_fn, test_norm.reference, arguments)


def add_norm(draw):
    draw.scales("x dy", "residual weight bias", reach=120)
    arguments = dict(
        x=draw.tensor("x", 9, 80), weight=draw.tensor("weight", 80), bias=draw.maybe(draw.tensor("bias", 80)),
        residual=draw.maybe(draw.tensor("residual", 9, 80)), eps=draw.choice([1e-5, 0.0]),
        is_rms_norm=draw.random() < 0.5,
    )  # fmt: skip
    return Problem(ops.layer_norm_fn, test_norm.add_and_normalize, arguments)


def softmax(draw):
    draw.scales("x dy", reach=124)
    arguments = {"x": draw.tensor("x", 3, draw.choice([100, 16500]))}

    def terms(x, dy):
        # The gradient is made from y as it was stored, whose spacing is at least that of subnormals.
        return {"dx": (x.softmax(-1) + torch.finfo(draw.dtype).tiny) * dy}

    return Problem(ops.softmax, lambda x: x.softmax(-1), arguments, terms)


def matmul(draw):
    draw.scales("a b dy", reach=120)
    arguments = {"a": draw.tensor("a", 40, 72), "b": draw.tensor("b", 72, 24)}
    return Problem(ops.matmul, lambda a, b: a @ b, arguments)


def attention(draw):
    draw.scales("q k v dy")
    arguments = {name: draw.tensor(name, 1, 2, 140, 32) for name in "qkv"}

    def terms(q, k, v, dy, causal):
        weights = test_dense.attention(q, k, torch.eye(k.shape[2]).to(q), causal)
        # The weights' gradient is that under y as it was stored.
        stored = (weights @ v).abs() + torch.finfo(draw.dtype).tiny
        dscores = weights * (dy * stored).norm(dim=-1, keepdim=True) / math.sqrt(q.shape[3])
        return {"dq": dscores @ k.abs(), "dk": dscores.mT @ q.abs()}

    return Problem(ops.attention, test_dense.attention, {**arguments, "causal": draw.random() < 0.5}, terms)


OPERATORS = [
    scan,
    selective_scan,
    state_update,
    conv,
    conv_update,
    norm,
    add_norm,
    softmax,
    matmul,
    attention,
]


def describe_miss(found, expected, tolerance, terms):
    """None if `found` is close in the L2 norm. It may be infinite only where the true value nearly is."""
    limits, found = torch.finfo(found.dtype), found.detach().double()
    size = expected.norm() if terms is None else expected.norm() + terms.norm()
    if size > torch.finfo(torch.float32).max:
        return None
    if found.numel() < FEW:
        tolerance *= 4
    fits = expected.abs() + tolerance * size < limits.max
    distance = (found - expected)[fits].norm()
    subnormal_spacing = limits.tiny * limits.eps
    if distance <= tolerance * size + subnormal_spacing * math.sqrt(found.numel()):
        return None
    return f"off by {distance:.1e} in {size:.1e}"


def find_misses(problem, draw, tolerance=None):
    """By name, the outputs and gradients that are too far from those in float64."""
    floats = {name: value.requires_grad_() for name, value in problem.arguments.items() if is_float(value)}
    doubles = {name: value.detach().double().requires_grad_() for name, value in floats.items()}
    outputs = as_tuple(problem.function(**problem.arguments))
    wanted = as_tuple(problem.reference(**{**problem.arguments, **doubles}))
    pairs = {f"output {index}": pair for index, pair in enumerate(zip(outputs, wanted))}
    terms = {}
    if outputs[0].requires_grad:
        dy = draw.tensor("dy", *outputs[0].shape)
        weights = [dy, *(draw.tensor("dfinal", *state.shape) for state in outputs[1:])]
        found = torch.autograd.grad(outputs, list(floats.values()), weights)
        expected = torch.autograd.grad(wanted, list(doubles.values()), [w.double() for w in weights])
        pairs.update({f"d{name}": pair for name, *pair in zip(floats, found, expected)})
        terms = problem.terms(**{**problem.arguments, **doubles}, dy=dy.double())
    misses = {
        name: describe_miss(found, expected.detach(), tolerance or TOLERANCES[draw.dtype], terms.get(name))
        for name, (found, expected) in pairs.items()
    }
    return {name: miss for name, miss in misses.items() if miss}

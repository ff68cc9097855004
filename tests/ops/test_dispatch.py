"""Whatever torch can do to a call, each operator gives torch's answer or an error."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from eft import ops

from . import test_contract
from .checking import error, is_float

SCANS = ["mamba_chunk_scan_combined", "bimamba_chunk_scan_combined"]
STATES = {"causal_conv1d_update": "conv_state", "selective_state_update": "state"}
# Options that lead to operators of their own.
VARIANTS = ["mamba_chunk_scan_combined saving", "selective_scan_fn resumed"]
DIFFERENTIABLE = [*test_contract.NAMES, *SCANS, *VARIANTS]
every_operator = pytest.mark.parametrize("name", [*DIFFERENTIABLE, *STATES])
every_step = pytest.mark.parametrize("name", STATES)


class Call:
    """An operator as a function of its floating-point tensors."""

    def __init__(self, name, where):
        def draw(*shape):
            return torch.randn(shape, device=where)

        scan = dict(x=draw(2, 9, 4, 8), dt=draw(2, 9, 4).abs(), A=-draw(4).exp(), D=draw(4))
        scan.update(B=draw(2, 9, 1, 16), C=draw(2, 9, 1, 16))
        step = {key: value[:, 0].clone() if value.dim() > 1 else value for key, value in scan.items()}
        name, _, variant = name.partition(" ")
        self.arguments = {
            **dict.fromkeys(SCANS, scan),
            "causal_conv1d_update": dict(x=draw(2, 8), conv_state=draw(2, 8, 4), weight=draw(8, 4)),
            "selective_state_update": dict(step, state=draw(2, 4, 8, 16)),
        }.get(name) or test_contract.arguments_for(name, where, length=9)
        options = {"saving": {"save_states": True}, "resumed": {"initial_states": draw(2, 24, 4)}}
        self.arguments.update(options.get(variant, {}))
        self.function = getattr(ops, name)

    def tensors(self):
        """Fresh copies, since steps change theirs."""
        return {key: value.clone() for key, value in self.arguments.items() if is_float(value)}

    def __call__(self, tensors):
        return self.function(**{**self.arguments, **tensors})

    def each_changed(self, change):
        """Each tensor's name, and all the tensors with that one changed."""
        for key in self.tensors():
            tensors = self.tensors()
            yield key, {**tensors, key: change(tensors[key])}


@pytest.fixture
def call(name, best):
    return Call(name, best)


@every_operator
def test_a_tangent_on_any_argument_raises(call):
    with forward_ad.dual_level():
        for _, tensors in call.each_changed(lambda x: forward_ad.make_dual(x, torch.ones_like(x))):
            with pytest.raises(NotImplementedError, match="forward-mode"), torch.no_grad():
                call(tensors)
        inside = call(call.tensors())
    assert torch.equal(inside, call(call.tensors()))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_torch_func_maps_but_has_no_forward_mode(call):
    key, x = next(iter(call.tensors().items()))

    def function(x):
        return call({key: x})

    assert error(torch.vmap(function)(torch.stack([x, -x])), torch.stack([function(x), function(-x)])) < 1e-6
    assert error(torch.func.functionalize(function)(x), function(x)) < 1e-6
    for mapped, given in (function, x), (torch.vmap(function), x[None]):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.func.jvp(mapped, (given,), (given,))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_torch_func_gives_autograds_gradients(call):
    def loss(tensors):
        return call(tensors).sin().sum()

    def by_autograd(tensors):
        leaves = {key: value.clone().requires_grad_() for key, value in tensors.items()}
        return dict(zip(leaves, torch.autograd.grad(loss(leaves), list(leaves.values()))))

    def agree(found, expected):
        return all(error(found[key], expected[key]) < 1e-5 for key in expected)

    def stack(samples):
        return {key: torch.stack([sample[key] for sample in samples]) for key in samples[0]}

    samples = [call.tensors(), {key: value / 2 for key, value in call.tensors().items()}]
    expected = list(map(by_autograd, samples))
    assert agree(torch.func.grad(loss)(samples[0]), expected[0])
    assert agree(torch.func.jacrev(loss)(samples[0]), expected[0])
    assert agree(torch.func.vjp(loss, samples[0])[1](torch.ones_like(loss(samples[0])))[0], expected[0])
    assert agree(torch.vmap(torch.func.grad(loss))(stack(samples)), stack(expected))
    assert agree(
        torch.func.grad(lambda given: torch.vmap(loss)(given).sum())(stack(samples)), stack(expected)
    )


@pytest.mark.parametrize("name", [name for name in DIFFERENTIABLE if name != "matmul"])
def test_torch_func_raises_for_a_second_derivative(call):
    key, x = next(iter(call.tensors().items()))
    first = torch.func.grad(lambda x: call({key: x}).sin().sum())
    with pytest.raises(RuntimeError, match="no derivative"):
        torch.func.grad(lambda x: first(x).sum())(x)


@every_operator
def test_the_negative_bit_counts(call):
    plain = call.tensors()
    expected = call(plain)
    for key, tensors in call.each_changed(lambda x: torch._neg_view(-x)):
        assert error(call(tensors), expected) < 1e-6, key
        assert all(torch.equal(tensors[other], plain[other]) for other in plain), key


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_negative_bit_of_a_gradient_counts(call):
    tensors = {key: value.requires_grad_() for key, value in call.tensors().items()}
    y = call(tensors)
    dy = torch.randn_like(y)
    found, expected = (
        torch.autograd.grad(y, list(tensors.values()), given, retain_graph=True)
        for given in (torch._neg_view(-dy), dy)
    )
    assert max(map(error, found, expected)) < 1e-6


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_tensor_of_zeros_needs_no_memory(call):
    for key, tensors in call.each_changed(lambda x: torch._efficientzerotensor(x.shape, device=x.device)):
        assert error(call(tensors), call({key: torch.zeros_like(call.arguments[key])})) < 1e-6, key


@every_operator
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_freed_storage_raises(call, kept):
    def freed(x):
        view = torch.stack([x, x])[1]
        view.untyped_storage().resize_(int(kept * 2 * x.nbytes))
        return view

    for key, tensors in call.each_changed(freed):
        if key.startswith("outproj"):  # torch's linear reads these.
            continue
        # torch itself refuses to make a view of one.
        with pytest.raises((ValueError, RuntimeError), match="storage"):
            call(tensors)


@every_operator
def test_meta_tensors_give_shapes_but_do_not_mix(call):
    y = call({key: value.to("meta") for key, value in call.tensors().items()})
    assert y.is_meta and y.shape == call(call.tensors()).shape
    if len(call.tensors()) > 1:
        for _, tensors in call.each_changed(lambda x: x.to("meta")):
            with pytest.raises(ValueError, match="same device"):
                call(tensors)


class Marked(torch.Tensor):
    pass


@every_operator
def test_subclasses_see_the_call(call):
    expected, doubled = call(call.tensors()), call({key: 2 * x for key, x in call.tensors().items()})
    y = call({key: x.as_subclass(Marked) for key, x in call.tensors().items()})
    assert type(y) is Marked and error(y, expected) < 1e-6
    y = call({key: TwoTensor(x, 2 * x) for key, x in call.tensors().items()})
    assert error(y.a, expected) < 1e-6 and error(y.b, doubled) < 1e-6


def test_a_subclass_does_not_hide_malformed_offsets(best):
    call = Call(SCANS[0], best)
    row = {key: x[:1] if x.dim() > 1 else x for key, x in call.tensors().items()}
    with pytest.raises(ValueError, match="cu_seqlens"):
        call({**row, "cu_seqlens": torch.tensor([0, 12], device=best).as_subclass(Marked)})


@every_operator
def test_modes_and_the_profiler_see_the_call(call):
    seen = []

    def note(self, function, types, arguments=(), keywords=None):
        seen.append(getattr(function, "namespace", None))
        return function(*arguments, **keywords or {})

    for base, method in (TorchFunctionMode, "__torch_function__"), (TorchDispatchMode, "__torch_dispatch__"):
        seen.clear()
        with type("Noting", (base,), {method: note})():
            y = call(call.tensors())
        assert seen.count("eft") == 1
        assert torch.equal(y, call(call.tensors()))
    with torch.autograd.profiler.profile() as profile:
        call(call.tensors())
    assert any(event.name.startswith("eft::") for event in profile.function_events)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_all_that_is_saved_passes_through_the_hooks(call):
    def gradients(spoil):
        leaves = {key: value.requires_grad_() for key, value in call.tensors().items()}
        inputs = {key: value.clone() for key, value in leaves.items()}
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
            y = call(inputs)
        loss = y.square().sum()
        for x in inputs.values() if spoil else ():
            x.data.fill_(torch.nan)
        return torch.autograd.grad(loss, list(leaves.values()))

    assert all(map(torch.equal, gradients(spoil=True), gradients(spoil=False)))


@every_step
@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", [torch.Tensor, Marked])
def test_a_step_invalidates_a_saved_state(call, name, mode, kind):
    tensors = call.tensors()
    loss = (tensors[STATES[name]] * tensors["x"].requires_grad_().sum()).sum()
    with mode():
        call({**tensors, "x": tensors["x"].as_subclass(kind)})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@every_step
def test_a_gradient_through_an_updated_state_raises(call, name):
    for key, tensors in call.each_changed(lambda x: x.requires_grad_().clone()):
        call(tensors)
        with pytest.raises(RuntimeError, match="no derivative"):
            (tensors[STATES[name]].sum() + tensors[key].sum()).backward()


def test_a_number_that_needs_a_gradient_raises(best):
    x = torch.randn(1, 1, 4, 16, device=best)
    with pytest.raises(TypeError, match="scale"):
        ops.attention(x, x, x, scale=torch.tensor(0.5, requires_grad=True))


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32])
def test_autocast_narrows_only_what_torch_would(best, dtype):
    x = torch.ones(4, 4, dtype=dtype, device=best)
    with torch.autocast(best, torch.bfloat16), pytest.raises(ValueError, match="dtype"):
        ops.matmul(x, x)


def count_flops(function, tensors, backward=True):
    with FlopCounterMode(display=False) as counter:
        y = function({key: value.requires_grad_(backward) for key, value in tensors.items()})
        forward = counter.get_total_flops()
        if backward:
            y.sum().backward()
    return forward, counter.get_total_flops() - forward


def test_flops_are_those_of_torchs_own(best):
    def convolve(given):
        return F.conv1d(F.pad(given["x"], (3, 0)), given["weight"][:, None], groups=24)

    def attend(given):
        return (given["q"] @ given["k"].mT) @ given["v"]

    matmul, convolution, attention = (
        Call(name, best) for name in ("matmul", "causal_conv1d_fn", "attention")
    )
    assert count_flops(matmul, matmul.tensors()) == count_flops(lambda t: t["a"] @ t["b"], matmul.tensors())
    for call, reference in (convolution, convolve), (attention, attend):
        assert count_flops(call, call.tensors())[0] == count_flops(reference, call.tensors())[0]


# Two multiply-adds for each element of each token's state, or one for each tap.
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mamba_chunk_scan_combined", 4 * 18 * 32 * 16),
        ("bimamba_chunk_scan_combined", 8 * 18 * 32 * 16),
        ("selective_scan_fn", 4 * 18 * 24 * 4),
        ("selective_state_update", 4 * 2 * 32 * 16),
        ("causal_conv1d_update", 2 * 2 * 8 * 4),
        ("mamba_split_conv1d_scan_combined", 18 * (2 * 128 * 4 + 4 * 64 * 16 + 2 * 64 * 24)),
    ],
)
def test_flops_of_the_scans(call, name, expected):
    has_backward = name not in STATES
    assert count_flops(call, call.tensors(), has_backward) == (expected, 2 * expected * has_backward)

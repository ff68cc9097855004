"""Whatever is done to a layer's submodules takes effect, in every way of running the layer."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.modules import module as all_modules
from torch.nn.utils import parametrizations, prune

from eft.nn import BiMamba2, Mamba2

from . import test_scan
from .checking import error
from .test_layers import both_layers, make, results, worst

WEIGHTED = ["in_proj", "conv1d", "norm", "out_proj"]


def by_submodules(layer, u):
    """The layer as upstream writes it, with every submodule called."""
    shared = layer.ngroups * layer.d_state
    z, xBC, dt = layer.in_proj(u).split([layer.d_inner, layer.d_inner + 2 * shared, layer.nheads], -1)
    xBC = layer.act(layer.conv1d(xBC.mT)[..., : u.shape[1]]).mT
    x, B, C = xBC.split([layer.d_inner, shared, shared], -1)
    given = x.unflatten(2, (layer.nheads, -1)), dt, -layer.A_log.exp(), B[:, :, None], C[:, :, None], layer.D
    y = test_scan.reference(
        *(tensor.double() for tensor in given), dt_bias=layer.dt_bias.double(), dt_softplus=True,
        both=isinstance(layer, BiMamba2),
    )  # fmt: skip
    return layer.out_proj(layer.norm(y.flatten(2).float(), z))


class Adapted(nn.Module):
    """As LoRA's wrappers do, it shows the weights of the module inside."""

    def __init__(self, base):
        super().__init__()
        self.base, self.strength = base, nn.Parameter(torch.tensor(0.3))

    def __getattr__(self, name):
        return getattr(self.base, name) if name in ("weight", "bias", "eps") else super().__getattr__(name)

    def forward(self, *inputs):
        y = self.base(*inputs)
        return y + self.strength * y.sin()


def wrap(layer, name):
    setattr(layer, name, Adapted(getattr(layer, name)))


def subclass(layer, name):
    kind = type(getattr(layer, name))
    getattr(layer, name).__class__ = type(
        "Bent", (kind,), {"forward": lambda *given: kind.forward(*given).sin()}
    )


def own_forward(layer, name):
    module = getattr(layer, name)
    module.forward = lambda *inputs: type(module).forward(module, *inputs).sin()


def forward_hook(layer, name):
    getattr(layer, name).register_forward_hook(lambda module, inputs, y: y.sin())


def forward_pre_hook(layer, name):
    getattr(layer, name).register_forward_pre_hook(lambda module, inputs: (inputs[0].sin(), *inputs[1:]))


def backward_hook(layer, name):
    getattr(layer, name).register_full_backward_hook(lambda module, dx, dy: (2 * dx[0], *dx[1:]))


def backward_pre_hook(layer, name):
    getattr(layer, name).register_full_backward_pre_hook(lambda module, dy: (2 * dy[0],))


def pruning(layer, name):
    prune.l1_unstructured(getattr(layer, name), "weight", 0.5)
    getattr(layer, name).weight_orig.data *= 2  # As an optimizer would, between calls.


def weight_norm(layer, name):
    parametrizations.weight_norm(getattr(layer, name), dim=None).parametrizations.weight.original0.data *= 2


FORWARD_CHANGES = [
    *[
        (change, name)
        for change in (wrap, subclass, own_forward, forward_hook, forward_pre_hook)
        for name in (*WEIGHTED, "act")
    ],
    *[(change, name) for change in (pruning, weight_norm) for name in WEIGHTED],
]
BACKWARD_CHANGES = [
    (hook, name) for hook in (backward_hook, backward_pre_hook) for name in (*WEIGHTED, "act")
]


@both_layers
@pytest.mark.parametrize(("change", "name"), FORWARD_CHANGES + BACKWARD_CHANGES)
def test_training(best, kind, change, name):
    layer, u = make(kind, best), torch.randn(2, 7, 32, device=best)
    before = results(layer, u)
    change(layer, name)
    with torch.backends.cudnn.flags(allow_tf32=False):
        found = results(layer.to(best), u)
        assert worst(found, results(layer, u, lambda u: by_submodules(layer, u))) < 2e-4
    assert worst(found[:2], before[:2]) > 1e-3


@pytest.mark.parametrize(("change", "name"), FORWARD_CHANGES)
@torch.no_grad()
def test_prefill_and_decoding(best, change, name):
    layer, u = make(Mamba2, best), torch.randn(2, 8, 32, device=best)
    change(layer, name)
    states = layer.to(best).allocate_inference_cache(2)
    with torch.backends.cudnn.flags(allow_tf32=False):
        found = torch.cat([layer.step(part, *states)[0] for part in u.split([2, 1, 4, 1], 1)], 1)
        assert error(found, by_submodules(layer, u)) < 1e-4


@both_layers
def test_a_called_convolution_keeps_sequences_apart(best, kind):
    layer, u, rows = make(kind, best), torch.randn(2, 9, 32, device=best), [[3, 1, 5], [7, 2]]
    wrap(layer, "conv1d")
    seq_idx = torch.stack([torch.arange(len(row)).repeat_interleave(torch.tensor(row)) for row in rows])

    def apart(u):
        parts = [row[None].split(lengths, 1) for row, lengths in zip(u, rows)]
        return torch.cat([torch.cat([by_submodules(layer, part) for part in row], 1) for row in parts])

    with torch.backends.cudnn.flags(allow_tf32=False):
        packed = results(layer.to(best), u, lambda u: layer(u, seq_idx=seq_idx.to(best)))
        assert worst(packed, results(layer, u, apart)) < 2e-4


@both_layers
@pytest.mark.parametrize("when", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_global_hooks_see_every_submodule(best, kind, when, monkeypatch):
    monkeypatch.setattr(all_modules, "_global_is_full_backward_hook", None)
    layer, seen = make(kind, best), set()
    with getattr(all_modules, f"register_module_{when}_hook")(lambda module, *_: seen.add(module)):
        results(layer, torch.randn(1, 5, 32, device=best))
    assert seen >= {getattr(layer, name) for name in (*WEIGHTED, "act")}


@both_layers
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_quantised_projections(kind):
    layer = torch.ao.quantization.quantize_dynamic(make(kind, "cpu"), {nn.Linear})
    u = torch.randn(2, 7, 32)
    assert error(layer(u), by_submodules(layer, u)) < 1e-2


@torch.no_grad()
def test_offloaded_weights_come_when_their_module_is_called(best):
    layer, u = make(Mamba2, best, layer_idx=0), torch.randn(2, 4, 32, device=best)
    expected = layer(u)
    for name in WEIGHTED:
        module = getattr(layer, name)
        module.forward = copy.deepcopy(module).forward
        module.to("meta")
    inference = SimpleNamespace(key_value_memory_dict={})
    assert error(layer(u), expected) < 1e-3
    for inference.seqlen_offset, part in enumerate(u.split([3, 1], 1)):
        y = layer(part, inference_params=inference)
    assert error(y, expected[:, 3:]) < 1e-3


def test_another_shape_of_convolution_runs_only_on_whole_sequences():
    layer, u = make(Mamba2, "cpu"), torch.randn(2, 9, 32)
    layer.conv1d = nn.Conv1d(96, 96, 4, padding=6, dilation=2, groups=96)
    assert error(layer(u), by_submodules(layer, u)) < 1e-4
    with pytest.raises(ValueError, match="conv1d must"):
        layer.step(u, *layer.allocate_inference_cache(2))


@both_layers
def test_plain_submodules_are_fused(best, kind):
    layer = make(kind, best)
    assert layer(torch.randn(1, 5, 32, device=best)).grad_fn.name() == "eft_mixerBackward"

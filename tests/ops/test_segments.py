"""A sequence in parts: segments in turn, rows with padding, and shares in several processes."""

import copy

import pytest
import torch

from eft.nn import BiMamba2, Mamba2

from .checking import error
from .gloo import read_errors
from .test_layers import OPTIONS, SIZES, exact_results, make, reference, results, worst

parametrize = pytest.mark.parametrize


@parametrize("options", OPTIONS)
def test_segments_train_as_one_sequence(where, options):
    layer, u = make(Mamba2, where, **options), torch.randn(2, 75, 32, device=where)

    def in_segments(u):
        states, outputs = None, []
        for segment in u.split([2, 0, 1, 66, 6], 1):
            y, states = layer(segment, initial_states=states, return_final_states=True)
            outputs.append(y)
        return torch.cat(outputs, 1)

    assert worst(results(layer, u, in_segments), exact_results(layer, u)) < 1e-4


@torch.no_grad()
def test_decoding_goes_on_from_final_states(best):
    layer, u = make(Mamba2, best), torch.randn(2, 30, 32, device=best)
    _, states = layer(u[:, :29], return_final_states=True)
    expected = reference(copy.deepcopy(layer).double(), u.double())
    assert error(layer.step(u[:, 29:], *states)[0], expected[:, 29:]) < 1e-4


def test_bimamba2s_states_join_two_segments(best):
    """With a convolution of one step, the states are all that a segment needs of the other."""
    layer, u = make(BiMamba2, best, d_conv=1, learnable_init_states=True), torch.randn(2, 70, 32, device=best)

    def in_segments(u):
        left, right = u.split([9, 61], 1)
        _, (forward, _) = layer(left, return_final_states=True)
        y, (_, reverse) = layer(right, initial_states=(forward, None), return_final_states=True)
        return torch.cat([layer(left, initial_states=(None, reverse)), y], 1)

    assert worst(results(layer, u, in_segments), exact_results(layer, u)) < 1e-4


@parametrize("options", [{}, {"learnable_init_states": True, "bias": True, "dt_limit": (0.01, 0.05)}])
def test_padding_changes_nothing_whatever_it_holds(where, options):
    layer, u = make(BiMamba2, where, **options), torch.randn(4, 70, 32, device=where)
    spans = [(0, 70), (0, 33), (68, 70), (5, 5)]
    steps = torch.arange(70, device=where)
    mask = torch.stack([(start <= steps) & (steps < end) for start, end in spans])

    def row_by_row(u):
        y = torch.zeros_like(u)
        for row, (start, end) in enumerate(spans):
            y[row, start:end] = layer(u[row : row + 1, start:end])[0]
        return y

    padded = u.masked_fill(~mask[..., None], torch.nan)
    found = results(layer, padded, lambda u: layer(u, attention_mask=mask.long()))
    assert worst(found, results(layer, u, row_by_row)) < 1e-4


def test_states_and_masks_compile_whole(best):
    first, second, u = make(Mamba2, best), make(BiMamba2, best), torch.randn(2, 20, 32, device=best)
    mask = torch.arange(20, device=best) < torch.tensor([[20], [7]], device=best)

    def run(u):
        _, states = first(u, return_final_states=True)
        return second(first(u, initial_states=states), attention_mask=mask)

    both = torch.nn.ModuleList([first, second])
    compiled = torch.compile(run, backend="aot_eager", fullgraph=True)
    assert worst(results(both, u, compiled), results(both, u, run)) < 1e-5


@parametrize(
    ("kind", "options", "given", "message"),
    [
        (Mamba2, {}, {"initial_states": torch.zeros(2, 4, 16, 16)}, "must be a pair"),
        (Mamba2, {}, {"initial_states": (torch.zeros(2, 96, 3), None)}, r"conv_state .* \(2, 96, 4\)"),
        (Mamba2, {}, {"return_final_states": True, "cu_seqlens": torch.tensor([0, 5])}, "neither"),
        (Mamba2, {"context_group": object()}, {"cu_seqlens": torch.tensor([0, 5])}, "context_group"),
        (BiMamba2, {"context_group": object()}, {"return_final_states": True}, "context_group"),
        (BiMamba2, {}, {"attention_mask": torch.ones(5)}, r"attention_mask .* \(2, 5\)"),
    ],
)
def test_misuse_is_named(kind, options, given, message):
    with pytest.raises(ValueError, match=message):
        kind(**SIZES, **options)(torch.zeros(2, 5, 32), **given)


@parametrize("processes", [2, 3, 4])
def test_processes_that_share_a_sequence_train_as_one(tmp_path, monkeypatch, processes):
    errors = read_errors("shared_sequence.py", processes, tmp_path, monkeypatch)
    assert len(errors) == (14 if processes == 2 else 13)
    assert all(value < 1e-4 for value in errors.values()), errors

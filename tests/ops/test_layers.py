"""eft.nn's layers, against float64 and under torch's ways of running a model."""

import copy
import io
from types import SimpleNamespace

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from eft.nn import BiMamba2, Mamba2

from . import test_mixer
from .checking import TOLERANCES, error
from .gloo import read_errors

SIZES = {"d_model": 32, "d_state": 16, "headdim": 16}
OPTIONS = [
    {},
    {"ngroups": 2, "d_ssm": 32, "D_has_hdim": True, "bias": True, "dt_limit": (0.01, 0.05), "d_conv": 3},
    {"rmsnorm": False, "conv_bias": False},
]
both_layers = pytest.mark.parametrize("kind", [Mamba2, BiMamba2])


def make(kind, where, **options):
    """With nothing left at a starting value that would hide a mistake."""
    layer = kind(**SIZES, **options, device=where)
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return layer


def reference(layer, u):
    both, norm = isinstance(layer, BiMamba2), getattr(layer, "norm", None)
    initial = layer.init_states.expand(len(u), -1, -1, -1) if hasattr(layer, "init_states") else None
    return test_mixer.reference(
        layer.in_proj(u), layer.conv1d.weight[:, 0], layer.conv1d.bias, layer.dt_bias, -layer.A_log.exp(),
        layer.D.view(layer.nheads, -1), layer.headdim, layer.ngroups, initial, layer.dt_limit,
        rmsnorm_weight=norm and norm.weight, rmsnorm_eps=1e-5, norm_before_gate=both,
        outproj_weight=layer.out_proj.weight, outproj_bias=layer.out_proj.bias, both=both,
    )  # fmt: skip


def results(model, u, run=None):
    """The output, and the gradients of the input and of every parameter."""
    u = u.detach().requires_grad_()
    y = model(u) if run is None else run(u)
    weights = torch.linspace(-1, 1, y.numel(), device=u.device).sin().mul(1e3).frac().view(y.shape)
    return y, *torch.autograd.grad(y, [u, *model.parameters()], weights.to(y.dtype))


def exact_results(layer, u):
    exact = copy.deepcopy(layer).double()
    return results(exact, u.double(), lambda u: reference(exact, u))


def worst(found, expected):
    assert len(found) == len(expected)
    return torch.tensor(list(map(error, found, expected))).max().item()


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("fused", [True, False])
def test_mamba2(best, options, fused):
    layer, u = make(Mamba2, best, **options, use_mem_eff_path=fused), torch.randn(2, 70, 32, device=best)
    expected = exact_results(layer, u)
    assert worst(results(layer, u), expected) < 1e-4
    assert error(layer(u.flatten(0, 1), seqlen=70), expected[0].flatten(0, 1)) < 1e-4


@pytest.mark.parametrize("options", [{}, {"ngroups": 2, "learnable_init_states": True, "bias": True}])
def test_bimamba2(best, options):
    layer, u = make(BiMamba2, best, **options), torch.randn(2, 70, 32, device=best)
    assert worst(results(layer, u), exact_results(layer, u)) < 1e-4


@both_layers
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(best, kind, dtype):
    """With 16 heads, since the gradients of only a few may all be sums that nearly cancel."""
    layer, u = make(kind, best, expand=8), torch.randn(2, 70, 32, device=best)
    found = results(layer, u, torch.autocast(best, dtype)(layer.forward))
    assert found[0].dtype == dtype
    assert worst(found, exact_results(layer, u)) < TOLERANCES[dtype]


@pytest.mark.parametrize(
    ("kind", "marks"), [(Mamba2, "seq_idx"), (Mamba2, "cu_seqlens"), (BiMamba2, "seq_idx")]
)
def test_packed_sequences_are_kept_apart(best, kind, marks):
    layer, u, lengths = make(kind, best), torch.randn(1, 80, 32, device=best), [9, 1, 70]
    given = {
        "seq_idx": torch.arange(3).repeat_interleave(torch.tensor(lengths))[None].int().to(best),
        "cu_seqlens": torch.tensor([0, 9, 10, 80], dtype=torch.int32, device=best),
    }
    packed = results(layer, u, lambda u: layer(u, **{marks: given[marks]}))
    apart = results(layer, u, lambda u: torch.cat([layer(part) for part in u.split(lengths, 1)], 1))
    assert worst(packed, apart) < 1e-4
    u[0, 9] = torch.nan
    assert layer(u, **{marks: given[marks]}).isnan().any(2).nonzero().tolist() == [[0, 9]]


@pytest.mark.parametrize("options", OPTIONS)
@torch.no_grad()
def test_prefill_then_steps_equal_one_long_forward(where, options):
    layer, u = make(Mamba2, where, **options, layer_idx=3), torch.randn(2, 30, 32, device=where)
    expected = reference(copy.deepcopy(layer).double(), u.double())
    states = layer.allocate_inference_cache(2, 30)
    assert (
        error(torch.cat([layer.step(part, *states)[0] for part in u.split([2, 1, 26, 1], 1)], 1), expected)
        < 1e-4
    )

    inference, outputs = SimpleNamespace(seqlen_offset=0, key_value_memory_dict={}), []
    layer(-u, inference_params=inference)  # A new prompt must forget this one.
    for part in u.split([28, 1, 1], 1):
        outputs.append(layer(part, inference_params=inference))
        inference.seqlen_offset += part.shape[1]
    assert error(torch.cat(outputs, 1), expected) < 1e-4


@torch.no_grad()
def test_packed_prompts_continue_as_a_batch(best):
    layer, u = make(Mamba2, best, layer_idx=0), torch.randn(1, 14, 32, device=best)
    inference = SimpleNamespace(seqlen_offset=0, key_value_memory_dict={})
    layer(u[:, :12], cu_seqlens=torch.tensor([0, 2, 12], device=best), inference_params=inference)
    inference.seqlen_offset = 10
    expected = [layer(u[:, [0, 1, 12]])[:, -1:], layer(u[:, [*range(2, 12), 13]])[:, -1:]]
    assert error(layer(u[0, 12:, None], inference_params=inference), torch.cat(expected)) < 1e-4


@pytest.mark.parametrize("offsets", [[0, 5, 20], [1, 12], [0, 8, 4, 12]])
def test_malformed_offsets_raise(best, offsets):
    layer, u = make(Mamba2, best, layer_idx=0), torch.randn(1, 12, 32, device=best)
    for inference in None, SimpleNamespace(seqlen_offset=0, key_value_memory_dict={}):
        with pytest.raises(ValueError, match="cu_seqlens"):
            layer(u, cu_seqlens=torch.tensor(offsets, device=best), inference_params=inference)


@both_layers
def test_compiles_to_one_graph_for_all_lengths(best, kind):
    torch.compiler.reset()
    layer = make(kind, best)
    # Inductor takes a C++ compiler half a minute for the CPU.
    compiled = torch.compile(
        layer, fullgraph=True, dynamic=True, backend="aot_eager" if best == "cpu" else "inductor"
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        for length in 20, 75:
            u = torch.randn(2, length, 32, device=best)
            assert worst(results(layer, u, compiled), results(layer, u)) < 1e-5


@torch.no_grad()
def test_a_compiled_step_updates_its_states(best):
    layer, u = make(Mamba2, best), torch.randn(2, 3, 32, device=best)
    step = torch.compile(layer.step, fullgraph=True, backend="aot_eager" if best == "cpu" else "inductor")
    states = layer.allocate_inference_cache(2)
    assert error(torch.cat([step(token.clone(), *states)[0] for token in u.split(1, 1)], 1), layer(u)) < 1e-4


@both_layers
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_saved_trace_takes_other_lengths(best, kind):
    layer, file = make(kind, best), io.BytesIO()
    torch.jit.save(torch.jit.trace(layer, torch.randn(1, 9, 32, device=best)), file)
    traced, u = torch.jit.load(io.BytesIO(file.getvalue())), torch.randn(2, 70, 32, device=best)
    assert worst(results(traced, u)[:2], results(layer, u)[:2]) < 1e-6


@both_layers
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_changes_no_bit(best, kind, reentrant):
    layer, u = make(kind, best), torch.randn(2, 70, 32, device=best, requires_grad=True)
    expected = torch.autograd.grad(layer(u).sum(), [u, *layer.parameters()])
    checkpoint(layer, u, use_reentrant=reentrant).sum().backward()
    assert all(torch.equal(leaf.grad, wanted) for leaf, wanted in zip([u, *layer.parameters()], expected))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@both_layers
def test_training_in_a_cuda_graph(kind):
    layer, u = make(kind, "cuda"), torch.randn(2, 300, 32, device="cuda")
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(layer), (torch.zeros_like(u).requires_grad_(),))
    assert worst(results(graphed, u), results(layer, u)) < 1e-6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@torch.no_grad()
def test_decoding_in_a_cuda_graph():
    layer, u = make(Mamba2, "cuda"), torch.randn(2, 5, 32, device="cuda")
    token, states, graph, outputs = (
        u[:, :1].clone(),
        layer.allocate_inference_cache(2),
        torch.cuda.CUDAGraph(),
        [],
    )
    layer.step(token, *layer.allocate_inference_cache(2))
    with torch.cuda.graph(graph):
        y, _, _ = layer.step(token, *states)
    for given in u.split(1, 1):
        token.copy_(given)
        graph.replay()
        outputs.append(y.clone())
    assert error(torch.cat(outputs, 1), layer(u)) < 1e-4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_slow_heads_do_not_drift_in_the_default_cache(best, dtype):
    layer = Mamba2(**SIZES, layer_idx=0, device=best, dtype=dtype)
    layer.A_log.zero_(), layer.dt_bias.fill_(-9), layer.D.zero_()
    u, inference = torch.randn(1, 2300, 32, device=best).to(dtype), SimpleNamespace(key_value_memory_dict={})
    expected = copy.deepcopy(layer).float()(u.float())[:, -1:]
    for inference.seqlen_offset, part in enumerate(u.split([2000] + [1] * 300, 1)):
        y = layer(part, inference_params=inference)
    assert error(y, expected) < TOLERANCES[dtype]
    for states in inference.key_value_memory_dict[0], layer.allocate_inference_cache(1):
        assert [state.dtype for state in states] == [dtype, torch.float32]
    assert layer.allocate_inference_cache(1, dtype=dtype)[1].dtype == dtype


def test_steps_with_gradients_on_leave_no_history_in_the_states(best):
    layer, u = make(Mamba2, best), torch.randn(2, 4, 32, device=best)
    states = layer.allocate_inference_cache(2)
    assert (
        error(torch.cat([layer.step(part, *states)[0] for part in u.split([2, 1, 1], 1)], 1), layer(u)) < 1e-4
    )
    assert not any(state.requires_grad for state in states)


def test_seq_idx_and_cu_seqlens_both_separate(best):
    layer, u = make(Mamba2, best), torch.randn(1, 12, 32, device=best)
    seq_idx = torch.tensor([[1] * 4 + [0] * 8], dtype=torch.int32, device=best)
    packed = layer(u, seq_idx=seq_idx, cu_seqlens=torch.tensor([0, 8, 12], device=best))
    assert error(packed, torch.cat([layer(part) for part in u.split(4, 1)], 1)) < 1e-4


@both_layers
def test_flops_are_counted_beyond_the_projections(best, kind):
    layer, u = make(kind, best), torch.randn(2, 20, 32, device=best)
    with FlopCounterMode(display=False) as counter:
        layer(u)
    projections = 2 * 40 * (layer.in_proj.weight.numel() + layer.out_proj.weight.numel())
    scans = 4 * 40 * 64 * 16 * (2 if kind is BiMamba2 else 1)
    convolution = 2 * 40 * layer.conv1d.weight.numel()
    assert counter.get_total_flops() == pytest.approx(projections + scans + convolution, rel=0.01)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
def test_a_stack_of_24_bimamba2_layers(best, dtype, tolerance):
    """Residual, with the branches scaled by depth as Mamba's models start them."""
    layers, u = (
        torch.nn.ModuleList(make(BiMamba2, best) for _ in range(24)),
        torch.randn(1, 70, 32, device=best),
    )
    exact = copy.deepcopy(layers).double()

    def stack(layers, run, u):
        for layer in layers:
            u = u + run(layer, u * u.square().mean(-1, keepdim=True).rsqrt()) / 24**0.5
        return u

    def by_name(found):
        """Each parameter's gradients over all layers. One layer has too few of some to judge by."""
        count = (len(found) - 2) // 24
        return [*found[:2], *(torch.stack(found[2 + index :: count]) for index in range(count))]

    run = torch.autocast(best, torch.bfloat16, dtype != torch.float32)(BiMamba2.forward)
    found = results(layers, u, lambda u: stack(layers, run, u))
    expected = results(exact, u.double(), lambda u: stack(exact, reference, u))
    assert worst(by_name(found), by_name(expected)) < tolerance


@both_layers
def test_new_lengths_and_batches_soon_compile_nothing(where, kind, tmp_path, monkeypatch):
    layer = kind(d_model=24, d_state=8, headdim=8, d_conv=5, device=where)  # Sizes that no other test has.

    def kernels_built(*shapes):
        monkeypatch.setenv("EFT_DUMP", str(folder := tmp_path / str(shapes)))
        folder.mkdir()
        for shape in shapes:
            layer(torch.randn(*shape, 24, device=where)).square().sum().backward()
        return sorted(file.name for file in folder.iterdir())

    assert kernels_built((1, 1), (2, 16), (2, 130), (1, 131))
    assert kernels_built((3, 7), (1, 64), (2, 99), (4, 33), (1, 200)) == []


def test_bad_sizes_are_named():
    for kind, options, name in [
        (Mamba2, {"headdim": 48}, "headdim"),
        (Mamba2, {"ngroups": 3}, "ngroups"),
        (Mamba2, {"d_ssm": 128}, "d_ssm"),
        (BiMamba2, {"d_conv": 4}, "d_conv"),
    ]:
        with pytest.raises(ValueError, match=name):
            kind(**{**SIZES, **options})
    with pytest.raises(ValueError, match="u must have shape"):
        Mamba2(**SIZES)(torch.zeros(2, 5, 31))


@both_layers
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_gradients_for_each_sample(best, kind):
    layer, u = make(kind, best), torch.randn(3, 1, 20, 32, device=best)

    def loss(parameters, u):
        return torch.func.functional_call(layer, parameters, u).sin().sum()

    found = torch.vmap(torch.func.grad(loss), (None, 0))(dict(layer.named_parameters()), u)
    exact = copy.deepcopy(layer).double()
    for index, sample in enumerate(u.double()):
        expected = torch.autograd.grad(reference(exact, sample).sin().sum(), list(exact.parameters()))
        assert worst([gradients[index] for gradients in found.values()], expected) < 1e-4


def test_two_processes_train_as_one(tmp_path, monkeypatch):
    errors = read_errors("two_processes.py", 2, tmp_path, monkeypatch)
    assert list(errors) == ["ddp", "fsdp", "fully_shard", "tensor_parallel", "sequence_parallel", "compiled"]
    assert all(value < 1e-4 for value in errors.values()), errors

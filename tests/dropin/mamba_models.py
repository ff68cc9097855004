"""Runs published Mamba models as a user would, and prints each check's name and relative error.

Usage: python -m eft mamba_models.py mamba_ssm|bimamba DEVICE, or python mamba_models.py transformers DEVICE
"""

import collections
import contextlib
import copy
import io
import sys
from unittest import mock

import torch

import eft
from eft.ops import _glue

DEVICE = sys.argv[2]
torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = False


def errors(found, expected):
    assert len(found) == len(expected)
    return torch.stack(
        [(a.double() - b.double()).norm() / b.double().norm() for a, b in zip(found, expected)]
    )


def report(name, found, expected):
    print(name, errors(found, expected).max().item(), flush=True)


@contextlib.contextmanager
def running(*operators):
    """Fails unless all these operators of the C library run."""
    calls, originals = collections.Counter(), dict(vars(_glue.native))
    for name, function in originals.items():
        setattr(
            _glue.native, name, lambda name=name, run=function, **given: (calls.update([name]), run(**given))
        )
    yield
    vars(_glue.native).update(originals)
    assert set(operators) <= set(calls), calls


def results(layer, u):
    """The output, and the gradients of the input and of each parameter that is used, by name."""
    u = u.detach().requires_grad_()
    with contextlib.redirect_stdout(io.StringIO()):  # Bi-Mamba2 prints a shape.
        y = layer(u)
    y.backward(y.detach().sin())
    gradients = [value.grad for _, value in sorted(layer.named_parameters()) if value.grad is not None]
    layer.zero_grad(set_to_none=True)
    return [y, u.grad, *gradients]


def exchange_weights(original, kind, **options):
    ours = kind(**options).to(DEVICE)
    ours.load_state_dict(original.state_dict())
    original.load_state_dict(ours.state_dict())
    return ours


def check_mamba_ssm():
    from mamba_ssm import Mamba, Mamba2

    options = dict(d_model=256, d_state=64, d_conv=4, expand=2, headdim=128)
    layer, u = Mamba2(**options, layer_idx=0).to(DEVICE), torch.randn(2, 512, 256, device=DEVICE)
    expected = results(exchange_weights(layer, eft.nn.Mamba2, **options), u)
    with running("conv1d", "conv1d_backward"):
        report("mamba2", results(layer, u), expected)
    check_mamba1()
    check_blocks()
    report_error_ratio(copy.deepcopy(layer).bfloat16(), u[:, :300].bfloat16(), **options)

    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined
    from mamba_ssm.utils.generation import InferenceParams

    check_hooks("hooks", Mamba(16, layer_idx=0).to(DEVICE), "x_proj")
    globals()["imported_earlier"] = mamba_chunk_scan_combined
    eft.accelerate()
    assert globals()["imported_earlier"] is eft.ops.mamba_chunk_scan_combined
    with running("chunk_scan", "chunk_scan_backward", "gated_norm"):
        report("accelerated", results(layer, u), expected)
    inference = InferenceParams(512, 2)
    with running("chunk_scan", "mixer_step", "gated_norm"), torch.no_grad():
        layer(u[:, :70], inference_params=inference)
        inference.seqlen_offset = 70
        report("decoding", [layer(u[:, 70:71], inference_params=inference)], [expected[0][:, 70:71]])

    small = Mamba2(32, d_state=16, headdim=16, layer_idx=0).to(DEVICE)
    check_hooks("hooks_accelerated", small, "norm")
    check_offsets(small)
    check_steps()
    check_float64()
    check_generate()


@torch.no_grad()
def check_hooks(name, layer, third):
    """A hook that doubles a submodule's output does what doubling its weights does, in decoding too."""
    from mamba_ssm.utils.generation import InferenceParams

    u, found, expected = torch.randn(2, 9, layer.d_model, device=DEVICE), [], []
    for child in "conv1d", "out_proj", third:
        hooked, doubled, inference = copy.deepcopy(layer), copy.deepcopy(layer), InferenceParams(9, 2)
        getattr(hooked, child).register_forward_hook(lambda module, inputs, y: 2 * y)
        for parameter in getattr(doubled, child).parameters():
            parameter *= 2
        prompt = hooked(u[:, :8], inference_params=inference)
        inference.seqlen_offset = 8
        found += [hooked(u), torch.cat([prompt, hooked(u[:, 8:], inference_params=inference)], 1)]
        expected += [doubled(u)] * 2
    report(name, found, expected)


@torch.no_grad()
def check_offsets(layer):
    """Upstream ignores cu_seqlens alone, except to find each sequence's states."""
    from mamba_ssm.utils.generation import InferenceParams

    layer.use_mem_eff_path = False
    u, offsets = torch.randn(1, 14, 32, device=DEVICE), torch.tensor([0, 5, 12], device=DEVICE).int()
    report("offsets", [layer(u[:, :12], cu_seqlens=offsets)], [layer(u[:, :12])])
    inference = InferenceParams(14, 2)
    prompts = layer(u[:, :12], cu_seqlens=offsets, inference_params=inference)
    inference.seqlen_offset = 7
    steps = layer(u[0, 12:, None], inference_params=inference)
    found = [torch.cat([prompt, step[None]], 1) for prompt, step in zip(prompts.split([5, 7], 1), steps)]
    report("packed_prompts", found, [layer(u[:, [*range(5), 12]]), layer(u[:, [*range(5, 12), 13]])])


@torch.no_grad()
def check_steps():
    """A small batch gets the fused step, and a large one the layer's own."""
    from mamba_ssm import Mamba2
    from mamba_ssm.utils.generation import InferenceParams

    found, expected = [], []
    for batch, operator in (2, "mixer_step"), (9, "state_update"):
        for options in (
            {"D_has_hdim": True, "ngroups": 2, "bias": True},
            {"norm_before_gate": True},
            {"rmsnorm": False},
        ):
            layer = Mamba2(32, d_state=16, headdim=16, layer_idx=0, device=DEVICE, **options)
            layer.D.normal_()
            u, inference = torch.randn(batch, 7, 32, device=DEVICE), InferenceParams(7, batch)
            layer(u[:, :5], inference_params=inference)
            inference.seqlen_offset = 5
            with running(operator):
                found.append(
                    torch.cat([layer(token, inference_params=inference) for token in u[:, 5:].split(1, 1)], 1)
                )
            expected.append(layer(u)[:, 5:])
    report("steps", found, expected)


def check_float64():
    from mamba_ssm.ops.triton.layernorm_gated import RMSNorm, rms_norm_ref

    norm, x = RMSNorm(16, device=DEVICE, dtype=torch.float64), torch.randn(3, 16, device=DEVICE).double()
    report("float64", [norm(x)], [rms_norm_ref(x, norm.weight, None, eps=norm.eps)])


def check_generate():
    """It makes CUDA events, whatever the device."""
    from mamba_ssm.models.mixer_seq_simple import MambaConfig, MambaLMHeadModel

    options = dict(layer="Mamba2", d_state=16, headdim=16)
    model = MambaLMHeadModel(MambaConfig(d_model=32, n_layer=1, vocab_size=16, ssm_cfg=options)).to(DEVICE)
    with contextlib.redirect_stdout(io.StringIO()):
        out = model.generate(
            torch.ones(1, 4, dtype=torch.long, device=DEVICE), max_length=7, enable_timing=True,
            output_scores=True, return_dict_in_generate=True,
        )  # fmt: skip
    report("generate", [torch.stack(out.scores, 1)], [model(out.sequences.clone()).logits[:, 3:-1]])


def report_error_ratio(layer, u, **options):
    """Of eft's error in bf16 to mamba_ssm's, on whichever result is worst for eft."""
    exact = eft.nn.Mamba2(**options).to(DEVICE)
    exact.load_state_dict(layer.state_dict())
    expected, ours = results(exact, u.float()), results(exact.bfloat16(), u)
    print("error_ratio", (errors(ours, expected) / errors(results(layer, u), expected)).max().item())


def check_blocks():
    """The fused add and norm, of both kinds, against the same blocks with torch's norm after a plain add."""
    from mamba_ssm.modules.block import Block
    from mamba_ssm.ops.triton import layer_norm

    class Mixer(torch.nn.Linear):
        def forward(self, u, inference_params):
            return super().forward(u).sin()

    class Stack(torch.nn.ModuleList):
        def forward(self, u):
            residual = None
            for block in self:
                u, residual = block(u, residual)
            return u + residual

    def make(is_fused):
        torch.manual_seed(0)
        norms = (
            layer_norm.RMSNorm if is_fused else lambda width: torch.nn.RMSNorm(width, 1e-5),
            torch.nn.LayerNorm,
        )
        return Stack(
            Block(24, lambda width: Mixer(width, width), torch.nn.Identity, norm, is_fused, True)
            for norm in norms
        )

    u = torch.randn(2, 9, 24, device=DEVICE)
    with eft.accelerate(), running("add_norm", "add_norm_backward"):
        report("blocks", *(results(make(is_fused).to(DEVICE), u) for is_fused in (True, False)))
        # Upstream's kernel still serves what eft's has not.
        norm = layer_norm.RMSNorm(24, dropout_p=0.5, device=DEVICE)
        _, dropped = norm(u, prenorm=True)
        assert 0.3 < (dropped == 0).float().mean() < 0.7
        report("dropout", [dropped], [2 * u * (dropped != 0)])


def check_mamba1():
    """Its fused path and its plain one, against its own reference in torch."""
    from mamba_ssm.modules import mamba_simple
    from mamba_ssm.ops import selective_scan_interface as interface

    layer, u = mamba_simple.Mamba(16).to(DEVICE), torch.randn(2, 21, 16, device=DEVICE)
    with running("selective_resume", "selective_resume_backward", "conv1d_backward"):
        fused = results(layer, u)
    layer.use_fast_path = False
    plain = results(layer, u)
    with mock.patch.multiple(
        mamba_simple, selective_scan_fn=interface.selective_scan_ref, causal_conv1d_fn=None
    ):
        expected = results(layer, u)
    report("mamba1", fused + plain, 2 * expected)
    with eft.accelerate(), mock.patch.object(interface, "selective_scan_cuda", None):
        plain = results(layer, u)
        layer.use_fast_path = True
        report("mamba1_accelerated", results(layer, u) + plain, 2 * expected)

    u, delta = torch.rand(2, 2, 6, 9, device=DEVICE)
    A, B, C = (-torch.rand(6, 4, device=DEVICE).requires_grad_() for _ in range(3))

    def with_fixed_B_and_C(scan):
        y, last_state = scan(u, delta, A, B, C, return_last_state=True)
        return y, last_state, *torch.autograd.grad(y.sum(), (A, B, C))

    report("fixed", *map(with_fixed_B_and_C, (interface.selective_scan_fn, interface.selective_scan_ref)))


def check_bimamba():
    """The example of its README. The published kernels give wrong values, so only a mended copy's count."""
    from ssd.modules import BiMamba2

    # With its single head, the norm would leave of D's gradient little but rounding error.
    options = dict(d_model=32, d_state=64, d_conv=7, expand=2, headdim=16, use_mem_eff_path=False)
    layer, u = BiMamba2(**options).to(DEVICE), torch.randn(2, 64, 32, device=DEVICE)
    expected = results(exchange_weights(layer, eft.nn.BiMamba2, **options), u)
    report("unchanged", results(layer, u), expected)
    eft.accelerate()
    with running("conv1d", "chunk_scan", "chunk_scan_backward", "gated_norm"):
        report("accelerated", results(layer, u), expected)


def check_transformers():
    sys.modules["mamba_ssm"] = None  # As if it were not installed.
    from transformers import Mamba2Config, Mamba2ForCausalLM

    sizes = dict(hidden_size=64, num_heads=8, head_dim=16, state_size=16, n_groups=1, chunk_size=16)
    config = Mamba2Config(**sizes, vocab_size=50, num_hidden_layers=2, pad_token_id=0, eos_token_id=None)
    model = Mamba2ForCausalLM(config).to(DEVICE)
    for (
        parameter
    ) in model.parameters():  # The convolution's bias starts at 0, where padding would do no harm.
        parameter.data += 0.1 * torch.randn_like(parameter)
    tokens = torch.randint(1, 50, (2, 70), device=DEVICE)
    tokens[0, :9] = 0
    mask = (tokens != 0).long()

    def train(model):
        out = model.train()(
            tokens, attention_mask=mask, labels=tokens.masked_fill(mask == 0, -100), use_cache=False
        )
        return [out.logits[mask == 1], *torch.autograd.grad(out.loss, list(model.parameters()))]

    def generate(model):
        options = dict(max_new_tokens=6, do_sample=False, output_logits=True, return_dict_in_generate=True)
        return model.eval().generate(tokens, attention_mask=mask, **options).logits

    trained, generated = train(model), generate(model)
    stack = copy.deepcopy(model)
    for block in stack.backbone.layers:
        ours = eft.nn.Mamba2(64, d_state=16, headdim=16, device=DEVICE)
        ours.load_state_dict(block.mixer.state_dict())
        block.mixer.forward = lambda hidden_states, *_, layer=ours, **__: layer(hidden_states)
    report("layers", [stack(tokens[1:], use_cache=False).logits], [model(tokens[1:], use_cache=False).logits])

    eft.accelerate()
    with running("conv1d_backward", "chunk_scan_backward"):
        report("training", train(model), trained)
    with running("conv1d", "chunk_scan", "mixer_step"):
        report("generating", generate(model), generated)


globals()[f"check_{sys.argv[1]}"]()

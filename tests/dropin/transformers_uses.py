"""Puts small transformers models to many uses, and compares the results with those of their own torch code.

Usage: python transformers_uses.py FILE DEVICE MODEL... writes the torch code's results to the file, and then
tries eft.accelerate(). With `python -m eft`, it reads the file and tries the drop-in. Either way it prints
a model, a use and the relative error on each line.
"""

import copy
import functools
import re
import sys
import warnings
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad

import eft
from eft.ops import _glue

FILE, DEVICE, *MODELS = sys.argv[1:]
IS_DROPPED_IN = "_eft_hook" in sys.modules
warnings.simplefilter("ignore")
torch.backends.cudnn.allow_tf32 = False
sys.modules["kernels"] = None  # It would look for kernels on the network.
if not IS_DROPPED_IN:
    sys.modules["mamba_ssm"] = sys.modules["causal_conv1d"] = None

import transformers  # noqa: E402
from transformers.integrations import hub_kernels  # noqa: E402

# Some releases keep CPU tensors from the kernels, which would leave nothing to try without a GPU.
getattr(hub_kernels, "_PACKAGE_SUPPORTED_DEVICES", {}).clear()

HAS_FUNCTIONS = hasattr(hub_kernels, "use_kernel_func_from_hub_with_fallback")  # From release 5.15.
COMMON = dict(vocab_size=50, hidden_size=32, num_hidden_layers=1, pad_token_id=0, eos_token_id=None)
HYBRID = dict(num_attention_heads=2, num_key_value_heads=2, intermediate_size=32, num_hidden_layers=2)
HEADS = dict(mamba_n_heads=4, mamba_d_head=16, mamba_d_state=16, mamba_chunk_size=16)
MAMBA2 = dict(num_heads=4, head_dim=16, state_size=16, chunk_size=16, n_groups=2)
MAMBA1 = ("Mamba", "FalconMamba", "Jamba")
CONFIGS = {
    "Mamba": dict(num_hidden_layers=2),
    "FalconMamba": dict(num_hidden_layers=2),
    "Mamba2": dict(MAMBA2, time_step_limit=(0.02, 0.05), num_hidden_layers=3),
    "Mamba2-gelu": dict(MAMBA2, hidden_act="gelu", use_bias=True, use_conv_bias=False),
    "Jamba": dict(
        HYBRID,
        attn_layer_period=2,
        attn_layer_offset=1,
        num_experts=1,
        num_experts_per_tok=1,
        use_mamba_kernels=False,
    ),
    "Bamba": dict(HYBRID, **HEADS, attn_layer_indices=[1]),
    "FalconH1": dict(HYBRID, **HEADS, mamba_d_ssm=64, num_hidden_layers=1),
    "Zamba": dict(HYBRID, num_hidden_layers=5, attn_layer_period=1, attn_layer_offset=0),
    "Zamba2": dict(
        HYBRID, layers_block_type=["mamba", "hybrid"], n_mamba_heads=4, mamba_d_state=16, chunk_size=16
    ),
    "Lfm2": dict(HYBRID, full_attn_idxs=[1]),
}
TOKENS = torch.randint(1, 50, (2, 12), generator=torch.Generator().manual_seed(0)).to(DEVICE)
MASK = (torch.arange(12) >= torch.tensor([[0], [5]])).long().to(DEVICE)


def make(name):
    torch.manual_seed(0)
    config = getattr(transformers, f"{name.partition('-')[0]}Config")(**{**COMMON, **CONFIGS[name]})
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for parameter in model.parameters():  # Biases start at 0, where padding would do no harm.
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.to(DEVICE).eval()


def logits(model, **options):
    return model(TOKENS, use_cache=False, **options).logits


def gradients(loss, model, **options):
    found = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True, **options)
    return torch.cat([gradient.flatten() for gradient in found])


def padded_training(model):
    y = logits(model.train(), attention_mask=MASK)[MASK == 1]
    return y, gradients(y.sin().sum(), model)


def hooked_training(model):
    for name, module in model.named_modules():
        if name.rpartition(".")[2] in ("conv1d", "x_proj", "dt_proj", "norm", "out_proj"):
            module.register_forward_hook(lambda module, inputs, y: 1.5 * y)
    return padded_training(model)


def steered_training(model):
    """A hook that changes a block's output in place must reach the next block's norm."""
    first = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))[0]
    first.register_forward_hook(lambda module, inputs, y: y.add_(1) if torch.is_tensor(y) else y)
    return padded_training(model)


def checkpointed_training(model):
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return padded_training(model)


def hidden_states(model):
    return model(TOKENS, use_cache=False, output_hidden_states=True).hidden_states


def padded_generation(model, mask=MASK):
    options = dict(max_new_tokens=3, do_sample=False, output_logits=True, return_dict_in_generate=True)
    return model.generate(TOKENS, attention_mask=mask, **options).logits


def backward_through_cache(model, split):
    first = model(TOKENS[:, :split], use_cache=True)
    key = "cache_params" if "cache_params" in first else "past_key_values"
    y = model(TOKENS[:, split:], use_cache=True, **{key: first[key]}).logits
    return y, gradients(y.sin().sum(), model)


def second_order(model):
    slope = gradients(logits(model.train()).sin().sum(), model, create_graph=True)
    return slope, gradients(slope.square().sum(), model)


def batched_gradients(model):
    y = logits(model)[0, -1, :2]
    weight = model.get_input_embeddings().weight
    return torch.autograd.grad(y, weight, torch.eye(2, device=DEVICE), is_grads_batched=True)


def from_embeddings(model):
    embeddings = model.get_input_embeddings()(TOKENS).detach()
    return (lambda x: model(inputs_embeds=x, use_cache=False).logits), embeddings


def func_gradient(model):
    function, x = from_embeddings(model)
    return [torch.func.grad(lambda x: function(x).sin().sum())(x)]


def forward_mode(model):
    function, x = from_embeddings(model)
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, F.silu(x))))


def float64(model):
    return padded_generation(model.double(), torch.ones_like(MASK))


def meta(model):
    return [torch.tensor(model.to("meta")(TOKENS.to("meta"), use_cache=False).logits.shape)]


USES = {
    **{
        use.__name__: use
        for use in (
            padded_training, hooked_training, padded_generation, second_order, batched_gradients,
            func_gradient, forward_mode, float64, meta, steered_training, checkpointed_training,
            hidden_states,
        )
    },
    "backward_through_chunk": functools.partial(backward_through_cache, split=6),
    "backward_through_step": functools.partial(backward_through_cache, split=11),
}  # fmt: skip


def attempt(use, model):
    try:
        return [tensor.detach() for tensor in USES[use](copy.deepcopy(model))]
    except Exception as error:
        print(use, repr(error), file=sys.stderr)
        return None


def report(name, use, found, expected):
    errors = [(a.double() - b).norm() / b.double().norm() for a, b in zip(found or (), expected)]
    print(name, use, torch.stack(errors).max().item() if found else "inf", flush=True)


def report_packing(name, model):
    """The torch code cannot keep sequences apart, so this compares with each one run alone."""
    mixer = next(module for module in model.modules() if hasattr(module, "dt_bias"))
    x = torch.randn(1, 12, 32, device=DEVICE)
    expected = torch.cat([mixer(part) for part in x.split([5, 7], 1)], 1)
    marks = {"seq_idx": MASK[1:].int(), "cu_seqlens": torch.tensor([0, 5, 12], device=DEVICE).int()}
    for key, value in marks.items():
        report(name, key, [mixer(x, **{key: value})], [expected])


def note_call(calls, key, run, **given):
    calls.add(key)
    if given.get("residual") is not None:
        calls.add("residual")
    run(**given)


def report_compiled(name, model):
    """The graph is whole, and has eft's scan."""
    graphs = []
    backend = aot_autograd(fw_compiler=lambda graph, inputs: graphs.append(graph) or graph)
    compiled = torch.compile(copy.deepcopy(model), backend=backend, fullgraph=True)
    report(name, "compiled", padded_training(compiled), own_results[name, "padded_training"])
    scans = [
        node for node in graphs[0].graph.nodes if re.match(r"eft\.\w*(scan|selective)", str(node.target))
    ]
    print(name, "scans_not_compiled", model.config.num_hidden_layers - len(scans), flush=True)


def report_kernels(name, model):
    """With so many ways out, make sure that the ordinary uses take none."""
    calls, originals = set(), dict(vars(_glue.native))
    for key, run in originals.items():
        setattr(_glue.native, key, functools.partial(note_call, calls, key, run))
    padded_training(copy.deepcopy(model)), padded_generation(model)
    vars(_glue.native).update(originals)
    wanted = {"conv1d", "conv1d_backward", "conv1d_update"}
    if not IS_DROPPED_IN:
        wanted |= {"state_update", "add_norm", "add_norm_backward"}
    if name != "Jamba" and not IS_DROPPED_IN:
        wanted.add("residual")
    if name == "Mamba2" and not IS_DROPPED_IN:
        wanted |= {"chunk_scan", "chunk_scan_backward"}
    elif name in MAMBA1 and (find_spec("mamba_ssm") if IS_DROPPED_IN else True):
        wanted |= {"selective_resume", "selective_resume_backward"}
    if "mixer_step" in calls:  # Which is both steps in one.
        wanted -= {"conv1d_update", "state_update"}
    print(name, "kernels_not_run", len(wanted - calls), flush=True)


models = {name: make(name) for name in MODELS}
if IS_DROPPED_IN:
    own_results = torch.load(FILE)
else:
    own_results = {(name, use): attempt(use, model) for name, model in models.items() for use in USES}
    torch.save(own_results, FILE)
    eft.accelerate()
for name, model in models.items():
    has_mamba2 = hasattr(sys.modules[type(model).__module__], "mamba2_chunk_scan")
    if has_mamba2:
        report_packing(name, model)
    if name in ("Mamba2", *MAMBA1) or (IS_DROPPED_IN and "gelu" not in name):
        report_kernels(name, model)
    if name in ("Mamba2", "Mamba") and not IS_DROPPED_IN and HAS_FUNCTIONS:
        report_compiled(name, model)
    for use in USES:
        if own_results[name, use] is not None:
            report(name, use, attempt(use, model), own_results[name, use])

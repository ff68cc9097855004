"""Small models with seeded weights, and what they should give."""

import json

import tokenizers
import torch
import torch.nn.functional as F
import transformers

from eft.nn import LanguageModel

VOCABULARY = 50
# Without this class, transformers takes one norm over all groups, and so disagrees with mamba_ssm.
GROUPS = 2 if hasattr(transformers.models.mamba2.modeling_mamba2, "Mamba2RMSNormGated") else 1


def shake(model):
    """So that no bias is 0 and no norm's weight is 1, and the next token depends on those before."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def make_theirs(**fields):
    sizes = dict(
        hidden_size=32, num_heads=4, head_dim=16, state_size=16, num_hidden_layers=2, n_groups=GROUPS
    )
    fields = {**sizes, "vocab_size": VOCABULARY, "chunk_size": 16, "eos_token_id": None, **fields}
    return shake(transformers.Mamba2ForCausalLM(transformers.Mamba2Config(**fields))).eval()


def make_ours(width=32, depth=2, vocabulary=VOCABULARY, **layer):
    layer = {"layer": "Mamba2", "d_state": 16, "headdim": 16, **layer}
    config = {
        "d_model": width,
        "n_layer": depth,
        "vocab_size": vocabulary,
        "ssm_cfg": layer,
        "tie_embeddings": False,
    }
    return shake(LanguageModel(config))


def save_as_mamba_ssm_does(model, folder):
    config = {
        "d_model": 32, "d_intermediate": 0, "n_layer": 2, "vocab_size": VOCABULARY, "attn_layer_idx": [],
        "attn_cfg": {}, "ssm_cfg": {"layer": "Mamba2", "d_state": 16, "headdim": 16, "ngroups": GROUPS},
        "rms_norm": True, "residual_in_fp32": True, "fused_add_norm": True, "pad_vocab_size_multiple": 16,
        "tie_embeddings": False,
    }  # fmt: skip
    (folder / "config.json").write_text(json.dumps(config))
    weights = {key.replace("embeddings", "embedding"): value for key, value in model.state_dict().items()}
    for name in (
        "backbone.embedding.weight",
        "lm_head.weight",
    ):  # Padding that would often win, if it were drawn.
        weights[name] = torch.cat([weights[name], 10 * torch.randn(14, 32)])
    torch.save(weights, folder / "pytorch_model.bin")


def save_tokenizer(folder):
    """Each token is its own number."""
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({str(token): token for token in range(VOCABULARY)})
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


def make_prompts(*lengths):
    return [torch.randint(VOCABULARY, (length,)).tolist() for length in lengths]


def continue_theirs(model, prompt, count):
    return model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)[
        0, len(prompt) :
    ].tolist()


def in_float64(tensor):
    return None if tensor is None else tensor.detach().cpu().double()


def project(linear, x):
    weight = in_float64(linear.weight)
    if hasattr(linear, "scales"):
        weight = weight * in_float64(linear.scales)[:, None]
    return F.linear(x, weight, in_float64(linear.bias))


def normalize(norm, x, groups=1):
    x = x.unflatten(-1, (groups, -1))
    return (x * (x.square().mean(-1, True) + norm.eps).rsqrt()).flatten(-2) * in_float64(norm.weight)


def mix(layer, u):
    shared, heads = layer.ngroups * layer.d_state, layer.nheads
    z, xBC, dt = project(layer.in_proj, u).split([layer.d_inner, layer.d_inner + 2 * shared, heads], -1)
    weight, bias = in_float64(layer.conv1d.weight), in_float64(layer.conv1d.bias)
    xBC = F.silu(F.conv1d(F.pad(xBC.T, (layer.d_conv - 1, 0)), weight, bias, groups=len(weight)).T)
    x, B, C = xBC.split([layer.d_inner, shared, shared], -1)
    x = x.unflatten(1, (heads, -1))
    B, C = (
        keys.unflatten(1, (layer.ngroups, -1)).repeat_interleave(heads // layer.ngroups, 1) for keys in (B, C)
    )
    dt = F.softplus(dt + in_float64(layer.dt_bias)).clamp(*layer.dt_limit)[..., None, None]
    state, outputs, rates = 0, [], -in_float64(layer.A_log).exp()[:, None, None]
    for t in range(len(u)):
        state = state * (dt[t] * rates).exp() + dt[t] * x[t, :, :, None] * B[t, :, None]
        outputs.append((state * C[t, :, None]).sum(-1))
    y = (torch.stack(outputs) + in_float64(layer.D).view(heads, -1) * x).flatten(1)
    if not layer.rmsnorm:
        y = y * F.silu(z)
    elif layer.norm_before_gate:
        y = normalize(layer.norm, y, layer.ngroups) * F.silu(z)
    else:
        y = normalize(layer.norm, y * F.silu(z), layer.ngroups)
    return project(layer.out_proj, y)


def expect_logits(model, tokens):
    """After each token, by the recurrence in float64."""
    x = in_float64(model.backbone.embedding.weight)[tokens]
    for block in model.backbone.layers:
        x = x + mix(block.mixer, normalize(block.norm, x))
    return project(model.lm_head, normalize(model.backbone.norm_f, x))[:, : model.config.vocabulary]

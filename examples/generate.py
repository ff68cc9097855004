"""Continues a prompt with a Mamba2 language model, on a GPU if there is one.

    pip install torch huggingface_hub safetensors tokenizers
    python examples/generate.py state-spaces/mamba2-130m "The newt is"

The model is a folder or a name on the Hugging Face hub, saved by mamba_ssm or by transformers.
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import nn

import eft.nn
import eft.ops

DEFAULT_TOKENIZER = "EleutherAI/gpt-neox-20b"  # mamba_ssm's checkpoints use it, but do not hold it.


class Norm(nn.Module):
    def __init__(self, width, eps):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(width)), eps

    def forward(self, x):
        return eft.ops.rmsnorm_fn(x, self.weight, eps=self.eps).to(self.weight.dtype)


class Config(NamedTuple):
    depth: int
    eps: float
    options: dict  # Of eft.nn.Mamba2.
    residual_in_fp32: bool
    is_tied: bool  # Whether the head may be left out, to share the embedding's weights.
    end_tokens: list


class LanguageModel(nn.Module):
    def __init__(self, vocabulary, width, config):
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(
            nn.ModuleDict({"norm": Norm(width, config.eps), "mixer": eft.nn.Mamba2(width, **config.options)})
            for _ in range(config.depth)
        )
        self.norm_f = Norm(width, config.eps)
        self.lm_head = nn.Linear(width, vocabulary, bias=False)
        for layer in self.layers:
            if layer.mixer.rmsnorm:
                layer.mixer.norm.eps = config.eps

    def start(self):
        return [layer.mixer.allocate_inference_cache(1) for layer in self.layers]

    def forward(self, tokens, states):
        """The logits of the token after these. Advances `states`."""
        x = self.embedding(tokens)
        if self.config.residual_in_fp32:
            x = x.float()
        for layer, state in zip(self.layers, states):
            x = x + layer.mixer.step(layer.norm(x), *state)[0]
        return self.lm_head(self.norm_f(x[:, -1])).float()


def find(name, *patterns):
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=list(patterns)))


def read_config(folder):
    text = (folder / "config.json").read_text(encoding="utf-8-sig")
    fields = json.loads(
        text, object_hook=lambda item: float(item["__float__"]) if "__float__" in item else item
    )
    require(fields, "quantization_config", None)
    require(fields, "auto_map", None)  # The checkpoint brings code of its own.
    try:
        is_mamba_ssm = "layer" in (fields.get("ssm_cfg") or {})
        return read_mamba_ssm_config(fields) if is_mamba_ssm else read_transformers_config(fields)
    except KeyError as name:
        raise ValueError(f"its config.json has no {name}") from None


def require(fields, name, *allowed):
    """For a field that would change the results, but that this example does not follow. It may be absent."""
    if fields.get(name, allowed[0]) not in allowed:
        raise ValueError(
            f"its config.json has {name} = {fields[name]!r}, and this example takes {allowed[0]!r}"
        )


def read_mamba_ssm_config(fields):
    options = dict(fields.get("ssm_cfg") or {})
    if options.pop("layer", None) != "Mamba2":
        raise ValueError("its config.json is not that of a Mamba2 model")
    require(fields, "d_intermediate", 0, None)
    require(fields, "attn_layer_idx", [], None)
    require(fields, "rms_norm", True)
    return Config(
        depth=fields["n_layer"],
        eps=1e-5,
        options=options,
        residual_in_fp32=fields.get("residual_in_fp32", True),
        is_tied=fields.get("tie_embeddings", True),
        end_tokens=[],
    )


def read_transformers_config(fields):
    if fields.get("model_type") != "mamba2":
        raise ValueError("its config.json is not that of a Mamba2 model")
    require(fields, "hidden_act", "silu", "swish")
    names = {
        "state_size": "d_state", "conv_kernel": "d_conv", "expand": "expand", "head_dim": "headdim",
        "n_groups": "ngroups", "use_bias": "bias", "use_conv_bias": "conv_bias",
    }  # fmt: skip
    options = {ours: fields[theirs] for theirs, ours in names.items()}
    options["dt_limit"] = tuple(fields.get("time_step_limit") or (0, math.inf))
    ends = fields.get("eos_token_id")
    return Config(
        depth=fields["num_hidden_layers"],
        eps=fields["layer_norm_epsilon"],
        options=options,
        residual_in_fp32=fields.get("residual_in_fp32", True),
        is_tied=fields.get("tie_word_embeddings", True),  # Release 4 leaves it out when it is true.
        end_tokens=ends if isinstance(ends, list) else [ends],
    )


def load_model(name, device, dtype):
    folder = find(name, "*.json", "*.safetensors")
    config = read_config(folder)
    parts = [load_file(file) for file in folder.glob("*.safetensors")]
    if not parts:
        parts = [torch.load(find(name, "pytorch_model.bin") / "pytorch_model.bin", "cpu", weights_only=True)]
    weights = {
        key.removeprefix("backbone.").replace("embeddings.", "embedding."): value.to(device, dtype)
        for part in parts
        for key, value in part.items()
    }
    try:
        if config.is_tied:
            weights.setdefault("lm_head.weight", weights["embedding.weight"])
        with torch.device("meta"):
            model = LanguageModel(*weights["embedding.weight"].shape, config)
        model.load_state_dict(weights, assign=True)
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"its weights and config.json do not make a Mamba2 model: {error}") from None
    return model


def load_tokenizer(name):
    file = find(name, "tokenizer.json") / "tokenizer.json"
    return Tokenizer.from_file(str(file)) if file.exists() else Tokenizer.from_pretrained(DEFAULT_TOKENIZER)


@torch.no_grad()
def generate(model, tokens, count, temperature, vocabulary):
    states, given = model.start(), torch.tensor([tokens], device=model.lm_head.weight.device)
    for _ in range(count):
        logits = model(given, states)[:, :vocabulary]  # The model's own is padded.
        given = (logits / temperature).softmax(1).multinomial(1) if temperature else logits.argmax(1, True)
        yield given.item()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=100, help="the most to add")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 always takes the likeliest token")
    parser.add_argument("--tokenizer", help="a folder or a name on the hub; by default the model's")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    options = parser.parse_args(arguments)
    try:
        model = load_model(options.model, options.device, getattr(torch, options.dtype))
        tokenizer = load_tokenizer(options.tokenizer or options.model)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {options.model}: {error}")
    prompt = tokenizer.encode(options.prompt, add_special_tokens=False).ids
    if not prompt:
        parser.error("the prompt is empty")

    tokens, shown, start = list(prompt), "", time.perf_counter()
    for token in generate(model, prompt, options.tokens, options.temperature, tokenizer.get_vocab_size()):
        if token in model.config.end_tokens or tokenizer.id_to_token(token) in ("<|endoftext|>", "</s>"):
            break
        tokens.append(token)
        text = tokenizer.decode(tokens).rstrip("\ufffd")  # A character may take several tokens.
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print(flush=True)
    print(f"{(len(tokens) - len(prompt)) / (time.perf_counter() - start):.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    main()

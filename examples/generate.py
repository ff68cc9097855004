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


class LanguageModel(nn.Module):
    def __init__(self, vocabulary, width, depth, eps, options):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(
            nn.ModuleDict({"norm": Norm(width, eps), "mixer": eft.nn.Mamba2(width, **options)})
            for _ in range(depth)
        )
        self.norm_f = Norm(width, eps)
        self.lm_head = nn.Linear(width, vocabulary, bias=False)
        for layer in self.layers:
            layer.mixer.norm.eps = eps

    def start(self):
        return [layer.mixer.allocate_inference_cache(1, dtype=torch.float32) for layer in self.layers]

    def forward(self, tokens, states):
        """The logits of the token after these. Advances `states`."""
        x = self.embedding(tokens).float()
        for layer, state in zip(self.layers, states):
            x = x + layer.mixer.step(layer.norm(x), *state)[0]
        return self.lm_head(self.norm_f(x[:, -1])).float()


def find(name, *patterns):
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=list(patterns)))


def read_config(folder):
    """The depth, the norms' epsilon and the options of eft.nn.Mamba2."""
    text = (folder / "config.json").read_text()
    config = json.loads(
        text, object_hook=lambda item: float(item["__float__"]) if "__float__" in item else item
    )
    options = dict(config.get("ssm_cfg") or {})
    if options.pop("layer", None) == "Mamba2":
        if config.get("d_intermediate") or config.get("attn_layer_idx") or not config.get("rms_norm", True):
            raise ValueError("this example takes only Mamba2 layers with RMS norms: no MLP and no attention")
        return config["n_layer"], 1e-5, options
    if config.get("model_type") != "mamba2":
        raise ValueError("its config.json is not that of a Mamba2 model")
    names = {
        "state_size": "d_state", "conv_kernel": "d_conv", "expand": "expand", "head_dim": "headdim",
        "n_groups": "ngroups", "use_bias": "bias", "use_conv_bias": "conv_bias",
    }  # fmt: skip
    options = {ours: config[theirs] for theirs, ours in names.items()}
    options["dt_limit"] = tuple(config.get("time_step_limit") or (0, math.inf))
    return config["num_hidden_layers"], config["layer_norm_epsilon"], options


def load_model(name, device, dtype):
    folder = find(name, "*.json", "*.safetensors")
    depth, eps, options = read_config(folder)
    parts = [load_file(file) for file in folder.glob("*.safetensors")]
    if not parts:
        parts = [torch.load(find(name, "pytorch_model.bin") / "pytorch_model.bin", "cpu", weights_only=True)]
    weights = {
        key.removeprefix("backbone.").replace("embeddings.", "embedding."): value.to(device, dtype)
        for part in parts
        for key, value in part.items()
    }
    weights.setdefault("lm_head.weight", weights["embedding.weight"])
    with torch.device("meta"):
        model = LanguageModel(*weights["embedding.weight"].shape, depth, eps, options)
    model.load_state_dict(weights, assign=True)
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
        if tokenizer.id_to_token(token) in ("<|endoftext|>", "</s>"):
            break
        tokens.append(token)
        text = tokenizer.decode(tokens).rstrip("\ufffd")  # A character may take several tokens.
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print(flush=True)
    print(f"{(len(tokens) - len(prompt)) / (time.perf_counter() - start):.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    main()

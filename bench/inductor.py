"""Times training steps under torch.compile, on eft and on Triton, each in a new process with empty caches."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import clocks
import torch

MODELS = ("gpt2", "llama", "resnet18", "flex-attention")
CACHES = ("EFT_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
STEPS = 30
# Of the gradients' norm. A compiled step may also be twice as far from fp32 as eager's own bf16 is.
TOLERANCE = 0.02

Problem = tuple[Callable[[], torch.Tensor], list[torch.Tensor]]  # A loss, and what it is differentiated by.


def language_model(name: str, layers: int) -> Problem:
    import transformers

    config: Any
    if name == "gpt2":
        config = transformers.GPT2Config(n_layer=layers, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    else:
        sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_key_value_heads": 4}
        config = transformers.LlamaConfig(num_hidden_layers=layers, **sizes)
    config.use_cache = False
    model = transformers.AutoModelForCausalLM.from_config(config).cuda()
    tokens = torch.randint(config.vocab_size, (8, 1024), device="cuda")
    return lambda: model(tokens, labels=tokens).loss, list(model.parameters())


def resnet18() -> Problem:
    import transformers

    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    model = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(layer_type="basic", **sizes)
    ).cuda()
    images, labels = torch.randn(128, 3, 224, 224, device="cuda"), torch.randint(1000, (128,), device="cuda")
    return lambda: torch.nn.functional.cross_entropy(model(images).logits, labels), list(model.parameters())


def flex_attention() -> Problem:
    from torch.nn.attention import flex_attention as flex

    mask = flex.create_block_mask(lambda b, h, q, k: q >= k, None, None, 2048, 2048)
    leaves = [torch.randn(4, 16, 2048, 64, device="cuda", requires_grad=True) for _ in range(3)]

    def loss() -> torch.Tensor:
        inputs = [leaf.bfloat16() if torch.is_autocast_enabled() else leaf for leaf in leaves]
        return flex.flex_attention(*inputs, block_mask=mask).float().square().mean()

    return loss, leaves


def measure(name: str, layers: int) -> dict[str, float]:
    torch.manual_seed(0)
    makers = {"resnet18": resnet18, "flex-attention": flex_attention}
    loss, leaves = makers[name]() if name in makers else language_model(name, layers)
    compiled = torch.compile(loss)

    def step(function: Callable[[], torch.Tensor], is_mixed: bool = True) -> tuple[torch.Tensor, ...]:
        with torch.autocast("cuda", torch.bfloat16, enabled=is_mixed):
            value = function()
        return torch.autograd.grad(value, leaves)

    def error(gradients: tuple[torch.Tensor, ...]) -> float:
        return float((torch.cat([each.flatten() for each in gradients]) - exact).norm() / exact.norm())

    exact = torch.cat([each.flatten() for each in step(loss, is_mixed=False)])
    eager_error = error(step(loss))
    first = clocks.once(lambda: step(compiled))[1]
    steady = statistics.median(clocks.once(lambda: step(compiled))[1] for _ in range(STEPS))
    return {"first": first, "steady": steady, "error": error(step(compiled)), "eager_error": eager_error}


def run_peer(peer: str, name: str, layers: int) -> dict[str, float] | None:
    launcher = ["-m", "eft"] if peer == "eft" else []
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, **{cache: os.path.join(folder, cache) for cache in CACHES}}
        command = [sys.executable, *launcher, __file__, name, "--layers", str(layers), "--here"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"{name} FAILED on {peer}:\n{done.stderr[-3000:]}", flush=True)
        return None
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    is_right = figures["error"] <= max(TOLERANCE, 2 * figures["eager_error"])
    print(
        f"{name:15} {peer:7} first {figures['first']:6.1f} s  steady {figures['steady'] * 1e3:7.2f} ms  "
        f"error {figures['error']:.4f} (eager {figures['eager_error']:.4f}){'' if is_right else '  FAILED'}",
        flush=True,
    )
    return figures if is_right else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(MODELS))
    parser.add_argument("--peers", nargs="+", default=["eft", "triton"], choices=["eft", "triton"])
    parser.add_argument("--layers", type=int, default=2, help="of the language models")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)!r}")
    if options.here:
        print(json.dumps(measure(options.models[0], options.layers)))
        return 0
    results = [run_peer(peer, name, options.layers) for name in options.models for peer in options.peers]
    return int(None in results)


if __name__ == "__main__":
    sys.exit(main())

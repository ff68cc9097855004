"""Training steps for torch.compile: transformers' models with seeded weights, and flex attention."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch

LAYERS = 2
TOKENS = 8, 1024
CLASSES = 1000
# Of the gradients' norm. A compiled step may also be twice as far from fp32 as eager's own bf16 is.
TOLERANCE = 0.02

Loss = Callable[[], torch.Tensor]


@dataclass
class Problem:
    loss: Loss
    leaves: list[torch.Tensor]  # What it is differentiated by.

    def step(self, loss: Loss, is_mixed: bool = True) -> tuple[torch.Tensor, ...]:
        with torch.autocast("cuda", torch.bfloat16, enabled=is_mixed):
            value = loss()
        return torch.autograd.grad(value, self.leaves, materialize_grads=True)

    def gradient(self, loss: Loss, is_mixed: bool = True) -> torch.Tensor:
        return torch.cat([each.flatten() for each in self.step(loss, is_mixed)])

    def errors(self, compiled: Loss) -> dict[str, float]:
        """The relative distances from fp32's gradient."""
        exact = self.gradient(self.loss, is_mixed=False)
        losses = {"error": compiled, "eager_error": self.loss}
        return {
            name: float((self.gradient(loss) - exact).norm() / exact.norm()) for name, loss in losses.items()
        }


def is_right(figures: dict[str, float]) -> bool:
    return figures["error"] <= max(TOLERANCE, 2 * figures["eager_error"])


def build(task: str, kind: str, has_dropout: bool, **settings: object) -> torch.nn.Module:
    import transformers

    config = transformers.AutoConfig.for_model(kind, use_cache=False, **settings)
    for name, value in config.to_dict().items():
        if "drop" in name and isinstance(value, float) and not has_dropout:
            setattr(config, name, 0.0)
    return getattr(transformers, f"AutoModelFor{task}").from_config(config).cuda()


def text(task: str, kind: str, shape: tuple[int, int] = TOKENS, **settings: object) -> Problem:
    model = build(task, kind, num_hidden_layers=LAYERS, **settings)
    tokens = torch.randint(model.config.vocab_size, shape, device="cuda")
    return Problem(lambda: model(tokens, labels=tokens).loss, list(model.parameters()))


def vision(kind: str, batch: int, **settings: object) -> Problem:
    model = build("ImageClassification", kind, num_labels=CLASSES, **settings)
    images = torch.randn(batch, 3, 224, 224, device="cuda")
    labels = torch.randint(CLASSES, (batch,), device="cuda")
    return Problem(
        lambda: torch.nn.functional.cross_entropy(model(images).logits, labels), list(model.parameters())
    )


def flex_attention(has_dropout: bool) -> Problem:
    from torch.nn.attention import flex_attention as flex

    mask = flex.create_block_mask(lambda b, h, q, k: q >= k, None, None, 2048, 2048)
    leaves = [torch.randn(4, 16, 2048, 64, device="cuda", requires_grad=True) for _ in range(3)]

    def loss() -> torch.Tensor:
        inputs = [leaf.bfloat16() if torch.is_autocast_enabled() else leaf for leaf in leaves]
        return flex.flex_attention(*inputs, block_mask=mask).float().square().mean()

    return Problem(loss, leaves)


causal = functools.partial(text, "CausalLM")
DECODER = {"hidden_size": 2048, "intermediate_size": 5632, "num_key_value_heads": 4}

masked = functools.partial(text, "MaskedLM", shape=(16, 512))
RESNET_18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
T5 = {"shape": (16, 512), "num_decoder_layers": LAYERS, "decoder_start_token_id": 0}

Maker = Callable[..., Problem]

TUNED_ON: dict[str, Maker] = {
    "gpt2": functools.partial(causal, "gpt2"),
    "llama": functools.partial(causal, "llama", **DECODER),
    "resnet18": functools.partial(vision, "resnet", 128, **RESNET_18),
    "flex-attention": flex_attention,
    "bert": functools.partial(masked, "bert"),
    "t5": functools.partial(text, "Seq2SeqLM", "t5", **T5),
    "vit": functools.partial(vision, "vit", 128, num_hidden_layers=LAYERS),
    "convnext": functools.partial(vision, "convnext", 64, depths=[1, 1, 1, 1]),
    "swin": functools.partial(vision, "swin", 64, depths=[2, 2], num_heads=[3, 6]),
    "poolformer": functools.partial(vision, "poolformer", 64, depths=[1, 1, 1, 1]),
}
# These are only reported. No choice in the compiler is made by looking at their kernels.
HELD_OUT: dict[str, Maker] = {
    "gemma2": functools.partial(causal, "gemma2", shape=(4, 1024), vocab_size=32000, **DECODER),
    "bloom": functools.partial(causal, "bloom", shape=(4, 1024), hidden_size=1024, vocab_size=50000),
    "gpt-neox": functools.partial(
        causal, "gpt_neox", shape=(4, 1024), hidden_size=2048, intermediate_size=8192
    ),
    "deberta": functools.partial(masked, "deberta-v2", vocab_size=30000),
    "albert": functools.partial(masked, "albert", hidden_size=1024, intermediate_size=4096),
    "phi": functools.partial(causal, "phi", shape=(4, 1024)),
    "electra": functools.partial(masked, "electra"),
    "regnet": functools.partial(vision, "regnet", 64, depths=[1, 1, 1, 1]),
    "segformer": functools.partial(vision, "segformer", 64, depths=[1, 1, 1, 1]),
    "bit": functools.partial(vision, "bit", 64, depths=[1, 1, 1, 1]),
}
MODELS = TUNED_ON | HELD_OUT


def make_problem(name: str, has_dropout: bool = False) -> Problem:
    """With dropout, eager and compiled code draw different numbers."""
    torch.manual_seed(0)
    return MODELS[name](has_dropout=has_dropout)

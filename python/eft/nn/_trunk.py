"""A language model up to its head, as torch modules under mamba_ssm's names."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from ._config import Config
from ._layers import Mamba2


class Norm(nn.Module):  # type: ignore[misc]
    def __init__(self, config: Config, **factory: Any) -> None:
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(config.width, **factory)), config.eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.rmsnorm_fn(x, self.weight, eps=self.eps).to(self.weight.dtype)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, config: Config, **factory: Any) -> None:
        super().__init__()
        self.norm = Norm(config, **factory)
        self.mixer = Mamba2(config.width, **config.layer, **factory)
        if self.mixer.rmsnorm:
            self.mixer.norm.eps = config.eps
        with torch.no_grad():  # So that the sum of all the blocks starts as large as one would.
            self.mixer.out_proj.weight /= config.depth**0.5

    def forward(self, x: Tensor, seq_idx: Tensor | None = None) -> Tensor:
        return x + self.mixer(self.norm(x), seq_idx=seq_idx)


class Backbone(nn.Module):  # type: ignore[misc]
    def __init__(self, config: Config, **factory: Any) -> None:
        super().__init__()
        self.residual_in_fp32 = config.residual_in_fp32
        self.embedding = nn.Embedding(config.tokens, config.width, **factory)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.layers = nn.ModuleList(Block(config, **factory) for _ in range(config.depth))
        self.norm_f = Norm(config, **factory)

    def forward(self, input_ids: Tensor, seq_idx: Tensor | None = None) -> Tensor:
        x = self.embedding(input_ids)
        if self.residual_in_fp32:
            x = x.float()
        for layer in self.layers:
            x = layer(x, seq_idx)
        return self.norm_f(x)

"""Weights in int8, with a scale for each output."""

from __future__ import annotations

import torch
from torch import Tensor, nn

_GREATEST = 127


class Int8Linear(nn.Module):  # type: ignore[misc]
    """Its weight is fixed, but gradients pass through it."""

    def __init__(self, weight: Tensor, bias: nn.Parameter | None) -> None:
        super().__init__()
        weight = weight.float()
        scales = weight.abs().amax(1).clamp(min=torch.finfo(torch.float32).tiny * _GREATEST) / _GREATEST
        self.register_buffer("weight", (weight / scales[:, None]).round_().to(torch.int8))
        self.register_buffer("scales", scales)
        self.register_parameter("bias", bias)

    def widen(self, dtype: torch.dtype) -> Tensor:
        return (self.weight * self.scales[:, None]).to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.widen(x.dtype), self.bias)

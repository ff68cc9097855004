from __future__ import annotations

from torch import Tensor

from eft import ops
from eft.ops import causal_conv1d_fn
from eft.ops._conv import without_history

__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]


def causal_conv1d_update(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None,
    cache_seqlens: Tensor | None = None, conv_state_indices: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Models call this with gradients on, and count on the state's getting no history."""
    return ops.causal_conv1d_update(
        x, without_history(conv_state), weight, bias, activation, cache_seqlens, conv_state_indices
    )

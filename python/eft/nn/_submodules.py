"""A fused operator reads a submodule's weights and never calls it. This says when that comes to the same, and
calls a convolution where it does not."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as all_modules

from ..ops._conv import count_changes

# Quantisers and sharders keep the module, and give it weights of a subclass.
_PLAIN_WEIGHTS = (nn.Parameter, Tensor, type(None))
_FORWARDS = {kind: kind.forward for kind in (nn.Linear, nn.Conv1d, nn.SiLU)}


def is_plain(module: Any, kind: type[nn.Module]) -> bool:
    """Whether calling this module would do just what its class was written to do.

    Adapters, quantisers and parametrizations change the class. Pruning and the older weight norm are hooks.
    Offloading gives the module a `forward` of its own.
    """
    if type(module) is not kind or "forward" in module.__dict__ or _is_hooked(module):
        return False
    if kind in _FORWARDS and type(module).forward is not _FORWARDS[kind]:
        return False
    for weight in module._parameters.values():
        if type(weight) not in _PLAIN_WEIGHTS:
            return False
    return True


def _is_hooked(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or all_modules._global_forward_hooks
        or all_modules._global_forward_pre_hooks
        or all_modules._global_backward_hooks
        or all_modules._global_backward_pre_hooks
    )


def has_plain_convolution(layer: nn.Module, padding: int) -> bool:
    """Whether a layer's `conv1d` and `act` are still a depthwise convolution with this padding, and SiLU."""
    conv = layer.conv1d
    return bool(
        is_plain(conv, nn.Conv1d)
        and is_plain(layer.act, nn.SiLU)
        and conv.groups == conv.in_channels
        and conv.padding == (padding,)
        and conv.padding_mode == "zeros"
        and conv.stride == conv.dilation == (1,)
        and conv.kernel_size == (layer.d_conv,)
    )


def call_convolution(
    layer: nn.Module, x: Tensor, seq_idx: Tensor | None = None, initial_states: Tensor | None = None
) -> Tensor:
    """What eft's convolutions do with x, (batch, channels, length), but by a layer's `conv1d` and `act`."""
    length = x.shape[2]
    if seq_idx is None and initial_states is None:
        return layer.act(layer.conv1d(x)[..., :length])
    check_reach(layer)
    if seq_idx is not None:
        # A module knows nothing of sequences, so they are moved apart, with a window of zeros between.
        places = torch.arange(length, device=x.device) + (layer.d_conv - 1) * count_changes(seq_idx)
        span = int(places.max()) + 1 if places.numel() else length
        places = places[:, None].expand_as(x)
        x = x.new_zeros((*x.shape[:2], span)).scatter(2, places, x)
    start = 0
    if initial_states is not None:
        start, x = initial_states.shape[2], torch.cat([initial_states.to(x.dtype), x], 2)
    y = layer.conv1d(x)[..., start : x.shape[2]]
    if seq_idx is None:
        return layer.act(y)
    is_padding = seq_idx[:, None] < 0
    return layer.act(y.gather(2, places)).masked_fill(is_padding, 0)


def check_reach(layer: nn.Module) -> None:
    """A state, and the gap between sequences, are d_conv - 1 steps long, and begin as zeros."""
    for part in layer.conv1d.modules():
        if isinstance(part, nn.Conv1d):
            reach = part.dilation[0] * (part.kernel_size[0] - 1)
            if reach >= layer.d_conv or part.padding_mode != "zeros":
                raise ValueError(
                    f"to continue from a state or to keep sequences apart, conv1d must pad with zeros and "
                    f"span at most d_conv = {layer.d_conv} steps, but it is {part}: run each sequence whole"
                )

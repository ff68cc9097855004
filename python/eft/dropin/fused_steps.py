"""Gives other libraries' Mamba2 layers eft's step for one token, wherever that is quicker and the same."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn

from ..nn._submodules import is_plain
from ..ops._modes import is_compiling, needs_gradient
from ..ops._step import mixer_step
from .fallback import standing_for, suits_kernels

# With more rows than these, torch's own products are quicker.
_MOST_ROWS, _MOST_ROWS_ON_TENSOR_CORES = 4, 128


@functools.cache
def _has_tensor_cores(device: int) -> bool:
    return bool(torch.cuda.get_device_capability(device) >= (8, 0))


def _is_quicker(u: Tensor) -> bool:
    uses_tensor_cores = u.is_cuda and u.dtype != torch.float32 and _has_tensor_cores(u.get_device())
    return len(u) <= (_MOST_ROWS_ON_TENSOR_CORES if uses_tensor_cores else _MOST_ROWS)


def _has_plain_parts(layer: Any) -> bool:
    conv = layer.conv1d
    is_depthwise = is_plain(conv, nn.Conv1d) and conv.groups == conv.in_channels and conv.dilation == (1,)
    return is_depthwise and is_plain(layer.in_proj, nn.Linear) and is_plain(layer.out_proj, nn.Linear)


def _step(
    layer: Any,
    u: Tensor,
    states: tuple[Tensor, Tensor],
    D: Tensor,
    norm_weight: Tensor | None,
    *settings: Any,
) -> Tensor | None:
    """None if the layer's own code must run. `settings` are the last arguments of `mixer_step`."""
    if u.dim() != 3 or u.shape[1] != 1 or not _is_quicker(u) or torch._C._is_any_autocast_enabled():
        return None
    if layer.activation not in ("silu", "swish") or not _has_plain_parts(layer):
        return None
    inward, conv, outward = layer.in_proj, layer.conv1d, layer.out_proj
    tensors = (
        u[:, 0], *states, inward.weight, inward.bias, conv.weight.squeeze(1), conv.bias,
        layer.dt_bias, layer.A_log, D, norm_weight, outward.weight, outward.bias,
    )  # fmt: skip
    if (
        not u.dtype == inward.weight.dtype == outward.weight.dtype
        or needs_gradient(tensors)
        or not suits_kernels(tensors)
    ):
        return None
    try:
        (y,) = mixer_step(*tensors, *settings)
    except ValueError:  # It has refused a size, before writing anything.
        return None
    return y[:, None]


def fuse_in_mamba_ssm(kind: Any, norm_kind: Any) -> None:
    own = kind.step

    def step(self: Any, hidden_states: Tensor, conv_state: Tensor, ssm_state: Tensor) -> Any:
        norm, y = self.norm if self.rmsnorm else None, None
        has_plain_norm = norm is None or (
            is_plain(norm, norm_kind) and norm.bias is None and norm.group_size == self.d_ssm // self.ngroups
        )
        if has_plain_norm and is_plain(self.act, nn.SiLU) and not is_compiling():
            D = self.D.view(self.nheads, -1) if self.D_has_hdim else self.D
            settings = (
                (None, self.ngroups, 0.0, False)
                if norm is None
                else (norm.weight, self.ngroups, norm.eps, norm.norm_before_gate)
            )
            y = _step(self, hidden_states, (conv_state, ssm_state), D, *settings)
        return own(self, hidden_states, conv_state, ssm_state) if y is None else (y, conv_state, ssm_state)

    kind.step = standing_for(own, step)


def _find_states(cache: Any, index: int) -> tuple[Tensor, Tensor] | None:
    """None unless transformers' own step would update them in place."""
    if cache is None or not cache.has_previous_state(index) or getattr(cache, "offloading", False):
        return None
    layer = cache.layers[index]
    return None if layer.record_past else (layer.conv_states[0], layer.recurrent_states[0])


def fuse_in_transformers(kind: Any, norm_kind: Any) -> None:
    """For releases from 5.15. The cache is the second argument, though its name changes."""
    own = kind.forward

    def fuse(self: Any, hidden_states: Tensor, cache: Any, others: list[Any]) -> Tensor | None:
        norm = self.norm
        if (
            is_compiling()
            or any(isinstance(other, Tensor) for other in others)
            or not is_plain(norm, norm_kind)
        ):
            return None
        states = _find_states(cache, self.layer_idx)
        if not states or getattr(norm, "group_size", len(norm.weight)) * self.n_groups != len(norm.weight):
            return None
        y = _step(
            self, hidden_states, states, self.D, norm.weight, self.n_groups, norm.variance_epsilon, False
        )
        if y is not None and hasattr(cache, "increase_count"):
            cache.increase_count(self.layer_idx, 0)
        return y

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        cache = args[0] if args else kwargs.get("cache", kwargs.get("cache_params"))
        y = fuse(self, hidden_states, cache, [*args[1:], *kwargs.values()])
        return own(self, hidden_states, *args, **kwargs) if y is None else y

    kind.forward = standing_for(own, forward)

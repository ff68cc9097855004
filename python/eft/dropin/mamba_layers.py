"""Keeps the results of mamba_ssm's layers when eft's convolutions appear among their imports.

Given those, a layer hands its submodules' weights to kernels, and stops calling the submodules. So a layer
with one that is not plain is run without its fused path, and with convolutions that do call `conv1d`.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ..nn._submodules import call_convolution, has_plain_convolution, is_plain
from ..ops._conv import latest_inputs, sequence_indices
from ..ops._mixer import mix
from .fallback import (
    Function,
    is_replaced,
    original_of,
    standing_for,
    suits_kernels,
    with_globals,
    with_settings,
)

# Mamba2Simple's two paths take different norms, so the choice between them stays the user's.
_UNFUSED: dict[str, dict[str, bool]] = {
    "Mamba": {"use_fast_path": False},
    "Mamba2": {"use_mem_eff_path": False},
    "Mamba2Simple": {},
}


def call_submodules(module: ModuleType) -> None:
    for name, settings in _UNFUSED.items():
        kind = vars(module).get(name)
        if kind is None or is_replaced(kind.forward):
            continue
        kind.forward = _calling_submodules(kind.forward, settings)
        if hasattr(kind, "step"):
            kind.step = _calling_submodules(kind.step, settings)


def _calling_submodules(method: Any, settings: dict[str, bool]) -> Function:
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_convolution_plain = has_plain_convolution(self, self.d_conv - 1)
        if is_convolution_plain and _are_others_plain(self, method.__globals__):
            return method(self, *args, **kwargs)
        unfused = with_settings(self, **settings)
        if is_convolution_plain:
            return method(unfused, *args, **kwargs)
        convolutions = dict(
            causal_conv1d_fn=functools.partial(_convolve, self),
            causal_conv1d_update=functools.partial(_convolve_step, self),
        )
        return with_globals(method, **convolutions)(unfused, *args, **kwargs)

    return standing_for(method, run)


def _are_others_plain(layer: Any, library: dict[str, Any]) -> bool:
    is_parallel = getattr(layer, "process_group", None) is not None
    kinds = {
        "x_proj": nn.Linear,
        "norm": library.get("RMSNormGated"),
        "out_proj": library["RowParallelLinear"] if is_parallel else nn.Linear,
    }
    for name, child in layer._modules.items():
        if name in kinds and not is_plain(child, kinds[name]):
            return False
    return True


def _convolve(layer: Any, x: Tensor, *_: Any, seq_idx: Tensor | None = None, **__: Any) -> Tensor:
    return call_convolution(layer, x, seq_idx)


def _convolve_step(layer: Any, x: Tensor, state: Tensor, *_: Any) -> Tensor:
    x = x[..., None]
    y = call_convolution(layer, x, None, state[..., state.shape[2] + 1 - layer.d_conv :])
    with torch.no_grad():
        state.copy_(latest_inputs(x, state.shape[2], state))
    return y.squeeze(2)


def separate_wholly(kind: Any) -> None:
    """For Mamba2 on eft's scan, which keeps the sequences of `cu_seqlens` apart. Upstream's does not."""
    method = kind.forward

    def forward(
        self: Any, u: Tensor, seqlen: int | None = None, seq_idx: Tensor | None = None,
        cu_seqlens: Tensor | None = None, inference_params: Any = None,
    ) -> Any:  # fmt: skip
        if inference_params is None:
            cu_seqlens = None  # Upstream uses it only to fill the states.
        elif cu_seqlens is not None and inference_params.seqlen_offset == 0:
            # Each sequence is to go on alone, so the convolution must keep them apart too.
            seq_idx = sequence_indices(cu_seqlens, u.shape[1] if seqlen is None else seqlen, seq_idx)
        return method(self, u, seqlen, seq_idx, cu_seqlens, inference_params)

    if "cu_seqlens" in original_of(method).__code__.co_varnames:
        kind.forward = standing_for(method, forward)


def take_skips_by_channel(module: ModuleType) -> None:
    """With `D_has_hdim`, Mamba2's step repeats each of D's values as if it were a head's, and fails."""
    update = module.selective_state_update
    if update is None:
        return

    def update_state(
        state: Tensor, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, **options: Any
    ) -> Any:
        heads, head_size = x.shape[1:]
        if D.shape == (heads * head_size, head_size):
            D = D[:, 0].view(heads, head_size)
        return update(state, x, dt, A, B, C, D, **options)

    vars(module)["selective_state_update"] = standing_for(update, update_state)


def fuse_bidirectional(module: ModuleType) -> None:
    """Bi-Mamba2's layer has no fused path of its own, and convolves in torch."""
    kind = vars(module).get("BiMamba2")
    if kind is None:
        return
    method = kind.forward

    def forward(self: Any, u: Tensor, *args: Any, **kwargs: Any) -> Any:
        norm, out = self.norm, self.out_proj
        are_plain = has_plain_convolution(self, self.d_conv // 2) and is_plain(norm, module.RMSNormGated)
        if args or kwargs or not (are_plain and self.d_conv % 2 and suits_kernels([u])):
            return method(self, u, *args, **kwargs)
        is_fused = is_plain(out, nn.Linear)
        y, _ = mix(
            self.in_proj(u), self.conv1d.weight.squeeze(1), self.conv1d.bias, self.dt_bias,
            -self.A_log.float().exp(), self.D, head_size=self.headdim, groups=self.ngroups, mlp_size=0,
            dt_limit=self.dt_limit, norm_weight=norm.weight, eps=norm.eps, group_size=norm.group_size or 0,
            norm_before_gate=norm.norm_before_gate, out_weight=out.weight if is_fused else None,
            out_bias=out.bias if is_fused else None, seq_idx=None, is_bidirectional=True,
        )  # fmt: skip
        return y if is_fused else out(y)

    kind.forward = standing_for(method, forward)

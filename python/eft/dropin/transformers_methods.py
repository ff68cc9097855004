"""The rules of transformers_kernels.py for releases up to 5.14, where a mixer has two methods: one that calls
kernels, and one in torch."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..nn._submodules import is_plain
from ..ops._modes import is_compiling
from .fallback import (
    Function,
    original_of,
    standing_for,
    suits_kernels,
    with_globals,
    with_second_order,
    with_settings,
)

# The submodules that the method in torch calls, and whose weights the other hands to kernels.
_BYPASSED = {"conv1d": nn.Conv1d, "conv": nn.Conv1d, "dt_proj": nn.Linear}


def guarded_method(mixer: Any, kernels: dict[str, Function]) -> Function:
    """The method for kernels, calling `kernels` for its module's functions of those names."""
    method = original_of(mixer.cuda_kernels_forward)
    in_torch = getattr(mixer, "torch_forward", None) or mixer.slow_forward
    shared_count = len(inspect.signature(in_torch).parameters) - 2

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        is_packed = any(value is not None for value in (*args[shared_count:], kwargs.get("seq_idx")))
        if not is_packed and not _gives_the_same(self, hidden_states, (*args, *kwargs.values())):
            kwargs.pop("seq_idx", None)
            return in_torch(self, hidden_states, *args[:shared_count], **kwargs)
        # Some releases assign their module's functions whenever a layer is made, so they are read only now.
        functions = _adapt(self, {**method.__globals__, **kernels}, is_packed)
        unfused = with_settings(self, training=False)  # This only chooses the fused path.
        return with_globals(method, **functions)(unfused, hidden_states, *args, **kwargs)

    return standing_for(method, forward)


def _gives_the_same(mixer: Any, hidden_states: Tensor, arguments: Sequence[Any]) -> bool:
    """The method for kernels continues from a cache only by one token, and then has no derivative."""
    if is_compiling():  # The library too takes the other then.
        return False
    if hidden_states.shape[1] == 1:
        if torch.is_grad_enabled():
            return False
    elif any(_holds_states(mixer, argument) for argument in arguments):
        return False
    for name, child in mixer.named_children():
        if name in _BYPASSED and not is_plain(child, _BYPASSED[name]):
            return False
        if name == "act" and not (type(child).__name__.startswith("SiLU") and is_plain(child, type(child))):
            return False
    return suits_kernels([hidden_states, *mixer.parameters(recurse=False)])


def _holds_states(mixer: Any, cache: Any) -> bool:
    answer = getattr(cache, "has_previous_state", False)
    return bool(answer(mixer.layer_idx) if callable(answer) else answer)


def _adapt(mixer: Any, functions: dict[str, Any], is_packed: bool) -> dict[str, Any]:
    for name, in_torch in _IN_TORCH.items():
        if functions.get(name) and not is_packed:
            functions[name] = with_second_order(functions[name], in_torch)
    if functions.get("causal_conv1d_fn"):  # Some releases have Mamba1 look its convolutions up at each call.
        convolutions = functions.get("causal_conv1d_update"), functions["causal_conv1d_fn"]
        functions["_lazy_load_causal_conv1d"] = lambda: convolutions
    if hasattr(mixer, "time_step_limit"):
        # The method in torch clamps dt at every token. Steps are not told to, nor is Zamba2's scan.
        dt_limit = mixer.time_step_limit or (mixer.time_step_min, math.inf)
        functions["selective_state_update"] = ops.selective_state_update
        for name in "mamba_chunk_scan_combined", "selective_state_update":
            functions[name] = functools.partial(functions[name], dt_limit=dt_limit)
    return functions


# Second order needs each kernel in torch, and these releases have only the whole layer so.


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None, **_: Any
) -> Tensor:
    y = F.conv1d(F.pad(x, (weight.shape[1] - 1, 0)), weight[:, None], bias, groups=len(weight))
    return F.silu(y) if activation else y


def _recur(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Time is the second axis. B and C have a last one more, for the state's."""
    outputs = []
    for x_now, dt_now, B_now, C_now in zip(*(tensor.float().unbind(1) for tensor in (x, dt, B, C))):
        added = (dt_now * x_now)[..., None] * B_now
        state = added if state is None else (dt_now[..., None] * A).exp() * state + added
        outputs.append((state * C_now).sum(-1))
    return torch.stack(outputs, 1), state


def _chunk_scan(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, *, D: Tensor, dt_limit: Sequence[float],
    dt_bias: Tensor | None = None, dt_softplus: bool = False, z: Tensor | None = None,
    initial_states: Tensor | None = None, **_: Any,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    dt = dt if dt_bias is None else dt.float() + dt_bias
    dt = (F.softplus(dt) if dt_softplus else dt).clamp(*dt_limit)
    B, C = (tensor.repeat_interleave(x.shape[2] // tensor.shape[2], 2)[..., None, :] for tensor in (B, C))
    y, state = _recur(x, dt[..., None], A[:, None, None], B, C, initial_states)
    y = y + D[:, None] * x
    return y if z is None else y * F.silu(z), state


def _selective_scan(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, z: Tensor,
    delta_bias: Tensor | None, delta_softplus: bool, **_: Any,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    dt = delta.mT if delta_bias is None else delta.mT + delta_bias
    y, state = _recur(u.mT, F.softplus(dt) if delta_softplus else dt, A, B.mT[:, :, None], C.mT[:, :, None])
    return (y.mT + D[:, None] * u) * F.silu(z), state


_IN_TORCH: dict[str, Function] = {
    "causal_conv1d_fn": _convolve,
    "mamba_chunk_scan_combined": _chunk_scan,
    "selective_scan_fn": _selective_scan,
}

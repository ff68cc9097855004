"""transformers' Mamba blocks add their residual last, and the next block begins with its norm. This does both
in one pass. A block still returns the sum, and hands the next one its norm on the side."""

from __future__ import annotations

import inspect
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from ..nn._submodules import is_plain
from ..ops._modes import autocast_dtype, is_compiling
from ..ops._norm import _add_norm, _add_norm_backward
from .fallback import standing_for, suits_kernels, with_settings

# All that a block's `forward` may mention. One that does anything else is left alone.
_KNOWN_NAMES = {"norm", "weight", "dtype", "to", "residual_in_fp32", "torch", "float32", "mixer"}


class _Stack:
    """One call of a model."""

    def __init__(self, blocks: list[nn.Module]) -> None:
        self.following = dict(zip(blocks, blocks[1:]))
        # To a block: its input, and that normalised.
        self.handed: dict[nn.Module, tuple[Tensor, Tensor]] = {}


_stack: ContextVar[_Stack | None] = ContextVar("stack", default=None)


class _AddAndNormalize(torch.autograd.Function):  # type: ignore[misc]
    """Keeps only the sum, from which torch's code can take over where a gradient must be differentiated."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        y, total, *_ = _add_norm(x, weight, None, residual, eps, False, residual.dtype, False)
        ctx.save_for_backward(total, weight)
        ctx.eps = eps
        return y, total

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dtotal: Tensor) -> tuple[Tensor | None, ...]:
        total, weight = ctx.saved_tensors
        is_batched = not (torch._C._has_storage(dy) and torch._C._has_storage(dtotal))
        if torch.is_grad_enabled() or is_batched or not suits_kernels([dy, dtotal]):
            factor = (total.float().square().mean(-1, keepdim=True) + ctx.eps).rsqrt()
            normal, dnormal = total * factor, dy.float() * weight
            dsum = dtotal + factor * (dnormal - normal * (dnormal * normal).mean(-1, keepdim=True))
            return dsum, dsum, (dy * normal).sum(0), None
        arguments = dy, dtotal, total, None, weight, None, ctx.eps, False, total.dtype
        dx, dresidual, dweight, _ = _add_norm_backward(*arguments)
        return dx, dx if dresidual is None else dresidual, dweight, None


class _HandedNorm:
    """Stands for a norm whose result is at hand. Its weight asks for no cast of the block's input."""

    def __init__(self, total: Tensor, normalized: Tensor) -> None:
        self.weight, self.normalized = total, normalized

    def __call__(self, _: Tensor) -> Tensor:
        return self.normalized


class _MixerOutput:
    """Waits to be added to the residual."""

    def __init__(self, x: Tensor, stack: _Stack, following: nn.Module) -> None:
        self.x, self.stack, self.following = x, stack, following

    def __radd__(self, residual: Tensor) -> Tensor:
        x, norm = self.x, self.following.norm
        next_dtype = autocast_dtype(x.device.type) or norm.weight.dtype
        keeps_dtypes = x.dtype == next_dtype and residual.dtype in (x.dtype, torch.float32)
        if not (keeps_dtypes and x.shape == residual.shape and suits_kernels([x, residual, norm.weight])):
            return residual + x
        rows = x.flatten(0, -2), residual.flatten(0, -2)
        try:
            y, total = _AddAndNormalize.apply(*rows, norm.weight, norm.variance_epsilon)
        except ValueError:  # It has refused the width.
            return residual + x
        total = total.view_as(x)
        self.stack.handed[self.following] = total, y.view_as(x)
        return total


def fuse_residuals(model: Any, block: Any, norm: Any) -> None:
    """Takes the three classes."""
    run_model, run_block, run_norm = model.forward, block.forward, norm.forward
    if not set(inspect.unwrap(run_block).__code__.co_names) <= _KNOWN_NAMES:
        return

    def is_ordinary(layer: Any) -> bool:
        """A hook could change the sum, or be what brings the weights, and a checkpoint runs a block alone."""
        if not is_plain(layer, block) or not is_plain(layer.norm, norm) or norm.forward is not run_norm:
            return False
        return not (layer.training and getattr(layer, "gradient_checkpointing", False))

    def forward_model(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or (self.training and getattr(self, "gradient_checkpointing", False)):
            return run_model(self, *args, **kwargs)
        outer = _stack.set(_Stack(list(self.layers)))
        try:
            return run_model(self, *args, **kwargs)
        finally:
            _stack.reset(outer)

    def forward_block(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        stack = None if is_compiling() else _stack.get()
        # Decoding has a fused step of its own, and is bound by the host.
        if stack is None or hidden_states.shape[1] == 1:
            return run_block(self, hidden_states, *args, **kwargs)
        parts: dict[str, Any] = {}
        total, normalized = stack.handed.pop(self, (None, None))
        if total is hidden_states:
            parts["norm"] = _HandedNorm(total, normalized)
        following = stack.following.get(self)
        if is_ordinary(self) and is_ordinary(following):
            parts["mixer"] = lambda *args, **kwargs: _MixerOutput(
                self.mixer(*args, **kwargs), stack, following
            )
        return run_block(with_settings(self, **parts), hidden_states, *args, **kwargs)

    model.forward = standing_for(run_model, forward_model)
    block.forward = standing_for(run_block, forward_block)

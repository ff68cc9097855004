"""The matrix product, softmax and attention."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._glue import gradient, like, operator, sizes
from ._modes import allows_tf32, autocast, may_be_trained


@operator()
def _matmul(run: Any, a: Tensor, b: Tensor) -> tuple[Tensor]:
    c = a.new_empty((*a.shape[:-1], b.shape[-1]))
    run.matmul(a=a, b=b, allow_tf32=allows_tf32(), c=c)
    return (c,)


@gradient(_matmul)
def _(inputs: Any, gradients: Any) -> dict[str, Any]:
    (a, b), (dc,) = inputs, gradients
    return {
        "a": _matmul(dc, b.mT)[0] if may_be_trained(a) else None,
        "b": _matmul(a.mT, dc)[0] if may_be_trained(b) else None,
    }


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` by torch's rules: leading axes broadcast, and either may be a vector."""
    a, b = autocast(a, b)
    if a.dim() == 0 or b.dim() == 0:
        raise ValueError(f"{'b' if a.dim() else 'a'} must have at least one axis")
    if a.dim() == 2 and b.dim() == 2:
        return _matmul(a, b)[0]
    if b.dim() == 1:
        return matmul(a, b.unsqueeze(-1)).squeeze(-1)
    if a.dim() == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2)
    if b.dim() == 2:
        return _matmul(a.flatten(0, -2), b)[0].view(*a.shape[:-1], b.shape[-1])
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (c,) = _matmul(a.expand(*batch, -1, -1).flatten(0, -3), b.expand(*batch, -1, -1).flatten(0, -3))
    return c.view(*batch, *c.shape[1:])


@operator()
def _softmax(run: Any, x: Tensor) -> tuple[Tensor]:
    y = like(x)
    run.softmax(x=x, y=y)
    return (y,)


@operator()
def _softmax_backward(run: Any, dy: Tensor, y: Tensor) -> tuple[Tensor]:
    dx = like(y)
    run.softmax_backward(y=y, dy=dy, dx=dx)
    return (dx,)


@gradient(_softmax, lambda inputs, outputs: outputs)
def _(saved: Any, gradients: Any) -> dict[str, Any]:
    return {"x": _softmax_backward(gradients[0], *saved)[0]}


def softmax(x: Tensor, dim: int = -1) -> Tensor:
    """The softmax along one axis, computed in fp32."""
    moved = x.movedim(dim, -1)
    (y,) = _softmax(moved[None, None].flatten(0, -2))
    return y.view_as(moved).movedim(-1, dim)


@operator()
def _attention(
    run: Any, q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool
) -> tuple[Tensor, Tensor]:
    y, log_totals = like(q), q.new_empty(q.shape[:-1], dtype=torch.float32)
    run.attention(
        q=q, k=k, v=v, scale=scale, causal=causal, allow_tf32=allows_tf32(), y=y, log_totals=log_totals
    )
    return y, log_totals


@operator()
def _attention_backward(
    run: Any, dy: Tensor, y: Tensor, log_totals: Tensor, q: Tensor, k: Tensor, v: Tensor,
    scale: float, causal: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    dq, dk, dv = like(q), like(k), like(v)
    run.attention_backward(
        q=q, k=k, v=v, scale=scale, causal=causal, allow_tf32=allows_tf32(),
        y=y, log_totals=log_totals, dy=dy, dq=dq, dk=dk, dv=dv,
    )  # fmt: skip
    return dq, dk, dv


@gradient(_attention, lambda inputs, outputs: (*outputs, *inputs))
def _(saved: Any, gradients: Any) -> dict[str, Any]:
    return dict(zip("qkv", _attention_backward(gradients[0], *saved)))


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False, scale: float | None = None) -> Tensor:
    """`softmax(scale * q @ k.mT) @ v` for tensors of (batch, heads, length, head_size).

    If `causal`, query i sees keys 0 to i. The scale is by default 1 / sqrt(head_size).
    """
    head_size = sizes("q", q, "batch heads queries head_size")[3]
    scale = max(int(head_size), 1) ** -0.5 if scale is None else scale
    return _attention(*autocast(q, k, v), scale, causal)[0]

"""The expected results, in plain torch. They are given float64 tensors."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    later = torch.ones(q.shape[-2], q.shape[-2], dtype=torch.bool, device=q.device).triu(1)
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(later, -torch.inf).softmax(-1) @ v


def recurrence(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, chunk: int = 128) -> Tensor:
    """h[t] = exp(dt[t] A) h[t-1] + dt[t] B[t] x[t] and y[t] = C[t] h[t], for one group, a chunk at a time."""
    x, dt, B, C = (
        tensor.unflatten(1, (-1, chunk)) for tensor in (x * dt[..., None], dt, B[:, :, 0], C[:, :, 0])
    )
    decay = (dt * A).cumsum(2)
    earlier = torch.ones(chunk, chunk, dtype=torch.bool, device=x.device).tril()[..., None]
    between = (decay[:, :, :, None] - decay[:, :, None]).where(earlier, -torch.inf).exp()
    within = torch.einsum("bctsh,bcshp->bcthp", between * (C @ B.mT)[..., None], x)
    gains = torch.einsum("bcshp,bcsn->bchpn", x * between[:, :, -1, :, :, None], B)
    states = [torch.zeros_like(gains[:, 0])]
    for gain, kept in zip(gains.unbind(1)[:-1], decay[:, :, -1].exp().unbind(1)):
        states.append(states[-1] * kept[..., None, None] + gain)
    carried = torch.einsum("bchpn,bctn->bcthp", torch.stack(states, 1), C) * decay.exp()[..., None]
    return (within + carried).flatten(1, 2)


def scan(
    x: Tensor, dt: Tensor, B: Tensor, C: Tensor, A: Tensor, D: Tensor, bias: Tensor, both_ways: bool
) -> Tensor:
    dt = F.softplus(dt + bias)
    y = recurrence(x, dt, A, B, C) + D[:, None] * x
    return y + recurrence(x.flip(1), dt.flip(1), A, B.flip(1), C.flip(1)).flip(1) if both_ways else y

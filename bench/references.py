"""The expected results, in plain torch. They are given float64 tensors."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias)


def scaled_matmul(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
    block = len(b) // len(b_scales)
    b_scales = b_scales.repeat_interleave(block, 0)
    return (a * a_scales.repeat_interleave(block, 1)) @ (b * b_scales.repeat_interleave(block, 1)).T


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    later = torch.ones(q.shape[-2], q.shape[-2], dtype=torch.bool, device=q.device).triu(1)
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(later, -torch.inf).softmax(-1) @ v


def recurrence(x: Tensor, rates: Tensor, B: Tensor, C: Tensor, chunk: int = 128) -> Tensor:
    """h[t] = exp(rates[t]) h[t-1] + B[t] x[t] and y[t] = C[t] h[t], for one group, a chunk at a time."""
    length = x.shape[1]
    x, rates, B, C = (
        F.pad(tensor, (0, 0) * (tensor.dim() - 2) + (0, -length % chunk)).unflatten(1, (-1, chunk))
        for tensor in (x, rates, B, C)
    )
    decay = rates.cumsum(2)
    earlier = torch.ones(chunk, chunk, dtype=torch.bool, device=x.device).tril()[..., None]
    between = (decay[:, :, :, None] - decay[:, :, None]).where(earlier, -torch.inf).exp()
    within = torch.einsum("bctsh,bcshp->bcthp", between * (C @ B.mT)[..., None], x)
    gains = torch.einsum("bcshp,bcsn->bchpn", x * between[:, :, -1, :, :, None], B)
    states = [torch.zeros_like(gains[:, 0])]
    for gain, kept in zip(gains.unbind(1)[:-1], decay[:, :, -1].exp().unbind(1)):
        states.append(states[-1] * kept[..., None, None] + gain)
    carried = torch.einsum("bchpn,bctn->bcthp", torch.stack(states, 1), C) * decay.exp()[..., None]
    return (within + carried).flatten(1, 2)[:, :length]


def one_way(x: Tensor, rates: Tensor, B: Tensor, C: Tensor, seq_idx: Tensor | None) -> Tensor:
    if seq_idx is not None:  # A decay that leaves nothing in float64 begins each sequence.
        rates = rates.masked_fill(seq_idx.diff(prepend=seq_idx[:, :1])[..., None] != 0, -1000)
    groups = B.shape[2]
    parts = zip(x.chunk(groups, 2), rates.chunk(groups, 2), B.unbind(2), C.unbind(2))
    return torch.cat([recurrence(*part) for part in parts], 2)


def scan(
    x: Tensor, dt: Tensor, B: Tensor, C: Tensor, z: Tensor | None, A: Tensor, D: Tensor, bias: Tensor,
    seq_idx: Tensor | None, both_ways: bool,
) -> Tensor:  # fmt: skip
    dt = F.softplus(dt + bias)
    inputs = x * dt[..., None], dt * A, B, C, seq_idx
    y = one_way(*inputs) + D[:, None] * x
    if both_ways:
        y = y + one_way(*(None if tensor is None else tensor.flip(1) for tensor in inputs)).flip(1)
    return y if z is None else y * F.silu(z)


def convolution(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    windows = F.pad(x, (weight.shape[1] - 1, 0)).unfold(2, weight.shape[1], 1)
    return F.silu((windows * weight[:, None]).sum(3) + bias[:, None])


def accumulate(decays: Tensor, gains: Tensor) -> Tensor:
    """h[t] = decays[t] h[t-1] + gains[t] along the last axis, whose length is a power of two, by pairs."""
    if gains.shape[-1] == 1:
        return gains
    odd = accumulate(
        decays[..., ::2] * decays[..., 1::2], gains[..., ::2] * decays[..., 1::2] + gains[..., 1::2]
    )
    even = F.pad(odd[..., :-1], (1, 0)) * decays[..., ::2] + gains[..., ::2]
    return torch.stack([even, odd], -1).flatten(-2)


def selective_scan(
    u: Tensor, delta: Tensor, B: Tensor, C: Tensor, z: Tensor, A: Tensor, D: Tensor, bias: Tensor
) -> Tensor:
    dt = F.softplus(delta + bias[:, None])[:, :, None]
    states = accumulate((dt * A[..., None]).exp(), dt * u[:, :, None] * B[:, None])
    return ((states * C[:, None]).sum(2) + D[:, None] * u) * F.silu(z)


def hadamard(x: Tensor) -> Tensor:
    matrix = x.new_ones(1, 1)
    while len(matrix) < x.shape[1]:
        matrix = torch.kron(x.new_tensor([[1, 1], [1, -1]]), matrix)
    return x @ matrix


NETWORKS: dict[str, Callable[[Tensor], Tensor]] = {
    "sort": lambda x: x.sort(1).values,
    "argsort": lambda x: x.argsort(1).double(),
    "running-argmax": lambda x: x.cummax(1).indices.double(),
    "hadamard": hadamard,
}

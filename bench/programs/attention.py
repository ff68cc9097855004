"""Causal attention that never stores its scores. Lengths are multiples of 128, and scores are in base 2."""

from typing import Any

import torch
import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


def configs(*choices: tuple[int, int, int, int]) -> list[Any]:
    """A program owns OWN rows, and walks the other side STEP rows at a time."""
    return [
        triton.Config({"OWN": own, "STEP": step}, num_warps=warps, num_stages=stages)
        for own, step, warps, stages in choices
    ]


@triton.jit
def rows_of(tensor, first, ROWS: tl.constexpr, D: tl.constexpr):
    return tensor + (first + tl.arange(0, ROWS))[:, None] * D + tl.arange(0, D)[None, :]


@triton.jit
def attend(
    result, peak, total, query, k, v, own, start, stop, scale, STEP: tl.constexpr, DIAGONAL: tl.constexpr
):
    D: tl.constexpr = query.shape[1]
    keys, values = rows_of(k, start, STEP, D), rows_of(v, start, STEP, D)
    for first in range(start, stop, STEP):
        scores = tl.dot(query, tl.trans(tl.load(keys)))
        if DIAGONAL:
            scores = tl.where(own[:, None] >= first + tl.arange(0, STEP)[None, :], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, decay = tl.exp2(scores * scale - new_peak[:, None]), tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        result = tl.dot(weights.to(query.dtype), tl.load(values), result * decay[:, None])
        peak = new_peak
        keys += STEP * D
        values += STEP * D
    return result, peak, total


@triton.autotune(configs((128, 64, 8, 3), (128, 128, 8, 2), (128, 128, 8, 3), (64, 64, 4, 3)), key=["length"])
@triton.jit
def forward_kernel(
    q, k, v, out, log_totals, length, scale, D: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr
):
    head, first = tl.program_id(1) * length, tl.program_id(0) * OWN
    own, query = first + tl.arange(0, OWN), tl.load(rows_of(q, head + first, OWN, D))
    k, v, scale = k + head * D, v + head * D, scale * LOG2_E
    result, total = tl.zeros([OWN, D], tl.float32), tl.zeros([OWN], tl.float32)
    peak = tl.full([OWN], -float("inf"), tl.float32)
    result, peak, total = attend(result, peak, total, query, k, v, own, 0, first, scale, STEP, False)
    result, peak, total = attend(result, peak, total, query, k, v, own, first, first + OWN, scale, STEP, True)
    tl.store(log_totals + head + own, peak + tl.log2(total))
    tl.store(rows_of(out, head + first, OWN, D), result / total[:, None])


BACKWARD_CONFIGS = configs((128, 64, 8, 2), (128, 32, 8, 3), (64, 64, 4, 2))


@triton.autotune(BACKWARD_CONFIGS, key=["length"])
@triton.jit
def query_gradient_kernel(
    q, k, v, out, log_totals, d_out, drifts, dq, length, scale,
    D: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    head, first = tl.program_id(1) * length, tl.program_id(0) * OWN
    own = first + tl.arange(0, OWN)
    query, dy = tl.load(rows_of(q, head + first, OWN, D)), tl.load(rows_of(d_out, head + first, OWN, D))
    drift = tl.sum(tl.load(rows_of(out, head + first, OWN, D)).to(tl.float32) * dy, 1)
    tl.store(drifts + head + own, drift)
    log_total, result = tl.load(log_totals + head + own), tl.zeros([OWN, D], tl.float32)
    for other in range(0, first + OWN, STEP):
        key, value = tl.load(rows_of(k, head + other, STEP, D)), tl.load(rows_of(v, head + other, STEP, D))
        weights = tl.exp2(tl.dot(query, tl.trans(key)) * (scale * LOG2_E) - log_total[:, None])
        weights = tl.where(own[:, None] >= other + tl.arange(0, STEP)[None, :], weights, 0.0)
        d_scores = weights * (tl.dot(dy, tl.trans(value)) - drift[:, None])
        result = tl.dot(d_scores.to(key.dtype), key, result)
    tl.store(rows_of(dq, head + first, OWN, D), result * scale)


@triton.autotune(BACKWARD_CONFIGS, key=["length"])
@triton.jit
def key_gradient_kernel(
    q, k, v, log_totals, d_out, drifts, dk, dv, length, scale,
    D: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    head, first = tl.program_id(1) * length, tl.program_id(0) * OWN
    own = first + tl.arange(0, OWN)
    key, value = tl.load(rows_of(k, head + first, OWN, D)), tl.load(rows_of(v, head + first, OWN, D))
    d_key, d_value = tl.zeros([OWN, D], tl.float32), tl.zeros([OWN, D], tl.float32)
    for other in range(first, length, STEP):
        others = other + tl.arange(0, STEP)
        query, dy = tl.load(rows_of(q, head + other, STEP, D)), tl.load(rows_of(d_out, head + other, STEP, D))
        log_total, drift = tl.load(log_totals + head + others), tl.load(drifts + head + others)
        weights = tl.exp2(tl.dot(key, tl.trans(query)) * (scale * LOG2_E) - log_total[None, :])
        weights = tl.where(own[:, None] <= others[None, :], weights, 0.0)
        d_value = tl.dot(weights.to(dy.dtype), dy, d_value)
        d_scores = weights * (tl.dot(value, tl.trans(dy)) - drift[None, :])
        d_key = tl.dot(d_scores.to(query.dtype), query, d_key)
    tl.store(rows_of(dk, head + first, OWN, D), d_key * scale)
    tl.store(rows_of(dv, head + first, OWN, D), d_value)


def launch(kernel: Any, q: torch.Tensor, *tensors: torch.Tensor) -> None:
    batch, heads, length, width = q.shape
    kernel[lambda config: (length // config["OWN"], batch * heads)](q, *tensors, length, width**-0.5, width)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        out, log_totals = torch.empty_like(q), q.new_empty(q.shape[:-1], dtype=torch.float32)
        launch(forward_kernel, q, k, v, out, log_totals)
        context.save_for_backward(q, k, v, out, log_totals)
        return out

    @staticmethod
    def backward(context: Any, d_out: torch.Tensor) -> tuple[torch.Tensor, ...]:
        q, k, v, out, log_totals = context.saved_tensors
        dq, dk, dv, drifts = map(torch.empty_like, (q, k, v, log_totals))
        launch(query_gradient_kernel, q, k, v, out, log_totals, d_out, drifts, dq)
        launch(key_gradient_kernel, q, k, v, log_totals, d_out, drifts, dk, dv)
        return dq, dk, dv


attention = Attention.apply

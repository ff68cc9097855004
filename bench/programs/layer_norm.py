from typing import Any

import torch
import triton
import triton.language as tl

STRIP = 32  # Rows whose gradients of the weight and bias one program sums.


@triton.jit
def forward_kernel(source, weight, bias, out, means, scales, width, epsilon, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    inside = column < width
    x = tl.load(source + row * width + column, inside, 0.0).to(tl.float32)
    mean = tl.sum(x, 0) / width
    centred = tl.where(inside, x - mean, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / width + epsilon)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    y = centred * scale * tl.load(weight + column, inside) + tl.load(bias + column, inside)
    tl.store(out + row * width + column, y, inside)


@triton.jit
def backward_kernel(
    source, weight, means, scales, d_out, d_source, partials, rows, width,
    STRIP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    strip, column = tl.program_id(0), tl.arange(0, BLOCK)
    inside = column < width
    gain = tl.load(weight + column, inside, 0.0).to(tl.float32)
    d_weight, d_bias = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for row in range(strip * STRIP, tl.minimum((strip + 1) * STRIP, rows)):
        index, scale = row * width + column, tl.load(scales + row)
        normal = (tl.load(source + index, inside, 0.0).to(tl.float32) - tl.load(means + row)) * scale
        dy = tl.load(d_out + index, inside, 0.0).to(tl.float32)
        d_normal = dy * gain
        drift = (normal * tl.sum(d_normal * normal, 0) + tl.sum(d_normal, 0)) / width
        tl.store(d_source + index, (d_normal - drift) * scale, inside)
        d_weight += dy * normal
        d_bias += dy
    tl.store(partials + 2 * strip * width + column, d_weight, inside)
    tl.store(partials + (2 * strip + 1) * width + column, d_bias, inside)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, source: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        out, (rows, width) = torch.empty_like(source), source.shape
        means, scales = (source.new_empty(rows, dtype=torch.float32) for _ in range(2))
        block = triton.next_power_of_2(width)
        forward_kernel[(rows,)](source, weight, bias, out, means, scales, width, 1e-5, block, num_warps=8)
        context.save_for_backward(source, weight, means, scales)
        return out

    @staticmethod
    def backward(context: Any, d_out: torch.Tensor) -> tuple[torch.Tensor, ...]:
        d_source, (rows, width) = torch.empty_like(d_out), d_out.shape
        partials = d_out.new_empty((triton.cdiv(rows, STRIP), 2, width), dtype=torch.float32)
        sizes = rows, width, STRIP, triton.next_power_of_2(width)
        backward_kernel[(len(partials),)](
            *context.saved_tensors, d_out, d_source, partials, *sizes, num_warps=8
        )
        return d_source, *partials.sum(0).to(d_out.dtype)


layer_norm = LayerNorm.apply

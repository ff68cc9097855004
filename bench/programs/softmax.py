import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(source, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    index = tl.program_id(0) * width + column
    row = tl.load(source + index, column < width, -float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + index, weights / tl.sum(weights, 0), column < width)


def softmax(source: torch.Tensor) -> torch.Tensor:
    out, (rows, width) = torch.empty_like(source), source.shape
    softmax_kernel[(rows,)](source, out, width, triton.next_power_of_2(width), num_warps=8)
    return out

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def add_kernel(left, right, out, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    tl.store(out + index, tl.load(left + index, inside) + tl.load(right + index, inside), inside)


def add(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(left)
    add_kernel[(triton.cdiv(out.numel(), BLOCK),)](left, right, out, out.numel(), BLOCK)
    return out

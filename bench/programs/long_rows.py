import torch
import triton
import triton.language as tl


@triton.jit
def normalize_kernel(source, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * WIDTH
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(source + row + column, column < WIDTH, 0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares))
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(source + row + column, column < WIDTH)
        tl.store(out + row + column, values * scale, column < WIDTH)


def normalize(source: torch.Tensor) -> torch.Tensor:
    """With the tile and the warps that Inductor gives to long rows."""
    out, (rows, width) = torch.empty_like(source), source.shape
    normalize_kernel[(rows,)](source, out, width, 2048, num_warps=16)
    return out

"""Square products whose size is a multiple of every tile's."""

import torch
import triton
import triton.language as tl

SCALED_BLOCK = 128


def list_configs(*tiles: tuple[int, int, int, int]) -> list[triton.Config]:
    return [
        triton.Config({"M": m, "N": n}, num_warps=warps, num_stages=stages) for m, n, warps, stages in tiles
    ]


@triton.jit
def locate(M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)
    return rows[:, None], (tl.program_id(1) * N + tl.arange(0, N))[None, :], tl.arange(0, K)


@triton.autotune(
    list_configs((128, 128, 8, 3), (128, 128, 4, 3), (128, 64, 4, 3), (64, 64, 4, 3)), key=["size"]
)
@triton.jit
def ieee_kernel(a, b, c, size, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, columns, depths = locate(M, N, K)
    total = tl.zeros([M, N], tl.float32)
    for depth in range(0, size, K):
        left = tl.load(a + rows * size + (depth + depths)[None, :])
        right = tl.load(b + (depth + depths)[:, None] * size + columns)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(c + rows * size + columns, total)


@triton.autotune(
    list_configs((128, 128, 8, 3), (128, 128, 8, 4), (64, 128, 4, 3), (64, 128, 4, 4)), key=["size"]
)
@triton.jit
def scaled_kernel(a, b, a_scales, b_scales, c, size, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, columns, depths = locate(M, N, K)
    total, blocks = tl.zeros([M, N], tl.float32), size // K
    for block in range(blocks):
        left = tl.load(a + rows * size + (block * K + depths)[None, :])
        right = tl.load(b + columns * size + (block * K + depths)[:, None])
        row_scales = tl.load(a_scales + rows * blocks + block)
        column_scales = tl.load(b_scales + columns // K * blocks + block)
        total += tl.dot(left, right) * row_scales * column_scales
    tl.store(c + rows * size + columns, total)


def cover(size: int) -> object:
    return lambda config: (size // config["M"], size // config["N"])


def ieee_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    c = torch.empty_like(a)
    ieee_kernel[cover(len(a))](a, b, c, len(a), K=16)
    return c


def scaled_matmul(
    a: torch.Tensor, b: torch.Tensor, a_scales: torch.Tensor, b_scales: torch.Tensor
) -> torch.Tensor:
    """a @ b.T in fp8. Each row of a has a scale for each block of K, and b has one for each square block."""
    c = torch.empty_like(a, dtype=torch.bfloat16)
    scaled_kernel[cover(len(a))](a, b, a_scales, b_scales, c, len(a), K=SCALED_BLOCK)
    return c

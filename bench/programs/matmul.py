import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"M": m, "N": n, "K": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in [
        (128, 256, 64, 8, 3),
        (256, 128, 64, 8, 3),
        (128, 128, 64, 4, 4),
        (128, 128, 32, 4, 4),
        (64, 64, 64, 4, 4),
        (64, 32, 64, 4, 4),
    ]
]


@triton.autotune(CONFIGS, key=["m", "n", "k"])
@triton.jit
def matmul_kernel(
    a, b, c, m, n, k, a_row, a_column, b_row, b_column,
    BAND: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    # Programs walk down a band of tile rows before they move right, so that neighbours share data in L2.
    band, place = tl.program_id(0) // (BAND * tl.cdiv(n, N)), tl.program_id(0) % (BAND * tl.cdiv(n, N))
    height = min(tl.cdiv(m, M) - band * BAND, BAND)
    rows = (band * BAND + place % height) * M + tl.arange(0, M)
    columns, depths = place // height * N + tl.arange(0, N), tl.arange(0, K)
    a += (rows % m)[:, None] * a_row + depths[None, :] * a_column
    b += depths[:, None] * b_row + (columns % n)[None, :] * b_column
    total = tl.zeros([M, N], tl.float32)
    for step in range(tl.cdiv(k, K)):
        left = k - step * K
        total = tl.dot(
            tl.load(a, depths[None, :] < left, 0.0), tl.load(b, depths[:, None] < left, 0.0), total
        )
        a += K * a_column
        b += K * b_row
    tl.store(c + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty((m, n))

    def grid(config: dict[str, int]) -> tuple[int]:
        return (triton.cdiv(m, config["M"]) * triton.cdiv(n, config["N"]),)

    matmul_kernel[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), BAND=8)
    return c

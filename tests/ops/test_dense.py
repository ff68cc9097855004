import pytest
import torch

from eft import ops

from .checking import compare, misaligned

DTYPES = [torch.float32, torch.float16]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (70, 33, 45), (264, 72, 136), (4, 0, 3)])
def test_matmul_at_any_size(where, dtype, m, k, n):
    a, b = torch.randn(m, k, device=where).to(dtype), torch.randn(k, n, device=where).to(dtype)
    compare(ops.matmul, lambda a, b: a @ b, a=a, b=b)


# Between them, these take each of Hopper's tiles on the simulator's four multiprocessors, and split K.
SHAPES = [
    (256, 64, 512),
    (512, 64, 384),
    (504, 72, 376),
    (256, 1024, 312),
    (250, 1040, 250),
    (9, 2048, 40),
    (60, 4096, 100),
    (1400, 16, 264),  # Its last band of tiles is not full.
]
# The same on a real GPU.
LARGE_SHAPES = [
    (8192, 1024, 768),
    (3072, 2048, 760),
    (16384, 256, 4384),
    (16, 4096, 4096),
    (760, 8192, 776),
    (2200, 4096, 2304),
]


@pytest.mark.parametrize(("m", "k", "n"), SHAPES + LARGE_SHAPES)
def test_products_of_small_integers_are_exact_in_every_tiling(where, m, k, n):
    if (m, k, n) in LARGE_SHAPES and not where.startswith("cuda"):
        pytest.skip("needs a real GPU")
    a, b = torch.randint(-1, 2, (m, k), device=where), torch.randint(-1, 2, (n, k), device=where).T
    assert torch.equal(ops.matmul(a.half(), b.half()).float(), a.float() @ b.float())


@pytest.mark.parametrize(
    ("left", "right"),
    [((5,), (5,)), ((2, 3, 5), (5,)), ((5,), (2, 5, 3)), ((2, 3, 5), (5, 4)), ((2, 1, 3, 5), (4, 5, 2))],
)
def test_matmul_broadcasts_as_torch_does(best, left, right):
    a, b = misaligned(torch.randn(left, device=best)), torch.randn(right, device=best)
    compare(ops.matmul, lambda a, b: a @ b, a=a, b=b)


@pytest.mark.parametrize(
    ("shape", "dim"), [((5, 500), -1), ((3, 7, 2), 1), ((2, 20001), 1), ((0, 4), 1), ((9,), 0)]
)
def test_softmax(where, shape, dim):
    x = 4 * torch.randn(shape, device=where) + 100
    x.narrow(dim, 0, shape[dim] // 3).fill_(-float("inf"))
    compare(ops.softmax, lambda x, dim: x.softmax(dim), x=x, dim=dim)


def attention(q, k, v, causal=False, scale=None):
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1) & causal
    return scores.masked_fill(hidden, -float("inf")).softmax(-1) @ v


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "size", "scale"),
    [
        (torch.float32, 45, 70, 20, -0.3),
        (torch.float16, 150, 37, 32, None),
        (torch.bfloat16, 261, 261, 64, None),
        (torch.float16, 3, 0, 32, None),
    ],
)
def test_attention_at_any_length(where, causal, dtype, queries, keys, size, scale):
    q = torch.randn(1, queries, 2, size, device=where).to(dtype).transpose(1, 2)
    k, v = torch.randn(2, 1, 2, keys, size, device=where).to(dtype)
    compare(ops.attention, attention, q=q, k=k, v=v, causal=causal, scale=scale)


def test_operands_that_repeat_or_are_transposed(where):
    """Hopper's TMA takes strides of 0, and reads a transposed view as it lies."""
    a, b = torch.randn(1, 80, 136, device=where).half().mT, torch.randn(3, 80, 72, device=where).half()
    compare(ops.matmul, lambda a, b: a @ b, a=a, b=b)

    def sharing_keys(function):
        return lambda q, k, v: function(q, k.expand_as(q), v.mT.expand_as(q), causal=True)

    q, k, v = (
        torch.randn(shape, device=where).half() for shape in [(2, 2, 136, 32), (2, 1, 136, 32), (32, 136)]
    )
    compare(sharing_keys(ops.attention), sharing_keys(attention), q=q, k=k, v=v)


@pytest.mark.parametrize("size", [128, 256])
def test_large_tiles(best, size):
    q, k, v = torch.randn(3, 2, 2, 400, size, device=best).half()
    compare(ops.attention, attention, q=q, k=k, v=v, causal=True)
    a, b = torch.randn(2056, size, device=best).half(), torch.randn(size, 2056, device=best).half()
    compare(ops.matmul, lambda a, b: a @ b, a=a, b=b)

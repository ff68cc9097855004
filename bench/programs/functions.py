import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

BLOCK = 1024


@triton.jit
def function_kernel(x, y, out, count, NAME: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    left, right = tl.load(x + index, index < count), tl.load(y + index, index < count)
    result = libdevice.pow(left, right) if NAME == "power" else tl.sin(left) + tl.cos(right)
    tl.store(out + index, result, index < count)


@triton.jit
def libdevice_kernel(out, a, b, c, count, NAME: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = index < count
    first = tl.load(a + index, mask)
    if b is None:
        result = getattr(libdevice, NAME)(first)
    elif c is None:
        result = getattr(libdevice, NAME)(first, tl.load(b + index, mask))
    else:
        result = getattr(libdevice, NAME)(first, tl.load(b + index, mask), tl.load(c + index, mask))
    tl.store(out + index, result, mask)


def call_libdevice(
    name: str,
    out: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor | None = None,
    c: torch.Tensor | None = None,
) -> None:
    libdevice_kernel[(triton.cdiv(len(out), BLOCK),)](out, a, b, c, len(out), name, BLOCK)


def apply(name: str, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    function_kernel[(triton.cdiv(len(x), BLOCK),)](x, y, out, len(x), name, BLOCK)
    return out

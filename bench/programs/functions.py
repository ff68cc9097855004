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
def libdevice_kernel(x, out, count, NAME: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, getattr(libdevice, NAME)(tl.load(x + index, index < count)), index < count)


def apply_libdevice(name: str, x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    libdevice_kernel[(triton.cdiv(len(x), BLOCK),)](x, out, len(x), name, BLOCK)
    return out


def apply(name: str, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    function_kernel[(triton.cdiv(len(x), BLOCK),)](x, y, out, len(x), name, BLOCK)
    return out

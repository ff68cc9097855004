"""Kernels whose threads trade the elements of a row many times over. Widths are powers of two."""

import torch
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers

CONFIGS = [triton.Config({"ELEMENTS": elements}) for elements in (512, 2048)]


@triton.jit
def split_along(x, bit: tl.constexpr):
    return tl.split(tl.permute(tl.reshape(x, (x.numel >> (bit + 1), 2, 1 << bit)), 0, 2, 1))


@triton.jit
def hadamard(x, BITS: tl.constexpr):
    for bit in tl.static_range(BITS):
        a, b = split_along(x, bit)
        x = tl.reshape(tl.permute(tl.join(a + b, a - b), 0, 2, 1), x.shape)
    return x


@triton.autotune(CONFIGS, key=["NAME", "BITS"])
@triton.jit
def network_kernel(source, out, NAME: tl.constexpr, BITS: tl.constexpr, ELEMENTS: tl.constexpr):
    SHAPE: tl.constexpr = ELEMENTS >> BITS, 1 << BITS
    index = tl.program_id(0) * ELEMENTS + tl.reshape(tl.arange(0, ELEMENTS), SHAPE)
    columns = tl.broadcast_to(tl.arange(0, 1 << BITS)[None, :], SHAPE)
    x = tl.load(source + index)
    if NAME == "sort":
        result = tl.sort(x)
    elif NAME == "argsort":
        _, result = triton_helpers.sort_with_index(x, columns.to(tl.int16), None, 1, True, False)
    elif NAME == "running-argmax":
        _, result = tl.associative_scan((x, columns.to(tl.int64)), 1, triton_helpers.maximum_with_index)
    else:
        result = hadamard(x, BITS)
    tl.store(out + index, result)


def apply(name: str, source: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(source, dtype=torch.int64 if "arg" in name else source.dtype)
    bits = source.shape[1].bit_length() - 1
    network_kernel[lambda meta: (source.numel() // meta["ELEMENTS"],)](source, out, name, bits)
    return out

"""For each kind of row: its inputs, the peer's way to compute it, and the reference."""

from __future__ import annotations

import functools
import importlib
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import references
import torch
import torch.nn.functional as F
import tutorials
from rows import BUILT_IN
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


@dataclass(frozen=True)
class Setting:
    peer: str
    device: str
    tutorials: Path | None

    def random(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape, dtype=dtype, device=self.device)

    def operation(self, name: str, vendor: Callable[..., Tensor]) -> Callable[..., Tensor]:
        if self.peer == "torch":
            return vendor
        if self.peer == BUILT_IN:
            built_in = getattr(importlib.import_module(BUILT_IN), name)
            return functools.partial(built_in, causal=True) if name == "attention" else built_in
        if self.tutorials:
            return tutorials.operation(self.tutorials, name)
        return getattr(importlib.import_module(f"programs.{name}"), name)


@dataclass
class Problem:
    function: Callable[..., Tensor]
    reference: Callable[..., Tensor]
    inputs: list[Tensor]
    tolerance: float  # On the relative L2 error of the output and of each gradient.
    work: dict[str, float] | None = None  # For each kind of pass, in `unit` times a second.
    unit: str = ""
    # The reference takes the first `batched` inputs one index of their first `batch_axes` axes at a time.
    batched: int = 0
    batch_axes: int = 0


def add(setting: Setting, count: int) -> Problem:
    inputs = [setting.random(count), setting.random(count)]
    return Problem(
        setting.operation("add", torch.add), torch.add, inputs, 1e-7, {"forward": 12e-9 * count}, "GB/s"
    )


def softmax(setting: Setting, rows: int, width: int) -> Problem:
    vendor = functools.partial(torch.softmax, dim=1)
    inputs, work = [setting.random(rows, width)], {"forward": 8e-9 * rows * width}
    return Problem(setting.operation("softmax", vendor), vendor, inputs, 1e-5, work, "GB/s")


def layer_norm(setting: Setting, rows: int, width: int) -> Problem:
    inputs = [setting.random(*shape, dtype=torch.float16) for shape in [(rows, width), (width,), (width,)]]
    function = setting.operation("layer_norm", references.layer_norm)
    work = {"forward": 4e-9 * rows * width, "backward": 6e-9 * rows * width}
    return Problem(function, references.layer_norm, inputs, 1e-2, work, "GB/s")


def matmul(setting: Setting, size: int) -> Problem:
    inputs = [setting.random(size, size, dtype=torch.float16) for _ in range(2)]
    function = setting.operation("matmul", torch.matmul)
    return Problem(function, torch.matmul, inputs, 1e-3, {"forward": 2e-12 * size**3}, "TFLOP/s")


def vendor_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """cuDNN's where it has one, though torch might not choose it."""
    order = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
    with sdpa_kernel(order, set_priority=True):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def attention(setting: Setting, batch: int, heads: int, length: int, width: int) -> Problem:
    inputs = [setting.random(batch, heads, length, width, dtype=torch.float16) for _ in range(3)]
    function = setting.operation("attention", vendor_attention)
    forward = 2e-12 * batch * heads * length**2 * width  # Two products, each over half the square.
    work = {"forward": forward, "backward": 2.5 * forward}
    return Problem(function, references.attention, inputs, 5e-3, work, "TFLOP/s", batched=3, batch_axes=2)


def narrow_launch(setting: Setting) -> Problem:
    inputs, out = [setting.random(128), setting.random(128)], setting.random(128)
    if setting.peer == "torch":
        return Problem(functools.partial(torch.add, out=out), torch.add, inputs, 1e-7)
    from programs.add import add_kernel

    def launch(left: Tensor, right: Tensor) -> Tensor:
        add_kernel[(1,)](left, right, out, 128, BLOCK=128)
        return out

    return Problem(launch, torch.add, inputs, 1e-7)


def varying_launch(setting: Setting) -> Problem:
    """A matmul whose number of rows does not come again for hundreds of launches."""
    from programs.matmul import matmul_kernel

    heights = itertools.cycle(range(16, 8192, 16))
    inputs = [setting.random(rows, 64, dtype=torch.float16) for rows in (8192, 64)]
    out, kernel = torch.empty_like(inputs[0]), matmul_kernel.fn
    top = out[:16]

    def launch(a: Tensor, b: Tensor) -> Tensor:
        m = next(heights)
        kernel[((m + 63) // 64,)](a, b, out, m, 64, 64, 64, 1, 64, 1, BAND=8, M=64, N=64, K=32)
        return top

    return Problem(launch, lambda a, b: a[:16] @ b, inputs, 1e-3)


def wide_launch(setting: Setting) -> Problem:
    from programs.wide import STRIDES, wide_kernel

    out = setting.random(128)

    def launch(source: Tensor) -> Tensor:
        wide_kernel[(1,)](source, out, *STRIDES)
        return out

    return Problem(launch, lambda source: source + STRIDES[-1], [setting.random(128)], 1e-7)


def scan(
    setting: Setting, combined: Callable[..., Tensor], both_ways: bool, batch: int, length: int, heads: int
) -> Problem:
    """Decays span the range of a trained model, so that states reach across chunks."""
    shapes = [(heads, 64), (heads,), (1, 128), (1, 128)]
    inputs = [setting.random(batch, length, *shape, dtype=torch.bfloat16) for shape in shapes]
    inputs += [
        -torch.logspace(-1, 0.5, heads, device=setting.device),
        setting.random(heads),
        setting.random(heads) / 2 - 4,
    ]

    def function(x: Tensor, dt: Tensor, B: Tensor, C: Tensor, A: Tensor, D: Tensor, bias: Tensor) -> Tensor:
        return combined(x, dt, A, B, C, chunk_size=256, D=D, dt_bias=bias, dt_softplus=True)

    reference = functools.partial(references.scan, both_ways=both_ways)
    return Problem(function, reference, inputs, 5e-2, batched=4, batch_axes=1)


def mamba(setting: Setting, *sizes: int) -> Problem:
    if setting.peer == BUILT_IN:
        return scan(setting, importlib.import_module(BUILT_IN).mamba_chunk_scan_combined, False, *sizes)
    # mamba_ssm imports this extension whether or not it was built. Only Mamba1 calls it.
    sys.modules.setdefault("selective_scan_cuda", ModuleType("selective_scan_cuda"))
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    return scan(setting, mamba_chunk_scan_combined, False, *sizes)


def bimamba(setting: Setting, *sizes: int) -> Problem:
    if setting.peer == BUILT_IN:
        return scan(setting, importlib.import_module(BUILT_IN).bimamba_chunk_scan_combined, True, *sizes)
    from ssd.bi.ssd_combined import bimamba_chunk_scan_combined

    return scan(setting, bimamba_chunk_scan_combined, True, *sizes)

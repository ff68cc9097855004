"""For each kind of row: its inputs, the peer's way to compute it, and the reference."""

from __future__ import annotations

import functools
import importlib
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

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


def ieee_matmul(setting: Setting, size: int) -> Problem:
    from programs import other_matmuls

    inputs, work = [setting.random(size, size) for _ in range(2)], {"forward": 2e-12 * size**3}
    return Problem(other_matmuls.ieee_matmul, torch.matmul, inputs, 1e-5, work, "TFLOP/s")


def scaled_matmul(setting: Setting, size: int) -> Problem:
    from programs import other_matmuls

    blocks, work = size // other_matmuls.SCALED_BLOCK, {"forward": 2e-12 * size**3}
    inputs = [setting.random(size, size).to(torch.float8_e4m3fn) for _ in range(2)]
    inputs += [setting.random(size, blocks), setting.random(blocks, blocks)]
    return Problem(other_matmuls.scaled_matmul, references.scaled_matmul, inputs, 5e-3, work, "TFLOP/s")


def elementary(setting: Setting, count: int, name: str) -> Problem:
    from programs import functions

    inputs, work = [setting.random(count).exp(), setting.random(count) / 2], {"forward": 12e-9 * count}
    reference = torch.pow if name == "power" else lambda x, y: x.sin() + y.cos()
    return Problem(functools.partial(functions.apply, name), reference, inputs, 1e-5, work, "GB/s")


def long_rows(setting: Setting, rows: int, width: int, dtype: str) -> Problem:
    from programs.long_rows import normalize

    source = setting.random(rows, width, dtype=getattr(torch, dtype))
    return Problem(normalize, F.normalize, [source], 5e-3, {"forward": 2e-9 * source.nbytes}, "GB/s")


def network(setting: Setting, rows: int, width: int, name: str) -> Problem:
    from programs import networks

    source = setting.random(rows, width).argsort(1).float()  # No two in a row tie.
    return Problem(functools.partial(networks.apply, name), references.NETWORKS[name], [source], 1e-7)


def persistent_matmul(setting: Setting, size: int, depth: int, form: str) -> Problem:
    """Only the tutorials have these kernels."""
    inputs = [setting.random(size, depth, dtype=torch.float16) for _ in range(2)]
    function = F.linear if setting.peer == "torch" else tutorials.persistent_matmul(setting.tutorials, form)
    return Problem(function, F.linear, inputs, 1e-3, {"forward": 2e-12 * size**2 * depth}, "TFLOP/s")


def linear(setting: Setting, m: int, n: int, k: int, is_bf16: bool, is_gradient: bool) -> Problem:
    """The operands lie as torch's layers have them."""
    random = functools.partial(setting.random, dtype=torch.bfloat16 if is_bf16 else torch.float16)
    inputs = [random(k, m).T, random(k, n)] if is_gradient else [random(m, k), random(n, k).T]
    function = setting.operation("matmul", torch.matmul)
    return Problem(function, torch.matmul, inputs, 5e-3, {"forward": 2e-12 * m * n * k}, "TFLOP/s")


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


def draw_sequences(setting: Setting, length: int, mean_length: int) -> Tensor:
    return (torch.rand(1, length, device=setting.device) < 1 / mean_length).cumsum(1, dtype=torch.int32)


def scan(
    setting: Setting, combined: Callable[..., Tensor], both_ways: bool, batch: int, length: int, heads: int,
    head_size: int = 64, state_size: int = 128, groups: int = 1, mean_length: int = 0, has_gate: bool = False,
    is_fp32: bool = False,
) -> Problem:  # fmt: skip
    """Decays span the range of a trained model, so that states reach across chunks."""
    values, keys = (heads, head_size), (groups, state_size)
    shapes = [values, (heads,), keys, keys] + [values] * has_gate
    dtype = torch.float32 if is_fp32 else torch.bfloat16
    inputs = [setting.random(batch, length, *shape, dtype=dtype) for shape in shapes]
    inputs += [
        -torch.logspace(-1, 0.5, heads, device=setting.device),
        setting.random(heads),
        setting.random(heads) / 2 - 4,
    ]
    packing = {"seq_idx": draw_sequences(setting, length, mean_length)} if mean_length else {}

    def with_gate(tensors: tuple[Tensor, ...]) -> tuple[Any, ...]:
        return tensors if has_gate else (*tensors[:4], None, *tensors[4:])

    def function(*tensors: Tensor) -> Tensor:
        x, dt, B, C, z, A, D, bias = with_gate(tensors)
        return combined(x, dt, A, B, C, chunk_size=256, D=D, z=z, dt_bias=bias, dt_softplus=True, **packing)

    def reference(*tensors: Tensor) -> Tensor:
        return references.scan(*with_gate(tensors), packing.get("seq_idx"), both_ways)

    # Upstream's products of fp32 are in TF32.
    tolerance = 1e-4 if is_fp32 and setting.peer == BUILT_IN else 5e-2
    return Problem(function, reference, inputs, tolerance, batched=len(shapes), batch_axes=1)


def mamba(setting: Setting, *sizes: int, **options: Any) -> Problem:
    if setting.peer == BUILT_IN:
        return scan(
            setting, importlib.import_module(BUILT_IN).mamba_chunk_scan_combined, False, *sizes, **options
        )
    if not find_spec("selective_scan_cuda"):  # mamba_ssm imports this whether or not it was built.
        sys.modules["selective_scan_cuda"] = module_from_spec(ModuleSpec("selective_scan_cuda", None))
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    return scan(setting, mamba_chunk_scan_combined, False, *sizes, **options)


def bimamba(setting: Setting, *sizes: int) -> Problem:
    if setting.peer == BUILT_IN:
        return scan(setting, importlib.import_module(BUILT_IN).bimamba_chunk_scan_combined, True, *sizes)
    from ssd.bi.ssd_combined import bimamba_chunk_scan_combined

    return scan(setting, bimamba_chunk_scan_combined, True, *sizes)


def convolution(setting: Setting, batch: int, channels: int, length: int, is_channel_last: bool) -> Problem:
    x = setting.random(batch, length, channels, dtype=torch.bfloat16).mT
    inputs = [x if is_channel_last else x.contiguous(), setting.random(channels, 4), setting.random(channels)]
    library = importlib.import_module(BUILT_IN if setting.peer == BUILT_IN else "causal_conv1d")
    function = functools.partial(library.causal_conv1d_fn, activation="silu")
    return Problem(function, references.convolution, inputs, 1e-2, batched=1, batch_axes=1)


def selective_scan(setting: Setting, batch: int, channels: int, length: int) -> Problem:
    """With the state of 16, and the rates, that Mamba1 starts from."""
    extents = channels, channels, 16, 16, channels
    inputs = [setting.random(batch, extent, length, dtype=torch.bfloat16) for extent in extents]
    rates = -torch.arange(1.0, 17, device=setting.device).repeat(channels, 1)
    inputs += [rates, setting.random(channels), setting.random(channels) / 2 - 4]
    library = importlib.import_module(BUILT_IN if setting.peer == BUILT_IN else "mamba_ssm")

    def function(
        u: Tensor, delta: Tensor, B: Tensor, C: Tensor, z: Tensor, A: Tensor, D: Tensor, bias: Tensor
    ) -> Tensor:
        return library.selective_scan_fn(u, delta, A, B, C, D, z, bias, True)

    return Problem(function, references.selective_scan, inputs, 2e-2, batched=5, batch_axes=1)

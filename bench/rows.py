"""The rows of the table: what each is called, who runs it and at what size. This file needs no torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

COMPILERS = ("eft", "triton")
EVERYONE = (*COMPILERS, "torch")
BUILT_IN = "eft.ops"
SCANNERS = (*COMPILERS, BUILT_IN)
PEERS = (*COMPILERS, "triton-mma", "torch", BUILT_IN)


@dataclass(frozen=True)
class Row:
    name: str
    problem: str  # A function of problems.py.
    sizes: tuple[int, ...]
    small_sizes: tuple[int, ...]
    peers: tuple[str, ...] = EVERYONE
    passes: str = "forward"  # Or "backward", or "both".
    clock: str = "device"  # Or "wall", "launch", "first" or "compile"; see README.md.
    needs: str = ""  # A package without which only eft.ops runs the row.
    options: dict[str, Any] = field(default_factory=dict)  # For the problem, after its sizes.


# Batch, length and heads; and what differs from bf16 heads of 64, states of 128 and one group.
SCANS: dict[str, tuple[tuple[int, ...], dict[str, Any]]] = {
    "large": ((4, 8192, 80), {}),
    "long": ((1, 65536, 24), {}),
    "small": ((2, 512, 8), {}),
    "grouped": ((2, 4096, 128), {"groups": 8}),
    "wide": ((2, 4096, 32), {"head_size": 128, "state_size": 256, "groups": 2}),
    "narrow": ((4, 4096, 64), {"head_size": 32, "state_size": 16}),
    "packed": ((1, 32768, 48), {"mean_length": 300}),
    "vision": ((128, 197, 12), {"state_size": 64}),
    "gated": ((8, 2048, 32), {"has_gate": True}),
    "fp32": ((2, 2048, 32), {"is_fp32": True}),
}


def scan_rows(name: str, package: str, *shapes: str) -> list[Row]:
    rows = []
    for shape in shapes:
        (sizes, options), clock = SCANS[shape], "wall" if shape == "small" else "device"
        small_sizes = 1, 250, 2 * options.get("groups", 1)
        for passes in "forward", "both":
            title = f"{name}-{shape}-{passes}"
            rows.append(Row(title, name, sizes, small_sizes, SCANNERS, passes, clock, package, options))
    return rows


def extension_rows(
    name: str, problem: str, package: str, sizes: tuple[int, ...], **options: Any
) -> list[Row]:
    """Upstream's CUDA runs in Triton's column."""
    return [
        Row(
            f"{name}-{passes}",
            problem,
            sizes,
            (2, 16, 64),
            ("triton", BUILT_IN),
            passes,
            "device",
            package,
            options,
        )
        for passes in ("forward", "backward")
    ]


# M, N and K, by model and layer. Those that end in "grad" give a weight's gradient.
LINEARS = {
    "gpt2-qkv": (8192, 2304, 768),
    "gpt2-down": (8192, 768, 3072),
    "gpt2-head": (8192, 50304, 768),
    "gpt2-up-grad": (3072, 768, 8192),
    "bert-large-up": (8192, 4096, 1024),
    "vit-up": (25216, 3072, 768),
    "llama8b-qkv": (4096, 6144, 4096),
    "llama8b-out": (4096, 4096, 4096),
    "llama8b-up": (4096, 28672, 4096),
    "llama8b-down": (4096, 4096, 14336),
    "llama8b-out-grad": (4096, 4096, 8192),
    "llama8b-out-16": (16, 4096, 4096),
    "llama8b-up-64": (64, 28672, 4096),
    "llama8b-down-128": (128, 4096, 14336),
    "llama70b-qkv": (2048, 10240, 8192),
    "llama70b-down": (2048, 8192, 28672),
    "mamba370m-in": (16384, 4384, 1024),
    "mamba370m-out": (16384, 1024, 2048),
    "qwen7b-up": (512, 37888, 3584),
    "qwen7b-down": (512, 3584, 18944),
}


def linear_row(name: str, sizes: tuple[int, ...], is_bf16: bool) -> Row:
    options = {"is_bf16": is_bf16, "is_gradient": name.endswith("grad")}
    return Row(f"linear-{name}", "linear", sizes, (48, 80, 64), ("torch", BUILT_IN), options=options)


def persistent_row(form: str, depth: int) -> Row:
    sizes, options = (8192, depth), {"form": form}
    return Row(f"persistent-{form}-{depth}", "persistent_matmul", sizes, (256, 128), options=options)


ATTENTION = (4, 32, 4096, 128), (1, 2, 256, 64)
LAYER_NORM = (16384, 4096), (70, 200)

ROWS = [
    Row("add", "add", (1 << 27,), (5000,)),
    Row("softmax", "softmax", (16384, 4096), (64, 200), (*EVERYONE, BUILT_IN)),
    Row("layer-norm-forward", "layer_norm", *LAYER_NORM),
    Row("layer-norm-backward", "layer_norm", *LAYER_NORM, passes="backward"),
    *(
        Row(f"matmul-{size}", "matmul", (size,), (small,), PEERS)
        for size, small in [(500, 51), (4096, 128), (8192, 256)]
    ),
    Row("ieee-matmul", "ieee_matmul", (4096,), (128,), COMPILERS),
    Row("scaled-matmul", "scaled_matmul", (4096,), (256,), COMPILERS),
    *(
        Row(name, "elementary", (1 << 26,), (5000,), COMPILERS, options={"name": name})
        for name in ("power", "sines")
    ),
    *(
        Row(f"odd-rows-{dtype}", "long_rows", (4096, 50257), (3, 20001), COMPILERS, options={"dtype": dtype})
        for dtype in ("bfloat16", "float32")
    ),
    *(
        Row(
            f"{name}-{width}",
            "network",
            (2**23 // width, width),
            (64, width),
            COMPILERS,
            options={"name": name},
        )
        for name in ("sort", "argsort", "running-argmax", "hadamard")
        for width in (32, 256)
    ),
    *(persistent_row(form, depth) for form in ("pointers", "tma", "descriptors") for depth in (512, 4096)),
    *(linear_row(*linear, is_bf16=index % 2 == 0) for index, linear in enumerate(LINEARS.items())),
    Row("attention-forward", "attention", *ATTENTION, (*EVERYONE, BUILT_IN)),
    Row("attention-backward", "attention", *ATTENTION, (*EVERYONE, BUILT_IN), "backward"),
    Row("launch-5", "narrow_launch", (), (), clock="launch"),
    Row("launch-60-autotuned", "wide_launch", (), (), COMPILERS, clock="launch"),
    Row("launch-new-sizes", "varying_launch", (), (), COMPILERS, clock="launch"),
    *scan_rows("mamba", "mamba_ssm", *SCANS),
    *scan_rows("bimamba", "ssd", "large", "small"),
    *extension_rows("conv", "convolution", "causal_conv1d_cuda", (8, 2304, 2048), is_channel_last=True),
    *extension_rows("conv-rows", "convolution", "causal_conv1d_cuda", (8, 2048, 2048), is_channel_last=False),
    *extension_rows("selective", "selective_scan", "selective_scan_cuda", (8, 2048, 2048)),
    *extension_rows("selective-long", "selective_scan", "selective_scan_cuda", (1, 1536, 8192)),
    Row("first-step-mamba", "mamba", (4, 8192, 80), (2, 256, 2), SCANNERS, "both", "first", "mamba_ssm"),
    Row("to-ptx-matmul", "matmul", (256,), (256,), COMPILERS, clock="compile"),
    Row("to-ptx-attention", "attention", ATTENTION[1], ATTENTION[1], COMPILERS, "both", "compile"),
    Row("to-ptx-mamba", "mamba", (2, 512, 8), (2, 512, 8), COMPILERS, "both", "compile", "mamba_ssm"),
]

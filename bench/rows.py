"""The rows of the table: what each is called, who runs it and at what size. This file needs no torch."""

from __future__ import annotations

from dataclasses import dataclass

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


def scan_rows(name: str, package: str) -> list[Row]:
    shapes = {"large": (4, 8192, 80), "long": (1, 65536, 24), "small": (2, 512, 8)}
    return [
        Row(
            f"{name}-{shape}-{passes}",
            name,
            sizes,
            (2, 256, 2),
            SCANNERS,
            passes,
            "wall" if shape == "small" else "device",
            package,
        )
        for shape, sizes in shapes.items()
        for passes in ("forward", "both")
        if (name, shape) != ("bimamba", "long")
    ]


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
    Row("attention-forward", "attention", *ATTENTION, (*EVERYONE, BUILT_IN)),
    Row("attention-backward", "attention", *ATTENTION, (*EVERYONE, BUILT_IN), "backward"),
    Row("launch-5", "narrow_launch", (), (), clock="launch"),
    Row("launch-60-autotuned", "wide_launch", (), (), COMPILERS, clock="launch"),
    Row("launch-new-sizes", "varying_launch", (), (), COMPILERS, clock="launch"),
    *scan_rows("mamba", "mamba_ssm"),
    *scan_rows("bimamba", "ssd"),
    Row("first-step-mamba", "mamba", (4, 8192, 80), (2, 256, 2), SCANNERS, "both", "first", "mamba_ssm"),
    Row("to-ptx-matmul", "matmul", (256,), (256,), COMPILERS, clock="compile"),
    Row("to-ptx-attention", "attention", ATTENTION[1], ATTENTION[1], COMPILERS, "both", "compile"),
    Row("to-ptx-mamba", "mamba", (2, 512, 8), (2, 512, 8), COMPILERS, "both", "compile", "mamba_ssm"),
]

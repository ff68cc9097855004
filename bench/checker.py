"""What EFT_CHECK=1 costs. Run it as `python -m eft bench/checker.py`.

Each figure is the median wall time of a call and a wait for the device, so it includes the host's work.
"""

from __future__ import annotations

import argparse
import importlib
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import clocks
import torch
import triton
import tutorials

CALLS = 15
SHAPES = {
    "add": [(1 << 16,), (1 << 24,), (1 << 27,)],
    "softmax": [(4096, 781), (4096, 4096), (16384, 4096)],
    "matmul": [(512, 512), (2048, 2048), (4096, 4096), (8192, 8192)],
}
Operation = Callable[..., torch.Tensor]


def load_afresh(name: str, folder: Path | None) -> Operation:
    """New functions have no compiled kernels. A tuner is made to keep its first winner for every size."""
    tutorials.load.cache_clear()
    sys.modules.pop(f"kernels.{name}", None)
    module = tutorials.load(folder, name) if folder else importlib.import_module(f"kernels.{name}")
    for each in vars(module).values():
        if isinstance(each, triton.runtime.Autotuner):
            each.keys = []
    operation: Operation = tutorials.operation(folder, name) if folder else getattr(module, name)
    return operation


def measure(name: str, operation: Operation, x: torch.Tensor, is_new: bool) -> float:
    """A size is made new by taking a multiple of 16 off the first axis, which needs no other kernel."""

    def call(cut: int) -> float:
        part = x[: len(x) - cut]
        arguments = {"add": (part, part), "softmax": (part,), "matmul": (part, x)}[name]
        return clocks.once(lambda: operation(*arguments))[1]

    call(0)
    return statistics.median(call(16 * (index + 1) * is_new) for index in range(CALLS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tutorials", type=Path, help="a folder of Triton's tutorials, in place of kernels/")
    parser.add_argument("--device", default="cuda", help="cpu takes only the smallest shapes")
    options = parser.parse_args()
    print(f"{'':24}{'unchecked':>12}{'sizes seen before':>24}{'new sizes':>24}")
    for name, shapes in SHAPES.items():
        for shape in shapes[: 1 if options.device == "cpu" else None]:
            x = torch.randn(shape, device=options.device, dtype=torch.half if name == "matmul" else None)
            cells = []
            for is_new in False, True:
                os.environ["EFT_CHECK"] = "0"
                plain = measure(name, load_afresh(name, options.tutorials), x, is_new)
                os.environ["EFT_CHECK"] = "1"
                checked = measure(name, load_afresh(name, options.tutorials), x, is_new)
                cells += [] if is_new else [f"{plain * 1e6:9.0f} us"]
                cells += [f"{checked * 1e6:13.0f} us {checked / plain:6.2f}x"]
            print(f"{name + ' ' + 'x'.join(map(str, shape)):24}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()

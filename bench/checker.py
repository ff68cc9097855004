"""What EFT_CHECK=1 costs. Run it as `python -m eft bench/checker.py`.

Each figure is the median wall time of a call and a wait for the device, so it includes the host's work.
"""

from __future__ import annotations

import argparse
import importlib
import os
import statistics
import sys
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


def measure(name: str, folder: Path | None, x: torch.Tensor) -> list[float]:
    """With sizes seen before, then with new ones: multiples of 16 off the first axis need no other kernel."""
    tutorials.load.cache_clear()  # New functions have no compiled kernels.
    sys.modules.pop(f"programs.{name}", None)
    module = tutorials.load(folder, name) if folder else importlib.import_module(f"programs.{name}")
    operation = tutorials.operation(folder, name) if folder else getattr(module, name)

    def call(cut: int) -> float:
        part = x[: len(x) - cut]
        arguments = {"add": (part, part), "softmax": (part,), "matmul": (part, x)}[name]
        return clocks.once(lambda: operation(*arguments))[1]

    call(0)
    for tuner in vars(module).values():
        if isinstance(tuner, triton.runtime.Autotuner) and tuner.cache:
            tuner.configs, tuner.keys = [tuner.best_config], []
    call(0)
    return [statistics.median(call(step * (index + 1)) for index in range(CALLS)) for step in (0, 16)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tutorials", type=Path, help="a folder of Triton's tutorials, in place of programs/"
    )
    parser.add_argument("--device", default="cuda", help="cpu takes only the smallest shapes")
    options = parser.parse_args()
    print(f"{'':24}{'unchecked':>12}{'sizes seen before':>24}{'new sizes':>24}")
    for name, shapes in SHAPES.items():
        for shape in shapes[: 1 if options.device == "cpu" else None]:
            x = torch.randn(shape, device=options.device, dtype=torch.half if name == "matmul" else None)
            os.environ["EFT_CHECK"] = "0"
            plain = measure(name, options.tutorials, x)
            os.environ["EFT_CHECK"] = "1"
            checked = measure(name, options.tutorials, x)
            cells = "".join(f"{b * 1e6:13.0f} us {b / a:6.2f}x" for a, b in zip(plain, checked))
            print(f"{name + ' ' + 'x'.join(map(str, shape)):24}{plain[0] * 1e6:9.0f} us{cells}", flush=True)


if __name__ == "__main__":
    main()

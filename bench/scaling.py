"""Whether compile time and memory grow in step with the kernel: `PYTHONPATH=python python bench/scaling.py`.

Each kind of kernel repeats one body until it has about SIZE instructions, and then ten times as many. It is
compiled to PTX for sm_90 by `eft compile`, and planned for the CPU with and without the checker.
"""

from __future__ import annotations

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

SIZE = 1500
PROGRAM = Path(__file__).resolve().parent.parent / "build" / "bin" / "eft"
KERNEL = """import eft
import eft.language as tl

@eft.jit
def kernel(x, out, n, COUNT: tl.constexpr):
    x = x.to(tl.pointer_type(tl.float16))
    places = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.load(x + places).to(tl.float32)
    for i in tl.static_range(COUNT):
{}
    tl.store(out + places, total)
"""
BODIES = {
    "arithmetic": "total = total * total + i",
    "indices": "places = places * n + i",
    "accesses": "places += n\ntotal += tl.load(x + places, places < n)\ntl.store(out + places, total)",
    "reductions": "total -= tl.max(total, 0)[None, :] + tl.sum(total, 1)[:, None]",
    "dots": "total = tl.dot(total.to(tl.float16).T, tl.load(x + places + i * n), total)",
    "branches": "if n > i:\n    total += tl.sum(total, 0)[None, :]",
    "loops": "for k in range(n):\n"
    "    total = tl.dot(tl.load(x + places + k * n), tl.load(x + places + i * k * n), total)",
}


def cost(command: list[str], **variables: str) -> tuple[float, float]:
    """Seconds of CPU, and the most megabytes in use."""
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env={**os.environ, **variables})
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def plan(path: str, count: int) -> None:
    x = memoryview(bytearray(1 << 16)).cast("f")
    runpy.run_path(path)["kernel"][(0,)](x, x, 16, count)


def compiling(path: Path, count: int) -> list[str]:
    signature = f"*fp32:16,*fp32:16,i32:16,{count}"
    return [str(PROGRAM), "compile", str(path), "kernel", "--signature", signature, "--target", "sm_90"]


def count_instructions(path: Path, count: int) -> int:
    return subprocess.check_output([*compiling(path, count), "--emit", "ir"]).count(b"\n")


def measure(kind: str, path: Path, size: int) -> None:
    path.write_text(KERNEL.format(textwrap.indent(BODIES[kind], " " * 8)))
    each = (count_instructions(path, 20) - count_instructions(path, 10)) // 10
    for count in size // each, 10 * (size // each):
        planning = [sys.executable, __file__, "--plan", str(path), str(count)]
        costs = cost(compiling(path, count)), cost(planning, EFT_CHECK="0"), cost(planning, EFT_CHECK="1")
        cells = "".join(f"{seconds:10.2f} s{megabytes:6.0f} MB" for seconds, megabytes in costs)
        print(f"{kind:12}{count:8}{cells}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(BODIES))
    parser.add_argument("--size", type=int, default=SIZE)
    parser.add_argument("--plan", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plan:
        return plan(options.plan[0], int(options.plan[1]))
    print(f"{'':12}{'repeats':>8}{'sm_90':>21}{'CPU':>21}{'CPU, checked':>21}")
    with tempfile.TemporaryDirectory() as folder:
        for kind in options.kinds:
            measure(kind, Path(folder) / f"{kind}.py", options.size)


if __name__ == "__main__":
    main()

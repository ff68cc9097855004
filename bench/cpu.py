"""Times eft on the CPU beside torch, transformers and Triton's interpreter, in fp32. See docs/cpu.md.

Each side has a process of its own, so that thread pools stay apart and peak memory is its own. The sides take
turns, and a figure is the quickest call, since other work on the machine can only add to a time. A result is
timed only if it agrees with float64.
"""

from __future__ import annotations

import argparse
import importlib
import math
import multiprocessing
import os
import platform
import re
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import problems
import references
import torch
import torch.nn.functional as F
from checking import Trial
from problems import Problem, Setting
from torch import Tensor

TURN_SECONDS = 0.05


@dataclass(frozen=True)
class Row:
    name: str
    problem: Callable[..., Problem]
    sizes: tuple[int, ...]
    small_sizes: tuple[int, ...]
    peer: str = "torch"  # Or "interpreter".
    passes: str = "forward"


def layer_norm(setting: Setting, rows: int, width: int) -> Problem:
    inputs = [setting.random(rows, width), setting.random(width), setting.random(width)]
    return Problem(
        setting.operation("layer_norm", references.layer_norm), references.layer_norm, inputs, 1e-5
    )


def plain_matmul(setting: Setting, size: int) -> Problem:
    function = Setting(setting.peer, "cpu", None).operation("matmul", torch.matmul)
    return Problem(function, torch.matmul, [setting.random(size, size) for _ in range(2)], 1e-5)


def small_tile_matmul(setting: Setting, size: int) -> Problem:
    """The same kernel, with tiles that suit a GPU."""
    if setting.peer == "eft":
        config = importlib.import_module("triton").Config({"M": 64, "N": 64, "K": 32})
        importlib.import_module("programs.matmul").matmul_kernel.configs = [config]
    return plain_matmul(setting, size)


def ops_matmul(setting: Setting, size: int) -> Problem:
    function = importlib.import_module("eft.ops" if setting.peer == "eft" else "torch").matmul
    return Problem(function, torch.matmul, [setting.random(size, size) for _ in range(2)], 1e-5)


def mamba2_layer(peer: str, width: int) -> torch.nn.Module:
    if peer == "eft":
        return importlib.import_module("eft.nn").Mamba2(width)
    sys.modules["mamba_ssm"] = sys.modules["kernels"] = None  # Leaves transformers its torch path.
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    from transformers.models.mamba2 import modeling_mamba2

    config = modeling_mamba2.Mamba2Config(hidden_size=width, num_heads=width // 32, n_groups=1)
    return modeling_mamba2.Mamba2Mixer(config, 0)


def mamba2_reference(u: Tensor, weights: dict[str, Tensor]) -> Tensor:
    inner, heads, length = 2 * u.shape[2], len(weights["D"]), u.shape[1]
    z, xBC, dt = F.linear(u, weights["in_proj.weight"]).split([inner, inner + 256, heads], 2)
    xBC = F.conv1d(xBC.mT, weights["conv1d.weight"], weights["conv1d.bias"], padding=3, groups=inner + 256)
    x, B, C = F.silu(xBC[..., :length].mT).split([inner, 128, 128], 2)
    per_head = -weights["A_log"].exp(), weights["D"], weights["dt_bias"]
    x, B, C = x.unflatten(2, (heads, 64)), B[:, :, None], C[:, :, None]
    y = references.scan(x, dt, B, C, None, *per_head, seq_idx=None, both_ways=False)
    normal = F.rms_norm(y.flatten(2) * F.silu(z), (inner,), weights["norm.weight"], 1e-5)
    return F.linear(normal, weights["out_proj.weight"])


def mamba2(setting: Setting, length: int, width: int) -> Problem:
    layer = mamba2_layer(setting.peer, width).requires_grad_(False)
    names, parameters = zip(*layer.named_parameters())

    def reference(u: Tensor, *weights: Tensor) -> Tensor:
        return mamba2_reference(u, dict(zip(names, weights)))

    return Problem(lambda u, *_: layer(u), reference, [setting.random(1, length, width), *parameters], 1e-4)


ADD, MATRIX, SQUARE = ((1 << 24,), (5000,)), ((4096, 1024), (8, 200)), ((1024,), (100,))
LAYER = (2048, 768), (128, 64)
ROWS = [
    Row("add", problems.add, *ADD),
    Row("softmax", problems.softmax, *MATRIX),
    Row("layer-norm", layer_norm, *MATRIX),
    Row("layer-norm-masked", layer_norm, (4096, 768), (8, 200)),
    Row("matmul", plain_matmul, *SQUARE),
    Row("matmul-small-tiles", small_tile_matmul, *SQUARE),
    Row("ops-matmul", ops_matmul, *SQUARE),
    Row("mamba2-forward", mamba2, *LAYER),
    Row("mamba2-both", mamba2, *LAYER, passes="both"),
    Row("add-interpreted", problems.add, *ADD, "interpreter"),
    Row("softmax-interpreted", problems.softmax, *MATRIX, "interpreter"),
]


def resident_mebibytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def lap(call: Callable[[], object], options: argparse.Namespace) -> float:
    clock = time.process_time if options.cpu_time else time.perf_counter
    start = clock()
    call()
    return clock() - start


def check(trial: Trial, found: object) -> None:
    trial.call = lambda: found
    error = trial.error()
    if error > trial.problem.tolerance:
        raise ArithmeticError(f"the relative error is {error:.2g}, above {trial.problem.tolerance:g}")


def serve(pipe: Connection, row: Row, peer: str, threads: int, options: argparse.Namespace) -> None:
    """Sends the peak MiB of the first call, then the quickest call of each turn that it is given."""
    os.environ["EFT_NUM_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    setting = Setting(peer, "cpu", options.tutorials)
    if peer == "eft":
        importlib.import_module("eft").install()
    elif (
        peer == "interpreter"
    ):  # It takes seconds, so only its first call is timed, once its imports are done.
        os.environ["TRITON_INTERPRET"] = "1"
        Trial(row.problem(setting, *row.small_sizes), row.passes).call()
    problem = row.problem(setting, *(row.small_sizes if options.small else row.sizes))

    before = resident_mebibytes()
    trial, found = Trial(problem, row.passes), []
    call = trial.call
    first = lap(lambda: found.append(call()), options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before
    check(trial, found.pop())
    pipe.send(peak)
    while seconds := pipe.recv():
        laps = [first if peer == "interpreter" else lap(call, options)]
        while peer != "interpreter" and sum(laps) < seconds:
            laps.append(lap(call, options))
        time.sleep(0.02)  # Until its threads have stopped spinning.
        pipe.send(min(laps))


class Side:
    def __init__(self, row: Row, peer: str, threads: int, options: argparse.Namespace) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        arguments = far_end, row, peer, threads, options
        self.process = multiprocessing.get_context("fork").Process(target=serve, args=arguments)
        self.process.start()
        far_end.close()
        self.seconds = self.mebibytes = math.inf

    def take_turn(self, seconds: float) -> None:
        self.pipe.send(seconds)
        self.seconds = min(self.seconds, self.pipe.recv())


def measure(sides: list[Side], options: argparse.Namespace) -> None:
    try:
        for side in sides:
            side.mebibytes = side.pipe.recv()
        for side in sides * options.turns:
            side.take_turn(TURN_SECONDS)
    finally:
        for side in sides:
            side.process.kill()
            side.process.join()


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def report(row: Row, options: argparse.Namespace) -> None:
    """A line for each count of threads. The interpreter has only one, so eft is held to that."""
    counts = [1] if row.peer == "interpreter" else options.threads
    pairs = {threads: [Side(row, peer, threads, options) for peer in ("eft", row.peer)] for threads in counts}
    measure([side for pair in pairs.values() for side in pair], options)
    for threads, (ours, theirs) in pairs.items():
        scaling = f"{pairs[1][0].seconds / ours.seconds:.2f}x" if 1 in pairs else ""
        print(
            f"{row.name:20}{threads:7}{1e3 * ours.seconds:10.2f}{1e3 * theirs.seconds:10.2f}"
            f"{theirs.seconds / ours.seconds:8.2f}x{scaling:>9}{ours.mebibytes:9.0f}{theirs.mebibytes:9.0f}",
            flush=True,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[".*"], help="patterns for the whole names of rows")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=10, help="for each side")
    parser.add_argument("--tutorials", type=Path, help="takes add, softmax and layer norm from this folder")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--small", action="store_true", help="tiny shapes, to try the script")
    options, has_failed = parser.parse_args(), False
    print(f"{processor()}, {torch.backends.cpu.get_cpu_capability()}; torch {torch.__version__}")
    print(f"{'':20}threads    eft ms   peer ms    speed  scaling  eft MiB peer MiB", flush=True)
    for row in ROWS:
        try:
            if any(re.fullmatch(name, row.name) for name in options.names):
                report(row, options)
        except EOFError:
            print(f"{row.name:20}FAILED, for the reason above", flush=True)
            has_failed = True
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())

"""Times training steps under torch.compile, on eft and on Triton, each in a new process with empty caches."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from models import MODELS, is_right

CACHES = ("EFT_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
PEERS = ["eft", "triton"]
ROUNDS = 11
KERNELS_SHOWN = 25

Figures = dict[str, Any]


class Worker:
    def __init__(self, model: str, peer: str, folder: Path) -> None:
        self.name = f"{model} on {peer}"
        launcher = ["-m", "eft"] if peer == "eft" else []
        command = [sys.executable, *launcher, str(Path(__file__).with_name("inductor_worker.py")), model]
        environment = {**os.environ, **{cache: str(folder / model / peer / cache) for cache in CACHES}}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)

    def ask(self, measurement: str) -> Any:
        print(measurement, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"{self.name} FAILED")
        return json.loads(answer)

    def stop(self) -> None:
        self.process.stdin.close()


def rehearse(model: str, peer: str, folder: Path) -> None:
    """Otherwise, whoever went first would pay for reading torch's compiler from the disk."""
    worker = Worker(model, peer, folder / "rehearsal")
    worker.ask("first")
    worker.stop()


def start_workers(options: argparse.Namespace) -> dict[str, dict[str, Worker]]:
    """By model and peer. They start side by side, and from then on only one works at a time."""
    workers = {
        model: {peer: Worker(model, peer, options.folder) for peer in options.peers}
        for model in options.models
    }
    with ThreadPoolExecutor() as pool:
        rehearsals = pool.map(lambda peer: rehearse(options.models[0], peer, options.folder), options.peers)
        for peers in workers.values():
            for worker in peers.values():
                worker.ask("eager")
        list(rehearsals)
    return workers


def measure_model(workers: dict[str, Worker], has_kernels: bool) -> dict[str, Figures]:
    """A shared host has slow spells, so the peers take turns, in one order and then in the other."""
    figures = {peer: {"first": worker.ask("first"), "rounds": []} for peer, worker in workers.items()}
    for index in range(ROUNDS):
        for peer in reversed(workers) if index % 2 else workers:
            figures[peer]["rounds"].append(workers[peer].ask("steady"))
    for peer, worker in workers.items():
        figures[peer].update(worker.ask("errors"), steady=statistics.median(figures[peer]["rounds"]))
        if has_kernels:
            figures[peer]["kernels"] = worker.ask("kernels")
    return figures


def describe(figures: Figures) -> str:
    text = f"first {figures['first']:5.1f} s  steady {figures['steady'] * 1e3:7.3f} ms"
    if "kernels" in figures:
        text += f"  kernels {sum(figures['kernels'].values()) / 1e3:6.2f} ms"
    text += f"  error {figures['error']:.4f} (eager {figures['eager_error']:.4f})"
    return text if is_right(figures) else f"{text}  FAILED"


def rank_kernels(results: dict[str, dict[str, Figures]]) -> None:
    rows = []
    for model, figures in results.items():
        ours, theirs = (figures[peer]["kernels"] for peer in PEERS)
        rows += [(ours[kernel], theirs[kernel], model, kernel) for kernel in ours.keys() & theirs.keys()]
    print(f"\nOf {len(rows)} kernels, those that lose most, in microseconds a step\n     eft  Triton  speed")
    for mine, other, model, kernel in sorted(rows, key=lambda row: row[1] - row[0])[:KERNELS_SHOWN]:
        print(f"{mine:8.0f}{other:8.0f}{other / mine:7.2f}  {model}: {kernel[:40]}...{kernel[-20:]}")


def parse_options(scratch: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    add("--peers", nargs="+", default=PEERS, choices=PEERS)
    add("--kernels", action="store_true", help="also profile Inductor's kernels, and rank them by time lost")
    add("--folder", type=Path, default=scratch, help="keep the results and the caches in this one")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)!r}")
    return options


def main(options: argparse.Namespace) -> int:
    workers, results = start_workers(options), {}
    for model, peers in workers.items():
        results[model] = measure_model(peers, options.kernels)
        for peer, figures in results[model].items():
            print(f"{model:15} {peer:7} {describe(figures)}", flush=True)
    for peer, worker in workers[options.models[0]].items():
        print(f"{'one launch':15} {peer:7} {worker.ask('launch') * 1e6:.1f} us", flush=True)
    for peers in workers.values():
        for worker in peers.values():
            worker.stop()

    (options.folder / "results.json").write_text(json.dumps(results))
    if options.kernels and set(options.peers) == set(PEERS):
        rank_kernels(results)
    return int(not all(is_right(figures) for each in results.values() for figures in each.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        sys.exit(main(parse_options(Path(temporary))))

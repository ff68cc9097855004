"""Times training steps under torch.compile, on eft and on Triton, each in a new process with empty caches."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from models import MODELS, is_right
from remote import PEERS, Worker

DEFAULT_MODELS = ["gpt2", "llama", "resnet18", "flex-attention"]
ROUNDS = 11

Figures = dict[str, Any]


def start_worker(model: str, peer: str, folder: Path) -> Worker:
    return Worker("inductor_worker.py", [model], peer, folder / model)


def rehearse(model: str, peer: str, folder: Path) -> None:
    """Otherwise, whoever went first would pay for reading torch's compiler from the disk."""
    worker = start_worker(model, peer, folder / "rehearsal")
    worker.ask("first")
    worker.stop()


def start_workers(options: argparse.Namespace) -> dict[str, dict[str, Worker]]:
    """By model and peer. They start side by side, and from then on only one works at a time."""
    workers = {
        model: {peer: start_worker(model, peer, options.folder) for peer in options.peers}
        for model in options.models
    }
    with ThreadPoolExecutor() as pool:
        rehearsals = pool.map(lambda peer: rehearse(options.models[0], peer, options.folder), options.peers)
        for peers in workers.values():
            for worker in peers.values():
                worker.ask("eager")
        list(rehearsals)
    return workers


def measure_model(workers: dict[str, Worker]) -> dict[str, Figures]:
    """A shared host has slow spells, so the peers take turns, in one order and then in the other."""
    figures = {peer: {"first": worker.ask("first"), "rounds": []} for peer, worker in workers.items()}
    for index in range(ROUNDS):
        for peer in reversed(workers) if index % 2 else workers:
            figures[peer]["rounds"].append(workers[peer].ask("steady"))
    for peer, worker in workers.items():
        figures[peer].update(worker.ask("errors"), steady=statistics.median(figures[peer]["rounds"]))
    return figures


def describe(figures: Figures) -> str:
    text = f"first {figures['first']:5.1f} s  steady {figures['steady'] * 1e3:7.3f} ms"
    text += f"  error {figures['error']:.4f} (eager {figures['eager_error']:.4f})"
    return text if is_right(figures) else f"{text}  FAILED"


def parse_options(scratch: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=DEFAULT_MODELS, help=", ".join(MODELS))
    add("--peers", nargs="+", default=PEERS, choices=PEERS)
    add("--folder", type=Path, default=scratch, help="keep the results and the caches in this one")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)!r}")
    return options


def main(options: argparse.Namespace) -> int:
    workers, results = start_workers(options), {}
    for model, peers in workers.items():
        results[model] = measure_model(peers)
        for peer, figures in results[model].items():
            print(f"{model:15} {peer:7} {describe(figures)}", flush=True)
    for peer, worker in workers[options.models[0]].items():
        print(f"{'one launch':15} {peer:7} {worker.ask('launch') * 1e6:.1f} us", flush=True)
    for peers in workers.values():
        for worker in peers.values():
            worker.stop()

    (options.folder / "results.json").write_text(json.dumps(results))
    return int(not all(is_right(figures) for each in results.values() for figures in each.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        sys.exit(main(parse_options(Path(temporary))))

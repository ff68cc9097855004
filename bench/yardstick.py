"""Replays the kernels that Inductor writes for real models, on eft and on Triton: compares their results,
times each, and ranks them by time lost."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from models import HELD_OUT, MODELS
from remote import PEERS, Comparison, Worker

TOLERANCE = 0.02  # Of a tensor's norm. Sums may be taken in another order, and bf16 then rounds another way.
JUMP = 0.5  # A result that moves by this much of its norm when its inputs are nudged is only rounding error.
NOISE = 10.0  # The tolerance for such a result.
LONG_MICROSECONDS = 20


@dataclass
class Row(Comparison):
    model: str
    index: int
    name: str
    launches: int

    @property
    def lost(self) -> float:
        return self.launches * (self.ours - self.theirs)

    def __str__(self) -> str:
        times = f"{self.launches:4} x {self.ours:7.1f} {self.theirs:7.1f} {self.speed:6.2f}"
        return f"{times}  {self.model} {self.index}: {self.name.removeprefix('triton_')[:70]}"


def is_near(ours: list[float], theirs: list[float], tolerance: float) -> bool:
    ours, theirs = np.array(ours), np.array(theirs)
    is_finite = np.isfinite(theirs)
    if not np.array_equal(ours[~is_finite], theirs[~is_finite], equal_nan=True):
        return False
    ours, theirs = ours[is_finite], theirs[is_finite]
    return bool(np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs))


def agree(ours: list[float], theirs: list[float], nudged: list[float]) -> bool:
    """A sum that cancels is only rounding error, and shows that by jumping when its inputs are nudged."""
    is_noise = np.isfinite([ours, theirs, nudged]).all() and not is_near(nudged, theirs, JUMP)
    return is_near(ours, theirs, NOISE if is_noise else TOLERANCE)


def make_row(model: str, index: int, record: Any, ours: Any, theirs: Any) -> Row:
    is_right = all(map(agree, ours["samples"], theirs["samples"], theirs["nudged"]))
    times = ours["microseconds"], theirs["microseconds"]
    return Row(*times, is_right, model, index, record["name"], record["launches"])


def prepare(model: str, folder: Path) -> dict[str, Worker]:
    """No workers if one fails, so that the other models are still measured."""
    path = folder / f"{model}.json"
    workers = {peer: Worker("yardstick_worker.py", [model, str(path)], peer, folder) for peer in PEERS}
    try:
        if not path.exists():
            workers["triton"].ask("record")
        for worker in workers.values():
            worker.ask("compile")
    except ChildProcessError as error:
        print(error)
        return {}
    return workers


def measure(model: str, workers: dict[str, Worker], folder: Path) -> list[Row]:
    try:
        replays = {peer: worker.ask("replay") for peer, worker in workers.items()}
    except ChildProcessError as error:
        print(error)
        return []
    for worker in workers.values():
        worker.stop()
    records = json.loads((folder / f"{model}.json").read_text())
    kernels = zip(records, replays["eft"], replays["triton"])
    return [make_row(model, index, *kernel) for index, kernel in enumerate(kernels)]


def summarize(title: str, rows: list[Row]) -> None:
    ours = sum(row.launches * row.ours for row in rows)
    theirs = sum(row.launches * row.theirs for row in rows)
    mean = statistics.geometric_mean(row.speed for row in rows)
    long = [row.speed for row in rows if row.ours > LONG_MICROSECONDS]
    slow = sum(speed < 0.9 for speed in long)
    speeds = f"{theirs / ours:7.2f}{mean:7.2f}{min(long, default=float('nan')):8.2f}{slow:6}"
    print(f"{title:16}{len(rows):8}{ours:9.0f}{theirs:9.0f}{speeds}")


def report(by_model: dict[str, list[Row]], shown: int) -> None:
    """Only the models that are tuned on have their kernels ranked."""
    rows = [row for each in by_model.values() for row in each]
    tuned = [row for row in rows if row.model not in HELD_OUT]
    held_out = [row for row in rows if row.model in HELD_OUT]
    print("Launches, microseconds under eft and under Triton, and speed")
    for row in sorted(tuned, key=lambda row: -row.lost)[:shown]:
        print(row)
    print(f"\n{'':16} kernels      eft   Triton  total   mean slowest  <0.9")
    for title, group in {**by_model, "tuned on": tuned, "held out": held_out}.items():
        if group:
            summarize(title, group)
    for row in rows:
        if not row.is_right:
            print(f"DIFFERS {row}")


def parse_options(scratch: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    add("--folder", type=Path, default=scratch, help="keep the kernels here, and use those that are")
    add("--show", type=int, default=25, help="how many of the kernels that lose most")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)!r}")
    return options


def main(options: argparse.Namespace) -> int:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The models already fill the cores.
    options.folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        prepared = list(pool.map(lambda model: prepare(model, options.folder), options.models))
    by_model = {
        model: measure(model, workers, options.folder) if workers else []
        for model, workers in zip(options.models, prepared)
    }
    report(by_model, options.show)
    return int(not all(rows and all(row.is_right for row in rows) for rows in by_model.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        sys.exit(main(parse_options(Path(temporary))))

"""Times libdevice's functions on eft and on Triton, compares their results, and lists the slowest first."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mathematics_cases import CASES, Case
from remote import PEERS, Comparison, Worker

# By bits, and of a result that counts as 1 at least. CUDA's Bessel functions need that much.
TOLERANCES = {32: 1e-5, 64: 1e-10}


@dataclass
class Row(Comparison):
    case: Case

    def __str__(self) -> str:
        verdict = "" if self.is_right else "  DIFFERS"
        return f"{self.ours:7.1f} {self.theirs:7.1f} {self.speed:6.2f}  {self.case}{verdict}"


def make_row(case: Case, ours: Any, theirs: Any) -> Row:
    tolerance = TOLERANCES[case.bits]
    is_right = np.allclose(ours["samples"], theirs["samples"], tolerance, tolerance, equal_nan=True)
    return Row(ours["microseconds"], theirs["microseconds"], is_right, case)


def measure(cases: list[Case], caches: Path) -> list[Row]:
    """Workers compile side by side, and then take turns on the GPU."""
    parts = min(len(cases), max(1, (os.cpu_count() or 1) // len(PEERS)))
    names = list(map(str, cases))
    workers = [
        (peer, Worker("mathematics_worker.py", names[part::parts], peer, caches))
        for part in range(parts)
        for peer in PEERS
    ]
    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(lambda each: each[1].ask("compile"), workers))
    results: dict[str, dict[str, Any]] = {peer: {} for peer in PEERS}
    for peer, worker in workers:
        results[peer].update(worker.ask("measure"))
    for _, worker in workers:
        worker.stop()
    return [make_row(case, results["eft"][str(case)], results["triton"][str(case)]) for case in cases]


def report(rows: list[Row]) -> None:
    print("Microseconds under eft and under Triton, and speed")
    for row in sorted(rows, key=lambda row: row.speed):
        print(row)
    print(f"{len(rows)} cases, {statistics.geometric_mean(row.speed for row in rows):.2f} in the mean")


def choose_cases() -> list[Case]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", help="by default, all")
    known = {case.function for case in CASES}
    functions = set(parser.parse_args().functions) or known
    if unknown := functions - known:
        parser.error(f"there is no function {min(unknown)!r}")
    return [case for case in CASES if case.function in functions]


def main() -> int:
    with tempfile.TemporaryDirectory() as caches:
        rows = measure(choose_cases(), Path(caches))
    report(rows)
    return int(not all(row.is_right for row in rows))


if __name__ == "__main__":
    sys.exit(main())

"""Runs libraries' operators on eft and on Triton, each tuned by its own compiler: compares their results,
times their kernels, and ranks those by time lost."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from library_worker import libraries, serving
from remote import PEERS, Worker
from yardstick import TOLERANCE, Row, is_near

TEAMS = 7  # Of one worker for each compiler.
VLLM = [name for name in serving.CASES if name.startswith("vllm")]
LIGER_AND_FLA = [name for name in libraries.CASES if not name.startswith("mamba")]

Team = dict[str, Worker]


def start_team(names: list[str], options: argparse.Namespace) -> Team:
    arguments = [",".join(names), "one" if options.one_config else "all"]
    team = {peer: Worker("library_worker.py", arguments, peer, options.folder) for peer in PEERS}
    for worker in team.values():
        worker.ask("prepare")
    return team


def compare(name: str, ours: Any, theirs: Any) -> list[Row]:
    pairs = zip(ours["samples"], theirs["samples"])
    is_right = all(is_near(mine, other, TOLERANCE) for mine, other in pairs)
    kernels = {**theirs["kernels"], **ours["kernels"]}
    return [
        Row(
            ours["kernels"].get(kernel, 0), theirs["kernels"].get(kernel, 0), is_right, name, index, kernel, 1
        )
        for index, kernel in enumerate(kernels)
    ]


def measure(name: str, team: Team) -> list[Row]:
    """No rows if it fails under either compiler."""
    results = {peer: worker.ask("measure_next") for peer, worker in team.items()}
    if not all(results.values()):
        print(f"{name:30} FAILED", flush=True)
        return []
    rows = compare(name, results["eft"], results["triton"])
    ours, theirs = sum(row.ours for row in rows), sum(row.theirs for row in rows)
    verdict = "" if rows[0].is_right else "  DIFFERS"
    print(f"{name:30}{ours:8.0f}{theirs:8.0f}{theirs / ours:8.2f}{verdict}", flush=True)
    return rows


def report(operators: list[list[Row]], shown: int) -> None:
    speeds = [sum(row.theirs for row in rows) / sum(row.ours for row in rows) for rows in operators]
    print(f"{f'geometric mean of {len(speeds)}':46}{statistics.geometric_mean(speeds):8.2f}")
    print("\nThe kernels that lose most")
    kernels = [row for rows in operators for row in rows if row.ours]
    for row in sorted(kernels, key=lambda row: -row.lost)[:shown]:
        print(row)


def parse_options(scratch: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=LIGER_AND_FLA + VLLM, help="of cases in tests/wild")
    add("--serving", action="store_true", help="take all the cases of serving.py")
    add("--one-config", action="store_true", help="hold each tuner to the same middling config")
    add("--folder", type=Path, default=scratch, help="keep the compilers' caches here")
    add("--show", type=int, default=25, help="how many of the kernels that lose most")
    options = parser.parse_args()
    if options.serving:
        options.names = list(serving.CASES)
    if unknown := set(options.names) - {*libraries.CASES, *serving.CASES}:
        parser.error(f"there is no case {min(unknown)!r}")
    return options


def main(options: argparse.Namespace) -> int:
    """The teams compile side by side, and from then on only one worker works at a time."""
    shares = [options.names[first::TEAMS] for first in range(min(TEAMS, len(options.names)))]
    with ThreadPoolExecutor(TEAMS) as pool:
        teams = list(pool.map(lambda names: start_team(names, options), shares))
    print(f"{'microseconds':30}{'eft':>8}{'Triton':>8}{'speed':>8}")
    operators = [measure(name, teams[index % TEAMS]) for index, name in enumerate(options.names)]
    for team in teams:
        for worker in team.values():
            worker.stop()
    if any(operators):
        report([rows for rows in operators if rows], options.show)
    return int(not all(rows and rows[0].is_right for rows in operators))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        sys.exit(main(parse_options(Path(temporary))))

"""Times eft, Triton and torch's own kernels side by side on one device, checking each result first."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from remote import CACHES
from rows import BUILT_IN, PEERS, ROWS, Row

HERE = Path(__file__).resolve().parent
FORMAT_VERSION = 1
OLD = "old "  # Before a peer's name, for the same one from --baseline.
MOST_JOBS = 12  # Each holds up to 4 GiB of the GPU's memory.


class Worker:
    """A peer's process, which is started afresh after a row that kills it, hangs it or faults the GPU."""

    def __init__(self, peer: str, options: argparse.Namespace, share: tuple[int, int] | None = None) -> None:
        self.timeout, self.environment = options.timeout, dict(os.environ)
        is_old, peer = peer.startswith(OLD), peer.removeprefix(OLD)
        self.command = [
            sys.executable,
            *["-m", "eft"] * (peer == "eft"),
            str(HERE / "worker.py"),
            peer,
            options.device,
        ]
        self.command += ["--small"] * options.small + ["--tutorials", str(options.tutorials)] * bool(
            options.tutorials
        )
        if is_old or (peer in ("eft", BUILT_IN) and not find_spec("eft")):
            checkout = options.baseline.resolve() if is_old else HERE.parent
            path = [str(checkout / "python"), os.environ.get("PYTHONPATH")]
            self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        if peer == "triton-mma":
            self.environment["DISABLE_MMA_V3"] = "1"
        if share:
            self.command += ["--share", *map(str, share)]
            self.environment["TRITON_CACHE_AUTOTUNING"] = "0"  # Its winners are made up.
        self.start()

    def start(self, **variables: str) -> None:
        pipe, environment = subprocess.PIPE, {**self.environment, **variables}
        self.process = subprocess.Popen(self.command, env=environment, stdin=pipe, stdout=pipe, bufsize=0)

    def stop(self) -> None:
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()

    def ask_afresh(self, row: Row) -> dict[str, Any]:
        """Asks a new process with empty caches, then another that finds what the first one left."""
        with tempfile.TemporaryDirectory() as folder:
            results = []
            for _ in range(2):
                self.stop()
                self.start(**{name: os.path.join(folder, name) for name in CACHES})
                results.append(self.ask(row))
            self.stop()
        first, second = results
        return second if "failure" in second else {**first, "second_process_seconds": second["seconds"]}

    def ask(self, row: Row) -> dict[str, Any]:
        if self.process.returncode is not None:
            self.start()
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{row.name}\n".encode())
        if not select.select([self.process.stdout], [], [], self.timeout)[0]:
            result = {"failure": f"no answer in {self.timeout:g} s", "is_broken": True}
        elif line := self.process.stdout.readline():
            result = json.loads(line)
        else:
            result = {"failure": f"the process ended with status {self.process.wait()}", "is_broken": True}
        if result.pop("is_broken", False):
            self.stop()
        return result


def warm_triton(rows: list[Row], options: argparse.Namespace) -> None:
    """Triton compiles one config at a time, so many processes share the work and fill its disk cache.

    eft needs no help, and would keep on disk the winners of races that were run on a crowded GPU.
    """

    def warm(peer: str, index: int, count: int) -> None:
        own = [row for row in rows if peer in row.peers and row.clock not in ("compile", "first")]
        if not own or peer not in options.peers:
            return
        worker, first = Worker(peer, options, (index, count)), index * len(own) // count
        try:
            for row in own[first:] + own[:first]:  # So that no two begin on the same untuned kernel.
                worker.ask(row)
        finally:
            worker.stop()

    shares = [
        (peer, index, count)
        for peer, count in [("triton", options.jobs), ("triton-mma", min(options.jobs, 3))]
        for index in range(count)
    ]
    with ThreadPoolExecutor(len(shares)) as pool:
        list(pool.map(lambda share: warm(*share), shares))


def cell(result: dict[str, Any] | None) -> str:
    if not result or "failure" in result:
        return "FAILED" if result else ""
    seconds = result["seconds"]
    if "second_process_seconds" in result:
        return f"{seconds:.2f} s, then {result['second_process_seconds']:.2f} s   "
    duration = f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
    if "peak_bytes" in result:
        return f"{duration} {result['peak_bytes'] / 2**20:6.0f} {'MiB':7}"
    return (
        f"{duration} {result['rate']:6.{0 if result['rate'] >= 100 else 1}f} {result['unit']:7}"
        if "rate" in result
        else f"{duration}{'':15}"
    )


def print_line(name: str, cells: list[str], speedup: str) -> None:
    print(f"{name:24}{''.join(f'{text:>27}' for text in cells)}  {speedup}", flush=True)


def middle_of(results: list[dict[str, Any]]) -> dict[str, Any]:
    """The result with the median time, unless any is a failure."""
    for result in results:
        if "failure" in result:
            return result
    times = [result["seconds"] for result in results]
    return {**results[times.index(statistics.median_high(times))], "rounds": times}


def measure(row: Row, workers: dict[str, Worker], rounds: int) -> dict[str, dict[str, Any]]:
    """A GPU slows as it heats, so the peers take turns, in one order and then in the other."""
    ask = Worker.ask_afresh if row.clock == "first" else Worker.ask
    results: dict[str, list[dict[str, Any]]] = {
        peer: [] for peer in workers if peer.removeprefix(OLD) in row.peers
    }
    for index in range(1 if row.clock in ("compile", "first") else rounds):
        for peer in reversed(results) if index % 2 else results:
            if not any("failure" in result for result in results[peer]):
                results[peer].append(ask(workers[peer], row))
    return {peer: middle_of(each) for peer, each in results.items()}


def run_rows(
    rows: list[Row], workers: dict[str, Worker], rounds: int, path: Path | None
) -> list[dict[str, Any]]:
    """The file is rewritten after each row, so that a run that is cut short leaves what it found."""
    table = []
    print_line("", [f"{peer:^27}" for peer in workers], "eft's speed / Triton's")
    for row in rows:
        results = measure(row, workers, rounds)
        ours, theirs = (results.get(peer, {}).get("seconds") for peer in ("eft", "triton"))
        speedup = ours and theirs and theirs / ours
        table.append({"name": row.name, "clock": row.clock, "speedup": speedup, "results": results})
        ratios = f"{speedup:.2f}" if speedup else ""
        if theirs and (built_in := results.get(BUILT_IN, {}).get("seconds")):
            ratios += f" ({BUILT_IN} {theirs / built_in:.2f})"
        for peer in "eft", BUILT_IN:
            new, old = (results.get(name, {}).get("seconds") for name in (peer, OLD + peer))
            if new and old:
                ratios += f" {peer} takes {new / old - 1:+.1%}"
        print_line(row.name, [cell(results.get(peer)) for peer in workers], ratios)
        if path:
            path.write_text(
                json.dumps({"version": FORMAT_VERSION, "arguments": sys.argv[1:], "rows": table}, indent=1)
                + "\n"
            )
    return table


def summarize(table: list[dict[str, Any]]) -> int:
    """Returns the exit status, which is 1 if anything failed."""
    speedups = [row["speedup"] for row in table if row["speedup"] and row["clock"] == "device"]
    if speedups:
        mean = statistics.geometric_mean(speedups)
        print(f"\nGeometric mean over {len(speedups)} rows of device time: {mean:.2f}")
    results = [(row["name"], peer, result) for row in table for peer, result in row["results"].items()]
    print(
        ", ".join(
            sorted({f"{peer} {r['version']} on {r['device']}" for _, peer, r in results if "version" in r})
        )
    )
    failures = [f"{name}, {peer}: {r['failure'][-400:]}" for name, peer, r in results if "failure" in r]
    print(*failures, sep="\n")
    return int(bool(failures))


def parse_options() -> argparse.Namespace:
    has_gpu = os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", type=re.compile, metavar="REGEX", help="run the rows whose names match any")
    add("--list", action="store_true", help="print the names of those rows and stop")
    add("--peers", nargs="+", choices=PEERS, help="default: all that can run here")
    add("--device", choices=["cuda", "cpu"], default="cuda" if has_gpu else "cpu")
    add("--small", action="store_true", help="tiny shapes, to try things out; always so on the CPU")
    add("--tutorials", type=Path, metavar="FOLDER", help="take the kernels from Triton's tutorials")
    add("--baseline", type=Path, metavar="FOLDER", help="also time the eft of this built checkout")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add(
        "--jobs",
        type=int,
        default=min(cores, MOST_JOBS),
        help="processes that fill Triton's cache; 0 if it is warm",
    )
    add("--rounds", type=int, default=3, help="turns that each peer gets on a row (default: 3)")
    add("--timeout", type=float, default=300, help="seconds for one peer on one row (default: 300)")
    options = parser.parse_args()
    options.small |= options.device == "cpu"
    has_triton = options.device == "cuda" and find_spec("triton")
    options.peers = options.peers or [peer for peer in PEERS if has_triton or not peer.startswith("triton")]
    if options.tutorials and not options.tutorials.is_dir():
        parser.error(f"{options.tutorials} is not a folder")
    return options


def main() -> int:
    options = parse_options()
    chosen = [
        row for row in ROWS if any(p.search(row.name) for p in options.patterns) or not options.patterns
    ]
    if not options.tutorials:
        chosen = [row for row in chosen if row.problem != "persistent_matmul"]
    missing = {row.needs for row in chosen if row.needs and not find_spec(row.needs)}
    if missing:
        print(f"Only {BUILT_IN} runs the rows that need {' or '.join(sorted(missing))}.", file=sys.stderr)
        chosen = [
            replace(row, peers=tuple({BUILT_IN} & set(row.peers))) if row.needs in missing else row
            for row in chosen
        ]
    rows = [row for row in chosen if set(row.peers) & set(options.peers)]
    if not rows or not find_spec("torch"):
        sys.exit("The benchmarks need torch." if rows else "No row is left to run; --list shows them all.")
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return 0
    start = time.perf_counter()
    peers = [peer for peer in PEERS if peer in options.peers and any(peer in row.peers for row in rows)]
    if options.baseline:
        peers += [OLD + peer for peer in peers if peer in ("eft", BUILT_IN)]
    workers = {peer: Worker(peer, options) for peer in peers}
    try:
        if options.jobs > 0 and any(peer.startswith("triton") for peer in peers):
            warm_triton(rows, options)
            print(f"Filled Triton's cache in {time.perf_counter() - start:.0f} s.", file=sys.stderr)
        return summarize(run_rows(rows, workers, max(options.rounds, 1), options.json))
    finally:
        for worker in workers.values():
            worker.stop()


if __name__ == "__main__":
    sys.exit(main())

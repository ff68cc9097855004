"""One shard of one suite, under one assembler, in a process of its own."""

import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NO_TESTS_COLLECTED = 5
GENERATORS = {"generated": [], "idioms": ["--idioms"]}  # By suite, the options of `python -m fuzz`.


@dataclass
class Tally:
    passed: int = 0
    failures: list = field(default_factory=list)
    is_complete: bool = True

    def add(self, other):
        self.passed += other.passed
        self.failures += other.failures
        self.is_complete &= other.is_complete

    def __str__(self):
        failed = f", {len(self.failures)} FAILED" if self.failures else ""
        return f"{self.passed} passed{failed}{'' if self.is_complete else ', cut short'}"


@dataclass
class Job:
    assembler: str
    gpu: str
    variables: dict
    suite: str
    shard: int
    options: object

    @property
    def log(self):
        return self.options.logs / f"{self.assembler}-{self.suite}-{self.shard}.log"

    def run(self, deadline):
        if time.monotonic() > deadline:
            return Tally(is_complete=False)
        return self._run_generated(deadline) if self.suite in GENERATORS else self._run_tests(deadline)

    def _run_python(self, words, deadline):
        """Returns the exit status, or None if time ran out."""
        paths = [str(ROOT / "python"), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
        environment = {
            **os.environ,
            **self.variables,
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "OMP_NUM_THREADS": "1",
            "EFT_NUM_THREADS": "1",
        }
        with self.log.open("w") as log:
            child = subprocess.Popen(
                [sys.executable, "-u", *words],
                cwd=ROOT,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        while child.poll() is None:
            if time.monotonic() > deadline or self.options.is_interrupted:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
                return None
            time.sleep(0.1)
        return child.returncode

    def _run_tests(self, deadline):
        outcomes = self.log.with_suffix(".outcomes")
        outcomes.write_text("")
        words = ["-m", "pytest", f"tests/{self.suite}", "-q", "--tb=short", "-p", "no:cacheprovider"]
        words += ["-p", "drivers.shard", f"--shard={self.shard}", f"--shards={self.options.shards}"]
        # That file only runs the suite again, on other simulated GPUs.
        words += [f"--outcomes={outcomes}", "--ignore=tests/gpu/test_targets.py", "-k", self.options.k]
        status = self._run_python(words, deadline)
        tally = Tally(is_complete=status is not None)
        for line in outcomes.read_text().splitlines():
            outcome, _, test = line.partition(" ")
            tally.passed += outcome == "passed"
            if outcome == "failed":
                tally.failures.append(test)
        if status not in (0, None, NO_TESTS_COLLECTED) and not (status == 1 and tally.failures):
            tally.failures.append(f"pytest ended with status {status}; see {self.log}")
        return tally

    def _run_generated(self, deadline):
        first, end = (self.options.count * i // self.options.shards for i in (self.shard, self.shard + 1))
        words = ["-m", "fuzz", f"--first={first}", f"--count={end - first}", "--no-shrink"]
        words += [f"--targets={self.gpu}", "--patience=60", *GENERATORS[self.suite]]
        # It stops by itself a little early, so that it can say how far it got.
        words += [f"--seconds={deadline - time.monotonic() - 5}"]
        status = self._run_python(words, deadline)
        printed = self.log.read_text()
        failures = re.findall(r"^seed \d+: .*", printed, re.MULTILINE)
        summary = re.search(
            r"^(\d+) kernels, \d+ runs, (\d+) refusals, (\d+) findings", printed, re.MULTILINE
        )
        if not summary:
            if status is not None:
                failures.append(f"the generator ended with status {status}; see {self.log}")
            return Tally(0, failures, is_complete=False)
        ran, too_large, failed = map(int, summary.groups())
        return Tally(ran - too_large - failed, failures, is_complete=ran == end - first)

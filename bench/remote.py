"""Measurements in another process, which is under one compiler and has caches of its own."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CACHES = ("EFT_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
PEERS = ["eft", "triton"]


@dataclass
class Comparison:
    """Microseconds under eft and under Triton, and whether their results agree."""

    ours: float
    theirs: float
    is_right: bool

    @property
    def speed(self) -> float:
        return self.theirs / self.ours


class Worker:
    """Runs a script of this folder that calls `serve`."""

    def __init__(self, script: str, arguments: list[str], peer: str, caches: Path) -> None:
        self.name = f"{arguments[0]} on {peer}"
        launcher = ["-m", "eft"] if peer == "eft" else []
        command = [sys.executable, *launcher, str(Path(__file__).with_name(script)), *arguments]
        environment = {**os.environ, **{cache: str(caches / peer / cache) for cache in CACHES}}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)

    def ask(self, measurement: str) -> Any:
        print(measurement, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise ChildProcessError(f"{self.name} FAILED")
        return json.loads(answer)

    def stop(self) -> None:
        self.process.stdin.close()


def serve(make_measurements: Callable[..., object]) -> None:
    """Reads the names of methods from stdin, and answers each in JSON."""
    import torch

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not pass for an answer.
    measurements = make_measurements(*sys.argv[1:])
    for line in sys.stdin:
        answer = getattr(measurements, line.strip())()
        torch.cuda.empty_cache()  # The other workers need the memory.
        print(json.dumps(answer), file=answers, flush=True)

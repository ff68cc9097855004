"""Some of libdevice's functions under one compiler."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import clocks
import torch
from mathematics_cases import CASES, Case
from programs.functions import call_libdevice
from remote import serve

COUNT = 1 << 24
SAMPLES = 4096  # Results that are compared.
LAPS = 11


def make_call(case: Case, count: int) -> tuple[Callable[[], None], torch.Tensor]:
    """And the tensor that it writes."""
    torch.manual_seed(0)
    x = torch.empty(count, dtype=getattr(torch, f"float{case.bits}"), device="cuda")
    drawn = {
        "x": x.uniform_(case.low, case.high),
        "y": torch.empty_like(x).uniform_(0.5, 3),
        "n": torch.empty_like(x, dtype=torch.int32).random_(2, 5),
    }
    out = torch.full_like(x, torch.nan)
    operands = [drawn[name] for name in case.arguments.split(",")]
    return functools.partial(call_libdevice, case.function, out, *operands), out


def measure_case(case: Case) -> dict[str, Any]:
    call, out = make_call(case, COUNT)
    seconds = clocks.device(call, most=LAPS, rest=0.0)
    return {"microseconds": seconds * 1e6, "samples": out[:SAMPLES].tolist()}


class Measurements:
    def __init__(self, *names: str) -> None:
        self.cases = [case for case in CASES if str(case) in names]

    def compile(self) -> None:
        for case in self.cases:
            make_call(case, SAMPLES)[0]()

    def measure(self) -> dict[str, Any]:
        return {str(case): measure_case(case) for case in self.cases}


if __name__ == "__main__":
    serve(Measurements)

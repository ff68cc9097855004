"""One model's kernels under one compiler: records them as Inductor launches them, and replays each alone."""

from __future__ import annotations

import functools
import inspect
import json
from pathlib import Path
from typing import Any
from unittest import mock

import clocks
import torch
from models import make_problem
from remote import serve
from torch._inductor import config
from torch._inductor.codecache import PyCodeCache
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

SAMPLES = 256  # Elements of each tensor that are compared.
SURVEYED = 1 << 20  # About how many elements stand for an input.
LAPS = 7
NUDGE = 1 + 2**-7  # The least factor that changes every bf16.

Record = dict[str, Any]


def extent_of(tensor: torch.Tensor) -> int:
    if not tensor.numel():
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))


def describe_argument(name: str, argument: Any) -> Any:
    """Enough to make up a tensor like this one. An output holds nothing yet."""
    if not isinstance(argument, torch.Tensor):
        return argument
    memory = argument.detach().as_strided([extent_of(argument)], [1])
    facts = {
        "dtype": str(memory.dtype).removeprefix("torch."),
        "count": len(memory),
        "offset": memory.data_ptr() % 16 // memory.element_size(),
    }
    if name.startswith("out_ptr") or not len(memory):
        return facts
    some = memory[:: len(memory) // SURVEYED | 1]
    if memory.is_floating_point():
        numbers = some.float().nan_to_num(0.0, 0.0, 0.0).clamp(-1e4, 1e4)
        moments = [float(numbers.mean()), float(numbers.std(correction=0))]
        return {**facts, "moments": moments, "range": [float(each) for each in numbers.aminmax()]}
    if memory.dtype in (torch.int32, torch.int64):  # Indices, of which only some may be in use.
        return {**facts, "values": memory.tolist()}
    return {**facts, "range": [int(each) for each in some.long().aminmax()]}


def make_argument(facts: Any) -> Any:
    if not isinstance(facts, dict):
        return facts
    whole = torch.zeros(facts["offset"] + facts["count"], dtype=getattr(torch, facts["dtype"]), device="cuda")
    memory = whole[facts["offset"] :]
    if "moments" in facts:
        memory.normal_(*facts["moments"]).clamp_(*facts["range"])
    elif "values" in facts:
        memory.copy_(torch.tensor(facts["values"]))
    elif "range" in facts:
        lowest, highest = facts["range"]
        memory.random_(lowest, highest + 1)
    return memory


def sample_results(record: Record, launcher: Any, factor: float) -> list[list[float]]:
    """Some elements of each tensor after one launch, for inputs that are scaled by `factor`."""
    torch.manual_seed(0)
    arguments = list(map(make_argument, record["arguments"]))
    tensors = [each for each in arguments if isinstance(each, torch.Tensor) and len(each)]
    for tensor in filter(torch.is_floating_point, tensors):
        tensor *= factor
    launcher(*arguments, stream=torch.cuda.current_stream().cuda_stream)
    return [each[torch.randint(len(each), [SAMPLES], device="cuda")].double().tolist() for each in tensors]


def record_kernels(model: str) -> list[Record]:
    records: dict[CachingAutotuner, Record] = {}
    run = CachingAutotuner.run

    def run_and_record(kernel: CachingAutotuner, *arguments: Any, **options: Any) -> Any:
        kernel.launchers = kernel.launchers[:1]  # Tuning can wait for an idle GPU.
        if kernel not in records:
            names = [*kernel.triton_meta["signature"], *[""] * len(arguments)]
            records[kernel] = {
                "name": kernel.fn.__name__,
                "source": Path(inspect.getfile(kernel.fn.fn)).read_text(),
                "arguments": list(map(describe_argument, names, arguments)),
                "launches": 0,
            }
        records[kernel]["launches"] += 1
        return run(kernel, *arguments, **options)

    problem = make_problem(model, has_dropout=True)
    with mock.patch.object(CachingAutotuner, "run", run_and_record):
        problem.step(torch.compile(problem.loss))
    return list(records.values())


def load_kernel(record: Record) -> CachingAutotuner:
    """A comment makes it a module of its own, with all its configs, even where it was just recorded."""
    kernel = getattr(PyCodeCache.load(f"{record['source']}\n# Replayed.\n"), record["name"])
    kernel.precompile()
    return kernel


def replay_kernel(record: Record, kernel: CachingAutotuner) -> dict[str, Any]:
    """The quickest of Inductor's configs."""
    arguments = list(map(make_argument, record["arguments"]))
    stream = torch.cuda.current_stream().cuda_stream
    calls = [functools.partial(launcher, *arguments, stream=stream) for launcher in kernel.launchers]
    times = [clocks.device(call, most=LAPS, rest=0.0) for call in calls]
    return {
        "microseconds": min(times) * 1e6,
        "samples": sample_results(record, kernel.launchers[0], 1.0),
        "nudged": sample_results(record, kernel.launchers[0], NUDGE),
    }


class Measurements:
    def __init__(self, model: str, path: str) -> None:
        config.autotune_local_cache = False
        self.model, self.path = model, Path(path)

    def record(self) -> None:
        self.path.write_text(json.dumps(record_kernels(self.model)))

    def compile(self) -> None:
        self.records = json.loads(self.path.read_text())
        self.kernels = list(map(load_kernel, self.records))

    def replay(self) -> list[dict[str, Any]]:
        return list(map(replay_kernel, self.records, self.kernels))


if __name__ == "__main__":
    serve(Measurements)

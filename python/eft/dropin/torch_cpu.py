"""Lets host code that was written for CUDA alone run on CPU tensors.

Such code hands a tensor's device, or that device's index, to `torch.cuda`. For a CPU tensor the index is
None. Calls that name a GPU are left to torch.
"""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from ..runtime.driver import CpuDriver


def _is_cpu(device: Any) -> bool:
    import torch

    return isinstance(device, (str, torch.device)) and torch.device(device).type == "cpu"


class _HostEvent:
    """torch.cuda.Event where there is no GPU. A launch on the CPU has ended by the time it returns."""

    def record(self, stream: Any = None) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end_event: _HostEvent) -> float:
        return 1000 * (end_event.seconds - self.seconds)

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait(self, stream: Any = None) -> None:
        pass


def accept_cpu_devices(torch: ModuleType) -> None:
    cuda = torch.cuda

    def divert(function: Callable[..., Any], on_cpu: Callable[[], Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def diverted(device: Any = None) -> Any:
            # None also means the current GPU, where there is one.
            if _is_cpu(device) or (device is None and not cuda.is_available()):
                return on_cpu()
            return function(device)

        return diverted

    select = cuda.device.__init__

    @functools.wraps(select)
    def select_unless_cpu(self: Any, device: Any) -> None:
        # A negative index selects nothing, and leaves CUDA uninitialised: a forked worker needs that.
        select(self, -1 if device is None or _is_cpu(device) else device)

    cuda.device.__init__ = select_unless_cpu
    # get_device_capability and get_device_name go through this one.
    cuda.get_device_properties = divert(cuda.get_device_properties, _cpu_properties)
    cuda.synchronize = divert(cuda.synchronize, lambda: None)
    make_event = cuda.Event.__new__

    @functools.wraps(make_event)
    def make_any_event(kind: type, *args: Any, **kwargs: Any) -> Any:
        return make_event(kind, *args, **kwargs) if cuda.is_available() else _HostEvent()

    cuda.Event.__new__ = staticmethod(make_any_event)
    # For code that picks the module by the device's type. torch.cpu has streams, but cannot set one.
    vars(torch.cpu).setdefault("set_stream", lambda stream: None)


def trace_cpu_devices(dynamo: ModuleType) -> None:
    """Dynamo does not run `torch.cuda.device`, but has a model of its own for it."""
    contexts = dynamo.variables.ctx_manager
    create = contexts.CUDADeviceVariable.create

    def create_unless_cpu(translator: Any, device: Any, **kwargs: Any) -> Any:
        if device is None or _is_cpu(device):
            return contexts.NullContextVariable(**kwargs)
        return create(translator, device, **kwargs)

    contexts.CUDADeviceVariable.create = staticmethod(create_unless_cpu)


def _cpu_properties() -> SimpleNamespace:
    properties = CpuDriver().utils.get_device_properties(None)
    return SimpleNamespace(
        name="cpu",
        # The oldest GPU for which libraries take their ordinary paths, bf16 among them.
        major=8,
        minor=0,
        multi_processor_count=properties["multiprocessor_count"],
        warp_size=properties["warpSize"],
        total_memory=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
    )

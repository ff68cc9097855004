"""`driver.active`: the device that a program should make its tensors on, and facts about it.

It is CUDA if there is a GPU, else the CPU. Launches do not consult it: their tensors choose the device.
"""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from typing import Any

from .. import _core

CPU = -1
_EVICTION_BYTES = 256 << 20  # Several times any L2.


@dataclass(frozen=True)
class GPUTarget:
    backend: str  # The name of a module of torch: "cuda" or "cpu".
    arch: int | str
    warp_size: int


class Driver:
    @property
    def utils(self) -> Driver:
        return self

    def get_current_device(self) -> int:
        raise NotImplementedError

    def get_current_target(self) -> GPUTarget:
        raise NotImplementedError

    def get_device_properties(self, device: int | None) -> dict[str, Any]:
        """`device` is the index of a torch device, so None for the CPU."""
        return dict(_core.device_properties(CPU if device is None else device))

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        index = self.get_current_device()
        return torch.device("cpu") if index == CPU else torch.device("cuda", index)

    def get_device_interface(self) -> Any:
        import torch

        return getattr(torch, self.get_current_target().backend)

    def get_empty_cache_for_benchmark(self) -> Any:
        """Memory that `clear_cache` can evict everything else with."""
        import torch

        return torch.empty(_EVICTION_BYTES // 4, dtype=torch.int32, device=self.get_active_torch_device())

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()

    def get_benchmarker(self) -> Any:
        """Libraries wrap this to give to `autotune`, where it has only to rank configs."""
        from ..testing import do_bench

        return functools.partial(do_bench, warmup=2, rep=8)


class CpuDriver(Driver):
    @staticmethod
    def is_active() -> bool:
        """As in Triton, only the back end that would be chosen says so."""
        return not CudaDriver.is_active()

    def get_current_device(self) -> int:
        return CPU

    def get_device_properties(self, device: int | None) -> dict[str, Any]:
        """Programs also count through `torch.cpu.device_count()`, and so ask for device 0."""
        return super().get_device_properties(None)

    def get_current_target(self) -> GPUTarget:
        # Programs compare `arch` with the numbers of GPU generations; 0 is below them all.
        return GPUTarget("cpu", 0, self.get_device_properties(CPU)["warpSize"])


class CudaDriver(Driver):
    @staticmethod
    def is_active() -> bool:
        return _core.device_count() > 0

    def get_current_device(self) -> int:
        cuda = _torch_cuda()
        return cuda.current_device() if cuda else 0

    def get_current_target(self) -> GPUTarget:
        properties = self.get_device_properties(self.get_current_device())
        return GPUTarget("cuda", properties["capability"], properties["warpSize"])

    def get_current_stream(self, device: int | None = None) -> int:
        cuda = _torch_cuda()
        return cuda.current_stream(device).cuda_stream if cuda else 0


def _torch_cuda() -> Any:
    """torch.cuda if the program uses it, else None."""
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


_chosen: Driver | None = None


def set_active(chosen: Driver | None) -> None:
    """None returns to the default."""
    global _chosen
    _chosen = chosen


def reset_active() -> None:
    set_active(None)


def set_active_to_cpu() -> None:
    set_active(CpuDriver())


def set_active_to_gpu(backend: str | None = None) -> None:
    if backend not in (None, "nvidia") or not get_active_gpus():
        raise RuntimeError(f"eft finds no {backend or 'NVIDIA'} GPU; use set_active_to_cpu()")
    set_active(CudaDriver())


def get_active_gpus() -> list[str]:
    """The names of the GPU back ends that have a device."""
    return ["nvidia"] if _core.device_count() else []


def __getattr__(name: str) -> Any:
    # Worked out when asked for, so that importing eft leaves the GPU driver unopened.
    if name in ("active", "default"):
        return (name == "active" and _chosen) or (CudaDriver() if _core.device_count() else CpuDriver())
    # Triton has an object `driver` in a module `driver`, and programs reach it both ways.
    if name == "driver":
        return sys.modules[__name__]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

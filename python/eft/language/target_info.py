"""On the host these tell of the active device. In a kernel they tell of the one that it is compiled for."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def current_target() -> Any:
    return import_module("eft.runtime.driver").active.get_current_target()


def is_cuda() -> bool:
    return bool(current_target().backend == "cuda")


def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    return is_cuda() and current_target().arch >= 10 * major + minor


def is_hip() -> bool:
    return False


is_hip_cdna3 = is_hip_cdna4 = is_hip_gfx1250 = is_hip

for _function in is_cuda, cuda_capability_geq, is_hip:
    vars(_function)["__eft_library__"] = f"tl.target_info.{_function.__name__}"

"""What a back end tells of itself. From an AttrsDescriptor here, torch would infer an older Triton."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from eft.runtime.driver import GPUTarget

__all__ = ["BaseBackend", "GPUTarget", "Options"]


@dataclasses.dataclass(frozen=True)
class Options:
    """Every option that a launch takes. docs/runtime.md says which act."""

    num_warps: int = 4
    num_stages: int = 3
    maxnreg: int | None = None
    debug: bool = False
    enable_fp_fusion: bool = True
    launch_cooperative_grid: bool = False

    num_ctas: int = 1
    warp_size: int = 32
    arch: str | None = None
    backend_name: str = "cuda"
    clc: bool = False
    enable_reflect_ftz: bool = True
    extern_libs: Any = None
    fpsan_homomorphic_casts: bool = False
    instrumentation_mode: str = ""
    launch_pdl: bool = False
    min_shared_mem: int | None = None
    ptx_options: str | None = None
    ptx_version: int | None = None
    sanitize_overflow: bool = True
    sched4reg: bool = False


class BaseBackend:
    binary_ext = "cubin"

    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return target.backend == "cpu"

    def hash(self) -> str:
        """With `triton_key`, names everything outside a kernel that decides its code."""
        return f"{self.target.backend}-{self.target.arch}-{os.environ.get('EFT_TARGET', '')}"

    def parse_options(self, options: dict[str, Any]) -> Options:
        """As in Triton, names that are no options are passed over."""
        names = {field.name for field in dataclasses.fields(Options)}
        return Options(
            **{name: value for name, value in options.items() if name in names and value is not None}
        )

    @staticmethod
    def parse_attr(description: str) -> list[list[Any]]:
        return [["tt.divisibility", 16]] if "D" in description else []

"""Times the way from source to PTX, with no assembler and no cache, for each kernel that a call launches."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton

TYPES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32", torch.int32: "i32"}


def launches(call: Callable[[], object]) -> dict[Any, dict[str, Any]]:
    """Each jit function and its arguments under its first config. Nothing is compiled or run."""
    found = {}

    def record(kernel: Any, *args: Any, **kwargs: Any) -> None:
        arguments = {**dict(zip(kernel.arg_names, args)), **kwargs}
        while not isinstance(kernel, triton.JITFunction):
            if hasattr(kernel, "configs"):
                config = kernel.best_config = kernel.configs[0]
                arguments.update(config.kwargs, num_warps=config.num_warps, num_stages=config.num_stages)
            for name, heuristic in getattr(kernel, "values", {}).items():
                arguments[name] = heuristic(arguments)
            kernel = kernel.fn
        found.setdefault(kernel, arguments)

    def bind(kernel: Any, grid: Any) -> Callable[..., None]:
        return lambda *args, **kwargs: record(kernel, *args, **kwargs)

    with mock.patch.object(triton.KernelInterface, "__getitem__", bind):
        call()
    return found


class ReachedAssembler(Exception):
    pass


def with_triton(kernel: Any, arguments: dict[str, Any]) -> float:
    from triton.backends.nvidia.compiler import CUDABackend

    kernel.device_caches.clear()
    with (
        mock.patch.dict(os.environ, TRITON_ALWAYS_COMPILE="1"),
        mock.patch.object(CUDABackend, "make_cubin", side_effect=ReachedAssembler),
    ):
        start = time.perf_counter()
        try:
            kernel.warmup(grid=(1,), **arguments)
        except ReachedAssembler:
            return time.perf_counter() - start
    raise RuntimeError(f"Triton did not compile {kernel}")


def signature_entry(parameter: Any, value: Any) -> str:
    """Specialised as a launch would be."""
    if isinstance(value, triton.language.dtype):
        return value.name
    if parameter.is_constexpr or value is None or (type(value) is int and value == 1):
        return repr(value)
    if isinstance(value, torch.Tensor):
        return f"*{TYPES[value.dtype]}:16"
    if type(value) is int:
        return "i32" if value % 16 else "i32:16"
    return {bool: "i1", float: "fp32"}[type(value)]


def gather_source(kernel: Any, parts: dict[str, str]) -> None:
    """`eft compile` reads one file, so the helpers and constants that a kernel imports go in with it."""
    parts[kernel.fn.__name__] = f"@triton.jit\n{kernel.src}"
    for name in kernel.fn.__code__.co_names:
        value = kernel.fn.__globals__.get(name)
        if isinstance(value, triton.JITFunction) and name not in parts:
            gather_source(value, parts)
        elif isinstance(value, triton.language.constexpr):
            parts[name] = f"{name} = tl.constexpr({value.value!r})"


def with_eft(kernel: Any, arguments: dict[str, Any]) -> float:
    """The whole life of an `eft compile` process."""
    program = shutil.which("eft", path=Path(__file__).parent.parent / "build" / "bin") or shutil.which("eft")
    if not program:
        raise FileNotFoundError("the eft program is neither built nor on PATH")
    major, minor = torch.cuda.get_device_capability() if torch.cuda.is_initialized() else (9, 0)
    entries = (signature_entry(each, arguments.get(each.name, each.default)) for each in kernel.params)
    options = ["--signature", ",".join(entries), "--target", f"sm_{major}{minor}"]
    options += ["--num-warps", str(arguments.get("num_warps", 4))]
    options += ["--num-stages", str(arguments.get("num_stages", 3))]
    parts = {"": "import triton\nimport triton.language as tl"}
    gather_source(kernel, parts)
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        print(*parts.values(), sep="\n", file=file, flush=True)
        start = time.perf_counter()
        done = subprocess.run(
            [program, "compile", file.name, kernel.fn.__name__, *options], capture_output=True, text=True
        )
        seconds = time.perf_counter() - start
    if done.returncode or ".entry" not in done.stdout:
        raise RuntimeError(done.stderr)
    return seconds

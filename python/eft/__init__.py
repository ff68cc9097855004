"""eft runs Triton programs unchanged, on NVIDIA GPUs and on the CPU. Its API goes by Triton's names."""

from importlib import import_module
from types import ModuleType

from . import language, runtime, testing, tools
from .device import devices, to_device
from .dropin import install
from .dropin.routing import accelerate
from .language.aggregates import aggregate
from .language.core import must_use_result
from .language.sizes import cdiv, next_power_of_2
from .runtime._async_compile import AsyncCompileMode, FutureKernel
from .runtime.autotuner import Config, autotune, heuristics
from .runtime.errors import CompilationError, EftError, InterpreterError, OutOfResources
from .runtime.jit import JITFunction, KernelInterface, MockTensor, constexpr_function, jit
from .runtime.memory import TensorWrapper, reinterpret, set_allocator

__version__ = "0.1.0"

__all__ = [
    "AsyncCompileMode",
    "CompilationError",
    "Config",
    "EftError",
    "FutureKernel",
    "InterpreterError",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "accelerate",
    "aggregate",
    "autotune",
    "cdiv",
    "constexpr_function",
    "devices",
    "heuristics",
    "install",
    "jit",
    "language",
    "must_use_result",
    "next_power_of_2",
    "reinterpret",
    "runtime",
    "set_allocator",
    "testing",
    "to_device",
    "tools",
]


def __getattr__(name: str) -> ModuleType:
    """`eft.nn` and `eft.ops` need torch, so they are imported when first used."""
    if name not in ("nn", "ops"):
        raise AttributeError(f"module 'eft' has no attribute {name!r}")
    return import_module(f"eft.{name}")

"""Compiling, tuning and launching kernels, and the devices that run them."""

from . import cache, driver
from .autotuner import Autotuner, Config, Heuristics, autotune, heuristics
from .errors import InterpreterError, OutOfResources
from .jit import JITFunction, KernelInterface, MockTensor
from .memory import TensorWrapper, reinterpret

__all__ = [
    "Autotuner",
    "Config",
    "Heuristics",
    "InterpreterError",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "autotune",
    "cache",
    "driver",
    "heuristics",
    "reinterpret",
]

"""What the binding leaves to Python: everything that happens once, or seldom. It calls these by name."""

from __future__ import annotations

import operator
import sys
from collections import namedtuple
from importlib import import_module
from typing import Any, NoReturn

from .. import _core, knobs, language
from ..language.core import constexpr, dtype, pointer_type
from ..tools.tensor_descriptor import TensorDescriptor
from . import driver, errors
from .arrays import describe as describe_argument  # noqa: F401
from .arrays import dtype_number, geometry, written_span  # noqa: F401
from .constants import as_number, intern_constant  # noqa: F401

# Triton's launch options that ask for nothing that eft can act on.
_IGNORED_OPTIONS = frozenset(
    """
    arch backend_name clc enable_reflect_ftz extern_libs fpsan_homomorphic_casts
    instrumentation_mode ir_override min_shared_mem num_ctas ptx_options ptx_version
    sanitize_overflow sched4reg warp_size
    enable_warp_specialization num_buffers_warp_spec num_consumer_groups reg_dec_producer reg_inc_consumer
    kpack matrix_instr_nonkdim waves_per_eu
    """.split()
)

_ERRORS: dict[int, type[Exception]] = {  # By eft_status.
    1: ValueError,
    2: errors.CompilationError,
    3: errors.CompileTimeAssertionFailure,
    4: errors.OutOfResources,
    5: errors.PTXASError,
    6: errors.DeviceError,
    7: errors.KernelFault,
    8: errors.OutOfMemory,
}


def make_error(status: int, message: str) -> Exception:
    return _ERRORS.get(status, errors.EftError)(message)


def status_of(error: Exception) -> int:
    return max(status for status, kind in _ERRORS.items() if isinstance(error, kind))


def call_launch_hook(
    name: str, kernel: Any, grid: tuple[int, ...], stream: int, bound: dict[str, Any]
) -> None:
    if hook := getattr(knobs.runtime, name):
        arguments = [bound[parameter] for parameter in kernel._function.arg_names]
        hook(kernel.launch_metadata(grid, stream, *arguments))


# Arguments.

spell = str


def device_name(index: int) -> str:
    return "cpu" if index == driver.CPU else f"cuda:{index}"


def default_device() -> int:
    index: int = driver.active.get_current_device()
    return index


def refuse_mixed_devices(function: Any, places: list[tuple[str, int]]) -> NoReturn:
    listing = ", ".join(f"{name} on {device_name(index)}" for name, index in places)
    raise ValueError(f"the arrays of {function!r} are on different devices: {listing}; move them to one")


def refuse_device(function: Any, compiled: int, given: int) -> NoReturn:
    raise ValueError(
        f"this kernel of {function!r} was compiled for {device_name(compiled)}, but its arrays are on "
        f"{device_name(given)}; launch the function itself to get another"
    )


def find_torch() -> tuple[Any, ...] | None:
    """None while torch is still being imported."""
    torch = sys.modules["torch"]
    try:
        stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        return torch.Tensor, torch.nn.Parameter, torch._C._is_tracing, torch.cuda.is_initialized, stream
    except AttributeError:
        return None


def untrace(value: Any) -> Any:
    """While torch.jit.trace runs, a size is an integer tensor of rank 0 on the CPU."""
    if type(value) in (tuple, list):
        return type(value)(map(untrace, value))
    torch = sys.modules["torch"]
    if not isinstance(value, torch.Tensor) or value.dim() or not value.is_cpu:
        return value
    return value.item() if value.dtype in (torch.int64, torch.bool) else value


def plain_argument(value: Any) -> Any:
    """An argument that is no array and no number of Python's, as something that the binding takes."""
    if isinstance(value, list):
        return tuple(value)
    number = as_number(value)
    if number is not None:
        return number
    if hasattr(value, "__eft_library__"):
        return constexpr(value)
    raise TypeError(
        f"a kernel takes arrays, numbers, None and tuples of them, not a {type(value).__name__}; "
        "annotate the parameter with tl.constexpr if its value is needed only at compile time"
    )


def unpack_descriptor(descriptor: TensorDescriptor) -> tuple[Any, ...]:
    parts = descriptor.shape, descriptor.strides, descriptor.block_shape
    shape, strides, block = (tuple(map(operator.index, part)) for part in parts)
    if not len(shape) == len(strides) == len(block) or not all(0 < length <= 1 << 20 for length in block):
        raise ValueError(f"a descriptor of shape {shape} and strides {strides} cannot have blocks of {block}")
    return descriptor.base, shape, strides, block, descriptor.padding == "nan", descriptor.round_f32_to_tf32


# The front end's values, as Python has them.


def make_dtype(name: str, is_pointer: bool) -> dtype:
    return pointer_type(dtype(name)) if is_pointer else dtype(name)


def make_tuple(items: tuple[Any, ...], names: tuple[str, ...] | None) -> tuple[Any, ...]:
    return items if names is None else namedtuple("fields", names)(*items)


def find_in_library(name: str) -> Any:
    top, _, rest = name.partition(".")
    root = language if top == "tl" else import_module("eft")
    return operator.attrgetter(rest)(root) if rest else root


_core.connect(sys.modules[__name__], _IGNORED_OPTIONS, constexpr, dtype, TensorDescriptor)

"""What the binding leaves to Python: everything that happens once, or seldom. It calls these by name."""

from __future__ import annotations

import inspect
import operator
import sys
from collections import namedtuple
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from .. import _core, language
from ..language.core import constexpr, dtype, pointer_type
from ..tools.tensor_descriptor import TensorDescriptor
from . import driver, errors
from .arrays import describe as describe_argument  # noqa: F401
from .arrays import dtype_number, geometry  # noqa: F401

# Triton's launch options that ask for nothing that eft can act on.
_IGNORED_OPTIONS = frozenset(
    "enable_reflect_ftz enable_warp_specialization extern_libs instrumentation_mode "
    "launch_pdl num_buffers_warp_spec num_consumer_groups num_ctas "
    "reg_dec_producer reg_inc_consumer sanitize_overflow kpack matrix_instr_nonkdim waves_per_eu".split()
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


class Rehearsal:
    """Passed as `warmup`, stops a launch once its kernel is lowered, and learns what it would have done."""

    def __init__(self) -> None:
        self.device, self.stream = driver.CPU, 0
        self.written: dict[int, Any] = {}

    def note(self, device: int, stream: int, written: list[Any]) -> None:
        self.device, self.stream = device, stream
        self.written.update((id(array), array) for array in written)


def make_error(status: int, message: str) -> Exception:
    return _ERRORS.get(status, errors.EftError)(message)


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


def _as_number(value: Any) -> Any:
    """A NumPy scalar or the like as one of Python's numbers, else None."""
    kind = type(value)
    if hasattr(kind, "__len__"):
        return None
    if hasattr(kind, "dtype") and hasattr(kind, "item"):
        number = value.item()
        return number if isinstance(number, (int, float)) else None
    return operator.index(value) if hasattr(kind, "__index__") else None


def plain_argument(value: Any) -> Any:
    """An argument that is no array and no number of Python's, as something that the binding takes."""
    if isinstance(value, list):
        return tuple(value)
    number = _as_number(value)
    if number is not None:
        return number
    if hasattr(value, "__eft_library__"):
        return constexpr(value)
    raise TypeError(
        f"a kernel takes arrays, numbers, None and tuples of them, not a {type(value).__name__}; "
        "annotate the parameter with tl.constexpr if its value is needed only at compile time"
    )


def intern_constant(objects: dict[Any, Any], value: Any) -> tuple[Any, bool]:
    """A plain value and False, or else the one object that stands for all equal to `value`, and True."""
    number = _as_number(value)
    if number is not None:
        return number, False
    if hasattr(type(value), "dtype") and hasattr(type(value), "__len__"):
        raise TypeError("an array cannot be a compile-time constant; pass it as an ordinary argument")
    try:
        known = objects.setdefault(value, value)
    except TypeError:
        raise TypeError(
            f"a compile-time constant must be hashable, and a {type(value).__name__} is not"
        ) from None
    return (known if type(known) is type(value) else objects.setdefault((type(value), value), value)), True


def unpack_descriptor(descriptor: TensorDescriptor) -> tuple[Any, ...]:
    parts = descriptor.shape, descriptor.strides, descriptor.block_shape
    shape, strides, block = (tuple(map(operator.index, part)) for part in parts)
    if not len(shape) == len(strides) == len(block) or not all(0 < length <= 1 << 20 for length in block):
        raise ValueError(f"a descriptor of shape {shape} and strides {strides} cannot have blocks of {block}")
    return descriptor.base, shape, strides, block, descriptor.padding == "nan"


# The front end's questions. An answer is a tuple of one value, and an empty tuple if there is none.


def identify(value: Any) -> tuple[Any, ...]:
    if isinstance(value, _core.FunctionStage):
        function: Any = value
        return "function", function.src, function.fn.__code__.co_filename, function._def_line
    if isinstance(value, ModuleType):
        if f"{value.__name__}.".startswith(f"{language.__name__}."):
            return "library", value.__name__.replace(language.__name__, "tl", 1)
        return "object", f"the module {value.__name__}"
    name = getattr(value, "__eft_library__", None)
    if isinstance(name, str):
        return "library", name
    if isinstance(value, (_core.TunerStage, _core.HeuristicsStage)):
        return "object", "a kernel under @autotune or @heuristics"
    if inspect.isroutine(value):
        return "object", f"the Python function {value.__name__}"
    return "object", f"a Python {type(value).__name__}"


def _look_up(scope: Any, name: str) -> tuple[Any, ...]:
    if isinstance(scope, dict):
        return (scope[name],) if name in scope else ()
    try:
        return (scope.cell_contents,)
    except ValueError:
        return ()


def _as_python_has(name: str) -> str:
    """Python folds look-alike letters in a name, such as the micro sign and mu, into one."""
    return name if name.isascii() else import_module("unicodedata").normalize("NFKC", name)


def find_global(kernel: Any, function: Any, name: str) -> tuple[Any, ...]:
    """Also notes on the `kernel` being compiled that it depends on this global."""
    name = _as_python_has(name)
    cells = dict(zip(function.fn.__code__.co_freevars, function.fn.__closure__ or ()))
    scope = cells.get(name, function.__globals__)
    found = _look_up(scope, name)
    if found and not any(old is scope and known == name for old, known, _ in kernel._captures):
        kernel._captures.append((scope, sys.intern(name), found[0]))
    return found


def review_captures(kernel: Any) -> None:
    """Some global that was compiled into `kernel` now names another object."""
    for index, (scope, name, old) in enumerate(kernel._captures):
        found = _look_up(scope, name)
        new = found[0] if found else None
        if found and (new is old or _is_same_constant(old, new)):
            kernel._captures[index] = scope, name, new
        elif _is_code(old) or not kernel._compiled:
            kernel._forget()  # As in a notebook: a helper was defined again, or a faulty value was mended.
            return
        else:
            raise RuntimeError(
                f"Global variable {name} has changed since {kernel!r} was compiled, from {old!r} to {new!r}; "
                "pass it as a tl.constexpr argument instead"
            )


def _is_code(value: Any) -> bool:
    return isinstance(value, ModuleType) or (callable(value) and not isinstance(value, constexpr))


def _is_same_constant(old: Any, new: Any) -> bool:
    old, new = constexpr(old).value, constexpr(new).value
    return type(old) is type(new) and (old == new) is True


def find_default(function: Any, name: str) -> tuple[Any, ...]:
    parameter = function.signature.parameters.get(_as_python_has(name))
    return () if parameter is None or parameter.default is parameter.empty else (parameter.default,)


def find_attribute(subject: Any, name: str) -> tuple[Any, ...]:
    try:
        return (getattr(subject, _as_python_has(name)),)
    except AttributeError:
        return ()


def call(function: Any, arguments: Sequence[Any], keywords: Sequence[str | None] | None) -> tuple[Any, ...]:
    named = list(zip(keywords or [None] * len(arguments), arguments))
    positional = [value for name, value in named if name is None]
    return (function(*positional, **{name: value for name, value in named if name is not None}),)


def make_dtype(name: str, is_pointer: bool) -> dtype:
    return pointer_type(dtype(name)) if is_pointer else dtype(name)


def make_tuple(items: tuple[Any, ...], names: tuple[str, ...] | None) -> tuple[Any, ...]:
    return items if names is None else namedtuple("fields", names)(*items)


def find_in_library(name: str) -> Any:
    top, _, rest = name.partition(".")
    root = language if top == "tl" else import_module("eft")
    return operator.attrgetter(rest)(root) if rest else root


_core.connect(sys.modules[__name__], _IGNORED_OPTIONS, constexpr, dtype, TensorDescriptor, Rehearsal)

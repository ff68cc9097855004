"""Finds the memory behind an array, by whichever protocol the array offers. Nothing is copied."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _core
from ..language import core
from .driver import CPU, CudaDriver
from .memory import TensorWrapper

ANY_DEVICE = -2

_RENAMED = {"bool": "int1", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"}
_INTERFACE_KINDS = {"i": "int", "u": "uint", "f": "float"}
# DLPack's codes for types, and for devices whose memory the CPU or a GPU can reach.
_PACKED_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_PACKED_TYPES = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}
_PACKED_CPUS, _PACKED_GPUS = (1, 3), (2, 13)
_LEGACY_STREAM = 1
_CUPY_ROUNDING = 512  # Its pool hands out multiples of this many bytes.
# What to ask of `__dlpack__`, best first. A producer too old for the keyword `copy` never makes one.
_PACKED_REQUESTS: tuple[dict[str, Any], ...] = (
    {"max_version": (1, 1), "copy": False},
    {"copy": False},
    {"max_version": (1, 1)},
)


class Memory(NamedTuple):
    """The binding reads these fields by position."""

    address: int
    dtype: Any
    device: int
    start: int = 0  # What a kernel may touch lies between these two. Both are 0 if that is unknown.
    end: int = 0
    is_read_only: bool = False
    stream: int | None = None  # Where the work that fills it was queued, if that matters.
    owner: Any = None


def dtype_name(dtype: Any) -> str:
    """The language's name for a dtype of torch, NumPy or `tl`, or for its name."""
    if isinstance(dtype, core.dtype):
        return dtype.codegen_name()
    name = str(dtype).rpartition(".")[2]
    return _RENAMED.get(name, name)


def dtype_number(dtype: Any) -> int:
    number = _core.dtype_number(dtype_name(dtype))
    if number < 0:
        raise TypeError(f"kernels cannot use arrays of {dtype}")
    return number


def extent(address: int, shape: Sequence[int], strides: Sequence[int] | None, size: int) -> tuple[int, int]:
    """The bytes that a view covers. Strides count bytes; None means that it is contiguous."""
    if 0 in shape:
        return address, address
    if strides is None:
        for length in shape:
            size *= length
        return address, address + size
    reaches = [(int(length) - 1) * int(stride) for length, stride in zip(shape, strides)]
    return address + sum(min(r, 0) for r in reaches), address + sum(max(r, 0) for r in reaches) + size


def describe(value: Any, stream: int | None = None) -> Memory | None:
    """None for what is not an array. `stream` is the one that the launch asks for."""
    if hasattr(value, "_eft_memory"):
        memory: Memory = value._eft_memory
        return memory
    if isinstance(value, TensorWrapper):
        base = describe(value.base, stream)
        return base and base._replace(dtype=value.dtype)
    if hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        return _from_pointer(value)
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is not None:
        return _from_cuda_interface(value, interface)
    if hasattr(value, "__array_interface__"):
        # NumPy's scalars have the interface too, but no length.
        return _from_interface(value, value.__array_interface__, CPU) if hasattr(value, "__len__") else None
    return _from_dlpack(value, stream) if hasattr(value, "__dlpack__") else None


def _from_pointer(value: Any) -> Memory:
    """For anything that has `data_ptr` and `dtype`."""
    kind = getattr(getattr(value, "device", None), "type", None)
    if kind not in (None, "cpu", "cuda"):
        raise ValueError(f"this tensor is neither on the CPU nor on a CUDA device, but on {value.device}")
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(value, torch.Tensor)
    address, start, end = _find_elements(value) if is_tensor else (value.data_ptr(), 0, 0)
    if not is_tensor and hasattr(value, "untyped_storage"):
        start, end = _storage_span(value)

    if kind is None:
        device = _core.device_of(address) if address and _core.device_count() else ANY_DEVICE
    else:
        device = CPU if kind == "cpu" else value.device.index or 0
    if device > CPU and address and not end:
        start, end = _core.allocation_of(device, address)
    return Memory(address, value.dtype, device, start, end)


def _storage_span(tensor: Any) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    start = storage.data_ptr()
    return start, start + storage.nbytes()


def _find_elements(tensor: Any) -> tuple[int, int, int]:
    """A torch tensor's address and storage, if the numbers there are its elements."""
    if tensor.is_neg() or tensor.is_conj():
        raise ValueError(
            "this tensor's memory lacks a pending negation or conjugation; "
            "pass its .resolve_neg().resolve_conj()"
        )
    absent = (
        f"this {type(tensor).__name__} has no memory that holds its elements, as when it is fake, sparse, "
        "a wrapper of others, inside a torch.func transform or its storage was freed; "
        "pass a plain, dense tensor"
    )
    size = tensor.element_size()
    try:
        address, shape, strides = tensor.data_ptr(), tensor.shape, tensor.stride()
    except RuntimeError as error:
        raise ValueError(absent) from error
    if 0 in shape:
        return 0, 0, 0
    try:
        start, end = _storage_span(tensor)
    except RuntimeError:
        start = end = 0
    if address and address != start + tensor.storage_offset() * size:
        return address, 0, 0  # A subclass has answered with other memory.
    if not start:
        raise ValueError(absent)
    needed = extent(address, shape, [stride * size for stride in strides], size)[1] - start
    if needed > end - start:
        raise ValueError(
            f"this tensor needs {needed} bytes of its storage, which has shrunk to {end - start}"
        )
    return address, start, end


def _from_interface(value: Any, interface: dict[str, Any], device: int) -> Memory:
    address, is_read_only = interface["data"]
    order, kind, size = interface["typestr"][0], interface["typestr"][1], int(interface["typestr"][2:] or 8)
    if order == ">" or interface.get("mask") is not None:
        raise TypeError("kernels cannot use arrays that are big-endian or masked")
    # A type that the interface has no letter for, such as bfloat16, goes by the array's own name for it.
    dtype = "bool" if kind == "b" else getattr(value, "dtype", interface["typestr"])
    if kind in _INTERFACE_KINDS and size > (kind == "f"):
        dtype = f"{_INTERFACE_KINDS[kind]}{8 * size}"
    start, end = extent(address, interface["shape"], interface.get("strides"), size)
    return Memory(address, dtype, device, start, end, is_read_only, owner=interface)


def _from_cuda_interface(value: Any, interface: dict[str, Any]) -> Memory:
    address, stream = interface["data"][0], interface.get("stream")
    if stream == 0:
        raise ValueError("its __cuda_array_interface__ names stream 0, which is ambiguous; use None, 1 or 2")
    memory = _from_interface(value, interface, _core.device_of(address) if address else ANY_DEVICE)
    memory = memory._replace(stream=0 if stream == _LEGACY_STREAM else stream)
    return _within_allocation(memory, _cupy_allocation(value))


def _cupy_allocation(array: Any) -> tuple[int, int] | None:
    """CuPy's share of a block of its pool, without the padding if that is all that follows the array."""
    block: Any = getattr(getattr(array, "data", None), "mem", None)
    if not getattr(block, "size", 0):
        return None
    whole = array if array.base is None else array.base
    start, end = block.ptr, block.ptr + block.size
    first, last = extent(whole.data.ptr, whole.shape, whole.strides, whole.itemsize)
    return (start, last) if first == start and 0 <= end - last < _CUPY_ROUNDING else (start, end)


def _within_allocation(view: Memory, allocation: tuple[int, int] | None = None) -> Memory:
    """A kernel may reach past a view on a GPU, into the rest of the memory that it was cut from."""
    if not view.address:
        return view
    start, end = allocation or _core.allocation_of(view.device, view.address)
    if not end:
        return view._replace(start=0, end=0)
    return view._replace(start=min(start, view.start), end=max(end, view.end))


def _export(value: Any, **options: Any) -> Any:
    for request in _PACKED_REQUESTS:
        with contextlib.suppress(TypeError):
            return value.__dlpack__(**request, **options)
    return value.__dlpack__(**options)


def _from_dlpack(value: Any, stream: int | None) -> Memory:
    place, index = value.__dlpack_device__()
    if place in _PACKED_CPUS:
        return _from_capsule(_export(value), CPU)
    if place not in _PACKED_GPUS:
        raise ValueError(f"this array is neither on the CPU nor on a CUDA device (DLPack device {place})")
    if stream is None:
        stream = CudaDriver().get_current_stream(index)
    # The producer makes this stream wait for its own.
    return _within_allocation(_from_capsule(_export(value, stream=stream or _LEGACY_STREAM), index))


def _from_capsule(capsule: Any, device: int) -> Memory:
    address, (code, bits, lanes), shape, strides, is_read_only = _core.read_dlpack(capsule)
    if lanes != 1 or (code not in _PACKED_KINDS and code not in _PACKED_TYPES):
        raise TypeError(f"kernels cannot use arrays of DLPack type {code} with {lanes} x {bits} bits")
    dtype = _PACKED_TYPES.get(code) or f"{_PACKED_KINDS[code]}{bits}"
    start, end = extent(address, shape, strides and [stride * bits // 8 for stride in strides], bits // 8)
    return Memory(address, dtype, device, start, end, is_read_only, owner=capsule)


def written_span(value: Any) -> tuple[int, int]:
    """The start and end of anything that a launch accepts as an array."""
    if isinstance(value, TensorWrapper):
        return written_span(value.base)
    if getattr(value, "is_cuda", False) and hasattr(value, "untyped_storage"):
        # Other streams may be writing to the rest of the tensor's storage.
        size = value.element_size()
        return extent(value.data_ptr(), value.shape, [stride * size for stride in value.stride()], size)
    memory = describe(value)
    if memory:
        return memory.start, memory.end
    view = memoryview(value)
    start = _core.buffer_address(view)
    return start, start + view.nbytes


def geometry(value: Any) -> tuple[int, tuple[int, ...], tuple[int, ...]] | None:
    """For the checker: an element's size, the shape, and the strides in elements; or None."""
    if isinstance(value, TensorWrapper):
        return geometry(value.base)
    if hasattr(value, "stride") and hasattr(value, "itemsize"):
        return value.itemsize, tuple(value.shape), tuple(value.stride())
    interface = getattr(value, "__cuda_array_interface__", None) or getattr(value, "__array_interface__", {})
    if not interface:
        return None
    size, shape, strides = int(interface["typestr"][2:]), interface["shape"], interface.get("strides")
    if strides is None:
        return size, tuple(shape), tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return (
        None
        if any(each % size for each in strides)
        else (size, tuple(shape), tuple(each // size for each in strides))
    )


def clear(value: Any) -> None:
    """Sets every element to zero."""
    if hasattr(value, "zero_"):
        value.zero_()
    elif value is not None:
        value[...] = 0

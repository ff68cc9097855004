"""Arrays on a device, for programs that have no framework to hold them."""

from __future__ import annotations

import math
import re
import weakref
from typing import Any

from . import _core
from .runtime import arrays, driver
from .runtime.glue import device_name


def devices() -> list[str]:
    """The name of each device, best first: "cuda:0" and so on, then "cpu"."""
    return [device_name(index) for index in (*range(_core.device_count()), driver.CPU)]


def _device_index(device: Any) -> int:
    name = devices()[0] if device is None else str(device)
    gpu = re.fullmatch(r"cuda(?::(\d{1,4}))?", name)
    if not gpu and name != "cpu":
        raise ValueError(f"{name!r} is not a device; use 'cpu', 'cuda' or 'cuda:N'")
    return int(gpu[1] or 0) if gpu else driver.CPU


class _Allocation:
    def __init__(self, device: int, size: int) -> None:
        self.device, self.size = device, size
        self.address = _core.allocate(device, size)
        # At exit the driver may be gone already, and takes its memory with it.
        weakref.finalize(self, _core.free, device, self.address).atexit = False


class DeviceArray:
    """A contiguous array on a device, as `to_device` makes it. Slices of its first axis share its memory."""

    def __init__(
        self, allocation: _Allocation, offset: int, shape: tuple[int, ...], dtype: Any, itemsize: int
    ) -> None:
        self.shape, self.dtype, self.itemsize = shape, dtype, itemsize
        self.size = math.prod(shape)
        self.nbytes = self.size * itemsize
        self.device = device_name(allocation.device)
        self._allocation, self._offset = allocation, offset
        start = allocation.address
        self._eft_memory = arrays.Memory(
            start + offset, dtype, allocation.device, start, start + allocation.size
        )

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __getitem__(self, rows: slice) -> DeviceArray:
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise IndexError("a DeviceArray takes only a slice of its first axis; index its .numpy() instead")
        kept = range(len(self))[rows]
        offset = self._offset + kept.start * self.stride(0) * self.itemsize
        return DeviceArray(self._allocation, offset, (len(kept), *self.shape[1:]), self.dtype, self.itemsize)

    def data_ptr(self) -> int:
        return self._eft_memory.address

    def numel(self) -> int:
        return self.size

    def stride(self, axis: int | None = None) -> Any:
        """Counts elements, as torch does."""
        strides = tuple(math.prod(self.shape[index + 1 :]) for index in range(len(self.shape)))
        return strides if axis is None else strides[axis]

    def zero_(self) -> DeviceArray:
        self._fill_from(bytes(self.nbytes))
        return self

    def _fill_from(self, data: Any) -> None:
        _core.copy_to_device(
            self._allocation.device, self.data_ptr(), _core.buffer_address(data), self.nbytes
        )

    def tobytes(self) -> bytearray:
        """Waits for the device, and copies the elements to the host."""
        data = bytearray(self.nbytes)
        _core.copy_to_host(self._allocation.device, _core.buffer_address(data), self.data_ptr(), self.nbytes)
        return data

    def numpy(self) -> Any:
        """Likewise, as a NumPy array."""
        import numpy

        return numpy.frombuffer(self.tobytes(), self.dtype).reshape(self.shape)


def to_device(array: Any, device: Any = None) -> DeviceArray:
    """A copy of a NumPy array or any other buffer on `device`, which by default is the best one."""
    if hasattr(array, "__array_interface__"):
        shape, dtype, itemsize, data = array.shape, array.dtype, array.itemsize, array.tobytes()
    else:
        view = memoryview(array)
        shape, dtype, itemsize, data = view.shape, _dtype_of_view(view), view.itemsize, view.tobytes()
    arrays.dtype_number(dtype)  # Refuses what kernels cannot use.
    copy = DeviceArray(_Allocation(_device_index(device), len(data)), 0, tuple(shape), dtype, itemsize)
    copy._fill_from(data)
    return copy


def _dtype_of_view(view: memoryview) -> str:
    letter = view.format.lstrip("@=<")
    for kind, letters in (("int", "bhilqn"), ("uint", "BHILQN"), ("float", "efd")):
        if letter in tuple(letters):
            return f"{kind}{8 * view.itemsize}"
    return "bool" if letter == "?" else view.format

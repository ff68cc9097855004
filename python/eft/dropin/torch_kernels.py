"""Lets torch.compile capture users' own kernels."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from ..runtime import Autotuner, Heuristics, JITFunction
from ..runtime.driver import CPU
from ..runtime.errors import EftError
from ..runtime.prepared import PreparedFunction
from ..tools.tensor_descriptor import TensorDescriptor
from .inductor import OLDEST_TORCH


def report_writes(wrapping: ModuleType) -> None:
    """torch finds out which tensors a kernel writes by reading Triton's IR. eft's compiler knows."""
    if not hasattr(wrapping, "identify_accessed_tensors"):
        wrapping.identify_mutated_tensors  # noqa: B018
        vars(wrapping)["identify_mutated_tensors"] = find_written
        return

    def identify_accessed_tensors(kernel: Any, kwargs: dict[str, Any], *descriptors: Any) -> Any:
        from torch._inductor.dependencies import ReadWrites, StarDep
        from torch.utils._ordered_set import OrderedSet

        reads = OrderedSet(StarDep(name) for name in _tensor_names(kwargs))
        writes = OrderedSet(StarDep(name) for name in find_written(kernel, kwargs, *descriptors))
        return wrapping.TensorAccesses(ReadWrites(reads, writes, OrderedSet()), can_fuse_epilogue=False)

    vars(wrapping)["identify_accessed_tensors"] = identify_accessed_tensors


def find_written(
    kernel: Any, kwargs: Mapping[str, Any], descriptors: Mapping[str, Any] | None = None
) -> list[str]:
    """Under any of a tuner's configs."""
    configs = [config.all_kwargs() for config in kernel.configs] if isinstance(kernel, Autotuner) else [{}]
    while not isinstance(kernel, JITFunction):
        kernel = kernel.fn
    tensors = _tensor_names(kwargs)
    written: set[str] = set()
    has_compiled = False
    for config in configs:
        try:
            names = _lower(kernel, {**config, **kwargs}, descriptors or {})._list_written()
        except (EftError, TypeError, ValueError):
            continue  # The real compile will report this, or skip the config.
        has_compiled = True
        written.update(tensors if names is None else names)
    return [name for name in tensors if name in written or not has_compiled]


def _is_tensor(value: Any) -> bool:
    return isinstance(value, import_module("torch").Tensor) or type(value).__name__ == "TensorBox"


def _tensor_names(kwargs: Mapping[str, Any]) -> list[str]:
    return [name for name, value in kwargs.items() if _is_tensor(value)]


def _lower(function: JITFunction[Any], given: Mapping[str, Any], descriptors: Mapping[str, Any]) -> Any:
    signature = {}
    constants: dict[tuple[int, ...], Any] = {}
    for param in function.params:
        value = given.get(param.name, param.default)
        kind = "constexpr" if param.is_constexpr else _type_of(value, descriptors.get(param.name))
        signature[param.name] = param.annotation_type or kind
        if kind == "constexpr":
            constants[param.num,] = _as_constant(value)
    device = _device_among(given.values())
    return PreparedFunction(function, signature, constants, (), device=device, trusts_accesses=True).lower()


def _device_among(values: Any) -> int:
    """A kernel may ask what it is compiled for."""
    devices = [
        value.device if hasattr(value, "is_cuda") else value.get_device()
        for value in filter(_is_tensor, values)
    ]
    return next((device.index or 0 for device in devices if device.type == "cuda"), CPU)


def _type_of(value: Any, descriptor: Any) -> str:
    """Values are fake tensors or Inductor's, numbers, or symbols of either."""
    torch = import_module("torch")
    if _is_tensor(value):
        element = import_module("torch._inductor.utils")._type_of(
            value.dtype if hasattr(value, "is_cuda") else value.get_dtype()
        )
        if descriptor is None:
            return str(element)
        _, (block, *_) = descriptor
        return f"tensordesc<{element[1:]}[{', '.join(map(str, block))}]>"
    if isinstance(value, (bool, torch.SymBool)):
        return "i1"
    if isinstance(value, (float, torch.SymFloat)):
        return "fp32"
    if isinstance(value, int):
        return "i32" if -(2**31) <= value < 2**31 else "i64"
    if isinstance(value, torch.SymInt) or hasattr(value, "free_symbols"):
        return "i32"
    return "constexpr"


def _as_constant(value: Any) -> Any:
    if hasattr(value, "free_symbols") and not value.free_symbols:
        return int(value) if value.is_integer else float(value)
    return value


def tune_on_copies(heuristics: ModuleType) -> None:
    """Inductor times a user's kernel on the real tensors, unless `restore_value` names them, and it forgets
    even those if the tuner has heuristics or pruning. As in eft's own tuner, trials must leave no trace."""
    bench = heuristics.CachingAutotuner.bench

    @functools.wraps(bench)
    def bench_on_copies(self: Any, launcher: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.custom_kernel:
            return bench(self, launcher, *args, **kwargs)
        lists = [result.kernel._list_written() for result in self.compile_results]
        if None in lists:  # It may store anywhere, so it is not run: all configs tie, and the first wins.
            return 0.0
        # An item of a tuple has its index after the parameter's name.
        written = {name.partition("[")[0] for names in lists for name in names}
        names = [name for name in self.fn.arg_names if name not in launcher.config.kwargs]
        # Which constants Inductor passes depends on its version.
        is_written = [name in written for name in names] if len(names) == len(args) else [True] * len(args)
        copies = [_copy(value) if wanted else value for value, wanted in zip(args, is_written)]
        return bench(self, launcher, *copies, **kwargs)

    heuristics.CachingAutotuner.bench = bench_on_copies


def _copy(value: Any) -> Any:
    """With all of its storage, since a kernel may reach past the view that it is given."""
    if isinstance(value, TensorDescriptor):
        return dataclasses.replace(value, base=_copy(value.base))
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_copy, value))
    if not _is_tensor(value):
        return value
    return value.new_empty(0).set_(
        value.untyped_storage().clone(), value.storage_offset(), value.shape, value.stride()
    )


def _index_heuristics(self: Heuristics, grid: Any) -> Callable[..., Any]:
    def launch(*args: Any, **kwargs: Any) -> Any:
        for name, rule in self.values.items():
            kwargs[name] = rule({**dict(zip(self.arg_names, args)), **kwargs})
        return self.fn[grid](*args, **kwargs)

    return launch


def trace_heuristics(dynamo: ModuleType) -> None:
    """Dynamo captures a jit function or a tuner whole, but traces @heuristics, which is C in eft."""
    vars(Heuristics.__getitem__)["_torchdynamo_inline"] = _index_heuristics
    if import_module("torch").__version__ < OLDEST_TORCH:  # Its Dynamo takes no stand-in for a method.
        Heuristics.__getitem__ = _index_heuristics  # type: ignore[method-assign]

"""The steps of Triton's own dispatch. eft's launch takes none of them, but libraries repeat them to compile
ahead, or to tell which of their launches share a kernel. They need the drop-in."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any

from ..language.core import constexpr, dtype
from ..tools.tensor_descriptor import TensorDescriptor
from . import arrays, driver

Path = tuple[int, ...]  # Of a parameter, then of an item within its tuples.
Specialization = tuple[Any, Any]  # A signature's type; and a constant's value, or "D" if 16 divides it.


def compute_cache_key(kernel_key_cache: dict[Any, str], specialization: list[Any], options: Any) -> str:
    return f"{specialization}{options}"


def _element_name(array_dtype: Any) -> str:
    name = arrays.dtype_name(array_dtype).replace("float", "fp").replace("bfp", "bf")
    return dtype(name).name


def _integer_type(number: int) -> str:
    if -(2**31) <= number < 2**31:
        return "i32"
    return "i64" if number < 2**63 else "u64"


def _specialize(param: Any, value: Any) -> Specialization:
    if param.is_constexpr or value is None or isinstance(value, (str, constexpr, dtype)) or callable(value):
        return "constexpr", value
    if isinstance(value, (tuple, list)):
        items = [_specialize(param, item) for item in value]
        return tuple(kind for kind, _ in items), tuple(fact for _, fact in items)
    if isinstance(value, TensorDescriptor):
        return f"tensordesc<{_element_name(value.base.dtype)}{list(value.block_shape)}>", None
    if isinstance(value, (bool, float)):
        return param.annotation_type or ("i1" if isinstance(value, bool) else "fp32"), None
    if isinstance(value, int):
        if value == 1 and not param.do_not_specialize and not param.annotation_type:
            return "constexpr", 1
        kind, number = _integer_type(value), value
    else:
        kind, number = f"*{_element_name(value.dtype)}", value.data_ptr()
    is_learnt = not param.do_not_specialize and not param.do_not_specialize_on_alignment
    return param.annotation_type or kind, "D" if is_learnt and number % 16 == 0 else ""


def get_iterable_path(nested: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, nested)


def find_paths_if(nested: Any, test: Callable[[Path, Any], bool], path: Path = ()) -> list[Path]:
    """Those of the leaves that pass."""
    if not isinstance(nested, (tuple, list)):
        return [path] if test(path, nested) else []
    return [found for index, item in enumerate(nested) for found in find_paths_if(item, test, (*path, index))]


class DeviceCaches(Mapping[Any, tuple[Any, ...]]):
    """For each device: a copy of the function's kernels, a dict for keys, the target, the back end and the
    binder."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def _kernels(self) -> list[Any]:
        return list(self._function._compiled.copy().values())

    def __getitem__(self, device: Any) -> tuple[Any, ...]:
        index = device if isinstance(device, int) else device.index
        index = driver.active.get_current_device() if index is None else index
        kernels = {each._key: each for each in self._kernels() if each._identity()["device"] == index}
        return kernels, *self._function.create_binder()[1:]

    def __iter__(self) -> Iterator[int]:
        return iter({kernel._identity()["device"] for kernel in self._kernels()})

    def __len__(self) -> int:
        return len(list(iter(self)))

    def clear(self) -> None:
        self._function._compiled.clear()


class TritonDispatch:
    """A base of JITFunction."""

    params: list[Any]
    used_global_vals: Mapping[Any, Any] = {}  # Every launch checks eft's own list, even `compiled.run`.
    signature: Any

    @property
    def device_caches(self) -> DeviceCaches:
        return DeviceCaches(self)

    def ASTSource(self, *args: Any, **kwargs: Any) -> Any:
        return import_module("triton.compiler").ASTSource(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> Any:
        return import_module("triton.compiler").compile(*args, **kwargs)

    def create_binder(self) -> tuple[Any, ...]:
        target = driver.active.get_current_target()
        return {}, {}, target, import_module("triton.compiler").make_backend(target), self._bind

    def _bind(self, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], list[Specialization], dict[str, Any]]:
        options = {name: value for name, value in kwargs.items() if name not in self.signature.parameters}
        bound = self.signature.bind(*args, **{name: kwargs[name] for name in kwargs.keys() - options.keys()})
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        return arguments, [_specialize(param, arguments[param.name]) for param in self.params], options

    def _pack_args(
        self, backend: Any, kwargs: dict[str, Any], bound_args: Any, specialization: list[Any], options: Any
    ) -> tuple[Any, ...]:
        """The options, then what an ASTSource takes."""
        kinds, facts = zip(*specialization[: len(self.params)])
        signature = {param.name: kind for param, kind in zip(self.params, kinds)}
        fixed = find_paths_if(kinds, lambda _, kind: kind == "constexpr")
        free = find_paths_if(kinds, lambda _, kind: kind != "constexpr")
        constants = {path: get_iterable_path(facts, path) for path in fixed}
        attrs = {path: backend.parse_attr(get_iterable_path(facts, path) or "") for path in free}
        return backend.parse_options(kwargs), signature, constants, attrs

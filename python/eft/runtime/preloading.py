"""A launch as JSON, from which `preload` compiles the same kernel in another process."""

from __future__ import annotations

import json
import pkgutil
from typing import Any

from .. import _core
from ..language.core import constexpr, dtype
from ..tools.tensor_descriptor import TensorDescriptor
from . import arrays
from .constants import as_number

_ALIGNMENT = 16


def serialize_specialization_data(
    name: str, arguments: dict[str, Any], options: dict[str, Any]
) -> str | None:
    """None if an argument is an object that has no such form."""
    try:
        encoded = {parameter: _encode(value) for parameter, value in arguments.items()}
    except TypeError:
        return None
    return json.dumps({"name": name, "arguments": encoded, "options": options})


def read_specialization_data(name: str, text: str) -> dict[str, Any]:
    """The keywords of a warm-up."""
    data = json.loads(text)
    if data["name"] != name:
        raise ValueError(f"this specialization is of {data['name']}, not of {name}")
    return {
        **data["options"],
        **{parameter: _decode(value) for parameter, value in data["arguments"].items()},
    }


def _encode(value: Any) -> Any:
    if value is None or isinstance(value, (int, float, str)):
        return value
    if isinstance(value, (tuple, list)) and not hasattr(value, "_fields"):
        return [_encode(item) for item in value]
    if isinstance(value, constexpr):
        return {"constexpr": _encode(value.value)}
    if type(value) is dtype:
        return {"dtype": value.name}
    if isinstance(value, _core.FunctionStage):
        function = vars(value)["fn"]
        return {"function": f"{function.__module__}:{function.__qualname__}"}
    if isinstance(value, TensorDescriptor):
        return {"descriptor": _encode(list(vars(value).values()))}
    if (number := as_number(value)) is not None:
        return number
    memory = arrays.describe(value)
    if memory is None:
        raise TypeError(value)
    return {"array": [arrays.dtype_name(memory.dtype), memory.address % _ALIGNMENT]}


class _Array:
    def __init__(self, dtype_name: str, address: int) -> None:
        self._eft_memory = arrays.Memory(address, dtype_name, arrays.ANY_DEVICE)


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    ((kind, contents),) = value.items()
    contents = _decode(contents)
    if kind == "descriptor":
        return TensorDescriptor(*contents)
    if kind == "array":
        return _Array(*contents)
    makers: dict[str, Any] = {"constexpr": constexpr, "dtype": dtype, "function": pkgutil.resolve_name}
    return makers[kind](contents)

"""A jit function that is typed by a signature and has fixed options, as `triton.compile` needs.

It is launched like any other, so each launch still decides on guards, overlap and tensor maps. Arguments
that keep the signature's promises always find the one kernel that was lowered at the start.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from .. import _core
from ..language.core import dtype
from ..tools.tensor_descriptor import TensorDescriptor
from .dispatch import Path
from .jit import ONLY_LOWER, CompiledKernel, JITFunction, MockTensor

# Stands for any integer: it is not 1 or negative, and 16 divides it.
_TYPICAL = 16


class PreparedFunction(JITFunction[Any]):
    def __init__(
        self,
        function: JITFunction[Any],
        signature: Mapping[str, Any],
        constants: Mapping[Path, Any],
        aligned: Collection[Path],
        **preparation: int,
    ) -> None:
        """`aligned` has the arguments that 16 divides. `preparation` is as in the binding's function.c."""
        vars(self).update(vars(function), _src=function.src)
        self._is_exported = bool(preparation.get("is_self_contained"))
        self._types = [signature.get(name, "constexpr") for name in self.arg_names]
        self._fixed = {**self._defaults(), **constants}
        self._declare([self._declaration(index, aligned) for index in range(len(self.params))], **preparation)

    def _defaults(self) -> dict[Path, Any]:
        constexprs = [param for param in self.params if self._types[param.num] == "constexpr"]
        return {(param.num,): param.default for param in constexprs if param.has_default}

    def _declaration(self, index: int, aligned: Collection[Path]) -> tuple[Any, ...]:
        kind = self._types[index]
        is_constant = (index,) in self._fixed
        is_scalar = isinstance(kind, str) and not is_constant and not kind.startswith("tensordesc")
        # Code for others to launch may assume nothing that the signature does not promise.
        learns_facts = not self._is_exported or (index,) in aligned
        is_aligned = (index,) in aligned or not is_scalar
        annotation = _plain_type(kind, self.arg_names[index]) if is_scalar else ""
        return self.arg_names[index], is_constant, learns_facts, is_aligned, annotation

    def _stand_in(self, kind: Any, path: Path) -> Any:
        if path in self._fixed:
            return self._fixed[path]
        if isinstance(kind, (tuple, list)):
            items = [self._stand_in(item, (*path, index)) for index, item in enumerate(kind)]
            return type(kind)(*items) if hasattr(kind, "_fields") else tuple(items)
        if descriptor := re.fullmatch(r"tensordesc<(\w+)\[([\d, ]+)\].*>", kind):
            block = [int(extent) for extent in descriptor[2].split(",")]
            strides = [*[_TYPICAL] * (len(block) - 1), 1]
            return TensorDescriptor(MockTensor(dtype(descriptor[1])), [_TYPICAL] * len(block), strides, block)
        name = _plain_type(kind, self.arg_names[path[0]])
        if name.startswith("*"):
            return MockTensor(dtype(name[1:]))
        return float(_TYPICAL) if dtype(name).is_floating() else _TYPICAL

    def lower(self) -> CompiledKernel:
        """Runs the front end, and assembles nothing."""
        arguments = [self._stand_in(kind, (index,)) for index, kind in enumerate(self._types)]
        kernel: CompiledKernel = _core.FunctionStage.run(self, *arguments, grid=(1,), warmup=ONLY_LOWER)
        return kernel

    def make_runner(self) -> _core.Runner:
        return _core.Runner(self, tuple(self._fixed.get((index,), ...) for index in range(len(self.params))))

    def _keep(self, kernel: CompiledKernel, device: int) -> CompiledKernel:
        """Like Triton's, this code stays as it was compiled, whatever becomes of the globals that it read."""
        kept = super()._keep(kernel, device)
        kept._watches = ()
        return kept


def _plain_type(kind: str, parameter: str) -> str:
    """Without the `k` that marks a pointer as const."""
    name = re.sub(r"^\*k", "*", kind)
    name = re.sub(r"\bu1$", "i1", name)
    if kind == "constexpr":
        raise ValueError(f"{parameter!r} needs a type in the signature, or a value among the constants")
    if _core.dtype_number(name.lstrip("*")) < 0:
        raise ValueError(f"the signature gives {parameter!r} the type {kind!r}, which kernels cannot use")
    return name

"""Makes the operators of src/ops into torch's.

An operator is written once, as an annotated function that allocates the outputs and hands everything to C:

    @operator()
    def _scale(run: Any, x: Tensor, bias: Tensor | None, factor: float) -> tuple[Tensor]:
        y = like(x)
        run.scale(x=x, bias=bias, factor=factor, y=y)
        return (y,)

It is called by position and without `run`. A plain eager call goes straight to it. Under torch.compile,
torch.jit.trace or a dispatch mode it is the custom op eft::scale, whose fake kernel is the same function with
a `run` that does nothing; so the outputs' shapes must not depend on any tensor's values, and no output may be
an input or a view of one. `gradient` gives it a derivative. A backward operator has none, so double backward
raises.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any, Callable

import torch
from torch import Tensor

from .. import _core

Operator = Callable[..., tuple[Any, ...]]
Derivative = Callable[[Any, Sequence[Any], Sequence[Any]], dict[str, Any]]

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64)
_PLAIN_TYPES = frozenset([Tensor, torch.nn.Parameter, torch.dtype, int, float, bool, type(None)])
_SCHEMA_TYPES = {"Tensor": "Tensor", "Tensor | None": "Tensor?", "int": "SymInt", "torch.dtype": "ScalarType"}


def _allocate_workspace(device: int, size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu" if device < 0 else device)


native = types.SimpleNamespace(**_core.connect_operators(DTYPES, _allocate_workspace))
_idle = types.SimpleNamespace(**dict.fromkeys(vars(native), lambda **_: None))
_library = torch.library.Library("eft", "DEF")
_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._utils.is_compiling
_NAMES_PRECISIONS = hasattr(torch.backends, "fp32_precision")  # From torch 2.9.


def like(tensor: Tensor | None) -> Any:
    """An uninitialised contiguous tensor of this shape and dtype, or None."""
    return None if tensor is None else torch.empty_like(tensor, memory_format=torch.contiguous_format)


def sizes(name: str, tensor: Tensor, axes: str) -> Any:
    """The shape of an argument, which must have an axis for each word of `axes`."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    shape = tensor.shape
    if len(shape) != axes.count(" ") + 1:
        raise ValueError(f"{name} must have shape ({axes.replace(' ', ', ')}), but has shape {tuple(shape)}")
    return shape


def allows_tf32() -> bool:
    """fp32 products follow torch's setting for its own."""
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if _NAMES_PRECISIONS else matmul.allow_tf32)


def autocast(*tensors: Tensor) -> Sequence[Tensor]:
    """The operands of a product, in the dtype that torch.autocast gives its own."""
    if not torch._C._is_any_autocast_enabled():
        return tensors
    kind = tensors[0].device.type
    if hasattr(torch, "get_autocast_dtype"):
        is_enabled, dtype = torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)
    elif kind == "cpu":  # Before torch 2.4.
        is_enabled, dtype = torch.is_autocast_cpu_enabled(), torch.get_autocast_cpu_dtype()
    else:
        is_enabled, dtype = torch.is_autocast_enabled(), torch.get_autocast_gpu_dtype()
    return [tensor.to(dtype) for tensor in tensors] if is_enabled else tensors


def _is_plain(arguments: Sequence[Any]) -> bool:
    if torch._C._is_tracing() or torch._C._len_torch_dispatch_stack():
        return False
    return _PLAIN_TYPES.issuperset(map(type, arguments)) or not any(
        isinstance(argument, Tensor) and type(argument) not in _PLAIN_TYPES for argument in arguments
    )


def _needs_gradient(arguments: Sequence[Any]) -> bool:
    if torch.is_grad_enabled():
        for argument in arguments:
            if isinstance(argument, Tensor) and argument.requires_grad:
                return True
    return False


# A custom op cannot return None, so an empty tensor of bools stands in for it.


def _fill_gaps(outputs: Sequence[Any], example: Tensor) -> Any:
    filled = tuple(example.new_empty(0, dtype=torch.bool) if output is None else output for output in outputs)
    return filled if len(filled) > 1 else filled[0]


def _open_gaps(outputs: Any) -> tuple[Any, ...]:
    if isinstance(outputs, Tensor):
        return (outputs,)
    return tuple([None if output.dtype == torch.bool else output for output in outputs])


class _Definition:
    def __init__(self, function: Operator, mutates: Sequence[str]) -> None:
        self.function = function
        self.name = function.__name__.lstrip("_")
        self.parameters = list(inspect.signature(function).parameters)[1:]
        self.derivative: Derivative | None = None
        self.kept: Sequence[int] = ()
        methods = {"forward": staticmethod(self.forward), "backward": staticmethod(self.backward)}
        self.apply = type(f"eft_{self.name}", (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]
        _library.define(self.schema(mutates))
        self.custom_op = getattr(torch.ops.eft, self.name).default
        for key, run in ("CPU", native), ("CUDA", native), ("Meta", _idle):
            _library.impl(self.name, functools.partial(self.compute, run), key)
        _library.impl(self.name, self.record, "Autograd")

    def schema(self, mutates: Sequence[str]) -> str:
        annotations = self.function.__annotations__
        parameters = []
        for index, name in enumerate(self.parameters):
            annotation: str = annotations[name]
            kind = _SCHEMA_TYPES.get(annotation, annotation)
            if name in mutates:
                kind = kind.replace("Tensor", f"Tensor(a{index}!)")
            parameters.append(f"{kind} {name}")
        outputs = ["Tensor"] * annotations["return"].count("Tensor")
        return f"{self.name}({', '.join(parameters)}) -> ({', '.join(outputs)})"

    def compute(self, run: Any, *arguments: Any) -> Any:
        return _fill_gaps(self.function(run, *arguments), arguments[0])

    def dispatch(self, *arguments: Any) -> tuple[Any, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return _open_gaps(self.custom_op(*arguments))

    def record(self, *arguments: Any) -> Any:
        is_recorded = _needs_gradient(arguments)
        outputs = self.apply(self.dispatch, *arguments) if is_recorded else self.dispatch(*arguments)
        return _fill_gaps(outputs, arguments[0])

    def forward(self, ctx: Any, compute: Operator, *arguments: Any) -> tuple[Any, ...]:
        outputs = compute(*arguments)
        if self.derivative:
            ctx.set_materialize_grads(False)
            ctx.numbers = [None if isinstance(argument, Tensor) else argument for argument in arguments]
            tensors = [argument if isinstance(argument, Tensor) else None for argument in arguments]
            ctx.save_for_backward(*tensors, *[outputs[index] for index in self.kept])
        return outputs

    def backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        if not self.derivative:
            raise RuntimeError(
                f"eft's {self.name} has no derivative: double backward and gradients of decoding steps "
                "are not supported"
            )
        if all(gradient is None for gradient in gradients):
            return (None,) * (1 + len(self.parameters))
        saved = ctx.saved_tensors
        inputs = [number if tensor is None else tensor for number, tensor in zip(ctx.numbers, saved)]
        found = self.derivative(inputs, saved[len(inputs) :], gradients)
        return (None, *map(found.get, self.parameters))


def operator(mutates: Sequence[str] = ()) -> Callable[[Operator], Operator]:
    """The first argument and the first output are tensors. `mutates` names those that change in place."""

    def define(function: Operator) -> Operator:
        definition = _Definition(function, mutates)
        custom_op, apply, compute = (
            definition.custom_op,
            definition.apply,
            functools.partial(function, native),
        )

        def call(*arguments: Any) -> tuple[Any, ...]:
            if _is_compiling() or not _is_plain(arguments):
                return _open_gaps(custom_op(*arguments))
            return apply(compute, *arguments) if _needs_gradient(arguments) else compute(*arguments)

        vars(call)["definition"] = definition
        return call

    return define


def gradient(forward: Operator, keeps: Sequence[int] = ()) -> Callable[[Derivative], Derivative]:
    """Decorates `derivative(inputs, kept, gradients)`, which returns the inputs' gradients by name.

    `kept` holds the outputs whose indices are in `keeps`. An unused output's gradient is None.
    """

    def attach(derivative: Derivative) -> Derivative:
        definition = vars(forward)["definition"]
        definition.derivative, definition.kept = derivative, keeps
        return derivative

    return attach

"""Makes the operators of src/ops into torch's.

An operator is written once, as an annotated function that allocates the outputs and hands everything to C:

    @operator()
    def _scale(run: Any, x: Tensor, bias: Tensor | None, factor: float) -> tuple[Tensor]:
        y = like(x)
        run.scale(x=x, bias=bias, factor=factor, y=y)
        return (y,)

It is called by position and without `run`. A call on plain tensors, with no mode of torch's active, goes
straight to it. Any other goes through torch's dispatcher to the custom op eft::scale, whose fake kernel is
the same function with a `run` that does nothing; so the outputs' shapes must not depend on any tensor's
values, and no output may be an input or a view of one. `gradient` gives it a derivative. A backward operator
has none, so double backward raises, as does forward mode.

Saved traces name these operators and pass their arguments by position, so a schema never changes.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any, Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version

from .. import _core
from ._modes import FLOATS, is_any_mode_active, is_in_func_grad, is_transforming, needs_gradient

Operator = Callable[..., tuple[Any, ...]]
Saver = Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]
Derivative = Callable[[Sequence[Any], Sequence[Any]], dict[str, Any]]

DTYPES = (*FLOATS, torch.int32, torch.int64, torch.int8)
_SCHEMA_TYPES = {"Tensor": "Tensor", "Tensor | None": "Tensor?", "int": "SymInt", "torch.dtype": "ScalarType"}


def _allocate_workspace(device: int, size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu" if device < 0 else device)


native = types.SimpleNamespace(**_core.connect_operators(DTYPES, _allocate_workspace))
_idle = types.SimpleNamespace(**dict.fromkeys(vars(native), lambda **_: None))
_library = torch.library.Library("eft", "DEF")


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


def _has_tangent(argument: Any) -> bool:
    return isinstance(argument, Tensor) and forward_ad.unpack_dual(argument).tangent is not None


class _Overwritten(torch.autograd.Function):  # type: ignore[misc]
    """Tells autograd that a step's inputs went into a state, so that a gradient through it is not lost."""

    @staticmethod
    def forward(ctx: Any, state: Tensor, step_output: Tensor) -> Tensor:
        ctx.mark_dirty(state)
        return state

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> None:
        raise RuntimeError(
            "a state that one of eft's decoding steps has updated has no derivative: detach it, or take the "
            "final states of a scan or a convolution, which have"
        )


# A custom op cannot return None, so an empty tensor of bools stands in for it.


def _fill_gaps(outputs: Sequence[Any], example: Tensor) -> Any:
    filled = tuple(example.new_empty(0, dtype=torch.bool) if output is None else output for output in outputs)
    return filled if len(filled) > 1 else filled[0]


def _open_gaps(outputs: Any) -> tuple[Any, ...]:
    if isinstance(outputs, Tensor):
        return (outputs,)
    return tuple([None if output.dtype == torch.bool else output for output in outputs])


def _save_inputs(inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Any]:
    return inputs


class _Definition:
    def __init__(self, function: Operator, mutates: Sequence[str]) -> None:
        self.function = function
        self.name = function.__name__.lstrip("_")
        self.parameters = list(inspect.signature(function).parameters)[1:]
        self.mutated = [self.parameters.index(name) for name in mutates]
        annotations = function.__annotations__
        self.reals = [index for index, name in enumerate(self.parameters) if annotations[name] == "float"]
        self.derivative: Derivative | None = None
        self.saver: Saver = _save_inputs
        methods = {"forward": staticmethod(self.forward), "backward": staticmethod(self.backward)}
        self.apply = type(f"eft_{self.name}", (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]
        self.apply_in_transform = self.define_for_transforms()
        _library.define(self.schema(mutates))
        self.custom_op = getattr(torch.ops.eft, self.name).default
        for key in "CPU", "CUDA":
            _library.impl(self.name, functools.partial(self.compute, native), key)
        _library.impl(self.name, self.infer_shapes, "Meta")
        _library.impl(self.name, self.record, "Autograd")
        if mutates:
            _library.impl(self.name, self.count_writes, "ADInplaceOrView")
            _library.impl(self.name, self.resolve_negations, "Negative")

    def define_for_transforms(self) -> Operator:
        """torch.func needs a node outside the dispatcher, whose parts it can transform one by one."""
        members = {
            "forward": staticmethod(lambda compute, *arguments: compute(*arguments)),
            "setup_context": staticmethod(lambda ctx, inputs, outputs: self.save(ctx, inputs[1:], outputs)),
            "backward": staticmethod(self.backward),
            "generate_vmap_rule": True,
        }
        kind: Any = type(f"eft_{self.name}", (torch.autograd.Function,), members)
        return functools.partial(kind.apply, lambda *arguments: _open_gaps(self.custom_op(*arguments)))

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

    def infer_shapes(self, *arguments: Any) -> Any:
        """One meta tensor brings a call here. Beside real ones, it would get uninitialised outputs."""
        tensors = {
            name: value for name, value in zip(self.parameters, arguments) if isinstance(value, Tensor)
        }
        first, *_ = tensors
        for name, tensor in tensors.items():
            if tensor.is_meta != tensors[first].is_meta:
                raise ValueError(f"{name} is not on the same device as {first}")
        return self.compute(_idle, *arguments)

    def count_writes(self, *arguments: Any) -> Any:
        for index in self.mutated:
            increment_version(arguments[index])
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return self.custom_op(*arguments)

    def resolve_negations(self, *arguments: Any) -> Any:
        """torch's own kernel for this supposes that an operator returns the argument that it changes."""
        resolved = [value.resolve_neg() if isinstance(value, Tensor) else value for value in arguments]
        outputs = self.custom_op(*resolved)
        for index in self.mutated:
            if arguments[index].is_neg():
                arguments[index].copy_(resolved[index])
        return outputs

    def dispatch(self, *arguments: Any) -> tuple[Any, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return _open_gaps(self.custom_op(*arguments))

    def record(self, *arguments: Any) -> Any:
        is_recorded = needs_gradient(arguments)
        if is_transforming():
            self.check_transform(arguments, is_recorded)
        outputs = self.track(self.dispatch, arguments) if is_recorded else self.dispatch(*arguments)
        return _fill_gaps(outputs, arguments[0])

    def check_transform(self, arguments: Sequence[Any], is_recorded: bool) -> None:
        if forward_ad._current_level >= 0 and any(map(_has_tangent, arguments)):
            raise NotImplementedError(
                f"eft's {self.name} has no forward-mode derivative: use torch.autograd.grad"
            )
        if is_recorded and torch._C._are_functorch_transforms_active():
            raise NotImplementedError(
                f"torch.func cannot differentiate eft's {self.name}: use torch.autograd.grad or backward()"
            )

    def track(self, compute: Operator, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Computes the outputs as a node of autograd's graph."""
        for index in self.reals:
            if isinstance(arguments[index], Tensor) and arguments[index].requires_grad:
                raise TypeError(f"{self.parameters[index]} must be a number: a tensor would get no gradient")
        outputs: tuple[Any, ...] = self.apply(compute, *arguments)
        for index in self.mutated:
            _Overwritten.apply(arguments[index], outputs[0])
        return outputs

    def forward(self, ctx: Any, compute: Operator, *arguments: Any) -> tuple[Any, ...]:
        outputs = compute(*arguments)
        self.save(ctx, arguments, outputs)
        return outputs

    def save(self, ctx: Any, arguments: Sequence[Any], outputs: Sequence[Any]) -> None:
        if self.derivative:
            ctx.set_materialize_grads(False)
            values = self.saver(arguments, outputs)
            ctx.numbers = [None if isinstance(value, Tensor) else value for value in values]
            ctx.save_for_backward(*[value if isinstance(value, Tensor) else None for value in values])

    def backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        if not self.derivative:
            raise RuntimeError(
                f"eft's {self.name} has no derivative: double backward and gradients of decoding steps "
                "are not supported"
            )
        if all(gradient is None for gradient in gradients):
            return (None,) * (1 + len(self.parameters))
        saved = [
            number if tensor is None else tensor for number, tensor in zip(ctx.numbers, ctx.saved_tensors)
        ]
        found = self.derivative(saved, gradients)
        return (None, *map(found.get, self.parameters))


def operator(mutates: Sequence[str] = ()) -> Callable[[Operator], Operator]:
    """The first argument and the first output are tensors. `mutates` names those that change in place."""

    def define(function: Operator) -> Operator:
        definition = _Definition(function, mutates)
        custom_op, track, mutated = definition.custom_op, definition.track, definition.mutated
        compute = functools.partial(function, native)

        def call(*arguments: Any) -> tuple[Any, ...]:
            if is_any_mode_active() or not _core.are_plain(arguments):
                if is_in_func_grad() and not mutated:
                    return definition.apply_in_transform(*arguments)
                return _open_gaps(custom_op(*arguments))
            if torch.is_grad_enabled() and _core.any_requires_grad(arguments):
                return track(compute, arguments)
            outputs = compute(*arguments)
            for index in mutated:
                increment_version(arguments[index])
            return outputs

        vars(call)["definition"] = definition
        return call

    return define


def gradient(forward: Operator, saver: Saver = _save_inputs) -> Callable[[Derivative], Derivative]:
    """Decorates `derivative(saved, gradients)`, which returns the inputs' gradients by name.

    `saved` is what `saver(inputs, outputs)` chose. An unused output's gradient is None.
    """

    def attach(derivative: Derivative) -> Derivative:
        definition = vars(forward)["definition"]
        definition.derivative, definition.saver = derivative, saver
        return derivative

    return attach

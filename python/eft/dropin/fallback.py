"""Puts a kernel in the place of a library's function, and keeps that function for all else."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterable, Sequence
from typing import Any, Callable

import torch
from torch import Tensor, nn

from ..ops._modes import autocast_dtype, is_compiling, is_transforming, needs_gradient

Function = Callable[..., Any]


def _is_exporting() -> bool:
    """From torch 2.7. While torch had this flag, Dynamo took the function for true under torch.compile."""
    compiler: Any = getattr(torch, "compiler", None)
    if hasattr(compiler, "_is_exporting_flag"):
        return bool(compiler._is_exporting_flag)
    return hasattr(compiler, "is_exporting") and compiler.is_exporting()


def suits_kernels(values: Iterable[Any]) -> bool:
    """A trace or an export does not, since it is made to run where eft may be missing."""
    if is_transforming() or torch.jit.is_tracing() or _is_exporting():
        return False
    for value in values:
        if isinstance(value, Tensor):
            is_ordinary = type(value) in (Tensor, nn.Parameter) and (value.is_cuda or value.is_cpu)
            if not is_ordinary or value.dtype == torch.float64:
                return False
    return True


def with_fallback(kernel: Function, own: Function, is_step: bool = False) -> Function:
    """`kernel` where it gives what `own` would. A step updates a state in place, and has no derivative."""

    def choose(*args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        is_recorded = needs_gradient(values)
        if not suits_kernels(values) or (is_step and is_recorded):
            return own(*args, **kwargs)
        try:
            return kernel(*args, **kwargs)
        except ValueError:  # It has refused a size or an option, before writing anything.
            return own(*args, **kwargs)

    return choose


def with_second_order(kernel: Function, in_torch: Function) -> Function:
    """`kernel`, but a backward pass that must itself be differentiated goes through `in_torch`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        result = kernel(*args, **kwargs)
        if is_compiling() or not needs_gradient(values):
            return result
        outputs = _as_tuple(result)
        inputs = [value for value in values if isinstance(value, Tensor)]
        outputs = _Fork.apply(_Replay(in_torch, args, kwargs), len(outputs), *outputs, *inputs)
        return outputs[0] if isinstance(result, Tensor) else outputs

    return call


def _as_tuple(result: Any) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)


class _Replay:
    """A call without its tensors, which are autograd's to keep or to free."""

    def __init__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        values = (*args, *kwargs.values())
        self.function, self.positional_count, self.keywords = function, len(args), list(kwargs)
        self.values = [Tensor if isinstance(value, Tensor) else value for value in values]
        self.device = next(value.device.type for value in values if isinstance(value, Tensor))
        self.autocast_dtype = autocast_dtype(self.device)

    def __call__(self, tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        remaining = iter(tensors)
        values = [next(remaining) if value is Tensor else value for value in self.values]
        args, named = values[: self.positional_count], values[self.positional_count :]
        is_cast = self.autocast_dtype is not None
        with torch.autocast(self.device, self.autocast_dtype) if is_cast else contextlib.nullcontext():
            return _as_tuple(self.function(*args, **dict(zip(self.keywords, named))))


class _Fork(torch.autograd.Function):  # type: ignore[misc]
    """Passes on a kernel's outputs. Their gradients go back to the kernel, or round it to its inputs."""

    @staticmethod
    def forward(ctx: Any, replay: _Replay, output_count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.replay, ctx.input_count = replay, len(tensors) - output_count
        ctx.save_for_backward(*tensors[output_count:])
        return tuple(output.detach() for output in tensors[:output_count])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        given = {index: gradient for index, gradient in enumerate(gradients) if gradient is not None}
        creates_graph = torch.is_grad_enabled()
        is_batched = not all(map(torch._C._has_storage, given.values()))
        if not given or not (creates_graph or is_batched or is_transforming()):
            return (None, None, *gradients, *[None] * ctx.input_count)

        with torch.enable_grad():
            # Aliases, so that an input which came from another is not counted for both.
            inputs = [tensor.view_as(tensor) for tensor in ctx.saved_tensors]
            outputs = ctx.replay(inputs)
        found = iter(
            torch.autograd.grad(
                [outputs[index] for index in given], [tensor for tensor in inputs if tensor.requires_grad],
                list(given.values()), create_graph=creates_graph, allow_unused=True,
            )
        )  # fmt: skip
        by_input = [next(found) if tensor.requires_grad else None for tensor in inputs]
        return (None, None, *[None] * len(gradients), *by_input)


def with_globals(method: Any, **names: Any) -> Function:
    """A library's method, calling these functions for those of the same names in its module."""
    scope = {**method.__globals__, **names}
    return types.FunctionType(method.__code__, scope, None, method.__defaults__, method.__closure__)


def with_settings(layer: nn.Module, **settings: Any) -> Any:
    """A twin that shares the layer's weights and submodules. Other threads still see the layer as it was."""
    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer), **settings)
    return twin


def original_of(function: Any) -> Any:
    """The drop-in and `eft.accelerate()` may both come to a function, in either order."""
    return getattr(function, "eft_original", function)


def is_replaced(function: Any) -> bool:
    return original_of(function) is not function


def standing_for(original: Any, replacement: Function) -> Function:
    """Marks the replacement for `original_of`, and gives it the signature that libraries inspect."""
    original = original_of(original)
    vars(replacement).update(eft_original=original, __wrapped__=original)
    return replacement

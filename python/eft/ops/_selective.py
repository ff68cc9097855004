"""A decoding step of either Mamba, and Mamba1's scan."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ._glue import gradient, like, operator, sizes


@operator(mutates=["state"])
def _state_update(
    run: Any, x: Tensor, state: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None,
    z: Tensor | None, dt_bias: Tensor | None, state_batch_indices: Tensor | None,
    dt_softplus: bool, dt_min: float, dt_max: float,
) -> tuple[Tensor]:  # fmt: skip
    y = like(x)
    run.state_update(
        x=x, state=state, dt=dt, A=A, B=B, C=C, D=D, z=z, dt_bias=dt_bias,
        state_batch_indices=state_batch_indices, dt_softplus=dt_softplus, dt_min=dt_min, dt_max=dt_max, y=y,
    )  # fmt: skip
    return (y,)


@operator(mutates=["state"])
def _state_draft(
    run: Any, x: Tensor, state: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None,
    z: Tensor | None, dt_bias: Tensor | None, state_batch_indices: Tensor | None,
    dt_softplus: bool, dt_min: float, dt_max: float, accepted: Tensor | None,
) -> tuple[Tensor]:  # fmt: skip
    y = like(x)
    run.state_draft(
        x=x, state=state, dt=dt, A=A, B=B, C=C, D=D, z=z, dt_bias=dt_bias,
        state_batch_indices=state_batch_indices, dt_softplus=dt_softplus, dt_min=dt_min, dt_max=dt_max,
        accepted=accepted, y=y,
    )  # fmt: skip
    return (y,)


def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
    dt_limit: tuple[float, float] = (-math.inf, math.inf),
    *,
    accepted: Tensor | None = None,
) -> Tensor:
    """Advances `state`, (batch, heads, head_size, state_size), by one step in place, and returns the output.

    A state of (batch, channels, state_size) is Mamba1's: then no argument has an axis of heads. For several
    steps, x, dt, B, C and z have an axis of length after the batch. With `accepted`, (batch) integers, each
    row's state then takes only so many of them.
    """
    has_heads, has_length = state.dim() != 3, x.dim() == state.dim()
    if accepted is not None and not has_length:
        raise ValueError("accepted needs x to have an axis of length after the batch")
    if not has_heads:
        state, x, dt, A = state.unsqueeze(1), x.unsqueeze(-2), dt.unsqueeze(-2), A.unsqueeze(0)
        D = None if D is None else D.unsqueeze(0)
        z = None if z is None else z.unsqueeze(-2)
        dt_bias = None if dt_bias is None else dt_bias.unsqueeze(0)
    B, C = (keys.unsqueeze(-2) if keys.dim() == 2 + has_length else keys for keys in (B, C))
    arguments = x, state, dt, A, B, C, D, z, dt_bias, state_batch_indices, dt_softplus, *dt_limit
    (y,) = _state_draft(*arguments, accepted) if has_length else _state_update(*arguments)
    return y if has_heads else y.squeeze(-2)


# A scan from a given state is an operator of its own, since saved traces name the other's arguments.
_INPUTS = ("u", "delta", "A", "B", "C", "D", "z", "delta_bias", "delta_softplus", "initial_states")
_DIFFERENTIABLE = (*_INPUTS[:-2], _INPUTS[-1])


def _scan(run: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
    u, _, A, *_ = inputs
    batch, channels, _ = sizes("u", u, "batch channels length")
    state_size = sizes("A", A, "channels state_size")[1]
    y, last_state = like(u), u.new_empty((batch, channels, state_size), dtype=torch.float32)
    run.selective_resume(**dict(zip(_INPUTS, inputs)), y=y, last_state=last_state)
    return y, last_state


def _find_gradients(run: Any, dy: Tensor, dlast_state: Tensor | None, *inputs: Any) -> tuple[Any, ...]:
    named = dict(zip(_INPUTS, inputs))
    gradients = {f"d{name}": like(named[name]) for name in _DIFFERENTIABLE if name in named}
    run.selective_resume_backward(**named, dy=dy, dlast_state=dlast_state, **gradients)
    return tuple(gradients.values())


@operator()
def _selective_scan(
    run: Any, u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    delta_bias: Tensor | None, delta_softplus: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return _scan(run, u, delta, A, B, C, D, z, delta_bias, delta_softplus)


@operator()
def _selective_resume(
    run: Any, u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    delta_bias: Tensor | None, delta_softplus: bool, initial_states: Tensor,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return _scan(run, u, delta, A, B, C, D, z, delta_bias, delta_softplus, initial_states)


@operator()
def _selective_scan_backward(
    run: Any, dy: Tensor, dlast_state: Tensor | None, u: Tensor, delta: Tensor, A: Tensor, B: Tensor,
    C: Tensor, D: Tensor | None, z: Tensor | None, delta_bias: Tensor | None, delta_softplus: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]:  # fmt: skip
    return _find_gradients(run, dy, dlast_state, u, delta, A, B, C, D, z, delta_bias, delta_softplus)


@operator()
def _selective_resume_backward(
    run: Any, dy: Tensor, dlast_state: Tensor | None, u: Tensor, delta: Tensor, A: Tensor, B: Tensor,
    C: Tensor, D: Tensor | None, z: Tensor | None, delta_bias: Tensor | None, delta_softplus: bool,
    initial_states: Tensor,
) -> tuple[
    Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor
]:  # fmt: skip
    inputs = u, delta, A, B, C, D, z, delta_bias, delta_softplus, initial_states
    return _find_gradients(run, dy, dlast_state, *inputs)


@gradient(_selective_scan)
@gradient(_selective_resume)
def _(inputs: Any, gradients: Any) -> dict[str, Any]:
    dy = torch.zeros_like(inputs[0]) if gradients[0] is None else gradients[0]
    backward = _selective_resume_backward if len(inputs) == len(_INPUTS) else _selective_scan_backward
    return dict(zip(_DIFFERENTIABLE, backward(dy, gradients[1], *inputs)))


def with_groups(tensor: Tensor, u: Tensor) -> Tensor:
    """B or C as (batch, groups, state_size, length). One fixed in time has a group for each channel."""
    if tensor.dim() == 2:
        return tensor[None, :, :, None].expand(u.shape[0], -1, -1, u.shape[-1])
    return tensor.unsqueeze(1) if tensor.dim() == 3 else tensor


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    *,
    initial_states: Tensor | None = None,
) -> Any:
    """Mamba1's scan of u, (batch, channels, length), with a real A of (channels, state_size).

    B and C are each (batch, state_size, length), (batch, groups, state_size, length) or like A.
    The initial and last states are (batch, channels, state_size).
    """
    inputs = u, delta, A, with_groups(B, u), with_groups(C, u), D, z, delta_bias, delta_softplus
    if initial_states is None:
        y, last_state = _selective_scan(*inputs)
    else:
        y, last_state = _selective_resume(*inputs, initial_states)
    return (y, last_state) if return_last_state else y

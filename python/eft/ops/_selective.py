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


@operator()
def _selective_scan(
    run: Any, u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    delta_bias: Tensor | None, delta_softplus: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    batch, channels, _ = sizes("u", u, "batch channels length")
    state_size = sizes("A", A, "channels state_size")[1]
    y, last_state = like(u), u.new_empty((batch, channels, state_size), dtype=torch.float32)
    run.selective_scan(
        u=u, delta=delta, A=A, B=B, C=C, D=D, z=z, delta_bias=delta_bias, delta_softplus=delta_softplus,
        y=y, last_state=last_state,
    )  # fmt: skip
    return y, last_state


@operator()
def _selective_scan_backward(
    run: Any, dy: Tensor, dlast_state: Tensor | None, u: Tensor, delta: Tensor, A: Tensor, B: Tensor,
    C: Tensor, D: Tensor | None, z: Tensor | None, delta_bias: Tensor | None, delta_softplus: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]:  # fmt: skip
    du, ddelta, dA, dB, dC, dD, dz, ddelta_bias = map(like, (u, delta, A, B, C, D, z, delta_bias))
    run.selective_scan_backward(
        u=u, delta=delta, A=A, B=B, C=C, D=D, z=z, delta_bias=delta_bias, delta_softplus=delta_softplus,
        dy=dy, dlast_state=dlast_state,
        du=du, ddelta=ddelta, dA=dA, dB=dB, dC=dC, dD=dD, dz=dz, ddelta_bias=ddelta_bias,
    )  # fmt: skip
    return du, ddelta, dA, dB, dC, dD, dz, ddelta_bias


@gradient(_selective_scan)
def _(inputs: Any, kept: Any, gradients: Any) -> dict[str, Any]:
    dy = torch.zeros_like(inputs[0]) if gradients[0] is None else gradients[0]
    found = _selective_scan_backward(dy, gradients[1], *inputs)
    return dict(zip(("u", "delta", "A", "B", "C", "D", "z", "delta_bias"), found))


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
) -> Any:
    """Mamba1's scan of u, (batch, channels, length), with a real A of (channels, state_size).

    B and C are each (batch, state_size, length), (batch, groups, state_size, length) or like A.
    """
    B, C = with_groups(B, u), with_groups(C, u)
    y, last_state = _selective_scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus)
    return (y, last_state) if return_last_state else y

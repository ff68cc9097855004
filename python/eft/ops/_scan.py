"""The chunked scans of Mamba2 and Bi-Mamba2."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._conv import refuse_sequence_states
from ._glue import gradient, like, native, operator, sizes
from ._modes import allows_tf32, needs_gradient
from ._saving import backward_scan, forward_scan, is_worth_saving, new_saved

_DIFFERENTIABLE = ("x", "dt", "A", "B", "C", "D", "z", "dt_bias", "initial_states", "reverse_initial_states")
_INPUTS = (*_DIFFERENTIABLE, "seq_idx", "cu_seqlens", "dt_softplus", "dt_min", "dt_max", "is_bidirectional")


def _name_inputs(*inputs: Any) -> dict[str, Any]:
    is_narrow = inputs[0].dtype != torch.float32  # Then TF32 loses nothing that y would keep.
    return dict(zip(_INPUTS, inputs), has_dt_limit=True, allow_tf32=is_narrow or allows_tf32())


def _read_offsets(offsets: Tensor) -> list[int] | None:
    """This waits for the device, which a graph capture forbids. The kernels stay in bounds regardless."""
    return None if offsets.is_cuda and torch.cuda.is_current_stream_capturing() else offsets.tolist()


def _abridge(numbers: list[int]) -> str:
    return str(numbers) if len(numbers) <= 16 else f"{str(numbers[:8])[:-1]}, ..., {str(numbers[-4:])[1:]}"


def _check_boundaries(cu_seqlens: Tensor, length: int) -> None:
    bounds = _read_offsets(cu_seqlens)
    if bounds is not None and (bounds[:1] != [0] or bounds[-1] != length or bounds != sorted(bounds)):
        raise ValueError(
            f"cu_seqlens must go from 0 to the length, {length}, and never fall, but is {_abridge(bounds)}"
        )


def _check_positions(state_positions: Tensor, length: int) -> None:
    positions = _read_offsets(state_positions) or []
    if [0, *positions, length] != sorted([0, *positions, length]):
        raise ValueError(
            f"state_positions must lie from 0 to the length, {length}, and never fall, "
            f"but is {_abridge(positions)}"
        )


def _scan(
    run: Any, saved: Tensor | None, *arguments: Any
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    named = _name_inputs(*arguments)
    wants_final, wants_varlen, varlen_dtype = arguments[len(_INPUTS) :]
    x, B, cu_seqlens = named["x"], named["B"], named["cu_seqlens"]
    batch, length, heads, head_size = sizes("x", x, "batch length heads head_size")
    state = (heads, head_size, sizes("B", B, "batch length groups state_size")[3])
    y, final, reverse_final, varlen = like(x), None, None, None
    if wants_final:
        final = x.new_empty((batch, *state), dtype=torch.float32)
        reverse_final = like(final) if named["is_bidirectional"] else None
    if cu_seqlens is not None:
        (bounds,) = sizes("cu_seqlens", cu_seqlens, "sequences+1")
        if run is native:
            _check_boundaries(cu_seqlens, length)
        varlen = x.new_empty((bounds - 1, *state), dtype=varlen_dtype) if wants_varlen else None
    forward_scan(run, saved)(
        **named, y=y, final_states=final, reverse_final_states=reverse_final, varlen_states=varlen
    )
    return y, final, reverse_final, varlen


@operator()
def _chunk_scan(
    run: Any, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    dt_bias: Tensor | None, initial_states: Tensor | None, reverse_initial_states: Tensor | None,
    seq_idx: Tensor | None, cu_seqlens: Tensor | None, dt_softplus: bool, dt_min: float, dt_max: float,
    is_bidirectional: bool, wants_final: bool, wants_varlen: bool, varlen_dtype: torch.dtype,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:  # fmt: skip
    return _scan(
        run, None, x, dt, A, B, C, D, z, dt_bias, initial_states, reverse_initial_states, seq_idx, cu_seqlens,
        dt_softplus, dt_min, dt_max, is_bidirectional, wants_final, wants_varlen, varlen_dtype,
    )  # fmt: skip


@operator()
def _chunk_scan_saving(
    run: Any, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    dt_bias: Tensor | None, initial_states: Tensor | None, reverse_initial_states: Tensor | None,
    seq_idx: Tensor | None, cu_seqlens: Tensor | None, dt_softplus: bool, dt_min: float, dt_max: float,
    is_bidirectional: bool, wants_final: bool, wants_varlen: bool, varlen_dtype: torch.dtype,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor]:  # fmt: skip
    saved = new_saved(x, B, is_bidirectional)
    return *_scan(
        run, saved, x, dt, A, B, C, D, z, dt_bias, initial_states, reverse_initial_states, seq_idx,
        cu_seqlens, dt_softplus, dt_min, dt_max, is_bidirectional, wants_final, wants_varlen, varlen_dtype,
    ), saved  # fmt: skip


@operator()
def _scan_states(
    run: Any, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, dt_bias: Tensor | None,
    initial_states: Tensor | None, seq_idx: Tensor | None, cu_seqlens: Tensor | None, dt_softplus: bool,
    dt_min: float, dt_max: float, positions: Tensor, dtype: torch.dtype,
) -> tuple[Tensor]:  # fmt: skip
    (count,) = sizes("state_positions", positions, "count")
    if run is native:
        _check_positions(positions, x.shape[1])
    states = x.new_empty((count, *x.shape[2:], B.shape[3]), dtype=dtype)
    inputs = _name_inputs(
        x, dt, A, B, B, None, None, dt_bias, initial_states, None, seq_idx, cu_seqlens,
        dt_softplus, dt_min, dt_max, False,
    )  # fmt: skip
    run.scan_states(**inputs, positions=positions, states=states)
    return (states,)


def _find_gradients(
    run: Any,
    saved: Tensor | None,
    dy: Tensor,
    dfinal: Tensor | None,
    dreverse_final: Tensor | None,
    *inputs: Any,
) -> tuple[Any, ...]:
    named = _name_inputs(*inputs)
    gradients = {f"d{name}": like(named[name]) for name in _DIFFERENTIABLE}
    backward_scan(run, saved)(
        **named, dy=dy, dfinal_states=dfinal, dreverse_final_states=dreverse_final, **gradients
    )
    return tuple(gradients.values())


@operator()
def _chunk_scan_backward(
    run: Any, dy: Tensor, dfinal: Tensor | None, dreverse_final: Tensor | None,
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    dt_bias: Tensor | None, initial_states: Tensor | None, reverse_initial_states: Tensor | None,
    seq_idx: Tensor | None, cu_seqlens: Tensor | None, dt_softplus: bool, dt_min: float, dt_max: float,
    is_bidirectional: bool,
) -> tuple[
    Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None,
    Tensor | None,
]:  # fmt: skip
    return _find_gradients(
        run, None, dy, dfinal, dreverse_final, x, dt, A, B, C, D, z, dt_bias, initial_states,
        reverse_initial_states, seq_idx, cu_seqlens, dt_softplus, dt_min, dt_max, is_bidirectional,
    )  # fmt: skip


@operator()
def _chunk_scan_saving_backward(
    run: Any, saved: Tensor, dy: Tensor, dfinal: Tensor | None, dreverse_final: Tensor | None,
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    dt_bias: Tensor | None, initial_states: Tensor | None, reverse_initial_states: Tensor | None,
    seq_idx: Tensor | None, cu_seqlens: Tensor | None, dt_softplus: bool, dt_min: float, dt_max: float,
    is_bidirectional: bool,
) -> tuple[
    Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None,
    Tensor | None,
]:  # fmt: skip
    return _find_gradients(
        run, saved, dy, dfinal, dreverse_final, x, dt, A, B, C, D, z, dt_bias, initial_states,
        reverse_initial_states, seq_idx, cu_seqlens, dt_softplus, dt_min, dt_max, is_bidirectional,
    )  # fmt: skip


def _save_inputs_and_states(inputs: Any, outputs: Any) -> Any:
    return outputs[4] if len(outputs) > 4 else None, *inputs[: len(_INPUTS)]


@gradient(_chunk_scan, _save_inputs_and_states)
@gradient(_chunk_scan_saving, _save_inputs_and_states)
def _(saved: Any, gradients: Any) -> dict[str, Any]:
    states, *inputs = saved
    dy, *dfinals = gradients[:3]
    refuse_sequence_states(inputs[0], inputs[_INPUTS.index("initial_states")])
    if dy is None:
        dy = inputs[0].new_zeros(()).expand_as(inputs[0])
    if states is None:
        return dict(zip(_DIFFERENTIABLE, _chunk_scan_backward(dy, *dfinals, *inputs)))
    return dict(zip(_DIFFERENTIABLE, _chunk_scan_saving_backward(states, dy, *dfinals, *inputs)))


def _choose_and_scan(save_states: bool | None, *arguments: Any) -> Any:
    if save_states is None:
        x, _, _, B, C = arguments[:5]
        save_states = is_worth_saving(x, B, C, arguments[_INPUTS.index("is_bidirectional")])
    if save_states and needs_gradient(arguments):
        return _chunk_scan_saving(*arguments)[:4]
    return _chunk_scan(*arguments)


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int | None = None,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: Sequence[float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    state_dtype: torch.dtype | None = None,
    *,
    state_positions: Tensor | None = None,
    save_states: bool | None = None,
) -> Any:
    """Mamba2: `h[t] = exp(dt[t] A) h[t-1] + dt[t] x[t] B[t]` and `y[t] = (h[t] C[t] + D x[t]) silu(z[t])`.

    Returns y, or a tuple of y and whichever were asked for of the final states, the varlen states and those
    at `state_positions`. `chunk_size` changes no result and is ignored. docs/scans.md has the shapes.
    """
    if return_varlen_states and cu_seqlens is None:
        raise ValueError("return_varlen_states needs cu_seqlens")
    y, final, _, varlen = _choose_and_scan(
        save_states, x, dt, A, B, C, D, z, dt_bias, initial_states, None, seq_idx, cu_seqlens,
        bool(dt_softplus), float(dt_limit[0]), float(dt_limit[1]), False, bool(return_final_states),
        bool(return_varlen_states), state_dtype or C.dtype,
    )  # fmt: skip
    states = [final] if return_final_states else []
    if return_varlen_states:
        states.append(varlen.detach())
    if state_positions is not None:
        with torch.no_grad():
            states += _scan_states(
                x, dt, A, B, dt_bias, initial_states, seq_idx, cu_seqlens, bool(dt_softplus),
                float(dt_limit[0]), float(dt_limit[1]), state_positions, state_dtype or C.dtype,
            )  # fmt: skip
    return (y, *states) if states else y


def bimamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int | None = None,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: Sequence[float] = (0.0, math.inf),
    return_final_states: bool = False,
    *,
    initial_states: Sequence[Tensor | None] | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    save_states: bool | None = None,
) -> Any:
    """Bi-Mamba2's scan: `(scan(x) + flip(scan(flip(x))) + D x) silu(z)`.

    `initial_states` is a pair: the state before the first token, and the reverse one after the last. Returns
    y, or y and both final states.
    """
    if isinstance(initial_states, Tensor) or (initial_states is not None and len(initial_states) != 2):
        raise ValueError("initial_states must be a pair, (forward, reverse), either of which may be None")
    initial, reverse_initial = initial_states or (None, None)
    y, final, reverse_final, _ = _choose_and_scan(
        save_states, x, dt, A, B, C, D, z, dt_bias, initial, reverse_initial, seq_idx, cu_seqlens,
        bool(dt_softplus), float(dt_limit[0]), float(dt_limit[1]), True, bool(return_final_states), False,
        torch.float32,
    )  # fmt: skip
    return (y, final, reverse_final) if return_final_states else y

"""The passes apart, for libraries that call them from autograd functions of their own."""

from __future__ import annotations

from torch import Tensor

from eft import ops
from eft.ops._conv import _conv1d_backward_into, in_last_sequence, laid_out_like

from .causal_conv1d_interface import causal_conv1d_update


def causal_conv1d_fwd_function(
    x: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None, initial_states: Tensor | None,
    final_states_out: Tensor | None, silu_activation: bool,
) -> Tensor:  # fmt: skip
    wants_final, activation = final_states_out is not None, "silu" if silu_activation else None
    y = ops.causal_conv1d_fn(
        x, weight, bias, seq_idx, initial_states, wants_final, final_states_out, activation
    )
    return y[0] if wants_final else y


def causal_conv1d_bwd_function(
    x: Tensor, weight: Tensor, bias: Tensor | None, dout: Tensor, seq_idx: Tensor | None,
    initial_states: Tensor | None, dfinal_states: Tensor | None, dx: Tensor | None,
    return_dinitial_states: bool, silu_activation: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:  # fmt: skip
    """Writes into `dx` if it is given."""
    if initial_states is None and return_dinitial_states:
        initial_states = x.new_zeros((*x.shape[:2], weight.shape[1] - 1))
    dx = laid_out_like(x) if dx is None else dx
    dweight, dbias, dinitial_states = _conv1d_backward_into(
        dout, x, weight, bias, initial_states, seq_idx, bool(silu_activation), dx
    )
    if dfinal_states is not None:
        # The final states are copies of the last inputs, and of initial states where there are too few.
        steps, dfinal_states = dfinal_states.shape[2], in_last_sequence(dfinal_states, seq_idx)
        from_x = min(steps, x.shape[2])
        dx[..., x.shape[2] - from_x :] += dfinal_states[..., steps - from_x :]
        if dinitial_states is not None:
            dinitial_states[..., from_x:] += dfinal_states[..., : steps - from_x]
    return dx, dweight, dbias, dinitial_states if return_dinitial_states else None


def causal_conv1d_update_function(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None, silu_activation: bool,
    cache_seqlens: Tensor | None = None, conv_state_indices: Tensor | None = None,
) -> Tensor:  # fmt: skip
    activation = "silu" if silu_activation else None
    return causal_conv1d_update(x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices)

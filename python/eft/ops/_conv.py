"""Depthwise convolutions along a sequence."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._glue import gradient, like, operator, sizes


def laid_out_like(x: Tensor) -> Tensor:
    """Uninitialised and dense, with the channels last in memory if those of x are."""
    batch, channels, length = sizes("x", x, "batch channels length")
    if x.stride(1) == 1:
        return x.new_empty_strided((batch, channels, length), (length * channels, 1, channels))
    return x.new_empty((batch, channels, length))


def is_silu(activation: str | None) -> bool:
    if activation not in (None, "silu", "swish"):
        raise ValueError(f"activation must be None, 'silu' or 'swish', not {activation!r}")
    return activation is not None


@operator()
def _conv1d(
    run: Any, x: Tensor, weight: Tensor, bias: Tensor | None, initial_states: Tensor | None,
    seq_idx: Tensor | None, centered: bool, silu: bool,
) -> tuple[Tensor]:  # fmt: skip
    y, width = laid_out_like(x), sizes("weight", weight, "channels width")[1]
    if centered and width % 2 == 0:
        raise ValueError(f"weight must have an odd width to be centered, but has {width}")
    run.conv1d(
        x=x, weight=weight, bias=bias, seq_idx=seq_idx, initial_states=initial_states,
        lookahead=width // 2 if centered else 0, silu=silu, y=y,
    )  # fmt: skip
    return (y,)


@operator()
def _conv1d_backward(
    run: Any, dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, initial_states: Tensor | None,
    seq_idx: Tensor | None, centered: bool, silu: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:  # fmt: skip
    dx, dweight, dbias, dinitial_states = laid_out_like(x), like(weight), like(bias), like(initial_states)
    run.conv1d_backward(
        x=x, weight=weight, bias=bias, seq_idx=seq_idx, initial_states=initial_states,
        lookahead=weight.shape[1] // 2 if centered else 0, silu=silu,
        dy=dy, dx=dx, dweight=dweight, dbias=dbias, dinitial_states=dinitial_states,
    )  # fmt: skip
    return dx, dweight, dbias, dinitial_states


@operator(mutates=["dx"])
def _conv1d_backward_into(
    run: Any, dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, initial_states: Tensor | None,
    seq_idx: Tensor | None, silu: bool, dx: Tensor,
) -> tuple[Tensor, Tensor | None, Tensor | None]:  # fmt: skip
    """For other libraries' fused layers, where dx is a part of a larger gradient."""
    dweight, dbias, dinitial_states = like(weight), like(bias), like(initial_states)
    run.conv1d_backward(
        x=x, weight=weight, bias=bias, seq_idx=seq_idx, initial_states=initial_states, silu=silu,
        dy=dy, dx=dx, dweight=dweight, dbias=dbias, dinitial_states=dinitial_states,
    )  # fmt: skip
    return dweight, dbias, dinitial_states


@gradient(_conv1d)
def _(inputs: Any, gradients: Any) -> dict[str, Any]:
    refuse_sequence_states(inputs[0], inputs[3])
    return dict(zip(("x", "weight", "bias", "initial_states"), _conv1d_backward(gradients[0], *inputs)))


@operator(mutates=["conv_state"])
def _conv1d_update(
    run: Any, x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None,
    cache_seqlens: Tensor | None, conv_state_indices: Tensor | None, silu: bool,
) -> tuple[Tensor]:  # fmt: skip
    y = laid_out_like(x)
    run.conv1d_update(
        x=x, conv_state=conv_state, weight=weight, bias=bias, cache_seqlens=cache_seqlens,
        conv_state_indices=conv_state_indices, silu=silu, y=y,
    )  # fmt: skip
    return (y,)


@operator(mutates=["conv_state"])
def _conv1d_draft(
    run: Any, x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None,
    cache_seqlens: Tensor | None, conv_state_indices: Tensor | None, silu: bool, accepted: Tensor,
) -> tuple[Tensor]:  # fmt: skip
    y = laid_out_like(x)
    run.conv1d_draft(
        x=x, conv_state=conv_state, weight=weight, bias=bias, cache_seqlens=cache_seqlens,
        conv_state_indices=conv_state_indices, silu=silu, accepted=accepted, y=y,
    )  # fmt: skip
    return (y,)


def _has_sequence_states(x: Tensor, initial_states: Tensor | None) -> bool:
    return initial_states is not None and initial_states.shape[0] != x.shape[0]


def refuse_sequence_states(x: Tensor, initial_states: Tensor | None) -> None:
    """For a derivative."""
    if _has_sequence_states(x, initial_states):
        raise NotImplementedError(
            "with an initial state for each packed sequence there is no derivative: "
            "give each a row of the batch"
        )


def latest_inputs(
    x: Tensor, steps: int, initial_states: Tensor | None = None, seq_idx: Tensor | None = None
) -> Tensor:
    """The last `steps` inputs of each row's last sequence, with zeros where it has too few."""
    earlier = x.new_zeros((*x.shape[:2], steps)) if initial_states is None else initial_states.to(x.dtype)
    if not steps:
        return earlier
    return in_last_sequence(torch.cat([earlier, x[..., -steps:]], -1)[..., -steps:], seq_idx)


def in_last_sequence(latest: Tensor, seq_idx: Tensor | None) -> Tensor:
    """Clears those of a row's latest steps that belong to an earlier sequence, or are padding."""
    steps = latest.shape[2]
    if seq_idx is None or seq_idx.shape[1] == 0 or steps == 0:
        return latest
    owners = torch.cat([seq_idx[:, :1].expand(-1, steps), seq_idx[:, -steps:]], -1)[:, -steps:]
    is_cut_off = (owners != owners[:, -1:]).flip(-1).cumsum(-1).flip(-1) > 0
    return latest.masked_fill((is_cut_off | (owners < 0))[:, None], 0)


def sequence_indices(cu_seqlens: Tensor, length: int, seq_idx: Tensor | None = None) -> Tensor:
    """A seq_idx that changes at each of `cu_seqlens`, and wherever a given one does. Padding stays so."""
    steps = torch.arange(length, device=cu_seqlens.device)
    indices = torch.bucketize(steps, cu_seqlens, right=True, out_int32=True)[None]
    if seq_idx is None:
        return indices
    return torch.where(seq_idx < 0, -1, indices + count_changes(seq_idx))


def count_changes(seq_idx: Tensor) -> Tensor:
    """For each step, how many sequences of its row came before its own."""
    return (seq_idx.diff(prepend=seq_idx[:, :1]) != 0).cumsum(1, dtype=torch.int32)


def without_history(state: Tensor) -> Tensor:
    """For a step to update. A state that is outside autograd's graph stays so, and keeps no token alive."""
    return state.detach() if torch.is_grad_enabled() and not state.requires_grad else state


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    """Convolves x, (batch, channels, length), with weight, (channels, width), seeing no later step.

    The initial and final states are the width - 1 inputs before x and at its end. In a batch of 1, there
    may be several initial states, of which `seq_idx` picks one for each sequence.
    """
    (y,) = _conv1d(x, weight, bias, initial_states, seq_idx, False, is_silu(activation))
    if not return_final_states:
        return y
    if _has_sequence_states(x, initial_states):
        raise ValueError(
            "with an initial state for each sequence, use causal_conv1d_varlen_states for the final ones"
        )
    final_states = latest_inputs(x, weight.shape[1] - 1, initial_states, seq_idx)
    if final_states_out is None:
        return y, final_states
    if final_states_out.shape != final_states.shape:
        raise ValueError(
            f"final_states_out must have shape {tuple(final_states.shape)}, "
            f"not {tuple(final_states_out.shape)}"
        )
    return y, final_states_out.copy_(final_states)


def centered_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    activation: str | None = None,
) -> Tensor:
    """Like `causal_conv1d_fn`, but the window, of odd width, reaches as far ahead as behind."""
    return _conv1d(x, weight, bias, None, seq_idx, True, is_silu(activation))[0]


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
    *,
    accepted: Tensor | None = None,
) -> Tensor:
    """Convolves one more step, (batch, channels), or a few, and shifts them into `conv_state`.

    With `accepted`, (batch) integers, each row's state takes only so many of them.
    """
    steps = x.unsqueeze(-1) if x.dim() == 2 else x
    arguments = steps, conv_state, weight, bias, cache_seqlens, conv_state_indices, is_silu(activation)
    (y,) = _conv1d_update(*arguments) if accepted is None else _conv1d_draft(*arguments, accepted)
    return y.squeeze(-1) if x.dim() == 2 else y


def update_without_history(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None,
    cache_seqlens: Tensor | None = None, conv_state_indices: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """`causal_conv1d_update` for layers, which may decode with gradients on."""
    state = without_history(conv_state)
    return causal_conv1d_update(x, state, weight, bias, activation, cache_seqlens, conv_state_indices)


def causal_conv1d_varlen_states(
    x: Tensor, cu_seqlens: Tensor, state_len: int, initial_states: Tensor | None = None
) -> Tensor:
    """The (sequences, channels, state_len) latest inputs of the sequences packed in x, (length, channels)."""
    sizes("x", x, "length channels")
    sizes("cu_seqlens", cu_seqlens, "sequences+1")
    steps = cu_seqlens[1:, None].long() + torch.arange(-state_len, 0, device=cu_seqlens.device)
    # An index out of range would be a fault on a GPU, before the scan could report the offsets as malformed.
    is_outside, last = steps < cu_seqlens[:-1, None], x.shape[0] - 1
    latest = x[steps.clamp(0, last)].masked_fill(is_outside[..., None], 0).transpose(1, 2)
    if initial_states is None:
        return latest
    if initial_states.shape != latest.shape:
        raise ValueError(
            f"initial_states must have shape {tuple(latest.shape)}, not {tuple(initial_states.shape)}"
        )
    places = (steps - cu_seqlens[:-1, None] + state_len).clamp(0, max(state_len - 1, 0))
    earlier = initial_states.gather(2, places[:, None].expand_as(latest))
    return torch.where(is_outside[:, None], earlier.to(x.dtype), latest)

"""Context parallelism, where each process of a group holds consecutive tokens of every row.

Only the convolution's edges and the scan's states travel. A scan is linear in its initial state, so each
process first scans its share from zero. What it ends in, and how much it decays on the way, then tell every
other process which state to start from.

Every process must reach both exchanges in the backward pass too, even if it used nothing of the others'. So
what it takes from them is always a slice of what was gathered, if an empty one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops._modes import is_compiling
from ._parallel import gather_from_all

FORWARD, REVERSE = 0, 1


def _uncompiled(method: Callable[..., Any]) -> Callable[..., Any]:
    """A compiler sees one process, and could drop or move an exchange that only the others need."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (torch.compiler.disable(method) if is_compiling() else method)(*args, **kwargs)

    return call


class Share:
    """This process's tokens, for one call of a layer whose convolution looks `reach` steps to the side."""

    def __init__(self, group: Any, reach: int, is_bidirectional: bool, seq_idx: Tensor | None) -> None:
        self._group = group
        self._reach = max(reach, 1)  # A neighbour's seq_idx says whether its state goes on.
        self._directions = (FORWARD, REVERSE) if is_bidirectional else (FORWARD,)
        self.wide_seq_idx = None if seq_idx is None else self.widen(seq_idx[..., None])[..., 0]

    def _exchange(self, messages: Sequence[Tensor]) -> list[Tensor]:
        """For each direction, the messages of the processes that it passes before this one, in that order."""
        gathered, rank = gather_from_all(torch.stack(messages), self._group), self._group.rank()
        return [
            gathered[:rank, way] if way == FORWARD else gathered[rank + 1 :, way].flip(0)
            for way in self._directions
        ]

    # The convolution.

    @_uncompiled
    def widen(self, tokens: Tensor) -> Tensor:
        """Puts the neighbours' beside `tokens`, (batch, length, channels), and zeros beyond a row's ends."""
        ends = tokens[:, -self._reach :], tokens[:, : self._reach].flip(1)
        edges = self._exchange([self._mark_edge(ends[way]) for way in self._directions])
        before, *after = map(self._join_edges, edges)
        return torch.cat([before, tokens, *(edge.flip(1) for edge in after)], 1)

    def narrow(self, convolved: Tensor) -> Tensor:
        """Drops the neighbours' tokens again, from (batch, channels, length)."""
        length = convolved.shape[2] - len(self._directions) * self._reach
        return convolved.narrow(2, self._reach, length)

    def _mark_edge(self, tokens: Tensor) -> Tensor:
        """A share may be shorter than an edge, so one more channel is 1 where there is a token."""
        marked = F.pad(tokens, (0, 1), value=1)
        return F.pad(marked, (0, 0, self._reach - tokens.shape[1], 0))

    def _join_edges(self, edges: Tensor) -> Tensor:
        """The last tokens that are there, among the edges of several processes."""
        marked = F.pad(edges.transpose(0, 1).flatten(1, 2), (0, 0, self._reach, 0))
        last = marked[..., -1:].argsort(dim=1, stable=True)[:, -self._reach :]
        return marked[..., :-1].take_along_dim(last, 1)

    # The scan.

    @_uncompiled
    def find_initial_states(
        self, finals: Sequence[Tensor], steps: Tensor, rates: Tensor, outermost: Tensor | None = None
    ) -> list[Tensor]:
        """For each direction, the state that enters this share.

        `finals` are what it ends in if none enters. `steps` is dt as the scan takes it, `rates` is A, and
        `outermost` enters the whole row at both ends.
        """
        messages, cuts = [], []
        for way, final in zip(self._directions, finals):
            boundaries = self._find_boundaries(way, steps)
            is_broken = boundaries.any(1, keepdim=True)
            elapsed = steps.sum(1).masked_fill(is_broken, 0)
            decay = (elapsed * rates).exp().masked_fill(is_broken, 0)
            messages.append(torch.cat([final.flatten(2), decay[..., None]], 2))
            cuts.append(boundaries[:, :1].any(1))
        states = []
        for earlier, is_cut in zip(self._exchange(messages), cuts):
            state = _carry_through(earlier, outermost).view_as(finals[FORWARD])
            states.append(state.masked_fill(is_cut[:, None, None, None], 0))
        return states

    def _find_boundaries(self, way: int, steps: Tensor) -> Tensor:
        """For each row, and each token in the order of that direction, whether a sequence begins there."""
        batch, length, _ = steps.shape
        if self.wide_seq_idx is None:
            return steps.new_zeros((batch, 0), dtype=torch.bool)
        indices = self.wide_seq_idx if way == FORWARD else self.wide_seq_idx.flip(1)
        return indices.narrow(1, self._reach - 1, length + 1).diff() != 0


def _carry_through(messages: Tensor, outermost: Tensor | None) -> Tensor:
    """Each message is (batch, heads, ...): a final state, flattened, and then the decay."""
    finals, decays = messages[..., :-1], messages[..., -1:]
    state = finals[:0].sum(0)
    if outermost is not None:
        state = state + outermost.flatten(2)
    for final, decay in zip(finals, decays):
        # Not even NaN may outlive its sequence.
        state = final + decay * torch.where(decay > 0, state, 0)
    return state

"""Projections for tensor parallelism, where each process of a group holds some of a layer's heads.

Under sequence parallelism each also holds some rows of the layer's input and output; otherwise all have all.
"""

from __future__ import annotations

from typing import Any, Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..ops._modes import is_compiling

Collective = Callable[[Tensor, Any], Tensor]


def _keep(rows: Tensor, group: Any) -> Tensor:
    return rows.view_as(rows)


def _add_up(rows: Tensor, group: Any) -> Tensor:
    total = rows.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=group)
    return total


def _gather(rows: Tensor, group: Any) -> Tensor:
    whole = rows.new_empty((len(rows) * group.size(), *rows.shape[1:]))
    dist.all_gather_into_tensor(whole, rows.contiguous(), group=group)
    return whole


def _add_and_scatter(rows: Tensor, group: Any) -> Tensor:
    share = rows.new_empty((len(rows) // group.size(), *rows.shape[1:]))
    dist.reduce_scatter_tensor(share, rows.contiguous(), group=group)
    return share


class _Exchange(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, rows: Tensor, group: Any, collective: Collective, adjoint: Collective) -> Tensor:
        ctx.group, ctx.adjoint = group, adjoint
        exchanged = collective(rows, group)
        # Dynamo loses the gradient of an output that was filled in place. The compiler removes this copy.
        return exchanged.clone() if is_compiling() else exchanged

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.adjoint(gradient, ctx.group), None, None, None


def gather_from_all(part: Tensor, group: Any) -> Tensor:
    """Every process's part, along a new first axis."""
    return _Exchange.apply(part[None], group, _gather, _add_and_scatter)


class _ParallelLinear(nn.Linear):  # type: ignore[misc]
    def __init__(
        self, inputs: int, outputs: int, bias: bool, group: Any, by_sequence: bool, **factory: Any
    ) -> None:
        super().__init__(inputs, outputs, bias, **factory)
        self.group = group
        self.spread, self.combine = (_gather, _add_and_scatter) if by_sequence else (_keep, _add_up)


class SpreadingLinear(_ParallelLinear):
    """Computes this process's channels from every process's rows."""

    def forward(self, rows: Tensor) -> Tensor:
        return super().forward(_Exchange.apply(rows, self.group, self.spread, self.combine))


class CombiningLinear(_ParallelLinear):
    """Adds up what each process makes of its channels."""

    def forward(self, rows: Tensor) -> Tensor:
        return _Exchange.apply(super().forward(rows), self.group, self.combine, self.spread)

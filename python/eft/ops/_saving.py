"""Whether a scan saves the state that enters each chunk, which spares its backward pass a walk."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ._glue import sizes
from ._modes import is_compiling

_SMALLEST_X = 1 << 24  # Elements. A smaller scan is bound by its launches.
_SAVED_SHARE = 1 / 48  # Of a GPU's memory, at most.


def _pad(size: int, widest: int) -> int:
    tile = 16
    while tile < min(size, widest):
        tile *= 2
    return (size + tile - 1) // tile * tile


def _shape_of_saved(x: Tensor, B: Tensor, is_bidirectional: bool) -> tuple[int, int, int]:
    """As eft.h gives it for eft_chunk_scan_saving."""
    batch, length, heads, head_size = sizes("x", x, "batch length heads head_size")
    state_size = sizes("B", B, "batch length groups state_size")[3]
    elements = heads * _pad(head_size, 64) * _pad(state_size, 256)
    return batch, (length + 63) // 64, 2 * elements if is_bidirectional else elements


def new_saved(x: Tensor, B: Tensor, is_bidirectional: bool) -> Tensor:
    return x.new_empty(_shape_of_saved(x, B, is_bidirectional), dtype=torch.bfloat16)


def forward_scan(run: Any, saved: Tensor | None) -> Any:
    if saved is None:
        return run.chunk_scan
    return functools.partial(run.chunk_scan_saving, saved_states=saved)


def backward_scan(run: Any, saved: Tensor | None) -> Any:
    if saved is None:
        return run.chunk_scan_backward
    return functools.partial(run.chunk_scan_saving_backward, saved_states=saved)


@functools.cache
def _room_for_saved(device: int) -> int:
    """In elements. Only on Hopper is the gain known."""
    properties = torch.cuda.get_device_properties(device)
    return int(properties.total_memory * _SAVED_SHARE) // 2 if properties.major == 9 else 0


def is_worth_saving(x: Tensor, B: Tensor, C: Tensor, is_bidirectional: bool) -> bool:
    """A graph that is traced or compiled may be run at any size, so it never saves."""
    if type(x) is not Tensor or is_compiling() or torch.jit.is_tracing():
        return False
    if x.numel() < _SMALLEST_X or not x.is_cuda:
        return False
    if any(getattr(tensor, "dtype", None) != torch.bfloat16 for tensor in (x, B, C)):
        return False
    return math.prod(_shape_of_saved(x, B, is_bidirectional)) <= _room_for_saved(x.get_device())

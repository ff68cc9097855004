"""Descriptors whose accesses stay within a slice of rows that the kernel chooses.

A descriptor checks a coordinate only against a fixed extent. So the ragged axis gets a huge one, and a row is
counted back from its end, where the slice's end then lies. Two more axes in front move the address there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .. import language as tl
from ..runtime.jit import jit
from .tensor_descriptor import TensorDescriptor

_ROWS = tl.constexpr(1 << 30)
_ENDLESS = (1 << 31) - 1


def create_ragged_descriptor(T: Any, block_shape: Sequence[int], ragged_dim: int = 0) -> TensorDescriptor:
    plain = TensorDescriptor.from_tensor(T, block_shape)
    shape = list(plain.shape)
    if not -len(shape) <= ragged_dim < len(shape) or ragged_dim % len(shape) == len(shape) - 1:
        raise ValueError(f"the ragged axis must come before the last of {shape}, but it is {ragged_dim}")
    if shape[ragged_dim] > _ROWS.value:
        raise ValueError(f"a ragged axis has at most 2^30 rows, but this one has {shape[ragged_dim]}")
    shape[ragged_dim] = _ROWS.value
    stride = plain.strides[ragged_dim]
    return replace(
        plain,
        shape=[_ENDLESS, _ENDLESS, *shape],
        strides=[-stride, stride, *plain.strides],
        block_shape=[1, 1, *block_shape],
    )


@jit
def to_ragged_indices(slice_off, slice_size, row):
    """The coordinates on the two added axes, and on the ragged one."""
    return _ROWS, slice_off + slice_size, _ROWS - slice_size + row


@jit
def _locate(slice_off, slice_size, coords, ragged_dim: tl.constexpr):
    back, forward, row = to_ragged_indices(slice_off, slice_size, coords[ragged_dim])
    return back, forward, *coords[:ragged_dim], row, *coords[ragged_dim + 1 :]


@jit
def load_ragged(TMA, slice_off, slice_size, coords, ragged_dim: tl.constexpr = 0):
    block = TMA.load(_locate(slice_off, slice_size, coords, ragged_dim))
    return block.reshape(block.shape[2:])


@jit
def store_ragged(TMA, slice_off, slice_size, coords, data, ragged_dim: tl.constexpr = 0):
    TMA.store(_locate(slice_off, slice_size, coords, ragged_dim), data.reshape(TMA.block_shape))


@jit
def atomic_add_ragged(TMA, slice_off, slice_size, coords, data, ragged_dim: tl.constexpr = 0):
    TMA.atomic_add(_locate(slice_off, slice_size, coords, ragged_dim), data.reshape(TMA.block_shape))

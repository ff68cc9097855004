"""The CUDA extension of causal-conv1d, as its releases up to 1.5.0 had it.

Each release put more optional arguments in the middle, and models copied the call from whichever they had.
"""

from __future__ import annotations

from typing import Any

from causal_conv1d.cpp_functions import (
    causal_conv1d_bwd_function,
    causal_conv1d_fwd_function,
    causal_conv1d_update_function,
)
from torch import Tensor

causal_conv1d_update = causal_conv1d_update_function


def causal_conv1d_fwd(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    """`rest` is ([seq_idx, [initial_states, final_states_out]], silu)."""
    *tensors, silu = rest
    return causal_conv1d_fwd_function(x, weight, bias, *tensors, *[None] * (3 - len(tensors)), silu)


def causal_conv1d_bwd(x: Tensor, weight: Tensor, bias: Tensor | None, dout: Tensor, *rest: Any) -> Any:
    """`rest` is that of `causal_conv1d_bwd_function`, or before there were states ([seq_idx], dx, silu)."""
    if len(rest) > 3:
        return causal_conv1d_bwd_function(x, weight, bias, dout, *rest)
    seq_idx, dx, silu = (None, *rest)[-3:]
    return causal_conv1d_bwd_function(x, weight, bias, dout, seq_idx, None, None, dx, False, silu)[:3]

"""The CUDA extension behind mamba_ssm's Mamba1, for a real A."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

from eft import ops
from eft.ops._selective import _selective_scan_backward, with_groups


def fwd(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    delta_bias: Tensor | None, delta_softplus: bool,
) -> list[Tensor]:  # fmt: skip
    """The output before its gate, the states and, with z, the gated output."""
    out, last_state = ops.selective_scan_fn(u, delta, A, B, C, D, None, delta_bias, delta_softplus, True)
    # Callers find the last state at [:, :, -1, 1::2], and only pass the rest on to `bwd`.
    states = last_state.repeat_interleave(2, -1).unsqueeze(2)
    return [out, states] if z is None else [out, states, _gate(out, z)]


def bwd(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    delta_bias: Tensor | None, dout: Tensor, states: Tensor | None, out: Tensor | None, dz: Tensor | None,
    delta_softplus: bool, recompute_out_z: bool,
) -> list[Tensor | None]:  # fmt: skip
    """The gradients of u, delta, A, B, C, D and delta_bias; with z, its own and perhaps the gated output."""
    du, ddelta, dA, dB, dC, dD, found_dz, ddelta_bias = _selective_scan_backward(
        dout, None, u, delta, A, with_groups(B, u), with_groups(C, u), D, z, delta_bias, delta_softplus
    )
    results = [du, ddelta, dA, _without_groups(dB, B), _without_groups(dC, C), dD, ddelta_bias]
    if z is not None:
        results.append(found_dz if dz is None else dz.copy_(found_dz))
        if recompute_out_z:
            results.append(_gate(out, z))
    return results


def _gate(out: Tensor, z: Tensor) -> Tensor:
    return (out * F.silu(z.float())).to(out.dtype)


def _without_groups(gradient: Tensor, given: Tensor) -> Tensor:
    return gradient.sum((0, 3)) if given.dim() == 2 else gradient.view_as(given)

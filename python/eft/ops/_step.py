"""A whole Mamba2 layer for one token, which `eft.accelerate()` gives to other libraries' layers."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ._glue import like, operator


@operator(mutates=["conv_state", "state"])
def mixer_step(
    run: Any, u: Tensor, conv_state: Tensor, state: Tensor, in_weight: Tensor, in_bias: Tensor | None,
    conv_weight: Tensor, conv_bias: Tensor | None, dt_bias: Tensor, A_log: Tensor, D: Tensor,
    norm_weight: Tensor | None, out_weight: Tensor, out_bias: Tensor | None, groups: int, eps: float,
    norm_before_gate: bool,
) -> tuple[Tensor]:  # fmt: skip
    """As in those libraries' own steps, dt has no limit."""
    y = like(u)
    projections = {
        "in_proj.weight": in_weight,
        "in_proj.bias": in_bias,
        "out_proj.weight": out_weight,
        "out_proj.bias": out_bias,
    }
    run.mixer_step(
        **projections, conv_weight=conv_weight, conv_bias=conv_bias, dt_bias=dt_bias, A_log=A_log, D=D,
        norm_weight=norm_weight, groups=groups, eps=eps, norm_before_gate=norm_before_gate,
        u=u, conv_state=conv_state, state=state, y=y,
    )  # fmt: skip
    return (y,)

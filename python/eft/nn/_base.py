"""What the two layers have in common: their parameters, and the steps that both take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from ..ops._mixer import mix
from ._context import Share
from ._submodules import check_reach, has_plain_convolution, is_plain


def divide(what: str, whole: int, divisor: str, parts: int) -> int:
    if parts < 1 or whole % parts:
        raise ValueError(f"{what} is {whole}, which {divisor}, {parts}, does not divide")
    return whole // parts


def undecayed(*shape: int, **factory: Any) -> nn.Parameter:
    """With the mark by which Mamba's training scripts leave a parameter out of weight decay."""
    parameter = nn.Parameter(torch.empty(shape, **factory))
    parameter._no_weight_decay = True
    return parameter


def check_shape(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    if tensor.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {tuple(shape)}, but has shape {tuple(tensor.shape)}")


def unpack_states(states: Any, names: str) -> Any:
    if isinstance(states, Tensor) or len(states) != 2:
        raise ValueError(f"initial_states must be a pair, ({names})")
    return states


class GatedNorm(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, group_size: int, norm_before_gate: bool, **factory: Any) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels, **factory))
        self.eps, self.group_size, self.norm_before_gate = 1e-5, group_size, norm_before_gate

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        return ops.rmsnorm_fn(x, self.weight, None, z, self.eps, self.group_size, self.norm_before_gate)


class Layer(nn.Module):  # type: ignore[misc]
    context_group: Any = None  # For layers that were pickled whole without one.

    def _padding(self) -> int:
        """The zeros at each end of the convolution's input."""
        raise NotImplementedError

    def _add_scan(self, conv_bias: bool, skips: int, factory: dict[str, Any]) -> None:
        divide("the number of heads", self.nheads, "ngroups", self.ngroups)
        channels = self.nheads * self.headdim + 2 * self.ngroups * self.d_state
        self.conv1d = nn.Conv1d(
            channels,
            channels,
            self.d_conv,
            padding=self._padding(),
            groups=channels,
            bias=conv_bias,
            **factory,
        )
        self.act = nn.SiLU()
        self.dt_bias, self.A_log = undecayed(self.nheads, **factory), undecayed(self.nheads, **factory)
        self.D = undecayed(skips, device=factory["device"])

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def reset_parameters(self) -> None:
        """Those that belong to no submodule, and the convolution's if `conv_init` was given."""
        if self.conv_init is not None:
            self.conv1d.weight.uniform_(-self.conv_init, self.conv_init)
        least, most, floor = self._dt_init
        shares = torch.rand(self.nheads, device=self.dt_bias.device)
        dt = (shares * math.log(most / least) + math.log(least)).exp().clamp(min=floor)
        self.dt_bias.copy_(dt + torch.log(-torch.expm1(-dt)))  # The inverse of softplus.
        self.A_log.copy_(torch.empty_like(dt).uniform_(*self._A_init_range).log())
        self.D.fill_(1)

    def _rates(self) -> Tensor:
        return -self.A_log.float().exp()

    def _steps(self, dt: Tensor) -> Tensor:
        """dt as the scan would make it, for a caller that needs it too."""
        return nn.functional.softplus(dt.float() + self.dt_bias.float()).clamp(*self.dt_limit)

    def _open_share(self, zxbcdt: Tensor, seq_idx: Tensor | None, is_bidirectional: bool) -> Share:
        check_reach(self)
        if seq_idx is not None:
            check_shape("seq_idx", seq_idx, zxbcdt.shape[:2])
        return Share(self.context_group, self._padding(), is_bidirectional, seq_idx)

    def _project(self, u: Tensor, axes: str) -> Tensor:
        if u.dim() != axes.count(",") + 1 or not (torch.jit.is_tracing() or u.shape[-1] == self.d_model):
            raise ValueError(
                f"u must have shape ({axes}) with d_model = {self.d_model}, but has shape {tuple(u.shape)}"
            )
        return self.in_proj(u)

    def _is_fusable(self) -> bool:
        """Whether one operator may stand for the convolution, the scan and the norm."""
        norm = getattr(self, "norm", None)
        return has_plain_convolution(self, self._padding()) and (norm is None or is_plain(norm, GatedNorm))

    def _split_heads(self, xBC: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From the convolution's output to the scan's x, B and C."""
        shared, groups = self.ngroups * self.d_state, (self.ngroups, self.d_state)
        x, B, C = xBC.mT.split([self.nheads * self.headdim, shared, shared], -1)
        return x.unflatten(2, (self.nheads, self.headdim)), B.unflatten(2, groups), C.unflatten(2, groups)

    def _mix(self, zxbcdt: Tensor, D: Tensor, is_flat: bool, **options: Any) -> Tensor:
        norm, out = getattr(self, "norm", None), self.out_proj
        is_fused = is_plain(out, nn.Linear)
        y, _ = mix(
            zxbcdt, self.conv1d.weight.squeeze(1), self.conv1d.bias, self.dt_bias, self._rates(), D,
            head_size=self.headdim, groups=self.ngroups, dt_limit=self.dt_limit,
            norm_weight=None if norm is None else norm.weight, eps=0.0 if norm is None else norm.eps,
            group_size=0 if norm is None else norm.group_size,
            norm_before_gate=norm is not None and norm.norm_before_gate,
            out_weight=out.weight if is_fused else None, out_bias=out.bias if is_fused else None, **options,
        )  # fmt: skip
        y = y.flatten(0, 1) if is_flat else y
        return y if is_fused else out(y)

"""The two layers. Each projects its input to z, x, B, C and dt; convolves x, B and C; scans; gates by z; and
projects back."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from ..ops._conv import latest_inputs, sequence_indices, update_without_history, without_history
from ..ops._mixer import beside_mlp, mix
from ._parallel import CombiningLinear, SpreadingLinear
from ._submodules import call_convolution, has_plain_convolution, is_plain


def _divide(what: str, whole: int, divisor: str, parts: int) -> int:
    if parts < 1 or whole % parts:
        raise ValueError(f"{what} is {whole}, which {divisor}, {parts}, does not divide")
    return whole // parts


def _undecayed(*shape: int, **factory: Any) -> nn.Parameter:
    """With the mark by which Mamba's training scripts leave a parameter out of weight decay."""
    parameter = nn.Parameter(torch.empty(shape, **factory))
    parameter._no_weight_decay = True
    return parameter


class GatedNorm(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, group_size: int, norm_before_gate: bool, **factory: Any) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels, **factory))
        self.eps, self.group_size, self.norm_before_gate = 1e-5, group_size, norm_before_gate

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        return ops.rmsnorm_fn(x, self.weight, None, z, self.eps, self.group_size, self.norm_before_gate)


class _Layer(nn.Module):  # type: ignore[misc]
    def _padding(self) -> int:
        """The zeros at each end of the convolution's input."""
        raise NotImplementedError

    def _add_scan(self, conv_bias: bool, skips: int, factory: dict[str, Any]) -> None:
        _divide("the number of heads", self.nheads, "ngroups", self.ngroups)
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
        self.dt_bias, self.A_log = _undecayed(self.nheads, **factory), _undecayed(self.nheads, **factory)
        self.D = _undecayed(skips, device=factory["device"])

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


class Mamba2(_Layer):
    """mamba_ssm's Mamba2, with its arguments and its state dict."""

    def __init__(
        self,
        d_model: int,
        d_state: int = 128,
        d_conv: int = 4,
        conv_init: float | None = None,
        expand: float = 2,
        headdim: int = 64,
        d_ssm: int | None = None,
        ngroups: int = 1,
        A_init_range: tuple[float, float] = (1, 16),
        D_has_hdim: bool = False,
        rmsnorm: bool = True,
        norm_before_gate: bool = False,
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init_floor: float = 1e-4,
        dt_limit: tuple[float, float] = (0.0, math.inf),
        bias: bool = False,
        conv_bias: bool = True,
        chunk_size: int = 256,
        use_mem_eff_path: bool = True,
        layer_idx: int | None = None,
        process_group: Any = None,
        sequence_parallel: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not 0 < A_init_range[0] <= A_init_range[1]:
            raise ValueError(f"A_init_range must be positive and in order, but is {A_init_range}")
        factory = {"device": device, "dtype": dtype}
        processes = "the size of process_group", 1 if process_group is None else process_group.size()
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner = _divide("expand * d_model", int(expand * d_model), *processes)
        self.d_ssm = self.d_inner if d_ssm is None else _divide("d_ssm", d_ssm, *processes)
        if self.d_ssm > self.d_inner:
            raise ValueError(f"d_ssm is {d_ssm}, which is more than expand * d_model")
        self.ngroups = _divide("ngroups", ngroups, *processes)
        self.headdim, self.nheads = headdim, _divide("the scan's width", self.d_ssm, "headdim", headdim)
        self.D_has_hdim, self.rmsnorm, self.norm_before_gate = D_has_hdim, rmsnorm, norm_before_gate
        self.conv_init, self.dt_limit, self.chunk_size = conv_init, dt_limit, chunk_size
        self.use_mem_eff_path, self.layer_idx = use_mem_eff_path, layer_idx
        self.process_group, self.sequence_parallel = process_group, sequence_parallel
        self._dt_init, self._A_init_range = (dt_min, dt_max, dt_init_floor), A_init_range

        width = 2 * self.d_inner + 2 * self.ngroups * d_state + self.nheads
        if process_group is None:
            self.in_proj = nn.Linear(d_model, width, bias, **factory)
        else:
            self.in_proj = SpreadingLinear(d_model, width, bias, process_group, sequence_parallel, **factory)
        self._add_scan(conv_bias, self.d_ssm if D_has_hdim else self.nheads, factory)
        self.reset_parameters()
        if rmsnorm:
            self.norm = GatedNorm(self.d_ssm, self.d_ssm // self.ngroups, norm_before_gate, **factory)
        if process_group is None:
            self.out_proj = nn.Linear(self.d_inner, d_model, bias, **factory)
        else:
            bias = bias and process_group.rank() == 0
            self.out_proj = CombiningLinear(
                self.d_inner, d_model, bias, process_group, sequence_parallel, **factory
            )

    def forward(
        self,
        u: Tensor,
        seqlen: int | None = None,
        seq_idx: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        inference_params: Any = None,
    ) -> Tensor:
        """u and the result are (batch, length, d_model), or with `seqlen` (batch * seqlen, d_model).

        `inference_params` has a `seqlen_offset`, and a `key_value_memory_dict` that takes the states.
        """
        if seqlen is None:
            zxbcdt = self._project(u, "batch, length, d_model")
        else:
            zxbcdt = self._project(u, "batch * seqlen, d_model").unflatten(0, (-1, seqlen))

        if inference_params is not None:
            rows = zxbcdt.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
            states = self._find_states(inference_params.key_value_memory_dict, rows, zxbcdt.device)
            y = self._advance(zxbcdt, states, inference_params.seqlen_offset > 0, seq_idx, cu_seqlens)
        elif cu_seqlens is not None or not (self.use_mem_eff_path and self._is_fusable()):
            y = self._advance(zxbcdt, None, False, seq_idx, cu_seqlens)
        else:
            mlp_size = self.d_inner - self.d_ssm
            return self._mix(zxbcdt, self._skips(), seqlen is not None, mlp_size=mlp_size, seq_idx=seq_idx)
        return self.out_proj(y if seqlen is None else y.flatten(0, 1))

    def step(
        self, hidden_states: Tensor, conv_state: Tensor, ssm_state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Takes any number of tokens, and updates the states in place. Returns the output and both."""
        zxbcdt = self._project(hidden_states, "batch, length, d_model")
        return self.out_proj(self._advance(zxbcdt, (conv_state, ssm_state), True)), conv_state, ssm_state

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int | None = None, dtype: torch.dtype | None = None, **_: Any
    ) -> tuple[Tensor, Tensor]:
        """The states before any token, for `step`. Their size does not depend on the length.

        The scan's is fp32 by default: in 16 bits, a slow head's decay would round away at every step.
        """
        return self._zero_states(batch_size, self.dt_bias.device, dtype)

    def _zero_states(self, rows: int, device: Any, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
        channels = self.d_ssm + 2 * self.ngroups * self.d_state
        conv_dtype = dtype or next(self.conv1d.parameters(), self.dt_bias).dtype
        conv_state = torch.zeros((rows, self.d_conv, channels), dtype=conv_dtype, device=device)
        shape = (rows, self.nheads, self.headdim, self.d_state)
        return conv_state.mT, torch.zeros(shape, dtype=dtype or torch.float32, device=device)

    def _find_states(self, states: dict[int, Any], rows: int, device: Any) -> Any:
        if self.layer_idx is None:
            raise ValueError("inference_params needs the layer to have been made with a layer_idx")
        if self.layer_idx not in states:
            states[self.layer_idx] = self._zero_states(rows, device)
        return states[self.layer_idx]

    def _padding(self) -> int:
        return self.d_conv - 1

    def _skips(self) -> Tensor:
        return self.D.view(self.nheads, self.headdim) if self.D_has_hdim else self.D

    def _advance(
        self, zxbcdt: Tensor, states: Any, is_continued: bool, seq_idx: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        """The layer an operator at a time, up to its output projection. Updates any `states`."""
        if is_continued and cu_seqlens is not None:
            raise ValueError("cu_seqlens begins new sequences, so inference_params.seqlen_offset must be 0")
        conv_state, ssm_state = states or (None, None)
        mlp_size, shared = self.d_inner - self.d_ssm, self.ngroups * self.d_state
        mlp, z, xBC, dt = zxbcdt.split([2 * mlp_size, self.d_ssm, self.d_ssm + 2 * shared, self.nheads], -1)
        is_decoding = is_continued and zxbcdt.shape[1] == 1 and seq_idx is None
        if is_decoding and has_plain_convolution(self, self._padding()):
            weight = self.conv1d.weight.squeeze(1)
            xBC = update_without_history(xBC.mT, conv_state, weight, self.conv1d.bias, "silu")
        else:
            xBC = self._convolve(xBC.mT, conv_state, is_continued, seq_idx, cu_seqlens)

        x, B, C = self._split_heads(xBC)
        gate = None if self.rmsnorm else z.unflatten(2, (self.nheads, self.headdim))
        rule = dict(D=self._skips(), dt_bias=self.dt_bias, dt_softplus=True, dt_limit=self.dt_limit)
        if is_decoding:
            y = ops.selective_state_update(
                without_history(ssm_state), x[:, 0], dt[:, 0], self._rates(), B[:, 0], C[:, 0],
                z=None if gate is None else gate[:, 0], **rule,
            )[:, None]  # fmt: skip
        else:
            # The backward pass needs the initial states as they were.
            initial_states = states[1].clone() if is_continued else None
            y = ops.mamba_chunk_scan_combined(
                x, dt, self._rates(), B, C, z=gate, initial_states=initial_states, seq_idx=seq_idx,
                cu_seqlens=cu_seqlens, return_final_states=bool(states) and cu_seqlens is None,
                return_varlen_states=bool(states) and cu_seqlens is not None, state_dtype=torch.float32,
                **rule,
            )  # fmt: skip
            if states:
                y, final_states = y
                _store("ssm_state", ssm_state, final_states)
        y = self.norm(y.flatten(2), z) if self.rmsnorm else y.flatten(2)
        return beside_mlp(mlp, y) if mlp_size else y

    def _convolve(
        self, xBC: Tensor, state: Tensor | None, is_continued: bool, seq_idx: Tensor | None,
        cu_seqlens: Tensor | None,
    ) -> Tensor:  # fmt: skip
        if cu_seqlens is not None:
            seq_idx = sequence_indices(cu_seqlens, xBC.shape[2], seq_idx).expand(xBC.shape[0], -1)
        earlier = state.clone() if state is not None and is_continued else None
        initial_states = None if earlier is None else earlier[..., earlier.shape[2] + 1 - self.d_conv :]
        if has_plain_convolution(self, self._padding()):
            weight = self.conv1d.weight.squeeze(1)
            y = ops.causal_conv1d_fn(
                xBC, weight, self.conv1d.bias, seq_idx, initial_states, activation="silu"
            )
        else:
            y = call_convolution(self, xBC, seq_idx, initial_states)
        if state is not None and cu_seqlens is not None:
            _store("conv_state", state, ops.causal_conv1d_varlen_states(xBC[0].T, cu_seqlens, state.shape[2]))
        elif state is not None:
            _store("conv_state", state, latest_inputs(xBC, state.shape[2], earlier, seq_idx))
        return y


def _store(name: str, state: Tensor, values: Tensor) -> None:
    """A state carries no history, which would grow with every token."""
    if state.shape != values.shape:
        raise ValueError(f"{name} must have shape {tuple(values.shape)}, but has shape {tuple(state.shape)}")
    state.copy_(values.detach())


class BiMamba2(_Layer):
    """Bi-Mamba2's layer, with its arguments and state dict: a centred convolution, and a scan each way."""

    def __init__(
        self,
        d_model: int,
        d_state: int = 64,
        d_conv: int = 7,
        conv_init: float | None = None,
        expand: float = 2,
        headdim: int = 64,
        ngroups: int = 1,
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init_floor: float = 1e-4,
        dt_limit: tuple[float, float] = (0.0, math.inf),
        learnable_init_states: bool = False,
        activation: str = "swish",
        bias: bool = False,
        conv_bias: bool = True,
        chunk_size: int = 256,
        use_mem_eff_path: bool = False,
        layer_idx: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if d_conv % 2 == 0:
            raise ValueError(f"d_conv must be odd, so that the convolution is centred, but is {d_conv}")
        if activation not in ("silu", "swish"):
            raise ValueError(f"activation must be 'silu' or 'swish', not {activation!r}")
        factory = {"device": device, "dtype": dtype}
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner, self.headdim, self.ngroups = int(expand * d_model), headdim, ngroups
        self.nheads = _divide("expand * d_model", self.d_inner, "headdim", headdim)
        self.conv_init, self.dt_limit, self.chunk_size = conv_init, dt_limit, chunk_size
        self.learnable_init_states, self.activation = learnable_init_states, activation
        self.use_mem_eff_path, self.layer_idx = use_mem_eff_path, layer_idx
        self._dt_init, self._A_init_range = (dt_min, dt_max, dt_init_floor), (1, 1)

        width = 2 * self.d_inner + 2 * ngroups * d_state + self.nheads
        self.in_proj = nn.Linear(d_model, width, bias, **factory)
        if learnable_init_states:
            self.init_states = _undecayed(self.nheads, headdim, d_state, **factory)
        self._add_scan(conv_bias, self.nheads, factory)
        self.reset_parameters()
        # The original stores this and never uses it. As a parameter, it would get no gradient and stop DDP.
        self.fc_D = nn.Module()
        self.fc_D.register_buffer("weight", torch.zeros(self.nheads, self.d_inner, **factory))
        self.norm = GatedNorm(self.d_inner, self.d_inner, True, **factory)
        self.out_proj = nn.Linear(self.d_inner, d_model, bias, **factory)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.learnable_init_states:
            nn.init.zeros_(self.init_states)

    def forward(self, u: Tensor, seq_idx: Tensor | None = None) -> Tensor:
        """u and the result are (batch, length, d_model). Nothing crosses a change in seq_idx."""
        zxbcdt, initial = self._project(u, "batch, length, d_model"), None
        if self.learnable_init_states:
            if seq_idx is not None:
                raise ValueError("learnable_init_states would reach only the outermost of packed sequences")
            initial = self.init_states.expand(u.shape[0], -1, -1, -1)
        if not self._is_fusable():
            return self.out_proj(self._mix_by_parts(zxbcdt, seq_idx, initial))
        return self._mix(
            zxbcdt, self.D, False, mlp_size=0, seq_idx=seq_idx, initial_states=(initial, initial),
            is_bidirectional=True,
        )  # fmt: skip

    def _padding(self) -> int:
        return self.d_conv // 2

    def _mix_by_parts(self, zxbcdt: Tensor, seq_idx: Tensor | None, initial: Tensor | None) -> Tensor:
        """The layer an operator at a time, up to its output projection."""
        channels = self.d_inner + 2 * self.ngroups * self.d_state
        z, xBC, dt = zxbcdt.split([self.d_inner, channels, self.nheads], -1)
        if has_plain_convolution(self, self._padding()):
            xBC = ops.centered_conv1d_fn(
                xBC.mT, self.conv1d.weight.squeeze(1), self.conv1d.bias, seq_idx, "silu"
            )
        else:
            xBC = call_convolution(self, xBC.mT, seq_idx)
        x, B, C = self._split_heads(xBC)
        y = ops.bimamba_chunk_scan_combined(
            x, dt, self._rates(), B, C, D=self.D, dt_bias=self.dt_bias, dt_softplus=True,
            dt_limit=self.dt_limit, initial_states=(initial, initial), seq_idx=seq_idx,
        )  # fmt: skip
        return self.norm(y.flatten(2), z)

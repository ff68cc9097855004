"""The two layers. Each projects its input to z, x, B, C and dt; convolves x, B and C; scans; gates by z; and
projects back."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from ..ops._conv import latest_inputs, sequence_indices, update_without_history, without_history
from ..ops._mixer import beside_mlp
from ._base import GatedNorm, Layer, check_shape, divide, undecayed, unpack_states
from ._parallel import CombiningLinear, SpreadingLinear
from ._submodules import call_convolution, has_plain_convolution

# A model has many layers, whose saved states would add up.
_scan = functools.partial(ops.mamba_chunk_scan_combined, save_states=False)
_scan_both_ways = functools.partial(ops.bimamba_chunk_scan_combined, save_states=False)


class Mamba2(Layer):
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
        context_group: Any = None,
    ) -> None:
        super().__init__()
        self.context_group = context_group
        if not 0 < A_init_range[0] <= A_init_range[1]:
            raise ValueError(f"A_init_range must be positive and in order, but is {A_init_range}")
        factory = {"device": device, "dtype": dtype}
        processes = "the size of process_group", 1 if process_group is None else process_group.size()
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner = divide("expand * d_model", int(expand * d_model), *processes)
        self.d_ssm = self.d_inner if d_ssm is None else divide("d_ssm", d_ssm, *processes)
        if self.d_ssm > self.d_inner:
            raise ValueError(f"d_ssm is {d_ssm}, which is more than expand * d_model")
        self.ngroups = divide("ngroups", ngroups, *processes)
        self.headdim, self.nheads = headdim, divide("the scan's width", self.d_ssm, "headdim", headdim)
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
        *,
        initial_states: Sequence[Tensor] | None = None,
        return_final_states: bool = False,
    ) -> Any:
        """u and the result are (batch, length, d_model), or with `seqlen` (batch * seqlen, d_model).

        `inference_params` has a `seqlen_offset`, and a `key_value_memory_dict` that takes the states.
        The initial and final states are pairs like those of `allocate_inference_cache`, but have gradients.
        """
        has_states = initial_states is not None or return_final_states
        is_serving = inference_params is not None or cu_seqlens is not None
        if has_states and is_serving:
            raise ValueError(
                "initial_states and return_final_states go with neither inference_params nor cu_seqlens"
            )
        if seqlen is None:
            zxbcdt = self._project(u, "batch, length, d_model")
        else:
            zxbcdt = self._project(u, "batch * seqlen, d_model").unflatten(0, (-1, seqlen))

        if self.context_group is not None:
            if has_states or is_serving:
                raise ValueError(
                    "a layer with a context_group takes no states, inference_params or cu_seqlens"
                )
            y = self._mix_share(zxbcdt, seq_idx)
        elif has_states:
            y, final_states = self._mix_segment(zxbcdt, seq_idx, initial_states)
        elif inference_params is not None:
            rows = zxbcdt.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
            states = self._find_states(inference_params.key_value_memory_dict, rows, zxbcdt.device)
            y = self._advance(zxbcdt, states, inference_params.seqlen_offset > 0, seq_idx, cu_seqlens)
        elif cu_seqlens is not None or not (self.use_mem_eff_path and self._is_fusable()):
            y = self._advance(zxbcdt, None, False, seq_idx, cu_seqlens)
        else:
            mlp_size = self.d_inner - self.d_ssm
            return self._mix(zxbcdt, self._skips(), seqlen is not None, mlp_size=mlp_size, seq_idx=seq_idx)
        y = self.out_proj(y if seqlen is None else y.flatten(0, 1))
        return (y, final_states) if return_final_states else y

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

    # The layer an operator at a time. Each of these three goes up to its output projection.

    def _mix_segment(
        self, zxbcdt: Tensor, seq_idx: Tensor | None, states: Sequence[Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        mlp, z, xBC, dt = self._split(zxbcdt)
        earlier = initial_states = None
        if states is not None:
            earlier, initial_states = unpack_states(states, "conv_state, ssm_state")
            check_shape("conv_state", earlier, (xBC.shape[0], xBC.shape[2], self.d_conv))
        x, B, C = self._split_heads(self._convolve(xBC.mT, earlier, seq_idx))
        y, final_states = _scan(
            x, dt, self._rates(), B, C, z=self._scan_gate(z), initial_states=initial_states, seq_idx=seq_idx,
            return_final_states=True, **self._rule(),
        )  # fmt: skip
        return self._finish(y, z, mlp), (latest_inputs(xBC.mT, self.d_conv, earlier, seq_idx), final_states)

    def _mix_share(self, zxbcdt: Tensor, seq_idx: Tensor | None) -> Tensor:
        mlp, z, xBC, dt = self._split(zxbcdt)
        share = self._open_share(zxbcdt, seq_idx, is_bidirectional=False)
        xBC = self._convolve(share.widen(xBC).mT, None, share.wide_seq_idx)
        x, B, C = self._split_heads(share.narrow(xBC))
        steps, rates = self._steps(dt), self._rates()
        scan = functools.partial(_scan, x, steps, rates, B, C, seq_idx=seq_idx)
        _, *finals = scan(return_final_states=True)
        (initial_states,) = share.find_initial_states(finals, steps, rates)
        return self._finish(
            scan(D=self._skips(), z=self._scan_gate(z), initial_states=initial_states), z, mlp
        )

    def _advance(
        self, zxbcdt: Tensor, states: Any, is_continued: bool, seq_idx: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        """Updates any `states` in place."""
        if is_continued and cu_seqlens is not None:
            raise ValueError("cu_seqlens begins new sequences, so inference_params.seqlen_offset must be 0")
        conv_state, ssm_state = states or (None, None)
        mlp, z, xBC, dt = self._split(zxbcdt)
        is_decoding = is_continued and zxbcdt.shape[1] == 1 and seq_idx is None
        if is_decoding and has_plain_convolution(self, self._padding()):
            weight = self.conv1d.weight.squeeze(1)
            xBC = update_without_history(xBC.mT, conv_state, weight, self.conv1d.bias, "silu")
        else:
            xBC = self._convolve_and_store(xBC.mT, conv_state, is_continued, seq_idx, cu_seqlens)

        x, B, C = self._split_heads(xBC)
        gate, rule = self._scan_gate(z), self._rule()
        if is_decoding:
            y = ops.selective_state_update(
                without_history(ssm_state), x[:, 0], dt[:, 0], self._rates(), B[:, 0], C[:, 0],
                z=None if gate is None else gate[:, 0], **rule,
            )[:, None]  # fmt: skip
        else:
            # The backward pass needs the initial states as they were.
            initial_states = states[1].clone() if is_continued else None
            y = _scan(
                x, dt, self._rates(), B, C, z=gate, initial_states=initial_states, seq_idx=seq_idx,
                cu_seqlens=cu_seqlens, return_final_states=bool(states) and cu_seqlens is None,
                return_varlen_states=bool(states) and cu_seqlens is not None, state_dtype=torch.float32,
                **rule,
            )  # fmt: skip
            if states:
                y, final_states = y
                _store("ssm_state", ssm_state, final_states)
        return self._finish(y, z, mlp)

    def _split(self, zxbcdt: Tensor) -> Sequence[Tensor]:
        """Into both halves of any gated MLP, z, xBC and dt."""
        mlp_size, shared = self.d_inner - self.d_ssm, self.ngroups * self.d_state
        parts: Sequence[Tensor] = zxbcdt.split(
            [2 * mlp_size, self.d_ssm, self.d_ssm + 2 * shared, self.nheads], -1
        )
        return parts

    def _rule(self) -> dict[str, Any]:
        return {"D": self._skips(), "dt_bias": self.dt_bias, "dt_softplus": True, "dt_limit": self.dt_limit}

    def _scan_gate(self, z: Tensor) -> Tensor | None:
        return None if self.rmsnorm else z.unflatten(2, (self.nheads, self.headdim))

    def _finish(self, y: Tensor, z: Tensor, mlp: Tensor) -> Tensor:
        y = self.norm(y.flatten(2), z) if self.rmsnorm else y.flatten(2)
        return beside_mlp(mlp, y) if self.d_inner > self.d_ssm else y

    def _convolve(self, xBC: Tensor, earlier: Tensor | None, seq_idx: Tensor | None) -> Tensor:
        initial_states = None if earlier is None else earlier[..., earlier.shape[2] + 1 - self.d_conv :]
        if not has_plain_convolution(self, self._padding()):
            return call_convolution(self, xBC, seq_idx, initial_states)
        weight = self.conv1d.weight.squeeze(1)
        return ops.causal_conv1d_fn(xBC, weight, self.conv1d.bias, seq_idx, initial_states, activation="silu")

    def _convolve_and_store(
        self, xBC: Tensor, state: Tensor | None, is_continued: bool, seq_idx: Tensor | None,
        cu_seqlens: Tensor | None,
    ) -> Tensor:  # fmt: skip
        if cu_seqlens is not None:
            seq_idx = sequence_indices(cu_seqlens, xBC.shape[2], seq_idx).expand(xBC.shape[0], -1)
        earlier = state.clone() if state is not None and is_continued else None
        y = self._convolve(xBC, earlier, seq_idx)
        if state is not None and cu_seqlens is not None:
            _store("conv_state", state, ops.causal_conv1d_varlen_states(xBC[0].T, cu_seqlens, state.shape[2]))
        elif state is not None:
            _store("conv_state", state, latest_inputs(xBC, state.shape[2], earlier, seq_idx))
        return y


def _store(name: str, state: Tensor, values: Tensor) -> None:
    """A state carries no history, which would grow with every token."""
    check_shape(name, state, values.shape)
    state.copy_(values.detach())


class BiMamba2(Layer):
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
        context_group: Any = None,
    ) -> None:
        super().__init__()
        self.context_group = context_group
        if d_conv % 2 == 0:
            raise ValueError(f"d_conv must be odd, so that the convolution is centred, but is {d_conv}")
        if activation not in ("silu", "swish"):
            raise ValueError(f"activation must be 'silu' or 'swish', not {activation!r}")
        factory = {"device": device, "dtype": dtype}
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner, self.headdim, self.ngroups = int(expand * d_model), headdim, ngroups
        self.nheads = divide("expand * d_model", self.d_inner, "headdim", headdim)
        self.conv_init, self.dt_limit, self.chunk_size = conv_init, dt_limit, chunk_size
        self.learnable_init_states, self.activation = learnable_init_states, activation
        self.use_mem_eff_path, self.layer_idx = use_mem_eff_path, layer_idx
        self._dt_init, self._A_init_range = (dt_min, dt_max, dt_init_floor), (1, 1)

        width = 2 * self.d_inner + 2 * ngroups * d_state + self.nheads
        self.in_proj = nn.Linear(d_model, width, bias, **factory)
        if learnable_init_states:
            self.init_states = undecayed(self.nheads, headdim, d_state, **factory)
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

    def forward(
        self,
        u: Tensor,
        seq_idx: Tensor | None = None,
        *,
        attention_mask: Tensor | None = None,
        initial_states: Sequence[Tensor | None] | None = None,
        return_final_states: bool = False,
    ) -> Any:
        """u and the result are (batch, length, d_model). Nothing crosses a change in seq_idx.

        `attention_mask`, (batch, length), is 0 at padding. The states are the scan's: (forward, reverse).
        """
        has_states = initial_states is not None or return_final_states
        if has_states and self.context_group is not None:
            raise ValueError("a layer with a context_group takes and returns no states")
        is_padding = None
        if attention_mask is not None:
            check_shape("attention_mask", attention_mask, u.shape[:2])
            is_padding = (attention_mask == 0)[..., None]
        zxbcdt = self._project(_cleared(u, is_padding), "batch, length, d_model")
        states = self._choose_states(initial_states, u.shape[0], seq_idx)

        is_usual = is_padding is None and self.context_group is None and not return_final_states
        if is_usual and self._is_fusable():
            return self._mix(
                zxbcdt,
                self.D,
                False,
                mlp_size=0,
                seq_idx=seq_idx,
                initial_states=states,
                is_bidirectional=True,
            )
        y, *final_states = self._mix_by_parts(zxbcdt, seq_idx, is_padding, states)
        y = _cleared(self.out_proj(y), is_padding)
        return (y, tuple(final_states)) if return_final_states else y

    def _padding(self) -> int:
        return self.d_conv // 2

    def _choose_states(self, given: Any, batch: int, seq_idx: Tensor | None) -> tuple[Tensor | None, ...]:
        """A direction that is given none starts from the learnt state, if there is one."""
        states = (None, None) if given is None else unpack_states(given, "forward, reverse")
        if not self.learnable_init_states:
            return tuple(states)
        if seq_idx is not None:
            raise ValueError("learnable_init_states would reach only the outermost of packed sequences")
        learnt = self.init_states.expand(batch, -1, -1, -1)
        return tuple(learnt if state is None else state for state in states)

    def _mix_by_parts(
        self,
        zxbcdt: Tensor,
        seq_idx: Tensor | None,
        is_padding: Tensor | None,
        states: Sequence[Tensor | None],
    ) -> Sequence[Tensor]:
        """The layer an operator at a time, up to its output projection. Also returns the final states."""
        channels = self.d_inner + 2 * self.ngroups * self.d_state
        z, xBC, dt = zxbcdt.split([self.d_inner, channels, self.nheads], -1)
        # A step of 0 leaves the states as they are.
        xBC, steps, rates = _cleared(xBC, is_padding), _cleared(self._steps(dt), is_padding), self._rates()
        if self.context_group is None:
            share, xBC = None, self._convolve(xBC.mT, seq_idx)
        else:
            share = self._open_share(zxbcdt, seq_idx, is_bidirectional=True)
            xBC = share.narrow(self._convolve(share.widen(xBC).mT, share.wide_seq_idx))

        x, B, C = self._split_heads(xBC)
        scan = functools.partial(
            _scan_both_ways, x, steps, rates, B, C, seq_idx=seq_idx, return_final_states=True
        )
        if share is not None:
            _, *finals = scan()
            states = share.find_initial_states(finals, steps, rates, outermost=states[0])
        y, *finals = scan(D=self.D, initial_states=states)
        return self.norm(y.flatten(2), z), *finals

    def _convolve(self, xBC: Tensor, seq_idx: Tensor | None) -> Tensor:
        if not has_plain_convolution(self, self._padding()):
            return call_convolution(self, xBC, seq_idx)
        return ops.centered_conv1d_fn(xBC, self.conv1d.weight.squeeze(1), self.conv1d.bias, seq_idx, "silu")


def _cleared(tokens: Tensor, is_padding: Tensor | None) -> Tensor:
    return tokens if is_padding is None else tokens.masked_fill(is_padding, 0)

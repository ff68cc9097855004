"""All of a Mamba2 or Bi-Mamba2 layer after its input projection, as one operator.

Between the passes it keeps its input, and the scan's output unless that is large. The rest is recomputed.
The gradients of z, xBC and dt are written straight into their places in that of the input.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._conv import is_silu
from ._glue import gradient, like, operator, sizes
from ._modes import allows_tf32, autocast, may_be_trained
from ._saving import backward_scan, forward_scan, is_worth_saving, new_saved

# From so many elements on, scanning again costs a GPU less than the memory is worth, and the host nothing.
_LARGE_SCAN = 1 << 24


def _rows(tokens: Tensor | None) -> Any:
    return None if tokens is None else tokens.flatten(0, 1)


class _Mixer:
    """The arguments of the convolution, the scan and the norm, which both passes need."""

    def __init__(
        self, zxbcdt: Tensor, conv_weight: Tensor, conv_bias: Tensor | None, dt_bias: Tensor | None,
        A: Tensor, D: Tensor | None, initial_states: Tensor | None, reverse_initial_states: Tensor | None,
        norm_weight: Tensor | None, seq_idx: Tensor | None, head_size: int, groups: int, group_size: int,
        dt_min: float, dt_max: float, eps: float, silu: bool, norm_before_gate: bool, is_bidirectional: bool,
    ) -> None:  # fmt: skip
        (heads,), (channels, width) = sizes("A", A, "heads"), conv_weight.shape
        self.heads, self.head_size, self.groups = heads, head_size, groups
        self.widths = [heads * head_size, channels, heads]
        z, xBC, dt = zxbcdt.split(self.widths, -1)
        self.convolved = xBC.new_empty(xBC.shape)
        x, B, C = self.split_channels(self.convolved)
        self.conv = dict(
            x=xBC.mT, weight=conv_weight, bias=conv_bias, seq_idx=seq_idx, silu=silu,
            lookahead=width // 2 if is_bidirectional else 0,
        )  # fmt: skip
        self.scan = dict(
            x=x, dt=dt, A=A, B=B, C=C, D=D, z=self.by_head(z) if norm_weight is None else None,
            dt_bias=dt_bias, initial_states=initial_states, reverse_initial_states=reverse_initial_states,
            seq_idx=seq_idx, dt_softplus=True, has_dt_limit=True, dt_min=dt_min, dt_max=dt_max,
            is_bidirectional=is_bidirectional, allow_tf32=allows_tf32(),
        )  # fmt: skip
        self.norm = norm_weight is not None and dict(
            z=_rows(z), weight=norm_weight, eps=eps, group_size=group_size,
            norm_before_gate=norm_before_gate,
        )  # fmt: skip

    def by_head(self, tensor: Tensor) -> Tensor:
        return tensor.view(*tensor.shape[:2], self.heads, self.head_size)

    def split_channels(self, xBC: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inner = self.widths[0]
        state_size = (self.widths[1] - inner) // (2 * self.groups)
        B, C = xBC[..., inner:].view(*xBC.shape[:2], 2, self.groups, state_size).unbind(2)
        return self.by_head(xBC[..., :inner]), B, C

    def scan_again(self, run: Any) -> tuple[Tensor, Tensor | None]:
        """The scan's output, and if there is room its states, which then live only through this pass."""
        x, B, C, is_bidirectional = (self.scan[name] for name in ("x", "B", "C", "is_bidirectional"))
        states = new_saved(x, B, is_bidirectional) if is_worth_saving(x, B, C, is_bidirectional) else None
        scanned = like(x)
        forward_scan(run, states)(**self.scan, y=scanned)
        return scanned.flatten(2), states

    def normalize(self, run: Any, scanned: Tensor) -> Tensor:
        if not self.norm:
            return scanned
        normal = like(scanned)
        run.gated_norm(**self.norm, x=_rows(scanned), y=_rows(normal))
        return normal


@operator()
def _mixer(
    run: Any, zxbcdt: Tensor, conv_weight: Tensor, conv_bias: Tensor | None, dt_bias: Tensor | None,
    A: Tensor, D: Tensor | None, initial_states: Tensor | None, reverse_initial_states: Tensor | None,
    norm_weight: Tensor | None, seq_idx: Tensor | None, head_size: int, groups: int, group_size: int,
    dt_min: float, dt_max: float, eps: float, silu: bool, norm_before_gate: bool, is_bidirectional: bool,
    out_weight: Tensor | None, out_bias: Tensor | None, wants_final: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None]:  # fmt: skip
    """Returns the output, the scan's own unless that is the same, and the final states."""
    mixer = _Mixer(
        zxbcdt, conv_weight, conv_bias, dt_bias, A, D, initial_states, reverse_initial_states, norm_weight,
        seq_idx, head_size, groups, group_size, dt_min, dt_max, eps, silu, norm_before_gate, is_bidirectional,
    )  # fmt: skip
    batch, length, _ = zxbcdt.shape
    scanned, final = zxbcdt.new_empty((batch, length, mixer.widths[0])), None
    if wants_final:
        shape = (batch, mixer.heads, head_size, mixer.scan["B"].shape[3])
        final = zxbcdt.new_empty(shape, dtype=torch.float32)
    run.conv1d(**mixer.conv, y=mixer.convolved.mT)
    run.chunk_scan(**mixer.scan, y=mixer.by_head(scanned), final_states=final)
    del mixer.convolved, mixer.scan
    out = mixer.normalize(run, scanned)
    if out_weight is not None:
        out = F.linear(out.to(out_weight.dtype), out_weight, out_bias)
    return out, None if out is scanned else scanned, final


@operator()
def _mixer_backward(
    run: Any, dout: Tensor, dfinal: Tensor | None, scanned: Tensor | None,
    zxbcdt: Tensor, conv_weight: Tensor, conv_bias: Tensor | None, dt_bias: Tensor | None, A: Tensor,
    D: Tensor | None, initial_states: Tensor | None, reverse_initial_states: Tensor | None,
    norm_weight: Tensor | None, seq_idx: Tensor | None, head_size: int, groups: int, group_size: int,
    dt_min: float, dt_max: float, eps: float, silu: bool, norm_before_gate: bool, is_bidirectional: bool,
    out_weight: Tensor | None, trains_out_weight: bool,
) -> tuple[
    Tensor, Tensor, Tensor | None, Tensor | None, Tensor, Tensor | None, Tensor | None, Tensor | None,
    Tensor | None, Tensor | None,
]:  # fmt: skip
    inputs = (
        zxbcdt,
        conv_weight,
        conv_bias,
        dt_bias,
        A,
        D,
        initial_states,
        reverse_initial_states,
        norm_weight,
    )
    mixer = _Mixer(
        *inputs, seq_idx, head_size, groups, group_size, dt_min, dt_max, eps, silu, norm_before_gate,
        is_bidirectional,
    )  # fmt: skip
    gradients, dout_weight = [like(tensor) for tensor in inputs], None
    dzxbcdt, dconv_weight, dconv_bias, ddt_bias, dA, dD, dinitial, dreverse_initial, dnorm_weight = gradients
    dz, dxBC, ddt = dzxbcdt.split(mixer.widths, -1)

    run.conv1d(**mixer.conv, y=mixer.convolved.mT)
    states = None
    if scanned is None and (mixer.norm or trains_out_weight):
        scanned, states = mixer.scan_again(run)
    dprojected, normal = dout, scanned
    if out_weight is not None:
        dout = dout @ out_weight
    if mixer.norm:
        dnormal, dout, normal = dout, like(scanned), like(scanned) if trains_out_weight else None
        run.gated_norm_replay(
            **mixer.norm, x=_rows(scanned), dy=_rows(dnormal), dx=_rows(dout), dz=_rows(dz),
            dweight=dnorm_weight, y=_rows(normal),
        )  # fmt: skip
        del dnormal
    if trains_out_weight:
        dout_weight = _rows(dprojected).T @ _rows(normal).to(dprojected.dtype)
    del scanned, normal

    dconvolved = like(mixer.convolved)
    dx, dB, dC = mixer.split_channels(dconvolved)
    backward_scan(run, states)(
        **mixer.scan, dy=mixer.by_head(dout), dfinal_states=dfinal,
        dx=dx, ddt=ddt, dA=dA, dB=dB, dC=dC, dD=dD, dz=None if mixer.norm else mixer.by_head(dz),
        ddt_bias=ddt_bias, dinitial_states=dinitial, dreverse_initial_states=dreverse_initial,
    )  # fmt: skip
    del dout, states, mixer.convolved, mixer.scan
    run.conv1d_backward(**mixer.conv, dy=dconvolved.mT, dx=dxBC.mT, dweight=dconv_weight, dbias=dconv_bias)
    return (*gradients, dout_weight)  # type: ignore[return-value]


_DIFFERENTIABLE = (
    "zxbcdt", "conv_weight", "conv_bias", "dt_bias", "A", "D", "initial_states", "reverse_initial_states",
    "norm_weight", "out_weight",
)  # fmt: skip


def _is_large(scanned: Tensor) -> bool:
    """A symbolic size counts as small, so that a compiled graph serves every size."""
    count = scanned.numel()
    return bool(scanned.is_cuda and isinstance(count, int) and count >= _LARGE_SCAN)


def _save_unless_large(inputs: Any, outputs: Any) -> Any:
    scanned = outputs[1]
    return None if scanned is None or _is_large(scanned) else scanned, *inputs


@gradient(_mixer, _save_unless_large)
def _(saved: Any, gradients: Any) -> dict[str, Any]:
    scanned, *shared, out_weight, out_bias, _ = saved
    dout, _, dfinal = gradients
    if dout is None:
        zxbcdt, conv_weight, _, _, A = shared[:5]
        width = zxbcdt.shape[2] - conv_weight.shape[0] - A.shape[0] if out_weight is None else len(out_weight)
        dout = (zxbcdt if out_weight is None else out_weight).new_zeros((*zxbcdt.shape[:2], width))
    trains_out_weight = out_weight is not None and may_be_trained(out_weight)
    found = _mixer_backward(dout, dfinal, scanned, *shared, out_weight, trains_out_weight)
    return dict(zip(_DIFFERENTIABLE, found), out_bias=None if out_bias is None else dout.sum((0, 1)))


def mix(
    zxbcdt: Tensor, conv_weight: Tensor, conv_bias: Tensor | None, dt_bias: Tensor | None, A: Tensor,
    D: Tensor | None, *, head_size: int, groups: int, mlp_size: int, dt_limit: Sequence[float],
    norm_weight: Tensor | None, eps: float, group_size: int, norm_before_gate: bool,
    out_weight: Tensor | None, out_bias: Tensor | None, seq_idx: Tensor | None,
    initial_states: Sequence[Tensor | None] = (None, None), silu: bool = True, is_bidirectional: bool = False,
    wants_final: bool = False,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """The output and the final states. The first 2 * mlp_size channels are a gated MLP, beside the scan."""
    if out_weight is not None:
        (out_weight,) = autocast(out_weight)
        out_bias = None if out_bias is None else out_bias.to(out_weight.dtype)
    if mlp_size:
        mlp, zxbcdt = zxbcdt.tensor_split([2 * mlp_size], -1)
    out, _, final = _mixer(
        zxbcdt, conv_weight, conv_bias, dt_bias, A, D, *initial_states, norm_weight, seq_idx, head_size,
        groups, group_size, float(dt_limit[0]), float(dt_limit[1]), eps, silu, norm_before_gate,
        is_bidirectional, *((None, None) if mlp_size else (out_weight, out_bias)), wants_final,
    )  # fmt: skip
    if mlp_size:
        out = beside_mlp(mlp, out)
        out = out if out_weight is None else F.linear(out.to(out_weight.dtype), out_weight, out_bias)
    return out, final


def beside_mlp(mlp: Tensor, out: Tensor) -> Tensor:
    gate, values = mlp.chunk(2, -1)
    return torch.cat([F.silu(gate) * values, out], -1)


def _check_extent(name: str, tensor: Tensor | None, axes: str, channels: int) -> None:
    """For arguments that the operators within would report under other names."""
    if tensor is not None and not torch.jit.is_tracing() and sizes(name, tensor, axes)[-1] != channels:
        raise ValueError(f"{name} must have {channels} channels, but has shape {tuple(tensor.shape)}")


def mamba_split_conv1d_scan_combined(
    zxbcdt: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt_bias: Tensor,
    A: Tensor,
    D: Tensor,
    chunk_size: int | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    dt_limit: Sequence[float] = (0.0, math.inf),
    return_final_states: bool = False,
    activation: str | None = "silu",
    rmsnorm_weight: Tensor | None = None,
    rmsnorm_eps: float = 1e-6,
    outproj_weight: Tensor | None = None,
    outproj_bias: Tensor | None = None,
    headdim: int | None = None,
    ngroups: int = 1,
    norm_before_gate: bool = True,
    state_dtype: torch.dtype | None = None,
) -> Any:
    """A Mamba2 layer after its input projection: convolution, scan, gate or gated norm, and projection.

    The channels of zxbcdt are any pair of a gated MLP's, then z, x, B, C and dt. `headdim` is needed if D has
    one value for each head. `chunk_size` changes no result and is ignored. So is `state_dtype`, by which
    upstream asks for the fp32 states that are always carried here.
    """
    width = int(sizes("zxbcdt", zxbcdt, "batch length channels")[2])
    channels = int(sizes("conv1d_weight", conv1d_weight, "channels width")[0])
    heads = int(sizes("A", A, "heads")[0])
    if D.dim() != 2 and headdim is None:
        raise ValueError("headdim is needed, since D does not have shape (heads, headdim)")
    if outproj_bias is not None and outproj_weight is None:
        raise ValueError("outproj_bias needs outproj_weight")
    head_size = int(D.shape[1] if headdim is None else headdim)
    inner = heads * head_size
    if ngroups < 1 or channels < inner or (channels - inner) % (2 * ngroups):
        raise ValueError(
            f"conv1d_weight has {channels} channels, but needs heads * headdim = {inner} for x, "
            f"and the same number for each of the {ngroups} groups of B and of C"
        )
    spare = width - inner - channels - heads
    if spare < 0 or spare % 2:
        raise ValueError(
            f"zxbcdt has {width} channels, but needs {inner} for z, {channels} for x, B and C, "
            f"{heads} for dt, and an even number more for any MLP"
        )
    _check_extent("conv1d_bias", conv1d_bias, "channels", channels)
    _check_extent("rmsnorm_weight", rmsnorm_weight, "channels", inner)
    _check_extent("outproj_weight", outproj_weight, "outputs channels", inner + spare // 2)
    if outproj_weight is not None:
        _check_extent("outproj_bias", outproj_bias, "channels", outproj_weight.shape[0])
    out, final = mix(
        zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, head_size=head_size, groups=ngroups,
        mlp_size=spare // 2, dt_limit=dt_limit, norm_weight=rmsnorm_weight, eps=rmsnorm_eps,
        group_size=inner // ngroups, norm_before_gate=norm_before_gate, out_weight=outproj_weight,
        out_bias=outproj_bias, seq_idx=seq_idx, initial_states=(initial_states, None),
        silu=is_silu(activation), wants_final=bool(return_final_states),
    )  # fmt: skip
    return (out, final) if return_final_states else out

"""Built-in operators on torch's tensors, for any NVIDIA GPU and the CPU. docs/ops.md describes them."""

from . import _step  # noqa: F401 (saved traces may name its operator)
from ._conv import causal_conv1d_fn, causal_conv1d_update, causal_conv1d_varlen_states, centered_conv1d_fn
from ._dense import attention, matmul, softmax
from ._flops import teach_flop_counter
from ._mixer import mamba_split_conv1d_scan_combined
from ._norm import layer_norm_fn, rmsnorm_fn
from ._scan import bimamba_chunk_scan_combined, mamba_chunk_scan_combined
from ._selective import selective_scan_fn, selective_state_update

__all__ = [
    "attention",
    "bimamba_chunk_scan_combined",
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "causal_conv1d_varlen_states",
    "centered_conv1d_fn",
    "layer_norm_fn",
    "mamba_chunk_scan_combined",
    "mamba_split_conv1d_scan_combined",
    "matmul",
    "rmsnorm_fn",
    "selective_scan_fn",
    "selective_state_update",
    "softmax",
]

teach_flop_counter()

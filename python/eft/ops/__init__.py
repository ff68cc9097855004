"""Built-in operators on torch's tensors, for any NVIDIA GPU and the CPU. docs/ops.md describes them."""

from ._norm import rmsnorm_fn
from ._scan import bimamba_chunk_scan_combined, mamba_chunk_scan_combined

__all__ = [
    "bimamba_chunk_scan_combined",
    "mamba_chunk_scan_combined",
    "rmsnorm_fn",
]

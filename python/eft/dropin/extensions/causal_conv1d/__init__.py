"""eft's convolutions under the name of the causal-conv1d package."""

import _eft_hook

from .causal_conv1d_interface import causal_conv1d_fn, causal_conv1d_update

__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]
__version__ = _eft_hook.VERSIONS["causal_conv1d"]

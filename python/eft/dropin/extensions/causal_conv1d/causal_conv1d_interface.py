from eft.ops import causal_conv1d_fn
from eft.ops._conv import update_without_history as causal_conv1d_update

__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]

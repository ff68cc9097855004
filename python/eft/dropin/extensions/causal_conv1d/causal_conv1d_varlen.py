from eft.ops import causal_conv1d_varlen_states

__all__ = ["causal_conv1d_varlen_states"]

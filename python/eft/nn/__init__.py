"""Mamba2 and Bi-Mamba2 as torch layers, whose checkpoints are those of the originals. See docs/layers.md."""

from ._layers import BiMamba2, Mamba2

__all__ = ["BiMamba2", "Mamba2"]

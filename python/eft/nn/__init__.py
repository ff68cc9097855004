"""Mamba2 and Bi-Mamba2 as torch layers, whose checkpoints are those of the originals, and a language model.

See docs/layers.md and docs/generation.md.
"""

from ._decoder import Decoder, Sampling
from ._layers import BiMamba2, Mamba2
from ._model import LanguageModel

__all__ = ["BiMamba2", "Decoder", "LanguageModel", "Mamba2", "Sampling"]

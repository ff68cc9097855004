"""Puts a checkpoint's tensors into a model that has none, and checks each."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..ops._modes import FLOATS
from ._checkpoint import Stored, blaming, list_tensors
from ._config import Config
from ._int8 import Int8Linear

EMBEDDING, HEAD = "backbone.embedding.weight", "lm_head.weight"
_EMBEDDINGS = "backbone.embeddings.weight"  # As transformers has it.
# Checkpoints often keep these in fp32 beside narrower weights.
_SENSITIVE = (".A_log", ".D", ".dt_bias")


def stored_name(name: str, config: Config) -> str:
    return _EMBEDDINGS if name == EMBEDDING and not config.is_mamba_ssm else name


class Loader:
    """`file` holds the tensors, or lists their shards."""

    def __init__(self, config: Config, file: Path, device: Any, dtype: torch.dtype | None) -> None:
        self._file, self._device = file, device
        self._left = list_tensors(file)
        self._find(f"backbone.layers.{config.depth - 1}.norm.weight")  # Before an absurd depth is built.
        self.is_tied = HEAD not in self._left if config.is_tied is None else config.is_tied

        # A tied checkpoint may have either name, or both.
        names = [EMBEDDING, _EMBEDDINGS, *([HEAD] if self.is_tied else [])]
        self._embedding = next((name for name in names if name in self._left), stored_name(EMBEDDING, config))
        self._is_quantized, self._keeps_precision = dtype == torch.int8, dtype in (None, torch.int8)
        stored_dtype = self._read(self._embedding, (config.tokens, config.width)).dtype
        self._dtype = dtype or (stored_dtype if stored_dtype in FLOATS else torch.float32)
        if self._is_quantized:
            self._dtype = torch.bfloat16

    def _find(self, name: str) -> Stored:
        if name not in self._left:
            raise ValueError(f"{self._file}: it has no {name}, which config.json calls for")
        return self._left[name]

    def _read(self, name: str, shape: Sequence[int]) -> Tensor:
        stored = self._find(name)
        with blaming(stored.file):
            tensor = stored.read()
            if not isinstance(tensor, Tensor) or tensor.dtype not in (*FLOATS, torch.float64):
                raise ValueError(
                    f"{name} is {getattr(tensor, 'dtype', type(tensor))}, but must be a tensor of floats"
                )
            if tensor.shape != tuple(shape):
                raise ValueError(
                    f"{name} has shape {tuple(tensor.shape)}, but config.json calls for {tuple(shape)}"
                )
        return tensor

    def _take(self, name: str, shape: Sequence[int]) -> nn.Parameter:
        tensor, dtype = self._read(name, shape), self._dtype
        if self._keeps_precision and name.endswith(_SENSITIVE) and tensor.dtype in FLOATS:
            dtype = tensor.dtype
        # A copy, since the file may be replaced while the model lasts.
        tensor = tensor.to(self._device, dtype, copy=True, memory_format=torch.contiguous_format)
        file = self._left.pop(name).file
        if not all(extreme.isfinite() for extreme in tensor.aminmax()):
            raise ValueError(f"{file}: {name} has values that are not finite in {dtype}")
        return nn.Parameter(tensor)

    def _take_head(self, embedding: nn.Parameter) -> nn.Parameter:
        if not self.is_tied:
            return self._take(HEAD, embedding.shape)
        if HEAD in self._left:
            file = self._left[HEAD].file
            if not torch.equal(self._take(HEAD, embedding.shape), embedding):
                raise ValueError(
                    f"{file}: {HEAD} differs from {self._embedding}, though config.json ties them"
                )
        return embedding

    def fill(self, model: Any) -> None:
        """Each projection is quantized as it comes, so the whole model is never in memory in floats."""
        embedding = self._take(self._embedding, model.backbone.embedding.weight.shape)
        taken = {EMBEDDING: embedding, HEAD: self._take_head(embedding)}
        for path, module in list(model.named_modules()):
            for key, empty in list(module.named_parameters(recurse=False)):
                name = f"{path}.{key}"
                parameter = taken.pop(name) if name in taken else self._take(name, empty.shape)
                vars(parameter).update(vars(empty))
                setattr(module, key, parameter)
            if self._is_quantized and isinstance(module, nn.Linear):
                parent, _, key = path.rpartition(".")
                setattr(model.get_submodule(parent), key, Int8Linear(module.weight.detach(), module.bias))
                del module.weight
        for name, stored in self._left.items():
            raise ValueError(f"{stored.file}: it has {name}, which is no part of the model in config.json")

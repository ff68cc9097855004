"""The slots of libeft's language model, over the weights of a LanguageModel."""

from __future__ import annotations

import threading
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from .. import _core
from ._base import GatedNorm
from ._int8 import Int8Linear
from ._layers import Mamba2
from ._submodules import has_plain_convolution, is_plain
from ._trunk import Backbone, Block, Norm

Fields = dict[str, Any]


class Sampling(NamedTuple):
    """How to choose a token. A temperature of 0 takes the likeliest. For the next two, 0 is no limit."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 0.0
    seed: int = 0


def _refuse_changed(name: str) -> NoReturn:
    raise ValueError(
        f"decoding reads the weights of {name} and never calls it, but it has been wrapped, hooked or "
        "replaced: merge any adapter into the weights, and remove any hook"
    )


def _require_plain(name: str, module: Any, *kinds: type) -> None:
    if not any(is_plain(module, kind) for kind in kinds):
        _refuse_changed(name)


def _list_linear(name: str, path: str, linear: Any, rows: int | None = None) -> Fields:
    _require_plain(path, linear, nn.Linear, Int8Linear)
    tensors = {"weight": linear.weight, "scales": linear._buffers.get("scales"), "bias": linear.bias}
    return {
        f"{name}.{key}": value if value is None or rows is None else value[:rows]
        for key, value in tensors.items()
    }


def _list_block(path: str, block: Any) -> Fields:
    _require_plain(path, block, Block)
    _require_plain(f"{path}.norm", block.norm, Norm)
    _require_plain(f"{path}.mixer", block.mixer, Mamba2)
    mixer, path = block.mixer, f"{path}.mixer"
    norm = mixer.norm if mixer.rmsnorm else None
    if norm is not None:
        _require_plain(f"{path}.norm", norm, GatedNorm)
    if not has_plain_convolution(mixer, mixer.d_conv - 1):
        _refuse_changed(f"{path}.conv1d")
    return {
        "block.norm_weight": block.norm.weight,
        **_list_linear("in_proj", f"{path}.in_proj", mixer.in_proj),
        **_list_linear("out_proj", f"{path}.out_proj", mixer.out_proj),
        "conv_weight": mixer.conv1d.weight.squeeze(1),
        "conv_bias": mixer.conv1d.bias,
        "dt_bias": mixer.dt_bias,
        "A_log": mixer.A_log,
        "D": mixer._skips(),
        "norm_weight": None if norm is None else norm.weight,
        "groups": mixer.ngroups,
        "eps": None if norm is None else norm.eps,
        "norm_before_gate": norm is not None and norm.norm_before_gate,
        "has_dt_limit": True,
        "dt_min": mixer.dt_limit[0],
        "dt_max": mixer.dt_limit[1],
    }


def list_weights(model: Any) -> list[Fields]:
    """By the names of the tables in src/model/model.c: the model's own, and then each block's."""
    backbone = model.backbone
    _require_plain("backbone", backbone, Backbone)
    _require_plain("backbone.embedding", backbone.embedding, nn.Embedding)
    _require_plain("backbone.norm_f", backbone.norm_f, Norm)
    own = {
        "embedding": backbone.embedding.weight,
        "norm_weight": backbone.norm_f.weight,
        "eps": backbone.norm_f.eps,
        **_list_linear("head", "lm_head", model.lm_head, model.config.vocabulary),
    }
    return [
        own,
        *(_list_block(f"backbone.layers.{index}", block) for index, block in enumerate(backbone.layers)),
    ]


def _describe(weights: list[Fields]) -> list[Any]:
    return [
        (value.data_ptr(), value.dtype, value.shape, value.stride()) if isinstance(value, Tensor) else value
        for fields in weights
        for value in fields.values()
    ]


def pack_tokens(tokens: Iterable[int]) -> bytes:
    try:
        return array("i", tokens.tolist() if isinstance(tokens, Tensor) else tokens).tobytes()
    except OverflowError:
        raise ValueError("a token's id must fit in 32 bits") from None


class Decoder:
    """Slots, numbered from 0, that each hold a sequence of `model`. None depends on the others.

    It reads the model's weights in place, so it sees changes to them, but not a move to another device or
    dtype. After an interrupt, clear or restore the slots of that call.
    """

    def __init__(self, model: Any, slots: int = 1, state_dtype: torch.dtype = torch.float32) -> None:
        own, *blocks = weights = list_weights(model)
        self.slots, self.state_dtype = slots, state_dtype
        self._description = _describe(weights)
        self._tensors = [
            each.detach() for fields in weights for each in fields.values() if isinstance(each, Tensor)
        ]
        self._addresses = [tensor.data_ptr() for tensor in self._tensors]
        self._lock = threading.Lock()
        residual_dtype = torch.float32 if model.config.residual_in_fp32 else own["embedding"].dtype
        arguments = own, tuple(blocks), slots, state_dtype, residual_dtype
        try:
            self._model = _core.Model(*arguments)
        except MemoryError:
            torch.cuda.empty_cache()
            self._model = _core.Model(*arguments)

    def _still_serves(self, model: Any) -> bool:
        return _describe(list_weights(model)) == self._description

    @contextmanager
    def _entered(self) -> Iterator[_core.Model]:
        if list(map(Tensor.data_ptr, self._tensors)) != self._addresses:
            raise RuntimeError(
                "the model's weights have been freed or moved since this Decoder was made: make another"
            )
        with self._lock:
            yield self._model

    def prefill(self, prompts: Mapping[int, Iterable[int]]) -> None:
        """Appends tokens to each of these slots."""
        with self._entered() as model:
            model.prefill(tuple((slot, pack_tokens(tokens)) for slot, tokens in prompts.items()))

    def decode(
        self, slots: Iterable[int] | Mapping[int, Sampling], steps: int = 1, stop_tokens: Iterable[int] = ()
    ) -> dict[int, list[int]]:
        """Draws, appends and returns up to `steps` tokens for each slot. A stop token is a slot's last."""
        samplings = slots if isinstance(slots, Mapping) else dict.fromkeys(slots, Sampling())
        sequences: Any = tuple((slot, *sampling) for slot, sampling in samplings.items())
        with self._entered() as model:
            drawn = array("i", model.decode(sequences, steps, pack_tokens(stop_tokens)))
        rows = {slot: drawn[row * steps : (row + 1) * steps].tolist() for row, slot in enumerate(samplings)}
        return {slot: tokens[: steps - tokens.count(-1)] for slot, tokens in rows.items()}

    def logits(self, slot: int) -> Tensor:
        """Of the slot's next token, on the CPU."""
        with self._entered() as model:
            return torch.frombuffer(model.next_logits(slot), dtype=torch.float32)

    def clear(self, slot: int) -> None:
        with self._entered() as model:
            model.clear(slot)

    def fork(self, slot: int, *, to: int) -> None:
        with self._entered() as model:
            model.fork(to, slot)

    def save(self, slot: int) -> bytes:
        with self._entered() as model:
            return model.save(slot)

    def restore(self, slot: int, saved: bytes) -> None:
        with self._entered() as model:
            model.restore(slot, saved)

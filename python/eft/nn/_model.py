"""A Mamba2 language model, from mamba_ssm's or transformers' checkpoints. See docs/generation.md."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import operator
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..ops._modes import FLOATS
from . import _checkpoint as files
from ._config import Config, Fields, read_config
from ._decoder import Decoder, Sampling, pack_tokens
from ._generation import Progress, Request, Spelling, continue_prompts
from ._int8 import Int8Linear
from ._loading import HEAD, Loader, stored_name
from ._trunk import Backbone

# mamba_ssm's checkpoints use this one, but do not hold it.
_USUAL_TOKENIZER, _USUAL_STOP = "EleutherAI/gpt-neox-20b", "<|endoftext|>"
_USUAL_VOCABULARIES = (50277, 50280, 50288)
# Seconds between Python's turns, in which it yields tokens and hears Ctrl-C.
_PAUSE, _STREAMING_PAUSE = 0.1, 0.02
# A larger decoder would hold too much memory between calls.
_MOST_KEPT_SLOTS = 8
_kept_decoders: weakref.WeakKeyDictionary[LanguageModel, Decoder] = weakref.WeakKeyDictionary()


def load_tokenizer(folder_or_name: str | os.PathLike[str]) -> Any:
    file = files.find_folder(folder_or_name, "tokenizer.json") / "tokenizer.json"
    with files.blaming(file):
        tokenizer = files.import_extra("tokenizers").Tokenizer.from_str(file.read_text("utf-8-sig"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class LanguageModel(nn.Module):  # type: ignore[misc]
    """`config` has the fields of either library's config.json. Parameters have mamba_ssm's names."""

    def __init__(
        self, config: Mapping[str, Any] | Config, device: Any = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.config = config if isinstance(config, Config) else read_config(config)
        self.tokenizer: Any = None  # One of the package `tokenizers`.
        self.backbone = Backbone(self.config, device=device, dtype=dtype)
        self.lm_head = nn.Linear(self.config.width, self.config.tokens, False, device, dtype)
        if self.config.is_tied:
            self.lm_head.weight = self.backbone.embedding.weight

    def forward(self, input_ids: Tensor, seq_idx: Tensor | None = None) -> Tensor:
        """From (batch, length) to the logits of each next token. `seq_idx` separates packed sequences."""
        return self.lm_head(self.backbone(input_ids, seq_idx))

    # Checkpoints.

    @classmethod
    def from_pretrained(
        cls, folder_or_name: str | os.PathLike[str], device: Any = None, dtype: torch.dtype | None = None
    ) -> LanguageModel:
        """By default on any GPU, in the checkpoint's dtype. `torch.int8` is for the projections alone."""
        if dtype not in (None, *FLOATS, torch.int8):
            raise ValueError(f"dtype must be torch.float32, float16, bfloat16 or int8, not {dtype!r}")
        if device is None:
            device = "cuda" if torch.cuda.is_available() else "cpu"
        # The config comes first, so that a model of another kind is refused before its weights are fetched.
        config = _read_configs(files.find_folder(folder_or_name, "*config.json"))
        file = files.find_checkpoint(folder_or_name)
        loader = Loader(config, file, device, dtype)
        with files.blaming(file.with_name("config.json")):
            model = cls(dataclasses.replace(config, is_tied=loader.is_tied), device="meta")
        loader.fill(model)
        if file.with_name("tokenizer.json").exists():
            model.tokenizer = load_tokenizer(file.parent)
        return model

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """In the format that it came in, for that library too to load. int8 is saved as floats."""
        folder, config = Path(folder).expanduser(), self.config
        dtype = self.backbone.embedding.weight.dtype
        tensors = self._list_tensors(dtype)
        is_tied = self.lm_head.weight is self.backbone.embedding.weight
        fields = dict(config.fields)
        if config.is_mamba_ssm:
            fields["tie_embeddings"] = is_tied
        else:
            fields.pop("torch_dtype", None)
            fields.update(tie_word_embeddings=is_tied, dtype=str(dtype).removeprefix("torch."))
            if is_tied:
                del tensors[HEAD]

        folder.mkdir(parents=True, exist_ok=True)
        files.write_tensors(folder / (files.PICKLE if config.is_mamba_ssm else files.SAFETENSORS), tensors)
        files.write_json(folder / "config.json", fields)
        if config.generation_fields is not None:
            files.write_json(folder / "generation_config.json", config.generation_fields)
        if self.tokenizer is not None:
            with files.replacing(folder / "tokenizer.json") as scratch:
                self.tokenizer.save(str(scratch))

    def _list_tensors(self, dtype: torch.dtype) -> dict[str, Tensor]:
        tensors = self.state_dict()
        for path, module in self.named_modules():
            if isinstance(module, Int8Linear):
                tensors[f"{path}.weight"] = module.widen(dtype)
                del tensors[f"{path}.scales"]
        return {stored_name(name, self.config): tensor.cpu().contiguous() for name, tensor in tensors.items()}

    # Generation.

    def generate(
        self,
        prompts: Any,
        max_new_tokens: int = 100,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | Sequence[int] | None = None,
        stop_tokens: Sequence[int] | None = None,
        stream: bool = False,
        batch_size: int = 64,
        state_dtype: torch.dtype = torch.float32,
    ) -> Any:
        """Continues each prompt, a string or a list of token ids, in the same form.

        One prompt alone gives one continuation alone. With `stream`, it gives an iterator of (a prompt's
        index, the next piece of its continuation).
        """
        prompts = prompts.tolist() if hasattr(prompts, "tolist") else prompts
        is_single = isinstance(prompts, str) or (len(prompts) > 0 and not hasattr(prompts[0], "__len__"))
        prompts = [prompts] if is_single else list(prompts)
        if operator.index(max_new_tokens) < 0 or operator.index(batch_size) < 1:
            raise ValueError("max_new_tokens must not be negative, and batch_size must be positive")
        sampling = _choose_sampling(temperature, top_k, top_p)
        encoded = [self._encode(index, prompt) for index, prompt in enumerate(prompts)]
        seeds = _choose_seeds(seed, encoded) if sampling.temperature else [0] * len(prompts)
        requests = [Request(tokens, sampling._replace(seed=own)) for tokens, own in zip(encoded, seeds)]
        stops = self._choose_stop_tokens() if stop_tokens is None else list(stop_tokens)

        pause = _STREAMING_PAUSE if stream else _PAUSE
        progress = self._run(
            requests, max_new_tokens, stops, pause, min(batch_size, len(prompts)), state_dtype
        )
        pieces = self._spell(progress, prompts, encoded)
        if stream:
            return pieces
        continuations: list[Any] = ["" if isinstance(prompt, str) else [] for prompt in prompts]
        for index, piece in pieces:
            continuations[index] += piece
        return continuations[0] if is_single else continuations

    def _encode(self, index: int, prompt: Any) -> list[int]:
        if isinstance(prompt, str):
            tokens: list[int] = self._find_tokenizer().encode(prompt).ids
        else:
            tokens = list(map(operator.index, prompt.tolist() if hasattr(prompt, "tolist") else prompt))
        if not tokens:
            raise ValueError(f"prompt {index} is empty, so there is nothing to continue")
        last = self.config.tokens - 1
        for token in min(tokens), max(tokens):
            if not 0 <= token <= last:
                raise ValueError(
                    f"prompt {index} has the token {token}, but the model's are from 0 to {last}"
                )
        return tokens

    def _find_tokenizer(self) -> Any:
        if (
            self.tokenizer is None
            and self.config.is_mamba_ssm
            and self.config.vocabulary in _USUAL_VOCABULARIES
        ):
            self.tokenizer = load_tokenizer(_USUAL_TOKENIZER)
        if self.tokenizer is None:
            raise ValueError(
                "the model came with no tokenizer.json: give it token ids, or set its `tokenizer`"
            )
        return self.tokenizer

    def _choose_stop_tokens(self) -> list[int]:
        """mamba_ssm's config names none."""
        is_usual = self.config.is_mamba_ssm and self.tokenizer is not None
        usual = self.tokenizer.token_to_id(_USUAL_STOP) if is_usual else None
        return list(self.config.stop_tokens) if usual is None else [usual]

    def _run(
        self,
        requests: Sequence[Request],
        max_new_tokens: int,
        stop_tokens: Sequence[int],
        pause: float,
        slots: int,
        state_dtype: torch.dtype,
    ) -> Iterator[Progress]:
        """A call has its decoder to itself, so calls may overlap."""
        if not slots or not max_new_tokens:
            return
        decoder = _kept_decoders.pop(self, None)
        if not (
            decoder
            and (decoder.slots, decoder.state_dtype) == (slots, state_dtype)
            and decoder._still_serves(self)
        ):
            del decoder  # Its memory may be needed.
            decoder = Decoder(self, slots, state_dtype)
        yield from continue_prompts(decoder, requests, max_new_tokens, stop_tokens, pause)
        if slots <= _MOST_KEPT_SLOTS:
            _kept_decoders[self] = decoder

    def _spell(
        self, progress: Iterator[Progress], prompts: Sequence[Any], encoded: Sequence[Sequence[int]]
    ) -> Iterator[tuple[int, Any]]:
        spellings = {
            index: Spelling(self.tokenizer, encoded[index])
            for index, prompt in enumerate(prompts)
            if isinstance(prompt, str)
        }
        for index, tokens, has_ended in progress:
            piece = spellings[index].add(tokens, has_ended) if index in spellings else tokens
            if piece:
                yield index, piece

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """A move to another device must free the old weights."""
        _kept_decoders.pop(self, None)
        return super()._apply(*args, **kwargs)


def _read_configs(folder: Path) -> Config:
    file = folder / "config.json"
    fields = files.read_json(file)
    with files.blaming(file):
        config = read_config(fields)
    file = folder / "generation_config.json"
    if not file.exists():
        return config
    fields = files.read_json(file)
    with files.blaming(file):
        stop_tokens = Fields(fields).tokens("eos_token_id", config.stop_tokens)
    return dataclasses.replace(config, stop_tokens=stop_tokens, generation_fields=fields)


def _choose_sampling(temperature: float | None, top_k: int | None, top_p: float | None) -> Sampling:
    if temperature is None:
        temperature = 0.0 if top_k is None and top_p is None else 1.0
    if not 0 <= temperature < math.inf:
        raise ValueError(f"temperature must be finite and not negative, but is {temperature}")
    if top_k is not None and operator.index(top_k) < 0:
        raise ValueError(f"top_k must not be negative, but is {top_k}")
    if top_p is not None and not 0 < top_p <= 1:
        raise ValueError(f"top_p must be above 0 and at most 1, but is {top_p}")
    return Sampling(temperature, min(top_k or 0, 2**31 - 1), top_p or 0.0)


def _choose_seeds(seed: int | Sequence[int] | None, prompts: Sequence[Sequence[int]]) -> list[int]:
    """Each is mixed with its prompt, so that different prompts draw independently, in any order."""
    if seed is None:
        seed = torch.randint(2**62, (len(prompts),), device="cpu").tolist()
    seeds = list(seed) if isinstance(seed, Sequence) else [seed] * len(prompts)
    if len(seeds) != len(prompts):
        raise ValueError(f"there are {len(seeds)} seeds for {len(prompts)} prompts")
    texts = (b"%d " % operator.index(own) + pack_tokens(tokens) for own, tokens in zip(seeds, prompts))
    return [int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") for text in texts]

"""Continues any number of prompts in a Decoder's slots. A sequence that ends leaves its slot to the next."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._decoder import Decoder, Sampling


class Request(NamedTuple):
    tokens: Sequence[int]
    sampling: Sampling


class Progress(NamedTuple):
    prompt: int  # Its index.
    tokens: list[int]
    has_ended: bool


@dataclass
class _Running:
    prompt: int
    left: int


def continue_prompts(
    decoder: Decoder,
    requests: Sequence[Request],
    max_new_tokens: int,
    stop_tokens: Sequence[int],
    pause: float,
) -> Iterator[Progress]:
    """Python runs only between bursts of tokens, which grow until they take about `pause` seconds."""
    waiting, steps = deque(range(len(requests))), 1
    running: dict[int, _Running] = {}
    while waiting or running:
        free = [slot for slot in range(decoder.slots) if slot not in running]
        joining = {slot: waiting.popleft() for slot in free[: len(waiting)]}
        if joining:
            for slot, prompt in joining.items():
                decoder.clear(slot)
                running[slot] = _Running(prompt, max_new_tokens)
            decoder.prefill({slot: requests[prompt].tokens for slot, prompt in joining.items()})

        steps = min(steps, *(sequence.left for sequence in running.values()))
        samplings = {slot: requests[sequence.prompt].sampling for slot, sequence in running.items()}
        start = time.perf_counter()
        drawn = decoder.decode(samplings, steps, stop_tokens)
        steps = max(min(2 * steps, int(steps * pause / (time.perf_counter() - start))), 1)

        for slot, tokens in drawn.items():
            sequence = running[slot]
            sequence.left -= len(tokens)
            has_ended = not sequence.left or tokens[-1] in stop_tokens
            if has_ended:
                del running[slot]
            yield Progress(sequence.prompt, tokens, has_ended)


class Spelling:
    """Turns a sequence's new tokens into text. How a token is spelt may depend on those before it."""

    def __init__(self, tokenizer: Any, prompt: Sequence[int]) -> None:
        self._decode = tokenizer.decode
        self._context, self._pending = list(prompt), list[int]()

    def add(self, tokens: list[int], has_ended: bool) -> str:
        self._pending += tokens
        text: str = self._decode(self._context + self._pending)[len(self._decode(self._context)) :]
        if not text or (text.endswith("\N{REPLACEMENT CHARACTER}") and not has_ended):
            return ""  # A character may take several tokens.
        self._context, self._pending = self._pending, []
        return text

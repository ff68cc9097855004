"""The work of `eft generate`, whose options src/cli/generate.c has read."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from ..runtime.errors import EftError
from ._generation import Spelling
from ._model import LanguageModel, load_tokenizer

_MISUSE = 2
_DTYPES = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "int8")}


def _convert(options: dict[str, str], name: str, kind: Callable[[str], Any], wanted: str) -> Any:
    try:
        return kind(options[name]) if name in options else None
    except (KeyError, ValueError, RuntimeError):
        print(f"eft: {name} is {wanted}, not '{options[name]}'", file=sys.stderr)
        sys.exit(_MISUSE)


def generate(options: dict[str, str]) -> None:
    dtype = _convert(options, "--dtype", _DTYPES.__getitem__, "float32, float16, bfloat16 or int8")
    device = _convert(options, "--device", torch.device, "cpu, cuda or cuda:N")
    settings = {
        "max_new_tokens": _convert(options, "--tokens", int, "an integer"),
        "temperature": _convert(options, "--temperature", float, "a number"),
        "top_k": _convert(options, "--top-k", int, "an integer"),
        "top_p": _convert(options, "--top-p", float, "a number"),
        "seed": _convert(options, "--seed", int, "an integer"),
    }
    if device is not None and device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"torch sees no {device}; run `eft doctor`")
    model = LanguageModel.from_pretrained(options["MODEL"], device, dtype)
    if "--tokenizer" in options:
        model.tokenizer = load_tokenizer(options["--tokenizer"])
    prompt = model._encode(0, options["PROMPT"])
    spelling = Spelling(model.tokenizer, prompt)

    start = time.perf_counter()
    first, count = start, 0
    try:
        for _, tokens in model.generate(prompt, stream=True, **settings):
            if not count:
                first = time.perf_counter()
                print(options["PROMPT"], end="")
            count += len(tokens)
            print(spelling.add(tokens, False), end="", flush=True)
        print(spelling.add([], True), end="")
    finally:
        print(flush=True)
        if count:
            print(_describe_speed(count, first - start, time.perf_counter() - first), file=sys.stderr)


def _describe_speed(count: int, until_first: float, since_first: float) -> str:
    """The first token's time is mostly the prompt's, and any compiling."""
    rate = (count - 1) / since_first if count > 1 else 1 / until_first
    return f"{count} tokens, the first after {until_first:.2f} s: {rate:.1f} tokens/s"


def main(words: list[str]) -> None:
    """The words are names and values by turns."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        generate(dict(zip(words[::2], words[1::2])))
    except (ImportError, MemoryError, OSError, EftError, ValueError) as error:
        sys.exit(f"eft: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])

"""The files of a checkpoint. Nothing in them is run."""

from __future__ import annotations

import json
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

SAFETENSORS, PICKLE = "model.safetensors", "pytorch_model.bin"
# In the order that they are looked for. An index lists shards.
_WEIGHT_FILES = (SAFETENSORS, f"{SAFETENSORS}.index.json", PICKLE, f"{PICKLE}.index.json")


def import_extra(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(f"this needs {error.name}: pip install 'eft-compiler[models]'") from error


@contextmanager
def blaming(file: Path) -> Iterator[None]:
    """The libraries that read these files raise errors of many types, which do not name them."""
    try:
        yield
    except (ImportError, MemoryError, OSError, torch.cuda.OutOfMemoryError):
        raise
    except Exception as error:
        raise ValueError(f"{file}: {str(error) or 'it is damaged'}") from error


def find_folder(folder_or_name: str | os.PathLike[str], *patterns: str) -> Path:
    """From the hub, only files that match the patterns are fetched."""
    folder, name = Path(folder_or_name).expanduser(), os.fspath(folder_or_name)
    if folder.is_dir():
        return folder
    if folder.exists() or not isinstance(folder_or_name, str) or name.startswith((".", "/", "~")):
        raise FileNotFoundError(f"{folder} is not a folder; give the one that holds config.json")
    try:
        return Path(import_extra("huggingface_hub").snapshot_download(name, allow_patterns=list(patterns)))
    except (OSError, ValueError) as error:
        raise FileNotFoundError(
            f"{name} is not a folder, nor could it be had from the Hugging Face hub: {error}"
        ) from error


def _read_float(fields: dict[str, Any]) -> Any:
    """transformers writes infinity so."""
    return float(fields["__float__"]) if fields.keys() == {"__float__"} else fields


def read_json(file: Path) -> dict[str, Any]:
    with blaming(file):
        fields = json.loads(file.read_bytes(), object_hook=_read_float)
        if not isinstance(fields, dict):
            raise ValueError("it must hold a JSON object")
    return fields


class Stored(NamedTuple):
    """A tensor that is yet to be read."""

    file: Path
    read: Callable[[], Tensor]


def _find_weights(folder: Path) -> Path | None:
    return next((folder / name for name in _WEIGHT_FILES if (folder / name).exists()), None)


def _read_index(file: Path) -> dict[str, Path]:
    shards = read_json(file).get("weight_map")
    if not isinstance(shards, dict):
        raise ValueError(f"{file}: it has no weight_map")
    for name, shard in shards.items():
        if not isinstance(shard, str) or Path(shard).name != shard:
            raise ValueError(f"{file}: {name} is in {shard!r}, which is not the name of a file beside it")
    return {name: file.with_name(shard) for name, shard in shards.items()}


def _list_file(file: Path) -> dict[str, Stored]:
    with blaming(file):
        if file.suffix == ".safetensors":
            opened = import_extra("safetensors").safe_open(file, "pt")
            return {name: Stored(file, partial(opened.get_tensor, name)) for name in opened.keys()}
        try:
            tensors = torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:  # Its message advises running the file.
            raise ValueError("it is damaged, or holds more than tensors") from error
        except OSError as error:
            raise ValueError(f"it is damaged or unreadable: {error}") from error
        return {name: Stored(file, partial(tensors.get, name)) for name in tensors.keys()}


def find_checkpoint(folder_or_name: str | os.PathLike[str]) -> Path:
    """Gives the file that holds the weights, or lists their shards. The hub's models may have both kinds."""
    for pattern in "model*.safetensors*", "pytorch_model*.bin*":
        file = _find_weights(find_folder(folder_or_name, "*config.json", "tokenizer.json", pattern))
        if file:
            return file
    raise FileNotFoundError(
        f"{folder_or_name} has no {SAFETENSORS} or {PICKLE}, nor an index of their shards"
    )


def list_tensors(file: Path) -> dict[str, Stored]:
    if file.suffix != ".json":
        return _list_file(file)
    shards: dict[Path, dict[str, Stored]] = {}
    tensors = {}
    for name, shard in _read_index(file).items():
        if not shard.is_file():
            raise FileNotFoundError(f"{shard} is missing; {file.name} says that it holds {name}")
        if shard not in shards:
            shards[shard] = _list_file(shard)
        if name not in shards[shard]:
            raise ValueError(f"{shard}: it has no {name}, though {file.name} says so")
        tensors[name] = shards[shard][name]
    return tensors


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Gives a place to write to. Whatever goes wrong there, the old file is still whole."""
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        yield Path(scratch, file.name)
        os.replace(Path(scratch, file.name), file)


def write_json(file: Path, fields: Mapping[str, Any]) -> None:
    with replacing(file) as scratch:
        scratch.write_text(json.dumps(fields, indent=2) + "\n")


def write_tensors(file: Path, tensors: dict[str, Tensor]) -> None:
    """Removes the weights of any checkpoint that this one replaces, lest they be loaded instead."""
    others = [
        file.with_name(name) for name in _WEIGHT_FILES if name != file.name and file.with_name(name).exists()
    ]
    shards = {shard for index in others if index.suffix == ".json" for shard in _read_index(index).values()}
    with replacing(file) as scratch:
        if file.name == SAFETENSORS:
            import_extra("safetensors.torch").save_file(tensors, scratch, {"format": "pt"})
        else:
            torch.save(tensors, scratch)
    for stale in {*others, *(shard for shard in shards if shard.suffix in (".safetensors", ".bin"))} - {file}:
        stale.unlink(missing_ok=True)

"""What users stored with a release must open in every later one.

A folder here is named for a release that introduced a format, and holds files that it wrote. They are never
made again.
"""

import os
import subprocess
from pathlib import Path

import pytest
import torch

import eft.nn

COMMAND = Path(__file__).parents[2] / "build/bin/eft"
FIRST = Path(__file__).with_name("d5f9660")
both_layers = pytest.mark.parametrize("name", ["Mamba2", "BiMamba2"])


@pytest.fixture
def saved():
    """An input `u`, the constructor's `options`, and each layer's `state_dict` and output `y`."""
    return torch.load(FIRST / "layers.pt", weights_only=True)


def test_exported_winners_import(tmp_path):
    environment = {**os.environ, "EFT_CACHE_DIR": str(tmp_path / "cache")}
    for action, file in ("import", FIRST / "winners.txt"), ("export", tmp_path / "again.txt"):
        subprocess.run([COMMAND, "cache", action, file], env=environment, check=True)
    _, *stored = (FIRST / "winners.txt").read_text().splitlines()
    _, *found = (tmp_path / "again.txt").read_text().splitlines()
    assert len(stored) == 3
    assert sorted(found) == sorted(stored)


@both_layers
def test_a_state_dict_loads_strictly(saved, name):
    layer = getattr(eft.nn, name)(**saved["options"])
    layer.load_state_dict(saved[name]["state_dict"], strict=True)
    torch.testing.assert_close(layer(saved["u"]), saved[name]["y"], rtol=0, atol=1e-4)


@both_layers
def test_a_trace_loads(saved, name):
    traced = torch.jit.load(FIRST / f"{name}.trace.pt")
    torch.testing.assert_close(traced(saved["u"]), saved[name]["y"], rtol=0, atol=1e-4)

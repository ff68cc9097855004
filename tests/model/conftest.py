"""Where a language model's tests put it."""

import ctypes
import os

import pytest
import torch
from ops.conftest import Posing, _seed, best  # noqa: F401

from eft import _core


def pose_as_gpu(patch):
    """Sends the decoding of models on the CPU to the simulated GPU."""
    simulator, make_model = ctypes.CDLL(os.environ["EFT_LIBCUDA"]), _core.Model

    class PosingModel:
        def __init__(self, own, blocks, *settings):
            self.weights = [
                {
                    name: Posing(simulator, value) if torch.is_tensor(value) else value
                    for name, value in fields.items()
                }
                for fields in (own, *blocks)
            ]
            self.model = make_model(self.weights[0], tuple(self.weights[1:]), *settings)

        def __getattr__(self, name):
            return getattr(self.model, name)

    patch.setattr(_core, "Model", PosingModel)


@pytest.fixture
def where(device, monkeypatch):
    """torch's name for the CPU, then for the GPU. Without one, a CPU's model decodes on the simulator."""
    if device.is_simulated:
        pose_as_gpu(monkeypatch)
    return "cuda" if device.is_gpu and not device.is_simulated else "cpu"

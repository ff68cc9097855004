"""Where the operators' tests put their tensors."""

import ctypes
import os

import pytest
import torch

from eft.ops import _glue


class Posing:
    """A CPU tensor that the simulator takes for memory of its GPU, for as long as this object lives."""

    is_cuda = True

    def __init__(self, simulator, tensor):
        self.tensor, self.simulator = tensor, simulator
        span = 1 + sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride()))
        self.address = ctypes.c_void_p(tensor.data_ptr()) if tensor.numel() else None
        if self.address:
            simulator.gpusim_register(self.address, ctypes.c_size_t(span * tensor.element_size()), 0)

    def __del__(self):
        if self.address:
            self.simulator.gpusim_unregister(self.address)

    def __getattr__(self, name):
        return getattr(self.tensor, name)

    def get_device(self):
        return 0


def pose_as_gpu(patch):
    """Sends the operators' launches on CPU tensors to the simulated GPU."""
    from eft import _core

    simulator = ctypes.CDLL(os.environ["EFT_LIBCUDA"])

    def allocate(device, size):
        return Posing(simulator, torch.full((size,), 255, dtype=torch.uint8))

    def posing(function):
        def call(**given):
            function(**{k: Posing(simulator, v) if torch.is_tensor(v) else v for k, v in given.items()})
            _core.synchronize(0)

        return call

    for name, function in _core.connect_operators(_glue.DTYPES, allocate).items():
        patch.setattr(_glue.native, name, posing(function))


@pytest.fixture
def where(device, monkeypatch):
    """torch's name for the CPU, then for the GPU. Without a real one, CPU tensors go to the simulator."""
    from eft import _core

    if device.is_simulated:
        pose_as_gpu(monkeypatch)
    yield "cuda" if device.is_gpu and not device.is_simulated else "cpu"
    _core.connect_operators(_glue.DTYPES, _glue._allocate_workspace)


@pytest.fixture
def best():
    """A real GPU if there is one, else the CPU: for tests that are too large for the simulator."""
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)

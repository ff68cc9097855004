import os
import zlib

import pytest

import eft

from .harness import PTXAS, Memory, assemble


def _is_sampled(name, one_in):
    return zlib.crc32(name.encode()) % one_in == 0


def pytest_collection_modifyitems(items):
    """EFT_TEST_ONE_IN=N keeps one test in N, and others for each simulated GPU."""
    one_in, gpus = int(os.environ.get("EFT_TEST_ONE_IN", 1)), os.environ.get("GPUSIM_DEVICES", "")
    items[:] = [item for item in items if _is_sampled(item.name + gpus, one_in)]


@pytest.fixture
def launched(monkeypatch):
    """The compiled kernels that the test launches, in order."""
    kernels, bind = [], eft.KernelInterface.__getitem__

    def bind_and_record(kernel, grid):
        return lambda *args, **kwargs: kernels.append(bind(kernel, grid)(*args, **kwargs))

    monkeypatch.setattr(eft.KernelInterface, "__getitem__", bind_and_record)
    return kernels


@pytest.fixture
def memory(device, launched, request):
    """The simulator is no assembler, so a sample of the tests also hand their PTX to ptxas."""
    yield Memory(device)
    one_in = int(os.environ.get("EFT_TEST_PTXAS_EVERY", 64))
    if PTXAS and device.is_simulated and _is_sampled(request.node.name, one_in):
        for ptx in {kernel.asm["ptx"] for kernel in launched}:
            assemble(ptx)

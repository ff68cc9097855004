"""What all the tests share. To run them from a checkout:

    cmake -S . -B build -DEFT_TESTS=ON -DEFT_PYTHON=$(command -v python) && cmake --build build
    python -m pytest

The build leaves the binding in python/eft, so `PYTHONPATH=python` is all that any other script needs.

The GPU is a real one if there is one. Otherwise it is the simulator, from the build folder. Setting
EFT_TEST_GPUSIM to the simulator's libcuda.so.1, or to its folder, chooses it even beside a real GPU.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
_given = Path(os.environ.get("EFT_TEST_GPUSIM") or ROOT / "build" / "gpusim").resolve()
SIMULATOR = _given / "libcuda.so.1" if _given.is_dir() else _given
HAS_GPU = os.path.exists("/dev/nvidiactl") or os.path.exists("/usr/lib/wsl/lib/libcuda.so.1")
IS_SIMULATED = bool(os.environ.get("EFT_TEST_GPUSIM")) or not HAS_GPU

# What a run of the suite may have chosen for its own GPU, which does not hold for a simulated machine.
CHOICE_OF_CODE = {"EFT_TARGET", "EFT_PTXAS", "EFT_LIBJIT"}


def pytest_configure(config):
    """Child processes inherit these variables too."""
    cache = tempfile.mkdtemp(prefix="eft-cache-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ["EFT_CACHE_DIR"] = cache
    os.environ.setdefault("EFT_VERIFY", "1")
    if IS_SIMULATED and SIMULATOR.is_file():
        os.environ.setdefault("EFT_LIBCUDA", str(SIMULATOR))


class Device:
    """`put` copies a NumPy array to the device, as something that a kernel takes; `get` copies it back."""

    def __init__(self, name):
        self.name = name
        self.is_gpu = name != "cpu"
        self.is_simulated = self.is_gpu and IS_SIMULATED

    def put(self, array):
        import eft

        return eft.to_device(np.asarray(array), self.name)

    def get(self, array):
        return array.numpy()


def require_simulator():
    if not SIMULATOR.is_file():
        pytest.fail(f"there is no simulator at {SIMULATOR}; build with -DEFT_TESTS=ON", pytrace=False)


@pytest.fixture
def simulator():
    """The path of its libcuda.so.1."""
    require_simulator()
    return SIMULATOR


@pytest.fixture
def cpu():
    return Device("cpu")


@pytest.fixture
def gpu():
    if IS_SIMULATED:
        require_simulator()
    yield Device("cuda:0")
    if IS_SIMULATED:  # A fault would otherwise fail every later test, as it does on a real GPU.
        import ctypes

        ctypes.CDLL(str(SIMULATOR)).gpusim_reset()


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def press_ctrl_c():
    """Takes the seconds to wait. It acts even in a shell's background job, which ignores the signal."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda seconds: threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def simulate(tmp_path):
    """Runs a script in a new process on a simulated machine, and returns what it prints.

    Keywords are environment variables, as in `simulate(script, GPUSIM_DEVICES="sm_70,sm_86")`.
    """
    require_simulator()

    def run(script, **variables):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(script))
        environment = {
            **{name: value for name, value in os.environ.items() if name not in CHOICE_OF_CODE},
            "PYTHONPATH": str(ROOT / "python"),
            "EFT_LIBCUDA": str(SIMULATOR),
            "EFT_CACHE_DIR": str(tmp_path / "cache"),
            **{name: str(value) for name, value in variables.items()},
        }
        done = subprocess.run(
            [sys.executable, path], env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run

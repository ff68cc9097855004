"""The drop-in changes a whole interpreter, so each test runs its program in a new one."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from eft.dropin import HOME


class Python:
    """Runs in a scratch folder that holds doubling.py."""

    def __init__(self, folder):
        self.folder = folder
        self.path = [HOME, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        shutil.copy(Path(__file__).with_name("doubling.py"), folder)

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return name

    def attempt(self, *arguments):
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, self.path))}
        environment.pop("EFT_LIBCUDA", None)  # torch's tensors are not in the simulator.
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=400
        )

    def run(self, *arguments):
        """The lines that it printed."""
        result = self.attempt(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.splitlines()

    def drop_in(self, program, *arguments):
        return self.run("-m", "eft", self.write("program.py", program), *arguments)


@pytest.fixture
def python(tmp_path):
    return Python(tmp_path)


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    """The name of each device that torch has."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    return request.param

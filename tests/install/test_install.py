"""eft as users get it: a wheel, or `pip install git+...`, in an environment that holds nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
import array, sys
import triton, triton.language as tl

@triton.jit
def square(numbers, BLOCK: tl.constexpr):
    pointers = numbers + tl.arange(0, BLOCK)
    tl.store(pointers, tl.load(pointers) * tl.load(pointers))

numbers = array.array("i", [1, 2, 3, 4])
square[(1,)](numbers, BLOCK=4)
print(numbers.tolist(), triton.__version__, triton.__file__.startswith(sys.prefix))
"""
SQUARED = "[1, 4, 9, 16] 3.9.0 True\n"


def run(*command, folder=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Environment:
    """A virtual environment far from the checkout, with eft installed from `requirement`."""

    def __init__(self, folder, requirement):
        self.folder = folder
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        bare = self.size()
        self.pip("install", requirement)
        self.installed_size = self.size() - bare
        self.packages = next(folder.glob("lib/*/site-packages"))
        (folder / "program.py").write_text(PROGRAM)

    def size(self):
        return sum(file.lstat().st_size for file in self.folder.rglob("*") if file.is_file())

    def pip(self, *words):
        return run(sys.executable, "-m", "pip", "--python", self.folder / "bin/python", *words)

    def run(self, program, *words):
        return run(self.folder / "bin" / program, *words, folder=self.folder)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", folder, ROOT)
    (only,) = folder.iterdir()  # A dependency would be here too.
    return only


@pytest.fixture(params=["wheel", "git"])
def requirement(request):
    if request.param == "wheel":
        return request.getfixturevalue("wheel")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


def test_an_installation_is_small_runs_a_kernel_and_has_the_command(tmp_path, requirement):
    environment = Environment(tmp_path, requirement)
    assert environment.installed_size < 5_000_000
    assert environment.run("python", "-m", "eft", "program.py") == SQUARED
    ptx = environment.run("eft", "compile", "program.py", "square", "--signature=*i32,4", "--target=sm_80")
    assert ".entry square" in ptx


def test_enable_and_disable_switch_an_environment_and_leave_triton_alone(tmp_path, wheel):
    environment = Environment(tmp_path, wheel)
    triton = environment.packages / "triton"
    triton.mkdir()
    (triton / "__init__.py").write_text("__version__ = '3.1.0'")
    before = set(environment.packages.iterdir())

    def version():
        return environment.run("python", "-B", "-I", "-c", "import triton; print(triton.__version__)").strip()

    assert version() == "3.1.0"
    for _ in range(2):
        environment.run("eft", "enable")
        assert version() == "3.9.0"
    assert environment.run("python", "program.py") == SQUARED
    assert [file.read_text() for file in triton.iterdir()] == ["__version__ = '3.1.0'"]
    assert "no longer" in environment.run("eft", "disable")
    assert "was not enabled" in environment.run("eft", "disable")
    assert version() == "3.1.0" and set(environment.packages.iterdir()) == before


def test_uninstalling_while_enabled_leaves_python_quiet(tmp_path, wheel):
    environment = Environment(tmp_path, wheel)
    environment.run("eft", "enable")
    environment.pip("uninstall", "--yes", "eft-compiler")
    result = subprocess.run(
        [tmp_path / "bin/python", "-I", "-c", "import triton"], capture_output=True, text=True
    )
    assert result.stderr.startswith("Traceback") and "No module named 'triton'" in result.stderr

"""What a kernel sees of its file when there is no Python to run it."""

import os
import subprocess
import textwrap
from pathlib import Path

import pytest

PROGRAM = Path(os.environ.get("EFT_TEST_PROGRAM", Path(__file__).parents[2] / "build/bin/eft")).resolve()

MODULE = """\
import math, os.path
import torch as th
import triton
import triton.language as tl
from triton.language.extra.libdevice import (tanh as squash, rint,)
from . import sibling

try:
    from triton import next_power_of_2 as round_up
except ImportError:
    round_up = None

SIZE = 3
EARLY = SIZE * 2
SIZE: tl.constexpr = tl.constexpr(SIZE + 1)
ROWS, (COLUMNS, DTYPE) = 2, (math.ceil(math.log2(100)), tl.float16)
DEVICE = th.device("cuda")

if EARLY > 5:
    MODE = "wide"
else:
    MODE = "narrow"
if th.cuda.is_available():
    FAST = True

class Skipped(th.nn.Module):
    SIZE = {"a": lambda x: f"{x!r:>{10}}"}

@triton.constexpr_function
def digits(n):
    count = 0
    while n:
        n, count = n // 10, count + 1
    return count

@triton.jit
def show(value=EARLY):
    tl.static_print(value)

EARLY = TOTAL = 0
for step in range(3):
    TOTAL += step

@triton.autotune(configs=[triton.Config({"B": b}) for b in (1, 2)], key=[])
@triton.jit
def kernel(pointer):
    BODY

if __name__ == "__main__":
    SIZE = 99
"""


def compile_body(folder, body, newline="\n"):
    text = MODULE.replace("    BODY", textwrap.indent(body, "    "))
    (folder / "module.py").write_bytes(text.replace("\n", newline).encode())
    command = [PROGRAM, "compile", "module.py", "kernel", "--signature", "*fp32", "--emit", "ir"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "body, printed",
    [
        ("show((SIZE, EARLY))", "(4, 0)"),
        ("show()", "6"),
        ("show((ROWS, COLUMNS, DTYPE, MODE))", "(2, 7, fp16, 'wide')"),
        ("show(round_up(digits(12345)))", "8"),
        ("show(rint(squash(tl.load(pointer))))", "fp32"),
    ],
)
def test_names_have_the_values_that_python_would_give(tmp_path, body, printed, newline):
    done = compile_body(tmp_path, body, newline)
    assert (done.returncode, done.stderr.strip()) == (0, printed)


@pytest.mark.parametrize(
    "body, explanation",
    [
        ("show(DEVICE)", "cannot work out 'DEVICE' (module.py:17): torch is outside this file"),
        ("show(FAST)", "cannot work out 'FAST' (module.py:23)"),
        ("show(TOTAL)", "it is assigned in a loop"),
        ("sibling.helper(pointer)", " .sibling is outside this file"),
        ("show(Skipped)", "'Skipped' is not defined"),
        ("x = = 1", "invalid syntax"),
    ],
)
def test_what_needs_python_is_explained(tmp_path, body, explanation):
    done = compile_body(tmp_path, body)
    assert done.returncode == 1
    line = MODULE.splitlines().index("    BODY") + 1
    assert done.stderr.startswith(f"module.py:{line}: error: ") and explanation in done.stderr


PACKAGE = {
    "pkg/__init__.py": "from . import sizes\nfrom .sizes import *",
    "pkg/sizes.py": "from pkg.ops.main import LOCAL\nWIDTH = 2 * LOCAL\n_HIDDEN = 1",
    "pkg/ops/__init__.py": "from ..ops import *",
    "pkg/ops/loop.py": "from .loop import itself\nfrom elsewhere import FLAG",
    "pkg/ops/helpers.py": """
        import triton
        from packaging import version
        LOCAL = 100
        if version.parse(triton.__version__) >= version.parse("3.0.0"):
            @triton.jit
            def shift(x, by=LOCAL):
                return x + by + LOCAL + missing if by < 0 else x + by + LOCAL
    """,
}


def compile_in_package(folder, imports, body, start):
    main = f"import triton.language as tl\n{imports}\nLOCAL = 4\ndef kernel(p):\n    {body}\n"
    for name, text in {**PACKAGE, "pkg/ops/main.py": main}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    path = os.path.relpath("pkg/ops/main.py", start)
    command = [PROGRAM, "compile", path, "kernel", "--signature", "*i32", "--emit", "ir"]
    return subprocess.run(command, cwd=folder / start, capture_output=True, text=True)


@pytest.mark.parametrize("start", [".", "pkg/ops"])
@pytest.mark.parametrize(
    "imports, value, expected",
    [
        ("from helpers import shift", "shift(LOCAL)", 204),
        ("from . import helpers as h", "h.shift(h.LOCAL, 17)", 217),
        ("from ..sizes import WIDTH", "WIDTH + 300", 308),
        ("import pkg.ops.helpers", "pkg.ops.helpers.shift(pkg.sizes.WIDTH)", 208),
        ("from pkg import *", "WIDTH + 500", 508),
    ],
)
def test_imports_are_followed_within_the_package(tmp_path, imports, value, expected, start):
    done = compile_in_package(tmp_path, imports, f"tl.store(p, {value})", start)
    assert done.returncode == 0 and f" {expected}" in done.stdout, done.stderr


@pytest.mark.parametrize(
    "imports, body, explanation",
    [
        (
            "from .helpers import shift",
            "shift(1, -1)",
            "pkg/ops/helpers.py:8: error: 'missing' is not defined",
        ),
        ("from .loop import itself", "itself", "is outside this file"),
        ("from .loop import FLAG", "1 if FLAG else 2", "(pkg/ops/loop.py:2): elsewhere.FLAG is outside"),
        ("from pkg import *\nfrom . import *", "_HIDDEN", "'_HIDDEN' is not defined"),
        ("from . import *", "absent", "'absent' is not defined"),
        ("from . import helpers", "helpers.loop", "has no attribute 'loop'"),
    ],
)
def test_faults_in_other_files_are_placed(tmp_path, imports, body, explanation):
    done = compile_in_package(tmp_path, imports, body, ".")
    assert done.returncode == 1 and explanation in done.stderr, done.stderr

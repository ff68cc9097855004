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
        ("show((ROWS, COLUMNS, DTYPE, MODE))", "(2, 7, fp16, wide)"),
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
        ("show(DEVICE)", "cannot work out 'DEVICE' (line 17): torch is outside this file"),
        ("show(FAST)", "cannot work out 'FAST' (line 23)"),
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

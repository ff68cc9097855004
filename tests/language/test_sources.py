"""Where a kernel's text may come from, and what it may look like."""

import os
import pty
import runpy
import subprocess
import sys

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import define

FILL = """\
@eft.jit
def fill(out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, 3 * i)
"""
IMPORTS = "import array, eft, eft.language as tl\n"
LAUNCH = "out = array.array('i', [0] * 4); fill[(1,)](out, 4); print('sum', sum(out))\n"
OFFSET = 5


def launched(kernel, *arguments):
    out = np.zeros(4, np.int32)
    kernel[(1,)](out, *arguments)
    return out.tolist()


def test_jit_takes_text():
    text = """
        @eft.jit
        def shift(i):
            return i + OFFSET
        def fill(out, N: tl.constexpr):
            tl.store(out + tl.arange(0, N), shift(tl.arange(0, N)))
    """
    assert launched(eft.jit(text), 4) == [5, 6, 7, 8]
    assert launched(eft.jit(FILL), 4) == [0, 3, 6, 9]
    with pytest.raises(eft.CompilationError, match=r"<kernel \w+>:2: error: 'y' is not defined"):
        launched(eft.jit("def faulty(x):\n    y"))
    with pytest.raises(ValueError, match="no `def`"):
        eft.jit("x = 1")


def test_exec_finds_the_very_text_that_it_ran():
    decoy, text, scope = FILL.replace("3", "3.0"), FILL.replace("3", "7"), {"eft": eft, "tl": tl}
    exec(text, scope)
    assert launched(scope["fill"], 4) == [0, 7, 14, 21] and decoy
    with pytest.raises(ValueError, match="pass its text to eft.jit"):
        exec(FILL.replace("3", "8"), scope)


@pytest.mark.parametrize("route", ["argument", "redirection", "terminal"])
def test_the_interpreter_needs_no_file(tmp_path, route):
    program = f"{IMPORTS}{FILL.replace('3', '2')}\n{FILL}\n{LAUNCH}"
    (tmp_path / "input").write_text(program)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{program}exit()\n".encode())
    environment = {
        **os.environ,
        "HOME": str(tmp_path),
        "PYTHON_BASIC_REPL": "1",
        "PYTHONPATH": os.path.dirname(eft.__path__[0]),
    }
    with open(tmp_path / "input") as file:
        done = subprocess.run(
            [sys.executable, *(["-c", program] if route == "argument" else [])],
            stdin=file if route == "redirection" else terminal,
            stdout=terminal,
            stderr=subprocess.PIPE,
            env=environment,
            timeout=60,
        )
    assert b"sum 18" in os.read(keyboard, 1 << 16), done.stderr
    os.close(keyboard)
    os.close(terminal)


VARIANTS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "names": lambda text: text.replace("fill(", "füllen(").replace("out", "输出").encode(),
    "folded names": lambda text: text.replace("out", "\u00b5").replace("3 *", "\ufb01 *").encode(),
    "Latin-1": lambda text: f"# coding: latin-1\n{text.replace('out', 'été')}".encode("latin-1"),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_in_any_convention(device, tmp_path, variant):
    path = tmp_path / "módulo.py"
    path.write_bytes(VARIANTS[variant](f"import eft, eft.language as tl\nfi = 3\n{FILL}"))
    (kernel,) = [each for each in runpy.run_path(str(path)).values() if isinstance(each, eft.JITFunction)]
    out = device.put(np.zeros(4, np.int32))
    kernel[(1,)](out, 4)
    assert device.get(out).tolist() == [0, 3, 6, 9]


META = """
@triton.jit
def scale(x, **meta):
    return x * meta["FACTOR"]

@triton.autotune([triton.Config({"BLOCK": 4}, num_warps=1)], key=["n"])
@triton.jit
def kernel(out, n, **META):
    BLOCK = META["BLOCK"]
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = 0
    for _ in range(META["num_warps"] + 1):
        total += 1
    tl.store(out + i, scale(i, **META) + total, i < n)
"""


def test_meta_parameters_of_triton_1(device):
    kernel, out = define(META)["kernel"], device.put(np.zeros(10, np.int32))
    for factor in (2, 3):
        kernel[lambda meta: (eft.cdiv(meta["n"], meta["BLOCK"]),)](out, 10, FACTOR=factor)
        assert device.get(out).tolist() == [factor * i + 2 for i in range(10)]
    with pytest.raises(eft.CompilationError, match="no meta-parameter 'FACTOR'"):
        kernel[(1,)](out, 10)


def test_heuristics_of_triton_1():
    text = """
        @eft.heuristics({"BLOCK": lambda *args, **meta: args[1] * meta["TIMES"]})
        @eft.jit
        def fill(out, n, **meta):
            tl.store(out + tl.arange(0, meta["BLOCK"]), n)
    """
    out = np.zeros(8, np.int32)
    eft.jit(text)[(1,)](out, 3, TIMES=2)
    assert out.tolist() == [3] * 6 + [0] * 2

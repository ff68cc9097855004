"""Each limit of the language lets a large kernel through, and stops a larger one quickly."""

import resource
import subprocess

import pytest

from .test_files import PROGRAM


def nested_ifs(depth):
    return "".join(f"{' ' * level}if n > {level}:\n" for level in range(depth)) + " " * depth + "n += 1"


def calls(depth):
    return f"n = descend(n, {depth})"


# The body of a kernel as a function of its size, a size that passes, one that does not, and the refusal.
LIMITS = {
    "source": (lambda size: "#" * size, 8_000_000, 8_400_000, "longer than 8388608 bytes"),
    "brackets": (lambda size: f"n = {'(' * size}n{')' * size}", 90, 100_000, "nested too deeply"),
    "blocks": (nested_ifs, 90, 2000, "nested too deeply"),
    "operators": (lambda size: "n = n" + " + n" * size, 500, 100_000, "nested too deeply"),
    "calls": (calls, 120, 10**9, "nested too deeply"),
    "one range": (lambda size: f"for i in tl.static_range({size}): n += i", 65536, 10**9, "more than 65536"),
    "unrolling": (
        lambda size: f"for i in tl.static_range({size}):\n for j in tl.static_range({size}): n += j",
        300,
        60000,
        "too large once unrolled",
    ),
    "inlining": (lambda size: f"n = fork(n, {size})", 14, 60, "too large once unrolled"),
    "chains": (
        lambda size: f"x = tl.arange(0, 2)\nfor i in tl.static_range({size}): x *= n\nn = tl.sum(x)",
        8000,
        8200,
        "a chain of more than 8192",
    ),
    "elements": (lambda size: f"n = tl.sum(tl.arange(0, {size}))", 2**20, 2**20 + 1, "more than 1048576"),
    "axes": (lambda size: f"n = tl.sum(tl.full((2,) * {size}, n, n.dtype))", 8, 9, "at most 8 axes"),
    "tuples": (lambda size: f"n = sum((n,) * {size})", 4000, 10**9, "more than 4096 values"),
}

MODULE = """\
import triton.language as tl
def descend(n, depth: tl.constexpr):
    return descend(n + 1, depth - 1) if depth else n
def fork(n, depth: tl.constexpr):
    return fork(fork(n, depth - 1), depth - 1) if depth else n * n
def kernel(out, n):
"""


def allow_little():
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def compile_body(folder, body, options=("--emit", "ir")):
    lines = [*body.split("\n"), "tl.store(out, n)"]
    (folder / "large.py").write_text(MODULE + "".join(f"    {line}\n" for line in lines))
    command = [PROGRAM, "compile", "large.py", "kernel", "--signature", "*i32,i32", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, preexec_fn=allow_little)


@pytest.mark.parametrize("limit", LIMITS)
def test_limit(tmp_path, limit):
    body, allowed, refused, refusal = LIMITS[limit]
    done = compile_body(tmp_path, body(allowed))
    assert done.returncode == 0, done.stderr[:500]
    done = compile_body(tmp_path, body(refused))
    assert done.returncode == 1 and refusal in done.stderr[:500]


def test_nested_loops_reach_ptx_in_little_time(tmp_path):
    """An analysis that began each inner loop anew would double its work with each level."""
    loops = "".join(f"{' ' * level}for i in range(n):\n{' ' * level} m += i\n" for level in range(40))
    done = compile_body(tmp_path, f"m = 0\n{loops}n = m", ("--target", "sm_80"))
    assert done.returncode == 0 and done.stdout.count("bra.uni") == 80

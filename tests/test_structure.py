"""The shape of the C code: the order of its folders, where it calls the OS, and circles of calls."""

import graphlib
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = "base ir front opt safety cpu gpu compile device launch tune ops model doctor cli".split()
# The command reads text in any encoding, and the doctor searches it. Neither is a call to the OS.
LIBRARY_HEADERS = {"iconv.h", "regex.h"}
C_HEADERS = {
    *("assert.h", "ctype.h", "errno.h", "fenv.h", "float.h", "inttypes.h", "limits.h", "locale.h", "math.h"),
    *("setjmp.h", "stdarg.h", "stdatomic.h", "stdbool.h", "stddef.h", "stdint.h", "stdio.h", "stdlib.h"),
    *("string.h", "immintrin.h", "cpuid.h"),
}
# Each group walks a nested structure, so its files may call each other.
RECURSIONS = {
    "the grammar, while parsing": r"src/front/parse_(expression|literal)\.c",
    "the grammar, while lowering": r"src/front/(builtin/\w+|aggregate|attribute|branch|call|compare"
    r"|expression|fold|host|library|loop|statement|subscript|tensor|range)\.c",
    "the IR, into formulas": r"src/safety/(elements|loops)\.c",
    "the IR, into steps": r"src/cpu/(plan|control|combine)\.c",
    "the IR, into PTX": r"src/gpu/ptx/(emit|control|combine|strips)\.c",
}


def sources(folder):
    return sorted((ROOT / "src" / folder).rglob("*.[ch]"))


def test_every_folder_has_its_place():
    assert sorted(FOLDERS) == sorted(path.name for path in (ROOT / "src").iterdir())


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_uses_only_those_before_it(folder):
    allowed = set(FOLDERS[: FOLDERS.index(folder) + 1])
    for path in sources(folder):
        assert set(re.findall(r'#include "(\w+)/', path.read_text())) <= allowed, path


@pytest.mark.parametrize("folder", FOLDERS[1:])
def test_only_base_calls_the_os(folder):
    for path in sources(folder):
        assert set(re.findall(r"#include <(.*)>", path.read_text())) <= C_HEADERS | LIBRARY_HEADERS, path


def compiled_files():
    """Pairs of a source's name and its object."""
    for path in [*(ROOT / "src").rglob("*.c"), *(ROOT / "python/binding").glob("*.c")]:
        name = path.relative_to(ROOT).as_posix()
        if name.startswith("src"):
            found = (ROOT / "build/CMakeFiles").glob(f"*.dir/{name}.o")
        else:
            found = (ROOT / "build/python/binding/CMakeFiles").glob(f"*.dir/{path.name}.o")
        yield from ((name, compiled) for compiled in found)


def test_no_files_call_each_other_in_a_circle():
    definers, needs = {}, {}
    for name, compiled in compiled_files():
        unit = next((group for group, pattern in RECURSIONS.items() if re.fullmatch(pattern, name)), name)
        listing = subprocess.run(["nm", "-Pg", compiled], capture_output=True, text=True, check=True).stdout
        for symbol, kind, *_ in map(str.split, listing.splitlines()):
            if kind == "U":
                needs.setdefault(unit, set()).add(symbol)
            else:
                definers[symbol] = unit
    if not needs:
        pytest.skip("needs the objects of `make build`")
    calls = {
        unit: {definers[s] for s in symbols if s in definers} - {unit} for unit, symbols in needs.items()
    }
    order = list(graphlib.TopologicalSorter(calls).static_order())  # Raises CycleError, with the circle.
    assert order.index("src/base/arena.c") < order.index("src/cli/main.c")

"""Writes seeds for the libFuzzer targets, from the repository's own kernels and cases: a folder for each."""

import ast
import keyword
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import eft.language as tl

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / "build/bin/eft"
IMPORTS = "import triton as eft\nimport triton\nimport triton.language as tl\n"


def guess_entry(parameter, body):
    """A wrong guess still makes a seed, though one that reaches less far."""
    name = parameter.arg
    if parameter.annotation:
        return "fp16" if re.search(rf"\.to\({name}\)|dtype={name}", body) else "16"
    return (
        "*fp32:16"
        if re.search(rf"(load|store\w*|atomic_\w+|_ptr|descriptor)\(\s*{name}\b|= {name} \+", body)
        else "i32"
    )


def kernels():
    """Each jit function as a file of its own, with the functions that it calls."""
    for path in sorted(
        path for folder in ("tests", "bench", "examples") for path in (ROOT / folder).rglob("*.py")
    ):
        text = path.read_text()
        found = {
            node: "@eft.jit\n"
            + textwrap.dedent(" " * node.col_offset + ast.get_source_segment(text, node))
            + "\n"
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.FunctionDef) and "jit" in "".join(map(ast.unparse, node.decorator_list))
        }
        for node, body in found.items():
            signature = ",".join(guess_entry(parameter, body) for parameter in node.args.args)
            helpers = [found[other] for other in found if other.name != node.name and f"{other.name}" in body]
            yield node.name, signature, "".join([f"# {node.name} {signature}\n", IMPORTS, *helpers, body])


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(contents)
    return path


def main(folder):
    for index, (name, signature, text) in enumerate(kernels()):
        path = write(folder / f"source/{index}", text)
        command = [PROGRAM, "compile", path, name, "--signature", signature, "--emit", "ir"]
        write(folder / f"ir/{index}", subprocess.run(command, capture_output=True, text=True).stdout)
    words = [*keyword.kwlist, *(f"tl.{name}" for name in dir(tl) if not name.startswith("_"))]
    write(folder / "words", "".join(f'"{word}"\n' for word in words))

    texts = [path.read_text() for path in sorted((ROOT / "tests/doctor/cases").glob("*.txt"))]
    for index, text in enumerate(texts + (ROOT / "tests/doctor/wordings.txt").read_text().split("\n== ")):
        write(folder / f"doctor/{index}", text)

    write(folder / "cache/sizes-that-wrap", "").write_bytes(bytes([0, 71, 0, 128, 87, 0, 128]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

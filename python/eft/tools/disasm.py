"""A cubin's SASS, as the CUDA toolkit's `cuobjdump` prints it."""

from __future__ import annotations

import subprocess
import tempfile


def extract(file_path: str, fun: str | None) -> str:
    """Of the kernel named `fun`, or of all."""
    choice = ["-fun", fun] if fun else []
    return subprocess.check_output(["cuobjdump", *choice, "-sass", file_path], text=True)


def get_sass(cubin_asm: bytes, fun: str | None = None) -> str:
    with tempfile.NamedTemporaryFile(buffering=0) as cubin:
        cubin.write(cubin_asm)
        return extract(cubin.name, fun)

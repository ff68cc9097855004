"""The work of `eft enable` and `eft disable`: a .pth file that starts the hook in a whole environment."""

from __future__ import annotations

import site
import sys
import sysconfig
from pathlib import Path

from . import HOME, HOOK_FOLDER


def switch_file() -> Path:
    """Beside eft if Python reads .pth files there, as after `pip install --user`."""
    is_read = HOME in (*site.getsitepackages(), site.getusersitepackages())
    return Path(HOME if is_read else sysconfig.get_path("purelib"), "eft-dropin.pth")


def enable() -> str:
    hook = str(Path(HOOK_FOLDER, "_eft_hook.py"))
    # The file outlives `pip uninstall`, and must then do nothing.
    switch_file().write_text(
        f"import os, sys; os.path.isfile({hook!a}) and "
        f"(sys.path.append({HOOK_FOLDER!a}), __import__('_eft_hook').activate())\n"
    )
    return f"`import triton` now gives eft in {sys.prefix}; `eft disable` undoes this"


def disable() -> str:
    if not switch_file().exists():
        return f"eft was not enabled in {sys.prefix}"
    switch_file().unlink()
    return f"`import triton` no longer gives eft in {sys.prefix}"


if __name__ == "__main__":
    try:
        print({"enable": enable, "disable": disable}[sys.argv[1]]())
    except OSError as error:
        sys.exit(
            f"eft: cannot change {error.filename}: {error.strerror}\n"
            "hint: use a virtual environment, or run one program with `python -m eft`"
        )

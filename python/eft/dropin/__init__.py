"""The drop-in, under which `import triton` gives eft.

The folder `path` holds the import hook and the package that programs import as `triton`. It reaches an
interpreter in one of three ways: from `install`, through PYTHONPATH in a child, or from the .pth file that
`eft enable` writes.
"""

from __future__ import annotations

import importlib
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
HOOK_FOLDER = os.path.join(_HERE, "path")
HOME = os.path.dirname(os.path.dirname(_HERE))  # The folder that `import eft` looks in.


def install() -> None:
    """Makes `import triton` give eft, in this process and in the Python processes that it starts."""
    triton = sys.modules.get("triton")
    if triton is not None and not hasattr(triton, "__eft_version__"):
        raise RuntimeError(
            "Triton is already imported, so eft cannot take its place in this process. Call eft.install() "
            "before the imports that bring it in (torch.optim and transformers do), or start the program "
            "with `python -m eft`. In a notebook, restart the kernel first."
        )
    if HOOK_FOLDER not in sys.path:
        sys.path.append(HOOK_FOLDER)
    importlib.import_module("_eft_hook").activate()
    pass_to_children()


def pass_to_children() -> None:
    """Turns the drop-in on for every interpreter that inherits this process's environment."""
    folders = [HOOK_FOLDER]
    if os.environ.get("PYTHONPATH"):
        folders += os.environ["PYTHONPATH"].split(os.pathsep)
    # A child must find eft too. Listing a whole site-packages would shadow its standard library.
    if not HOME.endswith("-packages"):
        folders.append(HOME)
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(folders))

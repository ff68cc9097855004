"""Turns the drop-in on in a child process, then gives way to the sitecustomize that this one hides."""

import os
import sys

import _eft_hook


def _run_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    places = [(index, folder) for index, folder in enumerate(sys.path) if os.path.abspath(folder) == here]
    for _, folder in places:
        sys.path.remove(folder)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)
        for index, folder in places:
            sys.path.insert(index, folder)


_eft_hook.activate()
_run_hidden_sitecustomize()

"""`python -m eft`: starts Python afresh with the drop-in on, so a program runs exactly as under `python`."""

from __future__ import annotations

import os
import subprocess
import sys

from . import __version__, dropin

USAGE = """\
usage: python -m eft SCRIPT.py [ARGUMENT...]
       python -m eft -m MODULE [ARGUMENT...]
       python -m eft -c CODE [ARGUMENT...]

Runs a program so that `import triton` gives eft, in it and in the Python processes that it starts.
To do the same for a whole environment, run `eft enable`."""


def main(arguments: list[str]) -> int:
    if not arguments:
        print(USAGE, file=sys.stderr)
        return 2
    if arguments[0] in ("-h", "--help", "--version"):
        print(f"eft {__version__}" if arguments[0] == "--version" else USAGE)
        return 0
    if sys.flags.ignore_environment or sys.flags.no_site or arguments[0] in ("-E", "-I", "-S"):
        print(
            "eft: -E, -I and -S keep the drop-in from starting; call eft.install() instead", file=sys.stderr
        )
        return 2
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.stdout, "write_through", False):
        flags.append("-u")
    dropin.pass_to_children()
    os.execv(sys.executable, [sys.executable, *flags, *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

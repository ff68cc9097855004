"""Prints the public names of the real Triton, or with `--lacking`, those of a list that cannot be had.

A name is public if a package exports it, or one of the modules in LEAVES defines it."""

import importlib
import pkgutil
import sys

import triton

LEAVES = ("triton.errors", "triton.testing", "triton.language.math", "triton.language.target_info")
PACKAGES_OF_LEAVES = ("triton.tools", "triton.language.extra")


def names_in(module):
    if hasattr(module, "__all__"):
        return [name.rpartition(".")[2] for name in module.__all__]
    return [
        name
        for name, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", None) == module.__name__
    ]


def list_names(name, excluded):
    yield name
    if any(name == f"triton.{each}" for each in excluded):
        return
    module = importlib.import_module(name)
    yield from (f"{name}.{each}" for each in names_in(module) if not each.startswith("_"))
    for child in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        is_public = child.ispkg or child.name in LEAVES or name.startswith(PACKAGES_OF_LEAVES)
        if is_public and not child.name.startswith(f"{name}._"):
            yield from list_names(child.name, excluded)


def is_offered(name):
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return False
    return True


if sys.argv[1] == "--lacking":
    print(*(name for name in sys.argv[2:] if not is_offered(name)), sep="\n")
else:
    print(triton.__version__, *list_names("triton", excluded=sys.argv[1:]), sep="\n")

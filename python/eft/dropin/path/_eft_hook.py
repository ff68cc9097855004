"""The import hook of the drop-in.

It runs whenever an interpreter starts, so it imports nothing new until a program asks for triton or torch.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType

# Libraries choose code paths by this number, and some refuse the releases between 3.4 and this one.
TRITON_VERSION = "3.7.1"

# These parts of `triton`, and all below them, are eft's own modules under a second name.
_SHARED = ("language", "runtime", "testing", "tools")

# What to call once a module has been imported: functions of eft.dropin.
_ADAPTERS = {
    "torch": ["torch_cpu.accept_cpu_devices"],
    "torch._dynamo": ["torch_cpu.trace_cpu_devices", "torch_compile.break_graphs_at_launches"],
    "torch._inductor.compile_fx": ["torch_compile.keep_inductor_off_triton"],
}


def activate() -> None:
    if Hook not in sys.meta_path:
        sys.meta_path.insert(0, Hook)
        for name in _ADAPTERS:
            if name in sys.modules:
                _adapt(sys.modules[name])


class Hook:
    """Finds `triton` and its metadata, and watches for the modules that need adapting."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name in _ADAPTERS:
            return _watched_spec(name, path)
        top, _, rest = name.partition(".")
        if top != "triton":
            return None
        from importlib.machinery import ModuleSpec, PathFinder
        from importlib.util import find_spec

        if not rest:
            return PathFinder.find_spec(name, [os.path.dirname(__file__)])
        if rest.partition(".")[0] in _SHARED and find_spec(f"eft.{rest}"):
            return ModuleSpec(name, cls)  # type: ignore[arg-type]
        return None

    @staticmethod
    def create_module(spec: "ModuleSpec") -> None:
        return None

    @staticmethod
    def exec_module(module: "ModuleType") -> None:
        """An import gives whatever sys.modules holds after this, so eft's module stays as it is."""
        from importlib import import_module

        sys.modules[module.__name__] = import_module(module.__name__.replace("triton", "eft", 1))

    @staticmethod
    def find_distributions(context: "DistributionFinder.Context") -> "Iterator[Distribution]":
        # Installers name the folders to search, and must see what is really there.
        if context.path is sys.path and (context.name or "triton").lower() == "triton":
            yield _distribution()


def _distribution() -> "Distribution":
    from importlib.metadata import PathDistribution
    from pathlib import Path

    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: triton\nVersion: {TRITON_VERSION}\nSummary: eft\n",
        "top_level.txt": "triton\n",
    }

    class Triton(PathDistribution):
        def read_text(self, filename: "str | os.PathLike[str]") -> "str | None":
            return files.get(str(filename))

    return Triton(Path(__file__).with_name("triton"))


def _watched_spec(name: str, path: "Sequence[str] | None") -> "ModuleSpec | None":
    """The spec that the finders after this one give, with `_adapt` added to its loading."""
    later = sys.meta_path[sys.meta_path.index(Hook) + 1 :]
    specs = (finder.find_spec(name, path) for finder in later if hasattr(finder, "find_spec"))
    spec = next(filter(None, specs), None)
    if spec is not None and spec.loader is not None:
        load = spec.loader.exec_module

        def load_and_adapt(module: "ModuleType") -> None:
            load(module)
            if module.__name__ == name:  # A loader may serve many modules.
                _adapt(module)

        spec.loader.exec_module = load_and_adapt  # type: ignore[method-assign]
    return spec


def _adapt(module: "ModuleType") -> None:
    from importlib import import_module
    from importlib.util import find_spec

    # A child may be the Python of another environment, which has torch but no eft.
    for name in _ADAPTERS[module.__name__] if find_spec("eft") else []:
        owner, function = name.split(".")
        try:
            getattr(import_module(f"eft.dropin.{owner}"), function)(module)
        except (AttributeError, ImportError) as error:
            # Adapters reach into torch's internals. Their moving must not stop a program that only trains.
            import_module("warnings").warn(
                f"eft could not adapt {module.__name__} ({error}), so torch.compile may fail under the "
                "drop-in. Eager code is unaffected; eft is tested with torch 2.11."
            )

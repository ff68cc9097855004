"""The import hook of the drop-in.

It runs whenever an interpreter starts, so it imports nothing new until a program asks for triton or torch.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType

# Libraries choose code paths by these numbers.
VERSIONS = {"triton": "3.9.0", "causal_conv1d": "1.5.2"}

# Mamba's CUDA extensions, for which the folder beside this one has stand-ins.
_EXTENSIONS = ("causal_conv1d", "causal_conv1d_cuda", "selective_scan_cuda")

# These parts of `triton`, and all below them, are eft's own modules under a second name.
_SHARED = ("knobs", "language", "runtime", "testing", "tools")

_OUT_OF_SCOPE = {
    "triton.backends.amd": "AMD's GPUs",
    "triton.language.extra.hip": "AMD's GPUs",
}

# These, and all below them, can be imported but not used.
_ABSENT = ("experimental", "profiler")

# What to call once a module has been imported: functions of eft.dropin.
_ADAPTERS = {
    "torch": ["torch_cpu.accept_cpu_devices"],
    "torch._dynamo": ["torch_cpu.trace_cpu_devices", "torch_kernels.trace_heuristics"],
    "torch._dynamo.device_interface": ["inductor.accept_old_gpus"],
    "torch._higher_order_ops.triton_kernel_wrap": ["torch_kernels.report_writes"],
    "torch._inductor.async_compile": ["inductor.assemble_in_threads"],
    "torch._inductor.codegen.triton": ["inductor.assemble_while_writing"],
    "torch._inductor.codegen.wrapper": ["pasting.complete_sources"],
    "torch._inductor.compile_fx": ["inductor.accept_bfloat16", "inductor.fall_back_if_unadapted"],
    "torch._inductor.config": ["inductor.choose_cpu_backend"],
    "torch._inductor.runtime.triton_helpers": ["inductor.replace_helpers"],
    "torch._inductor.runtime.triton_heuristics": [
        "inductor.describe_caller",
        "inductor.refuse_static_launcher",
        "torch_kernels.tune_on_copies",
    ],
    "mamba_ssm.modules.mamba_simple": ["mamba_layers.call_submodules"],
    "mamba_ssm.modules.mamba2": ["mamba_layers.call_submodules"],
    "mamba_ssm.modules.mamba2_simple": ["mamba_layers.call_submodules"],
}

unadapted: "dict[str, str]" = {}  # Why, by the name of each module whose adapter failed.


def activate() -> None:
    if Hook not in sys.meta_path:
        sys.meta_path.insert(0, Hook)
        for name in _ADAPTERS:
            if name in sys.modules:
                _adapt(sys.modules[name])


def guard_layers() -> None:
    """Adapts again the Mamba layers that are loaded. It changes none that is adapted already."""
    for name, module in list(sys.modules.items()) if Hook in sys.meta_path else ():
        if module is not None and is_transformers_model(name):
            _guard_model(module)
        elif module is not None and name in _ADAPTERS and name.startswith("mamba_ssm."):
            _adapt(module)


class Hook:
    """Finds `triton`, the extensions and their metadata, and watches for the modules that need adapting."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name in _ADAPTERS:
            return watched_spec(cls, name, path, _adapt)
        if is_transformers_model(name):
            return watched_spec(cls, name, path, _guard_model)
        if name in _EXTENSIONS:
            return _extension_spec(name)
        top, _, rest = name.partition(".")
        if top != "triton":
            return None
        from importlib.machinery import ModuleSpec, PathFinder
        from importlib.util import find_spec

        # A program that only asks whether the module exists must get None.
        is_import = sys._getframe(2).f_code.co_name != "find_spec"
        if rest.partition(".")[0] in _ABSENT and is_import:
            return ModuleSpec(name, _AbsentLoader, is_package=True)  # type: ignore[arg-type]
        if name in _OUT_OF_SCOPE and is_import:
            raise ModuleNotFoundError(
                f"No module named {name!r}: eft is standing in for Triton, and leaves out "
                f"{_OUT_OF_SCOPE[name]}. Remove the import, or run this program without eft.",
                name=name,
            )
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
        """An import gives whatever sys.modules holds after this, so eft's module stays as it is. A program
        that has made `module` from its spec keeps that one."""
        from importlib import import_module

        own = import_module(module.__name__.replace("triton", "eft", 1))
        sys.modules[module.__name__] = own
        vars(module).update(vars(own))

    @staticmethod
    def find_distributions(context: "DistributionFinder.Context") -> "Iterator[Distribution]":
        # Installers name the folders to search, and must see what is really there.
        for name in VERSIONS if context.path is sys.path else ():
            if (context.name or name).lower().replace("-", "_") == name and not _is_kept(name):
                yield _distribution(name)


class _AbsentLoader:
    @staticmethod
    def create_module(spec: "ModuleSpec") -> "ModuleType":
        from eft.dropin.absent import Absent

        return Absent(spec.name)

    @staticmethod
    def exec_module(module: "ModuleType") -> None:
        pass


def _is_kept(name: str) -> bool:
    """Whether this is an installed extension that the user prefers to eft's."""
    return (
        name in _EXTENSIONS
        and os.environ.get("EFT_KEEP_EXTENSIONS") == "1"
        and bool(_later_spec(Hook, name, None))
    )


def _extension_spec(name: str) -> "ModuleSpec | None":
    from importlib.machinery import PathFinder

    folder = os.path.join(os.path.dirname(os.path.dirname(__file__)), "extensions")
    return None if _is_kept(name) else PathFinder.find_spec(name, [folder])


def _distribution(name: str) -> "Distribution":
    from importlib.metadata import PathDistribution
    from pathlib import Path

    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {VERSIONS[name]}\nSummary: eft\n",
        "top_level.txt": f"{name}\n",
    }

    class StandIn(PathDistribution):
        def read_text(self, filename: "str | os.PathLike[str]") -> "str | None":
            return files.get(str(filename))

    return StandIn(Path(__file__).with_name(name))


def _later_spec(finder: object, name: str, path: "Sequence[str] | None") -> "ModuleSpec | None":
    later = sys.meta_path[sys.meta_path.index(finder) + 1 :]  # type: ignore[arg-type]
    specs = (other.find_spec(name, path) for other in later if hasattr(other, "find_spec"))
    return next(filter(None, specs), None)


def watched_spec(
    finder: object, name: str, path: "Sequence[str] | None", adapt: "Callable[[ModuleType], None]"
) -> "ModuleSpec | None":
    """The spec that the finders after this one give, with `adapt` added to its loading."""
    spec = _later_spec(finder, name, path)
    if spec is not None and spec.loader is not None:
        load = spec.loader.exec_module

        def load_and_adapt(module: "ModuleType") -> None:
            load(module)
            if module.__name__ == name:  # A loader may serve many modules.
                adapt(module)

        spec.loader.exec_module = load_and_adapt  # type: ignore[method-assign]
    return spec


def is_transformers_model(name: str) -> bool:
    return name.startswith("transformers.models.") and ".modeling_" in name


def _guard_model(module: "ModuleType") -> None:
    """A model that takes the stand-ins for kernels must not get other results from them."""
    from importlib import import_module
    from importlib.util import find_spec

    names = vars(module)
    uses_extensions = "causal_conv1d_fn" in names or any("Mixer" in name for name in names)
    if uses_extensions and find_spec("eft"):
        import_module("eft.dropin.transformers_kernels").guard(module)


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
            unadapted[module.__name__] = str(error)
            import_module("warnings").warn(
                f"eft could not adapt {module.__name__} ({error}), so torch.compile may run graphs unfused "
                "under the drop-in. Eager code is unaffected; eft is tested with torch 2.9 to 2.16."
            )

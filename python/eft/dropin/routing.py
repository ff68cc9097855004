"""`eft.accelerate()`: replaces other libraries' Mamba2 functions by eft's operators, as each is imported."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .path._eft_hook import watched_spec

_SCANS = ("mamba_chunk_scan_combined", "mamba_split_conv1d_scan_combined")
_CONVOLUTIONS = ("causal_conv1d_fn", "causal_conv1d_update", "causal_conv1d_varlen_states")

# Functions that eft.ops has under the same names, by the module that defines them.
_DEFINED = {
    "mamba_ssm.ops.triton.ssd_combined": _SCANS,
    "mamba_ssm.ops.triton.layernorm_gated": ("rmsnorm_fn",),
    "mamba_ssm.ops.triton.selective_state_update": ("selective_state_update",),
    "ssd.bi.ssd_combined": ("bimamba_chunk_scan_combined",),
    "ssd.bi.layernorm_gated": ("rmsnorm_fn",),
    "ssd.uni.ssd_combined": _SCANS,
    "ssd.uni.layernorm_gated": ("rmsnorm_fn",),
}
# These take their convolutions from causal_conv1d, and hold None for them if it is missing.
_LAYERS = ("mamba_ssm.modules.mamba2", "mamba_ssm.modules.mamba2_simple")


def accelerate() -> None:
    """Runs the Mamba2 layers of mamba_ssm, Bi-Mamba2 and transformers on `eft.ops`, in this process.

    It covers models that exist already and libraries that are imported later, with or without the drop-in.
    """
    if _Watcher in sys.meta_path:
        return
    sys.meta_path.insert(0, _Watcher)
    for name, module in list(sys.modules.items()):
        if _is_routed(name) and module is not None:
            _route(module)


class _Watcher:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return watched_spec(cls, name, path, _route) if _is_routed(name) else None


def _is_routed(name: str) -> bool:
    return (
        name in _DEFINED
        or name in _LAYERS
        or (name.startswith("transformers.models.") and ".modeling_" in name)
    )


def _route(module: ModuleType) -> None:
    ops, names = import_module("eft.ops"), vars(module)
    if module.__name__ in _DEFINED:
        for name in _DEFINED[module.__name__]:
            if name in names:
                _replace_everywhere(names[name], getattr(ops, name))
    elif module.__name__ in _LAYERS:
        names.update({name: getattr(ops, name) for name in _CONVOLUTIONS if name in names})
    else:
        import_module("eft.dropin.transformers_mamba2").route(module)


def _replace_everywhere(original: Any, replacement: Any) -> None:
    """Also in the modules that have imported it. Asking a lazy module for an attribute would make it load."""
    for module in list(sys.modules.values()):
        names = object.__getattribute__(module, "__dict__") if isinstance(module, ModuleType) else {}
        for alias in [alias for alias, value in list(names.items()) if value is original]:
            names[alias] = replacement

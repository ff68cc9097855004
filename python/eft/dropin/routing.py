"""`eft.accelerate()`: replaces other libraries' Mamba functions by eft's operators, as each is imported."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType

from .journal import Journal
from .path._eft_hook import is_transformers_model
from .watching import Watcher

_SCANS = ("mamba_chunk_scan_combined", "mamba_split_conv1d_scan_combined")
_CONVOLUTIONS = ("causal_conv1d_fn", "causal_conv1d_update", "causal_conv1d_varlen_states")
_BLOCK_NORMS = ("layer_norm_fn", "rms_norm_fn")

# Functions that mamba_functions.py or eft.ops has under the same names, by the module that defines them.
_DEFINED = {
    "mamba_ssm.ops.selective_scan_interface": ("selective_scan_fn", "mamba_inner_fn"),
    "mamba_ssm.ops.triton.ssd_combined": _SCANS,
    "mamba_ssm.ops.triton.layer_norm": _BLOCK_NORMS,
    "mamba_ssm.ops.triton.layernorm_gated": ("rmsnorm_fn",),
    "mamba_ssm.ops.triton.selective_state_update": ("selective_state_update",),
    "ssd.bi.ssd_combined": ("bimamba_chunk_scan_combined",),
    "ssd.bi.layer_norm": _BLOCK_NORMS,
    "ssd.bi.layernorm_gated": ("rmsnorm_fn",),
    "ssd.uni.ssd_combined": _SCANS,
    "ssd.uni.layer_norm": _BLOCK_NORMS,
    "ssd.uni.layernorm_gated": ("rmsnorm_fn",),
}
# Upstream's versions of these take more than eft's, such as float64, and stay in use for that.
_GENERAL = ("rmsnorm_fn", "selective_state_update", "selective_scan_fn", "mamba_inner_fn", *_BLOCK_NORMS)
# These take their convolutions from causal_conv1d, and hold None for them if it is missing.
_LAYERS = ("mamba_ssm.modules.mamba2", "mamba_ssm.modules.mamba2_simple", "mamba_ssm.modules.mamba_simple")
_BIDIRECTIONAL_LAYERS = "ssd.modules"


class Acceleration:
    """The one for the process. As a context manager, it is undone at the end."""

    def __init__(self) -> None:
        self._journal = Journal()
        self._watcher = Watcher(_is_routed, self._route)

    @property
    def routed(self) -> list[str]:
        """The full names of the functions and methods that have been replaced so far."""
        return sorted({change.path for change in self._journal.changes})

    def undo(self) -> None:
        """Gives the libraries their own functions back, and leaves later imports alone."""
        self._watcher.stop()
        self._journal.undo()
        # The drop-in passes over what it finds replaced, so it may now have work to do.
        if hook := sys.modules.get("_eft_hook"):
            hook.guard_layers()

    def __enter__(self) -> Acceleration:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return "\n  ".join([f"eft.accelerate() has replaced {len(self.routed)} functions", *self.routed])

    def _route(self, module: ModuleType) -> None:
        with self._journal.watching(module):
            if module.__name__ in _DEFINED:
                _route_functions(module, self._journal)
            elif module.__name__ in _LAYERS:
                _route_layers(module)
            elif module.__name__ == _BIDIRECTIONAL_LAYERS:
                import_module("eft.dropin.mamba_layers").fuse_bidirectional(module)
            else:
                import_module("eft.dropin.transformers_mixers").route(module)


def _is_routed(name: str) -> bool:
    return name in _DEFINED or name in (*_LAYERS, _BIDIRECTIONAL_LAYERS) or is_transformers_model(name)


_acceleration = Acceleration()


def accelerate() -> Acceleration:
    """Runs the Mamba layers of mamba_ssm, Bi-Mamba2 and transformers on `eft.ops`, in this process.

    It covers models that exist already and libraries that are imported later, with or without the drop-in.
    """
    _acceleration._watcher.start()
    return _acceleration


def _route_functions(module: ModuleType, journal: Journal) -> None:
    from .. import ops
    from . import mamba_functions
    from .fallback import standing_for, with_fallback

    for name in vars(module).keys() & _DEFINED[module.__name__]:
        own, replacement = getattr(module, name), getattr(mamba_functions, name, None) or getattr(ops, name)
        if name in _GENERAL:
            is_step = name == "selective_state_update"
            replacement = standing_for(own, with_fallback(replacement, own, is_step))
        journal.replace_everywhere(module, own, replacement)


def _route_layers(module: ModuleType) -> None:
    from .. import ops
    from ..ops._conv import update_without_history
    from . import fused_steps, mamba_layers

    for name in vars(module).keys() & _CONVOLUTIONS:
        setattr(module, name, getattr(ops, name))
    if hasattr(module, "causal_conv1d_update"):
        vars(module)["causal_conv1d_update"] = update_without_history
    mamba_layers.call_submodules(module)
    if hasattr(module, "Mamba2"):
        mamba_layers.separate_wholly(module.Mamba2)
        mamba_layers.take_skips_by_channel(module)
        fused_steps.fuse_in_mamba_ssm(module.Mamba2, module.RMSNormGated)

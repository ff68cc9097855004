"""Adapts Inductor, which reaches eft through `triton.compile`. Each function here is one patch of one module.

A patch reads what it replaces, so on a torch where that has moved it raises AttributeError. Graphs that need
Triton then run unfused, with a warning.
"""

from __future__ import annotations

import functools
import os
import shutil
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from ..language.sizes import next_power_of_2
from ..runtime.jit import jit

OLDEST_TORCH = "2.9"


def describe_caller(heuristics: ModuleType) -> None:
    """Tells `triton.compile` what Inductor knows of a kernel, and what it will do with it."""
    precompile = heuristics.CachingAutotuner._precompile_config

    @functools.wraps(precompile)
    def precompile_as_inductor(self: Any, *args: Any, **kwargs: Any) -> Any:
        compiler = import_module("triton.compiler.compiler")
        caller = compiler.Caller(
            only_runs=not self.inductor_meta.get("store_cubin"),
            checks_sizes=not self.custom_kernel,
            device=self.device_props.index,
        )
        outer = compiler.caller.set(caller)
        try:
            return precompile(self, *args, **kwargs)
        finally:
            compiler.caller.reset(outer)

    heuristics.CachingAutotuner._precompile_config = precompile_as_inductor


def refuse_static_launcher(heuristics: ModuleType) -> None:
    """It cannot launch eft's kernels. To find that out, torch would wait for each to be assembled before it
    went on to the next."""
    refuse = staticmethod(lambda *args, **kwargs: None)
    _replace(heuristics.StaticTritonCompileResult, "can_statically_launch", refuse)


def assemble_in_threads(async_compile: ModuleType) -> None:
    """Worker processes have no GPU to assemble with. Instead, a kernel is lowered at once, which is
    quick and sets eft's threads assembling. Inductor takes it up where it would wait for its workers."""
    compiles = async_compile.AsyncCompile
    finish, load = compiles.triton, async_compile._load_triton_kernel_from_source
    future, count_threads = async_compile.LambdaFuture, async_compile.get_compile_threads

    @functools.wraps(finish)
    def start(self: Any, kernel_name: str, source_code: str, *args: Any, **kwargs: Any) -> Any:
        rest = functools.partial(finish, self, kernel_name, source_code, *args, **kwargs)
        if count_threads() <= 1:  # Then nobody waits for futures.
            return rest()
        load(kernel_name, source_code).precompile(warm_cache_only=True)
        return future(rest)

    compiles.triton = start
    _replace(compiles, "use_process_pool", classmethod(lambda cls: False))
    _replace(compiles, "warm_pool", classmethod(lambda cls: None))


def assemble_while_writing(codegen: ModuleType) -> None:
    """Inductor starts on each kernel as soon as it is written, but only if it has workers."""
    count_threads = import_module("torch._inductor.async_compile").get_compile_threads
    _replace(codegen.async_compile, "use_process_pool", lambda: count_threads() > 1)


def _replace(owner: Any, name: str, value: Any) -> None:
    getattr(owner, name)
    setattr(owner, name, value)


def accept_old_gpus(interfaces: ModuleType) -> None:
    """torch refuses GPUs before sm_70, as Triton does."""
    _replace(interfaces.CudaInterface, "is_triton_capable", staticmethod(lambda device=None: True))


def accept_bfloat16(compile_fx: ModuleType) -> None:
    """torch skips a graph that has bf16 before sm_80. eft emulates it."""
    _replace(compile_fx, "_check_triton_bf16_support", lambda graph: None)


def choose_cpu_backend(config: ModuleType) -> None:
    """With no C++ compiler, Inductor's own code for the CPU cannot be built, but its Triton code can."""
    compilers = [name for name in config.cpp.cxx if name]
    if config.cpu_backend == "cpp" and not any(map(shutil.which, compilers)):
        _set_default(config, "cpu_backend", "triton")
        # It times fusions in a way that only works on a GPU.
        if not os.path.exists("/dev/nvidiactl"):
            _set_default(config, "benchmark_epilogue_fusion", False)


def _set_default(config: Any, name: str, value: Any) -> None:
    """A plain assignment may hold only for the thread that makes it."""
    config._config[name].default = value


@jit
def _if_mask(mask, value):  # type: ignore[no-untyped-def]
    if mask is None:
        return None
    else:
        return value


def replace_helpers(helpers: ModuleType) -> None:
    """Two helpers are written against Triton's IR builder. Two more would make whichever device the last
    graph was for the active one of the whole process; eft's launches go where their tensors are."""
    _replace(helpers, "constexpr_next_power_of_2", next_power_of_2)
    _replace(helpers, "if_mask", _if_mask)
    _replace(helpers, "set_driver_to_cpu", lambda: None)
    _replace(helpers, "set_driver_to_gpu", lambda: None)


def fall_back_if_unadapted(inductor: ModuleType) -> None:
    compile_fx = inductor.compile_fx

    @functools.wraps(compile_fx)
    def compile_if_adapted(model_: Any, example_inputs_: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        failure = _find_failure()
        if not failure or not _needs_triton(model_, example_inputs_):
            return compile_fx(model_, example_inputs_, *args, **kwargs)
        if inductor.V.aot_compilation:
            raise NotImplementedError(
                f"{failure}, so AOTInductor cannot use it; export this model without eft"
            )
        warnings.warn(f"{failure}, so torch.compile runs this graph unfused, at eager speed.", stacklevel=1)
        return model_.forward

    vars(inductor)["compile_fx"] = compile_if_adapted


def _find_failure() -> str | None:
    for name in ("async_compile", "runtime.triton_heuristics"):  # Which sets off their adapters.
        import_module(f"torch._inductor.{name}")
    if import_module("torch").__version__ < OLDEST_TORCH:
        return f"eft stands in for Triton and serves Inductor from torch {OLDEST_TORCH} on"
    for module, reason in import_module("_eft_hook").unadapted.items():
        if module.startswith("torch._inductor"):
            return f"eft stands in for Triton and could not adapt {module} ({reason})"
    return None


def _needs_triton(graph_module: Any, inputs: Sequence[Any]) -> bool:
    """Whether the graph touches a GPU or holds a user's kernel, or Inductor writes Triton for the CPU too."""
    from torch._inductor import config
    from torch.utils._pytree import tree_leaves

    graphs = [module.graph for module in graph_module.modules() if hasattr(module, "graph")]
    nodes = [node for graph in graphs for node in graph.nodes]
    values = tree_leaves([inputs, [node.meta.get("example_value", node.meta.get("val")) for node in nodes]])
    if getattr(config, "cpu_backend", None) == "triton" or any(
        getattr(value, "is_cuda", False) for value in values
    ):
        return True
    if any("triton_kernel_wrapper" in str(node.target) for node in nodes):
        return True
    operators = getattr(import_module("torch._library.triton"), "triton_ops_to_kernels", {})
    packets = (getattr(node.target, "overloadpacket", node.target) for node in nodes)
    return any(getattr(packet, "_qualified_op_name", None) in operators for packet in packets)

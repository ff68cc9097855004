"""Keeps torch.compile working under the drop-in.

Dynamo and Inductor handle Triton through its compiler's internals, which eft does not have. So a launch
becomes a graph break, and a graph for which Inductor would write Triton code runs as it is, with a warning.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from ..runtime import Autotuner, Heuristics, JITFunction, KernelInterface


def break_graphs_at_launches(dynamo: ModuleType) -> None:
    builder = import_module("torch._dynamo.variables.builder")

    def as_ordinary_object(kernel: Any, *args: Any, source: Any = None, **kwargs: Any) -> Any:
        return dynamo.variables.UserDefinedObjectVariable(kernel, source=source)

    vars(builder)["TritonKernelVariable"] = as_ordinary_object
    # These marks do what torch.compiler.disable does, without a wrapper that would slow every launch.
    skip = dynamo.types.FrameAction.SKIP
    for kind in (KernelInterface, JITFunction, Autotuner, Heuristics):
        for name in ("__getitem__", "run", "warmup"):
            method: Any = vars(kind).get(name)
            if hasattr(method, "__code__"):
                method._torchdynamo_disable = True
                method._torchdynamo_disable_msg = "eft launches Triton kernels outside the graph"
                dynamo.eval_frame.set_code_exec_strategy(
                    method.__code__, dynamo.types.FrameExecStrategy(skip, skip)
                )


def keep_inductor_off_triton(inductor: ModuleType) -> None:
    compile_fx = inductor.compile_fx

    @functools.wraps(compile_fx)
    def compile_unless_triton(model_: Any, example_inputs_: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if not _needs_triton(model_, example_inputs_):
            return compile_fx(model_, example_inputs_, *args, **kwargs)
        if inductor.V.aot_compilation:
            raise NotImplementedError("AOTInductor needs Triton itself; export this model without eft")
        warnings.warn(
            "eft stands in for Triton and cannot build Inductor's Triton code, so torch.compile runs this "
            'graph unfused, at eager speed. Pass backend="aot_eager" or backend="cudagraphs" to choose that '
            "yourself, or run without the drop-in to use Inductor.",
            stacklevel=1,
        )
        return model_.forward

    vars(inductor)["compile_fx"] = compile_unless_triton


def _needs_triton(graph_module: Any, inputs: Sequence[Any]) -> bool:
    """Whether the graph touches a GPU, or holds an operator that was made by torch.library.triton_op."""
    from torch.utils._pytree import tree_leaves

    graphs = [module.graph for module in graph_module.modules() if hasattr(module, "graph")]
    nodes = [node for graph in graphs for node in graph.nodes]
    values = tree_leaves([inputs, [node.meta.get("example_value", node.meta.get("val")) for node in nodes]])
    if any(getattr(value, "is_cuda", False) for value in values):
        return True
    operators = getattr(import_module("torch._library.triton"), "triton_ops_to_kernels", {})
    packets = (getattr(node.target, "overloadpacket", node.target) for node in nodes)
    return any(getattr(packet, "_qualified_op_name", None) in operators for packet in packets)

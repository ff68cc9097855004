"""The operations of programs/, taken instead from a folder of Triton's own tutorials.

The tutorials test and time themselves when imported, so only their definitions are run.
"""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

FILES = {
    "add": "01-vector-add.py",
    "softmax": "02-fused-softmax.py",
    "matmul": "03-matrix-multiplication.py",
    "layer_norm": "05-layer-norm.py",
    "attention": "06-fused-attention.py",
    "matmul_descriptor_persistent": "09-persistent-matmul.py",
}


def is_definition(statement: ast.stmt) -> bool:
    return isinstance(statement, (ast.FunctionDef, ast.ClassDef))


def ends_definitions(statement: ast.stmt, name: str) -> bool:
    if is_definition(statement):
        return statement.name == name
    return isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == name


@functools.cache
def load(folder: Path, name: str, *others: str) -> ModuleType:
    """Each tutorial defines its entry point, `name`, before it begins to use it. `others` come earlier."""
    path = folder / FILES[name]
    tree = ast.parse(path.read_text(), str(path))
    ends = [index for index, statement in enumerate(tree.body) if ends_definitions(statement, name)]
    if not ends:
        raise LookupError(f"{path} does not define {name}")
    del tree.body[ends[0] + 1 :]
    used = {name, *others} | {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    # triton-cpu's copy has spare kernels whose configs Triton itself refuses.
    tree.body = [each for each in tree.body if not is_definition(each) or each.name in used]
    module = sys.modules[f"tutorial_{name}"] = ModuleType(f"tutorial_{name}")
    module.__file__ = str(path)
    exec(compile(tree, str(path), "exec"), vars(module))
    return module


def persistent_matmul(folder: Path, form: str) -> Callable[..., torch.Tensor]:
    """It gives a @ b.T."""
    module = load(folder, "matmul_descriptor_persistent", "matmul_persistent", "matmul_tma_persistent")
    if form == "pointers":
        return lambda a, b: module.matmul_persistent(a, b.T)
    entry = module.matmul_tma_persistent if form == "tma" else module.matmul_descriptor_persistent
    return functools.partial(entry, warp_specialize=False)


def operation(folder: Path, name: str) -> Callable[..., torch.Tensor]:
    """With the parameters that the one in programs/ has."""
    entry: Any = getattr(load(folder, name), name)
    if name == "layer_norm":
        return lambda x, weight, bias: entry(x, weight.shape, weight, bias, 1e-5)
    if name == "attention":
        without_roles = [False] * ("warp_specialize" in inspect.signature(entry.__self__.forward).parameters)
        return lambda q, k, v: entry(q, k, v, True, q.shape[-1] ** -0.5, *without_roles)
    if "device" in inspect.signature(entry).parameters:  # As in triton-cpu's copy.
        return lambda x, y: entry(x, y, None, x.device)
    return entry

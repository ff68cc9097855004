"""Runs a generated kernel in several ways, and says where they disagree."""

import linecache
import os
import re
import warnings
import zlib
from typing import NamedTuple

import numpy as np
from gpu.formats import decode

import eft
import eft.language as tl
from eft.runtime.errors import EftError, OutOfResources

from .program import EXACT, Known, render
from .tensors import GUARD, Memory, encoded
from .tiles import HELPERS

TARGETS = ["sm_50", "sm_61", "sm_70", "sm_75", "sm_80", "sm_89", "sm_90"]


class Finding(NamedTuple):
    way: str  # "plain", "cpu" or a GPU's target.
    kind: str
    message: str


class Verdict(NamedTuple):
    agreed: list  # Ways.
    refused: list  # Those that had too little room.
    finding: Finding = None  # The first.


def _tensor(argument):
    return getattr(argument, "tensor", argument)


def describe(p):
    """The kernel's source, and those of its arguments that it needs."""
    body = "\n".join(render(p.body))
    words = set(re.findall(r"\w+", body))
    words |= {getattr(_tensor(value), "alias_of", "") for name, value in p.arguments.items() if name in words}
    if p.is_huge:
        words.add("flat")
    arguments = {name: value for name, value in p.arguments.items() if name in words}
    return f"def kernel({', '.join(arguments)}):\n{body}\n", arguments


def _define(source, names):
    path = f"<generated {zlib.crc32(source.encode())}>"
    linecache.cache[path] = len(source), None, source.splitlines(True), path
    exec(compile(source, path, "exec"), names)
    return names


GLOBALS = _define(HELPERS, {"eft": eft, "tl": tl, "__name__": __name__})


def _declare(source):
    """Python sees only the header, since it reads a body more slowly than eft compiles one."""
    header = source.partition("\n")[0]
    kernel = eft.jit(_define(f"{header}\n    pass\n", dict(GLOBALS))["kernel"])
    kernel.src = source
    return kernel


def _run(p, source, arguments, way):
    """Returns the outputs."""
    kernel = _declare(source)  # Anew, since a kernel that has run no longer reads the environment.
    is_gpu = way.startswith("sm_")
    memory = Memory("cuda:0" if is_gpu else "cpu", is_reference=way == "plain")
    values = [memory.argument(name, value) for name, value in arguments.items()]
    os.environ["EFT_PLAIN"] = str(int(way == "plain"))
    os.environ["EFT_TARGET"] = way if is_gpu else ""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if p.may_stray:
            warnings.filterwarnings("ignore", "(?s).*out-of-bounds load", RuntimeWarning)
        kernel[p.grid](*values, **p.options)
        outputs = {name: array.numpy() for name, array in memory.outputs.items()}
    if warned:
        raise warned[0].message
    return outputs


def _difference(arguments, expected, actual):
    for name, right in expected.items():
        if right.tobytes() == actual[name].tobytes():
            continue
        tensor = _tensor(arguments[name])
        is_known, dtype = isinstance(tensor, Known), getattr(tl, tensor.dtype)
        right, found = decode(right, dtype), decode(actual[name], dtype)
        is_wrong = right != found
        if tensor.dtype in EXACT and (is_known or tensor.compares_bits):
            is_wrong |= np.signbit(right) != np.signbit(found)
        if is_wrong.any():
            at = np.flatnonzero(is_wrong)[:6]
            places = at if is_known else at - GUARD
            examples = f"at {places.tolist()}, {found[at].tolist()} should be {right[at].tolist()}"
            return f"{is_wrong.sum()} wrong in {name}: {examples}"
    return None


def available_targets():
    """Those that the first GPU can run, oldest first."""
    if "cuda:0" not in eft.devices():
        return []
    capability = eft.runtime.driver.active.get_current_target().arch
    return [target for target in TARGETS if int(target[3:]) < capability] + [f"sm_{capability}"]


def judge(p, ways):
    """Holds the plain CPU mode to what Python knows, and then each of `ways` to that mode."""
    source, arguments = describe(p)
    agreed, refused = [], []
    expected = {name: encoded(value) for name, value in arguments.items() if isinstance(value, Known)}
    for way in ["plain", *ways]:
        try:
            outputs = _run(p, source, arguments, way)
        except (EftError, TypeError, Warning) as error:
            if isinstance(error, OutOfResources) and way != "plain":
                refused.append(way)
                continue
            return Verdict(agreed, refused, Finding(way, type(error).__name__, str(error)))
        if message := _difference(arguments, expected, outputs):
            return Verdict(agreed, refused, Finding(way, "disagreement", message))
        if way == "plain":
            expected = outputs
        else:
            agreed.append(way)
    return Verdict(agreed, refused)

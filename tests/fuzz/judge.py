"""Runs a generated kernel in several ways, and says where they disagree."""

import functools
import linecache
import os
import re
import zlib

import numpy as np
from gpu.formats import decode, encode, storage

import eft
import eft.language as tl
from eft.runtime.errors import EftError, OutOfResources
from eft.tools.tensor_descriptor import TensorDescriptor

from .program import EXACT, REACH, SMALL, TABLE_LIMIT, HostDescriptor, Tensor, render
from .tiles import HELPERS

TARGETS = ["sm_50", "sm_61", "sm_70", "sm_75", "sm_80", "sm_89", "sm_90"]
GUARD = 32


def describe(p):
    """The kernel's source, and those of its arguments that it uses."""
    body = "\n".join(render(p.body))
    words = set(re.findall(r"\w+", body))
    words |= {getattr(p.arguments.get(word), "alias_of", "") for word in words}
    arguments = {name: value for name, value in p.arguments.items() if name in words}
    return f"def kernel({', '.join(arguments)}):\n{body}\n", arguments


def _define(source, names):
    path = f"<generated {zlib.crc32(source.encode())}>"
    linecache.cache[path] = len(source), None, source.splitlines(True), path
    exec(compile(source, path, "exec"), names)
    return names


_GLOBALS = _define(HELPERS, {"eft": eft, "tl": tl, "__name__": __name__})


@functools.cache
def _contents(kind):
    rng, count = np.random.default_rng(zlib.crc32(kind.encode())), 2 * REACH + 16
    if kind == "table":
        return rng.integers(0, TABLE_LIMIT + 1, count, np.int32)
    dtype = getattr(tl, kind)
    if kind in EXACT:
        return encode(np.arange(-SMALL, SMALL + 1), dtype)[rng.integers(0, 2 * SMALL + 1, count)]
    if kind == "int1":
        return rng.random(count) < 0.5
    anything, near_zero = rng.integers(0, 2**64, count, np.uint64), rng.integers(-4, 9, count)
    return np.where(
        rng.random(count) < 0.5, anything.astype(storage(dtype)), near_zero.astype(storage(dtype))
    )


@functools.cache
def _input(kind, device):
    return eft.to_device(_contents(kind), device)


def _pointer(name, tensor, device, outputs):
    dtype = getattr(tl, tensor.dtype)
    if tensor.size:
        whole = eft.to_device(np.resize(_contents(tensor.dtype), tensor.size + 2 * GUARD), device)
        outputs[name] = whole, dtype
    elif tensor.alias_of:
        whole = outputs[tensor.alias_of][0]
    else:
        return eft.reinterpret(
            _input(name if name == "table" else tensor.dtype, device)[REACH + tensor.skip :], dtype
        )
    return eft.reinterpret(whole[GUARD + tensor.skip :], dtype)


def _run(p, kernel, arguments, way):
    """Returns the outputs. `way` is "plain", "cpu" or a GPU's target."""
    is_gpu = way.startswith("sm_")
    device, outputs, values = "cuda:0" if is_gpu else "cpu", {}, []
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            value = _pointer(name, value, device, outputs)
        elif isinstance(value, HostDescriptor):
            base = _pointer(name, value.tensor, device, outputs)
            value = TensorDescriptor(base, value.shape, value.strides, value.block)
        values.append(value)
    os.environ["EFT_PLAIN"] = str(int(way == "plain"))
    os.environ["EFT_TARGET"] = way if is_gpu else ""
    kernel.src = kernel.src  # Which forgets what was compiled.
    kernel[p.grid](*values, **p.options)
    return {name: (whole.numpy(), dtype) for name, (whole, dtype) in outputs.items()}


def _difference(expected, actual):
    for name, (right, dtype) in expected.items():
        if right.tobytes() == actual[name][0].tobytes():
            continue
        right, found = decode(right, dtype), decode(actual[name][0], dtype)
        wrong = np.flatnonzero(right != found)  # Zeros of either sign are equal.
        if len(wrong):
            at = wrong[:6]
            return f"{len(wrong)} wrong in {name}: at {at - GUARD}, {found[at]} should be {right[at]}"
    return None


def available_targets():
    """Those that the first GPU can run."""
    if "cuda:0" not in eft.devices():
        return []
    capability = eft.runtime.driver.active.get_current_target().arch
    return [target for target in TARGETS if int(target[3:]) <= capability]


def judge(p, ways):
    """Returns the ways that had too little room, and the first failure as (way, kind, message) or None."""
    source, arguments = describe(p)
    kernel, skipped = eft.jit(_define(source, dict(_GLOBALS))["kernel"]), []
    for way in ["plain", *ways]:
        try:
            outputs = _run(p, kernel, arguments, way)
        except (EftError, TypeError) as error:
            if isinstance(error, OutOfResources) and way != "plain":
                skipped.append(way)
                continue
            return skipped, (way, type(error).__name__, str(error))
        if way == "plain":
            expected = outputs
        elif message := _difference(expected, outputs):
            return skipped, (way, "disagreement", message)
    return skipped, None

"""Runs a few lines of the language as a kernel, so that a test can be one row of a table."""

import itertools
import linecache
import textwrap

import numpy as np
import pytest
from eft.language.extra import libdevice

import eft
import eft.language as tl

_numbers = itertools.count()


def random(shape, dtype=np.float32, seed=0):
    """Normal floats, or integers over the whole range of the dtype."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(0, 2 if dtype is bool else 1 << 64, shape, np.uint64).astype(dtype)


def define(source, **names):
    """Runs the text of a module, leaving it where `inspect` finds it. Returns its globals."""
    path = f"snippet{next(_numbers)}.py"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    scope = {"__name__": "snippet", "eft": eft, "triton": eft, "tl": tl, "libdevice": libdevice, **names}
    exec(compile(source, path, "exec"), scope)
    return scope


def _offsets(array):
    return f"tl.reshape(tl.arange(0, {array.size}), {array.shape})"


def _type_name(array):
    return "tl.int1" if array.dtype == bool else f"tl.{array.dtype}"


def run(device, code, like, scope=(), **inputs):
    """The value of the last line of `code`, which must have the dtype and shape of `like`.

    A NumPy input arrives as a tile, and a pointer to it as NAME_ptr. Any other is passed as it is."""
    *lines, last = textwrap.dedent(code).strip().splitlines()
    arrays = {name: np.asarray(x) for name, x in inputs.items() if isinstance(x, (np.ndarray, np.generic))}
    body = [f"{name} = tl.load({name}_ptr + {_offsets(x)})" for name, x in arrays.items()]
    body += [*lines, f"outcome = {last}"]
    if like is not None:
        like = np.asarray(like)
        body += [
            f"tl.static_assert(outcome.dtype == {_type_name(like)}, f'it is {{outcome}}')",
            f"tl.static_assert(outcome.shape == {like.shape}, f'it is {{outcome}}')",
            f"tl.store(out + {_offsets(like)}, outcome)",
        ]
    parameters = ["out", *(f"{name}_ptr" if name in arrays else name for name in inputs)]
    source = f"@eft.jit\ndef kernel({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in body)
    out = device.put(np.zeros(1 if like is None else like.size, np.int32 if like is None else like.dtype))
    arguments = [device.put(arrays[name].ravel()) if name in arrays else x for name, x in inputs.items()]
    define(source, **dict(scope))["kernel"][(1,)](out, *arguments)
    return None if like is None else device.get(out).reshape(like.shape)


def check(device, code, expected, rtol=0, atol=0, scope=(), **inputs):
    actual = run(device, code, expected, scope, **inputs)
    if rtol or atol:
        np.testing.assert_allclose(actual, expected, rtol, atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def error_of(device, code, scope=(), **inputs):
    with pytest.raises(eft.CompilationError) as caught:
        run(device, code, None, scope, **inputs)
    return str(caught.value)

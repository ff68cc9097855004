"""A kernel never runs with code that was compiled from something that has since changed."""

import gc
import os
import weakref

import numpy as np
import pytest

import eft
import eft.language as tl
from eft.runtime.errors import KernelFault

from .kernels import double, fresh


class Settings:
    def __init__(self, **fields):
        vars(self).update(fields)


def result_of(kernel, *arguments):
    out = np.zeros(1, np.float64)
    kernel[(1,)](out, *arguments)
    return out[0]


def returning(value):
    return eft.jit(f"def helper():\n    return {value}")


def test_an_attribute_is_read_again():
    settings = Settings(inner=Settings(scale=2), helper=returning(10))

    @eft.jit
    def kernel(out):
        tl.store(out, settings.inner.scale * settings.helper())

    assert result_of(kernel) == 20
    settings.inner.scale = 3
    assert result_of(kernel) == 30
    settings.helper = returning(100)
    assert result_of(kernel) == 300
    settings.inner = Settings(scale=5)
    assert result_of(kernel) == 500


def test_an_attribute_of_a_constexpr_argument_is_read_again():
    @eft.jit
    def kernel(out, SETTINGS: tl.constexpr):
        tl.store(out, SETTINGS.scale)

    settings = Settings(scale=0.0)
    assert not np.signbit(result_of(kernel, settings))
    settings.scale = -0.0
    assert np.signbit(result_of(kernel, settings))


def test_an_item_of_a_global_list_cannot_change():
    sizes = [1, 2]

    @eft.jit
    def kernel(out):
        tl.store(out, sizes[1])

    assert result_of(kernel) == 2
    sizes[1] = 3
    with pytest.raises(RuntimeError, match="sizes has changed"):
        result_of(kernel)


@pytest.mark.parametrize("source", ["item", "environment"])
def test_what_a_constexpr_function_reads_is_read_again(monkeypatch, source):
    table = {}
    read = (lambda: table["scale"]) if source == "item" else (lambda: int(os.environ["SCALE"]))
    scale = eft.constexpr_function(lambda: read() * 10)

    @eft.jit
    def kernel(out):
        tl.store(out, scale())

    for value in 2, 3, 2:
        table["scale"] = value
        monkeypatch.setenv("SCALE", str(value))
        assert result_of(kernel) == 10 * value


def test_a_helpers_new_source_is_compiled():
    helper = returning(1)

    @eft.jit
    def kernel(out):
        tl.store(out, helper())

    assert result_of(kernel) == 1
    helper._unsafe_update_src(helper.src.replace("1", "2"))
    assert result_of(kernel) == 2


def test_a_tuned_kernel_is_compiled_again():
    settings = Settings(scale=2)

    @eft.autotune([eft.Config({"N": 1}), eft.Config({"N": 2})], [])
    @eft.jit
    def kernel(out, N: tl.constexpr):
        tl.store(out, settings.scale)

    assert result_of(kernel) == 2
    settings.scale = 3
    assert result_of(kernel) == 3


def test_a_compiled_kernel_keeps_its_options(device):
    @eft.jit
    def kernel(x):
        tl.device_assert(tl.load(x) > 0, "not positive")
        tl.store(x, tl.load(x) * tl.load(x) + tl.load(x + 1))

    root = np.float32(1 + 2**-12)
    x = device.put(np.float32([root, -(root * root)]))
    unfused = kernel.warmup(x, grid=(1,), enable_fp_fusion=False)
    assert unfused[(1,)](x) is unfused
    assert device.get(x)[0] == 0
    with pytest.raises(KernelFault, match="not positive"):
        kernel.warmup(x, grid=(1,), debug=True)[(1,)](x)


def test_a_compiled_kernel_takes_any_arguments_that_it_is_right_for():
    x, out = np.arange(32, dtype=np.float32), np.zeros(32, np.float32)
    compiled = fresh(double).warmup(x, out, 7, grid=(1,))
    assert compiled[(1,)](x, out, 32) is compiled
    np.testing.assert_array_equal(out, 2 * x)
    with pytest.raises(ValueError, match="'x'.*another type"):
        compiled[(1,)](x.astype(np.float64), out, 7)


def test_a_stale_compiled_kernel_is_refused():
    settings = Settings(scale=2)

    @eft.jit
    def kernel(out):
        tl.store(out, settings.scale)

    compiled = kernel.warmup(np.zeros(1), grid=(1,))
    settings.scale = 3
    with pytest.raises(RuntimeError, match="has changed"):
        result_of(compiled)


def test_kernels_that_never_run_again_are_let_go():
    @eft.jit
    def kernel(out, VALUE: tl.constexpr):
        tl.store(out, VALUE)

    out = np.zeros(1)
    compiled = [weakref.ref(kernel[(1,)](out, value)) for value in range(1000)]
    gc.collect()
    assert sum(reference() is not None for reference in compiled) < 300
    assert result_of(kernel, 0) == 0

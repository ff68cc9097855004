"""Binding, grids, compiled kernels and globals."""

import copy
import gc
import pickle
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import eft
import eft.language as tl

from .kernels import blocks, double, fresh, increment, put


def test_a_grid_function_sees_every_argument_and_default(device):
    x, out, seen = device.put(np.arange(70.0)), device.put(np.zeros(70)), []
    double[lambda arguments: seen.append(arguments) or blocks(arguments)](x, count=70, out=out, num_warps=2)
    assert seen == [{"x": x, "out": out, "count": 70, "BLOCK": 32}]
    assert device.get(out).tolist() == list(range(0, 140, 2))


def test_an_empty_grid_runs_nothing(device):
    out = device.put(np.zeros(1))
    put[(4, 0)](out, 5)
    assert device.get(out)[0] == 0


@pytest.mark.parametrize("grid", [3, (), (1, 1, 1, 1), (-1,), (1.0,), (2**31,), None, lambda _: "1"])
def test_a_bad_grid_is_refused(grid):
    with pytest.raises((TypeError, ValueError), match="a grid is a tuple"):
        put[grid](np.zeros(1), 5)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "words"),
    [
        ((), {}, TypeError, "missing the argument 'value'"),
        ((1, 2), {}, TypeError, "takes 2 arguments, but was given 3"),
        ((1,), {"value": 2}, TypeError, "two values for 'value'"),
        ((1,), {"num_wraps": 2}, KeyError, "num_wraps"),
        ((1,), {"num_warps": 3}, ValueError, "power of two"),
        ((1,), {"num_warps": "4"}, ValueError, "num_warps must be a count"),
        ((1,), {"num_warps": 64}, eft.OutOfResources, "32 warps"),
    ],
)
def test_a_bad_call_is_refused(args, kwargs, error, words):
    with pytest.raises(error, match=words):
        put[(1,)](np.zeros(1), *args, **kwargs)


def test_an_error_points_at_the_line_and_the_process_goes_on():
    @eft.jit
    def faulty(out, N: tl.constexpr):
        tl.store(out + tl.arange(0, N), 1)

    out = np.zeros(4)
    with pytest.raises(eft.CompilationError) as caught:
        faulty[(1,)](out, "four")
    lines = str(caught.value).splitlines()
    assert lines[0].startswith(f"{__file__}:{faulty.fn.__code__.co_firstlineno + 2}: error:")
    assert lines[1].strip() == "tl.store(out + tl.arange(0, N), 1)" and "^" in lines[2]
    faulty[(1,)](out, 4)
    assert out.tolist() == [1] * 4


def test_a_compiled_kernel_can_be_inspected_and_launched(device):
    x, out = device.put(np.arange(64.0)), device.put(np.zeros(64))
    kernel = fresh(double).warmup(x, out, 64, BLOCK=16, num_warps=2, grid=(1,))
    assert not device.get(out).any()
    assert kernel.n_regs > 0 and kernel.metadata.shared > 0 and kernel.metadata.num_warps == 2
    assert ("ptx" in kernel.asm) == device.is_gpu and kernel.name == "double"
    assert kernel[(1, 1, 1)](x, out, 64, 16) is kernel
    assert np.count_nonzero(device.get(out)) == 15
    assert kernel[(4,)](x, out, 64) is kernel
    assert np.count_nonzero(device.get(out)) == 63


def test_an_option_may_also_be_a_parameter():
    @eft.jit
    def stages(out, num_stages: tl.constexpr):
        tl.store(out, num_stages)

    out = np.zeros(1)
    assert stages[(1,)](out, num_stages=5).metadata.num_stages == out[0] == 5


def test_a_changed_global_is_refused_but_a_redefined_helper_is_taken():
    amount = tl.constexpr(1000)

    @eft.jit
    def helper():
        return 1

    @eft.jit
    def kernel(out):
        tl.store(out, helper() + amount)

    out = np.zeros(1)
    kernel[(1,)](out)
    amount = tl.constexpr(1000)

    @eft.jit
    def helper():  # noqa: F811
        return 2

    kernel[(1,)](out)
    assert out[0] == 1002
    amount = tl.constexpr(2000)
    with pytest.raises(RuntimeError, match="amount has changed"):
        kernel[(1,)](out)


def test_a_global_that_broke_the_compile_can_be_mended():
    length = "four"

    @eft.jit
    def kernel(out):
        tl.store(out + tl.arange(0, length), 1)

    out = np.zeros(4)
    with pytest.raises(eft.CompilationError):
        kernel[(1,)](out)
    length = 4
    kernel[(1,)](out)
    assert out.all()


def test_a_constexpr_function_runs_at_compile_time():
    @eft.constexpr_function
    def bits(dtype, sizes, *, extra):
        if extra < 0:
            raise ZeroDivisionError("no good") if extra == -1 else KeyboardInterrupt
        return dtype.primitive_bitwidth * sum(sizes) + extra

    @eft.jit
    def kernel(out, EXTRA: tl.constexpr):
        tl.store(out, bits(out.dtype.element_ty, (1, 2), extra=EXTRA))

    out = np.zeros(1, np.int16)
    kernel[(1,)](out, 2)
    assert out[0] == 50
    with pytest.raises(eft.CompilationError, match="ZeroDivisionError: no good") as caught:
        kernel[(1,)](out, -1)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(KeyboardInterrupt):
        kernel[(1,)](out, -2)


def test_a_subclass_and_a_hook_see_each_launch():
    seen = []

    class Logged(eft.JITFunction):
        def run(self, *args, grid, warmup, **kwargs):
            seen.append((grid, warmup, kwargs))
            return super().run(*args, grid=grid, warmup=warmup, **kwargs)

    kernel, out = Logged(put.fn), np.zeros(1)
    kernel.add_pre_run_hook(lambda out, value: seen.append(value))
    eft.heuristics({"value": lambda arguments: 7})(kernel)[(1,)](out)
    assert seen == [((1,), False, {"value": 7}), 7] and out[0] == 7


def test_new_source_replaces_compiled_kernels():
    kernel, out = fresh(put), np.zeros(1)
    kernel[(1,)](out, 3)
    kernel._unsafe_update_src(kernel.src.replace("value)\n", "-value)\n"))
    kernel[(1,)](out, 3)
    assert out[0] == -3


def test_kernels_can_be_copied_pickled_and_collected():
    assert copy.deepcopy(put) is put and pickle.loads(pickle.dumps(put)) is put
    kernel = fresh(put)
    references = weakref.ref(kernel), weakref.ref(kernel[(1,)](np.zeros(1), 2))
    del kernel
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_warm_launches_keep_nothing():
    configs = [eft.Config({"BLOCK": 8}, pre_hook=lambda arguments: None), eft.Config({"BLOCK": 16})]
    kernel = eft.autotune(configs, ["count"])(eft.heuristics({"count": lambda arguments: 8})(fresh(double)))
    x, out = np.ones(8), eft.to_device(np.ones(8), "cpu")

    def launch(times):
        for _ in range(times):
            kernel[blocks](x, out=out)
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(x), sys.getrefcount(out)

    tracemalloc.start()
    try:
        before, after = launch(500), launch(5000)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 2000 and after[1:] == before[1:]


def test_many_threads_launch_one_kernel(device):
    kernel = eft.autotune([eft.Config({"BLOCK": 32}), eft.Config({"BLOCK": 64})], ["count"])(fresh(increment))
    arrays = [device.put(np.zeros(100 + index % 3, np.int32)) for index in range(8)]

    def work(array):
        for _ in range(20):
            kernel[blocks](array, array.size)

    threads = [threading.Thread(target=work, args=(array,)) for array in arrays]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all((device.get(array) == 20).all() for array in arrays)


def test_dump_writes_each_stage(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("EFT_DUMP", str(tmp_path))
    kernel = fresh(put)[(1,)](gpu.put(np.zeros(1)), 2)
    files = {path.name.partition(".")[2]: path.read_text() for path in tmp_path.iterdir()}
    assert files["lowered.ir"] == kernel.asm["ir"] and files["ptx"] == kernel.asm["ptx"]
    assert "store" in files["optimized.ir"] and f"registers {kernel.n_regs}\n" in files["resources"]

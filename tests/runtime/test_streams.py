"""A launch's order among other libraries' streams: by the simulator's account, and on a card with CuPy."""

import ctypes

import numpy as np
import pytest

import eft
import eft.language as tl

from .kernels import double, fresh, increment

DEFAULT, LEGACY, PER_THREAD = 0, 1, 2


class Simulator:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.scratch = eft.to_device(np.zeros(1, np.uint8), "cuda:0")
        self.streams = []
        context = ctypes.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", ctypes.addressof(context), 0)
        self.call("cuCtxPushCurrent_v2", context.value)

    def ask(self, name, *words):
        return getattr(self.library, name)(*map(ctypes.c_void_p, words))

    def call(self, name, *words):
        assert self.ask(name, *words) == 0

    def new_stream(self, is_blocking=False):
        stream = ctypes.c_void_p()
        self.call("cuStreamCreate", ctypes.addressof(stream), int(not is_blocking))
        self.streams.append(stream.value)
        return stream.value

    def work_on(self, stream):
        self.call("cuMemsetD8Async", self.scratch.data_ptr(), 0, 1, stream)

    def follows(self, later, earlier):
        return bool(self.ask("gpusim_follows", later, earlier))

    def count_captured(self, stream, action):
        count = ctypes.c_int()
        self.call("gpusim_begin_capture", stream)
        try:
            action()
        finally:
            self.call("gpusim_end_capture", stream, ctypes.addressof(count))
        return count.value

    def close(self):
        for stream in self.streams:
            self.call("cuStreamDestroy_v2", stream)
        self.call("cuCtxPopCurrent_v2", 0)


@pytest.fixture
def driver(gpu, simulator):
    if not gpu.is_simulated:
        pytest.skip("only the simulator keeps account of the order of work")
    driver = Simulator(simulator)
    yield driver
    driver.close()


class Foreign:
    """Another library's array of ones, whose work is queued on `stream`."""

    def __init__(self, stream):
        self.array = eft.to_device(np.ones(8, np.float32), "cuda:0")
        data = self.array.data_ptr(), False
        self.__cuda_array_interface__ = dict(shape=(8,), typestr="<f4", data=data, version=3, stream=stream)


def test_the_simulator_orders_only_what_is_asked(driver):
    lone, blocking = driver.new_stream(), driver.new_stream(is_blocking=True)
    for stream in DEFAULT, lone, blocking:
        driver.work_on(stream)
    assert driver.follows(blocking, DEFAULT)
    assert not driver.follows(lone, DEFAULT) and not driver.follows(blocking, lone)


@pytest.mark.parametrize("other", ["own", "legacy", "per thread", "unnamed"])
@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_launch_is_ordered_both_ways_with_no_wait_on_the_host(driver, other, is_tuned):
    first = driver.new_stream()
    second = {"own": driver.new_stream(), "legacy": LEGACY, "per thread": PER_THREAD}.get(other, DEFAULT)
    x, out = Foreign(first), Foreign(second)
    arguments = x, (out.array if other == "unnamed" else out), 8
    configs = [eft.Config({"BLOCK": 8}), eft.Config({"BLOCK": 16})]
    kernel = eft.autotune(configs, [])(fresh(double)) if is_tuned else double
    kernel[(1,)](*arguments)

    driver.work_on(second)
    waits = driver.ask("gpusim_host_waits")
    kernel[(1,)](*arguments)
    assert driver.follows(first, second)
    driver.work_on(second)
    assert driver.follows(second, first)
    assert driver.ask("gpusim_host_waits") == waits
    assert out.array.numpy().tolist() == [2] * 8


def test_a_requested_stream_is_ordered_with_each_stream_that_an_array_names(driver):
    requested, *named = (driver.new_stream() for _ in range(3))
    x, out = map(Foreign, named)
    for stream in named:
        driver.work_on(stream)
    double[(1,)](x, out, 8, stream=requested)
    for stream in named:
        assert driver.follows(requested, stream)
        driver.work_on(stream)
        assert driver.follows(stream, requested)


def test_a_requested_stream_stays_apart_from_arrays_that_name_none(driver):
    requested, x = driver.new_stream(), Foreign(None)
    driver.work_on(DEFAULT)
    double[(1,)](x, x.array, 8, stream=requested)
    assert not driver.follows(requested, DEFAULT)


def test_nothing_is_timed_during_graph_capture(driver, monkeypatch, tmp_path):
    monkeypatch.setenv("EFT_CACHE_DIR", str(tmp_path))
    captured = driver.new_stream()
    x, out = Foreign(captured), Foreign(captured)
    configs = [eft.Config({"BLOCK": 8}), eft.Config({"BLOCK": 16})]
    kernel = eft.autotune(configs, [])(fresh(double))
    assert driver.count_captured(captured, lambda: kernel[(1,)](x, out, 8)) == 1
    assert not kernel.cache and not kernel.configs_timings


@pytest.mark.parametrize("is_blocking", [False, True])
@pytest.mark.parametrize("route", ["requested", "first array", "second array"])
def test_a_launch_is_captured_whichever_stream_is(driver, route, is_blocking):
    captured = driver.new_stream(is_blocking)
    x = Foreign(captured if route == "first array" else LEGACY)
    out = Foreign(captured if route == "second array" else driver.new_stream())
    stream = captured if route == "requested" else None
    assert driver.count_captured(captured, lambda: double[(1,)](x, out, 8, stream=stream)) == 1
    assert out.array.numpy().tolist() == [1] * 8


def test_a_launch_that_forks_from_a_capture_joins_it_again(driver):
    captured, side = driver.new_stream(), driver.new_stream()
    x = Foreign(captured)
    assert driver.count_captured(captured, lambda: double[(1,)](x, x, 8, stream=side)) == 1


def test_an_ambiguous_stream_is_refused(gpu):
    with pytest.raises(ValueError, match="'x'.*stream 0"):
        increment[(1,)](Foreign(0), 8, 8)


def test_a_dlpack_producer_is_told_the_stream_of_the_launch(driver):
    memory, told = np.zeros(8, np.float32), []

    class Packed:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            told.append(stream)
            return memory.__dlpack__()

    stream = driver.new_stream()
    driver.call("gpusim_register", memory.ctypes.data, memory.nbytes, 0)
    increment[(1,)](Packed(), 8, 8)
    increment[(1,)](Packed(), 8, 8, stream=stream)
    driver.call("gpusim_unregister", memory.ctypes.data)
    assert told == [LEGACY, stream] and memory.tolist() == [2] * 8


# The rest need a card.

SLOW, CYCLES = 1_600_000, 100_000_000  # Each lasts tens of milliseconds.


@eft.jit(do_not_specialize=["spins"])
def slow_copy(x, out, spins):
    value = tl.load(x + tl.arange(0, 128))
    for _ in range(spins):
        value = tl.sqrt(value * value + 1e-30)
    tl.store(out + tl.arange(0, 128), value)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    return torch


@pytest.fixture
def cupy(torch):
    return pytest.importorskip("cupy")


@pytest.fixture
def pair(torch, cupy):
    """Zeros of torch and of CuPy. All code is loaded by now, since loading waits for the GPU."""
    x, y = torch.zeros(128, device="cuda"), cupy.asarray(np.zeros(128, np.float32))
    slow_copy[(1,)](x.fill_(0), y, 0)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    return x, y


def test_cupys_stream_sees_a_write_pending_in_torchs(torch, cupy, pair):
    x, y = pair
    with cupy.cuda.Stream(non_blocking=True) as stream:
        torch.cuda._sleep(CYCLES)
        x.fill_(1)
        slow_copy[(1,)](x, y, 0)
        assert not stream.done
        assert y.get().tolist() == [1] * 128


@pytest.mark.parametrize("on_side", [False, True])
def test_each_library_waits_for_what_a_launch_writes(torch, cupy, pair, on_side):
    x, y = pair
    x.fill_(1)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream() if on_side else None):
        slow_copy[(1,)](x, y, SLOW)
        assert y.get().min() > 0.5
        x.fill_(0)
        slow_copy[(1,)](y, x, SLOW)
        assert x.cpu().min() > 0.5


def test_torch_captures_a_launch_on_cupys_array(torch, pair):
    (x, y), graph = pair, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        slow_copy[(1,)](x, y, 0)
    x.fill_(3)
    graph.replay()
    assert y.get().tolist() == [3] * 128


@pytest.mark.parametrize("non_blocking", [False, True])
def test_cupy_captures_a_launch_on_torchs_tensor(torch, cupy, pair, non_blocking):
    x, y = pair
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture()
        slow_copy[(1,)](x, y, 0)
        graph = stream.end_capture()
        x.fill_(3)
        torch.cuda.synchronize()
        graph.launch(stream)
        assert y.get().tolist() == [3] * 128


def test_torch_captures_a_launch_through_dlpack(torch):
    class Packed:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    increment[(1,)](Packed(x), 8, 8)
    with torch.cuda.graph(graph):
        increment[(1,)](Packed(x), 8, 8)
    graph.replay()
    assert x.tolist() == [2] * 8


def test_a_view_of_cupys_reaches_into_its_base_and_no_further(cupy):
    whole = cupy.asarray(np.arange(100, dtype=np.float32))
    memory = eft.runtime.arrays.describe(whole[10:20])
    assert (memory.start, memory.end) == (whole.data.ptr, whole.data.ptr + 400)

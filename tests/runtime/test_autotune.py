"""The contract of @autotune and @heuristics. EFT_AUTOTUNE=full makes the CPU race too."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import eft
import eft.language as tl
from eft.runtime import Autotuner
from eft.runtime.errors import CompileTimeAssertionFailure

from .kernels import blocks, double, fresh, increment, total


@pytest.fixture(autouse=True)
def always_race(monkeypatch, tmp_path):
    monkeypatch.setenv("EFT_AUTOTUNE", "full")
    monkeypatch.setenv("EFT_CACHE_DIR", str(tmp_path))


def configs(**options):
    return [eft.Config({"BLOCK": size}, **options) for size in (16, 32, 64)]


def tuned(kernel, candidates=None, key=("count",), **options):
    return eft.autotune(candidates or configs(), list(key), **options)(fresh(kernel))


def test_the_quickest_config_wins(device):
    @eft.jit
    def spin(x, ROUNDS: tl.constexpr):
        value = tl.load(x + tl.arange(0, 32))
        for _ in range(ROUNDS):
            value = tl.sqrt(value * value + 1)
        tl.store(x + tl.arange(0, 32), value)

    kernel = tuned(spin, [eft.Config({"ROUNDS": rounds}, num_warps=1) for rounds in (5000, 3, 4000)], ())
    x = device.put(np.zeros(32, np.float32))
    kernel[(1,)](x)
    assert kernel.best_config.kwargs == {"ROUNDS": 3}
    np.testing.assert_allclose(device.get(x), 3**0.5, 1e-5)


@pytest.mark.parametrize("mode", ["fast", "full"])
def test_a_far_longer_kernel_is_assembled_only_in_a_full_race(gpu, monkeypatch, tmp_path, mode):
    monkeypatch.setenv("EFT_AUTOTUNE", mode)
    candidates = [eft.Config({"BLOCK": size}, num_warps=1, maxnreg=255) for size in (32, 64, 128, 32768)]
    kernel, x = tuned(increment, candidates), gpu.put(np.arange(101, dtype=np.int32))
    kernel[blocks](x, 101)
    assert gpu.get(x).tolist() == list(range(1, 102))
    was_timed = [np.isfinite(kernel.configs_timings[config][0]) for config in candidates]
    assert was_timed == [True, True, True, mode == "full"]


def test_tuning_leaves_arguments_as_one_launch_would(device):
    x, out = device.put(np.arange(100, dtype=np.int32)), device.put(np.array([7], np.int32))
    tuned(increment)[blocks](x, 100)
    tuned(total)[blocks](x, out, 100)
    assert device.get(x).tolist() == list(range(1, 101)) and device.get(out)[0] == 7 + 5050


@pytest.mark.parametrize("mode", ["full", "off"])
def test_reset_to_zero_acts_only_when_a_key_is_new(monkeypatch, mode):
    monkeypatch.setenv("EFT_AUTOTUNE", mode)
    kernel, out = tuned(total, reset_to_zero=["out"]), np.array([7])
    for expected in 100, 200:
        kernel[blocks](np.ones(100, int), out, 100)
        assert out[0] == expected


def test_a_configs_hook_runs_before_every_launch(device):
    kernel = tuned(total, configs(pre_hook=lambda arguments: arguments["out"].zero_()))
    x, out = device.put(np.ones(100, np.int32)), device.put(np.array([7], np.int32))
    for _ in range(2):
        kernel[blocks](x, out=out, count=100)
        assert device.get(out)[0] == 100


def test_the_tuners_hooks_surround_each_trial():
    events = []

    def before(arguments, reset_only=False):
        events.append("reset" if reset_only else arguments["BLOCK"])

    kernel = tuned(
        increment, pre_hook=before, post_hook=lambda arguments, exception: events.append(exception)
    )
    kernel[blocks](np.zeros(8), 8)
    assert events[:6] == [16, None, 32, None, 64, None] and events[-2:] == [None, "reset"]


def test_the_key_is_tritons():
    kernel = tuned(double, key=["absent", "count"])
    kernel[blocks](np.zeros(8, np.float32), count=8, out=np.zeros(8, np.int8))
    kernel[blocks](np.zeros(8), np.zeros(8), 5)
    assert list(kernel.cache) == [(8, "float32", "int8"), (5, "float64", "float64")]


def test_each_device_has_its_own_choice(cpu, gpu):
    kernel = tuned(increment)
    for device in cpu, gpu, cpu:
        kernel[blocks](device.put(np.zeros(8)), 8)
    assert len(kernel.cache) == 2


def test_best_config_is_the_one_that_ran():
    @eft.jit
    def report(out, count, BLOCK: tl.constexpr):
        tl.store(out, BLOCK)

    def by_count(candidates, arguments, **kwargs):
        return [config for config in candidates if config.kwargs["BLOCK"] == arguments["count"]]

    kernel, out = tuned(report, prune_configs_by={"early_config_prune": by_count}), np.zeros(1)
    for count in 16, 64, 16:
        kernel[(1,)](out, count)
        assert kernel.best_config.kwargs["BLOCK"] == out[0] == count


def test_a_performance_model_keeps_its_top_configs():
    kernel = tuned(increment, prune_configs_by={"perf_model": lambda BLOCK, **_: -BLOCK, "top_k": 2})
    kernel[blocks](np.zeros(8), 8)
    assert [config.kwargs["BLOCK"] for config in kernel.configs_timings] == [64, 32]


def test_a_programs_own_benchmark_decides():
    times = iter([3.0, 1.0, 2.0])

    def benchmark(call, quantiles):
        call()
        return [next(times)] * len(quantiles)

    kernel, x = tuned(increment, do_bench=benchmark), np.zeros(8)
    kernel[blocks](x, 8)
    assert kernel.best_config.kwargs["BLOCK"] == 32 and x.tolist() == [1] * 8


def test_the_winner_of_a_tuners_own_benchmark_is_recalled_on_request():
    times = iter([3.0, 2.0, 1.0, 1.0, 2.0, 3.0])
    for cache_results, winner in ((True, 2), (True, 2), (False, 0)):
        kernel = tuned(increment, do_bench=lambda call, quantiles: next(times), cache_results=cache_results)
        kernel[blocks](np.zeros(11), 11)
        assert kernel.best_config == configs()[winner]


@pytest.mark.parametrize("mode", ["full", "off"])
def test_configs_that_cannot_run_are_skipped(device, monkeypatch, mode):
    @eft.jit
    def picky(out, LEAST: tl.constexpr, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK >= LEAST, "too small")
        tl.store(out, BLOCK)

    monkeypatch.setenv("EFT_AUTOTUNE", mode)
    kernel = tuned(picky, [eft.Config({"BLOCK": 128}, num_warps=64), *configs()], ["LEAST"])
    out = device.put(np.zeros(1))
    kernel[(1,)](out, 64)
    assert device.get(out)[0] == 64
    with pytest.raises(CompileTimeAssertionFailure, match="(?s)none of the 4 configs.*too small"):
        kernel[(1,)](out, 128)


def test_a_keyword_cannot_repeat_a_config():
    kernel = tuned(increment)
    for _ in "cold", "warm":
        with pytest.raises(ValueError, match="BLOCK is set by the autotuner"):
            kernel[blocks](np.zeros(8), 8, BLOCK=8)
        kernel[blocks](np.zeros(8), 8)


def test_a_winner_is_kept_on_disk_but_an_interrupted_race_is_not(device, tmp_path):
    trials = []

    def hook(arguments, exception):
        trials.append(arguments["BLOCK"])
        if len(trials) == 2:
            raise KeyboardInterrupt

    x = device.put(np.zeros(8))
    first, second = tuned(increment, post_hook=hook), tuned(increment, post_hook=hook)
    with pytest.raises(KeyboardInterrupt):
        first[blocks](x, 8)
    assert not device.get(x).any() and not first.cache and not list(tmp_path.glob("*.winner"))
    first[blocks](x, 8)
    raced = len(trials)
    second[blocks](x, 8)
    assert len(trials) == raced > 2 and second.best_config == first.best_config


def test_a_fast_race_drops_the_slow_early(gpu, monkeypatch):
    monkeypatch.setenv("EFT_AUTOTUNE", "fast")
    launches = []

    def grid(arguments):  # Runs inside the lap.
        launches.append(arguments["BLOCK"])
        time.sleep(0.02 * (arguments["BLOCK"] == 16))
        return (1,)

    tuned(increment)[grid](gpu.put(np.zeros(8)), 8)
    trials = launches[3:]  # Each config's grid is first read to see what it would write.
    assert trials.count(16) == 2 < len(trials) - 4


def test_heuristics_run_in_order_around_the_tuner():
    @eft.heuristics({"A": lambda given: given["count"] + 1, "B": lambda given: given["A"] * 2})
    @eft.autotune([eft.Config({"BLOCK": 16}), eft.Config({"BLOCK": 16}, num_warps=2)], ["B"])
    @eft.heuristics({"C": lambda given: given["B"] + given["BLOCK"]})
    @eft.jit
    def kernel(out, count, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr, BLOCK: tl.constexpr):
        tl.store(out, A * 10000 + B * 100 + C)

    out = np.zeros(1)
    kernel[(1,)](out, 4, A=99)
    assert out[0] == 51026 and list(kernel.fn.cache) == [(10, "float64")]


def test_a_subclass_can_fill_the_cache():
    class Preset(Autotuner):
        def run(self, *args, **kwargs):
            self.cache[args[1], str(args[0].dtype)] = eft.Config({"BLOCK": 4})
            return super().run(*args, **kwargs)

    function, x = fresh(increment), np.zeros(8)
    kernel = Preset(function, function.arg_names, configs(), ["count"], None, None)
    kernel[(1,)](x, 8)
    assert x.tolist() == [1] * 4 + [0] * 4


def test_a_subclass_can_time_configs_itself():
    class Searcher(Autotuner):
        def run(self, *args, **kwargs):
            return [self._bench(*args, config=config, **kwargs) for config in self.configs]

    function, x = fresh(increment), np.zeros(8)
    times = Searcher(function, function.arg_names, configs(), ["count"], None, None)[(1,)](x, 8)
    assert np.shape(times) == (3, 3) and np.all(np.isfinite(times)) and not x.any()


def test_warmup_compiles_every_config_and_runs_none():
    x = np.zeros(8)
    assert len({kernel.hash for kernel in tuned(increment).warmup(x, 8, grid=(1,))}) == 3 and not x.any()


@eft.jit
def increment_at_address(x, address, count, BLOCK: tl.constexpr):
    increment(address.to(tl.pointer_type(tl.float32)), count, BLOCK)


@eft.jit
def increment_from_table(x, table, count, BLOCK: tl.constexpr):
    increment(tl.load(table).to(tl.pointer_type(tl.float32)), count, BLOCK)


@pytest.mark.parametrize("kernel", [increment_at_address, increment_from_table], ids=["address", "table"])
def test_writes_that_cannot_be_undone_are_not_raced(device, kernel):
    x = device.put(np.zeros(100, np.float32))
    way = x.data_ptr() if kernel is increment_at_address else device.put(np.int64([x.data_ptr()]))
    tuned(kernel)[blocks](x, way, 100)
    np.testing.assert_array_equal(device.get(x), 1)


@pytest.mark.parametrize("viewed", [1, 100])
def test_writes_past_a_view_happen_once(device, viewed):
    torch = pytest.importorskip("torch")
    if device.is_simulated:
        whole = device.put(np.zeros(200, np.float32))
        x = CudaView(whole, viewed)
    else:
        whole = torch.zeros(200, device=device.name)
        x = whole[:viewed]
    kernel = tuned(increment)
    kernel[blocks](x, 100)
    np.testing.assert_array_equal(whole.numpy() if device.is_simulated else whole.cpu(), np.arange(200) < 100)
    assert kernel.configs_timings or viewed < 100


class CudaView:
    """As much of a torch tensor on a GPU as a launch asks for."""

    dtype, is_cuda = np.dtype(np.float32), True

    def __init__(self, whole, length):
        self.data_ptr, self.shape = whole.data_ptr, (length,)

    def untyped_storage(self):
        return SimpleNamespace(data_ptr=self.data_ptr, nbytes=lambda: 800)

    def element_size(self):
        return 4

    def stride(self):
        return (1,)


@pytest.mark.parametrize("survivors, top_k, expected", [(8, 0.5, 4), (2, 0.05, 1), (8, 3, 3), (8, 1.0, 8)])
def test_top_k_counts_the_survivors_of_early_pruning(survivors, top_k, expected):
    pruning = {
        "early_config_prune": lambda candidates, *_, **__: candidates[:survivors],
        "perf_model": lambda BLOCK, **_: BLOCK,
        "top_k": top_k,
    }
    kernel = tuned(increment, [eft.Config({"BLOCK": 2**i}) for i in range(12)], prune_configs_by=pruning)
    assert len(kernel.warmup(np.zeros(4), 4, grid=(1,))) == expected


@pytest.mark.parametrize("top_k", [0, -1, 1.5, 0.0, "2"])
def test_a_top_k_out_of_range_is_refused(top_k):
    kernel = tuned(increment, prune_configs_by={"perf_model": lambda **_: 1, "top_k": top_k})
    with pytest.raises(ValueError, match="top_k"):
        kernel[blocks](np.zeros(4), 4)

"""eft.testing: timings, and the tables and plots made of them."""

import time
from types import SimpleNamespace

import numpy
import pytest

from eft import testing
from eft.runtime import driver


@pytest.fixture(autouse=True)
def on_the_cpu():
    driver.set_active_to_cpu()
    yield
    driver.reset_active()


@pytest.mark.parametrize("bench", [testing.do_bench, testing.do_bench_cudagraph])
def test_times_are_milliseconds_and_leave_out_the_first_call(bench):
    delays = iter([0.3])
    times = bench(lambda: time.sleep(next(delays, 0.002)), rep=20, return_mode="all")
    assert 2 <= min(times) < 100 and max(times) < 300


def test_summaries_agree_with_numpy(monkeypatch):
    times = [5.0, 1.0, 9.0, 2.0, 4.0, 3.0]
    monkeypatch.setattr(testing._core, "measure", lambda *arguments: times)
    for mode in ("min", "max", "mean", "median"):
        assert testing.do_bench(print, return_mode=mode) == getattr(numpy, mode)(times)
    fractions = [0.5, 0.25, 0, 1]
    assert testing.do_bench(print, quantiles=fractions) == pytest.approx(numpy.quantile(times, fractions))
    assert testing.do_bench(print, quantiles=[0.5]) == 3.5


def test_gradients_are_dropped_before_each_call():
    leaf, seen = SimpleNamespace(grad=1), set()

    def backward():
        seen.add(leaf.grad)
        leaf.grad = 1

    testing.do_bench(backward, warmup=1, rep=1, grad_to_none=[leaf])
    assert seen == {None}


@pytest.mark.parametrize("options", [{"return_mode": "best"}, {"quantiles": [50]}])
def test_faulty_options_are_refused_before_anything_runs(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        testing.do_bench(pytest.fail, **options)


def test_a_report_is_printed_saved_and_returned(tmp_path, capsys):
    pytest.importorskip("pandas")
    pytest.importorskip("matplotlib").use("Agg")
    bench = testing.Benchmark(
        ["m", "n"], [2, (3, 4)], "power", [1, 2], ["one", "two"], "areas", {"scale": 0.5}, ylabel="cm"
    )

    @testing.perf_report(bench)
    def area(m, n, power, scale, extra):
        value = scale * (m * n) ** power + extra
        return value, value - 1, value + 1

    frame = area.run(print_data=True, save_path=tmp_path, return_df=True, save_precision=1, extra=10)
    assert frame.values.tolist() == [[2, 2, 12, 18], [3, 4, 16, 82]]
    rows = ["m,n,one (cm),two (cm)", "2,2,12.0,18.0", "3,4,16.0,82.0"]
    assert (tmp_path / "areas.csv").read_text().splitlines() == rows
    assert (tmp_path / "areas.png").read_bytes().startswith(b"\x89PNG")
    assert capsys.readouterr().out.splitlines()[-1].split() == rows[-1].split(",")


def test_assert_close_uses_its_tolerance():
    testing.assert_close(numpy.ones(3), 1.005)
    with pytest.raises(AssertionError):
        testing.assert_close(numpy.ones(3), 1.005, atol=1e-3)


def test_peak_rates_are_those_on_an_a100s_data_sheet(monkeypatch):
    a100 = {"capability": 80, "multiprocessor_count": 108, "mem_clock_rate": 1215000, "mem_bus_width": 5120}
    monkeypatch.setattr(testing._core, "device_properties", lambda device: a100)
    half, single = numpy.dtype("float16"), numpy.dtype("float32")
    assert testing.get_dram_gbps() == pytest.approx(1555, 0.01)
    assert testing.get_max_simd_tflops(single, 1410000) == pytest.approx(19.5, 0.01)
    assert testing.get_max_tensorcore_tflops(half, 1410000) == pytest.approx(312, 0.01)
    assert testing.get_max_tensorcore_tflops(single, 1410000) == pytest.approx(156, 0.01)

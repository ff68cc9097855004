"""Timing of kernels, and tables and plots of the timings."""

from __future__ import annotations

import csv
import os
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from . import _core
from .runtime import driver

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    *,
    percentiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    measure_time_with_hooks: bool = False,
) -> Any:
    """The milliseconds that `fn` takes on the active device; on a GPU, each call finds the L2 cache cold.

    Warms up for about `warmup` ms and measures for about `rep` ms. Returns the `quantiles` of the times if
    any are given, else their "min", "max", "mean" or "median", or "all" of them. The keyword-only
    parameters are those of other Triton versions: `percentiles` means `quantiles`, the rest change nothing.
    """
    summarize = _summary(quantiles or percentiles, return_mode)
    call = _without_gradients(fn, grad_to_none)
    device = driver.active.get_current_device()

    def measure(repeats: float) -> list[float]:
        return list(_core.measure(call, device, max(1, int(repeats)), True))

    measure(1)  # Compiles and tunes.
    # Flushing the cache takes about as long as this floor, however short the call.
    estimate = max(statistics.fmean(measure(5)), 0.05)
    measure(warmup / estimate)
    return summarize(measure(rep / estimate))


def do_bench_cudagraph(
    fn: Callable[[], Any],
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Like `do_bench` without the cost of launching: replays about `rep` ms of calls as one CUDA graph.

    Needs torch. The CPU has no graphs, so there it is `do_bench`.
    """
    device = driver.active.get_current_device()
    if device == driver.CPU:
        return do_bench(fn, 0, rep, grad_to_none, quantiles, return_mode)
    import torch

    summarize = _summary(quantiles, return_mode)
    call = _without_gradients(fn, grad_to_none)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        calls = max(1, int(rep / max(do_bench(call, 1, 1), 0.01)))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                call()
        return summarize([time / calls for time in _core.measure(graph.replay, device, 10, False)])


def _without_gradients(fn: Callable[[], Any], tensors: Iterable[Any] | None) -> Callable[[], Any]:
    """Keeps a backward pass from being charged for adding to the gradients of the last one."""
    if tensors is None:
        return fn
    leaves = list(tensors)

    def call() -> None:
        for leaf in leaves:
            leaf.grad = None
        fn()

    return call


def _summary(quantiles: Sequence[float] | None, mode: str) -> Callable[[list[float]], Any]:
    if mode not in _SUMMARIES:
        raise ValueError(f"return_mode is one of {', '.join(_SUMMARIES)}, not {mode!r}")
    if quantiles is None:
        return _SUMMARIES[mode]
    if not all(0 <= fraction <= 1 for fraction in quantiles):
        raise ValueError(f"quantiles lie between 0 and 1, but these are {list(quantiles)}")

    def summarize(times: list[float]) -> Any:
        values = [_quantile(sorted(times), fraction) for fraction in quantiles]
        return values[0] if len(values) == 1 else values

    return summarize


def _summarize_statistics(times: list[float], quantiles: Sequence[float] | None, return_mode: str) -> Any:
    """For libraries that have timing loops of their own."""
    return _summary(quantiles, return_mode)(times)


def _quantile(ordered: list[float], fraction: float) -> float:
    below, between = divmod(fraction * (len(ordered) - 1), 1)
    neighbours = ordered[int(below) : int(below) + 2]
    return neighbours[0] + between * (neighbours[-1] - neighbours[0])


# The performance models that libraries give to `autotune` import the next four. Their figures are Triton's,
# which are those of an A100's multiprocessors; a model needs them only to rank configs.


def nvsmi(attrs: Sequence[str]) -> list[int]:
    """What nvidia-smi reports of the first GPU, such as "clocks.max.sm"."""
    import subprocess

    query = ["nvidia-smi", "--id=0", f"--query-gpu={','.join(attrs)}", "--format=csv,noheader,nounits"]
    return [int(field) for field in subprocess.check_output(query, text=True).split(",")]


def get_dram_gbps(device: int | None = None) -> float:
    facts = _properties(device)
    return float(2 * facts["mem_clock_rate"] * facts["mem_bus_width"] / 8e6)


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """`clock_rate` is in kHz."""
    speedup = 8 if _properties(device)["capability"] >= 80 else 4
    return speedup * get_max_simd_tflops(dtype, clock_rate, device)


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    flops_per_cycle = _properties(device)["multiprocessor_count"] * 128 * 4 / dtype.itemsize
    return float(flops_per_cycle * clock_rate * 1e-9)


def _properties(device: int | None) -> dict[str, Any]:
    active = driver.active
    return dict(active.get_device_properties(active.get_current_device() if device is None else device))


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Compares arrays, tensors or numbers. A tolerance may be a function of x's dtype. Needs NumPy."""
    import numpy

    def as_array(value: Any) -> Any:
        return numpy.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value)

    def tolerance(given: Any, default: float) -> float:
        return default if given is None else given(x.dtype) if callable(given) else given

    numpy.testing.assert_allclose(
        as_array(x), as_array(y), tolerance(rtol, 0), tolerance(atol, 1e-2), err_msg=err_msg
    )


@dataclass
class Benchmark:
    """One table: a row for each of `x_vals`, and a column for each of `line_vals`.

    The function under `perf_report` is called for each cell, with the row's value under each of `x_names`
    (or a sequence of one value for each), the column's under `line_arg`, and `args`. It returns a number,
    or a number with a lower and an upper bound. A style is a pair of colour and line style.
    """

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[tuple[str, str]] | None = None


class _Results:
    """What one benchmark measured."""

    def __init__(self, bench: Benchmark, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self.bench = bench
        self.points = [self._point(x) for x in bench.x_vals]
        # For each point and line: the value, then its bounds if it has any.
        self.cells: list[list[tuple[Any, ...]]] = []
        for point in self.points:
            given = {**dict(zip(bench.x_names, point)), **bench.args, **arguments}
            row = [function(**given, **{bench.line_arg: line}) for line in bench.line_vals]
            self.cells.append([tuple(cell) if isinstance(cell, (list, tuple)) else (cell,) for cell in row])
        unit = f" ({bench.ylabel})" if bench.ylabel else ""
        self.header = [*bench.x_names, *(f"{name}{unit}" for name in bench.line_names)]
        self.rows = [[*point, *(cell[0] for cell in row)] for point, row in zip(self.points, self.cells)]

    def _point(self, x: Any) -> Sequence[Any]:
        names = self.bench.x_names
        point = x if isinstance(x, (list, tuple)) else [x] * len(names)
        if len(point) != len(names):
            raise ValueError(f"each of x_vals needs a value for each of {list(names)}, but one is {x}")
        return point

    def add_difference(self) -> None:
        if len(self.bench.line_vals) == 2:
            self.header.append("Diff")
            for row in self.rows:
                row.append(row[-1] - row[-2])

    def text(self, precision: int) -> list[list[str]]:
        def spell(value: Any) -> str:
            return f"{value:.{precision}f}" if isinstance(value, float) else str(value)

        return [[spell(value) for value in row] for row in [self.header, *self.rows]]

    def print(self, precision: int) -> None:
        table = self.text(precision)
        widths = [max(map(len, column)) for column in zip(*table)]
        print(f"{self.bench.plot_name}:")
        for row in table:
            print("  ".join(cell.rjust(width) for cell, width in zip(row, widths)))

    def save(self, path: str, precision: int) -> None:
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows(self.text(precision))

    def plot(self, show: bool, path: str | None) -> None:
        if not find_spec("matplotlib"):
            print(f"eft: install matplotlib for a plot of {self.bench.plot_name}", file=sys.stderr)
            return
        from matplotlib import pyplot

        bench = self.bench
        figure, axes = pyplot.subplots()
        xs = [point[0] for point in self.points]
        for index, (name, line) in enumerate(zip(bench.line_names, zip(*self.cells))):
            color, style = bench.styles[index] if bench.styles else (None, None)
            values, *bounds = zip(*line)
            (drawn,) = axes.plot(xs, values, label=name, color=color, linestyle=style)
            if len(bounds) == 2 and None not in bounds[0] + bounds[1]:
                axes.fill_between(xs, bounds[0], bounds[1], alpha=0.15, color=drawn.get_color())
        axes.set(xlabel=bench.xlabel or bench.x_names[0], ylabel=bench.ylabel)
        if bench.x_log:
            axes.set_xscale("log")
        if bench.y_log:
            axes.set_yscale("log")
        axes.legend()
        if path:
            figure.savefig(path)
        if show:
            pyplot.show()
        pyplot.close(figure)

    def frame(self) -> Any:
        import pandas

        return pandas.DataFrame(self.rows, columns=self.header)


class Mark:
    """A function to measure, with the benchmarks to measure it in."""

    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn = fn
        self.benchmarks = benchmarks

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str | None = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **arguments: Any,
    ) -> Any:
        """Writes a .csv and a .png for each benchmark into the folder `save_path`, if one is given.

        Only plots need matplotlib, and only `return_df` pandas. Other keywords go to the function.
        """
        frames = []
        for bench in [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks:
            results = _Results(bench, self.fn, arguments)
            if diff_col:
                results.add_difference()
            if print_data:
                results.print(save_precision)
            stem = os.path.join(save_path, bench.plot_name) if save_path else None
            if stem:
                os.makedirs(os.path.dirname(stem), exist_ok=True)
                results.save(f"{stem}.csv", save_precision)
            if bench.plot_name and (show_plots or stem):
                results.plot(show_plots, stem and f"{stem}.png")
            if return_df:
                frames.append(results.frame())
        if not return_df:
            return None
        return frames[0] if isinstance(self.benchmarks, Benchmark) else frames


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    """Decorates a function that measures one cell of `benchmarks`; call `.run()` on the result."""
    return lambda fn: Mark(fn, benchmarks)

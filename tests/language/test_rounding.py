"""Directed rounding against exact fractions, and Bessel functions against their integrals."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from numpy import float32, float64, int32, int64, uint32, uint64

from .harness import check, random, run

parametrize = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def rounded(exact, dtype, mode):
    largest = Fraction(float(np.finfo(dtype).max))
    near = dtype(float(max(-largest, min(exact, largest))))
    goes_up = mode == "u" or (mode == "z" and exact < 0)
    falls_short = Fraction(float(near)) < exact if goes_up else Fraction(float(near)) > exact
    return np.nextafter(near, dtype(np.inf if goes_up else -np.inf)) if falls_short else near


def operands(dtype, seed):
    """Ordinary numbers, the extremes, and numbers of every size."""
    if np.dtype(dtype).kind != "f":
        return random(64, dtype, seed)
    anywhere = random(40, int32 if dtype is float32 else int64, seed).view(dtype)
    extremes = dtype([np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, -1.5, 2])
    return np.concatenate([random(20, dtype, seed), extremes, np.nan_to_num(anywhere, nan=1)])


FUNCTIONS = {
    "add": (operator.add, [float32] * 2, float32),
    "sub": (operator.sub, [float64] * 2, float64),
    "mul": (operator.mul, [float32] * 2, float32),
    "div": (operator.truediv, [float32] * 2, float32),
    "rcp": (lambda x: 1 / x, [float32], float32),
    "fma": (lambda x, y, z: x * y + z, [float32] * 3, float32),
    "double2float": (operator.pos, [float64], float32),
    "int2float": (operator.pos, [int32], float32),
    "uint2float": (operator.pos, [uint32], float32),
    "ll2float": (operator.pos, [int64], float32),
    "ull2double": (operator.pos, [uint64], float64),
}


@parametrize("mode", "zdu")
@parametrize("name", FUNCTIONS)
def test_directed_roundings_are_exact(device, name, mode):
    function, sources, dtype = FUNCTIONS[name]
    inputs = {f"x{seed}": operands(source, seed) for seed, source in enumerate(sources)}
    rows = zip(*(x.tolist() for x in inputs.values()))
    expected = dtype([rounded(function(*map(Fraction, row)), dtype, mode) for row in rows])
    check(device, f"libdevice.{name}_r{mode}({', '.join(inputs)})", expected, **inputs)


def test_square_roots_bracket_the_true_one(device):
    x = abs(operands(float32, 0))
    low, high = (run(device, f"libdevice.sqrt_r{mode}(x)", x, x=x) for mode in "du")
    assert np.all((float64(low) ** 2 <= x) & (x <= float64(high) ** 2) & (high <= np.nextafter(low, np.inf)))


@parametrize("mode, function", [("n", np.rint), ("z", np.trunc), ("d", np.floor), ("u", np.ceil)])
def test_conversions_to_integers(device, mode, function):
    x = float64([-2.5, -1.5, -0.2, 0.5, 1.5, 2.7, 3, 2**40 + 0.5])
    check(device, f"libdevice.double2ll_r{mode}(x)", int64(function(x)), x=x)


def integral(function, end):
    nodes, weights = np.polynomial.legendre.leggauss(200)
    return function((nodes[:, None] + 1) * end / 2).T @ weights * end / 2 / np.pi


@parametrize("order", [0, 1])
def test_bessel_functions(device, order):
    x = np.concatenate([np.linspace(0.01, 40, 60), [12.99, 13, 19.99, 20]])
    j = integral(lambda t: np.cos(order * t - x * np.sin(t)), np.pi)
    i = integral(lambda t: np.exp(x * np.cos(t)) * np.cos(order * t), np.pi)
    y = integral(lambda t: np.sin(x * np.sin(t) - order * t), np.pi)
    y -= integral(lambda t: (np.exp(order * t) + (-np.exp(-t)) ** order) * np.exp(-x * np.sinh(t)), 10)
    check(device, f"libdevice.j{order}(-x)", (-1) ** order * j, 0, 1e-11, x=x)
    check(device, f"libdevice.y{order}(x)", y, 1e-12, 1e-11, x=x)
    check(device, f"libdevice.cyl_bessel_i{order}(x)", i, 1e-12, x=x)
    edges = float32([0, np.inf, np.nan, -1])
    check(device, f"libdevice.y{order}(x)", float32([-np.inf, 0, np.nan, np.nan]), x=edges)


def test_bessel_functions_of_any_order(device):
    x, n = np.linspace(0.5, 40, 64), np.arange(64, dtype=int32) * 7 % 23
    j = integral(lambda t: np.cos(n * t - x * np.sin(t)), np.pi)
    y = integral(lambda t: np.sin(x * np.sin(t) - n * t), np.pi)
    y -= integral(lambda t: (np.exp(n * t) + (-np.exp(-t)) ** n) * np.exp(-x * np.sinh(t)), 10)
    check(device, "libdevice.jn(n, -x)", (-1.0) ** n * j, 0, 1e-10, n=n, x=x)
    check(device, "libdevice.yn(n, x)", y, 1e-10, 1e-10, n=n, x=x)
    # Near zero, J of order n is (x / 2)^n / n!.
    check(device, "libdevice.jn(5, x)", float32([0, 1e-20 / 120]), 1e-6, x=float32([0, 2e-4]))
    check(
        device,
        "libdevice.yn(3, x)",
        float32([-np.inf, 0, np.nan, np.nan]),
        x=float32([0, np.inf, np.nan, -1]),
    )


def test_a_reciprocal_of_the_high_word(device):
    check(device, "libdevice.rcp64h(x)", float64([0.25, 0x155555 / 2**22]), x=float64([4 + 1e-9, 3]))

"""The gamma, error and Bessel functions, against mpmath."""

import math

import mpmath
import numpy as np
import pytest
from numpy import float32, float64, inf, int32, nan

from .harness import check, run
from .ulps import assert_ulps

parametrize = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

both_dtypes = parametrize("dtype", [float32, float64])


def between(low, high, count=64):
    return np.random.default_rng(0).uniform(low, high, count)


def of_every_size(low, high, count=64):
    return np.exp(between(np.log(float64(low)), np.log(float64(high)), count))


def around(dtype, *places):
    """Each place, and the numbers on either side of it."""
    return np.concatenate([np.nextafter(dtype(places), dtype(toward)) for toward in (-inf, places, inf)])


def check_ulps(device, name, reference, dtype, pieces, ulps, floor=lambda x: 0):
    x = dtype(np.concatenate(pieces))
    with mpmath.workdps(30):
        exact = np.array([np.longdouble(str(reference(mpmath.mpf(each)))) for each in x.tolist()])
    assert_ulps(run(device, f"libdevice.{name}(x)", x, x=x), exact, ulps, floor(x))


def log_gamma(x):
    return mpmath.loggamma(x).real


@both_dtypes
def test_lgamma_keeps_its_digits_at_its_positive_roots(device, dtype):
    limits = np.finfo(dtype)
    pieces = between(-2, 9, 256), around(dtype, 1, 2, 4), of_every_size(limits.smallest_subnormal, limits.max)
    check_ulps(device, "lgamma", log_gamma, dtype, [*pieces, -of_every_size(limits.smallest_subnormal, 1)], 6)


@both_dtypes
def test_lgamma_is_reflected(device, dtype):
    pieces = between(-12, -2, 256), between(-1000, -12), np.nextafter(-np.arange(1, 20, dtype=dtype), 0)
    check_ulps(device, "lgamma", log_gamma, dtype, pieces, 16, floor=lambda x: 1)


@parametrize("dtype, reach, ulps", [(float32, 45, 1), (float64, 185, 6)])
def test_tgamma_to_both_ends_of_its_range(device, dtype, reach, ulps):
    tiny = of_every_size(np.finfo(dtype).smallest_subnormal, 1)
    pieces = between(-9, 9, 256), between(-reach, reach, 256), around(dtype, 1, 2, 4), tiny, -tiny
    check_ulps(device, "tgamma", mpmath.gamma, dtype, pieces, ulps)


@parametrize("dtype, ulps", [(float32, 1), (float64, 6)])
def test_tgamma_overflows_near_zero_only_with_its_result(device, dtype, ulps):
    brink = between(1 / 16, 16) / np.finfo(dtype).max
    check_ulps(device, "tgamma", mpmath.gamma, dtype, [brink, -brink, around(dtype, 2.0**-60)], ulps)


def test_tgamma_gives_the_factorials_that_fp32_holds(device):
    factorials = float32([math.factorial(n) for n in range(14)])
    check(device, "libdevice.tgamma(x)", factorials, x=np.arange(1, 15, dtype=float32))


@both_dtypes
def test_lgamma_of_large_negative_numbers(device, dtype):
    halves = np.floor(of_every_size(1000, 0.25 / np.finfo(dtype).eps)) + 0.5
    check_ulps(device, "lgamma", log_gamma, dtype, [-halves], 16)


def invert_erfc(q):
    if q > 1e-5:
        return mpmath.erfinv(1 - q)
    return mpmath.findroot(lambda x: mpmath.log(mpmath.erfc(x) / q), mpmath.sqrt(-mpmath.log(q)))


@both_dtypes
def test_erfcinv(device, dtype):
    pieces = between(0, 2), of_every_size(1e-9, 0.1), of_every_size(np.finfo(dtype).smallest_subnormal, 1)
    check_ulps(device, "erfcinv", invert_erfc, dtype, [*pieces, 2 - of_every_size(1e-6, 0.1)], 6)


def test_erfinv_and_erf_of_fp64(device):
    pieces = between(-1, 1), 1 - of_every_size(2**-52, 0.1), of_every_size(1e-300, 1)
    pieces += (1 - between(1e-4, 3e-4),)  # Where one polynomial gives way to the other.
    check_ulps(device, "erfinv", mpmath.erfinv, float64, pieces, 4)
    check_ulps(device, "erf", mpmath.erf, float64, [between(-7, 7, 256), *pieces], 3)


def wave_height(x):
    return np.where(x < 0.5, 0, np.sqrt(2 / np.pi / x))


@parametrize("dtype, ulps", [(float32, 8), (float64, 48)])
@parametrize("order", [0, 1])
@parametrize("kind, reference", [("j", mpmath.besselj), ("y", mpmath.bessely)])
def test_bessel_waves(device, kind, reference, order, dtype, ulps):
    pieces = between(0, 9), between(9, 40, 32), around(dtype, 4, 8), of_every_size(1e-30, np.finfo(dtype).max)
    check_ulps(device, f"{kind}{order}", lambda x: reference(order, x), dtype, pieces, ulps, wave_height)


@both_dtypes
def test_y1_overflows_near_zero_only_with_its_result(device, dtype):
    brink = between(1 / 4, 4) / np.finfo(dtype).max
    check_ulps(device, "y1", lambda x: mpmath.bessely(1, x), dtype, [brink], 8)


@parametrize("dtype, overflow", [(float32, 92), (float64, 714)])
@parametrize("order", [0, 1])
def test_modified_bessel_functions_up_to_their_overflow(device, order, dtype, overflow):
    pieces = between(-25, 25, 128), between(25, overflow), between(overflow - 5, overflow + 1)
    pieces += around(dtype, 10, 16), of_every_size(1e-30, 1)
    check_ulps(device, f"cyl_bessel_i{order}", lambda x: mpmath.besseli(order, x), dtype, pieces, 12)


# As in C, or else in CUDA's manual.
AT_EDGES = {
    "lgamma": {0: inf, 1: 0, 2: 0, -1: inf, -2: inf, -1e30: inf, -3e38: inf, inf: inf, -inf: inf},
    "tgamma": {0: inf, 1: 1, -1: nan, -1e30: nan, 1e30: inf, inf: inf, -inf: nan},
    "erfinv": {0: 0, 1: inf, -1: -inf, 2: nan, inf: nan},
    "erfcinv": {0: inf, 1: 0, 2: -inf, 3: nan, -1: nan, inf: nan},
    "j0": {0: 1, inf: 0, -inf: 0},
    "j1": {0: 0, inf: 0, -inf: 0},
    "y0": {0: -inf, -1: nan, inf: 0, -inf: nan},
    "y1": {0: -inf, -1: nan, inf: 0, -inf: nan},
    "cyl_bessel_i0": {0: 1, 1e30: inf, inf: inf, -inf: inf},
    "cyl_bessel_i1": {0: 0, -1e30: -inf, inf: inf, -inf: -inf},
}


@both_dtypes
@parametrize("name", AT_EDGES)
def test_edges(device, name, dtype):
    x, expected = dtype([*AT_EDGES[name].items(), (nan, nan)]).T.copy()
    check(device, f"libdevice.{name}(x)", expected, x=x)


@both_dtypes
def test_what_the_sign_of_an_argument_does(device, dtype):
    x = dtype([0, 0.5, 3, 30])
    check(device, "libdevice.j0(-x) == libdevice.j0(x)", np.full(4, True), x=x)
    check(device, "libdevice.j1(-x) == -libdevice.j1(x)", np.full(4, True), x=x)
    check(device, "libdevice.tgamma(x)", dtype([inf, -inf]), x=dtype([0, -0.0]))


@parametrize("order", [1, 2, 5, 22, 300])
def test_jn_just_below_its_order_where_the_recurrence_is_slowest_to_settle(device, order):
    x = order * (1 - np.geomspace(1e-9, 0.5, 16))
    expected = float64([mpmath.besselj(order, each) for each in x.tolist()])
    check(device, f"libdevice.jn({order}, x)", expected, 1e-13, x=x)


def integral(function, end):
    nodes, weights = np.polynomial.legendre.leggauss(200)
    return function((nodes[:, None] + 1) * end / 2).T @ weights * end / 2 / np.pi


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

"""Mathematical functions against NumPy and Python in higher precision, and random numbers."""

import math
from statistics import NormalDist

import mpmath
import numpy as np
import pytest
from numpy import float32, float64, int32, uint32

from .harness import check, random, run
from .ulps import EDGES, assert_ulps, dense_samples, samples

parametrize = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def from_python(function, fallback=lambda x: np.nan):
    def scalar(x):
        try:
            return function(float(x))
        except (ValueError, OverflowError):
            return fallback(x)

    return np.vectorize(scalar, [float64])


def inverse_normal_at_edges(p):
    return {0: -np.inf, 1: np.inf}.get(p, np.nan)


# The reference, an interval of interest, and the error allowed in fp32 and fp64, in ulps.
UNARY = {
    "tl.log": (np.log, 0, 4, 2, 2),
    "tl.log2": (np.log2, 0, 4, 3, 3),
    "tl.sin": (np.sin, -20, 20, 3, 3),
    "tl.cos": (np.cos, -20, 20, 3, 3),
    "tl.erf": (from_python(math.erf), -4, 4, 3, 3),
    "tl.sqrt_rn": (np.sqrt, 0, 9, 0.5, 0.5),
    "tl.floor": (np.floor, -9, 9, 0, 0),
    "tl.ceil": (np.ceil, -9, 9, 0, 0),
    "tl.abs": (np.abs, -9, 9, 0, 0),
    "libdevice.exp": (np.exp, -105, 90, 2, 2),
    "libdevice.exp10": (lambda x: 10**x, -46, 40, 2, 2),
    "libdevice.expm1": (np.expm1, -3, 3, 3, 3),
    "libdevice.log10": (np.log10, 0, 4, 3, 3),
    "libdevice.log1p": (np.log1p, -1, 2, 3, 3),
    "libdevice.cbrt": (np.cbrt, -9, 9, 2, 2),
    "libdevice.tan": (np.tan, -20, 20, 6, 6),
    "libdevice.atan": (np.arctan, -4, 4, 3, 3),
    "libdevice.asin": (np.arcsin, -1, 1, 4, 4),
    "libdevice.acos": (np.arccos, -1, 1, 4, 4),
    "libdevice.sinh": (np.sinh, -25, 25, 4, 4),
    "libdevice.cosh": (np.cosh, -90, 90, 3, 3),
    "libdevice.tanh": (np.tanh, -10, 10, 4, 4),
    "libdevice.asinh": (np.arcsinh, -4, 4, 4, 4),
    "libdevice.acosh": (np.arccosh, 1, 4, 4, 4),
    "libdevice.atanh": (np.arctanh, -1, 1, 4, 4),
    "libdevice.erfc": (from_python(math.erfc), -3, 10, 8, 8),
    "libdevice.trunc": (np.trunc, -9, 9, 0, 0),
    "libdevice.rint": (np.rint, -9, 9, 0, 0),
    "libdevice.round": (lambda x: np.trunc(x) + np.sign(x) * (abs(x - np.trunc(x)) >= 0.5), -9, 9, 0, 0),
    "libdevice.logb": (lambda x: np.floor(np.log2(abs(x))), -9, 9, 0, 0),
    "libdevice.rcp_rn": (np.reciprocal, -9, 9, 0.5, 0.5),
}


@parametrize("dtype", [float32, float64])
@parametrize("name", UNARY)
def test_unary_functions(device, name, dtype):
    reference, low, high, *ulps = UNARY[name]
    x = samples(dtype, low, high)
    assert_ulps(run(device, f"{name}(x)", x, x=x), reference(np.longdouble(x)), ulps[dtype is float64])


@parametrize("name", ["exp", "exp10", "cbrt", "asin", "acos", "sinh", "cosh"])
def test_short_forms_of_fp32(device, name):
    reference, low, high, ulps, _ = UNARY[f"libdevice.{name}"]
    x = np.concatenate([dense_samples(low, high), dense_samples(low / 16, high / 16)])
    assert_ulps(run(device, f"libdevice.{name}(x)", x, x=x), reference(np.longdouble(x)), ulps)


@parametrize("name, reference, ulps", [("pow", np.power, 1), ("hypot", np.hypot, 2)])
def test_short_forms_of_two_fp32(device, name, reference, ulps):
    x, y = dense_samples(-1, 30), np.roll(dense_samples(-30, 30), 64)
    y[::3] = np.round(y[::3])
    actual = run(device, f"libdevice.{name}(x, y)", x, x=x, y=y)
    assert_ulps(actual, reference(np.longdouble(x), np.longdouble(y)), ulps)


def test_erfinv_of_fp32(device):
    x = dense_samples(-1, 1)
    x[-64:] = 1 - np.arange(1, 65) ** 3 * 2.0**-24
    inverse = from_python(
        lambda y: NormalDist().inv_cdf((1 + y) / 2), lambda y: np.inf * y if abs(y) == 1 else np.nan
    )
    exact = np.where(abs(x) < 1e-4, float64(x) * math.sqrt(math.pi) / 2, inverse(x) / math.sqrt(2))
    assert_ulps(run(device, "libdevice.erfinv(x)", x, x=x), exact, 4)


@parametrize("dtype", [float32, float64])
@parametrize("name", ["sin", "cos"])
def test_sines_beside_their_roots_in_every_quadrant(device, name, dtype):
    """From where a few products find the quadrant to far past that, in both ways in one thread."""
    turns = np.round(np.geomspace(1, 1e15, 512)) + np.arange(512) % 4
    x = np.random.default_rng(0).permutation(dtype(turns * np.pi / 2))
    assert_ulps(run(device, f"tl.{name}(x)", x, x=x), getattr(np, name)(np.longdouble(x)), 3)


@parametrize("dtype", [float32, float64])
def test_log1p_at_every_exponent(device, dtype):
    limits = np.finfo(dtype)
    x = dtype(np.concatenate([np.geomspace(limits.eps / 2, 1, 256) - 1, limits.max / 1.7 ** np.arange(256)]))
    assert_ulps(run(device, "libdevice.log1p(x)", x, x=x), np.log1p(np.longdouble(x)), 3)


@parametrize("dtype", [float32, float64])
@parametrize(
    "name, edge",
    [("log1p", -1), ("erfinv", 1), ("erfcinv", 2), ("asin", 1), ("acos", -1), ("acosh", 1), ("sinpi", 4)],
)
def test_a_product_that_rounds_to_an_edge_is_taken_as_rounded(device, name, edge, dtype):
    """A GPU's assembler fuses a product into any plain sum, which then sees it unrounded."""
    x = np.linspace(1.1, 1.9, 64, dtype=dtype)
    y = edge / x
    check(device, f"libdevice.{name}(x * y)", run(device, f"libdevice.{name}(x)", x, x=x * y), x=x, y=y)


@parametrize("dtype", [float32, float64])
def test_the_signs_of_the_zeros_of_sinpi_and_cospi_are_those_of_c(device, dtype):
    x = dtype([0, 1, 2, 3, -0.0, -1, -2, -3])
    check(device, "1 / libdevice.sinpi(x)", np.copysign(dtype(np.inf), x), x=x)
    check(device, "1 / libdevice.cospi(x)", np.full_like(x, np.inf), x=x + dtype(0.5))


# These cross zero, or have a reference that does, so their errors are measured against 1 at least.
NEAR_ONE = {
    "sinpi": (lambda x: np.sin(np.fmod(x, 2) * 4 * np.arctan(x**0)), -9, 9, 2),
    "cospi": (lambda x: np.cos(np.fmod(x, 2) * 4 * np.arctan(x**0)), -9, 9, 2),
    "normcdf": (from_python(lambda x: math.erfc(-x / math.sqrt(2)) / 2), -6, 6, 2),
    "normcdfinv": (from_python(NormalDist().inv_cdf, inverse_normal_at_edges), 0, 1, 8),
}


@parametrize("dtype", [float32, float64])
@parametrize("name", NEAR_ONE)
def test_functions_with_an_absolute_error(device, name, dtype):
    reference, low, high, ulps = NEAR_ONE[name]
    x = samples(dtype, low, high)
    assert_ulps(run(device, f"libdevice.{name}(x)", x, x=x), reference(np.longdouble(x)), ulps, floor=1)


def test_erfinv_and_erfcx(device):
    x = np.linspace(-2, 2, 64) ** 3 / 4
    check(device, "libdevice.erfinv(y)", x, 1e-13, y=from_python(math.erf)(x))
    check(device, "libdevice.erfcx(x)", np.exp(x * x) * from_python(math.erfc)(x), 1e-14, x=x)


def remainder(x, y):
    return np.array([from_python(lambda a, b=b: math.remainder(a, b))(a) for a, b in zip(x, float64(y))])


BINARY = {
    "pow": (np.power, 1, 1),
    "atan2": (np.arctan2, 4, 4),
    "hypot": (np.hypot, 2, 2),
    "copysign": (np.copysign, 0, 0),
    "fmod": (np.fmod, 0, 0),
    "remainder": (remainder, 0, 0),
    "div_rn": (np.divide, 0.5, 0.501),
    "mul_rn": (np.multiply, 0.5, 0.501),
}


@parametrize("dtype", [float32, float64])
@parametrize("name", BINARY)
def test_binary_functions(device, name, dtype):
    reference, *ulps = BINARY[name]
    x = np.concatenate([dtype(EDGES).repeat(16), samples(dtype, -2, 9)[128:384]])
    y = np.concatenate([np.tile(dtype(EDGES), 16), samples(dtype, -9, 9, 1)[128:384]])
    actual = run(device, f"libdevice.{name}(x, y)", x, x=x, y=y)
    assert_ulps(actual, reference(np.longdouble(x), np.longdouble(y)), ulps[dtype is float64])


@parametrize("dtype", [float32, float64])
def test_powers_keep_their_accuracy_for_large_exponents(device, dtype):
    rng = np.random.default_rng(0)
    x = dtype(rng.uniform(0.5, 2.1, 512))
    y = dtype(rng.uniform(-1, 1, 512) * np.log(np.finfo(dtype).max) / np.log(x))
    assert_ulps(run(device, "libdevice.pow(x, y)", x, x=x, y=y), np.longdouble(x) ** np.longdouble(y), 1)


@parametrize("dtype", [float32, float64])
def test_powers_that_the_dtype_can_hold_are_exact(device, dtype):
    cases = [(a, b, a**b) for a in range(-40, 41) for b in range(24) if abs(a**b) < 2**24]
    cases += [(2, b, 2.0**b) for b in range(-149, 128)] + [(a * a, 0.5, a) for a in range(99)]
    x, y, expected = dtype(cases).T.copy()
    check(device, "libdevice.pow(x, y)", expected, x=x, y=y)
    check(device, "libdevice.pow(x, 2)", x * x, x=x)


@parametrize("dtype", [float32, float64])
def test_an_integer_exponent_is_odd_even_if_no_float_holds_it(device, dtype):
    x, n = dtype([-1, -1, -2, -0.5]), np.int64([2**60 + 1, 2**60, 2**24 + 1, -(2**24) - 1])
    check(device, "libdevice.pow(x, n)", dtype([-1, 1, -np.inf, -np.inf]), x=x, n=n)
    x, n = dtype([-0.0, -0.0, -np.inf, np.nan, -3, -2, 5, -0.0]), int32([-1, -2, 3, 0, 3, -2, 1, 0])
    check(device, "libdevice.pow(x, n)", dtype([-np.inf, np.inf, -np.inf, 1, -27, 0.25, 5, 1]), x=x, n=n)


@parametrize(
    "dtype, integer", [(float32, int32), (float32, np.uint32), (float32, np.int64), (float64, np.int64)]
)
def test_an_integer_exponent_keeps_the_digits_that_no_float_holds(device, dtype, integer):
    """Some of these results overflow or are subnormal."""
    limits = np.finfo(dtype)
    rng = np.random.default_rng(0)
    x = dtype(1 + rng.choice([-1, -0.5, 1, 2], 512) * limits.eps)
    reach = min(int(1.2 * np.log(limits.max) / limits.eps), np.iinfo(integer).max)
    n = rng.integers(max(-reach, np.iinfo(integer).min), reach, 512, integer)
    with mpmath.workdps(50):
        exact = np.array([np.longdouble(str(mpmath.mpf(a) ** b)) for a, b in zip(x.tolist(), n.tolist())])
    assert_ulps(run(device, "libdevice.pow(x, n)", x, x=x, n=n), exact, 1)
    same = np.full_like(n, n[0])
    check(device, f"libdevice.pow(x, {n[0]})", run(device, "libdevice.pow(x, n)", x, x=x, n=same), x=x)


@parametrize("dtype", [float32, float64])
def test_the_arctangent_of_one_is_an_eighth_of_a_turn(device, dtype):
    x = dtype([1, -1])
    check(device, "libdevice.atan(x)", dtype([np.pi / 4, -np.pi / 4]), x=x)


@parametrize("dtype", [float32, float64])
def test_the_parts_of_a_float(device, dtype):
    x, y, n = samples(dtype, -9, 9), samples(dtype, -9, 9, 1)[::-1].copy(), random(512, int32) % 700 - 350
    check(device, "libdevice.nextafter(x, y)", np.nextafter(x, y), x=x, y=y)
    check(device, "libdevice.ldexp(x, n)", np.ldexp(x, n), x=x, n=n)
    check(device, "libdevice.isnan(x) | libdevice.isinf(x)", ~np.isfinite(x), x=x)


@parametrize("dtype, tolerance", [(float32, 2e-6), (float64, 1e-15)])
@parametrize(
    "code, reference",
    [
        ("tl.exp(x)", np.exp),
        ("tl.math.exp2(-x)", lambda x: np.exp2(-x)),
        ("tl.sqrt(x)", np.sqrt),
        ("tl.rsqrt(x)", lambda x: x**-0.5),
        ("tl.sigmoid(x)", lambda x: 1 / (1 + np.exp(-x))),
        ("tl.fma(x, x, 1.0) + tl.fdiv(x, 2.0)", lambda x: x * x + 1 + x / 2),
        ("tl.math.pow(x, 3) + tl.libdevice.tanh(x) + tl.extra.cuda.libdevice.log1p(x)",
         lambda x: x**3 + np.tanh(x) + np.log1p(x)),
    ],
)  # fmt: skip
def test_everyday_functions(device, code, reference, dtype, tolerance):
    x = np.linspace(0.1, 9, 64, dtype=dtype)
    check(device, code, dtype(reference(float64(x))), tolerance, x=x)


@parametrize("name", ["exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan", "tanh"])
def test_fast_approximations(device, name):
    x = np.linspace(0.1, 1.4, 64, dtype=float32)
    expected = 10**x if name == "exp10" else getattr(np, name)(x)
    check(device, f"libdevice.fast_{name}f(x)", expected, 1e-5, 1e-6, x=x)


@parametrize(
    "code, reference",
    [
        ("libdevice.popc(x)", lambda x, y: bin(x).count("1")),
        ("libdevice.clz(x)", lambda x, y: 32 - x.bit_length()),
        ("libdevice.ffs(x)", lambda x, y: (x & -x).bit_length()),
        ("libdevice.brev(x)", lambda x, y: int(f"{x:032b}"[::-1], 2)),
        ("tl.umulhi(x.to(tl.int32), y.to(tl.int32))", lambda x, y: x * y >> 32),
        ("libdevice.hadd(x, y)", lambda x, y: (x + y) // 2),
        ("libdevice.byte_perm(x, y, 0x5410)", lambda x, y: x & 0xFFFF | (y & 0xFFFF) << 16),
    ],
)
def test_integer_functions(device, code, reference):
    x, y = random(64, uint32) >> np.arange(64, dtype=uint32) % 33, random(64, uint32, 1)
    expected = uint32([reference(a, b) for a, b in zip(x.tolist(), y.tolist())])
    check(device, f"({code}).to(tl.uint32)", expected, x=x, y=y)


def test_random_numbers_are_tritons(device):
    check(device, "tl.randint(42, tl.arange(0, 2))", uint32([0x9CEAF053, 0xFCDB2127]))
    check(device, "tl.rand(seed, tl.arange(0, 2))", float32([0.77408016, 0.02456270]), 2e-7, seed=42)
    check(device, "tl.randn(seed, tl.arange(0, 2))", float32([0.66061336, -1.5427135]), 1e-6, seed=42)


def test_philox_gives_its_published_answer(device):
    """The known-answer test of Random123 whose counter and key are the digits of pi."""
    code = """
        a, b, c, d = tl.philox(0x299F31D0A4093822, 0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344)
        tl.join(tl.join(a, c), tl.join(b, d))
    """
    check(device, code, uint32([[0xD16CFE09, 0x94FDCCEB], [0x5001E420, 0x24126EA1]]))


def test_a_wide_offset_fills_two_counter_words(device):
    check(device, "tl.randint(7, n) == tl.philox(7, 3, 5, 0, 0)[0]", True, n=(5 << 32) + 3)


OTHER_UNARY = "sinpi cospi rcbrt erfcx erfinv erfcinv normcdfinv lgamma tgamma j0 j1 y0 y1 cyl_bessel_i1"


@parametrize("name", [*UNARY, *(f"libdevice.{name}" for name in OTHER_UNARY.split())])
def test_a_python_number_is_taken_as_an_fp32(device, name):
    x = float32(0.75)
    check(device, f"{name}(0.75)", run(device, f"{name}(x)", x, x=x), 1e-6)

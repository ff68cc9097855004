"""Directed rounding against exact fractions."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from numpy import float32, float64, int32, int64, uint32, uint64

from .harness import check, error_of, random, run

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


def check_rounding(device, name, mode, function, sources, dtype):
    inputs = {f"x{seed}": operands(source, seed) for seed, source in enumerate(sources)}
    rows = zip(*(x.tolist() for x in inputs.values()))
    expected = dtype([rounded(function(*map(Fraction, row)), dtype, mode) for row in rows])
    check(device, f"libdevice.{name}_r{mode}({', '.join(inputs)})", expected, **inputs)


@parametrize("mode", "zdu")
@parametrize("name", FUNCTIONS)
def test_directed_roundings_are_exact(device, name, mode):
    check_rounding(device, name, mode, *FUNCTIONS[name])


@parametrize("mode", "zdu")
@parametrize("name", ["mul", "div", "rcp", "fma"])
def test_a_gpu_directs_them_in_fp64_too(gpu, name, mode):
    function, sources, _ = FUNCTIONS[name]
    check_rounding(gpu, name, mode, function, [float64] * len(sources), float64)


def test_the_cpu_refuses_those(cpu):
    assert "on the CPU mul_rz takes fp32" in error_of(cpu, "libdevice.mul_rz(x, x)", x=np.ones(2))


@parametrize("mode", "nzdu")
def test_zeros_have_the_signs_of_ieee_754(device, mode):
    x, y = float32([0, -0.0, 1e-30, -1e-30]), float32([3, 3, 0, 0])
    products = run(device, f"libdevice.mul_r{mode}(x, y)", x, x=x, y=y)
    assert np.signbit(products).tolist() == [False, True, False, True]
    differences = run(device, f"libdevice.sub_r{mode}(x, y)", x, x=x, y=x)
    assert np.signbit(differences).tolist() == [mode == "d"] * 4


def test_one_quotient_is_not_shared_between_modes(device):
    x = float32([1, 2, 4, 5])
    code = "libdevice.div_ru(x, 3.0) - libdevice.div_rd(x, 3.0)"
    check(device, code, np.spacing(x / 3), x=x)


def test_square_roots_bracket_the_true_one(device):
    x = abs(operands(float32, 0))
    low, high = (run(device, f"libdevice.sqrt_r{mode}(x)", x, x=x) for mode in "du")
    assert np.all((float64(low) ** 2 <= x) & (x <= float64(high) ** 2) & (high <= np.nextafter(low, np.inf)))


@parametrize("mode, function", [("n", np.rint), ("z", np.trunc), ("d", np.floor), ("u", np.ceil)])
def test_conversions_to_integers(device, mode, function):
    x = float64([-2.5, -1.5, -0.2, 0.5, 1.5, 2.7, 3, 2**40 + 0.5])
    check(device, f"libdevice.double2ll_r{mode}(x)", int64(function(x)), x=x)


def test_a_reciprocal_of_the_high_word(device):
    check(device, "libdevice.rcp64h(x)", float64([0.25, 0x155555 / 2**22]), x=float64([4 + 1e-9, 3]))

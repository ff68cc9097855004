"""libdevice's gamma functions. A small argument takes a polynomial, a large one Stirling's formula, and a
negative one is reflected."""

import math

import ir
import libdevice
import numerics
import tl

STIRLING_FROM = 4
STIRLING_CONSTANT = 0.5 * math.log(math.tau) - 0.5
GAMMA_OUT_OF_RANGE = (50.0, 200.0)  # For fp32 and for fp64.
NEARLY_ZERO = 2.0**-60  # Within this, gamma is 1 / x.

# fmt: off
# Minimax fits. These are of lgamma(x) / ((x - 1) (x - 2)) in x - 5/2, for x from 1 to STIRLING_FROM.
NEAR_32 = (
    0.37957716, -0.0746636093, 0.0199052151, -0.00601820322, 0.00194850517,
    -0.000661249855, 0.00023094764, -7.60621479e-05, 2.61588539e-05, -1.59552455e-05,
    6.6865e-06, 1.25278018e-06, -7.30813156e-07, -8.30952786e-07, 3.46322594e-07,
)
NEAR_64 = (
    0.37957716063055885, -0.07466357415449933, 0.01990515430474635, -0.006018768527041106,
    0.0019490574888280674, -0.0006586397065856239, 0.00022905363927212545, -8.130229094901416e-05,
    2.9299267902653913e-05, -1.0682315076226745e-05, 3.930673880818875e-06, -1.4570886467929826e-06,
    5.432240991905561e-07, -2.035663009909923e-07, 7.70853902295376e-08, -2.9248592438092582e-08,
    1.0410210454245614e-08, -3.817492214742661e-09, 2.2130869336682967e-09, -9.686723462313081e-10,
    -2.4953321852660913e-10, 1.7386665225195487e-10, 3.056328097302006e-10, -1.533251776009917e-10,
    -1.0284084596143679e-10, 5.111489118793429e-11, 2.9854975329352154e-11, -1.3980558923053358e-11,
    -4.734729627979696e-12, 2.144244237754405e-12, 4.1233110727338635e-13, -1.7785373691819136e-13,
)

# These are of x times what Stirling's formula lacks of lgamma(x), in 1 / x^2, from there on.
STIRLING_32 = (0.0833333209, -0.00277601671, 0.000735095411)
STIRLING_64 = (
    0.0833333333333312, -0.0027777777760804798, 0.0007936503971682567, -0.0005951961431474544,
    0.0008393569964426792, -0.0018375019169902438, 0.004780100015467746, -0.008772635668674013,
)

# These are of log2(1 + f) / f within a factor of sqrt(2) of 1, and of 2^f within 1/2 of zero. Both are summed
# in fp64, but are only as close as an fp32's gamma needs.
SHORT_LOG2 = (
    1.442695045937, -0.7213475087553, 0.4808973068718, -0.360674331653,
    0.2885984109708, -0.2404788472041, 0.2047230188128, -0.1785438409289,
    0.1736336030285, -0.1715799026014, 0.09693295823539,
)
SHORT_EXP2 = (
    1.000000000555, 0.6931472057359, 0.2402264688753, 0.05550328779249,
    0.009618489293532, 0.001339993048593, 0.0001534572150289,
)
# fmt: on


def _near_factors(size):
    """Their product is lgamma(size), but lgamma(size + 1) below 1. The first is exactly zero at the roots."""
    is_shifted = size < 1
    roots = (size - 1) * (size - tl.where(is_shifted, 0, 2))
    centred = size - tl.where(is_shifted, 1.5, 2.5)
    return roots, numerics.polynomial(centred, numerics.pick(size, NEAR_32, NEAR_64))


def _stirling_rest(inverse, constant=STIRLING_CONSTANT):
    """lgamma(x) - (x - 1/2) (log(x) - 1), given 1 / x."""
    series = numerics.polynomial(inverse * inverse, numerics.pick(inverse, STIRLING_32, STIRLING_64))
    return numerics.fma(inverse, series, constant)


def lgamma(x):
    size = tl.abs(numerics.real(x, "lgamma"))
    logarithm = tl.log(size)
    near = numerics.fma(*_near_factors(size), tl.where(size < 1, -logarithm, 0))
    far = numerics.fma(size - 0.5, logarithm - 1, _stirling_rest(1 / size))
    positive = tl.where(size < STIRLING_FROM, near, far)

    divisor = tl.abs(libdevice.sinpi(size)) * size * (1 / math.pi)
    reflected = tl.where(divisor > 0, -tl.log(divisor) - positive, math.inf)
    return ir.where_rarely(x < -NEARLY_ZERO, reflected, positive)


def _long_stirling(size):
    """lgamma(size) and a tail. Without that, an exponential would magnify its rounding by its size."""
    high, low = numerics.log_in_two(*numerics.decompose_normal(size, math.sqrt(0.5)))
    product, product_tail = numerics.exact_product(size - 0.5, high - 1)
    total, total_tail = numerics.exact_sum(product, _stirling_rest(numerics.moderate_reciprocal(size)))
    return total, numerics.fma(size - 0.5, low, product_tail + total_tail)


def _with_poles(x, reflected):
    return tl.where((x < 0) & (tl.floor(x) == x), math.nan, reflected)


def _double_gamma(x, size):
    """The exponent is applied last, so that only the result can overflow."""
    roots, ratio = _near_factors(size)
    far, tail = _long_stirling(size)
    is_near = size < STIRLING_FROM
    logarithm = tl.where(is_near, roots * ratio, far)
    whole, n = numerics.nearest_to_product(logarithm, numerics.LOG2E)
    mantissa = numerics.reduced_exp(logarithm, tl.where(is_near, 0, tail), whole)
    positive = numerics.scale(mantissa * tl.where(size < 1, numerics.moderate_reciprocal(size), 1), n)

    factorial = mantissa * tl.where(size < 1, 1, size)
    reflected = numerics.scale(math.pi / (libdevice.sinpi(x) * factorial), -n)
    return ir.where_rarely(x < NEARLY_ZERO, _with_poles(x, reflected), positive)  # There, both give 1 / x.


def _short_stirling(size):
    """The gamma of an fp64 from STIRLING_FROM on, to the last bit of an fp32."""
    m, n = numerics.decompose_normal(size, math.sqrt(0.5))
    logarithm = numerics.fma(m - 1, numerics.polynomial(m - 1, SHORT_LOG2), n.to(tl.float64) - numerics.LOG2E)
    rest = _stirling_rest(1 / size.to(tl.float32), constant=0).to(tl.float64)
    exponent = numerics.fma(size - 0.5, logarithm, (rest + STIRLING_CONSTANT) * numerics.LOG2E)
    whole, n = numerics.nearest_to_product(exponent, 1)
    return numerics.polynomial(exponent - whole, SHORT_EXP2) * numerics.power_of_two(n, tl.float64)


def _single_gamma(x, size):
    """As gamma(x + 4) / (x (x + 1) (x + 2) (x + 3)). In fp64 none of that overflows."""
    wide = size.to(tl.float64)
    outer = wide * (wide + 3)
    gamma = _short_stirling(wide + STIRLING_FROM) * numerics.moderate_reciprocal(outer * (outer + 2))
    reflected = math.pi / (libdevice.sinpi(x.to(tl.float64)) * wide * gamma)
    positive = numerics.with_sign(gamma.to(tl.float32), x)
    return ir.where_rarely(x < 0, _with_poles(x, reflected.to(tl.float32)), positive)


def tgamma(x):
    x = numerics.real(x, "tgamma")
    size = numerics.limited(tl.abs(x), numerics.pick(x, *GAMMA_OUT_OF_RANGE))
    return numerics.pick(x, _single_gamma, _double_gamma)(x, size)

"""libdevice's gamma functions. A small argument takes a polynomial, a large one Stirling's formula, and a
negative one is reflected."""

import math

import ir
import libdevice
import numerics
import tl

STIRLING_FROM = 4
GAMMA_OUT_OF_RANGE = 200.0
SIGN_MATTERS_FROM = 2.0**-60  # Nearer to zero, lgamma is -log|x| on both sides.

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
# fmt: on


def _near_factors(size):
    """Their product is lgamma(size), but lgamma(size + 1) below 1. The first is exactly zero at the roots."""
    is_shifted = size < 1
    roots = (size - 1) * (size - tl.where(is_shifted, 0, 2))
    centred = size - tl.where(is_shifted, 1.5, 2.5)
    return roots, numerics.polynomial(centred, numerics.pick(size, NEAR_32, NEAR_64))


def _stirling_rest(size):
    """lgamma(size) - (size - 1/2) (log(size) - 1)."""
    inverse = 1 / size
    series = numerics.polynomial(inverse * inverse, numerics.pick(size, STIRLING_32, STIRLING_64))
    return numerics.fma(inverse, series, 0.5 * math.log(math.tau) - 0.5)


def lgamma(x):
    size = tl.abs(numerics.real(x, "lgamma"))
    logarithm = tl.log(size)
    near = numerics.fma(*_near_factors(size), tl.where(size < 1, -logarithm, 0))
    far = numerics.fma(size - 0.5, logarithm - 1, _stirling_rest(size))
    positive = tl.where(size < STIRLING_FROM, near, far)

    divisor = tl.abs(libdevice.sinpi(size)) * size * (1 / math.pi)
    reflected = tl.where(divisor > 0, -tl.log(divisor) - positive, math.inf)
    return ir.where_rarely(x < -SIGN_MATTERS_FROM, reflected, positive)


def _long_stirling(size):
    """lgamma(size) and a tail. Without that, an exponential would magnify its rounding by its size."""
    high, low = numerics.log_in_two(*numerics.decompose_normal(size, math.sqrt(0.5)))
    product, product_tail = numerics.exact_product(size - 0.5, high - 1)
    total, total_tail = numerics.exact_sum(product, _stirling_rest(size))
    return total, numerics.fma(size - 0.5, low, product_tail + total_tail)


def tgamma(x):
    """In fp64, which gives an fp32 its last bit. The exponent is applied last, so that only the result can
    overflow."""
    wide = numerics.real(x, "tgamma").to(tl.float64)
    size = numerics.limited(tl.abs(wide), GAMMA_OUT_OF_RANGE)
    roots, ratio = _near_factors(size)
    far, tail = _long_stirling(size)
    is_near = size < STIRLING_FROM
    logarithm = tl.where(is_near, roots * ratio, far)
    whole, n = numerics.nearest_to_product(logarithm, numerics.LOG2E)
    mantissa = numerics.reduced_exp(logarithm, tl.where(is_near, 0, tail), whole)
    positive = numerics.scale(mantissa / tl.where(size < 1, wide, 1), n)

    factorial = mantissa * tl.where(size < 1, 1, size)
    reflected = numerics.scale(math.pi / (libdevice.sinpi(wide) * factorial), -n)
    return ir.where_rarely(x < 0, tl.where(tl.floor(x) == x, math.nan, reflected), positive).to(x.dtype)

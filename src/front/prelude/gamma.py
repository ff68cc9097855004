"""libdevice's gamma functions. A small argument takes a polynomial, a large one Stirling's formula, and a
negative one is reflected. In fp32, tgamma has one formula for every size."""

import math

import ir
import libdevice
import numerics
import tl

STIRLING_FROM = 4
STIRLING_CONSTANT = 0.5 * math.log(math.tau) - 0.5
OUT_OF_RANGE_32 = 50.0
OUT_OF_RANGE_64 = 200.0
LANCZOS_SHIFT = 2.75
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

# This is of (1 / gamma(1 + r) - 1) / r, within 1/2 of zero.
RECIPROCAL_64 = (
    0.5772156649015331, -0.655878071520253, -0.04200263503413663, 0.1665386113822085,
    -0.04219773455373223, -0.009621971525015293, 0.007218943211801044, -0.0011651676388519253,
    -0.00021524132902571284, 0.00012805069560764684, -2.0136698237432864e-05, -1.2524894638394468e-06,
    1.1381434412989851e-06, -2.0064793778595353e-07,
)

# The rest are summed in fp64, but are only as close as an fp32's gamma needs. As in Lanczos's formula,
# gamma(x + 1) = ((x + LANCZOS_SHIFT) / e)^(x + 1/2) numerator / denominator.
NUMERATOR = (1.987388800298, 1.45005284136, 0.2641966597803)
DENOMINATOR = (1.998950036408, 2.998949055468, 1.0)

# These are of sinpi(r) / (pi r) in r^2 and of 2^r, within 1/2 of zero, and of log2(1 + f) / f within a factor
# of sqrt(2) of 1.
SHORT_SINC = (
    0.9999999934326791, -1.6449330468323384, 0.8117122650146484, -0.19042634963989258,
    0.024688228964805603,
)
SHORT_EXP2 = (
    1.0000000006551633, 0.6931472073452107, 0.24022646775234271, 0.055503278970718384,
    0.009618490934371948, 0.0013399934396147728, 0.00015345716383308172,
)
SHORT_LOG2 = (
    1.442695045981777, -0.7213475047924941, 0.4808972978631028, -0.3606743812561035,
    0.28859853744506836, -0.24047887325286865, 0.20472300052642822, -0.1785438060760498,
    0.17363357543945312, -0.17157983779907227, 0.09693294763565063,
)
# fmt: on


def _near_factors(size):
    """Their product is lgamma(size), but lgamma(size + 1) below 1. The first is exactly zero at the roots."""
    is_shifted = size < 1
    roots = (size - 1) * (size - tl.where(is_shifted, 0, 2))
    centred = size - tl.where(is_shifted, 1.5, 2.5)
    return roots, numerics.polynomial(centred, numerics.pick(size, NEAR_32, NEAR_64))


def _stirling_rest(inverse):
    """lgamma(x) - (x - 1/2) (log(x) - 1), given 1 / x."""
    series = numerics.polynomial(inverse * inverse, numerics.pick(inverse, STIRLING_32, STIRLING_64))
    return numerics.fma(inverse, series, STIRLING_CONSTANT)


def lgamma(x):
    size = tl.abs(numerics.real(x, "lgamma"))
    logarithm = tl.log(size)
    near = numerics.fma(*_near_factors(size), tl.where(size < 1, -logarithm, 0))
    far = numerics.fma(size - 0.5, logarithm - 1, _stirling_rest(1 / size))
    positive = tl.where(size < STIRLING_FROM, near, far)

    divisor = tl.abs(libdevice.sinpi(size)) * size * (1 / math.pi)
    reflected = tl.where(divisor > 0, -tl.log(divisor) - positive, math.inf)
    return ir.where_lazily(x < -NEARLY_ZERO, reflected, positive)


def _long_stirling(size):
    """lgamma(size) and a tail. Without that, an exponential would magnify its rounding by its size."""
    high, low = numerics.log_in_two(*numerics.decompose_normal(size, numerics.ROOT_HALF))
    product, product_tail = numerics.exact_product(size - 0.5, high - 1)
    total, total_tail = numerics.exact_sum(product, _stirling_rest(numerics.moderate_reciprocal(size)))
    return total, numerics.fma(size - 0.5, low, product_tail + total_tail)


def _small_gamma(x):
    """Below STIRLING_FROM in size, by gamma(x + 1) = x gamma(x) from the nearest argument around 1."""
    whole, n = numerics.nearest_to_product(x, 1)
    r = numerics.plus(x, -whole)
    reciprocal = numerics.fma(r, numerics.polynomial(r, RECIPROCAL_64), 1)
    is_above = n > 0
    step, steps = tl.where(is_above, numerics.like(-1, x.dtype), 1), tl.where(is_above, n - 1, -n)
    product = tl.where(is_above, 1, x)
    for k in tl.static_range(1, STIRLING_FROM + 1):
        product = tl.where(k <= steps, product * numerics.fma(step, k, x), product)
    gamma = tl.where(is_above, product, 1) / (reciprocal * tl.where(is_above, 1, product))
    return tl.where((n < 0) & (r == 0), math.nan, gamma)


def _large_gamma(x, size):
    """The exponent is applied last, so that only the result can overflow."""
    logarithm, tail = _long_stirling(size)
    whole, n = numerics.nearest_to_product(logarithm, numerics.LOG2E)
    mantissa = numerics.reduced_exp(logarithm, tail, whole)
    sine = libdevice.sinpi(x)
    reflected = tl.where(sine == 0, math.nan, numerics.scale(math.pi / (sine * mantissa * size), -n))
    return ir.where_lazily(x < 0, reflected, numerics.scale(mantissa, n))


def _double_gamma(x):
    size = numerics.limited(tl.abs(x), OUT_OF_RANGE_64)
    return numerics.piecewise(size < STIRLING_FROM, _small_gamma(x), _large_gamma(x, size))


def _short_log2(x, offset):
    m, n = numerics.decompose_normal(x, numerics.ROOT_HALF)
    return numerics.fma(m - 1, numerics.polynomial(m - 1, SHORT_LOG2), n.to(tl.float64) + offset)


def _short_exp2_of_product(x, y):
    whole, n = numerics.nearest_to_product(x, y)
    return numerics.add_to_exponent(numerics.polynomial(numerics.fma(x, y, -whole), SHORT_EXP2), n)


def _short_sine(x):
    """sinpi(x) / pi in fp64, but NaN where that is zero."""
    whole = libdevice.rint(x)
    r = numerics.plus(x, -whole)
    r = tl.where(r == 0, math.nan, tl.where((whole.to(tl.int32) & 1) == 0, r, -r)).to(tl.float64)
    return r * numerics.polynomial(r * r, SHORT_SINC)


def _single_gamma(x):
    """In fp64, none of this overflows."""
    size = tl.clamp(tl.abs(x), 2.0**-149, OUT_OF_RANGE_32, tl.PropagateNan.ALL).to(tl.float64)
    power = _short_exp2_of_product(size + 0.5, _short_log2(size + LANCZOS_SHIFT, -numerics.LOG2E))
    upper, lower = power * numerics.polynomial(size, NUMERATOR), numerics.polynomial(size, DENOMINATOR)

    # A negative x divides the other way round, and by its sine instead of itself.
    divisor = ir.where_lazily(x < 0, upper * _short_sine(tl.abs(x)), lower * size)
    gamma = tl.where(x < 0, lower, upper) * numerics.moderate_reciprocal(divisor)
    return numerics.with_sign(gamma.to(tl.float32), x)


def tgamma(x):
    return numerics.pick(numerics.real(x, "tgamma"), _single_gamma, _double_gamma)(x)

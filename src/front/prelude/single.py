"""Short forms of libdevice's functions for fp32, which lean on the GPU's own exp2, log2 and sqrt."""

import math

import ir
import numerics
import tl

LARGEST_LOG = 87.0  # The exponential of anything smaller in size is a normal number.

# fmt: off
# Chebyshev interpolants of erfinv(x) / x, with w = -log(1 - x^2) as Giles (2010) has it: in w - 2.5 below 5,
# and from there in sqrt(w) - 3.
ERFINV_CENTRE = (
    1.50140936, 0.246640279, -0.00417739288, -0.00125272639, 0.000218349386,
    -4.97241969e-06, -3.46398527e-06, 4.68131347e-07, 2.33359673e-08, -8.93192592e-09,
)
ERFINV_TAIL = (
    2.83297696, 1.00167461, 0.0094372499, -0.00762936558, 0.00575111558,
    -0.00365070989, 0.00132036612, 7.97340377e-05, -0.000176285935,
)
# fmt: on


def guess_cbrt(size):
    """A subnormal is scaled up first, as log2 would take it for zero."""
    is_tiny = size < 2.0**-126
    logarithm = ir.apply("fast_log2", tl.where(is_tiny, size * 2.0**24, size))
    return tl.exp2(numerics.fma(logarithm, 1 / 3, tl.where(is_tiny, -8.0, 0.0)))


def erfinv_ratio(rest):
    """erfinv(x) / x, where 1 - x^2 is `rest`. That is zero, or at least 2^-23."""
    w = ir.apply("fast_log2", rest) * -numerics.LN2
    centre = numerics.polynomial(w - 2.5, ERFINV_CENTRE)
    tail = tl.where(rest == 0, math.inf, numerics.polynomial(tl.sqrt(w) - 3, ERFINV_TAIL))
    return ir.where_lazily(w >= 5, tail, centre)


def ordinary_power(size, y, y_tail):
    """Whether size^y is easy, and if so its value. It is where `size` is zero, or both it and the result are
    normal numbers."""
    high, low = numerics.log_in_two(*numerics.decompose_normal(size, numerics.ROOT_HALF))
    product, lost = numerics.exact_product(y, high, y_tail)
    rounded = numerics.fma(product, numerics.LOG2E, numerics.ROUNDER)
    mantissa = numerics.reduced_exp(product, numerics.fma(y, low, lost), rounded - numerics.ROUNDER)
    power = (numerics.bits_of(mantissa) + (numerics.bits_of(rounded) << 23)).to(tl.float32, bitcast=True)
    is_normal = (size >= 2.0**-126) & (size < math.inf) & (tl.abs(product) < LARGEST_LOG)
    vanishes = (size == 0) & (y > 0)
    return is_normal | vanishes, tl.where(vanishes, 0.0, power)

"""libdevice's error functions, and their inverses."""

import math

import ir
import numerics
import single
import tl

ERFINV_REACH_64 = 6.25

# fmt: off
# A minimax fit of erfinv(y) / y in w - 25/8, where w = -log(1 - y^2), for w up to ERFINV_REACH_64.
ERFINV_64 = (
    1.6536545626831027, 0.24015818242558826, -0.006033670871427754, -0.0007407025341539531,
    0.0001867342080242575, -1.3882523395796103e-05, -1.365469184436748e-06, 4.234788190832552e-07,
    -2.907038277324431e-08, -4.112661981683634e-09, 1.051218397618155e-09, -5.414238833891982e-11,
    -1.297695804509943e-11, 2.6303541395575095e-12, -8.1170131802431e-14, -3.9989703225764416e-14,
    6.5947053565445954e-15, -4.2874141546139266e-17, -1.300394676713637e-16, 1.5760387440836246e-17,
    1.144428149505318e-18, -3.5757469921766936e-19, -1.0093799727523777e-21, 3.3761910758170524e-21,
)
# fmt: on


def erfc(x):
    x = numerics.real(x, "erfc")
    tail = numerics.gaussian(x, -1) * numerics.erfcx(tl.abs(x))
    return tl.where(x < 0, 2 - tail, tail)


def erfcx(x):
    x = numerics.real(x, "erfcx")
    scaled = numerics.erfcx(tl.abs(x))
    return tl.where(x < 0, 2 * numerics.gaussian(x, 1) - scaled, scaled)


def normcdf(x):
    x = numerics.real(x, "normcdf")
    tail = 0.5 * numerics.gaussian(x, -0.5) * numerics.erfcx(tl.abs(x) * math.sqrt(0.5))
    return tl.where(x < 0, tail, 1 - tail)


def _invert_far(complement):
    """The x whose erfc is that, by Newton's method on the logarithm, from the leading term of its series."""
    logarithm = tl.log(complement)
    x = tl.sqrt(-logarithm - 0.5 * tl.log(1 - math.pi * logarithm))
    for _ in range(numerics.pick(x, 2, 3)):
        scaled = numerics.erfcx(x)
        x += (tl.log(scaled) - x * x - logarithm) * (math.sqrt(math.pi) / 2) * scaled
    return tl.where(complement == 0, math.inf, x)


def _invert(y, complement):
    """The x whose erf is y, given also 1 - |y|, which may be more precise."""
    rest = complement * (2 - complement)
    if y.dtype == tl.float32:
        usual = y * single.erfinv_ratio(rest)
        is_far = rest < 2.0**-23
    else:
        w = -tl.log(rest)
        usual = y * numerics.polynomial(w - ERFINV_REACH_64 / 2, ERFINV_64)
        is_far = w > ERFINV_REACH_64
    return ir.where_rarely(is_far, numerics.with_sign(_invert_far(complement), y), usual)


def erfinv(y):
    if numerics.real(y, "erfinv").dtype == tl.float32:  # It cannot come near enough to 1 to be far.
        return y * single.erfinv_ratio((1 - y) * (1 + y))
    return _invert(y, 1 - tl.abs(y))


def erfcinv(q):
    q = numerics.real(q, "erfcinv")
    return _invert(1 - q, tl.where(q < 1, q, 2 - q))


def normcdfinv(p):
    return -math.sqrt(2) * erfcinv(2 * numerics.real(p, "normcdfinv"))

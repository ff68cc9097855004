"""libdevice's error and gamma functions."""

import math

import libdevice
import numerics
import single
import tl

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
STIRLING_FROM = 10
GAMMA_OUT_OF_RANGE = 200.0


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


def _invert_erf(y, complement):
    """The x >= 0 whose erf is y and whose erfc is `complement`, by Newton's method on the smaller of them."""
    half_root_pi = math.sqrt(math.pi) / 2
    near = half_root_pi * y * (1 + math.pi / 12 * y * y)
    logarithm = tl.log(complement)
    far = tl.sqrt(-logarithm - 0.5 * tl.log(1 - math.pi * logarithm))
    for _ in range(numerics.pick(y, 3, 5)):
        near -= (tl.erf(near) - y) * half_root_pi * tl.exp(near * near)
        scaled = numerics.erfcx(far)
        far += (tl.log(scaled) - far * far - logarithm) * half_root_pi * scaled
    return tl.where(y < 0.5, near, tl.where(complement == 0, math.inf, far))


def erfinv(y):
    size = tl.abs(numerics.real(y, "erfinv"))
    if y.dtype == tl.float32:
        return single.erfinv(y)
    return numerics.with_sign(_invert_erf(size, 1 - size), y)


def erfcinv(q):
    y = 1 - numerics.real(q, "erfcinv")
    return numerics.with_sign(_invert_erf(tl.abs(y), tl.where(q < 1, q, 2 - q)), y)


def normcdfinv(p):
    return -math.sqrt(2) * erfcinv(2 * numerics.real(p, "normcdfinv"))


def _stirling(size):
    """(z, shift, correction) such that size! = sqrt(2 pi) z^(z - 1/2) exp(correction - z) shift.

    The series needs a large z, so a small size is moved up first."""
    is_small = size < STIRLING_FROM
    product = size + 1
    for step in range(2, STIRLING_FROM):
        product *= size + step
    z = tl.where(is_small, size + STIRLING_FROM, size)
    terms = [b / ((2 * k + 1) * (2 * k + 2)) for k, b in enumerate(BERNOULLI)]
    return z, tl.where(is_small, 1 / product, size), numerics.polynomial(1 / (z * z), terms) / z


def lgamma(x):
    wide = numerics.real(x, "lgamma").to(tl.float64)
    size = tl.abs(wide)
    z, shift, correction = _stirling(size)
    stirling = (z - 0.5) * (tl.log(z) - 1) + (0.5 * math.log(math.tau) - 0.5) + correction
    positive = tl.where((size == 1) | (size == 2), 0, stirling - tl.log(size / shift))
    reflected = math.log(math.pi) - tl.log(size) - tl.log(tl.abs(libdevice.sinpi(wide))) - positive
    return tl.where(size == math.inf, size, tl.where(x < 0, reflected, positive)).to(x.dtype)


def tgamma(x):
    """A product, since exp(lgamma(x)) would magnify the logarithm's rounding by its size. The power is taken
    in halves, and the factors are ordered, so that only the result can overflow."""
    wide = numerics.real(x, "tgamma").to(tl.float64)
    z, shift, correction = _stirling(numerics.limited(tl.abs(wide), GAMMA_OUT_OF_RANGE))
    half = libdevice.pow(z, 0.5 * z - 0.25)
    rest = half * math.sqrt(math.tau) * numerics.exp_of_sum(-z, correction) * shift
    positive = rest / numerics.limited(wide, GAMMA_OUT_OF_RANGE) * half
    reflected = tl.where(tl.floor(x) == x, math.nan, math.pi / half / libdevice.sinpi(wide) / rest)
    return tl.where(x < 0, reflected, positive).to(x.dtype)

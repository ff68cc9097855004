"""libdevice's error and gamma functions."""

import math

import libdevice
import numerics
import tl

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
STIRLING_FROM = 10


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
    return numerics.with_sign(_invert_erf(size, 1 - size), y)


def erfcinv(q):
    y = 1 - numerics.real(q, "erfcinv")
    return numerics.with_sign(_invert_erf(tl.abs(y), tl.where(q < 1, q, 2 - q)), y)


def normcdfinv(p):
    return -math.sqrt(2) * erfcinv(2 * numerics.real(p, "normcdfinv"))


def _log_gamma(x):
    """log |gamma(x)|, in fp64: Stirling's series, after shifting up small x and reflecting negative x."""
    size = tl.abs(x)
    is_small = size < STIRLING_FROM
    product = size
    for step in range(1, STIRLING_FROM):
        product *= size + step
    z = tl.where(is_small, size + STIRLING_FROM, size)
    series = numerics.polynomial(
        1 / (z * z), [b / ((2 * k + 1) * (2 * k + 2)) for k, b in enumerate(BERNOULLI)]
    )
    stirling = (z - 0.5) * (tl.log(z) - 1) + (0.5 * math.log(math.tau) - 0.5) + series / z
    positive = tl.where((size == 1) | (size == 2), 0, stirling - tl.log(tl.where(is_small, product, 1)))
    reflected = math.log(math.pi) - tl.log(size) - tl.log(tl.abs(libdevice.sinpi(x))) - positive
    return tl.where(size == math.inf, size, tl.where(x < 0, reflected, positive))


def lgamma(x):
    return _log_gamma(numerics.real(x, "lgamma").to(tl.float64)).to(x.dtype)


def tgamma(x):
    wide = numerics.real(x, "tgamma").to(tl.float64)
    value = numerics.with_sign(tl.exp(_log_gamma(wide)), tl.where(x < 0, libdevice.sinpi(wide), wide))
    return tl.where((x < 0) & (tl.floor(x) == x), math.nan, value).to(x.dtype)

"""libdevice's Bessel functions in fp64. Orders 0 and 1 are a power series near zero and Hankel's expansion
beyond, and higher ones follow from those."""

import math

import numerics
import tl

EULER = 0.5772156649015329
SERIES_TERMS = 40
HANKEL_TERMS = 24


def _series(q, order, is_weighted=False):
    """The sum of q^k / (k! (k + order)!). A weighted term is also multiplied by two harmonic numbers' sum."""
    coefficients, term, weight = (), 1.0, float(order)
    for k in range(1, SERIES_TERMS + 1):
        coefficients += (term * weight if is_weighted else term,)
        term, weight = term / (k * (k + order)), weight + 1 / k + 1 / (k + order)
    return numerics.polynomial(q, coefficients)


def _hankel(order):
    coefficients = (1.0,)
    for k in range(1, HANKEL_TERMS):
        coefficients += (coefficients[-1] * (4 * order * order - (2 * k - 1) ** 2) / (8 * k),)
    return coefficients


def _waves(x, order):
    """J and Y, for large x."""
    p, q = [numerics.polynomial(-1 / (x * x), _hankel(order)[first::2]) for first in (0, 1)]
    plus, minus = tl.sin(x) + tl.cos(x), tl.sin(x) - tl.cos(x)
    cos, sin = (minus, -plus) if order else (plus, minus)
    size = tl.rsqrt(x) / math.sqrt(math.pi)
    return [
        tl.where(x == math.inf, 0, size * wave) for wave in (p * cos - q / x * sin, p * sin + q / x * cos)
    ]


def _first_kind(x, order, use):
    size = tl.abs(numerics.real(x, use)).to(tl.float64)
    near = _series(size * size / -4, order) * (size / 2 if order else 1)
    value = tl.where(size < 13, near, _waves(size, order)[0]).to(x.dtype)
    return numerics.with_sign(value, x) if order else value


def _second_kind(x, order, use):
    wide = numerics.real(x, use).to(tl.float64)
    q, scale = wide * wide / -4, wide / 2 if order else 1
    near = scale * ((tl.log(wide) + (EULER - numerics.LN2)) * _series(q, order) - _series(q, order, True) / 2)
    near = tl.where(wide == 0, -math.inf, (near - 1 / wide if order else near) * (2 / math.pi))
    return tl.where(wide < 13, near, _waves(wide, order)[1]).to(x.dtype)


def _modified(x, order, use):
    size = tl.abs(numerics.real(x, use)).to(tl.float64)
    near = _series(size * size / 4, order) * (size / 2 if order else 1)
    root = tl.exp(size / 2)  # The whole exponential overflows before the result does.
    far = root * tl.rsqrt(math.tau * size) * numerics.polynomial(-1 / size, _hankel(order)) * root
    value = tl.where(size < 20, near, tl.where(root == math.inf, root, far)).to(x.dtype)
    return numerics.with_sign(value, x) if order else value


def j0(x):
    return _first_kind(x, 0, "j0")


def j1(x):
    return _first_kind(x, 1, "j1")


def y0(x):
    return _second_kind(x, 0, "y0")


def y1(x):
    return _second_kind(x, 1, "y1")


def cyl_bessel_i0(x):
    return _modified(x, 0, "cyl_bessel_i0")


def cyl_bessel_i1(x):
    return _modified(x, 1, "cyl_bessel_i1")


def _orders(n, x, use):
    """Both in one shape, and the highest order among them."""
    n, x = tl.broadcast(tl.cast(n, tl.int32), numerics.real(x, use).to(tl.float64))
    return n, x, tl.max(n) if len(n.shape) else n


def _climb(n, x, highest, zeroth, first):
    """The recurrence that J and Y share, upward. For J it is stable only below order x."""
    for k in range(highest):
        after = tl.where(tl.abs(first) == math.inf, first, 2 * (k + 1) / x * first - zeroth)
        zeroth, first = tl.where(k < n, first, zeroth), after
    return zeroth


def _descend(n, x, highest, zeroth, first):
    """J, from the ratios of neighbouring orders. Far enough above n, any first guess is forgotten."""
    ratio, product = tl.zeros_like(x), tl.full(x.shape, 1, tl.float64)
    for k in range(highest + tl.sqrt(highest * 160.0).to(tl.int32) + 16, 1, -1):
        ratio = x / (2 * k - x * ratio)
        product = tl.where(k <= n, product * ratio, product)
    return product * tl.where(tl.abs(zeroth) > tl.abs(first), zeroth * x / (2 - x * ratio), first)


def jn(n, x):
    n, wide, highest = _orders(n, x, "jn")
    start = n, wide, highest, j0(wide), j1(wide)
    value = tl.where(tl.abs(wide) >= n, _climb(*start), _descend(*start))
    return tl.where(n < 0, math.nan, value).to(numerics.real(x, "jn").dtype)


def yn(n, x):
    n, wide, highest = _orders(n, x, "yn")
    value = _climb(n, wide, highest, y0(wide), y1(wide))
    return tl.where(n < 0, math.nan, value).to(numerics.real(x, "yn").dtype)

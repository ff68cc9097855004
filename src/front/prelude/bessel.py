"""libdevice's Bessel functions. Orders 0 and 1 are a power series near zero, and beyond that a wave or an
exponential over the root of x. Higher orders follow from those, in fp64."""

import math

import angles
import ir
import numerics
import tl

EULER = 0.5772156649015329

# Each of these pairs is for fp32 and for fp64. The first are for J and Y, and the others for I.
WAVES_FROM = (2, 5)
WAVE_SERIES_TERMS = (7, 17)
GROWTH_FROM = (10, 20)
GROWTH_SERIES_TERMS = (17, 36)
HANKEL_TERMS = (9, 24)

# From WAVES_FROM on, J + iY = modulus / sqrt(x) exp(i (x - (2 order + 1) pi/4 + phase / x)). These are
# minimax fits in 1 / x^2, by order.
# fmt: off
MODULUS_32 = (
    (
        0.797884524, -0.0498596281, 0.0814275071, -0.362966359, 2.11352324,
        -10.4701271, 35.4852638, -69.8772583, 59.538105,
    ),
    (
        0.797884583, 0.149592936, -0.152792394, 0.553690553, -2.98352838,
        14.351985, -48.029789, 93.9962006, -79.8228378,
    ),
)
PHASE_32 = (
    (
        -0.124999218, 0.0649056733, -0.193976223, 1.00168419, -4.97204399,
        17.5463905, -36.2627029, 32.3737488,
    ),
    (
        0.374999583, -0.163933694, 0.358499676, -1.7604059, 10.2225628,
        -48.343502, 154.837433, -288.710175, 234.158112,
    ),
)
MODULUS_64 = (
    (
        0.7978845608028653, -0.04986778504879798, 0.08259351568843228, -0.4331258364829441,
        4.664983495418075, -84.7757030550937, 2258.12639094684, -75321.26272654689,
        2650929.3359198193, -85595747.98255618, 2307357478.14018, -48649526800.29492,
        757682652284.335, -8123613517507.033, 53260437852317.25, -160435679907272.3,
    ),
    (
        0.7978845608028655, 0.1496033551489804, -0.15427845627883982, 0.6425311759406833,
        -6.173784213022285, 105.35754890131525, -2703.442498623229, 88225.73061874785,
        -3067591.7693264415, 98389719.08432767, -2642172628.9352126, 55581812210.850365,
        -864393053377.6892, 9258766680896.291, -60662078274444.57, 182643786025443.6,
    ),
)
PHASE_64 = (
    (
        -0.12499999999998831, 0.06510416660721836, -0.20957022194335093, 1.6380003664597702,
        -23.44753838342276, 528.0270462124649, -16340.809238009995, 591847.4875940371,
        -21416583.529671375, 688065324.1664202, -18160254822.71346, 372380481168.6268,
        -5628506836702.617, 58574401084678.27, -373169838681277.8, 1093998632886549.8,
    ),
    (
        0.37499999999998673, -0.16406249993270317, 0.3708983350663366, -2.3693238004099206,
        30.592865279654983, -650.6020949438014, 19472.472677579284, -691984.3484467061,
        24777964.833299365, -791352695.8826928, 20812857334.463367, -425819974064.46454,
        6426551296537.708, -66807883146006.76, 425286235792287.3, -1246023276682419.5,
    ),
)
# fmt: on


def _series(q, order, terms, is_weighted=False):
    """The sum of q^k / (k! (k + order)!). A weighted term is also multiplied by two harmonic numbers' sum."""
    coefficients, term, weight = (), 1.0, float(order)
    for k in range(1, numerics.pick(q, *terms) + 1):
        coefficients += (term * weight if is_weighted else term,)
        term, weight = term / (k * (k + order)), weight + 1 / k + 1 / (k + order)
    return numerics.polynomial(q, coefficients)


def _wave(x, order, quadrants):
    """Y, or one quadrant further on, J."""
    root = tl.rsqrt(x)
    inverse = root * root
    modulus = numerics.polynomial(inverse * inverse, numerics.pick(x, MODULUS_32, MODULUS_64)[order])
    phase = numerics.polynomial(inverse * inverse, numerics.pick(x, PHASE_32, PHASE_64)[order])

    # An eighth of a turn back is also an eighth on, from the quadrant before. One of them keeps r small.
    quadrant, r = angles.quarter_turns(x)
    quadrant += quadrants - order - (r < 0).to(tl.int32)
    r += tl.where(r < 0, numerics.like(math.pi / 4, x.dtype), -math.pi / 4)
    sine = angles.sine_in_quadrant(quadrant, numerics.fma(inverse, phase, r))
    return tl.where(x == math.inf, 0, root * modulus * sine)


def _first_kind(x, order):
    size = tl.abs(x)
    near = _series(size * size / -4, order, WAVE_SERIES_TERMS) * (size / 2 if order else 1)
    value = tl.where(size < numerics.pick(x, *WAVES_FROM), near, _wave(size, order, 1))
    return numerics.with_sign(value, x) if order else value


def _second_kind(x, order):
    plain, weighted = [_series(x * x / -4, order, WAVE_SERIES_TERMS, each) for each in (False, True)]
    near = ((tl.log(x) + (EULER - numerics.LN2)) * plain - weighted / 2) * (2 / math.pi)
    if order:
        near = tl.where(x == 0, -math.inf, near * x / 2 - (2 / math.pi) / x)
    return tl.where(x < numerics.pick(x, *WAVES_FROM), near, _wave(x, order, 0))


def _hankel(order, terms):
    coefficients = (1 / math.sqrt(math.tau),)
    for k in range(1, terms):
        coefficients += (coefficients[-1] * ((2 * k - 1) ** 2 - 4 * order * order) / (8 * k),)
    return coefficients


def _growth(size, order):
    """I, by Hankel's expansion. Part of the exponential is held back, as it overflows before the result."""
    held_back = 8
    root = tl.rsqrt(size)
    series = numerics.polynomial(root * root, _hankel(order, numerics.pick(size, *HANKEL_TERMS)))
    value = numerics.exp(size - held_back) * (series * root * math.exp(held_back))
    return tl.where(size == math.inf, size, value)


def _modified(x, order):
    size = tl.abs(x)
    near = _series(size * size / 4, order, GROWTH_SERIES_TERMS) * (size / 2 if order else 1)
    value = ir.where_rarely(size >= numerics.pick(x, *GROWTH_FROM), _growth(size, order), near)
    return numerics.with_sign(value, x) if order else value


def j0(x):
    return _first_kind(numerics.real(x, "j0"), 0)


def j1(x):
    return _first_kind(numerics.real(x, "j1"), 1)


def y0(x):
    return _second_kind(numerics.real(x, "y0"), 0)


def y1(x):
    return _second_kind(numerics.real(x, "y1"), 1)


def cyl_bessel_i0(x):
    return _modified(numerics.real(x, "cyl_bessel_i0"), 0)


def cyl_bessel_i1(x):
    return _modified(numerics.real(x, "cyl_bessel_i1"), 1)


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

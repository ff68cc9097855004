"""CUDA's device mathematics, under its names. What is the same as in `tl.math` is found there."""

import math

import angles
import ir
import numerics
import single
import tl

# Exponentials and logarithms.


def exp(x):
    return numerics.exp(numerics.real(x, "exp"))


def exp10(x):
    x = numerics.real(x, "exp10")
    # The second number of each pair is what rounding takes from the first.
    if x.dtype == tl.float32:
        return numerics.single_exp(x, (math.log2(10), 7.059536955011936e-08))
    return numerics.exp_of_product(x, numerics.like(math.log(10), x.dtype), -2.1707562233822494e-16)


def expm1(x):
    x = numerics.real(x, "expm1")
    p, n = numerics.split_exp(numerics.within_reach(x))
    power = numerics.power_of_two(n, x.dtype)
    return tl.where(tl.abs(n) < 64, numerics.fma(p, power, power - 1), numerics.scale(1 + p, n) - 1)


def log10(x):
    x = numerics.real(x, "log10")
    n, f, c = numerics.split_log(x)
    return numerics.finish_log(x, numerics.fma(n, math.log10(2), (f - c) * math.log10(math.e)))


def log1p(x):
    return numerics.log1p(numerics.real(x, "log1p"))


def _lost_in_rounding(exponent, y):
    """What an integer exponent lost in becoming the float `y`, or None if it cannot have lost anything."""
    n = ir.number(exponent, "pow")
    digits = y.dtype.fp_mantissa_width + 1
    if not n.dtype.is_int() or n.dtype.int_bitwidth <= digits:
        return None
    if not isinstance(exponent, tl.tensor) and -(2**digits) <= exponent <= 2**digits:
        return None
    return (n - y.to(n.dtype)).to(tl.int32).to(y.dtype)


def _power_of_size(size, y, y_tail):
    power = numerics.exp_of_product(y, *numerics.long_log(size), y_tail)
    return tl.where((y == 0) | (size == 1), 1, power)


def _signed_power(x, y, power):
    is_whole = trunc(y) == y
    signed = tl.where(is_whole & (trunc(y * 0.5) != y * 0.5), numerics.with_sign(power, x), power)
    return tl.where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def pow(x, y):
    exponent = y
    x, y = numerics.reals(x, y, "pow")
    if not isinstance(exponent, tl.tensor) and exponent == 2:
        return x * x
    size = tl.abs(x)
    y_tail = _lost_in_rounding(exponent, y)
    if x.dtype == tl.float32 and ir.capability():  # Only a GPU can skip the long way.
        is_ordinary, ordinary = single.ordinary_power(size, y, y_tail)
        power = ir.where_lazily(~is_ordinary, _power_of_size(size, y, y_tail), ordinary)
    else:
        power = _power_of_size(size, y, y_tail)
    if ir.number(exponent, "pow").dtype.is_int():  # As a float, a large one would always be even.
        return tl.where((exponent & 1) == 0, power, numerics.with_sign(power, x))
    return ir.where_lazily(signbit(x) != 0, _signed_power(x, y, power), power)


def _single_cbrt(size):
    guess = single.guess_cbrt(size)
    return guess + (size / (guess * guess) - guess) * (1 / 3)


def _double_cbrt(size):
    """One step of Halley's method triples the digits of a guess in fp32."""
    m, n = numerics.decompose(size, 1.0)
    third = n // 3
    m *= numerics.power_of_two(n - 3 * third, tl.float64)
    guess = single.guess_cbrt(m.to(tl.float32)).to(tl.float64)
    square = guess * guess  # This is exact.
    step = numerics.fma(-square, guess, m) * numerics.moderate_reciprocal(numerics.fma(2 * square, guess, m))
    return numerics.fma(guess, step, guess) * numerics.power_of_two(third, tl.float64)


def cbrt(x):
    size = tl.abs(numerics.real(x, "cbrt"))
    root = numerics.pick(x, _single_cbrt, _double_cbrt)(size)
    return numerics.with_sign(tl.where((size > 0) & (size < math.inf), root, size), x)


def rcbrt(x):
    return numerics.divide(1, cbrt(x))


def hypot(x, y):
    x, y = [tl.abs(each) for each in numerics.reals(x, y, "hypot")]
    large = tl.maximum(x, y)
    # As exponents. Beyond the limit, a step brings any square within range.
    limit, step = numerics.pick(x, (50, 90), (400, 600))
    far, near = numerics.like(2.0**step, x.dtype), numerics.like(2.0**-step, x.dtype)
    is_huge, is_tiny = large > numerics.like(2.0**limit, x.dtype), large < numerics.like(2.0**-limit, x.dtype)
    scale = tl.where(is_huge, near, tl.where(is_tiny, far, 1))
    x, y = x * scale, y * scale
    length = tl.sqrt_rn(numerics.fma(x, x, y * y)) * tl.where(is_huge, far, tl.where(is_tiny, near, 1))
    return tl.where(large == math.inf, large, length)


def rhypot(x, y):
    return numerics.divide(1, hypot(x, y))


def norm3d(x, y, z):
    return hypot(hypot(x, y), z)


def rnorm3d(x, y, z):
    return rhypot(hypot(x, y), z)


def norm4d(x, y, z, w):
    return hypot(hypot(x, y), hypot(z, w))


def rnorm4d(x, y, z, w):
    return rhypot(hypot(x, y), hypot(z, w))


# Circular and hyperbolic functions.


def tan(x):
    quadrant, r = angles.quarter_turns(numerics.real(x, "tan"))
    sine, cosine = angles.sine_in_quadrant(quadrant, r), angles.sine_in_quadrant(quadrant + 1, r)
    return numerics.with_sign(numerics.divide(sine, cosine), x)


def _sine_of_half_turns(x, quadrants):
    x = numerics.fma(rint(x * 0.5), -2, x)
    n = rint(2 * x)
    return angles.sine_in_quadrant(n.to(tl.int32) + quadrants, (x - 0.5 * n) * math.pi)


def sinpi(x):
    """A zero has the sign of x, as in C."""
    x = numerics.real(x, "sinpi")
    sine = _sine_of_half_turns(tl.abs(x), 0)
    return numerics.with_sign(numerics.plus(sine, 0), x)


def cospi(x):
    return numerics.plus(_sine_of_half_turns(numerics.real(x, "cospi"), 1), 0)  # A zero is positive.


def _vanishing_reciprocal(size):
    """Of a number that is not small, for a sum in which a tiny term is lost."""
    return numerics.moderate_reciprocal(numerics.pick(size, size, numerics.limited(size, 2.0**100)))


def atan(x):
    size = tl.abs(numerics.real(x, "atan"))
    is_steep = size > 1
    slope = tl.where(is_steep, _vanishing_reciprocal(size), size)
    return numerics.with_sign(angles.arctangent(is_steep, slope), x)


def atan2(y, x):
    y, x = numerics.reals(y, x, "atan2")
    is_steep = tl.abs(y) > tl.abs(x)
    slope = tl.abs(numerics.divide(tl.where(is_steep, x, y), tl.where(is_steep, y, x)))
    angle = angles.arctangent(is_steep, tl.where(tl.abs(y) == tl.abs(x), (y != 0).to(x.dtype), slope))
    return numerics.with_sign(tl.where(numerics.bits_of(x) < 0, math.pi - angle, angle), y)


def asin(x):
    x = numerics.real(x, "asin")
    is_far, angle = angles.reduce_arcsine(tl.abs(x))
    return numerics.with_sign(tl.where(is_far, numerics.fma(angle, -2, math.pi / 2), angle), x)


def acos(x):
    x = numerics.real(x, "acos")
    is_far, angle = angles.reduce_arcsine(tl.abs(x))
    angle = numerics.with_sign(angle, x)
    pole = tl.where(x < 0, numerics.like(math.pi, x.dtype), 0)
    return tl.where(is_far, numerics.fma(angle, 2, pole), math.pi / 2 - angle)


def _half_exp(x):
    if x.dtype == tl.float32:
        return numerics.single_exp(x, is_halved=True)
    p, n = numerics.split_exp(numerics.within_reach(x))
    return numerics.scale(1 + p, n - 1)


def sinh(x):
    size = tl.abs(numerics.real(x, "sinh"))
    series = numerics.polynomial(
        x * x, [1 / math.factorial(2 * k + 3) for k in range(numerics.pick(x, 5, 9))]
    )
    near = numerics.fma(size * x * x, series, size)
    half = _half_exp(size)
    far = numerics.fma(_vanishing_reciprocal(half), -0.25, half)
    return numerics.with_sign(tl.where(size < 1.25, near, far), x)


def cosh(x):
    half = _half_exp(tl.abs(numerics.real(x, "cosh")))
    return numerics.fma(_vanishing_reciprocal(half), 0.25, half)


def tanh(x):
    size = tl.abs(numerics.real(x, "tanh"))
    if x.dtype == tl.float32:  # Activations are full of it, so it has a short form of its own.
        near = numerics.fma(size * x * x, numerics.polynomial(x * x, numerics.TANH_32), size)
        far = 1 - 2 / (tl.exp2(size * (2 * numerics.LOG2E)) + 1)
        return numerics.with_sign(tl.where(size < 0.75, near, far), x)
    p, n = numerics.split_exp(2 * numerics.limited(size, 20.0))
    power = numerics.power_of_two(n, x.dtype)
    e = numerics.fma(p, power, power - 1)
    return numerics.with_sign(tl.where(size > 19, 1 - 2 / (e + 2), e / (e + 2)), x)


def asinh(x):
    size = tl.abs(numerics.real(x, "asinh"))
    is_huge = size > 2**28
    excess = tl.where(is_huge, size - 1, size + size * size / (1 + tl.sqrt_rn(1 + size * size)))
    return numerics.with_sign(log1p(excess) + is_huge.to(x.dtype) * numerics.LN2, x)


def acosh(x):
    t = numerics.plus(numerics.real(x, "acosh"), -1)
    is_huge = t > 2**28
    excess = tl.where(is_huge, t, t + tl.sqrt_rn(t * (t + 2)))
    return tl.where(t < 0, math.nan, log1p(excess) + is_huge.to(x.dtype) * numerics.LN2)


def atanh(x):
    size = tl.abs(numerics.real(x, "atanh"))
    return numerics.with_sign(0.5 * log1p(numerics.divide(2 * size, 1 - size)), x)


# The GPU's approximations, on fp32.


def _single(x, use):
    x = ir.number(x, use)
    assert x.dtype == tl.float32, (f"{use} takes fp32, but this is {x}", "cast it with .to(tl.float32)")
    return x


def fast_expf(x):
    return tl.exp(_single(x, "fast_expf"))


def fast_exp10f(x):
    return tl.exp2(_single(x, "fast_exp10f") * math.log2(10))


def fast_log2f(x):
    return ir.apply("fast_log2", _single(x, "fast_log2f"))


def fast_logf(x):
    return fast_log2f(x) * numerics.LN2


def fast_log10f(x):
    return fast_log2f(x) * math.log10(2)


def fast_powf(x, y):
    return tl.exp2(y * fast_log2f(x))


def fast_sinf(x):
    return ir.apply("fast_sin", _single(x, "fast_sinf"))


def fast_cosf(x):
    return ir.apply("fast_cos", _single(x, "fast_cosf"))


def fast_tanf(x):
    return fast_sinf(x) / fast_cosf(x)


def fast_tanhf(x):
    return 1 - 2 / (fast_expf(2 * x) + 1)


def fast_dividef(x, y):
    return _single(x, "fast_dividef") / y


# Rounding, and the parts of a float.


def trunc(x):
    return ir.apply("trunc", numerics.real(x, "trunc"))


def rint(x):
    return ir.apply("rint", numerics.real(x, "rint"))


def nearbyint(x):
    return rint(x)


def round(x):
    size = tl.abs(numerics.real(x, "round"))
    return numerics.with_sign(trunc(size) + (size - trunc(size) >= 0.5), x)


def llrint(x):
    return rint(x).to(tl.int64)


def llround(x):
    return round(x).to(tl.int64)


def fmod(x, y):
    x, y = numerics.reals(x, y, "fmod")
    return x % y


def remainder(x, y):
    x, y = numerics.reals(x, y, "remainder")
    y = tl.abs(y)
    rest = tl.abs(x) % (2 * y)
    once = rest - y
    return numerics.with_sign(tl.where(rest <= y - rest, rest, tl.where(once < y - once, once, once - y)), x)


def fdim(x, y):
    x, y = numerics.reals(x, y, "fdim")
    return tl.where(x <= y, 0, x - y)


def min(x, y):
    return tl.minimum(x, y)


def max(x, y):
    return tl.maximum(x, y)


def saturatef(x):
    return tl.clamp(_single(x, "saturatef"), 0.0, 1.0)


def isnan(x):
    return ir.number(x, "isnan") != x


def isinf(x):
    return tl.abs(x) == math.inf


def finitef(x):
    return tl.abs(x) < math.inf


def isfinited(x):
    return finitef(x)


def signbit(x):
    return (numerics.bits_of(numerics.real(x, "signbit")) < 0).to(tl.int32)


def copysign(x, y):
    x, y = numerics.reals(x, y, "copysign")
    return numerics.with_sign(tl.abs(x), y)


def nextafter(x, y):
    x, y = numerics.reals(x, y, "nextafter")
    bits = tl.where(x == 0, 1, numerics.bits_of(x) + tl.where((x < y) == (x > 0), 1, -1))
    moved = bits.to(x.dtype, bitcast=True)
    moved = tl.where(x == 0, numerics.with_sign(moved, y), moved)
    return tl.where(x == y, y, tl.where(isnan(x) | isnan(y), math.nan, moved))


def ldexp(x, n):
    x = numerics.real(x, "ldexp")
    bound = 2 * x.dtype.exponent_bias - 2
    m, exponent = numerics.decompose(tl.abs(x), 1.0)
    exponent = tl.clamp(exponent + tl.clamp(tl._integers(n, "ldexp"), -2 * bound, 2 * bound), -bound, bound)
    return tl.where((x != 0) & finitef(x), numerics.with_sign(numerics.scale(m, exponent), x), x)


def scalbn(x, n):
    return ldexp(x, n)


def ilogb(x):
    exponent = numerics.decompose(tl.abs(numerics.real(x, "ilogb")), 1.0)[1]
    return tl.where(isinf(x), 2**31 - 1, tl.where((x == 0) | isnan(x), -(2**31), exponent))


def logb(x):
    return numerics.finish_log(tl.abs(x), ilogb(x).to(x.dtype))


# Arithmetic with a stated rounding. As fused operations, these cannot be merged with their neighbours.


def rsqrt_rn(x):
    return numerics.divide(1, tl.sqrt_rn(_single(x, "rsqrt_rn").to(tl.float64))).to(tl.float32)

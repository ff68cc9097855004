"""What the mathematical functions are made of. Each routine here serves both fp32 and fp64: it reduces its
argument to a short interval and sums as much of a series there as the dtype can tell apart."""

import math

import ir
import tl

LN2 = 0.6931471805599453
LN2_HIGH = 0.693145751953125  # Short enough that its product with any exponent is exact.
LN2_LOW = 1.4286068203094173e-06
LOG2E = 1.4426950408889634
LOG2E_LOW_32 = 1.925963033500011e-08  # What rounding to fp32 takes from it.
ROUNDER = 1.5 * 2**23  # An fp32 sum with this is a whole number, and has that in its low bits.
ROUNDER_64 = 1.5 * 2**52
ROOT_HALF = 741455 / 2**20  # Near enough, and short.

# fmt: off
# The Chebyshev interpolant of (tanh(x) / x - 1) / x^2 in x^2, for |x| <= 3/4.
TANH_32 = (-0.333333321, 0.133331796, -0.0539358536, 0.0216153189, -0.00793380762, 0.00190950245)

# The same of (f - log(1 + f)) / f^2 in f, for 1 + f within a factor of sqrt(2) of 1.
LOG_32 = (
    0.499999976, -0.3333333, 0.250007812, -0.200012345, 0.166266456, -0.14204856,
    0.131275557, -0.127226728, 0.0767364148,
)

# Minimax fits for fp64. A GPU takes a constant as part of the instruction if its low word is zero, so here
# and elsewhere the later terms are rounded to that where they can be. This is of (exp(r) - 1 - r) / r^2.
EXPM1_64 = (
    0.5, 0.1666666666666669, 0.04166666666666631, 0.00833333333331404,
    0.001388888888905944, 0.0001984126989950457, 2.480158700549142e-05, 2.755723471636884e-06,
    2.7557530302146915e-07, 2.5111361878771277e-08, 2.083858419155149e-09,
)

# These are in s^2, for |s| <= 3 - sqrt(8): of (2 atanh(s) - 2s) / s^3, and of (that - 2/3) / s^2.
ATANH_64 = (
    0.666666666666671, 0.39999999999494773, 0.28571428734748505, 0.22222198816400512,
    0.18183565139770508, 0.15313899517059326, 0.14797532558441162,
)
LONG_ATANH_64 = (
    0.3999999999999998, 0.28571428571444574, 0.22222222217590218, 0.18181818868921185,
    0.15384556775624053, 0.1333632469177246, 0.11674642562866211, 0.11990493535995483,
)
# fmt: on

EXPM1_32 = tuple([1 / math.factorial(k) for k in range(2, 8)])
LONG_ATANH_32 = tuple([2 / (2 * k + 5) for k in range(5)])


def real(x, use):
    x = ir.number(x, use)
    assert x.dtype == tl.float32 or x.dtype == tl.float64, (
        f"{use} takes fp32 or fp64, but this is {x}",
        "cast it first with .to(tl.float32)",
    )
    return x


def reals(x, y, use):
    """Two operands in one dtype and shape. A number adopts the other's dtype."""
    for each in (x, y):
        ir.number(each, use)
    dtype = real(tl.where(True, x, y), use).dtype
    return tl.broadcast(like(x, dtype), like(y, dtype))


def like(x, dtype):
    return x.to(dtype) if isinstance(x, tl.tensor) else tl.full((), x, dtype)


def pick(x, single, double):
    return single if x.dtype == tl.float32 else double


def bits_of(x):
    return x.to(pick(x, tl.int32, tl.int64), bitcast=True)


def with_sign(magnitude, x):
    """`magnitude`, negated wherever the sign of `x` is set."""
    return (bits_of(magnitude) ^ (bits_of(x) & pick(x, -(1 << 31), -(1 << 63)))).to(x.dtype, bitcast=True)


def fma(x, y, z):
    return ir.apply("fma", x, y, z)


def plus(x, y):
    """For a function's argument. An assembler would fuse `x + y` with a product that gave x. It would then
    see an x that the rest of the function does not, perhaps on the other side of a pole."""
    return fma(x, 1, y)


def divide(x, y):
    return ir.apply("div", like(x, y.dtype), y, precise=True)


def moderate_reciprocal(x):
    """Where both it and `x` are normal numbers. A GPU's division branches for the extremes, which takes twice
    the instructions and keeps a thread's elements from sharing their constants."""
    guess = ir.apply("fast_rcp", x)
    if x.dtype == tl.float32 or not ir.capability():
        return guess
    error = fma(-x, guess, 1)
    return fma(guess, fma(error, error, error), guess)


def moderate_rsqrt(x):
    """Likewise."""
    guess = ir.apply("fast_rsqrt", x)
    if x.dtype == tl.float32 or not ir.capability():
        return guess
    error = fma(x * guess, -guess, 1)
    return fma(guess * error, fma(error, 3 / 8, 1 / 2), guess)


def piecewise(condition, x, y):
    """As `tl.where`, but a GPU may branch past either arm."""
    return ir.where_lazily(condition, x, ir.where_lazily(~condition, y, 0))


def polynomial(x, coefficients):
    """By Horner's rule. The constant term comes first."""
    total = like(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = fma(x, total, coefficient)
    return total


def limited(x, bound):
    """`x` brought within `bound` of zero. NaN stays NaN."""
    if x.dtype == tl.float64:  # A GPU spells out each min or max of these.
        return tl.where(tl.abs(x) > bound, with_sign(like(bound, x.dtype), x), x)
    return ir.apply("min", ir.apply("max", x, -bound, propagate_nan=True), bound, propagate_nan=True)


def nearest_to_product(x, factor):
    """The whole number nearest to a product below 2^22, or 2^31 in fp64: as a float, and as an int32."""
    rounder = like(pick(x, ROUNDER, ROUNDER_64), x.dtype)
    rounded = fma(x, factor, rounder)
    return rounded - rounder, (bits_of(rounded) - bits_of(rounder)).to(tl.int32)


def power_of_two(n, dtype):
    n = n.to(tl.int32 if dtype == tl.float32 else tl.int64)
    return ((n + dtype.exponent_bias) << dtype.fp_mantissa_width).to(dtype, bitcast=True)


def scale(x, n):
    """x 2^n. Going in two steps lets the result overflow or become subnormal."""
    return x * power_of_two(n >> 1, x.dtype) * power_of_two(n - (n >> 1), x.dtype)


def _leading_word(x):
    return (bits_of(x) >> pick(x, 0, 32)).to(tl.int32)


def add_to_exponent(x, n):
    """x 2^n, where both are normal numbers."""
    word = _leading_word(x) + (n << pick(x, 23, 20))
    if x.dtype == tl.float32:
        return word.to(x.dtype, bitcast=True)
    return (word.to(tl.int64) << 32 | bits_of(x) & 0xFFFFFFFF).to(x.dtype, bitcast=True)


def decompose_normal(x, lowest):
    """For a positive x that is not subnormal, (m, n) such that x = m 2^n and lowest <= m < 2 lowest. `lowest`
    has 21 digits at most."""
    n = (_leading_word(x) - _leading_word(like(lowest, x.dtype))) >> pick(x, 23, 20)
    return add_to_exponent(x, -n), n


def decompose(x, lowest):
    """The same for any positive x."""
    width = x.dtype.fp_mantissa_width
    is_subnormal = x < like(2.0 ** (1 - x.dtype.exponent_bias), x.dtype)
    m, n = decompose_normal(tl.where(is_subnormal, x * 2.0**width, x), lowest)
    return m, n - tl.where(is_subnormal, width, 0)


def expm1_near_zero(r, linear=None):
    """For |r| <= ln(2) / 2. `linear` stands in for the series' first term."""
    higher = polynomial(r, pick(r, EXPM1_32, EXPM1_64))
    return fma(r * r, higher, r if linear is None else linear)


def within_reach(x):
    """`x`, limited to where its exponential is out of range anyway."""
    return limited(x, pick(x, 170.0, 1400.0))


def split_exp(x):
    """(p, n) such that exp(x) = (1 + p) 2^n. `x` must be within reach."""
    whole, n = nearest_to_product(x, LOG2E)
    return expm1_near_zero(fma(whole, -LN2_LOW, fma(whole, -LN2_HIGH, x))), n


def single_exp(x, log2_base=(LOG2E, LOG2E_LOW_32), is_halved=False):
    """2^n times exp2 of the rest. n is kept to the exponents of normal numbers, so beyond those the rest
    grows, and the product overflows or becomes subnormal as it should."""
    high, low = log2_base
    share = tl.clamp(fma(x, high / 253, 126 / 253), 0.0, 1.0)  # A GPU clamps to this interval for nothing.
    exponent = fma(share, 253, ROUNDER + 1)
    rest = fma(x, low, fma(x, high, ROUNDER + 127 - exponent))
    mantissa = ir.apply("exp2", rest) * 0.5 if is_halved else ir.apply("exp2", rest)
    return mantissa * (bits_of(exponent) << 23).to(tl.float32, bitcast=True)


def exp(x):
    if x.dtype == tl.float32:
        return single_exp(x)
    p, n = split_exp(within_reach(x))
    return scale(1 + p, n)


def moderate_exp(x):
    """Where the result is a normal number."""
    if x.dtype == tl.float32:
        return single_exp(x)
    p, n = split_exp(x)
    return add_to_exponent(1 + p, n)


def reduced_exp(x, tail, n):
    """exp(x + tail) / 2^n. Only the last rounding counts for much, so a result that the dtype can hold comes
    out exactly."""
    r, small = fma(n, -LN2_HIGH, x), fma(n, -LN2_LOW, tail)
    leading = 1 + r
    return leading + expm1_near_zero(r + small, (1 - leading + r) + small)


def exp_of_product(x, high, low, x_tail=None):
    """exp(x (high + low)), without the rounding error of the product."""
    product, lost = exact_product(x, high, x_tail)
    tail = fma(x, low, lost)
    near = within_reach(product)
    whole, n = nearest_to_product(near, LOG2E)
    return scale(reduced_exp(near, tl.where(near == product, tail, 0), whole), n)


def exact_sum(a, b):
    """The rounded sum, and what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def exact_product(a, b, a_tail=None):
    """The same for a product. As an fma it cannot be fused into a later sum. `a_tail` is what an earlier
    rounding took from `a`."""
    product = fma(a, b, 0)
    lost = fma(a, b, -product)
    return product, lost if a_tail is None else fma(a_tail, b, lost)


def exp2(x):
    x = limited(x, pick(x, 250.0, 2000.0))
    whole, n = nearest_to_product(x, 1)
    return scale(1 + expm1_near_zero((x - whole) * LN2), n)


def log_shortfall(f):
    """f - log(1 + f), for 1 + f within a factor of sqrt(2) of 1.

    For fp64: with s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2s = f - sf."""
    if f.dtype == tl.float32:
        return f * f * polynomial(f, LOG_32)
    s = f * moderate_reciprocal(2 + f)
    rest = s * s * polynomial(s * s, ATANH_64)
    return s * (f - rest)


def split_log(x):
    """(n, f, c) such that log(x) = n ln(2) + f - c, where f is exact and c is small."""
    m, n = decompose(x, ROOT_HALF)
    f = m - 1
    return n.to(x.dtype), f, log_shortfall(f)


def finish_log(x, logarithm):
    if x.dtype == tl.float32:  # Scaled, so that a negative subnormal is not taken for zero.
        edge = ir.apply("fast_log2", x * 2.0**23)
    else:
        edge = tl.where(x == 0, -math.inf, tl.where(x < 0, math.nan, x))
    return tl.where((x > 0) & (x < math.inf), logarithm, edge)


def join_log(n, f, c):
    return fma(n, LN2_HIGH, f - fma(n, -LN2_LOW, c))


def log(x):
    return finish_log(x, join_log(*split_log(x)))


def log_of_normal(x, exponent):
    """log(x 2^exponent), for an x that is positive, finite and not subnormal."""
    m, n = decompose_normal(x, ROOT_HALF)
    return join_log((n + exponent).to(x.dtype), m - 1, log_shortfall(m - 1))


def log1p(x):
    """The rounded 1 + x gives only the exponent. Both terms are then scaled by it, and added again."""
    width = x.dtype.fp_mantissa_width
    rounded = plus(x, 1)
    n = decompose_normal(rounded, ROOT_HALF)[1]
    shift = n.to(bits_of(x).dtype) << width
    scaled = (bits_of(x) - shift).to(x.dtype, bitcast=True)
    four = (bits_of(like(4, x.dtype)) - shift).to(x.dtype, bitcast=True)  # A scaled 1 could be subnormal.
    f = scaled + fma(four, 0.25, -1)
    return finish_log(rounded, join_log(n.to(x.dtype), f, log_shortfall(f)))


def log2(x):
    n, f, c = split_log(x)
    return finish_log(x, fma(f - c, LOG2E, n))


def log_in_two(m, n):
    """log(m 2^n) and a tail that gives it some ten more bits, by 2 atanh(s) = 2s + 2s^3 / 3 + ..."""
    f, denominator, n = m - 1, m + 1, n.to(m.dtype)
    inverse = moderate_reciprocal(denominator)
    s = fma(f, inverse, 0)
    s_tail = fma(-s, f, fma(s, -2, f)) * inverse
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    term, term_tail = exact_product(cube, like(2 / 3, m.dtype))
    rounding = pick(m, -(2.0**-24), 2.0**-53) / 3  # Of 2 / 3.
    later = polynomial(square, (rounding, *pick(m, LONG_ATANH_32, LONG_ATANH_64)))
    tail = fma(fma(square_tail, s, cube_tail), 2 / 3, fma(2 * s_tail, fma(square, 1 + square, 1), term_tail))
    high = fma(s, 2, term)
    tail = fma(n, LN2_LOW, fma(cube, later, tail + (fma(s, 2, -high) + term)))
    total = fma(n, LN2_HIGH, high)
    tail += fma(n, LN2_HIGH, -total) + high
    high = total + tail
    return high, (total - high) + tail


def long_log(x):
    high, tail = log_in_two(*decompose(x, ROOT_HALF))
    return finish_log(x, high), tail

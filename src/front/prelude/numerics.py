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
HALF_PI_32 = (1.5707963705062866, -4.371138828673793e-08, -1.7151245e-15)  # As a sum.
HALF_PI_64 = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)

# The bits of 2/pi after the point, as far as the largest fp64 needs them.
# fmt: off
TWO_OVER_PI = (
    0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561, 0xB7246E3A424DD2E0,
    0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484, 0xE99C7026B45F7E41, 0x3991D639835339F4,
    0x9C845F8BBDF9283B, 0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D,
    0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB,
)

# Chebyshev interpolants of (1 + 2x) exp(x^2) erfc(x) in t = (x - c) / (x + c), for all x >= 0, written out in
# powers of t. For fp32 c is 2, and for fp64 it is 4.
ERFCX_32 = (
    1.27697839, -0.0927638157, -0.16603109, 0.164050497, -0.0542119952, -0.0080247391, 0.0086892527,
    0.00123050322, -0.00139580509, -0.000370928411, 0.000160840346, 6.80751476e-05,
)
ERFCX_64 = (
    1.2329951186255526, -0.13962111684056228, 0.015379652102619974, 0.06809705425466839,
    -0.10103906603631811, 0.09373283499911264, -0.06633036581186058, 0.037167515526338006,
    -0.01619773406293477, 0.005031970069102256, -0.0007577732435942576, -0.0001992571524726518,
    0.00015062142608651945, -2.4397731143023292e-05, -1.1221135665965907e-05, 5.70657829924074e-06,
    2.9173425573089733e-07, -8.210647933297337e-07, 7.771943241086912e-08, 1.0631817593818149e-07,
    -2.0725802488181963e-08, -1.2338731403798444e-08, 3.2323973445082033e-09, 9.297625263709659e-10,
    -2.764120233734578e-10,
)

# The Chebyshev interpolant of (tanh(x) / x - 1) / x^2 in x^2, for |x| <= 3/4.
TANH_32 = (-0.333333321, 0.133331796, -0.0539358536, 0.0216153189, -0.00793380762, 0.00190950245)

# The same of (f - log(1 + f)) / f^2 in f, for 1 + f within a factor of sqrt(2) of 1.
LOG_32 = (
    0.499999976, -0.3333333, 0.250007812, -0.200012345, 0.166266456, -0.14204856,
    0.131275557, -0.127226728, 0.0767364148,
)

# Minimax fits: of erf(x) / x - 1 in x^2 below 7/8, and of log2(erfc(x)) / x in x from there to 4.
ERF_32 = (0.128379157, -0.376125505, 0.112824553, -0.0267914631, 0.00503218134, -0.000620325483)
LOG_ERFC_32 = (-1.62811378, -0.917108627, -0.151911452, 0.0330553106, -0.00464807259, 0.000309898105)

# The same of -log(erfc(x)) / x - 1 in x, up to 6. Where erfc is small, it need not be close.
LOG_ERFC_64 = (
    0.12837916709551256, 0.636619772367591, 0.10277260330131362, -0.019128446993054934,
    -0.00020919485443027805, 0.0016962076738659866, -0.0005901324509586872, 2.5904575045754732e-05,
    6.44202748104284e-05, -2.9575281989749355e-05, 3.1690958375243247e-06, 3.133630133399519e-06,
    -2.0377967667088837e-06, 5.7107056669423e-07, -1.1958635950815868e-08, -6.561990284595035e-08,
    3.454404409386697e-08, -1.0761845656398563e-08, 2.3580023366375327e-09, -3.7565539766490047e-10,
    4.296753895284443e-11, -3.3601530718398148e-12, 1.6127176629702648e-13, -3.587076723071159e-15,
)
# fmt: on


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


def divide(x, y):
    return ir.apply("div", like(x, y.dtype), y, precise=True)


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


def decompose_normal(x, lowest):
    """For a positive x that is not subnormal, (m, n) such that x = m 2^n and lowest <= m < 2 lowest."""
    width = x.dtype.fp_mantissa_width
    n = (bits_of(x) - bits_of(like(lowest, x.dtype))) >> width
    return (bits_of(x) - (n << width)).to(x.dtype, bitcast=True), n.to(tl.int32)


def decompose(x, lowest):
    """The same for any positive x."""
    width = x.dtype.fp_mantissa_width
    is_subnormal = x < like(2.0 ** (1 - x.dtype.exponent_bias), x.dtype)
    m, n = decompose_normal(tl.where(is_subnormal, x * 2.0**width, x), lowest)
    return m, n - tl.where(is_subnormal, width, 0)


def expm1_near_zero(r, linear=None):
    """For |r| <= ln(2) / 2. `linear` stands in for the series' first term."""
    higher = polynomial(r, [1 / math.factorial(k) for k in range(2, pick(r, 8, 14))])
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


def reduced_exp(x, tail, n):
    """exp(x + tail) / 2^n. Only the last rounding counts for much, so a result that the dtype can hold comes
    out exactly."""
    r, small = fma(n, -LN2_HIGH, x), fma(n, -LN2_LOW, tail)
    leading = 1 + r
    return leading + expm1_near_zero(r + small, (1 - leading + r) + small)


def exp_of_sum(x, tail):
    near = within_reach(x)
    whole, n = nearest_to_product(near, LOG2E)
    return scale(reduced_exp(near, tl.where(near == x, tail, 0), whole), n)


def exp_of_product(x, high, low):
    """exp(x (high + low)), without the rounding error of the product."""
    product, lost = exact_product(x, high)
    return exp_of_sum(product, fma(x, low, lost))


def exact_sum(a, b):
    """The rounded sum, and what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def exact_product(a, b):
    """The same for a product. As an fma it cannot be fused into a later sum."""
    product = fma(a, b, 0)
    return product, fma(a, b, -product)


def exp2(x):
    x = limited(x, pick(x, 250.0, 2000.0))
    whole, n = nearest_to_product(x, 1)
    return scale(1 + expm1_near_zero((x - whole) * LN2), n)


def log_shortfall(f):
    """f - log(1 + f), for 1 + f within a factor of sqrt(2) of 1.

    For fp64: with s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2s = f - sf."""
    if f.dtype == tl.float32:
        return f * f * polynomial(f, LOG_32)
    s = f / (2 + f)
    rest = s * s * polynomial(s * s, [2 / (2 * k + 3) for k in range(10)])
    return s * (f - rest)


def split_log(x):
    """(n, f, c) such that log(x) = n ln(2) + f - c, where f is exact and c is small."""
    m, n = decompose(x, math.sqrt(0.5))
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


def log1p(x):
    """The rounded 1 + x gives only the exponent. Both terms are then scaled by it, and added again."""
    width = x.dtype.fp_mantissa_width
    n = decompose_normal(1 + x, math.sqrt(0.5))[1]
    shift = n.to(bits_of(x).dtype) << width
    scaled = (bits_of(x) - shift).to(x.dtype, bitcast=True)
    four = (bits_of(like(4, x.dtype)) - shift).to(x.dtype, bitcast=True)  # A scaled 1 could be subnormal.
    f = scaled + fma(four, 0.25, -1)
    return finish_log(1 + x, join_log(n.to(x.dtype), f, log_shortfall(f)))


def log2(x):
    n, f, c = split_log(x)
    return finish_log(x, fma(f - c, LOG2E, n))


def log_in_two(m, n):
    """log(m 2^n) and a tail that gives it some ten more bits, by 2 atanh(s) = 2s + 2s^3 / 3 + ..."""
    f, denominator, n = m - 1, m + 1, n.to(m.dtype)
    inverse = tl.rsqrt(denominator * denominator) if m.dtype == tl.float32 else 1 / denominator
    s = fma(f, inverse, 0)
    s_tail = fma(-s, f, fma(s, -2, f)) * inverse
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    term, term_tail = exact_product(cube, like(2 / 3, m.dtype))
    rounding = pick(m, -(2.0**-24), 2.0**-53) / 3  # Of 2 / 3.
    later = polynomial(square, [rounding] + [2 / (2 * k + 5) for k in range(pick(m, 5, 11))])
    tail = fma(fma(square_tail, s, cube_tail), 2 / 3, fma(2 * s_tail, fma(square, 1 + square, 1), term_tail))
    high = fma(s, 2, term)
    tail = fma(n, LN2_LOW, fma(cube, later, tail + (fma(s, 2, -high) + term)))
    total = fma(n, LN2_HIGH, high)
    tail += fma(n, LN2_HIGH, -total) + high
    high = total + tail
    return high, (total - high) + tail


def long_log(x):
    high, tail = log_in_two(*decompose(x, math.sqrt(0.5)))
    return finish_log(x, high), tail


def window_of_two_over_pi(start, width):
    """Three words of 2/pi, from bit `start` on, counting from a word of zeros before the point."""
    if width == 64:
        table = (0,) + TWO_OVER_PI
    else:
        table = (0,) + tuple(TWO_OVER_PI[i // 2] >> (32 - i % 2 * 32) & 0xFFFFFFFF for i in range(7))
    index, shift = start // width, start % width
    words = [tl.full((), word, start.dtype) for word in table[:4]]
    for i in range(1, len(table) - 3):
        words = [tl.where(index == i, table[i + j], words[j]) for j in range(4)]
    return [words[j] << shift | words[j + 1] >> (width - shift) for j in range(3)]


def many_quarter_turns(x):
    """As `quarter_turns`.

    Payne and Hanek's reduction: the mantissa, as an integer, is multiplied by just those bits of 2/pi that
    decide the quadrant and the fraction. It is as accurate for the largest numbers as for small ones."""
    width, places = x.dtype.primitive_bitwidth, x.dtype.fp_mantissa_width
    unsigned, signed = tl.get_int_dtype(width, False), tl.get_int_dtype(width, True)
    size = tl.abs(x)
    bits = size.to(unsigned, bitcast=True)
    mantissa = bits & ((1 << places) - 1) | 1 << places
    a, b, c = window_of_two_over_pi((bits >> places) - (x.dtype.exponent_bias + places + 2 - width), width)
    low = mantissa * b + ir.apply("mul_high", mantissa, c)
    high = mantissa * a + ir.apply("mul_high", mantissa, b) + (low < mantissa * b) + (low >> (width - 1))
    quadrant = (high + (1 << (width - 3))) >> (width - 2)
    high = high - (quadrant << (width - 2))
    fraction = fma(low.to(signed).to(x.dtype), 2.0**-width, high.to(signed).to(x.dtype))
    r = fraction * (math.pi / 2 * 2.0 ** (2 - width)) + (size - size)  # NaN for an infinite x.
    is_small = size < math.pi / 4
    return tl.where(is_small, 0, quadrant.to(tl.int32)), tl.where(is_small, size, r)


def few_quarter_turns(x):
    """(q, r) such that x = q pi/2 + r, modulo 2 pi, at a tenth of the cost. |x| is at most 1e5 in fp32, and
    1e9 in fp64."""
    rounder = pick(x, ROUNDER, ROUNDER_64)
    rounded, r = fma(x, 2 / math.pi, rounder), x
    for part in pick(x, HALF_PI_32, HALF_PI_64):
        r = fma(rounded - rounder, -part, r)
    return bits_of(rounded).to(tl.int32), r  # The rounder's own bits are whole turns.


def _as_word(quadrant, r):
    return quadrant.to(tl.uint64) << 32 | r.to(tl.uint32, bitcast=True)


def _single_quarter_turns(size):
    usual = _as_word(*few_quarter_turns(size))
    word = ir.where_rarely(size > 1e5, _as_word(*many_quarter_turns(size)), usual)
    return (word >> 32).to(tl.int32), word.to(tl.uint32).to(tl.float32, bitcast=True)


def _double_quarter_turns(size):
    """The long way leaves an r whose exponent begins with the bits 01, so those can carry the quadrant."""
    is_huge = (size > 1e9) & (size < math.inf)
    usual_quadrant, usual_r = few_quarter_turns(size)
    quadrant, r = many_quarter_turns(size)
    word = ir.where_rarely(is_huge, bits_of(r) ^ (quadrant & 3).to(tl.int64) << 61, bits_of(usual_r))
    carried = tl.where(is_huge, ((word >> 61).to(tl.int32) ^ 1) & 3, 0)
    r = (word ^ carried.to(tl.int64) << 61).to(tl.float64, bitcast=True)
    return tl.where(is_huge, carried, usual_quadrant), r


def quarter_turns(x):
    """(q, r) such that |x| = q pi/2 + r, modulo 2 pi, and |r| <= pi/4. Only a GPU can skip the long way, and
    only for one result, so the two come out of it as one word."""
    if not ir.capability():
        return many_quarter_turns(x)
    return pick(x, _single_quarter_turns, _double_quarter_turns)(tl.abs(x))


def sine_in_quadrant(quadrant, r):
    """sin(quadrant pi/2 + r), for |r| <= pi/4."""
    terms = range(1, pick(r, 5, 9))
    sine = fma(r * r * r, polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]), r)
    cosine = polynomial(r * r, [(-1) ** k / math.factorial(2 * k) for k in range(pick(r, 6, 9))])
    value = tl.where((quadrant & 1) == 0, sine, cosine)
    return tl.where((quadrant & 2) == 0, value, -value)


def erfcx(x):
    """exp(x^2) erfc(x), for x >= 0."""
    centre = pick(x, 2, 4)
    t = 1 - 2 * centre / (x + centre)
    return polynomial(t, pick(x, ERFCX_32, ERFCX_64)) * 0.5 / (x + 0.5)


def gaussian(x, factor):
    """exp(factor x^2), where the factor is a power of two. What rounding takes from the square is put back."""
    near = limited(x, 50.0)
    square, lost = exact_product(near, factor * near)
    return exp(square) * (1 + lost)


def _single_erf(x):
    size = tl.abs(x)
    near, within = fma(size, polynomial(x * x, ERF_32), size), tl.minimum(size, 4.0)
    complement = tl.exp2(within * polynomial(within, LOG_ERFC_32))
    return tl.where(size >= 0.875, 1 - complement, near)


def _double_erf(x):
    size = tl.abs(x)
    p, n = split_exp(fma(-size, polynomial(size, LOG_ERFC_64), -size))
    power = power_of_two(n, x.dtype)
    return tl.where(size > 6, 1, fma(-p, power, 1 - power))


def erf(x):
    return with_sign(pick(x, _single_erf, _double_erf)(x), x)

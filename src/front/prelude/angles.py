"""What the circular functions are made of: the reduction of an angle to a quadrant, the sine there, and its
inverse."""

import math

import ir
import numerics
import tl

HALF_PI_32 = (1.5707963705062866, -4.371138828673793e-08, -1.7151245e-15)  # As a sum.
HALF_PI_64 = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
ASIN_REACH = 0.5625

# The bits of 2/pi after the point, as far as the largest fp64 needs them.
# fmt: off
TWO_OVER_PI = (
    0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561, 0xB7246E3A424DD2E0,
    0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484, 0xE99C7026B45F7E41, 0x3991D639835339F4,
    0x9C845F8BBDF9283B, 0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D,
    0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB,
)

# Fits of (asin(x) / x - 1) / x^2 in x^2, for |x| <= ASIN_REACH.
ASIN_32 = (0.16666665, 0.0750037703, 0.0445064986, 0.0321486359, 0.0123913021, 0.0411774081)
ASIN_64 = (
    0.1666666666666631, 0.0750000000009994, 0.04464285704462183, 0.030381949318836098,
    0.022372015969415498, 0.01735547655138696, 0.013929926212740628, 0.011866510401353992,
    0.007747198591569125, 0.017551491117437257, -0.021837734071008166, 0.06888415923307332,
    -0.07702312796006479, 0.059940862616081794,
)

# Minimax fits: of (atan(x) / x - 1) / x^2 for |x| <= 1, and of (sin(x) / x - 1) / x^2 to just beyond pi/2.
ATAN_32 = (
    -0.333331674, 0.199941352, -0.142141864, 0.106788494, -0.0758038014,
    0.0435511544, -0.0165796969, 0.00297421427,
)
ATAN_64 = (
    -0.33333333333331994, 0.19999999999774862, -0.14285714272356803, 0.11111110705578207,
    -0.09090901658259633, 0.07692217319761618, -0.06665892166475101, 0.058774749960442144,
    -0.05239888039539862, 0.046758944564191426, -0.040970602110932106, 0.034145120164916345,
    -0.025930504830439398, 0.017083810381843072, -0.009265084991677025, 0.0039002730849988566,
    -0.0011807008026786076, 0.0002268330279336977, -2.0660602663040124e-05,
)
SINE_32 = (-0.166666523, 0.00833288766, -0.000197977599, 2.58148407e-06)
SINE_64 = (
    -0.16666666666665378, 0.008333333333233191, -0.0001984126981289554, 2.755731524833305e-06,
    -2.505180238400098e-08, 1.6045853534762955e-10, -7.347846289751381e-13,
)
# fmt: on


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
    fraction = numerics.fma(low.to(signed).to(x.dtype), 2.0**-width, high.to(signed).to(x.dtype))
    r = fraction * (math.pi / 2 * 2.0 ** (2 - width)) + (size - size)  # NaN for an infinite x.
    is_small = size < math.pi / 4
    return tl.where(is_small, 0, quadrant.to(tl.int32)), tl.where(is_small, size, r)


def few_quarter_turns(x):
    """(q, r) such that x = q pi/2 + r, modulo 2 pi, at a tenth of the cost. |x| is at most 1e5 in fp32, and
    1e9 in fp64."""
    rounder = numerics.pick(x, numerics.ROUNDER, numerics.ROUNDER_64)
    rounded, r = numerics.fma(x, 2 / math.pi, rounder), x
    for part in numerics.pick(x, HALF_PI_32, HALF_PI_64):
        r = numerics.fma(rounded - rounder, -part, r)
    return numerics.bits_of(rounded).to(tl.int32), r  # The rounder's own bits are whole turns.


def _as_word(quadrant, r):
    return quadrant.to(tl.uint64) << 32 | r.to(tl.uint32, bitcast=True)


def _single_quarter_turns(size):
    usual = _as_word(*few_quarter_turns(size))
    word = ir.where_lazily(size > 1e5, _as_word(*many_quarter_turns(size)), usual)
    return (word >> 32).to(tl.int32), word.to(tl.uint32).to(tl.float32, bitcast=True)


def _double_quarter_turns(size):
    """The long way leaves an r whose exponent begins with the bits 01, so those can carry the quadrant."""
    is_huge = (size > 1e9) & (size < math.inf)
    usual_quadrant, usual_r = few_quarter_turns(size)
    quadrant, r = many_quarter_turns(size)
    packed = numerics.bits_of(r) ^ (quadrant & 3).to(tl.int64) << 61
    word = ir.where_lazily(is_huge, packed, numerics.bits_of(usual_r))
    carried = tl.where(is_huge, ((word >> 61).to(tl.int32) ^ 1) & 3, 0)
    r = (word ^ carried.to(tl.int64) << 61).to(tl.float64, bitcast=True)
    return tl.where(is_huge, carried, usual_quadrant), r


def quarter_turns(x):
    """(q, r) such that |x| = q pi/2 + r, modulo 2 pi, and |r| <= pi/4. Only a GPU can skip the long way, and
    only for one result, so the two come out of it as one word."""
    if not ir.capability():
        return many_quarter_turns(x)
    return numerics.pick(x, _single_quarter_turns, _double_quarter_turns)(tl.abs(x))


def _odd_polynomial(x, coefficients):
    """x + x^3 times a polynomial in x^2."""
    return numerics.fma(x * x * x, numerics.polynomial(x * x, coefficients), x)


def sine_in_quadrant(quadrant, r):
    """sin(quadrant pi/2 + r), for |r| <= pi/4."""
    sine_terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, numerics.pick(r, 5, 9))]
    cosine_terms = [(-1) ** k / math.factorial(2 * k) for k in range(numerics.pick(r, 6, 9))]
    sine = _odd_polynomial(r, sine_terms)
    cosine = numerics.polynomial(r * r, cosine_terms)
    value = tl.where((quadrant & 1) == 0, sine, cosine)
    return tl.where((quadrant & 2) == 0, value, -value)


def rough_sine(r):
    """To a few ulps, for |r| up to pi/2 or a twentieth more."""
    return _odd_polynomial(r, numerics.pick(r, SINE_32, SINE_64))


def arctangent(is_steep, slope):
    """Of a slope from 0 to 1, or if it is steep, of its reciprocal."""
    angle = _odd_polynomial(slope, numerics.pick(slope, ATAN_32, ATAN_64))
    return tl.where(is_steep, math.pi / 2 - angle, angle)


def reduce_arcsine(size):
    """Whether `size` is far from zero, and an angle: its arcsine if not, and else half its arccosine."""
    is_far = size > ASIN_REACH
    square = tl.where(is_far, numerics.fma(size, -0.5, 0.5), size * size)
    sine = tl.where(is_far, tl.sqrt(square), size)
    series = numerics.polynomial(square, numerics.pick(size, ASIN_32, ASIN_64))
    return is_far, numerics.fma(sine * square, series, sine)

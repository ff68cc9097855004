/* The arithmetic of ir/ops.h on single numbers, where C's own differs or is undefined. It is written with
 * selects in place of branches and calls, so that loops over it vectorise. */
#ifndef EFT_CPU_NUMBERS_H
#define EFT_CPU_NUMBERS_H

#include "ir/type.h"

#include <math.h>
#include <string.h>

/* Routines are specialised by inlining constants into them. Unoptimised, that would only slow the build. */
#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif

#define DEFINE_BITCAST(name, From, To) \
    INLINE To name(From from) {        \
        To to;                         \
        memcpy(&to, &from, sizeof to); \
        return to;                     \
    }
DEFINE_BITCAST(bits_of_float, float, uint32_t)
DEFINE_BITCAST(float_of_bits, uint32_t, float)
DEFINE_BITCAST(bits_of_double, double, uint64_t)
DEFINE_BITCAST(double_of_bits, uint64_t, double)

/* Integers. */

/* Doubles hold every quotient closely enough to truncate, and unlike integers they divide in vectors. */
INLINE uint32_t divide_i32(int32_t a, int32_t b) {
    int32_t quotient = (int32_t)((double)a / (b == 0 || b == -1 ? 1 : b));
    return b == -1 ? 0 - (uint32_t)a : (uint32_t)quotient;
}

INLINE uint64_t divide_i64(int64_t a, int64_t b) {
    if (b == -1)
        return 0 - (uint64_t)a;
    return (uint64_t)(b ? a / b : a);
}

INLINE uint64_t multiply_high_u64(uint64_t a, uint64_t b) {
    return (uint64_t)((__uint128_t)a * b >> 64);
}

INLINE uint64_t multiply_high_i64(int64_t a, int64_t b) {
    return (uint64_t)((__uint128_t)((__int128_t)a * b) >> 64);
}

/* Truncates a float of any width. `limit` is the first power of two above `highest`. */
#define SATURATE(Integer, x, lowest, highest, limit) \
    ((x) >= (limit) ? (highest) : (x) <= (lowest) ? (lowest) : (Integer)((x) == (x) ? (x) : 0))

/* Minimum and maximum. They order -0 below +0, as GPUs do, and so commute exactly. */

#define DEFINE_EXTREMUM(name, Float, beats, merge)                                \
    INLINE Float name##_##Float(Float a, Float b, bool propagates_nan) {          \
        Float tie = Float##_of_bits(bits_of_##Float(a) merge bits_of_##Float(b)); \
        Float best = ((a beats b) | (propagates_nan ? a != a : b != b)) ? a : b;  \
        return a == b ? tie : best;                                               \
    }
DEFINE_EXTREMUM(min, float, <, |)
DEFINE_EXTREMUM(max, float, >, &)
DEFINE_EXTREMUM(min, double, <, |)
DEFINE_EXTREMUM(max, double, >, &)

/* Floats narrower than fp32. */

typedef struct {
    int bits, mantissa_bits, bias;
    uint32_t largest_finite, nan;
} Format;

INLINE Format format_of(Dtype dtype) {
    switch (dtype) {
    case F16:
        return (Format){.bits = 16, .mantissa_bits = 10, .bias = 15, .largest_finite = 0x7BFF, .nan = 0x7E00};
    case BF16:
        return (Format){.bits = 16, .mantissa_bits = 7, .bias = 127, .largest_finite = 0x7F7F, .nan = 0x7FC0};
    case F8E5M2:
        return (Format){.bits = 8, .mantissa_bits = 2, .bias = 15, .largest_finite = 0x7B, .nan = 0x7F};
    case F8E4M3:
        return (Format){.bits = 8, .mantissa_bits = 3, .bias = 7, .largest_finite = 0x7E, .nan = 0x7F};
    default: return (Format){.bits = 8, .mantissa_bits = 3, .bias = 15, .largest_finite = 0x7E, .nan = 0x7F};
    }
}

INLINE float power_of_two(int exponent) {
    return float_of_bits((uint32_t)(127 + exponent) << 23);
}

INLINE float widen_float(Dtype dtype, uint32_t bits) {
    if (dtype == BF16)
        return float_of_bits(bits << 16);
    Format layout = format_of(dtype);
    uint32_t sign = bits >> (layout.bits - 1) << 31;
    uint32_t magnitude = bits & ((1u << (layout.bits - 1)) - 1);
    uint32_t shifted = magnitude << (23 - layout.mantissa_bits);
    uint32_t normal = shifted + ((uint32_t)(127 - layout.bias) << 23);
    float subnormal = (float)(int32_t)magnitude * power_of_two(1 - layout.bias - layout.mantissa_bits);
    uint32_t finite = magnitude >> layout.mantissa_bits ? normal : bits_of_float(subnormal);
    return float_of_bits(sign | (magnitude > layout.largest_finite ? shifted | 0x7F800000 : finite));
}

INLINE uint32_t narrow_float(Dtype dtype, float number, bool toward_zero) {
    Format layout = format_of(dtype);
    int dropped = 23 - layout.mantissa_bits;
    int bias = layout.bias;
    uint32_t magnitude = bits_of_float(number) & 0x7FFFFFFF;
    uint32_t rebased = magnitude - ((uint32_t)(127 - bias) << 23);
    uint32_t rounding = toward_zero ? 0 : (1u << (dropped - 1)) - 1 + (rebased >> dropped & 1);
    uint32_t narrow = (rebased + rounding) >> dropped;
    if (dtype != BF16) {
        /* Counts in units of the least subnormal. Adding 2^23 leaves the rounded count in the low bits. */
        float units = float_of_bits(magnitude) * power_of_two(bias - 1 + layout.mantissa_bits);
        uint32_t subnormal = bits_of_float((toward_zero ? truncf(units) : units) + 0x1p23f) & 0xFFFF;
        narrow = magnitude < bits_of_float(power_of_two(1 - bias)) ? subnormal : narrow;
    }
    bool saturates = is_fp8(dtype) || (toward_zero && magnitude != 0x7F800000);
    uint32_t limit = layout.largest_finite + !saturates;
    uint32_t sign = bits_of_float(number) >> 31 << (layout.bits - 1);
    uint32_t limited = narrow < limit ? narrow : limit;
    return magnitude > 0x7F800000 ? layout.nan : sign | limited;
}

INLINE float float_toward_zero(double number) {
    float nearest = (float)number;
    return float_of_bits(bits_of_float(nearest) - (fabs((double)nearest) > fabs(number)));
}

/* For operands that came from 16-bit floats. Their product is exact in a double, and Knuth's two-sum recovers
 * what the addition loses. */
INLINE float fma_to_odd(float a, float b, float c) {
    double product = (double)a * b;
    double sum = product + c;
    double share = sum - product;
    double lost = (product - (sum - share)) + (c - share);
    float nearest = (float)sum;
    double excess = ((double)nearest - sum) - lost;
    bool is_inexact = excess < 0 || excess > 0;
    bool went_outward = is_inexact && (excess > 0) == (sum > 0);
    return float_of_bits((bits_of_float(nearest) - went_outward) | is_inexact);
}

/* The special functions. */

/* 2^n times the Taylor series of 2^f, for |f| <= 1/2. Subnormal results are flushed, which also spares later
 * arithmetic their slow path. */
INLINE float exp2_float(float x) {
    float shifted = x + 0x1.8p23f;
    float f = x - (shifted - 0x1.8p23f);
    float series = 1.5252734e-5f;
    series = series * f + 1.5403530e-4f;
    series = series * f + 1.3333558e-3f;
    series = series * f + 9.6181291e-3f;
    series = series * f + 5.5504109e-2f;
    series = series * f + 2.4022651e-1f;
    series = series * f + 6.9314718e-1f;
    series = series * f + 1.0f;
    float power = float_of_bits(bits_of_float(series) + (bits_of_float(shifted) << 23));
    float beyond = x < 0 ? 0 : x + INFINITY;
    return ((x >= -126) & (x < 128)) ? power : beyond;
}

/* For x = m 2^n with m within a factor of sqrt(2) of one, the series of log(m) = 2 atanh((m-1) / (m+1)). */
INLINE float log2_float(float x) {
    const uint32_t root_half = 0x3F3504F3;
    const uint32_t one = 0x3F800000;
    bool is_subnormal = x < 0x1p-126f;
    uint32_t bits = bits_of_float(is_subnormal ? x * 0x1p23f : x) + (one - root_half);
    float n = (float)((int32_t)(bits >> 23) - (is_subnormal ? 150 : 127));
    float m = float_of_bits((bits & 0x7FFFFF) + root_half);
    float s = (m - 1) / (m + 1);
    float square = s * s;
    float series = 0.32059890f;
    series = series * square + 0.41219858f;
    series = series * square + 0.57707802f;
    series = series * square + 0.96179669f;
    series = series * square + 2.88539008f;
    float unless_zero = x < 0 ? NAN : x;
    float beyond = x == 0 ? -INFINITY : unless_zero;
    return ((x > 0) & (x < INFINITY)) ? n + s * series : beyond;
}

#endif

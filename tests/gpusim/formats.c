/* One decoder and one rounding routine for every floating-point format, driven by the type table. */
#include "formats.h"

#include <math.h>

// clang-format off
const TypeInfo type_info[TYPE_COUNT] = {
    {.name = "pred", .bits = 1, .element = PRED},
    {.name = "b8", .bits = 8, .element = B8}, {.name = "b16", .bits = 16, .element = B16}, {.name = "b32", .bits = 32, .element = B32}, {.name = "b64", .bits = 64, .element = B64},
    {.name = "u8", .bits = 8, .element = U8}, {.name = "u16", .bits = 16, .element = U16}, {.name = "u32", .bits = 32, .element = U32}, {.name = "u64", .bits = 64, .element = U64},
    {.name = "s8", .bits = 8, .element = S8}, {.name = "s16", .bits = 16, .element = S16}, {.name = "s32", .bits = 32, .element = S32}, {.name = "s64", .bits = 64, .element = S64},
    {.name = "f16", .bits = 16, .element = F16, .exponent_bits = 5, .fraction_bits = 10}, {.name = "bf16", .bits = 16, .element = BF16, .exponent_bits = 8, .fraction_bits = 7}, {.name = "tf32", .bits = 32, .element = TF32, .exponent_bits = 8, .fraction_bits = 10},
    {.name = "f32", .bits = 32, .element = F32, .exponent_bits = 8, .fraction_bits = 23}, {.name = "f64", .bits = 64, .element = F64, .exponent_bits = 11, .fraction_bits = 52}, {.name = "e4m3", .bits = 8, .element = E4M3, .exponent_bits = 4, .fraction_bits = 3}, {.name = "e5m2", .bits = 8, .element = E5M2, .exponent_bits = 5, .fraction_bits = 2},
    {.name = "f16x2", .bits = 32, .element = F16}, {.name = "bf16x2", .bits = 32, .element = BF16}, {.name = "e4m3x2", .bits = 16, .element = E4M3}, {.name = "e5m2x2", .bits = 16, .element = E5M2},
};
// clang-format on

/* The unused low bits of a type's register: 13 for tf32, else none. */
static int padding_bits(const TypeInfo *info) {
    return info->bits - 1 - info->exponent_bits - info->fraction_bits;
}
static int least_exponent(const TypeInfo *info) {
    return 2 - (1 << (info->exponent_bits - 1));
}

/* The magnitude just past the largest finite one: infinity, or NaN in e4m3, which has no infinity. */
static uint64_t first_special(const TypeInfo *info) {
    return info->element == E4M3 ? 0x7F : low_bits(info->exponent_bits) << info->fraction_bits;
}

double decode_float(uint64_t bits, Type type, bool flush) {
    if (type == F64 && !flush)
        return as_f64(bits);
    if (type == F32 && !flush)
        return as_f32(bits);
    const TypeInfo *info = &type_info[type];
    uint64_t sign = bits >> (info->bits - 1) << 63;
    uint64_t magnitude = (bits & low_bits(info->bits - 1)) >> padding_bits(info);
    if (magnitude >= first_special(info))
        return as_f64(sign | f64_bits(magnitude == first_special(info) && type != E4M3 ? INFINITY : NAN));
    if (magnitude >> info->fraction_bits) {
        uint64_t rebias = (uint64_t)(1022 + least_exponent(info)) << 52;
        return as_f64(sign | ((magnitude << (52 - info->fraction_bits)) + rebias));
    }
    if (flush || !magnitude)
        return as_f64(sign);
    return as_f64(sign | f64_bits(ldexp((double)magnitude, least_exponent(info) - info->fraction_bits)));
}

/* `rest` holds the discarded bits, aligned to the top of the word. */
static bool rounds_away(Rounding rounding, bool negative, bool odd, uint64_t rest) {
    const uint64_t half = 1ULL << 63;
    switch (rounding) {
    case NEAREST_EVEN: return (rest > half) | ((rest == half) & odd);
    case NEAREST_AWAY: return rest >= half;
    case DOWNWARD: return rest && negative;
    case UPWARD: return rest && !negative;
    default: return false;
    }
}

/* Rounds significand * 2^scale to the type's exponent and fraction fields. */
static uint64_t round_magnitude(bool negative, uint64_t significand, int scale, const TypeInfo *info,
                                FloatMode mode) {
    if (!significand)
        return 0;
    int zeros = __builtin_clzll(significand);
    significand <<= zeros;
    int above_least = scale + 63 - zeros - least_exponent(info);
    int shift = 63 - info->fraction_bits - (above_least < 0 ? above_least : 0);
    uint64_t kept = shift < 64 ? significand >> shift : 0;
    uint64_t rest = shift <= 64 ? significand << (64 - shift) : 1;
    uint64_t result = kept + rounds_away(mode.rounding, negative, kept & 1, rest);
    if (above_least > 0)
        result += (uint64_t)above_least << info->fraction_bits;
    if (result >= first_special(info)) {
        bool overflows = !mode.keep_finite && rounds_away(mode.rounding, negative, true, UINT64_MAX);
        return first_special(info) - !overflows;
    }
    return mode.flush && !(result >> info->fraction_bits) ? 0 : result;
}

static uint64_t assemble(bool negative, uint64_t magnitude, const TypeInfo *info) {
    return (uint64_t)negative << (info->bits - 1) | magnitude << padding_bits(info);
}

uint64_t encode_float(double value, Type type, FloatMode mode) {
    if (mode.saturate)
        value = value > 0 ? fmin(value, 1) : 0;
    if (mode.relu && value <= 0)
        value = 0;
    if (type == F64 && !mode.flush)
        return f64_bits(value);
    if (type == F32 && !mode.flush && mode.rounding == NEAREST_EVEN)
        return f32_bits((float)value);
    const TypeInfo *info = &type_info[type];
    bool negative = f64_bits(value) >> 63;
    if (isnan(value))
        return assemble(false, low_bits(info->exponent_bits + info->fraction_bits), info);
    if (isinf(value))
        return assemble(negative, first_special(info) - mode.keep_finite, info);
    int exponent = (int)(f64_bits(value) >> 52 & 0x7FF);
    uint64_t significand = (f64_bits(value) & low_bits(52)) | (uint64_t)(exponent != 0) << 52;
    int scale = (exponent ? exponent : 1) - 1075;
    return assemble(negative, round_magnitude(negative, significand, scale, info, mode), info);
}

uint64_t encode_integer(bool negative, uint64_t magnitude, Type type, FloatMode mode) {
    if (mode.saturate)
        return encode_float(!negative && magnitude, type, mode);
    return assemble(negative, round_magnitude(negative, magnitude, 0, &type_info[type], mode),
                    &type_info[type]);
}

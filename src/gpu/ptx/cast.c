/* Conversions. Narrow floats go through fp32, by integer arithmetic where the target has no instruction. */
#include "gpu/ptx/code.h"

enum { F32_MANTISSA = 23, F32_BIAS = 127, F32_EXPONENT_MASK = 0x7F800000 };

static Scalar *single(Code *code, double number) {
    return literal(code, B32, encode_float(F32, number));
}

static Scalar *power_of_two(Code *code, int exponent) {
    return literal(code, B32, (uint64_t)(F32_BIAS + exponent) << F32_MANTISSA);
}

static bool has_conversion(Code *code, Dtype fp8) {
    return fp8 != F8E4B15 && use_feature(code, FEATURE_FP8_CONVERSION);
}

static Scalar *is_nan(Code *code, Scalar *x) {
    return compute(code, PRED, "setp.nan.f$d $r, $f, $f", class_bits(x->class), x, x);
}

static Scalar *low_half(Code *code, Scalar *word) {
    return compute(code, B16, "cvt.u16.u32 $r, $x", word);
}

/* Two neighbours in a word share this. An e5m2 is the upper byte of an fp16. */
static Scalar *widen_pair(Code *code, Scalar *word, Dtype from, int pair) {
    if (from == F8E5M2)
        return compute(code, B32, "prmt.b32 $r, $i, 0, $d", word, pair ? 0x3424 : 0x1404);
    return compute(
        code, B32, "cvt.rn.f16x2.e4m3x2 $r, $x",
        unpack_element(code, scalar_type(F16), &(Words){.count = 1, .bytes = 4, .items = {word}}, pair));
}

static Scalar *fp8_to_half(Code *code, Scalar *x, Dtype from) {
    if (from == F8E5M2 || has_conversion(code, from)) {
        int place = x->word ? x->part / 8 : 0;
        Words halves = {
            .count = 1, .bytes = 4, .items = {widen_pair(code, x->word ? x->word : x, from, place / 2)}};
        return unpack_element(code, scalar_type(F16), &halves, place % 2);
    }
    Scalar *magnitude = with_mask(code, OP_AND, x, 0x7F);
    Scalar *sign = shifted(code, with_mask(code, OP_AND, x, 0x80), 24);
    Scalar *small = bitwise(code, OP_OR, sign, shifted(code, magnitude, F32_MANTISSA - 3));
    Scalar *number = compute(code, B32, "mul.rn.f32 $r, $f, $f", small,
                             power_of_two(code, F32_BIAS - dtype_info[from].bias));
    return either_of(code, is_nonzero(code, with_mask(code, OP_XOR, magnitude, 0x7F)),
                     compute(code, B16, "cvt.rn.f16.f32 $r, $x", number), literal(code, B16, 0x7FFF));
}

/* The unit that converts is a quarter as wide as those for bits, and would hold up a matmul of 8-bit weights.
 * Instead, the byte becomes the low end of a float's mantissa, and the rest is subtracted. */
static Scalar *byte_to_single(Code *code, Scalar *x, Dtype from) {
    enum { LOW_BYTE_OF_FIRST = 0x7650 };
    uint32_t signs = is_signed(from) ? 0x80808080 : 0;
    Scalar *biased = with_mask(code, OP_XOR, x->word ? x->word : x, signs);
    int place = x->word ? x->part / 8 : 0;
    Scalar *large = compute(code, B32, "prmt.b32 $r, $i, $i, $d", biased, power_of_two(code, F32_MANTISSA),
                            LOW_BYTE_OF_FIRST + place);
    return compute(code, B32, "sub.rn.f32 $r, $f, $f", large, single(code, 0x1p23 + (signs & 0xFF)));
}

static Scalar *to_single(Code *code, Scalar *x, Dtype from, const char *rounding) {
    switch (from) {
    case F8E4M3:
    case F8E4B15:
    case F8E5M2: return to_single(code, fp8_to_half(code, x, from), F16, rounding);
    case F16: return compute(code, B32, "cvt.f32.f16 $r, $x", x);
    case BF16:
        if (x->word)
            return x->part < 8 ? shifted(code, x->word, 16) : with_mask(code, OP_AND, x->word, 0xFFFF0000);
        return compute(code, B32, "mov.b32 $r, {$x, $x}", literal(code, B16, 0), x);
    case F32: return x;
    case I8:
    case U8: return byte_to_single(code, x, from);
    default:
        return compute(code, B32, "cvt.$s.f32.$s $r, $x", from == F64 ? rounding : "rn", computing_type(from),
                       x);
    }
}

static Scalar *round_to_bfloat(Code *code, Scalar *x, bool toward_zero) {
    Scalar *odd = with_mask(code, OP_AND, shifted(code, x, -16), 1);
    Scalar *rounded = toward_zero ? x : plus_number(code, plus(code, x, odd), 0x7FFF);
    return either_of(code, is_nan(code, x), literal(code, B16, 0x7FFF),
                     low_half(code, shifted(code, rounded, -16)));
}

/* Adding a power of two whose last place is the fp8's rounds as the fp8 would. Scaled down, the result has
 * the fp8's exponent and mantissa in its own, subnormals included. */
static Scalar *round_to_fp8(Code *code, Scalar *x, Dtype to, const char *rounding) {
    int dropped = F32_MANTISSA - dtype_info[to].mantissa_bits;
    int bias = dtype_info[to].bias;
    Scalar *size = with_mask(code, OP_AND, x, INT32_MAX);
    size = compute(code, B32, "min.f32 $r, $f, $f", size, single(code, decode_float(to, largest_finite(to))));
    Scalar *normal = compute(code, B32, "max.f32 $r, $f, $f", size, power_of_two(code, 1 - bias));
    Scalar *magic =
        plus_number(code, with_mask(code, OP_AND, normal, F32_EXPONENT_MASK), dropped << F32_MANTISSA);
    size = compute(code, B32, "add.$s.f32 $r, $f, $f", rounding, size, magic);
    size = compute(code, B32, "sub.rn.f32 $r, $f, $f", size, magic);
    size = compute(code, B32, "mul.rn.f32 $r, $f, $f", size, power_of_two(code, bias - F32_BIAS));
    Scalar *sign = with_mask(code, OP_AND, shifted(code, x, -24), 0x80);
    return either_of(code, is_nan(code, x), literal(code, B32, 0x7F),
                     bitwise(code, OP_OR, sign, shifted(code, size, -dropped)));
}

static Scalar *from_single(Code *code, Scalar *x, Dtype to, bool toward_zero) {
    const char *rounding = toward_zero ? "rz" : "rn";
    if (to == F32 || to == F64)
        return to == F32 ? x : compute(code, B64, "cvt.f64.f32 $r, $x", x);
    if (is_fp8(to) && (toward_zero || !has_conversion(code, to)))
        return round_to_fp8(code, x, to, rounding);
    if (is_fp8(to)) {
        Scalar *byte = narrow_to_fp8(code, to, x, single(code, 0));
        byte->narrowed = x;
        return byte;
    }
    if (to == BF16 && !use_feature(code, FEATURE_NARROWING_PAIRS))
        return round_to_bfloat(code, x, toward_zero);
    Scalar *half = compute(code, B16, "cvt.$s.$s.f32 $r, $x", rounding, to == F16 ? "f16" : "bf16", x);
    half->narrowed = toward_zero ? NULL : x;
    return half;
}

static Scalar *float_to_integer(Code *code, Scalar *x, Dtype to) {
    int bits = class_bits(x->class);
    if (to == I1)
        return compute(code, PRED, "setp.neu.f$d $r, $f, $f", bits, x, literal(code, x->class, 0));
    Class class = class_of(scalar_type(to));
    Scalar *integer = compute(code, class, "cvt.rzi.$s.f$d $r, $x",
                              dtype_bytes(to) < 4 ? "s32" : computing_type(to), bits, x);
    /* Only the 32-bit conversion gives zero for NaN. */
    if (class == B64 || x->class == B64)
        integer = either_of(code, is_nan(code, x), literal(code, class, 0), integer);
    return normalized(code, integer, to);
}

static Scalar *resize_integer(Code *code, Scalar *x, Dtype from, Dtype to) {
    if (to == I1)
        return is_nonzero(code, x);
    Class class = class_of(scalar_type(to));
    if (x->is_constant)
        x = literal(code, class,
                    is_signed(from) ? (uint64_t)sign_extend(x->bits, class_bits(x->class)) : x->bits);
    else if (x->class != class)
        x = compute(code, class, "cvt.$s.$s $r, $x", class == B64 ? "s64" : "u32", computing_type(from), x);
    return normalized(code, x, to);
}

Scalar *cast_scalar(Code *code, Scalar *scalar, Dtype from, Dtype to, unsigned flags) {
    if (from == to)
        return scalar;
    if (from == I1) {
        Type type = scalar_type(to);
        return either_of(code, scalar, typed_literal(code, type, is_float(to) ? encode_float(to, 1) : 1),
                         typed_literal(code, type, 0));
    }
    if (!is_float(from) && !is_float(to))
        return resize_integer(code, scalar, from, to);
    if (!is_float(from) && to == F64)
        return compute(code, B64, "cvt.rn.f64.$s $r, $x", computing_type(from), scalar);
    if (!is_float(to))
        return float_to_integer(code, from == F64 ? scalar : to_single(code, scalar, from, "rn"), to);
    if (is_fp8(from) && to == F16)
        return fp8_to_half(code, scalar, from);
    if (scalar->is_constant && to == F32 && is_float(from) && from != F64)
        return single(code, decode_float(from, scalar->bits));
    bool toward_zero = flags & FLAG_TOWARD_ZERO;
    Scalar *cast =
        from_single(code, to_single(code, scalar, from, toward_zero ? "rz" : "rn"), to, toward_zero);
    if (from == I8 && scalar->word && (to == F16 || to == BF16))
        cast->byte = scalar;
    return cast;
}

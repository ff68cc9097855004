#include "ir/type.h"

#include "base/bits.h"
#include "base/float_mode.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

#define AS_INFO(id, ...) [id] = {__VA_ARGS__},
const DtypeInfo dtype_info[DTYPE_COUNT] = {EFT_DTYPES(AS_INFO)};

static bool spells(const char *word, const char *name, size_t length) {
    return strlen(word) == length && !memcmp(word, name, length);
}

Dtype signed_dtype(int bytes) {
    static const Dtype by_size[] = {[1] = I8, [2] = I16, [4] = I32, [8] = I64};
    return by_size[bytes];
}

Dtype unsigned_dtype(int bytes) {
    static const Dtype by_size[] = {[1] = U8, [2] = U16, [4] = U32, [8] = U64};
    return by_size[bytes];
}

Dtype find_dtype(const char *name, size_t length) {
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (spells(dtype_info[dtype].name, name, length) || spells(dtype_info[dtype].long_name, name, length))
            return dtype;
    return DTYPE_COUNT;
}

static bool has_infinity(Dtype dtype) {
    return dtype != F8E4M3 && dtype != F8E4B15;
}

/* Magnitudes are ordered as their bits are. Without an infinity, only one NaN lies above this. */
uint64_t largest_finite(Dtype dtype) {
    const DtypeInfo *info = &dtype_info[dtype];
    return low_bits(info->bits - 1) - (has_infinity(dtype) ? (uint64_t)1 << info->mantissa_bits : 1);
}

static uint64_t round_to_nearest(Dtype dtype, double number) {
    const DtypeInfo *info = &dtype_info[dtype];
    uint64_t sign = signbit(number) ? (uint64_t)1 << (info->bits - 1) : 0;
    uint64_t limit = largest_finite(dtype);
    uint64_t overflow = is_fp8(dtype) ? limit : limit + 1;
    if (isnan(number))
        return sign | (is_fp8(dtype) ? 0x7F : overflow | (uint64_t)1 << (info->mantissa_bits - 1));
    if (isinf(number))
        return sign | overflow;
    int lowest = 1 - info->bias;
    int exponent = number == 0 ? lowest : larger(ilogb(number), lowest);
    uint64_t significand = (uint64_t)nearbyint(ldexp(fabs(number), info->mantissa_bits - exponent));
    uint64_t magnitude = ((uint64_t)(exponent - lowest) << info->mantissa_bits) + significand;
    return sign | (magnitude > limit ? overflow : magnitude);
}

/* A launch encodes its arguments on the caller's thread, in whatever mode that has. */
uint64_t encode_float(Dtype dtype, double number) {
    FloatMode callers_mode = enter_default_float_mode();
    volatile double given = number; /* These keep the arithmetic between the two calls. */
    volatile uint64_t bits = round_to_nearest(dtype, given);
    restore_float_mode(callers_mode);
    return bits;
}

double decode_float(Dtype dtype, uint64_t bits) {
    const DtypeInfo *info = &dtype_info[dtype];
    uint64_t magnitude = bits & low_bits(info->bits - 1);
    uint64_t limit = largest_finite(dtype);
    double sign = bits >> (info->bits - 1) & 1 ? -1 : 1;
    if (magnitude > limit)
        return magnitude == limit + 1 && has_infinity(dtype) ? sign * INFINITY : NAN;
    int steps = larger((int)(magnitude >> info->mantissa_bits) - 1, 0);
    uint64_t significand = magnitude - ((uint64_t)steps << info->mantissa_bits);
    return sign * ldexp((double)significand, steps + 1 - info->bias - info->mantissa_bits);
}

Type with_dtype(Type type, Dtype dtype) {
    return with_shape(scalar_type(dtype), type);
}

Type with_shape(Type type, Type shape) {
    shape.dtype = type.dtype;
    shape.is_pointer = type.is_pointer;
    return shape;
}

Type element_type(Type type) {
    return with_shape(type, (Type){0});
}

Type without_axis(Type type, int axis) {
    for (type.rank--; axis < type.rank; axis++)
        type.shape[axis] = type.shape[axis + 1];
    type.shape[type.rank] = 0;
    return type;
}

Type with_axis(Type type, int axis, int extent) {
    for (int i = type.rank++; i > axis; i--)
        type.shape[i] = type.shape[i - 1];
    type.shape[axis] = extent;
    return type;
}

int element_count(Type type) {
    int count = 1;
    for (int axis = 0; axis < type.rank; axis++)
        count *= type.shape[axis];
    return count;
}

bool same_shape(Type a, Type b) {
    return a.rank == b.rank && !memcmp(a.shape, b.shape, (size_t)a.rank * sizeof a.shape[0]);
}

bool same_type(Type a, Type b) {
    return a.dtype == b.dtype && a.is_pointer == b.is_pointer && same_shape(a, b);
}

const char *type_text(Compiler *compiler, Type type) {
    Text text = {.compiler = compiler};
    append(&text, type.is_pointer ? "*" : "");
    append(&text, dtype_info[type.dtype].name);
    for (int axis = 0; axis < type.rank; axis++) {
        append(&text, axis ? "," : "[");
        append_integer(&text, type.shape[axis]);
    }
    append(&text, type.rank ? "]" : "");
    return text.bytes;
}

uint32_t axis_bits(Type type, int axis) {
    uint32_t stride = 1;
    for (int inner = axis + 1; inner < type.rank; inner++)
        stride *= (uint32_t)type.shape[inner];
    return ((uint32_t)type.shape[axis] - 1) * stride;
}

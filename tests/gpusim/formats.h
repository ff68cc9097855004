/* PTX's scalar types, and exact conversions between their bit patterns and doubles. */
#ifndef GPUSIM_FORMATS_H
#define GPUSIM_FORMATS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// clang-format off
typedef enum {
    PRED, B8, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64,
    F16, BF16, TF32, F32, F64, E4M3, E5M2, F16X2, BF16X2, E4M3X2, E5M2X2, TYPE_COUNT
} Type;
// clang-format on

typedef uint32_t TypeSet;
#define SET(type) (1U << (type))
#define BIT_TYPES (SET(B16) | SET(B32) | SET(B64))
#define UNSIGNED_TYPES (SET(U16) | SET(U32) | SET(U64))
#define SIGNED_TYPES (SET(S16) | SET(S32) | SET(S64))
#define INTEGER_TYPES (UNSIGNED_TYPES | SIGNED_TYPES)
#define BYTE_TYPES (SET(B8) | SET(U8) | SET(S8))
#define F16_TYPES (SET(F16) | SET(F16X2))
#define BF16_TYPES (SET(BF16) | SET(BF16X2))
#define HALF_TYPES (F16_TYPES | BF16_TYPES)
#define FULL_TYPES (SET(F32) | SET(F64))
#define FLOAT_TYPES (HALF_TYPES | FULL_TYPES)
#define FP8_PAIR_TYPES (SET(E4M3X2) | SET(E5M2X2))
#define WORD_TYPES (BIT_TYPES | INTEGER_TYPES | FULL_TYPES)

typedef struct {
    const char *name;
    int bits;
    Type element; /* Differs from the type itself in packed pairs. */
    int exponent_bits, fraction_bits;
} TypeInfo;
extern const TypeInfo type_info[TYPE_COUNT];

typedef enum { NEAREST_EVEN, TOWARD_ZERO, DOWNWARD, UPWARD, NEAREST_AWAY } Rounding;

/* What an instruction's modifiers ask of its floating-point inputs and result. */
typedef struct {
    uint8_t rounding;
    bool flush, saturate, keep_finite, relu;
} FloatMode;

static inline bool is_in(Type type, TypeSet set) {
    return (SET(type) & set) != 0;
}
static inline bool is_float(Type type) {
    return type >= F16;
}
static inline bool is_pair(Type type) {
    return type >= F16X2;
}
static inline uint64_t low_bits(int count) {
    return count >= 64 ? UINT64_MAX : (1ULL << count) - 1;
}

/* Zero for unsigned types, so that extend() and ordering by `value ^ sign` serve both kinds. */
static inline uint64_t sign_bit(Type type) {
    return type >= S8 && type <= S64 ? 1ULL << (type_info[type].bits - 1) : 0;
}
static inline uint64_t extend(uint64_t value, uint64_t sign) {
    return (value ^ sign) - sign;
}

static inline float as_f32(uint64_t bits) {
    union {
        uint32_t bits;
        float value;
    } pun = {.bits = (uint32_t)bits};
    return pun.value;
}
static inline double as_f64(uint64_t bits) {
    union {
        uint64_t bits;
        double value;
    } pun = {.bits = bits};
    return pun.value;
}
/* Every NaN becomes the GPU's canonical one. */
static inline uint32_t f32_bits(float value) {
    union {
        float value;
        uint32_t bits;
    } pun = {.value = value};
    return value != value ? 0x7FFFFFFF : pun.bits;
}
static inline uint64_t f64_bits(double value) {
    union {
        double value;
        uint64_t bits;
    } pun = {.value = value};
    return pun.bits;
}

/* These take unpacked types; decode_float ignores bits above the type's width. */
double decode_float(uint64_t bits, Type type, bool flush);
uint64_t encode_float(double value, Type type, FloatMode mode);
uint64_t encode_integer(bool negative, uint64_t magnitude, Type type, FloatMode mode);

#endif

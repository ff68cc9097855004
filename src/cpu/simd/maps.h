/* The element-wise routines, as part of the template in simd/template.h.
 *
 * There is arithmetic on 32 and 64 bits only, and narrow types convert only to and from 32 bits: the planner
 * composes the rest. That keeps the routines few enough to compile for every instruction set. */

typedef uint8_t ElementI1, ElementU8, ElementF8E4M3, ElementF8E4B15, ElementF8E5M2;
typedef uint16_t ElementU16, ElementF16, ElementBF16;
typedef uint32_t ElementU32;
typedef uint64_t ElementU64;
typedef int8_t ElementI8;
typedef int16_t ElementI16;
typedef int32_t ElementI32;
typedef int64_t ElementI64;
typedef float ElementF32;
typedef double ElementF64;

/* clang-format off */
/*    op        flags               from  to   element i of the result */
#define BIT_MAPS(X, U)                                                                     \
    X(AND,      0,                  U,    U,   a[i] & b[i])                                \
    X(OR,       0,                  U,    U,   a[i] | b[i])                                \
    X(XOR,      0,                  U,    U,   a[i] ^ b[i])

#define INTEGER_MAPS(X, S, U, width, divide)                                               \
    BIT_MAPS(X, U)                                                                         \
    X(ADD,      0,                  U,    U,   a[i] + b[i])                                \
    X(SUB,      0,                  U,    U,   a[i] - b[i])                                \
    X(MUL,      0,                  U,    U,   a[i] * b[i])                                \
    X(DIV,      0,                  U,    U,   b[i] ? a[i] / b[i] : a[i])                  \
    X(DIV,      0,                  S,    U,   divide(a[i], b[i]))                         \
    X(REM,      0,                  U,    U,   b[i] ? a[i] % b[i] : a[i])                  \
    X(REM,      0,                  S,    U,   a[i] - divide(a[i], b[i]) * b[i])           \
    X(MIN,      0,                  U,    U,   a[i] < b[i] ? a[i] : b[i])                  \
    X(MIN,      0,                  S,    U,   a[i] < b[i] ? a[i] : b[i])                  \
    X(MAX,      0,                  U,    U,   a[i] > b[i] ? a[i] : b[i])                  \
    X(MAX,      0,                  S,    U,   a[i] > b[i] ? a[i] : b[i])                  \
    X(ABS,      0,                  U,    U,   a[i])                                       \
    X(ABS,      0,                  S,    U,   a[i] < 0 ? 0 - (Element##U)a[i] : (Element##U)a[i]) \
    X(SHL,      0,                  U,    U,   (b[i] < (width)) * (a[i] << b[i] % (width))) \
    X(SHR,      0,                  U,    U,   (b[i] < (width)) * (a[i] >> b[i] % (width))) \
    X(SHR,      0,                  S,    U,   a[i] >> ((Element##U)b[i] < (width) ? b[i] : (width) - 1)) \
    X(CLZ,      0,                  U,    U,   a[i] ? __builtin_clzll(a[i]) - 64 + (width) : (width)) \
    X(POPCOUNT, 0,                  U,    U,   __builtin_popcountll(a[i]))                 \
    X(EQ,       0,                  U,    I1,  a[i] == b[i])                               \
    X(NE,       0,                  U,    I1,  a[i] != b[i])                               \
    X(LT,       0,                  U,    I1,  a[i] < b[i])                                \
    X(LT,       0,                  S,    I1,  a[i] < b[i])                                \
    X(LE,       0,                  U,    I1,  a[i] <= b[i])                               \
    X(LE,       0,                  S,    I1,  a[i] <= b[i])

#define FLOAT_MAPS(X, F, Float, f)                                                         \
    X(ADD,      0,                  F,    F,   a[i] + b[i])                                \
    X(SUB,      0,                  F,    F,   a[i] - b[i])                                \
    X(MUL,      0,                  F,    F,   a[i] * b[i])                                \
    X(DIV,      0,                  F,    F,   a[i] / b[i])                                \
    X(REM,      0,                  F,    F,   fmod##f(a[i], b[i]))                        \
    X(MIN,      0,                  F,    F,   min_##Float(a[i], b[i], false))             \
    X(MIN,      FLAG_PROPAGATE_NAN, F,    F,   min_##Float(a[i], b[i], true))              \
    X(MAX,      0,                  F,    F,   max_##Float(a[i], b[i], false))             \
    X(MAX,      FLAG_PROPAGATE_NAN, F,    F,   max_##Float(a[i], b[i], true))              \
    X(ABS,      0,                  F,    F,   fabs##f(a[i]))                              \
    X(FMA,      0,                  F,    F,   fma##f(a[i], b[i], c[i]))                   \
    X(SQRT,     0,                  F,    F,   sqrt##f(a[i]))                              \
    X(RSQRT,    0,                  F,    F,   1 / sqrt##f(a[i]))                          \
    X(FAST_RCP, 0,                  F,    F,   1 / a[i])                                   \
    X(FAST_RSQRT, 0,                F,    F,   1 / sqrt##f(a[i]))                          \
    X(FLOOR,    0,                  F,    F,   floor##f(a[i]))                             \
    X(CEIL,     0,                  F,    F,   ceil##f(a[i]))                              \
    X(TRUNC,    0,                  F,    F,   trunc##f(a[i]))                             \
    X(RINT,     0,                  F,    F,   rint##f(a[i]))                              \
    X(EQ,       0,                  F,    I1,  a[i] == b[i])                               \
    X(NE,       0,                  F,    I1,  a[i] != b[i])                               \
    X(LT,       0,                  F,    I1,  a[i] < b[i])                                \
    X(LE,       0,                  F,    I1,  a[i] <= b[i])                               \
    X(CAST,     0,                  I32,  F,   a[i])                                       \
    X(CAST,     0,                  U32,  F,   a[i])                                       \
    X(CAST,     0,                  I64,  F,   a[i])                                       \
    X(CAST,     0,                  U64,  F,   a[i])                                       \
    X(CAST,     0,                  F,    I32, SATURATE(int32_t, a[i], INT32_MIN, INT32_MAX, 0x1p31f)) \
    X(CAST,     0,                  F,    U32, SATURATE(uint32_t, a[i], 0, UINT32_MAX, 0x1p32f)) \
    X(CAST,     0,                  F,    I64, SATURATE(int64_t, a[i], INT64_MIN, INT64_MAX, 0x1p63f)) \
    X(CAST,     0,                  F,    U64, SATURATE(uint64_t, a[i], 0, UINT64_MAX, 0x1p64f))

#define NARROW_FLOAT_MAPS(X, F)                                                            \
    X(CAST,     0,                  F,    F32, widen_float(F, a[i]))                       \
    X(CAST,     0,                  F32,  F,   narrow_float(F, a[i], false))               \
    X(CAST,     FLAG_TOWARD_ZERO,   F32,  F,   narrow_float(F, a[i], true))

/* The condition comes last, and is bytes whatever it chooses between. */
#define SELECT_MAP(X, U) X(SELECT, 0, U, U, choose_##U(((const uint8_t *)c)[i], a[i], b[i]))

/* The commonest ops also come with one operand that is the `same` all along the row. */
#define UNIFORM_MAPS(X)                                                                    \
    X(ADD,      FLAG_UNIFORM_B,     F32,  F32, a[i] + same)                                \
    X(SUB,      FLAG_UNIFORM_A,     F32,  F32, same - b[i])                                \
    X(SUB,      FLAG_UNIFORM_B,     F32,  F32, a[i] - same)                                \
    X(MUL,      FLAG_UNIFORM_B,     F32,  F32, a[i] * same)                                \
    X(DIV,      FLAG_UNIFORM_A,     F32,  F32, same / b[i])                                \
    X(DIV,      FLAG_UNIFORM_B,     F32,  F32, a[i] / same)                                \
    X(FMA,      FLAG_UNIFORM_C,     F32,  F32, fmaf(a[i], b[i], same))                     \
    X(SELECT,   FLAG_UNIFORM_B,     U32,  U32, choose_U32(((const uint8_t *)c)[i], a[i], same)) \
    X(ADD,      FLAG_UNIFORM_B,     U32,  U32, a[i] + same)                                \
    X(MUL,      FLAG_UNIFORM_B,     U32,  U32, a[i] * same)                                \
    X(ADD,      FLAG_UNIFORM_B,     U64,  U64, a[i] + same)                                \
    X(AND,      FLAG_UNIFORM_B,     U8,   U8,  a[i] & same)                                \
    X(LT,       FLAG_UNIFORM_A,     I32,  I1,  same < b[i])                                \
    X(LT,       FLAG_UNIFORM_B,     I32,  I1,  a[i] < same)                                \
    X(LE,       FLAG_UNIFORM_A,     I32,  I1,  same <= b[i])                               \
    X(LE,       FLAG_UNIFORM_B,     I32,  I1,  a[i] <= same)

#define MAPS(X)                                                                            \
    FLOAT_MAPS(X, F32, float, f)                                                           \
    INTEGER_MAPS(X, I32, U32, 32, divide_i32)                                              \
    INTEGER_MAPS(X, I64, U64, 64, divide_i64)                                              \
    FLOAT_MAPS(X, F64, double, )                                                           \
    UNIFORM_MAPS(X)                                                                        \
    BIT_MAPS(X, U8)                                                                        \
    SELECT_MAP(X, U8) SELECT_MAP(X, U16) SELECT_MAP(X, U32) SELECT_MAP(X, U64)             \
    NARROW_FLOAT_MAPS(X, F16) NARROW_FLOAT_MAPS(X, BF16)                                   \
    NARROW_FLOAT_MAPS(X, F8E4M3) NARROW_FLOAT_MAPS(X, F8E4B15)                             \
    NARROW_FLOAT_MAPS(X, F8E5M2)                                                           \
    X(MUL_HIGH, 0,                  U32,  U32, (uint64_t)a[i] * b[i] >> 32)                \
    X(MUL_HIGH, 0,                  I32,  U32, (uint64_t)((int64_t)a[i] * b[i]) >> 32)     \
    X(MUL_HIGH, 0,                  U64,  U64, multiply_high_u64(a[i], b[i]))              \
    X(MUL_HIGH, 0,                  I64,  U64, multiply_high_i64(a[i], b[i]))              \
    X(FMA,      FLAG_TO_ODD,        F32,  F32, fma_to_odd(a[i], b[i], c[i]))               \
    X(EXP2,     0,                  F32,  F32, exp2_float(a[i]))                           \
    X(FAST_LOG2, 0,                 F32,  F32, log2_float(a[i]))                           \
    X(FAST_SIN, 0,                  F32,  F32, sinf(a[i]))                                 \
    X(FAST_COS, 0,                  F32,  F32, cosf(a[i]))                                 \
    X(CAST,     0,                  F32,  F64, a[i])                                       \
    X(CAST,     0,                  F64,  F32, a[i])                                       \
    X(CAST,     FLAG_TOWARD_ZERO,   F64,  F32, float_toward_zero(a[i]))                    \
    X(CAST,     0,                  I8,   U32, a[i])                                       \
    X(CAST,     0,                  U8,   U32, a[i])                                       \
    X(CAST,     0,                  I16,  U32, a[i])                                       \
    X(CAST,     0,                  U16,  U32, a[i])                                       \
    X(CAST,     0,                  I32,  U64, a[i])                                       \
    X(CAST,     0,                  U32,  U64, a[i])                                       \
    X(CAST,     0,                  U64,  U32, a[i])                                       \
    X(CAST,     0,                  U32,  U16, a[i])                                       \
    X(CAST,     0,                  U32,  U8,  a[i])
/* clang-format on */

/* Passing both choices reads both, which is what lets the compiler use a blend. */
#define DEFINE_CHOOSE(U)                                                             \
    INLINE Element##U choose_##U(uint8_t condition, Element##U yes, Element##U no) { \
        return condition ? yes : no;                                                 \
    }
DEFINE_CHOOSE(U8)
DEFINE_CHOOSE(U16)
DEFINE_CHOOSE(U32)
DEFINE_CHOOSE(U64)

#define UNIFORM_OPERAND(flags) ((flags)&FLAG_UNIFORM_C ? *c : (flags)&FLAG_UNIFORM_B ? *b : *a)

/* The build time goes by the size of the code. So only the simplest loops on 32 bits are unrolled, and what
 * is seldom used or would hardly gain from wide vectors is left to the baseline. */
#define IS_BRIEF(op, flags, from, to)                                                \
    ((from) == (to) && ((from) == F32 || (from) == U32) && !((flags)&FLAG_TO_ODD) && \
     ((op) == OP_ADD || (op) == OP_SUB || (op) == OP_MUL || (op) == OP_FMA))
#define IS_FP8(dtype) ((dtype) == F8E4M3 || (dtype) == F8E4B15 || (dtype) == F8E5M2)
#define IS_WIDE(dtype) ((dtype) == I64 || (dtype) == U64)
#define IS_RARE(op, flags, from, to)                                                        \
    (IS_FP8(from) || IS_FP8(to) || (flags)&FLAG_TOWARD_ZERO ||                              \
     ((op) == OP_CAST && ((from) == F64 || (to) == F64) && (from) != F32 && (to) != F32) || \
     (IS_WIDE(from) && ((op) == OP_DIV || (op) == OP_REM || (op) == OP_MUL_HIGH)))

#define DEFINE_MAP(op, flags, from, to, element)                                             \
    TARGET static Fault map_##op##_##flags##_##from##_##to(const Step *step, Worker *worker, \
                                                           const Place *places) {            \
        const Axis rows = step->axes[1];                                                     \
        char *starts[4];                                                                     \
        UNROLLED for (int i = 0; i < 4; i++) {                                               \
            starts[i] = worker->workspace + read_place(places, i);                           \
        }                                                                                    \
        for (ptrdiff_t row = 0, count = step->axes[0].extent; row < rows.extent; row++) {    \
            Element##to *out = (void *)(starts[0] + row * rows.strides[0]);                  \
            const Element##from *a = (void *)(starts[1] + row * rows.strides[1]);            \
            const Element##from *b = (void *)(starts[2] + row * rows.strides[2]);            \
            const Element##from *c = (void *)(starts[3] + row * rows.strides[3]);            \
            Element##from same = UNIFORM_OPERAND(flags);                                     \
            (void)same;                                                                      \
            if (IS_BRIEF(OP_##op, flags, from, to)) {                                        \
                INDEPENDENT PARTLY_UNROLLED for (ptrdiff_t i = 0; i < count; i++) {          \
                    out[i] = (Element##to)(element);                                         \
                }                                                                            \
                continue;                                                                    \
            }                                                                                \
            INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) {                              \
                out[i] = (Element##to)(element);                                             \
            }                                                                                \
        }                                                                                    \
        return FAULT_NONE;                                                                   \
    }
MAPS(DEFINE_MAP)

#define DEFINE_SINGLE(op, flags, from, to, element)                                             \
    TARGET static Fault single_##op##_##flags##_##from##_##to(const Step *step, Worker *worker, \
                                                              const Place *places) {            \
        char *start = worker->workspace;                                                        \
        const Element##from *a = (void *)(start + places[1]), *b = (void *)(start + places[2]); \
        const Element##from *c = (void *)(start + places[3]), same = UNIFORM_OPERAND(flags);    \
        const int i = 0;                                                                        \
        (void)step, (void)same;                                                                 \
        *(Element##to *)(start + places[0]) = (Element##to)(element);                           \
        return FAULT_NONE;                                                                      \
    }
MAPS(DEFINE_SINGLE)

#ifdef HAS_F16C
#include "cpu/simd/half.h"
#endif

#define AS_MAP_ROUTINE(op, flags, from, to, element)                                                     \
    {OP_##op,                                                                                            \
     flags,                                                                                              \
     from,                                                                                               \
     to,                                                                                                 \
     VECTOR_BYTES > 16 && IS_RARE(OP_##op, flags, from, to) ? NULL : map_##op##_##flags##_##from##_##to, \
     single_##op##_##flags##_##from##_##to},

/* Of two that fit equally, the first is taken. */
static const MapRoutine maps[] = {
#ifdef HAS_F16C
    {.op = OP_CAST, .flags = 0, .from = F16, .to = F32, .routine = widen_halves},
    {.op = OP_CAST, .flags = 0, .from = F32, .to = F16, .routine = narrow_to_halves},
#endif
    MAPS(AS_MAP_ROUTINE)};

/* The types of the tile IR, which are also the language's. */
#ifndef EFT_IR_TYPE_H
#define EFT_IR_TYPE_H

#include "base/compiler.h"

typedef enum { KIND_BOOL, KIND_SIGNED, KIND_UNSIGNED, KIND_FLOAT } DtypeKind;

/* clang-format off */
/*    id       in signatures  in the language  kind  bits, mantissa bits, exponent bias */
#define EFT_DTYPES(X)                                                  \
    X(I1,      "i1",       "int1",        KIND_BOOL,      1,  0,    0) \
    X(I8,      "i8",       "int8",        KIND_SIGNED,    8,  0,    0) \
    X(I16,     "i16",      "int16",       KIND_SIGNED,   16,  0,    0) \
    X(I32,     "i32",      "int32",       KIND_SIGNED,   32,  0,    0) \
    X(I64,     "i64",      "int64",       KIND_SIGNED,   64,  0,    0) \
    X(U8,      "u8",       "uint8",       KIND_UNSIGNED,  8,  0,    0) \
    X(U16,     "u16",      "uint16",      KIND_UNSIGNED, 16,  0,    0) \
    X(U32,     "u32",      "uint32",      KIND_UNSIGNED, 32,  0,    0) \
    X(U64,     "u64",      "uint64",      KIND_UNSIGNED, 64,  0,    0) \
    X(F8E4M3,  "fp8e4nv",  "float8e4nv",  KIND_FLOAT,     8,  3,    7) \
    X(F8E4B15, "fp8e4b15", "float8e4b15", KIND_FLOAT,     8,  3,   15) \
    X(F8E5M2,  "fp8e5",    "float8e5",    KIND_FLOAT,     8,  2,   15) \
    X(F16,     "fp16",     "float16",     KIND_FLOAT,    16, 10,   15) \
    X(BF16,    "bf16",     "bfloat16",    KIND_FLOAT,    16,  7,  127) \
    X(F32,     "fp32",     "float32",     KIND_FLOAT,    32, 23,  127) \
    X(F64,     "fp64",     "float64",     KIND_FLOAT,    64, 52, 1023)
/* clang-format on */

#define AS_DTYPE(id, ...) id,
typedef enum { EFT_DTYPES(AS_DTYPE) DTYPE_COUNT } Dtype;

typedef struct {
    const char *name, *long_name;
    DtypeKind kind;
    int bits, mantissa_bits, bias;
} DtypeInfo;
extern const DtypeInfo dtype_info[DTYPE_COUNT];

static inline bool is_float(Dtype dtype) {
    return dtype_info[dtype].kind == KIND_FLOAT;
}
static inline bool is_signed(Dtype dtype) {
    return dtype_info[dtype].kind == KIND_SIGNED;
}
static inline bool is_fp8(Dtype dtype) {
    return dtype == F8E4M3 || dtype == F8E4B15 || dtype == F8E5M2;
}
/* In memory, where an i1 takes a byte. */
static inline int dtype_bytes(Dtype dtype) {
    return (dtype_info[dtype].bits + 7) / 8;
}
/* The integers of 1, 2, 4 or 8 bytes. */
Dtype signed_dtype(int bytes);
Dtype unsigned_dtype(int bytes);
/* The bits of an integer dtype's two ends. */
static inline uint64_t lowest_integer(Dtype dtype) {
    return is_signed(dtype) ? (uint64_t)1 << (dtype_info[dtype].bits - 1) : 0;
}
static inline uint64_t highest_integer(Dtype dtype) {
    return UINT64_MAX >> (64 - dtype_info[dtype].bits + is_signed(dtype));
}
/* By either name. DTYPE_COUNT if there is none. */
Dtype find_dtype(const char *name, size_t length);

/* The bits of the float of this dtype nearest to `number`, ties to even. The fp8 types saturate. */
uint64_t encode_float(Dtype dtype, double number);
double decode_float(Dtype dtype, uint64_t bits);
/* The bits of a float dtype's largest finite number. */
uint64_t largest_finite(Dtype dtype);

enum { MAX_RANK = 8, MAX_TILE_BITS = 20 };

/* A tile of numbers, or of pointers to them. Rank 0 is a scalar. Elements are ordered row-major. */
typedef struct {
    Dtype dtype;
    bool is_pointer;
    int rank;
    int shape[MAX_RANK];
} Type;

static inline Type scalar_type(Dtype dtype) {
    return (Type){.dtype = dtype};
}
static inline Type pointer_type(Dtype pointee) {
    return (Type){.dtype = pointee, .is_pointer = true};
}
/* As a tile in shared memory. */
static inline Type mbarrier_type(void) {
    return (Type){.dtype = U64, .rank = 1, .shape = {1}};
}
static inline int element_bytes(Type type) {
    return type.is_pointer ? 8 : dtype_bytes(type.dtype);
}
/* The shape of `type`, holding numbers of `dtype`. */
Type with_dtype(Type type, Dtype dtype);
/* The elements of `type` in the shape of `shape`. */
Type with_shape(Type type, Type shape);
Type element_type(Type type);
Type without_axis(Type type, int axis);
Type with_axis(Type type, int axis, int extent);
int element_count(Type type);
bool same_shape(Type a, Type b);
bool same_type(Type a, Type b);
/* Such as "fp32", "*fp16" or "i32[64,32]". */
const char *type_text(Compiler *compiler, Type type);

/* Where extents are powers of two, each axis owns a run of bits in an element's row-major index. */
uint32_t axis_bits(Type type, int axis);
static inline uint32_t index_bits(Type type) {
    return (uint32_t)element_count(type) - 1;
}

#endif

/* What a compiled kernel may assume of its arguments, as a string of bytes.
 *
 * A launch writes each argument's part of the key as it collects the argument's value, and looks the key up.
 * The key says everything that the front end is told, so after a miss the front end's request is read back
 * from it: two launches with one key cannot need different code.
 *
 * Writing never fails on the spot. Check `is_exhausted` at the end. */
#ifndef EFT_COMPILE_SPECIALIZATION_H
#define EFT_COMPILE_SPECIALIZATION_H

#include "base/bits.h"
#include "front/front.h"

typedef struct {
    uint8_t *bytes;
    size_t length, capacity;
    bool is_exhausted;
    uint8_t first_bytes[2048]; /* Spares all but the oddest launch an allocation. */
} Key;

void open_key(Key *key);
void close_key(Key *key);

/* Bytes that the caller will skip before reading the key back. */
void write_bytes(Key *key, const void *bytes, size_t size);

/* Constants. `kind` is DATUM_NONE, DATUM_BOOL, DATUM_INTEGER or DATUM_UNSIGNED. */
void write_integer(Key *key, DatumKind kind, int64_t integer);
void write_real(Key *key, double real);
void write_string(Key *key, const char *text, size_t length);
void write_type(Key *key, Type type);
/* Anything else of the host's, by identity. */
void write_object(Key *key, void *object);
/* The items follow; in a named tuple, each after the string that is its name. */
void write_tuple(Key *key, int count, bool is_named);
/* The pointer, extents and strides follow. */
void write_descriptor(Key *key, Type block, DescriptorFlags flags);

/* Which facts about a run-time argument a kernel is compiled for. */
enum {
    LEARN_ONE = 1,     /* The integer 1 becomes a constant. */
    LEARN_SIGN = 2,    /* An integer is not negative. */
    LEARN_SIXTEEN = 4, /* 16 divides the integer or address. */
    LEARN_DIVISOR = 8, /* So does 2, 4 or 8, if 16 does not. */
    LEARN_USUAL = LEARN_ONE | LEARN_SIGN | LEARN_SIXTEEN,
};

/* The type that Triton gives an integer argument: i32 if it fits, else i64, else u64. */
static inline Dtype dtype_of_integer(DatumKind kind, int64_t integer) {
    if (kind == DATUM_UNSIGNED)
        return U64;
    return integer == (int32_t)integer ? I32 : I64;
}

/* The bits of an integer as this dtype, zero-extended. False if it does not fit; 64 bits always do. */
static inline bool narrow_integer(Dtype dtype, int64_t integer, uint64_t *bits) {
    int width = dtype_info[dtype].bits;
    *bits = (uint64_t)integer & low_bits(width);
    return (is_signed(dtype) ? sign_extend(*bits, width) : (int64_t)*bits) == integer;
}

/* A run-time number or pointer with these bits. Returns false if it became a constant instead. */
bool write_argument(Key *key, Dtype dtype, bool is_pointer, uint64_t bits, unsigned facts);

/* Writes what the key `model` has at this place, if that is a run-time argument and is true of this one too.
 */
bool repeat_argument(Key *key, const uint8_t *model, size_t model_length, Type type, uint64_t bits);

typedef struct KeyReader {
    Compiler *compiler;
    const uint8_t *next;
    Datum (*describe)(struct KeyReader *reader, void *object); /* For what write_object was given. */
} KeyReader;

Datum read_datum(KeyReader *reader);

#endif

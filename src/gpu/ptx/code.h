/* One thread's straight-line code, as PTX text in the making.
 *
 * Callers spell out every element of every tile and never ask whether it is needed. Equal pure instructions
 * are merged as they are written, and those that nothing uses are dropped at the end. A pattern has holes:
 *
 *     $r  the result of `compute`            $o  (count, Scalar **) outputs, in braces if several
 *     $i  a Scalar, as an integer            $v  (count, Scalar **) inputs in registers, likewise
 *     $f  a Scalar, as a float               $O, $V  the same two, always in braces
 *     $x  a Scalar, in a register            $a  a Scalar, as an address
 *     $g  a predicate that guards the line   $s  a string      $d  an int
 *     $t  a comma and a Scalar, or nothing if that is NULL          $l  a label */
#ifndef EFT_GPU_PTX_CODE_H
#define EFT_GPU_PTX_CODE_H

#include "base/map.h"
#include "base/text.h"
#include "gpu/schedule.h"

typedef enum { PRED, B16, B32, B64, CLASS_COUNT } Class;

/* Registers that were computed in a loop or an arm cannot be reused once it is closed. */
typedef struct CodeRegion {
    struct CodeRegion *outer;
    bool is_closed;
} CodeRegion;

typedef struct Line Line;

/* From base + least to base + greatest. The base has a limit. */
typedef struct {
    const struct Scalar *base;
    int least, greatest;
} Interval;

/* A constant or a register. How a register was made may spare a later instruction. */
typedef struct Scalar {
    Class class;
    bool is_constant, is_variable, is_needed;
    int number;
    uint64_t bits;           /* Of a constant. */
    uint32_t limit;          /* If not 0, it is below this and not negative. */
    const struct Sum *sum;   /* It is this. */
    Interval interval;       /* It is within this, if that has a base. */
    struct Scalar *word;     /* It was unpacked from this... */
    int part;                /* ...at this place. */
    struct Scalar *narrowed; /* It is this fp32, rounded to nearest. */
    struct Scalar *byte;     /* It is this int8, as a 16-bit float. */
    CodeRegion *region;
    Line *definition; /* If `compute` made it. */
} Scalar;

/* base + steps * stride + constant. Either register may be NULL. */
typedef struct Sum {
    Scalar *base, *stride;
    uint64_t steps, constant;
    Scalar *before_constant; /* The sum of the other terms, once it has been computed with a constant. */
} Sum;

typedef struct {
    Compiler *compiler;
    const Target *target;
    int ptx_version; /* The lowest that has everything used so far. */
    int register_counts[CLASS_COUNT], label_count;
    Line *last;
    Map computed;
    CodeRegion *region;
} Code;

/* "pred", "b16" and so on. */
const char *class_name(Class class);
int class_bits(Class class);
/* Whether the target has the feature. If so, the caller is taken to use it. */
bool use_feature(Code *code, Feature feature);

Scalar *literal(Code *code, Class class, uint64_t bits);
Scalar *new_register(Code *code, Class class);
Scalar *in_register(Code *code, Scalar *scalar);
/* A pure instruction with one result. */
Scalar *compute(Code *code, Class class, const char *pattern, ...);
/* One that is never merged, but dropped if its outputs are unused. */
void produce(Code *code, const char *pattern, ...);
/* One that always stays. */
void perform(Code *code, const char *pattern, ...);
/* Lines of any length, which stay as they are. */
void quote(Code *code, const char *text);

/* A register that may be assigned again, but only as the last thing in a region. */
Scalar *new_variable(Code *code, Scalar *initial);
/* All at once, so that variables may swap. */
void assign_variables(Code *code, int count, Scalar **variables, Scalar **values);
int new_label(Code *code);
void place_label(Code *code, int label);
void open_region(Code *code);
void close_region(Code *code);

typedef struct {
    int lines;
    int most_alive; /* In registers, and in the order that the lines were written in. */
} CodeSize;
/* The register declarations and the lines that are needed. If those keep more than `ample_registers` alive,
 * they are put in an order that keeps fewer. */
CodeSize print_code(Code *code, int ample_registers, Text *text);

/* Integers and predicates, folded where they can be (integers.c). Both operands are of one class. */

static inline bool is_literal(const Scalar *scalar, uint64_t bits) {
    return scalar->is_constant && scalar->bits == bits;
}
Scalar *plus(Code *code, Scalar *a, Scalar *b);
Scalar *plus_number(Code *code, Scalar *a, int64_t number);
Scalar *times(Code *code, Scalar *a, Scalar *b);
/* The same, for a `stride` that the thread's other elements are multiplied by too. */
Scalar *times_stride(Code *code, Scalar *a, Scalar *stride);
/* The constant that is added last, and what it is added to. */
uint64_t constant_term(const Scalar *a);
Scalar *without_constant(Code *code, Scalar *a);
/* OP_AND, OP_OR or OP_XOR. */
Scalar *bitwise(Code *code, Op op, Scalar *a, Scalar *b);
Scalar *with_mask(Code *code, Op op, Scalar *a, uint64_t mask);
/* To the right, with zeros, if `count` is negative. */
Scalar *shifted(Code *code, Scalar *a, int count);
/* Has no base unless `a` is a position in a tile, or a choice among some. Those are not negative. */
Interval interval_of(const Scalar *a);
Scalar *either_of(Code *code, Scalar *condition, Scalar *a, Scalar *b);
Scalar *is_nonzero(Code *code, Scalar *a);
/* OP_EQ or OP_NE, of two registers. */
Scalar *compare_by_difference(Code *code, Op op, Scalar *a, Scalar *b);
/* Whether two integers differ by only a small constant and a small multiple of one stride. */
bool is_near(Scalar *a, Scalar *b);
typedef struct {
    Scalar *value;
    Scalar *anchor; /* The value itself, or one that is near it and that it has not wrapped past. */
    Dtype dtype;
} Index;
/* `address + index * size`. */
Scalar *indexed(Code *code, Scalar *address, Index index, int size);
/* The XOR of `columns[i]` over the set bits i of a 32-bit number. */
Scalar *through_matrix(Code *code, Scalar *number, const uint32_t *columns, int count);

/* The language's numbers. An i1 is a predicate; fp16 and bf16 take 16 bits; other narrow types are kept
 * extended to 32. (arithmetic.c, cast.c, comparisons.c, division.c, words.c) */

Class class_of(Type type);
/* As "s32" or "f64": the type that PTX computes this dtype in. */
const char *computing_type(Dtype dtype);
Scalar *typed_literal(Code *code, Type type, uint64_t bits);
/* Extends the low bits of a 32-bit register as the dtype asks. */
Scalar *normalized(Code *code, Scalar *word, Dtype dtype);
/* Any element-wise op but a cast or an offset, on operands of this dtype. */
Scalar *calculate(Code *code, Op op, unsigned flags, Dtype dtype, Scalar *const *operands);
Scalar *compare_integers(Code *code, Op op, Dtype dtype, Scalar *a, Scalar *b);
/* Whether the target has the op on 16-bit floats, and that op: on single ones, or on words that hold two. */
bool can_calculate_halves(Code *code, Op op, Dtype dtype);
Scalar *calculate_halves(Code *code, Op op, unsigned flags, Dtype dtype, Scalar *const *operands);
/* OP_DIV or OP_REM. */
Scalar *divide_integers(Code *code, Op op, Dtype dtype, Scalar *a, Scalar *b);
/* The same of signed integers, neither of which is negative. */
Scalar *divide_magnitudes(Code *code, Op op, Scalar *a, Scalar *b);
/* The same of i32, where only `a` is not negative, and the work on the divisor is done once. */
Scalar *divide_by_shared_integer(Code *code, Op op, Scalar *a, Scalar *b);
/* `div.full` of fp32 spelled out, so that the work on the divisor is done once. */
Scalar *divide_by_shared(Code *code, Scalar *a, Scalar *b);
/* The same, where neither `b` nor its reciprocal can be subnormal. */
Scalar *times_reciprocal(Code *code, Scalar *a, Scalar *b);
Scalar *cast_scalar(Code *code, Scalar *scalar, Dtype from, Dtype to, unsigned flags);
/* Two fp32 to the low bytes of a word, on a target that has the instruction. */
Scalar *narrow_to_fp8(Code *code, Dtype to, Scalar *low, Scalar *high);

/* Memory and shuffles move words: 64 bits for elements of that size, else 32 bits of packed elements. */
enum { MAX_VECTOR = 16 };
typedef struct {
    int count, bytes; /* Of words, and of the elements in all of them. */
    Scalar *items[MAX_VECTOR / 4];
} Words;

Words pack_words(Code *code, Type type, int count, Scalar *const *elements);
Words new_words(Code *code, Type type, int count);
Scalar *unpack_element(Code *code, Type type, const Words *words, int index);
/* As "v4.b32" or "u16". */
const char *words_type(const Words *words);

#endif

/* The arithmetic of indices and addresses. A thread's elements differ by constants and by multiples of a
 * stride, so sums remember their terms. A whole tile of addresses is then one register: each row costs a
 * multiply-add, and each column is a constant in the memory instruction. */
#include "gpu/ptx/code.h"

#include <stdlib.h>
#include <string.h>

static Sum terms_of(Scalar *a) {
    if (a->sum)
        return *a->sum;
    return a->is_constant ? (Sum){.constant = a->bits} : (Sum){.base = a};
}

static Scalar *summed(Code *code, Class class, Sum sum);

/* A 32-bit stride in a 64-bit sum is signed. A 64-bit one is dear to multiply, so each row builds on another.
 */
static Scalar *add_steps(Code *code, Class class, Sum sum) {
    Scalar *stride = sum.stride;
    Scalar *base = sum.base ? sum.base : literal(code, class, 0);
    if (stride->class == B32)
        return compute(code, class, "mad.$s.s32 $r, $x, $d, $i", class == B32 ? "lo" : "wide", stride,
                       (int)sum.steps, base);
    uint64_t last = count_bits(sum.steps) <= 8 ? sum.steps & (0 - sum.steps) : sum.steps;
    return compute(code, B64, "add.s64 $r, $x, $i",
                   compute(code, B64, "mul.lo.s64 $r, $x, $i", stride, literal(code, B64, last)),
                   summed(code, B64, (Sum){.base = sum.base, .stride = stride, .steps = sum.steps - last}));
}

static Scalar *summed(Code *code, Class class, Sum sum) {
    sum.constant &= low_bits(class_bits(class));
    sum.stride = sum.steps & low_bits(class_bits(class)) ? sum.stride : NULL;
    if (!sum.stride && (!sum.base || !sum.constant))
        return sum.base ? sum.base : literal(code, class, sum.constant);
    Scalar *value;
    if (sum.constant) {
        sum.before_constant =
            summed(code, class, (Sum){.base = sum.base, .stride = sum.stride, .steps = sum.steps});
        value = compute(code, class, "add.s$d $r, $x, $i", class_bits(class), sum.before_constant,
                        literal(code, class, sum.constant));
    } else {
        value = add_steps(code, class, sum);
    }
    if (!value->sum)
        value->sum = memcpy(NEW(code->compiler, Sum), &sum, sizeof sum);
    return value;
}

uint64_t constant_term(const Scalar *a) {
    if (a->sum)
        return a->sum->constant;
    return a->is_constant ? a->bits : 0;
}

Scalar *without_constant(Code *code, Scalar *a) {
    return plus_number(code, a, (int64_t)(0 - constant_term(a)));
}

/* Has no stride, but is otherwise taken apart. */
static Sum flat_terms(Code *code, Scalar *a) {
    return a->sum && a->sum->stride ? (Sum){.base = without_constant(code, a), .constant = constant_term(a)}
                                    : terms_of(a);
}

Scalar *plus(Code *code, Scalar *a, Scalar *b) {
    Sum x = terms_of(a);
    Sum y = terms_of(b);
    x = x.stride && y.stride ? flat_terms(code, a) : x;
    Sum sum = x.stride ? x : y;
    sum.constant = x.constant + y.constant;
    if (x.base && y.base)
        sum.base = compute(code, a->class, "add.s$d $r, $x, $x", class_bits(a->class), x.base, y.base);
    else
        sum.base = x.base ? x.base : y.base;
    return summed(code, a->class, sum);
}

Scalar *plus_number(Code *code, Scalar *a, int64_t number) {
    Sum sum = terms_of(a);
    sum.constant += (uint64_t)number;
    return summed(code, a->class, sum);
}

static Scalar *product(Code *code, Scalar *a, Scalar *b) {
    if (!a || is_literal(b, 0))
        return NULL;
    /* Given a 64-bit product and a sum, the assembler makes one slow multiply-add, even inside a loop. */
    if (b->is_constant && is_power_of_two(b->bits) && (a->class == B64 || b->bits == 1))
        return shifted(code, a, trailing_zeros(b->bits));
    return compute(code, a->class, "mul.lo.s$d $r, $x, $i", class_bits(a->class), a, b);
}

Scalar *times(Code *code, Scalar *a, Scalar *b) {
    if (!b->is_constant)
        return a->is_constant ? times(code, b, a) : product(code, a, b);
    Sum sum =
        a->sum && a->sum->stride && a->sum->stride->class != a->class ? flat_terms(code, a) : terms_of(a);
    return summed(code, a->class,
                  (Sum){.base = product(code, sum.base, b),
                        .stride = sum.stride,
                        .steps = sum.steps * b->bits,
                        .constant = sum.constant * b->bits});
}

Scalar *times_stride(Code *code, Scalar *a, Scalar *stride) {
    if (stride->is_constant)
        return times(code, a, stride);
    Sum sum = flat_terms(code, a);
    return summed(code, a->class,
                  (Sum){.base = product(code, sum.base, stride), .stride = stride, .steps = sum.constant});
}

static uint64_t combine_bits(Op op, uint64_t a, uint64_t b) {
    switch (op) {
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    default: return a ^ b;
    }
}

Scalar *bitwise(Code *code, Op op, Scalar *a, Scalar *b) {
    if (a->is_constant && b->is_constant)
        return literal(code, a->class, combine_bits(op, a->bits, b->bits));
    if (a->is_constant)
        return bitwise(code, op, b, a);
    if (is_literal(b, 0))
        return op == OP_AND ? b : a;
    bool is_all_ones = is_literal(b, low_bits(class_bits(b->class)));
    if (is_all_ones && op == OP_XOR)
        return compute(code, a->class, "not.$s $r, $x", class_name(a->class), a);
    if (is_all_ones)
        return op == OP_AND ? a : b;
    return compute(code, a->class, "$s.$s $r, $x, $i", op_info[op].text, class_name(a->class), a, b);
}

Scalar *with_mask(Code *code, Op op, Scalar *a, uint64_t mask) {
    return bitwise(code, op, a, literal(code, a->class, mask));
}

Scalar *shifted(Code *code, Scalar *a, int count) {
    if (a->is_constant)
        return literal(code, a->class, count < 0 ? a->bits >> -count : a->bits << count);
    if (!count)
        return a;
    return compute(code, a->class, count < 0 ? "shr.u$d $r, $x, $d" : "shl.b$d $r, $x, $d",
                   class_bits(a->class), a, count < 0 ? -count : count);
}

Interval interval_of(const Scalar *a) {
    enum { LARGEST_OFFSET = 1 << 30 }; /* With less, no sum wraps. */
    if (a->interval.base)
        return a->interval;
    const Scalar *base = a->sum && !a->sum->stride ? a->sum->base : a;
    if (a->is_constant || !base->limit || constant_term(a) >= LARGEST_OFFSET)
        return (Interval){0};
    return (Interval){.base = base, .least = (int)constant_term(a), .greatest = (int)constant_term(a)};
}

static Interval interval_of_either(const Scalar *a, const Scalar *b) {
    Interval x = interval_of(a);
    Interval y = interval_of(b);
    if (x.base != y.base)
        return (Interval){0};
    return (Interval){x.base, smaller(x.least, y.least), larger(x.greatest, y.greatest)};
}

Scalar *either_of(Code *code, Scalar *condition, Scalar *a, Scalar *b) {
    if (condition->is_constant || a == b)
        return condition->bits ? a : b;
    if (a->class != PRED) {
        const char *type = class_name(a->class);
        Scalar *chosen = compute(code, a->class, "selp.$s $r, $i, $i, $x", type, a, b, condition);
        chosen->interval = interval_of_either(a, b);
        return chosen;
    }
    Scalar *otherwise = bitwise(code, OP_AND, with_mask(code, OP_XOR, condition, 1), b);
    return bitwise(code, OP_OR, bitwise(code, OP_AND, condition, a), otherwise);
}

Scalar *is_nonzero(Code *code, Scalar *a) {
    return a->is_constant ? literal(code, PRED, a->bits != 0)
                          : compute(code, PRED, "setp.ne.$s $r, $x, 0", class_name(a->class), a);
}

/* x + c equals y + d just when x - y equals d - c, even if they wrap. So one difference serves a whole tile
 * of positions, and the assembler can test it again instead of keeping a predicate for each. */
Scalar *compare_by_difference(Code *code, Op op, Scalar *a, Scalar *b) {
    int bits = class_bits(a->class);
    Scalar *difference = compute(code, a->class, "sub.s$d $r, $x, $x", bits, without_constant(code, a),
                                 without_constant(code, b));
    Scalar *gap = literal(code, a->class, (constant_term(b) - constant_term(a)) & low_bits(bits));
    return compute(code, PRED, "setp.$s.b$d $r, $x, $i", op_info[op].text, bits, difference, gap);
}

/* `to - from`, for 32-bit sums that have one base, and one stride or none. */
static Sum distance_between(Sum from, Sum to) {
    uint64_t from_steps = from.stride ? from.steps : 0;
    uint64_t to_steps = to.stride ? to.steps : 0;
    return (Sum){.stride = to.stride ? to.stride : from.stride,
                 .steps = (uint64_t)sign_extend(to_steps - from_steps, 32),
                 .constant = (uint64_t)sign_extend(to.constant - from.constant, 32)};
}

bool is_near(Scalar *a, Scalar *b) {
    Sum from = terms_of(a);
    Sum to = terms_of(b);
    if (from.base != to.base || (from.stride && to.stride && from.stride != to.stride))
        return false;
    Sum distance = distance_between(from, to);
    return llabs((int64_t)distance.constant) < 1 << 24 && llabs((int64_t)distance.steps) < 1 << 16;
}

Scalar *indexed(Code *code, Scalar *address, Index index, int size) {
    bool is_unsigned = index.dtype == U32;
    if (index.value->class == B64)
        return plus(code, address, times(code, index.value, literal(code, B64, (uint64_t)size)));
    Sum distance = distance_between(terms_of(index.anchor), terms_of(index.value));
    Sum sum = distance.steps ? flat_terms(code, address) : terms_of(address);
    if (index.anchor->is_constant) {
        int64_t first = is_unsigned ? (int64_t)index.anchor->bits : sign_extend(index.anchor->bits, 32);
        distance.constant += (uint64_t)first;
    } else {
        sum.base = compute(code, B64, "mad.wide.$s $r, $x, $d, $i", is_unsigned ? "u32" : "s32", index.anchor,
                           size, sum.base ? sum.base : literal(code, B64, 0));
    }
    if (distance.steps) {
        sum.stride = distance.stride;
        sum.steps = distance.steps * (uint64_t)size;
    }
    sum.constant += distance.constant * (uint64_t)size;
    return summed(code, B64, sum);
}

/* Each diagonal of the matrix is one mask and one shift, and layouts have few diagonals. */
Scalar *through_matrix(Code *code, Scalar *number, const uint32_t *columns, int count) {
    uint32_t diagonals[64] = {0};
    for (int i = 0; i < count; i++)
        FOR_EACH_BIT (bit, columns[i])
            diagonals[32 + trailing_zeros(bit) - i] |= 1u << i;
    Scalar *sum = literal(code, B32, 0);
    for (int i = 0; i < COUNT_OF(diagonals); i++)
        if (diagonals[i])
            sum = bitwise(code, OP_XOR, sum,
                          shifted(code, with_mask(code, OP_AND, number, diagonals[i]), i - 32));
    return sum;
}

/* The arithmetic of indices and addresses. A thread's elements differ by constants, so sums are kept in the
 * form `register + constant`: a whole tile of addresses then shares a few registers, and the constants end up
 * in the memory instructions. */
#include "gpu/ptx/code.h"

const char *class_name(Class class) {
    return (const char *[]){"pred", "b16", "b32", "b64"}[class];
}

int class_bits(Class class) {
    return (int[]){1, 16, 32, 64}[class];
}

static Scalar *variable_part(Scalar *a) {
    return a->is_constant ? NULL : a->base ? a->base : a;
}

static uint64_t constant_part(const Scalar *a) {
    return a->is_constant || a->base ? a->bits : 0;
}

static Scalar *displaced(Code *code, Class class, Scalar *base, uint64_t bits) {
    Scalar *constant = literal(code, class, bits);
    if (!base || !constant->bits)
        return base ? base : constant;
    Scalar *sum = compute(code, class, "add.s$d $r, $x, $i", class_bits(class), base, constant);
    sum->base = base, sum->bits = constant->bits;
    return sum;
}

Scalar *plus(Code *code, Scalar *a, Scalar *b) {
    Scalar *x = variable_part(a), *y = variable_part(b);
    Scalar *base = x && y ? compute(code, a->class, "add.s$d $r, $x, $x", class_bits(a->class), x, y)
                   : x    ? x
                          : y;
    return displaced(code, a->class, base, constant_part(a) + constant_part(b));
}

Scalar *plus_number(Code *code, Scalar *a, int64_t number) {
    return displaced(code, a->class, variable_part(a), constant_part(a) + (uint64_t)number);
}

Scalar *times(Code *code, Scalar *a, Scalar *b) {
    if (a->is_constant && !b->is_constant)
        return times(code, b, a);
    if (!b->is_constant)
        return compute(code, a->class, "mul.lo.s$d $r, $x, $x", class_bits(a->class), a, b);
    Scalar *base = b->bits ? variable_part(a) : NULL;
    if (base && b->bits != 1)
        base = compute(code, a->class, "mul.lo.s$d $r, $x, $i", class_bits(a->class), base, b);
    return displaced(code, a->class, base, constant_part(a) * b->bits);
}

Scalar *bitwise(Code *code, Op op, Scalar *a, Scalar *b) {
    if (a->is_constant && b->is_constant)
        return literal(code, a->class,
                       op == OP_AND  ? a->bits & b->bits
                       : op == OP_OR ? a->bits | b->bits
                                     : a->bits ^ b->bits);
    if (a->is_constant)
        return bitwise(code, op, b, a);
    if (is_literal(b, 0))
        return op == OP_AND ? b : a;
    if (is_literal(b, low_bits(class_bits(b->class))))
        return op == OP_AND  ? a
               : op == OP_OR ? b
                             : compute(code, a->class, "not.$s $r, $x", class_name(a->class), a);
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

Scalar *either_of(Code *code, Scalar *condition, Scalar *a, Scalar *b) {
    if (condition->is_constant || a == b)
        return condition->bits ? a : b;
    if (a->class != PRED)
        return compute(code, a->class, "selp.$s $r, $i, $i, $x", class_name(a->class), a, b, condition);
    Scalar *otherwise = bitwise(code, OP_AND, with_mask(code, OP_XOR, condition, 1), b);
    return bitwise(code, OP_OR, bitwise(code, OP_AND, condition, a), otherwise);
}

Scalar *is_nonzero(Code *code, Scalar *a) {
    return a->is_constant ? literal(code, PRED, a->bits != 0)
                          : compute(code, PRED, "setp.ne.$s $r, $x, 0", class_name(a->class), a);
}

/* Taking a small constant out of a signed index changes only sums that wrap to just above -2^31, which no
 * tensor reaches. An unsigned index may wrap to zero on purpose. */
Scalar *indexed(Code *code, Scalar *address, Scalar *index, Dtype dtype, int size) {
    if (index->class == B64)
        return plus(code, address, times(code, index, literal(code, B64, (uint64_t)size)));
    if (index->is_constant)
        return plus_number(code, address,
                           (dtype == U32 ? (int64_t)index->bits : sign_extend(index->bits, 32)) * size);
    bool splits = dtype != U32 && index->base && index->bits < 1 << 24;
    Scalar *base = compute(code, B64, "mad.wide.$s $r, $x, $d, $i", dtype == U32 ? "u32" : "s32",
                           splits ? index->base : index, size, address->base ? address->base : address);
    return displaced(code, B64, base,
                     (address->base ? address->bits : 0) + (splits ? index->bits * (uint64_t)size : 0));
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

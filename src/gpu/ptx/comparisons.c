/* Comparisons of integers. Those of positions in a tile can often be decided here, since each is the thread's
 * first index plus a constant. A choice among positions, as an argmax makes, lies between two such sums. */
#include "gpu/ptx/code.h"

/* The least or greatest that a position can be in any thread; else the scalar itself. Beside another position
 * that has the same base, only the offsets count. */
static Scalar *extreme_of(Code *code, Scalar *a, const Scalar *other, bool is_greatest) {
    Interval interval = interval_of(a);
    if (!interval.base)
        return a;
    if (!is_greatest)
        return literal(code, B32, (uint64_t)interval.least);
    uint32_t greatest_base = interval_of(other).base == interval.base ? 0 : interval.base->limit - 1;
    return literal(code, B32, (uint64_t)interval.greatest + greatest_base);
}

static Scalar *compare_plainly(Code *code, Op op, Dtype dtype, Scalar *a, Scalar *b) {
    if (!a->is_constant || !b->is_constant)
        return compute(code, PRED, "setp.$s.$s $r, $i, $i", op_info[op].text, computing_type(dtype), a, b);
    uint64_t sign = is_signed(dtype) ? (uint64_t)1 << (class_bits(a->class) - 1) : 0;
    bool is_less = (a->bits ^ sign) < (b->bits ^ sign);
    bool is_equal = a->bits == b->bits;
    return literal(code, PRED,
                   op == OP_NE ? !is_equal : (op != OP_EQ && is_less) || (op != OP_LT && is_equal));
}

/* Where a constant cuts a tile, most of a thread's registers lie wholly on one side. */
Scalar *compare_integers(Code *code, Op op, Dtype dtype, Scalar *a, Scalar *b) {
    if (op == OP_LT || op == OP_LE) {
        Scalar *at_worst =
            compare_plainly(code, op, dtype, extreme_of(code, a, b, true), extreme_of(code, b, a, false));
        Scalar *at_best =
            compare_plainly(code, op, dtype, extreme_of(code, a, b, false), extreme_of(code, b, a, true));
        if (is_literal(at_worst, 1) || is_literal(at_best, 0))
            return at_worst;
    }
    return compare_plainly(code, op, dtype, a, b);
}

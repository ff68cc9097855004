/* 64-bit division. The assembler would call a library routine for it, and a call from code that the driver
 * links costs the whole kernel dearly: it follows the ABI, and its warpgroup dots no longer overlap. */
#include "gpu/ptx/code.h"

static Scalar *negated(Code *code, Scalar *a) {
    return a->is_constant ? literal(code, B64, 0 - a->bits) : compute(code, B64, "neg.s64 $r, $x", a);
}

static Scalar *high_product(Code *code, Scalar *a, Scalar *b) {
    return compute(code, B64, "mul.hi.u64 $r, $i, $i", a, b);
}

/* Below 2^64 / divisor by less than 2. An estimate from below is good to 20 bits, and each step of Newton's
 * method doubles them. All the elements that have one divisor share this. */
static Scalar *reciprocal(Code *code, Scalar *divisor) {
    if (divisor->is_constant)
        return literal(code, B64, divisor->bits ? UINT64_MAX / divisor->bits : 0);
    Scalar *estimate =
        compute(code, B32, "rcp.approx.ftz.f32 $r, $x", compute(code, B32, "cvt.rp.f32.u64 $r, $x", divisor));
    estimate = compute(code, B32, "mul.rn.f32 $r, $x, $f", estimate,
                       literal(code, B32, encode_float(F32, 0x1p64 - 0x1p43)));
    Scalar *inverse = compute(code, B64, "cvt.rzi.u64.f32 $r, $x", estimate);
    for (int step = 0; step < 2; step++) {
        Scalar *shortfall = compute(code, B64, "mul.lo.s64 $r, $x, $x", negated(code, divisor), inverse);
        inverse = plus(code, inverse, high_product(code, inverse, shortfall));
    }
    return inverse;
}

static Scalar *divide_unsigned(Code *code, Op op, Scalar *a, Scalar *b) {
    if (b->is_constant && is_power_of_two(b->bits))
        return op == OP_REM ? with_mask(code, OP_AND, a, b->bits - 1)
                            : compute(code, B64, "shr.u64 $r, $i, $d", a, trailing_zeros(b->bits));
    Scalar *quotient = high_product(code, a, reciprocal(code, b)), *back = negated(code, b);
    Scalar *rest = compute(code, B64, "mad.lo.s64 $r, $x, $i, $i", quotient, back, a);
    for (int correction = 0; correction < 2; correction++) {
        Scalar *fits = compute(code, PRED, "setp.ge.u64 $r, $x, $i", rest, b);
        quotient = either_of(code, fits, plus_number(code, quotient, 1), quotient);
        rest = either_of(code, fits, plus(code, rest, back), rest);
    }
    return op == OP_REM ? rest : quotient;
}

static Scalar *magnitude(Code *code, Scalar *a) {
    if (a->is_constant)
        return (int64_t)a->bits < 0 ? negated(code, a) : a;
    return compute(code, B64, "abs.s64 $r, $x", a);
}

Scalar *divide_wide(Code *code, Op op, Dtype dtype, Scalar *a, Scalar *b) {
    if (!is_signed(dtype))
        return divide_unsigned(code, op, a, b);
    Scalar *size = divide_unsigned(code, op, magnitude(code, a), magnitude(code, b));
    Scalar *sign = op == OP_REM ? a : bitwise(code, OP_XOR, a, b);
    return either_of(code, compute(code, PRED, "setp.lt.s64 $r, $x, 0", sign), negated(code, size), size);
}

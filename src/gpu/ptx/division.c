/* The integer divisions that the assembler does badly. In 32 bits it finds the reciprocal of even a constant
 * at run time. For 64 it calls a library routine, and a call from code that the driver links costs the whole
 * kernel dearly: it follows the ABI, and its warpgroup dots no longer overlap. */
#include "gpu/ptx/code.h"

/* Products with a reciprocal that is rounded up, after Granlund and Montgomery (1994). Its leading bit does
 * not fit in a word, so the dividend is added in that bit's place. Divisors are 2 or more. */

/* Its logarithm, rounded up. */
static int length_of(uint32_t divisor) {
    return trailing_zeros(highest_bit(divisor - 1)) + 1;
}

static Scalar *unsigned_quotient(Code *code, Scalar *a, uint32_t divisor) {
    int length = length_of(divisor);
    if (is_power_of_two(divisor))
        return shifted(code, a, -length);
    uint64_t inverse = ((((uint64_t)1 << length) - divisor) << 32) / divisor + 1;
    Scalar *part = compute(code, B32, "mul.hi.u32 $r, $x, $i", a, literal(code, B32, inverse));
    Scalar *half_gap = shifted(code, compute(code, B32, "sub.u32 $r, $x, $x", a, part), -1);
    return shifted(code, plus(code, part, half_gap), 1 - length);
}

/* For dividends of 31 bits. */
static uint32_t short_reciprocal(uint32_t divisor) {
    return (uint32_t)(((uint64_t)1 << (31 + length_of(divisor))) / divisor + 1);
}

static Scalar *signed_quotient(Code *code, Scalar *a, uint32_t divisor) {
    int length = length_of(divisor);
    if (is_power_of_two(divisor)) {
        Scalar *toward_zero = shifted(code, compute(code, B32, "shr.s32 $r, $x, 31", a), length - 32);
        return compute(code, B32, "shr.s32 $r, $x, $d", plus(code, a, toward_zero), length);
    }
    Scalar *inverse = literal(code, B32, short_reciprocal(divisor));
    Scalar *scaled = compute(code, B32, "mad.hi.s32 $r, $x, $i, $x", a, inverse, a);
    return plus(code, compute(code, B32, "shr.s32 $r, $x, $d", scaled, length - 1), shifted(code, a, -31));
}

static Scalar *quotient_or_remainder(Code *code, Op op, Scalar *a, uint32_t divisor, Scalar *quotient) {
    if (op == OP_DIV)
        return quotient;
    return compute(code, B32, "mad.lo.s32 $r, $x, $i, $i", quotient, literal(code, B32, 0 - divisor), a);
}

static Scalar *divide_narrow(Code *code, Op op, Dtype dtype, Scalar *a, Scalar *b) {
    uint32_t divisor = (uint32_t)b->bits;
    if (!b->is_constant || divisor < 2 || (is_signed(dtype) && divisor > INT32_MAX))
        return compute(code, B32, "$s.$s $r, $i, $i", op_info[op].text, computing_type(dtype), a, b);
    if (op == OP_REM && !is_signed(dtype) && is_power_of_two(divisor))
        return with_mask(code, OP_AND, a, divisor - 1);
    Scalar *quotient = (is_signed(dtype) ? signed_quotient : unsigned_quotient)(code, a, divisor);
    return quotient_or_remainder(code, op, a, divisor, quotient);
}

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

static Scalar *divide_wide(Code *code, Op op, Scalar *a, Scalar *b) {
    if (b->is_constant && is_power_of_two(b->bits))
        return op == OP_REM ? with_mask(code, OP_AND, a, b->bits - 1)
                            : compute(code, B64, "shr.u64 $r, $i, $d", a, trailing_zeros(b->bits));
    Scalar *quotient = high_product(code, a, reciprocal(code, b));
    Scalar *back = negated(code, b);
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

Scalar *divide_integers(Code *code, Op op, Dtype dtype, Scalar *a, Scalar *b) {
    if (a->class == B32)
        return divide_narrow(code, op, dtype, a, b);
    if (!is_signed(dtype))
        return divide_wide(code, op, a, b);
    Scalar *size = divide_wide(code, op, magnitude(code, a), magnitude(code, b));
    Scalar *sign = op == OP_REM ? a : bitwise(code, OP_XOR, a, b);
    return either_of(code, compute(code, PRED, "setp.lt.s64 $r, $x, 0", sign), negated(code, size), size);
}

/* The reciprocal is short by at most 1, and `a` is under 2^31, so the quotient is short by at most 1 too. */
Scalar *divide_by_shared_integer(Code *code, Op op, Scalar *a, Scalar *b) {
    Scalar *sign = with_mask(code, OP_OR, compute(code, B32, "shr.s32 $r, $x, 31", b), 1);
    Scalar *size = compute(code, B32, "mul.lo.s32 $r, $x, $x", b, sign);
    Scalar *back = compute(code, B32, "neg.s32 $r, $x", size);
    Scalar *inverse = compute(code, B32, "div.u32 $r, $i, $x", literal(code, B32, UINT32_MAX), size);
    Scalar *quotient = compute(code, B32, "mul.hi.u32 $r, $x, $i", inverse, a);
    Scalar *rest = compute(code, B32, "mad.lo.s32 $r, $x, $x, $i", quotient, back, a);
    Scalar *fits = compute(code, PRED, "setp.ge.u32 $r, $x, $x", rest, size);
    if (op == OP_REM)
        return either_of(code, fits, plus(code, rest, back), rest);
    quotient = either_of(code, fits, plus_number(code, quotient, 1), quotient);
    return compute(code, B32, "mul.lo.s32 $r, $x, $x", quotient, sign);
}

Scalar *divide_magnitudes(Code *code, Op op, Scalar *a, Scalar *b) {
    if (a->class == B64)
        return divide_wide(code, op, a, b);
    uint32_t divisor = (uint32_t)b->bits;
    /* `div.u32` is shorter, but with it ptxas waits sooner for the wgmma in the scans' forward pass. */
    if (!b->is_constant || divisor < 2)
        return divide_narrow(code, op, I32, a, b);
    if (is_power_of_two(divisor))
        return divide_narrow(code, op, U32, a, b);
    Scalar *scaled =
        compute(code, B32, "mul.hi.u32 $r, $x, $i", a, literal(code, B32, short_reciprocal(divisor)));
    return quotient_or_remainder(code, op, a, divisor, shifted(code, scaled, 1 - length_of(divisor)));
}

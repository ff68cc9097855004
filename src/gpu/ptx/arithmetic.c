/* The element-wise ops. Types that PTX cannot compute in are widened, and the result narrowed again. */
#include "gpu/ptx/code.h"

#include <math.h>

/* PTX clamps a count of 32 bits, so a wider one must be clamped before it is cut. */
static Scalar *shift(Code *code, Op op, Dtype dtype, Scalar *a, Scalar *count) {
    if (count->class == B64 && count->is_constant)
        count = literal(code, B32, count->bits < 64 ? count->bits : 64);
    else if (count->class == B64)
        count = cast_scalar(code, compute(code, B64, "min.u64 $r, $x, 64", count), U64, U32, 0);
    if (op == OP_SHL && count->is_constant && count->bits < 31)
        return times(code, a, literal(code, a->class, 1u << count->bits));
    return compute(code, a->class, "$s.$s $r, $i, $i", op_info[op].text,
                   op == OP_SHL ? class_name(a->class) : computing_type(dtype), a, count);
}

/* A position in a tile, divided by a positive constant, needs no care for signs either. */
static Scalar *integer_division(Code *code, Op op, unsigned flags, Dtype dtype, Scalar *a, Scalar *b) {
    bool is_position = interval_of(a).base != NULL;
    bool has_magnitudes =
        flags & FLAG_NOT_NEGATIVE || (is_position && b->is_constant && b->bits <= INT32_MAX);
    if (has_magnitudes && is_signed(dtype))
        return divide_magnitudes(code, op, a, b);
    return divide_integers(code, op, dtype, a, b);
}

/* The assembler finds negations that the PTX does not show, as in `a - (a + b)` or the first trip of a loop
 * that it unrolls, so no operand is safe from its bugs. It turns a comparison and a selection back into min
 * or max itself, and fuses those, but only where there is no negation or abs to lose. */
static Scalar *integer_extremum(Code *code, Op op, Dtype dtype, Scalar *a, Scalar *b) {
    const char *type = computing_type(dtype);
    bool may_lose_sign =
        works_around(code->target, BUG_DROPPED_NEGATION) || works_around(code->target, BUG_DROPPED_ABS);
    if (!may_lose_sign || !is_signed(dtype) || a->class != B32)
        return compute(code, a->class, "$s.$s $r, $i, $i", op_info[op].text, type, a, b);
    Scalar *is_less = compare_integers(code, OP_LT, dtype, a, b);
    return op == OP_MIN ? either_of(code, is_less, a, b) : either_of(code, is_less, b, a);
}

static Scalar *integer_abs(Code *code, Dtype dtype, Scalar *a) {
    const char *type = computing_type(dtype);
    if (!is_signed(dtype))
        return a;
    if (dtype_bytes(dtype) < 4 || !works_around(code->target, BUG_POSITIVE_ABS))
        return compute(code, a->class, "abs.$s $r, $i", type, a);
    Scalar *sign = compute(code, a->class, "shr.$s $r, $i, $d", type, a, class_bits(a->class) - 1);
    return compute(code, a->class, "sub.$s $r, $i, $i", type, bitwise(code, OP_XOR, a, sign), sign);
}

static Scalar *integer_op(Code *code, Op op, unsigned flags, Dtype dtype, Scalar *a, Scalar *b) {
    const char *type = computing_type(dtype);
    switch (op) {
    case OP_ADD: return plus(code, a, b);
    case OP_SUB:
        return b->is_constant ? plus_number(code, a, (int64_t)(0 - b->bits))
                              : compute(code, a->class, "sub.$s $r, $i, $i", type, a, b);
    case OP_MUL: return times(code, a, b);
    case OP_DIV:
    case OP_REM: return integer_division(code, op, flags, dtype, a, b);
    case OP_SHL:
    case OP_SHR: return shift(code, op, dtype, a, b);
    case OP_MIN:
    case OP_MAX: return integer_extremum(code, op, dtype, a, b);
    case OP_ABS: return integer_abs(code, dtype, a);
    case OP_MUL_HIGH: return compute(code, a->class, "mul.hi.$s $r, $i, $i", type, a, b);
    case OP_CLZ:
    case OP_POPCOUNT:
        return cast_scalar(
            code, compute(code, B32, "$s.$s $r, $x", op == OP_CLZ ? "clz" : "popc", class_name(a->class), a),
            U32, dtype, 0);
    default: return compute(code, a->class, "$s.$s $r, $i, $i", op_info[op].text, type, a, b);
    }
}

static Scalar *real(Code *code, Dtype dtype, double number) {
    return literal(code, dtype == F64 ? B64 : B32, encode_float(dtype, number));
}

/* A quotient rounded toward zero is exact for some power-of-two multiple of the divisor, and then so is the
 * fused remainder. Each turn removes a mantissa's worth; scaling the divisor keeps the quotient finite. */
static Scalar *float_remainder(Code *code, Dtype dtype, Scalar *a, Scalar *b) {
    const char *type = computing_type(dtype);
    Class class = a->class;
    uint64_t sign = (uint64_t)1 << (class_bits(class) - 1);
    Scalar *size = with_mask(code, OP_AND, a, ~sign);
    Scalar *unit = with_mask(code, OP_AND, b, ~sign);
    Scalar *is_defined = bitwise(
        code, OP_AND, compute(code, PRED, "setp.lt.$s $r, $f, $f", type, size, real(code, dtype, INFINITY)),
        compute(code, PRED, "setp.gt.$s $r, $f, $f", type, unit, real(code, dtype, 0)));
    Scalar *rest = new_variable(code, either_of(code, is_defined, size, real(code, dtype, NAN)));
    int again = new_label(code);
    int done = new_label(code);
    open_region(code);
    place_label(code, again);
    perform(code, "$gbra $l", compute(code, PRED, "setp.ltu.$s $r, $x, $f", type, rest, unit), done);
    Scalar *divisor = unit;
    for (int i = 0; i < 2; i++) {
        Scalar *more = compute(code, class, "mul.rn.$s $r, $f, $f", type, divisor,
                               real(code, dtype, dtype == F64 ? 0x1p1000 : 0x1p100));
        divisor =
            either_of(code, compute(code, PRED, "setp.le.$s $r, $x, $x", type, more, rest), more, divisor);
    }
    Scalar *quotient = compute(code, class, "div.rz.$s $r, $x, $x", type, rest, divisor);
    quotient =
        with_mask(code, OP_XOR, compute(code, class, "cvt.rzi.$s.$s $r, $x", type, type, quotient), sign);
    Scalar *less = compute(code, class, "fma.rn.$s $r, $x, $x, $x", type, quotient, divisor, rest);
    assign_variables(code, 1, &rest, &less);
    perform(code, "bra $l", again);
    close_region(code);
    place_label(code, done);
    return bitwise(code, OP_OR, rest, with_mask(code, OP_AND, a, sign));
}

Scalar *times_reciprocal(Code *code, Scalar *a, Scalar *b) {
    Scalar *inverse = compute(code, B32, "rcp.approx.ftz.f32 $r, $x", b);
    return compute(code, B32, "mul.rn.f32 $r, $x, $x", a, inverse);
}

/* A divisor is scaled if it, or its reciprocal, would be subnormal. */
Scalar *divide_by_shared(Code *code, Scalar *a, Scalar *b) {
    Scalar *size = compute(code, B32, "abs.f32 $r, $f", b);
    Scalar *is_huge = compute(code, PRED, "setp.gt.f32 $r, $x, $f", size, real(code, F32, 0x1p126));
    Scalar *is_tiny = compute(code, PRED, "setp.lt.f32 $r, $x, $f", size, real(code, F32, 0x1p-126));
    Scalar *scale = either_of(code, is_huge, real(code, F32, 0.25), real(code, F32, 1));
    scale = either_of(code, is_tiny, real(code, F32, 0x1p24), scale);
    Scalar *divisor = compute(code, B32, "mul.rn.f32 $r, $f, $x", b, scale);
    Scalar *dividend = compute(code, B32, "mul.rn.f32 $r, $f, $x", a, scale);
    return times_reciprocal(code, dividend, divisor);
}

static Scalar *extremum(Code *code, Op op, bool propagates_nan, Dtype dtype, Scalar *a, Scalar *b) {
    const char *type = computing_type(dtype);
    if (propagates_nan && dtype == F32 && use_feature(code, FEATURE_MAX_NAN))
        return compute(code, B32, "$s.NaN.f32 $r, $f, $f", op_info[op].text, a, b);
    Scalar *number = compute(code, a->class, "$s.$s $r, $f, $f", op_info[op].text, type, a, b);
    if (!propagates_nan)
        return number;
    return either_of(code, compute(code, PRED, "setp.nan.$s $r, $f, $f", type, a, b), real(code, dtype, NAN),
                     number);
}

static const char *rounding_of(unsigned flags) {
    if (flags & FLAG_TOWARD_ZERO)
        return "rz";
    if (flags & FLAG_DOWNWARD)
        return "rm";
    return flags & FLAG_UPWARD ? "rp" : "rn";
}

/* Add and multiply name no rounding, which lets the assembler fuse them. */
static const char *float_opcode(Op op) {
    switch (op) {
    case OP_DIV: return "div.full";
    case OP_SQRT: return "sqrt.approx.ftz";
    case OP_RSQRT:
    case OP_FAST_RSQRT: return "rsqrt.approx.ftz";
    case OP_FAST_RCP: return "rcp.approx.ftz";
    case OP_EXP2: return "ex2.approx.ftz";
    case OP_FAST_LOG2: return "lg2.approx.ftz";
    case OP_FAST_SIN: return "sin.approx.ftz";
    case OP_FAST_COS: return "cos.approx.ftz";
    default: return op_info[op].text;
    }
}

static Scalar *float_op(Code *code, Op op, unsigned flags, Dtype dtype, Scalar *const *operands) {
    const char *type = computing_type(dtype);
    const char *opcode = float_opcode(op);
    const char *rounding = rounding_of(flags);
    bool is_precise = flags & FLAG_PRECISE || dtype == F64;
    Scalar *a = operands[0];
    Scalar *b = operands[op_info[op].operand_count > 1];
    if (compares(op))
        return compute(code, PRED, "setp.$s.$s $r, $f, $f", op == OP_NE ? "neu" : opcode, type, a, b);
    if (op == OP_RSQRT && dtype == F64)
        return compute(code, B64, "rcp.rn.f64 $r, $x", compute(code, B64, "sqrt.rn.f64 $r, $f", a));
    if (op == OP_DIV && flags & FLAG_PRECISE && is_literal(a, encode_float(dtype, 1)))
        return compute(code, a->class, "rcp.$s.$s $r, $f", rounding, type, b);
    if (op == OP_DIV && is_precise)
        return compute(code, a->class, "div.$s.$s $r, $f, $f", rounding, type, a, b);
    if (op == OP_SQRT && is_precise)
        return compute(code, a->class, "sqrt.$s.$s $r, $f", rounding, type, a);
    /* The assembler makes this a modifier of its users' operands, but not the subtraction. */
    if (op == OP_SUB && is_literal(a, encode_float(dtype, -0.0)))
        return compute(code, a->class, "neg.$s $r, $f", type, b);
    switch (op) {
    case OP_REM: return float_remainder(code, dtype, a, b);
    case OP_MIN:
    case OP_MAX: return extremum(code, op, flags & FLAG_PROPAGATE_NAN, dtype, a, b);
    case OP_FMA:
        return compute(code, a->class, "fma.$s.$s $r, $f, $f, $f", rounding, type, a, b, operands[2]);
    case OP_FLOOR: return compute(code, a->class, "cvt.rmi.$s.$s $r, $x", type, type, a);
    case OP_CEIL: return compute(code, a->class, "cvt.rpi.$s.$s $r, $x", type, type, a);
    case OP_TRUNC: return compute(code, a->class, "cvt.rzi.$s.$s $r, $x", type, type, a);
    case OP_RINT: return compute(code, a->class, "cvt.rni.$s.$s $r, $x", type, type, a);
    default:
        return compute(code, a->class, op_info[op].operand_count == 1 ? "$s.$s $r, $f" : "$s.$s $r, $f, $f",
                       opcode, type, a, b);
    }
}

bool can_calculate_halves(Code *code, Op op, Dtype dtype) {
    if (dtype != F16 && dtype != BF16)
        return false;
    if (op == OP_MIN || op == OP_MAX)
        return use_feature(code, FEATURE_MAX_NAN);
    return (op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_FMA) &&
           use_feature(code, dtype == F16 ? FEATURE_HALF_ARITHMETIC : FEATURE_BFLOAT_FMA);
}

static Scalar *bfloats(Code *code, Class class, double number) {
    return literal(code, class, encode_float(BF16, number) * 0x10001);
}

/* Before sm_90, bf16 has only the fused multiply-add. */
Scalar *calculate_halves(Code *code, Op op, unsigned flags, Dtype dtype, Scalar *const *operands) {
    Scalar *a = operands[0];
    Scalar *b = operands[1];
    Class class = a->class;
    const char *type =
        format(code->compiler, "%s%s", dtype == F16 ? "f16" : "bf16", class == B32 ? "x2" : "");
    if (op == OP_MIN || op == OP_MAX)
        return compute(code, class, "$s$s.$s $r, $x, $x", op_info[op].text,
                       flags & FLAG_PROPAGATE_NAN ? ".NaN" : "", type, a, b);
    if (op != OP_FMA && (dtype == F16 || use_feature(code, FEATURE_BFLOAT_ARITHMETIC)))
        return compute(code, class, "$s.$s $r, $x, $x", op_info[op].text, type, a, b);
    if (op == OP_ADD || op == OP_SUB)
        return compute(code, class, "fma.rn.$s $r, $x, $x, $x", type, b,
                       bfloats(code, class, op == OP_ADD ? 1 : -1), a);
    return compute(code, class, "fma.rn.$s $r, $x, $x, $x", type, a, b,
                   op == OP_FMA ? operands[2] : bfloats(code, class, -0.0));
}

static Scalar *calculate_wider(Code *code, Op op, unsigned flags, Dtype dtype, Scalar *const *operands) {
    Dtype wide = dtype == I1 ? U32 : F32;
    Scalar *widened[3] = {0};
    for (int i = 0; i < op_info[op].operand_count; i++)
        widened[i] = cast_scalar(code, operands[i], dtype, wide, 0);
    Scalar *value = calculate(code, op, flags, wide, widened);
    if (compares(op))
        return value;
    return dtype == I1 ? normalized(code, value, I1) : cast_scalar(code, value, wide, dtype, 0);
}

static Scalar *compare_predicates(Code *code, Op op, Scalar *a, Scalar *b) {
    Scalar *not_a = with_mask(code, OP_XOR, a, 1);
    switch (op) {
    case OP_EQ: return bitwise(code, OP_XOR, not_a, b);
    case OP_NE: return bitwise(code, OP_XOR, a, b);
    case OP_LT: return bitwise(code, OP_AND, not_a, b);
    default: return bitwise(code, OP_OR, not_a, b);
    }
}

Scalar *calculate(Code *code, Op op, unsigned flags, Dtype dtype, Scalar *const *operands) {
    if (op == OP_SELECT)
        return either_of(code, operands[0], operands[1], operands[2]);
    if (op == OP_AND || op == OP_OR || op == OP_XOR)
        return bitwise(code, op, operands[0], operands[1]);
    if (dtype == I1 && compares(op))
        return compare_predicates(code, op, operands[0], operands[1]);
    if (can_calculate_halves(code, op, dtype))
        return calculate_halves(code, op, flags, dtype, operands);
    if (dtype == I1 || (is_float(dtype) && dtype_bytes(dtype) < 4))
        return calculate_wider(code, op, flags, dtype, operands);
    if (is_float(dtype))
        return float_op(code, op, flags, dtype, operands);
    if (compares(op))
        return compare_integers(code, op, dtype, operands[0], operands[1]);
    return normalized(
        code, integer_op(code, op, flags, dtype, operands[0], operands[op_info[op].operand_count > 1]),
        dtype);
}

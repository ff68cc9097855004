/* Constant folding. Integers and casts are folded because addresses and masks are made of them, and the
 * analyses want to see through. Float arithmetic is left to the target, whose rounding it must have. */
#include "base/bits.h"
#include "opt/opt.h"

#include <math.h>

static uint64_t extend(Dtype dtype, uint64_t bits) {
    return is_signed(dtype) ? (uint64_t)sign_extend(bits, dtype_info[dtype].bits) : bits;
}

static double number_of(Dtype dtype, uint64_t bits) {
    if (is_float(dtype))
        return decode_float(dtype, bits);
    return is_signed(dtype) ? (double)(int64_t)extend(dtype, bits) : (double)bits;
}

static bool fold_cast(Dtype from, Dtype to, uint64_t source, uint64_t *bits) {
    if (!is_float(from) && !is_float(to)) {
        *bits = to == I1 ? source != 0 : extend(from, source);
        return true;
    }
    /* Only where the number is exact in fp32, so that converting through it rounds once. */
    double number = number_of(from, source);
    bool is_small_integer = fabs(number) < 1 << 24 && number == (int)number;
    if (!is_float(to)) {
        *bits = is_small_integer ? (uint64_t)(int)number : 0;
        return is_small_integer && to != I1 && (is_signed(to) || number >= 0);
    }
    *bits = encode_float(to, number);
    return is_small_integer || (is_float(from) && from != F64);
}

static bool fold_integers(Op op, Dtype dtype, uint64_t a, uint64_t b, uint64_t *bits) {
    bool less = is_signed(dtype) ? (int64_t)a < (int64_t)b : a < b;
    bool divides = (int64_t)a >= 0 && (int64_t)b > 0;
    bool shifts = b < (uint64_t)dtype_info[dtype].bits;
    switch (op) {
    case OP_ADD: *bits = a + b; return true;
    case OP_SUB: *bits = a - b; return true;
    case OP_MUL: *bits = a * b; return true;
    case OP_DIV: *bits = divides ? a / b : 0; return divides;
    case OP_REM: *bits = divides ? a % b : 0; return divides;
    case OP_MIN: *bits = less ? a : b; return true;
    case OP_MAX: *bits = less ? b : a; return true;
    case OP_AND: *bits = a & b; return true;
    case OP_OR: *bits = a | b; return true;
    case OP_XOR: *bits = a ^ b; return true;
    case OP_SHL: *bits = shifts ? a << b : 0; return true;
    case OP_SHR: *bits = shifts ? a >> b : 0; return shifts && (int64_t)a >= 0;
    case OP_EQ: *bits = a == b; return true;
    case OP_NE: *bits = a != b; return true;
    case OP_LT: *bits = less; return true;
    case OP_LE: *bits = less || a == b; return true;
    default: return false;
    }
}

bool fold_element(const Inst *inst, uint64_t a, uint64_t b, uint64_t *bits) {
    Type type = operand(inst, LEFT)->type;
    if (type.is_pointer || result(inst)->type.is_pointer)
        return false;
    if (inst->op == OP_BITCAST || inst->op == OP_HINT) {
        *bits = a;
        return true;
    }
    if (inst->op == OP_CAST)
        return !inst->attributes.flags && fold_cast(type.dtype, result(inst)->type.dtype, a, bits);
    return inst->operands.count == 2 && !is_float(type.dtype) &&
           fold_integers(inst->op, type.dtype, extend(type.dtype, a), extend(type.dtype, b), bits);
}

bool fold_constants(const Inst *inst, uint64_t *bits) {
    uint64_t a;
    uint64_t b;
    const Value *last = operand(inst, inst->operands.count - 1);
    return is_constant(operand(inst, LEFT), &a) && is_constant(last, &b) && fold_element(inst, a, b, bits);
}

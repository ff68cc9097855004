/* What constants say of integers: the least and greatest that they can be, and how loops move them. Where
 * sizes are constexprs, this finds the masks that are true everywhere and the loops that run once. */
#include "opt/ranges.h"

#include "base/bits.h"
#include "opt/opt.h"

#include <limits.h>

enum { SEARCH_DEPTH = 8 };

typedef ConstantRange Range;

static Range between(int64_t a, int64_t b) {
    if (a > b)
        return between(b, a);
    Range range = {.is_known = true, .low = a, .high = b};
    return range.low >= INT32_MIN && range.high <= INT32_MAX ? range : (Range){0};
}

static Range hull(Range a, Range b) {
    if (!a.is_known || !b.is_known)
        return (Range){0};
    return between(smaller((int)a.low, (int)b.low), larger((int)a.high, (int)b.high));
}

static Range range_of_index(const ConstantRanges *ranges, const Inst *loop) {
    Range start = constant_range(ranges, operand(loop, FOR_START));
    Range stop = constant_range(ranges, operand(loop, FOR_STOP));
    Range step = constant_range(ranges, operand(loop, FOR_STEP));
    if (!start.is_known || !stop.is_known || step.low <= 0 || stop.high <= start.low)
        return (Range){0};
    int64_t last = stop.high - 1;
    if (start.low == start.high && step.low == step.high)
        last -= (last - start.low) % step.low;
    return between(start.low, last);
}

static Range range_of_arithmetic(const Inst *inst, Range a, Range b) {
    Op op = inst->op;
    if (op == OP_AND && b.is_known && b.low >= 0)
        return between(0, b.high);
    if (op == OP_REM && b.low > 0) {
        bool is_not_negative = (a.is_known && a.low >= 0) || inst->attributes.flags & FLAG_NOT_NEGATIVE;
        return between(is_not_negative ? 0 : 1 - b.high, b.high - 1);
    }
    if (!a.is_known || !b.is_known)
        return (Range){0};
    switch (op) {
    case OP_ADD: return between(a.low + b.low, a.high + b.high);
    case OP_SUB: return between(a.low - b.high, a.high - b.low);
    case OP_MUL:
        return hull(between(a.low * b.low, a.high * b.high), between(a.low * b.high, a.high * b.low));
    case OP_DIV: return b.low > 0 && b.low == b.high ? between(a.low / b.low, a.high / b.low) : (Range){0};
    case OP_MIN: return between(hull(a, b).low, smaller((int)a.high, (int)b.high));
    case OP_MAX: return between(larger((int)a.low, (int)b.low), hull(a, b).high);
    default: return (Range){0};
    }
}

static bool has_range(Type type) {
    return !type.is_pointer && (type.dtype == I32 || type.dtype == I64);
}

static bool is_small_constant(const Value *value, int64_t *number) {
    if (!has_range(value->type) || !is_signed_constant(value, number))
        return false;
    return between(*number, *number).is_known;
}

Range constant_range(const ConstantRanges *ranges, const Value *value) {
    int64_t number;
    if (is_small_constant(value, &number))
        return between(number, number);
    if (!has_range(value->type))
        return (Range){0};
    const Inst *owner = value->inst ? NULL : value->block->owner;
    if (owner && owner->op == OP_FOR && value == loop_index(owner))
        return range_of_index(ranges, owner);
    return value->id < ranges->count ? ranges->items[value->id] : (Range){0};
}

static Range range_of_cast(const ConstantRanges *ranges, const Value *source) {
    Dtype dtype = source->type.dtype;
    if (is_float(dtype) || dtype_info[dtype].bits >= 32)
        return constant_range(ranges, source);
    int64_t highest = (int64_t)highest_integer(dtype);
    return between(is_signed(dtype) ? -highest - 1 : 0, highest);
}

static Range range_of_result(const ConstantRanges *ranges, const Inst *inst) {
    if (inst->op == OP_ARANGE)
        return between(0, result(inst)->type.shape[0] - 1);
    if (inst->op == OP_CAST)
        return range_of_cast(ranges, operand(inst, SOURCE));
    if (has_flag(inst, VIEW) || inst->op == OP_HINT)
        return constant_range(ranges, operand(inst, SOURCE));
    if (inst->op == OP_SELECT)
        return hull(constant_range(ranges, operand(inst, SELECT_IF_TRUE)),
                    constant_range(ranges, operand(inst, SELECT_IF_FALSE)));
    if (!has_flag(inst, ELEMENTWISE) || inst->operands.count != 2)
        return (Range){0};
    return range_of_arithmetic(inst, constant_range(ranges, operand(inst, LEFT)),
                               constant_range(ranges, operand(inst, RIGHT)));
}

static void set_range(Compiler *compiler, ConstantRanges *ranges, const Value *value, Range range) {
    if (!range.is_known)
        return;
    while (ranges->count <= value->id)
        PUSH(compiler, *ranges, (Range){0});
    ranges->items[value->id] = range;
}

void note_range(Compiler *compiler, ConstantRanges *ranges, const Inst *inst) {
    if (inst->results.count == 1 && has_range(result(inst)->type))
        set_range(compiler, ranges, result(inst), range_of_result(ranges, inst));
}

void copy_range(Compiler *compiler, ConstantRanges *ranges, const Value *from, const Value *to) {
    set_range(compiler, ranges, to, constant_range(ranges, from));
}

bool decide_comparison(const ConstantRanges *ranges, const Inst *inst, uint64_t *bits) {
    bool is_equality = inst->op == OP_EQ || inst->op == OP_NE;
    if (!is_equality && inst->op != OP_LT && inst->op != OP_LE)
        return false;
    Range a = constant_range(ranges, operand(inst, LEFT));
    Range b = constant_range(ranges, operand(inst, RIGHT));
    if (!a.is_known || !b.is_known)
        return false;
    if (is_equality) {
        *bits = inst->op == OP_NE;
        return a.high < b.low || b.high < a.low;
    }
    int slack = inst->op == OP_LE;
    *bits = a.high < b.low + slack;
    return *bits || a.low >= b.high + slack;
}

int count_trips(const Inst *loop) {
    int64_t start, stop, step;
    bool is_known = is_small_constant(operand(loop, FOR_START), &start) &&
                    is_small_constant(operand(loop, FOR_STOP), &stop) &&
                    is_small_constant(operand(loop, FOR_STEP), &step);
    if (!is_known || start < 0 || stop < 0 || step < 1)
        return INT_MAX;
    return stop <= start ? 0 : (int)((stop - start + step - 1) / step);
}

static bool advance_within(const Value *value, const Inst *loop, int depth, int64_t *advance) {
    const Inst *inst = value->inst;
    int64_t other;
    *advance = 0;
    if (!is_defined_inside(value, loop))
        return true;
    if (!depth-- || (!value->type.is_pointer && !has_range(value->type)))
        return false;
    if (!inst && value->block == loop->blocks[BODY]) {
        if (value == loop_index(loop))
            return is_small_constant(operand(loop, FOR_STEP), advance);
        const Value *next = operand(value->block->last, value->index - 1);
        return is_op(next, OP_ADD) && operand(next->inst, LEFT) == value &&
               is_small_constant(operand(next->inst, RIGHT), advance);
    }
    if (!inst || !inst->operands.count || !advance_within(operand(inst, LEFT), loop, depth, advance))
        return false;
    if (inst->op == OP_MUL && is_small_constant(operand(inst, RIGHT), &other))
        *advance *= other;
    else if ((inst->op == OP_ADD || inst->op == OP_OFFSET) &&
             advance_within(operand(inst, RIGHT), loop, depth, &other))
        *advance += other * (inst->op == OP_OFFSET ? dtype_bytes(value->type.dtype) : 1);
    else if (!has_flag(inst, VIEW) && inst->op != OP_CAST && inst->op != OP_HINT)
        return false;
    return between(*advance, *advance).is_known;
}

bool find_advance(const Value *value, const Inst *loop, int64_t *advance) {
    return advance_within(value, loop, SEARCH_DEPTH, advance);
}

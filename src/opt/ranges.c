/* What constants say of integers: the least and greatest that they can be, and how loops move them. Where
 * sizes are constexprs, this finds the masks that are true everywhere and the loops that run once. */
#include "base/bits.h"
#include "opt/opt.h"

#include <limits.h>

enum { SEARCH_DEPTH = 8 };

/* Both ends are within i32, so nothing wrapped on the way and no product here can. */
typedef struct {
    bool is_known;
    int64_t low, high;
} Range;

static Range between(int64_t a, int64_t b) {
    if (a > b)
        return between(b, a);
    Range range = {.is_known = true, .low = a, .high = b};
    return range.low >= INT32_MIN && range.high <= INT32_MAX ? range : (Range){0};
}

static Range hull(Range a, Range b) {
    if (!a.is_known || !b.is_known)
        return (Range){0};
    int64_t low = a.low < b.low ? a.low : b.low;
    int64_t high = a.high > b.high ? a.high : b.high;
    return between(low, high);
}

static Range range_of(const Value *value, int depth);

static Range range_of_index(const Inst *loop, int depth) {
    Range start = range_of(operand(loop, FOR_START), depth);
    Range stop = range_of(operand(loop, FOR_STOP), depth);
    Range step = range_of(operand(loop, FOR_STEP), depth);
    if (!start.is_known || !stop.is_known || step.low <= 0 || stop.high <= start.low)
        return (Range){0};
    int64_t last = stop.high - 1;
    if (start.low == start.high && step.low == step.high)
        last -= (last - start.low) % step.low;
    return between(start.low, last);
}

static Range range_of_arithmetic(Op op, Range a, Range b) {
    if (op == OP_AND && b.is_known && b.low >= 0)
        return between(0, b.high);
    if (op == OP_REM && b.low > 0)
        return between(a.is_known && a.low >= 0 ? 0 : 1 - b.high, b.high - 1);
    if (!a.is_known || !b.is_known)
        return (Range){0};
    switch (op) {
    case OP_ADD: return between(a.low + b.low, a.high + b.high);
    case OP_SUB: return between(a.low - b.high, a.high - b.low);
    case OP_MUL:
        return hull(between(a.low * b.low, a.high * b.high), between(a.low * b.high, a.high * b.low));
    case OP_DIV: return b.low > 0 && b.low == b.high ? between(a.low / b.low, a.high / b.low) : (Range){0};
    case OP_MIN:
    case OP_MAX: return hull(a, b);
    default: return (Range){0};
    }
}

static Range range_of(const Value *value, int depth) {
    const Inst *inst = value->inst;
    Type type = value->type;
    uint64_t bits;
    if (type.is_pointer || (type.dtype != I32 && type.dtype != I64) || depth-- == 0)
        return (Range){0};
    if (is_constant(value, &bits))
        return between(sign_extend(bits, dtype_info[type.dtype].bits),
                       sign_extend(bits, dtype_info[type.dtype].bits));
    if (!inst) {
        const Inst *owner = value->block->owner;
        return owner && owner->op == OP_FOR && value->index == 0 ? range_of_index(owner, depth) : (Range){0};
    }
    if (inst->op == OP_ARANGE)
        return between(0, type.shape[0] - 1);
    if (has_flag(inst, VIEW) || inst->op == OP_CAST || inst->op == OP_HINT)
        return range_of(operand(inst, SOURCE), depth);
    if (!has_flag(inst, ELEMENTWISE) || inst->operands.count != 2)
        return (Range){0};
    return range_of_arithmetic(inst->op, range_of(operand(inst, LEFT), depth),
                               range_of(operand(inst, RIGHT), depth));
}

bool decide_comparison(const Inst *inst, uint64_t *bits) {
    if (inst->op != OP_LT && inst->op != OP_LE)
        return false;
    Range a = range_of(operand(inst, LEFT), SEARCH_DEPTH);
    Range b = range_of(operand(inst, RIGHT), SEARCH_DEPTH);
    int slack = inst->op == OP_LE;
    *bits = a.high < b.low + slack;
    return a.is_known && b.is_known && (*bits || a.low >= b.high + slack);
}

static bool is_small_constant(const Value *value, int64_t *number) {
    Range range = range_of(value, 1);
    *number = range.low;
    return range.is_known && range.low == range.high;
}

int count_trips(const Inst *loop) {
    int64_t bounds[3];
    for (int i = 0; i < 3; i++)
        if (!is_small_constant(operand(loop, i), &bounds[i]) || bounds[i] < (i == 2))
            return INT_MAX;
    return bounds[1] <= bounds[0] ? 0 : (int)((bounds[1] - bounds[0] + bounds[2] - 1) / bounds[2]);
}

static bool advance_within(const Value *value, const Inst *loop, int depth, int64_t *advance) {
    const Inst *inst = value->inst;
    int64_t other;
    *advance = 0;
    if (!is_defined_inside(value, loop))
        return true;
    if (!depth-- || (!value->type.is_pointer && value->type.dtype != I32 && value->type.dtype != I64))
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

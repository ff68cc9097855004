/* Specialisation on the values of sizes. Kernels are written for any size, yet with the size known a loop
 * over a row's blocks often has one trip, and a mask no false lane. Nothing here changes how a float is
 * rounded. */
#include "opt/opt.h"

static void mark_sources(const Value *value, bool *is_size, int depth) {
    if (value->type.is_pointer || is_float(value->type.dtype))
        return;
    if (!value->inst && !value->block->owner)
        is_size[value->index] = true;
    for (int i = 0; value->inst && depth && has_flag(value->inst, PURE) && i < value->inst->operands.count;
         i++)
        mark_sources(operand(value->inst, i), is_size, depth - 1);
}

enum { DEEPEST_SOURCE = 6 };

static void mark_sizes(Inst *inst, void *is_size) {
    if (inst->op == OP_FOR || inst->op == OP_LT || inst->op == OP_LE)
        mark_sources(operand(inst, 1), is_size, DEEPEST_SOURCE);
}

const bool *find_sizes(Function *function) {
    bool *is_size = NEW_ARRAY(function->compiler, bool, function->parameters.count);
    visit_insts(function->body, mark_sizes, is_size);
    return is_size;
}

/* What the elements of an i32 lie between. */
typedef struct {
    int64_t least, most;
} Range;

static const Range anything = {INT32_MIN, INT32_MAX};

static Range range_of_index(const Inst *loop) {
    uint64_t bits[3];
    for (int i = 0; i < 3; i++)
        if (!is_constant(operand(loop, i), &bits[i]))
            return anything;
    int64_t start = (int32_t)bits[0], stop = (int32_t)bits[1], step = (int32_t)bits[2];
    return start < stop && step > 0 ? (Range){start, start + (stop - 1 - start) / step * step} : anything;
}

static Range range_of(const Value *value, int depth) {
    const Inst *inst = value->inst, *owner = inst ? NULL : value->block->owner;
    uint64_t bits;
    if (is_constant(value, &bits))
        return (Range){(int32_t)bits, (int32_t)bits};
    if (!inst)
        return owner && owner->op == OP_FOR && value->index == 0 ? range_of_index(owner) : anything;
    if (inst->op == OP_ARANGE)
        return (Range){0, value->type.shape[0] - 1};
    if (has_flag(inst, VIEW))
        return range_of(operand(inst, 0), depth);
    if (!depth || (inst->op != OP_ADD && inst->op != OP_SUB && inst->op != OP_MUL))
        return anything;
    Range a = range_of(operand(inst, 0), depth - 1), b = range_of(operand(inst, 1), depth - 1);
    Range exact = inst->op == OP_ADD             ? (Range){a.least + b.least, a.most + b.most}
                  : inst->op == OP_SUB           ? (Range){a.least - b.most, a.most - b.least}
                  : a.least >= 0 && b.least >= 0 ? (Range){a.least * b.least, a.most * b.most}
                                                 : anything;
    return exact.least >= INT32_MIN && exact.most <= INT32_MAX ? exact : anything;
}

static bool is_i32(const Value *value) {
    return value->type.dtype == I32 && !value->type.is_pointer;
}

static void inline_only_trip(Inst *loop) {
    Block *body = loop->blocks[0];
    replace_value(body->parameters.items[0], operand(loop, 0));
    for (int i = 0; i < loop->results.count; i++) {
        replace_value(body->parameters.items[1 + i], operand(loop, 3 + i));
        replace_value(loop->results.items[i], operand(body->last, i));
    }
    FOR_EACH_INST (inst, body)
        if (inst->op != OP_YIELD)
            insert_inst(loop->parent, loop, inst);
    erase_inst(loop);
}

static void use_ranges(Inst *inst, void *function) {
    if (inst->op == OP_FOR && is_i32(operand(inst, 0))) {
        Range index = range_of_index(inst);
        if (index.least == index.most)
            inline_only_trip(inst);
    } else if ((inst->op == OP_LT || inst->op == OP_LE) && is_i32(operand(inst, 0))) {
        Range left = range_of(operand(inst, 0), DEEPEST_SOURCE),
              right = range_of(operand(inst, 1), DEEPEST_SOURCE);
        Builder builder = builder_before(function, inst);
        if (left.most < right.least + (inst->op == OP_LE))
            replace_value(result(inst), build_constant(&builder, result(inst)->type, true));
    }
}

void fix_sizes(Function *function, const bool *is_size, const uint64_t *bits) {
    Builder builder = builder_before(function, function->body->first);
    for (int i = 0; i < function->parameters.count; i++) {
        Value *parameter = function->body->parameters.items[i];
        if (is_size[i])
            replace_value(parameter, build_constant(&builder, parameter->type, bits[i]));
    }
    simplify(function);
    visit_insts(function->body, use_ranges, function);
    simplify(function);
    remove_dead_code(function);
}

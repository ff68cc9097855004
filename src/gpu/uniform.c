/* One element of a tile of index arithmetic, as a scalar, and the loads that need no more than that. */
#include "gpu/schedule.h"

enum { MAX_DEPTH = 24 };

static bool is_made_within(const Value *value, int depth) {
    const Inst *inst = value->inst;
    if (!value->type.rank || is_op(value, OP_ARANGE))
        return true;
    bool is_made = inst && depth > 0 && has_flag(inst, ELEMENTWISE | VIEW);
    for (int i = 0; is_made && i < inst->operands.count; i++)
        is_made = is_made_within(operand(inst, i), depth - 1);
    return is_made;
}

bool is_made_of_positions(const Value *value) {
    return is_made_within(value, MAX_DEPTH);
}

Value *first_element(Builder *builder, Value *value) {
    const Inst *inst = value->inst;
    if (!value->type.rank)
        return value;
    if (inst->op == OP_ARANGE)
        return build_integer(builder, scalar_type(I32), 0);
    if (has_flag(inst, VIEW) || inst->op == OP_HINT)
        return first_element(builder, operand(inst, SOURCE));
    Value *operands[3];
    for (int i = 0; i < inst->operands.count; i++)
        operands[i] = first_element(builder, operand(inst, i));
    Value *first = build_value(builder, inst->op, element_type(value->type), inst->operands.count, operands);
    first->inst->attributes = inst->attributes;
    return first;
}

/* A matmul's scale for a block of columns is often loaded once for each column. A ring would pass all those
 * copies through shared memory, whose bandwidth the dots need. */
static void load_as_scalar(Inst *load, void *context) {
    const Schedule *schedule = context;
    const Inst *loop = load->parent->owner;
    if (load->op != OP_LOAD || !loop || loop->op != OP_FOR)
        return;
    Type tile = result(load)->type;
    if (element_count(tile) == 1 || constant_bits(&schedule->facts[result(load)->id]) != index_bits(tile))
        return;
    for (int i = 0; i < load->operands.count; i++)
        if (!is_made_of_positions(operand(load, i)))
            return;

    Builder builder = builder_before(schedule->function, load);
    Inst *scalar = build_copy(&builder, load, NULL);
    Builder before = builder_before(schedule->function, scalar);
    for (int i = 0; i < scalar->operands.count; i++)
        scalar->operands.items[i] = first_element(&before, operand(load, i));
    result(scalar)->type = element_type(tile);
    replace_value(result(load), build_broadcast(&builder, result(scalar), tile));
    erase_inst(load);
}

void load_uniform_tiles(Schedule *schedule) {
    rewrite_insts(schedule, load_as_scalar);
}

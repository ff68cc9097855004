/* A tile of fp32 that would fill a thread's registers, as a row of 65,536 logits does, must never exist all
 * at once. The emitter can work through it an element at a time (ptx/order.c), but not across a reduction
 * or a branch. These rewrites take both out of its way, and change no result. */
#include "gpu/schedule.h"

enum { MOST_SELECTED_OPS = 4 };

static bool fills_registers(const Schedule *schedule, const Value *value) {
    return float_registers(schedule, value) > count_thread_registers(schedule) * 3 / 4;
}

bool is_widened_half(const Value *value) {
    if (!is_op(value, OP_CAST) || value->type.dtype != F32)
        return false;
    return source_of(value)->type.dtype == F16 || source_of(value)->type.dtype == BF16;
}

/* Widening keeps the order, so an extremum can be taken first, while two elements share a register. */
static void reduce_before_widening(Schedule *schedule, Inst *reduce) {
    const Inst *only = sole_inst(reduce->blocks[BODY]);
    const Value *wide = operand(reduce, SOURCE);
    if (!only || (only->op != OP_MIN && only->op != OP_MAX) || !is_widened_half(wide))
        return;
    if (!fills_registers(schedule, wide) || !has_feature(schedule->target, FEATURE_MAX_NAN))
        return;

    Builder builder = builder_before(schedule->function, reduce);
    Inst *narrow = build_copy(&builder, reduce, &(ValueMap){0});
    Dtype dtype = source_of(wide)->type.dtype;
    const Block *combiner = narrow->blocks[BODY];
    narrow->operands.items[SOURCE] = source_of(wide);
    result(narrow)->type.dtype = dtype;
    first_yielded(combiner)->type.dtype = dtype;
    for (int i = 0; i < combiner->parameters.count; i++)
        combiner->parameters.items[i]->type.dtype = dtype;
    replace_value(result(reduce), build_cast(&builder, result(narrow), F32));
}

static bool is_cheap(const Block *arm) {
    int count = 0;
    for (const Inst *inst = arm->first; inst != arm->last; inst = inst->next) {
        if (!has_flag(inst, PURE) || has_flag(inst, COSTLY) || inst->op == OP_HINT)
            return false;
        /* A launch proves these only where the branch is taken. */
        if (inst->attributes.flags & ASSUMPTIONS)
            return false;
        count += !has_flag(inst, VIEW) && inst->op != OP_CONSTANT;
    }
    return count <= MOST_SELECTED_OPS;
}

static void select_instead_of_branching(Schedule *schedule, Inst *branch) {
    bool is_crowded = false;
    for (int i = 0; i < branch->results.count; i++)
        is_crowded |= fills_registers(schedule, branch->results.items[i]);
    if (!is_crowded || !is_cheap(branch->blocks[IF_THEN]) || !is_cheap(branch->blocks[IF_ELSE]))
        return;

    for (int arm = IF_THEN; arm <= IF_ELSE; arm++)
        while (branch->blocks[arm]->first->op != OP_YIELD)
            move_before(branch->blocks[arm]->first, branch);
    Builder builder = builder_before(schedule->function, branch);
    for (int i = 0; i < branch->results.count; i++) {
        Channel channel = channel_of(branch, i);
        Value *chosen = channel.outputs[CHANNEL_RESULT];
        Value *condition = build_broadcast(&builder, operand(branch, CONDITION), chosen->type);
        replace_value(chosen, BUILD(&builder, OP_SELECT, chosen->type, condition, *channel.inputs[IF_THEN],
                                    *channel.inputs[IF_ELSE]));
    }
}

static void relieve(Inst *inst, void *schedule) {
    if (inst->op == OP_REDUCE)
        reduce_before_widening(schedule, inst);
    else if (inst->op == OP_IF)
        select_instead_of_branching(schedule, inst);
}

void relieve_registers(Schedule *schedule) {
    rewrite_insts(schedule, relieve);
}

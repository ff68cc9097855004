/* Most kernels find their addresses from the grid and their scalar arguments alone. Their checks can then run
 * as a small kernel of their own, a probe, ahead of the real one. That one keeps its speed and its exact
 * results, runs only if nothing is wrong, and needs no second probe for the same sizes. */
#include "opt/opt.h"
#include "opt/reports.h"

static void note_observer(Inst *inst, void *is_found) {
    *(bool *)is_found |= has_flag(inst, ELEMENTWISE) && operand(inst, SOURCE)->type.is_pointer &&
                         !result(inst)->type.is_pointer;
}

bool observes_addresses(const Function *function) {
    bool is_found = false;
    visit_insts(function->body, note_observer, &is_found);
    return is_found;
}

static void remove_idle_effect(Inst *inst, void *context) {
    (void)context;
    if (inst->op == OP_BARRIER || inst->op == OP_ASSUME)
        erase_inst(inst);
}

/* Whatever gives a value becomes a plain load, and so stays only if a check needs it. */
static void remove_effect(Inst *access) {
    if (access->op == OP_STORE) {
        erase_inst(access);
        return;
    }
    if (access->op == OP_ATOMIC) {
        Value *value = operand(access, STORE_VALUE);
        access->operands.items[LOAD_MASK] = operand(access, STORE_MASK);
        access->operands.items[LOAD_OTHER] = value;
    }
    access->op = OP_LOAD;
    access->operands.count = op_info[OP_LOAD].operand_count;
    access->attributes = (Attributes){0};
}

Function *make_probe(const Reporter *reporter) {
    Reporter probe = {.function = copy_function(reporter->function->compiler, reporter->function),
                      .argument_count = reporter->argument_count};
    Insts accesses = find_user_accesses(&probe);
    for (int i = 0; i < accesses.count; i++)
        remove_effect(accesses.items[i]);
    visit_insts(probe.function->body, remove_idle_effect, NULL);
    remove_dead_code(probe.function);
    bool needs_memory = find_user_accesses(&probe).count || find_op(probe.function->body, OP_INLINE_PTX);
    return needs_memory || find_op(probe.function->body, OP_TIMER) ? NULL : probe.function;
}

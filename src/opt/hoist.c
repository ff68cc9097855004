/* Loop-invariant code motion. Pure ops cannot trap, so it is safe even where the loop never runs. Inner
 * loops go first, and what leaves one may then leave the next. */
#include "opt/opt.h"

static bool is_invariant(const Inst *inst, const Inst *loop) {
    for (int i = 0; i < inst->operands.count; i++)
        if (is_defined_inside(operand(inst, i), loop))
            return false;
    return has_flag(inst, PURE) && !inst->block_count;
}

static void hoist_from(Inst *loop, void *context) {
    (void)context;
    if (loop->op != OP_FOR && loop->op != OP_WHILE)
        return;
    for (int i = 0; i < loop->block_count; i++)
        FOR_EACH_INST (inst, loop->blocks[i])
            if (is_invariant(inst, loop))
                move_before(inst, loop);
}

void hoist_invariants(Function *function) {
    visit_insts(function->body, hoist_from, NULL);
}

/* In Triton a hint marks its operand in place, so kernels write `tl.multiple_of(offsets, 16)` and drop the
 * result. Such a hint is handed to the uses that follow it in its block. Beyond that it may not hold. */
#include "opt/opt.h"

enum { MOST_STACKED_HINTS = 4 };

typedef struct {
    const int *uses;
    Value **hinted; /* By value id. */
    bool has_spread;
} Spreader;

/* What a dropped hint is about; NULL for any other instruction. */
static Value *subject_of(const Spreader *spreader, const Inst *inst) {
    if (inst->op != OP_HINT || spreader->uses[result(inst)->id])
        return NULL;
    Value *value = operand(inst, SOURCE);
    for (int depth = 1; depth < MOST_STACKED_HINTS && is_op(value, OP_HINT); depth++)
        value = source_of(value);
    return value;
}

static void spread_in_block(Spreader *spreader, Block *block) {
    FOR_EACH_INST (inst, block) {
        for (int i = 0; inst->op != OP_YIELD && i < inst->operands.count; i++)
            if (spreader->hinted[operand(inst, i)->id])
                inst->operands.items[i] = spreader->hinted[operand(inst, i)->id];
        for (int i = 0; i < inst->block_count; i++)
            spread_in_block(spreader, inst->blocks[i]);
        const Value *subject = subject_of(spreader, inst);
        if (subject) {
            spreader->hinted[subject->id] = result(inst);
            spreader->has_spread = true;
        }
    }
    FOR_EACH_INST (inst, block)
        if (subject_of(spreader, inst))
            spreader->hinted[subject_of(spreader, inst)->id] = NULL;
}

void spread_hints(Function *function) {
    Spreader spreader = {.uses = count_uses(function),
                         .hinted = NEW_ARRAY(function->compiler, Value *, function->value_count)};
    spread_in_block(&spreader, function->body);
    if (spreader.has_spread)
        limit_chains(function);
}

/* What a stretch of code does to memory, as far as that decides whether accesses may be moved across it. */
#include "gpu/pipeline.h"

static bool writes(const Inst *inst) {
    return inst->op == OP_STORE || inst->op == OP_STORE_WINDOW || inst->op == OP_STORE_TENSOR ||
           inst->op == OP_ATOMIC;
}

/* No load may pass a barrier, nor an atomic or volatile load that could wait for another program. An inner
 * pipeline would upset the count of groups. */
static bool is_obstacle(const Inst *inst) {
    switch (inst->op) {
    case OP_YIELD:
    case OP_ASSUME:
    case OP_ALARM:
    case OP_PREFETCH:
    case OP_GRID_RELEASE: return false;
    default: return has_flag(inst, WRITES_MEMORY) || is_volatile(inst);
    }
}

void add_to_survey(Inst *inst, void *survey) {
    Survey *found = survey;
    found->has_dot |= inst->op == OP_DOT;
    found->may_trap |= inst->op == OP_ALARM && inst->attributes.flags & FLAG_FATAL;
    if (writes(inst)) {
        found->written |= arguments_of(found->schedule, inst);
        found->has_obstacle |= inst->op == OP_ATOMIC && !is_unused(found->schedule, inst);
    } else if (inst->op == OP_GRID_WAIT) { /* No load may pass it, but what it waits for needs no fence. */
        found->waits_for_grid = true;
    } else {
        found->has_obstacle |= is_obstacle(inst);
    }
}

Survey survey_block(const Schedule *schedule, Block *block) {
    Survey found = {.schedule = schedule};
    visit_insts(block, add_to_survey, &found);
    return found;
}

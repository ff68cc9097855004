/* Threads write shared memory through the generic proxy, and wgmma reads it through the async proxy. A writer
 * must fence between the two, before the barrier that tells the readers to go ahead. A copy by cp.async
 * counts as its thread's write once the thread has waited for it. */
#include "gpu/schedule.h"

static void fence_after_write(Inst *inst, void *function) {
    if (inst->op != OP_SHARE && inst->op != OP_WAIT_COPIES)
        return;
    Builder builder = builder_before(function, inst->next);
    build_inst(&builder, OP_PROXY_FENCE, 0, NULL);
}

void insert_fences(Schedule *schedule) {
    if (has_warpgroup_dot(schedule))
        visit_insts(schedule->function->body, fence_after_write, schedule->function);
}

/* A persistent kernel finds each tile's place by a few scalar divisions, and those take hundreds of cycles in
 * which the tensor cores have nothing to do. So a flattened loop does them a trip early, just after its inner
 * loop, whose last dot is still running then, and carries the results. */
#include "gpu/pipeline.h"

bool is_scalar_division(const Inst *inst) {
    return (inst->op == OP_DIV || inst->op == OP_REM) && !result(inst)->type.rank;
}

static Inst *find_inner_loop(const Inst *loop) {
    FOR_EACH_INST (inst, loop->blocks[BODY])
        if (inst->op == OP_FOR)
            return inst;
    return NULL;
}

static void carry_divisions(Inst *loop, void *context) {
    Schedule *schedule = context;
    Function *function = schedule->function;
    Inst *inner = overlaps_tiles(schedule, loop, OVERLAP_LOADS) ? find_inner_loop(loop) : NULL;
    if (!inner)
        return;
    Pipeline nest = {.schedule = schedule, .function = function, .loop = loop};
    find_early(&nest);
    Builder outside = builder_before(function, loop);
    Builder after = builder_before(function, inner->next);
    Iteration first = first_trip(&nest, &outside);
    Iteration next = next_trip(&nest, &after, NULL);

    Block *body = loop->blocks[BODY];
    for (const Inst *inst = body->first; inst != inner; inst = inst->next) {
        if (!is_scalar_division(inst) || !is_early(&nest, result(inst)))
            continue;
        Value *carried = add_carried(function, loop, mapped(&first.map, result(inst)));
        add_operand(function, body->last, mapped(&next.map, result(inst)));
        replace_value(result(inst), carried);
    }
    refresh_block(body);
}

void place_tiles_early(Schedule *schedule) {
    rewrite_insts(schedule, carry_divisions);
}

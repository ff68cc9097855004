/* Each wait for a warpgroup's dot is a round trip in which its threads do nothing. So in a pipelined loop, a
 * dot that needs only tiles in shared memory is issued right behind the first one, as far as registers allow:
 *
 *     before:  s = dot;  wait;  p = exp s;  d = dot;  wait
 *     after:   s = dot;  d = dot;  wait for s;  p = exp s;  wait for d */
#include "gpu/schedule.h"

/* Whether it is a slot of a ring, a tile from before the loop, or a view of either. */
static bool is_shared_throughout(Schedule *schedule, const Value *tile, const Inst *loop) {
    if (!is_shared(schedule, tile) || !outlives_iteration(tile, loop))
        return false;
    const Inst *made = viewed_value(tile)->inst;
    return made->op != OP_SLOT || !operand(made, SLOT_INDEX)->inst;
}

static bool can_lead(Schedule *schedule, const Inst *dot, const Inst *loop) {
    const Value *left = operand(dot, DOT_A);
    return (!is_defined_inside(left, loop) || is_shared_throughout(schedule, left, loop)) &&
           is_shared_throughout(schedule, operand(dot, DOT_B), loop) &&
           !is_defined_inside(operand(dot, DOT_ACCUMULATOR), loop);
}

static bool comes_after(const Inst *inst, const Inst *point) {
    for (const Inst *later = point->next; later; later = later->next)
        if (later == inst)
            return true;
    return false;
}

/* Takes along the slots and views that it needs. Returns the last that was moved, or else `point`. */
static Inst *move_up_to(Inst *inst, Inst *point) {
    if (!comes_after(inst, point))
        return point;
    for (int i = 0; i < inst->operands.count; i++)
        point = move_up_to(operand(inst, i)->inst, point);
    move_after(inst, point);
    return inst;
}

static void order_loop(Inst *loop, void *context) {
    Schedule *schedule = context;
    if (loop->op != OP_FOR || !count_rings(schedule, loop))
        return;
    /* A loop that computes operands for shared memory holds more tiles than the estimate counts. */
    if (find_op(loop->blocks[BODY], OP_SHARE))
        return;
    int registers = carried_registers(schedule, loop);

    Inst *last_leader = NULL;
    FOR_EACH_INST (inst, loop->blocks[BODY]) {
        if (last_leader && is_control_flow(inst)) /* Every dot is waited for there. */
            return;
        if (!is_warpgroup_dot(schedule, inst) || (last_leader && !can_lead(schedule, inst, loop)))
            continue;
        registers += float_registers(schedule, result(inst));
        if (registers > SUM_REGISTERS)
            return;
        if (last_leader)
            move_up_to(inst, last_leader);
        last_leader = inst;
    }
}

void order_dots(Schedule *schedule) {
    visit_insts(schedule->function->body, order_loop, schedule);
}

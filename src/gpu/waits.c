/* A warpgroup's dot runs on while its threads go ahead, so they must wait for it before they read its sum or
 * reuse its operands' memory. This pass waits for each as late as it can. A pipelined loop that only
 * accumulates keeps one iteration's dots in flight, so that tensor cores never wait for its barriers:
 *
 *     for i:  wait for copy i;  dot i;  wait for dot i-1;  barrier;  copy into the slot that dot i-1 read
 *
 * An assembler with BUG_REUSED_OPERAND may overwrite the registers of an operand that is in flight across a
 * partial wait. So while any dot reads an operand from registers, one wait covers them all. */
#include "gpu/schedule.h"

/* The dots in flight, oldest first. */
typedef VECTOR(const Inst *) Flight;

static bool reads_registers(Schedule *schedule, const Inst *dot) {
    return !is_shared(schedule, operand(dot, DOT_A));
}

static Inst *insert_wait(Schedule *schedule, Inst *before, int pending) {
    Builder builder = builder_before(schedule->function, before);
    Inst *wait = build_inst(&builder, OP_WAIT_DOTS, 0, NULL);
    wait->attributes.pending = pending;
    return wait;
}

/* Within a block. */

static bool forbids_partial_wait(Schedule *schedule, const Flight *flight) {
    for (int i = 0; i < flight->count; i++)
        if (reads_registers(schedule, flight->items[i]))
            return works_around(schedule->target, BUG_REUSED_OPERAND);
    return false;
}

static void wait_for_oldest(Schedule *schedule, Flight *flight, int count, Inst *before) {
    if (forbids_partial_wait(schedule, flight))
        count = flight->count;
    Inst *wait = insert_wait(schedule, before, flight->count - count);
    for (int i = 0; i < count; i++) {
        const Inst *dot = flight->items[i];
        if (!reads_registers(schedule, dot))
            add_operand(schedule->function, wait, operand(dot, DOT_A));
        add_operand(schedule->function, wait, operand(dot, DOT_B));
    }
    flight->count -= count;
    for (int i = 0; i < flight->count; i++)
        flight->items[i] = flight->items[i + count];
}

/* A dot that accumulates in place queues up behind the one before it, and does not read its registers. */
static bool reads_result(const Schedule *schedule, const Inst *inst, const Inst *dot) {
    bool is_chained = is_warpgroup_dot(schedule, inst) && accumulates_in_place(schedule, inst);
    for (int i = 0; i < inst->operands.count; i++)
        if (operand(inst, i)->inst == dot && !(is_chained && i == DOT_ACCUMULATOR))
            return true;
    return false;
}

static bool ends_all_dots(const Inst *inst) {
    bool frees_slot = inst->op == OP_WAIT_COPIES || inst->op == OP_MBARRIER_ARRIVE;
    return frees_slot || is_control_flow(inst) || inst->op == OP_YIELD;
}

/* How many of the oldest dots in flight must be over before `inst`. */
static int count_needed(const Schedule *schedule, const Flight *flight, const Inst *inst) {
    if (ends_all_dots(inst))
        return flight->count;
    for (int count = flight->count; count > 0; count--)
        if (reads_result(schedule, inst, flight->items[count - 1]))
            return count;
    return 0;
}

/* From one iteration to the next. */

/* Whether its sum goes round the loop in the registers that it came in, and only the yield uses it. */
static bool is_sum_carried(const Schedule *schedule, const Inst *dot, const Inst *loop) {
    const Value *home = home_of_sum(schedule, dot);
    int index;
    if (!home || home->inst || find_channel(home, &index) != loop)
        return false;
    return schedule->uses[result(dot)->id] == 1 &&
           *channel_of(loop, index).inputs[CHANNEL_YIELDED] == result(dot);
}

/* Whether it may still be in flight as the next iteration begins. */
static bool can_trail(Schedule *schedule, const Inst *dot, const Inst *loop) {
    if (!is_sum_carried(schedule, dot, loop) || !outlives_iteration(operand(dot, DOT_B), loop))
        return false;
    return reads_registers(schedule, dot) || outlives_iteration(operand(dot, DOT_A), loop);
}

/* Whether it may stay so until its own successor has started: nothing else then touches its registers. */
static bool can_span_iterations(Schedule *schedule, const Inst *dot, const Inst *loop) {
    return accumulates_in_place(schedule, dot) && !reads_registers(schedule, dot) &&
           can_trail(schedule, dot, loop);
}

static const Ring *ring_refilled_by(const Schedule *schedule, const Inst *inst) {
    for (int i = 0; i < schedule->rings.count; i++)
        if (schedule->rings.items[i].refill == inst)
            return &schedule->rings.items[i];
    return NULL;
}

/* The slot that the iteration before has read is free only once its dots are over, in every warp. Where TMA
 * alone fills slots, the release says so if it follows the wait. */
static void free_slot(Schedule *schedule, const Ring *ring, const Inst *loop, int pending) {
    if (ring == find_lone_tma_ring(schedule, loop)) {
        insert_wait(schedule, ring->acquire, pending);
        move_before(ring->release, ring->acquire);
        return;
    }
    insert_wait(schedule, ring->refill, pending);
    Builder builder = builder_before(schedule->function, ring->refill);
    build_inst(&builder, OP_BARRIER, 0, NULL);
}

/* Whether the dots that a loop has left in flight must be over before `inst`. */
static bool needs_loop_finished(const Inst *inst, const Inst *loop) {
    if (ends_all_dots(inst) || inst->op == OP_DOT)
        return true;
    for (int i = 0; i < inst->operands.count; i++)
        if (operand(inst, i)->inst == loop && operand(inst, i)->type.rank)
            return true;
    return false;
}

static void wait_after_loop(Schedule *schedule, Inst *loop, const Flight *flight) {
    Inst *user = loop->next;
    while (!needs_loop_finished(user, loop))
        user = user->next;
    Inst *wait = insert_wait(schedule, user, 0);
    for (int i = 0; i < flight->count; i++) {
        for (int side = DOT_A; side <= DOT_B; side++) {
            Value *tile = viewed_value(operand(flight->items[i], side));
            if (is_shared(schedule, tile) && !is_defined_inside(tile, loop))
                add_operand(schedule->function, wait, tile);
        }
    }
}

/* Returns whether it could. Every dot must come before the first refill. */
static bool span_iterations(Schedule *schedule, Inst *loop) {
    Flight flight = {0};
    const Ring *first_refilled = NULL;
    FOR_EACH_INST (inst, loop->blocks[BODY]) {
        if (!first_refilled)
            first_refilled = ring_refilled_by(schedule, inst);
        if (is_control_flow(inst) && contains_flag(inst, COSTLY))
            return false;
        if (!is_warpgroup_dot(schedule, inst))
            continue;
        if (first_refilled || !can_span_iterations(schedule, inst, loop))
            return false;
        PUSH(schedule->compiler, flight, inst);
    }
    if (!first_refilled || !flight.count)
        return false;
    free_slot(schedule, first_refilled, loop, flight.count);
    wait_after_loop(schedule, loop, &flight);
    return true;
}

/* Where warpgroups take turns, a turn is one iteration's last dot and the next one's first. No wait may come
 * between them, since the other warpgroup cannot fill the gap. */

/* Whether it leaves alone every register that the last iteration's dot may still be using. */
static bool can_precede_wait(Schedule *schedule, const Inst *inst, const Inst *loop) {
    if (is_warpgroup_dot(schedule, inst))
        return !reads_registers(schedule, inst) && !is_defined_inside(operand(inst, DOT_ACCUMULATOR), loop);
    if (inst->op == OP_MBARRIER_ARRIVE || inst->op == OP_MBARRIER_WAIT)
        return !(inst->attributes.flags & FLAG_PRODUCER);
    bool is_on_scalars = has_flag(inst, PURE) && !inst->block_count && !result(inst)->type.rank;
    return is_on_scalars || has_flag(inst, VIEW) || inst->op == OP_SLOT || inst->op == OP_FETCH;
}

/* Returns whether it could leave the flight that reaches the loop's yield as it is. */
static bool trail_into_next_iteration(Schedule *schedule, Inst *loop, const Flight *flight) {
    if (!suits_turns(schedule, loop))
        return false;
    for (int i = 0; i < flight->count; i++)
        if (!can_trail(schedule, flight->items[i], loop))
            return false;
    /* A wait of their own would make the assembler serialise every dot, so they share the first. */
    Inst *wait = loop->blocks[BODY]->first;
    while (can_precede_wait(schedule, wait, loop))
        wait = wait->next;
    if (wait->op != OP_WAIT_DOTS)
        return false;
    move_after(find_lone_tma_ring(schedule, loop)->release, wait);
    wait_after_loop(schedule, loop, flight);
    return true;
}

static void add_waits(Schedule *schedule, Block *block) {
    Flight flight = {0};
    FOR_EACH_INST (inst, block) {
        int needed = count_needed(schedule, &flight, inst);
        if (needed && inst == block->last && trail_into_next_iteration(schedule, block->owner, &flight))
            return;
        if (needed)
            wait_for_oldest(schedule, &flight, needed, inst);
        if (is_warpgroup_dot(schedule, inst))
            PUSH(schedule->compiler, flight, inst);
        if (!is_control_flow(inst) || (inst->op == OP_FOR && span_iterations(schedule, inst)))
            continue;
        for (int i = 0; i < inst->block_count; i++)
            add_waits(schedule, inst->blocks[i]);
    }
}

void insert_dot_waits(Schedule *schedule) {
    add_waits(schedule, schedule->function->body);
}

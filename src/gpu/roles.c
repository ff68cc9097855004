/* A warp that both multiplies and drives TMA holds up its warpgroup at each copy, and starts none while it is
 * busy. So a kernel that has registers to spare gets one more warp, the producer, which only fills its rings:
 *
 *     consumers:  open the ring;  meet;  for i:  wait for slot i;  dots;  release slot i-1       meet
 *     producer:                   meet;  for i:  acquire slot i-1;  copy i+n-1 into it           meet
 *
 * The schedule stays one program, in which flags say who does what. A role's own code is what is left of it
 * without the other's effects. Both compute the scalars that both need. */
#include "gpu/pipeline.h"

#include "ir/dependence.h"

/* What the producer can take over. */

static bool fills_ring(const Inst *inst) {
    return inst->op == OP_COPY_TENSOR || inst->op == OP_SIGNAL_COPIES ||
           inst->attributes.flags & FLAG_PRODUCER;
}

typedef struct {
    Schedule *schedule;
    Survey kernel;
    const bool *needs_consumers; /* By value id. */
    bool is_possible;
} Assigner;

/* Both roles must load the same value, and only the consumers test the assertions that guard a load. */
static bool can_load_twice(const Assigner *assigner, const Inst *load) {
    uint64_t arguments = with_aliases(assigner->schedule, arguments_of(assigner->schedule, load));
    return !is_volatile(load) && !assigner->kernel.may_trap && !(arguments & assigner->kernel.written);
}

/* Whether a warp on its own could not compute it. */
static bool takes_all_warps(const Inst *inst, const void *context) {
    const Assigner *assigner = context;
    if (!inst->results.count || inst->op == OP_BUFFER || inst->op == OP_SLOT)
        return false;
    if (placement_of(assigner->schedule, result(inst))->allocation || inst->op == OP_FETCH ||
        inst->op == OP_DOT)
        return true;
    return inst->op == OP_LOAD ? !can_load_twice(assigner, inst) : !has_flag(inst, PURE);
}

static bool involves_producer(const Inst *inst) {
    return fills_ring(inst) || inst->op == OP_GRID_WAIT || inst->op == OP_GRID_RELEASE;
}

/* The consumers can tell it a condition, but not the bounds of a `for`. A `while` without a ring might wait
 * for memory, so it stays in the code of both, and would have to be told at every test. */
static void check_duty(Inst *inst, void *context) {
    Assigner *assigner = context;
    if (inst->op == OP_WHILE && !find_op(inst->blocks[WHILE_BODY], OP_COPY_TENSOR))
        assigner->is_possible &= !is_steered(assigner->needs_consumers, inst);
    if (!involves_producer(inst))
        return;
    for (int i = 0; i < inst->operands.count; i++)
        assigner->is_possible &= !assigner->needs_consumers[operand(inst, i)->id];
    for (const Inst *owner = inst->parent->owner; owner; owner = owner->parent->owner)
        assigner->is_possible &= owner->op != OP_FOR || !is_steered(assigner->needs_consumers, owner);
}

/* Whether it pays. */

/* Then a program has a multiprocessor to itself, and the producer displaces no other. */
static bool runs_alone(const Schedule *schedule, const Inst *loop) {
    return loop_registers(schedule, loop) >= HALF_THE_REGISTERS ||
           2 * schedule->shared_bytes > schedule->target->shared_bytes;
}

/* Filling a ring takes long where it finds the next tile's place, or has small loads that go by cp.async.
 * Elsewhere the short delay even helps, by putting the two warpgroups out of step. */
static bool has_busy_producer(const Inst *loop) {
    bool is_busy = find_op(loop->blocks[BODY], OP_SIGNAL_COPIES);
    for (const Inst *owner = loop; owner; owner = owner->parent->owner)
        is_busy |= (owner->attributes.flags & FLAG_FLATTEN) != 0;
    return is_busy;
}

static bool gains_from_producer(const Schedule *schedule) {
    if (schedule->thread_bits != CONSUMER_BITS || schedule->options->max_registers)
        return false;
    bool gains = false;
    for (int i = 0; i < schedule->rings.count; i++) {
        const Inst *release = schedule->rings.items[i].release;
        if (!release)
            continue;
        const Inst *loop = release->parent->owner;
        /* A ring that shares its loop with another relies on that one's barriers. */
        if (!find_lone_tma_ring(schedule, loop) || loop_registers(schedule, loop) > SUM_REGISTERS)
            return false;
        gains |= has_busy_producer(loop) && runs_alone(schedule, loop);
    }
    return gains;
}

/* The flags. */

static void join_opening(Inst *initialization) {
    Inst *inst = initialization;
    while (inst->op != OP_BARRIER)
        inst = inst->next;
    inst->attributes.flags |= FLAG_BOTH_ROLES;
}

/* The producer's last cp.async must land too, so it takes part in all that closes a ring. */
static void join_closing(Inst *invalidation) {
    Inst *inst = invalidation;
    for (; inst->op != OP_WAIT_COPIES; inst = inst->previous)
        if (inst->op == OP_BARRIER)
            inst->attributes.flags |= FLAG_BOTH_ROLES;
    inst->attributes.flags |= FLAG_BOTH_ROLES;
    if (inst->previous->op == OP_COMMIT_COPIES)
        inst->previous->attributes.flags |= FLAG_BOTH_ROLES;
}

static void assign_role(Inst *inst, void *context) {
    const Assigner *assigner = context;
    if (inst->op == OP_MBARRIER_INIT)
        join_opening(inst);
    if (inst->op == OP_MBARRIER_INVAL)
        join_closing(inst);
    if (!involves_producer(inst))
        return;
    inst->attributes.flags |= fills_ring(inst) ? FLAG_PRODUCER_ROLE : FLAG_BOTH_ROLES;
    for (Inst *owner = inst->parent->owner; owner; owner = owner->parent->owner)
        if (is_steered(assigner->needs_consumers, owner))
            owner->attributes.flags |= FLAG_BOTH_ROLES;
}

static void assume_load_is_steady(Inst *inst, void *context) {
    const Assigner *assigner = context;
    if (inst->op == OP_LOAD)
        assume_apart(assigner->schedule, arguments_of(assigner->schedule, inst), assigner->kernel.written);
}

void add_producer(Schedule *schedule) {
    Block *body = schedule->function->body;
    if (!gains_from_producer(schedule) || !has_warpgroup_dot(schedule) || find_op(body, OP_INLINE_PTX))
        return;
    Assigner assigner = {.schedule = schedule, .kernel = survey_block(schedule, body), .is_possible = true};
    assigner.needs_consumers = find_dependents(schedule->function, takes_all_warps, &assigner);
    visit_insts(body, check_duty, &assigner);
    if (!assigner.is_possible)
        return;

    visit_insts(body, assign_role, &assigner);
    Schedule producer = project_role(schedule, ROLE_PRODUCER);
    assigner.schedule = &producer;
    visit_insts(producer.function->body, assume_load_is_steady, &assigner);
    schedule->separation = producer.separation;
}

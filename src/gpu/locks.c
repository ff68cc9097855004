/* Programs that add to a partial result under a lock go one at a time, so each wait for memory counts:
 *
 *     while atomic_cas(lock, 0, 1) == 1:  pass
 *     if load(count) != 0:  sum += load(partial)
 *     store(partial, sum)
 *
 * As written, each try at the lock waits for a fence, and the load in the arm waits for the load before it.
 */
#include "gpu/schedule.h"

/* The scalar atomic of a loop that does nothing else; or NULL. */
static Inst *find_spin(const Inst *loop) {
    if (loop->op != OP_WHILE || loop->results.count || loop->blocks[WHILE_BODY]->first->op != OP_YIELD)
        return NULL;
    Inst *atomic = NULL;
    FOR_EACH_INST (inst, loop->blocks[WHILE_TEST]) {
        if (inst->op == OP_ATOMIC && !atomic)
            atomic = inst;
        else if (!has_flag(inst, PURE) && inst->op != OP_YIELD)
            return NULL;
    }
    return atomic && !result(atomic)->type.rank ? atomic : NULL;
}

/* Nothing comes between the tries, so the first one's release serves the rest. */
static void release_once(Function *function, Inst *loop, Inst *atomic) {
    const Block *test = loop->blocks[WHILE_TEST];
    Builder builder = builder_before(function, loop);
    ValueMap first_try = {0};
    for (const Inst *inst = test->first; inst != test->last; inst = inst->next)
        build_copy(&builder, inst, &first_try);

    Value *has_failed = mapped(&first_try, first_yielded(test));
    Inst *branch = build_inst(&builder, OP_IF, 1, &has_failed);
    for (int arm = IF_THEN; arm <= IF_ELSE; arm++) {
        Builder inside = builder_at_end(function, add_block(function, branch), loop->span);
        build_inst(&inside, OP_YIELD, 0, NULL);
    }
    move_before(loop, branch->blocks[IF_THEN]->last);
    atomic->attributes.atomic.ordering &= ~ORDER_RELEASE;
}

/* Then the load is safe whichever arm is taken. */
static bool is_stored_after(const Inst *load, const Inst *branch) {
    for (const Inst *inst = branch->next; has_flag(inst, PURE) || inst->op == OP_STORE; inst = inst->next)
        if (inst->op == OP_STORE && pointers_of(inst) == pointers_of(load) &&
            *mask_of(inst) == *mask_of(load))
            return true;
    return false;
}

static bool can_precede(const Inst *load, const Inst *branch) {
    for (int i = 0; i < load->operands.count; i++)
        if (is_defined_inside(operand(load, i), branch))
            return false;
    return !is_volatile(load) && is_stored_after(load, branch);
}

/* Each of these could keep the store from being reached. */
static bool may_stop(const Block *arm) {
    return find_op(arm, OP_ALARM) || find_op(arm, OP_INLINE_PTX) || find_op(arm, OP_WHILE);
}

static void hoist_opening_loads(Inst *branch, Block *arm) {
    FOR_EACH_INST (inst, arm) {
        if (inst->op == OP_LOAD && can_precede(inst, branch))
            move_before(inst, branch);
        else if (!has_flag(inst, PURE))
            return;
    }
}

/* Only while the lock is surely held, which is until the first write. Elsewhere a branch might be all that
 * keeps a load behind another program's flag. */
static void load_before_branches(const Inst *spin) {
    for (Inst *inst = spin->next; inst; inst = inst->next) {
        if (inst->op == OP_IF && !may_stop(inst->blocks[IF_THEN]) && !may_stop(inst->blocks[IF_ELSE])) {
            hoist_opening_loads(inst, inst->blocks[IF_THEN]);
            hoist_opening_loads(inst, inst->blocks[IF_ELSE]);
        }
        if (contains_flag(inst, WRITES_MEMORY))
            return;
    }
}

static void hasten_lock(Inst *loop, void *context) {
    const Schedule *schedule = context;
    Inst *atomic = find_spin(loop);
    if (!atomic)
        return;
    if (atomic->attributes.atomic.ordering & ORDER_ACQUIRE)
        load_before_branches(loop);
    if (atomic->attributes.atomic.ordering & ORDER_RELEASE)
        release_once(schedule->function, loop, atomic);
}

void hasten_locks(Schedule *schedule) {
    rewrite_insts(schedule, hasten_lock);
}

/* A warpgroup's dot runs on while its threads go ahead, so it must be settled before its sum is read or its
 * operands' memory is used again. This pass settles each as late as it can. A pipelined loop that only
 * accumulates keeps one iteration's dots in flight, so that tensor cores never wait for its barriers:
 *
 *     for i:  await i;  dot i;  settle dot i-1;  barrier;  copy into the slot that dot i-1 read
 *
 * An assembler with BUG_REUSED_OPERAND may overwrite the registers of an operand that is in flight across a
 * partial wait. So while any dot reads an operand from registers, all are settled together. */
#include "gpu/kernel.h"

typedef VECTOR(const Inst *) Flight;

static bool is_asynchronous(const Kernel *kernel, const Inst *inst) {
    return inst && inst->op == OP_DOT && plan_dot(kernel, inst).engine == ENGINE_WARPGROUP;
}

bool accumulates_in_place(const Kernel *kernel, const Inst *dot) {
    const Value *sum = operand(dot, 2);
    return kernel->uses[sum->id] == 1 && defining_block(sum) == dot->parent &&
           (!sum->inst || is_asynchronous(kernel, sum->inst));
}

static bool reads_registers(Kernel *kernel, const Inst *dot) {
    return !placement_of(kernel, operand(dot, 0))->is_shared;
}

static Inst *insert_settle(Kernel *kernel, Inst *before, int pending) {
    Builder builder = builder_before(kernel->function, before);
    Inst *settle = build_inst(&builder, OP_SETTLE, 0, NULL);
    settle->attributes.immediate = (uint64_t)pending;
    return settle;
}

static void settle_oldest(Kernel *kernel, Flight *flight, int count, Inst *before) {
    for (int i = 0; i < flight->count; i++)
        if (reads_registers(kernel, flight->items[i]) && works_around(kernel->target, BUG_REUSED_OPERAND))
            count = flight->count;
    Inst *settle = insert_settle(kernel, before, flight->count - count);
    for (int i = 0; i < count; i++)
        for (int side = reads_registers(kernel, flight->items[i]); side < 2; side++)
            add_operand(kernel->function, settle, operand(flight->items[i], side));
    flight->count -= count;
    for (int i = 0; i < flight->count; i++)
        flight->items[i] = flight->items[i + count];
}

/* How many of the oldest dots in flight must be over before `inst`. */
static int needed_by(const Kernel *kernel, const Flight *flight, const Inst *inst) {
    if (is_control_flow(inst) || inst->op == OP_YIELD || inst->op == OP_AWAIT || inst->op == OP_ARRIVE)
        return flight->count;
    int read = is_asynchronous(kernel, inst) && accumulates_in_place(kernel, inst) ? 2 : inst->operands.count;
    for (int count = flight->count; count > 0; count--)
        for (int i = 0; i < read; i++)
            if (operand(inst, i)->inst == flight->items[count - 1])
                return count;
    return 0;
}

static bool is_steady(const Value *tile, const Inst *loop) {
    return is_op(viewed_value(tile), OP_SLOT) || !is_defined_inside(viewed_value(tile), loop);
}

/* Whether nothing but the dot itself touches its sum from one iteration to the next. */
static bool can_span_iterations(Kernel *kernel, const Inst *dot, const Inst *loop) {
    const Value *sum = operand(dot, 2);
    return !sum->inst && accumulates_in_place(kernel, dot) && kernel->uses[result(dot)->id] == 1 &&
           *channel_of(loop, sum->index - 1).inputs[1] == result(dot) && !reads_registers(kernel, dot) &&
           is_steady(operand(dot, 0), loop) && is_steady(operand(dot, 1), loop);
}

/* Where the copy engine alone fills slots, its signal serves for the barrier, once it follows the settle. */
static void free_slot(Kernel *kernel, Inst *first_copy, int pending) {
    Inst *arrive = NULL, *receive = NULL;
    bool needs_barrier = false;
    FOR_EACH_INST (inst, first_copy->parent) {
        arrive = inst->op == OP_ARRIVE ? inst : arrive;
        receive = inst->op == OP_RECEIVE ? inst : receive;
        needs_barrier |= inst->op == OP_COPY_ASYNC;
    }
    if (needs_barrier || !arrive || !receive) {
        Builder builder = builder_before(kernel->function, insert_settle(kernel, first_copy, pending)->next);
        build_inst(&builder, OP_BARRIER, 0, NULL);
        return;
    }
    insert_settle(kernel, receive, pending);
    erase_inst(arrive);
    insert_inst(receive->parent, receive, arrive);
}

static bool span_iterations(Kernel *kernel, Inst *loop) {
    Flight flight = {0};
    Inst *first_copy = NULL;
    FOR_EACH_INST (inst, loop->blocks[0]) {
        first_copy = !first_copy && is_copy(inst) ? inst : first_copy;
        if (is_control_flow(inst) && contains_flag(inst, COSTLY))
            return false;
        if (!is_asynchronous(kernel, inst))
            continue;
        if (first_copy || !can_span_iterations(kernel, inst, loop))
            return false;
        PUSH(kernel->compiler, flight, inst);
    }
    if (!first_copy || !flight.count)
        return false;
    free_slot(kernel, first_copy, flight.count);
    Inst *last = insert_settle(kernel, loop->next, 0);
    for (int i = 0; i < 2 * flight.count; i++) {
        Value *tile = viewed_value(operand(flight.items[i / 2], i % 2));
        if (!is_defined_inside(tile, loop))
            add_operand(kernel->function, last, tile);
    }
    return true;
}

static void settle_block(Kernel *kernel, Block *block) {
    Flight flight = {0};
    FOR_EACH_INST (inst, block) {
        int count = needed_by(kernel, &flight, inst);
        if (count)
            settle_oldest(kernel, &flight, count, inst);
        if (is_asynchronous(kernel, inst)) {
            PUSH(kernel->compiler, flight, inst);
            kernel->uses_warpgroups = true;
        } else if (inst->op == OP_FOR && span_iterations(kernel, inst)) {
            kernel->uses_warpgroups = true;
        } else if (is_control_flow(inst)) {
            for (int i = 0; i < inst->block_count; i++)
                settle_block(kernel, inst->blocks[i]);
        }
    }
}

void settle_dots(Kernel *kernel) {
    settle_block(kernel, kernel->function->body);
}

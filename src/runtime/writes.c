/* Finds the arguments that a kernel may store through, so that a launch can refuse memory that is read-only.
 * It follows each store's address back to the parameters that it was computed from. An address that was
 * itself loaded from memory belongs to no argument. */
#include "runtime/kernel.h"

typedef struct {
    const Function *function;
    bool *is_seen;
    Values pending;
} Search;

static void follow(Search *search, Value *value) {
    if (!search->is_seen[value->id]) {
        search->is_seen[value->id] = true;
        PUSH(search->function->compiler, search->pending, value);
    }
}

static void follow_stores(Search *search, const Block *block) {
    FOR_EACH_INST (inst, block) {
        if (inst->op == OP_STORE || inst->op == OP_STORE_WINDOW || inst->op == OP_ATOMIC)
            follow(search, operand(inst, 0));
        for (int i = 0; i < inst->block_count; i++)
            follow_stores(search, inst->blocks[i]);
    }
}

static void follow_channels(Search *search, const Inst *inst, const Value *value) {
    for (int i = 0; i < inst->results.count; i++) {
        Channel channel = channel_of(inst, i);
        for (int output = 0; output < channel.output_count; output++)
            if (channel.outputs[output] == value) {
                follow(search, *channel.inputs[0]);
                follow(search, *channel.inputs[1]);
            }
    }
}

static void follow_sources(Search *search, const Value *value) {
    const Inst *inst = value->inst ? value->inst : value->block->owner;
    if (!inst || has_flag(inst, READS_MEMORY))
        return;
    if (is_control_flow(inst)) {
        follow_channels(search, inst, value);
        return;
    }
    int first = inst->op == OP_SELECT, end = inst->op == OP_OFFSET ? 1 : inst->operands.count;
    for (int i = first; i < end; i++)
        follow(search, operand(inst, i));
}

void find_written_parameters(const Function *function, Slot *slots) {
    Search search = {function, NEW_ARRAY(function->compiler, bool, function->value_count)};
    follow_stores(&search, function->body);
    while (search.pending.count)
        follow_sources(&search, search.pending.items[--search.pending.count]);
    for (int i = 0; i < function->parameters.count; i++)
        slots[i].is_written = slots[i].is_pointer && search.is_seen[function->body->parameters.items[i]->id];
}

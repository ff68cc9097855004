/* Finds the arguments that a kernel may store through, so that those which are read-only can be refused.
 * It follows each store's address back to the parameters that it was computed from. An address that was
 * itself loaded from memory belongs to no argument. */
#include "ir/origins.h"

typedef struct {
    const Function *function;
    const Inst **writers; /* By value id. */
    const Inst *store;    /* The one being followed. */
    Values pending;
} Search;

static void follow(Search *search, Value *value) {
    if (!search->writers[value->id]) {
        search->writers[value->id] = search->store;
        PUSH(search->function->compiler, search->pending, value);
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
    int first = inst->op == OP_SELECT;
    int end = inst->op == OP_OFFSET ? 1 : inst->operands.count;
    for (int i = first; i < end; i++)
        follow(search, operand(inst, i));
}

/* Whether the instruction may store where this operand points. */
static bool is_address(const Inst *inst, int index) {
    if (inst->op == OP_INLINE_PTX)
        return is_volatile(inst) && operand(inst, index)->type.dtype == U64;
    return index == POINTERS &&
           (inst->op == OP_STORE || inst->op == OP_STORE_WINDOW || inst->op == OP_ATOMIC);
}

static void follow_store(Inst *inst, void *context) {
    Search *search = context;
    search->store = inst;
    for (int i = 0; i < inst->operands.count; i++)
        if (is_address(inst, i))
            follow(search, operand(inst, i));
    while (search->pending.count)
        follow_sources(search, search->pending.items[--search->pending.count]);
}

const Inst *const *find_writers(const Function *function) {
    Search search = {.function = function,
                     .writers = NEW_ARRAY(function->compiler, const Inst *, function->value_count)};
    visit_insts(function->body, follow_store, &search);
    return search.writers;
}

typedef struct {
    const Inst *const *writers;
    bool is_found;
} Elsewhere;

static void find_made_pointer(Inst *inst, void *context) {
    Elsewhere *elsewhere = context;
    for (int i = 0; inst->op == OP_INLINE_PTX && i < inst->operands.count; i++)
        elsewhere->is_found |= is_address(inst, i);
    if (!inst->results.count || !result(inst)->type.is_pointer || !elsewhere->writers[result(inst)->id])
        return;
    if (is_control_flow(inst))
        return;
    bool is_derived = false;
    for (int i = 0; i < inst->operands.count; i++)
        is_derived |= operand(inst, i)->type.is_pointer;
    elsewhere->is_found |= !is_derived || has_flag(inst, READS_MEMORY);
}

bool writes_elsewhere(const Function *function) {
    Elsewhere elsewhere = {.writers = find_writers(function)};
    visit_insts(function->body, find_made_pointer, &elsewhere);
    return elsewhere.is_found;
}

/* Finds the values that a launch's sizes cannot tell: those that come from memory, through arithmetic or
 * through the choice of a branch or a number of trips. Marks are only ever added, so repeating the walk until
 * none is settles what loops carry. */
#include "safety/formulas.h"

typedef struct {
    bool *is_loaded;
    bool has_changed;
} Search;

static void mark(Search *search, const Value *value) {
    search->has_changed |= !search->is_loaded[value->id];
    search->is_loaded[value->id] = true;
}

static bool has_loaded_operand(const Search *search, const Inst *inst, int count) {
    for (int i = 0; i < count; i++)
        if (search->is_loaded[operand(inst, i)->id])
            return true;
    return false;
}

static bool is_steered_by_memory(const Search *search, const Inst *inst) {
    switch (inst->op) {
    case OP_FOR: return has_loaded_operand(search, inst, FOR_CARRIED);
    case OP_WHILE: return has_loaded_operand(search, inst->blocks[WHILE_TEST]->last, 1);
    default: return has_loaded_operand(search, inst, 1);
    }
}

static void follow_channels(Search *search, const Inst *inst) {
    bool is_steered = is_steered_by_memory(search, inst);
    if (is_steered && inst->op == OP_FOR)
        mark(search, inst->blocks[BODY]->parameters.items[0]);
    for (int i = 0; i < inst->results.count; i++) {
        Channel channel = channel_of(inst, i);
        bool is_fed =
            search->is_loaded[(*channel.inputs[0])->id] || search->is_loaded[(*channel.inputs[1])->id];
        for (int j = 0; (is_steered || is_fed) && j < channel.output_count; j++)
            mark(search, channel.outputs[j]);
    }
}

/* Only the device knows an address as a number. */
static bool observes_address(const Inst *inst) {
    if (!has_flag(inst, ELEMENTWISE) || inst->op == OP_SELECT)
        return false;
    return operand(inst, SOURCE)->type.is_pointer != result(inst)->type.is_pointer;
}

static void follow(Inst *inst, void *context) {
    Search *search = context;
    if (is_control_flow(inst)) {
        follow_channels(search, inst);
        return;
    }
    bool is_loaded = has_flag(inst, READS_MEMORY) || observes_address(inst) ||
                     has_loaded_operand(search, inst, inst->operands.count);
    if (inst->block_count) {
        const Inst *combined = inst->blocks[BODY]->last;
        is_loaded |= has_loaded_operand(search, combined, combined->operands.count);
    }
    for (int i = 0; is_loaded && i < inst->results.count; i++)
        mark(search, inst->results.items[i]);
}

const bool *find_loaded_values(const Function *function) {
    Search search = {.is_loaded = NEW_ARRAY(function->compiler, bool, function->value_count)};
    do {
        search.has_changed = false;
        visit_insts(function->body, follow, &search);
    } while (search.has_changed);
    return search.is_loaded;
}

/* Marks are only ever added, so repeating the walk until none is covers what loops carry. */
#include "ir/dependence.h"

typedef struct {
    IsSource *is_source;
    const void *context;
    bool *is_dependent;
    bool has_changed;
} Search;

static void mark(Search *search, const Value *value) {
    search->has_changed |= !search->is_dependent[value->id];
    search->is_dependent[value->id] = true;
}

/* Among the first `count`. */
static bool has_dependent_operand(const bool *is_dependent, const Inst *inst, int count) {
    for (int i = 0; i < count; i++)
        if (is_dependent[operand(inst, i)->id])
            return true;
    return false;
}

bool is_steered(const bool *is_dependent, const Inst *control_flow) {
    switch (control_flow->op) {
    case OP_FOR: return has_dependent_operand(is_dependent, control_flow, FOR_CARRIED);
    case OP_WHILE: return is_dependent[first_yielded(control_flow->blocks[WHILE_TEST])->id];
    default: return is_dependent[operand(control_flow, CONDITION)->id];
    }
}

static void follow_channels(Search *search, const Inst *inst) {
    const bool *is_dependent = search->is_dependent;
    bool is_chosen = is_steered(is_dependent, inst);
    if (is_chosen && inst->op == OP_FOR)
        mark(search, loop_index(inst));
    for (int i = 0; i < inst->results.count; i++) {
        Channel channel = channel_of(inst, i);
        bool is_fed = is_dependent[(*channel.inputs[0])->id] || is_dependent[(*channel.inputs[1])->id];
        for (int j = 0; (is_chosen || is_fed) && j < channel.output_count; j++)
            mark(search, channel.outputs[j]);
    }
}

static void follow(Inst *inst, void *context) {
    Search *search = context;
    if (is_control_flow(inst)) {
        follow_channels(search, inst);
        return;
    }
    bool depends = search->is_source(inst, search->context) ||
                   has_dependent_operand(search->is_dependent, inst, inst->operands.count);
    if (inst->block_count) {
        const Inst *combined = inst->blocks[BODY]->last;
        depends |= has_dependent_operand(search->is_dependent, combined, combined->operands.count);
    }
    for (int i = 0; depends && i < inst->results.count; i++)
        mark(search, inst->results.items[i]);
}

const bool *find_dependents(const Function *function, IsSource *is_source, const void *context) {
    Search search = {.is_source = is_source,
                     .context = context,
                     .is_dependent = NEW_ARRAY(function->compiler, bool, function->value_count)};
    do {
        search.has_changed = false;
        visit_insts(function->body, follow, &search);
    } while (search.has_changed);
    return search.is_dependent;
}

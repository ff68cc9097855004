/* Finds the parameter that each pointer derives from, so that an access is checked against that argument's
 * storage and a fault can name it. A pointer made from an integer, or that may come from either of two
 * parameters, has no known origin. Origins only ever move from unset to one parameter to unknown, so
 * repeating the walk until nothing changes decides the values that loops carry. */
#include "ir/origins.h"

enum { UNSET = -2 };

typedef struct {
    int *origins;
    bool changed;
} Search;

static void merge(Search *search, const Value *value, int origin) {
    int *known = &search->origins[value->id];
    if (!value->type.is_pointer || origin == UNSET || *known == origin || *known == UNKNOWN_ORIGIN)
        return;
    *known = *known == UNSET ? origin : UNKNOWN_ORIGIN;
    search->changed = true;
}

static void follow_channels(Search *search, const Inst *inst) {
    for (int index = 0; index < inst->results.count; index++) {
        Channel channel = channel_of(inst, index);
        for (int i = 0; i < channel.output_count; i++)
            for (int j = 0; j < COUNT_OF(channel.inputs); j++)
                merge(search, channel.outputs[i], search->origins[(*channel.inputs[j])->id]);
    }
}

static void follow_operands(Search *search, const Inst *inst) {
    bool is_derived = false;
    for (int i = 0; i < inst->operands.count && !inst->block_count; i++)
        if (inst->results.count && operand(inst, i)->type.is_pointer) {
            merge(search, result(inst), search->origins[operand(inst, i)->id]);
            is_derived = true;
        }
    for (int i = 0; i < inst->results.count && !is_derived; i++)
        merge(search, inst->results.items[i], UNKNOWN_ORIGIN);
}

static void follow_block(Search *search, const Block *block) {
    FOR_EACH_INST (inst, block) {
        if (!is_control_flow(inst)) {
            follow_operands(search, inst);
            continue;
        }
        follow_channels(search, inst);
        for (int i = 0; i < inst->block_count; i++)
            follow_block(search, inst->blocks[i]);
        follow_channels(search, inst);
    }
}

const int *find_origins(const Function *function) {
    Search search = {.origins = NEW_ARRAY(function->compiler, int, function->value_count)};
    for (int id = 0; id < function->value_count; id++)
        search.origins[id] = UNSET;
    for (int i = 0; i < function->body->parameters.count; i++)
        merge(&search, function->body->parameters.items[i], i);
    do {
        search.changed = false;
        follow_block(&search, function->body);
    } while (search.changed);
    return search.origins;
}

/* Dead code removal. It marks from the effects instead of counting uses, since a value that a loop only
 * carries round to itself has uses and is dead all the same. */
#include "opt/opt.h"

typedef struct {
    Function *function;
    bool *live; /* By value id. */
    Values pending;
} Marker;

static void mark_value(Marker *marker, Value *value) {
    if (!marker->live[value->id])
        PUSH(marker->function->compiler, marker->pending, value);
    marker->live[value->id] = true;
}

/* Among a loop's operands. */
static int first_carried(const Inst *loop) {
    return loop->op == OP_FOR ? FOR_CARRIED : 0;
}

/* Marks what the instruction needs in order to run at all. What it carries is marked channel by channel. */
static void mark_needs(Marker *marker, const Inst *inst) {
    bool is_loop = inst->op == OP_FOR || inst->op == OP_WHILE;
    int count = is_loop ? first_carried(inst) : inst->operands.count;
    for (int i = 0; i < count; i++)
        mark_value(marker, operand(inst, i));
    if (inst->block_count && inst->op != OP_FOR && inst->op != OP_IF)
        mark_needs(marker, inst->blocks[WHILE_TEST]->last);
}

static void mark_definition(Marker *marker, const Value *value) {
    int index;
    const Inst *carrier = find_channel(value, &index);
    if (carrier) {
        Channel channel = channel_of(carrier, index);
        for (int i = 0; i < channel.output_count; i++)
            mark_value(marker, channel.outputs[i]);
        mark_value(marker, *channel.inputs[0]);
        mark_value(marker, *channel.inputs[1]);
    }
    if (value->inst)
        mark_needs(marker, value->inst);
}

/* A `while` that may never end has an effect. If it waits on memory, its atomics or volatile loads show that.
 */
static bool has_effect(const Inst *inst) {
    if (inst->op == OP_WHILE && !contains_flag(inst, READS_MEMORY))
        return true;
    for (int i = 0; i < inst->block_count; i++)
        FOR_EACH_INST (inner, inst->blocks[i])
            if (has_effect(inner))
                return true;
    return inst->op != OP_YIELD && (has_flag(inst, WRITES_MEMORY) || is_volatile(inst));
}

static void mark_effect(Inst *inst, void *marker) {
    if (has_effect(inst))
        mark_needs(marker, inst);
}

static void remove_at(Values *values, int index, bool renumber) {
    for (values->count--; index < values->count; index++) {
        values->items[index] = values->items[index + 1];
        if (renumber)
            values->items[index]->index = index;
    }
}

static void remove_channel(Inst *inst, int index) {
    remove_at(&inst->results, index, true);
    if (inst->op != OP_IF)
        remove_at(&inst->operands, first_carried(inst) + index, false);
    for (int i = 0; i < inst->block_count; i++) {
        if (inst->op != OP_IF)
            remove_at(&inst->blocks[i]->parameters, index + (inst->op == OP_FOR), true);
        if (inst->op != OP_WHILE || i == 1)
            remove_at(&inst->blocks[i]->last->operands, index, false);
    }
}

/* Outer instructions go first: a `while` that lost its last load would seem to have gained an effect. */
static void sweep(const Marker *marker, Block *block) {
    FOR_EACH_INST (inst, block) {
        bool is_needed = inst->op == OP_YIELD || has_effect(inst);
        for (int i = inst->results.count - 1; i >= 0; i--)
            if (marker->live[inst->results.items[i]->id])
                is_needed = true;
            else if (is_control_flow(inst))
                remove_channel(inst, i);
        if (!is_needed)
            erase_inst(inst);
        for (int i = 0; is_needed && i < inst->block_count; i++)
            sweep(marker, inst->blocks[i]);
    }
}

void remove_dead_code(Function *function) {
    Marker marker = {.function = function,
                     .live = NEW_ARRAY(function->compiler, bool, function->value_count)};
    visit_insts(function->body, mark_effect, &marker);
    while (marker.pending.count)
        mark_definition(&marker, marker.pending.items[--marker.pending.count]);
    sweep(&marker, function->body);
}

/* A layout spreads from a tile, forwards and backwards, through the ops that work in any layout. It stops at
 * tiles that already have one. */
#include "gpu/choose.h"

/* The outputs of a channel are the same registers, so they all get their layout at once. */
static void assign(Chooser *chooser, Value *value, Layout layout) {
    if (!value->type.rank || placement_of(chooser->schedule, value)->has_layout)
        return;
    int index;
    const Inst *carrier = find_channel(value, &index);
    Channel channel = carrier ? channel_of(carrier, index) : (Channel){.outputs = {value}, .output_count = 1};
    for (int i = 0; i < channel.output_count; i++) {
        set_layout(chooser->schedule, channel.outputs[i], layout);
        PUSH(chooser->schedule->compiler, chooser->pending, channel.outputs[i]);
    }
}

static void assign_operands(Chooser *chooser, const Inst *inst, int first, Layout layout) {
    for (int i = first; i < inst->operands.count; i++)
        assign(chooser, operand(inst, i), operand_layout(inst, i, layout));
}

/* Into the operands of what defines the value, where they share its layout. */
static void flood_backwards(Chooser *chooser, const Value *value, Layout layout) {
    int index;
    const Inst *carrier = find_channel(value, &index);
    if (carrier) {
        Channel channel = channel_of(carrier, index);
        for (int i = 0; i < COUNT_OF(channel.inputs); i++)
            assign(chooser, *channel.inputs[i], layout);
        return;
    }
    const Inst *inst = value->inst;
    /* Threads would hold copies of the halves, and of each step before them twice as many. */
    if (ends_network_step(chooser, inst) && threads_holding(&layout, doubled_bit(inst)))
        return;
    switch (inst->op) {
    case OP_LOAD:
    case OP_ATOMIC: assign_operands(chooser, inst, 0, access_layout(chooser->schedule, inst, &layout)); break;
    case OP_DOT: assign_operands(chooser, inst, DOT_ACCUMULATOR, layout); break;
    case OP_GATHER: assign_operands(chooser, inst, GATHER_INDICES, layout); break;
    case OP_REDUCE:
    case OP_HISTOGRAM:
    case OP_FETCH: break;
    default: assign_operands(chooser, inst, 0, layout);
    }
}

static void assign_results(Chooser *chooser, const Inst *inst, Layout layout) {
    for (int i = 0; i < inst->results.count; i++)
        assign(chooser, inst->results.items[i], layout);
}

/* From one use of a value into the results of its user. */
static void flood_forwards(Chooser *chooser, Use use, Layout layout) {
    const Inst *inst = use.inst;
    switch (inst->op) {
    case OP_YIELD: assign(chooser, inst->parent->owner->results.items[use.index], layout); break;
    case OP_FOR: assign(chooser, inst->results.items[use.index - FOR_CARRIED], layout); break;
    case OP_WHILE: assign(chooser, inst->results.items[use.index], layout); break;
    case OP_RESHAPE:
    case OP_PERMUTE: assign_results(chooser, inst, layout_after_view(inst, layout)); break;
    case OP_SPLIT: assign_results(chooser, inst, layout_after_split(chooser->schedule, inst, layout)); break;
    case OP_BROADCAST:
        if (ends_network_step(chooser, inst))
            assign_results(chooser, inst, layout_after_doubling(chooser->schedule, inst, layout));
        break;
    case OP_REDUCE:
        assign_results(chooser, inst, reduced_layout(inst, layout));
        assign_operands(chooser, inst, 0, layout);
        break;
    case OP_DOT:
        if (use.index == DOT_ACCUMULATOR)
            assign_results(chooser, inst, layout);
        break;
    case OP_GATHER:
        if (same_shape(operand(inst, use.index)->type, result(inst)->type))
            assign_results(chooser, inst, layout);
        break;
    default:
        if (has_flag(inst, ELEMENTWISE) || inst->op == OP_SCAN || inst->op == OP_INLINE_PTX)
            assign_results(chooser, inst, layout);
    }
}

void flood(Chooser *chooser, Value *seed, Layout layout) {
    assign(chooser, seed, layout);
    for (int next = 0; next < chooser->pending.count; next++) {
        const Value *value = chooser->pending.items[next];
        const Notes *notes = &chooser->notes[value->id];
        layout = *layout_of(chooser->schedule, value);
        flood_backwards(chooser, value, layout);
        bool binds_users = !notes->is_index && !is_op(viewed_value(value), OP_FETCH);
        for (int i = 0; binds_users && i < notes->uses.count; i++)
            flood_forwards(chooser, notes->uses.items[i], layout);
    }
    chooser->pending.count = 0;
}

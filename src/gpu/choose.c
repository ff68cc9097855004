/* Layout assignment. Anchors have a layout that they want: first dots, then memory accesses from the largest
 * down. Each in turn floods its layout as far as it can, forwards and backwards, through the ops that work in
 * any layout, and stops at tiles that already have one. Conversions end up where two floods meet. */
#include "gpu/kernel.h"

#include <stdlib.h>

typedef struct {
    Inst *inst;
    int index;
} Use;

typedef struct {
    VECTOR(Use) uses;
    bool is_index;  /* Made of nothing but positions, scalars and broadcasts. */
    bool feeds_dot; /* On its way to being the left operand of a dot. */
} Notes;

typedef struct {
    Inst *inst;
    int weight, order;
} Anchor;

typedef struct {
    Kernel *kernel;
    Notes *notes; /* By value id. */
    Values pending, tiles;
    VECTOR(Inst *) dots;
    VECTOR(Anchor) accesses;
} Chooser;

static bool is_access(const Inst *inst) {
    return inst->op == OP_LOAD || inst->op == OP_STORE || inst->op == OP_ATOMIC;
}

static bool is_load(const Value *value) {
    value = viewed_value(value);
    return is_op(value, OP_LOAD) || is_op(value, OP_FETCH) || is_prefetched(value);
}

/* The outputs of a channel are the same registers, so they all get their layout at once. */
static void assign(Chooser *chooser, Value *value, Layout layout) {
    if (!value->type.rank || placement_of(chooser->kernel, value)->has_layout)
        return;
    int index;
    const Inst *carrier = find_channel(value, &index);
    Channel channel = carrier ? channel_of(carrier, index) : (Channel){.outputs = {value}, .output_count = 1};
    for (int i = 0; i < channel.output_count; i++) {
        Placement *placement = placement_of(chooser->kernel, channel.outputs[i]);
        placement->has_layout = true;
        placement->layout = layout;
        PUSH(chooser->kernel->compiler, chooser->pending, channel.outputs[i]);
    }
}

static void assign_operands(Chooser *chooser, const Inst *inst, int first, Layout layout) {
    for (int i = first; i < inst->operands.count; i++)
        assign(chooser, operand(inst, i), operand_layout(inst, i, layout));
}

static void flood_backwards(Chooser *chooser, const Value *value, Layout layout) {
    int index;
    const Inst *inst = value->inst, *carrier = find_channel(value, &index);
    if (carrier) {
        Channel channel = channel_of(carrier, index);
        assign(chooser, *channel.inputs[0], layout);
        assign(chooser, *channel.inputs[1], layout);
    } else if (is_access(inst)) {
        assign_operands(chooser, inst, 0, access_layout(chooser->kernel, inst, &layout));
    } else if (inst->op != OP_REDUCE && inst->op != OP_HISTOGRAM && inst->op != OP_FETCH) {
        assign_operands(chooser, inst, inst->op == OP_DOT ? 2 : inst->op == OP_GATHER, layout);
    }
}

static void flood_forwards(Chooser *chooser, Use use, Layout layout) {
    const Inst *inst = use.inst;
    if (inst->op == OP_YIELD || is_control_flow(inst)) {
        const Inst *carrier = inst->op == OP_YIELD ? inst->parent->owner : inst;
        assign(chooser, carrier->results.items[use.index - (inst->op == OP_FOR ? 3 : 0)], layout);
    } else if (inst->op == OP_RESHAPE || inst->op == OP_PERMUTE || inst->op == OP_SPLIT) {
        assign(chooser, result(inst), layout_after_view(inst, layout));
    } else if (has_flag(inst, ELEMENTWISE) || inst->op == OP_SCAN || inst->op == OP_REDUCE ||
               (inst->op == OP_DOT && use.index == 2) ||
               (inst->op == OP_GATHER && same_shape(operand(inst, use.index)->type, result(inst)->type))) {
        for (int i = 0; i < inst->results.count; i++)
            assign(chooser, inst->results.items[i],
                   inst->op == OP_REDUCE ? reduced_layout(inst, layout) : layout);
        if (inst->op == OP_REDUCE)
            assign_operands(chooser, inst, 0, layout);
    }
}

static void flood(Chooser *chooser, Value *seed, Layout layout) {
    assign(chooser, seed, layout);
    for (int next = 0; next < chooser->pending.count; next++) {
        const Value *value = chooser->pending.items[next];
        const Notes *notes = &chooser->notes[value->id];
        layout = *layout_of(chooser->kernel, value);
        flood_backwards(chooser, value, layout);
        bool binds_users = !notes->is_index && !is_op(viewed_value(value), OP_FETCH);
        for (int i = 0; binds_users && i < notes->uses.count; i++)
            flood_forwards(chooser, notes->uses.items[i], layout);
    }
    chooser->pending.count = 0;
}

static void classify(Chooser *chooser, const Inst *inst) {
    Value *value = result(inst);
    bool is_view = has_flag(inst, VIEW) || inst->op == OP_SPLIT;
    bool is_index =
        inst->op == OP_ARANGE || is_view || (has_flag(inst, ELEMENTWISE) && !has_flag(inst, COSTLY));
    for (int i = 0; i < inst->operands.count && inst->op != OP_BROADCAST; i++)
        is_index &= !operand(inst, i)->type.rank || chooser->notes[operand(inst, i)->id].is_index;
    chooser->notes[value->id].is_index = is_index;
    Placement *placement = placement_of(chooser->kernel, value);
    placement->is_remade = is_index || is_view || inst->op == OP_FETCH;
    placement->is_shared = inst->op == OP_BUFFER || inst->op == OP_SLOT;
}

static void take_notes(Inst *inst, void *context) {
    Chooser *chooser = context;
    Compiler *compiler = chooser->kernel->compiler;
    for (int i = 0; i < inst->operands.count; i++)
        PUSH(compiler, chooser->notes[operand(inst, i)->id].uses, ((Use){inst, i}));
    if (inst->results.count == 1)
        classify(chooser, inst);
    for (int i = 0; i < inst->results.count; i++) {
        const Placement *placement = placement_of(chooser->kernel, inst->results.items[i]);
        if (!placement->is_remade && !placement->is_shared)
            PUSH(compiler, chooser->tiles, inst->results.items[i]);
    }
    if (inst->op == OP_DOT)
        PUSH(compiler, chooser->dots, inst);
    if (is_access(inst)) {
        Access access = access_of(chooser->kernel, inst);
        int weight = VECTOR_BYTES * element_count(access.type) + count_bits(vector_bits(access, UINT32_MAX));
        PUSH(compiler, chooser->accesses, ((Anchor){inst, weight, chooser->accesses.count}));
    }
}

static void note_dot_input(Chooser *chooser, const Value *value) {
    Notes *notes = &chooser->notes[value->id];
    if (notes->feeds_dot || notes->is_index)
        return;
    notes->feeds_dot = true;
    for (int i = 0; value->inst && has_flag(value->inst, ELEMENTWISE) && i < value->inst->operands.count; i++)
        note_dot_input(chooser, operand(value->inst, i));
}

/* A left operand that is computed stays in registers if its warps hold whole rows; so must a dot that feeds
 * it. */
static bool wants_whole_rows(const Chooser *chooser, const Inst *dot) {
    return chooser->notes[result(dot)->id].feeds_dot || !is_load(operand(dot, 0));
}

static void anchor_dots(Chooser *chooser) {
    Kernel *kernel = chooser->kernel;
    for (int i = 0; i < chooser->dots.count; i++)
        note_dot_input(chooser, operand(chooser->dots.items[i], 0));
    for (int by_rows = 1; by_rows >= 0; by_rows--)
        for (int i = 0; i < chooser->dots.count; i++) {
            const Inst *dot = chooser->dots.items[i];
            if (wants_whole_rows(chooser, dot) == by_rows)
                flood(chooser, result(dot), accumulator_layout(kernel, dot, by_rows));
        }
    for (int i = 0; i < chooser->dots.count; i++) {
        const Inst *dot = chooser->dots.items[i];
        Layout *layout = &placement_of(kernel, result(dot))->layout;
        if (!suits_accumulator(kernel, dot, layout))
            *layout = accumulator_layout(kernel, dot, wants_whole_rows(chooser, dot));
        DotPlan plan = plan_dot(kernel, dot);
        /* Where several warps need the same rows, they had better share out the work of computing them. */
        Layout left = dot_operand_layout(&plan, 0, layout);
        if (plan.engine >= ENGINE_WARP && !is_load(operand(dot, 0)) &&
            count_bits(warp_bits(&left)) + 1 >= kernel->thread_bits - LANE_BITS)
            flood(chooser, operand(dot, 0), left);
    }
}

static int heavier_first(const void *left, const void *right) {
    const Anchor *a = left, *b = right;
    return a->weight != b->weight ? b->weight - a->weight : a->order - b->order;
}

static void anchor_accesses(Chooser *chooser) {
    if (chooser->accesses.count)
        qsort(chooser->accesses.items, (size_t)chooser->accesses.count, sizeof(Anchor), heavier_first);
    for (int i = 0; i < chooser->accesses.count; i++) {
        const Inst *inst = chooser->accesses.items[i].inst;
        flood(chooser, inst->op == OP_LOAD ? result(inst) : operand(inst, 1),
              access_layout(chooser->kernel, inst, NULL));
    }
}

static int larger_first(const void *left, const void *right) {
    const Value *a = *(Value *const *)left, *b = *(Value *const *)right;
    int excess = element_count(b->type) - element_count(a->type);
    return excess ? excess : a->id - b->id;
}

/* The largest go first, since a flood passes backwards through a broadcast but not forwards. What is computed
 * from a prefetched tile and nothing else follows the order that the tile arrived in. */
static void anchor_leftovers(Chooser *chooser) {
    if (chooser->tiles.count)
        qsort(chooser->tiles.items, (size_t)chooser->tiles.count, sizeof(Value *), larger_first);
    for (int i = 0; i < chooser->tiles.count; i++) {
        Value *tile = chooser->tiles.items[i];
        Layout layout = default_layout(tile->type, chooser->kernel->thread_bits);
        for (int j = 0; has_flag(tile->inst, ELEMENTWISE) && j < tile->inst->operands.count; j++)
            if (is_op(operand(tile->inst, j), OP_FETCH))
                layout =
                    *layout_of(chooser->kernel, operand(operand(operand(tile->inst, j)->inst, 0)->inst, 0));
        flood(chooser, tile, layout);
    }
}

static void place_ring(Inst *copy, void *kernel) {
    if (!is_copy(copy))
        return;
    Value *ring = operand(operand(copy, 0)->inst, 0);
    Placement *placement = placement_of(kernel, ring);
    if (copy->op == OP_COPY_WINDOW) {
        placement->layout = default_layout(ring->type, ((Kernel *)kernel)->thread_bits);
        placement->swizzle = row_swizzle(
            ring->type, ((Kernel *)kernel)->tensor_maps.items[copy->attributes.immediate].columns);
        return;
    }
    placement->layout = access_layout(kernel, copy, NULL);
    placement->swizzle = row_swizzle(ring->type, written_axis(ring->type, &placement->layout));
}

void choose_layouts(Kernel *kernel) {
    Chooser chooser = {kernel, NEW_ARRAY(kernel->compiler, Notes, kernel->function->value_count)};
    visit_insts(kernel->function->body, take_notes, &chooser);
    visit_insts(kernel->function->body, place_ring, kernel);
    anchor_dots(&chooser);
    anchor_accesses(&chooser);
    anchor_leftovers(&chooser);
}

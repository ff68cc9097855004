/* Layout assignment. Anchors have a layout that they want: first dots, then sorting networks, then memory
 * accesses from the largest down. Each in turn floods its layout as far as it can. Conversions end up where
 * two floods meet. */
#include "gpu/choose.h"

#include <stdlib.h>

static bool is_load(const Value *value) {
    value = viewed_value(value);
    return is_op(value, OP_LOAD) || is_op(value, OP_FETCH) || is_prefetched(value);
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
    return chooser->notes[result(dot)->id].feeds_dot || !is_load(operand(dot, DOT_A));
}

static void flood_from_dots(Chooser *chooser, bool by_rows) {
    for (int i = 0; i < chooser->dots.count; i++) {
        const Inst *dot = chooser->dots.items[i];
        if (wants_whole_rows(chooser, dot) == by_rows)
            flood(chooser, result(dot), accumulator_layout(chooser->schedule, dot, by_rows));
    }
}

/* Where several warps need the same rows, they had better share out the work of computing them. */
static void flood_from_left_operand(Chooser *chooser, const Inst *dot) {
    Schedule *schedule = chooser->schedule;
    DotPlan plan = plan_dot(schedule, dot);
    Layout left = dot_operand_layout(&plan, DOT_A, layout_of(schedule, result(dot)));
    int copying_warp_bits = schedule->thread_bits - LANE_BITS - count_bits(warp_bits(&left));
    if (takes_fragments(&plan) && !is_load(operand(dot, DOT_A)) && copying_warp_bits <= 1)
        flood(chooser, operand(dot, DOT_A), left);
}

static void anchor_dots(Chooser *chooser) {
    Schedule *schedule = chooser->schedule;
    for (int i = 0; i < chooser->dots.count; i++)
        note_dot_input(chooser, operand(chooser->dots.items[i], DOT_A));
    flood_from_dots(chooser, true);
    flood_from_dots(chooser, false);
    for (int i = 0; i < chooser->dots.count; i++) {
        const Inst *dot = chooser->dots.items[i];
        /* Another dot's flood may have got here first. */
        if (!suits_accumulator(schedule, dot, layout_of(schedule, result(dot))))
            set_layout(schedule, result(dot),
                       accumulator_layout(schedule, dot, wants_whole_rows(chooser, dot)));
        flood_from_left_operand(chooser, dot);
    }
}

/* Finding a layout surveys the whole kernel, so a network that is refused one does not ask at every step. */
static void anchor_networks(Chooser *chooser) {
    Schedule *schedule = chooser->schedule;
    const Inst *refused = NULL;
    for (int i = 0; i < chooser->reductions.count; i++) {
        Inst *reduce = chooser->reductions.items[i];
        Value *tile = operand(reduce, SOURCE);
        if (!halved_bit(reduce) || placement_of(schedule, tile)->has_layout)
            continue;
        if (refused && are_of_one_network(refused, reduce))
            continue;
        Layout layout;
        if (find_network_layout(schedule, reduce, &layout))
            flood(chooser, tile, layout);
        else
            refused = reduce;
    }
}

static int heavier_first(const void *left, const void *right) {
    const Anchor *a = left;
    const Anchor *b = right;
    if (element_count(a->type) != element_count(b->type))
        return element_count(b->type) - element_count(a->type);
    if (a->yields != b->yields)
        return a->yields - b->yields;
    if (a->vector_bits != b->vector_bits)
        return b->vector_bits - a->vector_bits;
    return a->order - b->order;
}

/* Beside a narrower type, a store or an atomic would write half of each sector at a time, which is slow.
 * Shorter vectors for the narrower type cost little, so the widest that would suffer lends its layout. */
static const Inst *find_widest_store(const Chooser *chooser, const Inst *anchor) {
    GlobalAccess leading = access_of(chooser->schedule, anchor);
    uint32_t shortest = vector_bits(leading, UINT32_MAX);
    const Inst *widest = anchor;
    for (int i = 0; i < chooser->accesses.count; i++) {
        const Inst *inst = chooser->accesses.items[i].inst;
        if (inst->op == OP_LOAD || inst->parent != anchor->parent)
            continue;
        GlobalAccess access = access_of(chooser->schedule, inst);
        if (element_bytes(access.type) <= element_bytes(leading.type) ||
            !same_shape(access.type, leading.type))
            continue;
        uint32_t vector = vector_bits(access, UINT32_MAX);
        bool is_full = element_bytes(access.type) << count_bits(vector) == VECTOR_BYTES;
        if (is_full && vector != shortest && !(vector & ~shortest)) {
            shortest = vector;
            widest = inst;
        }
    }
    return widest;
}

/* The index bits along which tiles of this shape are reduced. */
static uint32_t reduced_bits(const Chooser *chooser, Type type) {
    uint32_t bits = 0;
    for (int i = 0; i < chooser->reductions.count; i++) {
        const Inst *reduce = chooser->reductions.items[i];
        if (same_shape(operand(reduce, SOURCE)->type, type))
            bits |= axis_bits(type, reduce->attributes.axis);
    }
    return bits;
}

/* The instructions that are done once for all the rows of such a tile, whose columns lie along `axis`. */
static int count_shared_by_rows(const Chooser *chooser, Type type, uint32_t axis) {
    Type row = type;
    for (int i = 0; i < type.rank; i++)
        if (!(axis_bits(type, i) & axis))
            row.shape[i] = 1;
    int count = 0;
    for (int i = 0; i < chooser->elementwise.count; i++)
        count += same_shape(result(chooser->elementwise.items[i])->type, row);
    return count;
}

/* Threads that share a row have to exchange their parts of every reduction. So where a thread has several
 * rows, warps take different ones instead, as do lanes that would share no cache line anyway. The price is
 * that a thread has more columns, and repeats whatever depends on the column alone. */
static Layout with_rows_dealt_out(const Chooser *chooser, GlobalAccess access, Layout layout) {
    enum { MOST_WARP_BITS = 2, MOST_REPEATED = 32 };
    uint32_t axis = reduced_bits(chooser, access.type);
    uint32_t rows = layout.registers & ~(axis | vector_bits(access, layout.registers));
    if (!axis || !rows || count_shared_by_rows(chooser, access.type, axis) > MOST_REPEATED)
        return layout;

    uint32_t lanes = axis & lane_bits(&layout) & bits_beyond_line(access) & ~contiguous_axis(access);
    uint32_t warps = axis & warp_bits(&layout);
    bool spares_shared_memory = count_bits(warps) <= smaller(count_bits(rows), MOST_WARP_BITS);
    if (!spares_shared_memory)
        warps = 0;
    Layout dealt = with_bits_traded(layout, lanes | warps, rows);
    if (access.gather && excess_cost(access.gather, &dealt) > 0)
        return with_bits_traded(layout, warps, rows);
    return dealt;
}

/* Only a kernel with no dot is likely to be bound by its stores or its reductions. */
static Layout anchor_layout(const Chooser *chooser, const Inst *anchor) {
    const Schedule *schedule = chooser->schedule;
    if (chooser->dots.count)
        return access_layout(schedule, anchor, NULL);
    const Inst *model = find_widest_store(chooser, anchor);
    return with_rows_dealt_out(chooser, access_of(schedule, model), access_layout(schedule, model, NULL));
}

/* For each element. One that loses its vector costs about two thirds of one that passes through shared
 * memory. */
static int cost_in_layout(const Schedule *schedule, const Anchor *anchor, const Layout *offered) {
    Layout taken = access_layout(schedule, anchor->inst, offered);
    if (!same_layout(&taken, offered))
        return 3 * element_bytes(anchor->type);
    bool has_vector = vector_bits(access_of(schedule, anchor->inst), offered->registers);
    return anchor->vector_bits && !has_vector ? 2 * element_bytes(anchor->type) : 0;
}

static int burden_of(const Chooser *chooser, const Anchor *anchor) {
    Layout offered = access_layout(chooser->schedule, anchor->inst, NULL);
    int burden = 0;
    for (int i = 0; i < chooser->accesses.count; i++) {
        const Anchor *other = &chooser->accesses.items[i];
        if (other->axis != anchor->axis && same_shape(other->type, anchor->type))
            burden += cost_in_layout(chooser->schedule, other, &offered);
    }
    return burden;
}

/* Where a kernel transposes, it computes in the layout of the side that burdens the other least. */
static void weigh_burdens(const Chooser *chooser) {
    Anchor *anchors = chooser->accesses.items;
    for (int i = 0; i < chooser->accesses.count; i++)
        anchors[i].burden = burden_of(chooser, &anchors[i]);
    for (int i = 0; i < chooser->accesses.count; i++)
        for (int j = 0; j < chooser->accesses.count; j++)
            if (anchors[j].burden < anchors[i].burden)
                anchors[i].yields |= same_shape(anchors[j].type, anchors[i].type);
}

static void anchor_accesses(Chooser *chooser) {
    if (!chooser->dots.count)
        weigh_burdens(chooser);
    if (chooser->accesses.count)
        qsort(chooser->accesses.items, (size_t)chooser->accesses.count, sizeof(Anchor), heavier_first);
    for (int i = 0; i < chooser->accesses.count; i++) {
        const Inst *inst = chooser->accesses.items[i].inst;
        if (!placement_of(chooser->schedule, data_of(inst))->has_layout)
            flood(chooser, data_of(inst), anchor_layout(chooser, inst));
    }
}

static int larger_first(const void *left, const void *right) {
    const Value *a = *(Value *const *)left;
    const Value *b = *(Value *const *)right;
    int excess = element_count(b->type) - element_count(a->type);
    return excess ? excess : a->id - b->id;
}

static Value *buffer_of(const Value *slot) {
    return operand(slot->inst, SLOT_BUFFER);
}

/* What is computed from a pipelined tile and nothing else follows the order that the tile arrived in. */
static Layout leftover_layout(Schedule *schedule, const Value *tile) {
    const Inst *inst = tile->inst;
    for (int i = inst->operands.count - 1; i >= 0; i--)
        if (has_flag(inst, ELEMENTWISE) && is_op(operand(inst, i), OP_FETCH))
            return *layout_of(schedule, buffer_of(source_of(operand(inst, i))));
    return default_layout(tile->type, schedule->thread_bits);
}

/* The largest go first, since a flood passes backwards through a broadcast but not forwards. */
static void anchor_leftovers(Chooser *chooser) {
    if (chooser->tiles.count)
        qsort(chooser->tiles.items, (size_t)chooser->tiles.count, sizeof(Value *), larger_first);
    for (int i = 0; i < chooser->tiles.count; i++)
        flood(chooser, chooser->tiles.items[i], leftover_layout(chooser->schedule, chooser->tiles.items[i]));
}

static void place_buffer(Inst *copy, void *context) {
    Schedule *schedule = context;
    if (!is_copy(copy) && copy->op != OP_SHARE_INTO)
        return;
    const Value *buffer = buffer_of(operand(copy, COPY_DESTINATION));
    Placement *placement = placement_of(schedule, buffer);
    uint32_t along;
    if (copy->op != OP_COPY_ASYNC) {
        placement->layout = default_layout(buffer->type, schedule->thread_bits);
        along = schedule->tensor_maps.items[copy->attributes.tensor_map].columns;
    } else {
        placement->layout = access_layout(schedule, copy, NULL);
        along = written_axis(buffer->type, &placement->layout);
    }
    placement->swizzle = row_swizzle(buffer->type, along);
}

void choose_layouts(Schedule *schedule) {
    Chooser chooser = {.schedule = schedule,
                       .notes = NEW_ARRAY(schedule->compiler, Notes, schedule->function->value_count)};
    schedule->gathers = find_gathers(schedule);
    take_notes(&chooser);
    visit_insts(schedule->function->body, place_buffer, schedule);
    anchor_dots(&chooser);
    anchor_networks(&chooser);
    anchor_accesses(&chooser);
    anchor_leftovers(&chooser);
}

/* Sorting networks, and the butterfly networks of Hadamard and Fourier transforms. Each step of one halves
 * its tile along an index bit, by a reduction or by splits, and a broadcast then doubles it again.
 *
 * That is a few instructions where registers hold the bit, shuffles as well where lanes do, and a barrier too
 * where warps do. With so many steps, their layout matters more than that of any access. */
#include "gpu/schedule.h"

enum { SPLIT_BIT = 1 };

uint32_t halved_bit(const Inst *inst) {
    if (inst->op != OP_REDUCE)
        return inst->op == OP_SPLIT ? SPLIT_BIT : 0;
    uint32_t axis = axis_bits(operand(inst, SOURCE)->type, inst->attributes.axis);
    return count_bits(axis) == 1 ? axis : 0;
}

uint32_t doubled_bit(const Inst *inst) {
    if (inst->op != OP_BROADCAST || !operand(inst, SOURCE)->type.rank)
        return 0;
    uint32_t added = 0;
    FOR_EACH_BIT (bit, index_bits(result(inst)->type))
        added |= source_index(inst, bit) ? 0 : bit;
    return count_bits(added) == 1 ? added : 0;
}

Layout layout_after_doubling(const Schedule *schedule, const Inst *broadcast, Layout layout) {
    Layout doubled = layout_after_view(broadcast, layout);
    return with_spare_threads(doubled, doubled_bit(broadcast), schedule->thread_bits);
}

/* Sorting networks. These return to each bit many times, so one layout serves for all their steps. */

/* Fewer than these save less than it costs to convert what goes in and what comes out. */
enum { FEWEST_HALVINGS = 16 };

typedef struct {
    Inst *step;
    int elements;
    Traffic traffic;
    int halvings;
    bool has_inner_access; /* It may run many times for each time that the network does. */
} Network;

/* Steps differ in shape, but a reshape keeps the index bits. */
static void survey_inst(Inst *inst, void *context) {
    Network *network = context;
    uint32_t bit = inst->op == OP_REDUCE ? halved_bit(inst) : 0;
    if (bit && element_count(operand(inst, SOURCE)->type) == network->elements) {
        network->traffic.along[trailing_zeros(bit)] += inst->operands.count;
        network->halvings += inst->operands.count;
    }
    if (is_access(inst) && element_count(data_of(inst)->type) >= network->elements)
        network->has_inner_access |= !ancestor_in(inst->parent, network->step);
}

/* The survey depends on nothing else of a step. */
bool are_of_one_network(const Inst *a, const Inst *b) {
    int elements = element_count(operand(a, SOURCE)->type);
    return a->parent == b->parent && element_count(operand(b, SOURCE)->type) == elements;
}

bool find_network_layout(const Schedule *schedule, Inst *reduce, Layout *layout) {
    if (schedule->budget.is_frugal)
        return false;
    Type type = operand(reduce, SOURCE)->type;
    Network network = {.step = reduce, .elements = element_count(type)};
    visit_insts(schedule->function->body, survey_inst, &network);
    *layout = layout_for_traffic(type, &network.traffic, schedule->thread_bits);
    return network.halvings >= FEWEST_HALVINGS && !network.has_inner_access;
}

/* Butterflies. These split along each bit once, and a split needs its bit in registers. So the tile is
 * converted every few steps, and each time the registers get as many of the coming bits as they can hold. */

/* One way forwards from a split. */
typedef struct {
    const Value *tile;
    uint32_t origins[MAX_TILE_BITS]; /* For each of its index bits, that of the split's operand; or 0. */
} Trail;

static bool moves_elements(const Inst *inst) {
    return inst->op == OP_SPLIT || doubled_bit(inst) || (inst->results.count && is_renaming(result(inst)));
}

static bool continues_trail(const Inst *inst, const Trail *trail) {
    bool uses_tile = false;
    for (int i = 0; i < inst->operands.count; i++)
        uses_tile |= operand(inst, i) == trail->tile;
    return uses_tile && (has_flag(inst, ELEMENTWISE) || moves_elements(inst));
}

static Trail followed(const Trail *trail, const Inst *inst) {
    Trail next = {.tile = result(inst)};
    FOR_EACH_BIT (bit, index_bits(next.tile->type)) {
        uint32_t source = has_flag(inst, ELEMENTWISE) ? bit : source_index(inst, bit);
        next.origins[trailing_zeros(bit)] = source ? trail->origins[trailing_zeros(source)] : 0;
    }
    return next;
}

/* Marks the bits of the next `room` splits, this one among them. Returns whether the tile doubles again. */
static bool look_ahead(const Inst *split, int room, Traffic *traffic) {
    Trail trail = {.tile = operand(split, SOURCE)};
    FOR_EACH_BIT (bit, index_bits(trail.tile->type))
        trail.origins[trailing_zeros(bit)] = bit;
    bool doubles = false;
    for (const Inst *inst = split; inst; inst = inst->next) {
        if (!continues_trail(inst, &trail))
            continue;
        uint32_t origin = trail.origins[trailing_zeros(SPLIT_BIT)];
        if (inst->op == OP_SPLIT && origin && room)
            traffic->along[trailing_zeros(origin)] = room--;
        doubles |= doubled_bit(inst) != 0;
        trail = followed(&trail, inst);
    }
    /* With room to spare these are the last steps, and what follows them is likely to be a store. */
    for (int place = 0; room && element_bytes(trail.tile->type) << place < VECTOR_BYTES; place++)
        if (trail.origins[place] && !traffic->along[trailing_zeros(trail.origins[place])])
            traffic->along[trailing_zeros(trail.origins[place])] = room--;
    return doubles;
}

Layout layout_after_split(const Schedule *schedule, const Inst *split, Layout layout) {
    Traffic traffic = {0};
    bool makes_copies = threads_holding(&layout, SPLIT_BIT) && layout.registers;
    if (makes_copies && look_ahead(split, count_bits(layout.registers), &traffic))
        layout = layout_for_traffic(operand(split, SOURCE)->type, &traffic, schedule->thread_bits);
    return layout_after_view(split, layout);
}

/* Shared memory is handed out by lifetime: the largest first, each at the lowest offset that is free for as
 * long as it lives. */
#include "gpu/schedule.h"

#include <stdlib.h>

/* Small scratch areas are never reused, up to a budget: that would save nothing and cost barriers. */
enum { ALIGNMENT = 128, SMALL_BYTES = 512, PRIVATE_BYTES = 2048, LONGEST_SWIZZLE_BYTES = 1024 };

/* More than this might cost a multiprocessor one of its programs. */
enum { ABREAST_BYTES = 4096 };

typedef struct {
    Schedule *schedule;
    int position;
    int private_bytes;
} Allocator;

/* Sizes. */

Exchanges plan_exchanges(const Schedule *schedule, const Inst *inst, const Layout *from, const Layout *to) {
    int widest = 0;
    for (int i = 0; i < inst->results.count; i++)
        widest = larger(widest, element_bytes(inst->results.items[i]->type));
    Exchange each = plan_exchange(from, to, widest);
    int fitting = schedule->budget.is_frugal ? 1 : larger(ABREAST_BYTES / each.bytes, 1);
    return (Exchanges){.each = each, .abreast = smaller(fitting, inst->results.count)};
}

static int exchange_bytes(const Schedule *schedule, Layout from, Layout to, const Inst *inst) {
    Exchanges plan = plan_exchanges(schedule, inst, &from, &to);
    return plan.abreast * plan.each.bytes;
}

/* A reduction brings all its warps' parts together at once; a scan takes one warp bit at a time. */
static int combiner_bytes(Schedule *schedule, const Inst *inst) {
    const Value *source = operand(inst, SOURCE);
    Layout layout = *layout_of(schedule, source);
    uint32_t axis = axis_bits(source->type, inst->attributes.axis);
    uint32_t across = axis & warp_bits(&layout);
    if (inst->op == OP_REDUCE && across) {
        ReductionPlan plan = plan_reduction(schedule, inst);
        return exchange_bytes(schedule, plan.written, plan.read, inst);
    }
    int bytes = 0;
    FOR_EACH_BIT (bit, across) {
        Layout totals = without_bits(layout, axis & (bit - 1));
        bytes = larger(bytes, exchange_bytes(schedule, totals, with_registers(totals, bit), inst));
    }
    return bytes;
}

/* Inline PTX may have given each thread an address or a path of its own. */
static bool is_private_to_thread(const Schedule *schedule, const Inst *inst) {
    return schedule->may_vary &&
           (schedule->may_vary[result(inst)->id] || is_under_divergence(schedule, inst));
}

/* Threads that hold copies could each see another value, so one acts for all and tells the rest. */
static bool is_broadcast_by_owner(Schedule *schedule, const Inst *inst) {
    bool observes = inst->op == OP_TIMER || (inst->op == OP_LOAD && is_volatile(inst));
    bool may_differ = inst->op == OP_ATOMIC || (observes && !is_private_to_thread(schedule, inst));
    return may_differ && is_replicated(schedule, result(inst)) && !is_unused(schedule, inst);
}

static int bytes_needed(Schedule *schedule, const Inst *inst) {
    Type type = result(inst)->type;
    const Layout *layout = layout_of(schedule, result(inst));
    switch (inst->op) {
    case OP_BUFFER: return inst->attributes.slots * tile_bytes(type);
    case OP_SHARE:
    case OP_HISTOGRAM: return tile_bytes(type);
    case OP_REDUCE:
    case OP_SCAN: return combiner_bytes(schedule, inst);
    case OP_CONVERT: {
        const Layout *from = layout_of(schedule, operand(inst, SOURCE));
        return can_shuffle(from, layout) ? 0 : exchange_bytes(schedule, *from, *layout, inst);
    }
    default:
        return is_broadcast_by_owner(schedule, inst) ? exchange_bytes(schedule, *layout, *layout, inst) : 0;
    }
}

/* Lifetimes. */

static void add_allocation(Allocator *allocator, const Inst *inst) {
    Schedule *schedule = allocator->schedule;
    Placement *placement = placement_of(schedule, result(inst));
    if (only_names_memory(schedule, inst) || inst->op == OP_SHARE_INTO) {
        placement->allocation = placement_of(schedule, operand(inst, SOURCE))->allocation;
        return;
    }
    int bytes = bytes_needed(schedule, inst);
    if (!bytes)
        return;

    Allocation *allocation = NEW(schedule->compiler, Allocation);
    *allocation = (Allocation){
        .bytes = round_up(bytes, ALIGNMENT),
        .first = allocator->position,
        .last = allocator->position,
        .index = schedule->allocations.count,
    };
    placement->allocation = allocation;
    PUSH(schedule->compiler, schedule->allocations, allocation);
    bool is_scratch = placement->storage != STORAGE_SHARED;
    if (is_scratch && bytes <= SMALL_BYTES && allocator->private_bytes < PRIVATE_BYTES) {
        allocator->private_bytes += allocation->bytes;
        allocation->first = 0;
        allocation->last = INT32_MAX;
    }
}

/* What a loop uses from outside it, the next iteration needs too. */
static void extend_over_loop(const Allocator *allocator, int start) {
    for (int i = 0; i < allocator->schedule->allocations.count; i++) {
        Allocation *allocation = allocator->schedule->allocations.items[i];
        if (allocation->first < start && allocation->last > start)
            allocation->last = larger(allocation->last, allocator->position);
    }
}

static void find_lifetimes(Allocator *allocator, const Block *block) {
    Schedule *schedule = allocator->schedule;
    FOR_EACH_INST (inst, block) {
        int start = ++allocator->position;
        for (int i = 0; i < inst->operands.count; i++)
            if (is_shared(schedule, operand(inst, i)))
                placement_of(schedule, operand(inst, i))->allocation->last = start;

        if (is_control_flow(inst)) {
            for (int i = 0; i < inst->block_count; i++)
                find_lifetimes(allocator, inst->blocks[i]);
            if (inst->op != OP_IF)
                extend_over_loop(allocator, start);
        } else if (inst->results.count) {
            add_allocation(allocator, inst);
        }
    }
}

/* Offsets. */

/* The hardware swizzles addresses, not offsets, so a tile starts where its pattern does. */
static int alignment_of(const Allocation *allocation) {
    return smaller((int)lowest_bit((uint32_t)allocation->bytes), LONGEST_SWIZZLE_BYTES);
}

static int larger_first(const void *left, const void *right) {
    const Allocation *a = *(Allocation *const *)left;
    const Allocation *b = *(Allocation *const *)right;
    return a->bytes != b->bytes ? b->bytes - a->bytes : a->index - b->index;
}

/* One of those placed so far that needs some of the same bytes at the same time, or NULL. */
static const Allocation *find_clash(Allocation *const *placed, int count, const Allocation *allocation) {
    for (int i = 0; i < count; i++) {
        bool lives_with_it = placed[i]->first <= allocation->last && allocation->first <= placed[i]->last;
        if (lives_with_it && overlaps(placed[i], allocation))
            return placed[i];
    }
    return NULL;
}

static void place_after(Allocation *const *placed, int count, Allocation *allocation) {
    const Allocation *clash = find_clash(placed, count, allocation);
    while (clash) {
        allocation->offset = round_up(clash->offset + clash->bytes, alignment_of(allocation));
        clash = find_clash(placed, count, allocation);
    }
}

void allocate_shared(Schedule *schedule) {
    find_lifetimes(&(Allocator){.schedule = schedule}, schedule->function->body);
    Allocation **all = schedule->allocations.items;
    if (!all)
        return;
    qsort(all, (size_t)schedule->allocations.count, sizeof *all, larger_first);
    for (int i = 0; i < schedule->allocations.count; i++) {
        all[i]->index = i;
        place_after(all, i, all[i]);
        schedule->shared_bytes = larger(schedule->shared_bytes, all[i]->offset + all[i]->bytes);
    }
}

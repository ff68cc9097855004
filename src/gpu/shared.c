/* Shared memory is handed out by lifetime: the largest first, each at the lowest offset that is free for as
 * long as it lives. */
#include "gpu/kernel.h"

#include <stdlib.h>

/* Small scratch areas are never reused, up to a budget: that would save nothing and cost barriers. */
enum { ALIGNMENT = 128, SMALL_BYTES = 512, PRIVATE_BYTES = 2048 };

typedef struct {
    Kernel *kernel;
    int position;
    int private_bytes;
} Allocator;

static int exchange_bytes(Layout from, Layout to, const Inst *inst) {
    int bytes = 0;
    for (int i = 0; i < inst->results.count; i++)
        bytes = larger(bytes, plan_exchange(&from, &to, element_bytes(inst->results.items[i]->type)).bytes);
    return bytes;
}

/* A reduction brings all its warps' parts together at once; a scan takes one warp bit at a time. */
static int combiner_bytes(Kernel *kernel, const Inst *inst) {
    Layout layout = *layout_of(kernel, operand(inst, 0));
    uint32_t axis = axis_bits(operand(inst, 0)->type, (int)inst->attributes.immediate),
             across = axis & warp_bits(&layout);
    if (inst->op == OP_REDUCE && across)
        return exchange_bytes(without_bits(layout, axis ^ across),
                              with_registers(without_bits(layout, axis), across), inst);
    int bytes = 0;
    FOR_EACH_BIT (bit, across) {
        Layout totals = without_bits(layout, axis & (bit - 1));
        bytes = larger(bytes, exchange_bytes(totals, with_registers(totals, bit), inst));
    }
    return bytes;
}

bool is_replicated(Kernel *kernel, const Value *value) {
    return count_bits(threads_holding(layout_of(kernel, value), UINT32_MAX)) < kernel->thread_bits;
}

bool is_done_once(Kernel *kernel, const Inst *inst) {
    bool may_differ =
        inst->op == OP_ATOMIC || (inst->op == OP_LOAD && inst->attributes.flags & FLAG_VOLATILE);
    return may_differ && is_replicated(kernel, result(inst));
}

static int bytes_needed(Kernel *kernel, const Inst *inst) {
    const Value *value = result(inst);
    const Layout *layout = layout_of(kernel, value);
    int tile_bytes = element_count(value->type) * element_bytes(value->type);
    switch (inst->op) {
    case OP_BUFFER: return (int)inst->attributes.immediate * tile_bytes;
    case OP_SHARE:
    case OP_HISTOGRAM: return tile_bytes;
    case OP_REDUCE:
    case OP_SCAN: return combiner_bytes(kernel, inst);
    case OP_CONVERT: {
        const Layout *from = layout_of(kernel, operand(inst, 0));
        return can_shuffle(from, layout) ? 0 : exchange_bytes(*from, *layout, inst);
    }
    default:
        return is_done_once(kernel, inst) && kernel->uses[value->id] ? exchange_bytes(*layout, *layout, inst)
                                                                     : 0;
    }
}

static void add_allocation(Allocator *allocator, const Inst *inst) {
    Kernel *kernel = allocator->kernel;
    Placement *placement = placement_of(kernel, result(inst));
    int bytes = bytes_needed(kernel, inst);
    if (!bytes) {
        placement->allocation =
            placement->is_shared ? placement_of(kernel, operand(inst, 0))->allocation : NULL;
        return;
    }
    Allocation *allocation = placement->allocation = NEW(kernel->compiler, Allocation);
    *allocation = (Allocation){0, round_up(bytes, ALIGNMENT), allocator->position, allocator->position,
                               kernel->allocations.count};
    PUSH(kernel->compiler, kernel->allocations, allocation);
    if (!placement->is_shared && bytes <= SMALL_BYTES && allocator->private_bytes < PRIVATE_BYTES) {
        allocator->private_bytes += allocation->bytes;
        allocation->first = 0, allocation->last = INT32_MAX;
    }
}

static void find_lifetimes(Allocator *allocator, const Block *block) {
    Kernel *kernel = allocator->kernel;
    FOR_EACH_INST (inst, block) {
        int start = ++allocator->position;
        for (int i = 0; i < inst->operands.count; i++)
            if (placement_of(kernel, operand(inst, i))->is_shared)
                placement_of(kernel, operand(inst, i))->allocation->last = start;
        if (inst->results.count && !is_control_flow(inst))
            add_allocation(allocator, inst);
        for (int i = 0; is_control_flow(inst) && i < inst->block_count; i++)
            find_lifetimes(allocator, inst->blocks[i]);
        /* What a loop uses from outside it, the next iteration needs too. */
        for (int i = 0; (inst->op == OP_FOR || inst->op == OP_WHILE) && i < kernel->allocations.count; i++) {
            Allocation *allocation = kernel->allocations.items[i];
            if (allocation->first < start && allocation->last > start)
                allocation->last = larger(allocation->last, allocator->position);
        }
    }
}

bool overlaps(const Allocation *a, const Allocation *b) {
    return a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

/* The hardware swizzles addresses, not offsets, and the longest pattern repeats after 1024 bytes. */
static int alignment_of(const Allocation *allocation) {
    return smaller((int)lowest_bit((uint32_t)allocation->bytes), 1024);
}

static int larger_first(const void *left, const void *right) {
    const Allocation *a = *(Allocation *const *)left, *b = *(Allocation *const *)right;
    return a->bytes != b->bytes ? b->bytes - a->bytes : a->index - b->index;
}

void allocate_shared(Kernel *kernel) {
    find_lifetimes(&(Allocator){kernel}, kernel->function->body);
    Allocation **all = kernel->allocations.items;
    if (all)
        qsort(all, (size_t)kernel->allocations.count, sizeof *all, larger_first);
    for (int i = 0; all && i < kernel->allocations.count; i++) {
        all[i]->index = i;
        for (int other = 0; other < i; other++)
            if (all[other]->first <= all[i]->last && all[i]->first <= all[other]->last &&
                overlaps(all[other], all[i])) {
                all[i]->offset = round_up(all[other]->offset + all[other]->bytes, alignment_of(all[i]));
                other = -1;
            }
        kernel->shared_bytes = larger(kernel->shared_bytes, all[i]->offset + all[i]->bytes);
    }
}

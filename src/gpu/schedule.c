/* A schedule's tables, and the questions that every pass asks of them. */
#include "gpu/schedule.h"

#include "ir/dependence.h"
#include "opt/opt.h"

Schedule new_schedule(Function *function, const GpuOptions *options, Budget budget, int thread_bits) {
    return (Schedule){
        .compiler = function->compiler,
        .function = function,
        .options = options,
        .target = &options->target,
        .budget = budget,
        .thread_bits = thread_bits,
        .deepest_pipeline = 1,
    };
}

static bool gives_each_thread_its_own(const Inst *inst, const void *unused) {
    (void)unused;
    return inst->op == OP_INLINE_PTX && element_count(result(inst)->type) == 1;
}

void analyze_schedule(Schedule *schedule) {
    if (find_op(schedule->function->body, OP_INLINE_PTX))
        schedule->may_vary = find_dependents(schedule->function, gives_each_thread_its_own, NULL);
    schedule->facts = find_facts(schedule->function);
    schedule->uses = count_uses(schedule->function);
    schedule->gathers = NULL;
}

void tidy_schedule(Schedule *schedule) {
    hoist_invariants(schedule->function);
    simplify(schedule->function);
    remove_dead_code(schedule->function);
    analyze_schedule(schedule);
}

void rewrite_insts(Schedule *schedule, void (*rewrite)(Inst *, void *schedule)) {
    int value_count = schedule->function->value_count;
    visit_insts(schedule->function->body, rewrite, schedule);
    if (schedule->function->value_count > value_count)
        tidy_schedule(schedule);
}

Placement *placement_of(Schedule *schedule, const Value *value) {
    while (schedule->placements.count <= value->id)
        PUSH(schedule->compiler, schedule->placements, NULL);
    Placement **placement = &schedule->placements.items[value->id];
    if (!*placement)
        *placement = NEW(schedule->compiler, Placement);
    return *placement;
}

void set_layout(Schedule *schedule, const Value *value, Layout layout) {
    Placement *placement = placement_of(schedule, value);
    placement->has_layout = true;
    placement->layout = layout;
}

bool is_replicated(Schedule *schedule, const Value *value) {
    return count_bits(threads_holding(layout_of(schedule, value), UINT32_MAX)) < schedule->thread_bits;
}

bool overlaps_tiles(const Schedule *schedule, const Inst *loop, Overlap overlap) {
    if (!loop || loop->op != OP_FOR || !(loop->attributes.flags & FLAG_FLATTEN))
        return false;
    if (may_diverge(schedule, loop) || is_under_divergence(schedule, loop))
        return false;
    return schedule->budget.most_overlap >= overlap;
}

int count_rings(const Schedule *schedule, const Inst *loop) {
    int count = 0;
    for (int i = 0; i < schedule->rings.count; i++) {
        const Inst *refill = schedule->rings.items[i].refill;
        count += refill && refill->parent->owner == loop;
    }
    return count;
}

const Ring *find_lone_tma_ring(const Schedule *schedule, const Inst *loop) {
    for (int i = 0; i < schedule->rings.count; i++) {
        const Ring *ring = &schedule->rings.items[i];
        if (ring->release && ring->release->parent->owner == loop)
            return count_rings(schedule, loop) == 1 ? ring : NULL;
    }
    return NULL;
}

bool may_diverge(const Schedule *schedule, const Inst *control_flow) {
    return schedule->may_vary && is_steered(schedule->may_vary, control_flow);
}

bool is_under_divergence(const Schedule *schedule, const Inst *inst) {
    for (const Inst *owner = inst->parent->owner; owner; owner = owner->parent->owner)
        if (may_diverge(schedule, owner))
            return true;
    return false;
}

bool find_on_host(const Schedule *schedule, const Value *value, HostNumber *number) {
    while (is_op(value, OP_HINT) || (is_op(value, OP_CAST) && source_of(value)->type.dtype == I32))
        value = source_of(value);
    int64_t constant;
    if (is_signed_constant(value, &constant)) {
        *number = (HostNumber){.parameter = -1, .constant = constant};
        return true;
    }
    *number = (HostNumber){.parameter = value->index, .width = 8 * element_bytes(value->type)};
    return value->block == schedule->function->body;
}

Value *pointers_of(const Inst *inst) {
    switch (inst->op) {
    case OP_COPY_ASYNC: return operand(inst, COPY_POINTERS);
    case OP_COPY_TENSOR: return operand(inst, TENSOR_BASE);
    case OP_STORE_TENSOR: return operand(inst, STORED_BASE);
    default: return operand(inst, POINTERS);
    }
}

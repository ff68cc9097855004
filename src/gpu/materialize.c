/* Meets every demand for a layout. A version of a tile is made once, in the block that defines the tile and
 * just before the first instruction there that needs it: as late as can be, yet outside any loop that the
 * tile was outside of. The originals of rematerialised tiles are then dead. */
#include "base/map.h"
#include "gpu/schedule.h"
#include "opt/opt.h"

enum { NARROW_COLUMNS = 32 };

typedef struct {
    Schedule *schedule;
    Map versions;
} Materializer;

/* A copy in shared memory is filed under a layout that no registers can have. */
static Value **version_place(Materializer *materializer, const Value *value, const Layout *layout) {
    struct {
        Layout layout;
        int id;
    } key = {*layout, value->id};
    return (Value **)map_place(materializer->schedule->compiler, &materializer->versions, &key, sizeof key);
}

static Builder builder_for(const Schedule *schedule, const Value *value, Inst *user) {
    Builder builder = builder_before(schedule->function, ancestor_in(defining_block(value), user));
    builder.span = value->inst ? value->inst->span : user->span;
    return builder;
}

/* Registers. */

static void demand_operands(Materializer *materializer, Inst *inst, Layout layout);

static Value *in_layout(Materializer *materializer, Value *value, Layout layout, Inst *user) {
    Schedule *schedule = materializer->schedule;
    bool is_recomputed = is_rematerialized(schedule, value);
    if (!value->type.rank || (!is_recomputed && same_layout(layout_of(schedule, value), &layout)))
        return value;
    Value **version = version_place(materializer, value, &layout);
    if (*version)
        return *version;

    Builder builder = builder_for(schedule, value, user);
    if (is_recomputed) {
        *version = result(build_copy(&builder, value->inst, NULL));
        demand_operands(materializer, (*version)->inst, layout);
    } else {
        *version = BUILD(&builder, OP_CONVERT, value->type, value);
    }
    set_layout(schedule, *version, layout);
    return *version;
}

static void demand(Materializer *materializer, Inst *inst, int index, Layout layout) {
    inst->operands.items[index] = in_layout(materializer, operand(inst, index), layout, inst);
}

static void demand_operands(Materializer *materializer, Inst *inst, Layout layout) {
    for (int i = 0; i < inst->operands.count; i++)
        if (!is_shared(materializer->schedule, operand(inst, i)))
            demand(materializer, inst, i, operand_layout(inst, i, layout));
}

static Layout any_layout(Schedule *schedule, const Value *value) {
    Layout layout;
    return find_own_layout(schedule, value, &layout) ? layout
                                                     : default_layout(value->type, schedule->thread_bits);
}

/* Shared memory. */

static void place_in_shared(Schedule *schedule, const Value *value, Swizzle swizzle) {
    *placement_of(schedule, value) = (Placement){.storage = STORAGE_SHARED, .swizzle = swizzle};
}

static Builder builder_for_share(const Schedule *schedule, const Value *value, Inst *user) {
    if (schedule->budget.is_frugal)
        return builder_before(schedule->function, user);
    Builder builder = builder_for(schedule, value, user);
    /* A prefetched tile leaves its registers before the next one needs them. */
    if (is_prefetched(value))
        builder.before = builder.block->first;
    return builder;
}

/* In rows along `along`, or if that is 0, along the axis that is cheapest to write. */
static Value *share(Materializer *materializer, Value *value, uint32_t along, Inst *user) {
    Schedule *schedule = materializer->schedule;
    Layout layout = any_layout(schedule, value);
    if (!along)
        along = written_axis(value->type, &layout);
    Value **version = version_place(materializer, value, &(Layout){.registers = ~along});
    if (*version && !schedule->budget.is_frugal)
        return *version;

    Builder builder = builder_for_share(schedule, value, user);
    *version = BUILD(&builder, OP_SHARE, value->type, value);
    demand(materializer, (*version)->inst, SOURCE, layout);
    place_in_shared(schedule, *version, row_swizzle(value->type, along));
    return *version;
}

/* Views are taken of the shared tile, so that x and its transpose need only one copy. */
static Value *in_shared(Materializer *materializer, Value *value, Inst *user) {
    Schedule *schedule = materializer->schedule;
    if (is_op(value, OP_FETCH))
        return source_of(value);
    if (viewed_value(value) == value || !source_of(value)->type.rank)
        return share(materializer, value, 0, user);

    Builder builder = builder_before(schedule->function, user);
    Inst *view = build_copy(&builder, value->inst, NULL);
    Value *viewed = in_shared(materializer, operand(view, SOURCE), view);
    view->operands.items[SOURCE] = viewed;
    place_in_shared(schedule, result(view),
                    swizzle_after_view(view, &placement_of(schedule, viewed)->swizzle));
    return result(view);
}

/* Instructions. */

/* Whether it can be had in this layout without passing through shared memory. */
static bool is_near(Schedule *schedule, const Value *value, const Layout *wanted) {
    Layout own;
    if (find_own_layout(schedule, value, &own))
        return can_shuffle(&own, wanted);
    return !is_op(viewed_value(value), OP_FETCH);
}

/* wgmma reads A from shared memory more slowly than it multiplies it by so few columns. So if a loop has the
 * registers to spare, it keeps there an A that never changes. */
static bool stays_in_registers(const Schedule *schedule, const Inst *dot, const DotPlan *plan) {
    const Inst *loop = dot->parent->owner;
    const Value *left = operand(dot, DOT_A);
    if (plan->engine != ENGINE_WARPGROUP || !loop || loop->op != OP_FOR || is_defined_inside(left, loop))
        return false;
    /* A lone warpgroup has neighbours from other programs, and more registers could crowd those out. */
    bool has_registers = schedule->thread_bits == WARPGROUP_BITS + 1 && !schedule->options->max_registers;
    if (1 << count_bits(plan->columns) > NARROW_COLUMNS || !has_registers)
        return false;
    int registers = carried_registers(schedule, loop);
    bool is_past = false;
    FOR_EACH_INST (inst, loop->blocks[BODY]) {
        if (inst->op != OP_DOT || is_defined_inside(operand(inst, DOT_A), loop))
            continue;
        registers += float_registers(schedule, result(inst));
        if (!is_past) /* Earlier dots have the first claim. */
            registers += float_registers(schedule, operand(inst, DOT_A));
        is_past |= inst == dot;
    }
    return registers <= SUM_REGISTERS;
}

static Value *as_dot_operand(Materializer *materializer, Inst *dot, const DotPlan *plan, int side) {
    Schedule *schedule = materializer->schedule;
    Layout wanted = dot_operand_layout(plan, side, layout_of(schedule, result(dot)));
    Value *value = operand(dot, side);
    bool may_use_registers = side == DOT_A && takes_fragments(plan);
    if (may_use_registers && (is_near(schedule, value, &wanted) || stays_in_registers(schedule, dot, plan)))
        return in_layout(materializer, value, wanted, dot);

    Value *shared = in_shared(materializer, value, dot);
    const Swizzle *swizzle = &placement_of(schedule, shared)->swizzle;
    if (plan->engine != ENGINE_WARPGROUP || suits_warpgroups(plan, side, value->type, swizzle))
        return shared;
    if (may_use_registers)
        return in_layout(materializer, value, wanted, dot);
    return share(materializer, value, plan->inner[side], dot);
}

static void serve_dot(Materializer *materializer, Inst *dot) {
    DotPlan plan = plan_dot(materializer->schedule, dot);
    for (int side = DOT_A; side <= DOT_B; side++)
        dot->operands.items[side] = as_dot_operand(materializer, dot, &plan, side);
    demand(materializer, dot, DOT_ACCUMULATOR, *layout_of(materializer->schedule, result(dot)));
}

static void serve_access(Materializer *materializer, Inst *inst) {
    Schedule *schedule = materializer->schedule;
    Layout data;
    bool has_data = inst->op != OP_COPY_ASYNC && find_own_layout(schedule, data_of(inst), &data);
    Layout layout = access_layout(schedule, inst, has_data ? &data : NULL);
    demand_operands(materializer, inst, layout);
    if (inst->results.count)
        set_layout(schedule, result(inst), layout);
}

static void serve_in_layout(Materializer *materializer, Inst *inst, Layout layout) {
    demand_operands(materializer, inst, layout);
    for (int i = 0; i < inst->results.count; i++)
        set_layout(materializer->schedule, inst->results.items[i], layout);
}

/* Each thread that holds an element repeats the effects, so as few as can be do. */
static void serve_inline_ptx(Materializer *materializer, Inst *inst) {
    Schedule *schedule = materializer->schedule;
    if (is_volatile(inst) && is_replicated(schedule, result(inst)))
        serve_in_layout(materializer, inst, default_layout(result(inst)->type, schedule->thread_bits));
    else
        serve_in_layout(materializer, inst, any_layout(schedule, result(inst)));
}

/* That of the first operand that has one. */
static Layout layout_to_reduce_in(Schedule *schedule, const Inst *reduce) {
    Layout layout;
    for (int i = 0; i < reduce->operands.count; i++)
        if (find_own_layout(schedule, operand(reduce, i), &layout))
            return layout;
    return default_layout(operand(reduce, SOURCE)->type, schedule->thread_bits);
}

static void serve_reduce(Materializer *materializer, Inst *reduce) {
    Layout layout = layout_to_reduce_in(materializer->schedule, reduce);
    demand_operands(materializer, reduce, layout);
    for (int i = 0; i < reduce->results.count; i++)
        set_layout(materializer->schedule, reduce->results.items[i], reduced_layout(reduce, layout));
}

static void serve_scan(Materializer *materializer, Inst *scan) {
    Layout offered = any_layout(materializer->schedule, result(scan));
    serve_in_layout(materializer, scan, layout_to_scan_in(materializer->schedule, scan, offered));
}

/* The operands from `first` on enter the channels of `carrier`. */
static void serve_channels(Materializer *materializer, Inst *inst, int first, const Inst *carrier) {
    for (int i = first; i < inst->operands.count; i++)
        if (operand(inst, i)->type.rank)
            demand(materializer, inst, i,
                   *layout_of(materializer->schedule, carrier->results.items[i - first]));
}

static void serve_share_into(Materializer *materializer, Inst *inst) {
    Schedule *schedule = materializer->schedule;
    demand(materializer, inst, SHARE_VALUE, any_layout(schedule, operand(inst, SHARE_VALUE)));
    place_in_shared(schedule, result(inst),
                    placement_of(schedule, operand(inst, SHARE_DESTINATION))->swizzle);
}

static void serve_like_result(Materializer *materializer, Inst *inst) {
    if (inst->results.count && !is_rematerialized(materializer->schedule, result(inst)))
        demand_operands(materializer, inst, *layout_of(materializer->schedule, result(inst)));
}

static void serve(Materializer *materializer, Inst *inst) {
    Schedule *schedule = materializer->schedule;
    switch (inst->op) {
    case OP_DOT: serve_dot(materializer, inst); break;
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC:
    case OP_COPY_ASYNC: serve_access(materializer, inst); break;
    case OP_REDUCE: serve_reduce(materializer, inst); break;
    case OP_SCAN: serve_scan(materializer, inst); break;
    case OP_INLINE_PTX: serve_inline_ptx(materializer, inst); break;
    case OP_ALARM:
    case OP_HISTOGRAM: demand(materializer, inst, SOURCE, any_layout(schedule, operand(inst, SOURCE))); break;
    case OP_FOR: serve_channels(materializer, inst, FOR_CARRIED, inst); break;
    case OP_WHILE: serve_channels(materializer, inst, 0, inst); break;
    case OP_IF: break;
    case OP_YIELD: serve_channels(materializer, inst, 0, inst->parent->owner); break;
    case OP_SLOT:
        place_in_shared(schedule, result(inst), placement_of(schedule, operand(inst, SLOT_BUFFER))->swizzle);
        break;
    case OP_SHARE_INTO: serve_share_into(materializer, inst); break;
    case OP_GATHER:
        inst->operands.items[GATHER_SOURCE] = in_shared(materializer, operand(inst, GATHER_SOURCE), inst);
        serve_like_result(materializer, inst);
        break;
    default: serve_like_result(materializer, inst);
    }
}

static void serve_block(Materializer *materializer, Block *block) {
    FOR_EACH_INST (inst, block) {
        serve(materializer, inst);
        for (int i = 0; is_control_flow(inst) && i < inst->block_count; i++)
            serve_block(materializer, inst->blocks[i]);
    }
}

void materialize(Schedule *schedule) {
    serve_block(&(Materializer){.schedule = schedule}, schedule->function->body);
    remove_dead_code(schedule->function);
    analyze_schedule(schedule);
}

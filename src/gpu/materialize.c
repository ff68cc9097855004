/* Meets every demand for a layout. A version of a tile is made once, in the block that defines the tile and
 * just before the first instruction there that needs it: as late as can be, yet outside any loop that the
 * tile was outside of. Leaves the originals of remade tiles dead. */
#include "base/map.h"
#include "gpu/kernel.h"

typedef struct {
    Kernel *kernel;
    Map versions;
} Materializer;

/* A copy in shared memory is filed under a layout that no registers can have. */
static Value **version_place(Materializer *materializer, const Value *value, const Layout *layout) {
    struct {
        Layout layout;
        int id;
    } key = {*layout, value->id};
    return (Value **)map_place(materializer->kernel->compiler, &materializer->versions, &key, sizeof key);
}

static Builder builder_for(const Kernel *kernel, const Value *value, Inst *user) {
    Builder builder = builder_before(kernel->function, ancestor_in(defining_block(value), user));
    builder.span = value->inst ? value->inst->span : user->span;
    return builder;
}

static void set_layout(Kernel *kernel, const Value *value, Layout layout) {
    Placement *placement = placement_of(kernel, value);
    placement->has_layout = true;
    placement->layout = layout;
}

static void demand_operands(Materializer *materializer, Inst *inst, Layout layout);

static Value *in_layout(Materializer *materializer, Value *value, Layout layout, Inst *user) {
    Kernel *kernel = materializer->kernel;
    bool remakes = is_remade(kernel, value);
    if (!value->type.rank || (!remakes && same_layout(layout_of(kernel, value), &layout)))
        return value;
    Value **version = version_place(materializer, value, &layout);
    if (*version)
        return *version;
    Builder builder = builder_for(kernel, value, user);
    *version = remakes ? result(build_copy(&builder, value->inst, NULL))
                       : BUILD(&builder, OP_CONVERT, value->type, value);
    set_layout(kernel, *version, layout);
    if (remakes)
        demand_operands(materializer, (*version)->inst, layout);
    return *version;
}

static void demand(Materializer *materializer, Inst *inst, int index, Layout layout) {
    inst->operands.items[index] = in_layout(materializer, operand(inst, index), layout, inst);
}

static void demand_operands(Materializer *materializer, Inst *inst, Layout layout) {
    for (int i = 0; i < inst->operands.count; i++)
        if (!placement_of(materializer->kernel, operand(inst, i))->is_shared)
            demand(materializer, inst, i, operand_layout(inst, i, layout));
}

static Layout any_layout(Kernel *kernel, const Value *value) {
    Layout layout;
    return find_home(kernel, value, &layout) ? layout : default_layout(value->type, kernel->thread_bits);
}

/* In rows along `along`, or if that is 0, along the axis that is cheapest to write. */
static Value *share(Materializer *materializer, Value *value, uint32_t along, Inst *user) {
    Kernel *kernel = materializer->kernel;
    Layout layout = any_layout(kernel, value);
    along = along ? along : written_axis(value->type, &layout);
    Value **version = version_place(materializer, value, &(Layout){.registers = ~along});
    if (*version && !kernel->thrift)
        return *version;
    Builder builder =
        kernel->thrift ? builder_before(kernel->function, user) : builder_for(kernel, value, user);
    /* A prefetched tile leaves its registers before the next one needs them. */
    if (is_prefetched(value) && !kernel->thrift)
        builder.before = builder.block->first;
    *version = BUILD(&builder, OP_SHARE, value->type, value);
    demand(materializer, (*version)->inst, 0, layout);
    *placement_of(kernel, *version) =
        (Placement){.is_shared = true, .swizzle = row_swizzle(value->type, along)};
    return *version;
}

/* Views are taken of the shared tile, so that x and its transpose need only one copy. */
static Value *in_shared(Materializer *materializer, Value *value, Inst *user) {
    Kernel *kernel = materializer->kernel;
    if (is_op(value, OP_FETCH))
        return operand(value->inst, 0);
    if (viewed_value(value) == value || !operand(value->inst, 0)->type.rank)
        return share(materializer, value, 0, user);
    Builder builder = builder_before(kernel->function, user);
    Inst *view = build_copy(&builder, value->inst, NULL);
    view->operands.items[0] = in_shared(materializer, operand(view, 0), view);
    Swizzle swizzle = swizzle_after_view(view, &placement_of(kernel, operand(view, 0))->swizzle);
    *placement_of(kernel, result(view)) = (Placement){.is_shared = true, .swizzle = swizzle};
    return result(view);
}

static void serve_dot_operand(Materializer *materializer, Inst *dot, const DotPlan *plan, int side) {
    Kernel *kernel = materializer->kernel;
    Layout wanted = dot_operand_layout(plan, side, layout_of(kernel, result(dot))), home;
    Value *value = operand(dot, side);
    bool is_fetched = is_op(viewed_value(value), OP_FETCH),
         may_stay = side == 0 && plan->engine >= ENGINE_WARP;
    bool is_near = find_home(kernel, value, &home) ? can_shuffle(&home, &wanted) : !is_fetched;
    Value *shared = may_stay && is_near ? NULL : in_shared(materializer, value, dot);
    if (shared && plan->engine == ENGINE_WARPGROUP &&
        !suits_warpgroups(plan, side, value->type, &placement_of(kernel, shared)->swizzle))
        shared = may_stay ? NULL : share(materializer, value, plan->inner[side], dot);
    dot->operands.items[side] = shared ? shared : in_layout(materializer, value, wanted, dot);
}

static void serve_dot(Materializer *materializer, Inst *dot) {
    DotPlan plan = plan_dot(materializer->kernel, dot);
    serve_dot_operand(materializer, dot, &plan, 0);
    serve_dot_operand(materializer, dot, &plan, 1);
    demand(materializer, dot, 2, *layout_of(materializer->kernel, result(dot)));
}

static void serve_access(Materializer *materializer, Inst *inst) {
    Kernel *kernel = materializer->kernel;
    Layout data;
    bool has_data = inst->op != OP_COPY_ASYNC &&
                    find_home(kernel, inst->op == OP_LOAD ? result(inst) : operand(inst, 1), &data);
    Layout layout = access_layout(kernel, inst, has_data ? &data : NULL);
    demand_operands(materializer, inst, layout);
    if (inst->results.count)
        set_layout(kernel, result(inst), layout);
}

static void serve_combiner(Materializer *materializer, Inst *inst) {
    Kernel *kernel = materializer->kernel;
    Layout layout = any_layout(kernel, inst->op == OP_SCAN ? result(inst) : operand(inst, 0));
    for (int i = inst->operands.count - 1; i >= 0; i--) {
        Layout home;
        layout = inst->op == OP_REDUCE && find_home(kernel, operand(inst, i), &home) ? home : layout;
    }
    demand_operands(materializer, inst, layout);
    for (int i = 0; i < inst->results.count; i++)
        set_layout(kernel, inst->results.items[i],
                   inst->op == OP_REDUCE ? reduced_layout(inst, layout) : layout);
}

/* The operands from `first` on enter the channels of `carrier`. */
static void serve_channels(Materializer *materializer, Inst *inst, int first, const Inst *carrier) {
    for (int i = first; i < inst->operands.count; i++)
        if (operand(inst, i)->type.rank)
            demand(materializer, inst, i,
                   *layout_of(materializer->kernel, carrier->results.items[i - first]));
}

static void serve(Materializer *materializer, Inst *inst) {
    Kernel *kernel = materializer->kernel;
    switch (inst->op) {
    case OP_DOT: serve_dot(materializer, inst); break;
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC:
    case OP_COPY_ASYNC: serve_access(materializer, inst); break;
    case OP_REDUCE:
    case OP_SCAN: serve_combiner(materializer, inst); break;
    case OP_ALARM:
    case OP_HISTOGRAM: demand(materializer, inst, 0, any_layout(kernel, operand(inst, 0))); break;
    case OP_FOR: serve_channels(materializer, inst, 3, inst); break;
    case OP_WHILE: serve_channels(materializer, inst, 0, inst); break;
    case OP_IF: break;
    case OP_YIELD: serve_channels(materializer, inst, 0, inst->parent->owner); break;
    case OP_SLOT:
        placement_of(kernel, result(inst))->swizzle = placement_of(kernel, operand(inst, 0))->swizzle;
        break;
    case OP_GATHER:
        inst->operands.items[0] = in_shared(materializer, operand(inst, 0), inst);
        /* fall through */
    default:
        if (inst->results.count && !is_remade(kernel, result(inst)))
            demand_operands(materializer, inst, *layout_of(kernel, result(inst)));
    }
}

static void serve_block(Materializer *materializer, Block *block) {
    FOR_EACH_INST (inst, block) {
        serve(materializer, inst);
        for (int i = 0; is_control_flow(inst) && i < inst->block_count; i++)
            serve_block(materializer, inst->blocks[i]);
    }
}

void materialize(Kernel *kernel) {
    serve_block(&(Materializer){kernel}, kernel->function->body);
}

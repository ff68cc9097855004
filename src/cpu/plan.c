/* Walks the IR and gives each value a view, emitting the steps that compute it. */
#include "base/bits.h"
#include "cpu/planner.h"

#include <limits.h>

View *views_of(Planner *planner, Values values) {
    View *views = NEW_ARRAY(planner->compiler, View, values.count);
    for (int i = 0; i < values.count; i++)
        views[i] = view_of(planner, values.items[i]);
    return views;
}

void bind_views(Planner *planner, Values values, const View *views) {
    for (int i = 0; i < values.count; i++)
        planner->views[values.items[i]->id] = views[i];
}

static View plan_dot(Planner *planner, const View *inputs) {
    Type type = inputs[2].type;
    Dtype working = working_dtype(type.dtype);
    if (inputs[0].type.dtype == F64 || inputs[1].type.dtype == F64)
        working = F64;
    View views[4] = {new_view(planner, with_dtype(type, working))};
    int columns = type.rank - 1;
    for (int i = 0; i < 3; i++) {
        View wide = emit_cast(planner, inputs[i], working, 0);
        views[1 + i] = i == 2 ? dense_from(planner, wide, columns) : wide;
    }
    Step *step = emit_step(planner, STEP_COMPUTE, planner->routines->dots[working], views, 4);
    step->rank = type.rank;
    for (int axis = 0; axis < type.rank; axis++) {
        step->axes[columns - axis].extent = type.shape[axis];
        for (int i = 0; i < 4; i++)
            step->axes[columns - axis].strides[i] = views[i].strides[axis];
    }
    step->depth = views[1].type.shape[columns];
    last_draft(planner)->is_dot = true;
    return emit_cast(planner, views[0], type.dtype, 0);
}

static View plan_gather(Planner *planner, View source, View indices, int axis) {
    View out = new_view(planner, with_shape(source.type, indices.type));
    View first = broadcast_view(slice_view(source, axis, 0, 1, 1), indices.type);
    Step *step = emit_nest(planner, STEP_COMPUTE, run_gather, (View[]){out, first, indices}, 3, INT_MAX);
    step->gather.bytes = element_bytes(source.type);
    step->gather.extent = source.type.shape[axis];
    step->gather.stride = source.strides[axis];
    return out;
}

static View plan_histogram(Planner *planner, Type type, View numbers) {
    View counts = new_view(planner, type);
    emit_step(planner, STEP_COMPUTE, run_histogram, (View[]){counts, numbers}, 2)->axes[0] =
        (Axis){numbers.type.shape[0], {0, numbers.strides[0]}};
    return counts;
}

static View plan_join(Planner *planner, Type type, const View *halves) {
    View out = new_view(planner, type);
    int axis = type.rank - 1;
    emit_copies(planner, (View[]){index_view(out, axis, 0), index_view(out, axis, 1)}, halves, 2);
    return out;
}

static View plan_arange(Planner *planner, Type type) {
    View out = new_view(planner, type);
    out.buffer->is_arange = true;
    emit_nest(planner, STEP_COMPUTE, run_arange, &out, 1, INT_MAX);
    return out;
}

static View plan_timer(Planner *planner, Type type) {
    View out = new_view(planner, type);
    emit_step(planner, STEP_EFFECT, run_timer, &out, 1);
    return out;
}

_Noreturn static void refuse_inline_ptx(const Planner *planner, const Inst *inst) {
    fail_at(planner->compiler, inst->span,
            (Diagnostic){.message = planner->texts[inst->attributes.text],
                         .hint = "run it on a GPU, or choose another path by tl.target_info.is_cuda(); "
                                 "docs/language.md lists what the CPU takes"});
}

/* In a combiner the inputs are slices where the IR has scalars, so only views' own shapes count there. */
static View plan_value(Planner *planner, const Inst *inst, const View *inputs) {
    Type type = result(inst)->type;
    Dtype dtype = type.is_pointer ? U64 : type.dtype;
    const Attributes *attributes = &inst->attributes;
    switch (inst->op) {
    case OP_CONSTANT: return emit_constant(planner, dtype, attributes->bits);
    case OP_PROGRAM_ID: return index_view(planner->program_ids, 0, attributes->axis);
    case OP_NUM_PROGRAMS: return index_view(planner->grid, 0, attributes->axis);
    case OP_ARANGE: return plan_arange(planner, type);
    case OP_TIMER: return plan_timer(planner, type);
    case OP_INLINE_PTX: refuse_inline_ptx(planner, inst);
    case OP_LT:
    case OP_LE: return plan_comparison(planner, inst);
    case OP_SELECT: return emit_select(planner, inputs[0], inputs[1], inputs[2]);
    case OP_CAST: return emit_cast(planner, inputs[0], dtype, attributes->flags);
    case OP_BITCAST:
    case OP_HINT: return retype(inputs[0], dtype);
    case OP_OFFSET: return emit_offset(planner, inputs[0], inputs[1], dtype_bytes(type.dtype));
    case OP_BROADCAST: return broadcast_view(inputs[0], type);
    case OP_RESHAPE: return reshape_view(planner, inputs[0], type);
    case OP_PERMUTE: return permute_view(inputs[0], attributes->order);
    case OP_JOIN: return plan_join(planner, type, inputs);
    case OP_SPLIT: return index_view(inputs[0], type.rank, attributes->half);
    case OP_GATHER: return plan_gather(planner, inputs[0], inputs[1], attributes->axis);
    case OP_HISTOGRAM: return plan_histogram(planner, type, inputs[0]);
    case OP_DOT: return plan_dot(planner, inputs);
    case OP_LOAD:
    case OP_ATOMIC: return plan_access(planner, inst);
    default: return emit_arithmetic(planner, inst->op, attributes->flags, inputs, inst->operands.count);
    }
}

static void plan_inst(Planner *planner, const Inst *inst) {
    if (inst->op == OP_LOAD_WINDOW || inst->op == OP_STORE_WINDOW || inst->op == OP_ALARM ||
        has_flag(inst, GPU_ONLY))
        fail_internal(planner->compiler, inst->span, "%s reached the CPU back end", op_info[inst->op].text);
    View inputs[MAX_OPERANDS] = {0};
    for (int i = 0; i < smaller(inst->operands.count, MAX_OPERANDS); i++)
        inputs[i] = view_of(planner, operand(inst, i));
    switch (inst->op) {
    case OP_FOR: plan_for(planner, inst); break;
    case OP_WHILE: plan_while(planner, inst); break;
    case OP_IF: plan_if(planner, inst); break;
    case OP_REDUCE: plan_reduce(planner, inst); break;
    case OP_SCAN: plan_scan(planner, inst); break;
    case OP_STORE: plan_access(planner, inst); break;
    case OP_ASSUME:
    case OP_PREFETCH:
    case OP_GRID_RELEASE:
    case OP_GRID_WAIT:
    case OP_BARRIER: /* A program is one thread. */
    case OP_YIELD: break;
    default: planner->views[result(inst)->id] = plan_value(planner, inst, inputs); break;
    }
}

View *plan_block(Planner *planner, const Block *block, const View *parameters) {
    if (parameters)
        bind_views(planner, block->parameters, parameters);
    FOR_EACH_INST (inst, block) {
        planner->inst = inst;
        plan_inst(planner, inst);
    }
    planner->inst = block->owner;
    return views_of(planner, block->last->operands);
}

static View new_array(Planner *planner, Dtype dtype, int count) {
    return new_view(planner, with_axis(scalar_type(dtype), 0, larger(count, 1)));
}

static void trace_access(Inst *inst, void *context) {
    Tracer *tracer = context;
    if (is_access(inst) && tracer->origins[operand(inst, POINTERS)->id] < 0)
        trace_origin(tracer, operand(inst, POINTERS));
}

static CpuProgram *plan(Function *function, const Routines *routines, bool is_plain) {
    Compiler *compiler = function->compiler;
    Tracer tracer = open_tracer(function, UNKNOWN_ORIGIN);
    visit_insts(function->body, trace_access, &tracer);
    Planner planner = {.compiler = compiler,
                       .routines = routines,
                       .is_plain = is_plain,
                       .texts = function->texts.items,
                       .views = NEW_ARRAY(compiler, View, function->value_count),
                       .tracer = &tracer};
    Values parameters = function->body->parameters;
    planner.arguments = new_array(&planner, U64, parameters.count);
    planner.grid = new_array(&planner, I32, 3);
    planner.program_ids = new_array(&planner, I32, 3);
    for (int i = 0; i < parameters.count; i++) {
        Type type = parameters.items[i]->type;
        planner.views[parameters.items[i]->id] =
            retype(index_view(planner.arguments, 0, i), type.is_pointer ? U64 : type.dtype);
    }
    plan_block(&planner, function->body, NULL);
    emit_step(&planner, STEP_END, NULL, NULL, 0);

    CpuProgram *program = NEW(compiler, CpuProgram);
    program->function = function;
    schedule_steps(&planner, program);
    return program;
}

CpuProgram *plan_with_routines(Function *function, const Routines *routines) {
    return plan(with_trimmed_tiles(function), routines, false);
}

CpuProgram *plan_plainly(Function *function) {
    return plan(function, baseline_routines(), true);
}

CpuProgram *plan_cpu_program(Function *function) {
    const Routines *widest = avx512_routines() ? avx512_routines() : avx2_routines();
    return plan_with_routines(function, widest ? widest : baseline_routines());
}

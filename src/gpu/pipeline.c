/* Chooses which loads of which loops are pipelined, and how. Windows and large operands of wgmma go by TMA
 * where there is one, and other tiles by cp.async. What neither can copy is loaded one iteration early, into
 * registers that the loop carries. */
#include "gpu/pipeline.h"

#include "opt/opt.h"

/* Unasked, only small loads are prefetched: a recurrence waits on those, and a loop over large ones often
 * runs once. */
enum { PREFETCH_REGISTERS = 48, UNASKED_REGISTERS = 6, INDEX_ELEMENTS = 256 };

/* One warp copies this much in a few instructions. */
enum { RIDER_BYTES = 1024 };

/* Which loads. */

static bool is_ring(Route route) {
    return route == BY_TMA || route == BY_ASYNC_COPY;
}

static bool may_be_written(const Pipeline *pipeline, const Inst *load) {
    return with_aliases(pipeline->schedule, arguments_of(pipeline->schedule, load)) & pipeline->written;
}

static void choose_index_loads(Pipeline *pipeline) {
    const bool *is_address_part = find_address_parts(pipeline);
    FOR_EACH_INST (inst, pipeline->loop->blocks[BODY]) {
        if (inst->op != OP_LOAD || !is_address_part[result(inst)->id])
            continue;
        if (element_count(result(inst)->type) <= INDEX_ELEMENTS && !may_be_written(pipeline, inst))
            PUSH(pipeline->schedule->compiler, pipeline->index_loads, inst);
    }
}

static bool can_load_early(const Pipeline *pipeline, const Inst *inst) {
    if (inst->op != OP_LOAD && inst->op != OP_LOAD_WINDOW)
        return false;
    if (is_unused(pipeline->schedule, inst) || may_be_written(pipeline, inst))
        return false;
    if (is_early(pipeline, result(inst))) /* An index load. */
        return false;

    /* A copy fills masked elements with zeros, and `other` is selected when the slot is read. */
    if (inst->op == OP_LOAD && is_ring(pipeline->route))
        return is_early(pipeline, operand(inst, LOAD_POINTERS)) &&
               is_early(pipeline, operand(inst, LOAD_MASK));
    return has_early_operands(pipeline, inst);
}

/* cp.async moves at least a word. */
static bool can_copy(const Schedule *schedule, const Inst *load) {
    GlobalAccess access = access_of(schedule, load);
    int vector_bytes = element_bytes(access.type) << count_bits(vector_bits(access, UINT32_MAX));
    return access.type.rank && vector_bytes >= REGISTER_BYTES &&
           has_feature(schedule->target, FEATURE_ASYNC_COPY);
}

static const Value *factor_of(const Inst *dot, int side) {
    return viewed_value(operand(dot, side));
}

/* The first warpgroup's dot, at any depth, that multiplies the tile as it is. NULL if there is none. */
static const Inst *find_dot_of(const Schedule *schedule, const Block *block, const Value *tile) {
    FOR_EACH_INST (inst, block) {
        if (is_warpgroup_dot(schedule, inst) &&
            (factor_of(inst, DOT_A) == tile || factor_of(inst, DOT_B) == tile))
            return inst;
        for (int i = 0; i < inst->block_count; i++) {
            const Inst *nested = find_dot_of(schedule, inst->blocks[i], tile);
            if (nested)
                return nested;
        }
    }
    return NULL;
}

/* Whether the loop loads the tile from where TMA cannot, as it does gathered rows. */
static bool is_beyond_tma(const Pipeline *pipeline, const Value *tile) {
    if (!is_op(tile, OP_LOAD) || tile->inst->parent != pipeline->loop->blocks[BODY])
        return false;
    TensorMap map;
    return !plan_tensor_map(pipeline->schedule, tile->inst, &map);
}

/* TMA is slower to start, so a tile of pointers takes it only if no thread then has to touch the tile. Nor
 * does it where threads copy the other factor: their barriers would make all wait for the warp that starts
 * it. */
static bool gains_from_tma(const Pipeline *pipeline, const Inst *load) {
    if (load->op == OP_LOAD_WINDOW)
        return true;
    const Inst *dot = find_dot_of(pipeline->schedule, load->parent, result(load));
    if (!dot || dot->parent != load->parent || tile_bytes(result(load)->type) < TMA_BYTES)
        return false;
    int other_side = factor_of(dot, DOT_A) == result(load) ? DOT_B : DOT_A;
    return !is_beyond_tma(pipeline, factor_of(dot, other_side));
}

static bool suits_route(const Pipeline *pipeline, const Inst *load) {
    Schedule *schedule = pipeline->schedule;
    switch (pipeline->route) {
    case BY_TMA:
        return may_use_tensor_maps(schedule) && gains_from_tma(pipeline, load) &&
               find_tensor_map(schedule, load) >= 0;
    case BY_ASYNC_COPY: return load->op == OP_LOAD && can_copy(schedule, load);
    case BY_UNROLLING: return load->op == OP_LOAD;
    default: return load->op == OP_LOAD && (!pipeline->stages || !can_copy(schedule, load));
    }
}

static void choose_loads(Pipeline *pipeline) {
    int registers = pipeline->stages ? PREFETCH_REGISTERS : UNASKED_REGISTERS;
    FOR_EACH_INST (inst, pipeline->loop->blocks[BODY]) {
        if (!can_load_early(pipeline, inst) || !suits_route(pipeline, inst))
            continue;
        if (pipeline->route == BY_REGISTERS)
            registers -= registers_to_load(pipeline->schedule, inst);
        if (registers >= 0)
            PUSH(pipeline->schedule->compiler, pipeline->loads, inst);
    }
}

/* Whether the loop looks as if it will need no barrier. A store is likely to change its layout in shared
 * memory, and a right operand that threads compute must go there. */
static bool lets_warps_drift(const Pipeline *pipeline) {
    if (pipeline->nest || pipeline->written)
        return false;
    FOR_EACH_INST (inst, pipeline->loop->blocks[BODY]) {
        if (inst->op != OP_DOT)
            continue;
        const Value *right = viewed_value(operand(inst, DOT_B));
        bool is_loaded = is_op(right, OP_LOAD) || is_op(right, OP_LOAD_WINDOW);
        if (!is_loaded && is_defined_inside(right, pipeline->loop))
            return false;
    }
    return true;
}

/* Small loads would otherwise need a ring of their own, whose barrier keeps all warps in step. */
static void choose_riders(Pipeline *pipeline) {
    FOR_EACH_INST (inst, pipeline->loop->blocks[BODY]) {
        if (inst->op != OP_LOAD || tile_bytes(result(inst)->type) > RIDER_BYTES)
            continue;
        /* An operand of wgmma would need a proxy fence. */
        if (find_dot_of(pipeline->schedule, inst->parent, result(inst)))
            continue;
        if (!can_load_early(pipeline, inst) || !can_copy(pipeline->schedule, inst))
            continue;
        PUSH(pipeline->schedule->compiler, pipeline->loads, inst);
        pipeline->rider_count++;
    }
}

/* Prefetching into registers. */

/* Returns the values, beside the pipeline's loads. */
static Values load_ahead(const Pipeline *pipeline, Builder *builder, Value *index, int ahead,
                         Values carried) {
    Iteration iteration = run_ahead(pipeline, builder, index, ahead, carried);
    Values values = {0};
    for (int i = 0; i < pipeline->loads.count; i++) {
        const Inst *load = pipeline->loads.items[i];
        builder->span = load->span;
        Value *pointers = mapped(&iteration.map, operand(load, LOAD_POINTERS));
        Value *mask = mask_in(&iteration, builder, load);
        Value *other = mapped(&iteration.map, operand(load, LOAD_OTHER));
        Value *value = BUILD(builder, OP_LOAD, result(load)->type, pointers, mask, other);
        value->inst->attributes = load->attributes;
        PUSH(pipeline->function->compiler, values, value);
    }
    return values;
}

static void rewrite_with_registers(Pipeline *pipeline) {
    Function *function = pipeline->function;
    Inst *loop = pipeline->loop;
    Values carried = initial_values(pipeline);

    Builder before = builder_before(function, loop);
    Values first = load_ahead(pipeline, &before, operand(loop, FOR_START), 0, carried);
    Values loaded = carry_all(function, loop, first);
    carried = carry_all(function, loop, carried);
    for (int i = 0; i < pipeline->loads.count; i++)
        replace_value(result(pipeline->loads.items[i]), loaded.items[i]);

    Builder top = builder_before(function, loop->blocks[BODY]->first);
    Values next = load_ahead(pipeline, &top, loop_index(loop), 1, carried);
    yield_all(function, loop, next);
    yield_all(function, loop, carried);
}

static void rewrite_with_prefetches(Pipeline *pipeline) {
    if (pipeline->route == BY_REGISTERS)
        rewrite_with_registers(pipeline);
    else
        rewrite_with_ring(pipeline);
    refresh_block(pipeline->loop->blocks[BODY]);
    for (int i = 0; i < pipeline->loads.count; i++)
        erase_inst(pipeline->loads.items[i]);
}

static Pipeline with_loads(Pipeline pipeline) {
    if (is_ring(pipeline.route) && !pipeline.may_trap)
        choose_index_loads(&pipeline);
    find_early(&pipeline);
    choose_loads(&pipeline);
    return pipeline;
}

static Pipeline with_loads_across(Pipeline pipeline, Pipeline *nest) {
    find_early(nest);
    pipeline.nest = nest;
    pipeline.written = nest->written;
    return with_loads(pipeline);
}

/* Returns whether any loads took this route. It runs across the trips of `nest`, which may be NULL, unless
 * that would leave some load out. */
static bool move_loads(Pipeline blank, Route route, Pipeline *nest) {
    Schedule *schedule = blank.schedule;
    blank.route = route;
    Pipeline pipeline = with_loads(blank);
    bool is_asked_for = route == BY_UNROLLING && pipeline.loop->attributes.unroll_factor;
    if (!pipeline.loads.count && !is_asked_for)
        return false;
    if (nest) {
        Pipeline across = with_loads_across(blank, nest);
        if (across.loads.count == pipeline.loads.count)
            pipeline = across;
    }
    if (route == BY_TMA && lets_warps_drift(&pipeline))
        choose_riders(&pipeline);
    if (route != BY_UNROLLING)
        rewrite_with_prefetches(&pipeline);
    else if (!unroll_loop(&pipeline))
        return false;

    assume_apart(schedule, loaded_arguments(&pipeline), pipeline.written);
    for (int i = 0; i < pipeline.index_loads.count; i++)
        assume_apart(schedule, arguments_of(schedule, pipeline.index_loads.items[i]), pipeline.written);
    /* New loads need facts if they may be moved in their turn, by another route or an outer loop. */
    if (pipeline.index_loads.count || (!is_ring(route) && pipeline.loop->parent->owner))
        analyze_schedule(schedule);
    return true;
}

/* Which loops. */

/* The flattened loop directly around this one, if loads may pass from one of its trips into the one before.
 * A cursor also needs this loop's bounds to be the same in all of them. */
static Pipeline *find_nest(Schedule *schedule, const Inst *loop) {
    Inst *outer = loop->parent->owner;
    if (!overlaps_tiles(schedule, outer, OVERLAP_LOADS))
        return NULL;
    for (int i = 0; i < FOR_CARRIED; i++)
        if (is_defined_inside(operand(loop, i), outer))
            return NULL;
    Survey found = survey_block(schedule, outer->blocks[BODY]);
    if (found.has_obstacle || found.waits_for_grid || found.may_trap)
        return NULL;
    Pipeline *nest = NEW(schedule->compiler, Pipeline);
    *nest = (Pipeline){
        .schedule = schedule, .function = schedule->function, .loop = outer, .written = found.written};
    return nest;
}

typedef struct {
    Schedule *schedule;
    uint64_t changed; /* As in Pipeline. */
    VECTOR(TensorStores) late_stores;
} Pipeliner;

static void pipeline_loop(Inst *loop, void *context) {
    const Pipeliner *pipeliner = context;
    Schedule *schedule = pipeliner->schedule;
    if (loop->op != OP_FOR)
        return;
    Survey found = survey_block(schedule, loop->blocks[BODY]);
    bool has_own_stages = loop->attributes.num_stages != 0;
    int asked = has_own_stages ? loop->attributes.num_stages : schedule->options->num_stages;
    if (found.has_obstacle || found.waits_for_grid)
        return;

    Pipeline pipeline = {
        .schedule = schedule,
        .function = schedule->function,
        .loop = loop,
        .written = found.written,
        .changed = pipeliner->changed,
        .may_trap = found.may_trap,
    };
    bool is_unrolled = !found.may_trap && move_loads(pipeline, BY_UNROLLING, NULL);
    if (is_unrolled || asked < 2)
        return;
    /* Unasked, only dots are worth the shared memory and the barriers of a ring. */
    if (has_own_stages || found.has_dot)
        pipeline.stages = smaller(smaller(asked, schedule->budget.max_stages), count_trips(loop));
    if (pipeline.stages > 1) {
        Pipeline *nest = find_nest(schedule, loop);
        bool has_ring = move_loads(pipeline, BY_TMA, nest);
        has_ring |= move_loads(pipeline, BY_ASYNC_COPY, nest);
        if (has_ring)
            schedule->deepest_pipeline = larger(schedule->deepest_pipeline, pipeline.stages);
    }
    move_loads(pipeline, BY_REGISTERS, NULL);
}

static void note_late_stores(Inst *loop, void *context) {
    Pipeliner *pipeliner = context;
    TensorStores chosen = choose_tensor_stores(pipeliner->schedule, loop);
    if (chosen.stores.count)
        PUSH(pipeliner->schedule->compiler, pipeliner->late_stores, chosen);
}

static void visit_within(Inst *inst, void (*visit)(Inst *, void *), void *context) {
    refresh_operands(inst);
    for (int i = 0; i < inst->block_count; i++)
        visit_insts(inst->blocks[i], visit, context);
    visit(inst, context);
}

/* A loop may follow whatever comes before it or shares an outer loop with it. Past an obstacle, it may also
 * follow the stores of other programs. */
void pipeline_loops(Schedule *schedule) {
    Function *function = schedule->function;
    int value_count = function->value_count;
    Pipeliner pipeliner = {.schedule = schedule};
    Survey so_far = {.schedule = schedule};
    visit_insts(function->body, note_late_stores, &pipeliner);
    FOR_EACH_INST (inst, function->body) {
        visit_within(inst, add_to_survey, &so_far);
        pipeliner.changed = so_far.has_obstacle ? UINT64_MAX : so_far.written;
        visit_within(inst, pipeline_loop, &pipeliner);
    }
    for (int i = 0; i < pipeliner.late_stores.count; i++)
        rewrite_tensor_stores(schedule, &pipeliner.late_stores.items[i]);
    /* Those that TMA did not take after all. */
    lower_windows(function);
    if (function->value_count > value_count)
        tidy_schedule(schedule);
}

/* Software pipelining. A loop's loads become asynchronous copies into a ring of n slots in shared memory,
 * issued n - 1 iterations early:
 *
 *     issue 0 .. n-2
 *     for i:  await i;  use slot i % n;  issue i + n - 1 into the slot that iteration i - 1 used
 *     await all
 *
 * The barrier in each await both publishes the slot about to be read and frees the one about to be written.
 * To find early addresses, everything in the loop that does not depend on memory is copied to run ahead, with
 * its own carried values; dead code removal then keeps what the copies need.
 *
 * Windows go by the copy engine where there is one. Two rings of signals then stand in for the barrier: one
 * tells that a slot is full, the other that every warp has left the iteration before. Warps may drift apart
 * by most of an iteration, so that one's arithmetic overlaps another's dot.
 *
 * What cannot be copied asynchronously is loaded one iteration early, into registers that the loop carries.
 */
#include "gpu/kernel.h"
#include "opt/opt.h"

/* Unasked, only small loads are prefetched: a recurrence waits on those, and a loop over large ones often
 * runs once. */
enum { PREFETCH_REGISTERS = 48, UNASKED_REGISTERS = 6, BULK_BYTES = 8192 };

typedef enum { BY_COPY_ENGINE, BY_ASYNC_COPY, BY_REGISTERS } Route;

typedef struct {
    Kernel *kernel;
    int default_stages, limit, deepest;
    uint64_t changed; /* The arguments that may have been written by the time that a loop starts. */
} Pass;

typedef struct {
    Kernel *kernel;
    Function *function;
    Inst *loop;
    int stages; /* 0 if the loop wants no ring. */
    Route route;
    uint64_t written;     /* The arguments that the loop stores through... */
    uint64_t changed;     /* ...and as in Pass. */
    Value *full, *empty;  /* The signals. */
    bool *runs_ahead;     /* By value id, for values made in the loop. */
    VECTOR(Inst *) early; /* The instructions that run ahead, in order. */
    VECTOR(Inst *) loads;
    Values rings;            /* Beside `loads`; none if they go to registers. */
    Values arriving;         /* Then, what the last issue loads. */
    VECTOR(Channel) carried; /* Those that run ahead. */
} Pipeline;

static bool is_early(const Pipeline *pipeline, const Value *value) {
    return !is_defined_inside(value, pipeline->loop) || pipeline->runs_ahead[value->id];
}

static bool has_early_operands(const Pipeline *pipeline, const Inst *inst) {
    for (int i = 0; i < inst->operands.count; i++)
        if (!is_early(pipeline, operand(inst, i)))
            return false;
    return true;
}

static bool can_run_ahead(const Pipeline *pipeline, const Inst *inst) {
    if (!has_flag(inst, PURE) || inst->block_count || inst->op == OP_DOT || inst->op == OP_FETCH)
        return false;
    return has_early_operands(pipeline, inst);
}

/* Hopes that every carried value can run ahead, and gives up those that turn out to depend on memory. */
static void find_early(Pipeline *pipeline) {
    Compiler *compiler = pipeline->function->compiler;
    Block *body = pipeline->loop->blocks[0];
    pipeline->runs_ahead = NEW_ARRAY(compiler, bool, pipeline->function->value_count);
    for (int i = 0; i < body->parameters.count; i++)
        pipeline->runs_ahead[body->parameters.items[i]->id] = true;
    for (bool changed = true; changed;) {
        pipeline->early.count = pipeline->carried.count = 0;
        FOR_EACH_INST (inst, body)
            if (inst->results.count == 1 &&
                (pipeline->runs_ahead[result(inst)->id] = can_run_ahead(pipeline, inst)))
                PUSH(compiler, pipeline->early, inst);
        changed = false;
        for (int i = 0; i < pipeline->loop->results.count; i++) {
            Channel channel = channel_of(pipeline->loop, i);
            bool *runs_ahead = &pipeline->runs_ahead[channel.outputs[1]->id];
            changed |= *runs_ahead && !is_early(pipeline, *channel.inputs[1]);
            if ((*runs_ahead &= is_early(pipeline, *channel.inputs[1])))
                PUSH(compiler, pipeline->carried, channel);
        }
    }
}

static bool can_load_early(const Pipeline *pipeline, const Inst *inst) {
    const Kernel *kernel = pipeline->kernel;
    if (inst->op != OP_LOAD && inst->op != OP_LOAD_WINDOW)
        return false;
    if (is_unused(kernel, inst) || with_aliases(kernel, arguments_of(kernel, inst)) & pipeline->written)
        return false;

    /* A copy fills masked elements with zeros, and `other` is selected when the slot is read. */
    if (inst->op == OP_LOAD && pipeline->route != BY_REGISTERS)
        return is_early(pipeline, operand(inst, LOAD_POINTERS)) &&
               is_early(pipeline, operand(inst, LOAD_MASK));
    return has_early_operands(pipeline, inst);
}

static bool can_copy(const Kernel *kernel, const Inst *load) {
    Access access = access_of(kernel, load);
    return access.type.rank &&
           element_bytes(access.type) << count_bits(vector_bits(access, UINT32_MAX)) >= 4 &&
           has_feature(kernel->target, FEATURE_ASYNC_COPY);
}

/* An element that is loaded alone has a register to itself. */
static int registers_to_load(const Kernel *kernel, const Inst *load) {
    Access access = access_of(kernel, load);
    int vector = count_bits(vector_bits(access, UINT32_MAX)),
        bytes = larger(element_bytes(access.type) << vector, 4);
    return larger((element_count(access.type) >> vector) * bytes / 4 >> kernel->thread_bits, 1);
}

static int map_index(Kernel *kernel, const Inst *load) {
    TensorMap map;
    return (load->op == OP_LOAD ? plan_strided_map : plan_tensor_map)(kernel, load, &map)
               ? add_tensor_map(kernel, &map)
               : -1;
}

static bool goes_straight_to_dot(const Kernel *kernel, const Inst *load) {
    for (const Inst *inst = load; inst; inst = inst->next)
        if (inst->op == OP_DOT && plan_dot(kernel, inst).engine == ENGINE_WARPGROUP &&
            (viewed_value(operand(inst, 0)) == result(load) ||
             viewed_value(operand(inst, 1)) == result(load)))
            return true;
    return false;
}

/* The copy engine is slower to start, so a tile of pointers takes it only if no thread then has to touch it.
 */
static bool can_take(const Pipeline *pipeline, const Inst *load) {
    Kernel *kernel = pipeline->kernel;
    Type type = result(load)->type;
    if (pipeline->route != BY_COPY_ENGINE)
        return load->op == OP_LOAD &&
               (!pipeline->stages || can_copy(kernel, load) == (pipeline->route == BY_ASYNC_COPY));
    bool pays = load->op == OP_LOAD_WINDOW || (element_count(type) * element_bytes(type) >= BULK_BYTES &&
                                               goes_straight_to_dot(kernel, load));
    return kernel->may_use_tensor_maps && pays && map_index(kernel, load) >= 0;
}

static Value *signal_at(Builder *builder, Value *signals, Value *slot) {
    return BUILD(builder, OP_SLOT, signals->type, signals, slot);
}

static void start_window(Pipeline *pipeline, Builder *builder, int index, const ValueMap *map, Value *exists,
                         Value *slot) {
    const Inst *window = pipeline->loads.items[index];
    Type type = result(window)->type;
    Value *tile = BUILD(builder, OP_SLOT, type, pipeline->rings.items[index], slot),
          *signal = signal_at(builder, pipeline->full, slot);
    Value *offsets[MAX_MAP_RANK], *base = mapped(map, operand(window, 0));
    int rank = window->op == OP_LOAD ? STRIDED_RANK : type.rank;
    if (window->op == OP_LOAD)
        base = locate_strided(pipeline->kernel, builder, window, map, offsets);
    for (int i = 0; window->op != OP_LOAD && i < rank; i++)
        offsets[i] = mapped(map, operand(window, window->operands.count - rank + i));
    Inst *copy = build_inst(builder, OP_COPY_WINDOW, OPERANDS(tile, base, signal, exists));
    copy->attributes.immediate = (uint64_t)map_index(pipeline->kernel, window);
    for (int i = 0; i < rank; i++)
        add_operand(pipeline->function, copy, offsets[i]);
}

static void start_load(Pipeline *pipeline, Builder *builder, int index, const ValueMap *map, Value *exists,
                       Value *slot) {
    const Inst *load = pipeline->loads.items[index];
    Type type = result(load)->type;
    builder->span = load->span;
    Value *pointers = mapped(map, operand(load, 0)),
          *mask = build_binary(builder, OP_AND, mapped(map, operand(load, 1)), exists);
    if (slot) {
        Value *tile = BUILD(builder, OP_SLOT, type, pipeline->rings.items[index], slot);
        build_inst(builder, OP_COPY_ASYNC, OPERANDS(tile, pointers, mask));
        return;
    }
    Value *value = BUILD(builder, OP_LOAD, type, pointers, mask, mapped(map, operand(load, 2)));
    value->inst->attributes = load->attributes;
    PUSH(pipeline->function->compiler, pipeline->arriving, value);
}

/* `length` times `count`, or the highest number of its type if that is less. */
static Value *saturating_product(Builder *builder, Value *length, int count) {
    uint64_t highest = highest_integer(length->type.dtype);
    Value *product = build_binary(builder, OP_MUL, length, build_integer(builder, length->type, count));
    if (count < 2)
        return product;
    Value *longest = build_constant(builder, length->type, highest / (uint64_t)count);
    return BUILD(builder, OP_SELECT, length->type, build_binary(builder, OP_LE, length, longest), product,
                 build_constant(builder, length->type, highest));
}

/* Distances are taken as unsigned, so that looking ahead cannot wrap around. */
static Value *iteration_exists(Builder *builder, const Inst *loop, Value *index, int ahead) {
    Value *stop = operand(loop, FOR_STOP), *step = operand(loop, FOR_STEP);
    Value *zero = build_integer(builder, step->type, 0);
    Value *counts_down = build_binary(builder, OP_LT, step, zero);
    Value *low = BUILD(builder, OP_SELECT, step->type, counts_down, stop, index);
    Value *high = BUILD(builder, OP_SELECT, step->type, counts_down, index, stop);
    Value *length =
        BUILD(builder, OP_SELECT, step->type, counts_down, build_binary(builder, OP_SUB, zero, step), step);

    Dtype magnitude = element_bytes(step->type) == 8 ? U64 : U32;
    Value *distance = build_cast(builder, build_binary(builder, OP_SUB, high, low), magnitude);
    Value *reach = saturating_product(builder, build_cast(builder, length, magnitude), ahead);
    Value *fits = build_binary(builder, OP_LT, reach, distance);
    bool is_in_range = index->block == loop->blocks[0];
    return is_in_range ? fits : build_binary(builder, OP_AND, fits, build_binary(builder, OP_LT, low, high));
}

/* Starts the loads of the iteration `ahead` steps after `index`, and moves `carried` on by one iteration. */
static void issue(Pipeline *pipeline, Builder *builder, Value *index, int ahead, Value *slot,
                  Value **carried) {
    const Inst *loop = pipeline->loop;
    Value *step = operand(loop, 2), *exists = iteration_exists(builder, loop, index, ahead);
    ValueMap map = {0};
    Value *moved = build_binary(builder, OP_MUL, step, build_integer(builder, step->type, ahead));
    map_value(pipeline->function, &map, loop->blocks[0]->parameters.items[0],
              build_binary(builder, OP_ADD, index, moved));
    for (int i = 0; i < pipeline->carried.count; i++)
        map_value(pipeline->function, &map, pipeline->carried.items[i].outputs[1], carried[i]);
    for (int i = 0; i < pipeline->early.count; i++)
        build_copy(builder, pipeline->early.items[i], &map);
    pipeline->arriving.count = 0;
    for (int i = 0; i < pipeline->loads.count; i++)
        (pipeline->route == BY_COPY_ENGINE ? start_window : start_load)(pipeline, builder, i, &map, exists,
                                                                        slot);
    if (pipeline->route == BY_ASYNC_COPY)
        build_inst(builder, OP_COMMIT, 0, NULL);
    for (int i = 0; i < pipeline->carried.count; i++)
        carried[i] = mapped(&map, *pipeline->carried.items[i].inputs[1]);
}

static void await(Pipeline *pipeline, Builder builder, int pending) {
    build_inst(&builder, OP_AWAIT, pipeline->rings.count, pipeline->rings.items)->attributes.immediate =
        (uint64_t)pending;
}

static void read_from_ring(Function *function, Inst *load, Value *ring, Value *slot) {
    Builder builder = builder_before(function, load);
    Type type = result(load)->type;
    Value *tile = BUILD(&builder, OP_SLOT, type, ring, slot), *value = BUILD(&builder, OP_FETCH, type, tile);
    if (load->op == OP_LOAD && !is_constant_equal(operand(load, 2), 0))
        value = BUILD(&builder, OP_SELECT, type, operand(load, 1), value, operand(load, 2));
    replace_value(result(load), value);
}

static Value *build_number(Builder *builder, int number) {
    return build_integer(builder, scalar_type(I32), number);
}

static Value **initial_values(const Pipeline *pipeline) {
    Value **carried = NEW_ARRAY(pipeline->function->compiler, Value *, pipeline->carried.count);
    for (int i = 0; i < pipeline->carried.count; i++)
        carried[i] = *pipeline->carried.items[i].inputs[0];
    return carried;
}

static void rewrite_with_registers(Pipeline *pipeline) {
    Function *function = pipeline->function;
    Inst *loop = pipeline->loop;
    Block *body = loop->blocks[0];
    Value **carried = initial_values(pipeline);
    Builder before = builder_before(function, loop), top = builder_before(function, body->first);
    issue(pipeline, &before, operand(loop, 0), 0, NULL, carried);
    for (int i = 0; i < pipeline->loads.count; i++)
        replace_value(result(pipeline->loads.items[i]),
                      add_carried(function, loop, pipeline->arriving.items[i]));
    for (int i = 0; i < pipeline->carried.count; i++)
        carried[i] = add_carried(function, loop, carried[i]);
    issue(pipeline, &top, body->parameters.items[0], 1, NULL, carried);
    for (int i = 0; i < pipeline->loads.count; i++)
        add_operand(function, body->last, pipeline->arriving.items[i]);
    for (int i = 0; i < pipeline->carried.count; i++)
        add_operand(function, body->last, carried[i]);
}

/* Whether it keeps threads busy, as opposed to finding addresses and operands. */
static bool is_work(const Inst *inst) {
    if (inst->op == OP_STORE || is_control_flow(inst))
        return true;
    Type type = has_flag(inst, ELEMENTWISE) && inst->op != OP_SELECT ? result(inst)->type : (Type){0};
    return type.rank > 1 && !type.is_pointer && is_float(type.dtype);
}

/* Threads' own copies go first if the loop has work to do before it reaches a dot. Otherwise, with slots to
 * spare, copies are issued behind the arithmetic, where they do not delay it. With none they go first, or in
 * the shadow of a dot that runs on its own. */
static Inst *issue_point(const Pipeline *pipeline) {
    Block *body = pipeline->loop->blocks[0];
    Inst *inst = body->first;
    for (; inst != body->last && inst->op != OP_DOT; inst = inst->next)
        if (pipeline->route == BY_ASYNC_COPY && is_work(inst))
            return body->first;
    if (pipeline->stages > 2)
        return body->last;
    bool has_shadow = inst->op == OP_DOT && plan_dot(pipeline->kernel, inst).engine == ENGINE_WARPGROUP;
    return has_shadow ? inst->next : body->first;
}

static Value *build_buffer(Builder *builder, Type type, int slots) {
    Value *buffer = build_value(builder, OP_BUFFER, type, 0, NULL);
    buffer->inst->attributes.immediate = (uint64_t)slots;
    return buffer;
}

typedef struct {
    int arrivals; /* In each phase. */
    bool fences_global;
} MbarrierInit;

static Value *build_mbarriers(Builder *builder, int slots, MbarrierInit init) {
    Value *mbarriers = build_buffer(builder, with_axis(scalar_type(U64), 0, 1), slots);
    Inst *arm = build_inst(builder, OP_ARM, OPERANDS(mbarriers));
    arm->attributes.immediate = (uint64_t)init.arrivals;
    arm->attributes.mode = init.fences_global;
    return mbarriers;
}

static uint64_t loaded_arguments(const Pipeline *pipeline) {
    uint64_t loaded = 0;
    for (int i = 0; i < pipeline->loads.count; i++)
        loaded |= arguments_of(pipeline->kernel, pipeline->loads.items[i]);
    return loaded;
}

/* A slot is full once every copy into it has landed, and empty once every warp has read it. TMA reads
 * through the async proxy, so it sees this kernel's own stores only after a fence. */
static void open_mbarriers(Pipeline *pipeline, Builder *builder) {
    Kernel *kernel = pipeline->kernel;
    uint64_t loaded = loaded_arguments(pipeline);
    bool may_load_own_stores = (with_aliases(kernel, loaded) & pipeline->changed) != 0;
    if (!may_load_own_stores)
        assume_apart(kernel, loaded, pipeline->changed);

    MbarrierInit full = {.arrivals = pipeline->loads.count};
    MbarrierInit empty = {.arrivals = 1 << (kernel->thread_bits - LANE_BITS),
                          .fences_global = may_load_own_stores};
    pipeline->full = build_mbarriers(builder, pipeline->stages, full);
    pipeline->empty = build_mbarriers(builder, pipeline->stages, empty);
    build_inst(builder, OP_BARRIER, 0, NULL);
}

/* Returns the phase, which the caller flips each time round the ring. */
static Value *exchange_signals(Pipeline *pipeline, Builder *top, Builder *issuing, Value *slot) {
    Builder before = builder_before(pipeline->function, pipeline->loop);
    Value *phase = add_carried(pipeline->function, pipeline->loop, build_number(&before, 0));
    Value *empty = signal_at(top, pipeline->empty, slot);
    build_inst(top, OP_ARRIVE, OPERANDS(empty));
    build_inst(top, OP_RECEIVE, OPERANDS(signal_at(top, pipeline->full, slot), phase));
    build_inst(issuing, OP_RECEIVE, OPERANDS(empty, phase))->attributes.immediate = true;
    return phase;
}

static void rewrite_with_rings(Pipeline *pipeline) {
    Function *function = pipeline->function;
    Inst *loop = pipeline->loop;
    Block *body = loop->blocks[0];
    int ahead = pipeline->stages - 1, count = pipeline->carried.count;
    Value **carried = initial_values(pipeline);
    Builder before = builder_before(function, loop), after = builder_before(function, loop->next);
    for (int i = 0; i < pipeline->loads.count; i++)
        PUSH(function->compiler, pipeline->rings,
             build_buffer(&before, result(pipeline->loads.items[i])->type, pipeline->stages));
    if (pipeline->route == BY_COPY_ENGINE)
        open_mbarriers(pipeline, &before);
    for (int stage = 0; stage < ahead; stage++)
        issue(pipeline, &before, operand(loop, 0), stage, build_number(&before, stage), carried);

    Value *reading = add_carried(function, loop, build_number(&before, 0));
    Value *writing = add_carried(function, loop, build_number(&before, ahead));
    for (int i = 0; i < count; i++)
        carried[i] = add_carried(function, loop, carried[i]);
    Builder top = builder_before(function, body->first), bottom = builder_before(function, body->last);
    Builder issuing = builder_before(function, issue_point(pipeline));
    Value *phase = pipeline->full ? exchange_signals(pipeline, &top, &issuing, reading) : NULL;
    if (!phase)
        await(pipeline, top, ahead - 1);
    issue(pipeline, &issuing, body->parameters.items[0], ahead, writing, carried);
    for (int i = 0; i < pipeline->loads.count; i++)
        read_from_ring(function, pipeline->loads.items[i], pipeline->rings.items[i], reading);

    Value *wraps = build_binary(&bottom, OP_EQ, reading, build_number(&bottom, ahead));
    Value *following = build_binary(&bottom, OP_ADD, reading, build_number(&bottom, 1)),
          *zero = build_number(&bottom, 0);
    add_operand(function, body->last, BUILD(&bottom, OP_SELECT, reading->type, wraps, zero, following));
    add_operand(function, body->last, reading);
    for (int i = 0; i < count; i++)
        add_operand(function, body->last, carried[i]);
    await(pipeline, after, 0);
    if (!phase)
        return;
    add_operand(function, body->last, build_binary(&bottom, OP_XOR, phase, build_cast(&bottom, wraps, I32)));
    build_inst(&after, OP_DISARM, OPERANDS(pipeline->full));
    build_inst(&after, OP_DISARM, OPERANDS(pipeline->empty));
}

typedef struct {
    const Kernel *kernel;
    bool has_dot, has_obstacle;
    uint64_t written; /* Arguments. */
} Survey;

static bool only_writes(const Kernel *kernel, const Inst *inst) {
    return inst->op == OP_STORE || inst->op == OP_STORE_WINDOW ||
           (inst->op == OP_ATOMIC && is_unused(kernel, inst));
}

/* No load may pass a barrier, nor an atomic or volatile load that could wait for another program. An inner
 * pipeline would upset the count of groups. */
static bool is_obstacle(const Inst *inst) {
    if (inst->op == OP_YIELD || inst->op == OP_ASSUME || inst->op == OP_ALARM)
        return false;
    return has_flag(inst, WRITES_MEMORY) || is_volatile(inst);
}

static void survey(Inst *inst, void *context) {
    Survey *found = context;
    found->has_dot |= inst->op == OP_DOT;
    if (only_writes(found->kernel, inst))
        found->written |= arguments_of(found->kernel, inst);
    else
        found->has_obstacle |= is_obstacle(inst);
}

static void choose_loads(Pipeline *pipeline) {
    int registers = pipeline->stages ? PREFETCH_REGISTERS : UNASKED_REGISTERS;
    FOR_EACH_INST (inst, pipeline->loop->blocks[0]) {
        if (!can_load_early(pipeline, inst) || !can_take(pipeline, inst))
            continue;
        if (pipeline->route == BY_REGISTERS)
            registers -= registers_to_load(pipeline->kernel, inst);
        if (registers >= 0)
            PUSH(pipeline->kernel->compiler, pipeline->loads, inst);
    }
}

/* Returns whether it found any loads that can take this route. */
static bool move_loads(Pipeline pipeline, Route route) {
    Kernel *kernel = pipeline.kernel;
    Inst *loop = pipeline.loop;
    pipeline.route = route;
    find_early(&pipeline);
    choose_loads(&pipeline);
    if (!pipeline.loads.count)
        return false;

    assume_apart(kernel, loaded_arguments(&pipeline), pipeline.written);
    if (route == BY_REGISTERS)
        rewrite_with_registers(&pipeline);
    else
        rewrite_with_rings(&pipeline);
    refresh_block(loop->blocks[0]);
    for (int i = 0; i < pipeline.loads.count; i++)
        erase_inst(pipeline.loads.items[i]);
    /* Only a first load into registers may be moved again, by an outer loop, and so needs facts. */
    if (route == BY_REGISTERS && loop->parent->owner) {
        kernel->facts = find_facts(kernel->function);
        kernel->uses = count_uses(kernel->function);
    }
    return true;
}

static void pipeline_loop(Inst *loop, void *context) {
    Pass *pass = context;
    if (loop->op != OP_FOR)
        return;
    Survey found = {.kernel = pass->kernel};
    visit_insts(loop->blocks[0], survey, &found);
    int asked = loop->attributes.immediate ? (int)loop->attributes.immediate : pass->default_stages;
    if (asked < 2 || found.has_obstacle)
        return;

    /* Unasked, only dots are worth the shared memory and the barriers of a ring. */
    bool wants_ring = loop->attributes.immediate || found.has_dot;
    Pipeline pipeline = {
        .kernel = pass->kernel,
        .function = pass->kernel->function,
        .loop = loop,
        .stages = wants_ring ? smaller(smaller(asked, pass->limit), count_trips(loop)) : 0,
        .written = found.written,
        .changed = pass->changed,
    };
    for (Route route = BY_COPY_ENGINE; route < BY_REGISTERS && pipeline.stages > 1; route++)
        if (move_loads(pipeline, route))
            pass->deepest = larger(pass->deepest, pipeline.stages);
    move_loads(pipeline, BY_REGISTERS);
}

static void visit_within(Inst *inst, void (*visit)(Inst *, void *), void *context) {
    refresh_operands(inst);
    for (int i = 0; i < inst->block_count; i++)
        visit_insts(inst->blocks[i], visit, context);
    visit(inst, context);
}

/* A loop may follow whatever comes before it or shares an outer loop with it. Past an obstacle, it may also
 * follow the stores of other programs. */
int pipeline_loops(Kernel *kernel, int stages, int limit) {
    Pass pass = {.kernel = kernel, .default_stages = stages, .limit = limit, .deepest = 1};
    Survey so_far = {.kernel = kernel};
    kernel->uses = count_uses(kernel->function);
    FOR_EACH_INST (inst, kernel->function->body) {
        visit_within(inst, survey, &so_far);
        pass.changed = so_far.has_obstacle ? UINT64_MAX : so_far.written;
        visit_within(inst, pipeline_loop, &pass);
    }
    return pass.deepest;
}

/* A loop's loads become asynchronous copies into a ring of n slots in shared memory, issued n - 1 iterations
 * early:
 *
 *     issue 0 .. n-2
 *     for i:  wait for copy i;  use slot i % n;  issue i + n - 1 into the slot that iteration i - 1 used
 *     wait for all
 *
 * With cp.async, the barrier after each wait both publishes the slot about to be read and frees the one about
 * to be written. With TMA, two rings of mbarriers stand in for it: `full` tells that a slot has landed, and
 * `empty` that every warp has left the iteration before. Warps may then drift apart by most of an iteration,
 * so that one's arithmetic overlaps another's dot. */
#include "gpu/pipeline.h"

typedef struct {
    Pipeline *pipeline;
    Values buffers;      /* Beside the pipeline's loads. */
    Value *full, *empty; /* Only with TMA. */
    Ring ring;
} RingBuilder;

uint64_t loaded_arguments(const Pipeline *pipeline) {
    uint64_t loaded = 0;
    for (int i = 0; i < pipeline->loads.count; i++)
        loaded |= arguments_of(pipeline->schedule, pipeline->loads.items[i]);
    return loaded;
}

int find_tensor_map(Schedule *schedule, const Inst *load) {
    TensorMap map;
    bool fits =
        load->op == OP_LOAD ? plan_strided_map(schedule, load, &map) : plan_tensor_map(schedule, load, &map);
    return fits ? add_tensor_map(schedule, &map) : -1;
}

static Value *build_number(Builder *builder, int number) {
    return build_integer(builder, scalar_type(I32), number);
}

static Value *build_buffer(Builder *builder, Type type, int slots) {
    Value *buffer = build_value(builder, OP_BUFFER, type, 0, NULL);
    buffer->inst->attributes.slots = slots;
    return buffer;
}

static Value *build_slot(Builder *builder, Value *buffer, Value *index) {
    return BUILD(builder, OP_SLOT, buffer->type, buffer, index);
}

/* Copies. */

static Inst *start_tensor_copy(const RingBuilder *rings, Builder *builder, int index,
                               const Iteration *iteration, Value *slot) {
    Schedule *schedule = rings->pipeline->schedule;
    const Inst *load = rings->pipeline->loads.items[index];
    Value *tile = build_slot(builder, rings->buffers.items[index], slot);
    Value *mbarrier = build_slot(builder, rings->full, slot);

    Value *base;
    Value *coordinates[MAX_MAP_RANK];
    int rank = load->op == OP_LOAD ? STRIDED_RANK : tile->type.rank;
    if (load->op == OP_LOAD) {
        base = locate_strided(schedule, builder, load, &iteration->map, coordinates);
    } else {
        base = mapped(&iteration->map, operand(load, WINDOW_BASE));
        for (int axis = 0; axis < rank; axis++)
            coordinates[axis] = mapped(&iteration->map, window_operands(load).offsets[axis]);
    }

    Inst *copy = build_inst(builder, OP_COPY_TENSOR, OPERANDS(tile, base, mbarrier, iteration->exists));
    copy->attributes.tensor_map = find_tensor_map(schedule, load);
    for (int axis = 0; axis < rank; axis++)
        add_operand(schedule->function, copy, coordinates[axis]);
    return copy;
}

static Inst *start_async_copy(const RingBuilder *rings, Builder *builder, int index,
                              const Iteration *iteration, Value *slot) {
    const Inst *load = rings->pipeline->loads.items[index];
    builder->span = load->span;
    Value *pointers = mapped(&iteration->map, operand(load, LOAD_POINTERS));
    Value *mask = mask_in(iteration, builder, load);
    Value *tile = build_slot(builder, rings->buffers.items[index], slot);
    return build_inst(builder, OP_COPY_ASYNC, OPERANDS(tile, pointers, mask));
}

/* Starts all of an iteration's copies, and returns the first. */
static Inst *issue(const RingBuilder *rings, Builder *builder, const Iteration *iteration, Value *slot) {
    bool is_tma = rings->pipeline->route == BY_TMA;
    Inst *first = NULL;
    for (int i = 0; i < rings->buffers.count; i++) {
        Inst *copy = is_tma ? start_tensor_copy(rings, builder, i, iteration, slot)
                            : start_async_copy(rings, builder, i, iteration, slot);
        if (!first)
            first = copy;
    }
    if (!is_tma)
        build_inst(builder, OP_COMMIT_COPIES, 0, NULL);
    return first;
}

static void wait_for_all_threads(const RingBuilder *rings, Builder *builder, int pending) {
    Inst *wait = build_inst(builder, OP_WAIT_COPIES, rings->buffers.count, rings->buffers.items);
    wait->attributes.pending = pending;
    build_inst(builder, OP_BARRIER, 0, NULL);
}

/* A copy fills masked elements with zeros, so any other `other` is selected here. */
static void read_from_slot(Function *function, Inst *load, Value *buffer, Value *slot) {
    Builder builder = builder_before(function, load);
    Type type = result(load)->type;
    Value *tile = build_slot(&builder, buffer, slot);
    Value *value = BUILD(&builder, OP_FETCH, type, tile);
    if (load->op == OP_LOAD && !is_constant_equal(operand(load, LOAD_OTHER), 0))
        value = BUILD(&builder, OP_SELECT, type, operand(load, LOAD_MASK), value, operand(load, LOAD_OTHER));
    replace_value(result(load), value);
}

/* Whether it keeps threads busy, as opposed to finding addresses and operands. */
static bool is_work(const Inst *inst) {
    if (inst->op == OP_STORE || is_control_flow(inst))
        return true;
    if (!has_flag(inst, ELEMENTWISE) || inst->op == OP_SELECT)
        return false;
    Type type = result(inst)->type;
    return type.rank > 1 && !type.is_pointer && is_float(type.dtype);
}

/* Threads' own copies go first if the loop has work to do before it reaches a dot. Otherwise, with slots to
 * spare, copies are issued behind the arithmetic, where they do not delay it. With none they go first, or
 * just after a dot that runs on its own. */
static Inst *choose_issue_point(const Pipeline *pipeline) {
    Block *body = pipeline->loop->blocks[BODY];
    Inst *inst = body->first;
    for (; inst != body->last && inst->op != OP_DOT; inst = inst->next)
        if (pipeline->route == BY_ASYNC_COPY && is_work(inst))
            return body->first;
    if (pipeline->stages > 2)
        return body->last;
    return is_warpgroup_dot(pipeline->schedule, inst) ? inst->next : body->first;
}

/* Mbarriers. */

/* TMA sees them only after a fence. */
static Value *build_mbarriers(Builder *builder, int slots, int arrivals, unsigned fence_flags) {
    Value *mbarriers = build_buffer(builder, mbarrier_type(), slots);
    build_inst(builder, OP_MBARRIER_INIT, OPERANDS(mbarriers))->attributes.arrivals = arrivals;
    build_inst(builder, OP_PROXY_FENCE, 0, NULL)->attributes.flags = fence_flags;
    return mbarriers;
}

/* A slot is full once every copy into it has landed, and empty once every warp has read it. TMA reads through
 * the async proxy, so it sees this kernel's own stores only after a fence, and that one costs a trip to L2.
 */
static void open_mbarriers(RingBuilder *rings, Builder *builder) {
    const Pipeline *pipeline = rings->pipeline;
    Schedule *schedule = pipeline->schedule;
    uint64_t loaded = loaded_arguments(pipeline);
    bool may_load_own_stores = (with_aliases(schedule, loaded) & pipeline->changed) != 0;
    if (!may_load_own_stores)
        assume_apart(schedule, loaded, pipeline->changed);

    rings->full = build_mbarriers(builder, pipeline->stages, pipeline->loads.count, 0);
    rings->empty = build_mbarriers(builder, pipeline->stages, warp_count(schedule),
                                   may_load_own_stores ? FLAG_GLOBAL : 0);
    build_inst(builder, OP_BARRIER, 0, NULL);
}

/* Returns the phase, which the caller flips each time round the ring. */
static Value *wait_on_mbarriers(RingBuilder *rings, Builder *top, Builder *issuing, Value *slot) {
    const Pipeline *pipeline = rings->pipeline;
    Builder before = builder_before(pipeline->function, pipeline->loop);
    Value *phase = add_carried(pipeline->function, pipeline->loop, build_number(&before, 0));
    Value *empty = build_slot(top, rings->empty, slot);
    rings->ring.release = build_inst(top, OP_MBARRIER_ARRIVE, OPERANDS(empty));
    Value *full = build_slot(top, rings->full, slot);
    build_inst(top, OP_MBARRIER_WAIT, OPERANDS(full, phase));
    rings->ring.acquire = build_inst(issuing, OP_MBARRIER_WAIT, OPERANDS(empty, phase));
    rings->ring.acquire->attributes.flags = FLAG_PRODUCER;
    return phase;
}

/* The three parts of the rewritten loop. */

static void build_prologue(RingBuilder *rings, Value **carried) {
    Pipeline *pipeline = rings->pipeline;
    Builder before = builder_before(pipeline->function, pipeline->loop);
    for (int i = 0; i < pipeline->loads.count; i++) {
        Value *buffer = build_buffer(&before, result(pipeline->loads.items[i])->type, pipeline->stages);
        PUSH(pipeline->function->compiler, rings->buffers, buffer);
    }
    if (pipeline->route == BY_TMA)
        open_mbarriers(rings, &before);
    for (int stage = 0; stage < pipeline->stages - 1; stage++) {
        Value *slot = build_number(&before, stage);
        Iteration iteration =
            run_ahead(pipeline, &before, operand(pipeline->loop, FOR_START), stage, carried);
        issue(rings, &before, &iteration, slot);
    }
}

static void build_body(RingBuilder *rings, Value **carried) {
    Pipeline *pipeline = rings->pipeline;
    Function *function = pipeline->function;
    Inst *loop = pipeline->loop;
    Block *body = loop->blocks[BODY];
    int ahead = pipeline->stages - 1;

    Builder before = builder_before(function, loop);
    Value *reading = add_carried(function, loop, build_number(&before, 0));
    Value *writing = add_carried(function, loop, build_number(&before, ahead));
    for (int i = 0; i < pipeline->carried.count; i++)
        carried[i] = add_carried(function, loop, carried[i]);

    Builder top = builder_before(function, body->first);
    Builder issuing = builder_before(function, choose_issue_point(pipeline));
    Value *phase = NULL;
    if (pipeline->route == BY_TMA)
        phase = wait_on_mbarriers(rings, &top, &issuing, reading);
    else
        wait_for_all_threads(rings, &top, ahead - 1);
    Iteration iteration = run_ahead(pipeline, &issuing, loop_index(loop), ahead, carried);
    rings->ring.refill = issue(rings, &issuing, &iteration, writing);
    for (int i = 0; i < pipeline->loads.count; i++)
        read_from_slot(function, pipeline->loads.items[i], rings->buffers.items[i], reading);

    /* The yield, in the order of add_carried above. The slot just read is the next to be written. */
    Builder bottom = builder_before(function, body->last);
    Value *wraps = build_binary(&bottom, OP_EQ, reading, build_number(&bottom, ahead));
    Value *following = build_binary(&bottom, OP_ADD, reading, build_number(&bottom, 1));
    Value *zero = build_number(&bottom, 0);
    add_operand(function, body->last, BUILD(&bottom, OP_SELECT, reading->type, wraps, zero, following));
    add_operand(function, body->last, reading);
    for (int i = 0; i < pipeline->carried.count; i++)
        add_operand(function, body->last, carried[i]);
    if (phase)
        add_operand(function, body->last,
                    build_binary(&bottom, OP_XOR, phase, build_cast(&bottom, wraps, I32)));
}

static void build_epilogue(const RingBuilder *rings) {
    const Pipeline *pipeline = rings->pipeline;
    Builder after = builder_before(pipeline->function, pipeline->loop->next);
    wait_for_all_threads(rings, &after, 0);
    if (pipeline->route != BY_TMA)
        return;
    build_inst(&after, OP_MBARRIER_INVAL, OPERANDS(rings->full));
    build_inst(&after, OP_MBARRIER_INVAL, OPERANDS(rings->empty));
}

void rewrite_with_ring(Pipeline *pipeline) {
    RingBuilder rings = {.pipeline = pipeline};
    Value **carried = initial_values(pipeline);
    build_prologue(&rings, carried);
    build_body(&rings, carried);
    build_epilogue(&rings);
    PUSH(pipeline->function->compiler, pipeline->schedule->rings, rings.ring);
}

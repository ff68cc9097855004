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
 * so that one's arithmetic overlaps another's dot.
 *
 * In a flattened loop, the ring is opened once and goes on turning from tile to tile. A tile's last
 * iterations issue the copies for the next one's first, which then overlap the epilogue. */
#include "gpu/pipeline.h"

/* How far round the ring a loop has got. */
typedef struct {
    Value *reading, *writing; /* Slots. */
    Value *phase;             /* Of the mbarriers, if there are any. It flips each time round. */
} Position;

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

Value *build_number(Builder *builder, int number) {
    return build_integer(builder, scalar_type(I32), number);
}

Value *build_buffer(Builder *builder, Type type, int slots) {
    Value *buffer = build_value(builder, OP_BUFFER, type, 0, NULL);
    buffer->inst->attributes.slots = slots;
    return buffer;
}

Value *build_slot(Builder *builder, Value *buffer, Value *index) {
    return BUILD(builder, OP_SLOT, buffer->type, buffer, index);
}

/* Copies. */

static Inst *start_tensor_copy(const RingBuilder *rings, Builder *builder, int index,
                               const Iteration *iteration, Value *slot) {
    Schedule *schedule = rings->pipeline->schedule;
    const Inst *load = rings->pipeline->loads.items[index];
    Value *tile = build_slot(builder, rings->buffers.items[index], slot);
    Value *mbarrier = build_slot(builder, rings->full, slot);

    TensorPlace place = locate_in_tensor(schedule, builder, load, &iteration->map);
    Inst *copy = build_inst(builder, OP_COPY_TENSOR, OPERANDS(tile, place.base, mbarrier, iteration->exists));
    copy->attributes.tensor_map = find_tensor_map(schedule, load);
    for (int axis = 0; axis < place.rank; axis++)
        add_operand(schedule->function, copy, place.coordinates[axis]);
    return copy;
}

static Inst *start_async_copy(const RingBuilder *rings, Builder *builder, int index,
                              const Iteration *iteration, Value *slot) {
    const Inst *load = rings->pipeline->loads.items[index];
    builder->span = load->span;
    Value *pointers = mapped(&iteration->map, operand(load, LOAD_POINTERS));
    Value *mask = mask_in(iteration, builder, load);
    Value *tile = build_slot(builder, rings->buffers.items[index], slot);
    Inst *copy = build_inst(builder, OP_COPY_ASYNC, OPERANDS(tile, pointers, mask));
    copy->attributes.flags = rings->pipeline->route == BY_TMA ? FLAG_PRODUCER : 0;
    return copy;
}

static int count_tensor_copies(const Pipeline *pipeline) {
    return pipeline->route == BY_TMA ? pipeline->loads.count - pipeline->rider_count : 0;
}

/* Starts all of an iteration's copies, and returns the first. */
static Inst *issue(const RingBuilder *rings, Builder *builder, const Iteration *iteration, Value *slot) {
    const Pipeline *pipeline = rings->pipeline;
    Inst *first = NULL;
    for (int i = 0; i < rings->buffers.count; i++) {
        Inst *copy = i < count_tensor_copies(pipeline) ? start_tensor_copy(rings, builder, i, iteration, slot)
                                                       : start_async_copy(rings, builder, i, iteration, slot);
        if (!first)
            first = copy;
    }
    if (pipeline->rider_count) {
        Value *mbarrier = build_slot(builder, rings->full, slot);
        build_inst(builder, OP_SIGNAL_COPIES, OPERANDS(mbarrier, iteration->exists));
    } else if (pipeline->route == BY_ASYNC_COPY) {
        build_inst(builder, OP_COMMIT_COPIES, 0, NULL);
    }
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

    int signalling_lanes = pipeline->rider_count ? 1 << LANE_BITS : 0;
    rings->full =
        build_mbarriers(builder, pipeline->stages, count_tensor_copies(pipeline) + signalling_lanes, 0);
    rings->empty = build_mbarriers(builder, pipeline->stages, warp_count(schedule),
                                   may_load_own_stores ? FLAG_GLOBAL : 0);
    build_inst(builder, OP_BARRIER, 0, NULL);
}

static void wait_on_mbarriers(RingBuilder *rings, Builder *top, Builder *issuing, Position position) {
    Value *empty = build_slot(top, rings->empty, position.reading);
    rings->ring.release = build_inst(top, OP_MBARRIER_ARRIVE, OPERANDS(empty));
    Value *full = build_slot(top, rings->full, position.reading);
    build_inst(top, OP_MBARRIER_WAIT, OPERANDS(full, position.phase));
    rings->ring.acquire = build_inst(issuing, OP_MBARRIER_WAIT, OPERANDS(empty, position.phase));
    rings->ring.acquire->attributes.flags = FLAG_PRODUCER;
}

/* Positions. */

static Position first_position(const Pipeline *pipeline, Builder *builder) {
    Position position = {.reading = build_number(builder, 0)};
    position.writing = build_number(builder, pipeline->stages - 1);
    if (pipeline->route == BY_TMA)
        position.phase = build_number(builder, 0);
    return position;
}

/* The slot just read is the next to be written. */
static Position next_position(const Pipeline *pipeline, Builder *builder, Position position) {
    Value *wraps =
        build_binary(builder, OP_EQ, position.reading, build_number(builder, pipeline->stages - 1));
    Value *following = build_binary(builder, OP_ADD, position.reading, build_number(builder, 1));
    Value *zero = build_number(builder, 0);
    Position next = {.reading = BUILD(builder, OP_SELECT, zero->type, wraps, zero, following),
                     .writing = position.reading};
    if (position.phase)
        next.phase = build_binary(builder, OP_XOR, position.phase, build_cast(builder, wraps, I32));
    return next;
}

/* Returns the loop's parameters for it. Call `yield_position` in its place among the yields. */
static Position carry_position(Function *function, Inst *loop, Position initial) {
    Position position = {.reading = add_carried(function, loop, initial.reading)};
    position.writing = add_carried(function, loop, initial.writing);
    if (initial.phase)
        position.phase = add_carried(function, loop, initial.phase);
    return position;
}

static void yield_position(Function *function, Inst *loop, Position position) {
    Inst *yield = loop->blocks[BODY]->last;
    add_operand(function, yield, position.reading);
    add_operand(function, yield, position.writing);
    if (position.phase)
        add_operand(function, yield, position.phase);
}

/* The parts of the rewritten loop. */

static void open_ring(RingBuilder *rings, Builder *builder) {
    const Pipeline *pipeline = rings->pipeline;
    for (int i = 0; i < pipeline->loads.count; i++) {
        Value *buffer = build_buffer(builder, result(pipeline->loads.items[i])->type, pipeline->stages);
        PUSH(pipeline->function->compiler, rings->buffers, buffer);
    }
    if (pipeline->route == BY_TMA)
        open_mbarriers(rings, builder);
}

/* Makes the loop wait for its tiles. Returns where the copies go that refill the ring. */
static Builder begin_body(RingBuilder *rings, Position position) {
    const Pipeline *pipeline = rings->pipeline;
    Function *function = pipeline->function;
    Builder top = builder_before(function, pipeline->loop->blocks[BODY]->first);
    Builder issuing = builder_before(function, choose_issue_point(pipeline));
    if (pipeline->route == BY_TMA)
        wait_on_mbarriers(rings, &top, &issuing, position);
    else
        wait_for_all_threads(rings, &top, pipeline->stages - 2);
    return issuing;
}

static void finish_body(const RingBuilder *rings, Position position, Values carried) {
    const Pipeline *pipeline = rings->pipeline;
    Function *function = pipeline->function;
    for (int i = 0; i < pipeline->loads.count; i++)
        read_from_slot(function, pipeline->loads.items[i], rings->buffers.items[i], position.reading);
    Builder bottom = builder_before(function, pipeline->loop->blocks[BODY]->last);
    yield_position(function, pipeline->loop, next_position(pipeline, &bottom, position));
    yield_all(function, pipeline->loop, carried);
}

static void close_ring(const RingBuilder *rings, const Inst *loop) {
    const Pipeline *pipeline = rings->pipeline;
    Builder after = builder_before(pipeline->function, loop->next);
    if (pipeline->rider_count) /* Those of iterations past the end signal nothing, but still write zeros. */
        build_inst(&after, OP_COMMIT_COPIES, 0, NULL);
    wait_for_all_threads(rings, &after, 0);
    if (pipeline->route != BY_TMA)
        return;
    build_inst(&after, OP_MBARRIER_INVAL, OPERANDS(rings->full));
    build_inst(&after, OP_MBARRIER_INVAL, OPERANDS(rings->empty));
}

static void rewrite_loop(RingBuilder *rings) {
    const Pipeline *pipeline = rings->pipeline;
    Function *function = pipeline->function;
    Inst *loop = pipeline->loop;
    int ahead = pipeline->stages - 1;

    Builder before = builder_before(function, loop);
    open_ring(rings, &before);
    Values carried = initial_values(pipeline);
    for (int stage = 0; stage < ahead; stage++) {
        Iteration early = run_ahead(pipeline, &before, operand(loop, FOR_START), stage, carried);
        issue(rings, &before, &early, build_number(&before, stage));
    }

    Position position = carry_position(function, loop, first_position(pipeline, &before));
    carried = carry_all(function, loop, carried);
    Builder issuing = begin_body(rings, position);
    Iteration iteration = run_ahead(pipeline, &issuing, loop_index(loop), ahead, carried);
    rings->ring.refill = issue(rings, &issuing, &iteration, position.writing);
    finish_body(rings, position, carried);
    close_ring(rings, loop);
}

static void rewrite_nest(RingBuilder *rings) {
    const Pipeline *pipeline = rings->pipeline;
    Function *function = pipeline->function;
    Inst *outer = pipeline->nest->loop;
    Inst *inner = pipeline->loop;

    Builder before = builder_before(function, outer);
    open_ring(rings, &before);
    Values cursor = first_cursor(pipeline, &before);
    for (int stage = 0; stage < pipeline->stages - 1; stage++) {
        Iteration early = read_cursor(pipeline, &before, cursor);
        issue(rings, &before, &early, build_number(&before, stage));
        cursor = advance_cursor(pipeline, &before, cursor, &early);
    }

    int first_added = inner->results.count;
    Position position =
        carry_position(function, inner, carry_position(function, outer, first_position(pipeline, &before)));
    cursor = carry_all(function, inner, carry_all(function, outer, cursor));
    Builder issuing = begin_body(rings, position);
    Iteration iteration = read_cursor(pipeline, &issuing, cursor);
    rings->ring.refill = issue(rings, &issuing, &iteration, position.writing);
    finish_body(rings, position, advance_cursor(pipeline, &issuing, cursor, &iteration));

    /* The outer loop yields what the inner one ends with. */
    for (int i = first_added; i < inner->results.count; i++)
        add_operand(function, outer->blocks[BODY]->last, inner->results.items[i]);
    close_ring(rings, outer);
    pipeline->schedule->overlap = OVERLAP_LOADS;
}

void rewrite_with_ring(Pipeline *pipeline) {
    RingBuilder rings = {.pipeline = pipeline};
    if (pipeline->nest)
        rewrite_nest(&rings);
    else
        rewrite_loop(&rings);
    PUSH(pipeline->function->compiler, pipeline->schedule->rings, rings.ring);
}

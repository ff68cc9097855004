/* The threads of a persistent kernel should not wait for one tile's result to reach memory before they start
 * on the next. So in a flattened loop they only write it to shared memory, and TMA takes it from there:
 *
 *     for tile:  ...;  wait for the store before;  barrier;  share the result;  fence;  barrier;  store it
 *     wait for the last store
 *
 * That keeps such stores in order with each other. Nothing else in the loop may touch their arguments. */
#include "gpu/pipeline.h"

/* Which stores. */

typedef struct {
    Schedule *schedule;
    TensorStores chosen;
    uint64_t stored; /* The arguments of those... */
    uint64_t others; /* ...and of the loop's other accesses. */
    bool has_atomic; /* It could tell another program that a store is done. */
} Sorter;

static Value *stored_value(const Inst *store) {
    return operand(store, store->op == OP_STORE ? STORE_VALUE : WINDOW_VALUE);
}

static bool suits_tma(const Schedule *schedule, const Inst *inst) {
    TensorMap map;
    if (inst->op != OP_STORE && inst->op != OP_STORE_WINDOW)
        return false;
    return tile_bytes(stored_value(inst)->type) >= TMA_BYTES && plan_tensor_map(schedule, inst, &map);
}

static void sort_access(Inst *inst, void *context) {
    Sorter *sorter = context;
    Schedule *schedule = sorter->schedule;
    sorter->has_atomic |= inst->op == OP_ATOMIC;
    if (inst->parent->owner == sorter->chosen.loop && suits_tma(schedule, inst)) {
        PUSH(schedule->compiler, sorter->chosen.stores, inst);
        sorter->stored |= arguments_of(schedule, inst);
    } else if (has_flag(inst, READS_MEMORY) || inst->op == OP_STORE || inst->op == OP_STORE_WINDOW) {
        sorter->others |= arguments_of(schedule, inst);
    }
}

bool may_store_by_tma(const Schedule *schedule, const Inst *loop) {
    return overlaps_tiles(schedule, loop, OVERLAP_STORES) && may_use_tensor_maps(schedule) &&
           has_feature(schedule->target, FEATURE_WGMMA);
}

TensorStores choose_tensor_stores(Schedule *schedule, Inst *loop) {
    if (!may_store_by_tma(schedule, loop))
        return (TensorStores){0};
    Survey found = survey_block(schedule, loop->blocks[BODY]);
    if (!found.has_dot || found.has_obstacle || found.waits_for_grid)
        return (TensorStores){0};

    Sorter sorter = {.schedule = schedule, .chosen.loop = loop};
    visit_insts(loop->blocks[BODY], sort_access, &sorter);
    if (sorter.has_atomic || with_aliases(schedule, sorter.stored) & sorter.others)
        return (TensorStores){0};
    /* One left to the threads would not be ordered with the others, so all need a map. */
    for (int i = 0; i < sorter.chosen.stores.count; i++)
        if (find_tensor_map(schedule, sorter.chosen.stores.items[i]) < 0)
            return (TensorStores){0};
    assume_apart(schedule, sorter.stored, sorter.others);
    return sorter.chosen;
}

/* The rewrite. */

typedef struct {
    Value *buffer;
    uint32_t columns; /* As in TensorMap. They decide the swizzle. */
} Staging;

typedef struct {
    Schedule *schedule;
    Inst *loop;
    VECTOR(Staging) stagings;
} Rewriter;

/* Stores of one form take turns in one buffer. */
static Value *find_buffer(Rewriter *rewriter, Type type, uint32_t columns) {
    Schedule *schedule = rewriter->schedule;
    for (int i = 0; i < rewriter->stagings.count; i++) {
        Staging staging = rewriter->stagings.items[i];
        if (staging.columns == columns && same_type(staging.buffer->type, type))
            return staging.buffer;
    }
    Builder before = builder_before(schedule->function, rewriter->loop);
    Staging staging = {.buffer = build_buffer(&before, type, 1), .columns = columns};
    PUSH(schedule->compiler, rewriter->stagings, staging);
    return staging.buffer;
}

/* Only the warp that started a store can wait for it. */
static Inst *wait_for_stores(Function *function, Inst *before, unsigned flags) {
    Builder builder = builder_before(function, before);
    Inst *wait = build_inst(&builder, OP_WAIT_STORES, 0, NULL);
    wait->attributes.flags = flags;
    build_inst(&builder, OP_BARRIER, 0, NULL);
    return wait;
}

static void fence_threads_writes(Builder *builder, unsigned flags) {
    build_inst(builder, OP_PROXY_FENCE, 0, NULL)->attributes.flags = flags;
    build_inst(builder, OP_BARRIER, 0, NULL);
}

static void build_tensor_store(const Schedule *schedule, Builder *builder, const Inst *store, Value *tile) {
    TensorPlace place = locate_in_tensor(schedule, builder, store, NULL);
    Inst *started = build_inst(builder, OP_STORE_TENSOR, OPERANDS(tile, place.base));
    started->attributes.tensor_map = tile->inst->attributes.tensor_map;
    for (int axis = 0; axis < place.rank; axis++)
        add_operand(schedule->function, started, place.coordinates[axis]);
}

/* TMA cannot start a store before its tensor, and is trusted to clip rows only between vectors. */
static Value *can_tma_clip(Builder *builder, const Inst *store) {
    WindowOperands window = window_operands(store);
    Value *columns = window.extents[window.tile.rank - 1];
    Value *in_vector = build_integer(builder, columns->type, VECTOR_BYTES / element_bytes(window.tile) - 1);
    Value *left_over = build_binary(builder, OP_AND, columns, in_vector);
    Value *can = build_binary(builder, OP_EQ, left_over, build_integer(builder, columns->type, 0));
    for (int axis = 0; axis < window.tile.rank; axis++) {
        Value *is_inside = build_binary(builder, OP_LE, build_number(builder, 0), window.offsets[axis]);
        can = build_binary(builder, OP_AND, can, is_inside);
    }
    return can;
}

/* Where TMA cannot, threads read the tile back and store it themselves. */
static void store_window_from(const Schedule *schedule, Builder *builder, const Inst *store, Value *tile) {
    Function *function = schedule->function;
    Value *can_clip = can_tma_clip(builder, store);
    Inst *branch = build_inst(builder, OP_IF, OPERANDS(can_clip));

    Builder by_tma = builder_at_end(function, add_block(function, branch), store->span);
    build_tensor_store(schedule, &by_tma, store, tile);
    build_inst(&by_tma, OP_YIELD, 0, NULL);

    Builder by_threads = builder_at_end(function, add_block(function, branch), store->span);
    Value *fetched = BUILD(&by_threads, OP_FETCH, tile->type, tile);
    build_copy(&by_threads, store, NULL)->operands.items[WINDOW_VALUE] = fetched;
    fence_threads_writes(&by_threads, FLAG_GLOBAL);
    build_inst(&by_threads, OP_YIELD, 0, NULL);
}

static bool may_follow_wait(const Inst *inst) {
    if (!inst || !has_flag(inst, PURE) || inst->op == OP_DOT)
        return false;
    return !is_scalar_division(inst);
}

/* The wait goes ahead of the arithmetic that leads up to the store. A warp whose dots end first can then
 * write its part while the others' still run. Divisions that find the tile's place stay before it, and so
 * within the last dot's time. */
static Inst *choose_wait_point(Inst *store) {
    Inst *point = store;
    while (may_follow_wait(point->previous))
        point = point->previous;
    return point;
}

static void rewrite_store(Rewriter *rewriter, Inst *store) {
    Schedule *schedule = rewriter->schedule;
    bool keeps_order = !schedule->options->stores_once;
    wait_for_stores(schedule->function, choose_wait_point(store), keeps_order ? FLAG_GLOBAL : 0);

    int map = find_tensor_map(schedule, store);
    Value *buffer =
        find_buffer(rewriter, stored_value(store)->type, schedule->tensor_maps.items[map].columns);
    Builder builder = builder_before(schedule->function, store);
    Value *slot = build_slot(&builder, buffer, build_number(&builder, 0));
    Value *tile = BUILD(&builder, OP_SHARE_INTO, slot->type, slot, stored_value(store));
    tile->inst->attributes.tensor_map = map;
    fence_threads_writes(&builder, 0);
    if (store->op == OP_STORE)
        build_tensor_store(schedule, &builder, store, tile);
    else
        store_window_from(schedule, &builder, store, tile);
    erase_inst(store);
}

void rewrite_tensor_stores(Schedule *schedule, const TensorStores *chosen) {
    Rewriter rewriter = {.schedule = schedule, .loop = chosen->loop};
    for (int i = 0; i < chosen->stores.count; i++)
        rewrite_store(&rewriter, chosen->stores.items[i]);
    Inst *last_wait = wait_for_stores(schedule->function, chosen->loop->next, FLAG_GLOBAL);
    for (int i = 0; i < rewriter.stagings.count; i++)
        add_operand(schedule->function, last_wait, rewriter.stagings.items[i].buffer);

    /* The stores must follow whatever the threads have stored before. */
    Builder before = builder_before(schedule->function, chosen->loop);
    build_inst(&before, OP_PROXY_FENCE, 0, NULL)->attributes.flags = FLAG_GLOBAL;
    schedule->overlap = OVERLAP_STORES;
}

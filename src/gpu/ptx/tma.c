/* Copies by TMA, and the mbarriers that say when a slot is full and when it is free. */
#include "gpu/ptx/emitter.h"

static Scalar *is_first_thread(const Emitter *emitter) {
    return is_owner(emitter, &(Layout){0});
}

static int count_mbarriers(const Inst *inst) {
    return operand(inst, MBARRIER)->inst->attributes.slots;
}

static Scalar *mbarrier_at(const Emitter *emitter, const Inst *inst, int index) {
    int offset = index * tile_bytes(mbarrier_type());
    return plus_number(emitter->code, scalar_of(emitter, operand(inst, MBARRIER)), offset);
}

void emit_mbarrier_init(Emitter *emitter, const Inst *inst) {
    for (int i = 0; i < count_mbarriers(inst); i++)
        perform(emitter->code, "$gmbarrier.init.shared::cta.b64 $a, $d", is_first_thread(emitter),
                mbarrier_at(emitter, inst, i), inst->attributes.arrivals);
}

void emit_mbarrier_inval(Emitter *emitter, const Inst *inst) {
    for (int i = 0; i < count_mbarriers(inst); i++)
        perform(emitter->code, "$gmbarrier.inval.shared::cta.b64 $a", is_first_thread(emitter),
                mbarrier_at(emitter, inst, i));
}

void emit_mbarrier_arrive(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    perform(code, "bar.warp.sync -1");
    Scalar *is_first_lane = with_mask(code, OP_XOR, thread_has(emitter, low_bits(LANE_BITS)), 1);
    perform(code, "$gmbarrier.arrive.shared::cta.b64 _, $a", is_first_lane,
            scalar_of(emitter, operand(inst, MBARRIER)));
}

void emit_mbarrier_wait(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    Scalar *is_over = new_register(code, PRED);
    int again = new_label(code);
    int done = new_label(code);
    if (inst->attributes.flags & FLAG_PRODUCER)
        perform(code, "$gbra.uni $l", is_nonzero(code, emitter->warp), done);
    open_region(code);
    place_label(code, again);
    perform(code, "mbarrier.try_wait.parity.shared::cta.b64 $x, $a, $i", is_over,
            scalar_of(emitter, operand(inst, MBARRIER)), scalar_of(emitter, operand(inst, MBARRIER_PARITY)));
    perform(code, "@!$x bra $l", is_over, again);
    close_region(code);
    place_label(code, done);
}

/* One tile on its way between shared and global memory. It goes as several boxes, side by side. */
typedef struct {
    const TensorMap *map;
    Scalar *tile, *name;
    Scalar *coordinates[MAX_MAP_RANK]; /* Of the next box, innermost first. */
    int bytes, boxes;
    Scalar *is_elected;
    int done; /* A label. */
} Transfer;

/* Only the first warp enters, and elects a lane: the assembler then knows that the operands are uniform. */
static Transfer open_transfer(Emitter *emitter, const Inst *inst, const Value *tile, Scalar *condition) {
    Code *code = emitter->code;
    use_feature(code, FEATURE_BULK_COPY);
    const TensorMap *map = &emitter->schedule->tensor_maps.items[inst->attributes.tensor_map];
    Transfer transfer = {
        .map = map,
        .tile = scalar_of(emitter, tile),
        .bytes = tile_bytes(tile->type),
        .boxes = (1 << count_bits(map->columns)) / map->box[0],
    };
    for (int place = 0; place < map->rank; place++)
        transfer.coordinates[place] = scalar_of(emitter, operand(inst, inst->operands.count - 1 - place));

    Scalar *passes = with_mask(code, OP_XOR, condition, 1);
    transfer.is_elected = new_register(code, PRED);
    transfer.done = new_label(code);
    perform(code, "$gbra.uni $l", bitwise(code, OP_OR, passes, is_nonzero(code, emitter->warp)),
            transfer.done);
    open_region(code);
    perform(code, "elect.sync _|$x, -1", transfer.is_elected);
    Scalar *name = compute(code, B64, "mov.u64 $r, $sm$d", "$", inst->attributes.tensor_map);
    transfer.name = compute(code, B64, "cvta.param.u64 $r, $x", name);
    return transfer;
}

static void move_to_next_box(Code *code, Transfer *transfer) {
    transfer->tile = plus_number(code, transfer->tile, transfer->bytes / transfer->boxes);
    transfer->coordinates[0] = plus_number(code, transfer->coordinates[0], transfer->map->box[0]);
}

static void close_transfer(Code *code, const Transfer *transfer) {
    close_region(code);
    place_label(code, transfer->done);
}

void emit_copy_tensor(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    Scalar *mbarrier = scalar_of(emitter, operand(inst, TENSOR_MBARRIER));
    Scalar *condition = scalar_of(emitter, operand(inst, TENSOR_CONDITION));
    Transfer load = open_transfer(emitter, inst, operand(inst, TENSOR_DESTINATION), condition);
    perform(code, "$gmbarrier.arrive.expect_tx.shared::cta.b64 _, $a, $d", load.is_elected, mbarrier,
            load.bytes);
    /* From sm_120, a copy that may go to another block of the cluster is a call into the driver. */
    const char *scope = use_feature(code, FEATURE_BULK_COPY_TO_CTA) ? "cta" : "cluster";
    for (int box = 0; box < load.boxes; box++) {
        perform(code,
                "$gcp.async.bulk.tensor.$dd.shared::$s.global.mbarrier::complete_tx::bytes $a, [$x, $V], $a",
                load.is_elected, load.map->rank, scope, load.tile, load.name, load.map->rank,
                load.coordinates, mbarrier);
        move_to_next_box(code, &load);
    }
    close_transfer(code, &load);
}

void emit_store_tensor(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    Transfer store = open_transfer(emitter, inst, operand(inst, STORED_TILE), literal(code, PRED, 1));
    for (int box = 0; box < store.boxes; box++) {
        perform(code, "$gcp.async.bulk.tensor.$dd.global.shared::cta.bulk_group [$x, $V], $a",
                store.is_elected, store.map->rank, store.name, store.map->rank, store.coordinates,
                store.tile);
        move_to_next_box(code, &store);
    }
    perform(code, "cp.async.bulk.commit_group");
    close_transfer(code, &store);
}

/* The branch also keeps the assembler from moving what comes before it behind the wait for the last dot. */
void emit_wait_stores(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    int done = new_label(code);
    perform(code, "$gbra.uni $l", is_nonzero(code, emitter->warp), done);
    perform(code, "cp.async.bulk.wait_group$s 0", inst->attributes.flags & FLAG_GLOBAL ? "" : ".read");
    place_label(code, done);
}

void emit_signal_copies(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    Scalar *is_producer = with_mask(code, OP_XOR, is_nonzero(code, emitter->warp), 1);
    Scalar *signals = bitwise(code, OP_AND, is_producer, scalar_of(emitter, operand(inst, SIGNAL_CONDITION)));
    perform(code, "$gcp.async.mbarrier.arrive.noinc.shared::cta.b64 $a", signals,
            scalar_of(emitter, operand(inst, SIGNAL_MBARRIER)));
}

void emit_proxy_fence(Emitter *emitter, const Inst *inst) {
    use_feature(emitter->code, FEATURE_BULK_COPY);
    perform(emitter->code, "fence.proxy.async$s", inst->attributes.flags & FLAG_GLOBAL ? "" : ".shared::cta");
}

void emit_prefetch(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    if (!use_feature(code, FEATURE_BULK_COPY))
        return;
    Scalar *bytes = in_register(code, scalar_of(emitter, operand(inst, PREFETCH_BYTES)));
    Scalar *has_bytes = compute(code, PRED, "setp.gt.s32 $r, $x, 0", bytes);
    perform(code, "$gcp.async.bulk.prefetch.L2.global $a, $x",
            bitwise(code, OP_AND, is_first_thread(emitter), has_bytes),
            scalar_of(emitter, operand(inst, PREFETCH_POINTER)), bytes);
}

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
        perform(code, "$gbra.uni L$d", is_nonzero(code, emitter->warp), done);
    open_region(code);
    place_label(code, again);
    perform(code, "mbarrier.try_wait.parity.shared::cta.b64 $x, $a, $i", is_over,
            scalar_of(emitter, operand(inst, MBARRIER)), scalar_of(emitter, operand(inst, MBARRIER_PARITY)));
    perform(code, "@!$x bra L$d", is_over, again);
    close_region(code);
    place_label(code, done);
}

/* Only the first warp enters, and elects a lane: the assembler then knows that the operands are uniform. */
void emit_copy_tensor(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    use_feature(code, FEATURE_BULK_COPY);
    const TensorMap *map = &emitter->schedule->tensor_maps.items[inst->attributes.tensor_map];
    Type type = operand(inst, TENSOR_DESTINATION)->type;
    int bytes = tile_bytes(type);
    int boxes = (1 << count_bits(map->columns)) / map->box[0];
    Scalar *mbarrier = scalar_of(emitter, operand(inst, TENSOR_MBARRIER));
    Scalar *coordinates[MAX_MAP_RANK];
    Scalar *passes = with_mask(code, OP_XOR, scalar_of(emitter, operand(inst, TENSOR_CONDITION)), 1);
    Scalar *copies = new_register(code, PRED);
    int done = new_label(code);
    perform(code, "$gbra.uni L$d", bitwise(code, OP_OR, passes, is_nonzero(code, emitter->warp)), done);
    open_region(code);
    perform(code, "elect.sync _|$x, -1", copies);
    Scalar *name = compute(code, B64, "mov.u64 $r, $sm$d", "$", inst->attributes.tensor_map);
    name = compute(code, B64, "cvta.param.u64 $r, $x", name);
    for (int place = 0; place < map->rank; place++)
        coordinates[place] = scalar_of(emitter, operand(inst, inst->operands.count - 1 - place));
    perform(code, "$gmbarrier.arrive.expect_tx.shared::cta.b64 _, $a, $d", copies, mbarrier, bytes);
    /* From sm_120, a copy that may go to another block of the cluster is a call into the driver. */
    const char *scope = use_feature(code, FEATURE_BULK_COPY_TO_CTA) ? "cta" : "cluster";
    for (int box = 0; box < boxes; box++) {
        perform(code,
                "$gcp.async.bulk.tensor.$dd.shared::$s.global.mbarrier::complete_tx::bytes $a, [$x, $V], $a",
                copies, map->rank, scope,
                plus_number(code, scalar_of(emitter, operand(inst, TENSOR_DESTINATION)),
                            (int64_t)box * (bytes / boxes)),
                name, map->rank, coordinates, mbarrier);
        coordinates[0] = plus_number(code, coordinates[0], map->box[0]);
    }
    close_region(code);
    place_label(code, done);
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

/* Bulk copies of windows, and the signals (mbarriers) that say when a slot is full and when it is free. */
#include "gpu/ptx/emitter.h"

enum { SIGNAL_BYTES = 8 };

static Scalar *is_first_thread(const Emitter *emitter) {
    return is_owner(emitter, &(Layout){{0}});
}

static int signal_count(const Inst *inst) {
    return (int)operand(inst, 0)->inst->attributes.immediate;
}

/* A fence that covers global memory costs a trip to L2. */
void emit_arm(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    for (int i = 0; i < signal_count(inst); i++)
        perform(code, "$gmbarrier.init.shared::cta.b64 $a, $d", is_first_thread(emitter),
                plus_number(code, scalar_of(emitter, operand(inst, 0)), (int64_t)i * SIGNAL_BYTES),
                (int)inst->attributes.immediate);
    perform(code, "fence.proxy.async$s", inst->attributes.mode ? "" : ".shared::cta");
}

void emit_disarm(Emitter *emitter, const Inst *inst) {
    for (int i = 0; i < signal_count(inst); i++)
        perform(emitter->code, "$gmbarrier.inval.shared::cta.b64 $a", is_first_thread(emitter),
                plus_number(emitter->code, scalar_of(emitter, operand(inst, 0)), (int64_t)i * SIGNAL_BYTES));
}

void emit_arrive(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    perform(code, "bar.warp.sync -1");
    perform(code, "$gmbarrier.arrive.shared::cta.b64 _, $a",
            with_mask(code, OP_XOR, thread_has(emitter, low_bits(LANE_BITS)), 1),
            scalar_of(emitter, operand(inst, 0)));
}

void emit_receive(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    Scalar *is_over = new_register(code, PRED);
    int again = new_label(code), done = new_label(code);
    if (inst->attributes.immediate)
        perform(code, "$gbra.uni L$d", is_nonzero(code, emitter->warp), done);
    open_region(code);
    place_label(code, again);
    perform(code, "mbarrier.try_wait.parity.shared::cta.b64 $x, $a, $i", is_over,
            scalar_of(emitter, operand(inst, 0)), scalar_of(emitter, operand(inst, 1)));
    perform(code, "@!$x bra L$d", is_over, again);
    close_region(code);
    place_label(code, done);
}

/* Only the first warp enters, and elects a lane: the assembler then knows that the operands are uniform. */
void emit_window_copy(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    use_feature(code, FEATURE_BULK_COPY);
    const TensorMap *map = &emitter->kernel->tensor_maps.items[inst->attributes.immediate];
    Type type = operand(inst, 0)->type;
    int bytes = element_count(type) * element_bytes(type),
        boxes = (1 << count_bits(map->columns)) / map->box[0];
    Scalar *signal = scalar_of(emitter, operand(inst, 2)), *coordinates[MAX_MAP_RANK];
    Scalar *passes = with_mask(code, OP_XOR, scalar_of(emitter, operand(inst, 3)), 1),
           *copies = new_register(code, PRED);
    int done = new_label(code);
    perform(code, "$gbra.uni L$d", bitwise(code, OP_OR, passes, is_nonzero(code, emitter->warp)), done);
    open_region(code);
    perform(code, "elect.sync _|$x, -1", copies);
    Scalar *name = compute(code, B64, "mov.u64 $r, $sm$d", "$", (int)inst->attributes.immediate);
    name = compute(code, B64, "cvta.param.u64 $r, $x", name);
    for (int place = 0; place < map->rank; place++)
        coordinates[place] = scalar_of(emitter, operand(inst, inst->operands.count - 1 - place));
    perform(code, "$gmbarrier.arrive.expect_tx.shared::cta.b64 _, $a, $d", copies, signal, bytes);
    /* From sm_120, a copy that may go to another block of the cluster is a call into the driver. */
    const char *scope = use_feature(code, FEATURE_BULK_COPY_TO_CTA) ? "cta" : "cluster";
    for (int box = 0; box < boxes; box++) {
        perform(code,
                "$gcp.async.bulk.tensor.$dd.shared::$s.global.mbarrier::complete_tx::bytes $a, [$x, $V], $a",
                copies, map->rank, scope,
                plus_number(code, scalar_of(emitter, operand(inst, 0)), (int64_t)box * (bytes / boxes)), name,
                map->rank, coordinates, signal);
        coordinates[0] = plus_number(code, coordinates[0], map->box[0]);
    }
    close_region(code);
    place_label(code, done);
}

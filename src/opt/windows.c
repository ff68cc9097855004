/* A window is a tile of a strided tensor, named by a base, extents, strides and offsets. A target with no
 * TMA for it gets a tile of pointers and a mask. The offsets go into the scalar base, so that the
 * tile of distances stays the same as a loop slides the window along. */
#include "opt/opt.h"

typedef struct {
    Value *pointers, *mask;
} MaskedPointers;

static Value *inside_extent(Builder *builder, Value *positions, Value *offset, Value *extent) {
    /* Offsets are i32, so no position reaches 2^31; taken as unsigned, a negative one is past every extent.
     */
    extent = build_binary(builder, OP_MAX, extent, build_integer(builder, extent->type, 0));
    extent = build_binary(builder, OP_MIN, extent, build_integer(builder, extent->type, (int64_t)1 << 31));
    positions = build_cast(builder, build_binary(builder, OP_ADD, positions, offset), U32);
    return build_binary(builder, OP_LT, positions, build_cast(builder, extent, U32));
}

static MaskedPointers spell_out(Builder *builder, const Inst *inst) {
    WindowOperands window = window_operands(inst);
    Type tile = window.tile;
    Value *base = operand(inst, WINDOW_BASE);
    Value *distances = build_integer(builder, with_dtype(tile, I64), 0);
    Value *mask = build_integer(builder, with_dtype(tile, I1), 1);
    for (int axis = 0; axis < tile.rank; axis++) {
        Value *positions = build_positions(builder, tile, axis);
        Value *start = build_binary(builder, OP_MUL, build_cast(builder, window.offsets[axis], I64),
                                    window.strides[axis]);
        Value *along =
            build_binary(builder, OP_MUL, build_cast(builder, positions, I64), window.strides[axis]);
        base = build_binary(builder, OP_OFFSET, base, start);
        distances = build_binary(builder, OP_ADD, distances, along);
        if (inst->attributes.checked_axes >> axis & 1)
            mask =
                build_binary(builder, OP_AND, mask,
                             inside_extent(builder, positions, window.offsets[axis], window.extents[axis]));
    }
    return (MaskedPointers){build_binary(builder, OP_OFFSET, base, distances), mask};
}

void lower_window(Inst *inst, void *function) {
    if (inst->op != OP_LOAD_WINDOW && inst->op != OP_STORE_WINDOW)
        return;
    Builder builder = builder_before(function, inst);
    Value *value = operand(inst, WINDOW_VALUE);
    Type tile = window_operands(inst).tile;
    MaskedPointers access = spell_out(&builder, inst);
    if (inst->op == OP_LOAD_WINDOW) {
        Value *other = build_broadcast(&builder, value, tile);
        Value *loaded = BUILD(&builder, OP_LOAD, tile, access.pointers, access.mask, other);
        loaded->inst->attributes.flags = inst->attributes.flags;
        replace_value(result(inst), loaded);
    } else {
        build_inst(&builder, OP_STORE, OPERANDS(access.pointers, value, access.mask));
    }
    erase_inst(inst);
}

void lower_windows(Function *function) {
    visit_insts(function->body, lower_window, function);
}

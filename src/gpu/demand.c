/* What instructions ask of their operands' layouts, and which tiles can meet any demand.
 *
 * Index arithmetic, views and reads of shared memory cost less to do again than to convert, so they have no
 * layout of their own: a demand passes through them to their operands. Every other tile has one home. */
#include "gpu/kernel.h"

static bool is_renaming(const Value *value) {
    return is_op(value, OP_RESHAPE) || is_op(value, OP_PERMUTE);
}

Value *viewed_value(const Value *value) {
    while (is_renaming(value))
        value = operand(value->inst, 0);
    return (Value *)value;
}

bool is_prefetched(const Value *value) {
    const Inst *loop = value->inst ? NULL : value->block->owner;
    return loop && loop->op == OP_FOR && value->index > 0 &&
           is_op(operand(value->block->last, value->index - 1), OP_LOAD);
}

bool is_remade(Kernel *kernel, const Value *value) {
    return value->type.rank && placement_of(kernel, value)->is_remade;
}

bool find_home(Kernel *kernel, const Value *value, Layout *layout) {
    if (is_renaming(value) || is_op(value, OP_SPLIT) || is_op(value, OP_JOIN)) {
        if (!find_home(kernel, operand(value->inst, 0), layout) || !operand(value->inst, 0)->type.rank)
            return false;
        *layout = layout_after_view(value->inst, *layout);
        return true;
    }
    *layout = *layout_of(kernel, value);
    return !is_remade(kernel, value) && placement_of(kernel, value)->has_layout;
}

Layout operand_layout(const Inst *inst, int index, Layout layout) {
    if (!operand(inst, index)->type.rank)
        return (Layout){{0}};
    return has_flag(inst, VIEW) || inst->op == OP_SPLIT ? layout_before_view(inst, layout) : layout;
}

/* Only sums of floats come in vectors. */
static int atomic_bytes(const Kernel *kernel, const Inst *atomic) {
    Dtype dtype = result(atomic)->type.dtype;
    if (atomic->attributes.mode != ATOMIC_ADD || (dtype != F32 && dtype != F16 && dtype != BF16))
        return 1;
    if (has_feature(kernel->target, FEATURE_ATOMIC_VECTORS))
        return VECTOR_BYTES;
    return dtype == F16 && has_feature(kernel->target, FEATURE_ATOMIC_ADD_F16) ? 4 : 1;
}

Access access_of(const Kernel *kernel, const Inst *inst) {
    const Value *pointers = pointers_of(inst), *mask = operand(inst, inst->op == OP_LOAD ? 1 : 2);
    return (Access){&kernel->facts[pointers->id], &kernel->facts[mask->id],
                    with_dtype(pointers->type, pointers->type.dtype),
                    inst->op == OP_ATOMIC ? atomic_bytes(kernel, inst) : VECTOR_BYTES};
}

Layout access_layout(const Kernel *kernel, const Inst *inst, const Layout *data) {
    Access access = access_of(kernel, inst);
    if (data && is_coalesced_enough(access, data, inst->op == OP_LOAD))
        return *data;
    return coalesced_layout(access, kernel->thread_bits, inst->op != OP_COPY_ASYNC);
}

Layout reduced_layout(const Inst *reduce, Layout layout) {
    Type type = operand(reduce, 0)->type;
    return with_bits_moved(layout, index_bits(type) ^ axis_bits(type, (int)reduce->attributes.immediate),
                           index_bits(result(reduce)->type));
}

/* What instructions ask of their operands' layouts, and which tiles can meet any demand.
 *
 * Index arithmetic, views and reads of shared memory cost less to do again than to convert, so they have no
 * layout of their own: a demand passes through them to their operands. Every other tile has its own. */
#include "gpu/schedule.h"

#include "opt/opt.h"

bool is_renaming(const Value *value) {
    return is_op(value, OP_RESHAPE) || is_op(value, OP_PERMUTE);
}

Value *viewed_value(const Value *value) {
    while (is_renaming(value))
        value = source_of(value);
    return (Value *)value;
}

bool is_prefetched(const Value *value) {
    const Inst *loop = value->inst ? NULL : value->block->owner;
    return loop && loop->op == OP_FOR && value->index > 0 &&
           is_op(operand(value->block->last, value->index - 1), OP_LOAD);
}

bool is_rematerialized(Schedule *schedule, const Value *value) {
    return value->type.rank && placement_of(schedule, value)->storage == STORAGE_NONE;
}

bool find_own_layout(Schedule *schedule, const Value *value, Layout *layout) {
    if (is_renaming(value) || is_op(value, OP_SPLIT) || is_op(value, OP_JOIN)) {
        if (!source_of(value)->type.rank || !find_own_layout(schedule, source_of(value), layout))
            return false;
        *layout = layout_after_view(value->inst, *layout);
        return true;
    }
    *layout = *layout_of(schedule, value);
    return !is_rematerialized(schedule, value) && placement_of(schedule, value)->has_layout;
}

Layout operand_layout(const Inst *inst, int index, Layout layout) {
    if (!operand(inst, index)->type.rank)
        return (Layout){0};
    return has_flag(inst, VIEW) || inst->op == OP_SPLIT ? layout_before_view(inst, layout) : layout;
}

/* Only sums of floats come in vectors. */
static int atomic_bytes(const Schedule *schedule, const Inst *atomic) {
    Dtype dtype = result(atomic)->type.dtype;
    if (atomic->attributes.atomic.kind != ATOMIC_ADD || (dtype != F32 && dtype != F16 && dtype != BF16))
        return 1;
    if (has_feature(schedule->target, FEATURE_ATOMIC_VECTORS))
        return VECTOR_BYTES;
    return dtype == F16 && has_feature(schedule->target, FEATURE_ATOMIC_ADD_F16) ? 4 : 1;
}

static const Gather *gather_of(const Schedule *schedule, const Value *pointers) {
    const Gather *gather = schedule->gathers ? &schedule->gathers[pointers->id] : NULL;
    return gather && gather->addresses ? gather : NULL;
}

GlobalAccess access_of(const Schedule *schedule, const Inst *inst) {
    const Value *pointers = pointers_of(inst);
    const Value *mask = inst->op == OP_COPY_ASYNC ? operand(inst, COPY_MASK) : *mask_of(inst);
    return (GlobalAccess){
        .pointers = &schedule->facts[pointers->id],
        .mask = &schedule->facts[mask->id],
        .gather = gather_of(schedule, pointers),
        .type = with_dtype(pointers->type, pointers->type.dtype),
        .widest = inst->op == OP_ATOMIC ? atomic_bytes(schedule, inst) : VECTOR_BYTES,
    };
}

/* Those in loops are left out. They wait for L2 whatever their lanes, and would only cost other loads their
 * vectors. */
const Gather *find_gathers(const Schedule *schedule) {
    enum { MOST_ELEMENTS = 1 << 13 };
    Sampler sampler = new_sampler(schedule->function);
    Gather *gathers = NEW_ARRAY(schedule->compiler, Gather, schedule->function->value_count);
    FOR_EACH_INST (inst, schedule->function->body) {
        if (inst->op != OP_LOAD && inst->op != OP_STORE)
            continue;
        GlobalAccess access = access_of(schedule, inst);
        if (element_count(access.type) > MOST_ELEMENTS || !is_scattered(access))
            continue;
        const uint64_t *addresses = sample_of(&sampler, pointers_of(inst));
        if (addresses)
            gathers[pointers_of(inst)->id] = plan_gather(addresses, access.type);
    }
    return gathers;
}

/* An element that is loaded alone has a register to itself. */
int registers_to_load(const Schedule *schedule, const Inst *load) {
    GlobalAccess access = access_of(schedule, load);
    int vector = count_bits(vector_bits(access, UINT32_MAX));
    int vector_bytes = larger(element_bytes(access.type) << vector, REGISTER_BYTES);
    int registers = (element_count(access.type) >> vector) * vector_bytes / REGISTER_BYTES;
    return larger(registers >> schedule->thread_bits, 1);
}

/* A kernel with no dot is bound by its requests to memory, and has shared memory to spare for a transpose. */
static bool suits_access(const Schedule *schedule, const Inst *inst, const Layout *layout) {
    GlobalAccess access = access_of(schedule, inst);
    if (!is_coalesced_enough(access, layout, inst->op == OP_LOAD))
        return false;
    return !is_transposed_thinly(access, layout) || find_op(schedule->function->body, OP_DOT);
}

Layout access_layout(const Schedule *schedule, const Inst *inst, const Layout *data) {
    GlobalAccess access = access_of(schedule, inst);
    if (data && suits_access(schedule, inst, data))
        return *data;
    int thread_bits = inst->attributes.flags & FLAG_PRODUCER ? LANE_BITS : schedule->thread_bits;
    return coalesced_layout(access, thread_bits, inst->op != OP_COPY_ASYNC);
}

Layout reduced_layout(const Inst *reduce, Layout layout) {
    Type type = operand(reduce, SOURCE)->type;
    return with_bits_moved(layout, index_bits(type) ^ axis_bits(type, reduce->attributes.axis),
                           index_bits(result(reduce)->type));
}

bool outlives_iteration(const Value *tile, const Inst *loop) {
    return is_op(viewed_value(tile), OP_SLOT) || !is_defined_inside(viewed_value(tile), loop);
}

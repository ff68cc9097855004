/* Rounds every extent up to a power of two, for a back end that knows no others.
 *
 * The added elements lie at the far end of each axis and may hold anything. That harms only the ops that
 * touch memory or mix elements, so accesses mask them, reductions and dots see identities in their place,
 * and a reshape that would fold them into the middle becomes a gather. Instructions are changed in place. */
#include "base/bits.h"
#include "opt/opt.h"

#include <math.h>

typedef struct {
    Function *function;
    Type *logical; /* By value id: the type before padding. */
} Padder;

static bool is_ragged(Type type) {
    return !is_power_of_two((uint64_t)element_count(type));
}

static Type padded(Type type) {
    for (int axis = 0; axis < type.rank; axis++)
        type.shape[axis] = (int)highest_bit(2 * (uint32_t)type.shape[axis] - 1);
    return type;
}

static Value *with_number(Builder *builder, Op op, Value *value, int number) {
    return build_binary(builder, op, value, build_integer(builder, element_type(value->type), number));
}

static Value *is_real_along(Builder *builder, Type logical, int axis) {
    return with_number(builder, OP_LT, build_positions(builder, padded(logical), axis), logical.shape[axis]);
}

static void fill_padding(Builder *builder, Value **tile, Type logical, int axis, uint64_t bits) {
    Value *filler = build_constant(builder, (*tile)->type, bits);
    *tile = BUILD(builder, OP_SELECT, filler->type, is_real_along(builder, logical, axis), *tile, filler);
}

static void pad_access(Builder *builder, Value **mask, Type logical) {
    for (int axis = 0; axis < logical.rank; axis++)
        if (!is_power_of_two((uint64_t)logical.shape[axis]))
            *mask = build_binary(builder, OP_AND, *mask, is_real_along(builder, logical, axis));
}

/* Leaving such a tile alone lets it go from memory to the tensor cores without passing through registers. */
static bool is_padded_with_zeros(const Value *tile) {
    while (is_op(tile, OP_PERMUTE) || is_op(tile, OP_CAST))
        tile = source_of(tile);
    return is_op(tile, OP_LOAD) && is_constant_equal(operand(tile->inst, LOAD_OTHER), 0);
}

/* Both sides, since zero times infinity is not zero. */
static void pad_dot(const Padder *padder, Builder *builder, Inst *dot) {
    for (int side = 0; side < 2; side++) {
        Type logical = padder->logical[operand(dot, side)->id];
        int depth = logical.rank - 1 - side;
        if (!is_power_of_two((uint64_t)logical.shape[depth]) && !is_padded_with_zeros(operand(dot, side)))
            fill_padding(builder, &dot->operands.items[side], logical, depth, 0);
    }
}

/* False unless the combiner is one op on its two parameters, and that op has an identity. */
static bool find_identity(const Block *combiner, uint64_t *bits) {
    const Inst *only = sole_inst(combiner);
    if (!only || !has_flag(only, COMMUTES))
        return false;
    Dtype dtype = result(only)->type.dtype;
    uint64_t ones = low_bits(dtype_info[dtype].bits);
    uint64_t lowest = is_signed(dtype) ? ones / 2 + 1 : 0;
    double far = only->attributes.flags & FLAG_PROPAGATE_NAN ? INFINITY : NAN;
    switch (only->op) {
    case OP_ADD: *bits = is_float(dtype) ? encode_float(dtype, -0.0) : 0; return true;
    case OP_MUL: *bits = is_float(dtype) ? encode_float(dtype, 1) : 1; return true;
    case OP_MIN: *bits = is_float(dtype) ? encode_float(dtype, far) : ones ^ lowest; return true;
    case OP_MAX: *bits = is_float(dtype) ? encode_float(dtype, -far) : lowest; return true;
    case OP_AND: *bits = ones; return true;
    case OP_OR:
    case OP_XOR: *bits = 0; return true;
    default: return false;
    }
}

/* Gives any combiner an identity: a flag joins its operands, and a side without it is ignored. */
static void combine_with_flags(Function *function, Inst *inst, Value *is_real) {
    Block *combiner = inst->blocks[BODY];
    int count = inst->operands.count;
    Values old = combiner->parameters;
    Values *parameters = &combiner->parameters;
    *parameters = (Values){0};
    Value *flags[2];
    for (int side = 0; side < 2; side++) {
        for (int i = side * count; i < (side + 1) * count; i++) {
            old.items[i]->index = parameters->count;
            PUSH(function->compiler, *parameters, old.items[i]);
        }
        flags[side] = add_parameter(function, combiner, scalar_type(I1));
    }
    Builder builder = builder_before(function, combiner->last);
    for (int i = 0; i < count; i++) {
        Value **yielded = &combiner->last->operands.items[i];
        Value *with_first = BUILD(&builder, OP_SELECT, (*yielded)->type, flags[1], *yielded, old.items[i]);
        *yielded = BUILD(&builder, OP_SELECT, with_first->type, flags[0], with_first, old.items[count + i]);
    }
    add_operand(function, combiner->last, build_binary(&builder, OP_OR, flags[0], flags[1]));
    add_operand(function, inst, is_real);
    add_result(function, inst, with_dtype(result(inst)->type, I1));
}

/* A forward scan meets the padding last, when it no longer matters. */
static void pad_combination(Builder *builder, Inst *inst, Type logical) {
    int axis = inst->attributes.axis;
    uint64_t identity;
    if (is_power_of_two((uint64_t)logical.shape[axis]) ||
        (inst->op == OP_SCAN && !(inst->attributes.flags & FLAG_REVERSE)))
        return;
    if (find_identity(inst->blocks[BODY], &identity))
        fill_padding(builder, &inst->operands.items[SOURCE], logical, axis, identity);
    else
        combine_with_flags(builder->function, inst, is_real_along(builder, logical, axis));
}

static void pad_gather(Builder *builder, Value **indices, int extent) {
    if (is_power_of_two((uint64_t)extent))
        return;
    Value *rest = with_number(builder, OP_REM, *indices, extent);
    *indices = BUILD(builder, OP_SELECT, rest->type, with_number(builder, OP_LT, rest, 0),
                     with_number(builder, OP_ADD, rest, extent), rest);
}

/* An axis that needs no padding can be merged into the one outside it, and no element moves. */
static Type merge_axes(Type type) {
    for (int axis = type.rank - 1; axis > 0; axis--)
        if (is_power_of_two((uint64_t)type.shape[axis]) || type.shape[axis - 1] == 1) {
            type.shape[axis - 1] *= type.shape[axis];
            type = without_axis(type, axis);
        }
    return type;
}

/* From an element's row-major index in one shape to the index of the same coordinates in another. */
static Value *reindex(Builder *builder, Value *index, Type from, Type to) {
    Value *moved = build_integer(builder, index->type, 0);
    for (int axis = from.rank - 1, stride = 1; axis >= 0; stride *= to.shape[axis--]) {
        Value *position = with_number(builder, OP_REM, index, from.shape[axis]);
        moved = build_binary(builder, OP_ADD, moved, with_number(builder, OP_MUL, position, stride));
        index = with_number(builder, OP_DIV, index, from.shape[axis]);
    }
    return moved;
}

static Type flattened(Type type) {
    return with_axis(element_type(type), 0, element_count(type));
}

static void pad_reshape(Builder *builder, Value **source, Type from, Type to) {
    if (same_shape(merge_axes(from), merge_axes(to)))
        return;
    Value *index = build_positions(builder, flattened(padded(to)), 0);
    index = reindex(builder, reindex(builder, index, padded(to), to), from, padded(from));
    *source = BUILD(builder, OP_GATHER, flattened(padded(to)),
                    build_reshape(builder, *source, flattened(padded(from))), index);
}

_Noreturn static void refuse_padded_ptx(const Padder *padder, const Inst *inst) {
    fail_at(
        padder->function->compiler, inst->span,
        (Diagnostic){.message = "this inline PTX has effects, and would also run on the padding of its block",
                     .hint = "make each extent a power of two"});
}

static void pad_inst(Inst *inst, void *context) {
    const Padder *padder = context;
    if (!inst->operands.count || inst->op == OP_YIELD)
        return;
    Builder builder = builder_before(padder->function, inst);
    Value **operands = inst->operands.items;
    Type logical = padder->logical[operands[0]->id];
    if (inst->op == OP_DOT)
        pad_dot(padder, &builder, inst);
    else if (!is_ragged(logical))
        return;
    else if (is_access(inst))
        pad_access(&builder, mask_of(inst), logical);
    else if (inst->op == OP_INLINE_PTX && is_volatile(inst))
        refuse_padded_ptx(padder, inst);
    else if (inst->op == OP_ALARM)
        pad_access(&builder, &operands[0], logical);
    else if (inst->op == OP_REDUCE || inst->op == OP_SCAN)
        pad_combination(&builder, inst, logical);
    else if (inst->op == OP_GATHER)
        pad_gather(&builder, &operands[1], logical.shape[inst->attributes.axis]);
    else if (inst->op == OP_HISTOGRAM)
        fill_padding(&builder, &operands[0], logical, 0, UINT32_MAX);
    else if (inst->op == OP_RESHAPE)
        pad_reshape(&builder, &operands[0], logical, padder->logical[result(inst)->id]);
}

static void pad_values(const Padder *padder, Values values) {
    for (int i = 0; i < values.count; i++) {
        padder->logical[values.items[i]->id] = values.items[i]->type;
        values.items[i]->type = padded(values.items[i]->type);
    }
}

static void pad_types(Inst *inst, void *padder) {
    pad_values(padder, inst->results);
    for (int i = 0; i < inst->block_count; i++)
        pad_values(padder, inst->blocks[i]->parameters);
}

static void lower_ragged_window(Inst *inst, void *function) {
    if ((inst->op == OP_LOAD_WINDOW && is_ragged(result(inst)->type)) ||
        (inst->op == OP_STORE_WINDOW && is_ragged(operand(inst, WINDOW_VALUE)->type)))
        lower_window(inst, function);
}

static void note_ragged(Inst *inst, void *is_found) {
    for (int i = 0; i < inst->results.count; i++)
        *(bool *)is_found |= is_ragged(inst->results.items[i]->type);
}

const Function *with_padded_tiles(const Function *function) {
    bool is_needed = false;
    visit_insts(function->body, note_ragged, &is_needed);
    if (!is_needed)
        return function;
    Function *copy = copy_function(function->compiler, function);
    visit_insts(copy->body, lower_ragged_window, copy);
    Padder padder = {copy, NEW_ARRAY(copy->compiler, Type, copy->value_count)};
    visit_insts(copy->body, pad_types, &padder);
    visit_insts(copy->body, pad_inst, &padder);
    optimize_keeping_windows(copy);
    return copy;
}

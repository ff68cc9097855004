/* Trims tiles to the columns that their mask lets through. A kernel takes a row of 768 in a tile of 1024,
 * under `tl.arange(0, 1024) < 768`. With tiles of 768 it does less work, and with no mask left it needs no
 * copies.
 *
 * Every tile of the mask's width is trimmed, or none. The columns that go are its padding. Where these are
 * all alike, one is computed beside the tile, which shows that accesses leave the padding alone and gives
 * reductions what it would have added. No result changes by a bit. */
#include "cpu/planner.h"
#include "opt/opt.h"

#include <math.h>

/* What can be said of a number. Adding a zero or a NaN to a sum gives the same at any point in its order. */
typedef enum { ANY_NUMBER, ZERO_OR_NAN, MINUS_INFINITY_OR_NAN } NumberClass;

typedef struct {
    Value *column; /* Like the tile, but with a last extent of 1. NULL if the columns may differ. */
    NumberClass class;
} Padding;

typedef struct {
    Function *function;
    int width, kept;   /* Last extents, before and after. */
    Padding *paddings; /* By value id. */
    bool is_refused;
} Trimmer;

static int width_of(const Value *value) {
    return value->type.rank ? value->type.shape[value->type.rank - 1] : 1;
}

static Type with_width(Type type, int width) {
    type.shape[type.rank - 1] = width;
    return type;
}

/* Masks. */

static bool keeps_columns(const Inst *inst) {
    bool is_widening = inst->op == OP_CAST && result(inst)->type.dtype == I64;
    bool keeps_values = inst->op == OP_RESHAPE || inst->op == OP_BROADCAST || inst->op == OP_HINT;
    return (is_widening || keeps_values) && width_of(operand(inst, SOURCE)) == width_of(result(inst));
}

/* The constant, if the instruction is `column < constant` and leaves some columns out; otherwise 0. */
static int bound_of(const Inst *inst) {
    if (inst->op != OP_LT)
        return 0;
    const Value *columns = operand(inst, LEFT);
    while (columns->inst && keeps_columns(columns->inst))
        columns = source_of(columns);
    uint64_t bound;
    if (!is_op(columns, OP_ARANGE) || !is_constant(operand(inst, RIGHT), &bound))
        return 0;
    return bound < (uint64_t)width_of(columns) ? (int)bound : 0;
}

/* Chooses the mask that keeps most. Only a long row sums alike without its padding (program.h). */
static void consider_mask(Inst *inst, void *context) {
    Trimmer *trimmer = context;
    int bound = bound_of(inst);
    if (bound < LONG_ROW || bound <= trimmer->kept || width_of(result(inst)) > LONGEST_FOLD)
        return;
    trimmer->width = width_of(result(inst));
    trimmer->kept = bound;
}

/* Padding. */

static bool is_trimmed(const Trimmer *trimmer, const Value *value) {
    return width_of(value) == trimmer->width;
}

static bool has_trimmed(const Trimmer *trimmer, Values values) {
    for (int i = 0; i < values.count; i++)
        if (is_trimmed(trimmer, values.items[i]))
            return true;
    return false;
}

static Padding padding_of(const Trimmer *trimmer, const Value *tile) {
    return trimmer->paddings[tile->id];
}

static bool is_padded_with_false(const Trimmer *trimmer, const Value *mask) {
    const Value *column = padding_of(trimmer, mask).column;
    return column && is_constant_equal(column, false);
}

/* NaN unless it is a constant float. */
static double constant_float(const Value *value) {
    uint64_t bits;
    if (!is_float(value->type.dtype) || !is_constant(value, &bits))
        return NAN;
    return decode_float(value->type.dtype, bits);
}

static NumberClass classify_constant(const Value *value) {
    if (is_constant_equal(value, 0))
        return ZERO_OR_NAN;
    return constant_float(value) == -INFINITY ? MINUS_INFINITY_OR_NAN : ANY_NUMBER;
}

/* Follows the padding of a norm, which is zero, and of a softmax, which is zero once it has been through exp.
 */
static NumberClass classify_map(const Trimmer *trimmer, const Inst *inst) {
    Dtype dtype = result(inst)->type.dtype;
    if (!is_float(dtype) || is_fp8(dtype))
        return ANY_NUMBER;
    const Value *last = operand(inst, inst->operands.count - 1);
    NumberClass left = padding_of(trimmer, operand(inst, LEFT)).class;
    NumberClass right = padding_of(trimmer, last).class;
    switch (inst->op) {
    case OP_CAST: return left;
    case OP_EXP2: return left == MINUS_INFINITY_OR_NAN ? ZERO_OR_NAN : ANY_NUMBER;
    case OP_ADD: return left == right || left == MINUS_INFINITY_OR_NAN ? left : ANY_NUMBER;
    case OP_SUB: return left == MINUS_INFINITY_OR_NAN || right == ZERO_OR_NAN ? left : ANY_NUMBER;
    case OP_DIV: return left == ZERO_OR_NAN || constant_float(last) > 0 ? left : ANY_NUMBER;
    case OP_MUL:
        if (left == ZERO_OR_NAN || right == ZERO_OR_NAN)
            return ZERO_OR_NAN;
        return constant_float(last) > 0 ? left : ANY_NUMBER;
    default: return ANY_NUMBER;
    }
}

/* Does to the operands' padding what the instruction does to them. */
static Value *build_column(const Trimmer *trimmer, Builder *builder, const Inst *inst) {
    Inst *copy = build_copy(builder, inst, NULL);
    result(copy)->type = with_width(result(inst)->type, 1);
    for (int i = 0; i < inst->operands.count; i++)
        copy->operands.items[i] = padding_of(trimmer, operand(inst, i)).column;
    return result(copy);
}

static Padding pad_map(const Trimmer *trimmer, Builder *builder, const Inst *inst) {
    if (bound_of(inst) && bound_of(inst) <= trimmer->kept)
        return (Padding){.column = build_constant(builder, with_width(result(inst)->type, 1), false)};
    if (inst->op == OP_SELECT && is_padded_with_false(trimmer, operand(inst, SELECT_CONDITION)))
        return padding_of(trimmer, operand(inst, SELECT_IF_FALSE));
    for (int i = 0; i < inst->operands.count; i++)
        if (inst->op == OP_AND && is_padded_with_false(trimmer, operand(inst, i)))
            return padding_of(trimmer, operand(inst, i));
    for (int i = 0; i < inst->operands.count; i++)
        if (!padding_of(trimmer, operand(inst, i)).column)
            return (Padding){0};
    return (Padding){build_column(trimmer, builder, inst), classify_map(trimmer, inst)};
}

/* Of a broadcast or a reshape. False if it moves elements between columns. */
static bool pad_view(Trimmer *trimmer, Builder *builder, const Inst *view) {
    Value *source = operand(view, SOURCE);
    Padding *padding = &trimmer->paddings[result(view)->id];
    if (view->op == OP_BROADCAST && !is_trimmed(trimmer, source)) {
        padding->column = build_broadcast(builder, source, with_width(result(view)->type, 1));
        padding->class = classify_constant(source);
        return true;
    }
    if (!keeps_columns(view))
        return false;
    *padding = padding_of(trimmer, source);
    if (padding->column)
        padding->column = build_column(trimmer, builder, view);
    return true;
}

/* Whether one column of the padding counts for as much as all of them, wherever it comes in the order. */
static bool may_combine_once(const Inst *combiner, Padding padding) {
    Dtype dtype = result(combiner)->type.dtype;
    switch (combiner->op) {
    case OP_MIN:
    case OP_MAX: return true;
    case OP_ADD: return padding.class == ZERO_OR_NAN && (dtype == F32 || !is_float(dtype));
    default: return false;
    }
}

/* Combines the padding with what the columns that are kept reduce to. */
static bool trim_reduction(const Trimmer *trimmer, Builder *builder, const Inst *reduce) {
    const Inst *combiner = sole_inst(reduce->blocks[BODY]);
    const Value *source = operand(reduce, SOURCE);
    if (!combiner || reduce->attributes.axis != source->type.rank - 1 || is_trimmed(trimmer, result(reduce)))
        return false;
    Padding padding = padding_of(trimmer, source);
    if (!padding.column || !may_combine_once(combiner, padding))
        return false;
    Value *kept = result(build_copy(builder, reduce, &(ValueMap){0}));
    Value *whole =
        build_binary(builder, combiner->op, kept, build_reshape(builder, padding.column, kept->type));
    whole->inst->attributes = combiner->attributes;
    replace_value(result(reduce), whole);
    return true;
}

/* False if the instruction needs the columns that would go. */
static bool prepare(Trimmer *trimmer, Inst *inst) {
    Builder builder = builder_before(trimmer->function, inst);
    if (inst->op == OP_HINT) { /* It speaks of the whole tile. */
        replace_value(result(inst), operand(inst, SOURCE));
        return true;
    }
    if (has_flag(inst, ELEMENTWISE)) {
        trimmer->paddings[result(inst)->id] = pad_map(trimmer, &builder, inst);
        return true;
    }
    switch (inst->op) {
    case OP_BROADCAST:
    case OP_RESHAPE: return pad_view(trimmer, &builder, inst);
    case OP_REDUCE: return trim_reduction(trimmer, &builder, inst);
    case OP_LOAD:
        trimmer->paddings[result(inst)->id] = padding_of(trimmer, operand(inst, LOAD_OTHER));
        return is_padded_with_false(trimmer, *mask_of(inst));
    case OP_STORE:
    case OP_ATOMIC: return is_padded_with_false(trimmer, *mask_of(inst));
    default: return inst->op == OP_ARANGE || inst->op == OP_YIELD || is_control_flow(inst);
    }
}

static void prepare_or_refuse(Inst *inst, void *context) {
    Trimmer *trimmer = context;
    if (has_trimmed(trimmer, inst->operands) || has_trimmed(trimmer, inst->results))
        trimmer->is_refused = trimmer->is_refused || !prepare(trimmer, inst);
}

/* Trimming. */

static void trim_values(const Trimmer *trimmer, Values values) {
    for (int i = 0; i < values.count; i++)
        if (is_trimmed(trimmer, values.items[i]))
            values.items[i]->type = with_width(values.items[i]->type, trimmer->kept);
}

static void trim_inst(Inst *inst, void *trimmer) {
    trim_values(trimmer, inst->results);
    for (int i = 0; i < inst->block_count; i++)
        trim_values(trimmer, inst->blocks[i]->parameters);
}

Function *with_trimmed_tiles(Function *function) {
    Trimmer trimmer = {0};
    visit_insts(function->body, consider_mask, &trimmer);
    if (!trimmer.kept)
        return function;
    Function *copy = copy_function(function->compiler, function);
    trimmer.function = copy;
    trimmer.paddings = NEW_ARRAY(function->compiler, Padding, copy->value_count);
    visit_insts(copy->body, prepare_or_refuse, &trimmer);
    if (trimmer.is_refused)
        return function;
    visit_insts(copy->body, trim_inst, &trimmer);
    simplify(copy);
    remove_dead_code(copy);
    return copy;
}

/* Rewrites, in the IR's own terms, what the later stages would otherwise need cases for. */
#include "gpu/schedule.h"
#include "opt/opt.h"

#include <math.h>

/* Along a shorter K, moving two copies of each operand costs more than plain multiply-adds do. */
enum { SHORTEST_SPLIT_DOT = 32 };

/* Where the new axis lands in registers the condition is constant, and no instruction is left. */
static Value *join_by_select(Builder *builder, const Inst *join) {
    Type type = result(join)->type;
    Type half = type;
    half.shape[type.rank - 1] = 1;
    Value *halves[2];
    Value *is_second = build_cast(builder, build_positions(builder, type, type.rank - 1), I1);
    for (int i = 0; i < 2; i++)
        halves[i] = build_broadcast(builder, build_reshape(builder, operand(join, i), half), type);
    return BUILD(builder, OP_SELECT, type, is_second, halves[1], halves[0]);
}

static Value *half_along(Builder *builder, Value *tile, int axis, int half) {
    Type narrow = tile->type;
    narrow.shape[axis] /= 2;
    Value *pairs = BUILD(builder, OP_PERMUTE, with_axis(narrow, narrow.rank, 2),
                         build_reshape(builder, tile, with_axis(narrow, axis, 2)));
    int *order = pairs->inst->attributes.order;
    for (int i = 0; i < narrow.rank; i++)
        order[i] = i < axis ? i : i + 1;
    order[narrow.rank] = axis;
    Value *part = BUILD(builder, OP_SPLIT, narrow, pairs);
    part->inst->attributes.half = half;
    return part;
}

/* Each piece of K has its turn in shared memory. */
static Value *dot_in_pieces(Builder *builder, const Inst *dot, Value *a, Value *b, Value *c, int halvings) {
    int last = c->type.rank - 1;
    if (halvings <= 0 || a->type.shape[last] * element_bytes(a->type) <= 32 || last + 1 == MAX_RANK) {
        c = BUILD(builder, OP_DOT, c->type, a, b, c);
        c->inst->attributes = dot->attributes;
        return c;
    }
    for (int half = 0; half < 2; half++) {
        Value *left = half_along(builder, a, last, half);
        c = dot_in_pieces(builder, dot, left, half_along(builder, b, last - 1, half), c, halvings - 1);
    }
    return c;
}

static Value *tf32_part(Builder *builder, Value *x) {
    Type words = with_dtype(x->type, U32);
    Value *kept = build_constant(builder, words, 0xFFFFE000);
    return BUILD(builder, OP_BITCAST, x->type,
                 build_binary(builder, OP_AND, BUILD(builder, OP_BITCAST, words, x), kept));
}

static Value *tf32_dot(Builder *builder, Value *a, Value *b, Value *c) {
    Value *sum = BUILD(builder, OP_DOT, c->type, a, b, c);
    sum->inst->attributes.precision = PRECISION_TF32;
    return sum;
}

/* Each operand is a tf32 and a remainder, and the product of the remainders is too small to matter. An
 * infinity has no remainder, so it is left to the main product alone. */
static Value *dot_in_three(Builder *builder, Value *a, Value *b, Value *c) {
    Value *high[] = {tf32_part(builder, a), tf32_part(builder, b)};
    Value *zero = build_float(builder, c->type, 0);
    Value *rest = tf32_dot(builder, build_binary(builder, OP_SUB, a, high[0]), high[1], zero);
    rest = tf32_dot(builder, high[0], build_binary(builder, OP_SUB, b, high[1]), rest);
    Value *is_finite = build_binary(builder, OP_LT, BUILD(builder, OP_ABS, c->type, rest),
                                    build_float(builder, c->type, INFINITY));
    rest = BUILD(builder, OP_SELECT, c->type, is_finite, rest, zero);
    return build_binary(builder, OP_ADD, c, tf32_dot(builder, high[0], high[1], rest));
}

/* fp16 holds every fp8 type exactly, and narrow accumulators are summed in fp32. */
static Value *legal_dot(const Schedule *schedule, Builder *builder, const Inst *dot) {
    Value *a = operand(dot, DOT_A);
    Value *b = operand(dot, DOT_B);
    Value *c = operand(dot, DOT_ACCUMULATOR);
    Dtype output = c->type.dtype;
    if (dot->attributes.precision == PRECISION_TF32X3 && has_feature(schedule->target, FEATURE_MMA) &&
        a->type.shape[a->type.rank - 1] >= SHORTEST_SPLIT_DOT && !schedule->budget.is_frugal)
        return dot_in_three(builder, a, b, c);
    if (is_fp8(a->type.dtype) && plan_dot(schedule, dot).engine != ENGINE_WARPGROUP) {
        a = build_cast(builder, a, F16);
        b = build_cast(builder, b, F16);
    }
    if (output == F16 || output == BF16)
        c = build_cast(builder, c, F32);
    return build_cast(builder, dot_in_pieces(builder, dot, a, b, c, schedule->budget.dot_halvings), output);
}

static bool is_op_on(const Value *value, Op op, const Value *left, const Value *right) {
    return is_op(value, op) && operand(value->inst, LEFT) == left && operand(value->inst, RIGHT) == right;
}

/* Inductor reduces by `a if a > b or a != a else b`. That differs from a maximum that propagates NaN only in
 * which zero wins, and a reduction leaves that to its order anyway. */
static void recognize_extremum(Function *function, Block *combiner) {
    Value *a = combiner->parameters.items[0];
    Value *b = combiner->parameters.items[1];
    const Value *chosen = first_yielded(combiner);
    if (combiner->parameters.count != 2 || !is_float(a->type.dtype) || !is_op(chosen, OP_SELECT))
        return;
    const Value *keeps_a = operand(chosen->inst, SELECT_CONDITION);
    if (operand(chosen->inst, SELECT_IF_TRUE) != a || operand(chosen->inst, SELECT_IF_FALSE) != b)
        return;
    if (!is_op(keeps_a, OP_OR) || !is_op_on(operand(keeps_a->inst, RIGHT), OP_NE, a, a))
        return;
    const Value *comparison = operand(keeps_a->inst, LEFT);
    bool is_maximum = is_op_on(comparison, OP_LT, b, a);
    if (!is_maximum && !is_op_on(comparison, OP_LT, a, b))
        return;
    Builder builder = builder_before(function, combiner->last);
    Value *extremum = build_binary(&builder, is_maximum ? OP_MAX : OP_MIN, a, b);
    extremum->inst->attributes.flags = FLAG_PROPAGATE_NAN;
    combiner->last->operands.items[0] = extremum;
}

static void legalize_inst(Inst *inst, void *context) {
    Schedule *schedule = context;
    Builder builder = builder_before(schedule->function, inst);
    if (inst->op == OP_JOIN)
        replace_value(result(inst), join_by_select(&builder, inst));
    else if (inst->op == OP_DOT)
        replace_value(result(inst), legal_dot(schedule, &builder, inst));
    else if (inst->op == OP_REDUCE)
        recognize_extremum(schedule->function, inst->blocks[BODY]);
}

/* A loop's windows are left for the pipeline, if TMA could take them. */
static void lower_plain_window(Inst *inst, void *context) {
    Schedule *schedule = context;
    const Inst *owner = inst->parent->owner;
    bool is_looped_load = inst->op == OP_LOAD_WINDOW && owner && owner->op == OP_FOR;
    bool is_looped_store = inst->op == OP_STORE_WINDOW && may_store_by_tma(schedule, owner);
    TensorMap map;
    if (!(is_looped_load || is_looped_store) || !plan_tensor_map(schedule, inst, &map))
        lower_window(inst, schedule->function);
}

void legalize(Schedule *schedule) {
    visit_insts(schedule->function->body, lower_plain_window, schedule);
    visit_insts(schedule->function->body, legalize_inst, schedule);
    narrow_integers(schedule->function);
    fuse_half_products(schedule->function);
    tidy_schedule(schedule);
}

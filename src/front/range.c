/* The bounds of a run-time `range`. Python compares them as numbers, but a FOR has one type for all three.
 * That is the type that Triton would give the index, unless it is unsigned and a bound may be negative. Then
 * uint32 gives way to int64. Nothing holds both uint64 and negative numbers, so there the trips are counted
 * first. */
#include "front/lower.h"

#include "base/bits.h"

static bool may_be_below(const Front *front, const Value *bound, int64_t floor) {
    Dtype dtype = bound->type.dtype;
    uint64_t bits;
    if (!is_signed(dtype) || is_op(bound, OP_PROGRAM_ID) || is_op(bound, OP_NUM_PROGRAMS))
        return false;
    if (is_constant(bound, &bits))
        return sign_extend(bits, dtype_info[dtype].bits) < floor;
    const Function *function = front->builder.function;
    return bound->block != function->body || !function->parameters.items[bound->index].not_negative;
}

static Value *to_bound(Front *front, Object *object) {
    Value *bound = to_number(front, object, "range");
    if (is_float(bound->type.dtype) || element_count(bound->type) != 1)
        reject(front, NULL, "range needs integer scalars, but was given %s", describe(front, object));
    return build_reshape(&front->builder, bound, (Type){0});
}

/* A number from -2^63 to 2^64 - 1, as its sign and its low 64 bits. */
typedef struct {
    Value *is_negative, *bits;
} Wide;

static Wide widen(Builder *builder, Value *bound) {
    Value *is_negative = build_binary(builder, OP_LT, bound, build_integer(builder, bound->type, 0));
    return (Wide){is_negative, build_cast(builder, bound, U64)};
}

static Value *choose(Builder *builder, Value *condition, Value *a, Value *b) {
    return BUILD(builder, OP_SELECT, a->type, condition, a, b);
}

static Wide choose_wide(Builder *builder, Value *condition, Wide a, Wide b) {
    Value *is_negative = choose(builder, condition, a.is_negative, b.is_negative);
    return (Wide){is_negative, choose(builder, condition, a.bits, b.bits)};
}

static Value *is_less(Builder *builder, Wide a, Wide b) {
    Value *signs_differ = build_binary(builder, OP_XOR, a.is_negative, b.is_negative);
    return choose(builder, signs_differ, a.is_negative, build_binary(builder, OP_LT, a.bits, b.bits));
}

/* ceil((high - low) / length), for low < high. The distance may need 65 bits, so it is divided in two parts:
 * up to zero, and from there. */
static Value *count_steps(Builder *builder, Wide low, Wide high, Value *length) {
    Value *zero = build_integer(builder, length->type, 0);
    Value *one = build_integer(builder, length->type, 1);
    Value *crosses_zero = build_binary(builder, OP_XOR, low.is_negative, high.is_negative);
    Value *second = choose(builder, crosses_zero, high.bits, zero);
    Value *first = build_binary(builder, OP_SUB, choose(builder, crosses_zero, zero, high.bits), low.bits);
    first = build_binary(builder, OP_SUB, first, one);

    Value *lacking = build_binary(builder, OP_SUB, length, build_binary(builder, OP_REM, second, length));
    Value *carries = build_binary(builder, OP_LE, lacking, build_binary(builder, OP_REM, first, length));
    Value *count = build_binary(builder, OP_ADD, one, build_cast(builder, carries, U64));
    count = build_binary(builder, OP_ADD, count, build_binary(builder, OP_DIV, first, length));
    return build_binary(builder, OP_ADD, count, build_binary(builder, OP_DIV, second, length));
}

static Value *count_range(Builder *builder, Value *const *given) {
    Wide start = widen(builder, given[FOR_START]);
    Wide stop = widen(builder, given[FOR_STOP]);
    Wide step = widen(builder, given[FOR_STEP]);
    Wide low = choose_wide(builder, step.is_negative, stop, start);
    Wide high = choose_wide(builder, step.is_negative, start, stop);
    Value *zero = build_integer(builder, step.bits->type, 0);
    Value *length =
        choose(builder, step.is_negative, build_binary(builder, OP_SUB, zero, step.bits), step.bits);
    Value *count = count_steps(builder, low, high, length);
    return choose(builder, is_less(builder, low, high), count, zero);
}

static bool may_index_be_negative(const Front *front, Value *const *given) {
    if (may_be_below(front, given[FOR_START], 0))
        return true;
    return may_be_below(front, given[FOR_STEP], 0) && may_be_below(front, given[FOR_STOP], -1);
}

static LoopRange counted_range(Front *front, Value *const *given) {
    Builder *builder = &front->builder;
    Dtype dtype = may_index_be_negative(front, given) ? I64 : U64;
    LoopRange range;
    range.start = build_cast(builder, given[FOR_START], dtype);
    range.step = build_cast(builder, given[FOR_STEP], dtype);
    range.bounds[FOR_START] = build_integer(builder, scalar_type(U64), 0);
    range.bounds[FOR_STOP] = count_range(builder, given);
    range.bounds[FOR_STEP] = build_integer(builder, scalar_type(U64), 1);
    return range;
}

LoopRange lower_range(Front *front, Object *range) {
    Value *given[FOR_CARRIED];
    Dtype dtype = I32;
    bool has_sign = false;
    for (int i = 0; i < FOR_CARRIED; i++) {
        given[i] = to_bound(front, range->items[i]);
        dtype = promote(front, dtype, given[i]->type.dtype);
        has_sign |= may_be_below(front, given[i], 0);
    }
    if (has_sign && dtype == U64)
        return counted_range(front, given);
    if (has_sign && dtype == U32)
        dtype = I64;

    LoopRange lowered = {0};
    for (int i = 0; i < FOR_CARRIED; i++)
        lowered.bounds[i] = build_cast(&front->builder, given[i], dtype);
    return lowered;
}

Value *build_loop_index(Builder *builder, const LoopRange *range, Value *counter) {
    if (!range->start)
        return counter;
    Value *steps = build_cast(builder, counter, range->start->type.dtype);
    return build_binary(builder, OP_ADD, range->start, build_binary(builder, OP_MUL, steps, range->step));
}

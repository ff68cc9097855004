/* Triton's rules for run-time values: the types of literals, promotion, broadcasting, casts and operators.
 * The IR leaves nothing implicit, so every conversion that the language implies is spelled out here. */
#include "base/bits.h"
#include "front/lower.h"

#include <float.h>
#include <math.h>

static bool fits(Integer integer, Dtype dtype) {
    int bits = dtype_info[dtype].bits - is_signed(dtype);
    return integer < (Integer)1 << bits && integer >= (is_signed(dtype) ? -((Integer)1 << bits) : 0);
}

static Dtype literal_dtype(Front *front, Object *number) {
    static const Dtype integers[] = {I32, U32, I64, U64};
    if (number->kind == OBJECT_BOOL)
        return I1;
    if (number->kind == OBJECT_FLOAT) {
        double size = fabs(number->real);
        return size == 0 || !isfinite(size) || (size >= FLT_MIN && size <= FLT_MAX) ? F32 : F64;
    }
    for (int i = 0; i < COUNT_OF(integers); i++)
        if (fits(number->integer, integers[i]))
            return integers[i];
    reject(front, NULL, "%s does not fit in 64 bits", spell(front, number));
}

Value *to_tensor(Front *front, Object *object) {
    if (is_tensor(object))
        return object->value;
    if (!is_number(object))
        reject(front, is_none(object) ? "if an argument may be None, use it under `if x is not None:`" : NULL,
               "a tensor or a number is needed here, but this is %s", describe(front, object));
    return to_dtype(front, object, literal_dtype(front, object));
}

Value *to_dtype(Front *front, Object *object, Dtype dtype) {
    Type type = scalar_type(dtype);
    if (is_number(object) && is_float(dtype))
        return build_float(&front->builder, type, real_of(object));
    if (is_integer(object))
        return build_constant(&front->builder, type,
                              dtype == I1 ? !!object->integer : (uint64_t)object->integer);
    return cast_value(front, to_tensor(front, object), type);
}

/* The pointer that this one was made from, or that it starts as if a loop carries it. NULL if there is none.
 */
static const Value *earlier_pointer(const Value *pointer) {
    const Inst *inst = pointer->inst ? pointer->inst : pointer->block->owner;
    switch (inst->op) {
    case OP_IF: return operand(inst->blocks[IF_THEN]->last, pointer->index);
    case OP_WHILE: return operand(inst, pointer->index);
    case OP_FOR: return operand(inst, pointer->index + (pointer->inst ? 3 : 2));
    default:
        for (int i = 0; i < inst->operands.count; i++)
            if (operand(inst, i)->type.is_pointer)
                return operand(inst, i);
        return NULL;
    }
}

/* The kernel parameter that a pointer was derived from, or NULL. */
static const char *pointer_origin(const Front *front, const Value *pointer) {
    while (pointer && (pointer->inst || pointer->block->owner))
        pointer = earlier_pointer(pointer);
    return pointer ? front->builder.function->parameters.items[pointer->index].name : NULL;
}

const char *pointer_hint(Front *front, const Value *pointer) {
    const char *origin = pointer_origin(front, pointer);
    if (!origin)
        return "read what it points to with tl.load";
    return format(front->compiler,
                  "the pointer comes from the parameter '%s', which was given a tensor. If it should be a "
                  "number, pass int(%s) or %s.item(); otherwise read it with tl.load",
                  origin, origin, origin);
}

Value *to_number(Front *front, Object *object, const char *use) {
    if (is_pointer(object))
        reject(front, pointer_hint(front, object->value), "%s needs a number, but this is a %s", use,
               spell(front, object));
    return to_tensor(front, object);
}

Value *cast_value(Front *front, Value *value, Type element) {
    Builder *builder = &front->builder;
    Type from = value->type;
    Type to = with_shape(element, from);
    if (same_type(from, to))
        return value;
    if (!from.is_pointer && !to.is_pointer)
        return build_cast(builder, value, to.dtype);
    if (!from.is_pointer && !is_float(from.dtype))
        return BUILD(builder, OP_BITCAST, to, build_cast(builder, value, I64));
    if (from.is_pointer && to.is_pointer)
        return BUILD(builder, OP_BITCAST, to, value);
    if (from.is_pointer && (to.dtype == I64 || to.dtype == U64 || to.dtype == I1))
        return build_cast(builder, BUILD(builder, OP_BITCAST, with_dtype(from, I64), value), to.dtype);
    reject(front, from.is_pointer ? pointer_hint(front, value) : NULL, "cannot cast %s to %s",
           spell_type(front, from), spell_type(front, element));
}

Dtype promote(Front *front, Dtype a, Dtype b) {
    static const Dtype winners[] = {F64, F32, F16};
    if (a == b)
        return a;
    for (int i = 0; i < COUNT_OF(winners); i++)
        if (a == winners[i] || b == winners[i])
            return winners[i];
    if (a == BF16 || b == BF16)
        return F32;
    if (is_fp8(a) && is_fp8(b))
        return F16;
    if (is_fp8(a) || is_fp8(b))
        reject(front, "cast one of them with .to()", "%s and %s have no common type",
               spell_type(front, scalar_type(a)), spell_type(front, scalar_type(b)));
    if (dtype_info[a].bits != dtype_info[b].bits)
        return dtype_info[a].bits > dtype_info[b].bits ? a : b;
    return is_signed(a) ? b : a;
}

static Dtype dtype_of(Front *front, Object *object) {
    return is_number(object) ? literal_dtype(front, object) : to_tensor(front, object)->type.dtype;
}

/* bool < int < float */
static int kind_rank(Dtype dtype) {
    return is_float(dtype) ? 2 : dtype != I1;
}

static bool adopts_type(Front *front, Object *weak, Object *strong) {
    return is_number(weak) && is_tensor(strong) &&
           kind_rank(dtype_of(front, weak)) <= kind_rank(dtype_of(front, strong));
}

Dtype common_dtype(Front *front, Object *a, Object *b) {
    if (adopts_type(front, a, b) || adopts_type(front, b, a))
        return dtype_of(front, is_tensor(a) ? a : b);
    return promote(front, dtype_of(front, a), dtype_of(front, b));
}

Value *to_operand(Front *front, Object *object, Dtype dtype) {
    if (is_integer(object) && !is_float(dtype) && !fits(object->integer, dtype))
        reject(front, "cast the tensor to a type that holds it",
               "%s does not fit in %s, the other operand's type", spell(front, object),
               spell_type(front, scalar_type(dtype)));
    return to_dtype(front, object, dtype);
}

Object *unify(Front *front, Object *operands) {
    Object *strongest = operands->items[0];
    for (int i = 0; i < operands->count && !is_tensor(strongest); i++)
        strongest = operands->items[i];
    Dtype dtype = dtype_of(front, strongest);
    for (int i = 0; i < operands->count; i++)
        if (is_tensor(operands->items[i]))
            dtype = promote(front, dtype, dtype_of(front, operands->items[i]));
    for (int i = 0; i < operands->count; i++) {
        Dtype own = dtype_of(front, operands->items[i]);
        if (!is_tensor(strongest) || kind_rank(own) > kind_rank(dtype))
            dtype = promote(front, dtype, own);
    }
    Object **items = NEW_ARRAY(front->compiler, Object *, operands->count);
    for (int i = 0; i < operands->count; i++)
        items[i] = make_tensor(front, to_operand(front, operands->items[i], dtype));
    return make_tuple(front, operands->count, items);
}

void check_shape(Front *front, Type type) {
    int bits = 0;
    for (int axis = 0; axis < type.rank; axis++) {
        int extent = type.shape[axis];
        if (extent < 1)
            reject(front, NULL, "every extent of a block must be positive, but this one is %d", extent);
        bits += trailing_zeros(highest_bit(2 * (uint32_t)extent - 1));
    }
    if (bits > MAX_TILE_BITS)
        reject(front, "use smaller blocks and loop over them",
               "a block of shape %s has more than %d elements, with each extent rounded up to a power of two",
               spell_shape(front, type), 1 << MAX_TILE_BITS);
}

static Type with_rank(Type type, int rank) {
    while (type.rank < rank)
        type = with_axis(type, 0, 1);
    return type;
}

Type common_shape(Front *front, Type a, Type b) {
    Type shape = with_rank(a, b.rank);
    Type other = with_rank(b, a.rank);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.shape[axis] != other.shape[axis] && shape.shape[axis] != 1 && other.shape[axis] != 1)
            reject(front, "extents must be equal or 1; add an axis with [:, None] or [None, :]",
                   "shapes %s and %s do not broadcast together", spell_shape(front, a),
                   spell_shape(front, b));
        shape.shape[axis] = larger(shape.shape[axis], other.shape[axis]);
    }
    check_shape(front, shape);
    return shape;
}

Value *broadcast_to(Front *front, Value *value, Type shape) {
    if (value->type.rank && !same_shape(value->type, shape)) {
        if (!same_shape(common_shape(front, value->type, shape), shape))
            reject(front, NULL, "shape %s does not broadcast to %s", spell_shape(front, value->type),
                   spell_shape(front, shape));
        value = build_reshape(&front->builder, value, with_rank(value->type, shape.rank));
    }
    return build_broadcast(&front->builder, value, shape);
}

Value *build_elementwise(Front *front, Op op, unsigned flags, int count, Value *const *operands) {
    Type type = operands[0]->type;
    for (int i = 1; i < count; i++)
        type = common_shape(front, type, operands[i]->type);
    Dtype dtype = type.dtype;
    bool widens = is_fp8(dtype) && !type.is_pointer; /* The IR has no arithmetic on fp8. */
    Value *inputs[3] = {operands[0]};
    for (int i = 0; i < count; i++)
        inputs[i] =
            broadcast_to(front, widens ? build_cast(&front->builder, operands[i], F32) : operands[i], type);
    Value *outcome = build_value(&front->builder, op, compares(op) ? with_dtype(type, I1) : inputs[0]->type,
                                 count, inputs);
    outcome->inst->attributes.flags = flags;
    return compares(op) ? outcome : build_cast(&front->builder, outcome, dtype);
}

static Value *combine(Front *front, Op op, Value *a, Value *b) {
    return build_elementwise(front, op, 0, OPERANDS(a, b));
}

static _Noreturn void reject_operands(Front *front, const char *hint, Operator op, Object *a, Object *b) {
    reject(front, hint, "invalid operands of type %s and %s for %s",
           is_tensor(a) ? spell(front, a) : spell_type(front, scalar_type(dtype_of(front, a))),
           is_tensor(b) ? spell(front, b) : spell_type(front, scalar_type(dtype_of(front, b))),
           operator_info[op].text);
}

static Value *compare(Front *front, Operator op, Value *a, Value *b) {
    switch (op) {
    case OPERATOR_EQ: return combine(front, OP_EQ, a, b);
    case OPERATOR_NE: return combine(front, OP_NE, a, b);
    case OPERATOR_LT: return combine(front, OP_LT, a, b);
    case OPERATOR_LE: return combine(front, OP_LE, a, b);
    case OPERATOR_GT: return combine(front, OP_LT, b, a);
    default: return combine(front, OP_LE, b, a);
    }
}

static Value *apply_to_pointer(Front *front, Operator op, Object *a, Object *b) {
    if (op == OPERATOR_ADD && !is_pointer(a))
        return apply_to_pointer(front, op, b, a);
    if (is_comparison(op) && is_pointer(a) && is_pointer(b) && a->value->type.dtype == b->value->type.dtype)
        return compare(front, op, a->value, b->value);
    if ((op != OPERATOR_ADD && op != OPERATOR_SUB) || is_pointer(b))
        reject_operands(front, pointer_hint(front, (is_pointer(b) ? b : a)->value), op, a, b);
    Value *offset = to_tensor(front, b);
    if (is_float(offset->type.dtype))
        reject_operands(front,
                        format(front->compiler,
                               "an offset must be an integer, as from // or .to(tl.int32). Or else: %s",
                               pointer_hint(front, a->value)),
                        op, a, b);
    if (offset->type.dtype == I1)
        offset = build_cast(&front->builder, offset, I32);
    if (op == OPERATOR_SUB) {
        offset = build_cast(&front->builder, offset, offset->type.dtype == I32 ? I32 : I64);
        offset = apply_unary(front, OPERATOR_SUB, make_tensor(front, offset))->value;
    }
    Type type = common_shape(front, a->value->type, offset->type);
    Value *base = broadcast_to(front, a->value, type);
    return BUILD(&front->builder, OP_OFFSET, type, base, broadcast_to(front, offset, type));
}

static Dtype with_sign(Dtype dtype, bool wants_sign) {
    if (dtype == I1)
        return dtype;
    return wants_sign ? signed_dtype(dtype_bytes(dtype)) : unsigned_dtype(dtype_bytes(dtype));
}

static Dtype division_dtype(Front *front, Operator op, Object *a, Object *b) {
    bool has_fp8 = is_fp8(dtype_of(front, a)) || is_fp8(dtype_of(front, b));
    bool has_fp64 = dtype_of(front, a) == F64 || dtype_of(front, b) == F64;
    Dtype dtype = has_fp8 && !has_fp64 ? F32 : common_dtype(front, a, b); /* Even beside an integer. */
    if (is_float(dtype) && op == OPERATOR_FLOOR_DIV)
        reject_operands(front, "// is for integers; write tl.floor(a / b)", op, a, b);
    if (is_float(dtype))
        return dtype == F64 ? F64 : F32;
    if (!adopts_type(front, a, b) && !adopts_type(front, b, a) &&
        is_signed(dtype_of(front, a)) != is_signed(dtype_of(front, b)))
        reject_operands(front, "one is signed and the other is not; cast one with .to()", op, a, b);
    return dtype;
}

/* Beside an integer tensor a number is never weak: that would change no outcome, and refuse some. */
static Value *compare_numbers(Front *front, Operator op, Object *a, Object *b) {
    Dtype dtype = common_dtype(front, a, b);
    if (!is_float(dtype) || !takes_new_rule(front)) {
        a = decay(front, a);
        b = decay(front, b);
        dtype = common_dtype(front, a, b);
    }
    Value *left = to_dtype(front, a, dtype);
    return compare(front, op, left, to_dtype(front, b, dtype));
}

static Value *apply_to_numbers(Front *front, Operator op, Object *a, Object *b) {
    static const Op ops[OPERATOR_COUNT] = {
        [OPERATOR_OR] = OP_OR,   [OPERATOR_XOR] = OP_XOR,       [OPERATOR_AND] = OP_AND,
        [OPERATOR_SHL] = OP_SHL, [OPERATOR_SHR] = OP_SHR,       [OPERATOR_ADD] = OP_ADD,
        [OPERATOR_SUB] = OP_SUB, [OPERATOR_MUL] = OP_MUL,       [OPERATOR_DIV] = OP_DIV,
        [OPERATOR_MOD] = OP_REM, [OPERATOR_FLOOR_DIV] = OP_DIV,
    };
    if (is_comparison(op))
        return compare_numbers(front, op, a, b);
    if (op == OPERATOR_POWER || op == OPERATOR_MATMUL)
        reject(front, op == OPERATOR_POWER ? "multiply, or use libdevice.pow" : "use tl.dot",
               "%s is not supported on run-time values", operator_info[op].text);
    bool divides = ops[op] == OP_DIV || ops[op] == OP_REM;
    Dtype dtype = divides ? division_dtype(front, op, a, b) : common_dtype(front, a, b);
    Dtype working = dtype;
    if (acts_on_bits(op) && is_float(dtype))
        reject_operands(front, "it is for integers; parenthesise comparisons, as in (a < b) & (c < d)", op, a,
                        b);
    if (op == OPERATOR_DIV && !is_float(dtype))
        working = F32;
    if (op == OPERATOR_SHR && is_tensor(a))
        working = with_sign(dtype, is_signed(a->value->type.dtype));
    Value *left = build_cast(&front->builder, to_operand(front, a, dtype), working);
    Value *right = build_cast(&front->builder, to_operand(front, b, dtype), working);
    Value *outcome = combine(front, ops[op], left, right);
    return op == OPERATOR_SHR ? build_cast(&front->builder, outcome, dtype) : outcome;
}

Object *apply_binary(Front *front, Operator op, Object *a, Object *b) {
    Object *overloaded = apply_overload(front, op, a, b);
    if (overloaded)
        return overloaded;
    bool is_arithmetic = (is_tensor(a) || is_number(a)) && (is_tensor(b) || is_number(b));
    if (!is_arithmetic || (is_number(a) && is_number(b)) || op == OPERATOR_IS || op == OPERATOR_IN)
        return fold_binary(front, op, a, b);
    return make_tensor(front, is_pointer(a) || is_pointer(b) ? apply_to_pointer(front, op, a, b)
                                                             : apply_to_numbers(front, op, a, b));
}

Object *apply_unary(Front *front, Operator op, Object *a) {
    Object *overloaded = apply_overload(front, op, a, NULL);
    if (overloaded)
        return overloaded;
    if (!is_tensor(a))
        return fold_unary(front, op, a);
    Value *value = to_number(front, a, format(front->compiler, "unary %s", operator_info[op].text));
    Type element = element_type(value->type);
    if (op == OPERATOR_ADD)
        return a;
    if (op == OPERATOR_SUB) { /* Only -0.0 gives a zero the other sign. */
        uint64_t zero = is_float(element.dtype) ? encode_float(element.dtype, -0.0) : 0;
        return make_tensor(front,
                           combine(front, OP_SUB, build_constant(&front->builder, element, zero), value));
    }
    if (op == OPERATOR_NOT ? element.dtype != I1 : is_float(element.dtype))
        reject(front, op == OPERATOR_NOT ? "compare it: x == 0" : NULL, "`%s` cannot take %s",
               operator_info[op].text, describe(front, a));
    return make_tensor(front, combine(front, OP_XOR, value, build_integer(&front->builder, element, -1)));
}

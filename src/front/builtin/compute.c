/* Builtins that compute: casts, element-wise ops, dot, and the user's promises about values. */
#include "base/bits.h"
#include "front/builtin/builtin.h"

#include <string.h>

static Object *tensor_of(Front *front, BuiltinCall call) {
    return make_tensor(front, to_tensor(front, call.arguments[0]));
}

static Object *number_of(Front *front, BuiltinCall call) {
    return make_tensor(front, to_number(front, call.arguments[0], spell(front, call.arguments[1])));
}

static Object *unify_numbers(Front *front, BuiltinCall call) {
    Object *operands = call.arguments[1];
    for (int i = 0; i < operands->count; i++)
        if (!is_number(operands->items[i]))
            to_number(front, operands->items[i], spell(front, call.arguments[0]));
    return unify(front, takes_new_rule(front) ? operands : decay(front, operands));
}

static int width_of(Type type) {
    return type.is_pointer ? 64 : dtype_info[type.dtype].bits;
}

static Object *cast(Front *front, BuiltinCall call) {
    Value *value = to_tensor(front, call.arguments[0]);
    Type from = value->type;
    Type to = with_shape(expect_type(front, call.arguments[1], "dtype"), from);
    int rounding = expect_choice(front, call.arguments[2], "fp_downcast_rounding", CHOICES("rtne", "rtz"));
    if (same_type(from, to))
        return make_tensor(front, value);
    if (truth_of(front, call.arguments[3])) {
        if (width_of(from) != width_of(to))
            reject(front, "a bitcast keeps the width", "cannot bitcast %s, of %d bits, to %s, of %d",
                   spell_type(front, from), width_of(from), spell(front, call.arguments[1]), width_of(to));
        return make_tensor(front, BUILD(&front->builder, OP_BITCAST, to, value));
    }
    if (rounding >= 0 &&
        (!is_float(from.dtype) || !is_float(to.dtype) || to.is_pointer || width_of(to) >= width_of(from)))
        reject(front, "leave it out",
               "fp_downcast_rounding is for casts to a narrower float, not from %s to %s",
               spell_type(front, from), spell(front, call.arguments[1]));
    value = cast_value(front, value, element_type(to));
    value->inst->attributes.flags = rounding == 1 ? FLAG_TOWARD_ZERO : 0;
    return make_tensor(front, value);
}

/* By the letter that libdevice has for it. To nearest is the default. */
static unsigned rounding_flag(Front *front, Object *letter) {
    static const unsigned flags[] = {FLAG_TOWARD_ZERO, FLAG_DOWNWARD, FLAG_UPWARD, 0};
    int choice = expect_choice(front, letter, "rounding", CHOICES("z", "d", "u", "n"));
    return choice < 0 ? 0 : flags[choice];
}

/* One op of the IR, by its text, on operands that the prelude has checked. The first is a tensor; numbers
 * among the rest are weak. */
static Object *apply(Front *front, BuiltinCall call) {
    Op op = 0;
    while (op < OP_COUNT && strcmp(op_info[op].text, call.arguments[0]->text) != 0)
        op++;
    Object *given = call.arguments[1];
    Object *first = given->items[0];
    if (op == OP_COUNT || op_info[op].operand_count != given->count)
        fail_internal(front->compiler, front->builder.span, "the prelude misuses '%s'",
                      call.arguments[0]->text);
    Dtype dtype = common_dtype(front, first, first);
    for (int i = 1; i < given->count; i++)
        dtype = promote(front, dtype, common_dtype(front, first, given->items[i]));
    Value *operands[3];
    for (int i = 0; i < given->count; i++)
        operands[i] = to_operand(front, given->items[i], dtype);
    unsigned flags = (truth_of(front, call.arguments[2]) ? FLAG_PRECISE : 0) |
                     (truth_of(front, call.arguments[3]) && is_float(dtype) ? FLAG_PROPAGATE_NAN : 0) |
                     rounding_flag(front, call.arguments[4]);
    return make_tensor(front, build_elementwise(front, op, flags, given->count, operands));
}

static Object *where(Front *front, BuiltinCall call) {
    Object *a = call.arguments[1];
    Object *b = call.arguments[2];
    Value *condition = cast_value(front, to_tensor(front, call.arguments[0]), scalar_type(I1));
    Value *arms[2];
    bool picks_pointers = is_pointer(a) && is_pointer(b) && a->value->type.dtype == b->value->type.dtype;
    Type type = condition->type;
    for (int i = 0; i < 2; i++) {
        Object *arm = i ? b : a;
        if (is_pointer(arm) && !picks_pointers)
            reject(front, pointer_hint(front, arm->value), "tl.where cannot choose between %s and %s",
                   describe(front, a), describe(front, b));
        arms[i] = picks_pointers ? arm->value : to_operand(front, arm, common_dtype(front, a, b));
        type = common_shape(front, type, arms[i]->type);
    }
    condition = broadcast_to(front, condition, type);
    for (int i = 0; i < 2; i++)
        arms[i] = broadcast_to(front, arms[i], type);
    Value *chosen = BUILD(&front->builder, OP_SELECT, arms[0]->type, condition, arms[0], arms[1]);
    chosen->inst->attributes.flags = (unsigned)call.builtin->variant;
    return make_tensor(front, chosen);
}

static Type product_shape(Front *front, Type a, Type b) {
    int rank = a.rank;
    if (rank < 2 || b.rank != rank)
        reject(front, "add an axis with [:, None] or [None, :]",
               "tl.dot needs two matrices, or two batches of them, but the shapes are %s and %s",
               spell_shape(front, a), spell_shape(front, b));
    Type product = a;
    Type expected = a;
    product.shape[rank - 1] = b.shape[rank - 1];
    expected.shape[rank - 1] = b.shape[rank - 1];
    expected.shape[rank - 2] = a.shape[rank - 1];
    if (!same_shape(b, expected))
        reject(front, "it takes [M, K] and [K, N]; tl.trans swaps the axes",
               "tl.dot cannot multiply shapes %s and %s", spell_shape(front, a), spell_shape(front, b));
    check_shape(front, product);
    return product;
}

static Dtype product_dtype(Front *front, Dtype a, Dtype b, Dtype wanted) {
    if (a != b && !(is_fp8(a) && is_fp8(b)))
        reject(front, "cast one with .to()", "tl.dot needs operands of one dtype, but these are %s and %s",
               spell_type(front, scalar_type(a)), spell_type(front, scalar_type(b)));
    if (!is_float(a) && a != I8 && a != U8)
        reject(front, "cast them to tl.int8 or a float", "tl.dot cannot take %s",
               spell_type(front, scalar_type(a)));
    if (is_float(a) && wanted == BF16)
        reject(front, "accumulate in tl.float32 and cast the result", "tl.dot cannot give bf16");
    if (!is_float(a) || a == F64)
        return a == F64 ? F64 : I32;
    return wanted == F16 && a != F32 && a != BF16 ? F16 : F32;
}

static Precision choose_precision(Front *front, Object *named, Object *allow_tf32) {
    /* The bf16 splittings get the nearest precision that is at least as good. */
    static const Precision precisions[] = {PRECISION_IEEE, PRECISION_TF32, PRECISION_TF32X3, PRECISION_TF32X3,
                                           PRECISION_IEEE};
    const char *const *names = CHOICES("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6");
    int choice = expect_choice(front, named, "input_precision", names);
    if (choice < 0 && front->fp32_precision)
        choice = expect_choice(front, make_text(front, OBJECT_STRING, front->fp32_precision),
                               "TRITON_F32_DEFAULT", names);
    if (choice >= 0)
        return precisions[choice];
    return is_none(allow_tf32) || truth_of(front, allow_tf32) ? PRECISION_TF32 : PRECISION_IEEE;
}

static Object *dot(Front *front, BuiltinCall call) {
    Value *a = to_number(front, call.arguments[0], "tl.dot");
    Value *b = to_number(front, call.arguments[1], "tl.dot");
    Value *sum = is_none(call.arguments[2]) ? NULL : to_number(front, call.arguments[2], "tl.dot");
    Dtype wanted = sum ? sum->type.dtype : F32;
    if (!is_none(call.arguments[5]))
        wanted = expect_type(front, call.arguments[5], "out_dtype").dtype;
    Type shape = product_shape(front, a->type, b->type);
    Type type = with_dtype(shape, product_dtype(front, a->type.dtype, b->type.dtype, wanted));
    if (sum && !same_type(sum->type, type))
        reject(front, "make the accumulator with tl.zeros in that shape and dtype",
               "this product is %s, but its accumulator is %s", spell_type(front, type),
               spell_type(front, sum->type));
    Precision precision = choose_precision(front, call.arguments[3], call.arguments[4]);
    Value *value =
        BUILD(&front->builder, OP_DOT, type, a, b, sum ? sum : build_constant(&front->builder, type, 0));
    value->inst->attributes.precision = a->type.dtype == F32 ? precision : PRECISION_IEEE;
    return make_tensor(front, value);
}

Value *build_hint(Front *front, Value *value, Hint hint, const int *numbers) {
    Value *hinted = BUILD(&front->builder, OP_HINT, value->type, value);
    hinted->inst->attributes.hint.kind = hint;
    memcpy(hinted->inst->attributes.hint.numbers, numbers,
           sizeof *numbers * (size_t)larger(value->type.rank, 1));
    return hinted;
}

static Object *promise(Front *front, BuiltinCall call) {
    Object *subject = call.arguments[0];
    Object *given = as_tuple(front, call.arguments[1]);
    if (is_number(subject))
        return subject;
    Value *value = to_tensor(front, subject);
    if (given->count != larger(value->type.rank, 1))
        reject(front, "give one number for each axis", "%s was given %s for %s", call.builtin->name,
               spell(front, given), describe(front, subject));
    int numbers[MAX_RANK] = {0};
    for (int axis = 0; axis < given->count; axis++)
        numbers[axis] = larger(expect_integer(front, given->items[axis], call.builtin->name), 1);
    return make_tensor(front, build_hint(front, value, call.builtin->variant, numbers));
}

static Object *assume(Front *front, BuiltinCall call) {
    Value *condition = to_tensor(front, call.arguments[0]);
    if (!condition->type.rank && is_tensor(call.arguments[0]))
        build_inst(&front->builder, OP_ASSUME, OPERANDS(to_condition(front, call.arguments[0])));
    return &none_object;
}

const Builtin compute_builtins[] = {
    {.name = "tl.to_tensor", .parameters = "x", .run = tensor_of},
    {.name = "tl.cast", .parameters = "input, dtype, fp_downcast_rounding=None, bitcast=False", .run = cast},
    {.name = "tl.where", .parameters = "condition, x, y", .run = where},
    {.name = "ir.where_lazily", .parameters = "condition, x, y", .run = where, .variant = FLAG_LAZY},
    {"tl.multiple_of", "input, values", promise, HINT_MULTIPLE_OF},
    {"tl.max_contiguous", "input, values", promise, HINT_CONTIGUOUS},
    {"tl.max_constancy", "input, values", promise, HINT_CONSTANT},
    {.name = "tl.assume", .parameters = "cond", .run = assume},
    {.name = "ir.number", .parameters = "x, use", .run = number_of},
    {.name = "ir.unify", .parameters = "use, *operands", .run = unify_numbers},
    {.name = "ir.apply",
     .parameters = "op, *operands, precise=False, propagate_nan=False, rounding=None",
     .run = apply},
    {.name = "ir.dot", .parameters = "a, b, acc, input_precision, allow_tf32, out_dtype", .run = dot},
    {0},
};

/* Builtins that make blocks and move their elements about. */
#include "front/builtin/builtin.h"

static Object *grid_query(Front *front, BuiltinCall call) {
    int axis = expect_integer(front, call.arguments[0], "the axis of the grid");
    if (axis < 0 || axis > 2)
        reject(front, "a grid's axes are 0, 1 and 2", "the grid has no axis %d", axis);
    Value *value = build_value(&front->builder, call.builtin->variant, scalar_type(I32), 0, NULL);
    value->inst->attributes.axis = axis;
    return make_tensor(front, value);
}

static Object *arange(Front *front, BuiltinCall call) {
    int start = expect_integer(front, call.arguments[0], "the start of tl.arange");
    int end = expect_integer(front, call.arguments[1], "the end of tl.arange");
    if (end <= start)
        reject(front, NULL, "the end of tl.arange, %d, must be greater than its start, %d", end, start);
    Type type = with_dtype(expect_shape(front, make_integer(front, (Integer)end - start)), I32);
    Builder *builder = &front->builder;
    Value *value = build_value(builder, OP_ARANGE, type, 0, NULL);
    return make_tensor(
        front, start ? build_binary(builder, OP_ADD, value, build_integer(builder, type, start)) : value);
}

static Object *full(Front *front, BuiltinCall call) {
    Type shape = expect_shape(front, call.arguments[0]);
    Type element = expect_type(front, call.arguments[2], "dtype");
    Object *filler = call.arguments[1];
    Value *value = is_number(filler) && !element.is_pointer
                       ? to_dtype(front, filler, element.dtype)
                       : cast_value(front, to_tensor(front, filler), element);
    if (element_count(value->type) != 1)
        reject(front, "use tl.broadcast_to", "tl.full needs a scalar, but this is %s",
               describe(front, filler));
    return make_tensor(front, broadcast_to(front, build_reshape(&front->builder, value, (Type){0}), shape));
}

static Object *stretch(Front *front, BuiltinCall call) {
    Value *value = to_tensor(front, call.arguments[0]);
    return make_tensor(front, broadcast_to(front, value, expect_shape(front, call.arguments[1])));
}

static void broadcast_pair(Front *front, Object *const *objects, Value *values[2]) {
    for (int i = 0; i < 2; i++)
        values[i] = to_tensor(front, objects[i]);
    Type shape = common_shape(front, values[0]->type, values[1]->type);
    for (int i = 0; i < 2; i++)
        values[i] = broadcast_to(front, values[i], shape);
}

static Object *make_pair(Front *front, Value *const values[2]) {
    return make_tuple(front, 2, (Object *[]){make_tensor(front, values[0]), make_tensor(front, values[1])});
}

static Object *broadcast(Front *front, BuiltinCall call) {
    Value *values[2];
    broadcast_pair(front, call.arguments, values);
    return make_pair(front, values);
}

static Object *reshape(Front *front, BuiltinCall call) {
    Value *value = to_tensor(front, call.arguments[0]);
    Type shape = expect_shape(front, call.arguments[1]);
    if (element_count(shape) != element_count(value->type))
        reject(front, "the number of elements must stay the same", "shape %s cannot be reshaped to %s",
               spell_shape(front, value->type), spell_shape(front, shape));
    return make_tensor(front, build_reshape(&front->builder, value, shape));
}

static Object *permute(Front *front, BuiltinCall call) {
    Value *value = to_tensor(front, call.arguments[0]);
    Object *order = as_tuple(front, call.arguments[1]);
    Type type = value->type;
    Attributes attributes = {0};
    unsigned seen = 0;
    for (int i = 0; i < type.rank && order->count == type.rank; i++) {
        attributes.order[i] = expect_axis(front, order->items[i], type.rank);
        type.shape[i] = value->type.shape[attributes.order[i]];
        seen |= 1u << attributes.order[i];
    }
    if (order->count != type.rank || seen != (1u << type.rank) - 1)
        reject(front, "name each axis once", "%s is not an order of the axes of shape %s",
               spell(front, order), spell_shape(front, value->type));
    value = BUILD(&front->builder, OP_PERMUTE, type, value);
    value->inst->attributes = attributes;
    return make_tensor(front, value);
}

static Object *join(Front *front, BuiltinCall call) {
    Value *halves[2];
    broadcast_pair(front, call.arguments, halves);
    Type half = halves[0]->type;
    if (!same_type(half, halves[1]->type))
        reject(front, "cast one with .to()", "tl.join needs one dtype, but was given %s and %s",
               spell_type(front, half), spell_type(front, halves[1]->type));
    if (half.rank == MAX_RANK)
        reject(front, NULL, "a block has at most %d axes", MAX_RANK);
    Type type = with_axis(half, half.rank, 2);
    check_shape(front, type);
    return make_tensor(front, build_value(&front->builder, OP_JOIN, type, 2, halves));
}

static Object *split(Front *front, BuiltinCall call) {
    Value *value = to_tensor(front, call.arguments[0]);
    Value *halves[2];
    int last = value->type.rank - 1;
    if (last < 0 || value->type.shape[last] != 2)
        reject(front, "reshape and permute it first",
               "tl.split needs a last extent of 2, but the shape is %s", spell_shape(front, value->type));
    for (int i = 0; i < 2; i++) {
        halves[i] = BUILD(&front->builder, OP_SPLIT, without_axis(value->type, last), value);
        halves[i]->inst->attributes.half = i;
    }
    return make_pair(front, halves);
}

static Object *gather(Front *front, BuiltinCall call) {
    Value *source = to_tensor(front, call.arguments[0]);
    Value *indices = to_number(front, call.arguments[1], "an index");
    int axis = expect_axis(front, call.arguments[2], source->type.rank);
    Type type = source->type;
    type.shape[axis] = indices->type.shape[axis];
    if (is_float(indices->type.dtype) || !same_shape(type, indices->type))
        reject(front, "indices are integers, in the source's shape on every other axis",
               "%s cannot index %s along axis %d", spell_type(front, indices->type),
               spell_type(front, source->type), axis);
    Value *value = BUILD(&front->builder, OP_GATHER, type, source, build_cast(&front->builder, indices, I32));
    value->inst->attributes.axis = axis;
    return make_tensor(front, value);
}

static Object *histogram(Front *front, BuiltinCall call) {
    Value *numbers = to_tensor(front, call.arguments[0]);
    Type counts = with_dtype(to_tensor(front, call.arguments[1])->type, I32);
    return make_tensor(front, BUILD(&front->builder, OP_HISTOGRAM, counts, numbers));
}

static Object *checked_axis(Front *front, BuiltinCall call) {
    return make_integer(
        front, expect_axis(front, call.arguments[0], expect_integer(front, call.arguments[1], "rank")));
}

const Builtin shape_builtins[] = {
    {"tl.program_id", "axis", grid_query, OP_PROGRAM_ID},
    {"tl.num_programs", "axis", grid_query, OP_NUM_PROGRAMS},
    {.name = "tl.arange", .parameters = "start, end", .run = arange},
    {.name = "tl.full", .parameters = "shape, value, dtype", .run = full},
    {.name = "tl.broadcast", .parameters = "input, other", .run = broadcast},
    {.name = "tl.join", .parameters = "a, b", .run = join},
    {.name = "tl.split", .parameters = "a", .run = split},
    {.name = "tl.gather", .parameters = "src, index, axis", .run = gather},
    {.name = "ir.broadcast", .parameters = "input, shape", .run = stretch},
    {.name = "ir.reshape", .parameters = "input, shape", .run = reshape},
    {.name = "ir.permute", .parameters = "input, dims", .run = permute},
    {.name = "ir.histogram", .parameters = "input, bins", .run = histogram},
    {.name = "ir.axis", .parameters = "axis, rank", .run = checked_axis},
    {0},
};

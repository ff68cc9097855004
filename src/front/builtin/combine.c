/* Builtins that take a function of scalars: reductions, scans and map_elementwise. The function is lowered
 * once, into a block of its own. */
#include "front/builtin/builtin.h"

static Values broadcast_all(Front *front, Object *inputs) {
    Values values = {0};
    Type shape = {0};
    for (int i = 0; i < inputs->count; i++) {
        Value *value = to_tensor(front, inputs->items[i]);
        shape = common_shape(front, shape, value->type);
        PUSH(front->compiler, values, value);
    }
    if (!values.count)
        reject(front, NULL, "at least one tensor is needed here");
    for (int i = 0; i < values.count; i++)
        values.items[i] = broadcast_to(front, values.items[i], shape);
    return values;
}

/* By `first`, or by anything after or inside it. */
static bool is_used(const Value *value, const Inst *first) {
    for (const Inst *inst = first; inst; inst = inst->next) {
        for (int i = 0; i < inst->operands.count; i++)
            if (operand(inst, i) == value)
                return true;
        for (int i = 0; i < inst->block_count; i++)
            if (is_used(value, inst->blocks[i]->first))
                return true;
    }
    return false;
}

/* The helpers that Inductor writes make a tile of a scalar only to ask for its dtype. */
static void drop_unused_tiles(const Block *block) {
    FOR_EACH_INST_BACKWARDS (inst, block)
        if (has_flag(inst, PURE) && inst->results.count == 1 && result(inst)->type.rank &&
            !is_used(result(inst), inst->next))
            erase_inst(inst);
}

static void check_scalar_code(Front *front, const Block *block) {
    drop_unused_tiles(block);
    FOR_EACH_INST (inst, block) {
        for (int i = 0; i < inst->block_count && inst->op == OP_IF; i++)
            check_scalar_code(front, inst->blocks[i]);
        if (inst->op == OP_ASSUME || inst->op == OP_ASSERT) {
            erase_inst(inst);
            continue;
        }
        bool is_allowed = has_flag(inst, ELEMENTWISE) || inst->op == OP_CONSTANT || inst->op == OP_IF ||
                          inst->op == OP_YIELD;
        if (is_allowed && !(inst->results.count && result(inst)->type.rank))
            continue;
        front->builder.span = inst->span;
        reject(front, "compute this beforehand, and pass it in as one more input",
               "a function that is applied element by element may hold only scalar arithmetic and `if`");
    }
}

/* Calls `function` on the block's parameters, and ends the block by yielding what it returns. */
static Object *lower_scalar_function(Front *front, Block *block, Object *function) {
    Builder outside = front->builder;
    front->builder = builder_at_end(outside.function, block, outside.span);
    CallArguments arguments = {0};
    for (int i = 0; i < block->parameters.count; i++)
        PUSH(front->compiler, arguments.values, make_tensor(front, block->parameters.items[i]));
    Object *returned = call_object(front, function, arguments);
    Object *outputs = as_tuple(front, returned);
    Values yields = {0};
    for (int i = 0; i < outputs->count; i++)
        PUSH(front->compiler, yields, to_tensor(front, outputs->items[i]));
    build_inst(&front->builder, OP_YIELD, yields.count, yields.items);
    check_scalar_code(front, block);
    front->builder = outside;
    return returned;
}

static Object *pack_like(Front *front, Object *model, Values values) {
    Objects tensors = {0};
    for (int i = 0; i < values.count; i++)
        PUSH(front->compiler, tensors, make_tensor(front, values.items[i]));
    bool is_single = model->kind != OBJECT_TUPLE && tensors.count == 1;
    return is_single ? tensors.items[0] : make_tuple(front, tensors.count, tensors.items);
}

static Object *combine(Front *front, BuiltinCall call) {
    Function *function = front->builder.function;
    Values inputs = broadcast_all(front, as_tuple(front, call.arguments[0]));
    int axis = expect_axis(front, call.arguments[1], inputs.items[0]->type.rank);
    Inst *inst = build_inst(&front->builder, call.builtin->variant, inputs.count, inputs.items);
    inst->attributes.axis = axis;
    inst->attributes.flags = inst->op == OP_SCAN && truth_of(front, call.arguments[3]) ? FLAG_REVERSE : 0;
    Block *block = add_block(function, inst);
    for (int i = 0; i < 2 * inputs.count; i++)
        add_parameter(function, block, element_type(inputs.items[i % inputs.count]->type));
    Object *returned = lower_scalar_function(front, block, call.arguments[2]);
    for (int i = 0; i < inputs.count; i++) {
        Type type = inputs.items[i]->type;
        if (block->last->operands.count != inputs.count ||
            !same_type(operand(block->last, i)->type, element_type(type)))
            reject(front, "return one value for each input, cast to that input's dtype",
                   "%s returns %s, which does not match the input, %s", spell(front, call.arguments[2]),
                   spell(front, returned), spell(front, call.arguments[0]));
        add_result(function, inst, inst->op == OP_SCAN ? type : without_axis(type, axis));
    }
    return pack_like(front, call.arguments[0], inst->results);
}

static Value *widened(Front *front, const ValueMap *map, Value *scalar, Type shape) {
    return build_broadcast(&front->builder, mapped(map, scalar), shape);
}

/* Repeats scalar code on whole blocks. It has no effects, so both arms of an `if` may run. */
static void widen_block(Front *front, const Block *block, ValueMap *map, Type shape) {
    Builder *builder = &front->builder;
    FOR_EACH_INST (inst, block) {
        for (int i = 0; i < inst->block_count; i++)
            widen_block(front, inst->blocks[i], map, shape);
        for (int i = 0; i < inst->results.count; i++) {
            Value *old = inst->results.items[i];
            Value *operands[3];
            int count = 0;
            for (; count < inst->operands.count; count++)
                operands[count] = widened(front, map, operand(inst, count), shape);
            for (int arm = 0; arm < inst->block_count; arm++)
                operands[count++] = widened(front, map, operand(inst->blocks[arm]->last, i), shape);
            Value *value = build_value(builder, inst->op == OP_IF ? OP_SELECT : inst->op,
                                       count ? with_shape(old->type, shape) : old->type, count, operands);
            value->inst->attributes = inst->attributes;
            map_value(builder->function, map, old, value);
        }
    }
}

static Object *map_elementwise(Front *front, BuiltinCall call) {
    Function *function = front->builder.function;
    Values inputs = broadcast_all(front, call.arguments[1]);
    Values outputs = {0};
    Block *block = add_block(function, new_inst(function, OP_REDUCE, front->builder.span));
    ValueMap map = {0};
    for (int i = 0; i < inputs.count; i++)
        map_value(function, &map, add_parameter(function, block, element_type(inputs.items[i]->type)),
                  inputs.items[i]);
    Object *returned = lower_scalar_function(front, block, call.arguments[0]);
    Type shape = inputs.items[0]->type;
    widen_block(front, block, &map, shape);
    for (int i = 0; i < block->last->operands.count; i++)
        PUSH(front->compiler, outputs, widened(front, &map, operand(block->last, i), shape));
    return pack_like(front, returned, outputs);
}

const Builtin combine_builtins[] = {
    {"ir.reduce", "input, axis, combine_fn", combine, OP_REDUCE},
    {"tl.associative_scan", "input, axis, combine_fn, reverse=False", combine, OP_SCAN},
    {.name = "ir.map_elementwise", .parameters = "scalar_fn, inputs", .run = map_elementwise},
    {0},
};

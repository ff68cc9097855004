/* Shorthands for writing new instructions and copying old ones. */
#include "base/bits.h"
#include "ir/ir.h"

Builder builder_before(Function *function, Inst *inst) {
    return (Builder){.function = function, .block = inst->parent, .before = inst, .span = inst->span};
}

Builder builder_after(Function *function, const Value *value) {
    return builder_before(function, value->inst ? value->inst->next : value->block->first);
}

Builder builder_at_end(Function *function, Block *block, Span span) {
    return (Builder){.function = function, .block = block, .before = NULL, .span = span};
}

Inst *build_inst(Builder *builder, Op op, int operand_count, Value *const *operands) {
    Inst *inst = new_inst(builder->function, op, builder->span);
    for (int i = 0; i < operand_count; i++)
        add_operand(builder->function, inst, operands[i]);
    insert_inst(builder->block, builder->before, inst);
    return inst;
}

Value *build_value(Builder *builder, Op op, Type type, int operand_count, Value *const *operands) {
    return add_result(builder->function, build_inst(builder, op, operand_count, operands), type);
}

Value *build_constant(Builder *builder, Type type, uint64_t bits) {
    Value *scalar = build_value(builder, OP_CONSTANT, element_type(type), 0, NULL);
    scalar->inst->attributes.bits = bits & low_bits(type.is_pointer ? 64 : dtype_info[type.dtype].bits);
    return build_broadcast(builder, scalar, type);
}

Value *build_integer(Builder *builder, Type type, int64_t number) {
    return build_constant(builder, type, (uint64_t)number);
}

Value *build_float(Builder *builder, Type type, double number) {
    return build_constant(builder, type, encode_float(type.dtype, number));
}

Value *build_binary(Builder *builder, Op op, Value *a, Value *b) {
    Type shape = a->type.rank ? a->type : b->type;
    a = build_broadcast(builder, a, shape);
    b = build_broadcast(builder, b, shape);
    return BUILD(builder, op, compares(op) ? with_dtype(shape, I1) : a->type, a, b);
}

Value *build_cast(Builder *builder, Value *value, Dtype dtype) {
    return value->type.dtype == dtype ? value
                                      : BUILD(builder, OP_CAST, with_dtype(value->type, dtype), value);
}

static Value *build_view(Builder *builder, Op op, Value *value, Type shape) {
    return same_shape(value->type, shape) ? value : BUILD(builder, op, with_shape(value->type, shape), value);
}

Value *build_broadcast(Builder *builder, Value *value, Type shape) {
    return build_view(builder, OP_BROADCAST, value, shape);
}

Value *build_reshape(Builder *builder, Value *value, Type shape) {
    return build_view(builder, OP_RESHAPE, value, shape);
}

Value *build_positions(Builder *builder, Type shape, int axis) {
    Value *range =
        build_value(builder, OP_ARANGE, with_axis(scalar_type(I32), 0, shape.shape[axis]), 0, NULL);
    Type line = shape;
    for (int other = 0; other < line.rank; other++)
        line.shape[other] = other == axis ? shape.shape[axis] : 1;
    return build_broadcast(builder, build_reshape(builder, range, line), shape);
}

enum { PAGE_VALUES = 256 };

void map_value(Function *function, ValueMap *map, const Value *from, Value *to) {
    if (!map)
        return;
    while (map->count <= from->id / PAGE_VALUES)
        PUSH(function->compiler, *map, NULL);
    Value ***page = &map->items[from->id / PAGE_VALUES];
    if (!*page)
        *page = NEW_ARRAY(function->compiler, Value *, PAGE_VALUES);
    (*page)[from->id % PAGE_VALUES] = to;
}

Value *find_mapped(const ValueMap *map, const Value *value) {
    int page = value->id / PAGE_VALUES;
    return map && page < map->count && map->items[page] ? map->items[page][value->id % PAGE_VALUES] : NULL;
}

Value *mapped(const ValueMap *map, Value *value) {
    Value *other = find_mapped(map, value);
    return other ? other : value;
}

static void copy_block(Function *function, const Block *block, Block *copy, ValueMap *map) {
    for (int i = 0; i < block->parameters.count; i++) {
        Value *parameter = block->parameters.items[i];
        map_value(function, map, parameter, add_parameter(function, copy, parameter->type));
    }
    Builder builder = builder_at_end(function, copy, (Span){0});
    FOR_EACH_INST (inst, block)
        build_copy(&builder, inst, map);
}

Inst *build_copy(Builder *builder, const Inst *inst, ValueMap *map) {
    Function *function = builder->function;
    Inst *copy = build_inst(builder, inst->op, 0, NULL);
    copy->attributes = inst->attributes;
    copy->span = inst->span;
    for (int i = 0; i < inst->operands.count; i++)
        add_operand(function, copy, mapped(map, operand(inst, i)));
    for (int i = 0; i < inst->block_count; i++)
        copy_block(function, inst->blocks[i], add_block(function, copy), map);
    for (int i = 0; i < inst->results.count; i++)
        map_value(function, map, inst->results.items[i],
                  add_result(function, copy, inst->results.items[i]->type));
    return copy;
}

Function *copy_and_map_function(Compiler *arena, const Function *function, ValueMap *map) {
    Function *copy = new_function(arena, function->name, function->span);
    for (int i = 0; i < function->parameters.count; i++)
        PUSH(copy->compiler, copy->parameters, function->parameters.items[i]);
    for (int i = 0; i < function->texts.count; i++)
        PUSH(copy->compiler, copy->texts, function->texts.items[i]);
    copy_block(copy, function->body, copy->body, map);
    return copy;
}

Function *copy_function(Compiler *arena, const Function *function) {
    return copy_and_map_function(arena, function, &(ValueMap){0});
}

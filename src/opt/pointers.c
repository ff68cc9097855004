/* Kernels walk memory with `pointers += step`. Taken literally, that carries a 64-bit register round the
 * loop for every element. Here the loop carries the distance moved, one scalar, and each such distance is
 * then added to the scalar that the tile was spread from. Tiles of indices get the first step alone. */
#include "opt/opt.h"

static Op moving_op(Type type) {
    return type.is_pointer ? OP_OFFSET : OP_ADD;
}

/* The uniform amount by which `value` moves its first operand, or NULL. */
static Value *uniform_move(const Value *value) {
    return is_op(value, moving_op(value->type)) ? uniform_source(operand(value->inst, RIGHT)) : NULL;
}

static bool moves_uniformly(const Value *from, const Value *to) {
    while (to != from && uniform_move(to))
        to = operand(to->inst, LEFT);
    return to == from;
}

static void carry_distance(Function *function, Inst *loop, int index) {
    Channel channel = channel_of(loop, index);
    Value *initial = *channel.inputs[CHANNEL_INITIAL];
    Value *yielded = *channel.inputs[CHANNEL_YIELDED];
    Value *tile = channel.outputs[CHANNEL_PARAMETER];
    Type type = tile->type;
    if (!type.rank || (!type.is_pointer && is_float(type.dtype)) || !moves_uniformly(tile, yielded))
        return;
    Dtype dtype = type.is_pointer ? I64 : type.dtype;
    Block *body = loop->blocks[BODY];
    Builder builder = builder_before(function, loop);
    Value *distance = add_carried(function, loop, build_integer(&builder, scalar_type(dtype), 0));
    Value *next = distance;

    builder = builder_before(function, body->last);
    for (; yielded != tile; yielded = operand(yielded->inst, LEFT))
        next = build_binary(&builder, OP_ADD, next, build_cast(&builder, uniform_move(yielded), dtype));
    add_operand(function, body->last, next);

    builder = builder_before(function, body->first);
    replace_value(tile, build_binary(&builder, moving_op(type), initial, distance));
    builder = builder_before(function, loop->next);
    Value *total = loop->results.items[loop->results.count - 1];
    replace_value(channel.outputs[CHANNEL_RESULT], build_binary(&builder, moving_op(type), initial, total));
}

static void carry_distances(Inst *loop, void *function) {
    for (int i = loop->results.count - 1; loop->op == OP_FOR && i >= 0; i--)
        carry_distance(function, loop, i);
}

/* Copies the chain of offsets and views that spread a scalar into `pointers`, from a moved scalar. */
static Value *with_moved_base(Builder *builder, Value *pointers, Value *distance, int depth) {
    if (!pointers->type.rank)
        return build_binary(builder, OP_OFFSET, pointers, distance);
    const Inst *inst = pointers->inst;
    if (!inst || (inst->op != OP_OFFSET && !has_flag(inst, VIEW)) || depth == 0)
        return NULL;
    Value *source = with_moved_base(builder, operand(inst, SOURCE), distance, depth - 1);
    if (!source)
        return NULL;
    Inst *copy = build_inst(builder, inst->op, inst->operands.count, inst->operands.items);
    copy->attributes = inst->attributes;
    copy->operands.items[SOURCE] = source;
    return add_result(builder->function, copy, pointers->type);
}

static void move_base(Inst *inst, void *function) {
    enum { LONGEST_CHAIN = 16 };
    if (inst->op != OP_OFFSET || !result(inst)->type.rank || !uniform_move(result(inst)))
        return;
    Builder builder = builder_before(function, inst);
    Value *moved = with_moved_base(&builder, operand(inst, LEFT), uniform_move(result(inst)), LONGEST_CHAIN);
    if (moved)
        replace_value(result(inst), moved);
}

void split_pointers(Function *function) {
    visit_insts(function->body, carry_distances, function);
    visit_insts(function->body, move_base, function);
}

/* `break` and `return` in a run-time loop. The loop is first lowered as if it had none, with its body ending
 * in flags (see branch.c). Here those are carried round, and the loop becomes a WHILE that tests them. A loop
 * whose exits are all under false constexprs never gets here, so it stays a FOR that can be pipelined. */
#include "front/lower.h"

#include <string.h>

static Block *body_of(const Inst *loop) {
    return loop->blocks[loop->block_count - 1];
}

/* Adds a channel that starts as `first` and goes round as `next`. Returns its value after the loop. */
static Value *add_channel(Function *function, Inst *loop, Value *first, Value *next) {
    add_operand(function, loop, first);
    for (int i = 0; i < loop->block_count; i++)
        add_parameter(function, loop->blocks[i], next->type);
    add_operand(function, body_of(loop)->last, next);
    return add_result(function, loop, next->type);
}

/* What `value` was in the last iteration, or zero if there was none. */
static Value *carry_out(Front *front, Value *value, void *loop) {
    Builder before = builder_before(front->builder.function, loop);
    return add_channel(before.function, loop, build_constant(&before, value->type, 0), value);
}

static Value *carry_flag_out(Front *front, Inst *loop, Object *flag) {
    Builder end = builder_before(front->builder.function, body_of(loop)->last);
    return carry_out(front, is_tensor(flag) ? flag->value : build_constant(&end, scalar_type(I1), 1), loop);
}

static void drop_first(Values *values, int count) {
    values->count -= count;
    memmove((void *)values->items, (void *)(values->items + count), (size_t)values->count * sizeof(Value *));
}

static Value *by_direction(Builder *builder, Value *step, Value *going_down, Value *going_up) {
    Value *counts_down = build_binary(builder, OP_LT, step, build_constant(builder, step->type, 0));
    return BUILD(builder, OP_SELECT, going_up->type, counts_down, going_down, going_up);
}

static Value *is_short_of(Builder *builder, Value *index, Value *bound, Value *step) {
    Value *is_above = build_binary(builder, OP_LT, bound, index);
    Value *is_below = build_binary(builder, OP_LT, index, bound);
    return by_direction(builder, step, is_above, is_below);
}

/* Another iteration follows just when the index is short of this: one step before the stop, or if the type
 * ends sooner, its end. Comparing the next index with the stop instead would be wrong where that wraps. */
static Value *find_limit(Builder *builder, Value *stop, Value *step) {
    Value *lowest = build_constant(builder, step->type, lowest_integer(step->type.dtype));
    Value *highest = build_constant(builder, step->type, highest_integer(step->type.dtype));
    Value *going_up = build_binary(builder, OP_MAX, stop, build_binary(builder, OP_ADD, lowest, step));
    Value *going_down = build_binary(builder, OP_MIN, stop, build_binary(builder, OP_ADD, highest, step));
    return build_binary(builder, OP_SUB, by_direction(builder, step, going_down, going_up), step);
}

/* The index becomes a channel, and so does whether it is still in the range. */
static void turn_into_while(Function *function, Inst *loop) {
    Value *start = operand(loop, FOR_START);
    Value *stop = operand(loop, FOR_STOP);
    Value *step = operand(loop, FOR_STEP);
    Block *body = loop->blocks[BODY];
    Block *test = add_block(function, loop);
    Value *index = body->parameters.items[0];
    loop->op = OP_WHILE;
    loop->attributes = (Attributes){0};
    loop->blocks[WHILE_TEST] = test;
    loop->blocks[WHILE_BODY] = body;
    drop_first(&loop->operands, FOR_CARRIED);
    drop_first(&body->parameters, 1);
    for (int i = 0; i < body->parameters.count; i++) {
        body->parameters.items[i]->index = i;
        add_parameter(function, test, body->parameters.items[i]->type);
    }

    Builder before = builder_before(function, loop);
    Builder end = builder_before(function, body->last);
    int channel = add_channel(function, loop, start, build_binary(&end, OP_ADD, index, step))->index;
    replace_value(index, body->parameters.items[channel]);
    Value *has_first = is_short_of(&before, start, stop, step);
    Value *has_next = is_short_of(&end, index, find_limit(&before, stop, step), step);
    channel = add_channel(function, loop, has_first, has_next)->index;
    Builder testing = builder_at_end(function, test, loop->span);
    build_inst(&testing, OP_YIELD, OPERANDS(test->parameters.items[channel]));
}

/* Once the loop has been left, its condition is not evaluated: it might load what is no longer there. */
static void stop_on(Function *function, Inst *loop, int channel) {
    Block *test = loop->blocks[WHILE_TEST];
    Inst *guard = new_inst(function, OP_IF, loop->span);
    add_operand(function, guard, test->parameters.items[channel]);
    Builder stopped = builder_at_end(function, add_block(function, guard), loop->span);
    Value *no = build_constant(&stopped, scalar_type(I1), 0);
    build_inst(&stopped, OP_YIELD, 1, &no);
    Block *running = add_block(function, guard);
    FOR_EACH_INST (inst, test) {
        erase_inst(inst);
        insert_inst(running, NULL, inst);
    }
    insert_inst(test, NULL, guard);
    Builder builder = builder_at_end(function, test, loop->span);
    Value *goes_on = add_result(function, guard, scalar_type(I1));
    build_inst(&builder, OP_YIELD, 1, &goes_on);
}

void add_exits(Front *front, Inst *loop, Object **body) {
    Object **inside = hidden_slot(front, body, 0);
    Object **after = hidden_slot(front, front->frame->variables, 0);
    if (!inside[SLOT_LEFT_LOOP])
        return;
    if (loop->op == OP_FOR)
        turn_into_while(front->builder.function, loop);
    Value *has_left = carry_flag_out(front, loop, inside[SLOT_LEFT_LOOP]);
    stop_on(front->builder.function, loop, has_left->index);
    if (!inside[SLOT_RETURNED])
        return;
    after[SLOT_RESULT] = map_tensors(front, inside[SLOT_RESULT], carry_out, loop);
    Object *has_returned = make_tensor(front, inside[SLOT_RETURNED] == inside[SLOT_LEFT_LOOP]
                                                  ? has_left
                                                  : carry_flag_out(front, loop, inside[SLOT_RETURNED]));
    after[SLOT_RETURNED] = has_returned;
    after[SLOT_LEFT_LOOP] = has_returned;
    after[SLOT_LEFT_BODY] = has_returned;
}

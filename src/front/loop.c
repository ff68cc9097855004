/* Loops. A run-time loop carries every tensor in each variable that exists before it and that its body might
 * assign. Those that the body turns out to leave alone are dropped again when the loop closes.
 *
 * A constexpr stays one unless the body really does change it. Then it is made a run-time value, and the loop
 * is lowered afresh. */
#include "front/lower.h"

typedef struct {
    Inst *inst;
    Builder outside;
    Object **before;
    bool *is_carried; /* By slot. */
    int slot_count, index_slot;
    int operand_start, parameter_start; /* Where the carried values begin. */
} Loop;

static void mark_targets(bool *marks, const Node *target) {
    for (; target; target = target->next)
        if (target->kind == NODE_NAME)
            marks[target->slot] = true;
        else if (target->kind == NODE_TUPLE)
            mark_targets(marks, target->a);
}

static void mark_assigned(Loop *loop, const Node *statement) {
    for (; statement; statement = statement->next) {
        if ((statement->kind == NODE_ASSIGN && !statement->is_constexpr) || statement->kind == NODE_FOR)
            mark_targets(loop->is_carried, statement->a);
        if (statement->kind == NODE_IF)
            mark_assigned(loop, statement->b);
        mark_assigned(loop, statement->c);
    }
}

static Value *add_initial(Front *front, Value *value, void *inst) {
    add_operand(front->builder.function, inst, value);
    return value;
}

static Value *add_block_parameter(Front *front, Value *value, void *block) {
    return add_parameter(front->builder.function, block, value->type);
}

/* `index` is the slot of a `for`'s variable, or -1. */
static Loop open_loop(Front *front, const Node *node, int index, int bound_count, Value *const *bounds) {
    int slot_count = front->frame->callable->definition->names.count;
    Loop loop = {.outside = front->builder,
                 .before = front->frame->variables,
                 .slot_count = slot_count,
                 .index_slot = index,
                 .operand_start = bound_count,
                 .parameter_start = index >= 0};
    loop.is_carried = NEW_ARRAY(front->compiler, bool, slot_count);
    mark_assigned(&loop, node->c);
    for (int slot = 0; slot < slot_count; slot++)
        loop.is_carried[slot] &= slot != index && is_bound(loop.before[slot]);
    loop.inst = build_inst(&front->builder, index >= 0 ? OP_FOR : OP_WHILE, bound_count, bounds);
    for (int slot = 0; slot < slot_count; slot++)
        if (loop.is_carried[slot])
            map_tensors(front, loop.before[slot], add_initial, loop.inst);
    front->frame->loop_depth++;
    return loop;
}

/* Goes on in `block`, where the carried variables are its parameters. */
static void enter_block(Front *front, const Loop *loop, Block *block) {
    front->builder.block = block;
    Object **variables = copy_variables(front, loop->before);
    front->frame->variables = variables;
    for (int slot = 0; slot < loop->slot_count; slot++)
        if (loop->is_carried[slot])
            variables[slot] = map_tensors(front, variables[slot], add_block_parameter, block);
}

/* Collects the tensors of `after`, if it has the structure and types of `before`. */
static bool collect_yields(Front *front, Object *before, Object *after, Values *yields) {
    if (is_tensor(before) && (is_tensor(after) || is_number(after))) {
        Value *value = to_tensor(front, after);
        PUSH(front->compiler, *yields, value);
        return same_type(before->value->type, value->type);
    }
    if (!before->count || !has_same_form(before, after))
        return is_same_object(before, after);
    for (int i = 0; i < before->count; i++)
        if (!collect_yields(front, before->items[i], after->items[i], yields))
            return false;
    return true;
}

/* Drops the values that go round unchanged and ends the body. Returns what each is after the loop. */
static Values close_channels(Front *front, const Loop *loop, Values yields) {
    Inst *inst = loop->inst;
    Inst *yield = build_inst(&front->builder, OP_YIELD, 0, NULL);
    Values outcomes = {0};
    int kept = 0;
    int start = loop->parameter_start;
    for (int i = 0; i < yields.count; i++) {
        Value *initial = operand(inst, loop->operand_start + i);
        Value *next = yields.items[i];
        while (next->replacement)
            next = next->replacement;
        bool unchanged = next == initial || next == front->builder.block->parameters.items[start + i];
        for (int b = 0; b < inst->block_count; b++) {
            Value *parameter = inst->blocks[b]->parameters.items[start + i];
            if (unchanged) {
                replace_value(parameter, initial);
            } else {
                parameter->index = start + kept;
                inst->blocks[b]->parameters.items[parameter->index] = parameter;
            }
        }
        if (!unchanged) {
            inst->operands.items[loop->operand_start + kept++] = initial;
            add_operand(front->builder.function, yield, next);
        }
        PUSH(front->compiler, outcomes,
             unchanged ? initial : add_result(front->builder.function, inst, initial->type));
    }
    inst->operands.count = loop->operand_start + kept;
    for (int b = 0; b < inst->block_count; b++)
        inst->blocks[b]->parameters.count = start + kept;
    return outcomes;
}

static Value *take_next(Front *front, Value *value, void *cursor) {
    (void)front;
    (void)value;
    Value ***next = cursor;
    return *(*next)++;
}

static bool changes_constant(Object *before, Object *after) {
    if (is_aggregate(before)) /* Its constants are part of its type. */
        return false;
    if (is_number(before))
        return is_bound(after) && !is_same_object(before, after);
    for (int i = 0; before->kind == OBJECT_TUPLE && i < before->count && i < after->count; i++)
        if (changes_constant(before->items[i], after->items[i]))
            return true;
    return false;
}

/* If the body changes a constexpr, undoes the loop and leaves run-time values in their place. */
static bool undo_for_constants(Front *front, const Loop *loop) {
    Object **before = loop->before;
    Object **after = front->frame->variables;
    Builder inside = front->builder;
    bool undoes = false;
    front->builder = loop->outside;
    for (int slot = 0; slot < loop->slot_count; slot++) {
        if (slot == loop->index_slot || !is_bound(before[slot]) || !is_bound(after[slot]))
            continue;
        if (!loop->is_carried[slot] && !is_unchanged(before[slot], after[slot]))
            reject(front, "give the new value a name of its own",
                   "'%s' is declared again inside this run-time loop", slot_name(front, slot));
        if (changes_constant(before[slot], after[slot])) {
            before[slot] = decay(front, before[slot]);
            undoes = true;
        }
    }
    if (!undoes) {
        front->builder = inside;
        return false;
    }
    erase_inst(loop->inst);
    front->frame->variables = before;
    front->frame->loop_depth--;
    return true;
}

/* What a name holds once the loop that it was born in has ended. */
static Object *lost_with_loop(Front *front, Span loop) {
    return make_text(front, OBJECT_UNBOUND,
                     format(front->compiler,
                            "it belongs to the loop on line %d; to keep a value, assign it to a variable "
                            "that exists before the loop",
                            span_line(loop)));
}

/* Returns false if the loop must be lowered again. */
static bool close_loop(Front *front, const Loop *loop) {
    if (undo_for_constants(front, loop))
        return false;
    Object **before = loop->before;
    Object **after = front->frame->variables;
    front->builder.span = loop->inst->span;
    Values yields = {0};
    for (int slot = 0; slot < loop->slot_count; slot++)
        if (loop->is_carried[slot] &&
            !collect_yields(front, before[slot], is_bound(after[slot]) ? after[slot] : before[slot], &yields))
            reject(front, "give it its final type and shape before the loop, as with tl.zeros(shape, dtype)",
                   "'%s' is %s before this loop but %s at the end of its body", slot_name(front, slot),
                   spell(front, before[slot]), spell(front, after[slot]));
    Value **outcomes = close_channels(front, loop, yields).items;
    Object *lost = lost_with_loop(front, loop->inst->span);
    for (int slot = 0; slot < loop->slot_count; slot++) {
        bool survives =
            loop->is_carried[slot] ? is_bound(after[slot]) : is_unchanged(before[slot], after[slot]);
        if (loop->is_carried[slot])
            before[slot] = map_tensors(front, before[slot], take_next, (void *)&outcomes);
        if (!survives)
            before[slot] = lost;
    }
    front->frame->variables = before;
    front->frame->loop_depth--;
    front->builder = loop->outside;
    add_exits(front, loop->inst, after);
    return true;
}

static bool unrolls(const Front *front, Object *iterable) {
    if (iterable->kind != OBJECT_RANGE || iterable->integer)
        return true;
    return front->frame->keeps_constants && is_integer(iterable->items[RANGE_START]) &&
           is_integer(iterable->items[RANGE_STOP]) && is_integer(iterable->items[RANGE_STEP]);
}

/* For the loop `node`, as the variables stand before it. Its own variables do not count as bound. */
static LoopScope open_scope(Front *front, const Node *node) {
    int count = front->frame->callable->definition->names.count;
    LoopScope scope = {.entry = copy_variables(front, front->frame->variables)};
    bool *is_target = NEW_ARRAY(front->compiler, bool, count);
    mark_targets(is_target, node->kind == NODE_FOR ? node->a : NULL);
    for (int slot = 0; slot < count; slot++)
        scope.entry[slot] = is_target[slot] ? NULL : scope.entry[slot];
    return scope;
}

static void run_body(Front *front, const Node *node, LoopScope *scope) {
    LoopScope *outer = front->frame->loop;
    front->frame->loop = scope;
    run_block(front, node->c);
    front->frame->loop = outer;
}

/* One copy of an unrolled body. Returns false if the loop is sure to end with it. */
static bool run_unrolled(Front *front, const Node *node, LoopScope *scope) {
    run_body(front, node, scope);
    Object **variables = front->frame->variables;
    Object **hidden = hidden_slot(front, variables, 0);
    hidden[SLOT_LEFT_BODY] = hidden[SLOT_LEFT_LOOP];
    if (scope->drops_names) {
        point_at(front, node);
        Object *lost = lost_with_loop(front, front->builder.span);
        for (int slot = 0; slot < front->frame->callable->definition->names.count; slot++)
            if (is_bound(variables[slot]) && !is_bound(scope->entry[slot]))
                variables[slot] = lost;
    }
    return hidden[SLOT_LEFT_LOOP] != make_bool(true);
}

static void close_unrolled(Front *front) {
    Object **hidden = hidden_slot(front, front->frame->variables, 0);
    hidden[SLOT_LEFT_BODY] = hidden[SLOT_RETURNED];
    hidden[SLOT_LEFT_LOOP] = hidden[SLOT_RETURNED];
}

static Attributes loop_hints(const Object *range) {
    return (Attributes){
        .num_stages = (int)range->items[RANGE_STAGES]->integer,
        .unroll_factor = (int)range->items[RANGE_UNROLL_FACTOR]->integer,
        .flags = range->items[RANGE_FLATTENS]->integer ? FLAG_FLATTEN : 0,
    };
}

void lower_for(Front *front, const Node *node) {
    Object *iterable = evaluate(front, node->b);
    point_at(front, node->b);
    LoopScope scope = open_scope(front, node);
    if (unrolls(front, iterable)) {
        Objects items = items_of(front, iterable);
        for (int i = 0; i < items.count; i++) {
            assign(front, node->a, items.items[i]);
            if (!run_unrolled(front, node, &scope))
                break;
        }
        close_unrolled(front);
        return;
    }
    LoopRange range = lower_range(front, iterable);
    point_at(front, node);
    if (node->a->kind != NODE_NAME)
        reject(front, NULL, "the variable of a loop over a range must be a single name");
    Loop loop;
    do {
        loop = open_loop(front, node, node->a->slot, FOR_CARRIED, range.bounds);
        loop.inst->attributes = loop_hints(iterable);
        Block *body = add_block(front->builder.function, loop.inst);
        Value *counter = add_parameter(front->builder.function, body, range.bounds[FOR_START]->type);
        enter_block(front, &loop, body);
        assign(front, node->a, make_tensor(front, build_loop_index(&front->builder, &range, counter)));
        run_body(front, node, &scope);
    } while (!close_loop(front, &loop));
}

void lower_while(Front *front, const Node *node) {
    LoopScope scope = open_scope(front, node);
    /* The prelude's conditions have no effects, so one may be tried first. */
    if (front->frame->keeps_constants && !is_tensor(evaluate(front, node->a))) {
        for (bool goes_on = true; goes_on && truth_of(front, evaluate(front, node->a));)
            goes_on = run_unrolled(front, node, &scope);
        close_unrolled(front);
        return;
    }
    point_at(front, node);
    Loop loop;
    do {
        loop = open_loop(front, node, -1, 0, NULL);
        enter_block(front, &loop, add_block(front->builder.function, loop.inst));
        Object *test = evaluate(front, node->a);
        point_at(front, node->a);
        Value *condition = to_condition(front, test);
        build_inst(&front->builder, OP_YIELD, 1, &condition);
        enter_block(front, &loop, add_block(front->builder.function, loop.inst));
        run_body(front, node, &scope);
    } while (!close_loop(front, &loop));
}

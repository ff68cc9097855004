/* Runs statements. Those whose course depends on run-time values go on to branch.c and loop.c. */
#include "front/lower.h"

#include <string.h>

Object **copy_variables(Front *front, Object **variables) {
    int count = front->frame->callable->definition->names.count + HIDDEN_SLOTS;
    front->steps += count / 8;
    return memcpy(NEW_ARRAY(front->compiler, Object *, count), variables, (size_t)count * sizeof *variables);
}

Object *decay(Front *front, Object *object) {
    if (is_number(object))
        return make_tensor(front, to_tensor(front, object));
    if (object->kind != OBJECT_TUPLE || is_aggregate(object))
        return object;
    Object **items = NEW_ARRAY(front->compiler, Object *, object->count);
    for (int i = 0; i < object->count; i++)
        items[i] = decay(front, object->items[i]);
    return with_items(front, *object, object->count, items);
}

static Value *without_hints(Value *value) {
    while (is_op(value, OP_HINT))
        value = source_of(value);
    return value;
}

bool is_unchanged(Object *before, Object *after) {
    if (!before || !after || before == after)
        return before == after;
    return is_tensor(before) && is_tensor(after) ? without_hints(before->value) == without_hints(after->value)
                                                 : is_same_object(before, after);
}

Value *to_condition(Front *front, Object *object) {
    Value *value = to_tensor(front, object);
    if (element_count(value->type) != 1)
        reject(front, "choose element by element with tl.where, or reduce it first",
               "a condition must be a scalar, but this is %s", describe(front, object));
    return cast_value(front, build_reshape(&front->builder, value, (Type){0}), scalar_type(I1));
}

/* Triton drops the values that are left over, and released libraries count on it. */
static void unpack(Front *front, const Node *targets, Object *value) {
    int count = 0;
    for (const Node *target = targets->a; target; target = target->next)
        count++;
    if (value->kind != OBJECT_TUPLE || value->count < count)
        reject(front, NULL, "cannot unpack %s into %d names", describe(front, value), count);
    Object *const *item = value->items;
    for (const Node *target = targets->a; target; target = target->next)
        assign(front, target, *item++);
}

/* `self.name`, in an aggregate's `__init__`. */
static bool is_own_field(const Front *front, const Node *target) {
    const Definition *definition = front->frame->callable->definition;
    return is_initializer(definition) && target->kind == NODE_ATTRIBUTE && target->a->kind == NODE_NAME &&
           target->a->slot == definition->formals.items[0].slot;
}

void assign(Front *front, const Node *target, Object *value) {
    if (target->kind == NODE_NAME) {
        front->frame->variables[target->slot] = value;
        return;
    }
    point_at(front, target);
    if (is_own_field(front, target)) {
        Object **self = &front->frame->variables[target->a->slot];
        *self = with_field(front, *self, target->text, value);
        return;
    }
    if (target->kind != NODE_TUPLE)
        reject(front, "values are immutable: make a new one with tl.where, or write to memory with tl.store",
               "only names and tuples of names can be assigned to");
    unpack(front, target, value);
}

static void run_assignment(Front *front, const Node *node) {
    Object *value = evaluate(front, node->b);
    point_at(front, node);
    /* A function that takes **META predates tl.constexpr, and sizes its blocks by plain assignments. */
    if (!node->is_constexpr && !front->frame->keeps_constants &&
        !front->frame->callable->definition->has_meta) {
        if (value->kind == OBJECT_STRING)
            reject(front, "write `name: tl.constexpr = ...`", "a string cannot be a run-time value");
        value = decay(front, value);
    }
    for (const Node *target = node->a; target; target = target->next)
        assign(front, target, value);
}

/* Triton marks the value itself, so `tl.multiple_of(x, 16)` counts even when its result is dropped. */
static void run_expression(Front *front, const Node *node) {
    Object *outcome = evaluate(front, node);
    const Node *first = node->kind == NODE_CALL ? node->b : NULL;
    if (!first || first->kind != NODE_NAME || !is_tensor(outcome) || !is_op(outcome->value, OP_HINT))
        return;
    Object **variable = &front->frame->variables[first->slot];
    if (*variable && is_tensor(*variable) && (*variable)->value == operand(outcome->value->inst, LEFT))
        *variable = outcome;
}

/* Sets one of the hidden flags, and those that follow from it. */
static void leave(Front *front, int first_flag) {
    for (int flag = first_flag; flag < HIDDEN_SLOTS; flag++)
        *hidden_slot(front, front->frame->variables, flag) = make_bool(true);
}

static void run_jump(Front *front, const Node *node) {
    point_at(front, node);
    if (!front->frame->loop)
        reject(front, "use `return` to leave the function", "`%s` is outside any loop",
               node->kind == NODE_BREAK ? "break" : "continue");
    leave(front, node->kind == NODE_BREAK ? SLOT_LEFT_LOOP : SLOT_LEFT_BODY);
}

static void run_return(Front *front, const Node *node) {
    Object *value = node->kind == NODE_END ? &implicit_none : &none_object;
    if (node->a)
        value = evaluate(front, node->a);
    Frame *frame = front->frame;
    point_at(front, node);
    bool may_hold_numbers = is_number(value) || value->kind == OBJECT_TUPLE;
    if (!frame->keeps_constants && may_hold_numbers && !takes_new_rule(front))
        value = decay(front, value);
    *hidden_slot(front, frame->variables, SLOT_RESULT) = value;
    leave(front, SLOT_RETURNED);
}

/* In a kernel this is a device assertion, which counts only in debug mode. The prelude uses it for its
 * errors, with a message or a (message, hint). */
static void run_assert(Front *front, const Node *node) {
    Object *condition = evaluate(front, node->a);
    if ((front->frame->keeps_constants || !is_tensor(condition)) && truth_of(front, condition))
        return;
    Object *message = node->b ? evaluate(front, node->b) : &none_object;
    point_at(front, node);
    if (!front->frame->keeps_constants) {
        build_assertion(front, condition, message);
        return;
    }
    message = node->b ? message : make_text(front, OBJECT_STRING, "assertion failed");
    bool has_hint = message->kind == OBJECT_TUPLE && message->count == 2;
    reject(front, has_hint ? spell(front, message->items[1]) : NULL, "%s",
           spell(front, has_hint ? message->items[0] : message));
}

static bool ends_in_exit(const Node *statement) {
    while (statement->next)
        statement = statement->next;
    return statement->kind == NODE_RETURN || statement->kind == NODE_BREAK ||
           statement->kind == NODE_CONTINUE;
}

/* Returns the statement to go on with. */
static const Node *run_if(Front *front, const Node *node) {
    Object *condition = evaluate(front, node->a);
    point_at(front, node->a);
    if (!is_tensor(condition)) {
        run_block(front, truth_of(front, condition) ? node->b : node->c);
        return node->next;
    }
    bool guards_rest = !node->c && ends_in_exit(node->b);
    lower_if(front, node, to_condition(front, condition), node->b, guards_rest ? node->next : node->c);
    return guards_rest ? NULL : node->next;
}

static const char *keyword_of(const Node *statement) {
    switch (statement->kind) {
    case NODE_DEF: return "def";
    case NODE_TRY: return "try";
    default: return "import";
    }
}

static const Node *run_statement(Front *front, const Node *node) {
    switch (node->kind) {
    case NODE_PASS: break;
    case NODE_EXPRESSION: run_expression(front, node->a); break;
    case NODE_ASSIGN: run_assignment(front, node); break;
    case NODE_BREAK:
    case NODE_CONTINUE: run_jump(front, node); break;
    case NODE_END:
    case NODE_RETURN: run_return(front, node); break;
    case NODE_ASSERT: run_assert(front, node); break;
    case NODE_IF: return run_if(front, node);
    case NODE_FOR: lower_for(front, node); break;
    case NODE_WHILE: lower_while(front, node); break;
    case NODE_UNSUPPORTED: evaluate(front, node); break;
    default:
        point_at(front, node);
        reject(front, "move it to the top level of the module", "`%s` is not supported in a kernel",
               keyword_of(node));
    }
    return node->next;
}

void run_block(Front *front, const Node *first) {
    for (const Node *node = first; node;) {
        Object *has_left = *hidden_slot(front, front->frame->variables, SLOT_LEFT_BODY);
        if (has_left && !is_tensor(has_left))
            return;
        enter(front, node);
        if (has_left)
            lower_unless_left(front, node);
        node = has_left ? NULL : run_statement(front, node);
        front->depth--;
    }
}

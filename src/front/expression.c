/* Evaluates expressions. */
#include "base/text.h"
#include "front/lower.h"

static Object *find_global(Front *front, Callable *callable, const char *name) {
    Object *found =
        callable->prelude || callable->builtin
            ? find_prelude_global(front, callable->prelude, name)
            : ask_host(front,
                       (Question){.kind = ASK_GLOBAL, .subject = callable->datum.object, .name = name});
    return found ? found : find_member(front, "builtins", name);
}

/* A variable that has lost its value still hides a global, unless that is no value but a function or a
 * module. */
static Object *evaluate_name(Front *front, const Node *node) {
    Callable *callable = front->frame->callable;
    Object *local = front->frame->variables[node->slot];
    if (is_bound(local))
        return local;
    point_at(front, node);
    if (!callable->globals[node->slot])
        callable->globals[node->slot] = find_global(front, callable, node->text);
    Object *global = callable->globals[node->slot];
    bool is_code = global && (global->kind == OBJECT_FUNCTION || global->kind == OBJECT_NAMESPACE);
    if (is_code || (!local && is_bound(global)))
        return global;
    if (local || global)
        reject(front, local ? local->text : global->text, "'%s' has no value here", node->text);
    reject(front, "pass it as an argument, or define it in the kernel or its module", "'%s' is not defined",
           node->text);
}

void evaluate_into(Front *front, const Node *node, Objects *list) {
    Object *object = evaluate(front, node->kind == NODE_STARRED ? node->a : node);
    if (node->kind != NODE_STARRED) {
        PUSH(front->compiler, *list, object);
        return;
    }
    point_at(front, node);
    Objects items = items_of(front, object);
    for (int i = 0; i < items.count; i++)
        PUSH(front->compiler, *list, items.items[i]);
}

static Object *evaluate_tuple(Front *front, const Node *node) {
    Objects items = {0};
    for (const Node *item = node->a; item; item = item->next)
        evaluate_into(front, item, &items);
    point_at(front, node);
    return make_tuple(front, items.count, items.items);
}

static void restore_targets(Object **variables, Object *const *before, const Node *target) {
    if (target->kind == NODE_NAME)
        variables[target->slot] = before[target->slot];
    for (const Node *item = target->a; target->kind == NODE_TUPLE && item; item = item->next)
        restore_targets(variables, before, item);
}

/* Only its targets are its own. What `:=` assigns belongs to the function. */
static Object *evaluate_comprehension(Front *front, const Node *node) {
    const Node *target = node->b->a;
    Object *iterable = evaluate(front, node->b->b);
    point_at(front, node->b->b);
    Objects inputs = items_of(front, iterable);
    Objects outputs = {0};
    Frame *frame = front->frame;
    Object **before = copy_variables(front, frame->variables);
    frame->lazy_depth += node->is_generator;
    for (int i = 0; i < inputs.count; i++) {
        assign(front, target, inputs.items[i]);
        if (!node->c || truth_of(front, evaluate(front, node->c)))
            evaluate_into(front, node->a, &outputs);
    }
    frame->lazy_depth -= node->is_generator;
    restore_targets(frame->variables, before, target);
    return make_tuple(front, outputs.count, outputs.items);
}

static Object *evaluate_field(Front *front, const Node *node) {
    Object *value = evaluate(front, node->a);
    point_at(front, node);
    if (node->is_repr)
        value = make_text(front, OBJECT_STRING, represent(front, value));
    return make_text(front, OBJECT_STRING, format_object(front, value, node->text));
}

static Object *evaluate_format(Front *front, const Node *node) {
    Text text = {.compiler = front->compiler};
    for (const Node *part = node->a; part; part = part->next)
        append(&text, evaluate(front, part)->text);
    return make_text(front, OBJECT_STRING, text.bytes);
}

static Object *evaluate_slice(Front *front, const Node *node) {
    const Node *parts[] = {node->a, node->b, node->c};
    Object *bounds[3];
    for (int i = 0; i < 3; i++)
        bounds[i] = parts[i] ? evaluate(front, parts[i]) : &none_object;
    return with_items(front, (struct Object){.kind = OBJECT_SLICE}, 3, bounds);
}

static Object *evaluate_subscript(Front *front, const Node *node) {
    Object *subject = evaluate(front, node->a);
    Object *index = evaluate(front, node->b);
    point_at(front, node);
    Object *overload = find_method(front, subject, "__getitem__");
    if (overload)
        return call_with(front, overload, 1, &index);
    if (subject->kind == OBJECT_TUPLE)
        return subscript_tuple(front, subject, index);
    if (!is_tensor(subject) && !is_number(subject))
        reject(front, NULL, "%s cannot be indexed", describe(front, subject));
    return subscript_tensor(front, to_tensor(front, subject), index);
}

/* For an operand that Python skips if a run-time value before it decides the outcome. */
static Object *evaluate_regardless(Front *front, const Node *node) {
    front->frame->lazy_depth++;
    Object *value = evaluate(front, node);
    front->frame->lazy_depth--;
    return value;
}

/* Triton's outcome has the truth of Python's, but for `n or 5` it is 5 whatever n is. */
static void check_dropped_operand(Front *front, const Node *node, Object *a, Object *b) {
    if (node->is_test || a->value->type.rank || !is_number(b) || real_of(b) == 0)
        return;
    if (same_type(a->value->type, scalar_type(I1)) && real_of(b) == 1)
        return;
    point_at(front, node);
    reject(front, "choose with tl.where, or compare each with zero", "`%s` cannot choose between %s and %s",
           operator_info[node->op].text, describe(front, a), describe(front, b));
}

/* A constexpr may decide `and` or `or` on its own, or else drops out. Run-time operands are all evaluated. */
static Object *evaluate_logical(Front *front, const Node *node) {
    bool deciding = node->op == OPERATOR_EITHER;
    Object *a = evaluate(front, node->a);
    if (!is_tensor(a))
        return truth_of(front, a) == deciding ? a : evaluate(front, node->b);
    Object *b = evaluate_regardless(front, node->b);
    if (!is_tensor(b)) {
        check_dropped_operand(front, node, a, b);
        return truth_of(front, b) == deciding ? b : a;
    }
    point_at(front, node);
    if (!same_type(element_type(a->value->type), scalar_type(I1)) ||
        !same_type(element_type(b->value->type), scalar_type(I1)))
        reject(front, "compare each with zero: x != 0", "`%s` needs int1 operands, but these are %s and %s",
               operator_info[node->op].text, spell(front, a), spell(front, b));
    return apply_binary(front, deciding ? OPERATOR_OR : OPERATOR_AND, a, b);
}

static Object *evaluate_operator(Front *front, const Node *node) {
    if (is_logical(node->op))
        return evaluate_logical(front, node);
    Object *a = evaluate(front, node->a);
    Object *b = node->b ? evaluate(front, node->b) : NULL;
    point_at(front, node);
    return b ? apply_binary(front, node->op, a, b) : apply_unary(front, node->op, a);
}

static Object *evaluate_late_link(Front *front, const Node *link) {
    const Inst *earlier = front->builder.block->last;
    Object *value = evaluate_regardless(front, link->a);
    point_at(front, link);
    for (const Inst *inst = front->builder.block->last; inst != earlier; inst = inst->previous)
        if (contains_flag(inst, WRITES_MEMORY))
            reject(front, "put it under an `if`, or assign it first",
                   "this writes to memory even where the comparison before it fails");
    return value;
}

/* `a < b < c` is `a < b and b < c`, with `b` evaluated once. */
static Object *evaluate_comparison(Front *front, const Node *node) {
    Object *left = evaluate(front, node->a);
    Object *outcome = make_bool(true);
    for (const Node *link = node->b; link; link = link->next) {
        Object *right = is_tensor(outcome) ? evaluate_late_link(front, link) : evaluate(front, link->a);
        point_at(front, link);
        Object *holds = apply_binary(front, link->op, left, right);
        if (link->is_negated)
            holds = apply_unary(front, OPERATOR_NOT, holds);
        if (is_tensor(holds))
            outcome = is_tensor(outcome) ? apply_binary(front, OPERATOR_AND, outcome, holds) : holds;
        else if (!truth_of(front, holds))
            return is_tensor(outcome) ? apply_binary(front, OPERATOR_AND, outcome, holds) : holds;
        left = right;
    }
    return outcome;
}

static Object *evaluate_conditional(Front *front, const Node *node) {
    Object *condition = evaluate(front, node->a);
    point_at(front, node->a);
    if (is_tensor(condition))
        return lower_conditional(front, node, to_condition(front, condition));
    return evaluate(front, truth_of(front, condition) ? node->b : node->c);
}

static Object *evaluate_named(Front *front, const Node *node) {
    Object *value = evaluate(front, node->b);
    point_at(front, node);
    const Frame *frame = front->frame;
    const char *name = node->a->text;
    const char *hint = "assign it in a statement of its own";
    bool changes = is_bound(frame->variables[node->a->slot]);
    if (changes && frame->loop_depth)
        reject(front, hint, "inside a run-time loop, := cannot change '%s'", name);
    if (changes && frame->lazy_depth)
        reject(front, hint,
               "in a generator, or after a run-time `and`, `or` or comparison, := cannot change '%s'", name);
    if (frame->loop_depth)
        frame->callable->globals[node->a->slot] =
            make_text(front, OBJECT_UNBOUND, "what := assigns in the test of a `while` ends with the test");
    if (!frame->keeps_constants)
        value = decay(front, value);
    assign(front, node->a, value);
    return value;
}

static Object *evaluate_node(Front *front, const Node *node) {
    switch (node->kind) {
    case NODE_NONE: return &none_object;
    case NODE_BOOL: return make_bool(node->integer);
    case NODE_INTEGER: return make_integer(front, node->integer);
    case NODE_FLOAT: return make_float(front, node->real);
    case NODE_STRING: return make_object(front, (struct Object){.kind = OBJECT_STRING, .text = node->text});
    case NODE_FORMAT: return evaluate_format(front, node);
    case NODE_FIELD: return evaluate_field(front, node);
    case NODE_NAME: return evaluate_name(front, node);
    case NODE_SUBSCRIPT: return evaluate_subscript(front, node);
    case NODE_SLICE: return evaluate_slice(front, node);
    case NODE_TUPLE: return evaluate_tuple(front, node);
    case NODE_COMPREHENSION: return evaluate_comprehension(front, node);
    case NODE_CALL: return evaluate_call(front, node);
    case NODE_UNARY:
    case NODE_BINARY: return evaluate_operator(front, node);
    case NODE_COMPARISON: return evaluate_comparison(front, node);
    case NODE_CONDITIONAL: return evaluate_conditional(front, node);
    case NODE_ATTRIBUTE: {
        Object *subject = evaluate(front, node->a);
        point_at(front, node);
        return get_attribute(front, subject, node->text);
    }
    case NODE_NAMED: return evaluate_named(front, node);
    case NODE_UNSUPPORTED: point_at(front, node); reject(front, node->a->text, "%s", node->text);
    default: point_at(front, node); reject(front, NULL, "this syntax is not allowed here");
    }
}

Object *evaluate(Front *front, const Node *node) {
    enter(front, node);
    Object *object = evaluate_node(front, node);
    front->depth--;
    return object;
}

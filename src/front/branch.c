/* Run-time `if`. Each arm runs on its own copy of the variables, and those that end up different become the
 * results of the IF.
 *
 * The IR has no `return`, `break` or `continue`. Whether one has happened, and what was returned, are hidden
 * variables that merge in the same way; what follows a possible one runs under an IF on them. */
#include "front/lower.h"

typedef struct {
    Inst *inst;
    Builder outside;
    Object **before, **after[2];
} Branch;

static Branch open_branch(Front *front, Value *condition) {
    return (Branch){.inst = build_inst(&front->builder, OP_IF, 1, &condition),
                    .outside = front->builder,
                    .before = front->frame->variables};
}

static void open_arm(Front *front, Branch *branch) {
    front->builder.block = add_block(front->builder.function, branch->inst);
    front->frame->variables = copy_variables(front, branch->before);
}

static void close_arm(Front *front, Branch *branch) {
    build_inst(&front->builder, OP_YIELD, 0, NULL);
    branch->after[branch->inst->block_count - 1] = front->frame->variables;
    front->frame->variables = branch->before;
    front->builder = branch->outside;
}

static void run_arm(Front *front, Branch *branch, const Node *first) {
    open_arm(front, branch);
    run_block(front, first);
    close_arm(front, branch);
}

static Value *tensor_in_arm(Front *front, const Branch *branch, int arm, Object *object) {
    Builder outside = front->builder;
    front->builder = builder_before(outside.function, branch->inst->blocks[arm]->last);
    front->builder.span = outside.span;
    Value *value = to_tensor(front, object);
    front->builder = outside;
    return value;
}

/* What stands after the IF for `a` from its first arm and `b` from its second; NULL if their types differ. */
static Object *merge(Front *front, const Branch *branch, Object *a, Object *b) {
    if (a == b || (!a->count && is_same_object(a, b)))
        return a;
    if (a->count && has_same_form(a, b)) {
        Object **items = NEW_ARRAY(front->compiler, Object *, a->count);
        for (int i = 0; i < a->count; i++) {
            items[i] = merge(front, branch, a->items[i], b->items[i]);
            if (!items[i])
                return NULL;
        }
        return with_items(front, *a, a->count, items);
    }
    if ((!is_tensor(a) && !is_number(a)) || (!is_tensor(b) && !is_number(b)))
        return NULL;
    Value *values[] = {tensor_in_arm(front, branch, 0, a), tensor_in_arm(front, branch, 1, b)};
    if (!same_type(values[0]->type, values[1]->type))
        return NULL;
    for (int arm = 0; arm < 2; arm++)
        add_operand(front->builder.function, branch->inst->blocks[arm]->last, values[arm]);
    return make_tensor(front, add_result(front->builder.function, branch->inst, values[0]->type));
}

static Value *stand_in(Front *front, Value *value, void *yield) {
    Builder builder = builder_before(front->builder.function, yield);
    return is_defined_inside(value, builder.block->owner) ? build_constant(&builder, value->type, 0) : value;
}

/* Brings out an object that only `arm` has, where nothing will look at it after the other arm. */
static Object *merge_one_sided(Front *front, const Branch *branch, int arm, Object *object) {
    if (!object || (!is_tensor(object) && !object->count))
        return object;
    Object *filler = map_tensors(front, object, stand_in, branch->inst->blocks[!arm]->last);
    return merge(front, branch, arm ? filler : object, arm ? object : filler);
}

static Object *merge_variable(Front *front, const Branch *branch, int slot) {
    Object *a = branch->after[0][slot];
    Object *b = branch->after[1][slot];
    if (a == b)
        return a;
    if (is_unchanged(branch->before[slot], a) && is_unchanged(branch->before[slot], b))
        return branch->before[slot];
    int line = span_line(branch->inst->span);
    if (!is_bound(a) || !is_bound(b))
        return make_text(
            front, OBJECT_UNBOUND,
            format(front->compiler,
                   "only one arm of the run-time `if` on line %d leaves it one; assign it before the `if`",
                   line));
    Object *merged = merge(front, branch, a, b);
    if (merged)
        return merged;
    const char *name = slot_name(front, slot);
    const char *clash =
        format(front->compiler, "'%s' is %s after one arm of the `if` on line %d and %s after the other",
               name, spell(front, a), line, spell(front, b));
    if (is_bound(branch->before[slot]))
        reject(front, "give it one type and shape in both, with .to() or tl.zeros", "%s", clash);
    return make_text(front, OBJECT_UNBOUND, clash);
}

static void merge_results(Front *front, const Branch *branch) {
    Object *results[2];
    for (int arm = 0; arm < 2; arm++)
        results[arm] = *hidden_slot(front, branch->after[arm], SLOT_RESULT);
    if (!results[0] && !results[1])
        return;
    /* Where a path runs off the end, Triton leaves the value undefined. Here it is zero. */
    int valued = !results[0] || (results[0] == &implicit_none && results[1]);
    Object *outcome = results[!valued] && results[!valued] != &implicit_none
                          ? merge(front, branch, results[0], results[1])
                          : merge_one_sided(front, branch, valued, results[valued]);
    if (!outcome)
        reject(front, "return the same type and shape on every path",
               "the function returns %s on one path and %s on another", spell(front, results[0]),
               spell(front, results[1]));
    *hidden_slot(front, branch->before, SLOT_RESULT) = outcome;
}

static Object *merge_flag(Front *front, const Branch *branch, Object *a, Object *b) {
    if (a == b)
        return a;
    if (a == make_bool(true) && !b)
        return make_tensor(front, operand(branch->inst, CONDITION));
    return merge(front, branch, a ? a : make_bool(false), b ? b : make_bool(false));
}

/* Flags that were set together stay one object, so that an arm that knows one knows the other. */
static void merge_flags(Front *front, const Branch *branch) {
    Object **a = hidden_slot(front, branch->after[0], 0);
    Object **b = hidden_slot(front, branch->after[1], 0);
    Object **merged = hidden_slot(front, branch->before, 0);
    for (int flag = SLOT_RETURNED; flag < HIDDEN_SLOTS; flag++) {
        bool repeats = flag > SLOT_RETURNED && a[flag] == a[flag - 1] && b[flag] == b[flag - 1];
        merged[flag] = repeats ? merged[flag - 1] : merge_flag(front, branch, a[flag], b[flag]);
    }
}

/* Whether nothing will look at the value that this arm leaves in a slot. */
static bool is_dead(Front *front, Object **arm, int slot) {
    LoopScope *loop = front->frame->loop;
    if (*hidden_slot(front, arm, SLOT_RETURNED) == make_bool(true))
        return true;
    if (*hidden_slot(front, arm, SLOT_LEFT_BODY) != make_bool(true) || is_bound(loop->entry[slot]))
        return false;
    loop->drops_names = true;
    return true;
}

static void merge_arms(Front *front, const Branch *branch) {
    merge_results(front, branch);
    merge_flags(front, branch);
    for (int slot = 0; slot < front->frame->callable->definition->names.count; slot++) {
        bool dead[] = {is_dead(front, branch->after[0], slot), is_dead(front, branch->after[1], slot)};
        Object *survivor = branch->after[dead[0]][slot];
        if (!dead[0] && !dead[1])
            branch->before[slot] = merge_variable(front, branch, slot);
        else if (dead[0] != dead[1] && survivor != branch->before[slot])
            branch->before[slot] = merge_one_sided(front, branch, dead[0], survivor);
    }
}

void lower_if(Front *front, const Node *node, Value *condition, const Node *then, const Node *otherwise) {
    point_at(front, node);
    Branch branch = open_branch(front, condition);
    run_arm(front, &branch, then);
    run_arm(front, &branch, otherwise);
    merge_arms(front, &branch);
}

void lower_unless_left(Front *front, const Node *rest) {
    point_at(front, rest);
    Object *has_left = *hidden_slot(front, front->frame->variables, SLOT_LEFT_BODY);
    Branch branch = open_branch(front, has_left->value);
    open_arm(front, &branch);
    for (int flag = SLOT_RETURNED; flag < HIDDEN_SLOTS; flag++)
        if (*hidden_slot(front, front->frame->variables, flag) == has_left)
            *hidden_slot(front, front->frame->variables, flag) = make_bool(true);
    close_arm(front, &branch);
    open_arm(front, &branch);
    for (int slot = 0; slot < HIDDEN_SLOTS; slot++)
        *hidden_slot(front, front->frame->variables, slot) = NULL;
    run_block(front, rest);
    close_arm(front, &branch);
    merge_arms(front, &branch);
}

Object *lower_conditional(Front *front, const Node *node, Value *condition) {
    point_at(front, node);
    Branch branch = open_branch(front, condition);
    Object *values[2];
    for (int arm = 0; arm < 2; arm++) {
        open_arm(front, &branch);
        values[arm] = decay(front, evaluate(front, arm ? node->c : node->b));
        close_arm(front, &branch);
    }
    Object *merged = merge(front, &branch, values[0], values[1]);
    if (!merged)
        reject(front, "give them one type and shape, or use tl.where",
               "the arms of this run-time conditional are %s and %s", spell(front, values[0]),
               spell(front, values[1]));
    merge_arms(front, &branch);
    return merged;
}

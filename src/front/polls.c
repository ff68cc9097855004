/* A `while` that loads a flag until it changes is waiting for another program, or for the host. Such a load
 * polls: it is made volatile, so that it is never dropped, hoisted or served from a stale cache, and one
 * thread reads it for all.
 *
 * A load polls if it decides when the loop ends, and the loop may come back to its address. A scan or a
 * bisection never does, and keeps its plain loads. */
#include "front/lower.h"

enum { STEP_DEPTH = 6 };

/* How a value changes from one trip to the next. An advancing one does not return to where it has been. */
typedef enum { STEADY, VARYING, ADVANCING } Motion;

typedef struct {
    Compiler *compiler;
    const Inst *loop;
    Motion *motions;         /* By value id, for those that are made in the loop. */
    const Inst **visited_by; /* By value id: the last loop whose search came to it. */
    Values pending;
    Values entering; /* What the loop's end depends on, among the first values of its channels. */
    bool polls;
} Search;

/* Counters. */

/* Nothing has been hoisted yet, so it may be arithmetic on what is. */
static bool is_invariant(const Value *value, const Inst *loop, int depth) {
    if (!is_defined_inside(value, loop))
        return true;
    if (!value->inst || !has_flag(value->inst, PURE) || depth == 0)
        return false;
    for (int i = 0; i < value->inst->operands.count; i++)
        if (!is_invariant(operand(value->inst, i), loop, depth - 1))
            return false;
    return true;
}

/* What the body yields to say that it has met a `break` or a `return`, if it has one. See exits.c. */
static const Value *exit_flag(const Inst *loop) {
    const Block *test = loop->blocks[WHILE_TEST];
    const Inst *guard = test->first;
    if (guard->op != OP_IF || operand(guard, CONDITION)->block != test || guard->next != test->last)
        return NULL;
    if (!guard->results.count || !is_constant_equal(first_yielded(guard->blocks[IF_THEN]), 0))
        return NULL;
    return operand(loop->blocks[WHILE_BODY]->last, operand(guard, CONDITION)->index);
}

/* Whether `next` is `present` moved by a fixed step, on every path that does not leave the loop. */
static bool takes_step(const Inst *loop, const Value *present, const Value *next, const Value *leaves) {
    const Inst *inst = next->inst;
    if (leaves && is_constant_equal(leaves, 1))
        return true;
    if (is_op(next, OP_ADD) || is_op(next, OP_SUB) || is_op(next, OP_OFFSET))
        return operand(inst, LEFT) == present && is_invariant(operand(inst, RIGHT), loop, STEP_DEPTH);
    if (!is_op(next, OP_IF))
        return false;

    int first_arm = leaves == operand(inst, CONDITION) ? 1 : 0;
    for (int arm = first_arm; arm < inst->block_count; arm++) {
        const Inst *yield = inst->blocks[arm]->last;
        const Value *arm_leaves = leaves && leaves->inst == inst ? operand(yield, leaves->index) : leaves;
        if (!takes_step(loop, present, operand(yield, next->index), arm_leaves))
            return false;
    }
    return true;
}

static bool is_counter(const Inst *loop, int index) {
    const Block *body = loop->blocks[WHILE_BODY];
    return takes_step(loop, body->parameters.items[index], operand(body->last, index), exit_flag(loop));
}

/* Motion. */

static Motion motion_of(const Search *search, const Value *value) {
    return is_defined_inside(value, search->loop) ? search->motions[value->id] : STEADY;
}

/* Whether its result advances if an operand does. A remainder or a minimum, for one, does not. */
static bool passes_advance(const Inst *inst) {
    switch (inst->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV:
    case OP_SHL:
    case OP_SHR:
    case OP_OFFSET:
    case OP_CAST:
    case OP_BITCAST:
    case OP_HINT:
    case OP_LOAD: return true;
    default: return has_flag(inst, VIEW);
    }
}

/* As in `(low + high) // 2` and `low + (high - low >> 1)`. */
static bool bisects(const Search *search, const Inst *inst) {
    bool halves = (inst->op == OP_DIV && is_constant_equal(operand(inst, RIGHT), 2)) ||
                  (inst->op == OP_SHR && is_constant_equal(operand(inst, RIGHT), 1));
    if (!halves || motion_of(search, operand(inst, LEFT)) == STEADY)
        return false;
    return is_op(operand(inst, LEFT), OP_ADD) || is_op(operand(inst, LEFT), OP_SUB);
}

static Motion strongest_motion(const Search *search, Value *const *values, int count) {
    Motion strongest = STEADY;
    for (int i = 0; i < count; i++)
        if (motion_of(search, values[i]) > strongest)
            strongest = motion_of(search, values[i]);
    return strongest;
}

static Motion address_motion(const Search *search, const Inst *load) {
    return strongest_motion(search, load->operands.items, load->op == OP_LOAD ? 1 : load->operands.count);
}

static Motion result_motion(const Search *search, const Inst *inst) {
    if (is_control_flow(inst))
        return VARYING;
    if (bisects(search, inst))
        return ADVANCING;
    Motion motion = strongest_motion(search, inst->operands.items, inst->operands.count);
    return motion == ADVANCING && !passes_advance(inst) ? VARYING : motion;
}

/* An inner loop's values move as their first ones do, but an inner scan that resumes from where the outer
 * loop stands carries that one forward. */
static Motion parameter_motion(const Search *search, const Inst *loop, int index) {
    if (loop == search->loop)
        return is_counter(loop, index) ? ADVANCING : VARYING;
    if (loop->op == OP_FOR)
        return motion_of(search, operand(loop, index ? FOR_CARRIED + index - 1 : FOR_START));
    Motion first = motion_of(search, operand(loop, index));
    return first == VARYING && is_counter(loop, index) ? ADVANCING : first;
}

static void find_motions(Search *search, const Inst *owner) {
    for (int b = 0; b < owner->block_count; b++) {
        const Block *block = owner->blocks[b];
        for (int i = 0; i < block->parameters.count; i++)
            search->motions[block->parameters.items[i]->id] = parameter_motion(search, owner, i);
        FOR_EACH_INST (inst, block) {
            if (is_control_flow(inst))
                find_motions(search, inst);
            for (int i = 0; i < inst->results.count; i++)
                search->motions[inst->results.items[i]->id] = result_motion(search, inst);
        }
    }
}

/* What decides when the loop ends. */

static void follow(Search *search, Value *value) {
    if (search->visited_by[value->id] == search->loop)
        return;
    search->visited_by[value->id] = search->loop;
    PUSH(search->compiler, search->pending, value);
}

static Value *take_pending(Search *search) {
    return search->pending.items[--search->pending.count];
}

static void follow_control(Search *search, const Inst *inst) {
    if (inst->op == OP_WHILE)
        follow(search, first_yielded(inst->blocks[WHILE_TEST]));
    else if (inst->op == OP_IF)
        follow(search, operand(inst, CONDITION));
    for (int i = 0; inst->op == OP_FOR && i < FOR_CARRIED; i++)
        follow(search, operand(inst, i));
}

/* A dot's operands are the data of a loop that converges, not flags. */
static void follow_sources(Search *search, const Value *value) {
    int index;
    const Inst *carrier = find_channel(value, &index);
    if (carrier) {
        Channel channel = channel_of(carrier, index);
        if (carrier == search->loop)
            PUSH(search->compiler, search->entering, *channel.inputs[CHANNEL_INITIAL]);
        else
            follow(search, *channel.inputs[0]);
        follow(search, *channel.inputs[1]);
        follow_control(search, carrier);
    } else if (value->inst && value->inst->op != OP_DOT) {
        for (int i = 0; i < value->inst->operands.count; i++)
            follow(search, operand(value->inst, i));
    }
}

static bool is_load(const Value *value) {
    return is_op(value, OP_LOAD) || is_op(value, OP_LOAD_WINDOW);
}

static void mark_polls_inside(Search *search) {
    follow_control(search, search->loop);
    while (search->pending.count) {
        const Value *value = take_pending(search);
        if (!is_defined_inside(value, search->loop)) {
            search->visited_by[value->id] = NULL; /* The search before the loop may need it. */
            continue;
        }
        if (is_load(value) && address_motion(search, value->inst) != ADVANCING)
            value->inst->attributes.flags |= FLAG_VOLATILE;
        search->polls |= is_op(value, OP_ATOMIC) || (value->inst && is_volatile(value->inst));
        follow_sources(search, value);
    }
}

/* The flag may be read once before the loop, for its first test or to skip it. If threads saw different
 * values there, only some would enter. */
static void mark_polls_before(Search *search) {
    for (int i = 0; i < search->entering.count; i++)
        follow(search, search->entering.items[i]);
    for (const Inst *owner = search->loop->parent->owner; owner; owner = owner->parent->owner)
        if (owner->op == OP_IF)
            follow_control(search, owner);
    while (search->pending.count) {
        const Value *value = take_pending(search);
        if (is_load(value))
            value->inst->attributes.flags |= FLAG_VOLATILE;
        else
            follow_sources(search, value);
    }
}

static void mark_loop(Inst *loop, void *context) {
    Search *search = context;
    if (loop->op != OP_WHILE || !contains_flag(loop, READS_MEMORY))
        return;
    search->loop = loop;
    search->polls = false;
    search->entering.count = 0;
    find_motions(search, loop);
    mark_polls_inside(search);
    if (search->polls)
        mark_polls_before(search);
}

void mark_polls(Function *function) {
    Search search = {
        .compiler = function->compiler,
        .motions = NEW_ARRAY(function->compiler, Motion, function->value_count),
        .visited_by = NEW_ARRAY(function->compiler, const Inst *, function->value_count),
    };
    visit_insts(function->body, mark_loop, &search);
}

/* Formulas for control flow. A loop is not followed trip by trip: its trip is a variable, and a value that it
 * moves by the same amount each time is `initial + trip * advance`. Anything else that it carries is unknown.
 * A branch is a choice between its arms, and a condition on the goals inside them. */
#include "base/bits.h"
#include "safety/formulas.h"

enum { LONGEST_CHAIN = 64 };

/* When a block runs. */
typedef struct {
    FormulaNode *condition; /* Given that the block around it runs. */
    int loop_depth;
    FormulaNode *trip, *trips; /* For a loop's body: which trip this is, and how many there are at most. */
} Context;

static const Context *context_of(Translator *translator, const Block *block);

static const Block *body_of(const Inst *loop) {
    return loop->blocks[loop->block_count - 1];
}

static FormulaNode *add(Translator *translator, FormulaNode *a, FormulaNode *b) {
    return make_binary(translator, OP_ADD, I64, a, b);
}

static FormulaNode *is_less(Translator *translator, FormulaNode *a, FormulaNode *b) {
    return make_binary(translator, OP_LT, I1, a, b);
}

static bool is_invariant(Translator *translator, const FormulaNode *node, const Inst *loop) {
    return node->loop_depth <= context_of(translator, loop->parent)->loop_depth;
}

/* The way from a loop's parameter to what it yields for it. */
typedef struct {
    const Value *start;
    const Element *element;
    int steps_left;
} Chain;

static FormulaNode *advance_of(Translator *translator, const Inst *loop, int index, const Element *element);
static FormulaNode *distance_to(Translator *translator, Chain *chain, const Value *end);

static FormulaNode *distance_through_channel(Translator *translator, Chain *chain, const Inst *inst,
                                             int index) {
    Channel channel = channel_of(inst, index);
    FormulaNode *first = distance_to(translator, chain, *channel.inputs[IF_THEN]);
    if (!first || inst->op == OP_WHILE)
        return NULL;
    if (inst->op == OP_IF) {
        FormulaNode *second = distance_to(translator, chain, *channel.inputs[IF_ELSE]);
        return second ? make_select(translator, translate_scalar(translator, operand(inst, CONDITION)), first,
                                    second)
                      : NULL;
    }
    FormulaNode *advance = advance_of(translator, inst, index, chain->element);
    if (!advance)
        return NULL;
    FormulaNode *trips = context_of(translator, body_of(inst))->trips;
    return add(translator, first, make_binary(translator, OP_MUL, I64, trips, advance));
}

/* `end` less the chain's start, in bytes for pointers; NULL unless it only has amounts added to it. */
static FormulaNode *distance_to(Translator *translator, Chain *chain, const Value *end) {
    const Inst *inst = end->inst;
    if (end == chain->start)
        return make_constant(translator, 0);
    if (!inst || chain->steps_left-- <= 0)
        return NULL;
    if (is_control_flow(inst))
        return distance_through_channel(translator, chain, inst, end->index);
    if (inst->op == OP_HINT)
        return distance_to(translator, chain, operand(inst, SOURCE));
    if (inst->op != OP_ADD && inst->op != OP_SUB && inst->op != OP_OFFSET)
        return NULL;
    int moved = inst->op == OP_ADD && operand(inst, RIGHT) == chain->start;
    FormulaNode *earlier = distance_to(translator, chain, operand(inst, moved));
    if (!earlier)
        return NULL;
    FormulaNode *amount = translate(translator, operand(inst, !moved), chain->element);
    if (inst->op == OP_OFFSET)
        return make_offset(translator, earlier, amount, end->type.dtype);
    return make_binary(translator, inst->op, I64, earlier, amount);
}

/* What every trip adds to a channel, or NULL. */
static FormulaNode *advance_of(Translator *translator, const Inst *loop, int index, const Element *element) {
    Channel channel = channel_of(loop, index);
    Chain chain = {
        .start = channel.outputs[channel.output_count - 1], .element = element, .steps_left = LONGEST_CHAIN};
    FormulaNode *advance = distance_to(translator, &chain, *channel.inputs[CHANNEL_YIELDED]);
    return advance && is_invariant(translator, advance, loop) ? advance : NULL;
}

static bool is_parameter_of(const Value *value, const Inst *loop) {
    return value->block && value->block->owner == loop;
}

/* How often a counter passes a comparison with a limit: the length of the range that they describe. Should
 * the counter stand still, run backwards or wrap, nothing is known. */
static FormulaNode *trips_until(Translator *translator, const Inst *loop, const Inst *comparison,
                                FormulaNode *no_bound) {
    bool counts_up = is_parameter_of(operand(comparison, LEFT), loop);
    const Value *counter = operand(comparison, !counts_up);
    Dtype dtype = counter->type.dtype;
    if (!is_parameter_of(counter, loop) || counter->type.is_pointer || (dtype != I32 && dtype != I64))
        return no_bound;
    FormulaNode *limit = translate_scalar(translator, operand(comparison, counts_up));
    FormulaNode *advance = advance_of(translator, loop, counter->index, &(Element){0});
    if (!advance || !is_invariant(translator, limit, loop))
        return no_bound;
    if (comparison->op == OP_LE)
        limit = add(translator, limit, make_constant(translator, counts_up ? 1 : -1));

    int64_t largest = dtype == I32 ? INT32_MAX : INT64_MAX / 2;
    FormulaNode *zero = make_constant(translator, 0);
    FormulaNode *beyond = add(translator, limit, advance);
    FormulaNode *is_regular;
    if (counts_up)
        is_regular = both(translator, is_less(translator, zero, advance),
                          is_less(translator, beyond, make_constant(translator, largest)));
    else
        is_regular = both(translator, is_less(translator, advance, zero),
                          is_less(translator, make_constant(translator, -largest), beyond));
    FormulaNode *start = translate_scalar(translator, operand(loop, counter->index));
    return make_select(translator, is_regular, make_trips(translator, start, limit, advance), no_bound);
}

static FormulaNode *bound_trips(Translator *translator, const Inst *loop, const Value *test, int depth);

/* A `for` with an early exit carries a flag: whether there is a first trip, then whether there is another. */
static FormulaNode *trips_while_flagged(Translator *translator, const Inst *loop, const Value *flag,
                                        int depth) {
    Channel channel = channel_of(loop, flag->index);
    FormulaNode *later = bound_trips(translator, loop, *channel.inputs[CHANNEL_YIELDED], depth);
    if (later == make_constant(translator, INT64_MAX))
        return later;
    later = make_binary(translator, OP_MIN, I64, later, make_constant(translator, INT64_MAX - 1));
    FormulaNode *all = add(translator, later, make_constant(translator, 1));
    return make_select(translator, translate_scalar(translator, *channel.inputs[CHANNEL_INITIAL]), all,
                       make_constant(translator, 0));
}

/* At least as many trips as a `while` with this test makes. */
static FormulaNode *bound_trips(Translator *translator, const Inst *loop, const Value *test, int depth) {
    FormulaNode *no_bound = make_constant(translator, INT64_MAX);
    const Inst *inst = test->inst;
    if (is_constant_equal(test, 0))
        return make_constant(translator, 0);
    if (depth == 0)
        return no_bound;
    if (test->block == loop->blocks[WHILE_TEST])
        return trips_while_flagged(translator, loop, test, depth - 1);
    if (!inst)
        return no_bound;
    if (inst->op == OP_LT || inst->op == OP_LE)
        return trips_until(translator, loop, inst, no_bound);
    if (inst->op == OP_AND)
        return make_binary(translator, OP_MIN, I64,
                           bound_trips(translator, loop, operand(inst, LEFT), depth - 1),
                           bound_trips(translator, loop, operand(inst, RIGHT), depth - 1));
    if (inst->op != OP_IF && inst->op != OP_SELECT)
        return no_bound;
    FormulaNode *arms[2];
    for (int i = 0; i < 2; i++) {
        const Value *arm =
            inst->op == OP_IF ? *channel_of(inst, test->index).inputs[i] : operand(inst, 1 + i);
        arms[i] = bound_trips(translator, loop, arm, depth - 1);
    }
    FormulaNode *choice = translate_scalar(translator, operand(inst, SELECT_CONDITION));
    if (is_invariant(translator, choice, loop))
        return make_select(translator, choice, arms[0], arms[1]);
    /* Only if one arm ends the loop is every trip counted by the other. */
    FormulaNode *zero = make_constant(translator, 0);
    if (arms[0] != zero && arms[1] != zero)
        return no_bound;
    return arms[arms[0] == zero];
}

static void count_trip(Translator *translator, Context *context, FormulaNode *trips) {
    context->trips = trips;
    context->trip = make_variable(translator, trips, context->loop_depth);
    context->condition = both(translator, context->condition, is_less(translator, context->trip, trips));
}

static FormulaNode *index_of(Translator *translator, const Inst *loop, FormulaNode *trip) {
    FormulaNode *start = translate_scalar(translator, operand(loop, FOR_START));
    FormulaNode *step = translate_scalar(translator, operand(loop, FOR_STEP));
    Dtype dtype = operand(loop, FOR_START)->type.dtype == U64 ? U64 : I64;
    return make_binary(translator, OP_ADD, dtype, start, make_binary(translator, OP_MUL, I64, trip, step));
}

/* That the index is short of the stop follows from the number of trips, but only this way is it linear. */
static void enter_for(Translator *translator, Context *context, const Inst *loop) {
    FormulaNode *start = translate_scalar(translator, operand(loop, FOR_START));
    FormulaNode *stop = translate_scalar(translator, operand(loop, FOR_STOP));
    FormulaNode *step = translate_scalar(translator, operand(loop, FOR_STEP));
    count_trip(translator, context, make_trips(translator, start, stop, step));
    FormulaNode *index = index_of(translator, loop, context->trip);
    FormulaNode *is_short = is_less(translator, index, stop);
    bool counts_up = step->formula.kind == FORMULA_CONSTANT && step->formula.number > 0;
    if (!counts_up) {
        FormulaNode *descends = is_less(translator, step, make_constant(translator, 0));
        is_short = make_select(translator, descends, is_less(translator, stop, index), is_short);
    }
    context->condition = both(translator, context->condition, is_short);
}

/* Unless the test is one comparison, it may end the loop before its bound. */
static void enter_while(Translator *translator, Context *context, const Inst *loop) {
    enum { DEEPEST_TEST = 6 };
    const Value *test = first_yielded(loop->blocks[WHILE_TEST]);
    FormulaNode *trips = bound_trips(translator, loop, test, DEEPEST_TEST);
    count_trip(translator, context, trips);
    FormulaNode *goes_on = make_unknown(translator, test);
    context->trip->is_loaded |= goes_on->is_loaded && trips == make_constant(translator, INT64_MAX);
    if (is_op(test, OP_LT) || is_op(test, OP_LE)) {
        FormulaNode *is_counted = is_less(translator, trips, make_constant(translator, INT64_MAX));
        goes_on = make_binary(translator, OP_OR, I1, is_counted, goes_on);
    }
    context->condition = both(translator, context->condition, goes_on);
}

static void enter_arm(Translator *translator, Context *context, const Block *arm) {
    FormulaNode *is_taken = translate_scalar(translator, operand(arm->owner, CONDITION));
    if (arm != arm->owner->blocks[IF_THEN])
        is_taken = make_binary(translator, OP_XOR, I1, is_taken, make_constant(translator, 1));
    context->condition = both(translator, context->condition, is_taken);
}

static const Context *context_of(Translator *translator, const Block *block) {
    Context **place = (Context **)map_place(translator->compiler, &translator->contexts, (const void *)&block,
                                            sizeof block);
    if (*place)
        return *place;
    Context *context = NEW(translator->compiler, Context);
    *place = context;
    context->condition = make_constant(translator, 1);
    const Inst *owner = block->owner;
    if (!owner)
        return context;
    context->loop_depth = context_of(translator, owner->parent)->loop_depth + (owner->op != OP_IF);
    if (owner->op == OP_IF)
        enter_arm(translator, context, block);
    else if (owner->op == OP_FOR)
        enter_for(translator, context, owner);
    else if (block == owner->blocks[WHILE_BODY])
        enter_while(translator, context, owner);
    return context;
}

FormulaNode *condition_of(Translator *translator, const Block *block) {
    FormulaNode *own = context_of(translator, block)->condition;
    return block->owner ? both(translator, condition_of(translator, block->owner->parent), own) : own;
}

static FormulaNode *translate_branch(Translator *translator, const Inst *branch, int index,
                                     const Element *element) {
    Channel channel = channel_of(branch, index);
    FormulaNode *condition = translate_scalar(translator, operand(branch, CONDITION));
    FormulaNode *first = translate(translator, *channel.inputs[IF_THEN], element);
    return make_select(translator, condition, first,
                       translate(translator, *channel.inputs[IF_ELSE], element));
}

/* How many trips have been made where `value` is seen. NULL in a `while`'s test and after it, and while its
 * number of trips is still being worked out. */
static FormulaNode *trips_before(Translator *translator, const Inst *loop, const Value *value) {
    if (value->block == body_of(loop))
        return context_of(translator, body_of(loop))->trip;
    return loop->op == OP_FOR ? context_of(translator, body_of(loop))->trips : NULL;
}

FormulaNode *translate_control_flow(Translator *translator, const Value *value, const Element *element) {
    const Inst *inst = value->inst ? value->inst : value->block->owner;
    if (inst->op == OP_IF)
        return translate_branch(translator, inst, value->index, element);
    int index;
    FormulaNode *trips = trips_before(translator, inst, value);
    if (trips && !find_channel(value, &index))
        return index_of(translator, inst, trips);
    FormulaNode *advance = trips ? advance_of(translator, inst, index, element) : NULL;
    if (!advance)
        return make_unknown(translator, value);
    FormulaNode *initial = translate(translator, *channel_of(inst, index).inputs[CHANNEL_INITIAL], element);
    FormulaNode *moved = add(translator, initial, make_binary(translator, OP_MUL, I64, trips, advance));
    Dtype dtype = formula_dtype(value->type);
    return dtype == I64 ? moved : make_unary(translator, OP_CAST, dtype, moved);
}

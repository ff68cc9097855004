/* Loops and branches. Their conditions are scalars, which all threads agree on unless inline PTX made them.
 */
#include "gpu/ptx/emitter.h"

/* Narrow elements cross from block to block packed in words, as they came from memory and will go on. */
static uint32_t packed_bits(const Fragment *fragment) {
    int spare = fragment->type.dtype == I1 ? 0 : 2 - trailing_zeros((uint64_t)element_bytes(fragment->type));
    uint32_t bits = deposit_bits((uint32_t)low_bits(larger(spare, 0)), fragment->layout.registers);
    return count_bits(bits) == spare ? bits : 0;
}

/* Elements that are equal on every trip, as a count is, have one register, so all that follows from them is
 * computed once. A warpgroup's dot may overwrite its sum, which then needs them apart. */
static uint32_t repeated_bits(const Emitter *emitter, const Inst *inst, int index, const Fragment *fragment) {
    const Schedule *schedule = emitter->schedule;
    uint32_t bits =
        constant_bits(&schedule->facts[inst->results.items[index]->id]) & fragment->layout.registers;
    return bits && !packed_bits(fragment) && !has_warpgroup_dot(schedule) ? bits : 0;
}

typedef VECTOR(Scalar *) Scalars;

/* Those of a value that enters channel `channel` of `inst`. */
static void add_registers(const Emitter *emitter, Scalars *list, const Inst *inst, int channel,
                          const Value *value) {
    const Fragment *fragment = fragment_of(emitter, value);
    uint32_t packed = packed_bits(fragment);
    uint32_t repeated = repeated_bits(emitter, inst, channel, fragment);
    FOR_EACH_SUBSET (index, fragment->layout.registers ^ packed ^ repeated)
        PUSH(emitter->code->compiler, *list,
             packed ? pack_vector(emitter, fragment, index, packed).items[0] : *item_at(fragment, index));
}

/* The registers that hold all the channels of a loop, set to their first values, or of an if. */
static Scalars open_channels(Emitter *emitter, const Inst *inst) {
    Scalars variables = {0};
    for (int i = 0; i < inst->results.count && inst->op != OP_IF; i++)
        add_registers(emitter, &variables, inst, i, *channel_of(inst, i).inputs[CHANNEL_INITIAL]);
    for (int i = 0; i < variables.count; i++)
        variables.items[i] = new_variable(emitter->code, variables.items[i]);
    for (int i = 0; i < inst->results.count && inst->op == OP_IF; i++) {
        const Fragment *made = define_value(emitter, inst->results.items[i]);
        uint32_t repeated = repeated_bits(emitter, inst, i, made);
        FOR_EACH_SUBSET (index, made->layout.registers ^ packed_bits(made) ^ repeated)
            PUSH(emitter->code->compiler, variables,
                 new_register(emitter->code, packed_bits(made) ? B32 : class_of(made->type)));
    }
    return variables;
}

/* Defines output `output` of each channel: its result, or its parameter in a block. */
static void read_channels(Emitter *emitter, const Inst *inst, int output, const Scalars *variables) {
    for (int i = 0, next = 0; i < inst->results.count; i++) {
        Channel channel = channel_of(inst, i);
        Fragment *made = define_value(emitter, channel.outputs[output]);
        uint32_t packed = packed_bits(made);
        uint32_t repeated = repeated_bits(emitter, inst, i, made);
        FOR_EACH_SUBSET (index, made->layout.registers ^ packed ^ repeated) {
            Scalar *variable = variables->items[next++];
            FOR_EACH_SUBSET (copy, repeated)
                *item_at(made, index | copy) = variable;
            if (packed)
                unpack_vector(emitter, made, index, packed,
                              &(Words){.count = 1, .bytes = 4, .items = {variable}});
        }
    }
}

static void emit_yield(Emitter *emitter, const Block *block, const Scalars *variables) {
    Scalars values = {0};
    for (int i = 0; i < block->last->operands.count; i++)
        add_registers(emitter, &values, block->owner, i, operand(block->last, i));
    assign_variables(emitter->code, variables->count, variables->items, values.items);
}

static const char *branch_for(const Emitter *emitter, const Inst *control_flow) {
    return may_diverge(emitter->schedule, control_flow) ? "bra" : "bra.uni";
}

/* The producer's own is false, so a barrier's OR gives it the consumers'. */
static Scalar *tell_producer(const Emitter *emitter, Scalar *condition) {
    Scalar *told = new_register(emitter->code, PRED);
    perform(emitter->code, "bar.red.or.pred $x, $d, $d, $x", told, ROLES_BARRIER, count_both_roles(emitter),
            condition);
    return told;
}

static void jump_unless(Emitter *emitter, const Inst *control_flow, Scalar *condition, int label) {
    Code *code = emitter->code;
    if (control_flow->attributes.flags & FLAG_BOTH_ROLES)
        condition = tell_producer(emitter, condition);
    if (!is_literal(condition, 1))
        perform(code, "$g$s $l", with_mask(code, OP_XOR, condition, 1), branch_for(emitter, control_flow),
                label);
}

/* The bounds of a `for`. */
typedef struct {
    Code *code;
    Dtype dtype;
    Scalar *start, *stop, *step, *counts_down;
} Range;

static Scalar *apply(const Range *range, Op op, Scalar *a, Scalar *b) {
    return calculate(range->code, op, 0, range->dtype, (Scalar *[]){a, b});
}

static Range range_of(const Emitter *emitter, const Inst *loop) {
    Range range = {
        .code = emitter->code,
        .dtype = operand(loop, FOR_START)->type.dtype,
        .start = scalar_of(emitter, operand(loop, FOR_START)),
        .stop = scalar_of(emitter, operand(loop, FOR_STOP)),
        .step = scalar_of(emitter, operand(loop, FOR_STEP)),
    };
    range.counts_down = apply(&range, OP_LT, range.step, literal(range.code, range.step->class, 0));
    return range;
}

static Scalar *is_short_of(const Range *range, Scalar *index, Scalar *bound) {
    Scalar *is_above = apply(range, OP_LT, bound, index);
    Scalar *is_below = apply(range, OP_LT, index, bound);
    return either_of(range->code, range->counts_down, is_above, is_below);
}

/* One step before the stop, or if the type ends sooner, its end. */
static Scalar *find_limit(const Range *range) {
    Code *code = range->code;
    Scalar *lowest = literal(code, range->step->class, lowest_integer(range->dtype));
    Scalar *highest = literal(code, range->step->class, highest_integer(range->dtype));
    Scalar *going_up = apply(range, OP_MAX, range->stop, plus(code, lowest, range->step));
    Scalar *going_down = apply(range, OP_MIN, range->stop, plus(code, highest, range->step));
    return apply(range, OP_SUB, either_of(code, range->counts_down, going_down, going_up), range->step);
}

/* The index that would follow the last, wrapped or not. The step is a power of two. */
static Scalar *find_end(const Range *range) {
    Code *code = range->code;
    Scalar *distance = plus_number(code, apply(range, OP_SUB, range->stop, range->start), -1);
    Scalar *rounded_up = plus_number(code, with_mask(code, OP_OR, distance, range->step->bits - 1), 1);
    return plus(code, range->start, rounded_up);
}

/* How the bottom of a loop tells that another iteration follows. The next index may have wrapped, so it can
 * be held against the stop only if the step is one. Each test is one comparison, but the last keeps two
 * indices alive. */
typedef struct {
    enum { NEXT_BEFORE_STOP, NEXT_IS_NOT_END, INDEX_BEFORE_LIMIT } test;
    Scalar *bound;
} Latch;

static Latch plan_latch(const Range *range) {
    const Scalar *step = range->step;
    if (is_literal(step, 1))
        return (Latch){NEXT_BEFORE_STOP, range->stop};
    if (step->is_constant && is_power_of_two(step->bits) && is_literal(range->counts_down, 0))
        return (Latch){NEXT_IS_NOT_END, find_end(range)};
    return (Latch){INDEX_BEFORE_LIMIT, find_limit(range)};
}

static Scalar *goes_on(const Range *range, Latch latch, Scalar *index, Scalar *next) {
    if (latch.test == NEXT_IS_NOT_END)
        return apply(range, OP_NE, next, latch.bound);
    return is_short_of(range, latch.test == NEXT_BEFORE_STOP ? next : index, latch.bound);
}

static void note_heavy(Inst *inst, void *is_heavy) {
    *(bool *)is_heavy |= inst->op == OP_DOT || is_copy(inst);
}

void emit_for(Emitter *emitter, const Inst *loop) {
    Code *code = emitter->code;
    Block *body = loop->blocks[BODY];
    int again = new_label(code);
    int done = new_label(code);
    Range range = range_of(emitter, loop);
    Scalar *index = new_variable(code, range.start);
    define_value(emitter, loop_index(loop))->items[0] = index;
    Scalars variables = open_channels(emitter, loop);
    jump_unless(emitter, loop, is_short_of(&range, range.start, range.stop), done);

    open_region(code);
    Latch latch = plan_latch(&range);
    place_label(code, again);
    bool is_heavy = false;
    visit_insts(body, note_heavy, &is_heavy);
    /* Unrolling a heavy loop would gain nothing, and cost registers and assembly time. */
    if (is_heavy || loop->attributes.unroll_factor)
        perform(code, ".pragma \"nounroll\"");
    read_channels(emitter, loop, CHANNEL_PARAMETER, &variables);
    emit_block(emitter, body);
    Scalar *next = plus(code, index, range.step);
    Scalar *has_next = goes_on(&range, latch, index, next);
    emit_yield(emitter, body, &variables);
    assign_variables(code, 1, &index, &next);
    perform(code, "$g$s $l", has_next, branch_for(emitter, loop), again);
    close_region(code);
    place_label(code, done);
    read_channels(emitter, loop, CHANNEL_RESULT, &variables);
}

void emit_while(Emitter *emitter, const Inst *loop) {
    Code *code = emitter->code;
    int again = new_label(code);
    int done = new_label(code);
    Scalars variables = open_channels(emitter, loop);
    open_region(code);
    place_label(code, again);
    read_channels(emitter, loop, CHANNEL_PARAMETER, &variables);
    read_channels(emitter, loop, CHANNEL_SECOND_PARAMETER, &variables);
    emit_block(emitter, loop->blocks[WHILE_TEST]);
    jump_unless(emitter, loop, scalar_of(emitter, first_yielded(loop->blocks[WHILE_TEST])), done);
    emit_block(emitter, loop->blocks[WHILE_BODY]);
    emit_yield(emitter, loop->blocks[WHILE_BODY], &variables);
    perform(code, "bra.uni $l", again);
    close_region(code);
    place_label(code, done);
    read_channels(emitter, loop, CHANNEL_RESULT, &variables);
}

void emit_if(Emitter *emitter, const Inst *branch) {
    Code *code = emitter->code;
    int labels[] = {new_label(code), new_label(code)};
    Scalars variables = open_channels(emitter, branch);
    jump_unless(emitter, branch, scalar_of(emitter, operand(branch, CONDITION)), labels[0]);
    for (int arm = 0; arm < 2; arm++) {
        open_region(code);
        emit_block(emitter, branch->blocks[arm]);
        emit_yield(emitter, branch->blocks[arm], &variables);
        if (arm == 0)
            perform(code, "bra.uni $l", labels[1]);
        close_region(code);
        place_label(code, labels[arm]);
    }
    read_channels(emitter, branch, CHANNEL_RESULT, &variables);
}

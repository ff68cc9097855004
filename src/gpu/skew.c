/* Wide accesses on rows that start anywhere, as those of 50,257 logits do.
 *
 * In a loop that only maps elements, each lane of the tile works alone. So all may be moved `shift` lanes
 * along, which brings the tile to the vector boundary before it. For a tile of 4 and a shift of 1:
 *
 *     trip     0      1      2          0      1      2      3
 *     lanes  0123   4567   89ab   →   -012   3456   789a   b---
 *
 * The first trip and one more are masked, and the rest are aligned. Every lane still takes the same elements
 * in the same order, and what the loop carries is rotated back. So no sum depends on where its row lies. */
#include "gpu/pipeline.h"

#include "opt/opt.h"

/* The masked trips move an element at a time, so the others must well outnumber them. */
enum { FEWEST_TRIPS = 8, DEEPEST_TERM = 8 };

typedef struct {
    Schedule *schedule;
    Function *function;
    Inst *loop;
    Bounds bounds;
    const Inst *position; /* `index + arange(step)`, which is the loop's only use of either. */
    VECTOR(Inst *) accesses;
    Value *row; /* Where the row starts, but for whole vectors: an integer of one element. */
} Skew;

static const Facts *facts_of(const Skew *skew, const Value *value) {
    return &skew->schedule->facts[value->id];
}

static bool is_widening(const Value *value) {
    return is_op(value, OP_CAST) && source_of(value)->type.dtype == I32 && value->type.dtype == I64;
}

/* The same numbers, before they were spread, reshaped or widened. */
static Value *plain_value(const Value *value) {
    while (is_op(value, OP_BROADCAST) || is_op(value, OP_RESHAPE) || is_widening(value))
        value = source_of(value);
    return (Value *)value;
}

static bool is_sum(const Value *value) {
    return is_op(value, OP_ADD) || is_op(value, OP_OFFSET);
}

static bool has_lanes(const Skew *skew, const Value *value) {
    return element_count(value->type) == skew->bounds.step;
}

/* Which loops. */

static bool is_position(const Skew *skew, const Inst *inst) {
    if (inst->op != OP_ADD || !has_lanes(skew, result(inst)))
        return false;
    int side = plain_value(operand(inst, LEFT)) == loop_index(skew->loop) ? LEFT : RIGHT;
    const Value *lanes = plain_value(operand(inst, !side));
    return plain_value(operand(inst, side)) == loop_index(skew->loop) && is_op(lanes, OP_ARANGE) &&
           has_lanes(skew, lanes);
}

static bool is_uniform(const Skew *skew, const Value *value) {
    return constant_bits(facts_of(skew, value)) == index_bits(value->type);
}

/* Whether it tells a lane neither which it is, nor which trip this is. */
static bool hides_place(const Skew *skew, const Value *value) {
    if (is_defined_inside(value, skew->loop))
        return plain_value(value) != loop_index(skew->loop);
    return is_uniform(skew, value);
}

static bool keeps_lanes_apart(const Skew *skew, const Inst *inst) {
    bool is_plain = inst->results.count == 1 && plain_value(result(inst)) != result(inst);
    if (is_plain && plain_value(result(inst)) == loop_index(skew->loop))
        return true;
    for (int i = 0; i < inst->operands.count; i++) {
        const Value *value = operand(inst, i);
        if (!hides_place(skew, value) || (element_count(value->type) > 1 && !has_lanes(skew, value)))
            return false;
    }
    if (inst->op == OP_LOAD || inst->op == OP_STORE)
        return !is_volatile(inst);
    /* The user's hints speak of the lanes as they were. */
    bool maps = has_flag(inst, ELEMENTWISE) && inst->op != OP_HINT;
    return maps || is_plain || inst->op == OP_CONSTANT || inst->op == OP_YIELD;
}

/* Notes its position and its accesses. */
static bool only_maps_elements(Skew *skew) {
    FOR_EACH_INST (inst, skew->loop->blocks[BODY]) {
        if (!skew->position && is_position(skew, inst))
            skew->position = inst;
        else if (!keeps_lanes_apart(skew, inst))
            return false;
        if (inst->op == OP_LOAD || inst->op == OP_STORE)
            PUSH(skew->function->compiler, skew->accesses, inst);
    }
    for (int i = FOR_CARRIED; i < skew->loop->operands.count; i++) {
        const Value *initial = operand(skew->loop, i);
        if (!has_lanes(skew, initial) || !is_uniform(skew, initial) || initial->type.is_pointer)
            return false;
    }
    return skew->position != NULL;
}

/* Which row. */

static int vector_length(const Inst *access) {
    return VECTOR_BYTES / element_bytes(data_of(access)->type);
}

static bool is_multiple(const Skew *skew, const Value *value, int factor) {
    return alignment_without(facts_of(skew, value), 0) >= trailing_zeros((uint64_t)factor);
}

static bool is_whole_vectors(const Skew *skew, const Value *term, const Inst *access) {
    return is_multiple(skew, term, term->type.is_pointer ? VECTOR_BYTES : vector_length(access));
}

static Value *without_whole_vectors(const Skew *skew, Value *term, const Inst *access) {
    term = plain_value(term);
    for (int side = LEFT; is_sum(term) && side <= RIGHT; side++)
        if (is_whole_vectors(skew, operand(term->inst, side), access))
            return without_whole_vectors(skew, operand(term->inst, !side), access);
    return term;
}

/* The `row` of an access at `whole vectors + (row + position)`; else NULL. Once that last sum is aligned, no
 * vector can straddle the place where it wraps. */
static Value *find_row(const Skew *skew, const Inst *access) {
    const Value *sum = plain_value(operand(access, POINTERS));
    while (is_sum(sum)) {
        int side = is_defined_inside(operand(sum->inst, LEFT), skew->loop) ? LEFT : RIGHT;
        const Value *moving = plain_value(operand(sum->inst, side));
        Value *fixed = operand(sum->inst, !side);
        if (is_defined_inside(fixed, skew->loop))
            return NULL;
        if (moving == result(skew->position))
            return without_whole_vectors(skew, fixed, access);
        if (!is_whole_vectors(skew, fixed, access))
            return NULL;
        sum = moving;
    }
    return NULL;
}

/* Whether it will be uniform once the last trip is peeled off. */
static bool allows_vectors(const Skew *skew, const Value *mask, int depth) {
    int64_t end;
    mask = plain_value(mask);
    if (is_op(mask, OP_AND) && depth)
        return allows_vectors(skew, operand(mask->inst, LEFT), depth - 1) &&
               allows_vectors(skew, operand(mask->inst, RIGHT), depth - 1);
    if (is_op(mask, OP_LT) && plain_value(operand(mask->inst, LEFT)) == result(skew->position))
        return is_signed_constant(operand(mask->inst, RIGHT), &end) && end >= skew->bounds.stop;
    return is_uniform(skew, mask);
}

static bool is_in_row(const Skew *skew, const Inst *access) {
    return find_row(skew, access) == skew->row && allows_vectors(skew, *mask_of(access), DEEPEST_TERM);
}

/* In bytes for each element. Whatever is not in the row may lose the alignment that it had. */
static int count_gain(const Skew *skew) {
    int per_thread = (int)skew->bounds.step >> skew->schedule->thread_bits;
    int gain = 0;
    for (int i = 0; i < skew->accesses.count; i++) {
        const Inst *access = skew->accesses.items[i];
        int bytes = element_bytes(data_of(access)->type);
        if (!is_in_row(skew, access))
            gain -= is_uniform(skew, operand(access, POINTERS)) ? 0 : bytes;
        else if (!is_multiple(skew, skew->row, smaller(vector_length(access), larger(per_thread, 1))))
            gain += bytes;
    }
    return gain;
}

static bool choose_row(Skew *skew) {
    for (int i = 0; i < skew->accesses.count; i++) {
        skew->row = find_row(skew, skew->accesses.items[i]);
        bool is_number = skew->row && !skew->row->type.is_pointer && element_count(skew->row->type) == 1;
        if (is_number && count_gain(skew) > 0)
            return true;
    }
    return false;
}

/* Lanes are about to pass each other, so none may touch what another stores. */

static uint64_t arguments_beside(const Skew *skew, const Inst *store) {
    uint64_t arguments = 0;
    for (int i = 0; i < skew->accesses.count; i++)
        if (operand(skew->accesses.items[i], POINTERS) != operand(store, POINTERS))
            arguments |= arguments_of(skew->schedule, skew->accesses.items[i]);
    return arguments;
}

static bool can_separate_stores(const Skew *skew) {
    for (int i = 0; i < skew->accesses.count; i++) {
        const Inst *store = skew->accesses.items[i];
        if (store->op != OP_STORE)
            continue;
        uint64_t reached = with_aliases(skew->schedule, arguments_of(skew->schedule, store));
        if (!is_in_row(skew, store) || reached & arguments_beside(skew, store))
            return false;
    }
    return true;
}

static void separate_stores(const Skew *skew) {
    for (int i = 0; i < skew->accesses.count; i++) {
        const Inst *store = skew->accesses.items[i];
        if (store->op == OP_STORE)
            assume_apart(skew->schedule, arguments_of(skew->schedule, store), arguments_beside(skew, store));
    }
}

/* The rewrite. */

static Value *build_hint(Builder *builder, Value *pointers, Hint kind, int number) {
    Value *hinted = BUILD(builder, OP_HINT, pointers->type, pointers);
    hinted->inst->attributes.hint.kind = kind;
    for (int axis = 0; axis < pointers->type.rank; axis++)
        hinted->inst->attributes.hint.numbers[axis] = pointers->type.shape[axis] > 1 ? number : 1;
    return hinted;
}

/* Returns the length of the longest. */
static int promise_vectors(const Skew *skew) {
    int longest = 1;
    for (int i = 0; i < skew->accesses.count; i++) {
        Inst *access = skew->accesses.items[i];
        if (!is_in_row(skew, access))
            continue;
        Builder builder = builder_before(skew->function, access);
        Value *runs = build_hint(&builder, operand(access, POINTERS), HINT_CONTIGUOUS, vector_length(access));
        access->operands.items[POINTERS] = build_hint(&builder, runs, HINT_MULTIPLE_OF, VECTOR_BYTES);
        longest = larger(longest, vector_length(access));
    }
    return longest;
}

/* The launch proved them of the tiles as they were. */
static void drop_assumptions(const Skew *skew) {
    FOR_EACH_INST (inst, skew->loop->blocks[BODY])
        inst->attributes.flags &= ~(unsigned)ASSUMPTIONS;
}

static void shift_index(const Skew *skew, Value *shift) {
    Block *body = skew->loop->blocks[BODY];
    Value *index = loop_index(skew->loop);
    Builder top = builder_before(skew->function, body->first);
    Value *shifted = build_binary(&top, OP_SUB, index, shift);
    for (Inst *inst = shifted->inst->next; inst; inst = inst->next)
        for (int i = 0; i < inst->operands.count; i++)
            if (operand(inst, i) == index)
                inst->operands.items[i] = shifted;
}

/* As copy_trip, for the lanes that are live. */
static void build_masked_trip(const Skew *skew, Builder *builder, int64_t index, Value *is_live,
                              Value **carried) {
    const Inst *loop = skew->loop;
    Value *start = build_index(builder, loop, index);
    ValueMap map = {0};
    map_value(skew->function, &map, loop_index(loop), start);
    copy_trip(loop, builder, &map, carried);

    for (Inst *copy = start->inst; copy != builder->before; copy = copy->next) {
        if ((copy->op != OP_LOAD && copy->op != OP_STORE) || !has_lanes(skew, data_of(copy)))
            continue;
        Builder before = builder_before(skew->function, copy);
        Value *mask = *mask_of(copy);
        *mask_of(copy) = build_binary(&before, OP_AND, mask, build_reshape(&before, is_live, mask->type));
    }
    for (int i = 0; i < loop->results.count; i++) {
        Value *old = mapped(&map, channel_of(loop, i).outputs[CHANNEL_PARAMETER]);
        Value *keeps_new = build_reshape(builder, is_live, old->type);
        carried[i] = BUILD(builder, OP_SELECT, old->type, keeps_new, carried[i], old);
    }
}

static void build_aligned_trips(const Skew *skew, Builder *builder, Value **carried) {
    Value *start = build_index(builder, skew->loop, skew->bounds.start + skew->bounds.step);
    Inst *loop = build_copy(builder, skew->loop, &(ValueMap){0});
    loop->operands.items[FOR_START] = start;
    for (int i = 0; i < loop->results.count; i++) {
        *channel_of(loop, i).inputs[CHANNEL_INITIAL] = carried[i];
        carried[i] = loop->results.items[i];
    }
}

static void rewrite(const Skew *skew) {
    Inst *loop = skew->loop;
    Bounds bounds = skew->bounds;
    Builder builder = builder_before(skew->function, loop);
    Type row_type = with_axis(scalar_type(I32), 0, (int)bounds.step);
    Value *lanes = build_positions(&builder, row_type, 0);
    Value *row = build_cast(&builder, build_reshape(&builder, skew->row, scalar_type(I32)), I32);
    Value *last_in_vector = build_integer(&builder, row->type, promise_vectors(skew) - 1);
    Value *shift = build_binary(&builder, OP_AND, row, last_in_vector);
    drop_assumptions(skew);
    shift_index(skew, build_cast(&builder, shift, loop_index(loop)->type.dtype));

    Value **carried = NEW_ARRAY(skew->function->compiler, Value *, loop->results.count);
    for (int i = 0; i < loop->results.count; i++)
        carried[i] = *channel_of(loop, i).inputs[CHANNEL_INITIAL];
    int64_t end = bounds.start + count_trips(loop) * bounds.step;
    build_masked_trip(skew, &builder, bounds.start, build_binary(&builder, OP_LE, shift, lanes), carried);
    build_aligned_trips(skew, &builder, carried);
    build_masked_trip(skew, &builder, end, build_binary(&builder, OP_LT, lanes, shift), carried);

    Value *places = build_binary(&builder, OP_ADD, lanes, shift);
    for (int i = 0; i < loop->results.count; i++) {
        Value *moved = build_reshape(&builder, carried[i], row_type);
        Value *back = BUILD(&builder, OP_GATHER, moved->type, moved, places);
        replace_value(loop->results.items[i], build_reshape(&builder, back, carried[i]->type));
    }
    erase_inst(loop);
}

static void skew_loop(Inst *loop, void *context) {
    Schedule *schedule = context;
    Skew skew = {.schedule = schedule, .function = schedule->function, .loop = loop};
    if (!can_copy_trips(schedule, loop, &skew.bounds) || count_trips(loop) < FEWEST_TRIPS)
        return;
    if (skew.bounds.start % VECTOR_BYTES || !only_maps_elements(&skew))
        return;
    if (!choose_row(&skew) || !can_separate_stores(&skew))
        return;
    separate_stores(&skew);
    rewrite(&skew);
    refresh_block(schedule->function->body);
    analyze_schedule(schedule);
}

void skew_loops(Schedule *schedule) {
    /* Rotating takes shared memory, and a barrier. */
    if (schedule->budget.is_frugal || schedule->may_vary)
        return;
    rewrite_insts(schedule, skew_loop);
}

/* A reduction across warps ends in a barrier, at which the whole program waits. Those that do not depend on
 * each other become one reduction of a tuple, which needs no more barriers than one of them did:
 *
 *     before:  a = sum x;  m = a / n;  b = sum y
 *     after:   a, b = sum x, y;  m = a / n
 *
 * Each part keeps its tree of combinations, and so its result. Needs the tiles' layouts. */
#include "gpu/schedule.h"

/* The first reduction's tiles stay in registers until the second. */
enum { MOST_HELD_REGISTERS = 32 };

/* A reduction that is put off, and then what uses it in the meantime. */
typedef struct {
    VECTOR(Inst *) insts;
    ValueMap values; /* Their results, each to itself. */
} Waiters;

static bool crosses_warps(Schedule *schedule, const Inst *inst) {
    if (inst->op != OP_REDUCE)
        return false;
    const Value *source = operand(inst, SOURCE);
    return axis_bits(source->type, inst->attributes.axis) & warp_bits(layout_of(schedule, source));
}

static bool can_wait(Schedule *schedule, const Inst *reduce) {
    int elements = register_count(layout_of(schedule, operand(reduce, SOURCE)));
    return elements * reduce->operands.count <= MOST_HELD_REGISTERS;
}

static bool are_alike(Schedule *schedule, const Inst *first, const Inst *second) {
    if (second->op != OP_REDUCE || first->attributes.axis != second->attributes.axis)
        return false;
    const Value *a = operand(first, SOURCE);
    const Value *b = operand(second, SOURCE);
    return same_shape(a->type, b->type) && same_layout(layout_of(schedule, a), layout_of(schedule, b));
}

static void add_waiter(Function *function, Waiters *waiters, Inst *inst) {
    PUSH(function->compiler, waiters->insts, inst);
    for (int i = 0; i < inst->results.count; i++)
        map_value(function, &waiters->values, inst->results.items[i], inst->results.items[i]);
}

/* A combiner may use scalars from outside it. */
static bool needs_waiter(const Waiters *waiters, const Inst *user) {
    for (int i = 0; i < user->operands.count; i++)
        if (find_mapped(&waiters->values, operand(user, i)))
            return true;
    for (int i = 0; i < user->block_count; i++)
        FOR_EACH_INST (inst, user->blocks[i])
            if (needs_waiter(waiters, inst))
                return true;
    return false;
}

static bool can_be_passed(const Inst *inst) {
    return inst->op == OP_LOAD || (has_flag(inst, PURE) && inst->op != OP_DOT);
}

/* The next reduction that this one can wait for, or NULL. */
static Inst *find_partner(Schedule *schedule, Inst *reduce, Waiters *waiters) {
    add_waiter(schedule->function, waiters, reduce);
    for (Inst *inst = reduce->next; can_be_passed(inst); inst = inst->next) {
        if (needs_waiter(waiters, inst)) {
            if (!has_flag(inst, ELEMENTWISE | VIEW))
                return NULL;
            add_waiter(schedule->function, waiters, inst);
        } else if (are_alike(schedule, reduce, inst)) {
            return inst;
        }
    }
    return NULL;
}

/* A combiner takes all its earlier elements, and then all its later ones. */
static void merge_combiners(Function *function, Inst *merged, Inst *const parts[2]) {
    Block *combiner = add_block(function, merged);
    ValueMap map = {0};
    for (int side = LEFT; side <= RIGHT; side++) {
        for (int part = 0; part < 2; part++) {
            int count = parts[part]->operands.count;
            for (int i = 0; i < count; i++) {
                const Value *parameter = parts[part]->blocks[BODY]->parameters.items[side * count + i];
                map_value(function, &map, parameter, add_parameter(function, combiner, parameter->type));
            }
        }
    }
    Builder builder = builder_at_end(function, combiner, merged->span);
    Values combined = {0};
    for (int part = 0; part < 2; part++) {
        const Block *body = parts[part]->blocks[BODY];
        for (const Inst *inst = body->first; inst != body->last; inst = inst->next)
            build_copy(&builder, inst, &map);
        for (int i = 0; i < body->last->operands.count; i++)
            PUSH(function->compiler, combined, mapped(&map, operand(body->last, i)));
    }
    build_inst(&builder, OP_YIELD, combined.count, combined.items);
}

/* Takes the place of the second. */
static Inst *merge_pair(Schedule *schedule, Inst *const parts[2]) {
    Function *function = schedule->function;
    Builder builder = builder_before(function, parts[1]);
    Inst *merged = build_inst(&builder, OP_REDUCE, 0, NULL);
    merged->attributes = parts[0]->attributes;
    merge_combiners(function, merged, parts);
    for (int part = 0; part < 2; part++) {
        for (int i = 0; i < parts[part]->operands.count; i++) {
            Value *old = parts[part]->results.items[i];
            Value *made = add_result(function, merged, old->type);
            add_operand(function, merged, operand(parts[part], i));
            set_layout(schedule, made, *layout_of(schedule, old));
            replace_value(old, made);
        }
        erase_inst(parts[part]);
    }
    return merged;
}

static bool merge_with_next(Schedule *schedule, Inst *reduce) {
    if (!crosses_warps(schedule, reduce) || !can_wait(schedule, reduce))
        return false;
    Waiters waiters = {0};
    Inst *partner = find_partner(schedule, reduce, &waiters);
    if (!partner)
        return false;
    Inst *merged = merge_pair(schedule, (Inst *[]){reduce, partner});
    for (int i = waiters.insts.count - 1; i > 0; i--)
        move_after(waiters.insts.items[i], merged);
    refresh_block(merged->parent);
    return true;
}

static void merge_in_block(Schedule *schedule, Block *block) {
    for (Inst *inst = block->first; inst;) {
        Inst *previous = inst->previous;
        for (int i = 0; is_control_flow(inst) && i < inst->block_count; i++)
            merge_in_block(schedule, inst->blocks[i]);
        if (merge_with_next(schedule, inst))
            inst = previous ? previous->next : block->first;
        else
            inst = inst->next;
    }
}

void merge_reductions(Schedule *schedule) {
    int value_count = schedule->function->value_count;
    merge_in_block(schedule, schedule->function->body);
    if (schedule->function->value_count > value_count)
        analyze_schedule(schedule);
}

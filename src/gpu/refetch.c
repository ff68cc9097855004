/* A tile of 16-bit floats that a loop reads as fp32 is widened before the loop, and then holds a register for
 * each element throughout. If a dot has left a copy in shared memory anyway, a crowded loop does better to
 * fetch and widen it in every trip than to spill. Needs the tiles' places, and comes before any barrier. */
#include "gpu/schedule.h"

#include "opt/opt.h"

enum { FEWEST_FREED_REGISTERS = 32 };

/* NULL if the loop's own block makes none before it. */
static Value *find_shared_copy(const Value *tile, const Inst *loop) {
    if (is_op(tile, OP_CONVERT))
        tile = source_of(tile);
    for (const Inst *inst = loop->previous; inst; inst = inst->previous)
        if (inst->op == OP_SHARE && operand(inst, SOURCE) == tile)
            return result(inst);
    return NULL;
}

/* The count for the loop is only a floor, so half of the registers is already a crowd. */
static bool crowds(const Schedule *schedule, const Inst *loop, const Value *wide) {
    if (!is_widened_half(wide) || is_defined_inside(wide, loop))
        return false;
    int freed = float_registers(schedule, wide);
    return freed >= FEWEST_FREED_REGISTERS && loop_registers(schedule, loop) + freed > HALF_THE_REGISTERS;
}

static Value *fetch_and_widen(Schedule *schedule, Value *copy, const Value *wide, Inst *user) {
    Builder builder = builder_before(schedule->function, user);
    Layout layout = *layout_of(schedule, wide);
    Value *narrow = BUILD(&builder, OP_FETCH, copy->type, copy);
    Value *widened = build_cast(&builder, narrow, F32);
    set_layout(schedule, narrow, layout);
    set_layout(schedule, widened, layout);
    return widened;
}

static void refetch_operands(Inst *user, void *context) {
    Schedule *schedule = context;
    const Inst *loop = user->parent->owner;
    if (!loop || loop->op != OP_FOR || !has_flag(user, ELEMENTWISE))
        return;
    for (int i = 0; i < user->operands.count; i++) {
        const Value *wide = operand(user, i);
        Value *copy = crowds(schedule, loop, wide) ? find_shared_copy(source_of(wide), loop) : NULL;
        if (copy)
            user->operands.items[i] = fetch_and_widen(schedule, copy, wide, user);
    }
}

void refetch_invariants(Schedule *schedule) {
    if (schedule->budget.is_frugal) /* Each copy must then go as soon as its dot is done. */
        return;
    int value_count = schedule->function->value_count;
    visit_insts(schedule->function->body, refetch_operands, schedule);
    if (schedule->function->value_count == value_count)
        return;
    remove_dead_code(schedule->function);
    analyze_schedule(schedule);
}

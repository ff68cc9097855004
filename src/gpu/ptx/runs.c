#include "gpu/ptx/runs.h"

/* How a value is used between its definition and the end of a run. */
typedef struct {
    const Inst *end;
    int uses;           /* By the run. */
    const Inst *select; /* The innermost lazy one whose arm has all of those, or NULL. */
    bool is_pinned;     /* By an op that stays where it is. */
} Demand;

typedef struct {
    Schedule *schedule;
    const Inst *end;    /* Of the run that is being gathered. */
    PlaceInRun *places; /* By value id, as are the next two. */
    Demand *demands;
    bool *is_gathered;
} Finder;

bool is_lazy_select(const Inst *inst) {
    return inst->op == OP_SELECT && inst->attributes.flags & FLAG_LAZY;
}

/* The prelude's polynomials are where such an fma comes from. */
static bool is_long_mathematics(const Inst *inst) {
    return is_lazy_select(inst) || (inst->op == OP_FMA && result(inst)->type.dtype == F64);
}

/* Work may be put off past these, since none changes a register that it could read, and each reads only its
 * operands. */
static bool can_be_passed(const Inst *inst) {
    return has_flag(inst, PURE) && inst->op != OP_DOT && inst->op != OP_REDUCE && inst->op != OP_SCAN;
}

static bool is_arithmetic(const Inst *inst) {
    return has_flag(inst, ELEMENTWISE) && !result(inst)->type.is_pointer;
}

static bool is_put_off(const Finder *finder, const Inst *inst) {
    return is_arithmetic(inst) && finder->places[result(inst)->id].is_put_off;
}

static Demand *demand_for(Finder *finder, const Value *value) {
    Demand *demand = &finder->demands[value->id];
    if (demand->end != finder->end)
        *demand = (Demand){.end = finder->end};
    return demand;
}

static const Inst *enclosing_select(Finder *finder, const Inst *inst) {
    const Demand *demand = demand_for(finder, result(inst));
    return demand->uses == finder->schedule->uses[result(inst)->id] ? demand->select : NULL;
}

static const Inst *common_select(Finder *finder, const Inst *first, const Inst *second) {
    for (const Inst *outer = first; outer; outer = enclosing_select(finder, outer))
        for (const Inst *other = second; other; other = enclosing_select(finder, other))
            if (outer == other)
                return outer;
    return NULL;
}

static void demand_operands(Finder *finder, const Inst *inst) {
    for (int i = 0; i < inst->operands.count; i++) {
        const Inst *select =
            is_lazy_select(inst) && i == SELECT_IF_TRUE ? inst : enclosing_select(finder, inst);
        Demand *demand = demand_for(finder, operand(inst, i));
        demand->select = demand->uses ? common_select(finder, demand->select, select) : select;
        demand->uses++;
    }
}

static void pin_operands(Finder *finder, const Inst *inst) {
    for (int i = 0; i < inst->operands.count; i++)
        demand_for(finder, operand(inst, i))->is_pinned = true;
}

static int count_elements(const Finder *finder, const Inst *inst) {
    const Value *value = result(inst);
    return value->type.rank ? register_count(layout_of(finder->schedule, value)) : 0;
}

/* Floats join even if the run does not need them. What a sine shares with a cosine would else be pinned. */
static bool joins_run(Finder *finder, const Inst *inst) {
    if (!is_arithmetic(inst) || count_elements(finder, inst) != count_elements(finder, finder->end))
        return false;
    const Demand *demand = demand_for(finder, result(inst));
    bool is_wanted = inst == finder->end || demand->uses || is_float(result(inst)->type.dtype);
    return is_wanted && !demand->is_pinned;
}

/* Going backwards meets all of a value's users before the value. */
static Run gather_run(Finder *finder, const Inst *end) {
    Run run = {0};
    finder->end = end;
    for (const Inst *inst = end; inst && can_be_passed(inst); inst = inst->previous) {
        if (is_put_off(finder, inst))
            continue;
        if (joins_run(finder, inst)) {
            PUSH(finder->schedule->compiler, run, inst);
            finder->is_gathered[result(inst)->id] = true;
            demand_operands(finder, inst);
        } else {
            pin_operands(finder, inst);
        }
    }
    return run;
}

static bool is_long(const Run *run) {
    for (int i = 0; i < run->count; i++)
        if (is_long_mathematics(run->items[i]))
            return true;
    return false;
}

static void put_off(Finder *finder, const Run *run) {
    PlaceInRun *places = finder->places;
    for (int i = 0; i < run->count; i++) {
        const Inst *inst = run->items[i];
        const Inst *select = enclosing_select(finder, inst);
        Run *home = select ? &places[result(select)->id].arm : &places[result(finder->end)->id].run;
        PUSH(finder->schedule->compiler, *home, inst);
        places[result(inst)->id].is_put_off = true;
    }
}

bool has_long_mathematics(const Block *block) {
    FOR_EACH_INST (inst, block)
        if (is_long_mathematics(inst))
            return true;
    return false;
}

static void find_runs_at_end_of_block(Inst *last, void *context) {
    Finder *finder = context;
    if (last != last->parent->last || !has_long_mathematics(last->parent))
        return;
    for (const Inst *inst = last; inst; inst = inst->previous) {
        if (!is_arithmetic(inst) || finder->is_gathered[result(inst)->id])
            continue;
        Run run = gather_run(finder, inst);
        if (is_long(&run))
            put_off(finder, &run);
    }
}

const PlaceInRun *find_runs(Schedule *schedule) {
    int count = schedule->function->value_count;
    Finder finder = {.schedule = schedule,
                     .places = NEW_ARRAY(schedule->compiler, PlaceInRun, count),
                     .demands = NEW_ARRAY(schedule->compiler, Demand, count),
                     .is_gathered = NEW_ARRAY(schedule->compiler, bool, count)};
    visit_insts(schedule->function->body, find_runs_at_end_of_block, &finder);
    return finder.places;
}

/* One role's own code: a copy of the schedule without the other's effects, nor what only those need. */
#include "gpu/schedule.h"

#include "opt/opt.h"

typedef struct {
    Schedule *whole, *part;
    ValueMap map;
    Facts *facts;
} Copier;

static void copy_notes(Copier *copier, Values values) {
    for (int i = 0; i < values.count; i++) {
        const Value *copy = mapped(&copier->map, values.items[i]);
        *placement_of(copier->part, copy) = *placement_of(copier->whole, values.items[i]);
        copier->facts[copy->id] = copier->whole->facts[values.items[i]->id];
    }
}

static void copy_notes_of_inst(Inst *inst, void *copier) {
    copy_notes(copier, inst->results);
    for (int i = 0; i < inst->block_count; i++)
        copy_notes(copier, inst->blocks[i]->parameters);
}

static bool is_for_producer(const Inst *inst) {
    return inst->attributes.flags & (FLAG_PRODUCER_ROLE | FLAG_BOTH_ROLES);
}

/* The producer adds nothing to a condition that it is told. */
static void forget_condition(Function *function, Inst *control_flow) {
    Inst *user = control_flow->op == OP_IF ? control_flow : control_flow->blocks[WHILE_TEST]->last;
    Builder builder = builder_before(function, user);
    user->operands.items[CONDITION] = build_constant(&builder, scalar_type(I1), 0);
}

static void keep_for_producer(Inst *inst, void *function) {
    bool has_effect = inst->op != OP_YIELD && (has_flag(inst, WRITES_MEMORY) || is_volatile(inst));
    if (has_effect && !is_for_producer(inst))
        erase_inst(inst);
    if (is_control_flow(inst) && is_for_producer(inst))
        forget_condition(function, inst);
}

static void keep_for_consumers(Inst *inst, void *unused) {
    (void)unused;
    if (inst->attributes.flags & FLAG_PRODUCER_ROLE)
        erase_inst(inst);
}

Schedule project_role(Schedule *schedule, Role role) {
    Schedule part = *schedule;
    part.placements = (Placements){0};
    part.rings.count = 0;
    Copier copier = {.whole = schedule, .part = &part};
    part.function = copy_and_map_function(schedule->compiler, schedule->function, &copier.map);
    Block *body = part.function->body;
    visit_insts(body, role == ROLE_PRODUCER ? keep_for_producer : keep_for_consumers, part.function);
    remove_dead_code(part.function);

    copier.facts = NEW_ARRAY(schedule->compiler, Facts, part.function->value_count);
    copy_notes(&copier, schedule->function->body->parameters);
    visit_insts(schedule->function->body, copy_notes_of_inst, &copier);
    part.facts = copier.facts;
    part.uses = count_uses(part.function);
    return part;
}

static void note_producer(Inst *inst, void *has_any) {
    *(bool *)has_any |= (inst->attributes.flags & FLAG_PRODUCER_ROLE) != 0;
}

bool has_producer(const Schedule *schedule) {
    bool has_any = false;
    visit_insts(schedule->function->body, note_producer, &has_any);
    return has_any;
}

int count_threads(const Schedule *schedule) {
    return (1 << schedule->thread_bits) + (has_producer(schedule) ? 1 << WARPGROUP_BITS : 0);
}

/* Selects whose condition seldom holds, as for the huge arguments of a sine. What only that arm needs is put
 * off until the select, where a thread branches past it unless one of its elements needs it. */
#include "gpu/ptx/emitter.h"

/* How many of a value's uses are by the rare arm of one select. */
typedef struct {
    const Inst *select;
    int uses;
} Claim;

typedef struct {
    const Schedule *schedule;
    Claim *claims; /* By value id, as is the next. */
    bool *is_deferred;
} Deferral;

/* Work may be put off past these, since none changes a register that it could read. */
static bool can_be_passed(const Inst *inst) {
    return has_flag(inst, PURE) && inst->op != OP_DOT && !is_rare_select(inst);
}

static void claim_use(Deferral *deferral, const Inst *select, const Value *value) {
    Claim *claim = &deferral->claims[value->id];
    if (claim->select != select)
        *claim = (Claim){.select = select};
    claim->uses++;
}

static bool is_only_for(const Deferral *deferral, const Inst *select, const Value *value) {
    const Claim *claim = &deferral->claims[value->id];
    return claim->select == select && claim->uses == deferral->schedule->uses[value->id];
}

static void defer_arm(Inst *select, void *context) {
    Deferral *deferral = context;
    if (!is_rare_select(select))
        return;
    claim_use(deferral, select, operand(select, SELECT_IF_TRUE));
    for (const Inst *inst = select->previous; inst && can_be_passed(inst); inst = inst->previous) {
        if (!has_flag(inst, ELEMENTWISE) || !is_only_for(deferral, select, result(inst)))
            continue;
        deferral->is_deferred[result(inst)->id] = true;
        for (int i = 0; i < inst->operands.count; i++)
            claim_use(deferral, select, operand(inst, i));
    }
}

const bool *find_deferred(const Schedule *schedule) {
    int count = schedule->function->value_count;
    Deferral deferral = {.schedule = schedule,
                         .claims = NEW_ARRAY(schedule->compiler, Claim, count),
                         .is_deferred = NEW_ARRAY(schedule->compiler, bool, count)};
    visit_insts(schedule->function->body, defer_arm, &deferral);
    return deferral.is_deferred;
}

bool is_deferred(const Emitter *emitter, const Inst *inst) {
    return inst->results.count && emitter->is_deferred[result(inst)->id];
}

static void emit_arm(Emitter *emitter, const Inst *select) {
    const Inst *first = select;
    while (first->previous && can_be_passed(first->previous))
        first = first->previous;
    for (const Inst *inst = first; inst != select; inst = inst->next)
        if (is_deferred(emitter, inst))
            emit_inst(emitter, inst);
}

void emit_rare_select(Emitter *emitter, const Inst *select) {
    Code *code = emitter->code;
    Fragment *made = define_value(emitter, result(select));
    int count = register_count(&made->layout);
    Scalar *const *conditions = fragment_of(emitter, operand(select, SELECT_CONDITION))->items;
    Scalar *const *usual = fragment_of(emitter, operand(select, SELECT_IF_FALSE))->items;
    Scalar *any = literal(code, PRED, 0);
    for (int i = 0; i < count; i++) {
        any = bitwise(code, OP_OR, any, conditions[i]);
        made->items[i] = new_variable(code, usual[i]);
    }

    int done = new_label(code);
    perform(code, "$gbra $l", with_mask(code, OP_XOR, any, 1), done);
    open_region(code);
    emit_arm(emitter, select);
    Scalar *const *rare = fragment_of(emitter, operand(select, SELECT_IF_TRUE))->items;
    Scalar **chosen = NEW_ARRAY(code->compiler, Scalar *, count);
    for (int i = 0; i < count; i++)
        chosen[i] = either_of(code, conditions[i], rare[i], usual[i]);
    assign_variables(code, count, made->items, chosen);
    close_region(code);
    place_label(code, done);
}

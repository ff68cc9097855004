/* Long mathematics is written for a strip of a thread's elements at a time. Only one strip's intermediate
 * results are then alive at once, and each strip branches past the arms that none of its elements takes. */
#include "gpu/ptx/emitter.h"

/* One element would have no other to share its constants with, and more would take registers. */
enum { STRIP_ELEMENTS = 2 };

enum { MOST_OPERANDS = 3 };

typedef struct {
    int first, count;
} Strip;

static Fragment strip_of(Fragment fragment, Strip strip) {
    fragment.layout.registers = deposit_bits((uint32_t)strip.count - 1, fragment.layout.registers);
    fragment.items += strip.first;
    return fragment;
}

/* For a moment, the op's tiles are no more than the strip. */
static void emit_op(Emitter *emitter, const Inst *inst, Strip strip) {
    const Value *values[MOST_OPERANDS + 1] = {result(inst)};
    Fragment wholes[MOST_OPERANDS + 1];
    int count = 1;
    for (int i = 0; i < inst->operands.count; i++)
        values[count++] = operand(inst, i);
    for (int i = 0; i < count; i++)
        wholes[i] = *fragment_of(emitter, values[i]);

    for (int i = 0; i < count; i++)
        *fragment_of(emitter, values[i]) = strip_of(wholes[i], strip);
    emit_elements(emitter, inst);
    for (int i = 0; i < count; i++)
        *fragment_of(emitter, values[i]) = wholes[i];
}

static Scalar **items_of(const Emitter *emitter, const Value *value, Strip strip) {
    return fragment_of(emitter, value)->items + strip.first;
}

static void emit_strip(Emitter *emitter, const Run *run, Strip strip);

static void emit_lazy_select(Emitter *emitter, const Inst *select, Strip strip) {
    Code *code = emitter->code;
    Scalar **made = items_of(emitter, result(select), strip);
    Scalar *const *conditions = items_of(emitter, operand(select, SELECT_CONDITION), strip);
    Scalar *const *otherwise = items_of(emitter, operand(select, SELECT_IF_FALSE), strip);
    Scalar *any = literal(code, PRED, 0);
    for (int i = 0; i < strip.count; i++) {
        any = bitwise(code, OP_OR, any, conditions[i]);
        made[i] = new_variable(code, otherwise[i]);
    }

    int done = new_label(code);
    perform(code, "$gbra $l", with_mask(code, OP_XOR, any, 1), done);
    open_region(code);
    emit_strip(emitter, &emitter->places[result(select)->id].arm, strip);
    Scalar *const *arm = items_of(emitter, operand(select, SELECT_IF_TRUE), strip);
    Scalar **chosen = NEW_ARRAY(code->compiler, Scalar *, strip.count);
    for (int i = 0; i < strip.count; i++)
        chosen[i] = either_of(code, conditions[i], arm[i], otherwise[i]);
    assign_variables(code, strip.count, made, chosen);
    close_region(code);
    place_label(code, done);
}

static void emit_strip(Emitter *emitter, const Run *run, Strip strip) {
    for (int i = run->count - 1; i >= 0; i--) {
        const Inst *inst = run->items[i];
        if (!strip.first)
            define_value(emitter, result(inst));
        if (is_lazy_select(inst))
            emit_lazy_select(emitter, inst, strip);
        else
            emit_op(emitter, inst, strip);
    }
}

bool is_put_off(const Emitter *emitter, const Inst *inst) {
    return inst->results.count && emitter->places[result(inst)->id].is_put_off;
}

void emit_run_if_complete(Emitter *emitter, const Inst *inst) {
    const Run *run = &emitter->places[result(inst)->id].run;
    if (!run->count)
        return;
    int elements = register_count(&define_value(emitter, result(inst))->layout);
    int count = smaller(elements, STRIP_ELEMENTS);
    for (int first = 0; first < elements; first += count)
        emit_strip(emitter, run, (Strip){first, count});
}

/* A GPU compares 64-bit integers in two instructions, and divides them in dozens. Where both operands are
 * known to fit in 32 bits, this works on their low words. The high words of what led up to them are then
 * unused, and the assembler drops those. Reductions and scans also pass half as much between threads. Leaves
 * dead code behind. */
#include "opt/opt.h"
#include "opt/ranges.h"

typedef struct {
    Function *function;
    ConstantRanges ranges;
} Narrower;

/* The i32 that the value is only a widening of, but for broadcasts; or NULL. */
static Value *narrow_source(const Value *value) {
    if (is_op(value, OP_BROADCAST))
        return narrow_source(source_of(value));
    return is_op(value, OP_CAST) && source_of(value)->type.dtype == I32 ? source_of(value) : NULL;
}

static bool is_needlessly_wide(const Narrower *narrower, const Value *value) {
    if (value->type.is_pointer || value->type.dtype != I64)
        return false;
    return constant_range(&narrower->ranges, value).is_known || narrow_source(value);
}

static Value *low_word(Builder *builder, Value *value) {
    Value *source = narrow_source(value);
    return source ? build_broadcast(builder, source, value->type) : build_cast(builder, value, I32);
}

static bool can_narrow(const Narrower *narrower, const Inst *inst) {
    bool divides = inst->op == OP_DIV || inst->op == OP_REM;
    if (!divides && !compares(inst->op))
        return false;
    /* Dividing the lowest i32 by -1 needs a bit more. */
    if (divides && constant_range(&narrower->ranges, operand(inst, RIGHT)).low <= 0)
        return false;
    return is_needlessly_wide(narrower, operand(inst, LEFT)) &&
           is_needlessly_wide(narrower, operand(inst, RIGHT));
}

/* Reductions and scans that only choose among indices, as a running argmax does. */

/* The instruction's operands that are among `values`, as a bit for each. */
static unsigned operands_among(const Inst *inst, Values values) {
    unsigned among = 0;
    for (int i = 0; i < inst->operands.count; i++)
        among |= is_among(operand(inst, i), values) ? 1u << i : 0;
    return among;
}

/* The values in a combiner that are elements of tile `index`. None, unless all that it does with them is to
 * compare them with each other and to yield one. */
static Values find_choices(Compiler *compiler, const Block *combiner, int index) {
    Values choices = {0};
    int tiles = combiner->last->operands.count;
    for (int i = index; i < combiner->parameters.count; i += tiles)
        PUSH(compiler, choices, combiner->parameters.items[i]);
    for (Inst *inst = combiner->first; inst != combiner->last; inst = inst->next) {
        unsigned among = operands_among(inst, choices);
        bool chooses = inst->op == OP_SELECT && among == (1u << SELECT_IF_TRUE | 1u << SELECT_IF_FALSE);
        bool weighs = compares(inst->op) && among == (1u << LEFT | 1u << RIGHT);
        if (inst->block_count || (among && !chooses && !weighs))
            return (Values){0};
        if (chooses)
            PUSH(compiler, choices, result(inst));
    }
    for (int i = 0; i < tiles; i++)
        if (is_among(operand(combiner->last, i), choices) != (i == index))
            return (Values){0};
    return choices;
}

static void narrow_choice(Narrower *narrower, Inst *inst, int index) {
    Function *function = narrower->function;
    Value *tile = operand(inst, index);
    if (!is_needlessly_wide(narrower, tile))
        return;
    Values choices = find_choices(function->compiler, inst->blocks[BODY], index);
    if (!choices.count)
        return;
    for (int i = 0; i < choices.count; i++)
        choices.items[i]->type.dtype = I32;
    Builder builder = builder_before(function, inst);
    inst->operands.items[index] = low_word(&builder, tile);

    Value *wide = inst->results.items[index];
    Value *narrow = renew_result(function, inst, index, with_dtype(wide->type, I32));
    builder = builder_after(function, narrow);
    replace_value(wide, build_cast(&builder, narrow, I64));
}

static void narrow_inst(Inst *inst, void *context) {
    Narrower *narrower = context;
    Function *function = narrower->function;
    note_range(function->compiler, &narrower->ranges, inst);
    if (inst->op == OP_REDUCE || inst->op == OP_SCAN)
        for (int i = 0; i < inst->operands.count; i++)
            narrow_choice(narrower, inst, i);
    if (!can_narrow(narrower, inst))
        return;
    Builder builder = builder_before(function, inst);
    Value *left = low_word(&builder, operand(inst, LEFT));
    Value *right = low_word(&builder, operand(inst, RIGHT));
    Value *narrow = build_binary(&builder, inst->op, left, right);
    narrow->inst->attributes = inst->attributes;
    Value *outcome = build_cast(&builder, narrow, result(inst)->type.dtype);
    replace_value(result(inst), outcome);
    copy_range(function->compiler, &narrower->ranges, result(inst), outcome);
}

void narrow_integers(Function *function) {
    visit_insts(function->body, narrow_inst, &(Narrower){.function = function});
}

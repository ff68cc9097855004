/* A GPU compares 64-bit integers in two instructions, and divides them in dozens. Where both operands are
 * known to fit in 32 bits, this works on their low words. The high words of what led up to them are then
 * unused, and the assembler drops those. Leaves dead code behind. */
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

static bool fits(const Narrower *narrower, const Value *value) {
    return constant_range(&narrower->ranges, value).is_known || narrow_source(value);
}

static Value *low_word(Builder *builder, Value *value) {
    Value *source = narrow_source(value);
    return source ? build_broadcast(builder, source, value->type) : build_cast(builder, value, I32);
}

static bool can_narrow(const Narrower *narrower, const Inst *inst) {
    switch (inst->op) {
    case OP_DIV:
    case OP_REM: /* Dividing the lowest i32 by -1 needs a bit more. */
        if (constant_range(&narrower->ranges, operand(inst, RIGHT)).low <= 0)
            return false;
        break;
    case OP_EQ:
    case OP_NE:
    case OP_LT:
    case OP_LE: break;
    default: return false;
    }
    Type type = operand(inst, LEFT)->type;
    if (type.is_pointer || type.dtype != I64)
        return false;
    return fits(narrower, operand(inst, LEFT)) && fits(narrower, operand(inst, RIGHT));
}

static void narrow_inst(Inst *inst, void *context) {
    Narrower *narrower = context;
    Function *function = narrower->function;
    note_range(function->compiler, &narrower->ranges, inst);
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

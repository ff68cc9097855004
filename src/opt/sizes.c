/* Specialisation on the values of sizes. Kernels are written for any size, yet with the size known a loop
 * over a row's blocks often has one trip, and a mask no false lane. Nothing here changes how a float is
 * rounded. */
#include "opt/opt.h"

static void mark_sources(const Value *value, bool *is_size, int depth) {
    if (value->type.is_pointer || is_float(value->type.dtype))
        return;
    if (!value->inst && !value->block->owner)
        is_size[value->index] = true;
    for (int i = 0; value->inst && depth && has_flag(value->inst, PURE) && i < value->inst->operands.count;
         i++)
        mark_sources(operand(value->inst, i), is_size, depth - 1);
}

enum { DEEPEST_SOURCE = 6 };

static void mark_sizes(Inst *inst, void *is_size) {
    if (inst->op == OP_FOR || inst->op == OP_LT || inst->op == OP_LE)
        mark_sources(operand(inst, FOR_STOP), is_size, DEEPEST_SOURCE);
}

const bool *find_sizes(Function *function) {
    bool *is_size = NEW_ARRAY(function->compiler, bool, function->parameters.count);
    visit_insts(function->body, mark_sizes, is_size);
    return is_size;
}

static bool is_plain_sum(const Inst *inst) {
    const Inst *only = inst->op == OP_REDUCE ? sole_inst(inst->blocks[BODY]) : NULL;
    return only && only->op == OP_ADD;
}

/* A loop of one trip leaves `sum(zeros + x)`. Adding zero changes only the sign of a zero, and adding it to
 * the sum instead changes that alike. */
static void add_zero_after_summing(Inst *sum, void *function) {
    const Inst *add = is_plain_sum(sum) ? operand(sum, SOURCE)->inst : NULL;
    if (!add || add->op != OP_ADD || !is_constant_equal(operand(add, RIGHT), 0))
        return;
    Builder builder = builder_before(function, sum);
    Inst *copy = build_copy(&builder, sum, &(ValueMap){0});
    copy->operands.items[LEFT] = operand(add, LEFT);
    replace_value(result(sum), build_binary(&builder, OP_ADD, result(copy),
                                            build_constant(&builder, result(sum)->type, 0)));
}

void fix_sizes(Function *function, const bool *is_size, const uint64_t *bits) {
    Builder builder = builder_before(function, function->body->first);
    for (int i = 0; i < function->parameters.count; i++) {
        Value *parameter = function->body->parameters.items[i];
        if (is_size[i])
            replace_value(parameter, build_constant(&builder, parameter->type, bits[i]));
    }
    simplify(function);
    visit_insts(function->body, add_zero_after_summing, function);
    remove_dead_code(function);
}

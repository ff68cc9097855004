/* Whether a product is rounded before it is added to something. Left alone, that is up to the back end. */
#include "opt/opt.h"

static bool is_float_op(const Inst *inst, Op op) {
    return inst && inst->op == op && is_float(result(inst)->type.dtype);
}

/* Adding -0 changes no number, and nothing is fused with what is fused already. */
static void round_product(Inst *inst, void *function) {
    if (!is_float_op(inst, OP_MUL))
        return;
    Builder builder = builder_before(function, inst);
    Type type = result(inst)->type;
    replace_value(result(inst), BUILD(&builder, OP_FMA, type, operand(inst, LEFT), operand(inst, RIGHT),
                                      build_float(&builder, type, -0.0)));
    erase_inst(inst);
}

void forbid_fusion(Function *function) {
    visit_insts(function->body, round_product, function);
}

static Value *negated(Builder *builder, Value *value) {
    return build_binary(builder, OP_MUL, value, build_float(builder, value->type, -1));
}

static void fuse_half_product(Inst *inst, void *function) {
    bool subtracts = is_float_op(inst, OP_SUB);
    if ((!subtracts && !is_float_op(inst, OP_ADD)) || element_bytes(result(inst)->type) != 2)
        return;
    int side = !is_op(operand(inst, LEFT), OP_MUL);
    const Inst *product = operand(inst, side)->inst;
    if (!is_float_op(product, OP_MUL) || product->parent != inst->parent)
        return;
    Builder builder = builder_before(function, inst);
    Value *factor = operand(product, LEFT);
    Value *term = operand(inst, !side);
    if (subtracts)
        *(side ? &factor : &term) = negated(&builder, side ? factor : term);
    replace_value(result(inst), BUILD(&builder, OP_FMA, term->type, factor, operand(product, RIGHT), term));
}

void fuse_half_products(Function *function) {
    visit_insts(function->body, fuse_half_product, function);
}

/* `acc += tl.dot(a, b)` arrives as a dot onto zeros and an add. Tensor cores add for nothing, and the
 * separate sum would need a second accumulator's worth of registers. fp8 is the exception: Hopper sums its
 * products in far fewer bits than fp32 has, and kernels write the add precisely to keep the total out of
 * that. */
#include "opt/opt.h"

typedef struct {
    Function *function;
    const int *uses;
    int counted; /* Values from here on are new. */
} Fuser;

static void fuse(Inst *add, void *context) {
    const Fuser *fuser = context;
    for (int side = 0; add->op == OP_ADD && side < 2; side++) {
        Value *product = operand(add, side);
        Inst *dot = product->inst;
        if (!is_op(product, OP_DOT) || product->id >= fuser->counted || fuser->uses[product->id] != 1 ||
            dot->parent != add->parent || !is_constant_equal(operand(dot, DOT_ACCUMULATOR), 0) ||
            is_fp8(operand(dot, DOT_A)->type.dtype))
            continue;
        Builder builder = builder_before(fuser->function, add);
        builder.span = dot->span;
        Value *sum = BUILD(&builder, OP_DOT, product->type, operand(dot, DOT_A), operand(dot, DOT_B),
                           operand(add, !side));
        sum->inst->attributes = dot->attributes;
        replace_value(result(add), sum);
        erase_inst(add);
        erase_inst(dot);
        return;
    }
}

void fuse_accumulators(Function *function) {
    visit_insts(
        function->body, fuse,
        &(Fuser){.function = function, .uses = count_uses(function), .counted = function->value_count});
}

/* Rewrites, in the IR's own terms, what the later stages would otherwise need cases for. */
#include "gpu/kernel.h"

static void require_powers_of_two(const Kernel *kernel, const Inst *inst) {
    for (int i = 0; i < inst->results.count; i++)
        if (!is_power_of_two((uint64_t)element_count(inst->results.items[i]->type)))
            fail_at(
                kernel->compiler, inst->span,
                (Diagnostic){.message = format(kernel->compiler,
                                               "a GPU tile's extents must be powers of two, but this is %s",
                                               type_text(kernel->compiler, inst->results.items[i]->type)),
                             .hint = "round each extent up and mask the extra elements"});
}

/* Where the new axis lands in registers the condition is constant, and no instruction is left. */
static Value *join_by_select(Builder *builder, const Inst *join) {
    Type type = result(join)->type, half = type;
    half.shape[type.rank - 1] = 1;
    Value *halves[2], *is_second = build_cast(builder, build_positions(builder, type, type.rank - 1), I1);
    for (int i = 0; i < 2; i++)
        halves[i] = build_broadcast(builder, build_reshape(builder, operand(join, i), half), type);
    return BUILD(builder, OP_SELECT, type, is_second, halves[1], halves[0]);
}

/* fp16 holds both fp8 types exactly, and narrow accumulators are summed in fp32. */
static Value *widen_dot(const Kernel *kernel, Builder *builder, const Inst *dot) {
    Dtype input = operand(dot, 0)->type.dtype, output = result(dot)->type.dtype;
    Dtype wide_input = is_fp8(input) && !plan_dot(kernel, dot).uses_warpgroups ? F16 : input,
          wide_output = output == F16 || output == BF16 ? F32 : output;
    if (wide_input == input && wide_output == output)
        return NULL;
    Value *a = build_cast(builder, operand(dot, 0), wide_input);
    Value *b = wide_input == input ? operand(dot, 1) : build_cast(builder, operand(dot, 1), wide_input);
    Value *c = build_cast(builder, operand(dot, 2), wide_output),
          *sum = BUILD(builder, OP_DOT, c->type, a, b, c);
    sum->inst->attributes = dot->attributes;
    return build_cast(builder, sum, output);
}

static void legalize_inst(Inst *inst, void *context) {
    Kernel *kernel = context;
    require_powers_of_two(kernel, inst);
    Builder builder = builder_before(kernel->function, inst);
    Value *legal = inst->op == OP_JOIN  ? join_by_select(&builder, inst)
                   : inst->op == OP_DOT ? widen_dot(kernel, &builder, inst)
                                        : NULL;
    if (legal)
        replace_value(result(inst), legal);
}

void legalize(Kernel *kernel) {
    visit_insts(kernel->function->body, legalize_inst, kernel);
}

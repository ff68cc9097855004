/* Loops and branches. Their conditions are scalars, which all threads agree on. */
#include "gpu/ptx/emitter.h"

/* Makes the registers that stand for each channel, holding its first input if `is_loop`. */
static void open_channels(Emitter *emitter, const Inst *inst, bool is_loop) {
    for (int i = 0; i < inst->results.count; i++) {
        Channel channel = channel_of(inst, i);
        Fragment *carried = define_value(emitter, channel.outputs[0]);
        for (int j = 0; j < register_count(&carried->layout); j++)
            carried->items[j] =
                is_loop ? new_variable(emitter->code, fragment_of(emitter, *channel.inputs[0])->items[j])
                        : new_register(emitter->code, class_of(carried->type));
        for (int j = 1; j < channel.output_count; j++)
            *fragment_of(emitter, channel.outputs[j]) = *carried;
    }
}

static void emit_yield(Emitter *emitter, const Block *block) {
    Compiler *compiler = emitter->code->compiler;
    VECTOR(Scalar *) variables = {0}, values = {0};
    for (int i = 0; i < block->last->operands.count; i++) {
        const Fragment *carried = fragment_of(emitter, block->owner->results.items[i]);
        for (int j = 0; j < register_count(&carried->layout); j++) {
            PUSH(compiler, variables, carried->items[j]);
            PUSH(compiler, values, fragment_of(emitter, operand(block->last, i))->items[j]);
        }
    }
    assign_variables(emitter->code, variables.count, variables.items, values.items);
}

static void jump_unless(Code *code, Scalar *condition, int label) {
    if (!is_literal(condition, 1))
        perform(code, "$gbra.uni L$d", with_mask(code, OP_XOR, condition, 1), label);
}

static Scalar *is_within(const Emitter *emitter, const Inst *loop, Scalar *index) {
    Code *code = emitter->code;
    Dtype dtype = operand(loop, 0)->type.dtype;
    Scalar *stop = scalar_of(emitter, operand(loop, 1)), *step = scalar_of(emitter, operand(loop, 2));
    Scalar *counts_down = calculate(code, OP_LT, 0, dtype, (Scalar *[]){step, literal(code, step->class, 0)});
    Scalar *above = calculate(code, OP_LT, 0, dtype, (Scalar *[]){stop, index});
    return either_of(code, counts_down, above, calculate(code, OP_LT, 0, dtype, (Scalar *[]){index, stop}));
}

static void note_heavy(Inst *inst, void *is_heavy) {
    *(bool *)is_heavy |= inst->op == OP_DOT || inst->op == OP_AWAIT;
}

void emit_for(Emitter *emitter, const Inst *loop) {
    Code *code = emitter->code;
    Block *body = loop->blocks[0];
    int again = new_label(code), done = new_label(code);
    Scalar *start = scalar_of(emitter, operand(loop, 0)), *index = new_variable(code, start);
    define_value(emitter, body->parameters.items[0])->items[0] = index;
    open_channels(emitter, loop, true);
    jump_unless(code, is_within(emitter, loop, start), done);
    open_region(code);
    place_label(code, again);
    bool is_heavy = false;
    visit_insts(body, note_heavy, &is_heavy);
    if (is_heavy) /* Unrolling would gain nothing, and cost registers and assembly time. */
        perform(code, ".pragma \"nounroll\"");
    emit_block(emitter, body);
    Scalar *next = plus(code, index, scalar_of(emitter, operand(loop, 2))),
           *goes_on = is_within(emitter, loop, next);
    emit_yield(emitter, body);
    assign_variables(code, 1, &index, &next);
    perform(code, "$gbra.uni L$d", goes_on, again);
    close_region(code);
    place_label(code, done);
}

void emit_while(Emitter *emitter, const Inst *loop) {
    Code *code = emitter->code;
    int again = new_label(code), done = new_label(code);
    open_channels(emitter, loop, true);
    open_region(code);
    place_label(code, again);
    emit_block(emitter, loop->blocks[0]);
    jump_unless(code, scalar_of(emitter, operand(loop->blocks[0]->last, 0)), done);
    emit_block(emitter, loop->blocks[1]);
    emit_yield(emitter, loop->blocks[1]);
    perform(code, "bra.uni L$d", again);
    close_region(code);
    place_label(code, done);
}

void emit_if(Emitter *emitter, const Inst *branch) {
    Code *code = emitter->code;
    int labels[] = {new_label(code), new_label(code)};
    open_channels(emitter, branch, false);
    jump_unless(code, scalar_of(emitter, operand(branch, 0)), labels[0]);
    for (int arm = 0; arm < 2; arm++) {
        open_region(code);
        emit_block(emitter, branch->blocks[arm]);
        emit_yield(emitter, branch->blocks[arm]);
        if (arm == 0)
            perform(code, "bra.uni L$d", labels[1]);
        close_region(code);
        place_label(code, labels[arm]);
    }
}

/* Loops and branches. Their conditions are scalars, which all threads agree on. */
#include "gpu/ptx/emitter.h"

/* Narrow elements cross from block to block packed in words, as they came from memory and will go on. */
static uint32_t packed_bits(const Fragment *fragment) {
    int spare = fragment->type.dtype == I1 ? 0 : 2 - trailing_zeros((uint64_t)element_bytes(fragment->type));
    uint32_t bits = deposit_bits((uint32_t)low_bits(larger(spare, 0)), fragment->layout.registers);
    return count_bits(bits) == spare ? bits : 0;
}

typedef VECTOR(Scalar *) Scalars;

static void add_registers(const Emitter *emitter, Scalars *list, const Value *value) {
    const Fragment *fragment = fragment_of(emitter, value);
    uint32_t packed = packed_bits(fragment);
    FOR_EACH_SUBSET (index, fragment->layout.registers ^ packed)
        PUSH(emitter->code->compiler, *list,
             packed ? pack_vector(emitter, fragment, index, packed).items[0] : *item_at(fragment, index));
}

/* The registers that hold all the channels of a loop, set to their first values, or of an if. */
static Scalars open_channels(Emitter *emitter, const Inst *inst) {
    Scalars variables = {0};
    for (int i = 0; i < inst->results.count && inst->op != OP_IF; i++)
        add_registers(emitter, &variables, *channel_of(inst, i).inputs[0]);
    for (int i = 0; i < variables.count; i++)
        variables.items[i] = new_variable(emitter->code, variables.items[i]);
    for (int i = 0; i < inst->results.count && inst->op == OP_IF; i++) {
        const Fragment *made = define_value(emitter, inst->results.items[i]);
        FOR_EACH_SUBSET (index, made->layout.registers ^ packed_bits(made))
            PUSH(emitter->code->compiler, variables,
                 new_register(emitter->code, packed_bits(made) ? B32 : class_of(made->type)));
    }
    return variables;
}

/* Defines output `output` of each channel: its result, or its parameter in a block. */
static void read_channels(Emitter *emitter, const Inst *inst, int output, const Scalars *variables) {
    for (int i = 0, next = 0; i < inst->results.count; i++) {
        Channel channel = channel_of(inst, i);
        Fragment *made = define_value(emitter, channel.outputs[output]);
        uint32_t packed = packed_bits(made);
        FOR_EACH_SUBSET (index, made->layout.registers ^ packed) {
            *item_at(made, index) = variables->items[next++];
            if (packed)
                unpack_vector(emitter, made, index, packed, &(Words){1, 4, {*item_at(made, index)}});
        }
    }
}

static void emit_yield(Emitter *emitter, const Block *block, const Scalars *variables) {
    Scalars values = {0};
    for (int i = 0; i < block->last->operands.count; i++)
        add_registers(emitter, &values, operand(block->last, i));
    assign_variables(emitter->code, variables->count, variables->items, values.items);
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
    *(bool *)is_heavy |= inst->op == OP_DOT || is_copy(inst);
}

void emit_for(Emitter *emitter, const Inst *loop) {
    Code *code = emitter->code;
    Block *body = loop->blocks[0];
    int again = new_label(code), done = new_label(code);
    Scalar *start = scalar_of(emitter, operand(loop, 0)), *index = new_variable(code, start);
    define_value(emitter, body->parameters.items[0])->items[0] = index;
    Scalars variables = open_channels(emitter, loop);
    jump_unless(code, is_within(emitter, loop, start), done);
    open_region(code);
    place_label(code, again);
    bool is_heavy = false;
    visit_insts(body, note_heavy, &is_heavy);
    if (is_heavy) /* Unrolling would gain nothing, and cost registers and assembly time. */
        perform(code, ".pragma \"nounroll\"");
    read_channels(emitter, loop, 1, &variables);
    emit_block(emitter, body);
    Scalar *next = plus(code, index, scalar_of(emitter, operand(loop, 2))),
           *goes_on = is_within(emitter, loop, next);
    emit_yield(emitter, body, &variables);
    assign_variables(code, 1, &index, &next);
    perform(code, "$gbra.uni L$d", goes_on, again);
    close_region(code);
    place_label(code, done);
    read_channels(emitter, loop, 0, &variables);
}

void emit_while(Emitter *emitter, const Inst *loop) {
    Code *code = emitter->code;
    int again = new_label(code), done = new_label(code);
    Scalars variables = open_channels(emitter, loop);
    open_region(code);
    place_label(code, again);
    read_channels(emitter, loop, 1, &variables);
    read_channels(emitter, loop, 2, &variables);
    emit_block(emitter, loop->blocks[0]);
    jump_unless(code, scalar_of(emitter, operand(loop->blocks[0]->last, 0)), done);
    emit_block(emitter, loop->blocks[1]);
    emit_yield(emitter, loop->blocks[1], &variables);
    perform(code, "bra.uni L$d", again);
    close_region(code);
    place_label(code, done);
    read_channels(emitter, loop, 0, &variables);
}

void emit_if(Emitter *emitter, const Inst *branch) {
    Code *code = emitter->code;
    int labels[] = {new_label(code), new_label(code)};
    Scalars variables = open_channels(emitter, branch);
    jump_unless(code, scalar_of(emitter, operand(branch, 0)), labels[0]);
    for (int arm = 0; arm < 2; arm++) {
        open_region(code);
        emit_block(emitter, branch->blocks[arm]);
        emit_yield(emitter, branch->blocks[arm], &variables);
        if (arm == 0)
            perform(code, "bra.uni L$d", labels[1]);
        close_region(code);
        place_label(code, labels[arm]);
    }
    read_channels(emitter, branch, 0, &variables);
}

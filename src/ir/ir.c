/* The structure of the IR: making, linking and asking about instructions, blocks and values. */
#include "ir/ir.h"

#include "base/bits.h"

#define AS_INFO(id, text, operands, rule, flags) [OP_##id] = {text, operands, flags},
const OpInfo op_info[OP_COUNT] = {EFT_OPS(AS_INFO)};

Function *new_function(Compiler *compiler, const char *name, Span span) {
    Function *function = NEW(compiler, Function);
    *function = (Function){.compiler = compiler, .name = name, .span = span, .body = NEW(compiler, Block)};
    return function;
}

Value *add_argument(Function *function, Type type, Parameter parameter) {
    PUSH(function->compiler, function->parameters, parameter);
    return add_parameter(function, function->body, type);
}

int append_text(Function *function, const char *text) {
    PUSH(function->compiler, function->texts, text);
    return function->texts.count - 1;
}

Inst *new_inst(Function *function, Op op, Span span) {
    Inst *inst = NEW(function->compiler, Inst);
    inst->op = op;
    inst->span = span;
    return inst;
}

void add_operand(Function *function, Inst *inst, Value *value) {
    PUSH(function->compiler, inst->operands, value);
}

static Value *add_value(Function *function, Values *list, Type type) {
    Value *value = NEW(function->compiler, Value);
    *value = (Value){.type = type, .id = function->value_count++, .index = list->count};
    PUSH(function->compiler, *list, value);
    return value;
}

Value *add_result(Function *function, Inst *inst, Type type) {
    Value *value = add_value(function, &inst->results, type);
    value->inst = inst;
    return value;
}

Value *renew_result(Function *function, Inst *inst, int index, Type type) {
    Value *value = add_result(function, inst, type);
    inst->results.count--;
    inst->results.items[index] = value;
    value->index = index;
    return value;
}

Block *add_block(Function *function, Inst *owner) {
    Block *block = NEW(function->compiler, Block);
    block->owner = owner;
    owner->blocks[owner->block_count++] = block;
    return block;
}

Value *add_parameter(Function *function, Block *block, Type type) {
    Value *value = add_value(function, &block->parameters, type);
    value->block = block;
    return value;
}

/* Makes the two neighbours in a block. NULL stands for its start or its end. */
static void link_insts(Block *block, Inst *earlier, Inst *later) {
    if (earlier)
        earlier->next = later;
    else
        block->first = later;
    if (later)
        later->previous = earlier;
    else
        block->last = earlier;
}

void insert_inst(Block *block, Inst *before, Inst *inst) {
    inst->parent = block;
    link_insts(block, before ? before->previous : block->last, inst);
    link_insts(block, inst, before);
}

void erase_inst(Inst *inst) {
    link_insts(inst->parent, inst->previous, inst->next);
}

void move_before(Inst *inst, Inst *point) {
    erase_inst(inst);
    insert_inst(point->parent, point, inst);
}

void move_after(Inst *inst, Inst *point) {
    erase_inst(inst);
    insert_inst(point->parent, point->next, inst);
}

void replace_value(Value *old, Value *replacement) {
    old->replacement = old == replacement ? NULL : replacement;
}

void refresh_operands(Inst *inst) {
    for (int i = 0; i < inst->operands.count; i++)
        while (operand(inst, i)->replacement)
            inst->operands.items[i] = operand(inst, i)->replacement;
}

void refresh_block(Block *block) {
    FOR_EACH_INST (inst, block) {
        refresh_operands(inst);
        for (int i = 0; i < inst->block_count; i++)
            refresh_block(inst->blocks[i]);
    }
}

Inst *ancestor_in(const Block *block, Inst *inst) {
    while (inst && inst->parent != block)
        inst = inst->parent->owner;
    return inst;
}

bool is_defined_inside(const Value *value, const Inst *owner) {
    for (const Block *block = defining_block(value); block->owner; block = block->owner->parent)
        if (block->owner == owner)
            return true;
    return false;
}

bool contains_flag(const Inst *inst, unsigned flags) {
    for (int i = 0; i < inst->block_count; i++)
        FOR_EACH_INST (inner, inst->blocks[i])
            if (inner->op != OP_YIELD && contains_flag(inner, flags))
                return true;
    return has_flag(inst, flags);
}

const Inst *find_op(const Block *block, Op op) {
    FOR_EACH_INST (inst, block) {
        const Inst *found = inst->op == op ? inst : NULL;
        for (int i = 0; !found && i < inst->block_count; i++)
            found = find_op(inst->blocks[i], op);
        if (found)
            return found;
    }
    return NULL;
}

bool is_constant(const Value *value, uint64_t *bits) {
    while (value->inst && has_flag(value->inst, VIEW))
        value = source_of(value);
    if (!value->inst || value->inst->op != OP_CONSTANT)
        return false;
    *bits = value->inst->attributes.bits;
    return true;
}

const Inst *sole_inst_for(const Block *combiner, int index) {
    const Inst *only = operand(combiner->last, index)->inst;
    if (!only || only->operands.count != 2)
        return NULL;
    const Value *earlier = combiner->parameters.items[index];
    const Value *later = combiner->parameters.items[combiner->parameters.count / 2 + index];
    int side = operand(only, LEFT) == earlier ? LEFT : RIGHT;
    return operand(only, side) == earlier && operand(only, !side) == later ? only : NULL;
}

const Inst *sole_inst(const Block *combiner) {
    bool is_sole = combiner->parameters.count == 2 && sole_inst_for(combiner, 0) == combiner->first;
    return is_sole ? combiner->first : NULL;
}

bool is_signed_constant(const Value *value, int64_t *number) {
    uint64_t bits;
    if (!is_constant(value, &bits))
        return false;
    *number = sign_extend(bits, dtype_info[value->type.dtype].bits);
    return true;
}

bool is_constant_equal(const Value *value, uint64_t bits) {
    uint64_t actual = 0;
    return is_constant(value, &actual) && actual == bits;
}

Value *uniform_source(Value *value) {
    while (value->type.rank && value->inst && has_flag(value->inst, VIEW))
        value = source_of(value);
    return value->type.rank ? NULL : value;
}

WindowOperands window_operands(const Inst *access) {
    const Value *data = access->op == OP_LOAD_WINDOW ? result(access) : operand(access, WINDOW_VALUE);
    WindowOperands window = {.tile = data->type, .extents = access->operands.items + WINDOW_EXTENTS};
    window.strides = window.extents + window.tile.rank;
    window.offsets = window.strides + window.tile.rank;
    return window;
}

static void count_block_uses(const Block *block, int *counts) {
    FOR_EACH_INST (inst, block) {
        for (int i = 0; i < inst->operands.count; i++)
            counts[operand(inst, i)->id]++;
        for (int i = 0; i < inst->block_count; i++)
            count_block_uses(inst->blocks[i], counts);
    }
}

int *count_uses(const Function *function) {
    int *counts = NEW_ARRAY(function->compiler, int, function->value_count);
    count_block_uses(function->body, counts);
    return counts;
}

void visit_insts(Block *block, void (*visit)(Inst *, void *), void *context) {
    FOR_EACH_INST (inst, block) {
        refresh_operands(inst);
        for (int i = 0; i < inst->block_count; i++)
            visit_insts(inst->blocks[i], visit, context);
        visit(inst, context);
    }
}

Channel channel_of(const Inst *inst, int index) {
    Block *first = inst->blocks[0];
    Block *last = inst->blocks[inst->block_count - 1];
    Channel channel = {
        .inputs[CHANNEL_YIELDED] = &last->last->operands.items[index],
        .outputs[CHANNEL_RESULT] = inst->results.items[index],
    };
    switch (inst->op) {
    case OP_IF:
        channel.inputs[IF_THEN] = &first->last->operands.items[index];
        channel.output_count = 1;
        break;
    case OP_FOR:
        channel.inputs[CHANNEL_INITIAL] = &inst->operands.items[FOR_CARRIED + index];
        channel.outputs[CHANNEL_PARAMETER] = first->parameters.items[1 + index];
        channel.output_count = 2;
        break;
    default:
        channel.inputs[CHANNEL_INITIAL] = &inst->operands.items[index];
        channel.outputs[CHANNEL_PARAMETER] = first->parameters.items[index];
        channel.outputs[CHANNEL_SECOND_PARAMETER] = last->parameters.items[index];
        channel.output_count = 3;
    }
    return channel;
}

const Inst *find_channel(const Value *output, int *index) {
    const Inst *inst = output->inst ? output->inst : output->block->owner;
    bool follows_loop_index = !output->inst && inst && inst->op == OP_FOR;
    *index = follows_loop_index ? output->index - 1 : output->index;
    return inst && is_control_flow(inst) && *index >= 0 ? inst : NULL;
}

int add_channel_beside(Function *function, Inst *inst, int index, Type type) {
    Channel old = channel_of(inst, index);
    Value *inputs[] = {*old.inputs[0], *old.inputs[1]};
    for (int i = 1; i < old.output_count; i++)
        add_parameter(function, inst->blocks[i - 1], type);
    add_operand(function, inst->op == OP_IF ? inst->blocks[IF_THEN]->last : inst, inputs[0]);
    add_operand(function, inst->blocks[inst->block_count - 1]->last, inputs[1]);
    return add_result(function, inst, type)->index;
}

Value *add_carried(Function *function, Inst *loop, Value *initial) {
    add_operand(function, loop, initial);
    add_result(function, loop, initial->type);
    return add_parameter(function, loop->blocks[BODY], initial->type);
}

Values carry_all(Function *function, Inst *loop, Values initial) {
    Values parameters = {0};
    for (int i = 0; i < initial.count; i++)
        PUSH(function->compiler, parameters, add_carried(function, loop, initial.items[i]));
    return parameters;
}

void yield_all(Function *function, Inst *loop, Values values) {
    for (int i = 0; i < values.count; i++)
        add_operand(function, loop->blocks[BODY]->last, values.items[i]);
}

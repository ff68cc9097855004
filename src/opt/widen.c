/* Wide addressing. Kernels compute offsets in 32 bits, which wrap in an array of 2^31 elements or more. This
 * pass computes them again in 64: the arithmetic that feeds an address, through loops and branches, and the
 * comparisons that guard it. Loads, bit operations and narrowing casts end the search, since a program may
 * count on their 32 bits. Every other use keeps the old, wrapping value; dead code removal drops the rest. */
#include "opt/opt.h"

typedef struct {
    Inst *inst;
    int index;
} Use;

typedef struct {
    Function *function;
    ValueMap twins; /* From an integer to its value without wrapping, as i64. A mask seen maps to itself. */
    bool only_adds; /* Nothing that the kernel does may change. */
    VECTOR(Use) pending; /* Operands still to be widened. Recursion could overflow the stack. */
} Widener;

static Value *widen(Widener *widener, Value *value);

static bool is_index(const Value *value) {
    return !value->type.is_pointer && (value->type.dtype == I32 || value->type.dtype == I64);
}

static Value *known_twin(const Widener *widener, const Value *value) {
    return find_mapped(&widener->twins, value);
}

static Value *set_twin(Widener *widener, const Value *value, Value *twin) {
    map_value(widener->function, &widener->twins, value, twin);
    map_value(widener->function, &widener->twins, twin, twin);
    return twin;
}

static bool keeps_elements(const Inst *inst) {
    return has_flag(inst, VIEW) || inst->op == OP_HINT;
}

static bool is_comparison(const Inst *inst) {
    return inst->op >= OP_EQ && inst->op <= OP_LE && is_index(operand(inst, 0));
}

static void widen_operands(Widener *widener, Inst *inst, int first, int end) {
    for (int i = first; i < end; i++)
        PUSH(widener->function->compiler, widener->pending, ((Use){inst, i}));
}

static void widen_pending(Widener *widener) {
    while (widener->pending.count) {
        Use use = widener->pending.items[--widener->pending.count];
        Value *twin = widen(widener, operand(use.inst, use.index));
        use.inst->operands.items[use.index] = twin;
    }
}

static void widen_mask(Widener *widener, Value *mask) {
    Inst *inst = mask->inst;
    if (!inst || known_twin(widener, mask))
        return;
    set_twin(widener, mask, mask);
    if (is_comparison(inst))
        widen_operands(widener, inst, 0, 2);
    else if (keeps_elements(inst) || inst->op == OP_AND || inst->op == OP_OR || inst->op == OP_XOR)
        for (int i = 0; i < inst->operands.count; i++)
            widen_mask(widener, operand(inst, i));
}

/* Passes the twin along beside the old value. Its outputs come first, since a loop's input depends on them.
 */
static void widen_channel(Widener *widener, Inst *inst, int index) {
    Type type = inst->results.items[index]->type;
    int added =
        add_channel_beside(widener->function, inst, index, type.is_pointer ? type : with_dtype(type, I64));
    Channel old = channel_of(inst, index), new = channel_of(inst, added);
    for (int i = 0; i < old.output_count; i++)
        set_twin(widener, old.outputs[i], new.outputs[i]);
    Inst *sources[] = {inst->op == OP_IF ? inst->blocks[0]->last : inst,
                       inst->blocks[inst->block_count - 1]->last};
    for (int i = 0; i < COUNT_OF(sources); i++)
        widen_operands(widener, sources[i], sources[i]->operands.count - 1, sources[i]->operands.count);
}

/* The index itself becomes 64 bits wide, and its old users see it cut to 32. */
static Value *widen_loop_index(Widener *widener, Inst *loop, Value *old) {
    Value *index = old;
    if (old->type.dtype == I32) {
        index = add_parameter(widener->function, old->block, scalar_type(I64));
        old->block->parameters.items[index->index = 0] = index;
        old->block->parameters.count--;
        Builder builder = builder_after(widener->function, index);
        Value *cut = build_cast(&builder, index, I32);
        set_twin(widener, cut, index);
        replace_value(old, cut);
    }
    set_twin(widener, old, index);
    widen_operands(widener, loop, 0, 3);
    return index;
}

static bool is_arithmetic(const Inst *inst) {
    return (inst->op >= OP_ADD && inst->op <= OP_MAX) || inst->op == OP_SELECT || keeps_elements(inst);
}

static Value *widen_pointer(Widener *widener, Value *pointer) {
    const Inst *inst = pointer->inst;
    if (!inst || (!has_flag(inst, ELEMENTWISE) && !has_flag(inst, VIEW)) ||
        !operand(inst, inst->op == OP_SELECT)->type.is_pointer)
        return set_twin(widener, pointer, pointer);
    Builder builder = builder_after(widener->function, pointer);
    Inst *copy = build_copy(&builder, inst, NULL);
    set_twin(widener, pointer, result(copy));
    bool has_narrow_offsets = inst->op == OP_OFFSET && !is_index(operand(inst, 1));
    widen_operands(widener, copy, inst->op == OP_SELECT, copy->operands.count - has_narrow_offsets);
    return result(copy);
}

static Value *widen(Widener *widener, Value *value) {
    if (known_twin(widener, value))
        return known_twin(widener, value);
    int index;
    Inst *inst = value->inst, *owner = inst ? NULL : value->block->owner;
    if (find_channel(value, &index)) {
        widen_channel(widener, inst ? inst : owner, index);
        return known_twin(widener, value);
    }
    if (value->type.is_pointer)
        return widen_pointer(widener, value);
    if (owner && owner->op == OP_FOR && !widener->only_adds)
        return widen_loop_index(widener, owner, value);
    if (inst && inst->op == OP_CAST && value->type.dtype == I64 && is_index(operand(inst, 0)))
        return set_twin(widener, value, widen(widener, operand(inst, 0)));
    Builder builder = builder_after(widener->function, value);
    if (!inst || !(is_arithmetic(inst) || (widener->only_adds && inst->op == OP_SHL)))
        return set_twin(widener, value, build_cast(&builder, value, I64));
    Inst *copy = build_copy(&builder, inst, NULL);
    result(copy)->type.dtype = I64;
    set_twin(widener, value, result(copy));
    if (inst->op == OP_SELECT && !widener->only_adds)
        widen_mask(widener, operand(inst, 0));
    widen_operands(widener, copy, inst->op == OP_SELECT, copy->operands.count);
    return result(copy);
}

static void widen_accesses(Inst *inst, void *widener) {
    if (inst->op == OP_OFFSET && is_index(operand(inst, 1)))
        widen_operands(widener, inst, 1, 2);
    else if (inst->op == OP_LOAD || inst->op == OP_STORE || inst->op == OP_ATOMIC)
        widen_mask(widener, *mask_of(inst));
    widen_pending(widener);
}

static bool feeds_address(const Widener *widener, const Value *value) {
    while (!known_twin(widener, value) && value->inst &&
           (keeps_elements(value->inst) || value->inst->op == OP_CAST))
        value = operand(value->inst, 0);
    return known_twin(widener, value);
}

/* A test such as that of `if start >= length: return` guards accesses without being their mask. */
static void widen_guards(Inst *inst, void *widener) {
    if (is_comparison(inst) &&
        (feeds_address(widener, operand(inst, 0)) || feeds_address(widener, operand(inst, 1))))
        widen_mask(widener, result(inst));
    widen_pending(widener);
}

void widen_addresses(Function *function) {
    Widener widener = {function};
    visit_insts(function->body, widen_accesses, &widener);
    visit_insts(function->body, widen_guards, &widener);
    refresh_block(function->body);
}

Value *without_wrapping(Function *function, ValueMap *twins, Value *value) {
    Widener widener = {function, *twins, true};
    Value *twin = widen(&widener, value);
    widen_pending(&widener);
    *twins = widener.twins;
    return twin;
}

/* Wide addressing. Kernels compute offsets in 32 bits, which wrap in an array of 2^31 elements or more. This
 * pass gives the arithmetic that feeds an address or a mask a twin in 64 bits, through loops and branches.
 * Every other use keeps the old value, and dead code removal drops the rest.
 *
 * A program may count on 32 bits, so the search ends at loads, bit operations, narrowing casts and the
 * remainder of a hash. Only two things change in place, since they do a mask's job: a test of an offset
 * against a size that 32 bits cannot hold, and the bounds of a loop over a program's share of the offsets. */
#include "opt/opt.h"

#include "base/bits.h"

/* How far back a value is searched for a program's id or a hash. */
enum { SEARCH_DEPTH = 8 };

typedef struct {
    Inst *inst;
    int index;
} Use;

typedef struct {
    Function *function;
    ValueMap
        twins; /* From an integer to its value without wrapping, as i64; from a mask to what that gives. */
    bool is_for_checker; /* Nothing that the kernel does may change, and no wrapping is taken to be meant. */
    VECTOR(Use) pending; /* Operands still to be widened. Recursion could overflow the stack. */
} Widener;

static Value *widen(Widener *widener, Value *value);

static bool is_index(const Value *value) {
    return !value->type.is_pointer && (value->type.dtype == I32 || value->type.dtype == I64);
}

static bool is_mask(const Value *value) {
    return !value->type.is_pointer && value->type.dtype == I1;
}

static Value *known_twin(const Widener *widener, const Value *value) {
    return find_mapped(&widener->twins, value);
}

static Value *set_twin(Widener *widener, const Value *value, Value *twin) {
    map_value(widener->function, &widener->twins, value, twin);
    map_value(widener->function, &widener->twins, twin, twin);
    return twin;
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

/* What a value is made of. */

static bool keeps_elements(const Inst *inst) {
    return has_flag(inst, VIEW) || inst->op == OP_HINT;
}

static bool is_arithmetic(const Inst *inst) {
    switch (inst->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV:
    case OP_REM:
    case OP_MIN:
    case OP_MAX:
    case OP_SELECT: return true;
    default: return keeps_elements(inst);
    }
}

static bool is_comparison(const Inst *inst) {
    return compares(inst->op) && is_index(operand(inst, LEFT));
}

typedef bool Test(const Inst *inst);

static bool is_made_with(const Value *value, Test *test, int depth) {
    const Inst *inst = value->inst;
    if (!inst || !depth)
        return false;
    if (test(inst))
        return true;
    for (int i = 0; (is_arithmetic(inst) || inst->op == OP_CAST) && i < inst->operands.count; i++)
        if (is_made_with(operand(inst, i), test, depth - 1))
            return true;
    return false;
}

static bool is_program_id(const Inst *inst) {
    return inst->op == OP_PROGRAM_ID;
}

static bool reads_memory(const Inst *inst) {
    return has_flag(inst, READS_MEMORY);
}

static bool is_product(const Inst *inst) {
    return inst->op == OP_MUL;
}

/* A product that is not a position times a size: one factor is data, or a constant larger than any block. */
static bool is_scrambling(const Inst *inst) {
    for (int i = 0; is_product(inst) && i < inst->operands.count; i++) {
        uint64_t bits;
        if (is_constant(operand(inst, i), &bits) && bits >> MAX_TILE_BITS > 1)
            return true;
        if (is_made_with(operand(inst, i), reads_memory, SEARCH_DEPTH / 2))
            return true;
    }
    return false;
}

static bool is_remainder_of_hash(const Inst *inst) {
    return inst->op == OP_REM && is_made_with(operand(inst, LEFT), is_scrambling, SEARCH_DEPTH);
}

static bool is_remainder_of_product(const Inst *inst) {
    return inst->op == OP_REM && is_made_with(operand(inst, LEFT), is_product, SEARCH_DEPTH);
}

static bool is_large_size(const Inst *inst, int index) {
    const Value *value = operand(inst, index);
    while (value->inst && keeps_elements(value->inst))
        value = source_of(value);
    uint64_t bits;
    if (value->inst && value->inst->op == OP_CAST && source_of(value)->type.dtype == I32)
        return false;
    if (is_constant(value, &bits))
        return value->type.dtype == I64 && (int64_t)bits > INT32_MAX;
    return value->type.dtype == I64;
}

/* Masks. */

static bool is_size_test(const Inst *inst) {
    return (inst->op == OP_LT || inst->op == OP_LE) && is_comparison(inst) &&
           (is_large_size(inst, 0) || is_large_size(inst, 1));
}

static Value *widen_mask(Widener *widener, Value *mask) {
    Inst *inst = mask->inst;
    if (!inst || widener->is_for_checker)
        return set_twin(widener, mask, mask);
    bool is_logic = keeps_elements(inst) || inst->op == OP_AND || inst->op == OP_OR || inst->op == OP_XOR;
    if (!is_logic && !is_comparison(inst))
        return set_twin(widener, mask, mask);
    Builder builder = builder_after(widener->function, mask);
    Inst *twin = is_size_test(inst) ? inst : build_copy(&builder, inst, NULL);
    widen_operands(widener, twin, 0, twin->operands.count);
    return set_twin(widener, mask, result(twin));
}

/* Loops and branches. */

/* Passes the twin along beside the old value. Its outputs come first, since a loop's input depends on them.
 */
static void widen_channel(Widener *widener, Inst *inst, int index) {
    Type type = inst->results.items[index]->type;
    int added =
        add_channel_beside(widener->function, inst, index, type.is_pointer ? type : with_dtype(type, I64));
    Channel old = channel_of(inst, index);
    Channel new = channel_of(inst, added);
    for (int i = 0; i < old.output_count; i++)
        set_twin(widener, old.outputs[i], new.outputs[i]);
    Inst *sources[] = {inst->op == OP_IF ? inst->blocks[IF_THEN]->last : inst,
                       inst->blocks[inst->block_count - 1]->last};
    for (int i = 0; i < COUNT_OF(sources); i++)
        widen_operands(widener, sources[i], sources[i]->operands.count - 1, sources[i]->operands.count);
}

static bool runs_over_offsets(const Inst *loop) {
    for (int i = FOR_START; i < FOR_CARRIED; i++)
        if (is_made_with(operand(loop, i), is_remainder_of_product, SEARCH_DEPTH))
            return false;
    return is_made_with(operand(loop, FOR_START), is_program_id, SEARCH_DEPTH) ||
           is_large_size(loop, FOR_STOP);
}

/* The index itself becomes 64 bits wide, and its old users see it cut to 32. */
static Value *widen_loop(Widener *widener, Inst *loop, Value *old) {
    Value *index = old;
    if (old->type.dtype == I32) {
        index = add_parameter(widener->function, old->block, scalar_type(I64));
        index->index = 0;
        old->block->parameters.items[0] = index;
        old->block->parameters.count--;
        Builder builder = builder_after(widener->function, index);
        Value *cut = build_cast(&builder, index, I32);
        set_twin(widener, cut, index);
        replace_value(old, cut);
    }
    widen_operands(widener, loop, FOR_START, FOR_CARRIED);
    return set_twin(widener, old, index);
}

/* The loop makes the same trips. The twin is as far from the start's twin as the index is from the start. */
static Value *rebase_index(Widener *widener, const Inst *loop, Value *index) {
    Builder builder = builder_after(widener->function, index);
    Value *start = operand(loop, FOR_START);
    Value *distance =
        build_binary(&builder, OP_SUB, build_cast(&builder, index, I64), build_cast(&builder, start, I64));
    Value *twin = BUILD(&builder, OP_ADD, distance->type, start, distance);
    widen_operands(widener, twin->inst, 0, 1);
    return set_twin(widener, index, twin);
}

/* Pointers and integers. */

static Value *widen_pointer(Widener *widener, Value *pointer) {
    const Inst *inst = pointer->inst;
    if (!inst || (!has_flag(inst, ELEMENTWISE) && !has_flag(inst, VIEW)) ||
        !operand(inst, inst->op == OP_SELECT)->type.is_pointer)
        return set_twin(widener, pointer, pointer);
    Builder builder = builder_after(widener->function, pointer);
    Inst *copy = build_copy(&builder, inst, NULL);
    set_twin(widener, pointer, result(copy));
    bool has_narrow_offsets = inst->op == OP_OFFSET && !is_index(operand(inst, OFFSET_AMOUNTS));
    widen_operands(widener, copy, 0, copy->operands.count - has_narrow_offsets);
    return result(copy);
}

static bool is_widened(const Widener *widener, const Inst *inst) {
    if (widener->is_for_checker)
        return is_arithmetic(inst) || inst->op == OP_SHL;
    return is_arithmetic(inst) && !is_remainder_of_hash(inst);
}

static Value *widen(Widener *widener, Value *value) {
    if (known_twin(widener, value))
        return known_twin(widener, value);
    if (is_mask(value))
        return widen_mask(widener, value);
    int index;
    Inst *inst = value->inst;
    Inst *owner = inst ? NULL : value->block->owner;
    if (find_channel(value, &index)) {
        widen_channel(widener, inst ? inst : owner, index);
        return known_twin(widener, value);
    }
    if (value->type.is_pointer)
        return widen_pointer(widener, value);
    if (owner && owner->op == OP_FOR && !widener->is_for_checker)
        return runs_over_offsets(owner) ? widen_loop(widener, owner, value)
                                        : rebase_index(widener, owner, value);
    if (inst && inst->op == OP_CAST && value->type.dtype == I64 && is_index(operand(inst, SOURCE)))
        return set_twin(widener, value, widen(widener, operand(inst, SOURCE)));
    Builder builder = builder_after(widener->function, value);
    if (!inst || !is_widened(widener, inst))
        return set_twin(widener, value, build_cast(&builder, value, I64));
    Inst *copy = build_copy(&builder, inst, NULL);
    result(copy)->type.dtype = I64;
    widen_operands(widener, copy, 0, copy->operands.count);
    return set_twin(widener, value, result(copy));
}

static void widen_accesses(Inst *inst, void *widener) {
    if (inst->op == OP_OFFSET && is_index(operand(inst, OFFSET_AMOUNTS))) {
        widen_operands(widener, inst, 1, 2);
    } else if (is_access(inst)) {
        int mask = (int)(mask_of(inst) - inst->operands.items);
        widen_operands(widener, inst, mask, mask + 1);
    }
    widen_pending(widener);
}

static bool feeds_address(const Widener *widener, const Value *value) {
    while (!known_twin(widener, value) && value->inst &&
           (keeps_elements(value->inst) || value->inst->op == OP_CAST))
        value = source_of(value);
    return known_twin(widener, value);
}

/* A test such as that of `if start >= length: return` guards accesses without being their mask. */
static void widen_guards(Inst *inst, void *widener) {
    if (!is_size_test(inst))
        return;
    if (feeds_address(widener, operand(inst, !is_large_size(inst, 1))))
        widen(widener, result(inst));
    widen_pending(widener);
}

void widen_addresses(Function *function) {
    Widener widener = {.function = function};
    visit_insts(function->body, widen_accesses, &widener);
    visit_insts(function->body, widen_guards, &widener);
    refresh_block(function->body);
}

Value *without_wrapping(Function *function, ValueMap *twins, Value *value) {
    Widener widener = {.function = function, .twins = *twins, .is_for_checker = true};
    Value *twin = widen(&widener, value);
    widen_pending(&widener);
    *twins = widener.twins;
    return twin;
}

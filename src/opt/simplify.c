/* Local simplification and value numbering, in one walk in program order. A rule that rewrites an
 * instruction inserts the replacement before it, and the walk steps back to simplify that in turn.
 * Leaves dead code behind. */
#include "base/bits.h"
#include "base/map.h"
#include "opt/opt.h"
#include "opt/ranges.h"

#include <string.h>

typedef struct {
    Function *function;
    Map seen; /* From what a pure instruction computes to the last one that did. */
    ConstantRanges ranges;
} Simplifier;

static Value *decide_select(const Inst *select) {
    Value *if_true = operand(select, SELECT_IF_TRUE);
    Value *if_false = operand(select, SELECT_IF_FALSE);
    if (is_constant_equal(operand(select, SELECT_CONDITION), 1) || if_true == if_false)
        return if_true;
    return is_constant_equal(operand(select, SELECT_CONDITION), 0) ? if_false : NULL;
}

/* For an op of which `b` is either the neutral element, or one that absorbs every other, or neither. */
static Value *surviving_operand(Value *a, Value *b, bool is_neutral, bool absorbs) {
    if (is_neutral)
        return a;
    return absorbs ? b : NULL;
}

/* Inductor computes in fp32, even where it only moves 16-bit floats. */
static Value *undo_widening(const Inst *cast) {
    const Value *wide = operand(cast, SOURCE);
    Dtype dtype = result(cast)->type.dtype;
    if ((dtype != F16 && dtype != BF16) || wide->type.dtype != F32 || !is_op(wide, OP_CAST))
        return NULL;
    return source_of(wide)->type.dtype == dtype ? source_of(wide) : NULL;
}

static Value *apply_identity(const Inst *inst) {
    Value *a = operand(inst, LEFT);
    Value *b = inst->operands.count > 1 ? operand(inst, RIGHT) : a;
    Type type = b->type;
    bool is_integer = !type.is_pointer && !is_float(type.dtype);
    bool is_zero = is_integer && is_constant_equal(b, 0);
    bool is_one = is_integer && is_constant_equal(b, 1);
    bool is_full = is_integer && is_constant_equal(b, low_bits(dtype_info[type.dtype].bits));
    switch (inst->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_XOR:
    case OP_SHL:
    case OP_SHR:
    case OP_OFFSET: return is_zero ? a : NULL;
    case OP_MUL: return surviving_operand(a, b, is_one, is_zero);
    case OP_DIV: return is_one ? a : NULL;
    case OP_AND: return surviving_operand(a, b, is_full || a == b, is_zero);
    case OP_OR: return surviving_operand(a, b, is_zero || a == b, is_full);
    case OP_CAST: return same_type(a->type, result(inst)->type) ? a : undo_widening(inst);
    case OP_BITCAST: return same_type(a->type, result(inst)->type) ? a : NULL;
    case OP_SELECT: return decide_select(inst);
    default: return NULL;
    }
}

static Value *before_broadcast(Value *value) {
    return is_op(value, OP_BROADCAST) ? source_of(value) : value;
}

/* f(broadcast(x), broadcast(y)) is broadcast(f(x, y)), over only the axes along which x or y varies. */
static Value *postpone_broadcast(Builder *builder, const Inst *inst) {
    Type type = result(inst)->type;
    Type narrow = element_type(type);
    for (int i = 0; i < inst->operands.count; i++) {
        Type source = before_broadcast(operand(inst, i))->type;
        narrow.rank = larger(narrow.rank, source.rank);
        for (int axis = 0; axis < source.rank; axis++)
            narrow.shape[axis] = larger(narrow.shape[axis], source.shape[axis]);
    }
    if (same_shape(narrow, type) || inst->op == OP_HINT)
        return NULL;
    Value *operands[3];
    for (int i = 0; i < inst->operands.count; i++)
        operands[i] = build_broadcast(builder, before_broadcast(operand(inst, i)), narrow);
    Value *value = build_value(builder, inst->op, narrow, inst->operands.count, operands);
    value->inst->attributes = inst->attributes;
    return build_broadcast(builder, value, type);
}

/* An i64 that was only just widened, as program ids often are, is far cheaper to divide in 32 bits. */
static Value *divide_before_widening(Builder *builder, const Inst *inst) {
    Value *dividend = operand(inst, LEFT);
    uint64_t divisor;
    if ((inst->op != OP_DIV && inst->op != OP_REM) || dividend->type.dtype != I64 ||
        !is_op(dividend, OP_CAST) || source_of(dividend)->type.dtype != I32 ||
        !is_constant(operand(inst, RIGHT), &divisor) || divisor > INT32_MAX)
        return NULL;
    Value *narrow = source_of(dividend);
    Value *outcome = build_binary(builder, inst->op, narrow, build_constant(builder, narrow->type, divisor));
    outcome->inst->attributes = inst->attributes;
    return build_cast(builder, outcome, I64);
}

static Value *simplify_elementwise(const Simplifier *simplifier, Builder *builder, Inst *inst) {
    uint64_t bits;
    if (fold_constants(inst, &bits) || decide_comparison(&simplifier->ranges, inst, &bits))
        return build_constant(builder, result(inst)->type, bits);
    if (has_flag(inst, COMMUTES) && is_constant(operand(inst, LEFT), &bits)) {
        Value *constant = operand(inst, LEFT);
        inst->operands.items[LEFT] = operand(inst, RIGHT);
        inst->operands.items[RIGHT] = constant;
    }
    if (inst->op == OP_REM && !is_float(result(inst)->type.dtype) &&
        is_constant_equal(operand(inst, RIGHT), 1))
        return build_constant(builder, result(inst)->type, 0);
    Value *same = apply_identity(inst);
    same = same ? same : divide_before_widening(builder, inst);
    same = same ? same : recognize_integer_extremum(builder, inst);
    return same ? same : postpone_broadcast(builder, inst);
}

static Value *simplify_permute(Builder *builder, const Inst *inst) {
    Value *source = operand(inst, SOURCE);
    bool merges = is_op(source, OP_PERMUTE);
    bool moves = false;
    Attributes permutation = inst->attributes;
    for (int axis = 0; axis < source->type.rank; axis++) {
        permutation.order[axis] =
            merges ? source->inst->attributes.order[permutation.order[axis]] : permutation.order[axis];
        moves |= permutation.order[axis] != axis;
    }
    source = merges ? source_of(source) : source;
    if (!moves || !merges)
        return moves ? NULL : source;
    Value *value = BUILD(builder, OP_PERMUTE, result(inst)->type, source);
    value->inst->attributes = permutation;
    return value;
}

static Value *simplify_view(Builder *builder, const Inst *inst) {
    Value *source = operand(inst, SOURCE);
    Value *scalar = uniform_source(source);
    Type type = result(inst)->type;
    if (scalar && (scalar != source || inst->op != OP_BROADCAST))
        return build_broadcast(builder, scalar, type);
    if (inst->op == OP_PERMUTE)
        return simplify_permute(builder, inst);
    if (same_shape(source->type, type))
        return source;
    return is_op(source, inst->op) ? BUILD(builder, inst->op, type, source_of(source)) : NULL;
}

static Value *find_equal(Simplifier *simplifier, Inst *inst) {
    struct {
        Attributes attributes;
        int op, dtype, is_pointer, shape[MAX_RANK], operands[3];
    } key;
    Type type = result(inst)->type;
    memset(&key, 0, sizeof key);
    key.attributes = inst->attributes;
    key.op = inst->op;
    key.dtype = type.dtype;
    key.is_pointer = type.is_pointer;
    memcpy(key.shape, type.shape, (size_t)type.rank * sizeof(int));
    for (int i = 0; i < inst->operands.count; i++)
        key.operands[i] = operand(inst, i)->id;
    void **place = map_place(simplifier->function->compiler, &simplifier->seen, &key, sizeof key);
    Inst *earlier = *place;
    if (earlier && earlier != inst && ancestor_in(earlier->parent, inst))
        return result(earlier);
    *place = inst;
    return NULL;
}

static void inline_arm(Inst *branch, Block *arm) {
    for (int i = 0; i < branch->results.count; i++)
        replace_value(branch->results.items[i], operand(arm->last, i));
    FOR_EACH_INST (inst, arm)
        if (inst->op != OP_YIELD)
            insert_inst(branch->parent, branch, inst);
}

/* A loop over the blocks of a size that one block covers is common, and hides its body from every pass. */
static void inline_loop(Inst *loop, bool runs) {
    Block *body = loop->blocks[BODY];
    replace_value(body->parameters.items[0], operand(loop, FOR_START));
    for (int i = 0; i < loop->results.count; i++) {
        Channel channel = channel_of(loop, i);
        replace_value(channel.outputs[runs ? CHANNEL_PARAMETER : CHANNEL_RESULT],
                      *channel.inputs[CHANNEL_INITIAL]);
    }
    if (runs)
        inline_arm(loop, body);
}

/* Returns whether the instruction's results have been replaced. */
static bool simplify_inst(Simplifier *simplifier, Inst *inst) {
    uint64_t condition;
    if (inst->op == OP_IF && is_constant(operand(inst, CONDITION), &condition)) {
        inline_arm(inst, inst->blocks[!condition]);
        return true;
    }
    int trips = inst->op == OP_FOR ? count_trips(inst) : 2;
    if (trips < 2) {
        inline_loop(inst, trips);
        return true;
    }
    if (!has_flag(inst, PURE) || inst->block_count)
        return false;
    Builder builder = builder_before(simplifier->function, inst);
    Value *simpler = NULL;
    if (has_flag(inst, ELEMENTWISE))
        simpler = simplify_elementwise(simplifier, &builder, inst);
    else if (has_flag(inst, VIEW))
        simpler = simplify_view(&builder, inst);
    if (!simpler)
        simpler = find_equal(simplifier, inst);
    if (simpler)
        replace_value(result(inst), simpler);
    return simpler != NULL;
}

static void simplify_block(Simplifier *simplifier, Block *block) {
    for (Inst *inst = block->first; inst;) {
        Inst *previous = inst->previous;
        refresh_operands(inst);
        if (simplify_inst(simplifier, inst)) {
            erase_inst(inst);
            inst = previous ? previous->next : block->first;
            continue;
        }
        note_range(simplifier->function->compiler, &simplifier->ranges, inst);
        for (int i = 0; i < inst->block_count; i++)
            simplify_block(simplifier, inst->blocks[i]);
        inst = inst->next;
    }
}

void simplify(Function *function) {
    simplify_block(&(Simplifier){.function = function}, function->body);
}

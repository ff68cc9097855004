/* Makes formulas. Every one is evaluated at a launch, so equal ones are merged and idle ones left out. */
#include "base/bits.h"
#include "ir/dependence.h"
#include "safety/formulas.h"

static FormulaNode *add_node(Translator *translator, Formula formula) {
    FormulaNode *node = NEW(translator->compiler, FormulaNode);
    *node = (FormulaNode){.formula = formula, .id = translator->nodes.count};
    PUSH(translator->compiler, translator->nodes, node);
    return node;
}

static FormulaNode *operand_of(const Translator *translator, const FormulaNode *node, int index) {
    return translator->nodes.items[node->formula.operands[index]];
}

static void inherit_from_operands(const Translator *translator, FormulaNode *node) {
    for (int i = 0; i < node->formula.operand_count; i++) {
        const FormulaNode *source = operand_of(translator, node, i);
        node->loop_depth = larger(node->loop_depth, source->loop_depth);
        node->varies_in_tile |= source->varies_in_tile;
        node->has_unknown |= source->has_unknown;
        node->is_loaded |= source->is_loaded;
    }
}

static FormulaNode *intern(Translator *translator, Formula formula, int count, FormulaNode *const *operands) {
    formula.operand_count = count;
    for (int i = 0; i < count; i++)
        formula.operands[i] = operands[i]->id;
    const int64_t key[] = {formula.kind,        formula.op,          formula.dtype,      formula.number,
                           formula.operands[0], formula.operands[1], formula.operands[2]};
    FormulaNode **place =
        (FormulaNode **)map_place(translator->compiler, &translator->interned, key, sizeof key);
    if (!*place) {
        *place = add_node(translator, formula);
        inherit_from_operands(translator, *place);
    }
    return *place;
}

FormulaNode *make_constant(Translator *translator, int64_t number) {
    FormulaNode *node =
        intern(translator, (Formula){.kind = FORMULA_CONSTANT, .dtype = I64, .number = number}, 0, NULL);
    node->may_be_negative = number < 0;
    return node;
}

FormulaNode *make_input(Translator *translator, FormulaKind kind, Dtype dtype, int index) {
    FormulaNode *node = intern(translator, (Formula){.kind = kind, .dtype = dtype, .number = index}, 0, NULL);
    if (kind == FORMULA_ARGUMENT)
        node->may_be_negative =
            is_signed(dtype) && !translator->function->parameters.items[index].not_negative;
    return node;
}

FormulaNode *make_variable(Translator *translator, FormulaNode *count, int loop_depth) {
    FormulaNode *node = intern(
        translator, (Formula){.kind = FORMULA_VARIABLE, .dtype = I64, .number = loop_depth}, 1, &count);
    node->loop_depth = loop_depth;
    return node;
}

FormulaNode *make_position(Translator *translator, int axis, int extent) {
    if (extent == 1)
        return make_constant(translator, 0);
    FormulaNode *count = make_constant(translator, extent);
    FormulaNode *node =
        intern(translator, (Formula){.kind = FORMULA_POSITION, .dtype = I64, .number = axis}, 1, &count);
    node->varies_in_tile = true;
    return node;
}

FormulaNode *make_trips(Translator *translator, FormulaNode *start, FormulaNode *stop, FormulaNode *step) {
    return intern(translator, (Formula){.kind = FORMULA_TRIPS, .dtype = I64}, 3,
                  (FormulaNode *[]){start, stop, step});
}

static bool is_number(const FormulaNode *node, int64_t number) {
    return node->formula.kind == FORMULA_CONSTANT && node->formula.number == number;
}

static bool is_made_by(const FormulaNode *node, Op op) {
    return node->formula.kind == FORMULA_OP && node->formula.op == op;
}

static FormulaNode *make_op(Translator *translator, Op op, Dtype dtype, int count,
                            FormulaNode *const *operands) {
    return intern(translator, (Formula){.kind = FORMULA_OP, .op = op, .dtype = dtype}, count, operands);
}

FormulaNode *make_unary(Translator *translator, Op op, Dtype dtype, FormulaNode *a) {
    FormulaNode *node = make_op(translator, op, dtype, 1, &a);
    node->may_be_negative = op == OP_CAST && a->may_be_negative;
    return node;
}

/* The divisor y, if `product` is `x / y * y`. Kernels often spell `x % y` as x less that. */
static FormulaNode *divisor_of_rounded(const Translator *translator, const FormulaNode *product,
                                       const FormulaNode *x) {
    for (int side = 0; side < 2 && is_made_by(product, OP_MUL); side++) {
        const FormulaNode *quotient = operand_of(translator, product, side);
        FormulaNode *y = operand_of(translator, product, !side);
        bool divides_x = is_made_by(quotient, OP_DIV) && operand_of(translator, quotient, 0) == x;
        if (divides_x && operand_of(translator, quotient, 1) == y)
            return y;
    }
    return NULL;
}

/* NULL if there is nothing simpler. */
static FormulaNode *simplified(Translator *translator, Op op, Dtype dtype, FormulaNode *a, FormulaNode *b) {
    if (op_info[op].flags & COMMUTES && a->formula.kind == FORMULA_CONSTANT &&
        b->formula.kind != FORMULA_CONSTANT)
        return make_binary(translator, op, dtype, b, a);
    bool adds_zero = (op == OP_ADD || op == OP_SUB) && is_number(b, 0);
    bool scales_by_one = (op == OP_MUL || op == OP_DIV) && is_number(b, 1);
    if (adds_zero || scales_by_one)
        return a;
    if (op == OP_MUL && (is_number(a, 0) || is_number(b, 0)))
        return make_constant(translator, 0);
    if (op == OP_AND && dtype == I1 && is_number(b, 1))
        return a;
    FormulaNode *divisor = op == OP_SUB ? divisor_of_rounded(translator, b, a) : NULL;
    return divisor && b->formula.dtype == dtype ? make_binary(translator, OP_REM, dtype, a, divisor) : NULL;
}

FormulaNode *make_binary(Translator *translator, Op op, Dtype dtype, FormulaNode *a, FormulaNode *b) {
    FormulaNode *simpler = simplified(translator, op, dtype, a, b);
    if (simpler)
        return simpler;
    FormulaNode *node = make_op(translator, op, dtype, 2, (FormulaNode *[]){a, b});
    switch (op) {
    case OP_SUB: node->may_be_negative = true; break;
    case OP_DIV: /* What a program's number is divided by is a count. */
    case OP_REM: node->may_be_negative = a->may_be_negative; break;
    case OP_AND:
    case OP_MAX: node->may_be_negative = a->may_be_negative && b->may_be_negative; break;
    default: node->may_be_negative = a->may_be_negative || b->may_be_negative;
    }
    return node;
}

FormulaNode *make_select(Translator *translator, FormulaNode *condition, FormulaNode *a, FormulaNode *b) {
    if (a == b || is_number(condition, 1))
        return a;
    if (is_number(condition, 0))
        return b;
    Dtype dtype = a->formula.dtype == U64 || b->formula.dtype == U64 ? U64 : I64;
    FormulaNode *node = make_op(translator, OP_SELECT, dtype, 3, (FormulaNode *[]){condition, a, b});
    node->may_be_negative = a->may_be_negative || b->may_be_negative;
    return node;
}

FormulaNode *make_offset(Translator *translator, FormulaNode *address, FormulaNode *elements, Dtype pointee) {
    if (is_number(elements, 0))
        return address;
    Formula formula = {.kind = FORMULA_OP, .op = OP_OFFSET, .dtype = I64, .number = dtype_bytes(pointee)};
    return intern(translator, formula, 2, (FormulaNode *[]){address, elements});
}

static int count_enclosing_loops(const Block *block) {
    int count = 0;
    for (; block->owner; block = block->owner->parent)
        count += block->owner->op == OP_FOR || block->owner->op == OP_WHILE;
    return count;
}

/* Only the device knows an address as a number. */
static bool observes_address(const Inst *inst) {
    if (!has_flag(inst, ELEMENTWISE) || inst->op == OP_SELECT)
        return false;
    return operand(inst, SOURCE)->type.is_pointer != result(inst)->type.is_pointer;
}

/* Whether a launch's sizes cannot tell its result. */
static bool is_known_only_on_device(const Inst *inst, const void *unused) {
    (void)unused;
    return has_flag(inst, READS_MEMORY) || observes_address(inst) || inst->op == OP_INLINE_PTX ||
           inst->op == OP_TIMER;
}

FormulaNode *make_unknown(Translator *translator, const Value *value) {
    if (!translator->is_loaded)
        translator->is_loaded = find_dependents(translator->function, is_known_only_on_device, NULL);
    FormulaNode *node =
        add_node(translator, (Formula){.kind = FORMULA_UNKNOWN, .dtype = formula_dtype(value->type)});
    node->loop_depth = count_enclosing_loops(defining_block(value));
    node->varies_in_tile = value->type.rank > 0;
    node->has_unknown = true;
    node->is_loaded = translator->is_loaded[value->id];
    node->may_be_negative = true;
    return node;
}

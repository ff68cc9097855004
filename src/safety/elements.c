/* Translates one element of a value into a formula. A view only changes which element of its operand is
 * meant, so a row index that is broadcast along the columns keeps the variable of its own axis, and a mask on
 * it says nothing about the other. */
#include "base/bits.h"
#include "safety/formulas.h"

/* What lies deeper is unknown. Sorting networks and the like could also ask for ever more elements. */
enum { DEEPEST = 200, NODES_FOR_EACH_VALUE = 16 };

Element any_element(Translator *translator, Type type) {
    Element element = {0};
    for (int axis = 0; axis < type.rank; axis++)
        element.along[axis] = make_position(translator, axis, type.shape[axis]);
    return element;
}

FormulaNode *translate_scalar(Translator *translator, const Value *value) {
    return translate(translator, value, &(Element){0});
}

static FormulaNode *with_number(Translator *translator, Op op, FormulaNode *node, int number) {
    return make_binary(translator, op, I64, node, make_constant(translator, number));
}

/* The axes from `first` up to `end`. */
typedef struct {
    Type type;
    int first, end;
    int elements;
} Run;

static void extend(Run *run) {
    run->elements *= run->type.shape[run->end++];
}

/* Numbers the elements of one run of axes, and takes that number apart along another. */
static void renumber(Translator *translator, Run from, const Element *given, Run to, Element *found) {
    FormulaNode *number = make_constant(translator, 0);
    for (int axis = from.first; axis < from.end; axis++) {
        number = with_number(translator, OP_MUL, number, from.type.shape[axis]);
        number = make_binary(translator, OP_ADD, I64, number, given->along[axis]);
    }
    for (int axis = to.end - 1, left = to.elements; axis >= to.first; axis--) {
        int extent = to.type.shape[axis];
        if (extent == 1)
            continue;
        found->along[axis] = extent == left ? number : with_number(translator, OP_REM, number, extent);
        number = with_number(translator, OP_DIV, number, extent);
        left /= extent;
    }
}

/* Pairs off the shortest runs of axes that hold the same elements, so that most axes keep their variable. */
static Element before_reshape(Translator *translator, Type from, Type to, const Element *element) {
    Element source = {0};
    for (int axis = 0; axis < from.rank; axis++)
        source.along[axis] = make_constant(translator, 0);
    Run before = {.type = from};
    Run after = {.type = to};
    while (after.end < to.rank) {
        before = (Run){.type = from, .first = before.end, .end = before.end, .elements = 1};
        after = (Run){.type = to, .first = after.end, .end = after.end, .elements = 1};
        extend(&after);
        while (before.elements != after.elements)
            extend(before.elements < after.elements ? &before : &after);
        renumber(translator, after, element, before, &source);
    }
    return source;
}

static Element before_view(Translator *translator, const Inst *view, const Element *element) {
    Type from = operand(view, SOURCE)->type;
    if (view->op == OP_RESHAPE)
        return before_reshape(translator, from, result(view)->type, element);
    Element source = {0};
    for (int axis = 0; axis < from.rank; axis++) {
        if (view->op == OP_PERMUTE)
            source.along[view->attributes.order[axis]] = element->along[axis];
        else if (from.shape[axis] == 1)
            source.along[axis] = make_constant(translator, 0);
        else
            source.along[axis] = element->along[axis];
    }
    return source;
}

static FormulaNode *translate_split(Translator *translator, const Inst *split, const Element *element) {
    Element source = *element;
    source.along[result(split)->type.rank] = make_constant(translator, split->attributes.half);
    return translate(translator, operand(split, SOURCE), &source);
}

static FormulaNode *translate_join(Translator *translator, const Inst *join, const Element *element) {
    FormulaNode *first = translate(translator, operand(join, LEFT), element);
    FormulaNode *second = translate(translator, operand(join, RIGHT), element);
    return make_select(translator, element->along[result(join)->type.rank - 1], second, first);
}

static bool is_any_element(Type type, const Element *element) {
    for (int axis = 0; axis < type.rank; axis++)
        if (type.shape[axis] > 1 && element->along[axis]->formula.kind != FORMULA_POSITION)
            return false;
    return true;
}

/* An assumption is about a whole tile, and is of no use for one whose elements are all alike. */
static void assume(Translator *translator, Inst *inst, GoalKind kind, FormulaNode *subject,
                   const Element *element) {
    if (subject->varies_in_tile && !subject->has_unknown && is_any_element(result(inst)->type, element))
        PUSH(translator->compiler, translator->assumptions,
             ((Assumption){.inst = inst, .kind = kind, .subject = subject}));
}

static bool keeps_every_number(Dtype from, Dtype to) {
    bool is_wider = dtype_info[to].bits > dtype_info[from].bits;
    return from == to || (is_wider && (is_signed(to) || !is_signed(from)));
}

static FormulaNode *translate_cast(Translator *translator, Inst *cast, FormulaNode *source,
                                   const Element *element) {
    Dtype from = formula_dtype(operand(cast, SOURCE)->type);
    Dtype to = formula_dtype(result(cast)->type);
    if (from == I32 && dtype_info[to].bits == 64)
        assume(translator, cast, GOAL_NO_WRAP, source, element);
    if (keeps_every_number(from, to))
        return source;
    if (to == I1)
        return make_binary(translator, OP_NE, I1, source, make_constant(translator, 0));
    return make_unary(translator, OP_CAST, to, source);
}

static bool has_formula(const Inst *inst) {
    Type type = result(inst)->type;
    Type source = operand(inst, SOURCE)->type;
    if (is_float(formula_dtype(type)) || is_float(formula_dtype(source)))
        return false;
    if (inst->op != OP_SELECT && source.is_pointer != type.is_pointer)
        return false;
    return inst->op != OP_MUL_HIGH && inst->op != OP_CLZ && inst->op != OP_POPCOUNT;
}

static FormulaNode *translate_elementwise(Translator *translator, Inst *inst, const Element *element) {
    if (!has_formula(inst))
        return make_unknown(translator, result(inst));
    FormulaNode *a = translate(translator, operand(inst, LEFT), element);
    FormulaNode *b = inst->operands.count > 1 ? translate(translator, operand(inst, RIGHT), element) : a;
    Dtype dtype = result(inst)->type.dtype;
    switch (inst->op) {
    case OP_HINT: return a;
    case OP_CAST:
    case OP_BITCAST: return translate_cast(translator, inst, a, element);
    case OP_ABS: return make_unary(translator, OP_ABS, dtype, a);
    case OP_SELECT:
        return make_select(translator, a, b, translate(translator, operand(inst, SELECT_IF_FALSE), element));
    case OP_OFFSET:
        if (operand(inst, OFFSET_AMOUNTS)->type.dtype == I32)
            assume(translator, inst, GOAL_NO_WRAP, b, element);
        return make_offset(translator, a, b, dtype);
    case OP_DIV:
    case OP_REM:
        if (is_signed(dtype) && dtype_bytes(dtype) >= 4 && !a->may_be_negative)
            assume(translator, inst, GOAL_NOT_NEGATIVE, a, element);
        /* fall through */
    default: return make_binary(translator, inst->op, dtype, a, b);
    }
}

static FormulaNode *translate_constant(Translator *translator, const Value *value) {
    uint64_t bits = value->inst->attributes.bits;
    Dtype dtype = value->type.dtype;
    if (value->type.is_pointer) {
        FormulaNode *address = make_unknown(translator, value);
        address->is_loaded = true;
        return address;
    }
    if (dtype == U64 && bits > INT64_MAX)
        return make_unary(translator, OP_CAST, U64, make_constant(translator, (int64_t)bits));
    return make_constant(translator,
                         is_signed(dtype) ? sign_extend(bits, dtype_info[dtype].bits) : (int64_t)bits);
}

static FormulaNode *translate_result(Translator *translator, const Value *value, const Element *element) {
    Inst *inst = value->inst;
    int axis = inst->attributes.axis;
    switch (inst->op) {
    case OP_CONSTANT: return translate_constant(translator, value);
    case OP_NUM_PROGRAMS: return make_input(translator, FORMULA_GRID, I32, axis);
    case OP_PROGRAM_ID: return make_variable(translator, make_input(translator, FORMULA_GRID, I32, axis), 0);
    case OP_ARANGE: return element->along[0];
    case OP_SPLIT: return translate_split(translator, inst, element);
    case OP_JOIN: return translate_join(translator, inst, element);
    default: break;
    }
    if (has_flag(inst, VIEW)) {
        Element source = before_view(translator, inst, element);
        return translate(translator, operand(inst, SOURCE), &source);
    }
    if (has_flag(inst, ELEMENTWISE))
        return translate_elementwise(translator, inst, element);
    return make_unknown(translator, value);
}

static FormulaNode *translate_afresh(Translator *translator, const Value *value, const Element *element) {
    const Inst *maker = value->inst ? value->inst : value->block->owner;
    if (!maker && value->type.is_pointer)
        return make_constant(translator, model_address(value->index));
    if (!maker)
        return make_input(translator, FORMULA_ARGUMENT, value->type.dtype, value->index);
    if (is_control_flow(maker))
        return translate_control_flow(translator, value, element);
    return translate_result(translator, value, element);
}

FormulaNode *translate(Translator *translator, const Value *value, const Element *element) {
    int key[1 + MAX_RANK] = {value->id};
    for (int axis = 0; axis < value->type.rank; axis++)
        key[1 + axis] = element->along[axis]->id;
    size_t key_bytes = (size_t)(1 + value->type.rank) * sizeof *key;
    FormulaNode **place =
        (FormulaNode **)map_place(translator->compiler, &translator->elements, key, key_bytes);
    if (*place)
        return *place;
    bool is_too_large =
        translator->elements.count > (size_t)translator->function->value_count * NODES_FOR_EACH_VALUE;
    if (translator->depth == DEEPEST || is_too_large)
        return make_unknown(translator, value);
    translator->depth++;
    *place = translate_afresh(translator, value, element);
    translator->depth--;
    return *place;
}

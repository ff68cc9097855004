/* How a model is made: values of the IR become formulas, in the compile's arena. */
#ifndef EFT_SAFETY_FORMULAS_H
#define EFT_SAFETY_FORMULAS_H

#include "base/map.h"
#include "safety/model.h"

/* A formula, and what it inherits from its operands. Equal formulas are one node. */
typedef struct FormulaNode {
    Formula formula;
    int id;
    int loop_depth;       /* Of the innermost loop that it changes in; 0 for none. */
    bool varies_in_tile;  /* It depends on a position. */
    bool has_unknown;     /* It depends on something that the model cannot express... */
    bool is_loaded;       /* ...such as what is in memory. */
    bool may_be_negative; /* If nothing wraps. It only tells what is worth assuming, and proves nothing. */
} FormulaNode;

/* One element of a tile: its position along each axis. */
typedef struct {
    FormulaNode *along[MAX_RANK];
} Element;

/* An instruction whose code would be faster for one of the ASSUMPTIONS about `subject`. */
typedef struct {
    Inst *inst;
    GoalKind kind;
    FormulaNode *subject;
} Assumption;

typedef struct {
    Function *function;
    Compiler *compiler;
    VECTOR(FormulaNode *) nodes;
    Map interned, elements, contexts;
    const bool *is_loaded; /* By value id; found when first needed. */
    int depth;             /* Of the recursion. */
    VECTOR(Assumption) assumptions;
} Translator;

/* nodes.c */

FormulaNode *make_constant(Translator *translator, int64_t number);
/* An argument or an extent of the grid. */
FormulaNode *make_input(Translator *translator, FormulaKind kind, Dtype dtype, int index);
/* Loops side by side may share one, since no goal lies in both. */
FormulaNode *make_variable(Translator *translator, FormulaNode *count, int loop_depth);
FormulaNode *make_position(Translator *translator, int axis, int extent);
FormulaNode *make_trips(Translator *translator, FormulaNode *start, FormulaNode *stop, FormulaNode *step);
FormulaNode *make_unary(Translator *translator, Op op, Dtype dtype, FormulaNode *a);
FormulaNode *make_binary(Translator *translator, Op op, Dtype dtype, FormulaNode *a, FormulaNode *b);
FormulaNode *make_select(Translator *translator, FormulaNode *condition, FormulaNode *a, FormulaNode *b);
FormulaNode *make_offset(Translator *translator, FormulaNode *address, FormulaNode *elements, Dtype pointee);
/* Stands for one element of a value, and differs from every other node. */
FormulaNode *make_unknown(Translator *translator, const Value *value);

static inline FormulaNode *both(Translator *translator, FormulaNode *a, FormulaNode *b) {
    return make_binary(translator, OP_AND, I1, a, b);
}
static inline Dtype formula_dtype(Type type) {
    return type.is_pointer ? I64 : type.dtype;
}

/* elements.c */

/* Any element: each position is a variable. */
Element any_element(Translator *translator, Type type);
FormulaNode *translate(Translator *translator, const Value *value, const Element *element);
FormulaNode *translate_scalar(Translator *translator, const Value *value);

/* loops.c */

/* Where a block runs. */
FormulaNode *condition_of(Translator *translator, const Block *block);
/* For the index of a loop, and for the outputs of loops and branches. */
FormulaNode *translate_control_flow(Translator *translator, const Value *value, const Element *element);

#endif

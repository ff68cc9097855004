/* Inductor spells the minimum of two indices as `a * (a <= b) + b * (b < a)`, and their maximum likewise.
 * That is five instructions where one will do, and it hides the result's range. */
#include "opt/opt.h"

/* `kept` if it is beyond `rival`, and else zero. */
typedef struct {
    Value *kept, *rival;
    Op extremum; /* OP_MIN if it must be the lesser, OP_MAX if the greater. */
    bool wins_ties;
} Term;

static bool match_factors(Value *kept, const Value *indicator, Term *term) {
    if (!is_op(indicator, OP_CAST))
        return false;
    const Value *comparison = source_of(indicator);
    if (!is_op(comparison, OP_LT) && !is_op(comparison, OP_LE))
        return false;
    Value *lesser = operand(comparison->inst, LEFT);
    Value *greater = operand(comparison->inst, RIGHT);
    bool wins_ties = is_op(comparison, OP_LE);
    if (kept == lesser)
        *term = (Term){.kept = kept, .rival = greater, .extremum = OP_MIN, .wins_ties = wins_ties};
    else
        *term = (Term){.kept = kept, .rival = lesser, .extremum = OP_MAX, .wins_ties = wins_ties};
    return kept == lesser || kept == greater;
}

static bool match_term(const Value *product, Term *term) {
    if (!is_op(product, OP_MUL))
        return false;
    Value *left = operand(product->inst, LEFT);
    Value *right = operand(product->inst, RIGHT);
    return match_factors(left, right, term) || match_factors(right, left, term);
}

/* Whether exactly one of the two is kept, whatever the numbers. */
static bool are_complementary(const Term *a, const Term *b) {
    bool are_rivals = a->kept == b->rival && b->kept == a->rival;
    return are_rivals && a->extremum == b->extremum && a->wins_ties != b->wins_ties;
}

Value *recognize_integer_extremum(Builder *builder, const Inst *inst) {
    Term first, second;
    if (is_float(result(inst)->type.dtype))
        return NULL;
    /* Against zero, the other term has been folded away. */
    if (match_term(result(inst), &first) && is_constant_equal(first.rival, 0))
        return build_binary(builder, first.extremum, first.kept, first.rival);

    if (inst->op != OP_ADD || !match_term(operand(inst, LEFT), &first))
        return NULL;
    if (!match_term(operand(inst, RIGHT), &second) || !are_complementary(&first, &second))
        return NULL;
    return build_binary(builder, first.extremum, first.kept, first.rival);
}

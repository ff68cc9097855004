#include "safety/linear.h"

#include "base/bits.h"

#include <stdlib.h>

/* A mask is a graph that may be far larger as a tree, and the orders of its constraints are many more. */
enum { MOST_VISITS = 128, MOST_ATTEMPTS = 48, DEEPEST_EXTREME = 2 };

typedef struct {
    const Evaluation *evaluation;
    Inequalities *found;
    int visits_left;
} Reader;

static const Formula *formula_at(const Evaluation *evaluation, int id) {
    return &evaluation->model->formulas.items[id];
}

static bool is_signed_in_effect(const Evaluation *evaluation, int id) {
    return formula_at(evaluation, id)->dtype != U64 || evaluation->forms[id].range.low >= 0;
}

static void add_inequality(Reader *reader, int lesser, int gap, int greater) {
    const Evaluation *evaluation = reader->evaluation;
    bool is_ordered = is_signed_in_effect(evaluation, lesser) && is_signed_in_effect(evaluation, greater);
    if (is_ordered && reader->found->count < MAX_CONSTRAINTS)
        reader->found->items[reader->found->count++] =
            (Inequality){.lesser = lesser, .greater = greater, .gap = gap};
}

/* Takes an i1 formula to have this truth. What is settled already constrains nothing. */
static void read_condition(Reader *reader, int id, bool truth) {
    const Form *forms = reader->evaluation->forms;
    const Formula *formula = formula_at(reader->evaluation, id);
    if (is_point(forms[id].range) || formula->kind != FORMULA_OP || reader->visits_left-- <= 0)
        return;
    int a = formula->operands[0];
    int b = formula->operands[1];
    switch (formula->op) {
    case OP_AND:
    case OP_OR:
        /* If one side leaves the answer to the other, the other has that truth whichever the op. */
        if (truth == (formula->op == OP_AND) || is_point(forms[a].range) || is_point(forms[b].range)) {
            read_condition(reader, b, truth);
            read_condition(reader, a, truth);
        }
        break;
    case OP_XOR:
        if (is_point(forms[b].range))
            read_condition(reader, a, truth != forms[b].range.low);
        break;
    case OP_SELECT:
        if (is_point(forms[a].range))
            read_condition(reader, formula->operands[forms[a].range.low ? 1 : 2], truth);
        break;
    case OP_LT:
    case OP_LE:
        if (truth)
            add_inequality(reader, a, formula->op == OP_LT, b);
        else
            add_inequality(reader, b, formula->op == OP_LE, a);
        break;
    case OP_EQ:
    case OP_NE:
        if (truth == (formula->op == OP_EQ)) {
            add_inequality(reader, a, 0, b);
            add_inequality(reader, b, 0, a);
        }
        break;
    default: break;
    }
}

void find_inequalities(const Evaluation *evaluation, int condition, Inequalities *found) {
    found->count = 0;
    read_condition(&(Reader){.evaluation = evaluation, .found = found, .visits_left = MOST_VISITS}, condition,
                   true);
}

typedef struct {
    const Evaluation *evaluation;
    int count;
    Form constraints[MAX_CONSTRAINTS];
    bool is_impossible;
    int attempts_left;
} System;

/* Of whole numbers, `128 * p <= 200` says that `p <= 1`. */
static void reduce(Form *constraint) {
    for (int i = 0; i < constraint->term_count; i++) {
        int64_t factor = constraint->terms[i].factor;
        if (factor == 1 || factor == -1 || factor == INT64_MIN)
            return;
    }
    int64_t divisor = 0;
    for (int i = 0; i < constraint->term_count; i++)
        divisor = (int64_t)gcd(llabs(constraint->terms[i].factor), divisor);
    if (divisor <= 1)
        return;
    for (int i = 0; i < constraint->term_count; i++)
        constraint->terms[i].factor /= divisor;
    constraint->constant = constraint->constant / divisor - (constraint->constant % divisor < 0);
}

/* A minimum that is added, or a maximum that is taken away. Either of its operands may stand in its place. */
static const Term *find_extreme(const Evaluation *evaluation, const Form *constraint) {
    for (const Term *term = constraint->terms; term < constraint->terms + constraint->term_count; term++) {
        const Formula *atom = formula_at(evaluation, term->atom);
        if (atom->kind == FORMULA_OP && atom->op == (term->factor > 0 ? OP_MIN : OP_MAX) &&
            atom->dtype != U64)
            return term;
    }
    return NULL;
}

static void add_constraint(System *system, const Form *constraint, int depth) {
    const Evaluation *evaluation = system->evaluation;
    const Term *extreme = depth < DEEPEST_EXTREME ? find_extreme(evaluation, constraint) : NULL;
    for (int side = 0; extreme && extreme->factor != INT64_MIN && side < 2; side++) {
        const Form *operand = &evaluation->forms[formula_at(evaluation, extreme->atom)->operands[side]];
        Form without, with;
        if (add_multiple(&without, constraint, -extreme->factor, &evaluation->forms[extreme->atom]) &&
            add_multiple(&with, &without, extreme->factor, operand))
            add_constraint(system, &with, depth + 1);
    }
    Range range = range_of_terms(evaluation->forms, constraint);
    system->is_impossible |= range.high < 0;
    if (range.low >= 0 || system->count == MAX_CONSTRAINTS)
        return;
    system->constraints[system->count] = *constraint;
    reduce(&system->constraints[system->count++]);
}

static int64_t factor_of(const Form *form, int atom) {
    for (int i = 0; i < form->term_count; i++)
        if (form->terms[i].atom == atom)
            return form->terms[i].factor;
    return 0;
}

/* Adds the multiple of a constraint that cancels one of its terms and leaves the lowest bound. False if none
 * is as good as adding nothing. */
static bool tighten(const Form *forms, const Form *form, const Form *constraint, Form *best) {
    bool is_found = false;
    int64_t tried = 0;
    for (int i = 0; i < constraint->term_count; i++) {
        int64_t factor = factor_of(form, constraint->terms[i].atom);
        int64_t multiple = factor && factor != INT64_MIN ? -factor / constraint->terms[i].factor : 0;
        Form sum;
        if (multiple <= 0 || multiple == tried || !add_multiple(&sum, form, multiple, constraint))
            continue;
        tried = multiple;
        sum.range = range_of_terms(forms, &sum);
        if (sum.range.high > (is_found ? best : form)->range.high)
            continue;
        *best = sum;
        is_found = true;
    }
    return is_found;
}

/* A constraint that helps alone may spoil a better one, so each gets its turn to go first. */
static bool is_at_most(System *system, const Form *form, int64_t limit, unsigned used) {
    if (form->range.high <= limit)
        return true;
    for (int i = 0; i < system->count && system->attempts_left > 0; i++) {
        Form tighter;
        if (used >> i & 1 || !tighten(system->evaluation->forms, form, &system->constraints[i], &tighter))
            continue;
        system->attempts_left--;
        if (is_at_most(system, &tighter, limit, used | 1u << i))
            return true;
    }
    return false;
}

/* Whether `sign * form <= limit`. */
static bool is_bounded(System *system, const Form *form, int sign, int64_t limit) {
    static const Form zero = {0};
    Form signed_form;
    if (!add_multiple(&signed_form, &zero, sign, form))
        return false;
    signed_form.range = range_of_terms(system->evaluation->forms, &signed_form);
    system->attempts_left = MOST_ATTEMPTS;
    return is_at_most(system, &signed_form, limit, 0);
}

bool is_kept_within(const Evaluation *evaluation, const Inequalities *inequalities, const Form *form,
                    Range limits) {
    System system; /* Too large to clear. */
    system.evaluation = evaluation;
    system.count = 0;
    system.is_impossible = false;
    for (int i = 0; i < inequalities->count; i++) {
        Inequality inequality = inequalities->items[i];
        Form constraint;
        if (add_multiple(&constraint, &evaluation->forms[inequality.greater], -1,
                         &evaluation->forms[inequality.lesser]) &&
            !__builtin_sub_overflow(constraint.constant, inequality.gap, &constraint.constant))
            add_constraint(&system, &constraint, 0);
    }
    if (system.is_impossible)
        return true;
    return (form->range.high <= limits.high || is_bounded(&system, form, 1, limits.high)) &&
           (form->range.low >= limits.low || is_bounded(&system, form, -1, -limits.low));
}

/* Evaluates a model's formulas for all values of their variables at once.
 *
 * A value is a range and a linear form. The form's terms are multiples of atoms: the variables, and the
 * results that are not linear in them, such as a remainder. Ranges alone cannot tell that `k * 32 + i` and `K
 * - k * 32` move together. Forms can. */
#ifndef EFT_SAFETY_RANGES_H
#define EFT_SAFETY_RANGES_H

#include "safety/model.h"

/* Both ends are included. A u64 of 2^63 or more is held as the i64 with its bits. */
typedef struct {
    int64_t low, high;
} Range;

#define ANY_NUMBER ((Range){INT64_MIN, INT64_MAX})

static inline bool is_point(Range range) {
    return range.low == range.high;
}

typedef struct {
    int64_t factor;
    int atom; /* A formula. */
} Term;

enum { MAX_TERMS = 12 };

typedef struct {
    Range range;
    int64_t constant;
    int term_count;
    Term terms[MAX_TERMS]; /* In the order of their atoms. */
} Form;

typedef struct {
    const Model *model;
    const uint64_t *arguments; /* By parameter: its bits. Only the model's numbers are read. */
    const uint32_t *grid;
    Form *forms; /* By formula. */
} Evaluation;

/* Sets the formula's form from those of its operands. */
void evaluate_formula(const Evaluation *evaluation, int id);
/* Takes a formula to lie in `limits`. False if it cannot. */
bool confine(const Evaluation *evaluation, int id, Range limits);

/* Sets the terms and constant of `sum` to those of `a + factor * b`. False if they do not fit. */
bool add_multiple(Form *sum, const Form *a, int64_t factor, const Form *b);
/* What the terms alone allow. */
Range range_of_terms(const Form *forms, const Form *form);

#endif

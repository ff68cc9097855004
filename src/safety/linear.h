/* Bounds a linear form where a condition holds.
 *
 * Each comparison in the condition is a constraint: a form that is not negative. Adding a positive multiple
 * of a constraint to a form can only raise it, so any bound of the sum is one of the form. With the right
 * multiple the variables cancel: to `stride * (32 * k + i)` add `stride * (K - 1 - 32 * k - i)`, and `stride
 * * (K - 1)` is left. */
#ifndef EFT_SAFETY_LINEAR_H
#define EFT_SAFETY_LINEAR_H

#include "safety/ranges.h"

enum { MAX_CONSTRAINTS = 16 };

/* `lesser + gap <= greater`, of two formulas. */
typedef struct {
    int lesser, greater;
    int gap;
} Inequality;

typedef struct {
    int count;
    Inequality items[MAX_CONSTRAINTS];
} Inequalities;

/* Some of what is true wherever this formula is. */
void find_inequalities(const Evaluation *evaluation, int condition, Inequalities *found);
/* Whether they keep a form within `limits`. They do if they cannot all hold. */
bool is_kept_within(const Evaluation *evaluation, const Inequalities *inequalities, const Form *form,
                    Range limits);

#endif

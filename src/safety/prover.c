#include "safety/prover.h"

#include "safety/linear.h"

#include <stdlib.h>
#include <string.h>

/* In evaluations of a formula, of which a millisecond has some 100,000. */
enum { BUDGET_OF_GOAL = 200000, BUDGET_OF_LAUNCH = 800000 };
/* Enough to halve several variables of 64 bits down to a point, and little enough for any thread's stack. */
enum { MOST_HALVINGS = 256 };

typedef struct {
    Evaluation evaluation;
    const Problem *problem;
    const Goal *goal;
    int budget;
    /* For halving. */
    int *slice, slice_count; /* The formulas that the goal needs and that vary, in order. */
    bool *is_fixed;          /* By formula: it has one value in the whole launch. */
    bool *is_needed;
    Range *box; /* By formula: the part of each variable's range that is being looked at. */
} Prover;

static const Formula *formula_at(const Prover *prover, int id) {
    return &prover->evaluation.model->formulas.items[id];
}

static Form *form_at(const Prover *prover, int id) {
    return &prover->evaluation.forms[id];
}

/* Where an access may start. */
static Range allowed_addresses(const Prover *prover, int origin) {
    Range storage = prover->problem->storages[origin];
    int64_t address = model_address(origin);
    return (Range){address + storage.low, address + storage.high - (prover->goal->element_bytes - 1)};
}

static bool is_within(const Prover *prover, const Inequalities *inequalities, Range limits) {
    const Form *subject = form_at(prover, prover->goal->subject);
    if (limits.low <= subject->range.low && subject->range.high <= limits.high)
        return true;
    return inequalities && inequalities->count &&
           is_kept_within(&prover->evaluation, inequalities, subject, limits);
}

/* From the forms as they stand. `inequalities` may be NULL. */
static bool is_proved(const Prover *prover, const Inequalities *inequalities) {
    const Goal *goal = prover->goal;
    Range subject = form_at(prover, goal->subject)->range;
    if (form_at(prover, goal->condition)->range.high == 0)
        return true;
    switch (goal->kind) {
    case GOAL_ASSERTION: return is_within(prover, inequalities, (Range){1, 1});
    case GOAL_NOT_NEGATIVE: return is_within(prover, inequalities, (Range){0, INT64_MAX});
    case GOAL_NO_WRAP: return (uint64_t)subject.high - (uint64_t)subject.low <= INT32_MAX;
    default: break;
    }
    for (int i = 0; i < goal->origins.count; i++) {
        int origin = goal->origins.items[i];
        if (prover->problem->storages[origin].high == INT64_MAX)
            return true;
        if (is_within(prover, inequalities, allowed_addresses(prover, origin)))
            return true;
    }
    return false;
}

static void find_slice(Prover *prover) {
    int count = prover->evaluation.model->formulas.count;
    memset(prover->is_needed, false, (size_t)count * sizeof(bool));
    prover->is_needed[prover->goal->subject] = true;
    prover->is_needed[prover->goal->condition] = true;
    for (int id = count - 1; id >= 0; id--)
        for (int i = 0;
             prover->is_needed[id] && !prover->is_fixed[id] && i < formula_at(prover, id)->operand_count; i++)
            prover->is_needed[formula_at(prover, id)->operands[i]] = true;
    prover->slice_count = 0;
    for (int id = 0; id < count; id++) {
        if (!prover->is_needed[id] || prover->is_fixed[id])
            continue;
        prover->slice[prover->slice_count++] = id;
        prover->box[id] = ANY_NUMBER;
    }
    prover->budget -= count / 4;
}

/* What an inequality leaves of the ranges of its two sides. */
typedef struct {
    int formula;
    Range range;
} Limit;

/* False if nothing in the box keeps to the limits. */
static bool evaluate_box(Prover *prover, const Limit *limits, int limit_count) {
    prover->budget -= prover->slice_count;
    for (int i = 0; i < prover->slice_count; i++) {
        int id = prover->slice[i];
        evaluate_formula(&prover->evaluation, id);
        if (!confine(&prover->evaluation, id, prover->box[id]))
            return false;
        for (int j = 0; j < limit_count; j++)
            if (limits[j].formula == id && !confine(&prover->evaluation, id, limits[j].range))
                return false;
    }
    return true;
}

/* A mask on `i` says nothing linear of `i // n`, but does narrow the range that that is computed from. */
static bool is_proved_by_narrowing(Prover *prover, const Inequalities *inequalities) {
    Limit limits[2 * MAX_CONSTRAINTS];
    int count = 0;
    for (int i = 0; i < inequalities->count; i++) {
        Inequality inequality = inequalities->items[i];
        int64_t least = form_at(prover, inequality.lesser)->range.low;
        int64_t most = form_at(prover, inequality.greater)->range.high;
        /* Neither overflows, since the comparison is not settled. */
        limits[count++] = (Limit){inequality.lesser, {INT64_MIN, most - inequality.gap}};
        limits[count++] = (Limit){inequality.greater, {least + inequality.gap, INT64_MAX}};
    }
    return count && (!evaluate_box(prover, limits, count) || is_proved(prover, inequalities));
}

/* Whether elements wrap past each other is a question about a whole tile. */
static bool can_halve(const Prover *prover, int id) {
    FormulaKind kind = formula_at(prover, id)->kind;
    bool is_variable =
        kind == FORMULA_VARIABLE || (kind == FORMULA_POSITION && prover->goal->kind != GOAL_NO_WRAP);
    return is_variable && prover->is_needed[id] && !is_point(form_at(prover, id)->range);
}

static double spread_of(const Prover *prover, Term term) {
    Range range = form_at(prover, term.atom)->range;
    double spread = (double)term.factor * ((double)range.high - (double)range.low);
    return spread < 0 ? -spread : spread;
}

/* The variable that seems to move a formula most, or -1. */
static int find_widest_variable(const Prover *prover, int id) {
    while (!can_halve(prover, id)) {
        const Form *form = form_at(prover, id);
        const Formula *formula = formula_at(prover, id);
        int next = -1;
        double widest = 0;
        for (int i = 0; i < form->term_count; i++) {
            if (form->terms[i].atom == id || spread_of(prover, form->terms[i]) <= widest)
                continue;
            next = form->terms[i].atom;
            widest = spread_of(prover, form->terms[i]);
        }
        for (int i = 0; next < 0 && i < formula->operand_count; i++)
            if (!is_point(form_at(prover, formula->operands[i])->range))
                next = formula->operands[i];
        if (next < 0)
            return -1;
        id = next;
    }
    return id;
}

static int choose_variable(const Prover *prover) {
    int variable = find_widest_variable(prover, prover->goal->subject);
    if (variable < 0)
        variable = find_widest_variable(prover, prover->goal->condition);
    for (int i = 0; variable < 0 && i < prover->slice_count; i++)
        if (can_halve(prover, prover->slice[i]))
            variable = prover->slice[i];
    return variable;
}

static Verdict refutation(const Prover *prover) {
    Verdict verdict = {.kind = VERDICT_REFUTED, .subject = form_at(prover, prover->goal->subject)->range.low};
    for (int i = 0; i < prover->slice_count; i++) {
        const Formula *formula = formula_at(prover, prover->slice[i]);
        const Formula *count = formula_at(prover, formula->operands[0]);
        if (formula->kind == FORMULA_VARIABLE && count->kind == FORMULA_GRID)
            verdict.program[count->number] = (uint32_t)form_at(prover, prover->slice[i])->range.low;
    }
    return verdict;
}

/* The upper half goes first, since most faults are at the far end of a tensor. */
static Verdict search_box(Prover *prover, int halvings_left) {
    const Goal *goal = prover->goal;
    if (!evaluate_box(prover, NULL, 0))
        return (Verdict){.kind = VERDICT_PROVED};
    Inequalities inequalities;
    find_inequalities(&prover->evaluation, goal->condition, &inequalities);
    if (is_proved(prover, &inequalities))
        return (Verdict){.kind = VERDICT_PROVED};
    if (is_point(form_at(prover, goal->subject)->range) && form_at(prover, goal->condition)->range.low == 1)
        return refutation(prover);

    int variable = choose_variable(prover);
    Range whole = variable < 0 ? ANY_NUMBER : form_at(prover, variable)->range;
    if (is_proved_by_narrowing(prover, &inequalities))
        return (Verdict){.kind = VERDICT_PROVED};
    if (variable < 0 || !halvings_left || prover->budget < 0)
        return (Verdict){.kind = VERDICT_OPEN};

    Range outer = prover->box[variable];
    int64_t middle = whole.low + (whole.high - whole.low) / 2;
    prover->box[variable] = (Range){middle + 1, whole.high};
    Verdict verdict = search_box(prover, halvings_left - 1);
    prover->box[variable] = (Range){whole.low, middle};
    if (verdict.kind == VERDICT_PROVED)
        verdict = search_box(prover, halvings_left - 1);
    prover->box[variable] = outer;
    return verdict;
}

static bool is_proved_at_once(const Prover *prover) {
    if (is_proved(prover, NULL))
        return true;
    Inequalities inequalities;
    find_inequalities(&prover->evaluation, prover->goal->condition, &inequalities);
    return is_proved(prover, &inequalities);
}

/* A search overwrites the forms that all goals share, so none starts until every goal has had its first try.
 */
static void search_open_goals(Prover *prover, Verdict *verdicts) {
    const Model *model = prover->evaluation.model;
    for (int id = 0; id < model->formulas.count; id++) {
        Form *form = form_at(prover, id);
        prover->is_fixed[id] = is_point(form->range);
        if (!prover->is_fixed[id])
            continue;
        form->constant = form->range.low;
        form->term_count = 0;
    }
    int left = BUDGET_OF_LAUNCH;
    for (int i = 0; i < model->goals.count && left > 0; i++) {
        if (verdicts[i].kind == VERDICT_PROVED)
            continue;
        prover->goal = &model->goals.items[i];
        prover->budget = BUDGET_OF_GOAL;
        find_slice(prover);
        verdicts[i] = search_box(prover, prover->problem->is_hard[i] ? 0 : MOST_HALVINGS);
        left -= BUDGET_OF_GOAL - prover->budget;
    }
}

bool prove_goals(const Model *model, const Problem *problem, Verdict *verdicts) {
    size_t count = (size_t)model->formulas.count;
    Form *forms = malloc(count * (sizeof(Form) + sizeof(Range) + sizeof(int) + 2 * sizeof(bool)) + 1);
    if (!forms)
        return false;
    Prover prover = {.evaluation = {.model = model,
                                    .arguments = problem->arguments,
                                    .grid = problem->grid,
                                    .forms = forms},
                     .problem = problem};
    prover.box = (Range *)(forms + count);
    prover.slice = (int *)(prover.box + count);
    prover.is_fixed = (bool *)(prover.slice + count);
    prover.is_needed = prover.is_fixed + count;

    for (int id = 0; id < model->formulas.count; id++)
        evaluate_formula(&prover.evaluation, id);
    bool has_open_goal = false;
    for (int i = 0; i < model->goals.count; i++) {
        prover.goal = &model->goals.items[i];
        verdicts[i].kind = is_proved_at_once(&prover) ? VERDICT_PROVED : VERDICT_OPEN;
        has_open_goal |= verdicts[i].kind == VERDICT_OPEN;
    }
    if (has_open_goal)
        search_open_goals(&prover, verdicts);
    free(forms);
    return true;
}

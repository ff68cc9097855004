#include "safety/ranges.h"

#include "base/bits.h"

static int64_t lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t greater(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static Range point(int64_t number) {
    return (Range){number, number};
}

static Range spanning(Range a, Range b) {
    return (Range){lesser(a.low, b.low), greater(a.high, b.high)};
}

static Range overlap(Range a, Range b) {
    return (Range){greater(a.low, b.low), lesser(a.high, b.high)};
}

static Range range_of_dtype(Dtype dtype) {
    int bits = dtype_info[dtype].bits;
    if (bits == 64)
        return ANY_NUMBER;
    int64_t low = is_signed(dtype) ? -((int64_t)1 << (bits - 1)) : 0;
    return (Range){low, low + (int64_t)low_bits(bits)};
}

static int64_t wrapped(Dtype dtype, uint64_t bits) {
    int width = dtype_info[dtype].bits;
    return is_signed(dtype) ? sign_extend(bits, width) : (int64_t)(bits & low_bits(width));
}

/* `sum + factor * range`. False if that overflows. */
static bool add_scaled(Range *sum, int64_t factor, Range range) {
    int64_t least, most;
    return !__builtin_mul_overflow(factor, factor < 0 ? range.high : range.low, &least) &&
           !__builtin_mul_overflow(factor, factor < 0 ? range.low : range.high, &most) &&
           !__builtin_add_overflow(sum->low, least, &sum->low) &&
           !__builtin_add_overflow(sum->high, most, &sum->high);
}

Range range_of_terms(const Form *forms, const Form *form) {
    Range range = point(form->constant);
    for (int i = 0; i < form->term_count; i++)
        if (!add_scaled(&range, form->terms[i].factor, forms[form->terms[i].atom].range))
            return ANY_NUMBER;
    return range;
}

bool add_multiple(Form *sum, const Form *a, int64_t factor, const Form *b) {
    int64_t scaled;
    if (__builtin_mul_overflow(factor, b->constant, &scaled) ||
        __builtin_add_overflow(a->constant, scaled, &sum->constant))
        return false;
    int count = 0;
    for (int i = 0, j = 0; i < a->term_count || j < b->term_count;) {
        int a_atom = i < a->term_count ? a->terms[i].atom : INT32_MAX;
        int b_atom = j < b->term_count ? b->terms[j].atom : INT32_MAX;
        Term term = {.atom = smaller(a_atom, b_atom)};
        if (term.atom == b_atom && __builtin_mul_overflow(factor, b->terms[j++].factor, &term.factor))
            return false;
        if (term.atom == a_atom && __builtin_add_overflow(term.factor, a->terms[i++].factor, &term.factor))
            return false;
        if (!term.factor)
            continue;
        if (count == MAX_TERMS)
            return false;
        sum->terms[count++] = term;
    }
    sum->term_count = count;
    return true;
}

/* The result being worked out. */
typedef struct {
    const Form *forms;
    const Formula *formula;
    int id;
    Form *form;
} Step;

static const Form *input(const Step *step, int index) {
    return &step->forms[step->formula->operands[index]];
}

/* Nothing more is known than a range, so it becomes an atom. */
static void set_range(const Step *step, Range range) {
    Form *form = step->form;
    form->range = range;
    form->term_count = !is_point(range);
    form->constant = is_point(range) ? range.low : 0;
    form->terms[0] = (Term){1, step->id};
}

static void set_unknown(const Step *step) {
    set_range(step, range_of_dtype(step->formula->dtype));
}

static void set_point(const Step *step, uint64_t bits) {
    set_range(step, point(wrapped(step->formula->dtype, bits)));
}

/* Brings the result into its dtype. A form survives if all its values wrap alike. */
static void wrap(const Step *step) {
    Form *form = step->form;
    Range allowed = range_of_dtype(step->formula->dtype);
    if (allowed.low <= form->range.low && form->range.high <= allowed.high)
        return;
    int64_t low = wrapped(step->formula->dtype, (uint64_t)form->range.low);
    uint64_t width = (uint64_t)form->range.high - (uint64_t)form->range.low;
    int64_t shift;
    if (width > (uint64_t)(allowed.high - low) || __builtin_sub_overflow(low, form->range.low, &shift) ||
        __builtin_add_overflow(form->constant, shift, &form->constant))
        set_unknown(step);
    else
        form->range = (Range){low, low + (int64_t)width};
}

static const Form zero = {0};

/* `a + factor * b` */
static void set_sum(const Step *step, const Form *a, int64_t factor, const Form *b) {
    if (is_point(a->range) && is_point(b->range)) {
        set_point(step, (uint64_t)a->range.low + (uint64_t)factor * (uint64_t)b->range.low);
        return;
    }
    Form *form = step->form;
    Range range = a->range;
    if (!add_scaled(&range, factor, b->range)) {
        set_unknown(step);
        return;
    }
    if (!add_multiple(form, a, factor, b))
        set_range(step, range);
    else if (form->term_count < a->term_count + b->term_count) /* Some terms met, and may have cancelled. */
        form->range = overlap(range, range_of_terms(step->forms, form));
    else
        form->range = range;
    wrap(step);
}

static void set_copy(const Step *step, const Form *source) {
    set_sum(step, &zero, 1, source);
}

static void multiply(const Step *step, const Form *a, const Form *b) {
    if (is_point(a->range)) {
        set_sum(step, &zero, a->range.low, b);
        return;
    }
    if (is_point(b->range)) {
        set_sum(step, &zero, b->range.low, a);
        return;
    }
    Range by_low = {0};
    Range by_high = {0};
    if (!add_scaled(&by_low, a->range.low, b->range) || !add_scaled(&by_high, a->range.high, b->range)) {
        set_unknown(step);
        return;
    }
    set_range(step, spanning(by_low, by_high));
    wrap(step);
}

/* Of numbers that truncate, by a divisor of one sign. */
static Range quotient_range(Range a, Range b) {
    Range range = point(a.low / b.low);
    if (!is_point(a))
        range = spanning(range, point(a.high / b.low));
    if (!is_point(b))
        range = spanning(spanning(range, point(a.low / b.high)), point(a.high / b.high));
    return range;
}

/* The low bits that a form's values all share with its constant. */
static uint64_t fixed_bits(const Form *form) {
    uint64_t factors = 0;
    for (int i = 0; i < form->term_count; i++)
        factors |= (uint64_t)form->terms[i].factor;
    return low_bits(trailing_zeros(factors));
}

static void set_remainder(const Step *step, const Form *a, Range b, Range quotient) {
    if (is_point(quotient) && is_point(b)) {
        set_sum(step, a, -quotient.low, &(Form){.range = b, .constant = b.low});
        return;
    }
    int64_t largest = greater(b.high, -b.low) - 1;
    Range range = overlap((Range){-largest, largest}, spanning(a->range, point(0)));
    if (is_point(b) && a->range.low >= 0) {
        int64_t kept = (int64_t)(fixed_bits(a) & low_bits(trailing_zeros((uint64_t)b.low)));
        range.low = a->constant & kept;
        range.high = lesser(range.high, (largest & ~kept) | range.low);
    }
    set_range(step, range);
}

/* Dividing by zero gives any value. */
static void divide(const Step *step, Op op, const Form *a, Range b) {
    bool may_be_zero = b.low <= 0 && b.high >= 0;
    if (may_be_zero || a->range.low == INT64_MIN || b.low == INT64_MIN) {
        set_unknown(step);
        return;
    }
    Range quotient = quotient_range(a->range, b);
    if (op == OP_REM) {
        set_remainder(step, a, b, quotient);
    } else if (is_point(b) && b.low == 1) {
        set_copy(step, a);
    } else {
        set_range(step, quotient);
        wrap(step);
    }
}

static void shift(const Step *step, const Form *a, Range count) {
    Op op = step->formula->op;
    if (count.low < 0 || count.high >= smaller(dtype_info[step->formula->dtype].bits, 63)) {
        set_unknown(step);
    } else if (op == OP_SHR) {
        Range least = {a->range.low >> count.low, a->range.high >> count.low};
        set_range(step, spanning(least, (Range){a->range.low >> count.high, a->range.high >> count.high}));
    } else {
        Range powers = {(int64_t)1 << count.low, (int64_t)1 << count.high};
        multiply(step, a, &(Form){.range = powers});
    }
}

static uint64_t combine_bits(Op op, uint64_t a, uint64_t b) {
    switch (op) {
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    default: return a ^ b;
    }
}

/* The bits that differ anywhere in a range, and all below them. */
static uint64_t varying_bits(Range range) {
    uint64_t differing = (uint64_t)(range.low ^ range.high);
    return differing ? UINT64_MAX >> __builtin_clzll(differing) : 0;
}

/* Above the bits that vary, the result is fixed. */
static void set_bitwise(const Step *step, Range a, Range b) {
    Op op = step->formula->op;
    uint64_t varying = varying_bits(a) | varying_bits(b);
    uint64_t fixed = combine_bits(op, (uint64_t)a.low, (uint64_t)b.low) & ~varying;
    Range range = {(int64_t)fixed, (int64_t)(fixed | varying)};
    if (varying == UINT64_MAX)
        range = range_of_dtype(step->formula->dtype);
    if (op == OP_AND && a.low >= 0)
        range = overlap(range, (Range){0, a.high});
    if (op == OP_AND && b.low >= 0)
        range = overlap(range, (Range){0, b.high});
    if (op == OP_OR && a.low >= 0 && b.low >= 0)
        range.low = greater(range.low, greater(a.low, b.low));
    set_range(step, range);
}

static void set_truth(const Step *step, bool must_hold, bool may_hold) {
    set_range(step, (Range){must_hold, may_hold});
}

static void compare(const Step *step, Range a, Range b) {
    bool may_be_equal = a.low <= b.high && b.low <= a.high;
    bool must_be_equal = may_be_equal && is_point(a) && is_point(b);
    switch (step->formula->op) {
    case OP_EQ: set_truth(step, must_be_equal, may_be_equal); break;
    case OP_NE: set_truth(step, !may_be_equal, !must_be_equal); break;
    case OP_LT: set_truth(step, a.high < b.low, a.low < b.high); break;
    default: set_truth(step, a.high <= b.low, a.low <= b.high);
    }
}

static void choose_extreme(const Step *step, const Form *a, const Form *b) {
    bool wants_least = step->formula->op == OP_MIN;
    if (a->range.high <= b->range.low)
        set_copy(step, wants_least ? a : b);
    else if (b->range.high <= a->range.low)
        set_copy(step, wants_least ? b : a);
    else if (wants_least)
        set_range(step, (Range){lesser(a->range.low, b->range.low), lesser(a->range.high, b->range.high)});
    else
        set_range(step, (Range){greater(a->range.low, b->range.low), greater(a->range.high, b->range.high)});
}

static void set_magnitude(const Step *step, const Form *a) {
    if (a->range.low >= 0 || a->range.high <= 0) {
        set_sum(step, &zero, a->range.low >= 0 ? 1 : -1, a);
    } else if (a->range.low == INT64_MIN) {
        set_unknown(step);
    } else {
        set_range(step, (Range){0, greater(-a->range.low, a->range.high)});
        wrap(step);
    }
}

/* `where(x < limit, x, 0)` is the usual way to keep an index in range. */
static void select_arm(const Evaluation *evaluation, const Step *step) {
    Range condition = input(step, SELECT_CONDITION)->range;
    if (is_point(condition)) {
        set_copy(step, input(step, condition.low ? 1 : 2));
        return;
    }
    Range chosen = input(step, SELECT_IF_TRUE)->range;
    const Formula *test = &evaluation->model->formulas.items[step->formula->operands[0]];
    bool is_limit =
        test->kind == FORMULA_OP && test->op == OP_LT && test->operands[0] == step->formula->operands[1];
    if (is_limit && chosen.low >= 0 && step->forms[test->operands[1]].range.low > 0)
        chosen.high = lesser(chosen.high, step->forms[test->operands[1]].range.high - 1);
    set_range(step, spanning(chosen, input(step, SELECT_IF_FALSE)->range));
}

/* How many steps of a length in `step` start within a distance of `to - from`. */
static Range steps_between(Range from, Range to, Range step) {
    Range distance = to;
    if (!add_scaled(&distance, -1, from))
        return (Range){0, INT64_MAX};
    int64_t fewest = distance.low > 0 ? (distance.low - 1) / step.high + 1 : 0;
    int64_t most = distance.high > 0 ? (distance.high - 1) / step.low + 1 : 0;
    return (Range){fewest, most};
}

static Range count_trips_of(Range start, Range stop, Range step) {
    if (step.low > 0)
        return steps_between(start, stop, step);
    if (step.high < 0 && step.low != INT64_MIN)
        return steps_between(stop, start, (Range){-step.high, -step.low});
    return (Range){0, INT64_MAX};
}

/* An i64 does not order or divide as the u64 with its bits does. */
static bool has_huge_operand(const Evaluation *evaluation, const Step *step) {
    for (int i = 0; i < step->formula->operand_count; i++) {
        Dtype dtype = evaluation->model->formulas.items[step->formula->operands[i]].dtype;
        if (dtype == U64 && input(step, i)->range.low < 0)
            return true;
    }
    return false;
}

static void evaluate_op(const Evaluation *evaluation, const Step *step) {
    const Form *a = input(step, LEFT);
    const Form *b = input(step, RIGHT);
    Op op = step->formula->op;
    switch (op) {
    case OP_ADD: set_sum(step, a, 1, b); return;
    case OP_SUB: set_sum(step, a, -1, b); return;
    case OP_OFFSET: set_sum(step, a, step->formula->number, b); return;
    case OP_MUL: multiply(step, a, b); return;
    case OP_CAST: set_copy(step, a); return;
    case OP_SELECT: select_arm(evaluation, step); return;
    case OP_AND:
    case OP_OR:
    case OP_XOR: set_bitwise(step, a->range, b->range); return;
    default: break;
    }
    if (has_huge_operand(evaluation, step)) {
        set_unknown(step);
        return;
    }
    switch (op) {
    case OP_DIV:
    case OP_REM: divide(step, op, a, b->range); break;
    case OP_SHL:
    case OP_SHR: shift(step, a, b->range); break;
    case OP_MIN:
    case OP_MAX: choose_extreme(step, a, b); break;
    case OP_ABS: set_magnitude(step, a); break;
    default: compare(step, a->range, b->range);
    }
}

void evaluate_formula(const Evaluation *evaluation, int id) {
    const Formula *formula = &evaluation->model->formulas.items[id];
    Step step = {.forms = evaluation->forms, .formula = formula, .id = id, .form = &evaluation->forms[id]};
    switch (formula->kind) {
    case FORMULA_CONSTANT: set_range(&step, point(formula->number)); break;
    case FORMULA_ARGUMENT: set_point(&step, evaluation->arguments[formula->number]); break;
    case FORMULA_GRID: set_range(&step, point(evaluation->grid[formula->number])); break;
    case FORMULA_VARIABLE:
    case FORMULA_POSITION:
        set_range(&step, (Range){0, greater(input(&step, SOURCE)->range.high, 1) - 1});
        break;
    case FORMULA_TRIPS:
        if (has_huge_operand(evaluation, &step))
            set_range(&step, (Range){0, INT64_MAX});
        else
            set_range(&step, count_trips_of(input(&step, FOR_START)->range, input(&step, FOR_STOP)->range,
                                            input(&step, FOR_STEP)->range));
        break;
    case FORMULA_OP: evaluate_op(evaluation, &step); break;
    case FORMULA_UNKNOWN: set_unknown(&step); break;
    }
}

bool confine(const Evaluation *evaluation, int id, Range limits) {
    Form *form = &evaluation->forms[id];
    form->range = overlap(form->range, limits);
    return form->range.low <= form->range.high;
}

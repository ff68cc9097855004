/* Operators on constexprs. They follow Python, so `//` and `%` floor here, where at run time they truncate.
 */
#include "front/lower.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MAX_UNROLLED = 1 << 16 };

/* An object of the host's, such as an empty set, may be false. */
static bool truth_of_foreign(Front *front, Object *object) {
    Object *method = find_attribute(front, object, "__bool__");
    if (!method)
        method = find_attribute(front, object, "__len__");
    return !method || truth_of(front, call_object(front, method, (CallArguments){0}));
}

bool truth_of(Front *front, Object *object) {
    switch (object->kind) {
    case OBJECT_TENSOR:
        reject(front, "declare the value `: tl.constexpr`", "a constexpr is needed here, but this is %s",
               describe(front, object));
    case OBJECT_NONE: return false;
    case OBJECT_BOOL:
    case OBJECT_INTEGER:
    case OBJECT_FLOAT: return real_of(object) != 0;
    case OBJECT_STRING: return *object->text;
    case OBJECT_TUPLE: return object->count > 0;
    case OBJECT_RANGE: return items_of(front, object).count > 0;
    case OBJECT_FOREIGN: return truth_of_foreign(front, object);
    default: return true;
    }
}

Object *fold_unary(Front *front, Operator op, Object *a) {
    if (op == OPERATOR_NOT)
        return make_bool(!truth_of(front, a));
    if (is_integer(a))
        return make_integer(front, op == OPERATOR_ADD ? a->integer : -a->integer - (op == OPERATOR_INVERT));
    if (a->kind != OBJECT_FLOAT || op == OPERATOR_INVERT)
        reject(front, NULL, "unary %s cannot take %s", operator_info[op].text, describe(front, a));
    return make_float(front, op == OPERATOR_ADD ? a->real : -a->real);
}

/* Has the sign of the divisor, even if it is zero. */
static double floored_remainder(double a, double b) {
    double remainder = fmod(a, b);
    if (remainder == 0)
        return copysign(0, b);
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

/* a / b may round up to an integer that the exact quotient does not reach, so this divides a multiple of b.
 */
static double floored_quotient(double a, double b) {
    double remainder = fmod(a, b);
    double quotient = (a - remainder) / b;
    if (remainder != 0 && (remainder < 0) != (b < 0))
        quotient -= 1;
    if (quotient == 0)
        return copysign(0, a / b);
    return quotient - floor(quotient) > 0.5 ? ceil(quotient) : floor(quotient);
}

static double real_power(Front *front, double base, double exponent) {
    double power = pow(base, exponent);
    if (isfinite(power) || !isfinite(base) || !isfinite(exponent))
        return power;
    if (base == 0)
        reject(front, NULL, "division of a constexpr by zero");
    reject(front, NULL, "this power is %s", isnan(power) ? "a complex number" : "too large for a float");
}

static Object *fold_reals(Front *front, Operator op, double a, double b) {
    switch (op) {
    case OPERATOR_ADD: return make_float(front, a + b);
    case OPERATOR_SUB: return make_float(front, a - b);
    case OPERATOR_MUL: return make_float(front, a * b);
    case OPERATOR_DIV: return make_float(front, a / b);
    case OPERATOR_FLOOR_DIV: return make_float(front, floored_quotient(a, b));
    case OPERATOR_MOD: return make_float(front, floored_remainder(a, b));
    case OPERATOR_POWER: return make_float(front, real_power(front, a, b));
    default: return NULL;
    }
}

/* Rounds once, where dividing two doubles would round three times. Long division finds more bits than a
 * double has, and a last one that says whether anything was left. */
static double divide_integers(Integer a, Integer b) {
    Integer dividend = a < 0 ? -a : a;
    Integer divisor = b < 0 ? -b : b;
    Integer quotient = dividend / divisor;
    Integer remainder = dividend % divisor;
    int exponent = 0;
    for (; remainder && quotient < (Integer)1 << (DBL_MANT_DIG + 2); exponent--) {
        quotient = 2 * quotient + 2 * remainder / divisor;
        remainder = 2 * remainder % divisor;
    }
    double size = ldexp((double)(quotient | (remainder != 0)), exponent);
    return (a < 0) != (b < 0) ? -size : size;
}

/* How large the outcome is, roughly, for the operators that can make it larger than their operands. */
static double estimate_size(Operator op, double a, double b) {
    switch (op) {
    case OPERATOR_ADD: return fabs(a + b);
    case OPERATOR_SUB: return fabs(a - b);
    case OPERATOR_MUL: return fabs(a * b);
    case OPERATOR_POWER: return pow(fabs(a), b);
    case OPERATOR_SHL: return ldexp(fabs(a), (int)fmin(b, INTEGER_BITS));
    default: return 0;
    }
}

static Integer integer_power(Integer base, Integer exponent) {
    Integer power = 1;
    for (; exponent; exponent >>= 1) {
        power *= exponent & 1 ? base : 1;
        base *= exponent > 1 ? base : 1;
    }
    return power;
}

static Object *fold_integers(Front *front, Operator op, Integer a, Integer b) {
    if ((op == OPERATOR_SHL || op == OPERATOR_SHR) && b < 0)
        reject(front, NULL, "the shift count is negative");
    if (op == OPERATOR_DIV)
        return b ? make_float(front, divide_integers(a, b)) : NULL;
    if (op == OPERATOR_POWER && b < 0)
        return fold_reals(front, op, (double)a, (double)b);
    if (estimate_size(op, (double)a, (double)b) >= ldexp(1, INTEGER_BITS))
        reject(front, NULL, "this constexpr needs more than %d bits", INTEGER_BITS);
    int shift = b < INTEGER_BITS ? (int)b : INTEGER_BITS;
    bool rounds_down = b && a % b && (a < 0) != (b < 0);
    switch (op) {
    case OPERATOR_ADD: return make_integer(front, a + b);
    case OPERATOR_SUB: return make_integer(front, a - b);
    case OPERATOR_MUL: return make_integer(front, a * b);
    case OPERATOR_FLOOR_DIV: return b ? make_integer(front, a / b - rounds_down) : NULL;
    case OPERATOR_MOD: return b ? make_integer(front, a % b + rounds_down * b) : NULL;
    case OPERATOR_POWER: return make_integer(front, integer_power(a, b));
    case OPERATOR_AND: return make_integer(front, a & b);
    case OPERATOR_OR: return make_integer(front, a | b);
    case OPERATOR_XOR: return make_integer(front, a ^ b);
    case OPERATOR_SHL: return make_integer(front, a * ((Integer)1 << shift));
    case OPERATOR_SHR: return make_integer(front, a >> shift);
    default: return NULL;
    }
}

static Object *fold_numbers(Front *front, Operator op, Object *a, Object *b) {
    if ((op == OPERATOR_DIV || op == OPERATOR_FLOOR_DIV || op == OPERATOR_MOD) && real_of(b) == 0)
        reject(front, NULL, "division of a constexpr by zero");
    if (!is_integer(a) || !is_integer(b))
        return fold_reals(front, op, real_of(a), real_of(b));
    Object *outcome = fold_integers(front, op, a->integer, b->integer);
    bool is_logical = op == OPERATOR_AND || op == OPERATOR_OR || op == OPERATOR_XOR;
    return is_logical && a->kind == OBJECT_BOOL && b->kind == OBJECT_BOOL ? make_bool(outcome->integer)
                                                                          : outcome;
}

static void append_items(Front *front, Objects *list, Object *tuple) {
    for (int i = 0; i < tuple->count; i++)
        PUSH(front->compiler, *list, tuple->items[i]);
}

static Object *fold_sequences(Front *front, Operator op, Object *a, Object *b) {
    if (op == OPERATOR_ADD && a->kind == OBJECT_STRING && b->kind == OBJECT_STRING)
        return make_text(front, OBJECT_STRING, format(front->compiler, "%s%s", a->text, b->text));
    if (op == OPERATOR_MUL && is_integer(a) && b->kind == OBJECT_TUPLE)
        return fold_sequences(front, op, b, a);
    Objects items = {0};
    if (op == OPERATOR_ADD && a->kind == OBJECT_TUPLE && b->kind == OBJECT_TUPLE) {
        append_items(front, &items, a);
        append_items(front, &items, b);
    } else if (op == OPERATOR_MUL && a->kind == OBJECT_TUPLE && is_integer(b)) {
        for (int i = 0; i < b->integer && a->count && items.count <= MAX_UNROLLED; i++)
            append_items(front, &items, a);
    } else {
        return NULL;
    }
    return make_tuple(front, items.count, items.items);
}

static Object *try_folding(Front *front, Operator op, Object *a, Object *b) {
    if (is_comparison(op) || op == OPERATOR_IS || op == OPERATOR_IN)
        return compare_objects(front, op, a, b);
    return is_number(a) && is_number(b) ? fold_numbers(front, op, a, b) : fold_sequences(front, op, a, b);
}

static const char *suggest_operands(Operator op, Object *a, Object *b) {
    if (is_none(a) || is_none(b))
        return "if an argument may be None, use it under `if x is not None:`";
    if (a->kind == OBJECT_FOREIGN || b->kind == OBJECT_FOREIGN)
        return "pass a plain number, or do this in a @constexpr_function";
    if (op == OPERATOR_IN)
        return "compare with == and combine the results with |";
    return op == OPERATOR_IS ? "compare them with ==" : NULL;
}

Object *fold_binary(Front *front, Operator op, Object *a, Object *b) {
    Object *outcome = try_folding(front, op, a, b);
    if (outcome)
        return outcome;
    reject(front, suggest_operands(op, a, b), "%s cannot take %s and %s", operator_info[op].text,
           describe(front, a), describe(front, b));
}

static Integer index_of(Front *front, Object *index) {
    if (!is_integer(index))
        reject(front, "loop with tl.static_range, whose index is a constexpr",
               "a constexpr integer is needed here, but this is %s", describe(front, index));
    return index->integer;
}

static Integer slice_bound(Front *front, Object *bound, int count, bool backwards, Integer absent) {
    if (is_none(bound))
        return absent;
    Integer place = index_of(front, bound) + (bound->integer < 0 ? count : 0);
    if (place < 0)
        return backwards ? -1 : 0;
    if (place >= count)
        return backwards ? count - 1 : count;
    return place;
}

Slice resolve_slice(Front *front, Object *slice, int length) {
    Integer step = is_none(slice->items[2]) ? 1 : index_of(front, slice->items[2]);
    if (!step)
        reject(front, NULL, "the step of a slice cannot be zero");
    bool backwards = step < 0;
    Integer start = slice_bound(front, slice->items[0], length, backwards, backwards ? length - 1 : 0);
    Integer stop = slice_bound(front, slice->items[1], length, backwards, backwards ? -1 : length);
    Integer distance = backwards ? start - stop : stop - start;
    Integer stride = backwards ? -step : step;
    int count = distance > 0 ? (int)((distance - 1) / stride + 1) : 0;
    return (Slice){.first = (int)start, .count = count, .step = count > 1 ? (int)step : 1};
}

Object *find_field(Object *tuple, const char *name) {
    for (int i = 0; tuple->names && i < tuple->count; i++)
        if (!strcmp(name, tuple->names[i]))
            return tuple->items[i];
    return NULL;
}

Object *subscript_tuple(Front *front, Object *tuple, Object *index) {
    if (index->kind == OBJECT_STRING) {
        Object *item = find_field(tuple, index->text);
        if (!item)
            reject(front, "pass it as a keyword, or give it in every Config",
                   "there is no meta-parameter '%s'", index->text);
        return item;
    }
    if (index->kind != OBJECT_SLICE) {
        Integer place = index_of(front, index) + (index->integer < 0 ? tuple->count : 0);
        if (place < 0 || place >= tuple->count)
            reject(front, NULL, "index %s is outside %s", spell(front, index), describe(front, tuple));
        return tuple->items[place];
    }
    Slice slice = resolve_slice(front, index, tuple->count);
    Objects items = {0};
    for (int i = 0; i < slice.count; i++)
        PUSH(front->compiler, items, tuple->items[slice.first + i * slice.step]);
    return make_tuple(front, items.count, items.items);
}

Objects items_of(Front *front, Object *iterable) {
    Objects items = {0};
    if (iterable->kind == OBJECT_TUPLE) {
        append_items(front, &items, iterable);
        return items;
    }
    if (iterable->kind != OBJECT_RANGE)
        reject(front, NULL, "a tuple or a range is needed here, but this is %s", describe(front, iterable));
    Integer stop = index_of(front, iterable->items[1]);
    Integer step = index_of(front, iterable->items[2]);
    for (Integer i = index_of(front, iterable->items[0]); step < 0 ? i > stop : i < stop; i += step) {
        if (items.count == MAX_UNROLLED)
            reject(front, "use range, which loops at run time", "this range would unroll more than %d times",
                   MAX_UNROLLED);
        PUSH(front->compiler, items, make_integer(front, i));
    }
    front->steps += items.count;
    return items;
}

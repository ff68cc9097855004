/* Operators on constexprs. They follow Python, so `//` and `%` floor here, where at run time they truncate.
 */
#include "front/lower.h"

#include <math.h>
#include <string.h>

enum { MAX_UNROLLED = 1 << 16 };

bool truth_of(Front *front, Object *object) {
    if (is_tensor(object))
        reject(front, "declare the value `: tl.constexpr`", "a constexpr is needed here, but this is %s",
               describe(front, object));
    if (is_number(object))
        return real_of(object) != 0;
    if (object->kind == OBJECT_STRING)
        return *object->text;
    return object->kind == OBJECT_TUPLE ? object->count > 0 : !is_none(object);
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

static Object *fold_reals(Front *front, Operator op, double a, double b) {
    double remainder = op == OPERATOR_MOD || op == OPERATOR_FLOOR_DIV ? fmod(a, b) : 0;
    remainder += remainder != 0 && (remainder < 0) != (b < 0) ? b : 0;
    switch (op) {
    case OPERATOR_ADD: return make_float(front, a + b);
    case OPERATOR_SUB: return make_float(front, a - b);
    case OPERATOR_MUL: return make_float(front, a * b);
    case OPERATOR_DIV: return make_float(front, a / b);
    case OPERATOR_FLOOR_DIV: return make_float(front, round((a - remainder) / b));
    case OPERATOR_MOD: return make_float(front, remainder);
    case OPERATOR_POWER: return make_float(front, pow(a, b));
    default: return NULL;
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
    if (op == OPERATOR_DIV || (op == OPERATOR_POWER && b < 0))
        return fold_reals(front, op, (double)a, (double)b);
    int shift = b > INTEGER_BITS ? INTEGER_BITS : b < 0 ? 0 : (int)b;
    Object *estimate = op == OPERATOR_SHL ? make_float(front, ldexp((double)a, shift))
                                          : fold_reals(front, op, (double)a, (double)b);
    if (estimate && fabs(estimate->real) >= ldexp(1, INTEGER_BITS))
        reject(front, NULL, "this constexpr needs more than %d bits", INTEGER_BITS);
    bool rounds_down = b && a % b && (a < 0) != (b < 0);
    switch (op) {
    case OPERATOR_ADD: return make_integer(front, a + b);
    case OPERATOR_SUB: return make_integer(front, a - b);
    case OPERATOR_MUL: return make_integer(front, a * b);
    case OPERATOR_FLOOR_DIV: return b ? make_integer(front, a / b - rounds_down) : NULL;
    case OPERATOR_MOD: return b ? make_integer(front, a % b + (rounds_down ? b : 0)) : NULL;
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

/* Whether a < b, or a <= b. NULL if they have no order. */
static Object *fold_order(Object *a, Object *b, bool or_equal) {
    if (or_equal && objects_equal(a, b))
        return make_bool(true);
    if (is_number(a) && is_number(b))
        return make_bool(is_integer(a) && is_integer(b) ? a->integer < b->integer : real_of(a) < real_of(b));
    if (a->kind == OBJECT_STRING && b->kind == OBJECT_STRING)
        return make_bool(strcmp(a->text, b->text) < 0);
    if (a->kind != OBJECT_TUPLE || b->kind != OBJECT_TUPLE)
        return NULL;
    for (int i = 0; i < a->count && i < b->count; i++)
        if (!objects_equal(a->items[i], b->items[i]))
            return fold_order(a->items[i], b->items[i], false);
    return make_bool(a->count < b->count);
}

static Object *fold_membership(Object *a, Object *b) {
    if (a->kind == OBJECT_STRING && b->kind == OBJECT_STRING)
        return make_bool(strstr(b->text, a->text));
    if (b->kind != OBJECT_TUPLE || is_tensor(a))
        return NULL;
    bool found = false;
    for (int i = 0; i < b->count; i++) {
        if (is_tensor(b->items[i]))
            return NULL;
        found |= objects_equal(a, b->items[i]);
    }
    return make_bool(found);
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
    switch (op) {
    case OPERATOR_IS: return make_bool(a->kind == b->kind && objects_equal(a, b));
    case OPERATOR_IN: return fold_membership(a, b);
    case OPERATOR_EQ: return make_bool(objects_equal(a, b));
    case OPERATOR_NE: return make_bool(!objects_equal(a, b));
    case OPERATOR_LT:
    case OPERATOR_LE: return fold_order(a, b, op == OPERATOR_LE);
    case OPERATOR_GT:
    case OPERATOR_GE: return fold_order(b, a, op == OPERATOR_GE);
    default:
        return is_number(a) && is_number(b) ? fold_numbers(front, op, a, b) : fold_sequences(front, op, a, b);
    }
}

Object *fold_binary(Front *front, Operator op, Object *a, Object *b) {
    Object *outcome = try_folding(front, op, a, b);
    if (outcome)
        return outcome;
    const char *hint = is_none(a) || is_none(b)
                           ? "if an argument may be None, use it under `if x is not None:`"
                       : op == OPERATOR_IN ? "compare with == and combine the results with |"
                                           : NULL;
    reject(front, hint, "%s cannot take %s and %s", operator_info[op].text, describe(front, a),
           describe(front, b));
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
    return place < 0 ? -backwards : place >= count ? count - backwards : place;
}

Slice resolve_slice(Front *front, Object *slice, int length) {
    Integer step = is_none(slice->items[2]) ? 1 : index_of(front, slice->items[2]);
    if (!step)
        reject(front, NULL, "the step of a slice cannot be zero");
    bool backwards = step < 0;
    Integer start = slice_bound(front, slice->items[0], length, backwards, backwards ? length - 1 : 0);
    Integer stop = slice_bound(front, slice->items[1], length, backwards, backwards ? -1 : length);
    Integer distance = backwards ? start - stop : stop - start;
    int count = distance > 0 ? (int)((distance - 1) / (backwards ? -step : step) + 1) : 0;
    return (Slice){(int)start, count, count > 1 ? (int)step : 1};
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
    Integer stop = index_of(front, iterable->items[1]), step = index_of(front, iterable->items[2]);
    for (Integer i = index_of(front, iterable->items[0]); step < 0 ? i > stop : i < stop; i += step) {
        if (items.count == MAX_UNROLLED)
            reject(front, "use range, which loops at run time", "this range would unroll more than %d times",
                   MAX_UNROLLED);
        PUSH(front->compiler, items, make_integer(front, i));
    }
    front->steps += items.count;
    return items;
}

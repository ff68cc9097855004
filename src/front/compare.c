/* Python's comparisons. Tuples compare member by member, and a member may be a run-time scalar, so each step
 * gives either a bool or an int1. */
#include "front/lower.h"

#include <math.h>
#include <string.h>

typedef enum { BELOW, EQUAL, ABOVE, UNORDERED } Order;

static Order order_integers(Integer a, Integer b) {
    if (a == b)
        return EQUAL;
    return a < b ? BELOW : ABOVE;
}

/* Exact, even for an integer that no double holds: rounding it can make a tie, but cannot change an order. */
static Order order_numbers(Object *a, Object *b) {
    if (is_integer(a) && is_integer(b))
        return order_integers(a->integer, b->integer);
    double left = real_of(a);
    double right = real_of(b);
    if (isunordered(left, right))
        return UNORDERED;
    if (left != right)
        return left < right ? BELOW : ABOVE;
    if (is_integer(a))
        return order_integers(a->integer, (Integer)right);
    return is_integer(b) ? order_integers((Integer)left, b->integer) : EQUAL;
}

static bool is_false(Object *outcome) {
    return outcome == make_bool(false);
}

static bool is_true(Object *outcome) {
    return outcome == make_bool(true);
}

static Object *both(Front *front, Object *a, Object *b) {
    if (is_false(a) || is_true(b))
        return a;
    return is_tensor(a) && is_tensor(b) ? apply_binary(front, OPERATOR_AND, a, b) : b;
}

static Object *either(Front *front, Object *a, Object *b) {
    if (is_true(a) || is_false(b))
        return a;
    return is_tensor(a) && is_tensor(b) ? apply_binary(front, OPERATOR_OR, a, b) : b;
}

static Object *compare_members(Front *front, Operator op, Object *a, Object *b) {
    Object *outcome = apply_binary(front, op, a, b);
    if (is_tensor(outcome) && outcome->value->type.rank)
        reject(front, "compare with == and combine the results with & or |",
               "a tuple's members are compared as scalars, but these are %s and %s", describe(front, a),
               describe(front, b));
    return outcome;
}

/* Inside a tuple an object equals itself, even if it is NaN. */
static Object *are_equal_members(Front *front, Object *a, Object *b) {
    if (a == b || (is_tensor(a) && is_same_object(a, b)))
        return make_bool(true);
    return compare_members(front, OPERATOR_EQ, a, b);
}

/* What Python would compare by its own rules, which only Python knows. */
static bool hides_value(Front *front, Object *object, Object *other) {
    if (object->kind == OBJECT_RANGE)
        return other->kind == OBJECT_RANGE && !is_same_object(object, other);
    bool other_is_number = is_number(other) || is_tensor(other);
    return object->kind == OBJECT_FOREIGN && other_is_number && find_attribute(front, object, "__float__");
}

static Object *are_equal(Front *front, Object *a, Object *b) {
    if (is_number(a) && is_number(b))
        return make_bool(order_numbers(a, b) == EQUAL);
    if (hides_value(front, a, b) || hides_value(front, b, a))
        return NULL;
    if (a->kind != OBJECT_TUPLE || b->kind != OBJECT_TUPLE)
        return make_bool(is_same_object(a, b));
    Object *outcome = make_bool(a->count == b->count);
    for (int i = 0; i < a->count && !is_false(outcome); i++)
        outcome = both(front, outcome, are_equal_members(front, a->items[i], b->items[i]));
    return outcome;
}

/* The first members that differ decide. `op` is < or <=. */
static Object *order_tuples(Front *front, Operator op, Object *a, Object *b) {
    Object *is_below = make_bool(false);
    Object *is_tied = make_bool(true);
    for (int i = 0; i < a->count && i < b->count && !is_false(is_tied); i++) {
        Object *are_same = are_equal_members(front, a->items[i], b->items[i]);
        if (is_true(are_same))
            continue;
        Object *is_less = compare_members(front, OPERATOR_LT, a->items[i], b->items[i]);
        is_below = either(front, is_below, both(front, is_tied, is_less));
        is_tied = both(front, is_tied, are_same);
    }
    bool wins_tie = op == OPERATOR_LE ? a->count <= b->count : a->count < b->count;
    return either(front, is_below, both(front, is_tied, make_bool(wins_tie)));
}

/* `op` is < or <=. */
static Object *are_in_order(Front *front, Operator op, Object *a, Object *b) {
    if (a->kind == OBJECT_TUPLE && b->kind == OBJECT_TUPLE)
        return order_tuples(front, op, a, b);
    Order order;
    if (is_number(a) && is_number(b))
        order = order_numbers(a, b);
    else if (a->kind == OBJECT_STRING && b->kind == OBJECT_STRING)
        order = order_integers(strcmp(a->text, b->text), 0);
    else
        return NULL;
    return make_bool(order == BELOW || (order == EQUAL && op == OPERATOR_LE));
}

static Object *is_member(Front *front, Object *a, Object *b) {
    if (a->kind == OBJECT_STRING && b->kind == OBJECT_STRING)
        return make_bool(strstr(b->text, a->text));
    if (b->kind != OBJECT_TUPLE || (is_tensor(a) && a->value->type.rank))
        return NULL;
    Object *outcome = make_bool(false);
    for (int i = 0; i < b->count && !is_true(outcome); i++)
        outcome = either(front, outcome, are_equal_members(front, a, b->items[i]));
    return outcome;
}

/* Assignment copies a tuple, so of two that are alike nobody knows whether they were one. */
static Object *are_identical(Object *a, Object *b) {
    bool are_alike = is_same_object(a, b);
    if (are_alike && a != b && a->kind == OBJECT_TUPLE)
        return NULL;
    return make_bool(are_alike);
}

Object *compare_objects(Front *front, Operator op, Object *a, Object *b) {
    switch (op) {
    case OPERATOR_IS: return are_identical(a, b);
    case OPERATOR_IN: return is_member(front, a, b);
    case OPERATOR_EQ: return are_equal(front, a, b);
    case OPERATOR_NE: {
        Object *outcome = are_equal(front, a, b);
        return outcome ? apply_unary(front, OPERATOR_NOT, outcome) : NULL;
    }
    case OPERATOR_GT: return are_in_order(front, OPERATOR_LT, b, a);
    case OPERATOR_GE: return are_in_order(front, OPERATOR_LE, b, a);
    default: return are_in_order(front, op, a, b);
    }
}

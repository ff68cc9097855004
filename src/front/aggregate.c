/* Named tuples, and aggregates, which are named tuples with methods. Either may hold run-time values, which
 * the host could not be handed, so the front end makes them itself. An aggregate's `datum` is the class's
 * `__eft_members__`: its methods and defaults. */
#include "front/lower.h"

#include <string.h>

/* Construction. */

static Object *find_argument(CallArguments arguments, int position, const char *name) {
    for (int i = 0; i < arguments.values.count; i++) {
        const char *keyword = arguments.keywords ? arguments.keywords[i] : NULL;
        if (keyword ? !strcmp(keyword, name) : i == position)
            return arguments.values.items[i];
    }
    return NULL;
}

/* A field with no argument gets its default, or else `missing`. NULL if that is, or an argument is left. */
static Object *fill_fields(Front *front, Object *fields, Object *members, CallArguments arguments,
                           Object *missing) {
    const char **names = NEW_ARRAY(front->compiler, const char *, fields->count);
    Object **items = NEW_ARRAY(front->compiler, Object *, fields->count);
    int used = 0;
    for (int i = 0; i < fields->count; i++) {
        names[i] = spell(front, fields->items[i]);
        items[i] = find_argument(arguments, i, names[i]);
        used += items[i] != NULL;
        if (!items[i] && members)
            items[i] = find_attribute(front, members, names[i]);
        if (!items[i])
            items[i] = missing;
        if (!items[i])
            return NULL;
    }
    struct Object tuple = {.kind = OBJECT_TUPLE, .names = names, .datum = members ? members->datum : NULL};
    return used == arguments.values.count ? with_items(front, tuple, fields->count, items) : NULL;
}

Object *construct(Front *front, Object *class, CallArguments arguments) {
    Object *fields = find_attribute(front, class, "_fields");
    if (!fields || fields->kind != OBJECT_TUPLE)
        return NULL;
    Object *members = find_attribute(front, class, "__eft_members__");
    if (members && members->kind != OBJECT_FOREIGN)
        return NULL;
    if (!members || is_none(get_attribute(front, members, "_eft_init")))
        return fill_fields(front, fields, members, arguments, NULL);
    Object *blank = fill_fields(front, fields, members, (CallArguments){0}, &none_object);
    return call_object(front, get_attribute(front, blank, "_eft_init"), arguments);
}

bool is_initializer(const Definition *definition) {
    return definition->formals.count && !strcmp(definition->name, "__init__");
}

Object *with_field(Front *front, Object *aggregate, const char *name, Object *value) {
    if (!is_aggregate(aggregate) || !find_field(aggregate, name))
        reject(front, "declare it in the aggregate's class, with an annotation", "%s has no field '%s'",
               describe(front, aggregate), name);
    Object **items = NEW_ARRAY(front->compiler, Object *, aggregate->count);
    for (int i = 0; i < aggregate->count; i++)
        items[i] = strcmp(aggregate->names[i], name) ? aggregate->items[i] : value;
    return with_items(front, *aggregate, aggregate->count, items);
}

/* Methods and operators. */

static Object *find_member_of(Front *front, Object *aggregate, const char *name) {
    return ask_host(front,
                    (Question){.kind = ASK_ATTRIBUTE, .subject = aggregate->datum->object, .name = name});
}

Object *find_method(Front *front, Object *subject, const char *name) {
    return is_aggregate(subject) ? make_method(front, find_member_of(front, subject, name), subject) : NULL;
}

static const struct {
    const char *unary, *forward, *reflected;
} method_names[OPERATOR_COUNT] = {
    [OPERATOR_ADD] = {"__pos__", "__add__", "__radd__"},
    [OPERATOR_SUB] = {"__neg__", "__sub__", "__rsub__"},
    [OPERATOR_INVERT] = {.unary = "__invert__"},
    [OPERATOR_MUL] = {.forward = "__mul__", .reflected = "__rmul__"},
    [OPERATOR_DIV] = {.forward = "__truediv__", .reflected = "__rtruediv__"},
    [OPERATOR_FLOOR_DIV] = {.forward = "__floordiv__", .reflected = "__rfloordiv__"},
    [OPERATOR_MOD] = {.forward = "__mod__", .reflected = "__rmod__"},
    [OPERATOR_POWER] = {.forward = "__pow__", .reflected = "__rpow__"},
    [OPERATOR_MATMUL] = {.forward = "__matmul__", .reflected = "__rmatmul__"},
    [OPERATOR_AND] = {.forward = "__and__", .reflected = "__rand__"},
    [OPERATOR_OR] = {.forward = "__or__", .reflected = "__ror__"},
    [OPERATOR_XOR] = {.forward = "__xor__", .reflected = "__rxor__"},
    [OPERATOR_SHL] = {.forward = "__lshift__", .reflected = "__rlshift__"},
    [OPERATOR_SHR] = {.forward = "__rshift__", .reflected = "__rrshift__"},
    [OPERATOR_EQ] = {.forward = "__eq__", .reflected = "__eq__"},
    [OPERATOR_NE] = {.forward = "__ne__", .reflected = "__ne__"},
    [OPERATOR_LT] = {.forward = "__lt__", .reflected = "__gt__"},
    [OPERATOR_LE] = {.forward = "__le__", .reflected = "__ge__"},
    [OPERATOR_GT] = {.forward = "__gt__", .reflected = "__lt__"},
    [OPERATOR_GE] = {.forward = "__ge__", .reflected = "__le__"},
};

static Object *call_if_defined(Front *front, Object *subject, const char *name, Object *other) {
    Object *method = name ? find_method(front, subject, name) : NULL;
    return method ? call_with(front, method, other != NULL, &other) : NULL;
}

Object *apply_overload(Front *front, Operator op, Object *a, Object *b) {
    if (!b)
        return call_if_defined(front, a, method_names[op].unary, NULL);
    Object *outcome = call_if_defined(front, a, method_names[op].forward, b);
    return outcome ? outcome : call_if_defined(front, b, method_names[op].reflected, a);
}

bool is_aggregate_of(Front *front, Object *subject, Object *members) {
    Object *ancestors = is_aggregate(subject) ? find_member_of(front, subject, "__mro__") : NULL;
    for (int i = 0; ancestors && i < ancestors->count; i++)
        if (is_same_object(ancestors->items[i], members))
            return true;
    return false;
}

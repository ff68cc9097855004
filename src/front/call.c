/* Calls: matching arguments to parameters, then running a builtin, inlining a function or asking the host. */
#include "base/text.h"
#include "front/builtin/builtin.h"

#include <string.h>

Object *host_function(Front *front, const Datum *datum) {
    void **place =
        map_place(front->compiler, &front->functions, (const void *)&datum->object, sizeof datum->object);
    if (!*place) {
        Callable *callable = NEW(front->compiler, Callable);
        callable->datum = *datum;
        *place = callable;
    }
    return make_object(front, (struct Object){.kind = OBJECT_FUNCTION, .callable = *place});
}

static Frame open_frame(Front *front, Callable *callable, const Span *call) {
    const Definition *definition = definition_of(front, callable);
    if (!callable->globals)
        callable->globals = NEW_ARRAY(front->compiler, Object *, definition->names.count);
    return (Frame){.callable = callable,
                   .variables = NEW_ARRAY(front->compiler, Object *, definition->names.count + HIDDEN_SLOTS),
                   .call = call,
                   .keeps_constants = callable->prelude || definition->is_constexpr_function};
}

Object *evaluate_constant(Front *front, Callable *callable, const Node *node) {
    Span span = front->builder.span;
    Frame *outer = front->frame;
    Frame frame = open_frame(front, callable, NULL);
    front->frame = &frame;
    Object *value = evaluate(front, node);
    front->frame = outer;
    front->builder.span = span;
    return value;
}

Object *run_function(Front *front, Callable *callable, Object *const *values, const Span *call) {
    Span span = front->builder.span;
    Frame *outer = front->frame;
    Frame frame = open_frame(front, callable, call);
    const Definition *definition = callable->definition;
    for (int i = 0; i < definition->formals.count; i++)
        frame.variables[definition->formals.items[i].slot] = values[i];
    front->frame = &frame;
    run_block(front, definition->body);
    Object *outcome = *hidden_slot(front, frame.variables, SLOT_RESULT);
    if (is_initializer(definition))
        outcome = frame.variables[definition->formals.items[0].slot];
    front->frame = outer;
    front->builder.span = span;
    return outcome;
}

static _Noreturn void reject_call(Front *front, Object *callee, const char *problem) {
    const Definition *definition = callee->callable->definition;
    Text hint = {.compiler = front->compiler};
    append(&hint, definition->formals.count ? "its parameters are " : "it has no parameters");
    for (int i = 0; i < definition->formals.count; i++) {
        Formal formal = definition->formals.items[i];
        append_format(&hint, "%s%s%s", i ? ", " : "", formal.is_starred ? "*" : "", formal.name);
    }
    reject(front, hint.bytes, "%s %s", spell(front, callee), problem);
}

static int find_formal(const Definition *definition, const char *name) {
    for (int i = 0; i < definition->formals.count; i++)
        if (!strcmp(definition->formals.items[i].name, name))
            return i;
    return -1;
}

static Object *default_of(Front *front, Object *callee, Formal formal) {
    Callable *callable = callee->callable;
    if (!formal.fallback)
        reject_call(front, callee, format(front->compiler, "is missing its argument '%s'", formal.name));
    Object *value = callable->name ? NULL
                                   : ask_host(front, (Question){.kind = ASK_DEFAULT,
                                                                .subject = callable->datum.object,
                                                                .name = formal.name});
    return value ? value : evaluate_constant(front, callable, formal.fallback);
}

static Object **bind_arguments(Front *front, Object *callee, CallArguments arguments) {
    const Definition *definition = definition_of(front, callee->callable);
    const Formal *formals = definition->formals.items;
    int count = definition->formals.count;
    int positional = definition->positional_count;
    int next = 0;
    Object **values = NEW_ARRAY(front->compiler, Object *, count);
    Objects extra = {0};
    Objects meta = {0};
    Names meta_names = {0};
    for (int i = 0; i < arguments.values.count; i++) {
        const char *keyword = arguments.keywords ? arguments.keywords[i] : NULL;
        if (!keyword && next == positional) {
            if (positional == count || !formals[positional].is_starred)
                reject_call(front, callee,
                            format(front->compiler, "takes at most %d positional arguments", positional));
            PUSH(front->compiler, extra, arguments.values.items[i]);
            continue;
        }
        int place = keyword ? find_formal(definition, keyword) : next++;
        if (place < 0 && definition->has_meta) {
            PUSH(front->compiler, meta, arguments.values.items[i]);
            PUSH(front->compiler, meta_names, keyword);
            continue;
        }
        /* Old releases let the library's starred shapes and orders be given by name. */
        if (place < 0 || (formals[place].is_starred && !callee->callable->prelude))
            reject_call(front, callee, format(front->compiler, "has no parameter '%s'", keyword));
        if (values[place])
            reject_call(front, callee, format(front->compiler, "is given '%s' twice", formals[place].name));
        Object *value = arguments.values.items[i];
        values[place] = formals[place].is_starred ? as_tuple(front, value) : value;
    }
    if (definition->has_meta)
        values[count - 1] = with_items(
            front, (struct Object){.kind = OBJECT_TUPLE, .names = meta_names.items}, meta.count, meta.items);
    for (int i = 0; i < count; i++)
        if (!values[i])
            values[i] = formals[i].is_starred ? make_tuple(front, extra.count, extra.items)
                                              : default_of(front, callee, formals[i]);
    return values;
}

static bool has_run_time_part(Object *object) {
    for (int i = 0; i < object->count; i++)
        if (has_run_time_part(object->items[i]))
            return true;
    return is_tensor(object);
}

static Object *call_host(Front *front, Object *callee, CallArguments arguments) {
    Object *tuple = construct(front, callee, arguments);
    if (tuple)
        return tuple;
    int count = arguments.values.count;
    bool needs_interpreting = has_run_time_part(make_tuple(front, count, arguments.values.items));
    Object *interpreted = needs_interpreting ? find_attribute(front, callee, "_eft_interpreted") : NULL;
    if (interpreted)
        return call_object(front, interpreted, arguments);
    Datum *data = NEW_ARRAY(front->compiler, Datum, count);
    for (int i = 0; i < count; i++)
        data[i] = to_datum(front, arguments.values.items[i]);
    Object *outcome = ask_host(front, (Question){.kind = ASK_CALL,
                                                 .subject = callee->datum->object,
                                                 .name = NULL,
                                                 .arguments = data,
                                                 .keywords = arguments.keywords,
                                                 .argument_count = count});
    if (!outcome)
        reject(front, "decorate it with @jit or @constexpr_function", "%s cannot be called from a kernel",
               spell(front, callee));
    return outcome;
}

static CallArguments with_receiver(Front *front, Object *receiver, CallArguments rest) {
    CallArguments all = {.keywords = NEW_ARRAY(front->compiler, const char *, rest.values.count + 1)};
    PUSH(front->compiler, all.values, receiver);
    for (int i = 0; i < rest.values.count; i++) {
        PUSH(front->compiler, all.values, rest.values.items[i]);
        all.keywords[i + 1] = rest.keywords ? rest.keywords[i] : NULL;
    }
    return all;
}

Object *call_object(Front *front, Object *callee, CallArguments arguments) {
    if (callee->kind == OBJECT_METHOD)
        return call_object(front, callee->items[0], with_receiver(front, callee->items[1], arguments));
    if (callee->kind == OBJECT_FOREIGN)
        return call_host(front, callee, arguments);
    if (callee->kind != OBJECT_FUNCTION)
        reject(front, NULL, "%s cannot be called", describe(front, callee));
    Callable *callable = callee->callable;
    Object **values = bind_arguments(front, callee, arguments);
    if (callable->builtin)
        return callable->builtin->run(front, (BuiltinCall){callable->builtin, values});
    Span *call = NEW(front->compiler, Span);
    *call = front->builder.span;
    return run_function(front, callable, values, call);
}

Object *call_with(Front *front, Object *callee, int count, Object *const *values) {
    CallArguments arguments = {0};
    for (int i = 0; i < count; i++)
        PUSH(front->compiler, arguments.values, values[i]);
    return call_object(front, callee, arguments);
}

static void spread_keywords(Front *front, const Node *node, Objects *values, Names *keywords) {
    Object *meta = evaluate(front, node->a);
    point_at(front, node);
    if (meta->kind != OBJECT_TUPLE || (meta->count && !meta->names))
        reject(front, "pass each argument by name", "** needs a named tuple or a ** parameter, not %s",
               describe(front, meta));
    for (int i = 0; i < meta->count; i++) {
        PUSH(front->compiler, *values, meta->items[i]);
        PUSH(front->compiler, *keywords, meta->names[i]);
    }
}

Object *evaluate_call(Front *front, const Node *node) {
    Object *callee = evaluate(front, node->a);
    Objects values = {0};
    Names keywords = {0};
    for (const Node *argument = node->b; argument; argument = argument->next) {
        bool is_keyword = argument->kind == NODE_KEYWORD;
        if (is_keyword && !argument->text)
            spread_keywords(front, argument, &values, &keywords);
        else
            evaluate_into(front, is_keyword ? argument->a : argument, &values);
        while (keywords.count < values.count)
            PUSH(front->compiler, keywords, is_keyword ? argument->text : NULL);
    }
    point_at(front, node);
    return call_object(front, callee, (CallArguments){values, keywords.items});
}

/* Between the front end's objects and the host's data. */
#include "front/lower.h"

#include <string.h>

Object *from_datum(Front *front, const Datum *datum) {
    switch (datum->kind) {
    case DATUM_NONE: return &none_object;
    case DATUM_BOOL: return make_bool(datum->integer != 0);
    case DATUM_INTEGER: return make_integer(front, datum->integer);
    case DATUM_UNSIGNED: return make_integer(front, (uint64_t)datum->integer);
    case DATUM_FLOAT: return make_float(front, datum->real);
    case DATUM_STRING: return make_text(front, OBJECT_STRING, datum->text);
    case DATUM_TYPE: return make_type(front, datum->type);
    case DATUM_FUNCTION: return host_function(front, datum);
    case DATUM_TUPLE: {
        Object **items = NEW_ARRAY(front->compiler, Object *, datum->count);
        for (int i = 0; i < datum->count; i++)
            items[i] = from_datum(front, &datum->items[i]);
        return with_items(front, (struct Object){.kind = OBJECT_TUPLE, .names = datum->names}, datum->count,
                          items);
    }
    case DATUM_LIBRARY: {
        Object *member = find_library(front, datum->text);
        if (!member)
            reject(front, "docs/language.md lists what is supported", "%s is not supported", datum->text);
        return member;
    }
    case DATUM_OBJECT: {
        Datum *copy = NEW(front->compiler, Datum);
        *copy = *datum;
        return make_object(front, (struct Object){.kind = OBJECT_FOREIGN, .datum = copy});
    }
    default: reject(front, "pass it as an argument", "only a kernel's arguments can be run-time values");
    }
}

Datum to_datum(Front *front, Object *object) {
    switch (object->kind) {
    case OBJECT_NONE: return (Datum){.kind = DATUM_NONE};
    case OBJECT_BOOL: return (Datum){.kind = DATUM_BOOL, .integer = (int64_t)object->integer};
    case OBJECT_INTEGER:
        if (object->integer < INT64_MIN || object->integer > UINT64_MAX)
            reject(front, NULL, "%s does not fit in 64 bits", spell(front, object));
        return (Datum){.kind = object->integer > INT64_MAX ? DATUM_UNSIGNED : DATUM_INTEGER,
                       .integer = (int64_t)object->integer};
    case OBJECT_FLOAT: return (Datum){.kind = DATUM_FLOAT, .real = object->real};
    case OBJECT_STRING: return (Datum){.kind = DATUM_STRING, .text = object->text};
    case OBJECT_TYPE: return (Datum){.kind = DATUM_TYPE, .type = *object->type};
    case OBJECT_NAMESPACE:
    case OBJECT_SYMBOL: return (Datum){.kind = DATUM_LIBRARY, .text = object->text};
    case OBJECT_FOREIGN: return *object->datum;
    case OBJECT_FUNCTION:
        return object->callable->name ? (Datum){.kind = DATUM_LIBRARY, .text = object->callable->name}
                                      : object->callable->datum;
    case OBJECT_TUPLE: {
        Datum *items = NEW_ARRAY(front->compiler, Datum, object->count);
        for (int i = 0; i < object->count; i++)
            items[i] = to_datum(front, object->items[i]);
        return (Datum){.kind = DATUM_TUPLE, .items = items, .names = object->names, .count = object->count};
    }
    default:
        reject(front, "decorate the function with @jit, or use its counterpart in tl",
               "a Python function takes only constexprs, but this is %s", describe(front, object));
    }
}

Object *ask_host(Front *front, Question question) {
    Datum datum = {0};
    Answer answer = front->host->ask(front->host, front->compiler, &question, &datum);
    if (answer == ANSWER_FAILED)
        reject(front, NULL, "%s", datum.text ? datum.text : "the host could not evaluate this");
    return answer == ANSWER_FOUND ? from_datum(front, &datum) : NULL;
}

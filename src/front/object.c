/* Making, comparing and printing objects, and exchanging them with the host. */
#include "base/text.h"
#include "front/builtin/builtin.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WEIGHT = 4096, MAX_TEXT_BYTES = 16384 };

Object none_object = {.kind = OBJECT_NONE}, implicit_none = {.kind = OBJECT_NONE};

Object *make_object(Front *front, struct Object contents) {
    struct Object *object = NEW(front->compiler, struct Object);
    *object = contents;
    return object;
}

Object *make_bool(bool truth) {
    static Object truths[] = {{.kind = OBJECT_BOOL, .integer = 0}, {.kind = OBJECT_BOOL, .integer = 1}};
    return &truths[truth];
}

Object *make_integer(Front *front, Integer integer) {
    return make_object(front, (struct Object){.kind = OBJECT_INTEGER, .integer = integer});
}

Object *make_float(Front *front, double real) {
    return make_object(front, (struct Object){.kind = OBJECT_FLOAT, .real = real});
}

Object *make_text(Front *front, ObjectKind kind, const char *text) {
    if (strlen(text) > MAX_TEXT_BYTES)
        reject(front, NULL, "this string is longer than %d bytes", MAX_TEXT_BYTES);
    return make_object(front, (struct Object){.kind = kind, .text = text});
}

Object *make_type(Front *front, Type type) {
    Type *copy = NEW(front->compiler, Type);
    *copy = type;
    return make_object(front, (struct Object){.kind = OBJECT_TYPE, .type = copy});
}

Object *make_tensor(Front *front, Value *value) {
    return make_object(front, (struct Object){.kind = OBJECT_TENSOR, .value = value});
}

Object *with_items(Front *front, struct Object like, int count, Object *const *items) {
    Object **copy = NEW_ARRAY(front->compiler, Object *, count);
    like.weight = 0;
    for (int i = 0; i < count; i++) {
        copy[i] = items[i];
        like.weight += 1 + items[i]->weight;
        if (like.weight > MAX_WEIGHT)
            reject(front, "use a tensor", "this tuple holds more than %d values", MAX_WEIGHT);
    }
    front->steps += like.weight / 8;
    like.items = copy;
    like.count = count;
    return make_object(front, like);
}

Object *make_tuple(Front *front, int count, Object *const *items) {
    return with_items(front, (struct Object){.kind = OBJECT_TUPLE}, count, items);
}

Object *shape_tuple(Front *front, Type type) {
    Object *extents[MAX_RANK];
    for (int axis = 0; axis < type.rank; axis++)
        extents[axis] = make_integer(front, type.shape[axis]);
    return make_tuple(front, type.rank, extents);
}

bool is_aggregate(Object *object) {
    return object->kind == OBJECT_TUPLE && object->datum;
}

static const void *class_of(Object *object) {
    return is_aggregate(object) ? object->datum->object : NULL;
}

bool has_same_form(Object *a, Object *b) {
    if (a->kind != b->kind || a->count != b->count || class_of(a) != class_of(b))
        return false;
    for (int i = 0; a->names && b->names && i < a->count; i++)
        if (strcmp(a->names[i], b->names[i]) != 0)
            return false;
    return true;
}

static bool is_same_real(double a, double b) {
    return (a == b || (isnan(a) && isnan(b))) && !signbit(a) == !signbit(b);
}

bool is_same_object(Object *a, Object *b) {
    if (!has_same_form(a, b))
        return false;
    for (int i = 0; i < a->count; i++)
        if (!is_same_object(a->items[i], b->items[i]))
            return false;
    switch (a->kind) {
    case OBJECT_BOOL:
    case OBJECT_INTEGER: return a->integer == b->integer;
    case OBJECT_FLOAT: return is_same_real(a->real, b->real);
    case OBJECT_TENSOR: return a->value == b->value;
    case OBJECT_TYPE: return same_type(*a->type, *b->type);
    case OBJECT_FUNCTION: return a->callable == b->callable;
    case OBJECT_FOREIGN:
        return a->datum->object == b->datum->object ||
               (a->datum->integer && a->datum->integer == b->datum->integer);
    case OBJECT_STRING:
    case OBJECT_NAMESPACE:
    case OBJECT_SYMBOL: return !strcmp(a->text, b->text);
    default: return true;
    }
}

Object *map_tensors(Front *front, Object *object, Value *(*replace)(Front *, Value *, void *),
                    void *context) {
    if (is_tensor(object))
        return make_tensor(front, replace(front, object->value, context));
    if (!object->count)
        return object;
    Object **items = NEW_ARRAY(front->compiler, Object *, object->count);
    for (int i = 0; i < object->count; i++)
        items[i] = map_tensors(front, object->items[i], replace, context);
    return with_items(front, *object, object->count, items);
}

const Definition *definition_of(Front *front, Callable *callable) {
    if (!callable->definition)
        callable->definition = callable->builtin ? parse_formal_list(front->compiler, callable->name,
                                                                     callable->builtin->parameters)
                                                 : parse_definition(front->compiler, callable->datum.source);
    return callable->definition;
}

const char *spell_shape(Front *front, Type type) {
    Text text = {.compiler = front->compiler};
    append(&text, "[");
    for (int axis = 0; axis < type.rank; axis++)
        append_format(&text, axis ? ", %d" : "%d", type.shape[axis]);
    append(&text, "]");
    return text.bytes;
}

const char *spell_type(Front *front, Type type) {
    const DtypeInfo *info = &dtype_info[type.dtype];
    return format(front->compiler, type.is_pointer ? "pointer<%s>%s" : "%s%s",
                  is_float(type.dtype) ? info->name : info->long_name,
                  type.rank ? spell_shape(front, type) : "");
}

static const char *spell_integer(Front *front, Integer integer) {
    char digits[48];
    char *first = digits + sizeof digits;
    for (Integer rest = integer < 0 ? -integer : integer; rest || first == digits + sizeof digits; rest /= 10)
        *--first = (char)('0' + rest % 10);
    if (integer < 0)
        *--first = '-';
    return copy_text(front->compiler, first, (size_t)(digits + sizeof digits - first));
}

/* In the fewest digits that read back as the same number. */
static const char *spell_real(Front *front, double real) {
    static const double SCIENTIFIC_FROM = 1e16;
    if (isnan(real))
        return "nan";
    bool is_large = fabs(real) >= SCIENTIFIC_FROM;
    if (!is_large && real == trunc(real))
        return format(front->compiler, "%.1f", real);
    for (int digits = 1;; digits++) {
        const char *text = is_large ? format(front->compiler, "%.*e", digits - 1, real)
                                    : format(front->compiler, "%.*g", digits, real);
        if (digits == DBL_DECIMAL_DIG || strtod(text, NULL) == real)
            return text;
    }
}

static const char *spell_tuple(Front *front, Object *tuple) {
    Text text = {.compiler = front->compiler};
    append(&text, "(");
    for (int i = 0; i < tuple->count; i++)
        append_format(&text, i ? ", %s" : "%s", represent(front, tuple->items[i]));
    append(&text, tuple->count == 1 ? ",)" : ")");
    return text.bytes;
}

const char *spell(Front *front, Object *object) {
    switch (object->kind) {
    case OBJECT_NONE: return "None";
    case OBJECT_BOOL: return object->integer ? "True" : "False";
    case OBJECT_INTEGER: return spell_integer(front, object->integer);
    case OBJECT_FLOAT: return spell_real(front, object->real);
    case OBJECT_TENSOR: return spell_type(front, object->value->type);
    case OBJECT_TYPE: return spell_type(front, *object->type);
    case OBJECT_TUPLE: return spell_tuple(front, object);
    case OBJECT_SLICE: return "a slice";
    case OBJECT_RANGE: return "a range";
    case OBJECT_DESCRIPTOR:
        return format(front->compiler, "tensor_descriptor<%s>", spell(front, object->items[PART_BLOCK]));
    case OBJECT_BLOCK_POINTER:
        return format(front->compiler, "pointer<%s>", spell(front, object->items[PART_BLOCK]));
    case OBJECT_METHOD: return spell(front, object->items[0]);
    case OBJECT_FUNCTION:
        return object->callable->name ? object->callable->name : definition_of(front, object->callable)->name;
    case OBJECT_FOREIGN: return object->datum->text ? object->datum->text : "an object of the host";
    default: return object->text;
    }
}

const char *represent(Front *front, Object *object) {
    static const char controls[] = "\n\r\t";
    static const char letters[] = "nrt";
    if (object->kind != OBJECT_STRING)
        return spell(front, object);
    char quote = strchr(object->text, '\'') && !strchr(object->text, '"') ? '"' : '\'';
    Text text = {.compiler = front->compiler};
    append_bytes(&text, &quote, 1);
    for (const char *byte = object->text; *byte; byte++) {
        const char *control = strchr(controls, *byte);
        if (control)
            append_format(&text, "\\%c", letters[control - controls]);
        else if (*byte == quote || *byte == '\\')
            append_format(&text, "\\%c", *byte);
        else if ((unsigned char)*byte < ' ' || *byte == '\x7f')
            append_format(&text, "\\x%02x", *byte);
        else
            append_bytes(&text, byte, 1);
    }
    append_bytes(&text, &quote, 1);
    return text.bytes;
}

const char *describe(Front *front, Object *object) {
    const char *text = spell(front, object);
    switch (object->kind) {
    case OBJECT_BOOL:
    case OBJECT_INTEGER:
    case OBJECT_FLOAT: return format(front->compiler, "the constexpr %s", text);
    case OBJECT_TENSOR: return format(front->compiler, "a run-time %s", text);
    case OBJECT_STRING: return format(front->compiler, "the string '%s'", text);
    case OBJECT_TYPE: return format(front->compiler, "the type %s", text);
    case OBJECT_TUPLE: return format(front->compiler, "the tuple %s", text);
    case OBJECT_METHOD:
    case OBJECT_FUNCTION: return format(front->compiler, "the function %s", text);
    default: return text;
    }
}

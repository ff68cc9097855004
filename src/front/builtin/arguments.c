/* Reads the constexpr arguments of builtins. */
#include "base/text.h"
#include "front/builtin/builtin.h"

#include <string.h>

int expect_integer(Front *front, Object *object, const char *what) {
    if (!is_integer(object))
        reject(front,
               is_tensor(object)
                   ? "declare it `: tl.constexpr`, both as a parameter and wherever it is assigned"
                   : NULL,
               "%s must be a constexpr integer, but it is %s", what, describe(front, object));
    if (object->integer < INT32_MIN || object->integer > INT32_MAX)
        reject(front, NULL, "%s must fit in int32, but it is %s", what, spell(front, object));
    return (int)object->integer;
}

int expect_axis(Front *front, Object *object, int rank) {
    int axis = expect_integer(front, object, "an axis");
    if (axis < -rank || axis >= rank)
        reject(front, "axes count from 0, or back from -1", "there is no axis %d in a block of rank %d", axis,
               rank);
    return axis < 0 ? axis + rank : axis;
}

Type expect_type(Front *front, Object *object, const char *what) {
    if (object->kind == OBJECT_SYMBOL && strstr(object->text, "float8"))
        reject(front, "use tl.float8e4nv or tl.float8e5", "%s is not supported", object->text);
    if (object->kind != OBJECT_TYPE)
        reject(front, "write one such as tl.float32, x.dtype or pointer.dtype.element_ty",
               "%s must be a type, but it is %s", what, describe(front, object));
    return element_type(*object->type);
}

Value *expect_pointer(Front *front, Object *object, const char *what) {
    if (!is_tensor(object) || !object->value->type.is_pointer)
        reject(front,
               is_none(object) ? "if an argument may be None, use it under `if x is not None:`"
                               : "pass a tensor for the parameter, and add offsets to it",
               "%s needs a pointer, but this is %s", what, describe(front, object));
    return object->value;
}

int expect_choice(Front *front, Object *object, const char *what, const char *const *choices) {
    bool is_string = object->kind == OBJECT_STRING;
    if (is_none(object) || (is_string && !*object->text))
        return -1;
    Text hint = {.compiler = front->compiler};
    for (int i = 0; choices[i]; i++) {
        if (is_string && !strcasecmp(object->text, choices[i]))
            return i;
        const char *separator = choices[i + 1] ? ", " : " or ";
        append_format(&hint, "%s\"%s\"", i ? separator : "use ", choices[i]);
    }
    reject(front, hint.bytes, "%s cannot be %s", what, describe(front, object));
}

Object *as_tuple(Front *front, Object *object) {
    if (object->kind != OBJECT_TUPLE)
        return make_tuple(front, 1, &object);
    return object->count == 1 && object->items[0]->kind == OBJECT_TUPLE ? object->items[0] : object;
}

Type expect_shape(Front *front, Object *object) {
    Object *extents = as_tuple(front, object);
    if (extents->count > MAX_RANK)
        reject(front, NULL, "a block has at most %d axes", MAX_RANK);
    Type type = {.rank = extents->count};
    for (int axis = 0; axis < type.rank; axis++)
        type.shape[axis] = expect_integer(front, extents->items[axis], "the extent of a block");
    check_shape(front, type);
    return type;
}

/* `subject.name`, for each kind of object. */
#include "base/bits.h"
#include "front/lower.h"

#include <string.h>

static bool is(const char *name, const char *word) {
    return !strcmp(name, word);
}

Object *make_method(Front *front, Object *function, Object *receiver) {
    if (!function || function->kind != OBJECT_FUNCTION)
        return NULL;
    return with_items(front, (struct Object){.kind = OBJECT_METHOD}, 2, (Object *[]){function, receiver});
}

/* The answer of a method that takes no arguments, such as `is_floating`. */
static Object *answer_about_type(Front *front, Type type, const char *name) {
    const DtypeInfo *info = &dtype_info[type.dtype];
    bool is_plain = !type.is_pointer && !type.rank;
    bool floats = is_plain && is_float(type.dtype);
    const struct {
        const char *name;
        bool truth;
    } tests[] = {
        {"is_ptr", type.is_pointer && !type.rank},
        {"is_block", type.rank > 0},
        {"is_const", false},
        {"is_floating", floats},
        {"is_standard_floating", floats && info->bits > 8},
        {"is_fp8", floats && info->bits == 8},
        {"is_fp8e4b8", false},
        {"is_fp8e5b16", false},
        {"is_bool", is_plain && type.dtype == I1},
        {"is_int", is_plain && !floats},
        {"is_int_signed", is_plain && is_signed(type.dtype)},
        {"is_int_unsigned", is_plain && !floats && !is_signed(type.dtype)},
    };
    for (int i = 0; i < COUNT_OF(tests); i++)
        if (is(name, tests[i].name))
            return make_bool(tests[i].truth);
    Dtype named = strncmp(name, "is_", 3) ? DTYPE_COUNT : find_dtype(name + 3, strlen(name + 3));
    if (named != DTYPE_COUNT)
        return make_bool(is_plain && type.dtype == named);
    Integer largest = low_bits(info->bits - is_signed(type.dtype));
    if (is_plain && !floats && is(name, "get_int_max_value"))
        return make_integer(front, largest);
    if (is_plain && !floats && is(name, "get_int_min_value"))
        return make_integer(front, is_signed(type.dtype) ? -largest - 1 : 0);
    return is(name, "get_block_shapes") ? shape_tuple(front, type) : NULL;
}

static Object *dtype_attribute(Front *front, Dtype dtype, const char *name) {
    const DtypeInfo *info = &dtype_info[dtype];
    if (is(name, "primitive_bitwidth") || (!is_float(dtype) && is(name, "int_bitwidth")))
        return make_integer(front, info->bits);
    if (is(name, "itemsize"))
        return make_integer(front, info->bits / 8);
    if (is_float(dtype) && is(name, "fp_mantissa_width"))
        return make_integer(front, info->mantissa_bits);
    if (is_float(dtype) && is(name, "exponent_bias"))
        return make_integer(front, low_bits(info->bits - info->mantissa_bits - 2));
    return NULL;
}

static Object *type_attribute(Front *front, Type type, const char *name) {
    if (is(name, "scalar") || (type.rank && is(name, "element_ty")))
        return make_type(front, element_type(type));
    if (type.is_pointer && is(name, "element_ty"))
        return make_type(front, scalar_type(type.dtype));
    if (is(name, "name"))
        return make_text(front, OBJECT_STRING, spell_type(front, type));
    if (type.rank && is(name, "shape"))
        return shape_tuple(front, type);
    if (type.rank && is(name, "numel"))
        return make_integer(front, element_count(type));
    Object *answer = answer_about_type(front, type, name);
    if (answer)
        return make_method(front, find_member(front, "tl", "constexpr"), answer);
    return type.is_pointer ? NULL : dtype_attribute(front, type.dtype, name);
}

/* Any function of the language is a method of its first argument. */
static Object *tensor_attribute(Front *front, Object *tensor, const char *name) {
    if (is(name, "dtype"))
        return make_type(front, element_type(to_tensor(front, tensor)->type));
    if (is(name, "type"))
        return make_type(front, to_tensor(front, tensor)->type);
    if (is(name, "shape"))
        return shape_tuple(front, to_tensor(front, tensor)->type);
    if (is(name, "numel"))
        return make_integer(front, element_count(to_tensor(front, tensor)->type));
    if (is(name, "T"))
        return call_object(front, make_method(front, find_member(front, "tl", "trans"), tensor),
                           (CallArguments){0});
    return make_method(front, find_member(front, "tl", is(name, "to") ? "cast" : name), tensor);
}

static Object *descriptor_attribute(Front *front, Object *descriptor, const char *name) {
    static const char *const parts[] = {"base", "shape", "strides", "block_type"};
    for (int i = 0; i < COUNT_OF(parts); i++)
        if (is(name, parts[i]))
            return descriptor->items[i];
    Type block = *descriptor->items[PART_BLOCK]->type;
    if (is(name, "block_shape"))
        return shape_tuple(front, block);
    if (is(name, "dtype"))
        return make_type(front, element_type(block));
    if (is(name, "round_f32_to_tf32"))
        return make_bool(descriptor->items[PART_STATE]->integer & DESCRIPTOR_ROUNDS_TO_TF32);
    return make_method(front, find_member(front, "descriptor", name), descriptor);
}

static Object *tuple_attribute(Front *front, Object *tuple, const char *name) {
    Object *field = find_field(tuple, name);
    return field ? field : find_method(front, tuple, name);
}

static Object *own_attribute(Front *front, Object *subject, const char *name) {
    switch (subject->kind) {
    case OBJECT_BOOL:
    case OBJECT_INTEGER:
    case OBJECT_FLOAT:
        if (is_integer(subject) && is(name, "bit_length"))
            return make_method(front, find_member(front, "int", name), subject);
        return tensor_attribute(front, subject, name); /* An argument that is 1 arrives as a constexpr. */
    case OBJECT_TENSOR: return tensor_attribute(front, subject, name);
    case OBJECT_STRING: return make_method(front, find_member(front, "str", name), subject);
    case OBJECT_TYPE:
        if (is(name, "with_element_ty"))
            return make_method(front, find_member(front, "tl", "_with_element_ty"), subject);
        return type_attribute(front, *subject->type, name);
    case OBJECT_TUPLE: return tuple_attribute(front, subject, name);
    case OBJECT_DESCRIPTOR: return descriptor_attribute(front, subject, name);
    case OBJECT_BLOCK_POINTER:
        return tensor_attribute(
            front, is(name, "dtype") || is(name, "type") ? subject->items[PART_BASE] : subject, name);
    case OBJECT_NAMESPACE: return find_member(front, subject->text, name);
    case OBJECT_FOREIGN:
        return ask_host(front,
                        (Question){.kind = ASK_ATTRIBUTE, .subject = subject->datum->object, .name = name});
    default: return NULL;
    }
}

Object *find_attribute(Front *front, Object *subject, const char *name) {
    Object *found = own_attribute(front, subject, name);
    /* In Triton a constexpr is a wrapper, and this unwraps it. */
    return !found && !is_tensor(subject) && is(name, "value") ? subject : found;
}

static const char *hint_for_missing(Front *front, Object *subject, const char *name) {
    if (subject->kind == OBJECT_NAMESPACE)
        return suggest_member(front, subject->text, name);
    if (is_tensor(subject))
        return suggest_member(front, "tl", name);
    if (is_none(subject))
        return "if an argument may be None, use it under `if x is not None:`";
    if (is(name, "element_ty"))
        return "only a pointer's type has one; was a number passed for a tensor?";
    return NULL;
}

Object *get_attribute(Front *front, Object *subject, const char *name) {
    Object *found = find_attribute(front, subject, name);
    if (found)
        return found;
    const char *hint = hint_for_missing(front, subject, name);
    reject(front, hint, "%s has no attribute '%s'", describe(front, subject), name);
}

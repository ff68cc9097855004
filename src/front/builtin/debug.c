/* Printing and asserting in a running kernel. */
#include "front/builtin/builtin.h"

#include <string.h>

Inst *build_report(Front *front, Op op, Value *subject, const char *text) {
    Inst *inst = build_inst(&front->builder, op, subject != NULL, &subject);
    inst->attributes.text = append_text(front->builder.function, text);
    return inst;
}

static Value *to_truth(Front *front, Object *object) {
    if (is_tensor(object))
        return cast_value(front, object->value, scalar_type(I1));
    return build_integer(&front->builder, scalar_type(I1), truth_of(front, object));
}

void build_assertion(Front *front, Object *condition, Object *message) {
    Value *holds = to_truth(front, condition);
    if (!is_constant_equal(holds, 1))
        build_report(front, OP_ASSERT, holds, is_none(message) ? "" : spell(front, message));
}

static Object *assert_on_device(Front *front, BuiltinCall call) {
    Object *condition = call.arguments[0];
    Object *mask = call.arguments[2];
    if (!is_none(mask)) {
        Value *matters = to_truth(front, mask);
        condition = make_tensor(
            front, build_elementwise(front, OP_LE, 0, OPERANDS(matters, to_truth(front, condition))));
    }
    build_assertion(front, condition, call.arguments[1]);
    return &none_object;
}

/* As in Triton, whatever the prefix ends in becomes one colon and one space. */
static const char *label_of(Front *front, const char *prefix, int index, int count) {
    int length = (int)strlen(prefix);
    length -= length && prefix[length - 1] == ' ';
    length -= length && prefix[length - 1] == ':';
    const char *number = count > 1 ? format(front->compiler, "(operand %d) ", index) : "";
    return format(front->compiler, "%s%.*s: %s", length && *prefix != ' ' ? " " : "", length, prefix, number);
}

static Object *print_on_device(Front *front, BuiltinCall call) {
    Object *prefix = call.arguments[0];
    Object *values = call.arguments[1];
    if (prefix->kind != OBJECT_STRING)
        reject(front, "write tl.device_print(\"x\", x)", "the first argument must be a string, but it is %s",
               describe(front, prefix));
    unsigned flags = truth_of(front, call.arguments[2]) ? FLAG_HEXADECIMAL : 0;
    if (!values->count)
        build_report(front, OP_PRINT, NULL, prefix->text);
    for (int i = 0; i < values->count; i++) {
        const char *label = label_of(front, prefix->text, i, values->count);
        Object *value = values->items[i];
        if (is_tensor(value) || is_number(value))
            build_report(front, OP_PRINT, to_tensor(front, value), label)->attributes.flags = flags;
        else
            build_report(front, OP_PRINT, NULL,
                         format(front->compiler, "%s%s", label + (*label == ' '), spell(front, value)));
    }
    return &none_object;
}

const Builtin debug_builtins[] = {
    {.name = "tl.device_assert", .parameters = "cond, msg='', mask=None", .run = assert_on_device},
    {.name = "tl.device_print", .parameters = "prefix, *args, hex=False", .run = print_on_device},
    {0},
};

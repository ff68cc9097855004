/* What the prelude's inline PTX needs of the compiler, and the clock. */
#include "front/builtin/builtin.h"

/* None if the kernel's PTX is passed through. A failure in `function` is what brings that about. */
static Object *translate(Front *front, BuiltinCall call) {
    if (front->fallbacks.untranslated)
        return &none_object;
    Object *arguments = call.arguments[1];
    front->is_translating_ptx = true;
    Object *outputs = call_with(front, call.arguments[0], arguments->count, arguments->items);
    front->is_translating_ptx = false;
    return outputs;
}

/* The inputs have the shape of `model`. The outputs get it too. */
static Object *pass_through(Front *front, BuiltinCall call) {
    Function *function = front->builder.function;
    Object *inputs = call.arguments[1];
    Object *dtypes = call.arguments[2];
    Type shape = call.arguments[3]->value->type;
    Inst *inst = build_inst(&front->builder, OP_INLINE_PTX, 0, NULL);
    if (front->capability) {
        inst->attributes.text = append_text(function, call.arguments[0]->text);
    } else {
        inst->attributes.text = append_text(function, front->fallbacks.untranslated);
        inst->span = front->fallbacks.untranslated_span;
    }
    inst->attributes.flags = truth_of(front, call.arguments[4]) ? 0 : FLAG_VOLATILE;
    for (int i = 0; i < inputs->count; i++)
        add_operand(function, inst, inputs->items[i]->value);
    Objects outputs = {0};
    for (int i = 0; i < dtypes->count; i++) {
        Value *output = add_result(function, inst, with_shape(*dtypes->items[i]->type, shape));
        PUSH(front->compiler, outputs, make_tensor(front, output));
    }
    return make_tuple(front, outputs.count, outputs.items);
}

static Object *read_timer(Front *front, BuiltinCall call) {
    (void)call;
    return make_tensor(front, build_value(&front->builder, OP_TIMER, scalar_type(I64), 0, NULL));
}

const Builtin inline_ptx_builtins[] = {
    {.name = "ir.translate", .parameters = "function, *arguments", .run = translate},
    {.name = "ir.inline_ptx", .parameters = "text, inputs, dtypes, model, is_pure", .run = pass_through},
    {.name = "tl.extra.cuda.globaltimer", .parameters = "", .run = read_timer},
    {0},
};

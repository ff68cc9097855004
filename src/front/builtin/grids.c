/* Programmatic dependent launch, by which a grid starts before the one ahead of it has ended. In a kernel
 * that is not launched so, these do nothing. */
#include "front/builtin/builtin.h"

static Object *build_if_early(Front *front, Op op, int count, Value *const *operands) {
    if (front->may_start_early)
        build_inst(&front->builder, op, count, operands);
    return &none_object;
}

static Object *release_grid(Front *front, BuiltinCall call) {
    (void)call;
    return build_if_early(front, OP_GRID_RELEASE, 0, NULL);
}

static Object *wait_for_grid(Front *front, BuiltinCall call) {
    (void)call;
    return build_if_early(front, OP_GRID_WAIT, 0, NULL);
}

static Object *prefetch(Front *front, BuiltinCall call) {
    return build_if_early(front, OP_PREFETCH, OPERANDS(call.arguments[0]->value, call.arguments[1]->value));
}

const Builtin grid_builtins[] = {
    {.name = "tl.extra.cuda.gdc_launch_dependents", .parameters = "", .run = release_grid},
    {.name = "tl.extra.cuda.gdc_wait", .parameters = "", .run = wait_for_grid},
    {.name = "ir.prefetch", .parameters = "pointer, size", .run = prefetch},
    {0},
};

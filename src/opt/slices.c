/* Lets a grid be launched in slices along axes 1 and 2, for a device that cannot count so far on them. The
 * kernel is told where its slice begins and how large the whole grid is. */
#include "opt/opt.h"

typedef struct {
    Function *function;
    Value *extras[SLICE_PARAMETERS];
} Slicing;

static void rewrite_grid_op(Inst *inst, void *context) {
    const Slicing *slicing = context;
    int axis = inst->attributes.axis;
    if ((inst->op != OP_PROGRAM_ID && inst->op != OP_NUM_PROGRAMS) || axis == 0)
        return;
    Value *whole = slicing->extras[GRID_EXTENT_1 + axis - 1];
    if (inst->op == OP_PROGRAM_ID) {
        Builder builder = builder_before(slicing->function, inst);
        Value *within = result(build_copy(&builder, inst, NULL));
        whole = build_binary(&builder, OP_ADD, within, slicing->extras[SLICE_START_1 + axis - 1]);
    }
    replace_value(result(inst), whole);
    erase_inst(inst);
}

void take_slices(Function *function) {
    static const char *const names[SLICE_PARAMETERS] = {"grid_start_1", "grid_start_2", "grid_1", "grid_2"};
    Slicing slicing = {.function = function};
    for (int i = 0; i < SLICE_PARAMETERS; i++)
        slicing.extras[i] = add_argument(function, scalar_type(I32),
                                         (Parameter){.name = names[i], .divisor = 1, .not_negative = true});
    visit_insts(function->body, rewrite_grid_op, &slicing);
}

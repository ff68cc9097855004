/* Grids that reach past 65535 along axis 1 or 2, which is as far as a GPU goes. Such a grid is launched in
 * slices, by a second kernel that is told where its slice begins and how large the whole grid is. */
#include "runtime/kernel.h"

#include "base/bits.h"

#include <string.h>

/* The parameters that follow the kernel's own. */
enum { START_1, START_2, EXTENT_1, EXTENT_2, EXTRA_COUNT };

typedef struct {
    Function *function;
    Value *extras[EXTRA_COUNT];
} Slicing;

static void rewrite_grid_op(Inst *inst, void *context) {
    const Slicing *slicing = context;
    int axis = (int)inst->attributes.immediate;
    if ((inst->op != OP_PROGRAM_ID && inst->op != OP_NUM_PROGRAMS) || axis == 0)
        return;
    Value *whole = slicing->extras[EXTENT_1 + axis - 1];
    if (inst->op == OP_PROGRAM_ID) {
        Builder builder = builder_before(slicing->function, inst);
        Value *within = result(build_copy(&builder, inst, NULL));
        whole = build_binary(&builder, OP_ADD, within, slicing->extras[START_1 + axis - 1]);
    }
    replace_value(result(inst), whole);
    erase_inst(inst);
}

static void take_slices(Function *function, const void *context) {
    (void)context;
    static const char *const names[EXTRA_COUNT] = {"grid_start_1", "grid_start_2", "grid_1", "grid_2"};
    Slicing slicing = {function};
    for (int i = 0; i < EXTRA_COUNT; i++)
        slicing.extras[i] = add_argument(function, scalar_type(I32), (Parameter){names[i], 1, true});
    visit_insts(function->body, rewrite_grid_op, &slicing);
}

eft_status launch_in_slices(Kernel *kernel, CudaStream stream, const CpuLaunch *launch) {
    if (kernel->options.is_cooperative)
        return FAIL(EFT_ERROR_RESOURCES,
                    "the cooperative grid of %s is too large: no GPU holds more than %d programs at once\n"
                    "hint: launch fewer, and loop over the work",
                    kernel->name, MAX_GRID_HEIGHT);
    TRY(derive_kernel(kernel, (Rewrite){take_slices}, &kernel->sliced));
    CpuArgument arguments[MAX_ARGUMENTS], *extras = arguments + kernel->slot_count;
    memcpy(arguments, launch->arguments, (size_t)kernel->slot_count * sizeof *arguments);
    const uint32_t *grid = launch->grid;
    extras[EXTENT_1].bits = grid[1], extras[EXTENT_2].bits = grid[2];
    for (uint32_t z = 0; z < grid[2]; z += MAX_GRID_HEIGHT)
        for (uint32_t y = 0; y < grid[1]; y += MAX_GRID_HEIGHT) {
            extras[START_1].bits = y, extras[START_2].bits = z;
            CpuLaunch slice = {.arguments = arguments,
                               .grid = {grid[0], smaller(grid[1] - y, MAX_GRID_HEIGHT),
                                        smaller(grid[2] - z, MAX_GRID_HEIGHT)}};
            TRY(launch_kernel(kernel->sliced, stream, &slice));
        }
    return EFT_OK;
}

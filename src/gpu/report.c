/* The scheduled kernel as text, for people: the IR, with where each tile is. */
#include "gpu/kernel.h"
#include "ir/text.h"

/* As "b3" for bit 3 of the second axis, or "-" where threads hold copies. */
static void print_bit(Text *text, Type type, uint32_t bit) {
    for (int axis = 0; axis < type.rank; axis++)
        if (axis_bits(type, axis) & bit)
            append_format(text, " %c%d", 'a' + axis, count_bits(axis_bits(type, axis) & (bit - 1)));
    append(text, bit ? "" : " -");
}

static void print_placement(Text *text, const Inst *inst, void *context) {
    Kernel *kernel = context;
    if (!inst->results.count)
        return;
    const Placement *placement = placement_of(kernel, result(inst));
    if (result(inst)->type.rank && !placement->is_shared)
        for (int i = 0; i < kernel->thread_bits; i++) {
            append(text, i == 0 ? "  # lanes" : i == LANE_BITS ? ", warps" : "");
            print_bit(text, result(inst)->type, placement->layout.threads[i]);
        }
    if (placement->allocation)
        append_format(text, "  # %d bytes at %d", placement->allocation->bytes,
                      placement->allocation->offset);
}

const char *print_schedule(Kernel *kernel) {
    return print_with_remarks(kernel->function, print_placement, kernel);
}

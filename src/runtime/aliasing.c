/* A GPU kernel is first compiled as if its arguments did not share memory, so that a loop can load ahead of
 * its own stores. A launch for which that could matter, or whose tensor maps cannot be encoded, gets a second
 * kernel that assumes nothing. */
#include "runtime/kernel.h"

static bool is_among(uint64_t parameters, int index) {
    return parameters >> index % 64 & 1;
}

static bool may_overlap(const CpuArgument *a, const CpuArgument *b) {
    return !a->storage_end || !b->storage_end ||
           (a->storage_start < b->storage_end && b->storage_start < a->storage_end);
}

bool needs_cautious_kernel(const Kernel *kernel, const CpuArgument *arguments) {
    Reordering reordering = kernel->binary.program.reordering;
    if (!reordering.loaded || kernel->options.aliasing == ALIASING_NEVER)
        return false;
    for (int i = 0; i < kernel->slot_count; i++)
        for (int j = 0;
             kernel->slots[i].is_pointer && is_among(reordering.stored, i) && j < kernel->slot_count; j++)
            if (i != j && kernel->slots[j].is_pointer && is_among(reordering.loaded, j) &&
                may_overlap(&arguments[i], &arguments[j]))
                return true;
    return false;
}

eft_status launch_cautiously(Kernel *kernel, CudaStream stream, const CpuLaunch *launch) {
    Options options = kernel->options;
    options.aliasing = ALIASING_ANY;
    TRY(load_derived_kernel(kernel, options, NULL, &kernel->cautious));
    return launch_kernel(kernel->cautious, stream, launch);
}

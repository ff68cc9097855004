/* A GPU kernel is first compiled as if its arguments did not share memory, so that it needs no barrier
 * between them and its loops can load ahead of their stores. It records which pairs it relied on. A launch
 * for which one of those overlaps, or whose tensor maps cannot be encoded, gets a kernel that gives up just
 * that. */
#include "runtime/kernel.h"

static bool is_unknown(const CpuArgument *argument) {
    return argument->bits && !argument->storage_end;
}

/* It goes by storage, since a kernel may reach past a view into the rest of the tensor. */
static bool may_overlap(const CpuArgument *a, const CpuArgument *b) {
    if (is_unknown(a) || is_unknown(b))
        return true;
    return a->storage_start < b->storage_end && b->storage_start < a->storage_end;
}

/* Those that this pointer overlaps though the kernel counts on it not to. */
static uint64_t find_intruders(const Kernel *kernel, const CpuArgument *arguments, int index) {
    const Separation *separation = &kernel->binary.program.separation;
    uint64_t apart = separation->apart[index % ARGUMENT_BITS];
    uint64_t apart_or_equal = separation->apart_or_equal[index % ARGUMENT_BITS];
    uint64_t intruders = 0;
    FOR_EACH_ARGUMENT (first, apart | apart_or_equal) {
        for (int other = first; other < kernel->slot_count; other += ARGUMENT_BITS) {
            if (!kernel->slots[other].is_pointer || !may_overlap(&arguments[index], &arguments[other]))
                continue;
            if (apart & argument_bit(other) || arguments[index].bits != arguments[other].bits)
                intruders |= argument_bit(other);
        }
    }
    return intruders;
}

uint64_t find_overlapping(const Kernel *kernel, const CpuArgument *arguments) {
    if (kernel->options.aliasing == ALIASING_NEVER)
        return 0;
    uint64_t overlapping = 0;
    FOR_EACH_ARGUMENT (first, kernel->binary.program.separation.parameters) {
        for (int index = first; index < kernel->slot_count; index += ARGUMENT_BITS) {
            if (!kernel->slots[index].is_pointer)
                continue;
            uint64_t intruders = find_intruders(kernel, arguments, index);
            if (intruders)
                overlapping |= intruders | argument_bit(index);
        }
    }
    return overlapping;
}

uint64_t separate_arguments(const Kernel *kernel) {
    return kernel->options.aliasing == ALIASING_ANY ? 0 : ~kernel->caution.overlapping;
}

static bool has_caution(const Kernel *kernel, Caution caution) {
    return kernel->caution.overlapping == caution.overlapping &&
           kernel->caution.avoids_tensor_maps == caution.avoids_tensor_maps;
}

/* The kernel that is found checks its own assumptions in turn. Caution only grows, so that comes to an end.
 */
eft_status launch_cautiously(Kernel *kernel, Caution caution, CudaStream stream, const CpuLaunch *launch) {
    caution.overlapping |= kernel->caution.overlapping;
    caution.avoids_tensor_maps |= kernel->caution.avoids_tensor_maps;
    do {
        TRY(load_next_cautious(kernel, caution));
        kernel = kernel->cautious;
    } while (!has_caution(kernel, caution));
    return launch_kernel(kernel, stream, launch);
}

#include "launch/aliasing.h"

typedef struct {
    const Lowered *lowered;
    const Separation *separation;
    const Argument *arguments;
} Comparison;

/* It goes by storage, since a kernel may reach past a view into the rest of the tensor. */
static bool may_overlap(const Argument *a, const Argument *b) {
    if (!has_known_storage(a) || !has_known_storage(b))
        return true;
    return a->storage_start < b->storage_end && b->storage_start < a->storage_end;
}

/* Those that this pointer overlaps though the code counts on it not to. */
static uint64_t find_intruders(const Comparison *comparison, int index) {
    const Lowered *lowered = comparison->lowered;
    const Argument *arguments = comparison->arguments;
    uint64_t apart = comparison->separation->apart[index % ARGUMENT_BITS];
    uint64_t apart_or_equal = comparison->separation->apart_or_equal[index % ARGUMENT_BITS];
    uint64_t intruders = 0;
    FOR_EACH_ARGUMENT (first, apart | apart_or_equal) {
        for (int other = first; other < lowered->slot_count; other += ARGUMENT_BITS) {
            if (!lowered->slots[other].is_pointer || !may_overlap(&arguments[index], &arguments[other]))
                continue;
            if (apart & argument_bit(other) || arguments[index].bits != arguments[other].bits)
                intruders |= argument_bit(other);
        }
    }
    return intruders;
}

/* Hidden arguments are left out, since they share memory with nothing. */
uint64_t find_overlapping(const Lowered *lowered, const Module *module, const Argument *arguments) {
    if (lowered->options.aliasing == ALIASING_NEVER)
        return 0;
    Comparison comparison = {
        .lowered = lowered, .separation = &module->binary.program.separation, .arguments = arguments};
    uint64_t overlapping = 0;
    FOR_EACH_ARGUMENT (first, comparison.separation->parameters) {
        for (int index = first; index < lowered->slot_count; index += ARGUMENT_BITS) {
            uint64_t intruders = lowered->slots[index].is_pointer ? find_intruders(&comparison, index) : 0;
            if (intruders)
                overlapping |= intruders | argument_bit(index);
        }
    }
    return overlapping;
}

/* Maps virtual registers to rows. A row for each of 100,000 registers would take 25 MB a warp and miss
 * the cache on every instruction, so short-lived registers share: those first mentioned by an unguarded
 * write, with no branch target between there and their last mention. Every path to a read of such a
 * register passes its write, so sharing hides no read of an unwritten register. */
#include "program.h"

typedef struct {
    int32_t slot;          /* Zero until assigned. */
    uint32_t last_operand; /* Where it is last mentioned. */
    uint32_t region;       /* The run of code between branch targets that first mentions it, from one. */
    bool shares;
} Lifetime;

static uint32_t operand_count(const Instruction *instruction) {
    return (uint32_t)instruction->output_count + instruction->input_count + instruction->guarded;
}

static void find_lifetimes(const Kernel *kernel, Lifetime *lifetimes) {
    uint32_t region = 1;
    for (size_t i = 0; i < kernel->code.count; i++) {
        const Instruction *instruction = &kernel->code.items[i];
        region += instruction->is_branch_target;
        /* wgmma goes on using its registers after their last mention. */
        for (uint32_t operand = instruction->first_operand - instruction->accumulator_count;
             instruction->accumulator_count &&
             operand < instruction->first_operand + instruction->input_count;
             operand++)
            if (kernel->operands.items[operand].slot >= FIXED_SLOTS)
                lifetimes[kernel->operands.items[operand].slot] = (Lifetime){.region = region};
        /* Backwards, since an instruction reads its inputs before it writes its outputs. */
        for (uint32_t position = operand_count(instruction); position-- > 0;) {
            uint32_t operand = instruction->first_operand + position;
            if (kernel->operands.items[operand].slot < FIXED_SLOTS)
                continue;
            Lifetime *lifetime = &lifetimes[kernel->operands.items[operand].slot];
            if (!lifetime->region) {
                lifetime->region = region;
                lifetime->shares = position < instruction->output_count && !instruction->guarded;
            }
            lifetime->shares &= lifetime->region == region;
            if (operand > lifetime->last_operand)
                lifetime->last_operand = operand;
        }
    }
}

void assign_slots(Kernel *kernel, size_t register_count) {
    for (size_t i = 0; i < kernel->code.count; i++)
        if (kernel->code.items[i].flow == FLOW_BRANCH)
            kernel->code.items[kernel->code.items[i].offset].is_branch_target = true;
    Lifetime *lifetimes = must_have(calloc(register_count, sizeof *lifetimes));
    find_lifetimes(kernel, lifetimes);

    VECTOR(int32_t) spare = {0};
    kernel->slot_count = FIXED_SLOTS;
    for (size_t i = 0; i < kernel->operands.count; i++) {
        Operand *operand = &kernel->operands.items[i];
        if (operand->slot < FIXED_SLOTS)
            continue;
        Lifetime *lifetime = &lifetimes[operand->slot];
        if (!lifetime->slot)
            lifetime->slot =
                lifetime->shares && spare.count ? spare.items[--spare.count] : (int32_t)kernel->slot_count++;
        operand->slot = lifetime->slot;
        if (lifetime->shares && lifetime->last_operand == i)
            *PUSH(spare) = lifetime->slot;
    }
    free(spare.items);
    free(lifetimes);
}

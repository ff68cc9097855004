#include "gpu/assembler_bugs.h"

#include <limits.h>

const BugInfo assembler_bugs[BUG_COUNT] = {
    /* The machine takes both descriptors of a wgmma in four adjacent registers. The assembler gives a value
     * one place among them, even if it is A's descriptor in one instruction and B's in another. */
    [BUG_STALE_DESCRIPTOR] =
        {
            .name = "stale wgmma descriptor",
            .first_release = 12000,
            .last_release = 12070,
            .first_capability = 90,
            .last_capability = 90,
            .effect = "a dot reads the wrong B if that lies where another dot's A did",
            .workaround = "descriptors of A have a term that the assembler cannot tell from those of B",
            .source = "eft's own tests, on an H100",
        },
    /* The assembler makes an abs or a negation a modifier of the operand of a signed min or max. It then
     * fuses two of those into VIMNMX.RELU or VIMNMX3, which have no modifiers. */
    [BUG_DROPPED_ABS] =
        {
            .name = "dropped abs",
            .first_release = 12050,
            .last_release = 12070,
            .first_capability = 90,
            .last_capability = INT_MAX,
            .outlives_fix = true,
            .effect = "max(min(abs(a), b), 0) loses its abs on 32-bit integers",
            .workaround = "a signed min or max is written as a comparison and a selection",
            .source = "github.com/jax-ml/jax/issues/24438",
        },
    [BUG_DROPPED_NEGATION] =
        {
            .name = "dropped negation",
            .first_release = 12060,
            .last_release = 13030,
            .first_capability = 90,
            .last_capability = INT_MAX,
            .outlives_fix = true,
            .effect = "max(max(a, -b), c) loses its sign on 32-bit integers",
            .workaround = "a signed min or max is written as a comparison and a selection",
            .source = "github.com/pytorch/pytorch/issues/190973",
        },
    /* The assembler takes a wait for some of the dots in flight to free the registers of them all. */
    [BUG_REUSED_OPERAND] =
        {
            .name = "reused wgmma operand",
            .first_release = 12000,
            .last_release = 13020,
            .first_capability = 90,
            .last_capability = 90,
            .outlives_fix = true,
            .effect = "registers that a dot in flight still reads as A are overwritten",
            .workaround = "while a dot reads registers, every wait is for all dots",
            .source = "github.com/triton-lang/triton/pull/11781",
        },
    /* The abs of the least integer wraps to itself, but the assembler folds comparisons as if it could not.
     */
    [BUG_POSITIVE_ABS] =
        {
            .name = "abs taken as positive",
            .first_release = 10020,
            .last_release = 13010,
            .first_capability = 50,
            .last_capability = INT_MAX,
            .effect = "abs(x) < 0 is false for the least 32-bit integer",
            .workaround = "abs is written with a shift, an xor and a subtraction",
            .source = "eft's generated kernels, on an H100",
        },
    /* The assembler expands the add to a loop on the whole word, and leaves the term in its lower half. */
    [BUG_HALF_ATOMIC] =
        {
            .name = "misplaced 16-bit atomic add",
            .first_release = 10020,
            .last_release = 12010,
            .first_capability = 70,
            .last_capability = INT_MAX,
            .effect = "an atomic add of one fp16 or bf16 misses odd elements, or crashes the assembler",
            .workaround = "eft writes the loop of compare-and-swap itself",
            .source = "eft's own tests, on an H100",
        },
    /* Out of registers, the assembler borrows one for an instruction, and restores it by computing it again
     * from a constant such as the program's id. It overlooks that the instruction has overwritten that:
     *
     *     r0 = ctaid;  r2 = f(r0);  ...  r2 = reload;  r0 = r0 + r2;  r2 = f(r0) */
    [BUG_STALE_RECOMPUTATION] =
        {
            .name = "stale recomputation",
            .first_release = 8000,
            .last_release = 13010,
            .first_capability = 50,
            .last_capability = INT_MAX,
            .effect = "in a kernel that spills, a value is computed again from a register that has changed",
            .workaround =
                "such a kernel is assembled again, with ids and arguments that do not look constant",
            .source = "eft's generated kernels, on an H100",
        },
    /* A store ties the words of a vector to consecutive registers. If that vector is spilled, an instruction
     * that writes one word may read another that was not reloaded. It is far rarer from CUDA 12.2 on, but no
     * release is known to be free of it. */
    [BUG_UNRESTORED_ELEMENT] =
        {
            .name = "unrestored element",
            .first_release = 8000,
            .last_release = INT_MAX,
            .first_capability = 50,
            .last_capability = INT_MAX,
            .effect = "in a kernel that spills, a scan of a tile that is stored reads a wrong element",
            .workaround = "such a kernel is assembled again, and stores copies of its vectors",
            .source = "eft's own tests",
        },
};

static bool needs_workaround(const BugInfo *bug, int release, int capability) {
    if (capability < bug->first_capability || capability > bug->last_capability)
        return false;
    return release >= bug->first_release && (release <= bug->last_release || bug->outlives_fix);
}

BugSet choose_workarounds(int release, int capability) {
    if (release == UNKNOWN_RELEASE)
        return ALL_BUGS;
    BugSet bugs = 0;
    for (AssemblerBug bug = 0; bug < BUG_COUNT; bug++)
        if (needs_workaround(&assembler_bugs[bug], release, capability))
            bugs |= 1u << bug;
    return bugs;
}

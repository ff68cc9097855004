/* Planning for the CPU takes a fraction of a millisecond, so a long launch gets a plan for its very sizes.
 * A kernel keeps the first few of these, and runs any other sizes on its general plan. */
#include "ir/text.h"
#include "opt/opt.h"
#include "runtime/kernel.h"

#include <stdatomic.h>
#include <stdlib.h>

static const double LONG_LAUNCH_NANOSECONDS = 1e6;

struct Tailored {
    Compiler compiler;
    CpuProgram *program; /* NULL if planning failed. */
    uint64_t bits[];     /* Of each argument. */
};

typedef struct {
    const Kernel *kernel;
    Tailored *tailored;
} Order;

/* The kernel's own IR is only read, so other threads may be running its plan. */
static void plan_for_sizes(Compiler *compiler, void *context) {
    const Order *order = context;
    Function general = *order->kernel->function;
    general.compiler = compiler;
    Function *function = copy_function(&general);
    fix_sizes(function, order->kernel->is_size, order->tailored->bits);
    if (order->kernel->is_verified)
        verify_function(function);
    order->tailored->program = plan_cpu_program(function);
}

static void discard(Tailored *tailored) {
    if (tailored)
        compiler_free(&tailored->compiler);
    free(tailored);
}

static bool has_sizes(const Kernel *kernel, const Tailored *tailored, const CpuArgument *arguments) {
    for (int i = 0; i < kernel->function->parameters.count; i++)
        if (kernel->is_size[i] && tailored->bits[i] != arguments[i].bits)
            return false;
    return true;
}

/* Returns what the slot then holds, which may be another thread's, or NULL if there is no memory. */
static Tailored *fill_slot(Kernel *kernel, int slot, const CpuArgument *arguments) {
    int count = kernel->function->parameters.count;
    Tailored *made = calloc(1, sizeof *made + (size_t)count * sizeof made->bits[0]), *found = NULL;
    if (!made)
        return NULL;
    for (int i = 0; i < count; i++)
        made->bits[i] = arguments[i].bits;
    run_protected(&made->compiler, plan_for_sizes, &(Order){kernel, made});
    if (atomic_compare_exchange_strong(&kernel->tailored[slot], &found, made))
        return made;
    discard(made);
    return found;
}

const CpuProgram *choose_cpu_program(Kernel *kernel, const CpuLaunch *launch) {
    if (!kernel->is_size || guess_nanoseconds(kernel->cpu_program, launch) < LONG_LAUNCH_NANOSECONDS)
        return kernel->cpu_program;
    for (int slot = 0; slot < MAX_TAILORED; slot++) {
        const Tailored *tailored = kernel->tailored[slot];
        tailored = tailored ? tailored : fill_slot(kernel, slot, launch->arguments);
        if (tailored && tailored->program && has_sizes(kernel, tailored, launch->arguments))
            return tailored->program;
    }
    return kernel->cpu_program;
}

void free_tailored(Kernel *kernel) {
    for (int slot = 0; slot < MAX_TAILORED; slot++)
        discard(kernel->tailored[slot]);
}

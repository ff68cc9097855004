/* The CPU back end. It needs no compiler at run time: it executes the IR, an op over a whole tile at a time.
 */
#ifndef EFT_CPU_CPU_H
#define EFT_CPU_CPU_H

#include "ir/argument.h"
#include "ir/ir.h"

typedef struct CpuProgram CpuProgram;

/* Plans the execution of optimised IR. The plan lives in the compile's arena, and any number of threads may
 * run it at once. */
CpuProgram *plan_cpu_program(Function *function);
/* The answer that tests hold other plans to: whole tiles of pointers and masks, no step moved, fused or done
 * in place, and the baseline routines. Windows must have been lowered. */
CpuProgram *plan_plainly(Function *function);

typedef struct {
    const Argument *arguments; /* One for each parameter of the function. */
    uint32_t grid[3];
    /* A pointer whose storage is unknown is taken to be good. Otherwise its memory must be mapped. */
    bool trusts_arguments;
    int max_threads; /* 0 for as many as the process may use. */
    /* All the programs run at once. The grid must be within count_resident_programs. */
    bool is_cooperative;
    bool finds_races; /* Two programs that store different values to one address are a fault. */
    /* May be NULL. The launching thread asks it some 20 times a second, and the launch fails if it agrees. */
    bool (*is_interrupted)(void);
} CpuLaunch;

/* The time of a launch on one thread, within a few times either way. */
double guess_nanoseconds(const CpuProgram *program, const CpuLaunch *launch);

/* How many programs may be under way at once, on however few threads. */
int count_resident_programs(const CpuProgram *program);

/* Runs the whole grid. On failure returns false and, memory allowing, a message for the caller to free. */
bool run_cpu_program(const CpuProgram *program, const CpuLaunch *launch, char **message);

#endif

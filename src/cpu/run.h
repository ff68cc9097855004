/* The state of a launch on the CPU, which run.c, fiber.c, waiting.c and failure.c share. */
#ifndef EFT_CPU_RUN_H
#define EFT_CPU_RUN_H

#include "cpu/program.h"

#include <stdatomic.h>

/* Holds one program at a time. A program's whole state is its workspace and its next step, so a thread can
 * leave one where it stands and go on with another. */
typedef struct Fiber {
    _Alignas(TILE_ALIGNMENT) Worker worker; /* A cache line to itself. */
    const Step *next_step;
    unsigned retries;
    struct Fiber *next; /* In one of its thread's lists. */
} Fiber;

typedef struct {
    Fault fault;
    const Step *step;
    Worker worker; /* As the fault left it. */
} Failure;

typedef struct {
    Fiber fiber; /* The only one, unless programs wait. */
    unsigned jumps;
    Failure failure; /* Of the lowest program that has faulted on this thread. */
} Thread;

typedef struct {
    const CpuProgram *program;
    const CpuLaunch *launch;
    int64_t program_count, batch_size;
    Thread *threads;
    int thread_count;
    char *workspaces;
    Races *races;
    _Atomic int64_t end; /* Programs from here on are not started. A fault lowers it. */
    _Atomic bool is_interrupted;
    double next_watch; /* In milliseconds. */
    /* For waiting.c. */
    _Atomic int64_t next_program;
    _Atomic int added_fibers;
    _Atomic int live_threads; /* Those that are at work, and not sure that they are stuck. */
} Run;

typedef enum {
    PROGRAM_ENDED, /* Or was stopped, by a fault or an interrupt. */
    PROGRAM_WAITS,
} Progress;

/* fiber.c */

/* Computes what depends only on the arguments, once for all the programs that the fiber will hold. */
void open_fiber(Run *run, Thread *thread, Fiber *fiber, char *workspace);
void close_fiber(Fiber *fiber);
Progress start_program(Run *run, Thread *thread, Fiber *fiber, int64_t index);
Progress resume_program(Run *run, Thread *thread, Fiber *fiber);
/* Notes the fault of the fiber's program, and starts no later one. */
void fail_program(Run *run, Thread *thread, const Fiber *fiber, const Step *step, Fault fault);
/* A task for parallel_while that runs one batch of programs that never wait. */
bool run_batch(void *context, int64_t batch, int worker);
/* Only for the launching thread. */
void watch_for_interrupt(void *context);

/* waiting.c: a task for parallel_while that runs programs until there are none left. */
bool take_turns(void *context, int64_t unused, int worker);

/* failure.c. NULL if there is no memory. */
char *describe_failure(const Run *run, const Failure *failure);

/* Axis 0 varies fastest. */
static inline void find_ids(const uint32_t *grid, int64_t index, uint32_t *ids) {
    for (int axis = 0; axis < 3; axis++) {
        ids[axis] = (uint32_t)(index % grid[axis]);
        index /= grid[axis];
    }
}

#endif

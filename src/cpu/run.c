/* Runs a planned program over a grid, by sharing its programs among threads. */
#include "cpu/run.h"

#include "base/bits.h"
#include "base/float_mode.h"
#include "base/threads.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* In nanoseconds: the work that pays for waking a thread, and for asking the pool for more. */
    THREAD_WORK = 40000,
    BATCH_WORK = 10000,
    BATCHES_PER_THREAD = 16, /* Enough to even out programs of unequal lengths. */
};

/* That of the lowest program, so that the report does not depend on timing. NULL if there is none. */
static const Failure *first_failure(const Run *run) {
    const Failure *first = NULL;
    for (int i = 0; i < run->thread_count; i++) {
        const Failure *failure = &run->threads[i].failure;
        if (failure->fault && (!first || failure->worker.program < first->worker.program))
            first = failure;
    }
    return first;
}

static bool refuse(const CpuProgram *program, const char *problem, const char *hint, char **message) {
    *message = describe_diagnostic(program->function->span, (Diagnostic){.message = problem, .hint = hint});
    return false;
}

double guess_nanoseconds(const CpuProgram *program, const CpuLaunch *launch) {
    return program->cost * launch->grid[0] * launch->grid[1] * launch->grid[2];
}

static bool may_wait(const Run *run) {
    return run->program->may_wait || run->launch->is_cooperative;
}

/* Programs that may wait for each other get all the threads there are, however cheap they look. */
static int choose_thread_count(const Run *run) {
    int limit = run->launch->max_threads;
    if (limit <= 0 || limit > thread_count())
        limit = thread_count();
    double wanted = (double)run->program_count;
    if (!may_wait(run) && run->program->cost < THREAD_WORK)
        wanted *= run->program->cost / THREAD_WORK;
    return wanted >= limit ? limit : larger((int)wanted, 1);
}

/* Neighbouring programs tend to share pages, so long batches keep threads from contending for them. */
static int64_t choose_batch_size(const Run *run) {
    int64_t least = (int64_t)(BATCH_WORK / run->program->cost) + 1;
    int64_t share = run->program_count / run->thread_count / BATCHES_PER_THREAD;
    return share > least ? share : least;
}

static void run_grid(Run *run) {
    FloatMode callers_mode = enter_default_float_mode();
    if (may_wait(run)) {
        parallel_while(run->thread_count, run->thread_count, take_turns, watch_for_interrupt, run);
    } else {
        run->batch_size = choose_batch_size(run);
        int64_t batch_count = (run->program_count - 1) / run->batch_size + 1;
        parallel_while(batch_count, run->thread_count, run_batch, watch_for_interrupt, run);
    }
    restore_float_mode(callers_mode);
}

bool run_cpu_program(const CpuProgram *program, const CpuLaunch *launch, char **message) {
    *message = NULL;
    Run run = {.program = program, .launch = launch};
    if (__builtin_mul_overflow((uint64_t)launch->grid[0] * launch->grid[1], launch->grid[2],
                               &run.program_count))
        return refuse(program, "the grid has more than 2^63 programs", "check how it is computed", message);
    if (run.program_count == 0)
        return true;
    atomic_init(&run.end, run.program_count);
    int count = choose_thread_count(&run);
    run.thread_count = count;
    run.threads = aligned_alloc(TILE_ALIGNMENT, (size_t)count * (sizeof(Thread) + program->workspace_bytes));
    if (run.threads && launch->finds_races)
        run.races = open_races();
    if (!run.threads || (launch->finds_races && !run.races)) {
        free(run.threads);
        return false;
    }
    memset(run.threads, 0, (size_t)count * sizeof(Thread));
    run.workspaces = (char *)(run.threads + count);
    run_grid(&run);

    const Failure *failure = first_failure(&run);
    bool has_faulted = failure != NULL;
    if (has_faulted)
        *message = describe_failure(&run, failure);
    for (int i = 0; i < count; i++)
        close_fiber(&run.threads[i].fiber);
    close_races(run.races);
    free(run.threads);
    if (!has_faulted && atomic_load(&run.is_interrupted))
        return refuse(program, "the kernel was interrupted", NULL, message);
    return !has_faulted;
}

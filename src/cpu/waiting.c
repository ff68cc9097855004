/* Runs programs that may wait for each other, as at a lock or a barrier across the grid.
 *
 * A thread puts such a program aside after some trips round its loop, and gives its other programs a turn. It
 * holds only its share of a cooperative grid, or one program of any other, until none of them has ended for a
 * while. Then they may be waiting for programs that have not started, so it takes on twice as many. Nothing
 * therefore depends on how many threads there are, or on whether the pool was free. */
#include "base/bits.h"
#include "base/os.h"
#include "cpu/run.h"

#include <stdlib.h>

enum {
    MAX_RESIDENT_PROGRAMS = 8192, /* More than any GPU holds. */
    MAX_RESIDENT_BYTES = 1 << 30,
    PATIENCE_MILLISECONDS = 2,
    DEADLOCK_MILLISECONDS = 5000,
};

typedef struct {
    Run *run;
    Thread *thread;
    Fiber *waiting, *idle;
    int waiting_count, share;
    /* In milliseconds; 0 unless every program is waiting. */
    double waiting_since, unchanged_since;
    bool is_stuck;
} Turns;

int count_resident_programs(const CpuProgram *program) {
    return smaller(MAX_RESIDENT_PROGRAMS, MAX_RESIDENT_BYTES / larger(program->workspace_bytes, 1));
}

static void push(Fiber **list, Fiber *fiber) {
    fiber->next = *list;
    *list = fiber;
}

static Fiber *pop(Fiber **list) {
    Fiber *fiber = *list;
    *list = fiber->next;
    return fiber;
}

static bool has_unstarted_programs(const Run *run) {
    return atomic_load(&run->next_program) < atomic_load(&run->end);
}

/* False if the launch has as many as it may, or if there is no memory. */
static bool add_fiber(Turns *turns) {
    Run *run = turns->run;
    Fiber *fiber = NULL;
    if (atomic_fetch_add(&run->added_fibers, 1) < count_resident_programs(run->program))
        fiber = aligned_alloc(TILE_ALIGNMENT, sizeof *fiber + (size_t)run->program->workspace_bytes);
    if (!fiber) {
        atomic_fetch_sub(&run->added_fibers, 1);
        return false;
    }
    open_fiber(run, turns->thread, fiber, (char *)(fiber + 1));
    push(&turns->idle, fiber);
    return true;
}

static void set_stuck(Turns *turns, bool is_stuck) {
    if (turns->is_stuck != is_stuck)
        atomic_fetch_add(&turns->run->live_threads, is_stuck ? -1 : 1);
    turns->is_stuck = is_stuck;
}

static void note_change(Turns *turns) {
    turns->unchanged_since = 0;
    set_stuck(turns, false);
}

/* Puts a fiber where it belongs after its turn. Once a program has faulted, none waits any longer, since that
 * one may have held a lock. */
static void end_turn(Turns *turns, Fiber *fiber, Progress progress) {
    const Run *run = turns->run;
    if (progress == PROGRAM_ENDED || atomic_load(&run->end) < run->program_count) {
        push(&turns->idle, fiber);
        turns->waiting_since = 0;
        note_change(turns);
        return;
    }
    if (fiber->worker.has_changed_memory)
        note_change(turns);
    fiber->worker.has_changed_memory = false;
    push(&turns->waiting, fiber);
    turns->waiting_count++;
}

static void start_programs(Turns *turns) {
    Run *run = turns->run;
    while (turns->waiting_count < turns->share && has_unstarted_programs(run)) {
        if (!turns->idle && !add_fiber(turns))
            return;
        int64_t index = atomic_fetch_add(&run->next_program, 1);
        if (index >= atomic_load(&run->end))
            return;
        note_change(turns);
        Fiber *fiber = pop(&turns->idle);
        end_turn(turns, fiber, start_program(run, turns->thread, fiber, index));
    }
}

static void resume_programs(Turns *turns) {
    Fiber *round = turns->waiting;
    turns->waiting = NULL;
    turns->waiting_count = 0;
    while (round) {
        Fiber *fiber = pop(&round);
        end_turn(turns, fiber, resume_program(turns->run, turns->thread, fiber));
    }
}

/* Starts the clock if it is not running. */
static double time_since(double *start, double now) {
    if (!*start)
        *start = now;
    return now - *start;
}

/* For when programs are left to start, and those that were started all wait. */
static void lose_patience(Turns *turns) {
    Run *run = turns->run;
    double now = now_in_milliseconds();
    if (time_since(&turns->waiting_since, now) > PATIENCE_MILLISECONDS) {
        turns->share = smaller(2 * turns->share, 2 * MAX_RESIDENT_PROGRAMS);
        turns->waiting_since = 0;
    }
    set_stuck(turns, time_since(&turns->unchanged_since, now) > DEADLOCK_MILLISECONDS);
    if (turns->is_stuck && atomic_load(&run->live_threads) == 0)
        fail_program(run, turns->thread, turns->waiting, turns->waiting->next_step, FAULT_DEADLOCK);
}

bool take_turns(void *context, int64_t unused, int worker) {
    (void)unused;
    Run *run = context;
    Thread *thread = &run->threads[worker];
    Turns turns = {.run = run, .thread = thread, .share = 1};
    if (run->launch->is_cooperative)
        turns.share = (int)((run->program_count - 1) / run->thread_count + 1);
    open_fiber(run, thread, &thread->fiber, run->workspaces + (size_t)worker * run->program->workspace_bytes);
    push(&turns.idle, &thread->fiber);

    atomic_fetch_add(&run->live_threads, 1);
    for (start_programs(&turns); turns.waiting; start_programs(&turns)) {
        if (has_unstarted_programs(run))
            lose_patience(&turns);
        yield_thread(); /* The program that these wait for may be off its core. */
        resume_programs(&turns);
    }
    atomic_fetch_sub(&run->live_threads, 1);

    while (turns.idle) {
        Fiber *fiber = pop(&turns.idle);
        if (fiber == &thread->fiber)
            continue;
        close_fiber(fiber);
        free(fiber);
    }
    return false;
}

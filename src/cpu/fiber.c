/* Runs one program after another on a fiber: the loop over steps. */
#include "cpu/run.h"

#include "base/bits.h"
#include "base/os.h"
#include "base/threads.h"

#include <stdlib.h>
#include <string.h>

enum { RETRIES_PER_TURN = 64, JUMPS_PER_WATCH = 16 };

static void stop_at(Run *run, int64_t index) {
    int64_t end = atomic_load(&run->end);
    while (index < end && !atomic_compare_exchange_weak(&run->end, &end, index))
        continue;
}

void fail_program(Run *run, Thread *thread, const Fiber *fiber, const Step *step, Fault fault) {
    Failure *failure = &thread->failure;
    if (!failure->fault || fiber->worker.program < failure->worker.program)
        *failure = (Failure){.fault = fault, .step = step, .worker = fiber->worker};
    stop_at(run, fiber->worker.program);
}

void watch_for_interrupt(void *context) {
    Run *run = context;
    if (!run->launch->is_interrupted || atomic_load(&run->is_interrupted))
        return;
    double now = now_in_milliseconds();
    if (run->next_watch && now < run->next_watch)
        return;
    if (run->next_watch && run->launch->is_interrupted()) {
        atomic_store(&run->is_interrupted, true);
        stop_at(run, 0);
    }
    run->next_watch = now_in_milliseconds() + WATCH_MILLISECONDS;
}

/* Every loop and every program passes through here, so none can outlast an interrupt. */
static bool may_go_on(Run *run, Thread *thread) {
    if (++thread->jumps % JUMPS_PER_WATCH)
        return true;
    if (thread == run->threads)
        watch_for_interrupt(run);
    return !atomic_load(&run->is_interrupted);
}

static inline const Place *displace(const Step *step, const Worker *worker, Place *places) {
    for (unsigned left = step->borrowers; left; left &= left - 1) {
        int i = trailing_zeros(left);
        places[i] += worker->loans[step->loans[i]].displacement;
    }
    return places;
}

/* Runs the loops from `axis` inwards. */
static Fault run_nest(const Step *step, Worker *worker, const Place *places, int axis) {
    if (axis < 2)
        return (worker->races ? run_watching_races : step->routine)(step, worker, places);
    Place inner[MAX_OPERANDS];
    Fault fault = FAULT_NONE;
    for (int index = 0; index < step->axes[axis].extent && !fault; index++) {
        for (int i = 0; i < MAX_OPERANDS; i++)
            inner[i] = places[i] + index * step->axes[axis].strides[i];
        fault = run_nest(step, worker, inner, axis - 1);
    }
    return fault;
}

static void run_strips(const Step *first, Worker *worker) {
    for (int strip = 0; strip < first->axes[2].extent; strip++)
        for (const Step *step = first; step < first + first->run_length; step++) {
            Place places[MAX_OPERANDS];
            for (int i = 0; i < MAX_OPERANDS; i++)
                places[i] = step->places[i] + strip * step->axes[2].strides[i];
            step->routine(step, worker, displace(step, worker, places));
            fetch_ahead(&worker->lookahead);
        }
}

/* In a cooperative grid any loop may be a wait, however it looks. */
static bool ends_turn(const Run *run, Fiber *fiber, const Step *jump) {
    bool may_be_waiting = jump->kind == STEP_RETRY || run->launch->is_cooperative;
    return may_be_waiting && ++fiber->retries % RETRIES_PER_TURN == 0;
}

/* `room` is used if some operand is on loan. */
static inline const Place *places_of(const Step *step, const Worker *worker, Place *room) {
    if (!step->borrowers)
        return step->places;
    return displace(step, worker, memcpy(room, step->places, sizeof step->places));
}

/* Moves `cursor` on to the first step that faults, or is more than one call of its routine. Kept out of line,
 * so that this loop has the registers to itself. */
__attribute__((noinline)) static Fault run_calls(const Step **cursor, Worker *worker) {
    const Step *step = *cursor;
    Fault fault = FAULT_NONE;
    for (; step->is_one_call; step++) {
        Place room[MAX_OPERANDS];
        fetch_ahead(&worker->lookahead);
        fault = step->routine(step, worker, places_of(step, worker, room));
        if (fault)
            break;
    }
    *cursor = step;
    return fault;
}

/* The same, as far as the next jump or the end. */
static Fault run_straight(const Step **cursor, Worker *worker) {
    for (;;) {
        Fault fault = worker->races ? FAULT_NONE : run_calls(cursor, worker);
        const Step *step = *cursor;
        if (fault || !step->routine)
            return fault;
        if (step->run_length) {
            run_strips(step, worker);
            *cursor += step->run_length;
            continue;
        }
        Place room[MAX_OPERANDS];
        fetch_ahead(&worker->lookahead);
        fault = run_nest(step, worker, places_of(step, worker, room), step->rank - 1);
        if (fault)
            return fault;
        ++*cursor;
    }
}

Progress resume_program(Run *run, Thread *thread, Fiber *fiber) {
    const Step *steps = run->program->steps;
    Worker *worker = &fiber->worker;
    for (const Step *next = fiber->next_step;;) {
        Fault fault = run_straight(&next, worker);
        const Step *step = next++;
        if (fault) {
            fail_program(run, thread, fiber, step, fault);
            return PROGRAM_ENDED;
        }
        void *tested = worker->workspace + step->places[1];
        switch (step->kind) {
        case STEP_JUMP_UNLESS: next = *(uint8_t *)tested ? next : steps + step->target; break;
        case STEP_COUNT_DOWN: next = (*(uint64_t *)tested)-- ? next : steps + step->target; break;
        case STEP_JUMP:
        case STEP_RETRY:
            if (!may_go_on(run, thread))
                return PROGRAM_ENDED;
            next = steps + step->target;
            if (!ends_turn(run, fiber, step))
                break;
            fiber->next_step = next;
            return PROGRAM_WAITS;
        default: return PROGRAM_ENDED;
        }
    }
}

void open_fiber(Run *run, Thread *thread, Fiber *fiber, char *workspace) {
    const CpuProgram *program = run->program;
    Worker *worker = &fiber->worker;
    *worker = (Worker){
        .workspace = workspace,
        .arguments = run->launch->arguments,
        .trusts_arguments = run->launch->trusts_arguments,
        .last_addresses = (uintptr_t *)(workspace + program->last_addresses_place),
        .loans = (Loan *)(workspace + program->loans_place),
        .loan_count = program->loan_count,
        .races = run->races,
    };
    memset(worker->last_addresses, 0, (size_t)program->access_count * sizeof(uintptr_t));
    memset(worker->loans, 0, (size_t)program->loan_count * sizeof(Loan));
    uint64_t *arguments = (uint64_t *)(workspace + program->arguments_place);
    for (int i = 0; i < program->function->parameters.count; i++)
        arguments[i] = run->launch->arguments[i].bits;
    memcpy(workspace + program->grid_place, run->launch->grid, sizeof run->launch->grid);
    fiber->next_step = program->steps;
    resume_program(run, thread, fiber);
}

void close_fiber(Fiber *fiber) {
    free(fiber->worker.pages);
}

static uint32_t *ids_of(const Run *run, const Fiber *fiber) {
    return (uint32_t *)(fiber->worker.workspace + run->program->program_place);
}

static Progress start_with_ids(Run *run, Thread *thread, Fiber *fiber, int64_t index) {
    fiber->worker.program = index;
    fiber->next_step = run->program->steps + run->program->entry;
    fiber->retries = 0;
    return may_go_on(run, thread) ? resume_program(run, thread, fiber) : PROGRAM_ENDED;
}

Progress start_program(Run *run, Thread *thread, Fiber *fiber, int64_t index) {
    find_ids(run->launch->grid, index, ids_of(run, fiber));
    return start_with_ids(run, thread, fiber, index);
}

bool run_batch(void *context, int64_t batch, int worker) {
    Run *run = context;
    Thread *thread = &run->threads[worker];
    Fiber *fiber = &thread->fiber;
    if (!fiber->worker.workspace)
        open_fiber(run, thread, fiber, run->workspaces + (size_t)worker * run->program->workspace_bytes);
    uint32_t *ids = ids_of(run, fiber);
    int64_t first = batch * run->batch_size;
    for (int64_t index = first; index - first < run->batch_size && index < atomic_load(&run->end); index++) {
        if (index == first || ++ids[0] == run->launch->grid[0])
            find_ids(run->launch->grid, index, ids);
        start_with_ids(run, thread, fiber, index);
    }
    return first < atomic_load(&run->end);
}

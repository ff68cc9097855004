/* Runs a planned program over a grid: the loop over steps, the sharing of programs among threads, and the
 * report of a fault. */
#include "base/bits.h"
#include "base/os.h"
#include "base/threads.h"
#include "cpu/program.h"

#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* In nanoseconds: the work that pays for waking a thread, and for asking the pool for more. */
    THREAD_WORK = 40000,
    BATCH_WORK = 10000,
    BATCHES_PER_THREAD = 16, /* Enough to even out programs of unequal lengths. */
    RETRIES_PER_YIELD = 64,
    JUMPS_PER_WATCH = 16,
};

typedef struct {
    _Alignas(TILE_ALIGNMENT) Worker worker; /* A cache line to itself. */
    unsigned retries, jumps;
    /* A thread runs its programs in increasing order and stops at its first fault. */
    Fault fault;
    const Step *faulting_step;
    int64_t faulting_program;
} Thread;

typedef struct {
    const CpuProgram *program;
    const CpuLaunch *launch;
    int64_t program_count, batch_size;
    Thread *threads;
    char *workspaces;
    Races *races;
    _Atomic int64_t end; /* Programs from here on are not started. A fault lowers it. */
    _Atomic bool is_interrupted;
    double next_watch; /* In milliseconds. */
} Run;

static void stop_at(Run *run, int64_t index) {
    int64_t end = atomic_load(&run->end);
    while (index < end && !atomic_compare_exchange_weak(&run->end, &end, index))
        continue;
}

/* Only for the launching thread. */
static void watch_for_interrupt(void *context) {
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

/* The program that this one waits for may be off its core, or may have faulted while it held a lock. */
static bool may_retry(Run *run, Thread *thread) {
    if (++thread->retries % RETRIES_PER_YIELD)
        return true;
    sched_yield();
    return atomic_load(&run->end) == run->program_count;
}

/* False if it stopped short of the end. */
static bool run_steps(Run *run, Thread *thread, int first) {
    const Step *steps = run->program->steps;
    Worker *worker = &thread->worker;
    for (const Step *next = steps + first;;) {
        const Step *step = next++;
        fetch_ahead(&worker->lookahead);
        if (step->run_length) {
            run_strips(step, worker);
            next = step + step->run_length;
            continue;
        }
        Place displaced[MAX_OPERANDS];
        const Place *places = step->places;
        if (step->borrowers)
            places = displace(step, worker, memcpy(displaced, places, sizeof displaced));
        if (step->kind == STEP_COMPUTE && step->rank == 2) {
            step->routine(step, worker, places);
            continue;
        }
        void *tested = worker->workspace + places[1];
        switch (step->kind) {
        case STEP_COMPUTE:
        case STEP_EFFECT:
            thread->fault = step->rank == 2 && !worker->races
                                ? step->routine(step, worker, places)
                                : run_nest(step, worker, places, step->rank - 1);
            thread->faulting_step = step;
            if (thread->fault)
                return false;
            break;
        case STEP_JUMP_UNLESS: next = *(uint8_t *)tested ? next : steps + step->target; break;
        case STEP_COUNT_DOWN: next = (*(uint64_t *)tested)-- ? next : steps + step->target; break;
        case STEP_JUMP:
        case STEP_RETRY:
            if (!may_go_on(run, thread) || (step->kind == STEP_RETRY && !may_retry(run, thread)))
                return false;
            next = steps + step->target;
            break;
        case STEP_END: return true;
        }
    }
}

static void prepare_workspace(Run *run, Thread *thread, char *workspace) {
    const CpuProgram *program = run->program;
    thread->worker = (Worker){workspace, run->launch->arguments, .races = run->races};
    thread->worker.last_addresses = (uintptr_t *)(workspace + program->last_addresses_place);
    memset(thread->worker.last_addresses, 0, (size_t)program->access_count * sizeof(uintptr_t));
    thread->worker.loans = (Loan *)(workspace + program->loans_place);
    thread->worker.loan_count = program->loan_count;
    memset(thread->worker.loans, 0, (size_t)program->loan_count * sizeof(Loan));
    uint64_t *arguments = (uint64_t *)(workspace + program->arguments_place);
    for (int i = 0; i < program->function->parameters.count; i++)
        arguments[i] = run->launch->arguments[i].bits;
    memcpy(workspace + program->grid_place, run->launch->grid, sizeof run->launch->grid);
    run_steps(run, thread, 0);
}

/* Axis 0 varies fastest. */
static void find_ids(const uint32_t *grid, int64_t index, uint32_t *ids) {
    for (int axis = 0; axis < 3; axis++) {
        ids[axis] = (uint32_t)(index % grid[axis]);
        index /= grid[axis];
    }
}

static bool run_batch(void *context, int64_t batch, int worker) {
    Run *run = context;
    Thread *thread = &run->threads[worker];
    if (!thread->worker.workspace)
        prepare_workspace(run, thread, run->workspaces + (size_t)worker * run->program->workspace_bytes);
    uint32_t *ids = (uint32_t *)(thread->worker.workspace + run->program->program_place);
    int64_t first = batch * run->batch_size;
    for (int64_t index = first; index - first < run->batch_size && index < atomic_load(&run->end); index++) {
        if (index == first || ++ids[0] == run->launch->grid[0])
            find_ids(run->launch->grid, index, ids);
        thread->worker.program = index;
        if (!may_go_on(run, thread) || !run_steps(run, thread, run->program->entry)) {
            thread->faulting_program = index;
            stop_at(run, index);
        }
    }
    return first < atomic_load(&run->end);
}

/* Says where an address lies, counted in elements from the argument as the kernel's author would. */
static void describe_address(char *text, size_t capacity, const Run *run, const Thread *thread) {
    const Access *access = &thread->faulting_step->access;
    uintptr_t address = thread->worker.fault_address;
    if (access->origin == UNKNOWN_ORIGIN) {
        snprintf(text, capacity, "address 0x%" PRIxPTR, address);
        return;
    }
    const CpuArgument *argument = &run->launch->arguments[access->origin];
    const char *name = run->program->function->parameters.items[access->origin].name;
    int64_t offset = (int64_t)(address - argument->bits) / access->bytes;
    int64_t first = (int64_t)(argument->storage_start - argument->bits) / access->bytes;
    int64_t last = (int64_t)(argument->storage_end - argument->bits) / access->bytes - 1;
    char extent[96] = "which has no storage";
    if (argument->storage_end && first <= last)
        snprintf(extent, sizeof extent, "whose storage spans offsets %" PRId64 " to %" PRId64, first, last);
    snprintf(text, capacity, "offset %" PRId64 " of '%.200s', %s", offset, name ? name : "?", extent);
}

static char *describe_fault(const Run *run, const Thread *thread) {
    const Inst *inst = thread->faulting_step->inst;
    uint32_t ids[3];
    find_ids(run->launch->grid, thread->faulting_program, ids);
    char program[64], address[384], message[640];
    snprintf(program, sizeof program, "program (%" PRIu32 ", %" PRIu32 ", %" PRIu32 ")", ids[0], ids[1],
             ids[2]);
    const char *hint;
    if (thread->fault == FAULT_ZERO_STEP) {
        snprintf(message, sizeof message, "this loop has a step of zero in %s, and would never end", program);
        hint = "check the arguments that the step is computed from";
    } else if (thread->fault == FAULT_MISALIGNED) {
        snprintf(message, sizeof message, "misaligned atomic: %s uses address 0x%" PRIxPTR, program,
                 thread->worker.fault_address);
        hint = "an atomic needs an address that is a multiple of its element's size";
    } else if (thread->fault == FAULT_NO_MEMORY) {
        snprintf(message, sizeof message, "out of memory while looking for races");
        hint = "check the kernel on smaller tensors";
    } else if (thread->fault == FAULT_RACE) {
        find_ids(run->launch->grid, thread->worker.rival.program, ids);
        describe_address(address, sizeof address, run, thread);
        snprintf(message, sizeof message,
                 "race: %s, and program (%" PRIu32 ", %" PRIu32 ", %" PRIu32
                 ") on line %d, store different values to %s",
                 program, ids[0], ids[1], ids[2], span_line(thread->worker.rival.store->span), address);
        hint = "give each program its own elements, mask the store to one program, or use an atomic";
    } else {
        describe_address(address, sizeof address, run, thread);
        snprintf(message, sizeof message, "out-of-bounds %s: %s %s %s", op_info[inst->op].text, program,
                 inst->op == OP_LOAD ? "reads" : "writes", address);
        hint = "mask the lanes that lie outside the tensor, as in mask=offsets < size, and check the strides "
               "and the grid";
    }
    return describe_diagnostic(inst->span, (Diagnostic){.message = message, .hint = hint});
}

/* The fault of the lowest program, so that the report does not depend on timing. NULL if there is none. */
static const Thread *first_fault(const Thread *threads, int count) {
    const Thread *first = NULL;
    for (const Thread *thread = threads; thread < threads + count; thread++)
        if (thread->fault && (!first || thread->faulting_program < first->faulting_program))
            first = thread;
    return first;
}

static bool refuse(const CpuProgram *program, const char *problem, const char *hint, char **message) {
    *message = describe_diagnostic(program->function->span, (Diagnostic){.message = problem, .hint = hint});
    return false;
}

double guess_nanoseconds(const CpuProgram *program, const CpuLaunch *launch) {
    return program->cost * launch->grid[0] * launch->grid[1] * launch->grid[2];
}

/* Programs that may wait for each other get all the threads there are, however cheap they look. */
static int choose_thread_count(const Run *run) {
    int limit = run->launch->max_threads;
    if (limit <= 0 || limit > thread_count())
        limit = thread_count();
    double wanted = (double)run->program_count;
    if (!run->program->may_wait && run->program->cost < THREAD_WORK)
        wanted *= run->program->cost / THREAD_WORK;
    return wanted >= limit ? limit : wanted >= 1 ? (int)wanted : 1;
}

/* Neighbouring programs tend to share pages, so long batches keep threads from contending for them. */
static int64_t choose_batch_size(const Run *run, int threads) {
    int64_t least = (int64_t)(BATCH_WORK / run->program->cost) + 1;
    int64_t share = run->program_count / threads / BATCHES_PER_THREAD;
    return run->program->may_wait ? 1 : share > least ? share : least;
}

bool run_cpu_program(const CpuProgram *program, const CpuLaunch *launch, char **message) {
    *message = NULL;
    Run run = {program, launch};
    if (__builtin_mul_overflow((uint64_t)launch->grid[0] * launch->grid[1], launch->grid[2],
                               &run.program_count))
        return refuse(program, "the grid has more than 2^63 programs", "check how it is computed", message);
    if (run.program_count == 0)
        return true;
    atomic_init(&run.end, run.program_count);
    int count = choose_thread_count(&run);
    run.batch_size = choose_batch_size(&run, count);
    run.threads = aligned_alloc(TILE_ALIGNMENT, (size_t)count * (sizeof(Thread) + program->workspace_bytes));
    if (!run.threads || (launch->finds_races && !(run.races = open_races()))) {
        free(run.threads);
        return false;
    }
    memset(run.threads, 0, (size_t)count * sizeof(Thread));
    run.workspaces = (char *)(run.threads + count);
    parallel_while((run.program_count - 1) / run.batch_size + 1, count, run_batch, watch_for_interrupt, &run);

    const Thread *faulted = first_fault(run.threads, count);
    if (faulted)
        *message = describe_fault(&run, faulted);
    close_races(run.races);
    free(run.threads);
    if (!faulted && atomic_load(&run.is_interrupted))
        return refuse(program, "the kernel was interrupted", NULL, message);
    return !faulted;
}

#include "launch/safety.h"

#include "base/map.h"
#include "base/messages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The grid, and two numbers at most for each argument. */
enum { MOST_SIZES = 3 + 2 * MAX_ARGUMENTS };

/* The guards of the launches that have these sizes. */
struct Decision {
    GuardSet *guards;
    uint64_t sizes[];
};

eft_status open_safety(Kernel *kernel) {
    init_mutex(&kernel->safety.lock);
    kernel->safety.is_hard = calloc((size_t)kernel->lowered.model.goals.count + 1, sizeof(bool));
    return kernel->safety.is_hard ? EFT_OK : FAIL_FOR_MEMORY();
}

void close_safety(Kernel *kernel) {
    Safety *safety = &kernel->safety;
    while (safety->guard_sets) {
        GuardSet *next = safety->guard_sets->next;
        free(safety->guard_sets);
        safety->guard_sets = next;
    }
    for (int i = 0; i < REMEMBERED_DECISIONS; i++)
        free(safety->decisions[i]);
    free(safety->is_hard);
}

static Range storage_of(const Argument *pointer) {
    if (!has_known_storage(pointer))
        return ANY_NUMBER;
    return (Range){(int64_t)(pointer->storage_start - pointer->bits),
                   (int64_t)(pointer->storage_end - pointer->bits) - 1};
}

/* Leaves each pointer's storage in `storages`. False if there is no memory. */
static bool find_verdicts(const Kernel *kernel, const Launch *launch, Range *storages, Verdict *verdicts) {
    const Model *model = &kernel->lowered.model;
    uint64_t numbers[MAX_ARGUMENTS];
    for (int i = 0; i < model->numbers.count; i++)
        numbers[model->numbers.items[i]] = launch->arguments[model->numbers.items[i]].bits;
    for (int i = 0; i < model->pointers.count; i++)
        storages[model->pointers.items[i]] = storage_of(&launch->arguments[model->pointers.items[i]]);
    Problem problem = {
        .arguments = numbers, .storages = storages, .grid = launch->grid, .is_hard = kernel->safety.is_hard};
    return prove_goals(model, &problem, verdicts);
}

/* From verdicts to guards. */

/* All that one launch finds goes into one warning. This takes over the message. */
static void add_warning(Ruling *ruling, char *message) {
    if (!ruling->warning) {
        ruling->warning = message;
        return;
    }
    char *joined;
    if (message && asprintf(&joined, "%s\n%s", ruling->warning, message) >= 0) {
        free(ruling->warning);
        ruling->warning = joined;
    }
    free(message);
}

static bool forbids_launch(const Ruling *ruling, const Goal *goal, const Verdict *verdict) {
    if (verdict->kind != VERDICT_REFUTED)
        return false;
    return goal->kind == GOAL_STORE || (goal->kind == GOAL_ASSERTION && !ruling->leaves_assertions);
}

static eft_status refuse_launch(const Model *model, const Goal *goal, const Evidence *evidence) {
    char *message = describe_breach(model, goal, evidence);
    eft_status status = message ? FAIL(EFT_ERROR_FAULT, "%s", message) : FAIL_FOR_MEMORY();
    free(message);
    return status;
}

static Guard choose_guard(const Kernel *kernel, Ruling *ruling, const Goal *goal, const Evidence *evidence) {
    VerdictKind verdict = evidence->verdict->kind;
    if (verdict == VERDICT_PROVED)
        return GUARD_NONE;
    if (is_assumption(goal))
        return GUARD_QUIET;
    if (goal->kind != GOAL_LOAD)
        return GUARD_ALARM;
    uint64_t topic = topic_of(kernel, goal);
    if (verdict == VERDICT_OPEN)
        return has_warned_of(topic) ? GUARD_QUIET : GUARD_ALARM;
    if (!ruling->is_foresight && claim_warning(topic))
        add_warning(ruling, describe_breach(&kernel->lowered.model, goal, evidence));
    return GUARD_QUIET;
}

/* `verdicts` and `guards` have room for every goal. */
static eft_status weigh_goals(Kernel *kernel, const Launch *launch, Ruling *ruling, Verdict *verdicts,
                              uint8_t *guards) {
    const Model *model = &kernel->lowered.model;
    Range storages[MAX_ARGUMENTS];
    if (!find_verdicts(kernel, launch, storages, verdicts))
        return FAIL_FOR_MEMORY();
    for (int i = 0; i < model->goals.count; i++)
        if (forbids_launch(ruling, &model->goals.items[i], &verdicts[i]))
            return refuse_launch(model, &model->goals.items[i], &(Evidence){&verdicts[i], storages});

    bool needs_guards = false;
    for (int i = 0; i < model->goals.count; i++) {
        Guard guard =
            choose_guard(kernel, ruling, &model->goals.items[i], &(Evidence){&verdicts[i], storages});
        guards[i] = (uint8_t)guard;
        needs_guards |= guard != GUARD_NONE;
        kernel->safety.is_hard[i] |= guard != GUARD_NONE && !ruling->is_foresight;
    }
    return needs_guards ? find_guard_set(kernel, guards, launch->arguments, &ruling->guards) : EFT_OK;
}

static eft_status judge_afresh(Kernel *kernel, const Launch *launch, Ruling *ruling) {
    size_t count = (size_t)kernel->lowered.model.goals.count;
    Verdict *verdicts = malloc(count * (sizeof *verdicts + sizeof(uint8_t)));
    if (!verdicts)
        return FAIL_FOR_MEMORY();
    eft_status status = weigh_goals(kernel, launch, ruling, verdicts, (uint8_t *)(verdicts + count));
    free(verdicts);
    return status;
}

/* Remembering decisions. */

/* All that the verdicts depend on. Returns how many bytes that is. */
static size_t list_sizes(const Model *model, const Launch *launch, uint64_t *sizes) {
    uint64_t *next = sizes;
    for (int axis = 0; axis < COUNT_OF(launch->grid); axis++)
        *next++ = launch->grid[axis];
    for (int i = 0; i < model->numbers.count; i++)
        *next++ = launch->arguments[model->numbers.items[i]].bits;
    for (int i = 0; i < model->pointers.count; i++) {
        Range storage = storage_of(&launch->arguments[model->pointers.items[i]]);
        *next++ = (uint64_t)storage.low;
        *next++ = (uint64_t)storage.high;
    }
    return (size_t)(next - sizes) * sizeof *sizes;
}

static bool still_holds(const Decision *decision, const uint64_t *sizes, size_t bytes, const Launch *launch) {
    if (!decision || memcmp(decision->sizes, sizes, bytes) != 0)
        return false;
    return !decision->guards || is_aligned_for(decision->guards, launch->arguments);
}

static void remember(Decision **place, GuardSet *guards, const uint64_t *sizes, size_t bytes) {
    if (!*place)
        *place = malloc(sizeof **place + bytes);
    if (!*place)
        return;
    (*place)->guards = guards;
    memcpy((*place)->sizes, sizes, bytes);
}

eft_status judge_launch(Kernel *kernel, const Launch *launch, Ruling *ruling) {
    const Model *model = &kernel->lowered.model;
    if (!model->goals.count)
        return EFT_OK;
    TRY(kernel->device->backend->open(kernel->device));
    uint64_t sizes[MOST_SIZES];
    size_t bytes = list_sizes(model, launch, sizes);
    Decision **place = &kernel->safety.decisions[hash_bytes(sizes, bytes) % REMEMBERED_DECISIONS];

    eft_status status = EFT_OK;
    lock_mutex(&kernel->safety.lock);
    if (still_holds(*place, sizes, bytes, launch)) {
        ruling->guards = (*place)->guards;
    } else {
        status = judge_afresh(kernel, launch, ruling);
        if (status == EFT_OK && !ruling->is_foresight)
            remember(place, ruling->guards, sizes, bytes);
    }
    unlock_mutex(&kernel->safety.lock);
    return status;
}

/* An assertion's guard is told of no storage, so its set needs no arguments. */
GuardSet *foresee_guards(Kernel *kernel) {
    const Model *model = &kernel->lowered.model;
    uint8_t *guards = calloc((size_t)model->goals.count + 1, sizeof *guards);
    bool needs_guards = false;
    for (int i = 0; guards && i < model->goals.count; i++) {
        guards[i] = model->goals.items[i].is_loaded ? GUARD_ALARM : GUARD_NONE;
        needs_guards |= guards[i] != GUARD_NONE;
    }
    GuardSet *set = NULL;
    if (needs_guards && kernel->device->backend->open(kernel->device) == EFT_OK) {
        lock_mutex(&kernel->safety.lock);
        if (!kernel->safety.guard_sets)
            find_guard_set(kernel, guards, NULL, &set);
        unlock_mutex(&kernel->safety.lock);
    }
    free(guards);
    return set;
}

static bool stores_through(const Goal *goal, int parameter) {
    for (int i = 0; goal->kind == GOAL_STORE && i < goal->origins.count; i++)
        if (goal->origins.items[i] == parameter)
            return true;
    return false;
}

bool proves_stores(Kernel *kernel, const Launch *launch, int parameter) {
    const Model *model = &kernel->lowered.model;
    if (!model->goals.count || model->is_scattered_to[parameter])
        return false;
    Verdict *verdicts = calloc((size_t)model->goals.count, sizeof *verdicts);
    Range storages[MAX_ARGUMENTS];
    lock_mutex(&kernel->safety.lock);
    bool is_proved = verdicts && find_verdicts(kernel, launch, storages, verdicts);
    unlock_mutex(&kernel->safety.lock);
    for (int i = 0; is_proved && i < model->goals.count; i++)
        is_proved = verdicts[i].kind == VERDICT_PROVED || !stores_through(&model->goals.items[i], parameter);
    free(verdicts);
    return is_proved;
}

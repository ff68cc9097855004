#include "runtime/safety.h"

#include "base/map.h"
#include "opt/opt.h"
#include "runtime/warnings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_ALIGNMENT = 16, MOST_SIZES = 3 + 2 * MAX_ARGUMENTS };

void plan_safety(Kernel *kernel) {
    Safety *safety = kernel->safety = require_memory(&kernel->compiler, calloc(1, sizeof *safety));
    pthread_mutex_init(&safety->lock, NULL);
    remove_dead_code(kernel->function);
    make_model(kernel->function, kernel->options.trusts_accesses, &safety->model);
    safety->is_hard =
        require_memory(&kernel->compiler, calloc((size_t)safety->model.goals.count + 1, sizeof(bool)));
}

static void free_guarded(Guarded *guarded) {
    free_kernel(guarded->kernel);
    free(guarded);
}

void free_safety(Safety *safety) {
    if (!safety)
        return;
    while (safety->variants) {
        Guarded *next = safety->variants->next;
        free_guarded(safety->variants);
        safety->variants = next;
    }
    for (int i = 0; i < REMEMBERED_DECISIONS; i++)
        free(safety->decisions[i]);
    compiler_free(&safety->model.arena);
    free(safety->is_hard);
    free(safety);
}

/* An empty tensor has no address and no storage, and that is all that there is to know of it. */
static bool has_known_storage(const CpuArgument *pointer) {
    return pointer->storage_end || !pointer->bits;
}

static Range storage_of(const CpuArgument *pointer) {
    if (!has_known_storage(pointer))
        return ANY_NUMBER;
    return (Range){(int64_t)(pointer->storage_start - pointer->bits),
                   (int64_t)(pointer->storage_end - pointer->bits) - 1};
}

/* The variants. */

static bool serves(const Guarded *variant, const Guarding *needed) {
    for (int i = 0; i < needed->model->goals.count; i++)
        if (variant->guarding.guards[i] < needed->guards[i])
            return false;
    return true;
}

static int find_alignment(const CpuArgument *arguments, const int *pointers, int count) {
    uint64_t ends = WIDEST_ALIGNMENT;
    for (int i = 0; i < count; i++)
        ends |= arguments[pointers[i]].storage_start | arguments[pointers[i]].storage_end;
    return 1 << trailing_zeros(ends);
}

static bool is_aligned_for(const Guarded *variant, const CpuArgument *arguments) {
    return find_alignment(arguments, variant->pointers, variant->pointer_count) >=
           variant->guarding.alignment;
}

static eft_status fill_alarms(const Kernel *kernel, const Guarding *guarding, Alarms *alarms) {
    const Model *model = guarding->model;
    for (int i = 0; i < model->goals.count; i++) {
        const Goal *goal = &model->goals.items[i];
        if (guarding->guards[i] != GUARD_ALARM)
            continue;
        Alarm *alarm = &alarms->items[alarms->count++];
        alarm->is_fatal = goal->kind != GOAL_LOAD;
        alarm->topic = alarm->is_fatal ? 0 : topic_of(kernel, goal);
        alarm->message = describe_breach(model, goal, NULL);
        if (!alarm->message)
            return FAIL_FOR_MEMORY();
    }
    return take_pinned_bytes(kernel->device, (size_t)alarms->count, &alarms->bytes);
}

static eft_status open_alarms(const Kernel *kernel, Guarded *variant) {
    int count = 0;
    for (int i = 0; i < variant->guarding.model->goals.count; i++)
        count += variant->guarding.guards[i] == GUARD_ALARM;
    if (!count)
        return EFT_OK;
    Alarms *alarms = calloc(1, sizeof *alarms + (size_t)count * sizeof(Alarm));
    if (!alarms)
        return FAIL_FOR_MEMORY();
    eft_status status = fill_alarms(kernel, &variant->guarding, alarms);
    if (status == EFT_OK) {
        register_alarms(alarms);
        variant->alarms = alarms;
        return EFT_OK;
    }
    for (int i = 0; i < alarms->count; i++)
        free(alarms->items[i].message);
    free(alarms);
    return status;
}

static void apply_guards(Function *function, const void *guarding) {
    add_guards(function, guarding);
}

/* It keeps the guards of the last one too, so that there can be only a few. */
static eft_status add_variant(Kernel *kernel, const Guarding *needed, const CpuArgument *arguments) {
    Safety *safety = kernel->safety;
    const Model *model = &safety->model;
    Guarded *variant =
        calloc(1, sizeof *variant + (size_t)model->pointers.count * sizeof(int) + (size_t)model->goals.count);
    if (!variant)
        return FAIL_FOR_MEMORY();
    variant->pointers = (int *)(variant + 1);
    uint8_t *guards = (uint8_t *)(variant->pointers + model->pointers.count);
    for (int i = 0; i < model->goals.count; i++)
        guards[i] =
            (uint8_t)larger(needed->guards[i], safety->variants ? safety->variants->guarding.guards[i] : 0);
    variant->guarding = (Guarding){model, guards};
    variant->pointer_count = find_guarded_pointers(&variant->guarding, variant->pointers);
    variant->guarding.alignment = find_alignment(arguments, variant->pointers, variant->pointer_count);

    eft_status status = derive_kernel(kernel, (Rewrite){apply_guards, &variant->guarding}, &variant->kernel);
    if (status == EFT_OK)
        status = open_alarms(kernel, variant);
    if (status != EFT_OK) {
        free_guarded(variant);
        return status;
    }
    variant->next = safety->variants;
    safety->variants = variant;
    return EFT_OK;
}

/* Of those that serve, the oldest has the fewest guards. */
static eft_status find_variant_for(Kernel *kernel, const Guarding *needed, const CpuArgument *arguments,
                                   Guarded **found) {
    *found = NULL;
    for (Guarded *variant = kernel->safety->variants; variant; variant = variant->next)
        if (serves(variant, needed) && is_aligned_for(variant, arguments))
            *found = variant;
    if (*found)
        return EFT_OK;
    TRY(add_variant(kernel, needed, arguments));
    *found = kernel->safety->variants;
    return EFT_OK;
}

/* Deciding. */

typedef struct {
    Kernel *kernel;
    const CpuLaunch *launch;
    bool is_foresight; /* Nothing is launched, so nothing is to be warned of or learnt. */
    Guarded *chosen;   /* NULL for the kernel itself. */
    char *warning;     /* All that this launch finds goes into one. */
} Choice;

static void add_warning(Choice *choice, char *message) {
    char *joined;
    if (!choice->warning) {
        choice->warning = message;
        return;
    }
    if (message && asprintf(&joined, "%s\n%s", choice->warning, message) >= 0) {
        free(choice->warning);
        choice->warning = joined;
    }
    free(message);
}

static eft_status refuse_launch(const Model *model, const Goal *goal, const Evidence *evidence) {
    char *message = describe_breach(model, goal, evidence);
    eft_status status = message ? FAIL(EFT_ERROR_FAULT, "%s", message) : FAIL_FOR_MEMORY();
    free(message);
    return status;
}

static Guard choose_guard(Choice *choice, const Goal *goal, const Evidence *evidence) {
    const Kernel *kernel = choice->kernel;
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
    if (!choice->is_foresight && claim_warning(topic))
        add_warning(choice, describe_breach(&kernel->safety->model, goal, evidence));
    return GUARD_QUIET;
}

/* Leaves each pointer's storage in `storages`. False if there is no memory. */
static bool judge_launch(const Safety *safety, const CpuLaunch *launch, Range *storages, Verdict *verdicts) {
    const Model *model = &safety->model;
    uint64_t numbers[MAX_ARGUMENTS];
    for (int i = 0; i < model->numbers.count; i++)
        numbers[model->numbers.items[i]] = launch->arguments[model->numbers.items[i]].bits;
    for (int i = 0; i < model->pointers.count; i++)
        storages[model->pointers.items[i]] = storage_of(&launch->arguments[model->pointers.items[i]]);
    return prove_goals(model, &(Problem){numbers, storages, launch->grid, safety->is_hard}, verdicts);
}

/* `verdicts` and `guards` have room for every goal. */
static eft_status weigh_goals(Choice *choice, Verdict *verdicts, uint8_t *guards) {
    const CpuLaunch *launch = choice->launch;
    Safety *safety = choice->kernel->safety;
    const Model *model = &safety->model;
    Range storages[MAX_ARGUMENTS];
    if (!judge_launch(safety, launch, storages, verdicts))
        return FAIL_FOR_MEMORY();

    for (int i = 0; i < model->goals.count; i++) {
        const Goal *goal = &model->goals.items[i];
        if (verdicts[i].kind == VERDICT_REFUTED && (goal->kind == GOAL_STORE || goal->kind == GOAL_ASSERTION))
            return refuse_launch(model, goal, &(Evidence){&verdicts[i], storages});
    }
    bool needs_guards = false;
    for (int i = 0; i < model->goals.count; i++) {
        guards[i] =
            (uint8_t)choose_guard(choice, &model->goals.items[i], &(Evidence){&verdicts[i], storages});
        safety->is_hard[i] |= guards[i] != GUARD_NONE && !choice->is_foresight;
        needs_guards |= guards[i] != GUARD_NONE;
    }
    if (!needs_guards)
        return EFT_OK;
    return find_variant_for(choice->kernel, &(Guarding){model, guards}, launch->arguments, &choice->chosen);
}

static eft_status choose_afresh(Choice *choice) {
    size_t count = (size_t)choice->kernel->safety->model.goals.count;
    Verdict *verdicts = malloc(count * (sizeof *verdicts + sizeof(uint8_t)));
    if (!verdicts)
        return FAIL_FOR_MEMORY();
    eft_status status = weigh_goals(choice, verdicts, (uint8_t *)(verdicts + count));
    free(verdicts);
    return status;
}

/* All that the verdicts depend on. Returns how many bytes that is. */
static size_t list_sizes(const Model *model, const CpuLaunch *launch, uint64_t *sizes) {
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

static bool still_holds(const Decision *decision, const uint64_t *sizes, size_t bytes,
                        const CpuLaunch *launch) {
    if (!decision || memcmp(decision->sizes, sizes, bytes) != 0)
        return false;
    return !decision->guarded || is_aligned_for(decision->guarded, launch->arguments);
}

static void remember(Decision **place, Guarded *chosen, const uint64_t *sizes, size_t bytes) {
    if (!*place)
        *place = malloc(sizeof **place + bytes);
    if (!*place)
        return;
    (*place)->guarded = chosen;
    memcpy((*place)->sizes, sizes, bytes);
}

static eft_status choose(Choice *choice) {
    Safety *safety = choice->kernel->safety;
    if (!safety->model.goals.count)
        return EFT_OK;
    TRY(check_not_forked());
    uint64_t sizes[MOST_SIZES];
    size_t bytes = list_sizes(&safety->model, choice->launch, sizes);
    Decision **place = &safety->decisions[hash_bytes(sizes, bytes) % REMEMBERED_DECISIONS];

    eft_status status = EFT_OK;
    pthread_mutex_lock(&safety->lock);
    if (still_holds(*place, sizes, bytes, choice->launch)) {
        choice->chosen = (*place)->guarded;
    } else {
        status = choose_afresh(choice);
        if (status == EFT_OK && !choice->is_foresight)
            remember(place, choice->chosen, sizes, bytes);
    }
    pthread_mutex_unlock(&safety->lock);
    return status;
}

/* Launching. */

static eft_status launch_guarded(const Guarded *variant, int count, CudaStream stream, CpuLaunch launch) {
    CpuArgument arguments[MAX_ARGUMENTS];
    memcpy(arguments, launch.arguments, (size_t)count * sizeof *arguments);
    for (int i = 0; i < variant->pointer_count; i++) {
        const CpuArgument *pointer = &launch.arguments[variant->pointers[i]];
        uint64_t bytes = pointer->storage_end - pointer->storage_start;
        arguments[count++] = (CpuArgument){pointer->storage_start};
        arguments[count++] = (CpuArgument){has_known_storage(pointer) ? bytes : (uint64_t)-WIDEST_ALIGNMENT};
    }
    arguments[count] = (CpuArgument){variant->alarms ? (uintptr_t)variant->alarms->bytes : 0};
    launch.arguments = arguments;
    eft_status status = launch_on_gpu(variant->kernel, stream, &launch);
    if (variant->alarms && status == EFT_OK)
        poll_alarms(variant->alarms);
    return status;
}

eft_status launch_safely(Kernel *kernel, CudaStream stream, const CpuLaunch *launch) {
    Choice choice = {kernel, launch};
    eft_status status = choose(&choice);
    if (status == EFT_OK && choice.chosen)
        status = launch_guarded(choice.chosen, kernel->slot_count, stream, *launch);
    else if (status == EFT_OK)
        status = launch_on_gpu(kernel, stream, launch);
    if (choice.warning)
        give_warning(choice.warning);
    free(choice.warning);
    return status;
}

void foresee_launch(Kernel *kernel, const CpuLaunch *launch) {
    Choice choice = {kernel, launch, .is_foresight = true};
    bool has_programs = launch->grid[0] && launch->grid[1] && launch->grid[2];
    if (kernel->safety && has_programs && choose(&choice) == EFT_OK)
        kernel->safety->foreseen = choice.chosen;
}

Kernel *foreseen_variant(Kernel *kernel) {
    const Guarded *variant = kernel->safety ? kernel->safety->foreseen : NULL;
    return variant ? variant->kernel : kernel;
}

static bool stores_through(const Goal *goal, int parameter) {
    for (int i = 0; goal->kind == GOAL_STORE && i < goal->origins.count; i++)
        if (goal->origins.items[i] == parameter)
            return true;
    return false;
}

bool proves_stores(const Kernel *kernel, const CpuLaunch *launch, int parameter) {
    Safety *safety = kernel->safety;
    if (!safety || safety->model.is_scattered_to[parameter])
        return false;
    const Model *model = &safety->model;
    Verdict *verdicts = calloc((size_t)model->goals.count + 1, sizeof *verdicts);
    Range storages[MAX_ARGUMENTS];
    pthread_mutex_lock(&safety->lock);
    bool is_proved = verdicts && judge_launch(safety, launch, storages, verdicts);
    pthread_mutex_unlock(&safety->lock);
    for (int i = 0; is_proved && i < model->goals.count; i++)
        is_proved = verdicts[i].kind == VERDICT_PROVED || !stores_through(&model->goals.items[i], parameter);
    free(verdicts);
    return is_proved;
}

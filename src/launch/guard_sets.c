/* Each set of guards costs a compile. So a launch takes any set that has the guards it needs, and a new set
 * keeps those of the last, which leaves a kernel with only a few. */
#include "launch/safety.h"

#include <stdlib.h>

enum { WIDEST_ALIGNMENT = 16 };

void list_storage_arguments(const Argument *pointer, Argument hidden[STORAGE_ARGUMENTS]) {
    uint64_t all_memory = (uint64_t)-WIDEST_ALIGNMENT;
    uint64_t bytes = pointer->storage_end - pointer->storage_start;
    hidden[0] = (Argument){.bits = pointer->storage_start};
    hidden[1] = (Argument){.bits = has_known_storage(pointer) ? bytes : all_memory};
}

static int find_alignment(const GuardSet *set, const Argument *arguments) {
    uint64_t ends = WIDEST_ALIGNMENT;
    for (int i = 0; i < set->pointer_count; i++)
        ends |= arguments[set->pointers[i]].storage_start | arguments[set->pointers[i]].storage_end;
    return 1 << trailing_zeros(ends);
}

bool is_aligned_for(const GuardSet *set, const Argument *arguments) {
    return find_alignment(set, arguments) >= set->guarding.alignment;
}

static bool has_guards(const GuardSet *set, const uint8_t *guards) {
    for (int i = 0; i < set->guarding.model->goals.count; i++)
        if (set->guarding.guards[i] < guards[i])
            return false;
    return true;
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
    return kernel->device->backend->take_pinned_bytes(kernel->device, (size_t)alarms->count, &alarms->bytes);
}

static eft_status open_alarms(const Kernel *kernel, GuardSet *set) {
    int count = 0;
    for (int i = 0; i < set->guarding.model->goals.count; i++)
        count += set->guarding.guards[i] == GUARD_ALARM;
    if (!count)
        return EFT_OK;
    Alarms *alarms = calloc(1, sizeof *alarms + (size_t)count * sizeof(Alarm));
    if (!alarms)
        return FAIL_FOR_MEMORY();
    eft_status status = fill_alarms(kernel, &set->guarding, alarms);
    if (status == EFT_OK) {
        register_alarms(alarms);
        set->alarms = alarms;
        return EFT_OK;
    }
    for (int i = 0; i < alarms->count; i++)
        free(alarms->items[i].message);
    free(alarms);
    return status;
}

static eft_status add_guard_set(Kernel *kernel, const uint8_t *needed, const Argument *arguments) {
    const Model *model = &kernel->lowered.model;
    GuardSet *last = kernel->safety.guard_sets;
    GuardSet *set =
        calloc(1, sizeof *set + (size_t)model->pointers.count * sizeof(int) + (size_t)model->goals.count);
    if (!set)
        return FAIL_FOR_MEMORY();
    set->pointers = (int *)(set + 1);
    uint8_t *guards = (uint8_t *)(set->pointers + model->pointers.count);
    for (int i = 0; i < model->goals.count; i++)
        guards[i] = (uint8_t)larger(needed[i], last ? last->guarding.guards[i] : GUARD_NONE);
    set->guarding = (Guarding){.model = model, .guards = guards};
    set->pointer_count = find_guarded_pointers(&set->guarding, set->pointers);
    set->guarding.alignment = find_alignment(set, arguments);

    eft_status status = open_alarms(kernel, set);
    if (status != EFT_OK) {
        free(set);
        return status;
    }
    set->next = last;
    kernel->safety.guard_sets = set;
    return EFT_OK;
}

/* Of those that serve, the oldest has the fewest guards. */
eft_status find_guard_set(Kernel *kernel, const uint8_t *guards, const Argument *arguments,
                          GuardSet **found) {
    *found = NULL;
    for (GuardSet *set = kernel->safety.guard_sets; set; set = set->next)
        if (has_guards(set, guards) && is_aligned_for(set, arguments))
            *found = set;
    if (*found)
        return EFT_OK;
    TRY(add_guard_set(kernel, guards, arguments));
    *found = kernel->safety.guard_sets;
    return EFT_OK;
}

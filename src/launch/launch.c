/* A launch, from top to bottom. Each step may change the variation that is to run, and add hidden arguments:
 *
 *   1. A kernel that prints, asserts or is checked writes a log, or has a probe go first.     log.h
 *   2. What the host cannot prove of its accesses gets guards.                                safety.h
 *   3. A grid that is too tall for the device goes in slices.
 *   4. The variant must not assume that overlapping arguments are apart, nor need a tensor    aliasing.h
 *      map that cannot be encoded. A long launch may get one for its very sizes.
 *   5. The device runs it.
 *
 * The usual launch changes nothing, and runs the plain variant. */
#include "launch/launch.h"

#include "base/messages.h"
#include "launch/aliasing.h"
#include "launch/log.h"
#include "launch/safety.h"
#include "opt/opt.h"

#include <stdlib.h>
#include <string.h>

/* After so many, launches with other sizes run the general variant. */
enum { MOST_SIZED_VARIANTS = 8 };

/* A launch on its way. */
typedef struct {
    Kernel *kernel;
    Launch launch;
    Variation variation;
    Argument extended[MAX_ARGUMENTS]; /* The launch's arguments, once it has hidden ones. */
} Attempt;

static eft_status launch_with_log(Kernel *kernel, const Launch *launch);
static eft_status launch_without_log(Kernel *kernel, const Launch *launch);
static eft_status run_guarded(Attempt *attempt, const Log *log);
static eft_status run_whole_grid(Attempt *attempt);
static eft_status run_variant(Attempt *attempt);

static bool is_empty(const uint32_t *grid) {
    return !grid[0] || !grid[1] || !grid[2];
}

/* An Attempt is too large to clear. */
static void open_attempt(Attempt *attempt, Kernel *kernel, const Launch *launch) {
    attempt->kernel = kernel;
    attempt->launch = *launch;
    attempt->variation = (Variation){0};
}

static eft_status add_hidden(Attempt *attempt, const Argument *hidden, int count) {
    Launch *launch = &attempt->launch;
    if (launch->argument_count + count > MAX_ARGUMENTS)
        return FAIL(EFT_ERROR_RESOURCES,
                    "%s has too many arguments to take the %d more that this launch needs\nhint: pass some "
                    "in a tensor",
                    attempt->kernel->lowered.name, count);
    if (launch->arguments != attempt->extended)
        launch->arguments =
            memcpy(attempt->extended, launch->arguments, (size_t)launch->argument_count * sizeof *hidden);
    memcpy(attempt->extended + launch->argument_count, hidden, (size_t)count * sizeof *hidden);
    launch->argument_count += count;
    return EFT_OK;
}

eft_status launch_kernel(Kernel *kernel, const Launch *launch) {
    const uint32_t *grid = launch->grid;
    if ((grid[0] | grid[1] | grid[2]) > INT32_MAX)
        return FAIL(EFT_ERROR_ARGUMENT, "the grid of %s has an extent of 2^31 or more", kernel->lowered.name);
    if (is_empty(grid))
        return load_variant(kernel->plain);
    if (needs_log(kernel->lowered.logging))
        return launch_with_log(kernel, launch);
    return launch_without_log(kernel, launch);
}

static eft_status launch_without_log(Kernel *kernel, const Launch *launch) {
    Attempt attempt;
    open_attempt(&attempt, kernel, launch);
    return run_guarded(&attempt, NULL);
}

/* 1. The log. */

static eft_status run_with_log(Attempt *attempt, const Log *log) {
    Argument hidden[LOG_ARGUMENTS];
    list_log_arguments(log, hidden);
    TRY(add_hidden(attempt, hidden, LOG_ARGUMENTS));
    return run_whole_grid(attempt);
}

/* The checker makes no stray access and a probe none at all, so neither needs guards. */
static eft_status write_and_read(Log *log, const Launch *launch) {
    Attempt attempt;
    open_attempt(&attempt, log->kernel, launch);
    attempt.variation = log->writer->program.variation;
    bool needs_guards = !is_probe(log) && !log->kernel->lowered.logging.accesses;
    TRY(start_log(log));
    eft_status status = needs_guards ? run_guarded(&attempt, log) : run_with_log(&attempt, log);
    return finish_log(log, status);
}

static eft_status follow_log(Log *log, const Launch *launch) {
    Launch real = *launch;
    real.finds_races = log->kernel->lowered.logging.accesses;
    if (has_passed_probe(log))
        return launch_without_log(log->kernel, &real);
    if (is_capturing(log->kernel->device, launch->stream)) {
        warn_of_capture(log);
        return launch_without_log(log->kernel, &real);
    }
    if (!is_probe(log))
        return write_and_read(log, &real);
    TRY(write_and_read(log, launch));
    note_passed_probe(log);
    return launch_without_log(log->kernel, &real);
}

static eft_status launch_with_log(Kernel *kernel, const Launch *launch) {
    Log log;
    eft_status status = open_log(&log, kernel, launch);
    if (status == EFT_OK)
        status = follow_log(&log, launch);
    close_log(&log);
    return status;
}

/* 2. Guards. */

static eft_status add_guard_arguments(Attempt *attempt, const GuardSet *guards) {
    attempt->variation.guarding = &guards->guarding;
    for (int i = 0; i < guards->pointer_count; i++) {
        Argument storage[STORAGE_ARGUMENTS];
        list_storage_arguments(&attempt->launch.arguments[guards->pointers[i]], storage);
        TRY(add_hidden(attempt, storage, STORAGE_ARGUMENTS));
    }
    Argument alarms = {.bits = guards->alarms ? (uintptr_t)guards->alarms->bytes : 0};
    return add_hidden(attempt, &alarms, 1);
}

static eft_status follow_ruling(Attempt *attempt, const Log *log, const GuardSet *guards) {
    if (guards)
        TRY(add_guard_arguments(attempt, guards));
    TRY(log ? run_with_log(attempt, log) : run_whole_grid(attempt));
    if (guards && guards->alarms)
        poll_alarms(guards->alarms);
    return EFT_OK;
}

/* `log` is NULL unless the variant writes one. */
static eft_status run_guarded(Attempt *attempt, const Log *log) {
    Ruling ruling = {.leaves_assertions = log != NULL};
    eft_status status = judge_launch(attempt->kernel, &attempt->launch, &ruling);
    if (status == EFT_OK)
        status = follow_ruling(attempt, log, ruling.guards);
    if (ruling.warning)
        give_warning(ruling.warning);
    free(ruling.warning);
    return status;
}

/* 3. Slices. */

static eft_status run_in_slices(Attempt *attempt) {
    const Lowered *lowered = &attempt->kernel->lowered;
    uint32_t most = attempt->kernel->device->max_grid_height;
    if (lowered->options.is_cooperative)
        return FAIL(EFT_ERROR_RESOURCES,
                    "the cooperative grid of %s is too large: no GPU holds more than %u programs at once\n"
                    "hint: launch fewer, and loop over the work",
                    lowered->name, most);

    uint32_t *grid = attempt->launch.grid;
    uint32_t height = grid[1];
    uint32_t depth = grid[2];
    Argument *slice = attempt->extended + attempt->launch.argument_count;
    Argument whole[SLICE_PARAMETERS] = {
        [GRID_EXTENT_1] = {.bits = height}, [GRID_EXTENT_2] = {.bits = depth}};
    TRY(add_hidden(attempt, whole, SLICE_PARAMETERS));
    attempt->variation.is_sliced = true;
    for (uint32_t z = 0; z < depth; z += most) {
        for (uint32_t y = 0; y < height; y += most) {
            slice[SLICE_START_1].bits = y;
            slice[SLICE_START_2].bits = z;
            grid[1] = (uint32_t)smaller((int)(height - y), (int)most);
            grid[2] = (uint32_t)smaller((int)(depth - z), (int)most);
            TRY(run_variant(attempt));
        }
    }
    return EFT_OK;
}

static eft_status run_whole_grid(Attempt *attempt) {
    const uint32_t *grid = attempt->launch.grid;
    uint32_t most = attempt->kernel->device->max_grid_height;
    return grid[1] > most || grid[2] > most ? run_in_slices(attempt) : run_variant(attempt);
}

/* 4. The variant. */

/* Each variant that is found has assumptions of its own. The variation only ever gives up more, so this ends.
 */
static eft_status choose_variant(Attempt *attempt, HiddenArguments *hidden, Variant **variant) {
    Kernel *kernel = attempt->kernel;
    for (;;) {
        TRY(find_variant(kernel, &attempt->variation, variant));
        TRY(load_variant(*variant));
        const Module *module = &(*variant)->module;
        uint64_t overlapping = find_overlapping(&kernel->lowered, module, attempt->launch.arguments);
        if (overlapping)
            attempt->variation.overlapping |= overlapping;
        else if (!kernel->device->backend->bind(kernel->device, module, &attempt->launch, hidden))
            attempt->variation.avoids_tensor_maps = true;
        else
            return EFT_OK;
    }
}

static int count_sized_variants(const Kernel *kernel) {
    int count = 0;
    for (const Variant *variant = kernel->variants; variant; variant = variant->next)
        count += variant->program.variation.sizes != NULL;
    return count;
}

/* Any failure leaves the general variant, which is as right. */
static Variant *with_fixed_sizes(const Attempt *attempt, Variant *general) {
    const Launch *launch = &attempt->launch;
    uint64_t sizes[MAX_ARGUMENTS];
    for (int i = 0; i < launch->argument_count; i++)
        sizes[i] = general->program.is_size[i] ? launch->arguments[i].bits : 0;
    Variation variation = attempt->variation;
    variation.sizes = sizes;
    variation.size_count = launch->argument_count;

    Variant *sized = search_variants(attempt->kernel, &variation);
    if (!sized && count_sized_variants(attempt->kernel) < MOST_SIZED_VARIANTS)
        find_variant(attempt->kernel, &variation, &sized);
    return sized && load_variant(sized) == EFT_OK ? sized : general;
}

/* 5. The device. */

static eft_status run_variant(Attempt *attempt) {
    Device *device = attempt->kernel->device;
    HiddenArguments hidden;
    Variant *variant;
    TRY(choose_variant(attempt, &hidden, &variant));
    if (device->backend->wants_fixed_sizes(&variant->module, &attempt->launch))
        variant = with_fixed_sizes(attempt, variant);
    return device->backend->launch(device, &variant->module, &attempt->launch, &hidden);
}

static Variant *find_guarded(Kernel *kernel, const GuardSet *guards) {
    Variant *variant;
    if (!guards || find_variant(kernel, &(Variation){.guarding = &guards->guarding}, &variant) != EFT_OK)
        return kernel->plain;
    return variant;
}

Variant *foresee_variant(Kernel *kernel, const Launch *launch) {
    if (!launch)
        return find_guarded(kernel, needs_log(kernel->lowered.logging) ? NULL : foresee_guards(kernel));
    Ruling ruling = {.is_foresight = true};
    if (is_empty(launch->grid) || judge_launch(kernel, launch, &ruling) != EFT_OK)
        return kernel->plain;
    return find_guarded(kernel, ruling.guards);
}

/* eft_tune: a contest among configs that are compiled from text. */
#include "launch/api.h"
#include "tune/tuner.h"

#include <stdlib.h>

typedef struct {
    Contest contest;
    Device *device;
    const eft_tuning *tuning;
} TextContest;

static eft_status lower(Contest *contest, int index) {
    const TextContest *text = (const TextContest *)contest;
    const eft_tuning *tuning = text->tuning;
    const eft_config *config = &tuning->configs[index];
    Kernel *kernel;
    TRY(lower_source(text->device, tuning->path, tuning->source, tuning->name, config->signature,
                     config->options, &kernel));
    enter_candidate(contest, index, kernel, NULL);
    int slot_count = kernel->lowered.slot_count;
    if (slot_count != tuning->argument_count)
        return FAIL(EFT_ERROR_ARGUMENT, "config %d of %s takes %d run-time arguments, but was given %d",
                    index, tuning->name, slot_count, tuning->argument_count);
    return EFT_OK;
}

static eft_status run_lap(Contest *contest, int index, Stopwatch *watch) {
    const eft_tuning *tuning = ((const TextContest *)contest)->tuning;
    TRY(begin_lap(watch, index));
    TRY(eft_launch(contest->candidates[index].kernel, contest->stream, tuning->configs[index].grid,
                   tuning->arguments, tuning->argument_count));
    return end_lap(watch, index);
}

/* The grids and the integer arguments. Only a lowered kernel tells which those are. */
static void describe(const Contest *contest, Hasher *key) {
    const eft_tuning *tuning = ((const TextContest *)contest)->tuning;
    for (int i = 0; i < tuning->config_count; i++) {
        const Kernel *kernel = contest->candidates[i].kernel;
        add_to_digest(key, tuning->configs[i].grid, sizeof tuning->configs[i].grid);
        for (int j = 0; kernel && j < kernel->lowered.slot_count; j++) {
            Slot slot = kernel->lowered.slots[j];
            if (!slot.is_pointer && !is_float(slot.dtype))
                add_to_digest(key, &tuning->arguments[j].integer, sizeof(int64_t));
        }
    }
}

static eft_status check_tuning(Device *device, const eft_tuning *tuning) {
    if (!device || !tuning || !tuning->configs || tuning->config_count < 1)
        return FAIL(EFT_ERROR_ARGUMENT, "eft_tune needs a device and at least one config");
    bool lacks_spans = tuning->restored_count < 0 || (tuning->restored_count && !tuning->restored);
    if (lacks_spans || (tuning->argument_count && !tuning->arguments))
        return FAIL(EFT_ERROR_ARGUMENT,
                    "eft_tune was given a count of arguments or spans, but no such array");
    if (is_capturing(device, tuning->stream))
        return FAIL(EFT_ERROR_ARGUMENT,
                    "eft_tune cannot time a stream that is being captured\nhint: tune first");
    return EFT_OK;
}

static eft_status choose_winner(Contest *contest, const eft_tuning *tuning) {
    for (int i = 0; i < tuning->restored_count; i++)
        TRY(restore_after_trials(contest, tuning->restored[i].start, tuning->restored[i].bytes));
    return hold_contest(contest);
}

eft_status eft_tune(eft_device *device, const eft_tuning *tuning, int *winner, eft_kernel **kernel) {
    *winner = -1;
    *kernel = NULL;
    TRY(check_tuning(device, tuning));
    TextContest text = {.device = device, .tuning = tuning};
    Contest *contest = &text.contest;
    *contest = (Contest){
        .trials = {.lower = lower, .describe = describe, .run_lap = run_lap},
        .name = tuning->name,
        .count = tuning->config_count,
        .is_demanded = true,
        .stream = tuning->stream,
    };
    eft_status status = choose_winner(contest, tuning);
    if (status == EFT_OK) {
        *winner = contest->winner;
        *kernel = contest->candidates[contest->winner].kernel;
    }
    for (int i = 0; contest->candidates && i < contest->count; i++)
        if (i != *winner)
            eft_kernel_free(contest->candidates[i].kernel);
    close_contest(contest);
    return status;
}

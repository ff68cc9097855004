/* eft_tune: a race among configs that are compiled from text. */
#include "base/threads.h"
#include "runtime/tuner.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Race race;
    const eft_tuning *tuning;
    Kernel **kernels; /* These are owned. The race forgets those that drop out. */
} Contest;

static eft_status run_lap(Race *race, int candidate, Stopwatch *watch, int lap) {
    const eft_tuning *tuning = ((const Contest *)race)->tuning;
    TRY(begin_lap(watch, lap));
    TRY(eft_launch(race->candidates[candidate].kernel, race->stream, tuning->configs[candidate].grid,
                   tuning->arguments, tuning->argument_count));
    return end_lap(watch, lap);
}

/* If every config is skipped, fails as the last did. */
static eft_status lower_configs(Contest *contest) {
    const eft_tuning *tuning = contest->tuning;
    eft_status status = EFT_OK;
    bool has_any = false;
    for (int i = 0; i < tuning->config_count; i++) {
        status = lower_source(contest->race.device, tuning->path, tuning->source, tuning->name,
                              tuning->configs[i].signature, tuning->configs[i].options, &contest->kernels[i]);
        if (status == EFT_ERROR_STATIC_ASSERT || status == EFT_ERROR_RESOURCES)
            continue;
        TRY(status);
        if (contest->kernels[i]->slot_count != tuning->argument_count)
            return FAIL(EFT_ERROR_ARGUMENT, "config %d of %s takes %d run-time arguments, but was given %d",
                        i, tuning->name, contest->kernels[i]->slot_count, tuning->argument_count);
        contest->race.candidates[i].kernel = contest->kernels[i];
        has_any = true;
    }
    return has_any ? EFT_OK : status;
}

static Digest make_key(const Contest *contest) {
    const eft_tuning *tuning = contest->tuning;
    const Device *device = contest->race.device;
    Hasher hasher = start_digest();
    add_to_digest(&hasher, device->name, strlen(device->name) + 1);
    for (int i = 0; i < tuning->config_count; i++) {
        const Kernel *kernel = contest->kernels[i];
        if (!kernel)
            continue;
        const int numbers[] = {i, kernel->cpu_threads, is_gpu(device) ? 0 : thread_count()};
        add_to_digest(&hasher, numbers, sizeof numbers);
        add_to_digest(&hasher, &kernel->key, sizeof kernel->key);
        add_to_digest(&hasher, tuning->configs[i].grid, sizeof tuning->configs[i].grid);
        for (int slot = 0; slot < kernel->slot_count; slot++)
            if (!kernel->slots[slot].is_pointer && !is_float(kernel->slots[slot].dtype))
                add_to_digest(&hasher, &tuning->arguments[slot].integer, sizeof(int64_t));
    }
    return finish_digest(&hasher);
}

/* If every candidate dropped out, gives one of them, so that loading it says why. */
static int find_quickest(const Contest *contest) {
    const Candidate *candidates = contest->race.candidates;
    int best = -1;
    for (int i = 0; i < contest->race.count; i++)
        if (contest->kernels[i] && (best < 0 || candidates[i].milliseconds < candidates[best].milliseconds))
            best = i;
    return best;
}

static eft_status choose_winner(Contest *contest, int *winner) {
    TRY(lower_configs(contest));
    Digest key = make_key(contest);
    *winner = read_cached_winner(&key);
    if (*winner >= 0 && *winner < contest->race.count && contest->kernels[*winner])
        return load_kernel(contest->kernels[*winner]);
    for (int i = 0; i < contest->race.region_count; i++)
        contest->race.regions[i] =
            (Region){contest->tuning->restored[i].start, contest->tuning->restored[i].bytes};
    TRY(run_race(&contest->race));
    *winner = find_quickest(contest);
    TRY(load_kernel(contest->kernels[*winner]));
    write_cached_winner(&key, *winner);
    return EFT_OK;
}

static eft_status check_tuning(Device *device, const eft_tuning *tuning) {
    if (!device || !tuning || !tuning->configs || tuning->config_count < 1)
        return FAIL(EFT_ERROR_ARGUMENT, "eft_tune needs a device and at least one config");
    if (tuning->restored_count < 0 || (tuning->restored_count && !tuning->restored) ||
        (tuning->argument_count && !tuning->arguments))
        return FAIL(EFT_ERROR_ARGUMENT,
                    "eft_tune was given a count of arguments or spans, but no such array");
    if (is_capturing(device, tuning->stream))
        return FAIL(EFT_ERROR_ARGUMENT,
                    "eft_tune cannot time a stream that is being captured\nhint: tune first");
    return EFT_OK;
}

eft_status eft_tune(eft_device *device, const eft_tuning *tuning, int *winner, eft_kernel **kernel) {
    *winner = -1;
    *kernel = NULL;
    TRY(check_tuning(device, tuning));
    int count = tuning->config_count, best = -1;
    Contest contest = {{device, tuning->stream, calloc((size_t)count, sizeof(Candidate)), count,
                        calloc((size_t)tuning->restored_count + 1, sizeof(Region)), tuning->restored_count,
                        .run_lap = run_lap},
                       tuning,
                       calloc((size_t)count, sizeof(Kernel *))};
    bool has_room = contest.race.candidates && contest.race.regions && contest.kernels;
    eft_status status = has_room ? choose_winner(&contest, &best) : FAIL_FOR_MEMORY();
    for (int i = 0; has_room && i < count; i++)
        if (status == EFT_OK && i == best)
            *winner = i, *kernel = contest.kernels[i];
        else
            eft_kernel_free(contest.kernels[i]);
    free(contest.kernels);
    free(contest.race.regions);
    free(contest.race.candidates);
    return status;
}

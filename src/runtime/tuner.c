#include "runtime/tuner.h"

#include "base/os.h"
#include "base/threads.h"

#include <math.h>

/* A candidate enters a heat if its best time is within `margin` times the leader's. A kernel's first launch
 * is slow, so the first heat has two laps. */
static const struct {
    double margin;
    int laps;
} heats[] = {{INFINITY, 2}, {1.5, 3}, {1.1, 8}};

/* No heat starts once the race has lasted this long: slow kernels time precisely anyway. */
static const double ENOUGH_MILLISECONDS = 250;
/* The resolution of a GPU's events. */
static const double TICK_MILLISECONDS = 0.001;

/* Code that is long in itself, and several times as long as most rivals', gives each thread more than its
 * registers hold. It takes seconds to assemble and then spills. */
enum { LONG_CODE = 2500, TIMES_LONGER = 3 };

static void measure_candidate(void *context, int64_t index, int worker) {
    (void)worker;
    Candidate *candidate = &((Race *)context)->candidates[index];
    candidate->instructions = candidate->kernel ? count_instructions(candidate->kernel) : 0;
}

static bool is_hopeless(const Race *race, int instructions) {
    int rivals = 0, far_shorter = 0;
    for (int i = 0; i < race->count; i++) {
        int length = race->candidates[i].instructions;
        rivals += length > 0;
        far_shorter += length > 0 && length < instructions / TIMES_LONGER;
    }
    return instructions > LONG_CODE && far_shorter > 1 && 2 * far_shorter >= rivals - 1;
}

static void drop_hopeless(Race *race) {
    parallel_for(race->count, 0, measure_candidate, race);
    for (int i = 0; i < race->count; i++)
        if (is_hopeless(race, race->candidates[i].instructions))
            race->candidates[i].kernel = NULL;
}

static void build_candidate(void *context, int64_t index, int worker) {
    (void)worker;
    Kernel *kernel = ((Race *)context)->candidates[index].kernel;
    if (kernel)
        build_kernel(kernel); /* The kernel keeps its failure, for load_kernel to report. */
}

static eft_status prepare_candidates(Race *race) {
    if (!race->is_thorough)
        drop_hopeless(race);
    parallel_for(race->count, 0, build_candidate, race);
    for (Candidate *candidate = race->candidates; candidate < race->candidates + race->count; candidate++) {
        candidate->milliseconds = INFINITY;
        eft_status status = candidate->kernel ? load_kernel(candidate->kernel) : EFT_OK;
        if (status == EFT_ERROR_RESOURCES || status == EFT_ERROR_ASSEMBLER)
            candidate->kernel = NULL;
        else
            TRY(status);
    }
    return EFT_OK;
}

static bool is_within(const Candidate *candidate, double limit) {
    return candidate->kernel && candidate->milliseconds <= limit;
}

/* Memory is restored even after a failure, which may be an interrupt that the program survives. */
static eft_status run_and_undo(Race *race, int candidate, Stopwatch *watch) {
    eft_status status = race->run_lap(race, candidate, watch, candidate);
    for (int i = 0; i < race->region_count; i++)
        TRY(restore_region(race->device, race->stream, &race->regions[i]));
    return status;
}

/* Candidates take turns, so that a change of clock speed falls on all alike. */
static eft_status run_laps(Race *race, Stopwatch *watch, double limit) {
    for (int i = 0; i < race->count; i++)
        if (is_within(&race->candidates[i], limit))
            TRY(run_and_undo(race, i, watch));
    for (int i = 0; i < race->count; i++)
        if (is_within(&race->candidates[i], limit)) {
            double milliseconds;
            TRY(read_lap(watch, i, &milliseconds));
            race->candidates[i].milliseconds = fmin(race->candidates[i].milliseconds, milliseconds);
        }
    return EFT_OK;
}

static eft_status run_heats(Race *race, Stopwatch *watch) {
    double start = now_in_milliseconds();
    for (int heat = 0; heat < COUNT_OF(heats); heat++) {
        double lead = INFINITY;
        for (int i = 0; i < race->count; i++)
            lead = fmin(lead, race->candidates[i].milliseconds);
        double limit = race->is_thorough ? INFINITY : heats[heat].margin * lead + TICK_MILLISECONDS;
        int entrants = 0;
        for (int i = 0; i < race->count; i++)
            entrants += is_within(&race->candidates[i], limit);
        bool is_late = !race->is_thorough && now_in_milliseconds() - start > ENOUGH_MILLISECONDS;
        if (heat > 0 && (entrants < 2 || is_late))
            break;
        for (int lap = 0; lap < heats[heat].laps; lap++)
            TRY(run_laps(race, watch, limit));
    }
    return EFT_OK;
}

static eft_status save_and_run(Race *race) {
    for (int i = 0; i < race->region_count; i++)
        TRY(save_region(race->device, race->stream, &race->regions[i]));
    Stopwatch watch;
    eft_status status = open_stopwatch(&watch, race->device, race->stream, race->count, true);
    if (status == EFT_OK)
        status = run_heats(race, &watch);
    close_stopwatch(&watch);
    return status;
}

eft_status run_race(Race *race) {
    TRY(prepare_candidates(race));
    eft_status status = save_and_run(race);
    for (int i = 0; i < race->region_count; i++)
        discard_region(race->device, race->stream, &race->regions[i]);
    return status;
}

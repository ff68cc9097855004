/* Times a contest's candidates. Assembling them is most of the cost, so the hopeless ones are left out and
 * the rest are built at once. Then they race in heats: all run a few times, and only those near the lead run
 * again. */
#include "base/os.h"
#include "base/threads.h"
#include "tune/tuner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

eft_status absorb_failure(Contest *contest, Candidate *candidate, eft_status status) {
    if (status != EFT_ERROR_STATIC_ASSERT && status != EFT_ERROR_RESOURCES && status != EFT_ERROR_ASSEMBLER)
        return status;
    candidate->variant = NULL;
    free(contest->failure_message);
    contest->failure = status;
    contest->failure_message = strdup(eft_last_error());
    return EFT_OK;
}

/* Building. */

static void measure_code(void *context, int64_t index, int worker) {
    (void)worker;
    Candidate *candidate = &((Contest *)context)->candidates[index];
    candidate->instructions = candidate->variant ? count_instructions(candidate->variant) : 0;
}

static bool is_hopeless(const Contest *contest, int instructions) {
    int rivals = 0;
    int far_shorter = 0;
    for (int i = 0; i < contest->count; i++) {
        int length = contest->candidates[i].instructions;
        rivals += length > 0;
        far_shorter += length > 0 && length < instructions / TIMES_LONGER;
    }
    return instructions > LONG_CODE && far_shorter > 1 && 2 * far_shorter >= rivals - 1;
}

static void drop_hopeless(Contest *contest) {
    parallel_for(contest->count, 0, measure_code, contest);
    for (int i = 0; i < contest->count; i++)
        if (is_hopeless(contest, contest->candidates[i].instructions))
            contest->candidates[i].variant = NULL;
}

/* A variant keeps its failure, for load_variant to report. */
static void build_candidate(void *context, int64_t index, int worker) {
    (void)worker;
    Variant *variant = ((Contest *)context)->candidates[index].variant;
    if (variant)
        build_variant(variant);
}

static eft_status prepare_candidates(Contest *contest) {
    parallel_for(contest->count, 0, build_candidate, contest);
    for (int i = 0; i < contest->count; i++) {
        Candidate *candidate = &contest->candidates[i];
        if (candidate->variant)
            TRY(absorb_failure(contest, candidate, load_variant(candidate->variant)));
    }
    return EFT_OK;
}

/* Timing. */

/* Memory is restored even after a failed trial, which may be an interrupt that the program survives. */
static eft_status undo_trial(Contest *contest, eft_status trial) {
    for (int i = 0; i < contest->snapshot_count; i++)
        TRY(restore_snapshot(contest->device, contest->stream, &contest->snapshots[i]));
    return trial;
}

static bool is_within(const Candidate *candidate, double limit) {
    return candidate->variant && candidate->milliseconds <= limit;
}

/* Candidates take turns, so that a change of clock speed falls on all alike. */
static eft_status run_laps(Contest *contest, Stopwatch *watch, double limit) {
    for (int i = 0; i < contest->count; i++)
        if (is_within(&contest->candidates[i], limit))
            TRY(undo_trial(contest, contest->trials.run_lap(contest, i, watch)));
    for (int i = 0; i < contest->count; i++) {
        Candidate *candidate = &contest->candidates[i];
        if (!is_within(candidate, limit))
            continue;
        double milliseconds;
        TRY(read_lap(watch, i, &milliseconds));
        candidate->milliseconds = fmin(candidate->milliseconds, milliseconds);
    }
    return EFT_OK;
}

static double find_lead(const Contest *contest) {
    double lead = INFINITY;
    for (int i = 0; i < contest->count; i++)
        lead = fmin(lead, contest->candidates[i].milliseconds);
    return lead;
}

static int count_entrants(const Contest *contest, double limit) {
    int entrants = 0;
    for (int i = 0; i < contest->count; i++)
        entrants += is_within(&contest->candidates[i], limit);
    return entrants;
}

static eft_status run_heats(Contest *contest, Stopwatch *watch, bool is_thorough) {
    double start = now_in_milliseconds();
    for (int heat = 0; heat < COUNT_OF(heats); heat++) {
        double limit = is_thorough ? INFINITY : heats[heat].margin * find_lead(contest) + TICK_MILLISECONDS;
        bool is_late = !is_thorough && now_in_milliseconds() - start > ENOUGH_MILLISECONDS;
        if (heat > 0 && (count_entrants(contest, limit) < 2 || is_late))
            break;
        for (int lap = 0; lap < heats[heat].laps; lap++)
            TRY(run_laps(contest, watch, limit));
    }
    return EFT_OK;
}

static eft_status time_by_stopwatch(Contest *contest, bool is_thorough) {
    Stopwatch watch;
    eft_status status = open_stopwatch(&watch, contest->device, contest->stream, contest->count, true);
    if (status == EFT_OK)
        status = run_heats(contest, &watch, is_thorough);
    close_stopwatch(&watch);
    return status;
}

static eft_status time_by_caller(Contest *contest) {
    for (int i = 0; i < contest->count; i++) {
        Candidate *candidate = &contest->candidates[i];
        if (candidate->variant)
            TRY(undo_trial(contest, contest->trials.measure(contest, i, &candidate->milliseconds)));
    }
    return EFT_OK;
}

static eft_status save_and_time(Contest *contest, bool is_thorough) {
    for (int i = 0; i < contest->snapshot_count; i++)
        TRY(take_snapshot(contest->device, contest->stream, &contest->snapshots[i]));
    return contest->trials.measure ? time_by_caller(contest) : time_by_stopwatch(contest, is_thorough);
}

eft_status run_race(Contest *contest, bool is_thorough) {
    if (!is_thorough)
        drop_hopeless(contest);
    TRY(prepare_candidates(contest));
    eft_status status = save_and_time(contest, is_thorough);
    for (int i = 0; i < contest->snapshot_count; i++)
        discard_snapshot(contest->device, contest->stream, &contest->snapshots[i]);
    return status;
}

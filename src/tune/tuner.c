/* The policy: when to race, when to recall a winner, and what to do without either. */
#include "tune/tuner.h"

#include "base/os.h"
#include "launch/launch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum { TUNING_OFF, TUNING_FAST, TUNING_FULL } TuningMode;

static eft_status read_mode(TuningMode *mode) {
    static const char *const names[] = {[TUNING_OFF] = "off", [TUNING_FAST] = "fast", [TUNING_FULL] = "full"};
    const char *name = environment("EFT_AUTOTUNE");
    *mode = TUNING_FAST;
    if (!name)
        return EFT_OK;
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (!strcmp(name, names[i])) {
            *mode = (TuningMode)i;
            return EFT_OK;
        }
    }
    return FAIL(EFT_ERROR_ARGUMENT, "EFT_AUTOTUNE is '%s', but it should be full, fast or off", name);
}

/* Lowering. */

void enter_candidate(Contest *contest, int index, Kernel *kernel, const Launch *launch) {
    Candidate *candidate = &contest->candidates[index];
    candidate->kernel = kernel;
    candidate->variant = launch ? foresee_variant(kernel, launch) : kernel->plain;
    contest->device = kernel->device;
}

eft_status restore_after_trials(Contest *contest, void *start, size_t bytes) {
    for (int i = 0; i < contest->snapshot_count; i++)
        if (contest->snapshots[i].start == start && contest->snapshots[i].bytes == bytes)
            return EFT_OK;
    if (!bytes)
        return EFT_OK;
    Snapshot *more = realloc(contest->snapshots, ((size_t)contest->snapshot_count + 1) * sizeof *more);
    if (!more)
        return FAIL_FOR_MEMORY();
    more[contest->snapshot_count++] = (Snapshot){.start = start, .bytes = bytes};
    contest->snapshots = more;
    return EFT_OK;
}

static eft_status lower_candidate(Contest *contest, int index) {
    Candidate *candidate = &contest->candidates[index];
    if (candidate->has_been_lowered)
        return EFT_OK;
    candidate->has_been_lowered = true;
    return absorb_failure(contest, candidate, contest->trials.lower(contest, index));
}

/* It leaves the candidate's variant NULL if that cannot be loaded. */
static eft_status load_candidate(Contest *contest, int index) {
    Candidate *candidate = &contest->candidates[index];
    TRY(lower_candidate(contest, index));
    return candidate->variant ? absorb_failure(contest, candidate, load_variant(candidate->variant)) : EFT_OK;
}

static eft_status give_up(const Contest *contest) {
    if (!contest->failure_message)
        return FAIL_FOR_MEMORY();
    return FAIL(contest->failure, "none of the %d configs of %s can run. The last:\n%s", contest->count,
                contest->name, contest->failure_message);
}

/* Only a lowered config tells which device the contest is on. */
static eft_status find_device(Contest *contest) {
    for (int i = 0; i < contest->count && !contest->device; i++)
        TRY(lower_candidate(contest, i));
    return contest->device ? EFT_OK : give_up(contest);
}

/* Choosing. */

static eft_status choose_first_that_loads(Contest *contest) {
    for (int i = 0; i < contest->count; i++) {
        TRY(load_candidate(contest, i));
        contest->winner = i;
        if (contest->candidates[i].variant)
            return EFT_OK;
    }
    return give_up(contest);
}

static bool wants_race(const Contest *contest, TuningMode mode) {
    if (mode == TUNING_OFF || contest->count == 1)
        return false;
    return mode == TUNING_FULL || contest->is_demanded || contest->device->is_quick_to_time;
}

static void add_text(Hasher *hasher, const char *text) {
    add_to_digest(hasher, text, strlen(text) + 1);
}

/* It leaves out the driver and the build, so that a winner can be carried to another machine with the same
 * GPU. */
static Digest make_key(const Contest *contest, TuningMode mode) {
    Hasher hasher = start_digest();
    add_text(&hasher, eft_version());
    add_text(&hasher, contest->device->name);
    const int setting[] = {(int)mode, contest->device->multiprocessors};
    add_to_digest(&hasher, setting, sizeof setting);
    contest->trials.describe(contest, &hasher);
    for (int i = 0; i < contest->count; i++) {
        if (!contest->candidates[i].kernel)
            continue;
        const Lowered *lowered = &contest->candidates[i].kernel->lowered;
        const int numbers[] = {i, lowered->target.sm, lowered->logging.accesses};
        add_to_digest(&hasher, numbers, sizeof numbers);
        add_to_digest(&hasher, &lowered->options, sizeof lowered->options);
        add_text(&hasher, lowered->ir);
    }
    return finish_digest(&hasher);
}

static eft_status recall_winner(Contest *contest, const Digest *key, bool *is_recalled) {
    int winner = contest->ignores_cache ? -1 : read_cached_winner(key);
    *is_recalled = false;
    if (winner < 0 || winner >= contest->count)
        return EFT_OK;
    TRY(load_candidate(contest, winner));
    contest->winner = winner;
    *is_recalled = contest->candidates[winner].variant != NULL;
    return EFT_OK;
}

static int find_quickest(const Contest *contest) {
    int best = 0;
    for (int i = 1; i < contest->count; i++)
        if (contest->candidates[i].milliseconds < contest->candidates[best].milliseconds)
            best = i;
    return best;
}

static eft_status race_and_remember(Contest *contest, TuningMode mode, const Digest *key) {
    TRY(run_race(contest, mode == TUNING_FULL));
    contest->was_timed = true;
    contest->winner = find_quickest(contest);
    if (isinf(contest->candidates[contest->winner].milliseconds))
        return choose_first_that_loads(contest);
    write_cached_winner(key, contest->winner);
    return EFT_OK;
}

static eft_status open_contest(Contest *contest) {
    contest->candidates = calloc((size_t)contest->count, sizeof(Candidate));
    if (!contest->candidates)
        return FAIL_FOR_MEMORY();
    for (int i = 0; i < contest->count; i++)
        contest->candidates[i].milliseconds = INFINITY;
    return EFT_OK;
}

eft_status hold_contest(Contest *contest) {
    TuningMode mode;
    TRY(read_mode(&mode));
    TRY(open_contest(contest));
    TRY(find_device(contest));
    if (!wants_race(contest, mode))
        return choose_first_that_loads(contest);

    for (int i = 0; i < contest->count; i++)
        TRY(lower_candidate(contest, i));
    Digest key = make_key(contest, mode);
    bool is_recalled;
    TRY(recall_winner(contest, &key, &is_recalled));
    if (is_recalled)
        return EFT_OK;

    contest->is_provisional = contest->cannot_run || is_capturing(contest->device, contest->stream);
    if (contest->is_provisional || contest->cannot_undo)
        return choose_first_that_loads(contest);
    return race_and_remember(contest, mode, &key);
}

eft_status time_first_config(Contest *contest, double *milliseconds) {
    TRY(open_contest(contest));
    TRY(load_candidate(contest, 0));
    const Candidate *first = &contest->candidates[0];
    if (first->variant && !contest->cannot_undo)
        TRY(run_race(contest, false));
    *milliseconds = first->variant && contest->cannot_undo ? 0 : first->milliseconds;
    return EFT_OK;
}

void close_contest(Contest *contest) {
    free(contest->candidates);
    free(contest->snapshots);
    free(contest->failure_message);
}

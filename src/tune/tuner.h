/* Chooses one of several configs that do the same work. Python and the C API both come here.
 *
 * Every config is lowered first, which is quick and tells whether this contest has been held before. If not,
 * the kernels are built in parallel and raced. EFT_AUTOTUNE says how thoroughly, if at all. */
#ifndef EFT_TUNE_TUNER_H
#define EFT_TUNE_TUNER_H

#include "device/snapshot.h"
#include "device/stopwatch.h"
#include "launch/kernel.h"

typedef struct {
    bool has_been_lowered;
    Kernel *kernel;   /* The caller's. NULL if the config has ruled itself out. */
    Variant *variant; /* What its launch will run. NULL once it has dropped out. */
    int instructions;
    double milliseconds; /* Its best time. Infinite if it did not run. */
} Candidate;

typedef struct Contest Contest;

/* What the caller does for the tuner. A config that fails a static assertion, does not fit the device or
 * cannot be assembled drops out. Any other failure ends the contest. */
typedef struct {
    /* Lowers a config, and passes it to enter_candidate. */
    eft_status (*lower)(Contest *contest, int index);
    /* Adds what the winner depends on, besides the candidates' code and the device. All have been lowered. */
    void (*describe)(const Contest *contest, Hasher *key);
    /* Launches it once, between begin_lap and end_lap of the lap `index`. */
    eft_status (*run_lap)(Contest *contest, int index, Stopwatch *watch);
    /* The caller's own way to time it, in place of the race. Usually NULL. */
    eft_status (*measure)(Contest *contest, int index, double *milliseconds);
} Trials;

/* Starts zeroed. */
struct Contest {
    /* Set by the caller. */
    Trials trials;
    const char *name;
    int count;
    bool is_demanded;   /* A race is wanted even on a device that is slow to time. */
    bool ignores_cache; /* An earlier winner is not recalled. */
    bool cannot_run;    /* The arguments are only stand-ins. */
    /* Set while lowering. */
    Device *device;
    Stream stream;
    bool cannot_undo; /* Restoring the snapshots might not undo a trial. */
    Snapshot *snapshots;
    int snapshot_count;
    Candidate *candidates;
    eft_status failure; /* Of the last config to drop out. */
    char *failure_message;
    /* The outcome. */
    int winner;
    bool was_timed;
    bool is_provisional; /* No race could be held this time, though one may be later. */
};

/* For `lower`. `launch` may be NULL if it is not known. */
void enter_candidate(Contest *contest, int index, Kernel *kernel, const Launch *launch);
/* Has this memory put back after each trial. */
eft_status restore_after_trials(Contest *contest, void *start, size_t bytes);

/* On EFT_OK the winner's variant is loaded. */
eft_status hold_contest(Contest *contest);
/* Only times the first config. That gives infinity if it cannot run, and 0 if a trial could not be undone. */
eft_status time_first_config(Contest *contest, double *milliseconds);
/* After either, whatever its status. */
void close_contest(Contest *contest);

/* Between the files that implement the above (race.c). */

/* Makes the candidate drop out if this is a status that a config may rule itself out by; else returns it. */
eft_status absorb_failure(Contest *contest, Candidate *candidate, eft_status status);
/* Sets each candidate's time. A thorough race builds every candidate, and has them all run every heat. */
eft_status run_race(Contest *contest, bool is_thorough);

#endif

/* Chooses the quickest of several kernels that do the same work.
 *
 * Assembling them is most of the cost, so the hopeless ones are left out and the rest are built at once.
 * Timing them is a race in heats: all run a few times, and only those near the lead run again. */
#ifndef EFT_RUNTIME_TUNER_H
#define EFT_RUNTIME_TUNER_H

#include "runtime/kernel.h"
#include "runtime/snapshot.h"
#include "runtime/stopwatch.h"

typedef struct {
    Kernel *kernel;      /* Lowered, or NULL if it has already dropped out. */
    double milliseconds; /* Its best time so far. Infinite if it cannot run. */
    int instructions;
} Candidate;

typedef struct Race {
    Device *device;
    CudaStream stream;
    Candidate *candidates;
    int count;
    Region *regions; /* What the candidates write. It is put back after every launch. */
    int region_count;
    bool is_thorough; /* Every candidate is built, and runs every heat. */
    /* Launches a candidate once, between begin_lap and end_lap. A failure ends the race. */
    eft_status (*run_lap)(struct Race *race, int candidate, Stopwatch *watch, int lap);
} Race;

/* A candidate that does not fit the device or cannot be assembled drops out; any other failure ends the race.
 */
eft_status run_race(Race *race);

#endif

#include "device/alarms.h"

#include "base/messages.h"
#include "base/os.h"
#include "base/sync.h"

#include <stdio.h>
#include <stdlib.h>

static _Atomic(Alarms *) registry; /* Newest first. */

/* True for only the first caller after it has gone off. */
static bool claim_alarm(Alarms *alarms, int index) {
    return alarms->bytes[index] && !atomic_exchange(&alarms->items[index].is_reported, true);
}

static void print_unreported(void) {
    for (Alarms *alarms = registry; alarms; alarms = alarms->next) {
        for (int i = 0; i < alarms->count; i++) {
            const Alarm *alarm = &alarms->items[i];
            if (claim_alarm(alarms, i) && (alarm->is_fatal || claim_warning(alarm->topic)))
                fprintf(stderr, "eft: %s\n", alarm->message);
        }
    }
}

/* A child does not inherit pinned memory. */
static void forget_alarms(void) {
    registry = NULL;
}

static void watch_process(void) {
    atexit(print_unreported);
    run_in_forked_children(forget_alarms);
}

void register_alarms(Alarms *alarms) {
    static Once once = NOT_YET;
    run_once(&once, watch_process);
    alarms->next = registry;
    while (!atomic_compare_exchange_weak(&registry, &alarms->next, alarms))
        continue;
}

void poll_alarms(Alarms *alarms) {
    for (int i = 0; i < alarms->count; i++) {
        const Alarm *alarm = &alarms->items[i];
        if (!alarm->is_fatal && claim_alarm(alarms, i) && claim_warning(alarm->topic))
            give_warning(alarm->message);
    }
}

void poll_all_alarms(void) {
    for (Alarms *alarms = registry; alarms; alarms = alarms->next)
        poll_alarms(alarms);
}

/* The driver repeats its error for good, and so does this. */
const char *find_fatal_alarm(void) {
    static _Atomic(const char *) latest;
    for (Alarms *alarms = registry; alarms; alarms = alarms->next)
        for (int i = 0; i < alarms->count; i++)
            if (alarms->items[i].is_fatal && claim_alarm(alarms, i))
                latest = alarms->items[i].message;
    return latest;
}

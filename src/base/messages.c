#include "base/messages.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* The list only grows, so it is read without a lock. */
typedef struct Topic {
    struct Topic *next;
    uint64_t hash;
} Topic;

static _Atomic(Topic *) topics;

static void print_to_stdout(const char *lines) {
    if (fputs(lines, stdout) >= 0)
        fflush(stdout);
}

static void warn_on_stderr(const char *message) {
    fprintf(stderr, "eft: %s\n", message);
}

static const Audience terminal = {.print = print_to_stdout, .warn = warn_on_stderr};
static _Atomic(const Audience *) current_audience = &terminal;

void set_audience(const Audience *audience) {
    current_audience = audience;
}

void give_output(const char *lines) {
    atomic_load(&current_audience)->print(lines);
}

void give_warning(const char *message) {
    atomic_load(&current_audience)->warn(message);
}

static bool is_listed(const Topic *list, uint64_t hash) {
    while (list && list->hash != hash)
        list = list->next;
    return list;
}

bool has_warned_of(uint64_t topic) {
    return is_listed(topics, topic);
}

bool claim_warning(uint64_t topic) {
    Topic *entry = malloc(sizeof *entry);
    if (!entry)
        return !has_warned_of(topic);
    *entry = (Topic){topics, topic};
    while (!is_listed(entry->next, topic))
        if (atomic_compare_exchange_strong(&topics, &entry->next, entry))
            return true;
    free(entry);
    return false;
}

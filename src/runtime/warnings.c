#include "runtime/warnings.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* The list only grows, so it is read without a lock. */
typedef struct Topic {
    struct Topic *next;
    uint64_t hash;
} Topic;

static _Atomic(Topic *) topics;
static _Atomic(WarningHandler *) current_handler;

void set_warning_handler(WarningHandler *handler) {
    current_handler = handler;
}

void give_warning(const char *message) {
    WarningHandler *handler = current_handler;
    if (handler)
        handler(message);
    else
        fprintf(stderr, "eft: %s\n", message);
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

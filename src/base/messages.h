/* What a launch that still succeeds has to say: what its kernel printed, and warnings, each given once. */
#ifndef EFT_BASE_MESSAGES_H
#define EFT_BASE_MESSAGES_H

#include <stdbool.h>
#include <stdint.h>

/* Each may be called on any thread, with no lock held. */
typedef struct {
    void (*print)(const char *lines);
    void (*warn)(const char *message);
} Audience;

/* It must last. Until there is one, prints go to stdout and warnings to stderr. */
void set_audience(const Audience *audience);
void give_output(const char *lines);
void give_warning(const char *message);

/* A topic is a hash of what a warning is about. */
bool has_warned_of(uint64_t topic);
/* True for only the first caller, who should then warn. */
bool claim_warning(uint64_t topic);

#endif

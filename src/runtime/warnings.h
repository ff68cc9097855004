/* What eft has to say of a launch that still succeeds. Each thing is said once. */
#ifndef EFT_RUNTIME_WARNINGS_H
#define EFT_RUNTIME_WARNINGS_H

#include <stdbool.h>
#include <stdint.h>

/* May be called on any thread, with no lock held. Without one, warnings go to stderr. */
typedef void WarningHandler(const char *message);
void set_warning_handler(WarningHandler *handler);
void give_warning(const char *message);

/* A topic is a hash of what a warning is about. */
bool has_warned_of(uint64_t topic);
/* True for only the first caller, who should then warn. */
bool claim_warning(uint64_t topic);

#endif

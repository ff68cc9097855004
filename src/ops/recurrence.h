/* The limits of the recurrences that hold a state for each channel, and take no matrix products. */
#ifndef EFT_OPS_RECURRENCE_H
#define EFT_OPS_RECURRENCE_H

#include "ops/operator.h"

enum { MAX_STATE_SIZE = 4096 };

static inline eft_status check_state_size(const char *name, int64_t state_size) {
    if (state_size <= MAX_STATE_SIZE)
        return EFT_OK;
    return FAIL(EFT_ERROR_ARGUMENT, "%s has a state_size of %lld, but the most is %d", name,
                (long long)state_size, MAX_STATE_SIZE);
}

static inline eft_status check_groups(const char *name, int64_t groups, int64_t members, const char *kind) {
    if (groups && members % groups == 0)
        return EFT_OK;
    return FAIL(EFT_ERROR_ARGUMENT, "%s has %lld groups, which do not divide the %lld %s", name,
                (long long)groups, (long long)members, kind);
}

#endif

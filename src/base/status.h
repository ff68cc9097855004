/* How all but a compile fails: with a status, and a message that eft_last_error gives to that thread. */
#ifndef EFT_BASE_STATUS_H
#define EFT_BASE_STATUS_H

#include "base/compiler.h"
#include "eft.h"

/* No argument may point into the current message. */
void set_last_error(const char *pattern, ...) PRINTF_LIKE(1, 2);

/* As in `return FAIL(EFT_ERROR_ARGUMENT, "...", ...)`. */
#define FAIL(status, ...) (set_last_error(__VA_ARGS__), (status))
#define FAIL_FOR_MEMORY() FAIL(EFT_ERROR_MEMORY, "out of memory")

/* Returns from the calling function if `call` fails. */
#define TRY(call)                  \
    do {                           \
        eft_status tried = (call); \
        if (tried != EFT_OK)       \
            return tried;          \
    } while (0)

/* run_protected, with a failure turned into a status and its rendered diagnostic. */
eft_status run_stage(Compiler *compiler, void (*stage)(Compiler *, void *), void *context);

#endif

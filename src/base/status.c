#include "base/status.h"

#include <stdio.h>

/* Fixed in size, so that it serves when the heap is exhausted and needs no freeing when a thread ends. */
static _Thread_local char last_error[16 * 1024];

const char *eft_last_error(void) {
    return last_error;
}

void set_last_error(const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(last_error, sizeof last_error, pattern, arguments);
    va_end(arguments);
}

eft_status run_stage(Compiler *compiler, void (*stage)(Compiler *, void *), void *context) {
    if (run_protected(compiler, stage, context))
        return EFT_OK;
    render_diagnostic(last_error, sizeof last_error, compiler->failure_span, compiler->failure);
    switch (compiler->failure.kind) {
    case FAILURE_STATIC_ASSERT: return EFT_ERROR_STATIC_ASSERT;
    case FAILURE_RESOURCES: return EFT_ERROR_RESOURCES;
    case FAILURE_MEMORY: return EFT_ERROR_MEMORY;
    case FAILURE_INTERNAL: return EFT_ERROR_INTERNAL;
    default: return EFT_ERROR_COMPILE;
    }
}

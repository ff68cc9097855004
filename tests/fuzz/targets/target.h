/* What the libFuzzer targets share. Any input may be refused, but none may crash, leak, hang or reach one
 * of eft's checks on itself. */
#ifndef EFT_TESTS_FUZZ_TARGET_H
#define EFT_TESTS_FUZZ_TARGET_H

#include "base/compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "not true: %s\n", #condition), abort()))

typedef struct {
    const char *bytes;
    size_t size;
    bool may_fail; /* A target clears this once it has accepted the input. */
} Input;

/* Each target defines it. */
static void try_input(Compiler *compiler, Input *input);

static void run_stage_of_target(Compiler *compiler, void *input) {
    try_input(compiler, input);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) { // NOLINT(readability-identifier-naming)
    Compiler compiler = {0};
    Input input = {.bytes = (const char *)bytes, .size = size, .may_fail = true};
    if (!run_protected(&compiler, run_stage_of_target, &input)) {
        char *message = describe_diagnostic(compiler.failure_span, compiler.failure);
        if (!input.may_fail) {
            fprintf(stderr, "%s\n", message);
            abort();
        }
        free(message);
    }
    compiler_free(&compiler);
    return 0;
}

#endif

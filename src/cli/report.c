/* How the command reports a failure. */
#include "cli/cli.h"

#include <stdio.h>
#include <stdlib.h>

static void report(const char *pattern, va_list arguments) {
    fputs("eft: ", stderr);
    vfprintf(stderr, pattern, arguments);
    fputc('\n', stderr);
}

int report_misuse(const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    report(pattern, arguments);
    va_end(arguments);
    return EXIT_MISUSE;
}

int report_failure(const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    report(pattern, arguments);
    va_end(arguments);
    return EXIT_FAILURE;
}

int run_reporting(void (*stage)(Compiler *, void *), void *context) {
    Compiler compiler = {0};
    bool has_succeeded = run_protected(&compiler, stage, context);
    if (!has_succeeded) {
        char *text = describe_diagnostic(compiler.failure_span, compiler.failure);
        const char *origin = compiler.failure_span.source ? "" : "eft: ";
        fprintf(stderr, "%s%s\n", origin, text ? text : "out of memory");
        free(text);
    }
    compiler_free(&compiler);
    return has_succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

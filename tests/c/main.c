/* Runs every registered test, or those whose names contain the first argument. */
#include "check.h"

#include <stdio.h>
#include <stdlib.h>

static TestCase *test_cases;

void register_test(TestCase *test_case) {
    test_case->next = test_cases;
    test_cases = test_case;
}

void check_failed(Test *test, const char *file, int line, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const char *detail = format_list(test->compiler, pattern, arguments);
    va_end(arguments);
    fail_at(test->compiler, (Span){0},
            (Diagnostic){.message = format(test->compiler, "%s:%d: %s", file, line, detail)});
}

uint64_t random_below(Test *test, uint64_t limit) {
    test->random = test->random * 6364136223846793005u + 1442695040888963407u;
    return (test->random ^ test->random >> 29) % limit;
}

static void run_case(Compiler *compiler, void *context) {
    const char *seed = getenv("EFT_TEST_SEED");
    Test test = {compiler, seed ? strtoull(seed, NULL, 10) : 1};
    ((TestCase *)context)->run(&test);
}

int main(int argc, char **argv) {
    int passed = 0;
    int failed = 0;
    for (TestCase *test_case = test_cases; test_case; test_case = test_case->next) {
        if (argc > 1 && !strstr(test_case->name, argv[1]))
            continue;
        Compiler compiler = {0};
        if (run_protected(&compiler, run_case, test_case)) {
            passed++;
        } else {
            char *message = describe_diagnostic(compiler.failure_span, compiler.failure);
            printf("FAILED %s\n%s\n", test_case->name, message ? message : "");
            free(message);
            failed++;
        }
        compiler_free(&compiler);
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed || !passed;
}

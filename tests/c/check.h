/* The harness of the C tests. A TEST registers itself; a failed CHECK reports and ends that test. */
#ifndef EFT_TESTS_CHECK_H
#define EFT_TESTS_CHECK_H

#include "base/compiler.h"

#include <string.h>

typedef struct {
    Compiler *compiler; /* Fresh for each test. A compile error that the test does not catch fails it. */
    uint64_t random;
} Test;

typedef struct TestCase {
    const char *name;
    void (*run)(Test *);
    struct TestCase *next;
} TestCase;

void register_test(TestCase *test_case);
_Noreturn void check_failed(Test *test, const char *file, int line, const char *pattern, ...)
    PRINTF_LIKE(4, 5);
/* Repeats from run to run, unless EFT_TEST_SEED says otherwise. */
uint64_t random_below(Test *test, uint64_t limit);

#define TEST(name)                                                   \
    static void name(Test *test);                                    \
    __attribute__((constructor)) static void register_##name(void) { \
        static TestCase test_case = {#name, name, NULL};             \
        register_test(&test_case);                                   \
    }                                                                \
    static void name(Test *test)

#define CHECK(condition) ((condition) ? (void)0 : check_failed(test, __FILE__, __LINE__, "%s", #condition))

#define CHECK_EQ(actual, expected)                                                                     \
    do {                                                                                               \
        long long got = (long long)(actual), wanted = (long long)(expected);                           \
        if (got != wanted)                                                                             \
            check_failed(test, __FILE__, __LINE__, "%s is %lld, expected %lld", #actual, got, wanted); \
    } while (0)

#define CHECK_TEXT(actual, expected)                                                        \
    do {                                                                                    \
        const char *got = (actual), *wanted = (expected);                                   \
        if (strcmp(got, wanted) != 0)                                                       \
            check_failed(test, __FILE__, __LINE__, "got:\n%s\nexpected:\n%s", got, wanted); \
    } while (0)

#endif

/* What the simulator's own tests share: checks, and a kernel to put a few lines of PTX in. */
#ifndef GPUSIM_SELFTEST_H
#define GPUSIM_SELFTEST_H

#include "gpusim.h"

#include <stdbool.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK_EQ(actual, expected) \
    check_equal((uint64_t)(actual), (uint64_t)(expected), #actual, __FILE__, __LINE__)
void check_equal(uint64_t actual, uint64_t expected, const char *what, const char *file, int line);

/* The simulated machine, by device ordinal. Tests run on the first unless they say otherwise. */
enum { SM_90, SM_70, DEVICE_COUNT };
extern CUcontext contexts[DEVICE_COUNT];

/* Device memory of the first device. */
enum { WORDS = 4096, SHARED_BYTES = 2048 };
extern uint32_t input[WORDS], output[WORDS];

/* Puts `body` in a kernel `k`, on line BODY_LINE. It has registers %p, %h, %r and %d (predicates, then 16, 32
 * and 64 bits), the thread index %t, and base addresses %in, %out and %s (shared); %in4, %out4 and %s4 are
 * those of the thread's own word. The text lasts until this thread's next call. */
enum { BODY_LINE = 11 };
const char *wrap(const char *version, const char *target, const char *body);

/* Returns the status of loading, else of launching, else of synchronising. */
CUresult run(const char *body, unsigned blocks, unsigned threads);

CUresult run_with_shared(const char *body, unsigned blocks, unsigned threads, unsigned shared_bytes);

/* A kernel with a bug, what is reported, and the kernel with its fix. */
typedef struct {
    const char *report;
    CUresult status;
    const char *broken, *fixed;
} ReportCase;
void check_reports(const ReportCase *cases, size_t count, unsigned threads);

/* Small integers to multiply, and their encodings. */
int a_at(int row, int k);
int b_at(int k, int column);
uint32_t f32_of(int value), f16_of(int value), bf16_of(int value), noisy_tf32_of(int value),
    e5m2_of(int value), s8_of(int value);

void test_results(void);
void test_reports(void);
void test_driver(void);
void test_wgmma(void);
void test_asynchrony(void);

#endif

/* Fails each allocation of a compile and a launch in turn. The linker sends the library's calls here. */
#include "check.h"

#include "compile/cache.h"
#include "eft.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* Allocations from `first_failure` to `last_failure` fail. They count from 1, so 0 spares them all. */
static atomic_int calls, live, first_failure, last_failure;

static bool is_allowed(void) {
    int call = ++calls;
    return call < first_failure || call > last_failure;
}

static void *counted(void *memory) {
    live += memory != NULL;
    return memory;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses, readability-identifier-naming)
#define WRAP(name, parameters, arguments)                              \
    void *__real_##name parameters;                                    \
    void *__wrap_##name parameters {                                   \
        return is_allowed() ? counted(__real_##name arguments) : NULL; \
    }
WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP(strdup, (const char *text), (text))

int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    *memory = __wrap_aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
    return *memory ? 0 : ENOMEM;
}

void __real_free(void *memory);
void __wrap_free(void *memory) {
    live -= memory != NULL;
    __real_free(memory);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses, readability-identifier-naming)

enum { SIDE = 16, COUNT = SIDE * SIDE, TRIPS = 3 };

static const char source[] = "import triton\n"
                             "import triton.language as tl\n"
                             "@triton.jit\n"
                             "def kernel(x, trips, N: tl.constexpr):\n"
                             "    tl.static_assert(N == 16)\n"
                             "    i = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]\n"
                             "    total = tl.zeros((N, N), tl.float32)\n"
                             "    for _ in range(trips):\n"
                             "        a = tl.load(x + i)\n"
                             "        total += tl.dot(a, tl.trans(a))\n"
                             "    tl.store(x + i, tl.cumsum(total, 1) - tl.max(total, 0)[None, :])\n";

/* Does all that a program would. `corner` gets the last element of the result. */
static eft_status compile_and_run(eft_device *device, const char *signature, float *corner) {
    float x[COUNT];
    for (int i = 0; i < COUNT; i++)
        x[i] = 1;
    eft_kernel *kernel = NULL;
    void *memory = NULL;
    eft_status status = eft_compile(device, "kernel.py", source, "kernel", signature, NULL, &kernel);
    status = status ? status : eft_allocate(device, sizeof x, &memory);
    status = status ? status : eft_copy_to_device(device, memory, x, sizeof x);
    status = status ? status
                    : eft_launch(kernel, NULL, (uint32_t[]){1, 1, 1},
                                 (eft_value[]){{.pointer = memory}, {.integer = TRIPS}}, 2);
    status = status ? status : eft_copy_to_host(device, x, memory, sizeof x);
    eft_free(device, memory);
    eft_kernel_free(kernel);
    *corner = x[COUNT - 1];
    return status;
}

typedef struct {
    const char *device, *signature;
    eft_status outcome; /* Given enough memory. */
    bool keeps_cache;
} Sweep;

/* Returns whether the allocation that was to fail was reached. */
static bool try_failing(Test *test, const Sweep *sweep, int first, int last) {
    eft_device *device;
    CHECK_EQ(eft_device_get(sweep->device, &device), EFT_OK);
    if (!sweep->keeps_cache)
        trim_cache(0);
    int live_before = live;
    float corner;
    calls = 0;
    first_failure = first;
    last_failure = last;
    eft_status status = compile_and_run(device, sweep->signature, &corner);
    first_failure = 0;
    last_failure = 0;
    bool is_reached = calls >= first;
    CHECK_EQ(live, live_before);
    if (status == EFT_ERROR_MEMORY)
        CHECK(is_reached && strstr(eft_last_error(), "memory"));
    else
        CHECK_EQ(status, sweep->outcome);
    CHECK(status != EFT_OK || corner == TRIPS * SIDE * (SIDE - 1));
    return is_reached;
}

/* Each allocation fails alone, and then with all that follow it. */
static void run_sweep(Test *test, Sweep sweep) {
    char folder[] = "/tmp/eft-sweep-XXXXXX";
    CHECK(mkdtemp(folder) && !setenv("EFT_CACHE_DIR", folder, true));
    int first = 1;
    for (; try_failing(test, &sweep, first, first); first++)
        try_failing(test, &sweep, first, INT_MAX);
    trim_cache(0);
    rmdir(folder);
    CHECK(first > 2);
}

TEST(any_allocation_may_fail_on_the_cpu) {
    run_sweep(test, (Sweep){.device = "cpu", .signature = "*fp32:16,i32,16"});
}

TEST(any_allocation_may_fail_while_an_error_is_reported) {
    run_sweep(test,
              (Sweep){.device = "cpu", .signature = "*fp32:16,i32,8", .outcome = EFT_ERROR_STATIC_ASSERT});
}

TEST(any_allocation_may_fail_on_a_gpu_with_a_cold_cache_or_a_warm_one) {
    CHECK(!setenv("EFT_LIBCUDA", EFT_TEST_SIMULATOR, true));
    run_sweep(test, (Sweep){.device = "cuda", .signature = "*fp32:16,i32,16"});
    run_sweep(test, (Sweep){.device = "cuda", .signature = "*fp32:16,i32,16", .keeps_cache = true});
}

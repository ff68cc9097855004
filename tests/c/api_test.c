/* The public API, on the CPU. */
#include "check.h"

#include "base/digest.h"
#include "compile/cache.h"
#include "eft.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static const char source[] = "import triton\n"
                             "import triton.language as tl\n"
                             "@triton.jit\n"
                             "def scale(x, factor, shift, N: tl.constexpr):\n"
                             "    tl.static_assert(N < 8)\n"
                             "    offsets = tl.program_id(0) * N + tl.arange(0, N)\n"
                             "    tl.store(x + offsets, tl.load(x + offsets) * factor + shift)\n";

static eft_status compile(const char *signature, const char *options, eft_kernel **kernel) {
    eft_device *device;
    eft_device_get("cpu", &device);
    return eft_compile(device, "scale.py", source, "scale", signature, options, kernel);
}

TEST(a_kernel_compiled_from_text_narrows_its_arguments_and_runs) {
    _Alignas(16) float x[] = {1, 2, 3, 4, 5};
    eft_kernel *kernel;
    CHECK_EQ(compile("*fp32:16,fp16,i8,2", "num_warps=2, wide_addresses=1", &kernel), EFT_OK);
    const uint32_t grid[] = {2, 1, 1};
    eft_status statuses[] = {
        eft_launch(kernel, NULL, grid, (eft_value[]){{x}, {.real = 0.5}, {.integer = -3}}, 3),
        eft_launch(kernel, NULL, grid, (eft_value[]){{x}, {.real = 0.5}}, 2),
        eft_launch(kernel, NULL, grid, (eft_value[]){{x}, {.real = 0.5}, {.integer = 128}}, 3),
        eft_launch(kernel, NULL, grid, (eft_value[]){{x + 1}, {.real = 0.5}, {.integer = 0}}, 3),
    };
    eft_kernel_free(kernel);
    for (int i = 0; i < COUNT_OF(statuses); i++)
        CHECK_EQ(statuses[i], i ? EFT_ERROR_ARGUMENT : EFT_OK);
    CHECK(x[0] == -2.5 && x[3] == -1 && x[4] == 5);
}

TEST(a_failed_compile_gives_its_kind_and_its_place) {
    eft_kernel *kernel;
    CHECK_EQ(compile("*fp32,fp32,i32,8", NULL, &kernel), EFT_ERROR_STATIC_ASSERT);
    CHECK(!kernel && strstr(eft_last_error(), "scale.py:5: error:"));
    CHECK_EQ(compile("*fp32,fp32", NULL, &kernel), EFT_ERROR_COMPILE);
    CHECK(strstr(eft_last_error(), "shift"));
    CHECK_EQ(compile("*fp32,fp32,i32,2", "num_warps=", &kernel), EFT_ERROR_ARGUMENT);
    CHECK_EQ(compile("*fp32,fp32,i32,2", "warps=4", &kernel), EFT_ERROR_ARGUMENT);
    eft_device *device;
    CHECK_EQ(eft_device_get("cuda:x", &device), EFT_ERROR_ARGUMENT);
}

static const char adding_source[] = "import triton\n"
                                    "import triton.language as tl\n"
                                    "@triton.jit\n"
                                    "def add(x, count, TURNS: tl.constexpr):\n"
                                    "    tl.static_assert(TURNS > 0)\n"
                                    "    for _ in range(TURNS):\n"
                                    "        tl.atomic_add(x, count)\n";

static eft_status tune(eft_tuning tuning, int *winner) {
    eft_device *device;
    eft_kernel *kernel;
    eft_device_get("cpu", &device);
    tuning.source = adding_source;
    tuning.name = "add";
    eft_status status = eft_tune(device, &tuning, winner, &kernel);
    eft_kernel_free(kernel);
    return status;
}

TEST(tuning_picks_the_quickest_restores_memory_and_remembers) {
    char folder[] = "/tmp/eft-cache-XXXXXX";
    CHECK(mkdtemp(folder) && !setenv("EFT_CACHE_DIR", folder, 1));
    const eft_config configs[] = {{"*i64,i64,0", NULL, {1, 1, 1}},
                                  {"*i64,i64,20000", NULL, {1, 1, 1}},
                                  {"*i64,i64,1", NULL, {1, 1, 1}}};
    int64_t x = 5;
    eft_value arguments[] = {{&x}, {.integer = 1}};
    eft_tuning tuning = {.configs = configs, 3, NULL, arguments, 2, &(eft_span){&x, sizeof x}, 1};
    int winner;
    CHECK(!tune(tuning, &winner) && winner == 2 && x == 5);
    tuning.restored_count = 0; /* From here on, a trial would show. */
    CHECK(!tune(tuning, &winner) && winner == 2 && x == 5);
    arguments[1].integer = 2;
    CHECK(!tune(tuning, &winner) && winner == 2 && x > 5);

    tuning.argument_count = 1;
    CHECK_EQ(tune(tuning, &winner), EFT_ERROR_ARGUMENT);
    tuning.config_count = 1;
    CHECK(tune(tuning, &winner) == EFT_ERROR_STATIC_ASSERT && winner == -1);
    tuning.config_count = 0;
    CHECK_EQ(tune(tuning, &winner), EFT_ERROR_ARGUMENT);
    trim_cache(0);
    CHECK(!rmdir(folder) && !unsetenv("EFT_CACHE_DIR"));
}

enum { CALLERS = 4, PROGRAMS = 2000 };

typedef struct {
    eft_kernel *shared;
    int64_t *total;
    bool is_right;
} Caller;

static void *compile_and_launch(void *context) {
    Caller *caller = context;
    eft_device *device;
    eft_kernel *own;
    eft_value arguments[] = {{.pointer = caller->total}, {.integer = 1}};
    const char *missing = (uintptr_t)caller / sizeof *caller % 2 ? "odd" : "even";
    eft_device_get("cpu", &device);
    caller->is_right = !eft_compile(device, NULL, adding_source, "add", "*i64,i64,2", NULL, &own) &&
                       !eft_launch(own, NULL, (uint32_t[]){PROGRAMS, 1, 1}, arguments, 2) &&
                       !eft_launch(caller->shared, NULL, (uint32_t[]){PROGRAMS, 1, 1}, arguments, 2);
    eft_kernel_free(own);
    caller->is_right &= eft_compile(device, NULL, adding_source, missing, "", NULL, &own) &&
                        strstr(eft_last_error(), missing);
    return NULL;
}

TEST(threads_share_a_kernel_and_keep_their_own_errors) {
    eft_device *device;
    eft_kernel *shared;
    eft_device_get("cpu", &device);
    CHECK_EQ(eft_compile(device, NULL, adding_source, "add", "*i64,i64,1", NULL, &shared), EFT_OK);
    int64_t total = 0;
    Caller callers[CALLERS];
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (Caller){.shared = shared, .total = &total};
        CHECK(!pthread_create(&threads[i], NULL, compile_and_launch, &callers[i]));
    }
    for (int i = 0; i < CALLERS; i++)
        CHECK(!pthread_join(threads[i], NULL) && callers[i].is_right);
    eft_kernel_free(shared);
    CHECK_EQ(total, 3 * CALLERS * PROGRAMS);
}

static Digest digest_of(const char *text) {
    Hasher hasher = start_digest();
    add_to_digest(&hasher, text, strlen(text));
    return finish_digest(&hasher);
}

TEST(the_digest_is_sha256) {
    Digest one_block = digest_of("abc");
    Digest two_blocks = digest_of("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq");
    CHECK_TEXT(one_block.text, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    CHECK_TEXT(two_blocks.text, "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
}

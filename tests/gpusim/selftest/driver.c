/* The driver API accepts and refuses what a CUDA 12.4 driver with an sm_90 and an sm_70 would. */
#include "selftest.h"

#include <pthread.h>

enum { JIT_ERROR_LOG = 5, JIT_ERROR_LOG_SIZE, JIT_INPUT_PTX = 1, MAX_DYNAMIC_SHARED = 8, DEVICE_ORDINAL = 9 };

static CUresult link_and_load(CUmodule *module, const char *text, char log[256]) {
    int options[] = {JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE};
    void *values[] = {log, (void *)256};
    void *cubin;
    CUlinkState link;
    CUresult status = cuLinkCreate_v2(2, options, values, &link);
    if (status)
        return status;
    status = cuLinkAddData_v2(link, JIT_INPUT_PTX, (void *)text, strlen(text), "k", 0, NULL, NULL);
    status = status ? status : cuLinkComplete(link, &cubin, &(size_t){0});
    status = status ? status : cuModuleLoadData(module, cubin);
    cuLinkDestroy(link);
    return status;
}

static void the_assembler_refuses_what_is_missing(void) {
    static const struct {
        const char *version, *target, *body, *log;
        CUresult status;
    } cases[] = {
        {.version = "8.5",
         .target = "sm_70",
         .body = "",
         .log = "current version is '8.4'",
         .status = CUDA_ERROR_UNSUPPORTED_PTX_VERSION},
        {.version = "7.0",
         .target = "sm_80",
         .body = "",
         .log = "sm_70 device",
         .status = CUDA_ERROR_INVALID_PTX},
        {.version = "5.0",
         .target = "sm_70",
         .body = "",
         .log = "does not support .target",
         .status = CUDA_ERROR_INVALID_PTX},
        {.version = "8.4",
         .target = "sm_70",
         .body = "cp.async.wait_all;",
         .log = "line 11; error   : 'cp.async.wait_all': requires .target sm_80",
         .status = CUDA_ERROR_INVALID_PTX},
        {.version = "5.0",
         .target = "sm_60",
         .body = "bar.warp.sync -1;",
         .log = "requires PTX ISA .version 6.0",
         .status = CUDA_ERROR_INVALID_PTX},
        {.version = "6.0",
         .target = "sm_70",
         .body = "frob.b32 %r0;",
         .log = "'frob.b32': unknown instruction",
         .status = CUDA_ERROR_INVALID_PTX},
        {.version = "6.0",
         .target = "sm_70",
         .body = "add.s32 %r0, %d0, 1;",
         .log = "'%d0' has 64 bits",
         .status = CUDA_ERROR_INVALID_PTX},
        {.version = "6.0",
         .target = "sm_70",
         .body = "mov.b32 %r16, 1;",
         .log = "'%r16' is not a declared",
         .status = CUDA_ERROR_INVALID_PTX},
        {.version = "6.0",
         .target = "sm_70",
         .body = "st.global.v2.b32 [%out], {7, 0f3F800000};",
         .log = "a vector mixes",
         .status = CUDA_ERROR_INVALID_PTX},
        {.version = "6.0",
         .target = "sm_70",
         .body = "bra nowhere;",
         .log = "unknown label 'nowhere'",
         .status = CUDA_ERROR_INVALID_PTX},
        {.version = "6.0",
         .target = "sm_70",
         .body = ".shared .b8 big[49153];",
         .log = "too much shared",
         .status = CUDA_ERROR_INVALID_PTX},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        CUmodule module;
        char log[256] = "";
        CHECK_EQ(link_and_load(&module, wrap(cases[i].version, cases[i].target, cases[i].body), log),
                 cases[i].status);
        check_equal(strstr(log, cases[i].log) != NULL, true, log, __FILE__, __LINE__);
    }
}

static CUresult launch(CUfunction function, unsigned grid_y, unsigned shared, CUdeviceptr to) {
    CUdeviceptr buffer[] = {0, to};
    void *extra[] = {(void *)1, buffer, (void *)2, &(size_t){sizeof buffer}, NULL};
    CUresult status = cuLaunchKernel(function, 1, grid_y, 1, 1, 1, 1, shared, NULL, NULL, extra);
    return status ? status : cuCtxSynchronize();
}

static void launches_keep_to_their_device_and_its_limits(void) {
    CUmodule module = NULL;
    CUfunction function;
    CUdeviceptr memory;
    uint32_t words[2];
    int ordinal;
    CHECK_EQ(link_and_load(&module, wrap("6.0", "sm_50", "st.global.b32 [%out], 42;"), (char[256]){0}),
             CUDA_SUCCESS);
    CHECK_EQ(cuModuleGetFunction(&function, module, "other"), CUDA_ERROR_NOT_FOUND);
    CHECK_EQ(cuModuleGetFunction(&function, module, "k"), CUDA_SUCCESS);
    CHECK_EQ(cuMemAlloc_v2(&memory, sizeof words), CUDA_SUCCESS);
    CHECK_EQ(cuPointerGetAttribute(&ordinal, DEVICE_ORDINAL, memory + 7), CUDA_SUCCESS);
    CHECK_EQ(ordinal, SM_70);
    CHECK_EQ(cuPointerGetAttribute(&ordinal, DEVICE_ORDINAL, memory + 8), CUDA_ERROR_INVALID_VALUE);

    CHECK_EQ(launch(function, 65536, 0, memory), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(launch(function, 1, 96 << 10, memory), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED, 97 << 10), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED, 96 << 10), CUDA_SUCCESS);
    CHECK_EQ(launch(function, 1, 96 << 10, memory), CUDA_SUCCESS);
    CHECK_EQ(cuMemcpyDtoH_v2(words, memory, sizeof words), CUDA_SUCCESS);
    CHECK_EQ(words[0], 42);
    CHECK_EQ(words[1], 0xFFFFFFFF);

    CHECK_EQ(launch(function, 1, 0, memory + 8), CUDA_ERROR_ILLEGAL_ADDRESS);
    gpusim_reset();
    CHECK_EQ(launch(function, 1, 0, (uintptr_t)output), CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK_EQ(strstr(gpusim_last_report(), "another device") != NULL, true);
    CHECK_EQ(cuCtxPushCurrent_v2(contexts[SM_90]), CUDA_SUCCESS);
    CHECK_EQ(launch(function, 1, 0, (uintptr_t)output), CUDA_ERROR_INVALID_HANDLE);
    CHECK_EQ(cuCtxPopCurrent_v2(NULL), CUDA_SUCCESS);
    gpusim_reset();
    CHECK_EQ(cuModuleUnload(module), CUDA_SUCCESS);
    CHECK_EQ(launch(function, 1, 0, memory), CUDA_ERROR_INVALID_HANDLE);
    CHECK_EQ(cuMemFree_v2(memory), CUDA_SUCCESS);
}

static void events_keep_time_once_recorded(void) {
    CUstream stream;
    CUevent start, end;
    float milliseconds = -1;
    CHECK_EQ(cuStreamCreate(&stream, 0) | cuEventCreate(&start, 0) | cuEventCreate(&end, 0), CUDA_SUCCESS);
    CHECK_EQ(cuEventRecord(start, stream), CUDA_SUCCESS);
    CHECK_EQ(cuEventElapsedTime(&milliseconds, start, end), CUDA_ERROR_INVALID_HANDLE);
    CHECK_EQ(cuEventRecord(end, stream), CUDA_SUCCESS);
    CHECK_EQ(cuEventElapsedTime(&milliseconds, start, end), CUDA_SUCCESS);
    CHECK_EQ(milliseconds >= 0, true);
    CHECK_EQ(cuEventDestroy_v2(start) | cuEventDestroy_v2(end) | cuStreamDestroy_v2(stream), CUDA_SUCCESS);
}

/* Counts the steps that go as they should. */
static void *load_on_a_new_thread(void *successes) {
    *(int *)successes = cuCtxSynchronize() == CUDA_ERROR_INVALID_CONTEXT;
    cuCtxSetCurrent(contexts[SM_90]);
    CUmodule module;
    for (int i = 0; i < 50; i++)
        *(int *)successes +=
            !link_and_load(&module, wrap("8.0", "sm_90a", ""), (char[256]){0}) && !cuModuleUnload(module);
    return NULL;
}

static void each_thread_has_its_own_context(void) {
    pthread_t threads[4];
    int successes[4], device;
    for (int i = 0; i < 4; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, load_on_a_new_thread, &successes[i]), 0);
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
        CHECK_EQ(successes[i], 51);
    }
    CHECK_EQ(cuCtxGetDevice(&device), CUDA_SUCCESS);
    CHECK_EQ(device, SM_70);
}

void test_driver(void) {
    CHECK_EQ(cuCtxSetCurrent(contexts[SM_70]), CUDA_SUCCESS);
    the_assembler_refuses_what_is_missing();
    launches_keep_to_their_device_and_its_limits();
    events_keep_time_once_recorded();
    each_thread_has_its_own_context();
}

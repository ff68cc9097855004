/* Runs the simulator's own tests. Given a folder, also writes there each kernel that is run, for ptxas. */
#include "selftest.h"

#include <stdio.h>
#include <stdlib.h>

CUcontext contexts[DEVICE_COUNT];
_Alignas(64) uint32_t input[WORDS], output[WORDS];
static const char *dump_folder;
static int checks, failures, kernels;

void check_equal(uint64_t actual, uint64_t expected, const char *what, const char *file, int line) {
    checks++;
    if (actual == expected)
        return;
    failures++;
    printf("%s:%d: %s gave 0x%llx, not 0x%llx\n", file, line, what, (unsigned long long)actual,
           (unsigned long long)expected);
}

const char *wrap(const char *version, const char *target, const char *body) {
    static _Thread_local char text[8192];
    snprintf(text, sizeof text,
             ".version %s\n.target %s\n.address_size 64\n"
             ".extern .shared .align 16 .b8 memory[];\n"
             ".visible .entry k(.param .b64 input, .param .b64 output) {\n"
             ".reg .pred %%p<4>; .reg .b16 %%h<4>; .reg .b32 %%r<16>, %%t, %%s, %%s4;\n"
             ".reg .b64 %%d<4>, %%in, %%out, %%in4, %%out4; // a comment\n"
             "ld.param.b64 %%in, [input]; ld.param.b64 %%out, [output];\n"
             "mov.u32 %%t, %%tid.x; mov.u32 %%s, memory; mad.lo.u32 %%s4, %%t, 4, %%s;\n"
             "mad.wide.u32 %%in4, %%t, 4, %%in; mad.wide.u32 %%out4, %%t, 4, %%out;\n"
             "%s\nret;\n}\n",
             version, target, body);
    return text;
}

static void dump(const char *text) {
    char path[1024];
    snprintf(path, sizeof path, "%s/%d.ptx", dump_folder, kernels++);
    FILE *file = fopen(path, "w");
    CHECK_EQ(file && fputs(text, file) >= 0 && fclose(file) == 0, true);
}

CUresult run(const char *body, unsigned blocks, unsigned threads) {
    return run_with_shared(body, blocks, threads, SHARED_BYTES);
}

CUresult run_with_shared(const char *body, unsigned blocks, unsigned threads, unsigned shared_bytes) {
    const char *text = wrap("8.4", "sm_90a", body);
    if (dump_folder)
        dump(text);
    gpusim_reset();
    memset(output, 0, sizeof output);
    CUmodule module;
    CUfunction function;
    CUresult status = cuModuleLoadData(&module, text);
    if (status)
        return status;
    CHECK_EQ(cuModuleGetFunction(&function, module, "k"), CUDA_SUCCESS);
    void *pointers[] = {input, output};
    void *parameters[] = {&pointers[0], &pointers[1]};
    status = cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, NULL, parameters, NULL);
    CHECK_EQ(cuModuleUnload(module), CUDA_SUCCESS);
    return status ? status : cuCtxSynchronize();
}

int main(int argument_count, char **arguments) {
    dump_folder = argument_count > 1 ? arguments[1] : NULL;
    setenv("GPUSIM_DRIVER", "12.4", 1);
    setenv("GPUSIM_DEVICES", "sm_90,sm_70", 1);
    setenv("GPUSIM_BUDGET", "2000000", 1);
    CHECK_EQ(cuDevicePrimaryCtxRetain(&contexts[0], 0), CUDA_ERROR_NOT_INITIALIZED);
    CHECK_EQ(cuInit(0), CUDA_SUCCESS);
    for (int device = 0; device < DEVICE_COUNT; device++)
        CHECK_EQ(cuDevicePrimaryCtxRetain(&contexts[device], device), CUDA_SUCCESS);
    CHECK_EQ(cuCtxSetCurrent(contexts[SM_90]), CUDA_SUCCESS);
    CHECK_EQ(gpusim_register(input, sizeof input, SM_90), CUDA_SUCCESS);
    CHECK_EQ(gpusim_register(output, sizeof output, SM_90), CUDA_SUCCESS);
    test_results();
    test_reports();
    test_wgmma();
    test_asynchrony();
    test_driver();
    printf("%d checks, %d failed\n", checks, failures);
    return failures != 0;
}

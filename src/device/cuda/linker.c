/* The driver's linker, for a driver whose JIT library cannot be found. cuModuleLoadData would assemble PTX
 * too, but under a lock; the linker runs on many threads at once. */
#include "device/cuda/assembler.h"

#include <stdio.h>
#include <string.h>

/* Of CUjit_option and CUjitInputType. */
enum { JIT_ERROR_LOG = 5, JIT_ERROR_LOG_SIZE = 6 };
enum { JIT_INPUT_PTX = 1 };

enum { LOG_BYTES = 4096 };

static eft_status explain_refusal(CudaResult result, const char *entry, const char *log) {
    char action[LOG_BYTES + 256];
    if (*log)
        snprintf(action, sizeof action, "assemble %.200s (%s)", entry, log);
    else
        snprintf(action, sizeof action, "assemble %.200s", entry);
    return check_driver(result, action);
}

eft_status assemble_with_linker(const GpuProgram *program, const char *ptx, Binary *binary) {
    char log[LOG_BYTES] = "";
    int options[] = {JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE};
    void *values[] = {log, (void *)(sizeof log - 1)};
    CudaLinker linker;
    TRY(check_driver(driver.cuLinkCreate(COUNT_OF(options), options, values, &linker),
                     "start the driver's assembler"));

    void *cubin = NULL;
    size_t size = 0;
    CudaResult result =
        driver.cuLinkAddData(linker, JIT_INPUT_PTX, ptx, strlen(ptx) + 1, program->entry, 0, NULL, NULL);
    if (!result)
        result = driver.cuLinkComplete(linker, &cubin, &size);
    bool is_packed = !result && pack_binary(program, cubin, size, binary);
    driver.cuLinkDestroy(linker);
    if (result)
        return explain_refusal(result, program->entry, log);
    return is_packed ? EFT_OK : FAIL_FOR_MEMORY();
}

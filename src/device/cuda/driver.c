#include "device/cuda/driver.h"

#include "base/library.h"
#include "base/os.h"
#include "base/sync.h"
#include "device/alarms.h"

#include <stdio.h>
#include <string.h>

enum {
    CUDA_STUB_LIBRARY = 34,
    CUDA_NO_DEVICE = 100,
    CUDA_ILLEGAL_INSTRUCTION = 715,
    CUDA_LAUNCH_FAILED = 719
};

Driver driver;

static Once opening = NOT_YET;
static char opening_error[1024]; /* Empty unless the driver is broken. */
static bool is_forked;           /* Set while the child has only one thread. */

#define OR_PTXAS "or name a ptxas that is no newer than the driver in EFT_PTXAS"
#define AFTER_FORK "use the \"spawn\" start method, or keep to the CPU in forked processes"
#define AFTER_FAULT                                                                                    \
    "this or an earlier kernel faulted, and the GPU stays unusable until the process ends; run again " \
    "with EFT_CHECK=1, which names the line of an access out of bounds"

static const struct {
    CudaResult result;
    eft_status status;
    const char *hint;
} known_errors[] = {
    {2, EFT_ERROR_MEMORY, "free some GPU memory; a framework's allocator may be holding on to it"},
    {3, EFT_ERROR_DEVICE, "if this process was forked from one that uses CUDA, " AFTER_FORK},
    {200, EFT_ERROR_DEVICE, "if EFT_PTXAS is set, that ptxas must be no newer than the driver"},
    {218, EFT_ERROR_ASSEMBLER, "unless inline PTX is at fault, this is a bug in eft; please report it"},
    {221, EFT_ERROR_DEVICE, "the driver's libnvidia-ptxjitcompiler.so.1 is missing; install it, " OR_PTXAS},
    {222, EFT_ERROR_ASSEMBLER, "the driver's JIT library is older than the driver; reinstall the driver"},
    {223, EFT_ERROR_DEVICE, "the driver's JIT is switched off; unset CUDA_DISABLE_PTX_JIT, " OR_PTXAS},
    {700, EFT_ERROR_FAULT, AFTER_FAULT},
    {701, EFT_ERROR_RESOURCES, "use fewer warps, or limit registers with maxnreg"},
    {714, EFT_ERROR_FAULT, AFTER_FAULT},
    {715, EFT_ERROR_FAULT, AFTER_FAULT},
    {716, EFT_ERROR_FAULT, AFTER_FAULT},
    {719, EFT_ERROR_FAULT, AFTER_FAULT},
    {720, EFT_ERROR_RESOURCES,
     "all the programs of a cooperative grid must fit on the GPU at once; launch fewer, such as one for each "
     "multiprocessor, and loop over the work"},
    {803, EFT_ERROR_DEVICE,
     "libcuda.so.1 and the kernel module differ in version; reboot, or reinstall the driver"},
    {804, EFT_ERROR_DEVICE, "this GPU cannot use the cuda-compat package; take it off the library path"},
};

eft_status check_driver(CudaResult result, const char *action) {
    if (!result)
        return EFT_OK;
    const char *alarm =
        result == CUDA_ILLEGAL_INSTRUCTION || result == CUDA_LAUNCH_FAILED ? find_fatal_alarm() : NULL;
    if (alarm)
        return FAIL(EFT_ERROR_FAULT, "%s", alarm);
    const char *text = NULL;
    if (driver.cuGetErrorString(result, &text) || !text)
        text = "unknown error";
    for (int i = 0; i < COUNT_OF(known_errors); i++)
        if (known_errors[i].result == result)
            return FAIL(known_errors[i].status, "cannot %s: %s (CUDA error %d)\nhint: %s", action, text,
                        result, known_errors[i].hint);
    return FAIL(EFT_ERROR_DEVICE, "cannot %s: %s (CUDA error %d)", action, text, result);
}

static eft_status find_calls(void *library, const char *path) {
#define AS_SYMBOL(name, suffix, parameters) {#name suffix, offsetof(Driver, name)},
    static const struct {
        const char *name;
        size_t offset;
    } symbols[] = {EFT_DRIVER_CALLS(AS_SYMBOL)};
    for (int i = 0; i < COUNT_OF(symbols); i++)
        if (!find_symbol(library, symbols[i].name, (char *)&driver + symbols[i].offset))
            return FAIL(EFT_ERROR_DEVICE, "%s lacks %s\nhint: eft needs a driver for CUDA 10.2 or newer",
                        path, symbols[i].name);
    find_symbol(library, "cuLaunchKernelEx", &driver.cuLaunchKernelEx);
    find_symbol(library, "cuTensorMapEncodeTiled", &driver.cuTensorMapEncodeTiled);
    return EFT_OK;
}

static void note_fork(void) {
    is_forked = true;
}

static eft_status start_driver(void) {
    const char *chosen = environment("EFT_LIBCUDA");
    const char *path = chosen ? chosen : "libcuda.so.1";
    const char *why;
    void *library = open_library(path, &why);
    if (!library) {
        /* The loader names the file at fault first, and gives its path if it found one. */
        if (!chosen && !strncmp(why, "libcuda.so.1:", strlen("libcuda.so.1:")))
            return EFT_OK;
        return FAIL(EFT_ERROR_DEVICE, "cannot open the NVIDIA driver%s: %s",
                    chosen ? " that EFT_LIBCUDA names" : "", why);
    }
    TRY(find_calls(library, path));
    CudaResult result = driver.cuInit(0);
    if (result == CUDA_NO_DEVICE || result == CUDA_STUB_LIBRARY)
        return EFT_OK;
    TRY(check_driver(result, "start the NVIDIA driver"));
    TRY(check_driver(driver.cuDriverGetVersion(&driver.version), "read the driver's version"));
    TRY(check_driver(driver.cuDeviceGetCount(&driver.gpu_count), "count the GPUs"));
    return run_in_forked_children(note_fork) ? EFT_OK : FAIL_FOR_MEMORY();
}

static void open_once(void) {
    if (start_driver() != EFT_OK)
        snprintf(opening_error, sizeof opening_error, "%s", eft_last_error());
}

eft_status open_driver(void) {
    run_once(&opening, open_once);
    return opening_error[0] ? FAIL(EFT_ERROR_DEVICE, "%s", opening_error) : EFT_OK;
}

eft_status check_not_forked(void) {
    if (is_forked)
        return FAIL(
            EFT_ERROR_DEVICE,
            "this process was forked from one that uses CUDA, so it cannot use a GPU\nhint: " AFTER_FORK);
    return EFT_OK;
}

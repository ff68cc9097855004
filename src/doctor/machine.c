/* The facts of this machine: its driver, its devices, and whether each computes correctly. */
#include "doctor/machine.h"

#include "base/os.h"
#include "runtime/assembler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void note_fault(Facts *facts, const char *fault) {
    if (!facts->eft_fault)
        facts->eft_fault = fault;
}

static Version read_kernel_module(Compiler *compiler) {
    char line[64] = "";
    FILE *file = fopen("/sys/module/nvidia/version", "re");
    if (!file)
        return (Version){0};
    bool is_read = fgets(line, sizeof line, file);
    fclose(file);
    return is_read ? parse_version(compiler, line) : (Version){0};
}

static void read_jit(Compiler *compiler, Facts *facts) {
    void *library = dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_LAZY | RTLD_LOCAL);
    OBSERVE(compiler, facts, "the driver's JIT library: %s%s", library ? "found" : "not on the library path",
            environment_flag("CUDA_DISABLE_PTX_JIT") ? "; CUDA_DISABLE_PTX_JIT switches it off" : "");
    if (library)
        dlclose(library);
}

/* Returns the number of GPUs. */
static int read_driver(Compiler *compiler, Facts *facts) {
    int count;
    facts->driver = read_kernel_module(compiler);
    if (eft_gpu_count(&count) != EFT_OK) {
        note_fault(facts, format(compiler, "The NVIDIA driver does not work: %s", eft_last_error()));
    } else if (count) {
        facts->driver_cuda.number = driver.version / 1000 * 100 + driver.version % 1000 / 10;
        read_jit(compiler, facts);
    } else if (driver.cuInit && getenv("CUDA_VISIBLE_DEVICES")) {
        note_fault(facts,
                   format(compiler,
                          "The driver sees no GPU, since CUDA_VISIBLE_DEVICES is '%s'.\nhint: unset it",
                          getenv("CUDA_VISIBLE_DEVICES")));
    } else if (!driver.cuInit && !access("/dev/nvidiactl", F_OK)) {
        facts->symptoms[SAW_NO_LIBCUDA] =
            "there is an NVIDIA device, but no libcuda.so.1 on the library path";
    } else {
        OBSERVE(compiler, facts, "%s", driver.cuInit ? "the NVIDIA driver sees no GPU" : "no NVIDIA driver");
    }
    return count;
}

static const char *describe_assembler(Compiler *compiler, const Device *gpu) {
    Assembler assembler;
    if (identify_assembler(gpu, &assembler) != EFT_OK || assembler.release == UNKNOWN_RELEASE)
        return "of an unknown release";
    return format(compiler, "of CUDA %d.%d", assembler.release / 1000, assembler.release % 1000 / 10);
}

static void read_assembler(Compiler *compiler, Facts *facts, Device *gpu, const char *name) {
    OBSERVE(compiler, facts, "the assembler for %s is %s", name, describe_assembler(compiler, gpu));
    for (AssemblerBug bug = 0; bug < BUG_COUNT; bug++) {
        bool has_bug = false;
        const char *fault = test_assembler(compiler, gpu, bug, &has_bug);
        const char *outcome = has_bug ? "present, and worked around" : "not seen";
        OBSERVE(compiler, facts, "its bug '%s': %s", assembler_bugs[bug].name, fault ? "FAILED" : outcome);
        if (fault)
            note_fault(facts, format(compiler, "eft's self-test failed on %s: %s", name, fault));
    }
}

static void read_device(Compiler *compiler, Facts *facts, int index) {
    const char *name = index == CPU_INDEX ? "cpu" : format(compiler, "cuda:%d", index), *compiled_for = "";
    Device *device;
    Target target;
    bool is_there = device_at(index, &device) == EFT_OK;
    const char *fault = is_there ? test_device(compiler, device) : format(compiler, "%s", eft_last_error());
    if (is_there && is_gpu(device)) {
        PUSH(compiler, facts->gpus,
             ((Gpu){format(compiler, "%s, %s", name, device->name), device->capability}));
        if (choose_device_target(device, &target) == EFT_OK)
            compiled_for = format(compiler, ", compiled for sm_%d", target.sm);
    }
    OBSERVE(compiler, facts, "eft's self-test on %s%s: %s", name, compiled_for, fault ? "FAILED" : "passed");
    if (fault)
        note_fault(facts, format(compiler, "eft's self-test failed on %s: %s", name, fault));
    else if (is_gpu(device))
        read_assembler(compiler, facts, device, name);
}

void read_machine_facts(Compiler *compiler, Facts *facts) {
    static const char *const variables[] = {"CUDA_VISIBLE_DEVICES", "EFT_LIBCUDA", "EFT_TARGET", "EFT_PTXAS",
                                            "EFT_LIBJIT"};
    facts->is_live = true;
    int count = read_driver(compiler, facts);
    for (int index = CPU_INDEX; index < count; index++)
        read_device(compiler, facts, index);
    for (int i = 0; i < COUNT_OF(variables); i++)
        if (getenv(variables[i]))
            OBSERVE(compiler, facts, "%s is '%s'", variables[i], getenv(variables[i]));
    read_python_facts(compiler, facts);
}

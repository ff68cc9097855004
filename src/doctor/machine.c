/* The facts of this machine: its driver, its devices, and whether each computes correctly. */
#include "doctor/machine.h"

#include "base/files.h"
#include "base/library.h"
#include "base/os.h"
#include "device/cuda/driver.h"
#include "device/device.h"

#include <stdio.h>
#include <stdlib.h>

static void note_fault(Observations *facts, const char *fault) {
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

static void read_jit(Compiler *compiler, Observations *facts) {
    const char *obstacle;
    void *library = open_library("libnvidia-ptxjitcompiler.so.1", &obstacle);
    OBSERVE(compiler, facts, "the driver's JIT library: %s%s", library ? "found" : "not on the library path",
            environment_flag("CUDA_DISABLE_PTX_JIT") ? "; CUDA_DISABLE_PTX_JIT switches it off" : "");
}

/* Returns the number of GPUs. */
static int read_driver(Compiler *compiler, Observations *facts) {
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
    } else if (!driver.cuInit && stat_file("/dev/nvidiactl", &(FileStatus){0})) {
        facts->symptoms[SAW_NO_LIBCUDA] =
            "there is an NVIDIA device, but no libcuda.so.1 on the library path";
    } else {
        OBSERVE(compiler, facts, "%s", driver.cuInit ? "the NVIDIA driver sees no GPU" : "no NVIDIA driver");
    }
    return count;
}

static const char *describe_release(Compiler *compiler, int release) {
    if (release == UNKNOWN_RELEASE)
        return "an unknown release";
    return format(compiler, "CUDA %d.%d", release / 1000, release % 1000 / 10);
}

static void read_assembler(Compiler *compiler, Observations *facts, Device *gpu, const char *name,
                           int release) {
    OBSERVE(compiler, facts, "the assembler for %s is of %s", name, describe_release(compiler, release));
    for (AssemblerBug bug = 0; bug < BUG_COUNT; bug++) {
        bool has_bug = false;
        const char *fault = test_assembler(compiler, gpu, bug, &has_bug);
        const char *outcome = has_bug ? "present, and worked around" : "not seen";
        OBSERVE(compiler, facts, "its bug '%s': %s", assembler_bugs[bug].name, fault ? "FAILED" : outcome);
        if (fault)
            note_fault(facts, format(compiler, "eft's self-test failed on %s: %s", name, fault));
    }
}

/* Returns whether it passed. */
static bool note_self_test(Compiler *compiler, Observations *facts, const char *name, const char *target,
                           const char *fault) {
    OBSERVE(compiler, facts, "eft's self-test on %s%s: %s", name, target, fault ? "FAILED" : "passed");
    if (fault)
        note_fault(facts, format(compiler, "eft's self-test failed on %s: %s", name, fault));
    return !fault;
}

static void read_cpu(Compiler *compiler, Observations *facts) {
    Device *cpu;
    device_at(CPU_INDEX, &cpu);
    note_self_test(compiler, facts, "cpu", "", test_device(compiler, cpu));
}

static void read_gpu(Compiler *compiler, Observations *facts, int index) {
    const char *name = format(compiler, "cuda:%d", index);
    Device *gpu;
    if (device_at(index, &gpu) != EFT_OK) {
        note_self_test(compiler, facts, name, "", format(compiler, "%s", eft_last_error()));
        return;
    }
    PUSH(compiler, facts->gpus, ((Gpu){format(compiler, "%s, %s", name, gpu->name), gpu->capability}));
    Environment environment = read_target_environment();
    Target target = {0};
    const char *compiled_for = "";
    if (gpu->backend->choose_target(gpu, &environment, &target) == EFT_OK)
        compiled_for = format(compiler, ", compiled for sm_%d", target.sm);
    if (note_self_test(compiler, facts, name, compiled_for, test_device(compiler, gpu)))
        read_assembler(compiler, facts, gpu, name, target.assembler_release);
}

void read_machine_facts(Compiler *compiler, Observations *facts) {
    static const char *const variables[] = {"CUDA_VISIBLE_DEVICES", "EFT_LIBCUDA", "EFT_TARGET", "EFT_PTXAS",
                                            "EFT_LIBJIT"};
    facts->is_live = true;
    int count = read_driver(compiler, facts);
    read_cpu(compiler, facts);
    for (int index = 0; index < count; index++)
        read_gpu(compiler, facts, index);
    for (int i = 0; i < COUNT_OF(variables); i++)
        if (getenv(variables[i]))
            OBSERVE(compiler, facts, "%s is '%s'", variables[i], getenv(variables[i]));
    read_python_facts(compiler, facts);
}

/* The library behind the driver's JIT also exports the PTX Compiler API. That runs on many threads at once,
 * as the driver's linker does, but takes its input for a whole program rather than relocatable code. It then
 * makes just what ptxas would, with up to a third fewer registers. */
#include "runtime/kernel.h"

#include "base/os.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Written once. Each call gives 0 for success. */
static struct {
    int (*create)(void **compiler, size_t length, const char *ptx);
    int (*compile)(void *compiler, int count, const char *const *options);
    int (*measure)(void *compiler, size_t *size);
    int (*copy)(void *compiler, void *cubin);
    int (*measure_log)(void *compiler, size_t *size);
    int (*copy_log)(void *compiler, char *log);
    int (*destroy)(void **compiler);
    bool is_open;
} direct;

/* Only the library beside the driver is sure to make code that this driver loads. */
static void open_direct(void) {
    void *call;
    Dl_info owner;
    char path[PATH_MAX];
    memcpy(&call, &driver.cuInit, sizeof call);
    const char *slash = dladdr(call, &owner) ? strrchr(owner.dli_fname, '/') : NULL;
    if (!slash || environment_flag("CUDA_DISABLE_PTX_JIT"))
        return;
    snprintf(path, sizeof path, "%.*s/libnvidia-ptxjitcompiler.so.1", (int)(slash - owner.dli_fname),
             owner.dli_fname);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    direct.is_open = library && find_symbol(library, "nvPTXCompilerCreate", &direct.create) &&
                     find_symbol(library, "nvPTXCompilerCompile", &direct.compile) &&
                     find_symbol(library, "nvPTXCompilerGetCompiledProgramSize", &direct.measure) &&
                     find_symbol(library, "nvPTXCompilerGetCompiledProgram", &direct.copy) &&
                     find_symbol(library, "nvPTXCompilerGetInfoLogSize", &direct.measure_log) &&
                     find_symbol(library, "nvPTXCompilerGetInfoLog", &direct.copy_log) &&
                     find_symbol(library, "nvPTXCompilerDestroy", &direct.destroy);
}

/* The caller frees `cubin`. */
typedef struct {
    void *cubin;
    size_t size;
    int registers, spilled_bytes;
} Assembly;

static int number_in(const char *log, const char *before) {
    const char *place = strstr(log, before);
    return place ? (int)strtol(place + strlen(before), NULL, 10) : 0;
}

static void read_resources(void *compiler, Assembly *assembly) {
    size_t size = 0;
    char *log = direct.measure_log(compiler, &size) ? NULL : calloc(size + 1, 1);
    if (log && !direct.copy_log(compiler, log)) {
        assembly->registers = number_in(log, "Used ");
        assembly->spilled_bytes = number_in(log, "stack frame, ");
    }
    free(log);
}

/* With `residents`, the assembler uses the registers that leave room for that many programs at once. */
static Assembly assemble(const Device *device, const GpuProgram *program, int residents) {
    Assembly assembly = {0};
    void *compiler;
    if (direct.create(&compiler, strlen(program->ptx), program->ptx))
        return assembly;
    char architecture[64], budget[64];
    snprintf(architecture, sizeof architecture, "--gpu-name=%s", architecture_for(device, program).name);
    snprintf(budget, sizeof budget, "--minnctapersm=%d", residents);
    if (!direct.compile(compiler, residents ? 3 : 2, (const char *[]){architecture, "--verbose", budget}) &&
        !direct.measure(compiler, &assembly.size))
        assembly.cubin = malloc(assembly.size);
    if (assembly.cubin && direct.copy(compiler, assembly.cubin)) {
        free(assembly.cubin);
        assembly.cubin = NULL;
    }
    read_resources(compiler, &assembly);
    direct.destroy(&compiler);
    return assembly;
}

enum { FULL_REGISTERS = 32, NEXT_REGISTERS = 40, REGISTER_FILE = 65536, MOST_RESIDENTS = 32 };
enum { SHARED_BYTES_THAT_FIT_TWICE = 16384 };

/* How many programs to ask the assembler to make room for, where its own choice is poor; else 0. */
static int choose_residents(const GpuProgram *program, int registers) {
    /* A multiprocessor is full of threads that have 32 registers, and to get down to that the assembler
     * issues loads one at a time. Where it just fails it has paid for nothing, since registers come in
     * eights. */
    int residents = REGISTER_FILE / NEXT_REGISTERS / program->threads;
    if (registers > FULL_REGISTERS && registers < NEXT_REGISTERS && residents <= MOST_RESIDENTS)
        return residents;
    /* A program that is alone leaves the multiprocessor idle at each of its barriers. */
    int half = REGISTER_FILE / 2 / program->threads;
    bool is_just_alone = registers > half && registers <= half + half / 4;
    return is_just_alone && program->shared_bytes <= SHARED_BYTES_THAT_FIT_TWICE ? 2 : 0;
}

static Assembly assemble_best(const Device *device, const GpuProgram *program) {
    Assembly first = assemble(device, program, 0);
    int residents = choose_residents(program, first.registers);
    if (!residents)
        return first;
    Assembly second = assemble(device, program, residents);
    bool is_better = second.cubin && !second.spilled_bytes;
    free(is_better ? first.cubin : second.cubin);
    return is_better ? second : first;
}

bool assemble_directly(const Device *device, const GpuProgram *program, Binary *binary) {
    static pthread_once_t opening = PTHREAD_ONCE_INIT;
    pthread_once(&opening, open_direct);
    Assembly assembly = direct.is_open ? assemble_best(device, program) : (Assembly){0};
    bool is_done = assembly.cubin && pack_binary(program, assembly.cubin, assembly.size, binary);
    free(assembly.cubin);
    return is_done;
}

Architecture architecture_for(const Device *device, const GpuProgram *program) {
    char own_target[32];
    Architecture architecture;
    snprintf(own_target, sizeof own_target, ".target sm_%da", device->capability);
    snprintf(architecture.name, sizeof architecture.name, "sm_%d%s", device->capability,
             strstr(program->ptx, own_target) ? "a" : "");
    return architecture;
}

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
                     find_symbol(library, "nvPTXCompilerDestroy", &direct.destroy);
}

bool assemble_directly(const Device *device, const GpuProgram *program, Binary *binary) {
    static pthread_once_t opening = PTHREAD_ONCE_INIT;
    pthread_once(&opening, open_direct);
    void *compiler, *cubin = NULL;
    if (!direct.is_open || direct.create(&compiler, strlen(program->ptx), program->ptx))
        return false;
    char option[64];
    snprintf(option, sizeof option, "--gpu-name=%s", architecture_for(device, program).name);
    size_t size = 0;
    if (!direct.compile(compiler, 1, (const char *[]){option}) && !direct.measure(compiler, &size))
        cubin = malloc(size);
    bool is_done = cubin && !direct.copy(compiler, cubin) && pack_binary(program, cubin, size, binary);
    free(cubin);
    direct.destroy(&compiler);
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

#include "runtime/assembler.h"

#include "base/os.h"

#include <stdio.h>
#include <string.h>

eft_status identify_assembler(const Device *gpu, Assembler *assembler) {
    const char *ptxas = environment("EFT_PTXAS");
    return ptxas ? identify_ptxas(ptxas, gpu, assembler) : identify_jit(assembler);
}

Architecture architecture_for(const Device *gpu, const char *ptx) {
    char own_target[32];
    Architecture architecture;
    snprintf(own_target, sizeof own_target, ".target sm_%da", gpu->capability);
    snprintf(architecture.name, sizeof architecture.name, "sm_%d%s", gpu->capability,
             strstr(ptx, own_target) ? "a" : "");
    return architecture;
}

/* The assembler is the compiler's last stage, and differs from one machine to the next. It is the program
 * that EFT_PTXAS names (ptxas.c), or else a driver's JIT library (jit.c), or else the driver's linker
 * (linker.c). */
#ifndef EFT_DEVICE_CUDA_ASSEMBLER_H
#define EFT_DEVICE_CUDA_ASSEMBLER_H

#include "device/cuda/driver.h"
#include "device/device.h"

#include <stdio.h>

typedef struct {
    int release;      /* 12040 for CUDA 12.4, or UNKNOWN_RELEASE. */
    int cuda_version; /* The newest whose PTX it takes. */
    Digest identity;  /* Differs between assemblers, even at one path. */
} Assembler;

typedef struct {
    char name[24];
} Architecture;

/* As in "sm_90a". A cubin is for the GPU itself, whichever target its PTX is for. */
static inline Architecture architecture_for(const Device *gpu, const Ptx *ptx) {
    Architecture architecture;
    const char *suffix = ptx->is_architecture_specific ? "a" : "";
    snprintf(architecture.name, sizeof architecture.name, "sm_%d%s", gpu->capability, suffix);
    return architecture;
}

eft_status identify_ptxas(const char *ptxas, const Device *gpu, Assembler *assembler);
eft_status assemble_with_ptxas(const char *ptxas, const Device *gpu, const GpuProgram *program,
                               Binary *binary);

eft_status identify_jit(Assembler *assembler);
bool has_jit(void);
/* Whether EFT_LIBJIT names the library, so that the driver's linker is no substitute for it. */
bool is_jit_chosen(void);
/* Fails with no message if the driver has no such library. */
eft_status assemble_with_jit(const Device *gpu, const GpuProgram *program, Binary *binary, bool *spills);

/* With the workarounds of SPILL_BUGS if it spills, in the time of one assembly (speculation.c). False if that
 * is not worth trying, or fails; the program is then as it was. */
bool assemble_speculatively(const Device *gpu, Program *program, Binary *binary);

/* In the GPU's context. `ptx` is the program's, perhaps with other directives. */
eft_status assemble_with_linker(const GpuProgram *program, const char *ptx, Binary *binary);

/* The one that a kernel gets. `ptxas` may be NULL. Cheap after the first time. */
static inline eft_status identify_assembler(const Device *gpu, const char *ptxas, Assembler *assembler) {
    return ptxas ? identify_ptxas(ptxas, gpu, assembler) : identify_jit(assembler);
}

#endif

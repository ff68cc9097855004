/* One specialisation of a kernel for one device, with the table of its variants.
 *
 * Most launches run the plain variant. Others are compiled when a launch first needs them, and launch.c alone
 * decides which that is. */
#ifndef EFT_LAUNCH_KERNEL_H
#define EFT_LAUNCH_KERNEL_H

#include "base/sync.h"
#include "device/device.h"

#include <stdatomic.h>

typedef enum { VARIANT_OPEN, VARIANT_FAILED, VARIANT_BUILT, VARIANT_LOADED } VariantState;

enum { REMEMBERED_PROBES = 256 };

typedef struct Variant {
    struct Variant *next;
    Device *device;
    Program program;
    Module module;
    Mutex lock; /* Held to advance the state. What a state has made is fixed once it is reached. */
    _Atomic VariantState state;
    eft_status failure;
    char *failure_message;
    _Atomic uint64_t *passed; /* Of a probe: hashes of launches that it found no fault in. */
    uint64_t sizes[];         /* Those that the variation points to. */
} Variant;

typedef struct GuardSet GuardSet;
typedef struct Decision Decision;

enum { REMEMBERED_DECISIONS = 64 };

/* What safety.c has found out from earlier launches. */
typedef struct {
    Mutex lock;
    GuardSet *guard_sets;
    bool *is_hard; /* By goal: it has had a guard, so no long search for a proof is worth making. */
    Decision *decisions[REMEMBERED_DECISIONS];
} Safety;

typedef struct eft_kernel {
    Device *device;
    Lowered lowered;
    uint64_t family;      /* Kernels of one family give each warning once between them. */
    atomic_uint warnings; /* Those of the checker's that have been given. */
    Safety safety;
    Variant *plain;
    Mutex lock;                  /* Held to add a variant. */
    _Atomic(Variant *) variants; /* All but the plain one, newest first. */
} Kernel;

/* Lowers the kernel that `read_source` gives. On EFT_OK the caller owns *kernel. */
eft_status create_kernel(Device *device, Options options, SourceReader *read_source, void *context,
                         Kernel **kernel);
/* The same for a request whose target is already chosen. */
eft_status create_kernel_for(Device *device, const CompileRequest *request, Kernel **kernel);
/* Leaves the code on the device, where a queued launch or a captured graph may still need it. */
void free_kernel(Kernel *kernel);
/* Takes the code off the device, which must be idle. */
void unload_kernel(Kernel *kernel);

/* Differs from every earlier one. */
uint64_t new_family(void);

/* The table (variants.c). */

/* NULL if the kernel has no such variant yet. */
Variant *search_variants(Kernel *kernel, const Variation *variation);
/* Adds it if need be. */
eft_status find_variant(Kernel *kernel, const Variation *variation, Variant **variant);
/* In no table yet. */
eft_status create_variant(Kernel *kernel, const Variation *variation, Variant **variant);
void free_variant(Variant *variant);

/* Each does what is left to do, so it is cheap to repeat. A variant that cannot be built fails every time. */
eft_status build_variant(Variant *variant);
eft_status load_variant(Variant *variant);
/* For a foreign kernel, whose code then stays in its program. */
eft_status generate_variant(Variant *variant);
/* Of one GPU thread, found without assembling. 0 on the CPU, and for a variant that cannot be built. */
int count_instructions(Variant *variant);

#endif

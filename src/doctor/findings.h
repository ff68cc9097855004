/* The words for each cause: why it fails, the fix without eft, and what eft changes. rules.c chooses among
 * them. */
#ifndef EFT_DOCTOR_FINDINGS_H
#define EFT_DOCTOR_FINDINGS_H

#include "doctor/doctor.h"

/* The facts, and what follows from them. A number is 0 if it is not known. */
typedef struct {
    Compiler *compiler;
    const Observations *facts;
    int oldest_sm, newest_sm;
    int driver_cuda;
    int triton; /* As stated, or else the one that torch brings. */
    int ptxas;  /* As stated, or else the one that this Triton brings for the newest GPU. */
} Setup;

static inline bool saw(const Setup *setup, Symptom symptom) {
    return setup->facts->symptoms[symptom];
}

/* Such as "12.4" for 1204. */
const char *dotted(const Setup *setup, int version);

Finding driver_behind_ptxas(const Setup *setup);
Finding driver_behind_torch(const Setup *setup);
Finding driver_behind_launcher(const Setup *setup);
Finding ptx_too_new(const Setup *setup);
Finding gpu_too_old(const Setup *setup, int sm);
Finding gpu_too_new(const Setup *setup, int sm);
Finding dtype_unsupported(const Setup *setup);
Finding binary_lacks_gpu(const Setup *setup);
Finding wrong_current_device(const Setup *setup);
Finding tensor_as_scalar(const Setup *setup);
Finding libcuda_not_found(const Setup *setup);
Finding ldconfig_not_found(const Setup *setup);
Finding toolchain_missing(const Setup *setup);
Finding extension_mismatch(const Setup *setup);
Finding torch_triton_mismatch(const Setup *setup);
Finding shared_memory_exceeded(const Setup *setup);
Finding cache_unusable(const Setup *setup);
Finding cache_not_executable(const Setup *setup);
Finding healthy(const Setup *setup);
/* Whether the failure has none of the causes above, but is understood all the same. */
bool has_remark(const Setup *setup);
/* Says what can be said of a failure that has none of the causes above. */
Finding unknown(const Setup *setup);

#endif

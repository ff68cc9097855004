/* The operators' kernels: their text, and the variants of them that this process has compiled. */
#ifndef EFT_OPS_LIBRARY_H
#define EFT_OPS_LIBRARY_H

#include "runtime/kernel.h"
#include "runtime/specialization.h"

typedef struct {
    const char *name;
    Source source;
} KernelFile;
extern const KernelFile kernel_files[]; /* Ends with a zeroed one. */

/* The variant of `name`, "FILE.function", for the `count` arguments in `key`, which this appends to. It is at
 * least lowered, and lasts as long as the process. */
eft_status find_variant(Device *device, const char *name, Options options, Key *key, int count,
                        Kernel **kernel);

#endif

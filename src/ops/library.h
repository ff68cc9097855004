/* The operators' kernels: their text, and the specialisations of them that this process has compiled. */
#ifndef EFT_OPS_LIBRARY_H
#define EFT_OPS_LIBRARY_H

#include "compile/specialization.h"
#include "launch/kernel.h"

/* The specialisation of `name`, "FILE.function", for the `count` arguments in `key`, which this appends to.
 * It is at least lowered, and lasts as long as the process. */
eft_status find_built_in(Device *device, const char *name, Options options, Key *key, int count,
                         Kernel **kernel);

#endif

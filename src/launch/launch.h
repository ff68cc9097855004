/* Runs a kernel. launch.c has the whole way, from the arguments to the device. */
#ifndef EFT_LAUNCH_LAUNCH_H
#define EFT_LAUNCH_LAUNCH_H

#include "launch/kernel.h"

/* Chooses the variant that these arguments need, loads it and runs it. It waits for the device only if the
 * kernel writes a log. */
eft_status launch_kernel(Kernel *kernel, const Launch *launch);

/* The variant that the launch would most likely run, for whoever builds many before launching any.
 * `launch` is NULL if the arguments are not known yet. */
Variant *foresee_variant(Kernel *kernel, const Launch *launch);

#endif

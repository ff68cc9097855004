/* The parts of eft_compile and eft_launch that the tuner shares. */
#ifndef EFT_LAUNCH_API_H
#define EFT_LAUNCH_API_H

#include "compile/source_text.h"
#include "launch/kernel.h"

/* The first half of eft_compile, which leaves the kernel lowered. */
eft_status lower_source(Device *device, const char *path, const char *source, const char *name,
                        const char *signature, const char *options, Kernel **kernel);

#endif

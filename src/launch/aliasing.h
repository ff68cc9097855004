/* A GPU kernel is first compiled as if its arguments did not share memory, so that it needs no barrier
 * between them and its loops can load ahead of their stores. It records which pairs it relied on. */
#ifndef EFT_LAUNCH_ALIASING_H
#define EFT_LAUNCH_ALIASING_H

#include "device/device.h"

/* The arguments that overlap in this launch though the module's code relies on them not to. */
uint64_t find_overlapping(const Lowered *lowered, const Module *module, const Argument *arguments);

#endif

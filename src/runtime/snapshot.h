/* A copy of part of a device's memory, so that what a trial launch writes can be undone. */
#ifndef EFT_RUNTIME_SNAPSHOT_H
#define EFT_RUNTIME_SNAPSHOT_H

#include "runtime/device.h"

typedef struct {
    void *start;
    size_t bytes;
    void *copy;      /* NULL until it is saved. */
    bool is_on_host; /* A GPU that is nearly full has no room for the copy. */
} Region;

/* Both are ordered with the other work on `stream`. */
eft_status save_region(Device *device, CudaStream stream, Region *region);
eft_status restore_region(Device *device, CudaStream stream, const Region *region);
/* Waits for the stream first. Takes a region that was never saved. */
void discard_region(Device *device, CudaStream stream, Region *region);

#endif

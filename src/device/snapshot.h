/* A copy of part of a device's memory, so that what a trial launch writes can be undone. */
#ifndef EFT_DEVICE_SNAPSHOT_H
#define EFT_DEVICE_SNAPSHOT_H

#include "device/device.h"

typedef struct {
    void *start;
    size_t bytes;
    void *copy;      /* NULL until it is taken. */
    bool is_on_host; /* A device that is nearly full has no room for the copy. */
} Snapshot;

/* Both are ordered with the other work on `stream`. */
eft_status take_snapshot(Device *device, Stream stream, Snapshot *snapshot);
eft_status restore_snapshot(Device *device, Stream stream, const Snapshot *snapshot);
/* Takes one that was never taken. */
void discard_snapshot(Device *device, Stream stream, Snapshot *snapshot);

#endif

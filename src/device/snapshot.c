#include "device/snapshot.h"

#include <stdlib.h>

static eft_status copy_within(Device *device, Stream stream, void *to, const void *from, size_t bytes) {
    Copy copy = {.direction = COPY_ON_DEVICE, .to = to, .from = from, .bytes = bytes};
    return device->backend->copy(device, stream, copy);
}

eft_status take_snapshot(Device *device, Stream stream, Snapshot *snapshot) {
    eft_status status = eft_allocate(device, snapshot->bytes, &snapshot->copy);
    if (status == EFT_OK)
        return copy_within(device, stream, snapshot->copy, snapshot->start, snapshot->bytes);
    if (status != EFT_ERROR_MEMORY)
        return status;
    snapshot->is_on_host = true;
    snapshot->copy = malloc(snapshot->bytes + 1);
    if (!snapshot->copy)
        return FAIL_FOR_MEMORY();
    return eft_copy_to_host(device, snapshot->copy, snapshot->start, snapshot->bytes);
}

eft_status restore_snapshot(Device *device, Stream stream, const Snapshot *snapshot) {
    if (snapshot->is_on_host)
        return eft_copy_to_device(device, snapshot->start, snapshot->copy, snapshot->bytes);
    return copy_within(device, stream, snapshot->start, snapshot->copy, snapshot->bytes);
}

void discard_snapshot(Device *device, Stream stream, Snapshot *snapshot) {
    if (snapshot->is_on_host)
        free(snapshot->copy);
    else if (snapshot->copy)
        device->backend->free_after(device, stream, snapshot->copy);
    snapshot->copy = NULL;
}

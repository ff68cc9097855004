/* Finds a device by its index or its name, and offers its memory to the public API. */
#include "device/device.h"

#include "device/alarms.h"
#include "device/cpu/cpu_device.h"
#include "device/cuda/gpu.h"

#include <string.h>

eft_status eft_gpu_count(int *count) {
    return count_gpus(count);
}

eft_status device_at(int index, Device **device) {
    if (index != CPU_INDEX)
        return open_gpu(index, device);
    *device = open_cpu();
    return EFT_OK;
}

static eft_status find_index(const char *name, int *index) {
    if (!name) {
        int count;
        TRY(count_gpus(&count));
        *index = count ? 0 : CPU_INDEX;
    } else if (!strcmp(name, "cpu")) {
        *index = CPU_INDEX;
    } else if (!strcmp(name, "cuda")) {
        *index = 0;
    } else {
        *index = number_after(name, "cuda:");
        if (*index < 0)
            return FAIL(EFT_ERROR_ARGUMENT, "'%s' is not a device; use 'cpu', 'cuda' or 'cuda:N'", name);
    }
    return EFT_OK;
}

eft_status eft_device_get(const char *name, eft_device **device) {
    *device = NULL;
    int index;
    Device *found;
    TRY(find_index(name, &index));
    TRY(device_at(index, &found));
    *device = found;
    return EFT_OK;
}

const char *eft_device_name(const eft_device *device) {
    return device->name;
}

eft_status eft_synchronize(eft_device *device) {
    eft_status status = device->backend->wait_for_all(device);
    poll_all_alarms();
    return status;
}

eft_status eft_allocate(eft_device *device, size_t bytes, void **memory) {
    *memory = NULL;
    return device->backend->allocate(device, bytes ? bytes : 1, memory);
}

void eft_free(eft_device *device, void *memory) {
    if (memory)
        device->backend->free(device, memory);
}

eft_status upload(Device *device, Stream stream, void *to, const void *from, size_t bytes) {
    if (!bytes)
        return EFT_OK;
    Copy copy = {.direction = COPY_TO_DEVICE, .to = to, .from = from, .bytes = bytes};
    return device->backend->copy(device, stream, copy);
}

eft_status download(Device *device, Stream stream, void *to, const void *from, size_t bytes) {
    if (!bytes)
        return EFT_OK;
    Copy copy = {.direction = COPY_FROM_DEVICE, .to = to, .from = from, .bytes = bytes};
    TRY(device->backend->copy(device, stream, copy));
    return device->backend->wait_for_stream(device, stream);
}

/* These two wait for the whole device, since the default stream is not ordered with non-blocking ones. */
eft_status eft_copy_to_device(eft_device *device, void *to, const void *from, size_t bytes) {
    TRY(eft_synchronize(device));
    TRY(upload(device, NULL, to, from, bytes));
    return eft_synchronize(device);
}

eft_status eft_copy_to_host(eft_device *device, void *to, const void *from, size_t bytes) {
    TRY(eft_synchronize(device));
    return download(device, NULL, to, from, bytes);
}

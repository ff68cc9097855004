#include "runtime/snapshot.h"

#include <stdlib.h>

static eft_status copy_within(Device *gpu, CudaStream stream, void *to, const void *from, size_t bytes) {
    eft_status status;
    CALL_ON_GPU(status, gpu, cuMemcpyDtoDAsync((uintptr_t)to, (uintptr_t)from, bytes, stream),
                "copy on the GPU");
    return status;
}

eft_status save_region(Device *device, CudaStream stream, Region *region) {
    eft_status status =
        is_gpu(device) ? eft_allocate(device, region->bytes, &region->copy) : EFT_ERROR_MEMORY;
    region->is_on_host = status == EFT_ERROR_MEMORY;
    if (!region->is_on_host)
        return status == EFT_OK ? copy_within(device, stream, region->copy, region->start, region->bytes)
                                : status;
    if (!(region->copy = malloc(region->bytes + 1)))
        return FAIL_FOR_MEMORY();
    return eft_copy_to_host(device, region->copy, region->start, region->bytes);
}

eft_status restore_region(Device *device, CudaStream stream, const Region *region) {
    return region->is_on_host ? eft_copy_to_device(device, region->start, region->copy, region->bytes)
                              : copy_within(device, stream, region->start, region->copy, region->bytes);
}

void discard_region(Device *device, CudaStream stream, Region *region) {
    bool was_pushed;
    if (region->is_on_host) {
        free(region->copy);
    } else if (region->copy && enter_gpu(device, &was_pushed) == EFT_OK) {
        driver.cuStreamSynchronize(stream);
        driver.cuMemFree((uintptr_t)region->copy);
        leave_gpu(was_pushed);
    }
    region->copy = NULL;
}

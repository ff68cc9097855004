/* A GPU's memory, and the host's where the GPU can reach it. */
#include "base/sync.h"
#include "device/cuda/backend.h"

#include <string.h>

/* Of CUpointer_attribute. */
enum { POINTER_DEVICE_POINTER = 3, POINTER_RANGE_START = 11, POINTER_RANGE_SIZE = 12 };

enum { PAGE_BYTES = 4096 };

eft_status cuda_allocate(Device *gpu, size_t bytes, void **memory) {
    CudaAddress address = 0;
    eft_status status;
    CALL_ON_GPU(status, gpu, cuMemAlloc(&address, bytes), "allocate GPU memory");
    *memory = (void *)(uintptr_t)address;
    return status;
}

void cuda_free(Device *gpu, void *memory) {
    eft_status status;
    CALL_ON_GPU(status, gpu, cuMemFree((uintptr_t)memory), "free GPU memory");
}

void cuda_free_after(Device *gpu, Stream stream, void *memory) {
    bool was_pushed;
    if (enter_gpu(gpu, &was_pushed) != EFT_OK)
        return;
    driver.cuStreamSynchronize(stream);
    driver.cuMemFree((uintptr_t)memory);
    leave_gpu(was_pushed);
}

/* An allocation would spoil a capture in progress, unless the thread says that it is not part of it. */
static eft_status allocate_pinned(CudaDevice *cuda, size_t bytes) {
    bool was_pushed;
    TRY(enter_gpu(&cuda->device, &was_pushed));
    void *memory = NULL;
    int mode = CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    CudaResult result = driver.cuMemAllocHost(&memory, bytes);
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    leave_gpu(was_pushed);
    TRY(check_driver(result, "allocate pinned memory"));
    cuda->pinned_next = memset(memory, 0, bytes);
    cuda->pinned_end = cuda->pinned_next + bytes;
    return EFT_OK;
}

eft_status cuda_take_pinned_bytes(Device *gpu, size_t count, volatile uint8_t **bytes) {
    static Mutex taking = UNLOCKED;
    CudaDevice *cuda = as_cuda(gpu);
    eft_status status = EFT_OK;
    lock_mutex(&taking);
    if (count > (size_t)(cuda->pinned_end - cuda->pinned_next))
        status = allocate_pinned(cuda, (count / PAGE_BYTES + 1) * PAGE_BYTES);
    if (status == EFT_OK) {
        *bytes = cuda->pinned_next;
        cuda->pinned_next += count;
    }
    unlock_mutex(&taking);
    return status;
}

bool cuda_reaches(Device *gpu, uint64_t address) {
    CudaAddress seen_as = 0;
    eft_status status;
    CALL_ON_GPU(status, gpu, cuPointerGetAttribute(&seen_as, POINTER_DEVICE_POINTER, address),
                "map host memory");
    return status == EFT_OK && seen_as == address;
}

bool cuda_find_allocation(Device *gpu, uint64_t address, uint64_t *start, uint64_t *end) {
    bool was_pushed;
    if (enter_gpu(gpu, &was_pushed) != EFT_OK)
        return false;
    size_t size = 0;
    bool is_found = !driver.cuPointerGetAttribute(start, POINTER_RANGE_START, address) &&
                    !driver.cuPointerGetAttribute(&size, POINTER_RANGE_SIZE, address);
    leave_gpu(was_pushed);
    if (is_found)
        *end = *start + size;
    return is_found;
}

eft_status cuda_copy(Device *gpu, Stream stream, Copy copy) {
    CudaAddress to = (uintptr_t)copy.to;
    CudaAddress from = (uintptr_t)copy.from;
    eft_status status = EFT_OK;
    switch (copy.direction) {
    case COPY_TO_DEVICE:
        CALL_ON_GPU(status, gpu, cuMemcpyHtoDAsync(to, copy.from, copy.bytes, stream), "copy to the GPU");
        break;
    case COPY_FROM_DEVICE:
        CALL_ON_GPU(status, gpu, cuMemcpyDtoHAsync(copy.to, from, copy.bytes, stream), "copy from the GPU");
        break;
    case COPY_ON_DEVICE:
        CALL_ON_GPU(status, gpu, cuMemcpyDtoDAsync(to, from, copy.bytes, stream), "copy on the GPU");
        break;
    }
    return status;
}

eft_status cuda_clear(Device *gpu, Stream stream, void *memory, size_t bytes) {
    eft_status status;
    CALL_ON_GPU(status, gpu, cuMemsetD8Async((uintptr_t)memory, 0, bytes, stream), "clear GPU memory");
    return status;
}

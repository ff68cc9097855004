/* A GPU's own state, and how a thread comes to work in its primary context. */
#ifndef EFT_DEVICE_CUDA_CONTEXT_H
#define EFT_DEVICE_CUDA_CONTEXT_H

#include "device/cuda/driver.h"
#include "device/device.h"

typedef struct {
    Device device;
    int handle;
    bool lacks_tensor_cores;           /* Though others of its capability have them. */
    _Atomic(CudaContext) context;      /* Retained at first use, since that costs time and memory. */
    uint8_t *pinned_next, *pinned_end; /* What is left for take_pinned_bytes. */
} CudaDevice;

static inline CudaDevice *as_cuda(const Device *gpu) {
    return (CudaDevice *)gpu;
}

eft_status retain_context(Device *gpu);

/* Driver calls for a GPU go between these two, which leave the thread's current context as it was. */
eft_status enter_gpu(Device *gpu, bool *was_pushed);
void leave_gpu(bool was_pushed);

/* Makes one driver call in the GPU's context, and sets `status` as check_driver would. */
#define CALL_ON_GPU(status, gpu, call, action)            \
    do {                                                  \
        bool was_pushed_here;                             \
        (status) = enter_gpu(gpu, &was_pushed_here);      \
        if ((status) == EFT_OK) {                         \
            (status) = check_driver(driver.call, action); \
            leave_gpu(was_pushed_here);                   \
        }                                                 \
    } while (0)

#endif

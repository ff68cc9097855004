#include "device/cuda/context.h"

#define USE_CONTEXT "use the GPU's primary context"

/* Threads that race here get the same context, and none ever releases it. */
eft_status retain_context(Device *gpu) {
    TRY(check_not_forked());
    if (as_cuda(gpu)->context)
        return EFT_OK;
    CudaContext context;
    TRY(check_driver(driver.cuDevicePrimaryCtxRetain(&context, as_cuda(gpu)->handle), USE_CONTEXT));
    as_cuda(gpu)->context = context;
    return EFT_OK;
}

eft_status enter_gpu(Device *gpu, bool *was_pushed) {
    *was_pushed = false;
    TRY(retain_context(gpu));
    CudaContext current;
    TRY(check_driver(driver.cuCtxGetCurrent(&current), USE_CONTEXT));
    if (current == as_cuda(gpu)->context)
        return EFT_OK;
    TRY(check_driver(driver.cuCtxPushCurrent(as_cuda(gpu)->context), USE_CONTEXT));
    *was_pushed = true;
    return EFT_OK;
}

void leave_gpu(bool was_pushed) {
    CudaContext popped;
    if (was_pushed)
        driver.cuCtxPopCurrent(&popped);
}

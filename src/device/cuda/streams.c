/* Waiting for a GPU's streams, ordering them and timing them. */
#include "device/cuda/backend.h"

enum { EVENT_DEFAULT = 0, EVENT_DISABLE_TIMING = 2 };

eft_status cuda_wait_for_stream(Device *gpu, Stream stream) {
    eft_status status;
    CALL_ON_GPU(status, gpu, cuStreamSynchronize(stream), "wait for a stream");
    return status;
}

eft_status cuda_wait_for_all(Device *gpu) {
    eft_status status;
    CALL_ON_GPU(status, gpu, cuCtxSynchronize(), "wait for the GPU");
    return status;
}

/* An event may be destroyed while a stream still waits for it. */
eft_status cuda_order_streams(Device *gpu, Stream earlier, Stream later) {
    bool was_pushed;
    TRY(enter_gpu(gpu, &was_pushed));
    CudaEvent event;
    CudaResult result = driver.cuEventCreate(&event, EVENT_DISABLE_TIMING);
    if (!result) {
        result = driver.cuEventRecord(event, earlier);
        if (!result)
            result = driver.cuStreamWaitEvent(later, event, 0);
        driver.cuEventDestroy(event);
    }
    leave_gpu(was_pushed);
    return check_driver(result, "order a launch with the stream of one of its arrays");
}

bool cuda_is_capturing(Device *gpu, Stream stream) {
    int capture = 0;
    eft_status status;
    CALL_ON_GPU(status, gpu, cuStreamIsCapturing(stream, &capture), "query a stream");
    return status == EFT_OK && capture;
}

eft_status cuda_open_mark(Device *gpu, Mark *mark) {
    eft_status status = EFT_OK;
    if (!mark->event)
        CALL_ON_GPU(status, gpu, cuEventCreate(&mark->event, EVENT_DEFAULT), "create an event");
    return status;
}

/* It leaves the thread's last error alone, since it may follow a failure. */
void cuda_close_mark(Device *gpu, Mark *mark) {
    bool was_pushed;
    if (!mark->event || enter_gpu(gpu, &was_pushed) != EFT_OK)
        return;
    driver.cuEventDestroy(mark->event);
    leave_gpu(was_pushed);
}

eft_status cuda_set_mark(Device *gpu, Stream stream, Mark *mark) {
    eft_status status;
    CALL_ON_GPU(status, gpu, cuEventRecord(mark->event, stream), "record an event");
    return status;
}

eft_status cuda_time_between(Device *gpu, const Mark *first, const Mark *second, double *milliseconds) {
    float elapsed = 0;
    eft_status status;
    CALL_ON_GPU(status, gpu, cuEventSynchronize(second->event), "wait for the GPU");
    if (status == EFT_OK)
        CALL_ON_GPU(status, gpu, cuEventElapsedTime(&elapsed, first->event, second->event), "read an event");
    *milliseconds = elapsed;
    return status;
}

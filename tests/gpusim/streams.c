/* Streams and events. All work is done before its call returns, so they only check and keep time. */
#include "driver.h"

#include <time.h>

enum { LAST_BUILTIN_STREAM = 2, EVENT_DISABLE_TIMING = 2 };

struct Stream {
    Handle handle;
};

struct Event {
    Handle handle;
    bool keeps_time, is_recorded;
    double milliseconds;
};

CUresult check_stream(CUstream stream) {
    bool is_usable = (uintptr_t)stream <= LAST_BUILTIN_STREAM ||
                     (is_handle(stream, HANDLE_STREAM) && stream->handle.device == current_device());
    return is_usable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    (void)flags;
    CUresult status = enter_context();
    if (!status)
        *stream = create_handle(HANDLE_STREAM, sizeof **stream);
    return unlock_driver(status);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    lock_driver();
    return unlock_driver(destroy_handle(stream, HANDLE_STREAM));
}

/* A stream that was created belongs to its own context; the built-in ones mean the current context's. */
CUresult cuStreamSynchronize(CUstream stream) {
    if ((uintptr_t)stream <= LAST_BUILTIN_STREAM)
        return cuCtxSynchronize();
    lock_driver();
    return unlock_driver(is_handle(stream, HANDLE_STREAM) ? stream->handle.device->fault
                                                          : CUDA_ERROR_INVALID_HANDLE);
}

CUresult cuStreamIsCapturing(CUstream stream, int *capture_status) {
    *capture_status = 0;
    return cuStreamSynchronize(stream);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CUresult status = enter_context();
    if (!status) {
        *event = create_handle(HANDLE_EVENT, sizeof **event);
        (*event)->keeps_time = !(flags & EVENT_DISABLE_TIMING);
    }
    return unlock_driver(status);
}

static CUresult record_event(CUevent event, CUstream stream) {
    if (!is_handle(event, HANDLE_EVENT) || event->handle.device != current_device() || check_stream(stream))
        return CUDA_ERROR_INVALID_HANDLE;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    event->is_recorded = true;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    IN_CONTEXT(record_event(event, stream));
}

CUresult cuEventSynchronize(CUevent event) {
    lock_driver();
    return unlock_driver(is_handle(event, HANDLE_EVENT) ? event->handle.device->fault
                                                        : CUDA_ERROR_INVALID_HANDLE);
}

static bool has_time(CUevent event) {
    return is_handle(event, HANDLE_EVENT) && event->keeps_time && event->is_recorded;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
    lock_driver();
    if (!has_time(start) || !has_time(end) || start->handle.device != end->handle.device)
        return unlock_driver(CUDA_ERROR_INVALID_HANDLE);
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return unlock_driver(end->handle.device->fault);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime_v2(milliseconds, start, end);
}

CUresult cuEventDestroy_v2(CUevent event) {
    lock_driver();
    return unlock_driver(destroy_handle(event, HANDLE_EVENT));
}

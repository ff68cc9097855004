/* Streams and events. All work is done before its call returns, so they only check, keep time, and tell
 * queues.c of the order that was asked for. */
#include "graphs.h"
#include "queues.h"

#include <time.h>

enum { PER_THREAD_STREAM = 2, LAST_BUILTIN_STREAM = 2, STREAM_NON_BLOCKING = 1, EVENT_DISABLE_TIMING = 2 };

struct Stream {
    Handle handle;
    Queue *queue;
};

struct Event {
    Handle handle;
    bool keeps_time, is_recorded;
    double milliseconds;
    Mark mark;
};

static int host_waits;

CUresult check_stream(CUstream stream) {
    bool is_usable = (uintptr_t)stream <= LAST_BUILTIN_STREAM ||
                     (is_handle(stream, HANDLE_STREAM) && stream->handle.device == current_device());
    return is_usable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

/* A stream that was created belongs to its own context; the built-in ones mean the current context's. */
static Queue *queue_of(CUstream stream) {
    if ((uintptr_t)stream > LAST_BUILTIN_STREAM)
        return stream->queue;
    Device *device = current_device();
    bool is_legacy = (uintptr_t)stream != PER_THREAD_STREAM;
    Queue **queue = is_legacy ? &device->legacy_queue : &device->per_thread_queue;
    if (!*queue) {
        *queue = must_have(open_queue(!is_legacy));
        (*queue)->is_legacy = is_legacy;
    }
    return *queue;
}

/* Takes the lock. */
static CUresult enter_stream(CUstream stream) {
    if ((uintptr_t)stream <= LAST_BUILTIN_STREAM)
        return enter_context();
    lock_driver();
    return is_handle(stream, HANDLE_STREAM) ? stream->handle.device->fault : CUDA_ERROR_INVALID_HANDLE;
}

#define IN_STREAM(stream, call)              \
    CUresult entered = enter_stream(stream); \
    return unlock_driver(entered ? entered : (call))

CUresult queue_work(CUstream stream) {
    return check_stream(stream) ? CUDA_ERROR_INVALID_HANDLE : add_work(queue_of(stream));
}

bool is_captured(CUstream stream) {
    return queue_of(stream)->capture != NULL;
}

CUgraph graph_of(CUstream stream) {
    return queue_of(stream)->capture->graph;
}

static CUresult count_host_wait(void) {
    host_waits++;
    return wait_on_host();
}

int gpusim_host_waits(void) {
    lock_driver();
    int count = host_waits;
    unlock_driver(CUDA_SUCCESS);
    return count;
}

int gpusim_follows(CUstream later, CUstream earlier) {
    lock_driver();
    bool follows = has_seen(&queue_of(later)->latest, queue_of(earlier));
    unlock_driver(CUDA_SUCCESS);
    return follows;
}

static CUresult create_stream(CUstream *stream, unsigned flags) {
    Queue *queue = open_queue(!(flags & STREAM_NON_BLOCKING));
    if (!queue)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *stream = create_handle(HANDLE_STREAM, sizeof **stream);
    (*stream)->queue = queue;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT(create_stream(stream, flags));
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    lock_driver();
    if (is_handle(stream, HANDLE_STREAM))
        close_queue(stream->queue);
    return unlock_driver(destroy_handle(stream, HANDLE_STREAM));
}

CUresult cuCtxSynchronize(void) {
    IN_CONTEXT(count_host_wait());
}

CUresult cuStreamSynchronize(CUstream stream) {
    IN_STREAM(stream, count_host_wait());
}

CUresult cuStreamIsCapturing(CUstream stream, int *capture_status) {
    CUresult status = enter_stream(stream);
    *capture_status = !status && is_captured(stream);
    return unlock_driver(status);
}

CUresult gpusim_begin_capture(CUstream stream) {
    IN_STREAM(stream, begin_capture(queue_of(stream)));
}

static CUresult count_nodes(Queue *queue, int *node_count) {
    *node_count = queue->node_count;
    return end_capture(queue);
}

CUresult gpusim_end_capture(CUstream stream, int *node_count) {
    IN_STREAM(stream, count_nodes(queue_of(stream), node_count));
}

static CUresult begin_graph(Queue *queue) {
    CUresult status = begin_capture(queue);
    if (!status)
        queue->graph = create_graph();
    return status;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode) {
    (void)mode;
    IN_STREAM(stream, begin_graph(queue_of(stream)));
}

static CUresult end_graph(Queue *queue, CUgraph *graph) {
    *graph = queue->graph;
    CUresult status = end_capture(queue);
    return !status && queue->node_count != count_launches(*graph) ? CUDA_ERROR_NOT_SUPPORTED : status;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    IN_STREAM(stream, end_graph(queue_of(stream), graph));
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
    static _Thread_local int current;
    int earlier = current;
    current = *mode;
    *mode = earlier;
    return CUDA_SUCCESS;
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
    return mark_queue(queue_of(stream), &event->mark);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    IN_CONTEXT(record_event(event, stream));
}

static CUresult wait_for_event(CUstream stream, CUevent event, unsigned flags) {
    if (!is_handle(event, HANDLE_EVENT))
        return CUDA_ERROR_INVALID_HANDLE;
    if (flags)
        return CUDA_ERROR_NOT_SUPPORTED;
    return event->is_recorded ? wait_for_mark(queue_of(stream), &event->mark) : CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    IN_STREAM(stream, wait_for_event(stream, event, flags));
}

CUresult cuEventSynchronize(CUevent event) {
    lock_driver();
    CUresult status =
        is_handle(event, HANDLE_EVENT) ? event->handle.device->fault : CUDA_ERROR_INVALID_HANDLE;
    return unlock_driver(status ? status : count_host_wait());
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

/* The order of work among streams. Work is done before its call returns, so this only keeps account of what a
 * GPU would have guaranteed: each piece of work takes a ticket, and each queue has a vector clock. */
#include "queues.h"

static Queue queues[MAX_QUEUES];
static uint64_t last_ticket;

Queue *open_queue(bool is_blocking) {
    for (Queue *queue = queues; queue < queues + MAX_QUEUES; queue++) {
        if (!queue->device) {
            *queue = (Queue){.device = current_device(), .is_blocking = is_blocking};
            return queue;
        }
    }
    return NULL;
}

void close_queue(Queue *queue) {
    queue->device = NULL;
}

static void merge(Clock *clock, const Clock *other) {
    for (int i = 0; i < MAX_QUEUES; i++)
        if (clock->tickets[i] < other->tickets[i])
            clock->tickets[i] = other->tickets[i];
}

/* The legacy stream and the blocking streams of its device wait for each other unasked. */
static CUresult follow_implicitly(Queue *queue) {
    for (Queue *other = queues; other < queues + MAX_QUEUES; other++) {
        bool is_coupled =
            (queue->is_legacy && other->is_blocking) || (queue->is_blocking && other->is_legacy);
        if (other->device != queue->device || !is_coupled || queue->capture)
            continue;
        if (other->capture)
            return break_capture(other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        merge(&queue->next, &other->next);
    }
    return CUDA_SUCCESS;
}

CUresult add_work(Queue *queue) {
    CUresult status = follow_implicitly(queue);
    if (status)
        return status;
    queue->next.tickets[queue - queues] = ++last_ticket;
    queue->latest = queue->next;
    if (queue->capture)
        queue->capture->node_count++;
    return CUDA_SUCCESS;
}

CUresult mark_queue(Queue *queue, Mark *mark) {
    CUresult status = follow_implicitly(queue);
    *mark = (Mark){queue->next, queue->capture};
    return status;
}

CUresult wait_for_mark(Queue *queue, const Mark *mark) {
    if (queue->capture && !mark->capture)
        return break_capture(queue, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    if (queue->capture && queue->capture != mark->capture)
        return break_capture(queue, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    if (queue->is_legacy && mark->capture)
        return break_capture(mark->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    queue->capture = mark->capture;
    merge(&queue->next, &mark->clock);
    return follow_implicitly(queue);
}

bool has_seen(const Clock *clock, const Queue *queue) {
    return clock->tickets[queue - queues] >= queue->next.tickets[queue - queues];
}

CUresult begin_capture(Queue *queue) {
    if (queue->is_legacy || queue->capture)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    queue->capture = queue;
    queue->node_count = 0;
    queue->graph = NULL;
    queue->is_broken = false;
    return CUDA_SUCCESS;
}

CUresult break_capture(Queue *queue, CUresult cause) {
    queue->capture->is_broken = true;
    return cause;
}

CUresult end_capture(Queue *origin) {
    if (origin->capture != origin)
        return CUDA_ERROR_INVALID_VALUE;
    bool is_joined = true;
    for (Queue *queue = queues; queue < queues + MAX_QUEUES; queue++) {
        if (queue->capture == origin) {
            is_joined &= has_seen(&origin->next, queue);
            queue->capture = NULL;
        }
    }
    if (origin->is_broken)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return is_joined ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

CUresult wait_on_host(void) {
    for (Queue *queue = queues; queue < queues + MAX_QUEUES; queue++)
        if (queue->capture && queue->device == current_device())
            return break_capture(queue, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

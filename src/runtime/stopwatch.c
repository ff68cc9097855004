#include "runtime/stopwatch.h"

#include "base/bits.h"
#include "base/os.h"

#include <stdlib.h>

/* Caches do not evict strictly by age, so it takes several times their size to be sure. */
enum { FLUSH_FACTOR = 6, MAX_FLUSH_BYTES = 256 << 20 };

struct Mark {
    CudaEvent event;     /* On a GPU; made at first use. */
    double milliseconds; /* On the CPU. */
};

eft_status open_stopwatch(Stopwatch *watch, Device *device, CudaStream stream, int lap_count, bool flush_l2) {
    *watch = (Stopwatch){device, stream, calloc(2 * (size_t)lap_count + 1, sizeof(Mark)), lap_count};
    if (!watch->marks)
        return FAIL_FOR_MEMORY();
    if (flush_l2 && is_gpu(device)) {
        watch->flush_bytes = FLUSH_FACTOR * (size_t)smaller(device->l2_bytes, MAX_FLUSH_BYTES / FLUSH_FACTOR);
        if (eft_allocate(device, watch->flush_bytes, &watch->flush) != EFT_OK)
            watch->flush = NULL;
    }
    return EFT_OK;
}

void close_stopwatch(Stopwatch *watch) {
    bool was_pushed;
    if (watch->marks && is_gpu(watch->device) && enter_gpu(watch->device, &was_pushed) == EFT_OK) {
        for (int i = 0; i < 2 * watch->lap_count; i++)
            if (watch->marks[i].event)
                driver.cuEventDestroy(watch->marks[i].event);
        if (watch->flush) {
            driver.cuStreamSynchronize(watch->stream);
            driver.cuMemFree((uintptr_t)watch->flush);
        }
        leave_gpu(was_pushed);
    }
    free(watch->marks);
}

static eft_status set_mark(Stopwatch *watch, Mark *mark) {
    eft_status status = EFT_OK;
    if (is_gpu(watch->device))
        CALL_ON_GPU(status, watch->device, cuEventRecord(mark->event, watch->stream), "record an event");
    else
        mark->milliseconds = now_in_milliseconds();
    return status;
}

eft_status begin_lap(Stopwatch *watch, int lap) {
    Mark *marks = &watch->marks[2 * lap];
    eft_status status = EFT_OK;
    for (int i = 0; i < 2 && is_gpu(watch->device) && status == EFT_OK; i++)
        if (!marks[i].event)
            CALL_ON_GPU(status, watch->device, cuEventCreate(&marks[i].event, 0), "create an event");
    if (watch->flush && status == EFT_OK)
        CALL_ON_GPU(status, watch->device,
                    cuMemsetD8Async((uintptr_t)watch->flush, 0, watch->flush_bytes, watch->stream),
                    "flush the L2 cache");
    return status == EFT_OK ? set_mark(watch, marks) : status;
}

eft_status end_lap(Stopwatch *watch, int lap) {
    return set_mark(watch, &watch->marks[2 * lap + 1]);
}

eft_status read_lap(Stopwatch *watch, int lap, double *milliseconds) {
    const Mark *begin = &watch->marks[2 * lap], *end = begin + 1;
    *milliseconds = end->milliseconds - begin->milliseconds;
    if (!is_gpu(watch->device))
        return EFT_OK;
    float elapsed = 0;
    eft_status status;
    CALL_ON_GPU(status, watch->device, cuEventSynchronize(end->event), "wait for the GPU");
    if (status == EFT_OK)
        CALL_ON_GPU(status, watch->device, cuEventElapsedTime(&elapsed, begin->event, end->event),
                    "read an event");
    *milliseconds = elapsed;
    return status;
}

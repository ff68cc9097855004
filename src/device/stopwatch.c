#include "device/stopwatch.h"

#include <stdlib.h>

/* Caches do not evict strictly by age, so it takes several times their size to be sure. */
enum { FLUSH_FACTOR = 6, MAX_FLUSH_BYTES = 256 << 20 };

eft_status open_stopwatch(Stopwatch *watch, Device *device, Stream stream, int lap_count, bool flush_l2) {
    *watch = (Stopwatch){.device = device, .stream = stream};
    watch->laps = calloc((size_t)lap_count + 1, sizeof(Lap));
    if (!watch->laps)
        return FAIL_FOR_MEMORY();
    watch->lap_count = lap_count;
    if (flush_l2 && device->l2_bytes) {
        watch->flush_bytes = FLUSH_FACTOR * (size_t)smaller(device->l2_bytes, MAX_FLUSH_BYTES / FLUSH_FACTOR);
        eft_allocate(device, watch->flush_bytes, &watch->flush);
    }
    return EFT_OK;
}

void close_stopwatch(Stopwatch *watch) {
    Device *device = watch->device;
    for (int i = 0; i < watch->lap_count; i++) {
        device->backend->close_mark(device, &watch->laps[i].start);
        device->backend->close_mark(device, &watch->laps[i].end);
    }
    if (watch->flush)
        device->backend->free_after(device, watch->stream, watch->flush);
    free(watch->laps);
}

/* Both marks are made first, so that neither is made while the device waits for the host. */
eft_status begin_lap(Stopwatch *watch, int lap) {
    Device *device = watch->device;
    TRY(device->backend->open_mark(device, &watch->laps[lap].start));
    TRY(device->backend->open_mark(device, &watch->laps[lap].end));
    if (watch->flush)
        TRY(device->backend->clear(device, watch->stream, watch->flush, watch->flush_bytes));
    return device->backend->set_mark(device, watch->stream, &watch->laps[lap].start);
}

eft_status end_lap(Stopwatch *watch, int lap) {
    return watch->device->backend->set_mark(watch->device, watch->stream, &watch->laps[lap].end);
}

eft_status read_lap(Stopwatch *watch, int lap, double *milliseconds) {
    const Lap *marks = &watch->laps[lap];
    return watch->device->backend->time_between(watch->device, &marks->start, &marks->end, milliseconds);
}

/* What the routines that touch the user's memory share: where a lane points, and where it may. */
#ifndef EFT_CPU_ACCESS_H
#define EFT_CPU_ACCESS_H

#include "cpu/numbers.h"
#include "cpu/program.h"

/* No system maps the first page, so even a pointer of unknown origin is known to be wrong there. */
enum { LOWEST_ADDRESS = 4096 };

typedef struct {
    uintptr_t start, length;
} Storage;

INLINE Storage storage_of(const Step *step, const Worker *worker) {
    const CpuArgument *origin =
        step->access.origin == UNKNOWN_ORIGIN ? NULL : &worker->arguments[step->access.origin];
    if (!origin || !origin->storage_end)
        return (Storage){LOWEST_ADDRESS, UINTPTR_MAX - LOWEST_ADDRESS};
    return (Storage){origin->storage_start, origin->storage_end - origin->storage_start};
}

INLINE bool holds(Storage storage, uintptr_t address, size_t bytes) {
    return bytes <= storage.length && address - storage.start <= storage.length - bytes;
}

/* One row of an access. */
typedef struct {
    const Step *step;
    uintptr_t base;
    uint64_t shift;
    const char *offsets;
    const uint8_t *mask;
    bool is_live;
} Row;

INLINE uint64_t read_offset(const Step *step, const void *place) {
    return step->access.offset_bytes == 4 ? *(const uint32_t *)place : *(const uint64_t *)place;
}

INLINE Row row_at(const Step *step, const Worker *worker, const Place *places, int index) {
    return (Row){step,
                 *(const uint64_t *)row_of(step, worker, places, ACCESS_BASE, index),
                 read_offset(step, row_of(step, worker, places, ACCESS_SHIFT, index)),
                 row_of(step, worker, places, ACCESS_OFFSETS, index),
                 row_of(step, worker, places, ACCESS_MASK, index),
                 *(const uint8_t *)row_of(step, worker, places, ACCESS_ROW_MASK, index)};
}

INLINE bool is_lane_live(const Row *row, int lane) {
    return row->is_live && row->mask[lane * row->step->axes[0].strides[ACCESS_MASK]];
}

INLINE int64_t offset_of(const Row *row, int lane) {
    const Step *step = row->step;
    uint64_t sum =
        row->shift + read_offset(step, row->offsets + lane * step->axes[0].strides[ACCESS_OFFSETS]);
    return step->access.offset_bytes == 4 ? (int32_t)sum : (int64_t)sum;
}

INLINE uintptr_t address_of(const Row *row, int lane) {
    return row->base + (uintptr_t)offset_of(row, lane) * (uintptr_t)row->step->access.scale;
}

#endif

/* What the routines that touch the user's memory share: where a lane points, and where it may. */
#ifndef EFT_CPU_ACCESS_H
#define EFT_CPU_ACCESS_H

#include "cpu/numbers.h"
#include "cpu/program.h"

/* No system maps the first page, so even a trusted pointer is known to be wrong there. */
enum { LOWEST_ADDRESS = 4096, SMALLEST_PAGE = 4096 };

/* Where an access may go. */
typedef struct {
    uintptr_t start, length;
    Worker *prober; /* If not NULL, the extent is unknown, and only the system can tell what is there. */
    bool is_written;
} Storage;

/* Whether the process may read, or write, all the bytes from `first` to `last` (storage.c). */
bool is_mapped(Worker *worker, uintptr_t first, uintptr_t last, bool is_written);

/* Empty if it is unknown. */
INLINE Storage storage_of_argument(const Argument *argument) {
    return (Storage){.start = argument->storage_start,
                     .length = argument->storage_end - argument->storage_start};
}

INLINE Storage storage_from(int origin, const Step *step, Worker *worker) {
    if (origin >= 0 && worker->arguments[origin].storage_end)
        return storage_of_argument(&worker->arguments[origin]);
    bool is_trusted = origin == CHECKED_ORIGIN || (origin >= 0 && worker->trusts_arguments);
    return (Storage){.start = LOWEST_ADDRESS,
                     .length = UINTPTR_MAX - LOWEST_ADDRESS,
                     .prober = is_trusted ? NULL : worker,
                     .is_written = step->inst->op != OP_LOAD};
}

INLINE Storage storage_of(const Step *step, Worker *worker) {
    return storage_from(origin_of(step, worker), step, worker);
}

INLINE bool is_within(Storage storage, uintptr_t address, size_t bytes) {
    return bytes <= storage.length && address - storage.start <= storage.length - bytes;
}

/* Whether it holds the elements at both addresses, and all between. */
INLINE bool holds_all(Storage storage, uintptr_t a, uintptr_t b, size_t bytes) {
    if (!is_within(storage, a, bytes) || !is_within(storage, b, bytes))
        return false;
    if (!storage.prober)
        return true;
    uintptr_t first = a < b ? a : b;
    uintptr_t last = a < b ? b : a;
    return is_mapped(storage.prober, first, last + bytes - 1, storage.is_written);
}

INLINE bool holds(Storage storage, uintptr_t address, size_t bytes) {
    return holds_all(storage, address, address, bytes);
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
    return (Row){.step = step,
                 .base = *(const uint64_t *)row_of(step, worker, places, ACCESS_BASE, index),
                 .shift = read_offset(step, row_of(step, worker, places, ACCESS_SHIFT, index)),
                 .offsets = row_of(step, worker, places, ACCESS_OFFSETS, index),
                 .mask = row_of(step, worker, places, ACCESS_MASK, index),
                 .is_live = *(const uint8_t *)row_of(step, worker, places, ACCESS_ROW_MASK, index)};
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

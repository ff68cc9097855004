/* The routines that neither touch the user's memory nor gain from wide vectors. */
#include "base/bits.h"
#include "base/os.h"
#include "cpu/program.h"

#include <string.h>

/* Like the reading of arguments, this counts on a number's low bytes coming first. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the CPU back end needs a little-endian machine");

Fault run_copy(const Step *step, Worker *worker, const Place *places) {
    Plane to = plane_of(step, worker, places, 0);
    Plane from = plane_of(step, worker, places, 1);
    step->copy(&to, &from, step->axes[0].extent, step->axes[1].extent);
    return FAULT_NONE;
}

Fault run_constant(const Step *step, Worker *worker, const Place *places) {
    memcpy(worker->workspace + places[0], &step->constant, sizeof step->constant);
    return FAULT_NONE;
}

static inline Fault move_pointer(const Step *step, Worker *worker, const Place *places, uint64_t offset) {
    const uint64_t *pointer = row_of(step, worker, places, 1, 0);
    uint64_t *out = row_of(step, worker, places, 0, 0);
    *out = *pointer + offset * step->constant;
    return FAULT_NONE;
}

Fault run_offset_by_i32(const Step *step, Worker *worker, const Place *places) {
    const int32_t *offset = row_of(step, worker, places, 2, 0);
    return move_pointer(step, worker, places, (uint64_t)*offset);
}

Fault run_offset_by_u64(const Step *step, Worker *worker, const Place *places) {
    const uint64_t *offset = row_of(step, worker, places, 2, 0);
    return move_pointer(step, worker, places, *offset);
}

Fault run_timer(const Step *step, Worker *worker, const Place *places) {
    int64_t *out = row_of(step, worker, places, 0, 0);
    *out = now_in_nanoseconds();
    return FAULT_NONE;
}

Fault run_arange(const Step *step, Worker *worker, const Place *places) {
    int32_t *out = row_of(step, worker, places, 0, 0);
    for (int i = 0, count = step->axes[0].extent; i < count; i++)
        out[i] = i;
    return FAULT_NONE;
}

Fault run_compare_ramp(const Step *step, Worker *worker, const Place *places) {
    for (int row = 0; row < step->axes[1].extent; row++) {
        uint8_t *out = row_of(step, worker, places, 0, row);
        const uint32_t *ramp = row_of(step, worker, places, 1, row);
        const uint32_t *shift = row_of(step, worker, places, 2, row);
        int64_t bound = *(const int32_t *)row_of(step, worker, places, 3, row);
        int64_t first = (int32_t)(*ramp + *shift);
        int64_t left = step->axes[0].extent;
        /* A ramp that wraps is two ramps. */
        for (int64_t count; left; left -= count, out += count, first = INT32_MIN) {
            count = first + left > INT32_MAX ? INT32_MAX + 1ll - first : left;
            int64_t below = clamped(bound + step->ramp.counts_equal_as_below - first, 0, count);
            memset(out, step->ramp.holds_below, (size_t)below);
            memset(out + below, !step->ramp.holds_below, (size_t)(count - below));
        }
    }
    return FAULT_NONE;
}

static inline void gather_row(const Step *step, char *out, const char *source, const char *indices,
                              size_t bytes) {
    Axis columns = step->axes[0];
    int extent = step->gather.extent;
    int stride = step->gather.stride;
    for (int i = 0; i < columns.extent; i++) {
        int32_t index = *(const int32_t *)(indices + i * columns.strides[2]);
        if (index < 0 || index >= extent)
            index = (index % extent + extent) % extent;
        memcpy(out + i * columns.strides[0], source + (i * columns.strides[1] + index * stride), bytes);
    }
}

Fault run_gather(const Step *step, Worker *worker, const Place *places) {
    for (int row = 0; row < step->axes[1].extent; row++) {
        char *out = row_of(step, worker, places, 0, row);
        const char *source = row_of(step, worker, places, 1, row);
        const char *indices = row_of(step, worker, places, 2, row);
        switch (step->gather.bytes) {
        case 1: gather_row(step, out, source, indices, 1); break;
        case 2: gather_row(step, out, source, indices, 2); break;
        case 4: gather_row(step, out, source, indices, 4); break;
        default: gather_row(step, out, source, indices, 8); break;
        }
    }
    return FAULT_NONE;
}

Fault run_histogram(const Step *step, Worker *worker, const Place *places) {
    int32_t *counts = row_of(step, worker, places, 0, 0);
    const char *numbers = row_of(step, worker, places, 1, 0);
    uint32_t bins = (uint32_t)element_count(result(step->inst)->type);
    memset(counts, 0, bins * sizeof *counts);
    for (int i = 0; i < step->axes[0].extent; i++) {
        uint32_t number = *(const uint32_t *)(numbers + i * step->axes[0].strides[1]);
        if (number < bins)
            counts[number]++;
    }
    return FAULT_NONE;
}

/* Counting first means that an index which would wrap after the last trip ends the loop all the same. */
Fault run_count_trips(const Step *step, Worker *worker, const Place *places) {
    uint64_t *numbers[4];
    for (int i = 0; i < 4; i++)
        numbers[i] = row_of(step, worker, places, i, 0);
    uint64_t sign = is_signed(operand(step->inst, FOR_START)->type.dtype) ? (uint64_t)1 << 63 : 0;
    uint64_t start = *numbers[1] ^ sign;
    uint64_t stop = *numbers[2] ^ sign;
    uint64_t stride = *numbers[3];
    bool descends = stride & sign;
    uint64_t low = descends ? stop : start;
    uint64_t high = descends ? start : stop;
    if (low < high && !stride)
        return FAULT_ZERO_STEP;
    uint64_t length = descends ? 0 - stride : stride;
    *numbers[0] = low < high ? (high - low - 1) / length + 1 : 0;
    return FAULT_NONE;
}

/* From a tensor's shape and strides to the bytes that it covers. Where its axes interleave or it has too many
 * levels of gaps, the footprint takes in some gaps too, so the checker may miss a fault but invents none. */
#include "launch/log.h"

#include <stdlib.h>
#include <string.h>

#define ENDLESS ((uint64_t)INT64_MAX)

const Footprint all_memory = {
    .start = 0, .limits = {ENDLESS, ENDLESS, ENDLESS, ENDLESS}, .periods = {ENDLESS, ENDLESS, ENDLESS}};

typedef struct {
    uint64_t extent, stride; /* In bytes, and positive. */
} Axis;

static int finer_first(const void *a, const void *b) {
    return (((const Axis *)a)->stride > ((const Axis *)b)->stride) -
           (((const Axis *)a)->stride < ((const Axis *)b)->stride);
}

/* Repeats all that the footprint covers along one more axis, which is no finer than any before it. */
static int repeat(Footprint *footprint, int levels, Axis axis) {
    uint64_t reach = footprint->limits[0];
    uint64_t period = footprint->periods[0];
    bool keeps_period = levels && axis.stride % period == 0 && axis.stride - period < reach;
    if (!keeps_period && axis.stride > reach) {
        memmove(footprint->limits + 1, footprint->limits, MAX_GAP_LEVELS * sizeof(uint64_t));
        memmove(footprint->periods + 1, footprint->periods, (MAX_GAP_LEVELS - 1) * sizeof(uint64_t));
        footprint->periods[0] = axis.stride;
        levels += levels < MAX_GAP_LEVELS;
    } else if (!keeps_period) {
        *footprint = all_memory;
        levels = 0;
    }
    footprint->limits[0] = reach + (axis.extent - 1) * axis.stride;
    return levels;
}

int find_footprint(const Argument *argument, const Geometry *geometry, Footprint *footprint) {
    *footprint = all_memory;
    if (!geometry || !geometry->element_bytes) {
        if (argument->storage_end) {
            footprint->start = argument->storage_start;
            footprint->limits[0] = argument->storage_end - argument->storage_start;
        }
        return 0;
    }
    Axis axes[MAX_RANK];
    uint64_t start = argument->bits;
    int count = 0;
    int levels = 0;
    bool is_empty = false;
    for (int i = 0; i < geometry->rank; i++) {
        int64_t extent = geometry->shape[i];
        int64_t stride = geometry->strides[i] * geometry->element_bytes;
        is_empty |= !extent;
        if (extent > 1 && stride)
            axes[count++] = (Axis){(uint64_t)extent, (uint64_t)llabs(stride)};
        if (extent > 1 && stride < 0)
            start += (uint64_t)((extent - 1) * stride);
    }
    qsort(axes, (size_t)count, sizeof *axes, finer_first);
    footprint->limits[0] = is_empty ? 0 : (uint64_t)geometry->element_bytes;
    for (int i = 0; i < count && !is_empty; i++)
        levels = repeat(footprint, levels, axes[i]);
    footprint->start = start;
    return levels;
}

/* Which windows Hopper's TMA can load or store. It is told of a tensor by a map that the host encodes at each
 * launch, so the base, extents and strides must be arguments or constants. */
#include "gpu/schedule.h"

#include <string.h>

static bool is_aligned(const Schedule *schedule, const Value *number, int unit_bytes) {
    return schedule->facts[number->id].alignment + trailing_zeros((uint64_t)unit_bytes) >=
           trailing_zeros(VECTOR_BYTES);
}

/* TMA checks every axis, fills with zeros, and needs contiguous rows. */
static bool has_tma_semantics(const Inst *access, const WindowOperands *window) {
    int rank = window->tile.rank;
    if (access->op == OP_LOAD_WINDOW && !is_constant_equal(operand(access, WINDOW_VALUE), 0))
        return false;
    return rank <= MAX_MAP_RANK && access->attributes.checked_axes == low_bits(rank) &&
           is_constant_equal(window->strides[rank - 1], 1);
}

/* A map lists its axes innermost first. */
static bool plan_axis(const Schedule *schedule, const WindowOperands *window, int axis, TensorMap *map) {
    int place = map->rank - 1 - axis;
    int extent = window->tile.shape[axis];
    map->moduli[place].parameter = -1;
    map->box[place] = place ? extent : smaller(extent, BOX_ROW_BYTES / map->element_bytes);
    if (map->box[place] > LARGEST_BOX ||
        (place && !is_aligned(schedule, window->strides[axis], map->element_bytes)))
        return false;
    return find_on_host(schedule, window->extents[axis], &map->extents[place]) &&
           find_on_host(schedule, window->strides[axis], &map->strides[place]);
}

/* A tile arrives as boxes of up to 128 bytes by all its rows, which is how row_swizzle lays it out. */
static bool plan_window_map(const Schedule *schedule, const Inst *access, TensorMap *map) {
    WindowOperands window = window_operands(access);
    memset(map, 0, sizeof *map);
    if (!may_use_tensor_maps(schedule) || !has_tma_semantics(access, &window))
        return false;

    int last = window.tile.rank - 1;
    int columns = window.tile.shape[last];
    map->rank = window.tile.rank;
    map->element_bytes = element_bytes(window.tile);
    map->columns = axis_bits(window.tile, last);
    if (columns * map->element_bytes < VECTOR_BYTES || element_count(window.tile) / columns < SMALLEST_BOX)
        return false;

    const Value *base = operand(access, WINDOW_BASE);
    if (!is_aligned(schedule, base, 1) || !is_aligned(schedule, window.offsets[last], map->element_bytes))
        return false;
    for (int axis = 0; axis < map->rank; axis++)
        if (!plan_axis(schedule, &window, axis, map))
            return false;
    return find_on_host(schedule, base, &map->base);
}

static bool is_window(const Inst *access) {
    return access->op == OP_LOAD_WINDOW || access->op == OP_STORE_WINDOW;
}

bool plan_tensor_map(const Schedule *schedule, const Inst *access, TensorMap *map) {
    return is_window(access) ? plan_window_map(schedule, access, map)
                             : plan_strided_map(schedule, access, map);
}

TensorPlace locate_in_tensor(const Schedule *schedule, Builder *builder, const Inst *access,
                             const ValueMap *map) {
    if (!is_window(access))
        return locate_strided(schedule, builder, access, map);
    WindowOperands window = window_operands(access);
    TensorPlace place = {.base = mapped(map, operand(access, WINDOW_BASE)), .rank = window.tile.rank};
    for (int axis = 0; axis < place.rank; axis++)
        place.coordinates[axis] = mapped(map, window.offsets[axis]);
    return place;
}

static int add_tensor_map(Schedule *schedule, const TensorMap *map) {
    TensorMaps *maps = &schedule->tensor_maps;
    for (int i = 0; i < maps->count; i++)
        if (!memcmp(&maps->items[i], map, sizeof *map))
            return i;
    if (maps->count == MAX_TENSOR_MAPS)
        return -1;
    maps->items[maps->count] = *map;
    return maps->count++;
}

int find_tensor_map(Schedule *schedule, const Inst *access) {
    TensorMap map;
    return plan_tensor_map(schedule, access, &map) ? add_tensor_map(schedule, &map) : -1;
}

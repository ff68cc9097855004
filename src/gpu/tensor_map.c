/* Which windows Hopper's copy engine can load. It is told of a tensor by a map that the host encodes at each
 * launch, so the base, extents and strides must be arguments or constants. */
#include "gpu/kernel.h"

#include <string.h>

bool find_on_host(const Kernel *kernel, const Value *value, HostNumber *number) {
    while (is_op(value, OP_HINT) || (is_op(value, OP_CAST) && operand(value->inst, 0)->type.dtype == I32))
        value = operand(value->inst, 0);
    uint64_t bits;
    if (is_constant(value, &bits)) {
        *number =
            (HostNumber){.parameter = -1, .constant = sign_extend(bits, dtype_info[value->type.dtype].bits)};
        return true;
    }
    *number = (HostNumber){.parameter = value->index, .width = 8 * element_bytes(value->type)};
    return value->block == kernel->function->body;
}

static bool is_aligned(const Kernel *kernel, const Value *number, int unit_bytes) {
    return kernel->facts[number->id].alignment + trailing_zeros((uint64_t)unit_bytes) >=
           trailing_zeros(VECTOR_BYTES);
}

/* A tile arrives as boxes of up to 128 bytes by all its rows, which is how row_swizzle lays it out. */
bool plan_tensor_map(const Kernel *kernel, const Inst *window, TensorMap *map) {
    Type type = result(window)->type;
    int rank = type.rank, last = rank - 1, bytes = element_bytes(type);
    Value *const *extents = window->operands.items + 2, *const *strides = extents + rank,
                 *const *offsets = strides + rank;
    memset(map, 0, sizeof *map);
    if (!kernel->may_use_tensor_maps || rank > MAX_MAP_RANK ||
        window->attributes.immediate != low_bits(rank) || !is_constant_equal(operand(window, 1), 0) ||
        !is_constant_equal(strides[last], 1))
        return false;
    map->rank = rank, map->element_bytes = bytes, map->columns = axis_bits(type, last);
    bool fits = type.shape[last] * bytes >= VECTOR_BYTES && element_count(type) / type.shape[last] >= 8 &&
                find_on_host(kernel, operand(window, 0), &map->base) &&
                is_aligned(kernel, operand(window, 0), 1) && is_aligned(kernel, offsets[last], bytes);
    for (int axis = 0; axis < rank; axis++) {
        int place = last - axis;
        map->moduli[place].parameter = -1;
        map->box[place] = place ? type.shape[axis] : smaller(type.shape[axis], BOX_ROW_BYTES / bytes);
        fits &= map->box[place] <= LARGEST_BOX && find_on_host(kernel, extents[axis], &map->extents[place]) &&
                find_on_host(kernel, strides[axis], &map->strides[place]) &&
                (!place || is_aligned(kernel, strides[axis], bytes));
    }
    return fits;
}

int add_tensor_map(Kernel *kernel, const TensorMap *map) {
    TensorMaps *maps = &kernel->tensor_maps;
    for (int i = 0; i < maps->count; i++)
        if (!memcmp(&maps->items[i], map, sizeof *map))
            return i;
    if (maps->count == MAX_TENSOR_MAPS)
        return -1;
    maps->items[maps->count] = *map;
    return maps->count++;
}

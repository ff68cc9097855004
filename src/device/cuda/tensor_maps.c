/* Fills in the tensor maps that a program takes after its own parameters. */
#include "device/cuda/backend.h"

/* Of CUtensorMapInterleave, CUtensorMapL2promotion and CUtensorMapFloatOOBfill. */
enum { INTERLEAVE_NONE = 0, PROMOTE_128_BYTES = 2, FILL_WITH_ZEROS = 0 };
enum { STRIDE_BITS = 40, SWIZZLE_UNIT_BYTES = 16 };
enum { FIRST_BLACKWELL = 100, SMALL_TENSOR_BYTES = 128 << 10 };

static int64_t evaluate(const Argument *arguments, HostNumber number) {
    if (number.parameter < 0)
        return number.constant;
    return sign_extend(arguments[number.parameter].bits, number.width);
}

/* TMA may touch a map's base even when it loads nothing. Drivers also set Blackwell's to read past the end of
 * a small tensor (NVIDIA's notes on release 595.71). */
static bool has_safe_base(const Device *gpu, const Argument *arguments, const TensorMap *map) {
    if (map->base.parameter < 0)
        return false;
    const Argument *base = &arguments[map->base.parameter];
    if (gpu->capability >= FIRST_BLACKWELL)
        return base->storage_end >= base->bits + SMALL_TENSOR_BYTES;
    return base->bits && (!base->storage_end || base->bits < base->storage_end);
}

static bool encode(const Argument *arguments, const TensorMap *map, void *encoded) {
    /* Of CUtensorMapDataType, by the logarithm of their size. */
    static const int unsigned_types[] = {0, 1, 2, 4};
    static const uint32_t steps[MAX_MAP_RANK] = {1, 1, 1, 1, 1};
    uint64_t element_bytes = (uint64_t)map->element_bytes;
    uint64_t extents[MAX_MAP_RANK];
    uint64_t strides[MAX_MAP_RANK];
    uint32_t box[MAX_MAP_RANK];
    for (int i = 0; i < map->rank; i++) {
        extents[i] = (uint64_t)evaluate(arguments, map->extents[i]);
        strides[i] = (uint64_t)evaluate(arguments, map->strides[i]) * element_bytes;
        box[i] = (uint32_t)map->box[i];
        /* The driver would refuse these too, but tools report each refusal as an error. */
        if (extents[i] - 1 > UINT32_MAX || strides[i] >> STRIDE_BITS)
            return false;
        if (evaluate(arguments, map->moduli[i]) % (int64_t)extents[i])
            return false;
    }
    int type = unsigned_types[trailing_zeros(element_bytes)];
    int swizzle = trailing_zeros((uint64_t)map->box[0] * element_bytes / SWIZZLE_UNIT_BYTES);
    void *base = (void *)evaluate(arguments, map->base);
    return !driver.cuTensorMapEncodeTiled(encoded, type, (uint32_t)map->rank, base, extents, strides + 1, box,
                                          steps, INTERLEAVE_NONE, swizzle, PROMOTE_128_BYTES,
                                          FILL_WITH_ZEROS);
}

bool cuda_bind(Device *gpu, const Module *module, const Launch *launch, HiddenArguments *hidden) {
    const TensorMaps *maps = &module->binary.program.tensor_maps;
    if (!maps->count)
        return true;
    bool was_pushed;
    bool is_encoded = enter_gpu(gpu, &was_pushed) == EFT_OK;
    for (int i = 0; is_encoded && i < maps->count; i++)
        is_encoded = has_safe_base(gpu, launch->arguments, &maps->items[i]) &&
                     encode(launch->arguments, &maps->items[i], hidden->maps[i]);
    leave_gpu(was_pushed);
    return is_encoded;
}

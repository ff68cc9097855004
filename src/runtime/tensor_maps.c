/* Fills in the tensor maps that a kernel takes after its own parameters. */
#include "runtime/kernel.h"

#include "base/bits.h"

enum { PROMOTE_128_BYTES = 2, STRIDE_BITS = 40, FIRST_BLACKWELL = 100, SMALL_TENSOR_BYTES = 128 << 10 };

static int64_t evaluate(const Kernel *kernel, const CpuArgument *arguments, HostNumber number) {
    if (number.parameter < 0)
        return number.constant;
    const Slot *slot = &kernel->slots[number.parameter];
    return sign_extend(arguments[number.parameter].bits,
                       slot->is_pointer ? 64 : dtype_info[slot->dtype].bits);
}

/* The engine may touch a map's base even when it loads nothing. Drivers also set Blackwell's to read past the
 * end of a small tensor (NVIDIA's notes on release 595.71). */
static bool has_safe_base(const Kernel *kernel, const CpuArgument *arguments, const TensorMap *map) {
    if (map->base.parameter < 0)
        return false;
    const CpuArgument *base = &arguments[map->base.parameter];
    uint64_t end = (uintptr_t)base->storage_end;
    if (kernel->device->capability >= FIRST_BLACKWELL)
        return end >= base->bits + SMALL_TENSOR_BYTES;
    return base->bits && (!end || base->bits < end);
}

static bool encode(const Kernel *kernel, const CpuArgument *arguments, const TensorMap *map,
                   EncodedMap *encoded) {
    static const int unsigned_types[] = {0, 1, 2, 4};
    static const uint32_t steps[MAX_MAP_RANK] = {1, 1, 1, 1, 1};
    uint64_t extents[MAX_MAP_RANK], strides[MAX_MAP_RANK];
    uint32_t box[MAX_MAP_RANK];
    for (int i = 0; i < map->rank; i++) {
        extents[i] = (uint64_t)evaluate(kernel, arguments, map->extents[i]);
        strides[i] = (uint64_t)evaluate(kernel, arguments, map->strides[i]) * (uint64_t)map->element_bytes;
        box[i] = (uint32_t)map->box[i];
        /* The driver would refuse these too, but tools report each refusal as an error. */
        if (extents[i] - 1 > UINT32_MAX || strides[i] >> STRIDE_BITS)
            return false;
        if (evaluate(kernel, arguments, map->moduli[i]) % (int64_t)extents[i])
            return false;
    }
    int swizzle = trailing_zeros((uint64_t)map->box[0] * (uint64_t)map->element_bytes / 16);
    return !driver.cuTensorMapEncodeTiled(encoded,
                                          unsigned_types[trailing_zeros((uint64_t)map->element_bytes)],
                                          (uint32_t)map->rank, (void *)evaluate(kernel, arguments, map->base),
                                          extents, strides + 1, box, steps, 0, swizzle, PROMOTE_128_BYTES, 0);
}

bool encode_tensor_maps(const Kernel *kernel, const CpuArgument *arguments, EncodedMap *encoded) {
    const TensorMaps *maps = &kernel->binary.program.tensor_maps;
    bool was_pushed = false, is_encoded = !maps->count || enter_gpu(kernel->device, &was_pushed) == EFT_OK;
    for (int i = 0; is_encoded && i < maps->count; i++)
        is_encoded = has_safe_base(kernel, arguments, &maps->items[i]) &&
                     encode(kernel, arguments, &maps->items[i], &encoded[i]);
    leave_gpu(was_pushed);
    return is_encoded;
}

/* Device memory: host memory that a table of allocations assigns to a device. */
#include "driver.h"

enum { ALIGNMENT = 256 };

static VECTOR(Allocation) allocations;

static void *host_pointer(CUdeviceptr address) {
    return (void *)(uintptr_t)address;
}

const Allocation *find_allocation(uint64_t address, uint64_t size) {
    for (size_t i = allocations.count; i-- > 0;) {
        const Allocation *allocation = &allocations.items[i];
        uint64_t offset = address - allocation->start;
        if (offset < allocation->size && size <= allocation->size - offset)
            return allocation;
    }
    return NULL;
}

const Allocation *nearest_allocation(uint64_t address) {
    const Allocation *nearest = NULL;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < allocations.count; i++) {
        uint64_t start = allocations.items[i].start;
        uint64_t end = start + allocations.items[i].size;
        uint64_t beyond = address >= end ? address - end + 1 : 0;
        uint64_t distance = address < start ? start - address : beyond;
        if (distance <= least) {
            least = distance;
            nearest = &allocations.items[i];
        }
    }
    return nearest;
}

static size_t available_memory(void) {
    const char *mebibytes = getenv("GPUSIM_MEMORY_MB");
    size_t available = mebibytes ? strtoull(mebibytes, NULL, 10) << 20 : DEVICE_MEMORY;
    for (size_t i = 0; i < allocations.count; i++)
        if (allocations.items[i].is_owned && allocations.items[i].device == current_device()->ordinal)
            available -= allocations.items[i].size;
    return available;
}

static CUresult allocate(CUdeviceptr *address, size_t bytes, int device) {
    if (bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    /* The slack keeps a small overrun from landing in the next allocation. */
    void *memory =
        bytes <= available_memory() ? aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 2) * ALIGNMENT) : NULL;
    if (!memory)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memset(memory, POISON, bytes);
    *address = (uintptr_t)memory;
    *PUSH(allocations) = (Allocation){.start = *address, .size = bytes, .device = device, .is_owned = true};
    return CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr address, bool is_owned) {
    lock_driver();
    for (size_t i = allocations.count; i-- > 0;) {
        if (allocations.items[i].start == address && allocations.items[i].is_owned == is_owned) {
            memmove(&allocations.items[i], &allocations.items[i + 1],
                    (--allocations.count - i) * sizeof(Allocation));
            if (is_owned)
                free(host_pointer(address));
            return unlock_driver(CUDA_SUCCESS);
        }
    }
    return unlock_driver(address ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
}

CUresult gpusim_register(void *address, size_t bytes, int device) {
    lock_driver();
    if (!device_at(device))
        return unlock_driver(CUDA_ERROR_INVALID_DEVICE);
    *PUSH(allocations) = (Allocation){.start = (uintptr_t)address, .size = bytes, .device = device};
    return unlock_driver(CUDA_SUCCESS);
}

CUresult gpusim_unregister(void *address) {
    return release((uintptr_t)address, false);
}
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    IN_CONTEXT(allocate(address, bytes, current_device()->ordinal));
}
CUresult cuMemFree_v2(CUdeviceptr address) {
    return release(address, true);
}
CUresult cuMemFreeHost(void *address) {
    return release((uintptr_t)address, true);
}

CUresult cuMemAllocHost_v2(void **address, size_t bytes) {
    CUdeviceptr start = 0;
    CUresult status = enter_context();
    if (!status)
        status = allocate(&start, bytes, EVERY_DEVICE);
    *address = host_pointer(start);
    return unlock_driver(status);
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
    CUresult status = enter_context();
    if (!status) {
        *available = available_memory();
        *total = DEVICE_MEMORY;
    }
    return unlock_driver(status);
}

static CUresult get_range(CUdeviceptr *start, size_t *bytes, CUdeviceptr address) {
    const Allocation *allocation = find_allocation(address, 1);
    if (allocation && start)
        *start = allocation->start;
    if (allocation && bytes)
        *bytes = allocation->size;
    return allocation ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *bytes, CUdeviceptr address) {
    IN_CONTEXT(get_range(start, bytes, address));
}

enum { FROM_DEVICE = 1, TO_DEVICE = 2 };

/* With unified addresses a copy reaches any device's memory, though a kernel does not. */
static CUresult copy(void *to, const void *from, size_t bytes, int sides, CUstream stream) {
    CUresult status = queue_work(stream);
    if (status || bytes == 0 || is_captured(stream))
        return status;
    if (!to || !from || ((sides & TO_DEVICE) && !find_allocation((uintptr_t)to, bytes)) ||
        ((sides & FROM_DEVICE) && !find_allocation((uintptr_t)from, bytes)))
        return CUDA_ERROR_INVALID_VALUE;
    memmove(to, from, bytes);
    return CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream stream) {
    CUresult status = queue_work(stream);
    if (status || count == 0 || is_captured(stream))
        return status;
    if (count > SIZE_MAX / width || !find_allocation(to, count * width) || to % width)
        return CUDA_ERROR_INVALID_VALUE;
    if (width == 1)
        memset(host_pointer(to), (int)value, count);
    else
        for (size_t i = 0; i < count; i++)
            memcpy(host_pointer(to + i * sizeof value), &value, sizeof value);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    IN_CONTEXT(copy(host_pointer(to), from, bytes, TO_DEVICE, stream));
}
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    IN_CONTEXT(copy(to, host_pointer(from), bytes, FROM_DEVICE, stream));
}
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    IN_CONTEXT(copy(host_pointer(to), host_pointer(from), bytes, FROM_DEVICE | TO_DEVICE, stream));
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    IN_CONTEXT(fill(to, value, 1, count, stream));
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    IN_CONTEXT(fill(to, value, 4, count, stream));
}
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
    return cuMemcpyHtoDAsync_v2(to, from, bytes, NULL);
}
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    return cuMemcpyDtoHAsync_v2(to, from, bytes, NULL);
}
CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return cuMemcpyDtoDAsync_v2(to, from, bytes, NULL);
}
CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
    return cuMemsetD8Async(to, value, count, NULL);
}
CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    return cuMemsetD32Async(to, value, count, NULL);
}

enum {
    CONTEXT = 1,
    MEMORY_TYPE,
    DEVICE_POINTER,
    IS_MANAGED = 8,
    DEVICE_ORDINAL,
    RANGE_START = 11,
    RANGE_SIZE
};
enum { MEMORY_HOST = 1, MEMORY_DEVICE, INVALID_ORDINAL = -2 };

/* Gives each attribute's null value if `allocation` is NULL. */
static CUresult get_pointer_attribute(void *value, int attribute, const Allocation *allocation,
                                      CUdeviceptr address) {
    bool is_host = allocation && allocation->device == EVERY_DEVICE;
    int ordinal = INVALID_ORDINAL;
    unsigned memory_type = 0;
    if (allocation) {
        ordinal = is_host ? 0 : allocation->device;
        memory_type = is_host ? MEMORY_HOST : MEMORY_DEVICE;
    }
    switch (attribute) {
    case CONTEXT: *(CUcontext *)value = device_at(ordinal); break;
    case MEMORY_TYPE: *(unsigned *)value = memory_type; break;
    case DEVICE_POINTER: *(CUdeviceptr *)value = allocation ? address : 0; break;
    case IS_MANAGED: *(unsigned *)value = false; break;
    case DEVICE_ORDINAL: *(int *)value = ordinal; break;
    case RANGE_START: *(CUdeviceptr *)value = allocation ? allocation->start : 0; break;
    case RANGE_SIZE: *(size_t *)value = allocation ? allocation->size : 0; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address) {
    lock_driver();
    const Allocation *allocation = find_allocation(address, 1);
    return unlock_driver(allocation ? get_pointer_attribute(value, attribute, allocation, address)
                                    : CUDA_ERROR_INVALID_VALUE);
}

/* Unlike the call for one attribute, this one succeeds on a pointer that CUDA does not know. */
CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values, CUdeviceptr address) {
    lock_driver();
    CUresult status = CUDA_SUCCESS;
    for (unsigned i = 0; i < count && !status; i++)
        status = get_pointer_attribute(values[i], attributes[i], find_allocation(address, 1), address);
    return unlock_driver(status);
}

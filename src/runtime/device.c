#include "runtime/device.h"

#include "base/bits.h"
#include "base/os.h"
#include "runtime/alarms.h"
#include "runtime/assembler.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_GPUS = 64, MEMORY_ALIGNMENT = 256 };
enum {
    POINTER_DEVICE_ADDRESS = 3,
    POINTER_DEVICE_INDEX = 9,
    POINTER_RANGE_START = 11,
    POINTER_RANGE_SIZE = 12
};
enum { EVENT_DISABLE_TIMING = 2 };

static Device cpu = {.index = CPU_INDEX, .name = "CPU"};
static Device gpus[MAX_GPUS];
static atomic_bool is_described[MAX_GPUS];
static pthread_mutex_t describing = PTHREAD_MUTEX_INITIALIZER;

static eft_status describe_gpu(Device *gpu, int index) {
    const char *action = "read the GPU's properties";
    int major, minor, plain_shared_bytes;
    /* The numbers are those of CUdevice_attribute. */
    const struct {
        int attribute, *value;
    } properties[] = {
        {8, &plain_shared_bytes},
        {10, &gpu->warp_size},
        {12, &gpu->registers},
        {16, &gpu->multiprocessors},
        {36, &gpu->memory_kilohertz},
        {37, &gpu->memory_bus_bits},
        {38, &gpu->l2_bytes},
        {39, &gpu->threads_per_multiprocessor},
        {75, &major},
        {76, &minor},
        {97, &gpu->shared_bytes},
    };
    gpu->index = index;
    TRY(check_driver(driver.cuDeviceGet(&gpu->handle, index), action));
    TRY(check_driver(driver.cuDeviceGetName(gpu->name, sizeof gpu->name - 1, gpu->handle), action));
    for (int i = 0; i < COUNT_OF(properties); i++)
        TRY(check_driver(
            driver.cuDeviceGetAttribute(properties[i].value, properties[i].attribute, gpu->handle), action));
    gpu->capability = 10 * major + minor;
    gpu->lacks_tensor_cores = is_sold_without_tensor_cores(gpu->capability, gpu->name);
    gpu->shared_bytes = larger(gpu->shared_bytes, plain_shared_bytes);
    return EFT_OK;
}

eft_status eft_gpu_count(int *count) {
    *count = 0;
    TRY(open_driver());
    *count = smaller(driver.gpu_count, MAX_GPUS);
    return EFT_OK;
}

static eft_status fail_for_absent_gpu(int index, int count) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!driver.cuInit)
        return FAIL(EFT_ERROR_DEVICE, "there is no cuda:%d: no NVIDIA driver (libcuda.so.1) was found",
                    index);
    const char *why = count ? "fewer GPUs are visible" : "the NVIDIA driver sees no GPU";
    if (visible)
        return FAIL(EFT_ERROR_DEVICE,
                    "there is no cuda:%d: %s\nhint: CUDA_VISIBLE_DEVICES is '%s'; unset it to see every GPU",
                    index, why, visible);
    return FAIL(EFT_ERROR_DEVICE, "there is no cuda:%d: %s\nhint: run `eft doctor`", index, why);
}

eft_status device_at(int index, Device **device) {
    *device = &cpu;
    if (index == CPU_INDEX)
        return EFT_OK;
    int count;
    TRY(eft_gpu_count(&count));
    if (index < 0 || index >= count)
        return fail_for_absent_gpu(index, count);
    *device = &gpus[index];
    if (is_described[index])
        return EFT_OK;
    TRY(check_not_forked());
    pthread_mutex_lock(&describing);
    eft_status status = is_described[index] ? EFT_OK : describe_gpu(*device, index);
    is_described[index] = status == EFT_OK;
    pthread_mutex_unlock(&describing);
    return status;
}

/* The number that follows `prefix` and ends the text, or -1. */
static int number_after(const char *text, const char *prefix) {
    size_t start = strlen(prefix),
           digits = strncmp(text, prefix, start) ? 0 : strspn(text + start, "0123456789");
    return digits >= 1 && digits <= 4 && !text[start + digits] ? (int)strtol(text + start, NULL, 10) : -1;
}

eft_status eft_device_get(const char *name, eft_device **device) {
    *device = NULL;
    int index = CPU_INDEX, count;
    if (!name) {
        TRY(eft_gpu_count(&count));
        index = count ? 0 : CPU_INDEX;
    } else if (!strcmp(name, "cuda")) {
        index = 0;
    } else if (strcmp(name, "cpu") != 0 && (index = number_after(name, "cuda:")) < 0) {
        return FAIL(EFT_ERROR_ARGUMENT, "'%s' is not a device; use 'cpu', 'cuda' or 'cuda:N'", name);
    }
    Device *found;
    TRY(device_at(index, &found));
    *device = found;
    return EFT_OK;
}

const char *eft_device_name(const eft_device *device) {
    return device->name;
}

eft_status choose_device_target(const Device *gpu, Target *target) {
    const char *forced = environment("EFT_TARGET");
    int capability = forced ? number_after(forced, "sm_") : gpu->capability;
    if (capability < 0)
        return FAIL(EFT_ERROR_ARGUMENT, "EFT_TARGET is '%s', but it should look like sm_75", forced);
    if (capability > gpu->capability)
        return FAIL(EFT_ERROR_ARGUMENT, "EFT_TARGET is %s, which is newer than cuda:%d (%s, sm_%d)", forced,
                    gpu->index, gpu->name, gpu->capability);
    Assembler assembler;
    TRY(identify_assembler(gpu, &assembler));
    int version = smaller(assembler.cuda_version, driver.version);
    const char *obstacle = choose_target(capability, version, target);
    if (obstacle)
        return FAIL(EFT_ERROR_DEVICE, "cannot compile for cuda:%d (%s) as sm_%d under a CUDA %d.%d %s: %s",
                    gpu->index, gpu->name, capability, version / 1000, version % 1000 / 10,
                    version == driver.version ? "driver" : "assembler", obstacle);
    target->shared_bytes = smaller(target->shared_bytes, gpu->shared_bytes);
    target->lacks_tensor_cores = gpu->lacks_tensor_cores;
    target->workarounds = choose_workarounds(assembler.release, gpu->capability);
    target->assembler = assembler.identity;
    return EFT_OK;
}

eft_status enter_gpu(Device *gpu, bool *was_pushed) {
    const char *action = "use the GPU's primary context";
    *was_pushed = false;
    TRY(check_not_forked());
    CudaContext context = gpu->context, current;
    if (!context) { /* Threads that race here get the same context, and none ever releases it. */
        TRY(check_driver(driver.cuDevicePrimaryCtxRetain(&context, gpu->handle), action));
        gpu->context = context;
    }
    TRY(check_driver(driver.cuCtxGetCurrent(&current), action));
    if (current != context)
        TRY(check_driver(driver.cuCtxPushCurrent(context), action));
    *was_pushed = current != context;
    return EFT_OK;
}

void leave_gpu(bool was_pushed) {
    CudaContext popped;
    if (was_pushed)
        driver.cuCtxPopCurrent(&popped);
}

eft_status find_gpu_of(uint64_t address, int *index) {
    Device *first;
    TRY(device_at(0, &first));
    TRY(check_not_forked());
    return check_driver(driver.cuPointerGetAttribute(index, POINTER_DEVICE_INDEX, address),
                        "find the GPU that holds an array");
}

bool find_allocation(Device *gpu, uint64_t address, uint64_t *start, uint64_t *end) {
    bool was_pushed;
    if (enter_gpu(gpu, &was_pushed) != EFT_OK)
        return false;
    size_t size = 0;
    bool is_found = !driver.cuPointerGetAttribute(start, POINTER_RANGE_START, address) &&
                    !driver.cuPointerGetAttribute(&size, POINTER_RANGE_SIZE, address);
    leave_gpu(was_pushed);
    if (is_found)
        *end = *start + size;
    return is_found;
}

bool is_pinned(Device *gpu, uint64_t address) {
    CudaAddress seen_as = 0;
    eft_status status;
    CALL_ON_GPU(status, gpu, cuPointerGetAttribute(&seen_as, POINTER_DEVICE_ADDRESS, address),
                "map host memory");
    return status == EFT_OK && seen_as == address;
}

bool is_capturing(Device *device, CudaStream stream) {
    int capture = 0;
    eft_status status = EFT_OK;
    if (is_gpu(device))
        CALL_ON_GPU(status, device, cuStreamIsCapturing(stream, &capture), "query a stream");
    return status == EFT_OK && capture;
}

eft_status synchronize_stream(Device *gpu, CudaStream stream) {
    eft_status status;
    CALL_ON_GPU(status, gpu, cuStreamSynchronize(stream), "wait for a stream");
    return status;
}

/* An event may be destroyed while a stream still waits for it. */
eft_status order_streams(Device *gpu, CudaStream earlier, CudaStream later) {
    bool was_pushed;
    TRY(enter_gpu(gpu, &was_pushed));
    CudaEvent event;
    CudaResult result = driver.cuEventCreate(&event, EVENT_DISABLE_TIMING);
    if (!result) {
        result = driver.cuEventRecord(event, earlier);
        if (!result)
            result = driver.cuStreamWaitEvent(later, event, 0);
        driver.cuEventDestroy(event);
    }
    leave_gpu(was_pushed);
    return check_driver(result, "order a launch with the stream of one of its arrays");
}

eft_status eft_synchronize(eft_device *device) {
    if (!is_gpu(device))
        return EFT_OK;
    eft_status status;
    CALL_ON_GPU(status, device, cuCtxSynchronize(), "wait for the GPU");
    poll_all_alarms();
    return status;
}

eft_status eft_allocate(eft_device *device, size_t bytes, void **memory) {
    *memory = NULL;
    bytes += !bytes;
    if (!is_gpu(device))
        return posix_memalign(memory, MEMORY_ALIGNMENT, bytes) ? FAIL_FOR_MEMORY() : EFT_OK;
    CudaAddress address = 0;
    eft_status status;
    CALL_ON_GPU(status, device, cuMemAlloc(&address, bytes), "allocate GPU memory");
    *memory = (void *)(uintptr_t)address;
    return status;
}

void eft_free(eft_device *device, void *memory) {
    eft_status status;
    if (!is_gpu(device))
        free(memory);
    else if (memory)
        CALL_ON_GPU(status, device, cuMemFree((uintptr_t)memory), "free GPU memory");
}

/* A capture in progress would be spoilt by an allocation, unless the thread says that it is not part of it.
 */
static eft_status allocate_pinned(Device *gpu, size_t bytes) {
    enum { CAPTURE_MODE_RELAXED = 2 };
    bool was_pushed;
    TRY(enter_gpu(gpu, &was_pushed));
    void *memory = NULL;
    int mode = CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    CudaResult result = driver.cuMemAllocHost(&memory, bytes);
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    leave_gpu(was_pushed);
    TRY(check_driver(result, "allocate pinned memory"));
    gpu->pinned_next = memset(memory, 0, bytes);
    gpu->pinned_end = gpu->pinned_next + bytes;
    return EFT_OK;
}

eft_status take_pinned_bytes(Device *gpu, size_t count, volatile uint8_t **bytes) {
    enum { PAGE_BYTES = 4096 };
    static pthread_mutex_t taking = PTHREAD_MUTEX_INITIALIZER;
    eft_status status = EFT_OK;
    pthread_mutex_lock(&taking);
    if (count > (size_t)(gpu->pinned_end - gpu->pinned_next))
        status = allocate_pinned(gpu, (count / PAGE_BYTES + 1) * PAGE_BYTES);
    if (status == EFT_OK) {
        *bytes = gpu->pinned_next;
        gpu->pinned_next += count;
    }
    pthread_mutex_unlock(&taking);
    return status;
}

eft_status upload(Device *device, CudaStream stream, void *to, const void *from, size_t bytes) {
    eft_status status = EFT_OK;
    if (bytes && is_gpu(device))
        CALL_ON_GPU(status, device, cuMemcpyHtoDAsync((uintptr_t)to, from, bytes, stream), "copy to the GPU");
    else if (bytes)
        memmove(to, from, bytes);
    return status;
}

eft_status download(Device *device, CudaStream stream, void *to, const void *from, size_t bytes) {
    if (!bytes || !is_gpu(device))
        return upload(device, stream, to, from, bytes);
    eft_status status;
    CALL_ON_GPU(status, device, cuMemcpyDtoHAsync(to, (uintptr_t)from, bytes, stream), "copy from the GPU");
    return status == EFT_OK ? synchronize_stream(device, stream) : status;
}

/* These two wait for the whole GPU, since the default stream is not ordered with non-blocking ones. */
eft_status eft_copy_to_device(eft_device *device, void *to, const void *from, size_t bytes) {
    TRY(eft_synchronize(device));
    TRY(upload(device, NULL, to, from, bytes));
    return eft_synchronize(device);
}

eft_status eft_copy_to_host(eft_device *device, void *to, const void *from, size_t bytes) {
    TRY(eft_synchronize(device));
    return download(device, NULL, to, from, bytes);
}

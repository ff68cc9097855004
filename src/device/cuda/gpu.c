/* Describes each GPU when it is first asked for, and chooses what to compile for it. */
#include "device/cuda/gpu.h"

#include "base/sync.h"
#include "device/cuda/assembler.h"
#include "device/cuda/backend.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_GPUS = 64, MAX_GRID_HEIGHT = 65535 };

/* Of CUdevice_attribute and CUpointer_attribute. */
enum {
    MAX_SHARED_MEMORY_PER_BLOCK = 8,
    WARP_SIZE = 10,
    MAX_REGISTERS_PER_BLOCK = 12,
    MULTIPROCESSOR_COUNT = 16,
    MEMORY_CLOCK_RATE = 36,
    GLOBAL_MEMORY_BUS_WIDTH = 37,
    L2_CACHE_SIZE = 38,
    MAX_THREADS_PER_MULTIPROCESSOR = 39,
    COMPUTE_CAPABILITY_MAJOR = 75,
    COMPUTE_CAPABILITY_MINOR = 76,
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
};
enum { POINTER_DEVICE_ORDINAL = 9 };

int number_after(const char *text, const char *prefix) {
    if (strncmp(text, prefix, strlen(prefix)) != 0)
        return -1;
    const char *number = text + strlen(prefix);
    size_t digits = strspn(number, "0123456789");
    return digits >= 1 && digits <= 4 && !number[digits] ? (int)strtol(number, NULL, 10) : -1;
}

static eft_status choose_capability(const Device *gpu, const char *forced, int *capability) {
    *capability = forced ? number_after(forced, "sm_") : gpu->capability;
    if (*capability < 0)
        return FAIL(EFT_ERROR_ARGUMENT, "EFT_TARGET is '%s', but it should look like sm_75", forced);
    if (*capability > gpu->capability)
        return FAIL(EFT_ERROR_ARGUMENT, "EFT_TARGET is %s, which is newer than cuda:%d (%s, sm_%d)", forced,
                    gpu->index, gpu->name, gpu->capability);
    return EFT_OK;
}

static eft_status choose_gpu_target(const Device *gpu, const Environment *environment, Target *target) {
    int capability;
    Assembler assembler;
    TRY(choose_capability(gpu, environment->forced_target, &capability));
    TRY(identify_assembler(gpu, environment->ptxas, &assembler));
    int version = smaller(assembler.cuda_version, driver.version);
    const char *obstacle = choose_target(capability, version, target);
    if (obstacle)
        return FAIL(EFT_ERROR_DEVICE, "cannot compile for cuda:%d (%s) as sm_%d under a CUDA %d.%d %s: %s",
                    gpu->index, gpu->name, capability, version / 1000, version % 1000 / 10,
                    version == driver.version ? "driver" : "assembler", obstacle);
    target->shared_bytes = smaller(target->shared_bytes, gpu->shared_bytes);
    target->lacks_tensor_cores = as_cuda(gpu)->lacks_tensor_cores;
    target->lacks_tensor_maps = !driver.cuTensorMapEncodeTiled;
    target->workarounds = choose_workarounds(assembler.release, gpu->capability);
    target->capability = gpu->capability;
    target->driver_version = driver.version;
    target->assembler = assembler.identity;
    target->assembler_release = assembler.release;
    return EFT_OK;
}

/* Assembling takes far longer than any launch could save. */
static bool wants_fixed_sizes(const Module *module, const Launch *launch) {
    (void)module;
    (void)launch;
    return false;
}

static const Backend backend = {
    .open = retain_context,
    .choose_target = choose_gpu_target,
    .build = cuda_build,
    .load = cuda_load,
    .unload = cuda_unload,
    .wants_fixed_sizes = wants_fixed_sizes,
    .bind = cuda_bind,
    .launch = cuda_launch,
    .allocate = cuda_allocate,
    .free = cuda_free,
    .free_after = cuda_free_after,
    .take_pinned_bytes = cuda_take_pinned_bytes,
    .reaches = cuda_reaches,
    .find_allocation = cuda_find_allocation,
    .copy = cuda_copy,
    .clear = cuda_clear,
    .wait_for_stream = cuda_wait_for_stream,
    .wait_for_all = cuda_wait_for_all,
    .order_streams = cuda_order_streams,
    .is_capturing = cuda_is_capturing,
    .record = cuda_record,
    .replay = cuda_replay,
    .free_graph = cuda_free_graph,
    .open_mark = cuda_open_mark,
    .close_mark = cuda_close_mark,
    .set_mark = cuda_set_mark,
    .time_between = cuda_time_between,
};

static eft_status read_properties(CudaDevice *cuda) {
    const char *action = "read the GPU's properties";
    Device *gpu = &cuda->device;
    int major, minor, plain_shared_bytes;
    const struct {
        int attribute;
        int *value;
    } properties[] = {
        {MAX_SHARED_MEMORY_PER_BLOCK, &plain_shared_bytes},
        {WARP_SIZE, &gpu->warp_size},
        {MAX_REGISTERS_PER_BLOCK, &gpu->registers},
        {MULTIPROCESSOR_COUNT, &gpu->multiprocessors},
        {MEMORY_CLOCK_RATE, &gpu->memory_kilohertz},
        {GLOBAL_MEMORY_BUS_WIDTH, &gpu->memory_bus_bits},
        {L2_CACHE_SIZE, &gpu->l2_bytes},
        {MAX_THREADS_PER_MULTIPROCESSOR, &gpu->threads_per_multiprocessor},
        {COMPUTE_CAPABILITY_MAJOR, &major},
        {COMPUTE_CAPABILITY_MINOR, &minor},
        {MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &gpu->shared_bytes},
    };
    TRY(check_driver(driver.cuDeviceGet(&cuda->handle, gpu->index), action));
    TRY(check_driver(driver.cuDeviceGetName(gpu->name, sizeof gpu->name - 1, cuda->handle), action));
    for (int i = 0; i < COUNT_OF(properties); i++) {
        CudaResult result =
            driver.cuDeviceGetAttribute(properties[i].value, properties[i].attribute, cuda->handle);
        TRY(check_driver(result, action));
    }
    gpu->capability = 10 * major + minor;
    gpu->shared_bytes = larger(gpu->shared_bytes, plain_shared_bytes);
    cuda->lacks_tensor_cores = is_sold_without_tensor_cores(gpu->capability, gpu->name);
    return EFT_OK;
}

static eft_status describe_gpu(CudaDevice *cuda, int index) {
    cuda->device = (Device){
        .backend = &backend,
        .index = index,
        .has_streams = true,
        .is_quick_to_time = true,
        .max_grid_height = MAX_GRID_HEIGHT,
        .resident_programs = 2,
        .tile_elements = 1024,
        .driver_version = driver.version,
    };
    return read_properties(cuda);
}

eft_status count_gpus(int *count) {
    *count = 0;
    TRY(open_driver());
    *count = smaller(driver.gpu_count, MAX_GPUS);
    return EFT_OK;
}

static eft_status fail_for_absent_gpu(int index, int count) {
    if (!driver.cuInit)
        return FAIL(EFT_ERROR_DEVICE, "there is no cuda:%d: no NVIDIA driver (libcuda.so.1) was found",
                    index);
    const char *why = count ? "fewer GPUs are visible" : "the NVIDIA driver sees no GPU";
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible)
        return FAIL(EFT_ERROR_DEVICE,
                    "there is no cuda:%d: %s\nhint: CUDA_VISIBLE_DEVICES is '%s'; unset it to see every GPU",
                    index, why, visible);
    return FAIL(EFT_ERROR_DEVICE, "there is no cuda:%d: %s\nhint: run `eft doctor`", index, why);
}

eft_status open_gpu(int index, Device **device) {
    static CudaDevice gpus[MAX_GPUS];
    static atomic_bool is_described[MAX_GPUS];
    static Mutex describing = UNLOCKED;
    int count;
    TRY(count_gpus(&count));
    if (index < 0 || index >= count)
        return fail_for_absent_gpu(index, count);
    *device = &gpus[index].device;
    if (is_described[index])
        return EFT_OK;

    TRY(check_not_forked());
    lock_mutex(&describing);
    eft_status status = is_described[index] ? EFT_OK : describe_gpu(&gpus[index], index);
    is_described[index] = status == EFT_OK;
    unlock_mutex(&describing);
    return status;
}

eft_status find_gpu_of(uint64_t address, int *index) {
    Device *first;
    TRY(open_gpu(0, &first));
    TRY(check_not_forked());
    return check_driver(driver.cuPointerGetAttribute(index, POINTER_DEVICE_ORDINAL, address),
                        "find the GPU that holds an array");
}

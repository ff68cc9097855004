/* The CPU and the GPUs: what each one is, and how a thread comes to work in a GPU's primary context. */
#ifndef EFT_RUNTIME_DEVICE_H
#define EFT_RUNTIME_DEVICE_H

#include "gpu/target.h"
#include "runtime/driver.h"

enum { CPU_INDEX = -1 };

typedef struct eft_device {
    int index; /* Among the visible GPUs, or CPU_INDEX. */
    char name[128];
    /* The rest describes a GPU. */
    int handle;
    int capability;          /* 86 for 8.6. */
    bool lacks_tensor_cores; /* Though others of its capability have them. */
    int multiprocessors, threads_per_multiprocessor, warp_size;
    int registers, shared_bytes; /* The most that a block may use. */
    int l2_bytes, memory_kilohertz, memory_bus_bits;
    _Atomic(CudaContext) context;      /* Retained at first use, since that costs time and memory. */
    _Atomic(void *) spare_log;         /* Of any device: memory that monitored launches take turns with. */
    uint8_t *pinned_next, *pinned_end; /* What is left for take_pinned_bytes. */
} Device;

static inline bool is_gpu(const Device *device) {
    return device->index != CPU_INDEX;
}

/* Asking for the CPU never touches the driver. */
eft_status device_at(int index, Device **device);
/* The index of the GPU that holds this address. */
eft_status find_gpu_of(uint64_t address, int *index);
/* The driver's allocation that holds this address. False if it knows of none. */
bool find_allocation(Device *gpu, uint64_t address, uint64_t *start, uint64_t *end);
/* Whether this address is of page-locked host memory that `gpu` can reach under the same address. */
bool is_pinned(Device *gpu, uint64_t address);

/* What to compile for: the best that the GPU and the assembler allow, or what EFT_TARGET asks. */
eft_status choose_device_target(const Device *gpu, Target *target);

/* Driver calls for a GPU go between these two, which leave the thread's current context as it was. */
eft_status enter_gpu(Device *gpu, bool *was_pushed);
void leave_gpu(bool was_pushed);

/* Makes one driver call in the GPU's context, and sets `status` as check_driver would. */
#define CALL_ON_GPU(status, gpu, call, action)                         \
    do {                                                               \
        bool was_pushed_here;                                          \
        if (((status) = enter_gpu(gpu, &was_pushed_here)) == EFT_OK) { \
            (status) = check_driver(driver.call, action);              \
            leave_gpu(was_pushed_here);                                \
        }                                                              \
    } while (0)

eft_status synchronize_stream(Device *gpu, CudaStream stream);
/* Makes what is queued on `later` from now on wait for all that `earlier` has now. The host does not wait. */
eft_status order_streams(Device *gpu, CudaStream earlier, CudaStream later);
/* Copies in the stream's order, to the device and from it. Only the second waits until it is done. */
eft_status upload(Device *device, CudaStream stream, void *to, const void *from, size_t bytes);
eft_status download(Device *device, CudaStream stream, void *to, const void *from, size_t bytes);
/* Zeroed host memory that the GPU can store to under the same address. It is never freed. */
eft_status take_pinned_bytes(Device *gpu, size_t count, volatile uint8_t **bytes);
/* Whether work on the stream is being recorded into a CUDA graph, and not run. */
bool is_capturing(Device *device, CudaStream stream);

#endif

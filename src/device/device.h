/* What runs programs: the CPU or a GPU. Each kind has a back end, and nothing else asks which kind it has. */
#ifndef EFT_DEVICE_DEVICE_H
#define EFT_DEVICE_DEVICE_H

#include "compile/cache.h"
#include "compile/compile.h"

enum { CPU_INDEX = -1 };

typedef struct Backend Backend;

/* Work on one stream happens in order. NULL is the default one. */
typedef void *Stream;

typedef struct eft_device {
    const Backend *backend;
    int index; /* Among the visible GPUs, or CPU_INDEX. */
    char name[128];
    bool has_streams;         /* Otherwise all work is done by the time that its call returns. */
    bool is_quick_to_time;    /* So that racing configs is worth it even where nobody has asked. */
    uint32_t max_grid_height; /* Along axes 1 and 2. */
    int multiprocessors;      /* Or threads. */
    int resident_programs;    /* How many of moderate size each of those runs at once. */
    int tile_elements;        /* How many suit a program that only streams through them. */
    int l2_bytes;             /* 0 if it is not worth flushing. */
    /* The rest is as CUDA gives it. Programs size their grids by it, so the CPU poses as a small GPU. */
    int capability; /* 86 for 8.6. */
    int driver_version;
    int threads_per_multiprocessor, warp_size;
    int registers, shared_bytes; /* The most that a block may use. */
    int memory_kilohertz, memory_bus_bits;

    _Atomic(void *) spare_log; /* Memory that launches which write a log take turns with. */
} Device;

/* Asking for the CPU never touches the driver. A device lasts as long as the process. */
eft_status device_at(int index, Device **device);
/* The index of the GPU that holds this address. */
eft_status find_gpu_of(uint64_t address, int *index);

/* A program in the form that its device runs. */
typedef struct {
    Program *program;
    /* Once it is built, if the device assembles. */
    Binary binary;
    bool is_from_disk;
    /* Once it is loaded. */
    void *handle, *entry;
    int registers, local_bytes; /* Of a thread. */
} Module;

typedef struct {
    const Argument *arguments; /* One for each parameter of the program. */
    int argument_count;
    const Geometry *geometries; /* NULL, or one for each of the kernel's own. Only the checker reads them. */
    uint32_t grid[3];
    Stream stream;
    /* A pointer whose storage is unknown is taken to be good. Otherwise its memory must be mapped. */
    bool trusts_arguments;
    bool finds_races; /* If the device can: two programs that store different values to one address fail. */
    /* May be NULL. A launch that keeps its caller asks it some 20 times a second, and fails if it agrees. */
    bool (*is_interrupted)(void);
} Launch;

/* What a device passes to a program besides its arguments: its tensor maps. */
typedef struct {
    _Alignas(64) char maps[MAX_TENSOR_MAPS][128];
} HiddenArguments;

typedef enum { COPY_TO_DEVICE, COPY_FROM_DEVICE, COPY_ON_DEVICE } CopyDirection;

typedef struct {
    CopyDirection direction;
    void *to;
    const void *from;
    size_t bytes;
} Copy;

/* A moment in the work of a stream. */
typedef struct {
    void *event;
    double milliseconds;
} Mark;

/* Launches that were recorded once, to be repeated at the price of one. */
typedef void *Graph;
typedef eft_status Recorded(void *context, Stream stream);

struct Backend {
    /* Readies the device for use, which a forked process may not be able to do. Cheap to repeat. */
    eft_status (*open)(Device *device);
    /* The best that the device allows, or what the environment forces. */
    eft_status (*choose_target)(const Device *device, const Environment *environment, Target *target);

    /* Building takes the time, and any number of threads may do it at once. Loading is quick, but may hold a
     * lock in the driver. Unloading is only for code that no queued launch or captured graph still needs. */
    eft_status (*build)(Device *device, Module *module);
    eft_status (*load)(Device *device, Module *module);
    void (*unload)(Device *device, Module *module);

    /* Whether this launch is long enough to pay for a program that is made for its very sizes. */
    bool (*wants_fixed_sizes)(const Module *module, const Launch *launch);
    /* False if these arguments need a program that has no tensor maps. */
    bool (*bind)(Device *device, const Module *module, const Launch *launch, HiddenArguments *hidden);
    eft_status (*launch)(Device *device, const Module *module, const Launch *launch, HiddenArguments *hidden);

    eft_status (*allocate)(Device *device, size_t bytes, void **memory);
    void (*free)(Device *device, void *memory);
    /* Once the stream's work is done. It may follow a failure, so it leaves the thread's last error alone. */
    void (*free_after)(Device *device, Stream stream, void *memory);
    /* Zeroed host memory that the device can store to under the same address. It is never freed. */
    eft_status (*take_pinned_bytes)(Device *device, size_t count, volatile uint8_t **bytes);
    /* Whether the device can reach this host memory under the same address. */
    bool (*reaches)(Device *device, uint64_t address);
    /* The allocation that holds this address. False if the device knows of none. */
    bool (*find_allocation)(Device *device, uint64_t address, uint64_t *start, uint64_t *end);

    /* These two are queued on the stream. */
    eft_status (*copy)(Device *device, Stream stream, Copy copy);
    eft_status (*clear)(Device *device, Stream stream, void *memory, size_t bytes);
    eft_status (*wait_for_stream)(Device *device, Stream stream);
    eft_status (*wait_for_all)(Device *device);
    /* Makes what is queued on `later` from now on wait for all that `earlier` has now. The host goes on. */
    eft_status (*order_streams)(Device *device, Stream earlier, Stream later);
    /* Whether work on the stream is being recorded into a CUDA graph, and not run. */
    bool (*is_capturing)(Device *device, Stream stream);

    /* Records the launches that `work` queues on the stream that it is given. A device that would gain
     * nothing never calls it, gives NULL, and lacks the next two calls. */
    eft_status (*record)(Device *device, Recorded *work, void *context, Graph *graph);
    eft_status (*replay)(Device *device, Stream stream, Graph graph);
    void (*free_graph)(Device *device, Graph graph);

    /* A mark starts zeroed, and may be opened and closed in any state. */
    eft_status (*open_mark)(Device *device, Mark *mark);
    void (*close_mark)(Device *device, Mark *mark);
    eft_status (*set_mark)(Device *device, Stream stream, Mark *mark);
    /* Waits for the second. */
    eft_status (*time_between)(Device *device, const Mark *first, const Mark *second, double *milliseconds);
};

static inline bool is_capturing(Device *device, Stream stream) {
    return device->backend->is_capturing(device, stream);
}

/* Copies in the stream's order, to the device and from it. Only the second waits until it is done. */
eft_status upload(Device *device, Stream stream, void *to, const void *from, size_t bytes);
eft_status download(Device *device, Stream stream, void *to, const void *from, size_t bytes);

#endif

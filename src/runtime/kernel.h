/* One specialisation of a kernel for one device, on its way from source to launch.
 *
 * It is lowered on the thread that asked for it, since the front end calls back into its host. Building it,
 * which takes the time, needs no host and may happen on any thread. Loading it is quick but holds a lock in
 * the driver, so it is left until the kernel is wanted. */
#ifndef EFT_RUNTIME_KERNEL_H
#define EFT_RUNTIME_KERNEL_H

#include "cpu/cpu.h"
#include "front/front.h"
#include "runtime/assembler.h"

#include <pthread.h>

/* A GPU takes 4 KiB of parameters. */
enum { MAX_ARGUMENTS = 512, MAX_GRID_HEIGHT = 65535 };

/* Whether a tensor that is stored to may overlap another argument. NEVER is for a caller that has checked. */
typedef enum { ALIASING_CHECKED /* at each launch */, ALIASING_NEVER, ALIASING_ANY } Aliasing;

/* What a GPU kernel gives up, for launches that do not suit the one that is compiled first. */
typedef struct {
    uint64_t overlapping; /* The arguments that may share memory. */
    bool avoids_tensor_maps;
} Caution;

/* Options that change the generated code, or how it is launched. */
typedef struct {
    int num_warps, num_stages;
    int max_registers;   /* 0 for no limit. */
    int is_wide;         /* Addresses are computed in 64 bits. */
    int is_debug;        /* Assertions are checked. */
    int is_unfused;      /* Products are rounded before they are added. */
    int is_cooperative;  /* All the programs of a grid run at once, or the launch fails. */
    int trusts_accesses; /* Whoever launches it has checked that its tensors are as large as it needs. */
    Aliasing aliasing;
} Options;
#define DEFAULT_OPTIONS ((Options){.num_warps = 4, .num_stages = 3})

/* What a launch needs to know of one run-time parameter. */
typedef struct {
    Dtype dtype;
    bool is_pointer;
    bool is_written; /* The kernel may store through it. */
    int divisor;
} Slot;

typedef enum { KERNEL_LOWERED, KERNEL_FAILED, KERNEL_BUILT, KERNEL_LOADED } KernelState;

typedef struct Monitor Monitor;
typedef struct Companion Companion;
typedef struct Safety Safety;

/* A plan for the CPU that is made for some sizes (tailor.c). */
typedef struct Tailored Tailored;
enum { MAX_TAILORED = 8 };

typedef struct eft_kernel {
    Device *device;
    Options options;
    Target target;
    Caution caution;
    char *name;
    char *ir; /* As the front end made it. */
    Slot *slots;
    int slot_count;
    bool writes_elsewhere; /* Through a pointer that belongs to no argument. */
    int cpu_threads;       /* For eft_launch; 0 for all. */
    Digest key;            /* Of everything that the generated code depends on. */
    /* From the environment when it was lowered, since other threads cannot safely read that. */
    bool is_verified, is_plain;
    char *dump_prefix, *ptxas;
    /* Usually NULL; see monitor.h. Either keeps the arena alive. */
    Monitor *monitor;
    Companion *companion;
    Safety *safety;  /* Of a GPU kernel that is not derived from another; see safety.h. */
    uint64_t family; /* Kernels of one family give each warning once between them. */

    pthread_mutex_t lock; /* Held to advance the state. The fields of a state are fixed once it is reached. */
    _Atomic KernelState state;
    /* KERNEL_LOWERED. A GPU's kernel gives these up once built. */
    Compiler compiler;
    Function *function;
    GpuProgram draft; /* Once generated. */
    /* KERNEL_FAILED */
    eft_status failure;
    char *failure_message;
    /* KERNEL_BUILT */
    CpuProgram *cpu_program;
    const bool *is_size;                        /* By parameter. NULL if the kernel is not to be tailored. */
    _Atomic(Tailored *) tailored[MAX_TAILORED]; /* Each is filled once, without the lock. */
    Binary binary;
    bool is_from_disk;
    /* KERNEL_LOADED */
    CudaModule module;
    CudaFunction entry;
    int registers, local_bytes; /* Of a thread. */
    /* Made under the lock when first needed: one for tall grids, and a list with a kernel for each caution.
     */
    struct eft_kernel *sliced, *cautious;
} Kernel;

/* Fills in a request for the front end, allocating in the kernel's arena. May fail as any stage does. */
typedef void RequestMaker(Compiler *compiler, FrontRequest *request, void *context);

/* On EFT_OK the caller owns a lowered *kernel. */
eft_status create_kernel(Device *device, Options options, RequestMaker *make_request, void *context,
                         Kernel **kernel);
/* Has a lowered kernel compiled as if the assembler had no bugs, to find out whether it does. */
void forgo_workarounds(Kernel *kernel);
/* Of one GPU thread, found without assembling. 0 on the CPU, and for a kernel that cannot be built. */
int count_instructions(Kernel *kernel);
/* Each does what is left to do, so it is cheap to repeat. A kernel that cannot be built fails every time. */
eft_status build_kernel(Kernel *kernel);
eft_status load_kernel(Kernel *kernel);
/* Leaves the code on the GPU, where a queued launch or a captured graph may still need it. */
void free_kernel(Kernel *kernel);

/* Loads what the launch needs, and runs it. On a GPU, `launch` lends only its grid and its arguments. */
eft_status launch_kernel(Kernel *kernel, CudaStream stream, const CpuLaunch *launch);

/* Differs from every earlier one. */
uint64_t new_family(void);

/* Between the files that implement the above. */

/* For memory from malloc that outlives the arena: fails the stage if there is none. */
void *require_memory(Compiler *compiler, void *memory);
/* Takes the kernel's assumptions to hold. */
eft_status launch_on_gpu(Kernel *kernel, CudaStream stream, const CpuLaunch *launch);
/* The first half of eft_compile, which leaves the kernel lowered. */
eft_status lower_source(Device *device, const char *path, const char *source, const char *name,
                        const char *signature, const char *options, Kernel **kernel);
const CpuProgram *choose_cpu_program(Kernel *kernel, const CpuLaunch *launch);
void free_tailored(Kernel *kernel);
/* In the GPU's context. */
eft_status assemble_with_driver(Kernel *kernel);
eft_status load_binary(Kernel *kernel);
typedef struct {
    void (*apply)(Function *function, const void *context);
    const void *context;
} Rewrite;
/* Makes sure that `*derived` is a kernel like `parent`, but for what `rewrite` does to its IR. */
eft_status derive_kernel(Kernel *parent, Rewrite rewrite, Kernel **derived);
typedef struct {
    _Alignas(64) char bytes[128];
} EncodedMap;
/* False for a tensor that the copy engine cannot describe, such as an empty one. */
bool encode_tensor_maps(const Kernel *kernel, const CpuArgument *arguments, EncodedMap *encoded);
/* The arguments that the kernel may be compiled to take as overlapping no other. */
uint64_t separate_arguments(const Kernel *kernel);
/* Those that overlap in this launch though the kernel relies on them not to. */
uint64_t find_overlapping(const Kernel *kernel, const CpuArgument *arguments);
/* Makes sure that `kernel->cautious` is loaded. It gets this caution only if it is new. */
eft_status load_next_cautious(Kernel *kernel, Caution caution);
eft_status launch_cautiously(Kernel *kernel, Caution caution, CudaStream stream, const CpuLaunch *launch);
eft_status launch_in_slices(Kernel *kernel, CudaStream stream, const CpuLaunch *launch);

#endif

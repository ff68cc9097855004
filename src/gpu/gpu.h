/* The GPU back end: optimised IR in, PTX out. */
#ifndef EFT_GPU_GPU_H
#define EFT_GPU_GPU_H

#include "gpu/target.h"
#include "ir/ir.h"

typedef struct {
    Target target;
    int num_warps;          /* A power of two up to 32. */
    int num_stages;         /* How deep loops are pipelined; fewer if shared memory runs out. */
    int max_registers;      /* Of a thread; 0 leaves it to the assembler. */
    bool may_alias;         /* Whether different arguments may point into the same memory. */
    bool takes_tensor_maps; /* Whether the caller can encode them. */
    /* Is shown the IR after each stage; may be NULL. A stage that is run again is shown again. */
    void (*observe)(const char *stage, const char *text, void *context);
    void *context;
} GpuOptions;

/* Loads that were moved ahead of stores through other arguments. Each mask has bit i % 64 for parameter i. If
 * a launch's tensors of one kind overlap those of the other, it needs a compile with `may_alias`. */
typedef struct {
    uint64_t loaded, stored;
} Reordering;

enum { MAX_MAP_RANK = 5, MAX_TENSOR_MAPS = 8 };

/* The value of a parameter, or if that is negative, a constant. */
typedef struct {
    int64_t parameter, constant;
} HostNumber;

/* A tensor for the copy engine, innermost axis first. A box is swizzled by the length of its rows. */
typedef struct {
    int rank, element_bytes, box[MAX_MAP_RANK];
    uint32_t columns; /* The tile's index bits along the innermost axis. */
    HostNumber base, extents[MAX_MAP_RANK], strides[MAX_MAP_RANK];
    HostNumber moduli[MAX_MAP_RANK]; /* The map serves only if each is a multiple of its extent. */
} TensorMap;

typedef struct {
    int count;
    TensorMap items[MAX_TENSOR_MAPS];
} TensorMaps;

/* The entry takes one parameter for each of the function's, of its size in memory, then the tensor maps. */
typedef struct {
    const char *ptx;
    const char *entry; /* The function's name, made fit for PTX. */
    int threads;       /* Along x. */
    int shared_bytes;  /* Dynamic. */
    Reordering reordering;
    TensorMaps tensor_maps;
} GpuProgram;

/* Leaves `function` as it was. */
GpuProgram compile_for_gpu(const Function *function, const GpuOptions *options);

#endif

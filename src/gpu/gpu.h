/* The GPU back end: optimised IR in, PTX out. */
#ifndef EFT_GPU_GPU_H
#define EFT_GPU_GPU_H

#include "base/bits.h"
#include "gpu/target.h"
#include "ir/ir.h"

/* A set of arguments is a mask. Parameters that share a bit count as one, so they are never taken to be
 * apart. */
enum { ARGUMENT_BITS = 64 };

static inline uint64_t argument_bit(int parameter) {
    return (uint64_t)1 << parameter % ARGUMENT_BITS;
}

/* The first in the set from `start` on, or ARGUMENT_BITS. */
static inline int next_argument(uint64_t set, int start) {
    return trailing_zeros(set & ~low_bits(start));
}

/* The number of each bit in the set, which is evaluated each time round. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument names a new variable. */
#define FOR_EACH_ARGUMENT(argument, set)                                   \
    for (int argument = next_argument(set, 0); (argument) < ARGUMENT_BITS; \
         (argument) = next_argument(set, (argument) + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct {
    Target target;
    int num_warps;          /* A power of two up to 32. */
    int num_stages;         /* How deep loops are pipelined; fewer if shared memory runs out. */
    int max_registers;      /* Of a thread; 0 leaves it to the assembler. */
    uint64_t separate;      /* The arguments that may be taken to overlap no other; see Separation. */
    bool takes_tensor_maps; /* Whether the caller can encode them. */
    bool stores_once;       /* As in Options. */
    bool expects_spills;    /* It then gets the workarounds of SPILL_BUGS. */
    bool verifies;          /* The schedule, after each pass. */
    /* Is shown the schedule after each pass; may be NULL. A pass that is run again is shown again. */
    void (*observe)(const char *stage, const char *text, void *context);
    void *context;
} GpuOptions;

/* The pairs of arguments that the code relies on not to share memory. A launch for which one pair does needs
 * a compile in which the two are not `separate`. Only one of the two lists the other. */
typedef struct {
    uint64_t parameters; /* Those that list any. */
    uint64_t apart[ARGUMENT_BITS];
    uint64_t apart_or_equal[ARGUMENT_BITS]; /* These may also be the very same address. */
} Separation;

enum { MAX_MAP_RANK = 5, MAX_TENSOR_MAPS = 8 };

/* The value of a parameter, or if that is negative, a constant. */
typedef struct {
    int parameter;
    int width; /* Of the parameter, in bits. */
    int64_t constant;
} HostNumber;

/* A tensor for TMA, innermost axis first. A box is swizzled by the length of its rows. */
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

/* PTX, and all that anyone needs to know of it without reading it. */
typedef struct {
    const char *text;
    int instruction_count;
    bool is_architecture_specific;  /* Its target has the suffix "a". */
    bool moves_registers;           /* From warp to warp, which relocatable code cannot. */
    bool may_spill;                 /* Only a guess: as written, it needs more registers than it can have. */
    int reqntid_start, reqntid_end; /* Where that directive's line is in the text. */
} Ptx;

/* A copy of the text with other directives for `.reqntid`, for the caller to free. NULL if there is no
 * memory. */
char *replace_reqntid(const Ptx *ptx, const char *directives);

/* The entry takes one parameter for each of the function's, of its size in memory, then the tensor maps. */
typedef struct {
    Ptx ptx;
    const char *entry; /* The function's name, made fit for PTX. */
    int threads;       /* Along x. */
    int shared_bytes;  /* Dynamic. */
    Separation separation;
    TensorMaps tensor_maps;
} GpuProgram;

/* Leaves `function` as it was. */
GpuProgram compile_for_gpu(const Function *function, const GpuOptions *options);

#endif

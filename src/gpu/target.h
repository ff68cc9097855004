/* What a GPU and its assembler can do. */
#ifndef EFT_GPU_TARGET_H
#define EFT_GPU_TARGET_H

#include "base/digest.h"
#include "gpu/assembler_bugs.h"

#include <stdbool.h>

typedef struct {
    int sm;           /* 80 for sm_80. A zeroed target stands for the CPU. */
    int ptx_version;  /* The newest that the assembler takes: 84 for ISA 8.4. */
    int shared_bytes; /* The most that a block may use. */
    bool is_exact;    /* The GPU is this very one, so it also has the instructions that later ones dropped. */
    bool lacks_tensor_cores;
    BugSet workarounds;
    bool lacks_tensor_maps; /* The driver cannot encode them. */
    /* The machine that is to run it, where that is known. Other machines need other cubins. */
    int capability, driver_version;
    int assembler_release;
    Digest assembler;
} Target;

/* Of a thread, and of a multiprocessor. */
enum { MOST_REGISTERS = 255, REGISTER_FILE = 65536 };

/* The kinds of processor that want different tiles. */
typedef enum {
    GENERATION_CPU,
    GENERATION_BEFORE_TURING,
    GENERATION_TURING,
    GENERATION_AMPERE, /* And any later GPU that is given mma.sync. */
    GENERATION_HOPPER,
} Generation;

Generation generation_of(const Target *target);

/* The best target for a GPU of this capability (86 for 8.6) and an assembler of this CUDA version (12040 for
 * 12.4; 0 for the newest). Any later assembler takes the same PTX, so the target has every workaround.
 * Returns NULL, or a constant string that says why there is none. */
const char *choose_target(int capability, int cuda_version, Target *target);

static inline bool works_around(const Target *target, AssemblerBug bug) {
    return target->workarounds >> bug & 1;
}

/* Whether a grid can start before the one ahead of it has ended, in a CUDA graph too. */
bool can_overlap_grids(const Target *target);

/* By the name that the driver gives, since no attribute tells. */
bool is_sold_without_tensor_cores(int capability, const char *name);

/* Each ISA with the CUDA version that first took it, oldest first. */
typedef struct {
    int cuda_version, ptx_version;
} Isa;
extern const Isa isas[];
extern const int isa_count;

/* clang-format off */
/*    id                  first sm  first ISA */
#define EFT_FEATURES(X)                \
    X(HALF_ARITHMETIC,    53,     42)  \
    X(ATOMIC_ADD_F64,     60,     50)  \
    X(ATOMIC_SCOPES,      60,     50)  \
    X(ATOMIC_ORDERING,    70,     60)  \
    X(ATOMIC_ADD_F16,     70,     63)  \
    X(MMA_QUADS,          70,     64)  \
    X(EVICTION_HINTS,     70,     74)  \
    X(LDMATRIX,           75,     65)  \
    X(MMA_K8,             75,     65)  \
    X(MMA,                80,     70)  \
    X(ASYNC_COPY,         80,     70)  \
    X(NARROWING_PAIRS,    80,     70)  \
    X(BFLOAT_FMA,         80,     70)  \
    X(MAX_NAN,            80,     70)  \
    X(CACHE_POLICIES,     80,     74)  \
    X(FP8_CONVERSION,     89,     81)  \
    X(STMATRIX,           90,     78)  \
    X(ATOMIC_ADD_BF16,    90,     78)  \
    X(ATOMIC_VECTORS,     90,     81)  \
    X(BFLOAT_ARITHMETIC,  90,     78)  \
    X(BULK_COPY,          90,     80)  \
    X(GRID_DEPENDENCIES,  90,     80)  \
    X(BULK_COPY_TO_CTA,   120,    86)  \
    X(WGMMA,              90,     80)
/* clang-format on */

#define AS_FEATURE(id, ...) FEATURE_##id,
typedef enum { EFT_FEATURES(AS_FEATURE) FEATURE_COUNT } Feature;

bool has_feature(const Target *target, Feature feature);
int feature_ptx_version(Feature feature);
/* The lowest ISA that a kernel for this target can declare. */
int target_ptx_version(const Target *target);

#endif
